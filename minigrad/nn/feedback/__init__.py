"""Networks that learn without targets, and whose units compete or feed back on each other."""

from minigrad.nn.feedback.art import ART
from minigrad.nn.feedback.competitive import Competitive
from minigrad.nn.feedback.hopfield import Hopfield
from minigrad.nn.feedback.som import SOM

__all__ = ["ART", "SOM", "Competitive", "Hopfield"]
