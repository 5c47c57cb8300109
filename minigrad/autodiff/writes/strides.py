"""Copying an array so that `ravel` and `reshape` give a view exactly where NumPy's would."""

from __future__ import annotations

import numpy as np


def copy_like(x: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Return a copy of `x` whose axes lie in memory as those of `like` do, by default its own.

    They have the same order and the same direction, and a gap wherever `like` skips entries.
    """
    if like is None and x.flags.forc:
        return x.copy("K")
    like = x if like is None else like
    strides, step, dense = [0] * x.ndim, x.itemsize, like.itemsize
    for axis in sorted(range(x.ndim), key=lambda axis: abs(like.strides[axis])):
        if x.shape[axis] > 1:
            step += x.itemsize * (abs(like.strides[axis]) != dense)
            strides[axis], step = step, step * x.shape[axis]
            dense = abs(like.strides[axis]) * x.shape[axis]
    copy = np.ndarray(x.shape, x.dtype, np.empty(step // x.itemsize, x.dtype), 0, strides)
    copy = copy[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in like.strides)]
    copy[...] = x
    return copy


def lie_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """Tell, quickly, whether two arrays of one shape and type are known to have the same views."""
    return a.strides == b.strides or (a.flags.c_contiguous and b.flags.c_contiguous)
