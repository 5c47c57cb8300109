"""Training on standardized data, for a network that takes and gives the data's own units."""

from __future__ import annotations

import copy

import numpy as np

from minigrad.autodiff import DType
from minigrad.data import Scale  # Pickles of version 0.1 look for it here.
from minigrad.nn import MLP
from minigrad.train.standardized import rescale


def folded(net: MLP, inputs: Scale, outputs: Scale, dtype: DType = None) -> MLP:
    """Return a network that standardizes its input, applies `net`, and restores the output."""
    *hidden, output = net.activations
    result = MLP(net.sizes, hidden, output, seed=0, dtype=dtype or net.layers[0].weight.dtype)
    result.dropout = copy.deepcopy(net.dropout)
    result.load_state_dict(net.state_dict())
    for each in rescale(result.layers, inputs, outputs, np.float64):
        each.move()
    return result.eval()
