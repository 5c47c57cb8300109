"""Writes into a tensor, and the views that see them. No recorded value is ever changed."""
