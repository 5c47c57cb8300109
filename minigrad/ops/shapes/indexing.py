"""Reading and writing entries by index, and NumPy's functions that pick them by position."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Array,
    Axis,
    IndexLike,
    Op,
    Tensor,
    as_array,
    concrete,
    is_traced,
    node_of,
    view,
)
from minigrad.autodiff.tensor import was_made
from minigrad.autodiff.transforms.batching import batch_size, with_rank
from minigrad.autodiff.writes.mutation import Part
from minigrad.autodiff.writes.writelog import WRITE_RATIO
from minigrad.engine import tensor as engine
from minigrad.ops.elementwise.rules import cast
from minigrad.ops.registry import adopt, all_batched, define, implements
from minigrad.ops.shapes.reshaping import along, one_axis, reshape_op, stand_in

Index = tuple[Any, ...]
_BASIC = frozenset({int, slice, type(None), type(...)})
_CHANGEABLE = frozenset({Tensor, np.ndarray})


def is_basic(index: Index) -> bool:
    """Tell whether an index is made of integers and slices, and so picks no entry twice."""
    return _BASIC.issuperset(map(type, index))


def _is_leading(index: Index) -> bool:
    """Tell whether an index is made of integer arrays, whose axes then take the place of theirs."""
    return all(type(part) is np.ndarray and part.dtype.kind in "iu" for part in index)


def _is_mask(index: Index) -> bool:
    return len(index) == 1 and getattr(index[0], "dtype", None) == np.bool_


def positions_of(shape: tuple[int, ...], index: IndexLike) -> Any:
    """Return the flat position of each entry that `index` picks."""
    size = math.prod(shape)
    if size < 2**16 or np.broadcast_to(False, shape)[index].size * len(shape) >= size:
        return np.arange(size).reshape(shape)[index]
    # A few entries of a large array are not worth numbering them all.
    grid = np.indices(shape, sparse=True)
    return np.ravel_multi_index([np.broadcast_to(each, shape)[index] for each in grid], shape)


def _scatter(*args: Any) -> Any:
    *parts, (shape, indices) = args
    total = np.zeros(shape, parts[0].dtype)
    for number, (index, part) in enumerate(zip(indices, parts)):
        if not (is_basic(index) or _is_mask(index)):
            np.add.at(total, index, part)
        elif number:
            total[index] += part
        else:
            total[index] = part
    return total


def _set(x: Array, value: Any, index: Index) -> Array:
    result = np.array(x)
    result[index] = value
    return result


def _getitem_batch(op: Op, batched: Any, x: Array, index: Index) -> Array:
    if is_basic(index) or _is_leading(index):
        return op(x, (slice(None), *index))
    return op(x.reshape(len(x), -1), (slice(None), positions_of(x.shape[1:], index)))


def _scatter_batch(op: Op, batched: Any, *args: Any) -> Any:
    parts, (shape, indices) = all_batched(batched, args, len(args) - 1), args[-1]
    if not all(is_basic(index) or _is_leading(index) for index in indices):
        shape, indices = (math.prod(shape),), [(positions_of(shape, index),) for index in indices]
    return op(*parts, ((len(parts[0]), *shape), tuple((slice(None), *index) for index in indices)))


def _set_batch(op: Op, batched: Any, *args: Any) -> Any:
    (x, value), index = all_batched(batched, args, 2), args[2]
    if not is_basic(index):
        x, index = x.reshape(len(x), -1), (positions_of(x.shape[1:], index),)
    return op(x, value, (slice(None), *index))


def _offset(positions: Array, flag: bool, size: int, length: int) -> Array:
    """Turn positions within each example into positions within the whole batch."""
    return positions + with_rank(np.arange(size) * length, positions.ndim - flag)


def _gather_batch(op: Op, batched: Any, x: Array, positions: Array) -> Array:
    if batched[0]:
        x, positions = x.reshape(-1), _offset(positions, batched[1], *x.shape)
    return op(x, positions)


def _scatter_add(values: Any, positions: Array, length: int) -> Array:
    # np.bincount takes only real weights, and makes all its sums in float64.
    if values.dtype.kind == "c" or (values.dtype != float and positions.size < length):
        np.add.at(total := np.zeros(length, values.dtype), positions.ravel(), values.ravel())
        return total
    return np.bincount(positions.ravel(), values.ravel(), length).astype(values.dtype, copy=False)


def _scatter_add_batch(op: Op, batched: Any, values: Any, positions: Array, length: int) -> Array:
    size = batch_size(batched, (values, positions))
    positions = _offset(positions, batched[1], size, length)
    return op(np.broadcast_to(values, positions.shape), positions, size * length)


def _put_batch(op: Op, batched: Any, *args: Any) -> Array:
    values, x = all_batched(batched, args, 2)
    return op(values, x.reshape(-1), _offset(args[2], batched[2], *x.shape))


def _checked(index: IndexLike, length: int) -> Any:
    index = index.astype(np.intp)
    outside = (index < -length) | (index >= length)
    if outside.any():
        raise IndexError(
            f"index {np.extract(outside, index)[0]} is out of bounds for size {length}"
        )
    return np.where(index < 0, index + length, index)


_picks: dict[str, Any] = {"kind": "linear", "selects": True}
getitem_op = adopt(
    engine.getitem,
    batch=_getitem_batch,
    **_picks,
)
# Zeros of some shape, with each part added at its index: the transpose of many reads at once.
scatter_op = define(
    "scatter",
    _scatter,
    lambda g, out, *args: [getitem_op(g, index) for index in args[-1][1]],
    kind="linear",
    variadic=True,
    batch=_scatter_batch,
)
implements("scatter")(scatter_op)
# The value has the shape of x[index], and the index picks no entry twice.
set_op: Op = define(
    "setitem",
    _set,
    lambda g, out, x, value, index: set_op(g, np.zeros(value.shape, g.dtype), index),
    lambda g, out, x, value, index: getitem_op(g, index),
    batch=_set_batch,
    **_picks,
)
# The same reading and adding for a flat array, at valid positions that may themselves be traced.
gather_op = define(
    "gather",
    lambda x, positions: x[positions],
    lambda g, out, x, positions: scatter_add_op(g, positions, len(x)),
    None,
    batch=_gather_batch,
    **_picks,
)
implements("gather")(gather_op)
scatter_add_op: Op = define(
    "scatter_add",
    _scatter_add,
    lambda g, out, values, positions, length: gather_op(g, positions),
    None,
    kind="linear",
    batch=_scatter_add_batch,
)
# A copy of the flat x with `values` at distinct `positions`. Compiled, it is a write in place.
put_op: Op = define(
    "put",
    lambda values, x, positions: _set(x, values, positions),
    lambda g, out, values, x, positions: gather_op(g, positions),
    lambda g, out, values, x, positions: put_op(np.zeros(values.shape, g.dtype), g, positions),
    None,
    batch=_put_batch,
    **_picks,
)
checked_index = define("checked_index", _checked, None, kind="elementwise", raises=True)


def _parsed(index: IndexLike) -> Index:
    """Return an index as a tuple of its own, in which only traced integers remain tensors."""
    parts = []
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            ends = part.start, part.stop, part.step
            if not _CHANGEABLE.isdisjoint(map(type, ends)):
                part = slice(*[None if end is None else end.__index__() for end in ends])
        elif isinstance(part, np.integer) or (_is_integer(part) and not is_traced(part.node)):
            part = int(part)
        elif type(part) not in _BASIC:
            empty = isinstance(part, (list, tuple, range)) and not len(part)
            part = np.zeros(0, np.intp) if empty else as_array(part)
            if part.dtype.kind in "fc":
                raise IndexError("An index must hold integers or booleans. Use .astype(int).")
            if not (isinstance(part, Tensor) and is_traced(part.node) and part.dtype != bool):
                part = np.array(concrete(part, "Indexing by a mask"))
        parts.append(part)
    return tuple(parts)


def _unrepeated(table: np.ndarray) -> np.ndarray:
    """Cut to length 1 each axis along which a table is constant, for broadcasting to restore."""
    for axis in range(table.ndim if table.size else 0):
        first = np.take(table, [0], axis)
        table = first if (table == first).all() else table
    return table


def _traced_positions(shape: tuple[int, ...], index: Index) -> Any:
    """Do `positions_of` for an index that holds tensors, by arithmetic on them."""
    example = tuple(np.zeros(x.shape, np.intp) if isinstance(x, Tensor) else x for x in index)
    picked = positions_of(shape, example)
    positions = _unrepeated(picked)
    spans = [
        x.ndim if isinstance(x, np.ndarray) and x.dtype == bool else x is not None for x in index
    ]
    axis = 0
    for i, part in enumerate(index):
        if isinstance(part, Tensor):
            # NumPy shows which entry of `part` lands where in the result.
            numbers = np.arange(part.size).reshape(part.shape)
            ruler = np.arange(part.size).reshape(-1, *[1] * (len(shape) - axis - 1))
            ruler = np.broadcast_to(ruler, (*shape[:axis], part.size, *shape[axis + 1 :]))
            landed = _unrepeated(ruler[(*example[:i], numbers, *example[i + 1 :])])
            steps = checked_index(part, shape[axis]) * math.prod(shape[axis + 1 :])
            if not np.array_equal(landed.ravel(), numbers.ravel()):
                steps = getitem_op(steps.reshape(-1), (landed,))
            elif steps.shape != landed.shape:
                steps = steps.reshape(landed.shape)
            positions = positions + steps
        axis += len(shape) - sum(spans) + 1 if part is ... else spans[i]
    return _spread(positions, picked.shape)


@implements(operator.getitem)
def getitem(x: Array, index: IndexLike) -> Array:
    index = _parsed(index)
    return _traced_item(x, index) if Tensor in map(type, index) else view(getitem_op, x, index)


def _traced_item(x: Array, index: Index) -> Array:
    """Do `x[index]` for an index with traced integers. Single ones give a view, as in NumPy."""
    positions = _traced_positions(x.shape, index)

    def take(x: Array) -> Array:
        return gather_op(reshape_op(x, (x.size,)), positions)

    example = tuple(int(stand_in(i)) if _is_integer(i) else i for i in index)
    if not (is_basic(example) and isinstance(x, Tensor) and (positions.ndim or ... in example)):
        return take(x)

    def take_as_it_lies(x: Array) -> Array:
        part = take(x)  # The same numbers, but a later `ravel` has to find NumPy's strides.
        node_of(part).value = np.asarray(stand_in(x))[example]
        return part

    def join(x: Array, part: Array) -> Array:
        return put_op(part, reshape_op(x, (x.size,)), positions).reshape(x.shape)

    return Part.of(x, take_as_it_lies, join)


def _is_integer(part: object) -> bool:
    """Tell a tensor that acts as one of NumPy's integers from one that acts as an array."""
    return type(part) is Tensor and isinstance(part.node.value, np.integer) and not was_made(part)


def _storable(value: Any, x: Array) -> Array:
    value = as_array(value)
    if isinstance(value, Tensor) and value.requires_grad and x.dtype.kind not in "fc":
        raise TypeError(f"A tensor of {x.dtype} cannot hold a gradient. Make it with dtype=float.")
    return value if value.dtype == x.dtype else value.astype(x.dtype)


@implements("small write")
def _small_write(x: Array, index: IndexLike, value: Any, most: int) -> tuple[Index, Array] | None:
    """Read `x[index] = value` for a log. `None` if it may write more than `most` entries."""
    if _is_mask((index,)) or Tensor in map(type, index := _parsed(index)):
        return None
    picked = stand_in(x)[index]
    return (index, _spread(_storable(value, x), picked.shape)) if picked.size <= most else None


@implements("setitem")
def setitem(x: Array, index: IndexLike, value: Any) -> Array:
    """Return a copy of `x` with `value` written at `index`."""
    value = _storable(value, x)
    if _is_mask((index,)) and value.size == 1 and index.shape == x.shape[: index.ndim]:
        mask = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))  # It may be traced.
        return np.where(mask, value.reshape(()), x)
    index = _parsed(index)
    if Tensor in map(type, index):
        positions = _traced_positions(x.shape, index)
        if any(getattr(part, "ndim", 0) for part in index):  # It may pick an entry twice.
            return _set_traced(x, positions, value)
        return put_op(_spread(value, positions.shape), x.reshape(-1), positions).reshape(x.shape)
    value = _spread(value, np.asarray(stand_in(x))[index].shape)
    if is_basic(index) or _is_mask(index) or not x.ndim:
        return set_op(x, value, index)
    positions = positions_of(x.shape, index).reshape(-1)
    places, last = np.unique(positions[::-1], return_index=True)  # Only the last write counts.
    value = gather_op(value.reshape(-1), len(positions) - 1 - last)
    return set_op(x, value, np.unravel_index(places, x.shape))


def distinct_picks(x: Array, index: IndexLike) -> tuple[Index, Array] | None:
    """Split a few integers into `(distinct, repeats)`, where `x[distinct][repeats]` is `x[index]`.

    For any other index, return `None`.
    """
    if _is_mask((index,)):
        return None
    index = tuple(np.array(part) if type(part) is int else part for part in _parsed(index))
    if not (index and _is_leading(index)) or stand_in(x)[index].size * WRITE_RATIO > x.size:
        return None
    shape = x.shape[: len(index)]
    positions = np.ravel_multi_index(index, shape, "wrap")
    places, repeats = np.unique(np.ravel(positions), return_inverse=True)
    return np.unravel_index(places, shape), repeats.reshape(np.shape(positions))


def _spread(value: Any, shape: tuple[int, ...]) -> Any:
    while value.ndim > len(shape) and len(value) == 1:
        value = value.reshape(value.shape[1:])
    return value if value.shape == shape else np.broadcast_to(value, shape)


def _last_writers(positions: Array, length: int) -> Array:
    writers = np.full(length, -1)
    writers[np.ravel(positions)] = np.arange(positions.size)
    return writers


_last_writers_op = define("last_writers", _last_writers, None)


def _set_traced(x: Array, positions: Array, value: Any) -> Array:
    if not positions.size:
        return x.copy("K")
    writers = _last_writers_op(positions, x.size).reshape(x.shape)
    written = gather_op(_spread(value, positions.shape).reshape(-1), np.maximum(writers, 0))
    return np.where(writers >= 0, written, x)


def as_indices(indices: Array) -> Array:
    """Read positions, given as integers or booleans."""
    indices = as_array(indices)
    if indices.dtype.kind in "fc" and indices.size:
        raise TypeError("Positions must be integers. Use .astype(int).")
    return cast(indices, np.intp)


def within(indices: Array, length: int, mode: str) -> Array:
    """Bring positions into `range(length)`, by NumPy's `mode`."""
    indices = as_indices(indices)
    if mode == "raise":
        return checked_index(indices, length)
    if mode not in ("wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}.")
    return indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)


def _flat_positions(shape: tuple[int, ...], indices: Array, axis: int) -> Array:
    step = math.prod(shape[axis + 1 :])
    starts = np.arange(math.prod(shape[:axis]))[:, None] * (shape[axis] * step) + np.arange(step)
    starts = starts.reshape(*shape[:axis], 1, *shape[axis + 1 :])
    return (indices if step == 1 else indices * step) + starts


def pick(a: Array, indices: Array, axis: int) -> Array:
    """Do `np.take_along_axis`, for an axis and indices that are known to be valid, from 0 up."""
    if a.ndim == 1:
        return gather_op(a, indices)
    return gather_op(reshape_op(a, (a.size,)), _flat_positions(a.shape, indices, axis))


def positions_along(shape: tuple[int, ...], indices: Array, axis: int) -> Array:
    """Return the flat positions that `np.take_along_axis` reads."""
    if np.ndim(indices) != len(shape):
        raise ValueError(
            f"Indices of shape {np.shape(indices)} need as many axes as the array's {shape}."
        )
    return _flat_positions(shape, within(indices, shape[axis], "raise"), axis)


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, axis = one_axis(as_array(arr), axis)
    return gather_op(reshape_op(arr, (arr.size,)), positions_along(arr.shape, indices, axis))


@implements(np.take)
def take(a: Array, indices: Array, axis: int | None = None, mode: str = "raise") -> Array:
    a, axis = one_axis(as_array(a), axis)
    indices = as_indices(indices) if mode == "raise" else within(indices, a.shape[axis], mode)
    taken = (a if isinstance(a, Tensor) else Tensor(a))[along(axis, indices)]
    return taken if stand_in(taken).flags.c_contiguous else taken.copy("C")  # As NumPy's lies.


@implements(np.compress)
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    condition = concrete(as_array(condition), "Picking by a condition")
    if condition.ndim != 1:
        raise ValueError(f"np.compress needs a 1-D condition, not shape {condition.shape}.")
    return take(a, np.flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(np.ravel(as_array(condition)), arr)


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    arr, axis = one_axis(as_array(arr), axis)
    kept = np.delete(np.arange(arr.shape[axis]), concrete(obj, "np.delete"))
    return take(arr, kept, axis)


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr = as_array(arr)
    values = cast(values, arr.dtype)
    # NumPy inserts the positions of the values among those of the array.
    old = np.arange(arr.size).reshape(arr.shape)
    new = arr.size + np.arange(values.size).reshape(values.shape)
    positions = np.insert(old, concrete(obj, "np.insert"), new, axis)
    return gather_op(np.concatenate([arr, values], axis=None), positions)


@implements(np.trim_zeros, view=True)
def trim_zeros(filt: Any, trim: str = "fb", axis: Axis = None) -> Any:
    found = np.argwhere(concrete(filt, "np.trim_zeros")).T
    trim, index = trim.lower(), [slice(None)] * filt.ndim
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim is 'f', 'b' or 'fb', not {trim!r}.")
    for i in range(filt.ndim) if axis is None else np.ravel(axis):
        start = found[i].min(initial=filt.shape[i]) if "f" in trim else None
        index[i] = slice(start, found[i].max(initial=-1) + 1 if "b" in trim else None)
    return filt[tuple(index)]
