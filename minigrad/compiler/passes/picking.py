"""Reading and writing by position. Where whole rows are picked, only their starts are looked up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minigrad.compiler.ir.values import Gather, Map, Reindex, Scatter

if TYPE_CHECKING:
    from minigrad.compiler.passes.lowering import Lowering


def _terms(lowering: Lowering, x: int) -> list[int]:
    """Return values of the same shape that add up to `x`."""
    graph = lowering.graph
    value, total = graph[x], graph[graph.source(x)]
    # Only a sum whose two sides vary along different axes is worth taking apart.
    if total.op != Map("add") or graph.varying(total.inputs[0]) == graph.varying(total.inputs[1]):
        return [x]
    sides = (graph.view(i, value.shape, value.reads) for i in total.inputs)
    return [term for side in sides for term in _terms(lowering, side)]


def _table(lowering: Lowering, x: int) -> np.ndarray | None:
    """Return the entries of a constant, or of a broadcast or transpose of one."""
    value = lowering.graph[x]
    table = lowering.constants.get(lowering.graph.source(x))
    if table is None or not isinstance(value.op, Reindex):
        return table
    axes, fixed = np.indices(value.shape, sparse=True), np.zeros([1] * len(value.shape), int)
    return table[
        tuple((fixed if i is None else axes[i] * step) + at for i, step, at in value.op.index)
    ]


def _starts_and_strides(lowering: Lowering, positions: int) -> tuple[int, tuple[int, ...]]:
    """Take out of some positions each axis along which they only advance by a fixed stride."""
    graph, shape = lowering.graph, lowering.graph[positions].shape
    terms = _terms(lowering, positions)
    tables = {
        i: table
        for i, x in enumerate(terms)
        if shape and (table := _table(lowering, x)) is not None
    }
    others = [x for i, x in enumerate(terms) if i not in tables]
    table, strides = np.asarray(sum(tables.values())), [0] * len(shape)
    for axis in set(range(table.ndim)) - graph.varying(*others):
        steps = np.diff(table, axis=axis)
        if steps.size and steps.min() == steps.max() > 0:
            table, strides[axis] = table.take([0], axis), int(steps.min())
    if not any(strides):
        return positions, ()
    starts = lowering.constant(table)
    for x in others:
        starts = graph.map("add", np.int64, starts, x)
    return graph.broadcast(starts, shape), tuple(strides)


def gathered(lowering: Lowering, x: int, positions: int) -> int:
    """Return the entries of `x` at some flat positions."""
    graph, (starts, strides) = lowering.graph, _starts_and_strides(lowering, positions)
    flat = graph.stored(graph.reshape(x, (graph[x].size,)))
    return graph.add(Gather(strides), graph[starts].shape, graph[x].dtype, flat, starts)


def scattered(lowering: Lowering, flat: int, values: int, positions: int, added: bool) -> int:
    """Return a flat array with some values written or `added` at their positions."""
    graph, (starts, strides) = lowering.graph, _starts_and_strides(lowering, positions)
    return graph.add(
        Scatter(added, strides), graph[flat].shape, graph[flat].dtype, flat, values, starts
    )
