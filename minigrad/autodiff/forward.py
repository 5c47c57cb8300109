"""The forward sweep: tangents pushed through a recorded graph, with no rules of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.backward import gradients_of
from minigrad.autodiff.inlining import inline_calls
from minigrad.autodiff.interpreters import interpreting, require_finite
from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.paths import between
from minigrad.autodiff.pushforward import push_forward, transposed
from minigrad.autodiff.singular import constants
from minigrad.autodiff.singular.overflow import may_hold, suspects
from minigrad.autodiff.tensor import Tensor, value_of
from minigrad.engine.graph import Array, Node
from minigrad.engine.tensor import wrap


def tangents_of(seeds: dict[Node, Any], roots: Sequence[Node], create_graph: bool) -> list[Any]:
    """Return the tangent of each root, to read only, given those of the sources in `seeds`."""
    tangents, anomaly = dict(seeds), current_mode().anomaly
    inline_calls(roots)
    nodes = between(seeds, roots)
    loops = current_mode().loops
    if (loops is not None and loops.are_among(nodes)) or _meets_a_rare_case(
        nodes, roots, create_graph
    ):
        return _by_backward_sweeps(seeds, roots, create_graph)
    last_use = {parent: node for node in nodes for parent in node.inputs} | dict.fromkeys(roots)
    with np.errstate(all="ignore"), interpreting(grad=create_graph, anomaly=False):
        for node in nodes:
            if node not in seeds:
                given = {i: tangents[p] for i, p in enumerate(node.inputs) if p in tangents}
                tangent = push_forward(node, given, create_graph, gradients_of)
                if anomaly:
                    _require_finite_tangent(node, tangent)
                tangents[node] = tangent
                for parent in node.inputs:
                    if last_use[parent] is node:
                        tangents.pop(parent, None)
        found = [
            tangents[root] if root in tangents else np.zeros_like(root.value) for root in roots
        ]
        selects = any(node.op and node.op.selects for node in nodes)
        if (
            selects
            and not current_mode().traces
            and any(np.isnan(value_of(t)).any() for t in found)
        ):
            # Only the backward sweep knows which entries were selected.
            return _by_backward_sweeps(seeds, roots, create_graph)
    return found


def _meets_a_rare_case(nodes: list[Node], roots: Sequence[Node], create_graph: bool) -> bool:
    """Tell whether there may be an overflow, a constant at a pole, or a length of 0 to curve."""
    if constants.masks_of(constants.suspects(nodes)):
        return True
    lengths = [node for node in nodes if node.op and node.op.length] if create_graph else []
    return any(may_hold(value_of(wrap(node)) == 0) for node in lengths) or any(
        may_hold(np.isinf(value_of(wrap(node)))) for node in suspects(nodes, roots)
    )


@np.errstate(all="ignore")
def _by_backward_sweeps(
    seeds: dict[Node, Array], roots: Sequence[Node], create_graph: bool
) -> list[Array]:
    return transposed(
        lambda gs: gradients_of(gs, list(seeds), True),
        roots,
        seeds.values(),
        create_graph,
        gradients_of,
    )


def _require_finite_tangent(node: Node, tangent: Array) -> None:
    value = tangent.node.value if isinstance(tangent, Tensor) else tangent
    what = f"the tangent of {node.op.name}"
    require_finite(value, what, node.note("line", "a line of a derivative"))
