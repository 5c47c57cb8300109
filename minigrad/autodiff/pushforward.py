"""One step of forward mode, worked out from an op's kind and its VJPs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from minigrad.autodiff.mode import switch
from minigrad.autodiff.op import Op, is_complex, operands
from minigrad.autodiff.tensor import Tensor
from minigrad.engine.graph import Array, GradAccumulator, Node, pull_back

# `backward.gradients_of`. It is handed in, because at a kink it needs forward mode in turn.
Sweep = Callable[[dict[Node, Array], Sequence[Node], bool], list[Array]]


def push_forward(node: Node, tangents: dict[int, Array], create_graph: bool, sweep: Sweep) -> Array:
    """Return the tangent of a node, given those of some of its inputs by position."""
    tangent = _push_forward(node, tangents, create_graph, sweep)
    if tangent.shape != node.value.shape:
        tangent = np.broadcast_to(tangent, node.value.shape)
    if tangent.dtype == node.value.dtype:
        return tangent
    return (tangent if is_complex(node.value) else tangent.real).astype(node.value.dtype)


def _push_forward(node: Node, tangents: dict[int, Any], create_graph: bool, sweep: Sweep) -> Any:
    op: Op = node.op
    out, args = operands(node, create_graph)
    # Where a VJP is missing, the last way below says so.
    complete = op.variadic or all(i < len(op.vjps) and op.vjps[i] for i in tangents)
    kind = op.kind if complete else None
    # A user's op of complex numbers need not be holomorphic.
    if kind == "elementwise" and (type(op) is Op or not any(map(is_complex, (out, *args)))):
        # The Jacobian is diagonal, and so its own transpose.
        shape = node.value.shape
        parts = [
            op.vjps[i](t if t.shape == shape else np.broadcast_to(t, shape), out, *args)
            for i, t in tangents.items()
        ]
        if all(part.shape == shape for part in parts):  # Else a user's VJP undid the broadcasting.
            return reduce(add, parts)
    if kind == "bilinear":
        return reduce(add, (op(*args[:i], t, *args[i + 1 :]) for i, t in tangents.items()))
    if kind == "linear":
        vjps = op.vjps * (len(args) - 1) if op.variadic else op.vjps
        args = list(args)
        for i, vjp in enumerate(vjps):
            if vjp is not None:
                args[i] = tangents[i] if i in tangents else np.zeros_like(node.args[i])
        return op(*args)

    by_input = {node.inputs[i]: tangent for i, tangent in tangents.items()}

    def pull(sums: GradAccumulator) -> list[Any]:
        for i, part in pull_back(node, sums[node], out, args, by_input):
            sums.add(node.inputs[i], part)
        return list(map(sums.total, by_input))

    return transposed(pull, [node], by_input.values(), create_graph, sweep)[0]


def transposed(
    pull: Callable[[GradAccumulator], Sequence[Any]],
    roots: Sequence[Node],
    tangents: Iterable[Any],
    create_graph: bool,
    sweep: Sweep,
) -> list[Any]:
    """A pullback is linear in g, so the gradient of ⟨pull(g), tangent⟩ by g is J tangent."""
    with switch(grad=True):
        gs = {root: Tensor(np.ones_like(root.value), requires_grad=True) for root in roots}
        seeds = GradAccumulator()
        for part, tangent in zip(pull(GradAccumulator(gs)), tangents):
            if isinstance(part, Tensor):
                seeds.add(part.node, tangent)
    for g in gs.values():
        g.node.annotate(variable=False)
    return sweep(seeds, [gs[root].node for root in roots], create_graph)
