"""Grouping values into kernels: loop nests that pass values in registers rather than memory.

A value joins the kernel of its users if they are all in one, and read each of its entries once.
So a product takes in the bias and activation that follow it, or the optimizer's whole update.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.autodiff import Shape
from minigrad.compiler.ir.kernels import (
    IN_REGISTERS,
    UNCACHED,
    Buffer,
    Kernel,
    KernelOp,
    MovingRow,
    Passes,
)
from minigrad.compiler.ir.values import (
    Assemble,
    Eliminate,
    Gather,
    HostCall,
    Index,
    IRFunction,
    Literal,
    Loop,
    LoopResult,
    Map,
    Reduce,
    Reindex,
    Reshape,
    Scatter,
    Slot,
    Strided,
    Value,
    ancestors,
    compose,
    splits,
    whole,
)
from minigrad.compiler.passes.placement import place_results
from minigrad.compiler.passes.sums import in_pieces

_MAX_STEPS = 200  # LLVM's time per instruction grows with the length of a loop's body.
_IMAGES = 4  # For an array with this many axes, C order is seldom the best layout.
_COMPUTED = Map, Gather, Reduce  # These can be done inside the loops of their user.
_CHEAP = Map("add"), Map("subtract"), Map("multiply"), Map("negative")
_MOST_COPIES = 4  # Computing a large, cheap value this many times is quicker than storing it.
_Entry = tuple[int, Index]  # A value, and the entry of it that one pass through the loops sees.


class _Use(NamedTuple):
    kernel: Kernel
    in_body: bool
    at: Index

    def steps(self) -> list[KernelOp]:
        return self.kernel.body if self.in_body else self.kernel.epilogue


def _advance(strides: Sequence[int], use: _Use) -> Index:
    """Return what the loops add to a position that is looked up."""
    return tuple((loop, stride, 0) for (loop, _, _), stride in zip(use.at, strides) if stride)


class _Fuser:
    """Walks the graph from its results to its inputs, so each list of steps grows backward."""

    def __init__(self, graph: Sequence[Value], slots: dict[int, Buffer]) -> None:
        self.graph = graph
        self.buffers = dict(slots)
        self.uses: dict[int, dict[_Use, None]] = defaultdict(dict)
        self.in_memory: set[int] = set()  # Read as a whole, so it needs a kernel of its own.
        self.kernels: list[Kernel] = []
        self.results: dict[int, dict[int, Buffer]] = defaultdict(dict)  # Each loop's used results.
        self.readers: Counter[int] = Counter()
        # A read of one of these must not move past the write, which may then be in place.
        self.overwritten = {value.inputs[0] for value in graph if isinstance(value.op, Scatter)}

    def buffer(self, x: int) -> Buffer:
        if x not in self.buffers:
            self.buffers[x] = Buffer(x, self.graph[x])
        return self.buffers[x]

    def whole_buffer(self, x: int, pinned: bool) -> Buffer:
        self.in_memory.add(x)
        self.buffer(x).pinned |= pinned
        return self.buffer(x)

    def use(self, x: int, use: _Use) -> _Entry:
        if isinstance(op := self.graph[x].op, Reindex):
            x, use = self.graph[x].inputs[0], use._replace(at=compose(op.index, use.at))
        self.uses[x][use] = None
        return x, use.at

    def start(self, shape: Shape) -> _Use:
        self.kernels.append(Kernel(shape))
        return _Use(self.kernels[-1], False, whole(shape))

    def visit(self, x: int, kept: bool) -> None:
        value, uses = self.graph[x], list(self.uses.pop(x, ()))
        if not (uses or kept or x in self.in_memory):
            return
        if isinstance(value.op, Literal):
            for use in uses:
                use.steps().append(KernelOp((x, ()), "literal", value.dtype, index=value.op.bits))
        elif isinstance(value.op, _COMPUTED) and self._joins(x, uses, kept):
            for use in uses:
                self._compute(x, use, kept)
        else:
            for use in uses:
                use.steps().append(
                    KernelOp((x, use.at), "load", value.dtype, (), self.buffer(x), use.at)
                )
            self._fill(x)

    def _joins(self, x: int, uses: list[_Use], kept: bool) -> bool:
        """Tell whether to compute `x` inside its users' kernels. A `kept` value is stored too."""
        value = self.graph[x]
        if x in self.in_memory or not uses:
            return False
        if isinstance(value.op, Gather) and value.inputs[0] in self.overwritten:
            return False
        for kernel, in_body, at in uses:
            # The loops have to run over exactly the entries of the value.
            sizes = kernel.sizes if in_body else kernel.sizes[: kernel.outer]
            loops = {(loop, 1, 0): n for loop, n in enumerate(sizes) if n > 1}
            if loops != {entry: n for entry, n in zip(at, value.shape) if n > 1}:
                return False
            if len(kernel.body) + len(kernel.epilogue) > _MAX_STEPS or (in_body and kept):
                return False
            if isinstance(value.op, Reduce) and kernel.function:
                return False
        if len(uses) == 1:
            return True
        # Several users each compute a cheap value again, if that saves traffic to memory.
        if kept or value.op not in _CHEAP:
            return False
        sources = [
            self.graph[i].inputs[0] if isinstance(self.graph[i].op, Reindex) else i
            for i in value.inputs
        ]
        size = sum(self.graph[i].size for i in set(sources))
        if value.nbytes > UNCACHED and len(uses) <= _MOST_COPIES:
            are_given = all(isinstance(self.graph[i].op, Slot) for i in sources)
            return are_given or size < 1.5 * value.size
        return value.size > 2 * size

    def _compute(self, x: int, use: _Use, store: bool) -> None:
        value, key, steps = self.graph[x], (x, use.at), use.steps()
        if store:
            steps.append(KernelOp(None, "store", value.dtype, (key,), self.buffer(x), use.at))
        if isinstance(value.op, Map):
            steps.append(
                KernelOp(
                    key,
                    value.op.function,
                    value.dtype,
                    tuple(self.use(i, use) for i in value.inputs),
                )
            )
        elif isinstance(value.op, Gather):
            flat, positions = value.inputs
            steps.append(
                KernelOp(
                    key,
                    "gather",
                    value.dtype,
                    (self.use(positions, use),),
                    self.whole_buffer(flat, True),
                    _advance(value.op.strides, use),
                )
            )
        elif isinstance(value.op, Reduce):
            kernel, (terms,), at = use.kernel, value.inputs, list(use.at)
            kernel.function = value.op.function
            for axis in value.op.axes:
                at[axis] = (len(kernel.sizes), 1, 0)
                kernel.sizes.append(self.graph[terms].shape[axis])
            kernel.term = self.use(terms, _Use(kernel, True, tuple(at)))
            steps.append(KernelOp(key, "total", value.dtype))

    def _fill(self, x: int) -> None:
        """Add the kernels that fill the buffer of `x`, last first."""
        value, buffer = self.graph[x], self.buffer(x)
        if isinstance(value.op, _COMPUTED):
            self._compute(x, self.start(value.shape), store=True)
        elif isinstance(value.op, Reshape):
            self._reshape(x, value.inputs[0])
        elif isinstance(value.op, Strided):
            buffer.base, buffer.steps = self.whole_buffer(value.inputs[0], False), value.op.steps
        elif isinstance(value.op, HostCall):
            self.start(()).kernel.host = (
                value.op,
                [buffer, *[self.whole_buffer(i, False) for i in value.inputs]],
            )
        elif isinstance(value.op, LoopResult):
            self.in_memory.add(value.inputs[0])
            self.results[value.inputs[0]][value.op.number] = buffer
        elif isinstance(value.op, Loop):
            self._loop(x, value.op)
        elif isinstance(value.op, Eliminate):
            self.start(()).kernel.elimination = value.op, [buffer]
            self._copy(value.inputs[0], buffer).pinned = True
        elif isinstance(value.op, Scatter):
            use = self.start(self.graph[value.inputs[1]].shape)
            operands = tuple(self.use(i, use) for i in value.inputs[1:])
            name = "scatter_add" if value.op.added else "scatter"
            use.steps().append(
                KernelOp(None, name, value.dtype, operands, buffer, _advance(value.op.strides, use))
            )
            self._copy(value.inputs[0], buffer)
        elif isinstance(value.op, Assemble):
            for part, (index, added) in reversed(list(zip(value.inputs, value.op.parts))):
                use = self.start(self.graph[part].shape)
                key, at = self.use(part, use), compose(index, use.at)
                use.steps().append(
                    KernelOp(None, "store", value.dtype, ("sum" if added else key,), buffer, at)
                )
                if added:
                    use.steps().append(KernelOp("sum", "add", value.dtype, ("old", key)))
                    use.steps().append(KernelOp("old", "load", value.dtype, (), buffer, at))

    def _reshape(self, x: int, source: int) -> None:
        """Give two values one memory. It need not be in C order where one only splits the other."""
        value, buffer, given = self.graph[x], self.buffer(x), self.whole_buffer(source, False)
        is_free = value.dtype == given.dtype and not (buffer.pinned or given.pinned)
        is_free = is_free and min(len(value.shape), len(given.shape)) >= _IMAGES
        is_computed = isinstance(self.graph[source].op, (*_COMPUTED, Assemble))
        if is_free and (steps := splits(given.shape, value.shape)):
            buffer.base, buffer.steps = given, steps
        elif (
            is_free
            and is_computed
            and self.readers[source] == 1
            and (steps := splits(value.shape, given.shape))
        ):
            given.base, given.steps = buffer, steps
        else:
            buffer.base, buffer.pinned, given.pinned = given, True, True

    def _copy(self, x: int, buffer: Buffer, row: int | None = None) -> Buffer:
        """Add a kernel that writes `x` into a buffer, or into one row of it."""
        use = self.start(self.graph[x].shape)
        at = use.at if row is None else ((None, 0, row), *use.at)
        use.steps().append(KernelOp(None, "store", buffer.dtype, (self.use(x, use),), buffer, at))
        return buffer

    def _loop(self, x: int, loop: Loop) -> None:
        """Add a loop that computes those of its results that are read."""
        body, kernel, inputs = loop.values, Kernel(()), iter(self.graph[x].inputs)
        ends = [*[carry.slot for carry in loop.carries], *loop.outputs]
        read = dict(sorted(self.results[x].items()))
        needed = ancestors(
            body, map(ends.__getitem__, read), dict(carry[:2] for carry in loop.carries)
        )
        slots: dict[int, Buffer] = {}
        results, shared, starts = [], [], []

        def row(number: int, rows: Buffer, step: int, start: int) -> Buffer:
            buffer = Buffer(number, body[number])
            buffer.row = MovingRow(kernel, rows, step, start)
            buffer.pinned = rows.pinned = True
            shared.append(rows)
            return buffer

        for i, ((slot, following, count), first) in enumerate(zip(loop.carries, inputs)):
            if slot not in needed:
                continue
            result = read.get(i) or Buffer(x, Value(LoopResult(i), *loop.result_types()[i]))
            if count:
                slots[slot] = row(slot, result, 1, loop.reverse)
                results.append((row(slot, result, 1, not loop.reverse), following))
                starts.append((first, result, loop.length * loop.reverse % count))
                continue
            if result.nbytes() <= IN_REGISTERS:
                result = Buffer(slot, body[slot])
                result.private = True
                if i in read:
                    self.kernels.append(copy := Kernel.copying(result, read[i]))
                    copy.epilogue.reverse()
            slots[slot] = result
            shared.append(result)
            results.append((result, following))
            starts.append((first, result, None))  # type: ignore[arg-type]
        for (slot, step, start), given in zip(loop.rows, inputs):
            if slot in needed:
                slots[slot] = row(slot, self.whole_buffer(given, True), step, start)
        for slot, given in zip(loop.fixed, inputs):
            if slot in needed:
                shared.append(slots.setdefault(slot, self.whole_buffer(given, False)))
        for i, rows in read.items():
            if i >= len(loop.carries):
                results.append((row(ends[i], rows, 1, 0), ends[i]))

        kernels = fuse(body, slots, results)
        for buffer in {b.memory for k in kernels for b in k.buffers()} - {b.memory for b in shared}:
            buffer.private = buffer.row is None and buffer.nbytes() <= IN_REGISTERS
        kernel.passes = Passes(loop.length, loop.reverse, kernels, shared)
        self.kernels.append(kernel)
        for each in starts:
            self._copy(*each)


def fuse(
    graph: Sequence[Value], slots: dict[int, Buffer], results: Sequence[tuple[Buffer, int]]
) -> list[Kernel]:
    """Return the kernels, in order, that give each of some buffers its value."""
    fuser = _Fuser(graph, slots)
    kept = {value for _, value in results}
    needed = ancestors(graph, kept, {})
    fuser.readers.update([*kept, *[i for x in needed for i in graph[x].inputs]])
    for x in reversed(range(len(graph))):
        fuser.visit(x, x in kept)
    for buffer in fuser.buffers.values():
        buffer.laid_out()[0].pinned |= buffer.pinned
    for kernel in fuser.kernels:
        kernel.body.reverse()
        kernel.epilogue.reverse()
    return place_results(fuser.kernels[::-1], [(fuser.buffer(x), slot) for slot, x in results])


def fuse_all(function: IRFunction) -> tuple[dict[int, Buffer], list[list[Kernel]]]:
    """Return the buffer of each slot, and the kernels of each region."""
    values = function.values
    slots = {x: Buffer(x, value) for x, value in enumerate(values) if isinstance(value.op, Slot)}
    for x in function.external:
        slots[x].pinned = slots[x].external = True
    for region in function.regions:
        for x in region.arguments:
            slots[x].pinned = True

    def target(slot: int, x: int) -> Buffer:
        if values[slot].shape == values[x].shape:
            return slots[slot]
        parts = Buffer(slot, values[x])
        parts.base, parts.pinned, slots[slot].pinned = slots[slot], True, True
        return parts

    results = [[(target(slot, x), x) for slot, x in region.results] for region in function.regions]
    return slots, [in_pieces(fuse(values, slots, each)) for each in results]
