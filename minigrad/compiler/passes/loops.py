"""Building a loop, so that only what has to be done pass by pass stays inside it.

The body is first lowered into the graph around it, and what is the same in every pass stays there.
An expensive value is computed for all passes at once if it can be: before the loop if it needs no
carry, and after the loop if no carry needs it. A `tanh` then fills the lanes of a vector, and many
small products become one large one.
"""

from __future__ import annotations

from collections.abc import Sequence

from minigrad.autodiff import Shape
from minigrad.compiler.ir import values as ir
from minigrad.compiler.ir.kernels import IN_REGISTERS
from minigrad.compiler.ir.values import (
    Graph,
    Index,
    Map,
    Reduce,
    Reindex,
    Reshape,
    ancestors,
    whole,
)
from minigrad.compiler.passes.pieces import split_into_pieces
from minigrad.compiler.target.arithmetic import is_polynomial

_ADD, _MULTIPLY = Map("add"), Map("multiply")
_FEW = 8  # A value of no more entries than this leaves a processor's vector units mostly idle.
_PRODUCT = 256  # A product of at least this many terms is faster as part of a larger one.


def _shifted(index: Index) -> Index:
    """Return an index for arrays that both have gained a first axis."""
    return (0, 1, 0), *[(None if a is None else a + 1, step, start) for a, step, start in index]


class LoopBuilder:
    """Hands out the inputs of a body, and makes the loop once the body is in the graph."""

    def __init__(self, graph: Graph, length: int, reverse: bool) -> None:
        self.graph, self.length, self.reverse, self._start = graph, length, reverse, len(graph)
        self._firsts: dict[int, int] = {}  # For each carry, the value that it starts from.
        self._rows: dict[int, tuple[int, int, int]] = {}  # For each row: array, step and start.
        self._all: dict[int, int] = {}  # For a value, the array of it over all passes.
        self._varying: set[int] = set()  # The values that differ from pass to pass.
        self._earlier: set[int] = set()  # Varying values that depend on no carry.
        self._later: set[int] = set()  # Varying values that are computed after the loop.

    def carry(self, first: int) -> int:
        """Return the slot of a carry."""
        slot = self.graph.slot(self.graph[first].shape, self.graph[first].dtype)
        self._firsts[slot] = first
        return slot

    def row(self, array: int) -> int:
        """Return the value that is an array's row i in pass i. A view is read where it lies."""
        graph, value = self.graph, self.graph[array]
        index = value.reads
        inner = tuple((a - 1, *at) if a else (None, 0, at[1]) for a, *at in index)
        moving = [i for i, (axis, _, _) in enumerate(index) if axis == 0]
        if not moving:
            return graph.view(graph.source(array), value.shape[1:], inner)  # type: ignore[arg-type]
        if moving != [0]:
            return self.row(graph.stored(array))
        rows = graph.source(array), *index[0][1:]
        slot = next((x for x, each in self._rows.items() if each == rows), None)
        slot = graph.slot(graph[rows[0]].shape[1:], value.dtype) if slot is None else slot
        self._rows[slot] = rows
        return graph.view(slot, value.shape[1:], inner[1:])  # type: ignore[arg-type]

    def finish(
        self, nexts: dict[int, int], lasts: Sequence[int], stacks: Sequence[int]
    ) -> tuple[list[int], list[int]]:
        """Return the values `lasts` as of the last pass, and `stacks` with a row for each pass."""
        graph, nexts = self.graph, dict(nexts)
        for x in lasts:
            if x not in nexts.values():
                nexts[self.carry(graph.literal(0, graph[x].dtype, graph[x].shape))] = x
        slot_of = {x: slot for slot, x in nexts.items()}
        needed = ancestors(graph, [*stacks, *map(slot_of.__getitem__, lasts)], nexts)
        nexts = {slot: x for slot, x in nexts.items() if slot in needed}
        self._classify(body := sorted(x for x in needed if x >= self._start))

        # A carry that is only added to is a running sum. Its terms may be added after the loop.
        uses = [i for x in body for i in graph[x].inputs] + [*stacks, *nexts.values()]
        terms = {
            slot: self._terms(sum(graph[x].inputs) - slot)
            for slot, x in nexts.items()
            if graph[x].op == _ADD
            and slot in graph[x].inputs
            and uses.count(slot) == uses.count(x) == 1
        }
        self._find_later(
            body, ancestors(graph, [x for s, x in nexts.items() if s not in terms], {})
        )
        moved = {slot: list(filter(self._is_summed_later, each)) for slot, each in terms.items()}
        for slot in filter(moved.get, terms):
            nexts[slot] = slot
            for x in terms[slot]:
                nexts[slot] = nexts[slot] if x in moved[slot] else graph.plus(nexts[slot], x)

        idle = {slot: self._firsts[slot] for slot in terms if nexts[slot] == slot}
        nexts = {slot: x for slot, x in nexts.items() if slot not in idle}
        outputs: dict[int, None] = {}
        for x in stacks:
            self._find_outputs(x, outputs)
        for x in sum(moved.values(), []):
            self._postpone(summand := self._summand(x))
            self._find_outputs(summand, outputs)
        finals = self._loop(nexts, list(outputs)) | idle
        for slot, each in moved.items():
            for x in each:
                finals[slot] = graph.plus(finals[slot], self._total(x))
        return [finals[slot_of[x]] for x in lasts], list(map(self._stacked, stacks))

    def _classify(self, body: list[int]) -> None:
        """Find what changes from pass to pass, and of that what can be computed beforehand."""
        self._varying.update(self._firsts, self._rows)
        self._earlier.update(self._rows)
        for x in body:
            if varying := self._varying.intersection(self.graph[x].inputs):
                self._varying.add(x)
                if varying <= self._earlier and self._can_batch(x):
                    self._earlier.add(x)

    def _can_batch(self, x: int) -> bool:
        value = self.graph[x]
        if isinstance(value.op, ir.Gather):
            return value.inputs[0] not in self._varying
        return isinstance(value.op, (Reindex, Reshape, Map, Reduce, ir.Assemble, ir.Eliminate))

    def _factors(self, x: int) -> list[int]:
        """Return the arrays that `x` is a product of, or a sum of products; otherwise none."""
        graph, value = self.graph, self.graph[x]
        if isinstance(value.op, Reduce) and value.op.function == "add":
            value = graph[value.inputs[0]]
        return list(map(graph.source, value.inputs)) if value.op == _MULTIPLY else []

    def _is_heavy(self, x: int) -> bool:
        """Tell whether a value costs much less when it is computed for all passes at once."""
        value = self.graph[x]
        if isinstance(value.op, Map):
            return is_polynomial(value.op.function) and value.size <= _FEW
        if not (isinstance(value.op, Reduce) and self.graph[value.inputs[0]].size >= _PRODUCT):
            return False
        fixed = [self.graph[i].size for i in self._factors(x) if i not in self._varying]
        return len(fixed) == 1 and fixed[0] > self.graph[value.inputs[0]].size // value.size

    def _find_later(self, body: list[int], core: set[int]) -> None:
        """Find the heavy values that no carry needs, and what follows them and is no larger."""
        graph = self.graph
        for x in body:
            if x not in self._varying or x in self._earlier or x in core or not self._can_batch(x):
                continue
            inputs = self._varying.intersection(map(graph.source, graph[x].inputs))
            most = max((graph[i].size for i in inputs & self._later), default=0)
            follows = all(graph[i].size <= most for i in (x, *inputs))
            if follows or self._is_heavy(x) or (most and isinstance(graph[x].op, Reindex)):
                self._postpone(x)

    def _postpone(self, x: int) -> None:
        """Have `x` computed after the loop. A sum of products takes its products with it."""
        self._later.add(x)
        if isinstance(self.graph[x].op, Reduce) and self._factors(x):
            self._later.update(self.graph[x].inputs)

    def _terms(self, x: int) -> list[int]:
        """Split a value into those that it is the sum of."""
        value = self.graph[x]
        if value.op != _ADD or x not in self._varying or value.size <= _FEW:
            return [x]
        return [term for i in value.inputs for term in self._terms(i)]

    def _summand(self, x: int) -> int:
        while isinstance(self.graph[x].op, (Reindex, Reshape)):
            x = self.graph[x].inputs[0]
        return x

    def _is_summed_later(self, x: int) -> bool:
        """Tell whether a term of a running sum is heavy, or larger than its factors together."""
        graph, x = self.graph, self._summand(x)
        factors = self._factors(x) if x in self._varying else []
        is_outer = bool(factors) and graph[x].size > sum(graph[i].size for i in factors)
        return is_outer or x in self._later

    def _find_outputs(self, x: int, outputs: dict[int, None]) -> None:
        """Note what the loop has to stack, so that `x` can be computed for all passes."""
        if x not in self._varying or x in self._rows or x in outputs or x in self._all:
            return
        value = self.graph[x]
        is_whole = isinstance(value.op, Reshape) or (
            isinstance(value.op, Reindex) and value.size >= self.graph[value.inputs[0]].size
        )
        if x in self._later or x in self._earlier or is_whole:
            self._all[x] = -1  # It is made of its inputs, once the loop is there.
            for i in value.inputs:
                self._find_outputs(i, outputs)
        else:
            outputs[x] = None

    def _stacked(self, x: int) -> int:
        """Return a value for all passes."""
        if self._all.get(x, -1) < 0:
            self._all[x] = self._batched(x)
        return self._all[x]

    def _batched(self, x: int) -> int:
        graph, value = self.graph, self.graph[x]
        shape, op = (self.length, *value.shape), value.op
        if x not in self._varying:
            return graph.broadcast(x, shape)
        if x in self._rows:
            return self._slice(*self._rows[x])
        if isinstance(op, ir.Gather):
            return graph.add(
                ir.Gather(op.strides and (0, *op.strides)),
                shape,
                value.dtype,
                value.inputs[0],
                self._stacked(value.inputs[1]),
            )
        inputs = list(map(self._stacked, value.inputs))
        if isinstance(op, Reindex):
            return graph.view(inputs[0], shape, _shifted(op.index))
        if isinstance(op, Reshape):
            return graph.reshape(inputs[0], shape)
        if isinstance(op, Map):
            return graph.map(op.function, value.dtype, *inputs)
        if isinstance(op, Reduce):
            return graph.reduce(op.function, inputs[0], [axis + 1 for axis in op.axes])
        if isinstance(op, ir.Assemble):
            op = ir.Assemble(tuple((_shifted(index), added) for index, added in op.parts))
        return graph.add(op, shape, value.dtype, *inputs)

    def _slice(self, array: int, step: int, start: int) -> int:
        shape: Shape = (self.length, *self.graph[array].shape[1:])
        return self.graph.view(array, shape, ((0, step, start), *whole(shape)[1:]))

    def _total(self, x: int) -> int:
        """Return the sum of a value over all passes."""
        graph, value = self.graph, self.graph[x]
        if isinstance(value.op, Reindex):
            return graph.view(self._total(value.inputs[0]), value.shape, value.op.index)
        if isinstance(value.op, Reshape):
            return graph.reshape(self._total(value.inputs[0]), value.shape)
        terms, axes = x, [0]
        if isinstance(value.op, Reduce) and self._factors(x):
            terms, axes = value.inputs[0], [0, *[axis + 1 for axis in value.op.axes]]
        return graph.reshape(graph.reduce("add", self._stacked(terms), axes), value.shape)

    def _hoisted(self, roots: list[int]) -> dict[int, int]:
        """Compute beforehand the heavy values that need no carry. Return the row for each."""
        inside = sorted(x for x in ancestors(self.graph, roots, {}) if x >= self._start)
        self._classify(inside)
        heavy = [x for x in inside if x in self._earlier and self._is_heavy(x)]
        return {x: self.row(self._stacked(x)) for x in heavy}

    def _body(self, roots: list[int]) -> tuple[Graph, dict[int, int]]:
        """Copy what changes from pass to pass into a graph of its own. Return each value's copy."""
        graph, hoisted, body, copies = self.graph, self._hoisted(roots), Graph(), dict[int, int]()
        sources, queue = dict[int, Sequence[int]](), list(roots)
        for x in queue:
            if x not in sources:
                sources[x] = (
                    [hoisted[x]] if x in hoisted else graph[x].inputs if self._is_copied(x) else ()
                )
                queue += sources[x]
        # The order stays, since a read has to come before a write in place. New rows come first.
        new = {*self._rows, *hoisted.values()}
        for x in sorted(sources, key=lambda x: (x in self._varying and x not in new, x)):
            value, inputs = graph[x], [copies[i] for i in sources[x]]
            if x in hoisted:
                copies[x] = inputs[0]
            elif self._is_copied(x):
                copies[x] = body.copy_of(value, inputs)
            else:
                copies[x] = body.slot(value.shape, value.dtype)
        return body, copies

    def _is_copied(self, x: int) -> bool:
        op = self.graph[x].op
        return isinstance(op, (Reindex, ir.Literal)) or (
            x in self._varying and not isinstance(op, ir.Slot)
        )

    def _loop(self, nexts: dict[int, int], outputs: list[int]) -> dict[int, int]:
        """Add the loop, and note the arrays that it stacks. Return the last value of each carry."""
        graph = self.graph
        body, copies = self._body([*nexts, *nexts.values(), *outputs])
        slots = [x for x in copies if not self._is_copied(x)]
        rows = [x for x in slots if x in self._rows]
        fixed = [x for x in slots if x not in self._rows and x not in nexts]

        # A large carry that is stacked anyway moves from one row of that stack to the next.
        large = [slot for slot, x in nexts.items() if graph[x].nbytes > IN_REGISTERS]
        kept = [slot for slot in large if slot in outputs or nexts[slot] in outputs]
        outputs = [x for x in outputs if all(x not in (slot, nexts[slot]) for slot in kept)]
        ends = [copies[x] for x in (*nexts.values(), *outputs)]
        ends, carries = split_into_pieces(body, ends, in_a_loop=True), []
        for (slot, x), end in zip(nexts.items(), ends):
            is_in_pieces = end != copies[x] and isinstance(body[end].op, ir.Assemble)
            count = self.length + 1 if slot in kept else 2 * is_in_pieces
            carries.append(ir.Carry(copies[slot], body.stored(end, apart=True), count))
        stacked = tuple(_output(body, x) for x in ends[len(nexts) :])
        inputs = (
            tuple(ir.Row(copies[x], *self._rows[x][1:]) for x in rows),
            tuple(map(copies.__getitem__, fixed)),
        )
        loop = ir.Loop(self.length, self.reverse, tuple(body), tuple(carries), *inputs, stacked)

        given = [
            *map(self._firsts.__getitem__, nexts),
            *[graph.stored(self._rows[x][0]) for x in rows],
            *fixed,
        ]
        node = graph.add(loop, (), bool, *given)
        results = [
            graph.add(ir.LoopResult(i), *kind, node) for i, kind in enumerate(loop.result_types())
        ]
        self._all |= dict(zip(outputs, results[len(nexts) :]))
        finals = dict(zip(nexts, results))
        for slot in kept:
            self._all[nexts[slot]] = self._slice(finals[slot], 1, int(not self.reverse))
            self._all[slot] = self._slice(finals[slot], 1, int(self.reverse))
        for slot, (_, _, count) in zip(nexts, carries):
            if count:
                last, shape = (
                    (None, 0, 0 if self.reverse else self.length % count),
                    graph[slot].shape,
                )
                finals[slot] = graph.view(finals[slot], shape, (last, *whole(shape)))
        return finals


def _output(body: Graph, x: int) -> int:
    """Return a value to stack. A small one is copied, so that its users find it in registers."""
    value = body[x]
    if value.nbytes <= IN_REGISTERS:
        return body.add(Map("copy"), value.shape, value.dtype, x)
    return body.stored(x, apart=True)
