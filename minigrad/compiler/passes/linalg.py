"""The lowering rules of `solve`, `inv`, `det` and `cholesky`: one elimination, for small matrices.

A matrix that is nearly singular, or not finite, is left to NumPy, which alone knows if it raises.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from minigrad.autodiff import Node
from minigrad.compiler.errors import Failure
from minigrad.compiler.ir.values import Assemble, Eliminate, Graph, whole

if TYPE_CHECKING:
    from minigrad.compiler.passes.lowering import Lowering

_DOUBLE = np.dtype(np.float64)  # As in NumPy, whatever the type of the matrix.
_MOST_ROWS, _MOST_COLUMNS = 16, 32  # Beyond that, LAPACK is faster in spite of the call.
_TINY = 1e-290
_SMALLEST_PIVOT = 1e-11  # Of the largest entry in its column.


class _Elimination:
    """The matrices [a | b] after elimination.

    Attributes:
        pivots: Their diagonals, as rows.
    """

    def __init__(self, lowering: Lowering, a: int, b: int | None, pivoting: bool = True) -> None:
        self.graph = graph = lowering.graph
        both, n = a, graph[a].shape[-1]
        if b is not None:
            self._b = (
                np.broadcast_shapes(graph[a].shape[:-2], graph[b].shape[:-2]) + graph[b].shape[-2:]
            )
            shape = (*self._b[:-1], n + self._b[-1])
            self._right = (*whole(shape)[:-1], (len(shape) - 1, 1, n))
            parts = graph.broadcast(a, (*shape[:-1], n)), graph.broadcast(b, self._b)
            both = graph.add(
                Assemble(((whole(shape), False), (self._right, False))), shape, _DOUBLE, *parts
            )
        shape = graph[both].shape
        self.matrix, last = graph.add(Eliminate(pivoting), shape, _DOUBLE, both), len(shape) - 1
        self.pivots = graph.view(
            self.matrix, (*shape[:-2], 1, n), (*whole(shape)[:-2], (last, 1, 0), (last, 1, 0))
        )
        size = graph.map("absolute", _DOUBLE, self.pivots) if pivoting else self.pivots
        largest = graph.reduce(
            "maximum", graph.map("absolute", _DOUBLE, a), [len(graph[a].shape) - 2]
        )
        least = graph.map("multiply", _DOUBLE, largest, graph.literal(_SMALLEST_PIVOT, _DOUBLE))
        least = graph.map("add", _DOUBLE, least, graph.literal(_TINY, _DOUBLE))
        is_small = graph.map("logical_not", bool, graph.map("greater", bool, size, least))
        lowering.fail_if(is_small, Failure.MATRIX)

    def solution(self) -> int:
        right = self.graph.view(self.matrix, self._b, self._right)
        return self.graph.map("divide", _DOUBLE, right, _transposed(self.graph, self.pivots))

    def reduced(self, function: str, x: int) -> int:
        return self.graph.reduce(function, x, [len(self.graph[x].shape) - 1])


def _transposed(graph: Graph, x: int) -> int:
    rank = len(graph[x].shape)
    return graph.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def _with_inverse(lowering: Lowering, a: int) -> _Elimination:
    return _Elimination(lowering, a, lowering.constant(np.eye(lowering.graph[a].shape[-1])))


def _determinant(lowering: Lowering, found: _Elimination) -> int:
    """A product that might leave the range midway is left to NumPy too, which adds logarithms."""
    graph, size = lowering.graph, lowering.graph.map("absolute", _DOUBLE, found.pivots)
    most = 1 / _TINY ** (1 / graph[size].shape[-1])
    for comparison, limit in (("greater", most), ("less", 1 / most)):
        lowering.fail_if(
            graph.map(comparison, bool, size, graph.literal(limit, _DOUBLE)), Failure.MATRIX
        )
    return found.reduced("multiply", found.pivots)


def _cofactors(lowering: Lowering, a: int) -> int:
    found, graph = _with_inverse(lowering, a), lowering.graph
    return graph.map(
        "multiply", _DOUBLE, _determinant(lowering, found), _transposed(graph, found.solution())
    )


def _slogdet(lowering: Lowering, a: int) -> int:
    found, graph = _Elimination(lowering, a, None), lowering.graph
    sign = found.reduced("multiply", graph.map("sign", _DOUBLE, found.pivots))
    size = found.reduced(
        "add", graph.map("log", _DOUBLE, graph.map("absolute", _DOUBLE, found.pivots))
    )
    return graph.map("where", _DOUBLE, lowering.constant(np.array([True, False])), sign, size)


def _cholesky(lowering: Lowering, a: int) -> int:
    """With no pivoting, elimination leaves D Lᵀ, for a = L D Lᵀ. The lower triangle is read."""
    graph, lower = (
        lowering.graph,
        lowering.constant(np.tri(lowering.graph[a].shape[-1], dtype=bool)),
    )
    found = _Elimination(
        lowering, graph.map("where", _DOUBLE, lower, a, _transposed(graph, a)), None, False
    )
    return graph.map(
        "divide",
        _DOUBLE,
        _transposed(graph, found.matrix),
        graph.map("sqrt", _DOUBLE, found.pivots),
    )


def _rule(function: Callable[..., int], count: int = 1) -> Callable[[Lowering, Node], int | None]:
    def lower(lowering: Lowering, node: Node) -> int | None:
        rows, columns = node.args[0].shape[-1], sum(x.shape[-1] for x in node.args[:count])
        if rows > _MOST_ROWS or columns > _MOST_COLUMNS or Failure.MATRIX in lowering.avoids:
            return None
        result = function(lowering, *lowering.operands(node, count, _DOUBLE))
        return lowering.graph.reshape(
            lowering.graph.cast(result, node.value.dtype), node.value.shape
        )

    return lower


RULES = {
    **dict.fromkeys(
        ["inv", "inverse_or_nan"], _rule(lambda low, a: _with_inverse(low, a).solution())
    ),
    "solve": _rule(lambda low, a, b: _Elimination(low, a, b).solution(), 2),
    "det": _rule(lambda low, a: _determinant(low, _Elimination(low, a, None))),
    "cofactors": _rule(_cofactors),
    "slogdet": _rule(_slogdet),
    "cholesky": _rule(_cholesky),
}
