"""Writing the LLVM IR of one kernel: loops over tiles, with explicit vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler import arithmetic
from minigrad.compiler.fusion import Step
from minigrad.compiler.ir import INDEX, Function, Reg
from minigrad.compiler.nests import Access, Nest, ceil_div

_FAR = 262_144  # A buffer of more bytes than this is fetched into the cache ahead of its use.


class Span(NamedTuple):
    """The part of one loop that a tile covers. `start` is a number or a register."""

    start: Any
    length: int


Tile = dict[int, Span]
Point = tuple[int, ...]  # An offset from the start of the tile, for each loop.


class KernelWriter:
    """Writes a function of (a pointer for each of `memories`, %panel, %thread, %threads).

    Attributes:
        panel_bytes: The scratch memory that each thread needs at %panel.
    """

    def __init__(self, nest: Nest, threads: int) -> None:
        self.nest, self.kernel, self.code = nest, nest.kernel, Function()
        self.memories = list(dict.fromkeys(buffer.memory for buffer in self.kernel.buffers()))
        self.straight, self.tile = nest.is_straight(), nest.tile()
        self.panels: dict[int, int] = {}
        self.panel_bytes = 0
        for number in nest.packed(self.tile):
            self.panels[number] = self.panel_bytes
            self.panel_bytes += (
                nest.sizes[-1] * self.tile[nest.vector] * nest.steps[number].dtype.itemsize
            )

        tiled = [loop for loop in (nest.vector, nest.rows) if loop in nest.outer]
        order = [loop for loop in nest.outer if loop not in tiled] + tiled
        self.shared = self._loop_to_share(order, threads) if threads > 1 else None
        self._walk(order, {}, self._reduce if nest.inner else self._elementwise)

    def _loop_to_share(self, order: list[int], threads: int) -> int | None:
        """Choose the loop to split among threads. Never a reduction's: sums keep their order."""
        if any(step.op == "deposit" for step in self.kernel.epilogue):
            return None

        def busy(loop: int) -> float:
            size, tile = self.nest.sizes[loop], self.tile[loop]
            return size / min(size, ceil_div(ceil_div(size, tile), threads) * tile)

        best = max(map(busy, order))
        return next(loop for loop in order if busy(loop) >= 0.9 * best) if best > 1.2 else None

    def _spans(self, loop: int) -> Iterator[Span]:
        """Yield a loop's whole tiles, as the body of an IR loop, then its last, shorter one."""
        code, size, step = self.code, self.nest.sizes[loop], self.tile[loop]
        whole, rest = divmod(size, step)
        if loop != self.shared:
            for number in range(whole) if self.straight else code.loop(0, whole):
                yield Span(number * step, step)
            if rest:
                yield Span(whole * step, rest)
            return
        thread, threads = Reg(code, "%thread", INDEX), Reg(code, "%threads", INDEX)
        first, last = (ceil_div(size, step) * number // threads for number in (thread, thread + 1))
        for number in code.loop(first, code.where(last < whole, last, whole)):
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

    def _width(self, vector: int) -> int:
        return min(self.nest.lanes, 1 << (self.nest.sizes[vector] - 1).bit_length())

    def _points(self, tile: Tile, vector: int) -> list[Point]:
        """List the entries of a tile, with the vector loop a whole vector at a time and fastest."""
        loops = sorted(range(len(self.tile)), key=lambda loop: loop == vector)
        moves = [
            range(
                0,
                tile[loop].length if loop in tile else 1,
                self.nest.lanes if loop == vector else 1,
            )
            for loop in loops
        ]
        return [tuple(offset for _, offset in sorted(zip(loops, each))) for each in product(*moves)]

    def _pointer(self, step: Step) -> str:
        return f"%p{self.memories.index(step.buffer.memory)}"

    def _corner(self, number: int, tile: Tile, packed: bool = False) -> tuple[str, Sequence[int]]:
        """Return the address of a step's first entry in a tile, and its strides from there."""
        step, vector = self.nest.steps[number], self.nest.vector
        pointer, access = self._pointer(step), self.nest.access[number]
        if packed:
            pointer = self.code.offset("%panel", self.panels[number])
            strides = [0] * (len(self.tile) - 1) + [self.tile[vector]]
            strides[vector] = 1
            access, tile = Access(0, tuple(strides)), {self.nest.inner[0]: tile[self.nest.inner[0]]}
        for loop, span in tile.items():
            if access.strides[loop]:
                pointer = self.code.offset(
                    pointer, span.start * access.strides[loop], step.dtype.itemsize
                )
        return self.code.offset(pointer, access.offset, step.dtype.itemsize), access.strides

    def _load(self, pointer: str, step: Step, stride: int, count: int, width: int) -> Reg:
        """Load `count` entries into a vector of `width`, or one entry if they are all the same."""
        code = self.code
        if stride == 0:
            return code.load(pointer, step.dtype)
        if stride == 1 and count > 1:
            x = code.load(pointer, step.dtype, count)
            return x if count == width else code.shuffle(x, [min(i, count) for i in range(width)])
        places = [code.offset(pointer, i * stride, step.dtype.itemsize) for i in range(count)]
        return self._padded([code.load(place, step.dtype) for place in places], width)

    def _padded(self, scalars: list[Reg], width: int) -> Reg:
        return self.code.vector(
            scalars + [self.code.constant(0, scalars[0].dtype)] * (width - len(scalars))
        )

    def _store(self, pointer: str, x: Reg, stride: int, count: int) -> None:
        code = self.code
        if stride == 1 and count > 1:
            x = code.widened(x, count) if x.lanes == 1 else x
            return code.store(pointer, x if x.lanes == count else code.shuffle(x, range(count)))
        for i in range(count):
            code.store(code.offset(pointer, i * stride, x.dtype.itemsize), code.lane(x, i))
        return None

    def _evaluate(
        self, steps: range, tile: Tile, vector: int, totals: str = "", skip: Any = ...
    ) -> Iterator[tuple[Point, int, dict[Any, Reg]]]:
        """Write the steps for each point of a tile. Yield it, its lanes in use, and its values."""
        code, nest, width = self.code, self.nest, self._width(vector)
        corners = {n: self._corner(n, tile, n in self.panels) for n in steps if n in nest.access}
        loaded: dict[tuple[int, int, int], Reg] = {}
        for point in self._points(tile, vector):
            count = min(width, tile[vector].length - point[vector])
            values: dict[Any, Reg] = {}
            for number in steps:
                step = nest.steps[number]
                args = [values[key] for key in step.operands]
                if number in corners:
                    corner, strides = corners[number]
                    offset = sum(map(int.__mul__, point, strides))
                    if step.op == "store":
                        self._store(
                            code.offset(corner, offset, step.dtype.itemsize),
                            args[0],
                            strides[vector],
                            count,
                        )
                        continue
                    key = number, offset, count if strides[vector] else 0
                    if key not in loaded:
                        pointer = code.offset(corner, offset, step.dtype.itemsize)
                        filled = width if number in self.panels else count
                        loaded[key] = self._load(pointer, step, strides[vector], filled, width)
                    values[step.key] = loaded[key]
                elif step.op == "total":
                    pointer = code.offset(totals, point[vector], step.dtype.itemsize)
                    values[step.key] = self._load(
                        pointer, step, 1, width if vector == nest.vector else count, width
                    )
                elif step.key != skip:
                    values[step.key] = self._compute(step, args, count, width)
            yield point, count, values

    def _compute(self, step: Step, args: list[Reg], count: int, width: int) -> Any:
        code = self.code
        if step.op == "literal":
            return code.constant(np.frombuffer(step.index, step.dtype)[0], step.dtype)
        if step.op not in ("gather", "deposit"):
            return arithmetic.compute(step.op, step.dtype, args, count)
        # After a failed guard positions may be anything, and must still stay inside the buffer.
        positions = args[-1]
        positions = code.where(positions.cast("u8") < step.buffer.size, positions, 0)
        entries = []
        for i in range(count):
            place = code.offset(self._pointer(step), code.lane(positions, i), step.dtype.itemsize)
            entries.append(code.load(place, step.dtype))
            if step.op == "deposit":
                code.store(place, entries[-1] + code.lane(args[0], i))
        return self._padded(entries, width)

    def _elementwise(self, tile: Tile, vector: int | None = None, totals: str = "") -> None:
        steps = range(len(self.kernel.body), len(self.nest.steps))
        for _ in self._evaluate(
            steps, tile, self.nest.vector if vector is None else vector, totals
        ):
            pass

    def _reduce(self, tile: Tile) -> None:
        """Sum up a tile of results in registers, then run the epilogue on it."""
        code, nest, kernel = self.code, self.nest, self.kernel
        vector, width, function = nest.vector, self._width(nest.vector), kernel.function
        term = next(step for step in kernel.body if step.key == kernel.term)
        dtype, itemsize = term.dtype, term.dtype.itemsize
        fused = function == "add" and term.op == "multiply" and dtype.kind == "f"
        start = code.constant(arithmetic.neutral(function, dtype), dtype, width)
        first = {loop: Span(0, min(self.tile[loop], nest.sizes[loop])) for loop in nest.inner}
        sums = {
            point: code.scratch(width * itemsize) for point in self._points(tile | first, vector)
        }
        for pointer in sums.values():
            code.store(pointer, start)
        self._prefetch(tile)

        def combine(a: Reg, b: Reg) -> Reg:
            return arithmetic.compute(function, dtype, [a, b], a.lanes)

        def accumulate(inside: Tile) -> None:
            steps = range(len(kernel.body))
            for point, count, values in self._evaluate(
                steps, inside, vector, skip=term.key if fused else ...
            ):
                old = code.load(sums[point], dtype, width)
                if fused:
                    new = code.call("llvm.fmuladd", *[values[key] for key in term.operands], old)
                else:
                    new = combine(old, values[term.key])
                if count < width and vector in nest.inner:
                    new = code.shuffle(
                        new, [i if i < count else width + i for i in range(width)], old
                    )
                code.store(sums[point], new)

        self._walk(nest.inner, tile, accumulate)

        partial: dict[Point, list[Reg]] = {}
        for point, pointer in sums.items():
            partial.setdefault(point[: len(nest.outer)], []).append(
                code.load(pointer, dtype, width)
            )
        rows, row_length = nest.rows, 1 if vector in nest.inner else self.tile[vector]
        totals = code.scratch((1 if rows is None else tile[rows].length) * row_length * itemsize)
        for point, parts in partial.items():
            while len(parts) > 1:
                parts = parts[2:] + [combine(*parts[:2])]
            total, place = parts[0], 0 if rows is None else point[rows] * row_length
            while vector in nest.inner and total.lanes > 1:
                half = total.lanes // 2
                total = combine(
                    code.shuffle(total, range(half)), code.shuffle(total, range(half, 2 * half))
                )
            code.store(
                code.offset(
                    totals, place + (point[vector] if vector in nest.outer else 0), itemsize
                ),
                total,
            )

        if rows is None or vector in nest.inner:
            return self._elementwise(tile, rows, totals)
        length = tile[rows].length
        for row in range(length) if self.straight else code.loop(0, length):
            one_row = tile | {rows: Span(tile[rows].start + row, 1)}
            self._elementwise(one_row, vector, code.offset(totals, row * row_length, itemsize))
        return None

    def _prefetch(self, tile: Tile) -> None:
        """Ask now for what the epilogue will read from afar, so that it arrives during the sums."""
        nest = self.nest
        for number in range(len(self.kernel.body), len(nest.steps)):
            step = nest.steps[number]
            if step.op == "load" and step.buffer.nbytes() > _FAR and nest.vector in nest.outer:
                corner, strides = self._corner(number, tile)
                for offset in {
                    sum(map(int.__mul__, p, strides)) for p in self._points(tile, nest.vector)
                }:
                    self.code.prefetch(self.code.offset(corner, offset, step.dtype.itemsize))

    def _pack(self, number: int, tile: Tile) -> None:
        """Copy what a load reads in this tile's columns into the panel, one row per term."""
        code, nest, step = self.code, self.nest, self.nest.steps[number]
        vector, (inner,), itemsize = nest.vector, nest.inner, step.dtype.itemsize
        width, strides = self._width(vector), nest.access[number].strides
        # Where the terms are contiguous, square blocks are read along them and transposed.
        block = width if strides[inner] == 1 and strides[vector] != 1 else 1

        def blocks(length: int, size: int) -> Iterator[Span]:
            for position in code.loop(0, length // size):
                yield Span(position * size, size)
            if length % size:
                yield Span(length - length % size, length % size)

        for terms in blocks(nest.sizes[inner], block):
            source, _ = self._corner(number, tile | {inner: terms})
            target, _ = self._corner(number, {inner: terms}, packed=True)
            for start, count in blocks(tile[vector].length, width):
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
