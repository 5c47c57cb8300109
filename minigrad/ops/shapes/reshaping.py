"""Changing an array's shape, joining arrays and cutting them apart."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import accumulate, pairwise
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.autodiff import (
    Array,
    Axis,
    DType,
    ShapeLike,
    Tensor,
    as_array,
    concrete,
    node_of,
    view,
)
from minigrad.autodiff.transforms.batching import with_rank
from minigrad.engine import tensor as engine
from minigrad.ops.elementwise.rules import cast
from minigrad.ops.registry import adopt, all_batched, define, implements


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    """Do `np.broadcast_to`, several times faster where only axes of length 1 are stretched."""
    if type(x) is np.ndarray and x.ndim == len(shape) and x.size and x.flags.c_contiguous:
        steps = [step * (n > 1) for n, m, step in zip(x.shape, shape, x.strides) if n in (1, m)]
        if len(steps) == x.ndim:
            result = np.ndarray(shape, x.dtype, x, 0, steps)
            result.flags.writeable = False
            return result
    return np.broadcast_to(x, shape)


def _split_gradient(g: Array, out: Array, *args: Any) -> list[Any]:
    parts, end, axis = [], 0, args[-1]
    for x in args[:-1]:
        parts.append(g[along(axis, slice(end, end := end + x.shape[axis]))])
    return parts


reshape_op = adopt(
    engine.reshape,
    kind="linear",
    batch=lambda op, batched, x, shape: op(x, (len(x), *shape)),
)
transpose_op = adopt(
    engine.transpose,
    kind="linear",
    batch=lambda op, batched, x, axes: op(x, (0, *[axis + 1 for axis in axes])),
)
broadcast_op = define(
    "broadcast_to",
    _broadcast,
    lambda g, out, x, shape: g,
    kind="linear",
    batch=lambda op, batched, x, shape: op(with_rank(x, len(shape)), (len(x), *shape)),
)
concatenate_op = define(
    "concatenate",
    lambda *args: np.concatenate(args[:-1], args[-1]),
    _split_gradient,
    kind="linear",
    variadic=True,
    batch=lambda op, batched, *args: op(*all_batched(batched, args, len(args) - 1), args[-1] + 1),
)


def as_shape(shape: ShapeLike) -> tuple[int, ...]:
    """Read a shape that is given as one number or as several."""
    several = type(shape) is tuple or (type(shape) is not int and np.iterable(shape))
    return tuple(map(index, shape if several else [shape]))


def stand_in(x: Array) -> Array:
    """Return a plain value to ask NumPy about shapes and types. Under a trace its entries vary."""
    return node_of(x).value if isinstance(x, Tensor) else x


def along(axis: int, part: Array) -> tuple[Any, ...]:
    """Return the index that applies `part` to one axis, counted from 0 up."""
    return (slice(None),) * axis + (part,)


def one_axis(a: Array, axis: int | None) -> tuple[Any, int]:
    """Read an `axis` for which `None` means the flattened array."""
    if axis is None or not a.ndim:
        a, axis = reshape_op(a, (a.size,)), axis or 0
    return a, normalize_axis_index(axis, a.ndim)


def axes_last(a: Array, axes: tuple[int, ...]) -> Array:
    """Merge `axes` into one, at the end."""
    if axes == (a.ndim - 1,):
        return a
    kept = [axis for axis in range(a.ndim) if axis not in axes]
    shape = (*[a.shape[axis] for axis in kept], math.prod([a.shape[axis] for axis in axes]))
    return reshape_op(transpose_op(a, (*kept, *axes)), shape)


@implements(np.reshape, view=True)
def reshape(a: Array, shape: ShapeLike, order: Any = "C", *, copy: bool | None = None) -> Array:
    if order != "C" or copy is not None:
        np.reshape(stand_in(a), shape, order=order, copy=copy)  # NumPy judges these two.
        if copy:
            return reshape(a, shape, order).copy("K")
        if order in ("F", "f") or (order in ("A", "a") and stand_in(a).flags.fnc):
            return reshape(a.T, as_shape(shape)[::-1]).T
    return view(reshape_op, a, as_shape(shape))


@implements(np.ravel, view=True)
def ravel(a: Array, order: str = "C") -> Array:
    if order in ("K", "k"):
        a, order = transpose(a, np.argsort(-np.abs(stand_in(a).strides), stable=True)), "C"
    flat = reshape(a, (a.size,), order)
    # Unlike `reshape`, it gives a view only if the entries lie side by side.
    return flat if stand_in(flat).flags.c_contiguous else flat.copy()


@implements(np.transpose, view=True)
def transpose(a: Array, axes: Axis = None) -> Array:
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return view(transpose_op, a, axes)


@implements(np.swapaxes, view=True)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[i], axes[j] = j, i
    return view(transpose_op, a, tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, view=True)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    return view(transpose_op, a, _moved(a.ndim, as_shape(source), as_shape(destination)))


@lru_cache(maxsize=256)
def _moved(ndim: int, source: tuple[int, ...], destination: tuple[int, ...]) -> tuple[int, ...]:
    """NumPy moves the axes of an empty array whose lengths are the axis numbers."""
    return np.moveaxis(np.empty(range(ndim)), source, destination).shape


@implements(np.rollaxis, view=True)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return view(transpose_op, a, np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


@implements(np.expand_dims, view=True)
def expand_dims(a: Array, axis: Axis) -> Array:
    return view(reshape_op, a, np.expand_dims(stand_in(a), axis).shape)


@implements(np.squeeze, view=True)
def squeeze(a: Array, axis: Axis = None) -> Array:
    return view(reshape_op, a, stand_in(a).squeeze(axis).shape)


def _at_least(function: Any) -> Any:
    @implements(function, view=True)
    def rule(*arys: Any) -> Any:
        shapes = [(x, function(stand_in(x)).shape) for x in map(as_array, arys)]
        results = tuple([x if x.shape == shape else reshape(x, shape) for x, shape in shapes])
        return results[0] if len(results) == 1 else results

    return rule


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


@implements(np.broadcast_to, view=True)
def broadcast_to(array: Array, shape: ShapeLike, subok: bool = False) -> Array:
    return view(broadcast_op, array, as_shape(shape))


@implements(np.broadcast_arrays, view=True)
def broadcast_arrays(*args: Any, subok: bool = False) -> Any:
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([x if x.shape == shape else broadcast_to(x, shape) for x in arrays])


def _cast_all(arrays: Any, dtype: DType, casting: Any) -> list[Any]:
    arrays = [as_array(x) for x in arrays]
    if dtype is None and casting == "same_kind":
        return arrays
    samples = [np.empty(0, x.dtype) for x in arrays]
    dtype = np.concatenate(samples, dtype=dtype, casting=casting).dtype
    return [cast(x, dtype) for x in arrays]


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: int | None = 0, *, dtype: DType = None, casting: str = "same_kind"
) -> Any:
    arrays = _cast_all(arrays, dtype, casting)
    if axis is None:
        arrays, axis = [reshape_op(x, (x.size,)) for x in arrays], 0
    return concatenate_op(*arrays, normalize_axis_index(axis, arrays[0].ndim))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: DType = None, casting: str = "same_kind") -> Any:
    arrays = _cast_all(arrays, dtype, casting)
    shape = arrays[0].shape
    if len({x.shape for x in arrays}) > 1:
        raise ValueError(
            f"np.stack needs one shape, but found {sorted({x.shape for x in arrays})}."
        )
    axis = normalize_axis_index(axis, len(shape) + 1)
    return concatenate_op(*[reshape_op(x, (*shape[:axis], 1, *shape[axis:])) for x in arrays], axis)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: DType = None, casting: str = "same_kind") -> Any:
    return concatenate(map(atleast_2d, tup), 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: DType = None, casting: str = "same_kind") -> Any:
    arrays = [atleast_1d(x) for x in tup]
    return concatenate(arrays, int(arrays[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate(map(atleast_3d, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate(
        [x if x.ndim > 1 else reshape_op(x, (x.size, 1)) for x in map(as_array, tup)], 1
    )


@implements(np.append)
def append(arr: Array, values: Any, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def _blocks(arrays: Any) -> tuple[Any, int]:
    """Join nested lists from the inside out. Return the array and the depth of the lists."""
    if isinstance(arrays, tuple):
        raise TypeError("np.block arranges its blocks by lists, not tuples.")
    if not isinstance(arrays, list):
        return as_array(arrays), 0
    parts, depths = zip(*map(_blocks, arrays))
    if len(set(depths)) > 1:
        raise ValueError(f"The lists of np.block must be equally deep, but found depths {depths}.")
    depth = depths[0] + 1
    rank = max(depth, *[x.ndim for x in parts])
    return concatenate(
        [reshape_op(x, (1,) * (rank - x.ndim) + x.shape) for x in parts], -depth
    ), depth


@implements(np.block)
def block(arrays: Any) -> Any:
    return _blocks(arrays)[0]


@implements(np.array_split)
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Any:
    ary, cuts = as_array(ary), concrete(indices_or_sections, "Splitting")
    axis = normalize_axis_index(axis, ary.ndim)
    if not np.ndim(cuts):
        if cuts < 1:
            raise ValueError(f"An array cannot be split into {cuts} sections.")
        length, longer = divmod(ary.shape[axis], int(cuts))
        cuts = accumulate(length + (i < longer) for i in range(int(cuts) - 1))
    return [ary[along(axis, slice(a, b))] for a, b in pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Array:
    parts = array_split(ary, indices_or_sections, axis)
    if parts[0].shape != parts[-1].shape and not np.ndim(indices_or_sections):
        raise ValueError(
            f"An axis of length {np.shape(ary)[axis]} has no {len(parts)} equal sections. "
            "Use np.array_split."
        )
    return parts


@implements(np.hsplit)
def hsplit(ary: Array, indices_or_sections: Any) -> Array:
    return split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@implements(np.vsplit)
def vsplit(ary: Array, indices_or_sections: Any) -> Array:
    return split(ary, indices_or_sections, min(-2, -np.ndim(ary)))  # The first of two or more.


@implements(np.dsplit)
def dsplit(ary: Array, indices_or_sections: Any) -> Array:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Array, *, axis: int = 0) -> Array:
    return tuple(np.moveaxis(x, axis, 0))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    if 0 in outer:
        raise ValueError(f"np.apply_along_axis finds no slices in an array of shape {arr.shape}.")
    results = stack([func1d(rows[i], *args, **kwargs) for i in np.ndindex(outer)])
    inner = range(results.ndim - 1)
    results = results.reshape(outer + results.shape[1:])
    return np.moveaxis(results, [len(outer) + i for i in inner], [axis + i for i in inner])


@implements(np.apply_over_axes, view=True)
def apply_over_axes(func: Any, a: Array, axes: Axis) -> Array:
    for axis in np.ravel(axes).tolist():
        axis = normalize_axis_index(axis, a.ndim)
        result = func(a, axis)
        a = result if result.ndim == a.ndim else np.expand_dims(result, axis)
    return a
