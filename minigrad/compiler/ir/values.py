"""The intermediate representation (IR): a few kinds of value, whose shapes are all known.

It has no notion of a gradient. A backward pass is just more values.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.autodiff import Shape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

# How an array is read. For each of its axes there is (axis, step, start): the position is
# start + step × the reader's position along `axis`. `axis` is None where the position is fixed.
# So `x.T` reads a matrix by ((1, 1, 0), (0, 1, 0)), and `x[2]` by ((None, 0, 2), (0, 1, 0)).
Index = tuple[tuple[int | None, int, int], ...]
FIXED = (None, 0, 0)
Steps = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Slot:
    """Memory that Python, or a loop, fills or reads."""

    number: int


@dataclass(frozen=True)
class Literal:
    """One number."""

    bits: bytes


@dataclass(frozen=True)
class Reindex:
    """A slice, transpose or broadcast of its input."""

    index: Index


@dataclass(frozen=True)
class Reshape:
    """The same memory as its input, row by row. One complex number may be two real ones."""


@dataclass(frozen=True)
class Strided:
    """The same memory as its input. Each axis steps along one of the input's, and steps add up.

    So a window x[i + k] is read in place. For each axis: that of the input, and the step.
    """

    steps: Steps


@dataclass(frozen=True)
class Map:
    """An elementwise function, by its name in NumPy."""

    function: str


@dataclass(frozen=True)
class Reduce:
    """A reduction. Its `axes` stay, with length 1."""

    function: str
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Gather:
    """`flat[positions]`. With `strides`, the positions also advance so far along each axis."""

    strides: tuple[int, ...] = ()


@dataclass(frozen=True)
class Scatter:
    """A flat array, with values written or `added` at positions as for `Gather`."""

    added: bool
    strides: tuple[int, ...] = ()


@dataclass(frozen=True)
class Eliminate:
    """Gaussian elimination of matrices [A | B]. A becomes triangular, or diagonal if there is a B.

    With `pivoting`, one of two rows that are swapped changes its sign, so det(A) stays.
    """

    pivoting: bool


@dataclass(frozen=True)
class Assemble:
    """Inputs written into one array in turn: for each, where, and whether it is added."""

    parts: tuple[tuple[Index, bool], ...]


@dataclass(frozen=True)
class HostCall:
    """A call back into NumPy, for the op `name`. It may spend some `cycles` in LAPACK."""

    number: int
    name: str
    cycles: float = 0


class Carry(NamedTuple):
    """A slot that a loop starts from an input, and sets to `next` after each pass.

    With `rows`, the result has that many rows, and the passes write into them in turn. Two rows
    save copying the state. With one more row than there are passes, every state is kept.
    """

    slot: int
    next: int
    rows: int = 0


class Row(NamedTuple):
    """A slot that in pass i is row `start + step × i` of an input."""

    slot: int
    step: int = 1
    start: int = 0


@dataclass(frozen=True)
class Loop:
    """Runs a body, which has `values` of its own, for each i in `range(length)` or its reverse.

    It has an input for each of `carries`, `rows` and the slots that stay `fixed`. A `LoopResult`
    follows it for each carry, and for each of `outputs` one with a row for every pass.
    """

    length: int
    reverse: bool
    values: tuple[Value, ...]
    carries: tuple[Carry, ...]
    rows: tuple[Row, ...]
    fixed: tuple[int, ...]
    outputs: tuple[int, ...]

    def result_types(self) -> list[tuple[Shape, np.dtype]]:
        rows = [((count,) if count else (), x) for x, _, count in self.carries]
        rows += [((self.length,), x) for x in self.outputs]
        return [(first + self.values[x].shape, self.values[x].dtype) for first, x in rows]


@dataclass(frozen=True)
class LoopResult:
    """One of the results of a loop."""

    number: int


Operation = (Slot | Literal | Reindex | Reshape | Map | Reduce | Gather | Scatter | Assemble) | (
    Strided | Eliminate | HostCall | Loop | LoopResult
)


class Value(NamedTuple):
    """One array. Other values refer to it by its number in the graph."""

    op: Operation
    shape: Shape
    dtype: np.dtype
    inputs: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def reads(self) -> Index:
        """How it reads `Graph.source` of itself: by its index if it has one, and else whole."""
        return self.op.index if isinstance(self.op, Reindex) else whole(self.shape)


class Region(NamedTuple):
    """Code with several results, which all go into their slots at once.

    Attributes:
        results: Pairs of a slot and the value that it gets. The region is all that those need.
        arguments: The slots that a loop around the region fills before each run.
    """

    results: tuple[tuple[int, int], ...]
    arguments: tuple[int, ...] = ()


class BatchLoop(NamedTuple):
    """Runs a region for each batch of rows, epoch after epoch. State carries over in the slots.

    Attributes:
        bodies: One for a whole batch, then one for a short last batch, if there is such.
        control: A slot with the first and last step, the number of rows, the distance between
            epochs in the order, and the addresses of the order, rates, totals and each array.
        result: The slot that is added to the epoch's total after each step.
        rate: The slot that gets the epoch's rate.
    """

    bodies: tuple[Region, ...]
    control: int
    result: int
    rate: int | None


class IRFunction(NamedTuple):
    """A whole program.

    Attributes:
        external: The slots that are given by address, in C order, and are not copied.
    """

    values: tuple[Value, ...]
    body: Region | BatchLoop
    external: tuple[int, ...] = ()

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.body.bodies if isinstance(self.body, BatchLoop) else (self.body,)


def whole(shape: Shape) -> Index:
    """Return the index that reads each entry in its own place."""
    return tuple(FIXED if length == 1 else (axis, 1, 0) for axis, length in enumerate(shape))


def splits(whole_shape: Shape, shape: Shape) -> Steps | None:
    """Return how `shape` steps through `whole_shape`, if it only splits the axes of that."""
    steps, axis, rest = [], -1, 1
    for length in shape:
        while rest == 1 and length > 1:
            axis += 1
            rest = whole_shape[axis]
        if rest % length:
            return None
        rest //= length
        steps.append((max(axis, 0), rest))
    return tuple(steps)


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


def ancestors(values: Sequence[Value], roots: Iterable[int], also: Mapping[int, int]) -> set[int]:
    """Return the roots and all that they need. A value in `also`, a carry, needs that one too."""
    found = set(queue := list(roots))
    for x in queue:
        fresh = {*values[x].inputs, also.get(x, x)} - found
        found |= fresh
        queue += fresh
    return found


class Graph(list[Value]):
    """Values in topological order. Equal values are stored once, and broadcasts come last.

    Attributes:
        rates: Learning rates. They are of moderate size, so a product with one can be reordered
            with no risk of overflow.
    """

    def __init__(self) -> None:
        self.rates: set[int] = set()
        self._numbers: dict[Value, int] = {}

    def add(self, op: Operation, shape: Sequence[int], dtype: DTypeLike, *inputs: int) -> int:
        value = Value(op, tuple(shape), np.dtype(dtype), inputs)
        if value not in self._numbers:
            self._numbers[value] = len(self)
            self.append(value)
        return self._numbers[value]

    def copy_of(self, value: Value, inputs: Sequence[int]) -> int:
        """Add a value of another graph, with other inputs, which may have become views."""
        if isinstance(value.op, Reindex):
            return self.view(inputs[0], value.shape, value.op.index)
        if isinstance(value.op, (Reshape, Strided, Gather, HostCall, Loop)):
            whole = inputs[:1] if isinstance(value.op, Gather) else inputs
            inputs = [*map(self.stored, whole), *inputs[len(whole) :]]
        return self.add(value.op, value.shape, value.dtype, *inputs)

    def slot(self, shape: Shape, dtype: DTypeLike) -> int:
        return self.add(Slot(len(self)), shape, dtype)

    def literal(self, number: Any, dtype: DTypeLike, shape: Shape = ()) -> int:
        with np.errstate(all="ignore"):
            bits = np.array(number, dtype).tobytes()
        return self.broadcast(self.add(Literal(bits), (), dtype), shape)

    def is_literal(self, x: int, number: int) -> bool:
        return self[self.source(x)].op == Literal(np.array(number, self[x].dtype).tobytes())

    def view(self, x: int, shape: Sequence[int], index: Index) -> int:
        shape = tuple(shape)
        index = compose(index, whole(shape))
        if isinstance(op := self[x].op, Reindex):
            x, index = self[x].inputs[0], compose(op.index, index)
        if shape == self[x].shape and index == whole(shape):
            return x
        return self.add(Reindex(index), shape, self[x].dtype, x)

    def broadcast(self, x: int, shape: Shape) -> int:
        extra = len(shape) - len(self[x].shape)
        shift = tuple((axis + extra, 1, 0) for axis in range(len(self[x].shape)))
        return self.view(x, shape, compose(whole(self[x].shape), shift))

    def transpose(self, x: int, axes: Sequence[int]) -> int:
        index = tuple((axes.index(axis), 1, 0) for axis in range(len(axes)))
        return self.view(x, [self[x].shape[axis] for axis in axes], index)

    def reshape(self, x: int, shape: Shape) -> int:
        if isinstance(self[x].op, Reshape) and self[self[x].inputs[0]].dtype == self[x].dtype:
            x = self[x].inputs[0]
        old = self[x].shape
        if [n for n in old if n != 1] == [n for n in shape if n != 1]:
            long = (axis for axis, n in enumerate(shape) if n != 1)
            return self.view(x, shape, tuple(FIXED if n == 1 else (next(long), 1, 0) for n in old))
        return self.add(Reshape(), shape, self[x].dtype, self.stored(x))

    def windows(self, x: int, axis: int, width: int) -> int:
        """Return the windows along an axis, with their entries along a new last one."""
        value, steps = self[x], tuple((i, 1) for i in range(len(self[x].shape)))
        if isinstance(value.op, Strided):
            (x,), steps = value.inputs, value.op.steps
        else:  # With memory of its own, its layout can be chosen to suit the windows.
            x = self.stored(x, apart=True)
        shape = [*value.shape, width]
        shape[axis] -= width - 1
        return self.add(Strided((*steps, steps[axis])), shape, value.dtype, x)

    def parts(self, x: int) -> list[int]:
        """Return the real and the imaginary part of a complex value; or a real value alone."""
        value = self[x]
        if value.dtype.kind != "c":
            return [x]
        both = self.side_by_side(x)
        if isinstance(self[both].op, Assemble):
            return list(self[both].inputs)
        return [self.view(both, value.shape, (*whole(value.shape), (None, 0, i))) for i in (0, 1)]

    def joined(self, parts: Sequence[int]) -> int:
        """Undo `parts`."""
        if len(parts) == 1:
            return parts[0]
        shape, dtype = self[parts[0]].shape, self[parts[0]].dtype
        op = Assemble(tuple(((*whole(shape), (None, 0, i)), False) for i in (0, 1)))
        return self.add(
            Reshape(), shape, f"c{2 * dtype.itemsize}", self.add(op, (*shape, 2), dtype, *parts)
        )

    def side_by_side(self, x: int) -> int:
        """Return a value as real numbers: a complex one gains a last axis of length 2."""
        value = self[x]
        if value.dtype.kind != "c" or isinstance(value.op, Reshape):
            return value.inputs[0] if value.dtype.kind == "c" else x
        return self.add(Reshape(), (*value.shape, 2), f"f{value.dtype.itemsize // 2}", x)

    def source(self, x: int) -> int:
        """Return the value that `x` is a slice, transpose or broadcast of; or else `x`."""
        return self[x].inputs[0] if isinstance(self[x].op, Reindex) else x

    def stored(self, x: int, apart: bool = False) -> int:
        """Return `x` as a value that has memory; with `apart`, memory that no other value has."""
        value = self[x]
        if isinstance(value.op, (Reindex, Literal, Strided, *((Slot, Reshape) if apart else ()))):
            return self.add(Map("copy"), value.shape, value.dtype, x)
        return x

    def region(self, results: Sequence[tuple[int, int]], arguments: Sequence[int] = ()) -> Region:
        """Return the region that gives each slot in `results` its value."""
        pairs = []
        for slot, x in results:
            x = self.side_by_side(x)
            if self[x].op == Reshape() and isinstance(self[self[x].inputs[0]].op, Scatter):
                x = self[x].inputs[0]  # The scatter can then write straight into the slot.
            if self[slot].size:
                pairs.append((slot, self.stored(x, apart=True)))
        return Region(tuple(pairs), tuple(arguments))

    def varying(self, *inputs: int) -> set[int]:
        """Return the axes along which at least one of these values is not just repeated."""
        return set().union(*[axes_of(self[x].reads) for x in inputs])

    def _shrunk(self, x: int, varying: set[int]) -> int:
        shape = tuple(n if axis in varying else 1 for axis, n in enumerate(self[x].shape))
        return self.view(x, shape, whole(shape))

    def map(self, function: str, dtype: DTypeLike, *inputs: int) -> int:
        shape = np.broadcast_shapes(*[self[x].shape for x in inputs])
        inputs = tuple(self.broadcast(x, shape) for x in inputs)
        for factor, other in (inputs, inputs[::-1]) if function == "multiply" else ():
            if self.is_literal(factor, 1):  # A backward pass starts with such a factor.
                return other
            if self.source(factor) in self.rates and (pair := self._outer_factors(other)):
                return self.map(
                    function, dtype, self.map(function, dtype, pair[0], factor), pair[1]
                )
        varying = self.varying(*inputs)
        inputs = tuple(self._shrunk(x, varying) for x in inputs)
        result = self.add(Map(function), self[inputs[0]].shape, dtype, *inputs)
        return self.broadcast(result, shape)

    def _outer_factors(self, x: int) -> list[int]:
        """Return the factors of an outer product, the smaller first; or none for other values."""
        product, shape, index = self[self.source(x)], self[x].shape, self[x].reads
        sizes = {i: self[self.source(i)].size for i in product.inputs}
        if product.op != Map("multiply") or max(sizes.values()) >= product.size:
            return []
        return [self.view(i, shape, index) for i in sorted(product.inputs, key=sizes.__getitem__)]

    def plus(self, a: int, b: int) -> int:
        """Return a + b. Where one is a few values among zeros, only those are added."""
        for dense, sparse in ((a, b), (b, a)):
            writes, x = [], self[sparse].inputs[0] if self[sparse].op == Reshape() else sparse
            while isinstance(op := self[x].op, Scatter) and op.added:
                writes.append(self[x])
                x = self[x].inputs[0]
            if writes and self.is_literal(x, 0) and self[a].shape == self[b].shape:
                x = self.reshape(dense, self[x].shape)
                for write in reversed(writes):
                    x = self.copy_of(write, [x, *write.inputs[1:]])
                return self.reshape(x, self[a].shape)
        return self.map("add", self[a].dtype, a, b)

    def cast(self, x: int, dtype: DTypeLike) -> int:
        result = x if self[x].dtype == dtype else self.map("astype", dtype, x)
        if x in self.rates:
            self.rates.add(result)
        return result

    def reduce(self, function: str, x: int, axes: Sequence[int]) -> int:
        axes = tuple(sorted(axis for axis in axes if self[x].shape[axis] != 1))
        if not axes:
            return x
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self[x].shape))
        x = self._shrunk(x, self.varying(x) | set(axes))
        small = [1 if axis in axes else n for axis, n in enumerate(self[x].shape)]
        return self.broadcast(self.add(Reduce(function, axes), small, self[x].dtype, x), shape)
