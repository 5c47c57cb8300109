"""Norms of vectors and matrices, and the condition number."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Axis, conj, may_hold, value_of
from minigrad.ops.elementwise.rules import as_inexact, infinite_at_zero
from minigrad.ops.linalg.solving import inverse_or_nan
from minigrad.ops.reductions import as_axes, reduce
from minigrad.ops.registry import implements, reduction


def _root_of_squares(x: Array, axis: tuple[int, ...] | None, keepdims: bool) -> Array:
    if axis is None:
        x = x.reshape(-1)
        return np.sqrt(x @ x)
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


@np.errstate(over="ignore", under="ignore")
def _length(x: Array, axis: tuple[int, ...] | None, keepdims: bool) -> Array:
    x = abs(x) if x.dtype.kind == "c" else x
    length = _root_of_squares(x, axis, keepdims)
    two, widest = x.dtype.type(2), np.finfo(x.dtype).maxexp
    small, large = length < two ** (-2 * widest // 5), length == np.inf
    if not may_hold(small | large):
        return length
    # The squares left the range. A power of 2 brings them back, and changes no digit.
    factor = two ** (7 * widest // 10)
    scale = np.where(small, factor, np.where(large, 1 / factor, 1))
    return _root_of_squares(x * scale, axis, keepdims) / scale


euclidean_op = reduction(
    "norm", _length, lambda g, out, x, axes: g * (conj(x) / infinite_at_zero(out)), length=True
)


def _largest(x: Array, axis: Axis, keepdims: bool) -> Array:
    return x.max(axis, keepdims=keepdims) if x.size else x.sum(axis, keepdims=keepdims)


def _power_flat_at_zero(x: Array, exponent: float) -> Array:
    """Raise `x` to a power. Where that is infinitely steep, at a kink of the norm, pass nothing."""
    if exponent > 1:
        return x**exponent
    zero = x == 0
    return np.where(zero, 0.0 if exponent > 0 else np.inf, np.where(zero, 1, x) ** exponent)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"A vector has no {ord!r} norm. Give a number, or two axes.")
    if ord is None or ord == 2:
        return reduce(euclidean_op, x, axis, keepdims)
    if ord == np.inf:
        return _largest(abs(x), axis, keepdims)
    if ord == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    sizes = abs(x)
    if ord in (0, 1):
        return (sizes if ord else np.sign(sizes)).sum(axis, keepdims=keepdims)
    unit = _largest(value_of(sizes), axis, True) if ord > 0 else np.ones((), sizes.dtype)
    unit = np.where((unit > 0) & (unit < np.inf), unit, 1)  # In this unit no power overflows.
    total = _power_flat_at_zero(sizes / unit, float(ord)).sum(axis, keepdims=True)
    result = _power_flat_at_zero(total, 1 / float(ord)) * unit
    return result if keepdims else result.squeeze(axis)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    if axis is None and ord is None:
        return vector_norm(x, keepdims=keepdims)
    axes = as_axes(axis, x.ndim)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"A norm is over one axis or two, not {len(axes)}. Use vector_norm.")
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    matrices = np.moveaxis(as_inexact(x), axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = abs(matrices).sum(-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(
            f"A matrix has no {ord!r} norm. Use 'fro', 'nuc', 1, -1, 2, -2, np.inf or -np.inf."
        )
    result = (
        sizes.sum(-1) if ord == "nuc" else _largest(sizes, -1, False) if ord > 0 else sizes.min(-1)
    )
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.cond)
def cond(x: Array, p: Array = None) -> Array:
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError("An empty matrix has no condition number.")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = np.linalg.svdvals(x)
            ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
        else:
            ratio = matrix_norm(x, ord=p) * matrix_norm(inverse_or_nan(x), ord=p)
        singular = np.isnan(ratio) & ~np.isnan(x).any((-2, -1))
        # Infinite, by a product, so that the gradient is not finite either.
        return np.where(singular, (1 + abs(x).sum((-2, -1))) * np.inf, ratio)
