"""Reading targets as a user gives them: rows, or a class number for each pattern."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.nn.data import as_numbers, class_numbers, one_hot, require_finite
from minigrad.nn.losses import matched


def target_rows(t: Any, name: str, like: np.ndarray, bounds: Any) -> np.ndarray:
    """Return targets in the shape and type of the output `like`. A class becomes its `bounds`."""
    T, n_out = as_numbers(t, name, like.dtype), like.shape[-1]
    if T.size == len(like) < like.size:
        low, high = bounds or (0, 1)
        T = np.where(one_hot(class_numbers(T, n_out), n_out), high, low)
    T = np.array(matched(like, T)[1])
    require_finite(T, name)
    return T
