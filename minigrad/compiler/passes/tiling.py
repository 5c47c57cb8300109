"""Planning a kernel's loops: which runs in vector lanes, how they are tiled, and at what cost."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

from minigrad.compiler.ir.kernels import LOOKUPS, UNCACHED, Kernel, KernelOp
from minigrad.compiler.target import arithmetic
from minigrad.compiler.target.machine import Machine

_IN_FLIGHT = 8  # Independent sums that keep two multiply-add units of latency 4 busy.
_STRAIGHT = 160  # A kernel of at most this many instructions is written out with no loops.
_LIGHT = 20
_LONG = 12  # Instructions in an epilogue.
ALIASING = 512  # Rows that lie a multiple of so many bytes apart compete for a few cache lines.


class Access(NamedTuple):
    """Where a step reads or writes: an offset, and a stride for each loop, in entries."""

    offset: int
    strides: tuple[int, ...]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _even_tile(length: int, most: int) -> int:
    """Return the tile length, at most `most`, that splits `length` most evenly."""
    return ceil_div(length, ceil_div(length, max(most, 1)))


class Nest:
    """The loops of a kernel, given the layouts of its buffers.

    Attributes:
        sizes: The length of each loop. There is always a loop over the result, if of length 1.
        outer, inner: The loops over the result, and those of the reduction, outermost first.
        vector: The loop that runs in the lanes of a vector.
        rows: In a reduction, a second loop over the result whose tile is kept in registers.
        cycles: A rough estimate of the time.
    """

    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self.kernel, self.machine = kernel, machine
        self.steps = kernel.body + kernel.epilogue
        floats = [step for step in self.steps if step.dtype.kind == "f"]
        self.lanes = machine.vector_bytes // max(s.dtype.itemsize for s in floats or self.steps)
        self._merge_loops()
        is_scattered = all({1, -1, 2}.isdisjoint(access.strides) for access in self.access.values())
        if is_scattered and work(self.steps) < _LIGHT:  # Filling the lanes would be all the work.
            self.lanes = 1
        plans = []
        for loop in self.outer[::-1] + self.inner[::-1]:
            cycles, rows = self._plan(loop)
            plans.append((cycles + self._lookup_cycles(loop), rows, loop))
        self.cycles, self.rows, self.vector = min(plans, key=lambda plan: plan[0])

    def _merge_loops(self) -> None:
        """Find each access's strides, and make one loop of two that all accesses run through."""
        kernel, sizes = self.kernel, [*self.kernel.sizes, 1]
        offsets, strides = {}, {}
        for number, step in enumerate(self.steps):
            if step.op in ("load", "store") or (step.buffer and step.index):
                offsets[number], strides[number] = 0, [0] * len(sizes)
                apart = [1] * len(step.index) if step.op in LOOKUPS else step.buffer.strides()
                for (loop, move, start), stride in zip(step.index, apart):
                    offsets[number] += start * stride
                    if loop is not None:
                        strides[number][loop] += move * stride

        def merged(loops: range) -> list[int]:
            kept: list[int] = []
            for loop in sorted(
                loops, key=lambda loop: -sum(abs(s[loop]) for s in strides.values())
            ):
                if sizes[loop] == 1:
                    continue
                if kept and all(s[kept[-1]] == s[loop] * sizes[loop] for s in strides.values()):
                    sizes[loop] *= sizes[kept.pop()]
                kept.append(loop)
            return kept

        outer = merged(range(kernel.outer)) or [len(sizes) - 1]
        loops = outer + merged(range(kernel.outer, len(kernel.sizes)))
        self.sizes = [sizes[loop] for loop in loops]
        self.outer, self.inner = list(range(len(outer))), list(range(len(outer), len(loops)))
        self.access = {
            number: Access(offsets[number], tuple(s[loop] for loop in loops))
            for number, s in strides.items()
        }

    def count(self, loops: list[int], vector: int | None = None) -> int:
        """Return the number of passes through `loops`, of which `vector` runs in lanes."""
        return math.prod(ceil_div(self.sizes[i], self.lanes if i == vector else 1) for i in loops)

    def _body_loads(self) -> list[tuple[int, Access]]:
        return [pair for pair in self.access.items() if pair[0] < len(self.kernel.body)]

    def _plan(self, vector: int) -> tuple[float, int | None]:
        """Return the cost of running one loop in lanes, and the best loop to tile beside it."""
        if not self.inner:
            return self._epilogue_cycles(vector), None
        everything = self.outer + self.inner
        passes, loads = self.count(everything, vector), self._body_loads()
        if vector in self.inner:  # Each result takes a sum across the lanes.
            rows: int | None = min(self.outer[::-1], key=self._epilogue_cycles)
            width = min(self.lanes, self.sizes[vector])
            cycles = self.count(self.outer) * math.log2(width) + self._epilogue_cycles(rows)
        else:
            others = [loop for loop in self.outer[::-1] if loop != vector]
            shared = [a.strides for _, a in loads if a.strides[vector]]
            rows = max(
                others, key=lambda i: (sum(not s[i] for s in shared), self.sizes[i]), default=None
            )
            cycles = self._epilogue_cycles(vector)
        cycles += passes * work(self.kernel.body) / 2
        for number, (_, strides) in loads:
            reuse = 1 if rows is None or strides[rows] else self.sizes[rows]
            if strides[vector] == 0:
                cycles += passes / 8
            elif strides[vector] == 1:
                cycles += passes * self._load_cycles(vector) / min(reuse, 6)
            elif vector in self.outer and reuse > 1 and len(self.inner) == 1:
                step = self.steps[number]
                # Nothing else is done while a panel comes from memory.
                is_far = step.buffer.nbytes() > UNCACHED
                each = (0.4 if strides[-1] == 1 else 1) + is_far * step.dtype.itemsize / 8
                packing = self.count(everything) / reuse * each
                cycles += packing + passes / 2 / min(reuse, 6)
            else:
                cycles += self.count(everything) / min(reuse, 6)
        return cycles, rows

    def _lookup_cycles(self, vector: int) -> float:
        """Return the cost of looking up a row for each lane, where rows do not lie along them."""
        across = [
            self.outer + self.inner if number < len(self.kernel.body) else self.outer
            for number, access in self.access.items()
            if self.steps[number].op in LOOKUPS and not access.strides[vector]
        ]
        return 2 * sum(map(self.count, across))

    def _load_cycles(self, vector: int) -> float:
        size = self.sizes[vector]
        return 1 if size < self.lanes and size & (size - 1) else 0.5

    def _epilogue_cycles(self, vector: int | None) -> float:
        passes = self.count(self.outer, vector)
        cycles = passes * work(self.kernel.epilogue) / 2
        for number, (_, strides) in self.access.items():
            if number >= len(self.kernel.body) and vector is not None:
                apart = strides[vector] not in (0, 1)
                cycles += self.count(self.outer) if apart else passes * self._load_cycles(vector)
        return cycles

    @property
    def order(self) -> list[int]:
        """The loops over the result as they are nested, with the tiled ones inside."""
        tiled = [loop for loop in (self.vector, self.rows) if loop in self.outer]
        return [loop for loop in self.outer if loop not in tiled] + tiled

    def may_overlap(self, loop: int) -> bool:
        """Tell whether a loop can end in a tile that overlaps, to save a short one's code."""
        return loop == self.rows and self.vector in self.outer and not self.is_straight

    @cached_property
    def is_straight(self) -> bool:
        """Whether the kernel is small enough to write out with no loops."""
        in_epilogue = self.vector if self.vector in self.outer else self.rows
        body = self.count(self.outer + self.inner, self.vector) * work(self.kernel.body)
        epilogue = self.count(self.outer, in_epilogue) * (work(self.kernel.epilogue) + 2)
        return 2 * body + epilogue <= _STRAIGHT

    @cached_property
    def has_long_epilogue(self) -> bool:
        return not self.is_straight and work(self.kernel.epilogue) > _LONG

    @cached_property
    def is_pipelined(self) -> bool:
        """Whether the epilogue of each tile of rows is mixed in with the sums of the next."""
        if self.rows is None or not self.may_overlap(self.rows) or len(self.inner) != 1:
            return False
        is_deep = self.sizes[self.rows] >= 4 * self.tile[self.rows] and self.tile[-1] == 1
        return is_deep and self.has_long_epilogue

    @cached_property
    def tile(self) -> list[int]:
        """How far each loop advances at a time."""
        tile, vector, rows = [1] * len(self.sizes), self.vector, self.rows
        vectors = ceil_div(self.sizes[vector], self.lanes)
        if not self.inner:
            tile[vector] = self.lanes * (4 if work(self.kernel.epilogue) < _LONG else 1)
            if len(self.outer) > 1 and work(self.steps) < _LONG and self._is_outer_product():
                tile[self.order[-2]] = 4
            return tile
        registers = self.machine.registers
        sums = registers * 3 // 4 if work(self.kernel.body) <= 3 else 4
        if vector in self.inner:
            assert rows is not None
            tile[rows] = min(self.sizes[rows], self.lanes, sums, _IN_FLIGHT)
            tile[vector] = self.lanes * min(
                vectors, max(1, min(sums // 2, _IN_FLIGHT) // tile[rows]), 4
            )
            return tile
        across = _even_tile(vectors, min(sums, _IN_FLIGHT if rows is None else registers // 8))
        tile[vector], down = self.lanes * across, 1
        if rows is not None:
            # A last tile that overlaps sums some rows twice, and each tile costs about two sums.
            down = tile[rows] = min(
                range(1, min(sums // across, 12) + 1),
                key=lambda n: ceil_div(self.sizes[rows], n) * (n * across + 2),
            )
        tile[-1] = max(1, min(self.sizes[-1] // 2, min(sums, _IN_FLIGHT) // (across * down)))
        return tile

    def _is_outer_product(self) -> bool:
        """Tell whether some rows at a time would share most of their loads."""
        rows = self.order[-2]
        moves = {
            (bool(a.strides[rows]), bool(a.strides[self.vector])) for a in self.access.values()
        }
        is_small = self.count(self.outer) * self.steps[-1].dtype.itemsize < UNCACHED
        return is_small and self.sizes[rows] >= 8 and {(True, False), (False, True)} <= moves

    @cached_property
    def packed(self) -> list[int]:
        """The loads that are first copied into a contiguous panel, for all rows to share."""
        vector, rows, tile = self.vector, self.rows, self.tile
        if (
            len(self.inner) != 1
            or vector in self.inner
            or rows is None
            or self.sizes[rows] <= tile[rows]
        ):
            return []

        def pays(number: int, strides: tuple[int, ...]) -> bool:
            if strides[rows] or not (strides[vector] and strides[-1]):
                return False
            # Contiguous lanes are packed only if their terms would not stay in the cache.
            apart = strides[-1] * self.steps[number].dtype.itemsize
            room = self.machine.cache_bytes // (1 if apart % ALIASING else 4)
            far = strides[-1] > 2 * tile[vector] and self.sizes[-1] * apart > room
            return strides[vector] != 1 or (far and self.sizes[rows] >= 8 * tile[rows])

        loads = [pair for pair in self._body_loads() if self.steps[pair[0]].op == "load"]
        return [number for number, access in loads if pays(number, access.strides)]


def work(steps: list[KernelOp]) -> int:
    """Return roughly how many arithmetic instructions the steps take."""
    cost = {"load": 0, "store": 0, "literal": 0, "total": 0}
    by_lane = {"gather": 16, "scatter": 16, "scatter_add": 32}
    return max(
        1,
        sum(
            cost.get(
                s.op, by_lane[s.op] if s.op in LOOKUPS and not s.index else arithmetic.cost(s.op)
            )
            for s in steps
        ),
    )
