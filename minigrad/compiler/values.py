"""The compiler's own graph: a few kinds of value with static shapes, and no notion of gradient."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]
# For each axis of an array, (axis, step, start): its position is start + step × the position along
# `axis` of whatever reads it. `axis` is None where the position is fixed.
Index = tuple[tuple[int | None, int, int], ...]
FIXED = (None, 0, 0)


class Value(NamedTuple):
    """One array. Other values refer to it by its number in the graph.

    ========  ==========================================  ======================================
    kind      meaning                                     detail
    ========  ==========================================  ======================================
    slot      memory that Python fills or reads           a serial number
    literal   one number                                  its bytes
    view      a slice, transpose or broadcast             an `Index`
    reshape   the same memory, row by row
    map       an elementwise function                     its name
    reduce    a reduction that keeps its axes             (the function's name, the axes)
    gather    `flat[positions]`
    deposit   values added into zeros at positions
    assemble  parts written into one array, in turn       for each part, (`Index`, whether added)
    host      a call back into NumPy                      a serial number
    ========  ==========================================  ======================================
    """

    kind: str
    shape: Shape
    dtype: np.dtype
    inputs: tuple[int, ...] = ()
    detail: Any = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def whole(shape: Shape) -> Index:
    """Return the index that reads each entry in its own place."""
    return tuple(FIXED if length == 1 else (axis, 1, 0) for axis, length in enumerate(shape))


def compose(inner: Index, outer: Index) -> Index:
    """Return the index of reading through `outer`, then through `inner`."""
    return tuple(
        (None, 0, start)
        if axis is None
        else (outer[axis][0], step * outer[axis][1], start + step * outer[axis][2])
        for axis, step, start in inner
    )


def axes_of(index: Index) -> set[int]:
    """Return the reader's axes along which an index moves."""
    return {axis for axis, _, _ in index if axis is not None}


class Graph(list[Value]):
    """Values in topological order. Equal values are stored once, and broadcasts come last."""

    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def add(
        self, kind: str, shape: Sequence[int], dtype: Any, *inputs: int, detail: Any = None
    ) -> int:
        value = Value(kind, tuple(shape), np.dtype(dtype), inputs, detail)
        if value not in self._numbers:
            self._numbers[value] = len(self)
            self.append(value)
        return self._numbers[value]

    def slot(self, shape: Shape, dtype: Any) -> int:
        return self.add("slot", shape, dtype, detail=len(self))

    def literal(self, number: Any, dtype: Any, shape: Shape = ()) -> int:
        with np.errstate(all="ignore"):
            detail = np.array(number, dtype).tobytes()
        return self.broadcast(self.add("literal", (), dtype, detail=detail), shape)

    def view(self, x: int, shape: Sequence[int], index: Index) -> int:
        shape = tuple(shape)
        index = compose(index, whole(shape))
        if self[x].kind == "view":
            x, index = self[x].inputs[0], compose(self[x].detail, index)
        if shape == self[x].shape and index == whole(shape):
            return x
        return self.add("view", shape, self[x].dtype, x, detail=index)

    def broadcast(self, x: int, shape: Shape) -> int:
        extra = len(shape) - len(self[x].shape)
        shift = tuple((axis + extra, 1, 0) for axis in range(len(self[x].shape)))
        return self.view(x, shape, compose(whole(self[x].shape), shift))

    def transpose(self, x: int, axes: Sequence[int]) -> int:
        index = tuple((axes.index(axis), 1, 0) for axis in range(len(axes)))
        return self.view(x, [self[x].shape[axis] for axis in axes], index)

    def reshape(self, x: int, shape: Shape) -> int:
        if self[x].kind == "reshape":
            x = self[x].inputs[0]
        old = self[x].shape
        if [n for n in old if n != 1] == [n for n in shape if n != 1]:
            long = (axis for axis, n in enumerate(shape) if n != 1)
            return self.view(x, shape, tuple(FIXED if n == 1 else (next(long), 1, 0) for n in old))
        return self.add("reshape", shape, self[x].dtype, self.stored(x))

    def stored(self, x: int) -> int:
        """Return `x` as a value that can have memory of its own."""
        value = self[x]
        if value.kind in ("view", "literal"):
            return self.add("map", value.shape, value.dtype, x, detail="copy")
        return x

    def _varying(self, *inputs: int) -> set[int]:
        values = [self[x] for x in inputs]
        return set().union(
            *[axes_of(v.detail if v.kind == "view" else whole(v.shape)) for v in values]
        )

    def _shrunk(self, x: int, varying: set[int]) -> int:
        shape = tuple(n if axis in varying else 1 for axis, n in enumerate(self[x].shape))
        return self.view(x, shape, whole(shape))

    def map(self, function: str, dtype: Any, *inputs: int) -> int:
        shape = np.broadcast_shapes(*[self[x].shape for x in inputs])
        inputs = tuple(self.broadcast(x, shape) for x in inputs)
        varying = self._varying(*inputs)
        inputs = tuple(self._shrunk(x, varying) for x in inputs)
        result = self.add("map", self[inputs[0]].shape, dtype, *inputs, detail=function)
        return self.broadcast(result, shape)

    def cast(self, x: int, dtype: Any) -> int:
        return x if self[x].dtype == dtype else self.map("astype", dtype, x)

    def reduce(self, function: str, x: int, axes: Sequence[int]) -> int:
        axes = tuple(sorted(axis for axis in axes if self[x].shape[axis] != 1))
        if not axes:
            return x
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self[x].shape))
        x = self._shrunk(x, self._varying(x) | set(axes))
        small = [1 if axis in axes else n for axis, n in enumerate(self[x].shape)]
        return self.broadcast(
            self.add("reduce", small, self[x].dtype, x, detail=(function, axes)), shape
        )
