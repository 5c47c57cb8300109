"""Writing the LLVM IR of one kernel: its loops over tiles, and the reduction within each tile."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from minigrad.compiler.codegen.tiles import Span, Tile, TileWriter, distance
from minigrad.compiler.passes.layout import CACHE_LINE
from minigrad.compiler.passes.threads import Split
from minigrad.compiler.passes.tiling import Nest, ceil_div
from minigrad.compiler.target import arithmetic
from minigrad.compiler.target.llvm import INDEX, Reg

_FAR = 131_072  # A buffer of more bytes than this is fetched into the cache ahead of its use.
_TERMS_AHEAD = 8


class KernelWriter(TileWriter):
    """Writes a whole kernel.

    Attributes:
        straight: Whether it has no loops.
        split: How the threads share it, or `None` if one does it all.
    """

    def __init__(self, nest: Nest, split: Split | None) -> None:
        super().__init__(nest)
        self.straight, self.split = nest.is_straight and not split, split
        self._walk(nest.order, {}, self._reduce if nest.inner else self._elementwise)

    def _blocks(self, length: int, size: int) -> Iterator[Span]:
        """Yield the whole blocks of a length, as the body of an IR loop, then the shorter rest."""
        whole, rest = divmod(length, size)
        for number in range(whole) if self.straight else self.code.loop(0, whole):
            yield Span(number * size, size)
        if rest:
            yield Span(whole * size, rest)

    def _share(self, loop: int) -> tuple[Any, Any]:
        """Return where this thread's part of a loop starts and stops."""
        code, size = self.code, self.nest.sizes[loop]
        if not self.split or self.split.loop != loop:
            return 0, size
        thread, threads = Reg(code, "%thread", INDEX), Reg(code, "%threads", INDEX)
        pieces, grain = ceil_div(size, self.split.grain), self.split.grain
        first, last = (pieces * number // threads * grain for number in (thread, thread + 1))
        return first, code.where(last < size, last, size)

    def _overlapping(self, due: Reg, step: int, last: Any) -> Span:
        """Return the tile that is `due`, moved back so far that it is whole."""
        start = self.code.where(due < last - step, due, last - step)
        return Span(start, step, due - start)

    def _spans(self, loop: int) -> Iterator[Span]:
        """Yield this thread's tiles of a loop."""
        code, size, step = self.code, self.nest.sizes[loop], self.tile[loop]
        (whole, rest), (first, last) = divmod(size, step), self._share(loop)
        is_split = isinstance(first, Reg)
        is_ragged = rest or (self.split and is_split and self.split.grain % step)
        if is_ragged and whole and self.nest.may_overlap(loop):
            for number in code.loop(0, (last - first + (step - 1)) // step):
                yield self._overlapping(number * step + first, step, last)
        elif not is_split:
            yield from self._blocks(size, step)
        else:
            for number in code.loop(first // step, last // step):
                yield Span(number * step, step)
            if rest:
                with code.when(last.equals(size)):
                    yield Span(whole * step, rest)

    def _walk(self, loops: list[int], tile: Tile, visit: Callable[[Tile], None]) -> None:
        if not loops:
            return visit(tile)
        if loops == [self.nest.rows] and self.nest.is_pipelined:
            return self._pipeline(tile, loops[0])
        for span in self._spans(loops[0]):
            inside = tile | {loops[0]: span}
            if loops[0] == self.nest.vector:
                for number in self.panels:
                    self._pack(number, inside)
            self._walk(loops[1:], inside, visit)
        return None

    def _elementwise(self, tile: Tile, vector: int | None = None, totals: str = "") -> None:
        steps = range(len(self.kernel.body), len(self.nest.steps))
        for _ in self._evaluate(
            steps, tile, self.nest.vector if vector is None else vector, totals
        ):
            pass

    def _reduce(self, tile: Tile) -> None:
        """Sum up a tile of results in registers, then run the epilogue on it."""
        code, nest, totals = self.code, self.nest, self._totals()
        self._prefetch_epilogue(tile)
        # LLVM would keep a long epilogue's constants in registers throughout, and spill the sums.
        if nest.has_long_epilogue:
            code.free_registers()
        self._sum(tile, totals, partial(self._walk, nest.inner, tile))
        if nest.has_long_epilogue:
            code.free_registers()
        if nest.vector in nest.inner:
            return self._elementwise(tile, nest.rows, totals)
        span = Span(0, 1) if nest.rows is None else tile[nest.rows]
        for row in range(span.length) if self.straight else code.loop(span.done, span.length):
            self._finish_row(tile, row, totals)
        return None

    def _pipeline(self, tile: Tile, rows: int) -> None:
        """Run each tile's epilogue amid the next one's sums, which hide its roots and divisions."""
        code, step, totals = self.code, self.tile[rows], self._totals()
        (first, last), (inner,) = self._share(rows), self.nest.inner

        def terms(due: Reg, accumulate: Callable[[Tile], None]) -> None:
            now, before = (self._overlapping(at, step, last) for at in (due, due - step))
            length = code.where(due < last, code.constant(self.nest.sizes[inner], INDEX), 0)
            for row in code.loop(0, step):
                for term in code.loop(length * row // step, length * (row + 1) // step):
                    accumulate(tile | {rows: now, inner: Span(term, 1)})
                with code.when((due > first) & (row >= before.done)):
                    self._finish_row(tile | {rows: before}, row, totals)

        for number in code.loop(0, (last - first + (step - 1)) // step + 1):
            due = number * step + first
            inside = tile | {rows: self._overlapping(due, step, last)}
            self._prefetch_epilogue(inside)
            self._sum(inside, totals, partial(terms, due))

    def _totals(self) -> str:
        """Return memory for the sums of a tile."""
        return self.code.scratch(8 * math.prod(self.tile[loop] for loop in self.nest.outer))

    def _finish_row(self, tile: Tile, row: Any, totals: str) -> None:
        """Write the epilogue for one row of a tile. A long one is a loop over its vectors."""
        nest, vector, length = self.nest, self.nest.vector, self.tile[self.nest.vector]
        if nest.rows is not None:
            tile = tile | {nest.rows: Span(tile[nest.rows].start + row, 1)}
        size = nest.lanes if nest.has_long_epilogue else length
        for start, count, _ in self._blocks(tile[vector].length, size):
            place = self.code.offset(
                totals, row * length + start, self.kernel.term_step().dtype.itemsize
            )
            self._elementwise(
                tile | {vector: Span(tile[vector].start + start, count)}, vector, place
            )

    def _sum(
        self, tile: Tile, totals: str, terms: Callable[[Callable[[Tile], None]], None]
    ) -> None:
        """Write the reduction of a tile into `totals`. `terms` writes the loops that visit them."""
        code, nest, kernel = self.code, self.nest, self.kernel
        vector, width, term = nest.vector, self._width(nest.vector), self.kernel.term_step()
        fused = kernel.function == "add" and term.op == "multiply" and term.dtype.kind == "f"
        start = code.constant(arithmetic.neutral(kernel.function, term.dtype), term.dtype, width)
        first = {loop: Span(0, min(self.tile[loop], nest.sizes[loop])) for loop in nest.inner}
        cells = {
            point: code.scratch(width * term.dtype.itemsize)
            for point in self._points(tile | first, vector)
        }
        for cell in cells.values():
            code.store(cell, start)

        def combine(a: Reg, b: Reg) -> Reg:
            return arithmetic.compute(kernel.function, term.dtype, [a, b], a.lanes)

        def accumulate(inside: Tile) -> None:
            self._prefetch_terms(inside)
            steps, skip = range(len(kernel.body)), term.key if fused else ...
            for point, count, values in self._evaluate(steps, inside, vector, skip=skip):
                old = code.load(cells[point], term.dtype, width)
                if fused:
                    new = code.call("llvm.fmuladd", *[values[key] for key in term.operands], old)
                else:
                    new = combine(old, values[term.key])
                if count < width and vector in nest.inner:  # The lanes past the end add nothing.
                    new = code.shuffle(new, [i + width * (i >= count) for i in range(width)], old)
                code.store(cells[point], new)

        def finish(parts: list[Reg]) -> Reg:
            while len(parts) > 1:
                parts = parts[2:] + [combine(*parts[:2])]
            (total,) = parts
            while vector in nest.inner and (half := total.lanes // 2):
                total = combine(*[code.shuffle(total, range(i, i + half)) for i in (0, half)])
            return total

        terms(accumulate)
        parts: dict[int, list[Reg]] = defaultdict(list)
        across = vector in nest.outer
        for point, cell in cells.items():
            row = 0 if nest.rows is None else point[nest.rows]
            place = row * self.tile[vector] + point[vector] if across else row
            parts[place].append(code.load(cell, term.dtype, width))
        for place, each in parts.items():
            code.store(code.offset(totals, place, term.dtype.itemsize), finish(each))

    def _far_loads(self, numbers: range) -> list[int]:
        loads = [n for n in numbers if self.nest.steps[n].op == "load" and n not in self.panels]
        return [n for n in loads if self.nest.steps[n].buffer.nbytes() > _FAR]

    def _prefetch_epilogue(self, tile: Tile) -> None:
        """Ask now for what the epilogue will read, so that it arrives during the sums."""
        nest, code = self.nest, self.code
        for number in self._far_loads(range(len(self.kernel.body), len(nest.steps))):
            corner, strides = self._corner(number, tile)
            if nest.vector in nest.outer and nest.steps[number].buffer.nbytes() > 2 * _FAR:
                for offset in {distance(p, strides) for p in self._points(tile, nest.vector)}:
                    code.prefetch(code.offset(corner, offset, nest.steps[number].dtype.itemsize))

    def _prefetch_terms(self, tile: Tile) -> None:
        """Ask for the numbers of a later term, where each term's lie in another cache line."""
        nest, code = self.nest, self.code
        for number in self._far_loads(range(len(self.kernel.body))):
            corner, strides = self._corner(number, tile)
            itemsize = nest.steps[number].dtype.itemsize
            if strides[nest.vector] == 0 and strides[-1] * itemsize >= CACHE_LINE:
                last = distance(self._points(tile, nest.vector)[-1], strides)
                code.prefetch(
                    code.offset(corner, last + _TERMS_AHEAD * strides[-1], itemsize), soon=True
                )

    def _pack(self, number: int, tile: Tile) -> None:
        """Copy what a load reads in this tile's columns into the panel, one row per term."""
        code, nest, step = self.code, self.nest, self.nest.steps[number]
        vector, (inner,), itemsize = nest.vector, nest.inner, step.dtype.itemsize
        width, strides = self._width(vector), nest.access[number].strides
        # Where the terms are contiguous, square blocks are read along them and transposed.
        block = width if strides[inner] == 1 and strides[vector] != 1 else 1

        for terms in self._blocks(nest.sizes[inner], block):
            source, _ = self._corner(number, tile | {inner: terms})
            target, _ = self._corner(number, {inner: terms}, packed=True)
            for start, count, _ in self._blocks(tile[vector].length, width):
                corner = code.offset(source, start * strides[vector], itemsize)
                if block == 1:
                    lines = [self._load(corner, step, strides[vector], count, width)]
                else:
                    places = [
                        code.offset(corner, i * strides[vector], itemsize) for i in range(count)
                    ]
                    lines = [self._load(place, step, 1, terms.length, width) for place in places]
                    lines = _transposed(
                        lines + [code.constant(0, step.dtype, width)] * (width - count)
                    )
                for i in range(terms.length):
                    code.store(
                        code.offset(target, start + i * self.tile[vector], itemsize), lines[i]
                    )


def _transposed(lines: list[Reg]) -> list[Reg]:
    """Transpose a square of vectors by swapping ever smaller off-diagonal blocks."""
    code, width, size = lines[0].code, len(lines), len(lines) // 2
    while size:
        low = [width + j - size if j & size else j for j in range(width)]
        high = [width + j if j & size else j + size for j in range(width)]
        for i in range(width):
            if not i & size:
                a, b = lines[i], lines[i + size]
                lines[i], lines[i + size] = code.shuffle(a, low, b), code.shuffle(a, high, b)
        size //= 2
    return lines
