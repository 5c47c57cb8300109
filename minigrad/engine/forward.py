"""The forward sweep: tangents pushed through a recorded graph, with no rules of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from minigrad.engine.backward import Sums, gradients_of, operands, pull_back
from minigrad.engine.graph import Node, between
from minigrad.engine.mode import current_mode, require_finite, switch
from minigrad.engine.op import Op
from minigrad.engine.tensor import Tensor


def tangents_of(seeds: dict[Node, Any], roots: Sequence[Node], create_graph: bool) -> list[Any]:
    """Return the tangent of each root, to read only, given those of the sources in `seeds`."""
    tangents, anomaly = dict(seeds), current_mode().anomaly
    nodes = between(seeds, roots)
    last_use = {parent: node for node in nodes for parent in node.inputs} | dict.fromkeys(roots)
    with np.errstate(all="ignore"), switch(grad=create_graph, anomaly=False):
        for node in nodes:
            if node not in seeds:
                given = {i: tangents[p] for i, p in enumerate(node.inputs) if p in tangents}
                tangent = _push_forward(node, given, create_graph)
                if tangent.shape != node.value.shape:
                    tangent = np.broadcast_to(tangent, node.value.shape)
                if tangent.dtype != node.value.dtype:
                    tangent = tangent.astype(node.value.dtype)
                if anomaly:
                    _require_finite_tangent(node, tangent)
                tangents[node] = tangent
                for parent in node.inputs:
                    if last_use[parent] is node:
                        tangents.pop(parent, None)
    return [tangents[root] if root in tangents else np.zeros_like(root.value) for root in roots]


def _require_finite_tangent(node: Node, tangent: Any) -> None:
    value = tangent.node.value if isinstance(tangent, Tensor) else tangent
    what = f"the tangent of {node.op.name}"  # type: ignore[union-attr]
    require_finite(value, what, node.note("line", "a line of a derivative"))


def _push_forward(node: Node, tangents: dict[int, Any], create_graph: bool) -> Any:
    op: Op = node.op  # type: ignore[assignment]
    out, args = operands(node, create_graph)
    # Where a VJP is missing, the last way below says so.
    complete = op.variadic or all(i < len(op.vjps) and op.vjps[i] for i in tangents)
    kind = op.kind if complete else None
    if kind == "elementwise":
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
