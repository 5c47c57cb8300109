"""Diagrams, worked steps and plots of the feedback networks."""

from minigrad.view.feedback.diagrams import draw_feedback
from minigrad.view.feedback.working import work_feedback

__all__ = ["draw_feedback", "work_feedback"]
