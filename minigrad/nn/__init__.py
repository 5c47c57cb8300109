"""Networks and their parts: modules, layers, activations and losses."""

from minigrad.nn.activations import Activation, activation
from minigrad.nn.layers import Dropout, Linear, Sequential
from minigrad.nn.losses import binary_cross_entropy, cross_entropy, huber, mae, mse, sse
from minigrad.nn.mlp import MLP
from minigrad.nn.module import Module

__all__ = [
    "MLP",
    "Activation",
    "Dropout",
    "Linear",
    "Module",
    "Sequential",
    "activation",
    "binary_cross_entropy",
    "cross_entropy",
    "huber",
    "mae",
    "mse",
    "sse",
]
