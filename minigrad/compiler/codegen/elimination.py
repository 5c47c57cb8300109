"""Writing the LLVM IR of Gaussian elimination on small matrices, with each row as one vector."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from minigrad.compiler.ir.kernels import Kernel
from minigrad.compiler.target.llvm import INDEX, Builder, Reg

_STRAIGHT = 4  # Up to this many rows, the code has no loops.
Position = Reg | int


class EliminationWriter:
    """Writes a function like those of `KernelWriter`."""

    panel_bytes = 0

    def __init__(self, kernel: Kernel) -> None:
        assert kernel.elimination
        op, (buffer,) = kernel.elimination
        self.code, self.memories, self._dtype = Builder(), {buffer.memory: 0}, buffer.dtype
        self._rows, self._width = rows, width = buffer.shape[-2:]
        self.straight = rows <= _STRAIGHT and buffer.size == rows * width
        self._columns = self.code.vector([self.code.constant(i, INDEX) for i in range(width)])
        for number in self.code.loop(0, buffer.size // (rows * width)):
            self._matrix = self.code.offset("%p0", number * (rows * width), buffer.dtype.itemsize)
            for k in self._range(0, rows - 1):
                for i in self._range(k + 1, rows) if op.pivoting else ():
                    self._swap_if_larger(i, k)
                self._clear(k, k + 1, rows)
            for done in self._range(0, rows - 1) if width > rows else ():
                self._clear(last := rows - 1 - done, 0, last)

    def _range(self, start: Position, stop: Position) -> Iterable[Position]:
        if self._rows <= _STRAIGHT:
            return range(start, stop)  # type: ignore[arg-type]
        return self.code.loop(start, stop)

    def _place(self, i: Position, k: Position = 0) -> str:
        return self.code.offset(self._matrix, i * self._width + k, self._dtype.itemsize)

    def _entry(self, i: Position, k: Position) -> Reg:
        return self.code.load(self._place(i, k), self._dtype)

    def _row(self, i: Position) -> Reg:
        return self.code.load(self._place(i), self._dtype, self._width)

    def _swap_if_larger(self, i: Position, k: Position) -> None:
        code = self.code
        size, top_size = (code.call("llvm.fabs", self._entry(each, k)) for each in (i, k))
        larger = size > top_size
        # Among many rows few are swapped, so there a branch is cheaper than choosing.
        with contextlib.nullcontext() if self._rows <= _STRAIGHT else code.when(larger):
            row, top = self._row(i), self._row(k)
            code.store(self._place(k), code.where(larger, row, top))
            code.store(self._place(i), code.where(larger, -top, row))

    def _clear(self, k: Position, start: Position, stop: Position) -> None:
        """Subtract row k from some rows, so that they have an exact 0 in column k."""
        code, top, pivot = self.code, self._row(k), self._entry(k, k)
        for i in self._range(start, stop):
            row = self._row(i) - self._entry(i, k) / pivot * top
            code.store(self._place(i), code.where(self._columns.equals(k), 0, row))
