"""Finding the stretches of a trace in which the same ops come again and again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count, repeat
from operator import attrgetter, is_
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Array, Node, Op
from minigrad.compiler.loops.bodies import hashable
from minigrad.compiler.loops.op import LoopOp
from minigrad.ops.registry import OPS
from minigrad.ops.shapes.indexing import getitem_op, is_basic, set_op

FEWEST_PASSES = 4
_MOST_PERIODS = 40  # How many of the commonest distances between equal ops are tried.
_MOST_MERGED = 16  # Passes that differ in turn are merged into one, up to this many.
_FEW = 8  # Operands that take turns, such as the weights of two layers.
_kind = attrgetter("op", "value.shape", "value.dtype", "requires_grad")
_type = attrgetter("shape", "dtype")
NUMBERS = frozenset({int, float, complex})


class Run(NamedTuple):
    """`passes` times `period` nodes, from a position on. Those of one op make a column."""

    start: int
    period: int
    passes: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.passes

    def column(self, number: int) -> slice:
        return slice(self.start + number, self.stop, self.period)


class Operand(NamedTuple):
    """One argument of a column: in each pass its node, its value, and that node's position."""

    nodes: Sequence[Node | None]
    values: Sequence[Array]
    sources: np.ndarray


def numbered(items: Iterable[Hashable]) -> np.ndarray:
    """Give equal items equal numbers."""
    return np.fromiter(map(dict[Hashable, int]().setdefault, items, count()), np.int64)


def is_uniform(items: Sequence[object]) -> bool:
    """Tell whether all items are one object."""
    return all(map(is_, items, repeat(items[0])))


def may_vary(op: Op, position: int, arity: int, value: object) -> bool:
    """Tell whether a constant argument can come from a table, with a row for each pass."""
    if position >= (arity - 1 if op.variadic else op.arrays):
        return False
    if type(value) in NUMBERS:
        return op.kind == "elementwise" and op is OPS.get(op.name)
    return isinstance(value, (np.ndarray, np.generic))


def is_index(op: Op, position: int) -> bool:
    """Tell whether an argument is the index of a read or a write."""
    return op in (getitem_op, set_op) and position == op.arrays


class Periods:
    """Finds the runs among some nodes, the innermost ones only.

    Args:
        nodes: In the order of the trace.
        smallest: The fewest nodes that are worth a loop.
    """

    def __init__(self, nodes: list[Node], smallest: int) -> None:
        self.nodes, self.smallest = nodes, smallest
        self.positions: dict[Node | None, int] = dict(zip(nodes, count()))
        self._operands: dict[tuple[Run, int], list[Operand]] = {}
        shapes = numbered(map(tuple, map(map, repeat(type), map(attrgetter("inputs"), nodes))))
        self._kinds = numbered(map(_kind, nodes)) * len(nodes) + shapes

    def operands(self, run: Run, column: int) -> list[Operand]:
        """Return the arguments of a column."""
        if (run, column) not in self._operands:
            self._operands[run, column] = self._read(self.nodes[run.column(column)])
        return self._operands[run, column]

    def _read(self, nodes: list[Node]) -> list[Operand]:
        parents, values = (zip(*map(attrgetter(name), nodes)) for name in ("inputs", "args"))
        return [
            Operand(x, value, np.fromiter(map(self.positions.get, x, repeat(-1)), np.int64, len(x)))
            for x, value in zip(parents, values)
        ]

    def runs(self, accepts: Callable[[Run], bool]) -> list[Run]:
        """Return runs that do not overlap, in order. Short periods have the first choice."""
        found, taken = [], np.zeros(len(self.nodes), bool)
        for period in self._periods():
            repeats = (self._kinds[period:] == self._kinds[:-period]) & ~taken[period:]
            edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
            edges[:, 1] += period
            for start, stop in edges[np.diff(edges)[:, 0] >= self._least(period)].tolist():
                if not taken[start:stop].any():
                    for run in filter(accepts, self._uniform_runs(start, stop, period)):
                        found.append(run)
                        taken[run.start : run.stop] = True
        return sorted(found)

    def _least(self, period: int) -> int:
        return max(self.smallest, FEWEST_PASSES * period)

    def _periods(self) -> list[int]:
        """List the commonest distances from a window of ops to the next one like it."""
        hashes, counts = self._kinds, Counter[int]()
        for width in (1, 2, 4, 8, 16, 32, 64, 128):
            hashes = hashes[:-width] * (1_000_003 + 2 * width) + (
                hashes[width:] ^ hashes[width:] >> 7
            )
            if width in (2, 16, 128):
                order = np.argsort(hashes, kind="stable")
                distances = np.diff(order)[np.diff(hashes[order]) == 0]
                found = np.unique(
                    distances[FEWEST_PASSES * distances <= len(self.nodes)], return_counts=True
                )
                counts.update(dict(zip(*[x.tolist() for x in found])))
        return sorted(period for period, n in counts.most_common(_MOST_PERIODS) if n >= 3)

    def _rotated(self, start: int, stop: int, period: int) -> Run:
        """Begin the passes where the least is carried from one to the next."""
        middle, last_use = start + (stop - start) // period // 2 * period, dict[int, int]()
        for user in range(middle, middle + period):
            for source in map(self.positions.get, self.nodes[user].inputs):
                if source is not None and source >= max(start, user - period):
                    column = (source - start) % period
                    last_use[column] = max(last_use.get(column, 0), column + user - source)
        carried = np.zeros(2 * period + 1)
        for column, end in last_use.items():
            node = self.nodes[start + column]
            carried[[column + 1, end + 1]] += np.array([1, -1]) * (
                1e15 if isinstance(node.op, LoopOp) else node.value.size + 8
            )
        costs = carried.cumsum()[:-1].reshape(2, period).sum(0)
        # Of equal choices, one at which the last pass ends with the stretch leaves least over.
        end = (stop - start) % period
        start += end if costs[end] == costs.min() else int(costs.argmin())
        return Run(start, period, (stop - start) // period)

    def _uniform_runs(self, start: int, stop: int, period: int, merges: bool = True) -> list[Run]:
        """Split a stretch wherever a pass differs from the one before in more than numbers."""
        run = self._rotated(start, stop, period)
        if run.passes < 2:
            return []
        labels, turns = [np.zeros(run.passes, np.int64)], []
        for column in range(period):
            node = self.nodes[run.start + column]
            for i, operand in enumerate(self.operands(run, column)):
                labels += _labels(run, node, i, operand)
                turns += _turns(run, operand)
        passes = numbered(zip(*[x.tolist() for x in labels + turns]))
        if merges and np.mean(passes[1:] != passes[:-1]) > 1 / _MOST_MERGED:
            for n in range(2, min(_MOST_MERGED, run.passes // FEWEST_PASSES) + 1):
                if np.mean(passes[n:] != passes[:-n]) < 0.5 / _MOST_MERGED:
                    return self._uniform_runs(run.start, stop, n * period, merges=False)
            passes = numbered(zip(*[x.tolist() for x in labels]))
        cuts = [0, *(np.flatnonzero(np.diff(passes)) + 1).tolist(), run.passes]
        runs = [Run(run.start + a * period, period, b - a) for a, b in zip(cuts, cuts[1:])]
        return [each for each in runs if each.stop - each.start >= self._least(period)]


def _labels(run: Run, node: Node, position: int, operand: Operand) -> Iterator[np.ndarray]:
    """Yield numbers that are equal for the passes that can share this argument's code."""
    nodes, values, sources = operand
    if nodes[0] is not None:
        inside = np.flatnonzero(sources >= run.start)
        if len(inside):  # Each pass that reads from before the run is taken to be like the next.
            like = inside[np.minimum(np.searchsorted(inside, range(run.passes)), len(inside) - 1)]
            if np.ptp(columns := sources[like] % run.period):
                yield columns
            if sources[-1] == sources[run.passes // 2] >= run.start:  # One value serves the rest.
                yield np.arange(run.passes) > (sources[-1] - run.start) // run.period
        if len(inside) < run.passes and len(set(map(_type, values))) > 1:
            yield numbered(map(_type, values))
    elif is_uniform(values):
        return
    elif is_index(node.op, position):
        forms = numbered(map(tuple, map(map, repeat(type), values)))
        yield (
            forms
            if is_basic(values[0]) and not forms.any()
            else numbered(map(_form_of_index, values))
        )
    elif not may_vary(node.op, position, len(node.args), values[0]):
        yield numbered(map(hashable, values))
    elif not NUMBERS.issuperset(map(type, values)):
        yield numbered(
            _type(x)
            if isinstance(x, (np.ndarray, np.generic))
            else type(x) in NUMBERS or hashable(x)
            for x in values
        )


def _form_of_index(index: tuple[object, ...]) -> Hashable:
    if is_basic(index):
        return tuple(map(type, index))
    return *map(type, index), *[x.shape for x in index if isinstance(x, np.ndarray)]


def _turns(run: Run, operand: Operand) -> list[np.ndarray]:
    """Number the arrays of an argument, if they are a few from before the run that take turns."""
    if operand.sources.max() >= run.start or not np.ndim(getattr(operand.values[0], "real", 0)):
        return []
    few = 1 < len(set(map(id, operand.values))) <= min(_FEW, run.passes // FEWEST_PASSES)
    return [numbered(map(id, operand.values))] if few else []
