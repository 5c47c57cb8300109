"""The lowering rule of each op: the values that stand for one of its nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autodiff import Node, Shape
from minigrad.compiler.ir.values import Assemble, Graph, Index, whole
from minigrad.compiler.passes import linalg
from minigrad.compiler.passes.loops import LoopBuilder
from minigrad.compiler.passes.picking import gathered, scattered
from minigrad.compiler.target.arithmetic import has_form, neutral
from minigrad.ops.shapes.indexing import is_basic, positions_of

if TYPE_CHECKING:
    from minigrad.compiler.passes.lowering import Lowering

_REDUCERS = {
    "sum": "add",
    "max": "maximum",
    "min": "minimum",
    "any": "bitwise_or",
    "all": "bitwise_and",
}
_MOST_SLICES = 64
_LONG_SUM = 4096  # NumPy sums pairwise; to be as accurate, longer float32 sums run in float64.


def lower_by_rule(lowering: Lowering, name: str, node: Node) -> int | None:
    """Return the value of a node of the built-in op `name`, or `None` if it has no rule."""
    return _RULES.get(name, _elementwise)(lowering, node)


def _elementwise(lowering: Lowering, node: Node) -> int | None:
    op: Any = node.op
    dtype = node.value.dtype
    if op.name.startswith("logical_"):
        return lowering.graph.map(op.name, bool, *lowering.operands(node, len(op.vjps), bool))
    if op.kind != "elementwise" or len(node.args) != len(op.vjps):
        return None
    common = np.result_type(*node.args) if dtype.kind == "b" else dtype
    if not has_form(op.name, common, node.value.size):
        return None
    try:
        return lowering.graph.map(op.name, dtype, *lowering.operands(node, len(op.vjps), common))
    except OverflowError:  # A comparison with a Python integer that the dtype cannot hold.
        return None


def _add(lowering: Lowering, node: Node) -> int:
    return lowering.graph.plus(*lowering.operands(node, 2, node.value.dtype))


def _power(lowering: Lowering, node: Node) -> int | None:
    graph, dtype, exponent = lowering.graph, node.value.dtype, node.args[1]
    if node.inputs[1] in lowering.values or np.ndim(exponent) or dtype.kind != "f":
        return _elementwise(lowering, node)
    (base,) = lowering.operands(node, 1, dtype)
    if exponent == 0.5:
        return graph.map("sqrt", dtype, base)
    if 2 * exponent not in range(-16, 17):
        return _elementwise(lowering, node)
    result = graph.literal(1, dtype, node.value.shape)
    if exponent % 1:  # For a root, -0 and -infinity count as positive.
        size = graph.map("absolute", dtype, base)
        is_end = graph.map("isinf", bool, base)
        root = graph.map("sqrt", dtype, graph.map("where", dtype, is_end, size, base))
        result, base = graph.map("absolute", dtype, root), size
    for _ in range(abs(int(exponent))):
        result = graph.map("multiply", dtype, result, base)
    return graph.map("reciprocal", dtype, result) if exponent < 0 else result


def _remainder(lowering: Lowering, node: Node) -> int | None:
    """For floats this is C's `fmod`, adjusted to have the sign of the divisor as in Python."""
    graph, dtype = lowering.graph, node.value.dtype
    if not has_form("fmod", dtype, node.value.size):
        return _elementwise(lowering, node)
    (a, b), zero = lowering.operands(node, 2, dtype), graph.literal(0, dtype)
    rest = graph.map("fmod", dtype, a, b)
    sides = graph.map("not_equal", bool, *[graph.map("less", bool, x, zero) for x in (rest, b)])
    moves = graph.map("logical_and", bool, sides, graph.map("not_equal", bool, rest, zero))
    return graph.map(
        "copysign", dtype, graph.map("where", dtype, moves, graph.plus(rest, b), rest), b
    )


def _where(lowering: Lowering, node: Node) -> int:
    dtype = node.value.dtype
    condition, a, b = map(lowering.operand, node.inputs, node.args, (bool, dtype, dtype))
    return lowering.graph.map("where", dtype, condition, a, b)


def _astype(lowering: Lowering, node: Node) -> int:
    return lowering.operands(node, 1, node.value.dtype)[0]


def _reduction(lowering: Lowering, node: Node) -> int:
    graph, (x, axes), dtype = lowering.graph, node.args, node.value.dtype
    function = _REDUCERS[node.op.name]
    long = function == "add" and dtype == np.float32 and x.size > _LONG_SUM * node.value.size
    (x,) = lowering.operands(node, 1, np.float64 if long else dtype)
    total = graph.reduce(function, x, range(len(graph[x].shape)) if axes is None else axes)
    return graph.reshape(graph.cast(total, dtype), node.value.shape)


def _accumulation(lowering: Lowering, node: Node) -> int:
    """A running sum or product is a loop along its axis."""
    graph, (x,), axis = lowering.graph, lowering.operands(node, 1, node.value.dtype), node.args[1]
    function, dtype = "add" if node.op.name == "cumsum" else "multiply", node.value.dtype
    order = [axis, *[other for other in range(node.value.ndim) if other != axis]]
    rows = graph.transpose(x, order)
    loop = LoopBuilder(graph, node.value.shape[axis], reverse=False)
    before = loop.carry(graph.literal(neutral(function, dtype), dtype, graph[rows].shape[1:]))
    after = graph.map(function, dtype, before, loop.row(rows))
    _, (stack,) = loop.finish({before: after}, [], [after])
    return graph.transpose(stack, np.argsort(order).tolist())


def _matmul(lowering: Lowering, node: Node) -> int:
    graph, dtype = lowering.graph, node.value.dtype
    a, b = lowering.operands(node, 2, dtype)
    a = graph.reshape(a, (*graph[a].shape, 1))
    b = graph.reshape(b, (*graph[b].shape[:-2], 1, *graph[b].shape[-2:]))
    terms = graph.map("multiply", dtype, a, b)
    return graph.reshape(
        graph.reduce("add", terms, [len(graph[terms].shape) - 2]), node.value.shape
    )


def _dot(lowering: Lowering, node: Node) -> int | None:
    """With many axes, as in a convolution, the operands are read where they lie."""
    graph, (*arrays, (*terms, out)), dtype = lowering.graph, node.args, node.value.dtype
    if max(x.ndim for x in (*arrays, node.value)) < 4:
        return None
    lengths = dict(zip(sum(terms, ()), sum((x.shape for x in arrays), ())))
    labels = [*out, *[label for label in lengths if label not in out]]
    shape = [lengths[label] for label in labels]
    factors = [
        graph.view(x, shape, tuple((labels.index(label), 1, 0) for label in term))
        for x, term in zip(lowering.operands(node, 2, dtype), terms)
    ]
    total = graph.reduce("add", graph.map("multiply", dtype, *factors), range(len(out), len(shape)))
    return graph.reshape(total, node.value.shape)


def _overlap_add(lowering: Lowering, node: Node) -> int | None:
    graph, shape, axis = lowering.graph, node.value.shape, node.args[1]
    if (width := node.args[0].shape[-1]) > _MOST_SLICES:
        return None
    (x,), parts = (
        lowering.operands(node, 1),
        [(graph.literal(0, node.value.dtype, shape), whole(shape), False)],
    )
    for j in range(width):
        part = graph.view(x, graph[x].shape[:-1], _basic_index(graph[x].shape, (..., j)))
        parts.append((part, _basic_index(shape, (*[slice(None)] * axis, slice(j, None))), True))
    return _assembled(graph, node, parts)


def _basic_index(shape: Shape, index: Sequence[Any]) -> Index:
    """Translate integers, slices, `None` and `...`."""
    free = [slice(None)] * (
        len(shape) - sum(part is not None and part is not ... for part in index)
    )
    at = index.index(...) if ... in index else len(index)
    entries: list[Any] = []
    axis = 0
    for part in (*index[:at], *free, *index[at + 1 :]):
        if isinstance(part, slice):
            start, _, step = part.indices(shape[len(entries)])
            entries.append((axis, step, start))
        elif part is not None:
            entries.append((None, 0, part % shape[len(entries)]))
        axis += not isinstance(part, int)
    return tuple(entries)


def _getitem(lowering: Lowering, node: Node) -> int:
    (x,), (array, index) = lowering.operands(node, 1), node.args
    if is_basic(index):
        return lowering.graph.view(x, node.value.shape, _basic_index(array.shape, index))
    return gathered(lowering, x, lowering.constant(positions_of(array.shape, index)))


def _gather(lowering: Lowering, node: Node) -> int:
    x, positions = map(lowering.operand, node.inputs, node.args, (None, np.int64))
    return gathered(lowering, x, positions)


def _scatter_add(lowering: Lowering, node: Node) -> int:
    values, positions = map(lowering.operand, node.inputs, node.args, (None, np.int64))
    zeros = lowering.graph.literal(0, node.value.dtype, node.value.shape)
    return scattered(lowering, zeros, values, positions, added=True)


def _put(lowering: Lowering, node: Node) -> int:
    values, x, positions = map(lowering.operand, node.inputs, node.args, (None, None, np.int64))
    return scattered(lowering, x, values, positions, added=False)


def _assembled(graph: Graph, node: Node, parts: Iterable[tuple[int, Index, bool]]) -> int:
    inputs, indices, added = zip(*parts)
    op = Assemble(tuple(zip(indices, added)))
    return graph.add(op, node.value.shape, node.value.dtype, *inputs)


def _concatenate(lowering: Lowering, node: Node) -> int:
    *arrays, axis = node.args
    starts = accumulate([0, *[array.shape[axis] for array in arrays]])
    places = [
        _basic_index(node.value.shape, (*[slice(None)] * axis, slice(at, None))) for at in starts
    ]
    inputs = lowering.operands(node, len(arrays), node.value.dtype)
    return _assembled(lowering.graph, node, [(x, place, False) for x, place in zip(inputs, places)])


def _scatter(lowering: Lowering, node: Node) -> int:
    graph, (shape, indices), dtype = lowering.graph, node.args[-1], node.value.dtype
    parts = [(graph.literal(0, dtype, shape), whole(shape), False)]
    for x, index in zip(lowering.operands(node, len(indices), dtype), indices):
        if is_basic(index):
            parts.append((x, _basic_index(shape, index), True))
        else:
            positions = lowering.constant(positions_of(shape, index))
            flat = scattered(
                lowering, graph.literal(0, dtype, (node.value.size,)), x, positions, True
            )
            parts.append((graph.reshape(flat, shape), whole(shape), True))
    return _assembled(graph, node, parts)


def _setitem(lowering: Lowering, node: Node) -> int:
    graph, shape, index = lowering.graph, node.value.shape, node.args[2]
    x, value = lowering.operands(node, 2, node.value.dtype)
    if is_basic(index):
        parts = [(x, whole(shape), False), (value, _basic_index(shape, index), False)]
        return _assembled(graph, node, parts)
    sources = np.full(shape, -1)
    sources[index] = positions_of(graph[value].shape, ...)
    written = gathered(lowering, value, lowering.constant(np.maximum(sources, 0)))
    return graph.map("where", node.value.dtype, lowering.constant(sources >= 0), written, x)


def _checked_index(lowering: Lowering, node: Node) -> int:
    graph, (index,) = lowering.graph, lowering.operands(node, 1, np.int64)
    zero, length = graph.literal(0, np.int64), graph.literal(node.args[1], np.int64)
    wrapped = graph.map("add", np.int64, index, length)
    index = graph.map("where", np.int64, graph.map("less", bool, index, zero), wrapped, index)
    unsigned = graph.cast(index, np.uint64), graph.cast(length, np.uint64)
    lowering.fail_if(graph.map("greater_equal", bool, *unsigned))
    return index


_RULES: dict[str, Callable[[Lowering, Node], int | None]] = {
    **linalg.RULES,
    "remainder": _remainder,
    "add": _add,
    "power": _power,
    "where": _where,
    "astype": _astype,
    "copy": _astype,
    **dict.fromkeys(_REDUCERS, _reduction),
    **dict.fromkeys(("cumsum", "cumprod"), _accumulation),
    "matmul": _matmul,
    "dot": _dot,
    "windows": lambda low, node: low.graph.windows(*low.operands(node, 1), *node.args[1:]),
    "overlap_add": _overlap_add,
    "reshape": lambda low, node: low.graph.reshape(low.operands(node, 1)[0], node.value.shape),
    "transpose": lambda low, node: low.graph.transpose(low.operands(node, 1)[0], node.args[1]),
    "broadcast_to": lambda low, node: low.graph.broadcast(
        low.operands(node, 1)[0], node.value.shape
    ),
    "concatenate": _concatenate,
    "getitem": _getitem,
    "setitem": _setitem,
    "scatter": _scatter,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "put": _put,
    "checked_index": _checked_index,
}
