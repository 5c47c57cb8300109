"""Computing with a shifted, padded or joined array piece by piece, so that it is never built.

`np.roll(u, 1) + u` becomes one sum for the first entry and one for the rest, and the overlapping
slices in a stencil's gradient become one pass over each box that the same slices cover.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product

from minigrad.autodiff import Shape
from minigrad.compiler.ir import values as ir
from minigrad.compiler.ir.values import Assemble, Graph, Index, Map, Reduce, Reindex, compose, whole

_SMALLEST_IN_A_LOOP = 256  # Entries. A smaller array is quicker to build than to read in pieces.
_SMALLEST = 4096  # Outside a loop, a smaller array is not worth the extra code.
_MOST_STEPS = 600  # The limit on the number of boxes times the values in each.


def split_into_pieces(graph: Graph, roots: Sequence[int], in_a_loop: bool = False) -> list[int]:
    """Return values that equal `roots`. They are added to the graph."""
    needed = sorted(ir.ancestors(graph, roots, {}))
    smallest = _SMALLEST_IN_A_LOOP if in_a_loop else _SMALLEST
    if not any(isinstance(graph[x].op, Assemble) and graph[x].size >= smallest for x in needed):
        return list(roots)
    uses = Counter(roots)
    for x in reversed(needed):
        for i in graph[x].inputs:
            uses[i] += uses[x] if isinstance(graph[x].op, Reindex) else 1
    splitter = _Splitter(graph, uses, smallest)
    return list(map(splitter.rewritten(needed).__getitem__, roots))


class _Splitter:
    def __init__(self, graph: Graph, uses: Counter[int], smallest: int) -> None:
        self.graph, self.uses, self.smallest = graph, uses, smallest
        self.new: dict[int, int] = {}

    def rewritten(self, needed: list[int]) -> dict[int, int]:
        """Return the new form of each value. One that is merged into a later one goes unused."""
        graph, plans, taken = self.graph, {}, set[int]()
        for x in reversed(needed):
            if (x not in taken or self.uses[x] > 1) and (plan := self._plan(x)):
                plans[x] = plan
                taken |= plan[2]
        for x in needed:
            inputs = [self.new[i] for i in graph[x].inputs]
            if x in plans:
                self.new[x] = self._pieces(x, *plans[x])
            else:
                self.new[x] = (
                    x if inputs == list(graph[x].inputs) else graph.copy_of(graph[x], inputs)
                )
        return self.new

    def _plan(self, x: int) -> tuple[int, list[list[int]], set[int]] | None:
        """Return what to split, where to cut each axis, and the values that are taken in."""
        value = self.graph[x]
        is_total = isinstance(value.op, Reduce) and value.size == 1
        top = value.inputs[0] if is_total else x
        shape = self.graph[top].shape
        if math.prod(shape) < self.smallest or not (
            is_total or isinstance(value.op, (Map, Assemble))
        ):
            return None
        cuts, inside, saved = [{0, n} for n in shape], set(), 0
        queue = [(top, whole(shape))]
        for each, index in queue:
            each, index = self._beneath(each, index)
            op = self.graph[each].op
            if len(queue) > _MOST_STEPS or not self._can_take(each, index, shape, each == x):
                continue
            inside.add(each)
            if not isinstance(op, Assemble):
                queue += [(i, index) for i in self.graph[each].inputs]
                continue
            saved -= math.prod(shape) * (each == x)
            for i, (place, _) in zip(self.graph[each].inputs, op.parts):
                saved += self.graph[i].size
                for (axis, _, at), (start, stop) in zip(index, self._extent(i, place)):
                    if axis is not None:
                        cuts[axis].update(n - at for n in (start, stop) if 0 < n - at < shape[axis])
                queue.append((i, self._within(i, place, index)))
        boxes = math.prod(len(each) - 1 for each in cuts)
        if 2 * saved < math.prod(shape) or boxes * len(queue) > _MOST_STEPS:
            return None
        return top, list(map(sorted, cuts)), inside

    def _beneath(self, x: int, index: Index) -> tuple[int, Index]:
        """Look through a slice or a broadcast: return its source, and how `index` reads that."""
        if isinstance(op := self.graph[x].op, Reindex):
            return self.graph[x].inputs[0], compose(op.index, index)
        return x, index

    def _can_take(self, x: int, index: Index, shape: Shape, is_top: bool) -> bool:
        """Tell whether `x` can be computed where it is read, with no entry computed twice."""
        graph, op = self.graph, self.graph[x].op
        if not isinstance(op, (Map, Assemble)) or not _is_slice(index, shape):
            return False
        if isinstance(op, Map):
            return is_top or self.uses[x] == 1
        if not all(
            _is_slice(place, graph[i].shape) for i, (place, _) in zip(graph[x].inputs, op.parts)
        ):
            return False
        only_moves = not any(
            added or isinstance(graph[graph.source(i)].op, Map) and self.uses[graph.source(i)] == 1
            for i, (_, added) in zip(graph[x].inputs, op.parts)
        )
        return is_top or self.uses[x] == 1 or only_moves

    def _extent(self, part: int, place: Index) -> list[tuple[int, int]]:
        shape = self.graph[part].shape
        return [(at, at + (1 if axis is None else shape[axis])) for axis, _, at in place]

    def _within(self, part: int, place: Index, index: Index) -> Index:
        """Turn an index into a whole into one into the part that lies at `place` in it."""
        found: list[tuple[int | None, int, int]] = [ir.FIXED] * len(self.graph[part].shape)
        for (axis, _, start), (reader, step, at) in zip(place, index):
            if axis is not None:
                found[axis] = reader, step, at - start
        return tuple(found)

    def _pieces(self, x: int, top: int, cuts: list[list[int]], inside: set[int]) -> int:
        graph, value, pieces, places = self.graph, self.graph[x], [], []
        for box in product(*map(pairwise, cuts)):
            shape = tuple(stop - start for start, stop in box)
            places.append(compose(tuple((i, 1, at) for i, (at, _) in enumerate(box)), whole(shape)))
            pieces.append(self._read(top, places[-1], shape, inside))
        if not isinstance(op := value.op, Reduce):
            return graph.add(
                Assemble(tuple((at, False) for at in places)), value.shape, value.dtype, *pieces
            )
        total, *others = (graph.reduce(op.function, piece, op.axes) for piece in pieces)
        for other in others:
            total = graph.map(op.function, value.dtype, total, other)
        return total

    def _read(self, x: int, index: Index, shape: Shape, inside: set[int]) -> int:
        """Return a box of `x`, which no edge of a part crosses."""
        graph, (x, index) = self.graph, self._beneath(x, index)
        value = graph[x]
        if isinstance(value.op, Map) and x in inside:
            inputs = [self._read(i, index, shape, inside) for i in value.inputs]
            return (
                inputs[0]
                if value.op.function == "copy"
                else graph.map(value.op.function, value.dtype, *inputs)
            )
        if not (isinstance(value.op, Assemble) and x in inside and self._is_whole(x, index, shape)):
            return graph.view(self.new[x], shape, index)
        result = zero = graph.literal(0, value.dtype, shape)
        for i, (place, added) in zip(value.inputs, value.op.parts):
            if all(
                start <= at < stop
                for (_, _, at), (start, stop) in zip(index, self._extent(i, place))
            ):
                piece = self._read(i, self._within(i, place, index), shape, inside)
                result = (
                    graph.map("add", value.dtype, result, piece)
                    if added and result != zero
                    else piece
                )
        return result

    def _is_whole(self, x: int, index: Index, shape: Shape) -> bool:
        """Tell whether each part holds all of a box or none of it, along every axis."""
        op = self.graph[x].op
        assert isinstance(op, Assemble)
        return _is_slice(index, shape) and not any(
            axis is not None and at < edge < at + shape[axis]
            for i, (place, _) in zip(self.graph[x].inputs, op.parts)
            for (axis, _, at), extent in zip(index, self._extent(i, place))
            for edge in extent
        )


def _is_slice(index: Index, shape: Shape) -> bool:
    """Tell whether an index reads neighboring entries, each once."""
    moving = sorted((axis, step) for axis, step, _ in index if axis is not None and shape[axis] > 1)
    return moving == [(axis, 1) for axis, n in enumerate(shape) if n > 1]
