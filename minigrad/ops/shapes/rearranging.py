"""Flipping, rolling, repeating and padding entries; diagonals, triangles and windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from minigrad.autodiff import (
    Array,
    Axis,
    DType,
    Op,
    Tensor,
    UntrackableError,
    as_array,
    concrete,
    node_of,
    view,
)
from minigrad.autodiff.writes.mutation import strided_view
from minigrad.ops.elementwise.rules import cast
from minigrad.ops.registry import axes_batch, axis_batch, define, implements
from minigrad.ops.shapes.indexing import getitem_op, scatter_op
from minigrad.ops.shapes.reshaping import (
    along,
    as_shape,
    broadcast_op,
    concatenate_op,
    one_axis,
    reshape_op,
    stand_in,
    transpose,
)

_MOST_KEPT = 2**16


def _roll(x: Array, axis: int, shift: int) -> Array:
    cut = -shift % max(x.shape[axis], 1)
    return np.concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)


# Slices could do both, but their gradients would be laid into zeros first.
flip_op: Op = define(
    "flip",
    lambda x, axes: x[tuple([slice(None, None, -1 if i in axes else 1) for i in range(x.ndim)])],
    lambda g, out, x, axes: flip_op(g, axes),
    kind="linear",
    batch=axes_batch,
)
_roll_op: Op = define(
    "roll",
    _roll,
    lambda g, out, x, axis, shift: _roll_op(g, axis, -shift),
    kind="linear",
    batch=axis_batch,
)


def _axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


@implements(np.flip, view=True)
def flip(m: Array, axis: Axis = None) -> Array:
    return view(flip_op, m, _axes(axis, m.ndim))


@implements(np.flipud, view=True)
def flipud(m: Array) -> Array:
    return flip(m, 0)


@implements(np.fliplr, view=True)
def fliplr(m: Array) -> Array:
    return flip(m, 1)


@implements(np.rot90, view=True)
def rot90(m: Array, k: int = 1, axes: Axis = (0, 1)) -> Array:
    i, j = normalize_axis_tuple(tuple(axes), m.ndim)
    m = flip(m, [(), j, (i, j), i][k % 4])
    return np.swapaxes(m, i, j) if k % 2 else m


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Axis = None) -> Array:
    if type(shift) is int and (type(axis) is int or (axis is None and a.ndim == 1)):
        return _roll_op(a, normalize_axis_index(axis or 0, a.ndim), shift)
    if axis is None:
        return reshape_op(roll(reshape_op(a, (a.size,)), shift, 0), a.shape)
    for steps, i in np.broadcast(concrete(shift, "The shift of np.roll"), axis):
        a = _roll_op(a, normalize_axis_index(i, a.ndim), int(steps))
    return a


@implements(np.fft.fftshift)
def fftshift(x: Array, axes: Axis = None) -> Array:
    axes = _axes(axes, x.ndim)
    return roll(x, [x.shape[i] // 2 for i in axes], axes)


@implements(np.fft.ifftshift)
def ifftshift(x: Array, axes: Axis = None) -> Array:
    axes = _axes(axes, x.ndim)
    return roll(x, [-(x.shape[i] // 2) for i in axes], axes)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    A, reps = as_array(A), as_shape(reps)
    pairs = list(zip((1,) * (A.ndim - len(reps)) + reps, (1,) * (len(reps) - A.ndim) + A.shape))
    single = reshape_op(A, sum([(1, length) for _, length in pairs], ()))
    return reshape_op(broadcast_op(single, sum(pairs, ())), tuple(map(math.prod, pairs)))


@implements(np.repeat)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    (a, axis), repeats = one_axis(a, axis), concrete(repeats, "The count of np.repeat")
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if np.ndim(repeats):
        return getitem_op(a, along(axis, np.arange(length).repeat(repeats)))
    single = reshape_op(a, (*before, length, 1, *after))
    many = broadcast_op(single, (*before, length, index(repeats), *after))
    return reshape_op(many, (*before, length * index(repeats), *after))


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    shape = as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"np.resize cannot make the shape {shape}: a length is negative.")
    size = math.prod(shape)
    if not a.size:
        return np.zeros(shape, a.dtype, like=a)
    return reshape_op(tile(a.ravel(), -(-size // a.size))[:size], shape)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    arrays = [as_array(x) for x in xi]
    lines = np.meshgrid(*map(stand_in, arrays), copy=False, sparse=True, indexing=indexing)
    grids = [x.reshape(line.shape) for x, line in zip(arrays, lines)]
    return tuple(
        x.copy() if copy else x for x in (grids if sparse else np.broadcast_arrays(*grids))
    )


def _diagonal_slice(rows: int, columns: int, offset: int) -> slice:
    """Return where a diagonal lies in a flattened matrix."""
    start = offset if offset >= 0 else -offset * columns
    length = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    return slice(start, start + length * (columns + 1), columns + 1)


def _diagonal(a: Array, offset: int, axis1: int, axis2: int) -> Array:
    if (a.ndim, axis1, axis2) != (2, 0, 1):
        pair = normalize_axis_tuple((axis1, axis2), a.ndim)
        a = transpose(a, [*[i for i in range(a.ndim) if i not in pair], *pair])
    *outer, rows, columns = a.shape
    flat = view(reshape_op, a, (*outer, rows * columns))
    return view(getitem_op, flat, (..., _diagonal_slice(rows, columns, index(offset))))


@implements(np.diagonal, view=True)
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    result = _diagonal(a, offset, axis1, axis2)
    if isinstance(a, Tensor) and not np.may_share_memory(node_of(result).value, node_of(a).value):
        return strided_view(np.diagonal, _diagonal, a, index(offset), axis1, axis2)
    return result


@implements(np.linalg.diagonal, view=True)
def last_diagonal(x: Array, *, offset: int = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType = None) -> Array:
    return _diagonal(a, offset, axis1, axis2).sum(-1 if a.ndim > 2 else None, dtype)


@implements(np.linalg.trace)
def last_trace(x: Array, *, offset: int = 0, dtype: DType = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diagflat)
def diagflat(v: Array, k: int = 0) -> Array:
    n = v.size + abs(k)
    place = (n * n,), ((_diagonal_slice(n, n, index(k)),),)
    return reshape_op(scatter_op(reshape_op(v, (v.size,)), place), (n, n))


@implements(np.diag, view=True)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim not in (1, 2):
        raise ValueError(f"np.diag needs a vector or a matrix, not shape {v.shape}.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


def kept_if_small(make: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Remember `make(rows, columns, …)`, a mask that takes longer to make than to use."""

    @lru_cache(maxsize=32)
    def kept(*args: Hashable) -> np.ndarray:
        (mask := make(*args).copy()).flags.writeable = False
        return mask

    return lambda *args: (kept if args[0] * args[1] <= _MOST_KEPT else make)(*args)


tri, eye = kept_if_small(np.tri), kept_if_small(np.eye)


def _lower(m: Array, k: int) -> Array:
    rows = m.shape[-2:][0]  # A vector stands for a square matrix.
    return (tri if type(k) is int else np.tri)(rows, m.shape[-1], k, bool)


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return np.where(_lower(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return np.where(_lower(m, k - 1), m.dtype.type(0), m)


def _overlap_add(windows: Array, axis: int) -> Array:
    """Add entry (start, offset) to start + offset: one slice for each of whichever are fewer."""
    if windows.shape[-1] > windows.shape[axis]:
        windows = np.swapaxes(windows, axis, -1)
    *shape, few = windows.shape
    many, shape[axis] = shape[axis], shape[axis] + few - 1
    total = np.zeros(shape, windows.dtype)
    for j in range(few):
        total[along(axis, slice(j, j + many))] += windows[..., j]
    return total


# The windows along one axis, with their entries along a new last one; and the transpose of that.
windows_op: Op = define(
    "windows",
    lambda x, axis, width: sliding_window_view(x, width, axis),
    lambda g, out, x, axis, width: overlap_add_op(g, axis),
    kind="linear",
    batch=axis_batch,
)
overlap_add_op: Op = define(
    "overlap_add",
    _overlap_add,
    lambda g, out, windows, axis: windows_op(g, axis, windows.shape[-1]),
    kind="linear",
    batch=axis_batch,
)


def _windows(x: Array, setting: tuple[int, int]) -> Array:
    return windows_op(x, *setting)


@implements(sliding_window_view, view=True)
def sliding_windows(
    x: Array, window_shape: Any, axis: Axis = None, *, subok: bool = False
) -> Array:
    sliding_window_view(stand_in(x), window_shape, axis)  # NumPy judges the arguments.
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for setting in zip(axes, as_shape(window_shape)):
        x = view(_windows, x, setting)
    return x


_STATISTICS: dict[str, Any] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
# The one keyword of each mode, and its default.
_KEYWORDS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    **dict.fromkeys(("reflect", "symmetric"), {"reflect_type": "even"}),
    **dict.fromkeys(("edge", "wrap", "empty"), {}),
    **dict.fromkeys(_STATISTICS, {"stat_length": None}),
}


def _pairs(setting: Any, ndim: int) -> Any:
    """Read a setting as (before, after) for each axis."""
    if setting is None or isinstance(setting, str):
        return [(setting, setting)] * ndim
    return np.broadcast_to(as_array(setting), (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if type(pad_width) is int and pad_width >= 0:
        return [[pad_width] * 2] * ndim
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in by_axis.items():
            pad_width[axis] = width
    widths = concrete(_pairs(pad_width, ndim), "The width of np.pad")
    if widths.size and (widths.dtype.kind not in "iu" or widths.min() < 0):
        raise ValueError(f"pad_width holds whole numbers from 0 up, not {pad_width}.")
    return widths.tolist()


def _odd_reflection(x: Array, axis: int, width: int, skip: int) -> Array:
    """Reflect through the first entry, then through the first entry of that, and so on."""
    chunks = []
    while width:
        count = min(width, x.shape[axis] - skip)
        x = 2 * x[along(axis, slice(1))] - flip_op(x, (axis,))
        chunks.append(x[along(axis, slice(-skip - count, -skip or None))])
        width -= count
    return concatenate_op(*chunks[::-1], axis)


def _border(x: Array, axis: int, width: int, mode: str, setting: Any) -> Array:
    """Return the `width` entries that go before `x`."""
    length, shape = x.shape[axis], (*x.shape[:axis], width, *x.shape[axis + 1 :])
    if mode == "constant":
        return broadcast_op(cast(setting, x.dtype), shape)
    if not length:
        raise ValueError(f"Axis {axis} is empty, so only a constant can pad it.")
    if mode == "linear_ramp":
        return np.linspace(setting, x[along(axis, 0)], width, False, dtype=x.dtype, axis=axis)
    if mode in _STATISTICS:
        near = x if setting is None else x[along(axis, slice(round(float(setting))))]
        value = _STATISTICS[mode](near, axis, keepdims=True)
        return broadcast_op(cast(value if x.dtype.kind in "fc" else np.rint(value), x.dtype), shape)
    if setting == "odd" and length > 1:
        return _odd_reflection(x, axis, width, skip=int(mode == "reflect"))
    places = np.pad(np.arange(length), (width, 0), mode)  # type: ignore[call-overload]
    return getitem_op(x, along(axis, places[:width]))


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    if mode not in _KEYWORDS:
        raise UntrackableError(
            f"np.pad on a tensor takes a mode from {list(_KEYWORDS)}, not {mode!r}. "
            "Build any other border with np.concatenate."
        )
    if unknown := options.keys() - _KEYWORDS[mode].keys():
        raise ValueError(f"np.pad with mode={mode!r} takes no {', '.join(unknown)}.")
    setting = next(iter((_KEYWORDS[mode] | options).values()), None)
    widths = _widths(pad_width, array.ndim)
    if mode == "empty" or (mode == "constant" and type(setting) in (int, float) and not setting):
        shape = tuple(length + sum(pair) for length, pair in zip(array.shape, widths))
        middle = tuple(slice(a, a + length) for length, (a, _) in zip(array.shape, widths))
        return scatter_op(array, (shape, (middle,)))
    for axis, ((before, after), (first, last)) in enumerate(
        zip(widths, _pairs(setting, array.ndim))
    ):
        parts = [array]
        if before:
            parts.insert(0, _border(array, axis, before, mode, first))
        if after:
            parts.append(
                flip_op(_border(flip_op(array, (axis,)), axis, after, mode, last), (axis,))
            )
        array = concatenate_op(*parts, axis) if before or after else array
    return array
