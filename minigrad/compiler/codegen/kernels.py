"""Writing the LLVM IR of one kernel: its loops over tiles, and the reduction within each tile."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from minigrad.compiler.codegen.tiles import Point, Span, Tile, TileWriter, distance
from minigrad.compiler.passes.layout import CACHE_LINE
from minigrad.compiler.passes.tiling import Nest, ceil_div, work
from minigrad.compiler.target import arithmetic
from minigrad.compiler.target.llvm import INDEX, Reg

_FAR = 131_072  # A buffer of more bytes than this is fetched into the cache ahead of its use.
_TERMS_AHEAD = 8
_LONG = 12  # Instructions in an epilogue.


class KernelWriter(TileWriter):
    """Writes a whole kernel.

    Attributes:
        straight: Whether it has no loops.
        shared: The loop that the threads split among them, or `None` if one thread does it all.
    """

    def __init__(self, nest: Nest, threads: int, in_a_loop: bool) -> None:
        super().__init__(nest)
        self.straight = nest.is_straight()
        tiled = [loop for loop in (nest.vector, nest.rows) if loop in nest.outer]
        order = [loop for loop in nest.outer if loop not in tiled] + tiled
        # In a loop each thread keeps to its own rows, so that they stay in its cache.
        choices = nest.outer if in_a_loop else order
        self.shared = self._loop_to_share(choices, threads) if threads > 1 else None
        self._walk(order, {}, self._reduce if nest.inner else self._elementwise)

    def _loop_to_share(self, order: list[int], threads: int) -> int | None:
        """Choose the loop to split among threads. Never a reduction's: sums keep their order."""
        if any(step.op in ("scatter", "scatter_add") for step in self.kernel.epilogue):
            return None

        def busy(loop: int) -> float:
            size, tile = self.nest.sizes[loop], self.tile[loop]
            return size / min(size, ceil_div(ceil_div(size, tile), threads) * tile)

        best = max(map(busy, order))
        return next(loop for loop in order if busy(loop) >= 0.9 * best) if best > 1.2 else None

    def _blocks(self, length: int, size: int) -> Iterator[Span]:
        """Yield the whole blocks of a length, as the body of an IR loop, then the shorter rest."""
        whole, rest = divmod(length, size)
        for number in range(whole) if self.straight else self.code.loop(0, whole):
            yield Span(number * size, size)
        if rest:
            yield Span(whole * size, rest)

    def _spans(self, loop: int) -> Iterator[Span]:
        """Yield this thread's tiles of a loop."""
        code, nest, size, step = self.code, self.nest, self.nest.sizes[loop], self.tile[loop]
        whole, rest = divmod(size, step)
        first, last = 0, ceil_div(size, step)
        if loop == self.shared:
            thread, threads = Reg(code, "%thread", INDEX), Reg(code, "%threads", INDEX)
            first, last = (last * number // threads for number in (thread, thread + 1))  # type: ignore[assignment]
        if rest and whole and loop == nest.rows and nest.vector in nest.outer and not self.straight:
            # The last rows are summed in a whole tile that overlaps, which saves their own code.
            for number in code.loop(first, last):
                start = code.where(number < whole, number * step, size - step)
                yield Span(start, step, number * step - start)
        elif loop != self.shared:
            yield from self._blocks(size, step)
        else:
            for number in code.loop(first, code.where(last < whole, last, whole)):  # type: ignore[arg-type]
                yield Span(number * step, step)
            if rest:
                with code.when((thread + 1).equals(threads)):
                    yield Span(whole * step, rest)

    def _walk(self, loops: list[int], tile: Tile, visit: Callable[[Tile], None]) -> None:
        if not loops:
            return visit(tile)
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
        code, nest, vector, rows = self.code, self.nest, self.nest.vector, self.nest.rows
        self._prefetch_epilogue(tile)
        # LLVM would keep a long epilogue's constants in registers throughout, and spill the sums.
        long = not self.straight and work(self.kernel.epilogue) > _LONG
        if long:
            code.free_registers()
        sums = self._sums(tile)
        itemsize = next(iter(sums.values())).dtype.itemsize
        across = vector in nest.outer
        row_length = self.tile[vector] if across else 1
        totals = code.scratch((1 if rows is None else tile[rows].length) * row_length * itemsize)
        for point, total in sums.items():
            place = (0 if rows is None else point[rows] * row_length) + (across and point[vector])
            code.store(code.offset(totals, place, itemsize), total)
        if long:
            code.free_registers()
        if not across:
            return self._elementwise(tile, rows, totals)

        # A long epilogue is written for one vector, in loops over the tile.
        span = Span(0, 1) if rows is None else tile[rows]
        for row in range(span.length) if self.straight else code.loop(span.done, span.length):
            for start, length, _ in self._blocks(
                tile[vector].length, nest.lanes if long else row_length
            ):
                part = tile | {vector: Span(tile[vector].start + start, length)}
                part |= {} if rows is None else {rows: Span(span.start + row, 1)}
                self._elementwise(
                    part, vector, code.offset(totals, row * row_length + start, itemsize)
                )
        return None

    def _sums(self, tile: Tile) -> dict[Point, Reg]:
        """Write the loops of the reduction, and return its result at each point of the tile."""
        code, nest, kernel = self.code, self.nest, self.kernel
        vector, width = nest.vector, self._width(nest.vector)
        term = next(step for step in kernel.body if step.key == kernel.term)
        fused = kernel.function == "add" and term.op == "multiply" and term.dtype.kind == "f"
        start = code.constant(arithmetic.neutral(kernel.function, term.dtype), term.dtype, width)
        first = {loop: Span(0, min(self.tile[loop], nest.sizes[loop])) for loop in nest.inner}
        cells = {point: code.scratch(CACHE_LINE) for point in self._points(tile | first, vector)}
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

        self._walk(nest.inner, tile, accumulate)
        partial: dict[Point, list[Reg]] = {}
        for point, cell in cells.items():
            partial.setdefault(point[: len(nest.outer)], []).append(
                code.load(cell, term.dtype, width)
            )
        return {point: finish(parts) for point, parts in partial.items()}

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
