"""Weighted means, variances and covariances."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Axis, DType, as_array, conj, may_hold, require, value_of
from minigrad.ops.elementwise.parts import by_parts, real_part, squared_size
from minigrad.ops.elementwise.rules import as_inexact, as_real, cast, in_double
from minigrad.ops.linalg.norms import euclidean_op
from minigrad.ops.reductions import as_axes, count, filled, numbers_in, reduce, sum_op
from minigrad.ops.registry import axes_batch, define, implements, reduction


def _centered(x: Array, axes: Axis) -> Array:
    total = x.sum(axis=axes, keepdims=axes is not None)
    return x - total / (x.size // total.size if x.size else 1)


def _sum_of_squares(x: Array, axis: Axis, keepdims: bool) -> Array:
    deviations = _centered(x, axis)
    if x.dtype.kind == "c":
        deviations = squared_size(deviations)
    else:
        deviations *= deviations
    return deviations.sum(axis=axis, keepdims=keepdims)


# Centering again removes the rounding error of the mean, so a constant has gradient exactly 0.
_squares = reduction(
    "sum_of_squares",
    _sum_of_squares,
    lambda g, out, x, axes: conj(_centered(_centered(x, axes), axes)) * (2 * g),
)
_deviations = define(
    "deviations",
    lambda x, axes: _centered(_centered(x, axes), axes),
    lambda g, out, x, axes: _centered(g, axes),
    kind="linear",
    batch=axes_batch,
)


def _centered_where(a: Array, axis: int | tuple[int, ...] | None, where: Array) -> Array:
    total = reduce(sum_op, filled(a, where, 0), axis, True)
    return filled(a - total / np.maximum(count(a, axis, True, where), 1), where, 0)


def _register(function: Any, skips_nan: bool, root: bool) -> None:
    @implements(function)
    def spread(
        a: Array,
        axis: Axis = None,
        dtype: DType = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Array = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Array:
        if correction is not None and ddof:
            raise ValueError("ddof and correction mean the same. Give only one of them.")
        a = as_inexact(cast(a, dtype))
        where = numbers_in(a, where) if skips_nan else where
        if mean is not None:
            deviations = filled(a - mean, where, 0)
        elif where is not True:
            deviations = _centered_where(_centered_where(a, axis, where), axis, where)
        else:
            deviations = _deviations(a, as_axes(axis, a.ndim)) if root else None
        freedom = count(a, axis, keepdims, where) - float(correction or ddof)
        if may_hold(freedom <= 0):
            freedom = np.where(freedom > 0, freedom, np.nan if skips_nan else 0)
            freedom = cast(freedom, np.finfo(a.dtype).dtype)
        if root:  # As a norm, it shares that one's range and its kink at 0.
            result = reduce(euclidean_op, deviations, axis, keepdims) / freedom**0.5
        elif deviations is None:
            result = reduce(_squares, a, axis, keepdims) / freedom
        else:
            result = reduce(sum_op, squared_size(deviations), axis, keepdims) / freedom
        return result if dtype is None else cast(result, dtype)


_register(np.var, skips_nan=False, root=False)
_register(np.std, skips_nan=False, root=True)
_register(np.nanvar, skips_nan=True, root=False)
_register(np.nanstd, skips_nan=True, root=True)


def lined_up(weights: Array, a: Array, axis: Axis) -> Array:
    """Shape weights that are given along `axis` so that they broadcast against `a`."""
    weights = as_array(weights)
    if weights.shape == a.shape:
        return weights
    axes = as_axes(axis, a.ndim)
    if weights.shape != tuple(a.shape[i] for i in axes):
        raise ValueError(
            f"Weights of shape {weights.shape} do not fit an array of shape {a.shape} along "
            f"axis={axis}. Give one weight for each entry, or for each place along the axis."
        )
    shape = [length if i in axes else 1 for i, length in enumerate(a.shape)]
    return weights.transpose(np.argsort(axes)).reshape(shape)


@implements(np.average)
def average(
    a: Array,
    axis: Axis = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Array:
    a = as_array(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = result.dtype.type(count(a, axis, keepdims, True))
    else:
        weights = lined_up(weights, a, axis)
        a = as_inexact(a)
        weights = cast(weights, np.result_type(a.dtype, weights.dtype))
        total = reduce(sum_op, weights, axis, keepdims)
        require(total != 0, "The weights sum to zero, so they give no average.", ZeroDivisionError)
        result = reduce(sum_op, a * weights, axis, keepdims) / total
    return (result, np.broadcast_to(total, result.shape).copy()) if returned else result


def _variables(m: Array, rowvar: bool) -> Array:
    m = as_array(m)
    if m.ndim > 2:
        raise ValueError(f"A covariance needs a vector or a matrix, not shape {m.shape}.")
    return np.atleast_2d(m if rowvar else m.T)


@implements(np.cov)
def cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DType = None,
) -> Array:
    x = _variables(m, rowvar)
    if y is not None:
        y = np.atleast_2d(as_array(y))  # NumPy takes a y with one row as one variable.
        x = np.concatenate([x, _variables(y, rowvar or len(y) == 1)])
    x = in_double(x) if dtype is None else cast(x, dtype)
    ddof = int(not bias) if ddof is None else ddof
    weights = None
    for given in (fweights, aweights):
        if given is not None:
            given = lined_up(cast(as_real(given), np.float64).ravel(), x, 1).ravel()
            require(~(given < 0), "The weights of np.cov cannot be negative.")
            weights = given if weights is None else weights * given
    if weights is None:
        x = weighted = _centered(x, (1,))
        freedom = x.shape[1] - ddof
    else:
        x = cast(x - average(x, 1, weights, keepdims=True), x.dtype)
        weighted, total = x * weights, weights.sum()
        freedom = total - ddof * (1 if aweights is None else (weights * aweights).sum() / total)
    covariance = x @ conj(weighted).T
    return np.squeeze(covariance / cast(np.maximum(freedom, 0), covariance.dtype))


@implements(np.corrcoef)
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: DType = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    scale = np.sqrt(real_part(np.diagonal(c)))
    c = c / scale[:, None] / scale
    clipped = by_parts(lambda part: np.clip(part, -1, 1), c)
    return c + value_of(clipped - c)  # Undoing rounding should change no derivative.
