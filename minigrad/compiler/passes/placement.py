"""Putting a region's results into their slots, with no copy wherever that is safe."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from minigrad.compiler.ir.kernels import Buffer, Kernel

Users = dict[Buffer, list[int]]  # The positions of the kernels that touch each memory.


def place_results(kernels: list[Kernel], results: Sequence[tuple[Buffer, Buffer]]) -> list[Kernel]:
    """Return the kernels, changed so that each result, a source, ends up in its target."""
    users: Users = defaultdict(list)
    for position, kernel in enumerate(kernels):
        for memory in {buffer.memory for buffer in kernel.buffers()}:
            users[memory].append(position)

    sources = [source.memory for source, _ in results]
    moved: dict[Buffer, Buffer] = {}
    copies, idle = [], set[int]()
    for source, target in results:
        chain = [] if source in moved else _copies_from(target, source, kernels, users)
        if chain and not any(buffer in sources for buffer in chain[1:]):
            idle.update(users[buffer][0] for buffer in chain)
            target.pinned = True
        elif source not in moved and _can_share(source, target, kernels, users):
            chain = [source]
        else:
            copies.append((source, target))
            continue
        moved[source] = target
        for buffer in chain:
            buffer.base = target
            if buffer.shape != target.shape:
                buffer.pinned = True
                continue
            target.pinned |= buffer.pinned
            for position in users[buffer]:
                kernels[position].replace(buffer, target)
    kernels = [kernel for position, kernel in enumerate(kernels) if position not in idle]
    return kernels + [Kernel.copying(moved.get(source, source), to) for source, to in copies]


def _copies_from(
    target: Buffer, source: Buffer, kernels: list[Kernel], users: Users
) -> list[Buffer]:
    """List `source` and the buffers before it, if each starts as a copy of the last, which ends.

    If the first of them is a copy of `target`, they are writes into it, and can be done in place.
    """
    chain = []
    while source is not target:
        copied = source.base is None and users[source] and kernels[users[source][0]].copied()
        if (
            not copied
            or copied[1] is not source
            or users[copied[0].memory][-1:] != users[source][:1]
        ):
            return []
        chain.append(source)
        source = copied[0].memory
    return chain


def _can_share(source: Buffer, target: Buffer, kernels: list[Kernel], users: Users) -> bool:
    """Tell whether `source` can lie in the memory of `target`, whose old contents may be read."""
    if source.base is not None or not users[source]:
        return False
    first = users[source][0]
    if any(position > first for position in users[target.memory]):
        return False
    if first not in users[target.memory]:
        return True
    # One kernel reads the old and writes the new: each entry has to be read only for its own sake.
    kernel = kernels[first]
    if target.base or any(step.buffer and step.buffer.memory is target for step in kernel.body):
        return False
    written = {step.index for step in kernel.accesses() if step.buffer is source}
    read = [step for step in kernel.accesses() if step.buffer.memory is target]
    return len(written) == 1 and all(
        step.op == "load" and step.buffer is target and step.index in written for step in read
    )
