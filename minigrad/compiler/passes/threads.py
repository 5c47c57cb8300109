"""Sharing kernels among threads: which loop of each they split, and where they wait for each other.

A thread that keeps to its own part of an array, kernel after kernel, finds it in its own cache and
has nobody to wait for. Only loops over results are split, so every sum keeps its order.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from minigrad.compiler.ir.kernels import LOOKUPS, WRITES, Buffer, Kernel, leaves
from minigrad.compiler.passes.tiling import Access, Nest, ceil_div

_BARRIER = 500  # The cycles that it takes for all threads to wait for each other.
_BYTES_PER_CYCLE = 24  # From another core's cache.
_STAYS_CACHED = 2**18
_SMALLEST = 1_000  # A kernel of fewer cycles is not shared among threads.
_COARSEST = 64


class Split(NamedTuple):
    """A loop in pieces of `grain` entries. Each thread gets an equal run of pieces."""

    loop: int
    grain: int


class Owners(NamedTuple):
    """Byte b of a memory is in piece (b mod `period`) // `piece`, of `pieces`.

    Two kernels with equal owners give each byte to the same thread, however many there are.
    """

    period: int
    piece: int
    pieces: int


FIRST_THREAD = Owners(0, 0, 1)


class Touch(NamedTuple):
    """A kernel's use of the memory at a `place`. With no `owners`, any thread may use any byte."""

    place: int
    owners: Owners | None
    writes: bool
    nbytes: int


def _stacks(buffer: Buffer) -> list[Buffer]:
    """List a buffer's memory and, if that is a row, each stack that it lies in."""
    memory = buffer.memory
    return [memory, *(_stacks(memory.row.rows) if memory.row else ())]


def _owners(nest: Nest, access: Access, buffer: Buffer, split: Split) -> Owners | None:
    stride, size, itemsize = (
        access.strides[split.loop],
        nest.sizes[split.loop],
        buffer.dtype.itemsize,
    )
    others = [(s, n) for i, (s, n) in enumerate(zip(access.strides, nest.sizes)) if i != split.loop]
    rows = [row.nbytes() // itemsize for row in _stacks(buffer)[:-1]]
    period = math.gcd(*rows, *[s for s, n in others if n > 1 and abs(s) >= stride])
    near = [s * (n - 1) for s, n in others if abs(s) < stride]
    lowest = access.offset + sum(min(0, extent) for extent in near)
    highest = (lowest % period if period else lowest) + sum(map(abs, near))
    if stride <= 0 or highest >= stride or 0 < period < stride * size:
        return None
    return Owners(period * itemsize, stride * split.grain * itemsize, ceil_div(size, split.grain))


def _busy(size: int, grain: int, threads: int) -> float:
    """Return the speedup of a loop whose pieces of `grain` entries are shared among threads."""
    return size / min(size, ceil_div(ceil_div(size, grain), threads) * grain)


class _Phase:
    """What has been touched since the threads last waited for each other."""

    def __init__(self) -> None:
        self._seen: dict[int, set[tuple[Owners | None, bool]]] = defaultdict(set)

    def races(self, touches: Sequence[Touch]) -> bool:
        return any(
            (writes or touch.writes) and (owners is None or owners != touch.owners)
            for touch in touches
            for owners, writes in self._seen[touch.place]
        )

    def enter(self, touches: Sequence[Touch], waits: bool = False) -> bool:
        """Add a kernel, and tell whether it has to start a new phase."""
        if waits := waits or self.races(touches):
            self._seen.clear()
        for touch in touches:
            self._seen[touch.place].add((touch.owners, touch.writes))
        return waits


class ThreadPlan:
    """How some threads run the kernels of regions, whose buffers have their places.

    Attributes:
        splits: For each kernel that is shared. The first thread does the others alone.
        waits: The kernels and loops that no thread starts before all are done with earlier ones.
    """

    def __init__(
        self, regions: Sequence[Sequence[Kernel]], nests: Mapping[Kernel, Nest], threads: int
    ) -> None:
        self._nests, self._threads = nests, threads
        self.splits: dict[Kernel, Split] = {}
        self.waits: set[Kernel] = set()
        self._known: dict[tuple[Kernel, Split | None], list[Touch]] = {}
        self._writers: dict[int, Owners | None] = {}
        for kernels in regions if threads > 1 else ():
            # The second round knows which thread last wrote the state that a loop carries.
            for _ in range(2):
                phase = _Phase()
                for kernel, _ in leaves(kernels):
                    self._choose(kernel, phase)
            self._place_barriers(kernels, _Phase())

    def is_shared(self, kernel: Kernel) -> bool:
        return any(each in self.splits for each, _ in leaves([kernel]))

    def _touches(self, kernel: Kernel, split: Split | None) -> list[Touch]:
        if (kernel, split) not in self._known:
            self._known[kernel, split] = list(self._list_touches(kernel, split))
        return self._known[kernel, split]

    def _list_touches(self, kernel: Kernel, split: Split | None) -> Iterator[Touch]:
        if (nest := self._nests.get(kernel)) is None:
            yield from (
                Touch(_stacks(b)[-1].place, FIRST_THREAD, True, 0) for b in kernel.buffers()
            )
            return
        for number, step in enumerate(nest.steps):
            if step.buffer is None:
                continue
            owners, nbytes = None if split else FIRST_THREAD, step.buffer.nbytes()
            if step.op not in LOOKUPS:
                access = nest.access[number]
                moving = [n for n, stride in zip(nest.sizes, access.strides) if stride]
                nbytes = min(nbytes, math.prod(moving) * step.dtype.itemsize)
                if split and access.strides[split.loop]:
                    owners = _owners(nest, access, step.buffer, split)
                    nbytes //= self._threads
            yield Touch(_stacks(step.buffer)[-1].place, owners, step.op in WRITES, nbytes)

    def _candidates(self, nest: Nest) -> Iterator[Split]:
        """Yield cuts of each loop: by a power of 2, by tiles, or as its arrays were written."""
        for loop in nest.order:
            size, tile = nest.sizes[loop], nest.tile[loop]
            grain, even = _COARSEST, 0.95 * _busy(size, 1, self._threads)
            while _busy(size, grain, self._threads) < even:
                grain //= 2
            grains = [grain, tile]
            for number, (_, strides) in nest.access.items():
                step = nest.steps[number]
                if (owners := self._writers.get(_stacks(step.buffer)[-1].place)) and strides[loop]:
                    grains.append(owners.piece // (strides[loop] * step.dtype.itemsize))
            for grain in dict.fromkeys(grains):
                if tile <= grain < size and (grain % tile == 0 or nest.may_overlap(loop)):
                    yield Split(loop, grain)

    def _cycles(self, nest: Nest, split: Split | None, phase: _Phase) -> float:
        cycles, touches = nest.cycles, self._touches(nest.kernel, split)
        if split:
            size, tile = nest.sizes[split.loop], nest.tile[split.loop]
            longest = ceil_div(
                ceil_div(ceil_div(size, split.grain), self._threads) * split.grain, tile
            )
            cycles = cycles * min(1, longest / ceil_div(size, tile)) + _BARRIER / 2
            if split.loop == nest.rows and nest.packed:  # Each thread packs the whole panel.
                cycles += nest.count([nest.vector, *nest.inner], nest.vector)
        for place, owners, _, nbytes in set(touches):
            is_constant = place not in self._writers and nbytes <= _STAYS_CACHED
            if not is_constant and (owners is None or owners != self._writers.get(place)):
                cycles += nbytes / _BYTES_PER_CYCLE
        return cycles + _BARRIER * phase.races(touches)

    def _choose(self, kernel: Kernel, phase: _Phase) -> None:
        nest, split = self._nests.get(kernel), None
        if nest and nest.cycles > _SMALLEST and not kernel.scatters():
            choices = [*self._candidates(nest), None]
            split = min(choices, key=lambda each: self._cycles(nest, each, phase))
        self.splits.pop(kernel, None)
        if split:
            self.splits[kernel] = split
        phase.enter(touches := self._touches(kernel, split))
        self._writers |= {touch.place: touch.owners for touch in touches if touch.writes}

    def _place_barriers(self, kernels: Sequence[Kernel], phase: _Phase) -> None:
        for kernel in kernels:
            if kernel.passes and self.is_shared(kernel):
                self.waits.add(kernel)
                phase.enter([], waits=True)
                for _ in range(2):  # A pass may also race with the one before.
                    self._place_barriers(kernel.passes.kernels, phase)
                continue
            inside = [self._touches(k, self.splits.get(k)) for k, _ in leaves([kernel])]
            if phase.enter([touch for each in inside for touch in each], kernel in self.waits):
                self.waits.add(kernel)


def tiny_first(kernels: Sequence[Kernel], nests: Mapping[Kernel, Nest]) -> list[Kernel]:
    """Move tiny kernels that need no others, such as an optimizer's rates, to the front."""
    first, rest, read, written = [], [], set[Buffer](), set[Buffer]()
    for kernel in kernels:
        uses = {buffer.memory for buffer in kernel.buffers()}
        writes = {s.buffer.memory for s in kernel.accesses() if s.op in WRITES} or uses
        is_tiny = kernel in nests and nests[kernel].cycles < _BARRIER / 10
        if is_tiny and uses.isdisjoint(written) and writes.isdisjoint(read):
            first.append(kernel)
        else:
            rest.append(kernel)
            read |= uses
            written |= writes
    return first + rest
