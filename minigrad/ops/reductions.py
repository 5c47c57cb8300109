"""Sums, products, extremes and means, also running ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Axis, DType, Op, Tensor, as_array, may_hold
from minigrad.autodiff.singular.selection import masked_vjp
from minigrad.engine import tensor as engine
from minigrad.engine.tensor import as_axes, reduce
from minigrad.ops.elementwise.rules import as_inexact, as_mask, cast, masked
from minigrad.ops.registry import adopt, axes_batch, axis_batch, define, implements, reduction
from minigrad.ops.shapes.rearranging import flip_op
from minigrad.ops.shapes.reshaping import (
    along,
    axes_last,
    concatenate_op,
    one_axis,
    reshape_op,
    transpose_op,
)


def divisible(product: Any) -> bool:
    """Tell whether dividing `product` by one factor gives the others: no zero, NaN or overflow.

    Never for a tensor: it may be replayed at a zero, and second derivatives would cancel.
    """
    if isinstance(product, Tensor):
        return False
    size = np.abs(product)
    return bool(((size >= np.finfo(size.dtype).tiny) & (size < np.inf)).all())


def _preceded(x: Array, axis: int, first: int) -> Array:
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return concatenate_op(np.full(shape, first, x.dtype), x, axis)


def shifted(x: Array, axis: int, first: int) -> Array:
    """Move each entry one place along `axis`, with `first` coming in."""
    return _preceded(x, axis, first)[along(axis, slice(-1))]


def _sums_from_the_end(x: Array, axis: int) -> Array:
    return flip_op(cumsum_op(flip_op(x, (axis,)), axis), (axis,))


def _up_to_the_last(used: Array, axis: int) -> Array:
    return _sums_from_the_end(np.where(used, 1.0, 0.0), axis) > 0


def _cumprod_gradient(g: Array, out: Array, x: Array, axis: int, used: Array = None) -> Array:
    if divisible(out):
        return _sums_from_the_end(g * out, axis) / x
    if used is not None:
        reached = _up_to_the_last(used, axis)
        x, out = np.where(reached, x, 0), np.where(reached, out, 0)
    # With no division: the gradient is out[i - 1] s[i], where s[i] = g[i] + x[i + 1] s[i + 1].
    # Each round doubles the number of terms that s holds.
    factors, reach = x[along(axis, slice(1, None))], 1
    while reach < x.shape[axis]:
        near, far = along(axis, slice(-reach)), along(axis, slice(reach, None))
        g = concatenate_op(g[near] + factors * g[far], g[along(axis, slice(-reach, None))], axis)
        factors, reach = factors[near] * factors[far], 2 * reach
    return shifted(out, axis, 1) * g


cumsum_op = define(
    "cumsum",
    np.add.accumulate,
    lambda g, out, x, axis: _sums_from_the_end(g, axis),
    kind="linear",
    batch=axis_batch,
)
cumprod_op = masked_vjp(
    define("cumprod", np.multiply.accumulate, _cumprod_gradient, batch=axis_batch), _up_to_the_last
)


def _register(op: Any, neutral: int, classic: Any, skipping_nan: Any, standard: Any) -> None:
    @implements(classic)
    def scan(a: Array, axis: int | None = None, dtype: DType = None) -> Array:
        return cast(op(*one_axis(cast(a, dtype), axis)), dtype)

    @implements(skipping_nan)
    def nan_scan(a: Array, axis: int | None = None, dtype: DType = None) -> Array:
        return scan(np.where(np.isnan(a), neutral, a), axis, dtype)

    @implements(standard)
    def standard_scan(
        x: Array, *, axis: int | None = None, dtype: DType = None, include_initial: bool = False
    ) -> Array:
        if axis is None and np.ndim(x) > 1:
            raise ValueError(f"np.{standard.__name__} needs an axis for shape {np.shape(x)}.")
        result = scan(x, axis, dtype)
        return _preceded(result, (axis or 0) % result.ndim, neutral) if include_initial else result


_register(cumsum_op, 0, np.cumsum, np.nancumsum, np.cumulative_sum)
_register(cumprod_op, 1, np.cumprod, np.nancumprod, np.cumulative_prod)


def _shared(g: Array, hits: Any, axes: Axis) -> Array:
    return masked(g / sum_op(hits, axes).astype(g.dtype), hits)


def _extreme_gradient(g: Array, out: Array, x: Array, axes: Axis) -> Array:
    return _shared(g, (x == out) | (x != x) if may_hold(out != out) else x == out, axes)


def _nan_extreme_gradient(g: Array, out: Array, x: Array, axes: Axis) -> Array:
    return _shared(g, x == out, axes)


def _product_gradient(g: Array, out: Array, x: Array, axes: Axis) -> Array:
    if divisible(out):
        return g * out / x
    axes = as_axes(axes, x.ndim)
    rows = axes_last(x, axes)
    last = rows.ndim - 1
    before = shifted(cumprod_op(rows, last), last, 1)
    after = flip_op(shifted(cumprod_op(flip_op(rows, (last,)), last), last, 1), (last,))
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    others = reshape_op(before * after, tuple(x.shape[axis] for axis in order))
    return g * transpose_op(others, tuple(map(order.index, range(x.ndim))))


sum_op = adopt(engine.sum_op, kind="linear", batch=axes_batch)
prod_op = reduction("prod", np.multiply.reduce, _product_gradient)
max_op = reduction("max", np.maximum.reduce, _extreme_gradient, selects=True)
min_op = reduction("min", np.minimum.reduce, _extreme_gradient, selects=True)
nanmax_op = reduction("nanmax", np.fmax.reduce, _nan_extreme_gradient, selects=True)
nanmin_op = reduction("nanmin", np.fmin.reduce, _nan_extreme_gradient, selects=True)


def numbers_in(a: Array, where: Array) -> Array:
    """Narrow NumPy's `where` to the entries that are not NaN."""
    return ~np.isnan(a) if where is True else ~np.isnan(a) & as_mask(where)


def filled(a: Array, where: Array, filler: Any) -> Array:
    """Put `filler` in the entries that NumPy's `where` leaves out."""
    if where is True:
        return a
    return np.where(np.broadcast_to(as_mask(where), a.shape), a, cast(filler, a.dtype))


def count(a: Array, axis: Axis, keepdims: bool, where: Array) -> Array:
    """Return how many entries go into each result of a reduction of the floats `a`."""
    if where is True:
        return a.size if axis is None else math.prod([a.shape[i] for i in as_axes(axis, a.ndim)])
    found = reduce(sum_op, np.broadcast_to(as_mask(where), a.shape), axis, keepdims)
    return found.astype(np.finfo(a.dtype).dtype)


def _total(op: Op, ufunc: np.ufunc, function: Any, skipping_nan: Any) -> Any:
    @implements(function)
    def total(
        a: Array,
        axis: Axis = None,
        dtype: DType = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Array = True,
    ) -> Array:
        if dtype is None and initial is None and where is True and type(a) is Tensor:
            return reduce(op, a, axis, keepdims)
        result = reduce(op, filled(cast(a, dtype), where, ufunc.identity), axis, keepdims)
        if initial is not None:
            result = ufunc(result, cast(initial, result.dtype))
        return result if dtype is None else cast(result, dtype)

    @implements(skipping_nan)
    def nan_total(a: Array, *args: Any, **options: Any) -> Array:
        a = as_array(a)
        return total(filled(a, ~np.isnan(a), ufunc.identity), *args, **options)

    return total


def _extreme(op: Op, ufunc: np.ufunc, *functions: Any) -> None:
    @implements(*functions)
    def extreme(
        a: Array,
        axis: Axis = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Array = True,
    ) -> Array:
        a = as_array(a)
        if initial is None:
            if where is not True:
                raise ValueError(f"np.{op.name} needs initial= as well, since where= is given.")
            return reduce(op, a, axis, keepdims)
        if not a.size:
            return sum_(a, axis, a.dtype, keepdims, initial)
        return ufunc(reduce(op, filled(a, where, initial), axis, keepdims), cast(initial, a.dtype))


def _test(op: Op, function: Any, neutral: bool) -> None:
    @implements(function)
    def test(a: Array, axis: Axis = None, keepdims: bool = False, *, where: Array = True) -> Array:
        return reduce(op, filled(as_mask(a), where, neutral), axis, keepdims)


sum_ = _total(sum_op, np.add, np.sum, np.nansum)
_total(prod_op, np.multiply, np.prod, np.nanprod)
_extreme(max_op, np.maximum, np.max, np.amax)
_extreme(min_op, np.minimum, np.min, np.amin)
_extreme(nanmax_op, np.fmax, np.nanmax)
_extreme(nanmin_op, np.fmin, np.nanmin)
_test(reduction("any", np.any, None), np.any, False)
_test(reduction("all", np.all, None), np.all, True)


@implements(np.mean)
def mean(
    a: Array, axis: Axis = None, dtype: DType = None, keepdims: bool = False, *, where: Array = True
) -> Array:
    a = as_inexact(cast(a, dtype))
    if a.itemsize == 2:  # A sum of float16 soon overflows.
        return cast(mean(a, axis, np.float32, keepdims, where=where), a.dtype)
    result = reduce(sum_op, filled(a, where, 0), axis, keepdims) / count(a, axis, keepdims, where)
    return result if dtype is None else cast(result, dtype)


@implements(np.nanmean)
def nanmean(a: Array, *args: Any, where: Array = True, **options: Any) -> Array:
    return mean(a, *args, where=numbers_in(a, where), **options)


@implements(np.ptp)
def ptp(a: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    return reduce(max_op, a, axis, keepdims) - reduce(min_op, a, axis, keepdims)
