"""Making one loop from a run of similar passes. What differs between them becomes its inputs.

Think of the run as a table with a row for each pass. A *column* is one op, in all the passes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from minigrad.autodiff import Array, Node, Tensor, node_of
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.loops.bodies import BodyTrace, hashable, repeat
from minigrad.compiler.loops.op import Bundle, RecordedLoop
from minigrad.compiler.loops.periods import (
    NUMBERS,
    Operand,
    Periods,
    Run,
    is_index,
    is_uniform,
    may_vary,
)
from minigrad.ops.shapes.indexing import gather_op, getitem_op, is_basic, positions_of, put_op

_LONGEST_LAG = 3  # A value from further back is not carried along, but looked up.
Single = Callable[[Node, Array], Array]
Stack = Callable[[Sequence[Node | None], Sequence[Array]], Array]


def rows_of(x: Array, rows: np.ndarray) -> Array:
    """Return `x[rows]`, as a slice if they are evenly spaced."""
    first, step = int(rows[0]), int(rows[1] - rows[0]) if len(rows) > 1 else 1
    if not step or (np.diff(rows) != step).any():
        return getitem_op(x, (rows,))
    stop = first + step * len(rows)
    return getitem_op(x, (slice(first, stop if stop >= 0 else None, step),))


class RolledRun:
    """Records the loop for a run.

    Args:
        periods: Holds the nodes.
        run: Which of them.
        single: Gives the tensor for a node from before the run.
        stack: Gives many such nodes as one array.

    Attributes:
        loop: The result.
        positions: The position of each column in the loop's body.
    """

    def __init__(self, periods: Periods, run: Run, single: Single, stack: Stack) -> None:
        self.run, self._single, self._stack = run, single, stack
        self._nodes = periods.nodes[run.start : run.start + run.period]
        self._trace = trace = BodyTrace()
        self._values: list[Tensor] = []
        self._inputs: dict[Hashable, Tensor] = {}
        self._carried: dict[Node, int] = {}  # The carries that take the value of a column.
        self._histories: dict[int, list[Tensor]] = {}
        operands = [periods.operands(run, column) for column in range(run.period)]
        try:
            trace.follow(self._one_pass, operands)
        finally:
            trace.leave()
        traced = trace.body(self._values)
        self.loop, self.positions = RecordedLoop.of(traced, run.passes), traced.exposed

    def _one_pass(self, operands: list[list[Operand]]) -> None:
        trace, run = self._trace, self.run
        looked_up = {
            column
            for each in operands
            for x in each
            if (column := self._lag(x)[0]) is not None and self._lag(x)[1] is None
        }
        for column in sorted(looked_up):
            value = self._nodes[column].value
            empty = np.broadcast_to(np.zeros((), value.dtype), (run.passes * value.size,))
            self._histories[column] = [trace.take(trace.carries, empty, empty)] * 2
        for column, (node, given) in enumerate(zip(self._nodes, operands)):
            result = self._step(node, given)
            if (result.shape, result.dtype) != (node.value.shape, node.value.dtype):
                raise Uncompilable("a table would change the type of a result")
            self._values.append(result)
            if history := self._histories.get(column):
                places = self._places(np.arange(run.passes), result)
                history[1] = trace.nexts[node_of(history[0])] = put_op(result, history[0], places)
        trace.nexts |= {carry: self._values[column] for carry, column in self._carried.items()}

    def _step(self, node: Node, given: list[Operand]) -> Tensor:
        if not is_index(node.op, len(given) - 1):
            return repeat(node, [self._operand(node, i, each) for i, each in enumerate(given)])
        x, *value = [self._operand(node, i, each) for i, each in enumerate(given[:-1])]
        indices = given[-1].values
        varies = (value[0] if value else node.value).size and _varies(indices)
        if not value and node_of(x) in self._trace.fixed:  # An outer loop may vary the index too.
            whole = self._trace.fixed[node_of(x)]
            if varies:
                result = self._row(_picked(whole, indices), node.value)
            else:
                result = self._fixed(getitem_op(whole, indices[0]), node.value)
        elif varies:
            grid, flat = positions_of(x.shape, ...), x.reshape(-1)
            places = self._table(np.array([grid[index] for index in indices]))
            result = (
                put_op(value[0], flat, places).reshape(x.shape)
                if value
                else gather_op(flat, places)
            )
        else:
            return repeat(node, [x, *value, indices[0]])
        return result if node.requires_grad else result.detach()

    def _operand(self, user: Node, position: int, operand: Operand) -> Array:
        nodes, values, _ = operand
        if nodes[0] is None:
            return self._constant(user, position, values)
        column, lag = self._lag(operand)
        if column is None:
            if is_uniform(nodes) and is_uniform(values):
                key: Hashable = nodes[0], id(values[0])
                if key not in self._inputs:
                    self._inputs[key] = self._fixed(self._single(nodes[0], values[0]), values[0])
                return self._inputs[key]
            if (key := (*nodes, *map(id, values))) not in self._inputs:
                self._inputs[key] = self._row(self._stack(nodes, values), values[0])
            return self._inputs[key]
        if lag == 0:
            return self._values[column]
        if isinstance(values[0], Bundle):
            raise Uncompilable("a loop is used in a later pass")
        return (
            self._looked_up(column, operand)
            if lag is None
            else self._carry(column, nodes[:lag], values[:lag])
        )

    def _lag(self, operand: Operand) -> tuple[int | None, int | None]:
        """Return the column that an argument reads, and how many passes back, if that is fixed."""
        run, sources = self.run, operand.sources
        inside = np.flatnonzero(sources >= run.start)
        if not len(inside):
            return None, None
        rows, columns = np.divmod(sources[inside] - run.start, run.period)
        lag = run.passes - len(inside)
        is_regular = lag <= _LONGEST_LAG and (inside - rows == lag).all()
        return int(columns[0]), lag if is_regular else None

    def _carry(self, column: int, nodes: Sequence[Node | None], values: Sequence[Array]) -> Tensor:
        """Return a column's value of some passes ago. In the first passes it is these."""
        trace, key = self._trace, (column, *nodes, *map(id, values))
        if key not in self._inputs:
            first = self._single(nodes[0], values[0])  # type: ignore[arg-type]
            self._inputs[key] = carry = trace.take(trace.carries, first, values[0])
            if nodes[1:]:
                trace.nexts[node_of(carry)] = self._carry(column, nodes[1:], values[1:])
            else:
                self._carried[node_of(carry)] = column
        return self._inputs[key]

    def _looked_up(self, column: int, operand: Operand) -> Tensor:
        """Read a value of any earlier pass from an array that has a row for each."""
        run, (nodes, values, sources) = self.run, operand
        inside = sources >= run.start
        rows = np.where(inside, (sources - run.start) // run.period, 0)
        result = gather_op(self._histories[column][1], self._places(rows, values[0]))
        if inside.all():
            return result
        early = np.flatnonzero(~inside).tolist()
        others = self._stack([nodes[i] for i in early], [values[i] for i in early])
        others = self._fixed(others.reshape(-1), np.tile(np.ravel(values[0]), len(early)))
        other = gather_op(others, self._places(np.maximum(np.cumsum(~inside) - 1, 0), values[0]))
        return np.where(self._table(inside), result, other)  # type: ignore[return-value]

    def _places(self, rows: np.ndarray, like: Array) -> Tensor:
        first = self._table(rows * like.size)
        return first + positions_of(like.shape, ...) if like.ndim else first

    def _constant(self, user: Node, position: int, values: Sequence[Array]) -> Array:
        """Make a constant an input. Even if it stays the same, an outer loop may change it."""
        first = values[0]
        if not may_vary(user.op, position, len(user.args), first):
            return first
        if type(first) in NUMBERS:
            if user.op.name == "power" and position and len(set(values)) == 1:
                return first  # Its rules look at the exponent.
            arrays = [x for x in user.args[: user.op.arrays] if type(x) not in NUMBERS]
            if len(set(map(type, values))) > 1 and np.result_type(*arrays).kind in "iub":
                raise Uncompilable("one table cannot hold both whole numbers and fractions exactly")
            table = np.array(
                values, np.result_type(*arrays, *[kind(0) for kind in set(map(type, values))])
            )
        elif is_uniform(values):
            return self._fixed(first, first)
        else:
            table = np.array(values)
        if table[1:].tobytes() == table[:-1].tobytes():
            return self._fixed(table[0], table[0])
        return self._table(table)

    def _fixed(self, given: Array, example: Array) -> Tensor:
        return self._trace.take(self._trace.fixed, given, example)

    def _row(self, given: Array, example: Array) -> Tensor:
        return self._trace.take(self._trace.rows, given, example)

    def _table(self, table: np.ndarray) -> Tensor:
        return self._row(table, table[0])


def _varies(indices: Sequence[tuple[object, ...]]) -> bool:
    if all(map(is_basic, indices[:1])):
        return indices.count(indices[0]) < len(indices)
    return len(set(map(hashable, indices))) > 1


def _picked(x: Array, indices: Sequence[tuple[Array, ...]]) -> Array:
    """Return `np.stack([x[index] for index in indices])`, as a view where that can be."""
    first = indices[0]
    if is_basic(first) and None not in first and ... not in first:
        moving = [i for i, parts in enumerate(zip(*indices)) if parts.count(parts[0]) < len(parts)]
        if len(moving) == 1 and type(first[axis := moving[0]]) is int:
            rows = np.array([index[axis] for index in indices]) % x.shape[axis]
            others = (slice(None), *first[:axis], *first[axis + 1 :])
            return rows_of(getitem_op(np.moveaxis(x, axis, 0), others), rows)
    grid = positions_of(x.shape, ...)
    table = np.array([grid[index] for index in indices])
    return rows_of(x.reshape(-1), table.ravel()).reshape(table.shape)
