"""Sums, extremes and means."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.engine.op import Op
from minigrad.ops.registry import implements, reduction
from minigrad.ops.shapes import broadcast_op, reshape_op


def _extreme_gradient(g: Any, out: Any, x: Any, axes: Any) -> Any:
    hits = (x == out) | (x != x)
    return np.where(hits, g / sum_op(hits.astype(g.dtype), axes), 0)


sum_op = reduction(
    "sum", np.add.reduce, lambda g, out, x, axes: broadcast_op(g, x.shape), kind="linear"
)
max_op = reduction("max", np.maximum.reduce, _extreme_gradient, selects=True)
min_op = reduction("min", np.minimum.reduce, _extreme_gradient, selects=True)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Read NumPy's `axis` as a tuple of axes from 0 up."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return normalize_axis_tuple(axis, ndim)


def reduce(op: Op, x: Any, axis: Any, keepdims: bool) -> Any:
    """Apply a reduction op with NumPy's `axis` and `keepdims`."""
    if axis is None and not keepdims:
        return op(x, None)
    axes = as_axes(axis, x.ndim)
    if keepdims:
        return op(x, axes)
    shape = tuple([length for i, length in enumerate(x.shape) if i not in axes])
    return reshape_op(op(x, axes), shape) if shape else op(x, None)


@implements(np.sum)
def sum_(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(sum_op, a if dtype is None else a.astype(dtype), axis, keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    count = math.prod([a.shape[i] for i in as_axes(axis, a.ndim)])
    return sum_(a, axis, dtype, keepdims=keepdims) / count


def _register(op: Op, *functions: Any) -> None:
    @implements(*functions)
    def rule(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        return reduce(op, a, axis, keepdims)


_register(max_op, np.max, np.amax)
_register(min_op, np.min, np.amin)
_register(reduction("any", np.any, None), np.any)
_register(reduction("all", np.all, None), np.all)
