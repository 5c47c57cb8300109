"""Diagrams, worked steps and plots of the feedback networks."""
