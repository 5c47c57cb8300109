"""Ops that change an array's shape or join arrays, and the NumPy functions made of them."""

from __future__ import annotations

from itertools import accumulate
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.engine.batching import with_rank
from minigrad.engine.mutation import view
from minigrad.engine.op import as_array
from minigrad.ops.registry import all_batched, define, implements


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    if not x.ndim:  # Five times faster than np.broadcast_to, and the gradient of every sum.
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


def _split_gradient(g: Any, out: Any, *args: Any) -> list[Any]:
    *arrays, axis = args
    ends = list(accumulate(x.shape[axis] for x in arrays))
    return [g[(slice(None),) * axis + (slice(a, b),)] for a, b in zip([0, *ends], ends)]


reshape_op = define(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    kind="linear",
    batch=lambda op, batched, x, shape: op(x, (len(x), *shape)),
)
transpose_op = define(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose([axes.index(axis) for axis in range(len(axes))]),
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


def as_shape(shape: Any) -> tuple[int, ...]:
    """Read a shape given as one number or as several."""
    return tuple(map(index, shape)) if np.iterable(shape) else (index(shape),)


@implements(np.reshape, view=True)
def reshape(a: Any, shape: Any, order: str = "C") -> Any:
    if order == "F":
        return reshape(a.T, as_shape(shape)[::-1]).T
    if order != "C":
        raise ValueError(f"A tensor has no memory order, so order is 'C' or 'F', not {order!r}.")
    return view(reshape_op, a, as_shape(shape))


@implements(np.ravel, view=True)
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, (a.size,), order)


@implements(np.transpose, view=True)
def transpose(a: Any, axes: Any = None) -> Any:
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    return view(transpose_op, a, axes)


@implements(np.swapaxes, view=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    axes = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[i], axes[j] = j, i
    return view(transpose_op, a, tuple(axes))


@implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)
def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis, view=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # NumPy moves the axes of an empty stand-in whose lengths are the axis numbers.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@implements(np.expand_dims, view=True)
def expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a, np.expand_dims(a._node.value, axis).shape)


@implements(np.squeeze, view=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a, np.squeeze(a._node.value, axis).shape)


@implements(np.broadcast_to, view=True)
def broadcast_to(array: Any, shape: Any) -> Any:
    return view(broadcast_op, array, as_shape(shape))


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Any:
    arrays = [as_array(x) for x in arrays]
    if axis is None:
        arrays, axis = [x.ravel() for x in arrays], 0
    return concatenate_op(*arrays, normalize_axis_index(axis, arrays[0].ndim))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Any:
    arrays = [as_array(x) for x in arrays]
    shape = arrays[0].shape
    if any(x.shape != shape for x in arrays):
        raise ValueError(
            f"np.stack needs one shape, but found {sorted({x.shape for x in arrays})}."
        )
    axis = normalize_axis_index(axis, len(shape) + 1)
    return concatenate_op(*[reshape_op(x, (*shape[:axis], 1, *shape[axis:])) for x in arrays], axis)
