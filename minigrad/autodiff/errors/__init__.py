"""Refusing what would lose a gradient, with the user's line and a remedy."""
