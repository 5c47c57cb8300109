"""What fusion makes of a graph: kernels of steps, which read and write buffers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Shape
from minigrad.compiler.ir.values import Eliminate, HostCall, Steps, Value, whole

WRITES, LOOKUPS = ("store", "scatter", "scatter_add"), ("gather", "scatter", "scatter_add")
# An array of more bytes than this is assumed not to be in the cache. The limit is the same for all
# processors, so that those with the same vector width add their sums in the same order.
UNCACHED = 2**19
IN_REGISTERS = 512  # Bytes. A value in a loop that is no larger need not be in memory.


class Buffer:
    """The memory of one value. `layout` decides its `order` and where it lies.

    Attributes:
        number: The number of its value in the graph.
        order: The axes from the outermost to the contiguous one.
        pinned: It has to stay in C order.
        base: The buffer whose memory this one shares, if any.
        place: Its offset in the arena; for an `external` buffer, that of the pointer to it.
        steps: How its axes step through those of `base`, if it follows that buffer's layout.
        row: For a row that moves with the passes of a loop, where it lies.
        private: Only a loop uses it, so it need not be in the arena.
    """

    def __init__(self, number: int, value: Value) -> None:
        self.number = number
        self.shape, self.dtype, self.size = value.shape, value.dtype, value.size
        self.order = tuple(range(len(self.shape)))
        self.pinned = self.external = self.private = False
        self.steps: Steps | None = None
        self.row: MovingRow | None = None
        self.base: Buffer | None = None
        self.place = -1
        self.padding = 0  # Unused entries after each contiguous row.

    @property
    def memory(self) -> Buffer:
        return self if self.base is None else self.base.memory

    def laid_out(self, axis: int = 0) -> tuple[Buffer, int | None]:
        """Return the buffer whose `order` this one follows, and which axis `axis` is there."""
        if self.base is None or not (self.steps or self.base.shape == self.shape):
            return self, axis
        if self.steps:
            axis, step = self.steps[axis]
            if step != 1:
                return self.base.laid_out()[0], None
        return self.base.laid_out(axis)

    def strides(self) -> list[int]:
        """Return the step along each axis, in entries."""
        if self.base is not None and (self.steps or self.base.shape == self.shape):
            given = self.base.strides()
            return [given[axis] * step for axis, step in self.steps] if self.steps else given
        strides, stride, padding = [0] * len(self.shape), 1, self.padding
        for axis in reversed(self.order):
            strides[axis], stride, padding = stride, stride * self.shape[axis] + padding, 0
        return strides

    def nbytes(self) -> int:
        rows = self.size // self.shape[self.order[-1]] if self.padding else 0
        return (self.size + rows * self.padding) * self.dtype.itemsize


class MovingRow(NamedTuple):
    """In pass i of `loop`, row `start + step × i` of `rows`. Past the last comes the first."""

    loop: Kernel
    rows: Buffer
    step: int
    start: int


class Passes(NamedTuple):
    """A loop over kernels. `buffers` are those that they share with the kernels around it."""

    length: int
    reverse: bool
    kernels: list[Kernel]
    buffers: list[Buffer]


class KernelOp(NamedTuple):
    """One instruction of a kernel.

    `op` is the name of an elementwise function, or "literal", "total" (the reduction's result),
    "load", "store", "gather", "scatter" or "scatter_add". The last five have a `buffer`.
    """

    key: Any
    op: str
    dtype: np.dtype
    operands: tuple[Any, ...] = ()
    buffer: Any = None
    index: Any = ()  # For a literal its bytes; for a lookup, what is added to its position.


class Kernel:
    """Loops over the entries of a result and, inside them, the loops of at most one reduction.

    Attributes:
        sizes: The length of each loop. The first `outer` run over the result.
        body: The steps that make each term of the reduction, which is `term`.
        epilogue: The steps that follow it.
        host: For a call to NumPy in place of loops: the op, its buffer and its inputs' buffers.
        elimination: For that in place of loops: the op, and the buffer that it works in.
        passes: For a loop over other kernels.
    """

    def __init__(self, shape: Shape) -> None:
        self.sizes, self.outer = list(shape), len(shape)
        self.function = ""
        self.term: Any = None
        self.body: list[KernelOp] = []
        self.epilogue: list[KernelOp] = []
        self.host: tuple[HostCall, list[Buffer]] | None = None
        self.elimination: tuple[Eliminate, list[Buffer]] | None = None
        self.passes: Passes | None = None

    @classmethod
    def copying(cls, source: Buffer, target: Buffer) -> Kernel:
        kernel, at = cls(target.shape), whole(target.shape)
        kernel.epilogue.append(KernelOp("copy", "load", target.dtype, (), source, at))
        kernel.epilogue.append(KernelOp(None, "store", target.dtype, ("copy",), target, at))
        return kernel

    def copied(self) -> tuple[Buffer, Buffer] | None:
        """Return the source and the target, if this only copies one whole buffer into another."""
        if self.body or [step.op for step in self.epilogue] != ["load", "store"]:
            return None
        shape = tuple(self.sizes)
        if any(step.buffer.laid_out()[0].shape != shape for step in self.epilogue):
            return None
        if any((step.buffer.shape, step.index) != (shape, whole(shape)) for step in self.epilogue):
            return None
        return self.epilogue[0].buffer, self.epilogue[1].buffer

    def term_step(self) -> KernelOp:
        return next(step for step in self.body if step.key == self.term)

    def scatters(self) -> bool:
        return any(step.op in WRITES and step.op != "store" for step in self.epilogue)

    def accesses(self) -> Iterator[KernelOp]:
        return (step for step in (*self.body, *self.epilogue) if step.buffer is not None)

    def buffers(self) -> list[Buffer]:
        special = self.host or self.elimination or self.passes
        return special[-1] if special else [step.buffer for step in self.accesses()]

    def replace(self, old: Buffer, new: Buffer) -> None:
        for steps in (self.body, self.epilogue):
            steps[:] = [step._replace(buffer=new) if step.buffer is old else step for step in steps]
        if not self.epilogue:
            self.buffers()[:] = [new if buffer is old else buffer for buffer in self.buffers()]
        for kernel in self.passes.kernels if self.passes else ():
            kernel.replace(old, new)


def leaves(kernels: Iterable[Kernel], times: int = 1) -> Iterator[tuple[Kernel, int]]:
    """Yield each kernel that is no loop, at any depth, and how many times it runs."""
    for kernel in kernels:
        if kernel.passes:
            yield from leaves(kernel.passes.kernels, times * kernel.passes.length)
        else:
            yield kernel, times
