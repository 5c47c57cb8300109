"""Radial basis function networks, and their hybrid learning."""

from minigrad.nn.rbf.network import RBF

__all__ = ["RBF"]
