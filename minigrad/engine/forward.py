"""The forward sweep: tangents pushed through a recorded graph, with no rules of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from minigrad.engine.backward import Sums, gradients_of, operands, pull_back
from minigrad.engine.graph import Node, between
from minigrad.engine.mode import switch
from minigrad.engine.op import Op
from minigrad.engine.tensor import Tensor


def tangents_of(seeds: dict[Node, Any], roots: Sequence[Node], create_graph: bool) -> list[Any]:
    """Return the tangent of each root, to read only, given those of the sources in `seeds`."""
    tangents = dict(seeds)
    with np.errstate(all="ignore"), switch(grad=create_graph):
        for node in between(seeds, roots):
            if node not in seeds:
                given = {i: tangents[p] for i, p in enumerate(node.inputs) if p in tangents}
                tangent = _push_forward(node, given, create_graph)
                if tangent.shape != node.value.shape:
                    tangent = np.broadcast_to(tangent, node.value.shape)
                if tangent.dtype != node.value.dtype:
                    tangent = tangent.astype(node.value.dtype)
                tangents[node] = tangent
    return [tangents[root] if root in tangents else np.zeros_like(root.value) for root in roots]


def _push_forward(node: Node, tangents: dict[int, Any], create_graph: bool) -> Any:
    op: Op = node.op  # type: ignore[assignment]
    out, args = operands(node, create_graph)
    if op.kind == "elementwise" and max(tangents) < len(op.vjps):
        # The Jacobian is diagonal, and so its own transpose.
        shape = node.value.shape
        full = {
            i: t if t.shape == shape else np.broadcast_to(t, shape) for i, t in tangents.items()
        }
        return reduce(add, (op.vjps[i](t, out, *args) for i, t in full.items()))
    if op.kind == "bilinear":
        return reduce(add, (op(*args[:i], t, *args[i + 1 :]) for i, t in tangents.items()))
    if op.kind == "linear":
        vjps = op.vjps * (len(args) - 1) if op.variadic else op.vjps
        args = list(args)
        for i, vjp in enumerate(vjps):
            if vjp is not None:
                args[i] = tangents[i] if i in tangents else np.zeros_like(node.args[i])
        return op(*args)

    # A VJP is linear in g, so the gradient of ⟨vjp(g), tangent⟩ with respect to g is J tangent.
    by_input = {node.inputs[i]: tangent for i, tangent in tangents.items()}
    with switch(grad=True):
        g, sums = Tensor(np.ones_like(node.value), requires_grad=True), Sums()
        for i, part in pull_back(node, g, out, args, by_input):
            sums.add(node.inputs[i], part)
        seeds = Sums()
        for parent, tangent in by_input.items():
            if isinstance(part := sums.total(parent), Tensor):
                seeds.add(part.node, tangent)
    return gradients_of(seeds, [g.node], create_graph)[0]
