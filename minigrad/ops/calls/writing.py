"""NumPy's functions that make a new array, or that write into their first argument."""

from __future__ import annotations

from operator import index
from typing import Any

import numpy as np

from minigrad.autodiff import Array, DType, ShapeLike, Tensor, as_array, concrete, require
from minigrad.ops.calls.functions import check_casts, name_of, without_rule, write_into
from minigrad.ops.calls.piecewise import common_dtype
from minigrad.ops.elementwise.rules import as_mask, cast
from minigrad.ops.registry import implements
from minigrad.ops.shapes.indexing import positions_along, setitem, within
from minigrad.ops.shapes.reshaping import concatenate_op, one_axis, reshape_op, stand_in


def _constant(function: Any) -> None:
    @implements(function)
    def make(*args: Any, **options: Any) -> Any:
        return Tensor(without_rule(function, name_of(function), args, options))


def _constant_like(function: Any) -> None:
    @implements(function)
    def make(a: Array, *args: Any, **options: Any) -> Array:
        return Tensor(function(stand_in(a), *args, **options))


_function: Any
for _function in (np.zeros, np.ones, np.empty, np.eye, np.identity, np.tri, np.arange):
    _constant(_function)
for _function in (np.zeros_like, np.ones_like, np.empty_like):
    _constant_like(_function)


@implements(np.full)
def full(
    shape: ShapeLike, fill_value: Any, dtype: DType = None, order: Any = "C", *, device: Any = None
) -> Any:
    fill_value = as_array(fill_value)
    blank = np.empty(shape, dtype or fill_value.dtype, order, device=device)
    return setitem(Tensor(blank), ..., fill_value)


@implements(np.full_like)
def full_like(a: Array, fill_value: Any, *args: Any, **options: Any) -> Array:
    return setitem(np.empty_like(a, *args, **options), ..., fill_value)


@implements(np.asarray, np.asanyarray, view=True)
def asarray(a: Array, dtype: DType = None, *, copy: bool | None = None) -> Array:
    result = cast(a, dtype)
    if not isinstance(result, Tensor):
        return Tensor(result)
    return result.copy("K") if copy else result


@implements(np.array, view=True)
def array(object: Any, dtype: DType = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    result = asarray(object, dtype, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Array:
    if (num := index(num)) < 0:
        raise ValueError(f"np.linspace cannot make {num} samples.")
    exact = common_dtype([start, stop, 1.0])
    start, stop = cast(start, exact), cast(stop, exact)
    if start.shape != stop.shape:
        start, stop = np.broadcast_arrays(start, stop)
    gaps = num - 1 if endpoint else num
    step = (stop - start) / max(gaps, 1)
    counts = np.arange(gaps if gaps > 0 else num, dtype=exact, device=device)
    result = counts.reshape(-1, *[1] * start.ndim) * step + start
    if len(counts) < num:
        result = concatenate_op(result, reshape_op(stop, (1, *stop.shape)), 0)  # With no rounding.
    result = np.moveaxis(result, 0, axis) if axis else result
    result = cast(np.floor(result) if np.dtype(dtype).kind in "iu" else result, dtype)
    return (result, step if gaps > 0 else np.nan) if retstep else result


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    if type(base) not in (int, float, complex) and (base := as_array(base)).ndim:
        start, stop, base = np.broadcast_arrays(as_array(start), as_array(stop), base)
    return cast(np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    start, stop = as_array(start), as_array(stop)
    exact = np.result_type(start.dtype, stop.dtype, np.float64, np.dtype(dtype))
    start, stop = np.broadcast_arrays(cast(start, exact), cast(stop, exact))
    require((start != 0) & (stop != 0), "A geometric sequence cannot include zero.")
    sign = np.sign(start)
    result = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    result = setitem(result, slice(1), start)  # The ends are exact, whatever the rounding.
    result = setitem(result, -1, stop) if endpoint and num > 1 else result
    return cast(np.moveaxis(result, 0, axis), dtype)


def write_flat(a: Array, positions: Array, values: Any) -> None:
    """Do `a.flat[positions] = values`, with the values broadcast."""
    write_into(a, setitem(a.reshape(-1), positions, values).reshape(a.shape).copy())


@implements(np.put)
def put(a: Array, ind: Any, v: Array, mode: str = "raise") -> None:
    positions, v = within(ind, a.size, mode).ravel(), as_array(v)
    if v.size:
        write_flat(a, positions, np.resize(v, positions.size))


@implements(np.place)
def place(arr: Array, mask: Array, vals: Any) -> None:
    put(arr, np.flatnonzero(concrete(as_mask(mask), "np.place").reshape(arr.shape)), vals)


@implements(np.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Any, axis: int | None) -> None:
    rows, axis = one_axis(arr, axis)
    write_flat(arr, positions_along(rows.shape, indices, axis), values)


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    diagonal = np.zeros(a.shape, bool)
    np.fill_diagonal(diagonal, True, wrap)
    put(a, np.flatnonzero(diagonal), val)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Array = True) -> None:
    check_casts(lambda src: np.copyto(np.empty(np.shape(src), dst.dtype), src, casting), [src])
    result = setitem(dst, ..., src)
    write_into(dst, result if where is True else np.where(where, result, dst))


@implements(np.putmask)
def putmask(a: Array, mask: Array, values: Any) -> None:
    copyto(a, np.resize(as_array(values), a.shape), where=as_mask(mask).reshape(a.shape))
