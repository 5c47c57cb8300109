"""Turning the repeated ops of a Python `for` back into a loop.

A *run* is a stretch of a trace that repeats (see `periods`). Its nodes stay as they are, since
tensors still point at them. But whatever uses one of them is made to use a *twin* instead: a node
with the same value that is taken from the loop. So no sweep and no program reaches the run again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse, groupby, islice, takewhile
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Array, Node, Tensor, current_mode, is_traced, node_of, switch
from minigrad.autodiff.interpreters import Trace
from minigrad.autodiff.op import identity, operand, overwrite
from minigrad.autodiff.writes.writelog import Shadow
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.loops.bodies import repeat
from minigrad.compiler.loops.op import Bundle, RecordedLoop, part_op
from minigrad.compiler.loops.periods import Periods, Run, is_uniform
from minigrad.compiler.loops.runs import RolledRun, rows_of
from minigrad.engine.graph import next_number
from minigrad.ops.shapes.indexing import getitem_op, positions_of, scatter_add_op, scatter_op
from minigrad.ops.shapes.reshaping import concatenate_op, reshape_op

_SMALLEST = 200  # A run of fewer nodes compiles quickly enough unrolled.
_SMALLEST_BESIDE = 16  # Beside another loop, even a short run would split that loop's arrays up.
_WORTH_COPYING = 3_000  # Only a run this long is worth stacking separate tensors, such as weights.
_MANY = 8  # A concatenation of more inputs than this takes them from a loop in bulk.
_DEEPEST = 6  # Loops within loops.


class _Rolled:
    """The loop that some nodes have become."""

    def __init__(self, rolled: RolledRun, positions: dict[Node | None, int]) -> None:
        self.run, self.columns, self.positions = rolled.run, rolled.positions, positions
        self.loop: RecordedLoop = rolled.loop


class _Place(NamedTuple):
    rolled: _Rolled
    position: int
    row: int


class Roller:
    """Rolls up the runs of one trace.

    Attributes:
        moved: The nodes that a loop has taken the place of.
    """

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.moved: dict[Node, _Rolled] = {}
        self._views: dict[Node, _Place] = {}  # Moved nodes that are only reshapes of such.
        self._bypassed: set[Node] = set()
        self._twins: dict[Node, Node] = {}
        self._parts: dict[_Rolled, dict[tuple[int, bool], Node]] = defaultdict(dict)
        self._since: float = 0
        self._live: list[Node] = []
        self._fresh: dict[Node, _Rolled] = {}

    def __contains__(self, node: object) -> bool:
        """Tell whether a backward sweep now bypasses a node, so that it gets no gradient."""
        is_filled = type(node) is Shadow or (isinstance(node, Node) and node.note("shadow"))
        return node in self.moved or node in self._bypassed or bool(is_filled and self.moved)

    def roll(self, roots: Sequence[Node], since: float, sweeps: bool) -> list[Node]:
        """Roll up the nodes from a number on, and return those that now stand for `roots`.

        Args:
            roots: The nodes that are about to be used.
            since: Older nodes are left as they are.
            sweeps: A sweep may follow, which has to find the variables and the updated weights.
        """
        nodes = [*takewhile(lambda node: node.number >= since, reversed(self.trace.nodes))][::-1]
        if len(nodes) < _SMALLEST and not self.moved:
            return list(roots)
        self._since, self._twins = since, {}
        self._parts.clear()
        with switch(grad=True):
            live = list(filterfalse(self.moved.__contains__, nodes))
            live = self._rebuilt(live, [], None) if self.moved else live
            for smallest in (_SMALLEST, _SMALLEST_BESIDE):
                for _ in range(_DEEPEST if smallest == _SMALLEST else 2 * bool(self.moved)):
                    periods = Periods(live, smallest)
                    if not (runs := periods.runs(partial(self._accepts, periods, sweeps))):
                        break
                    live = self._rebuilt(live, runs, periods)
            self._live, self._fresh = live, {}
            found = [self._twin(root) for root in roots]
        if self.moved:  # The new nodes were made last, but stand in the middle.
            traces = current_mode().traces
            for node in self._live:
                node.number = next_number()
                for trace in traces:
                    if trace.nodes.pop(node, False) is None:
                        trace.nodes[node] = None
        return found

    def _accepts(self, periods: Periods, sweeps: bool, run: Run) -> bool:
        firsts = periods.nodes[run.start : run.start + run.period]
        if all(node.op in (reshape_op, identity, getitem_op, part_op) for node in firsts):
            return False  # They compute nothing, and what uses them sees through them.
        for column, node in enumerate(firsts):
            if node.op is None or (sweeps and (node.op is overwrite or node.note("variable"))):
                return False
            if node.note("mapped") and node.note("mapped")[0]() in current_mode().traces:
                return False
            if run.stop - run.start < _WORTH_COPYING:
                for nodes, _, sources in periods.operands(run, column):
                    if sources.max() < run.start and not is_uniform(nodes):
                        own = {
                            x
                            for x in nodes
                            if x and x.op in (None, overwrite) or x and x.note("variable")
                        }
                        if len(own) > 2 and any(map(is_traced, own)):
                            return False
        return True

    def _rebuilt(self, nodes: list[Node], runs: list[Run], periods: Periods | None) -> list[Node]:
        """Return the nodes with a loop for each run, and the others pointed at the loops."""
        self._live, self._fresh, done = [], {}, 0
        for run in runs:
            assert periods is not None
            self._keep(nodes[done : run.start])
            done = run.start
            try:
                with self._noting():
                    rolled = _Rolled(
                        RolledRun(periods, run, self._single, self._stack), periods.positions
                    )
            except (Uncompilable, OverflowError, TypeError):  # Not all that repeats fits a table.
                continue
            self._fresh[node_of(rolled.loop.bundle)], done = rolled, run.stop
            self.moved |= dict.fromkeys(nodes[run.start : run.stop], rolled)
            for column in range(run.period):
                for node in (
                    nodes[run.column(column)] if nodes[run.start + column].op.raises else ()
                ):
                    node.annotate(covered=True)
        self._keep(nodes[done:])
        # A loop's parts follow it at once, so that an outer loop finds them in the same pass.
        live = []
        for node in self._live:
            parts = self._parts[self._fresh[node]] if node in self._fresh else {}
            live += [node, *[parts[key] for key in sorted(parts)]]
        return list(dict.fromkeys(live))

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """Add the nodes that are made in this block to the list of live nodes."""
        last, live, self._live = next(reversed(self.trace.nodes)), self._live, []
        try:
            yield
        finally:
            self._live = live
            live += [*takewhile(lambda node: node is not last, reversed(self.trace.nodes))][::-1]

    def _keep(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not self.moved.keys().isdisjoint(node.inputs):
                if node.op in (reshape_op, identity) and self._is_view(node):
                    self._views[node] = place = self._place(node.inputs[0])  # type: ignore[arg-type]
                    self.moved[node] = place.rolled
                    continue
                if node.op in (concatenate_op, scatter_op) and len(node.inputs) > _MANY:
                    with self._noting():
                        self._join_in_bulk(node)
                else:
                    node.inputs = [x and self._twin(x) for x in node.inputs]
            self._live.append(node)

    def _is_view(self, node: Node) -> bool:
        is_variable = node.note("variable") or node.note("mapped")
        return node.requires_grad == node.inputs[0].requires_grad and not is_variable

    def _place(self, node: Node) -> _Place:
        if node in self._views:
            return self._views[node]
        rolled = self.moved[node]
        row, column = divmod(rolled.positions[node] - rolled.run.start, rolled.run.period)
        return _Place(rolled, rolled.columns[column], row)

    def _part(self, rolled: _Rolled, position: int, stacked: bool) -> Tensor:
        if (position, stacked) not in (parts := self._parts[rolled]):
            bundle = node_of(rolled.loop.bundle)
            loop = (
                RecordedLoop(self._single(bundle, bundle.value))
                if bundle in self.moved
                else rolled.loop
            )
            parts[position, stacked] = node_of(loop.part(position, stacked))
        part = parts[position, stacked]
        return self._single(part, part.value)

    def _twin(self, node: Node) -> Node:
        """Return the node that stands for another. It has the very same value."""
        if node not in self.moved:
            return node
        if node not in self._twins:
            with self._noting():
                if isinstance(node.value, Bundle):  # Only its parts were stacked. It runs again.
                    twin = repeat(node, list(map(self._single, node.inputs, node.args)))
                else:
                    rolled, position, row = self._place(node)
                    is_last = row == rolled.run.passes - 1
                    twin = self._part(rolled, position, stacked=not is_last)
                    twin = identity(twin) if is_last else getitem_op(twin, (row,))
                    if twin.shape != node.value.shape:
                        twin = reshape_op(twin, node.value.shape)
            self._twins[node] = node_of(twin)
            node_of(twin).value, node_of(twin).notes = node.value, {"valued_as": [node]}
        return self._twin(self._twins[node])

    def _single(self, node: Node | None, value: Array) -> Array:
        return operand(node and self._twin(node), value)

    def _row_of(self, node: Node | None) -> tuple[object, int]:
        """Return the array that a node is a row of, and the row. For a constant it is `None`."""
        if node in self.moved:
            rolled, position, row = self._place(node)  # type: ignore[arg-type]
            return (rolled, position), row
        if node is None or not (node.requires_grad or is_traced(node)):
            return None, 0
        parent = node.inputs[0] if node.op in (reshape_op, identity, getitem_op) else None
        if (
            parent
            and parent.value is node.args[0]
            and node.number >= self._since
            and self._is_view(node)
        ):
            self._bypassed.add(node)
            if node.op is not getitem_op:
                return self._row_of(parent)
            if len(node.args[1]) == 1 and type(row := node.args[1][0]) is int:
                return parent, row % len(parent.value)
        return (node,), 0

    def _stack(self, nodes: Sequence[Node | None], values: Sequence[Array]) -> Array:
        """Return `np.stack` of some nodes, with all that are rows of one array taken at once."""
        groups: dict[object, list[tuple[int, int]]] = defaultdict(list)
        for i, (node, value) in enumerate(zip(nodes, values)):
            source, row = self._row_of(node) if not node or node.value is value else ((node, i), 0)
            groups[source].append((i, row))
        blocks = []
        for source, members in groups.items():
            order, rows = np.array(members).T
            if source is None:
                block = np.array([values[i] for i in order])
            elif isinstance(source, Node):
                block = rows_of(self._single(source, source.value), rows)
            elif isinstance(source[0], _Rolled) and len(rows) > 1:  # type: ignore[index]
                block = rows_of(self._part(*source, stacked=True), rows)  # type: ignore[misc]
            else:
                block = self._single(nodes[order[0]], values[order[0]])
                block = np.broadcast_to(block, (len(order), *block.shape))
            blocks.append(reshape_op(block, (len(order), *values[0].shape)))
        order = np.array([i for members in groups.values() for i, _ in members])
        return rows_of(concatenate_op(*blocks, 0) if blocks[1:] else blocks[0], np.argsort(order))

    def _join_in_bulk(self, node: Node) -> None:
        """Give a concatenation or a scatter of many nodes a few large inputs in their place."""
        *pairs, (_, setting) = zip(node.inputs, node.args)
        runs = groupby(pairs, lambda pair: (pair[1].shape, pair[1].dtype))
        blocks = [self._stack(*zip(*members)) for _, members in runs]
        if node.op is concatenate_op:
            blocks = [np.moveaxis(x, 0, setting) for x in blocks]
            shapes = [
                (
                    *x.shape[:setting],
                    x.shape[setting] * x.shape[setting + 1],
                    *x.shape[setting + 2 :],
                )
                for x in blocks
            ]
            result = concatenate_op(*map(reshape_op, blocks, shapes), setting)
        else:
            grid, indices = positions_of(setting[0], ...), iter(setting[1])
            tables = [np.array([grid[index] for index in islice(indices, len(x))]) for x in blocks]
            parts = [scatter_add_op(x, table, grid.size) for x, table in zip(blocks, tables)]
            result = reshape_op(sum(parts[1:], parts[0]), grid.shape)
        node.annotate(valued_as=node.note("valued_as", node.inputs))
        node.op, node.inputs, node.args = identity, [node_of(result)], [node_of(result).value]
