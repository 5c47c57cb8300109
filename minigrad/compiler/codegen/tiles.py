"""Writing the LLVM IR that loads, computes and stores the entries of one tile of a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from minigrad.compiler.ir.kernels import LOOKUPS, Buffer, KernelOp
from minigrad.compiler.passes.tiling import Nest
from minigrad.compiler.target import arithmetic
from minigrad.compiler.target.llvm import INDEX, Builder, Reg

_CACHED, _PAGE = 2**23, 4096
_ROWS_AHEAD = 16


class Span(NamedTuple):
    """The part of one loop that a tile covers. `start` and `done` are numbers or registers."""

    start: Any
    length: int
    done: Any = 0  # How many of its first entries the tile before has finished.


Tile = dict[int, Span]
Point = tuple[int, ...]  # An offset from the start of the tile, for each loop.


def distance(point: Point, strides: Sequence[int]) -> int:
    """Return how many entries a point lies from the corner of its tile."""
    return sum(map(int.__mul__, point, strides))


def _next_rows(nest: Nest) -> dict[int, int]:
    """For one access to each row of a stack that outgrows the caches, the bytes to the next."""
    found = {}
    for number, step in enumerate(nest.steps):
        row = step.buffer.memory.row if number in nest.access else None
        if (
            row
            and row.loop.passes
            and row.rows.nbytes() > _CACHED
            and step.buffer.nbytes() >= _PAGE
        ):
            direction = -row.step if row.loop.passes.reverse else row.step
            found[step.buffer.memory] = number, direction * step.buffer.nbytes()
    return dict(found.values())


class TileWriter:
    """Writes into a function of (a pointer for each of `memories`, %panel, %thread, %threads).

    Attributes:
        memories: For each, the byte that its pointer is to point at. That leaves the start of a
            slice out of the text, so that the kernels for `x[0]`, `x[1]`, … are the same.
        tile: How far each loop advances at a time.
        panels: For each load that is packed, where in %panel.
        panel_bytes: The scratch memory that each thread needs there.
    """

    def __init__(self, nest: Nest) -> None:
        self.nest, self.kernel, self.code = nest, nest.kernel, Builder()
        self.memories: dict[Buffer, int] = {}
        for number, step in enumerate(nest.steps):
            if step.buffer is not None:
                start = nest.access[number].offset if number in nest.access else 0
                start *= step.dtype.itemsize
                memory = step.buffer.memory
                self.memories[memory] = min(start, self.memories.get(memory, start))
        self._ahead = _next_rows(nest)
        self.tile = nest.tile
        self.panels: dict[int, int] = {}
        self.panel_bytes = 0
        for number in nest.packed:
            self.panels[number] = self.panel_bytes
            row = self.tile[nest.vector] * nest.steps[number].dtype.itemsize
            self.panel_bytes += nest.sizes[-1] * row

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

    def _pointer(self, step: KernelOp) -> str:
        return f"%p{list(self.memories).index(step.buffer.memory)}"

    def _corner(self, number: int, tile: Tile, packed: bool = False) -> tuple[str, Sequence[int]]:
        """Return the address of a step's first entry in a tile, and its strides from there."""
        step, vector = self.nest.steps[number], self.nest.vector
        pointer, (offset, strides) = self._pointer(step), self.nest.access[number]
        offset -= self.memories[step.buffer.memory] // step.dtype.itemsize
        if packed:
            pointer = self.code.offset("%panel", self.panels[number])
            (inner,) = self.nest.inner
            moves = {vector: 1, inner: self.tile[vector]}
            offset, strides = 0, tuple(moves.get(loop, 0) for loop in range(len(self.tile)))
            tile = {inner: tile[inner]}
        for loop, span in tile.items():
            if strides[loop]:
                pointer = self.code.offset(pointer, span.start * strides[loop], step.dtype.itemsize)
        return self.code.offset(pointer, offset, step.dtype.itemsize), strides

    def _load(self, pointer: str, step: KernelOp, stride: int, count: int, width: int) -> Reg:
        """Load `count` entries into a vector of `width`, or one entry if they are all the same."""
        code = self.code
        if stride == 0:
            return code.load(pointer, step.dtype)
        if stride == 1 and count > 1:
            x = code.load(pointer, step.dtype, count)
            return x if count == width else code.shuffle(x, [min(i, count) for i in range(width)])
        if stride == 2 and count > 2:  # As for one part of a complex array.
            x = code.load(pointer, step.dtype, 2 * count - 1)
            return code.shuffle(x, [min(2 * i, x.lanes) for i in range(width)])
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
                if step.op in LOOKUPS:
                    pointer, strides = corners.get(number) or (
                        self._pointer(step),
                        [0] * len(point),
                    )
                    pointer = code.offset(pointer, distance(point, strides), step.dtype.itemsize)
                    if strides[vector] == 1 and step.buffer.nbytes() > nest.machine.cache_bytes:
                        self._prefetch_row(step, pointer, tile)
                    values[step.key] = self._look_up(step, pointer, strides, args, vector, count)
                elif number in corners:
                    corner, strides = corners[number]
                    offset = distance(point, strides)
                    if number in self._ahead and strides[vector] == 1:
                        ahead = offset * step.dtype.itemsize + self._ahead[number]
                        code.prefetch(code.offset(corner, ahead))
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
                    values[step.key] = self._compute(step, args, count)
            yield point, count, values

    def _compute(self, step: KernelOp, args: list[Reg], count: int) -> Reg:
        if step.op == "literal":
            return self.code.constant(np.frombuffer(step.index, step.dtype)[0], step.dtype)
        return arithmetic.compute(step.op, step.dtype, args, count)

    def _prefetch_row(self, step: KernelOp, pointer: str, tile: Tile) -> None:
        """Where the starts of rows are read from a table, ask for a row that comes later."""
        code, nest = self.code, self.nest
        table = next(n for n, each in enumerate(nest.steps) if each.key == step.operands[-1])
        is_read = nest.steps[table].op == "load"
        if moving := [loop for loop in tile if is_read and nest.access[table].strides[loop]]:
            later, last = (
                code.constant(_ROWS_AHEAD, INDEX) + tile[moving[-1]].start,
                nest.sizes[moving[-1]] - 1,
            )
            place, _ = self._corner(
                table, tile | {moving[-1]: Span(code.where(later < last, later, last), 1)}
            )
            code.prefetch(
                code.offset(pointer, code.load(place, INDEX), step.dtype.itemsize), soon=True
            )

    def _look_up(
        self,
        step: KernelOp,
        pointer: str,
        strides: Sequence[int],
        args: list[Reg],
        vector: int,
        count: int,
    ) -> Reg:
        """Read the entries at some positions. A scatter then writes its values there."""
        code, positions = self.code, args[-1]
        itemsize, stride, width = step.dtype.itemsize, strides[vector], self._width(vector)
        # After a failed guard positions may be anything, and must still stay inside the buffer.
        offset = sum(start for _, _, start in step.index)
        room = step.buffer.size - offset - distance(tuple(n - 1 for n in self.nest.sizes), strides)
        positions = code.where(positions.cast("u8") < room, positions, 0)

        def visit(place: str, x: Reg, stride: int, count: int, width: int) -> Reg:
            old = self._load(place, step, stride, count, width)
            if step.op != "gather":
                self._store(place, old + x if step.op == "scatter_add" else x, stride, count)
            return old

        if stride and positions.lanes == 1:
            return visit(code.offset(pointer, positions, itemsize), args[0], stride, count, width)
        places = [
            code.offset(pointer, code.lane(positions, i) + i * stride, itemsize)
            for i in range(count)
        ]
        return self._padded(
            [visit(at, code.lane(args[0], i), 0, 1, 1) for i, at in enumerate(places)], width
        )
