"""Deciding which axis of each buffer is contiguous, and where each buffer lies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from minigrad.compiler.ir.kernels import LOOKUPS, Buffer, Kernel, leaves
from minigrad.compiler.ir.values import axes_of
from minigrad.compiler.passes.tiling import ALIASING, Nest, ceil_div
from minigrad.compiler.target.machine import Machine

CACHE_LINE = 64


def _moves(kernels: Iterable[Kernel], across: bool) -> list[dict[Buffer, int]]:
    """Group the axes that kernels run through together, as for a weight and its moments.

    With `across`, a group goes on through sums and products, as the batch of images does.
    """
    links: dict[Any, list[Any]] = defaultdict(list)
    for kernel in kernels:
        for step in (step for step in kernel.accesses() if step.op not in LOOKUPS):
            loops, buffer = frozenset(axes_of(step.index)), step.buffer.laid_out()[0]
            if len(loops) > 1 and not buffer.pinned and (not across or len(buffer.shape) > 3):
                for axis, (loop, _, _) in enumerate(step.index):
                    if loop is not None and (own := step.buffer.laid_out(axis))[1] is not None:
                        links[own].append(link := (kernel, across or loops, loop))
                        links[link].append(own)
    moves, seen = [], set()
    for start in links:
        if start not in seen:
            group = [start]
            seen.add(start)
            for member in group:
                fresh = [other for other in dict.fromkeys(links[member]) if other not in seen]
                group += fresh
                seen.update(fresh)
            moves.append(dict(member for member in group if len(member) == 2))
    return moves


def choose_orders(kernels: Sequence[Kernel], machine: Machine) -> None:
    """Transpose buffers, group by group, wherever that lowers the kernels' estimated time."""
    times = {kernel: count for kernel, count in leaves(kernels) if kernel.epilogue}
    kernels = list(times)
    users: dict[Buffer, dict[Kernel, None]] = defaultdict(dict)
    for kernel in kernels:
        for buffer in kernel.buffers():
            users[buffer.laid_out()[0]][kernel] = None
    known: dict[Any, float] = {}

    def cycles(kernel: Kernel) -> float:
        key = kernel, *[buffer.laid_out()[0].order for buffer in kernel.buffers()]
        if key not in known:
            known[key] = Nest(kernel, machine).cycles * times[kernel]
        return known[key]

    # Twice, since one move can make an earlier one pay.
    for move in _moves(kernels, across=True) + _moves(kernels, across=False) * 2:
        affected = {kernel: None for buffer in move for kernel in users[buffer]}
        before, orders = sum(map(cycles, affected)), [buffer.order for buffer in move]
        for buffer, axis in move.items():
            buffer.order = (*[other for other in buffer.order if other != axis], axis)
        if sum(map(cycles, affected)) >= before:
            for buffer, order in zip(move, orders):
                buffer.order = order

    for buffer in users:
        if not buffer.pinned and buffer.size > 1:
            row = buffer.shape[buffer.order[-1]]
            if row * buffer.dtype.itemsize % ALIASING == 0 and buffer.size >= 16 * row:
                buffer.padding = CACHE_LINE // buffer.dtype.itemsize


class Arena:
    """Hands out offsets in one block of memory."""

    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, nbytes: int) -> int:
        start = self.size
        self.size += ceil_div(nbytes, CACHE_LINE) * CACHE_LINE
        return start

    def place_temporaries(self, kernels: Sequence[Kernel]) -> None:
        """Place the buffers that have no place yet. Large ones reuse memory that is done with."""
        last_use = {buffer.memory: kernel for kernel in kernels for buffer in kernel.buffers()}
        temporaries = {buffer for buffer in last_use if buffer.place < 0 and buffer.row is None}
        spare: dict[int, list[int]] = defaultdict(list)
        for kernel in kernels:
            buffers = dict.fromkeys(b.memory for b in kernel.buffers() if b.memory in temporaries)
            for buffer in buffers:
                if buffer.place < 0:
                    free = spare[buffer.nbytes()]
                    buffer.place = free.pop() if free else self.take(buffer.nbytes())
            if kernel.passes:
                self.place_temporaries(kernel.passes.kernels)
            for buffer in buffers:
                if last_use[buffer] is kernel and buffer.nbytes() > 4 * CACHE_LINE:
                    spare[buffer.nbytes()].append(buffer.place)
