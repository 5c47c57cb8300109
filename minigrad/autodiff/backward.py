"""The engine's sweep with all that plugs into it: higher derivatives, masks, overflow, kinks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff.checkpoints import Recomputed, is_dropped
from minigrad.autodiff.inlining import inline_calls
from minigrad.autodiff.interpreters import interpreting, require_finite
from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.op import conj, is_complex, operands
from minigrad.autodiff.paths import between
from minigrad.autodiff.singular import constants, overflow
from minigrad.autodiff.singular.kinks import Kinks
from minigrad.autodiff.singular.selection import Selection
from minigrad.autodiff.tensor import Tensor, is_tracked, value_of
from minigrad.autodiff.writes.writelog import gradients_with_shadows, sweep_with_shadows
from minigrad.engine import graph
from minigrad.engine.graph import (
    Array,
    Node,
    Parts,
    SparseGrad,
    is_finite,
    toposort,
)
from minigrad.engine.tensor import seed_for

_FLOAT = np.float64


class NotRecordedError(RuntimeError):
    """A gradient was asked for under `no_grad`."""


def sweep(
    nodes: list[Node],
    seeds: dict[Node, Any],
    keep: Container[Node] | None = None,
    create_graph: bool = False,
    live: dict[Node, Any] | None = None,
    met_nan: bool = False,
) -> dict[Node, Any]:
    """Find the gradient of each of `nodes`, given those of the roots in `seeds`.

    Args:
        nodes: The part of the graph to sweep, oldest first.
        seeds: The gradient of each root.
        keep: The nodes whose gradients are needed afterwards; by default all.
        create_graph: Record the sweep, so that it can be differentiated in turn.
        live: For a root, the mask of the entries that count as selected; by default all.
        met_nan: The engine's own sweep was tried already, and gave a gradient that is not finite.
    """
    if not (create_graph or current_mode().interpreters or live or met_nan):
        grads = graph.sweep(nodes, seeds, graph.pull_back, keep)
        results = grads.values() if keep is not None else [grads[x] for x in nodes if not x.op]
        if all(map(is_finite, results)):
            return grads
    return _careful_sweep(nodes, seeds, keep, create_graph, live)


@np.errstate(all="ignore")
def _careful_sweep(
    nodes: list[Node],
    seeds: dict[Node, Array],
    keep: Container[Node] | None,
    create_graph: bool,
    live: dict[Node, Array] | None,
) -> dict[Node, Array]:
    mode = current_mode()
    if keep is not None and inline_calls(seeds):
        nodes = between([node for node in nodes if node in keep], seeds)
    looped = mode.loops is not None and mode.loops.are_among(nodes)
    spared: list[Node] = []
    rule = careful_rule(nodes, seeds, create_graph, live, looped, spared)
    suspects = constants.suspects(nodes, keep or ())
    if suspects and mode.loops is not None and mode.loops.spares_constants():
        spared += suspects
    elif masks := constants.masks_of(suspects):
        rule = partial(_past_constants, rule, masks)
    with interpreting(grad=create_graph, anomaly=False):
        grads = graph.sweep(nodes, seeds, rule)
    for node in nodes if looped or spared else ():  # No marks have passed through those.
        if node.op is None if keep is None else node in keep:
            mode.loops.expect(~np.isnan(grads[node]))
    return grads


def _past_constants(
    rule: Callable[..., Parts], masks: constants.Masks, node: Node, g: Array, *rest: object
) -> Parts:
    return rule(node, constants.cleared(g, masks[node]) if node in masks else g, *rest)


def careful_rule(
    nodes: list[Node],
    seeds: dict[Node, Any],
    create_graph: bool,
    live: dict[Node, Any] | None,
    looped: bool,
    spared: list[Node],
) -> Callable[..., Parts]:
    """Return the rule for one step of `sweep`. Where it is `looped`, a kink is only looked for.

    The large nodes at which compiled code takes no care of NaN are added to `spared`.
    """
    mode, wanted = current_mode(), set(nodes)

    def spares(node: Node) -> bool:
        if is_spared := mode.loops is not None and mode.loops.spares(node):
            spared.append(node)
        return is_spared

    selection = Selection(wanted, seeds, live or {}, spares)
    suspects, kinks = overflow.suspects(nodes, seeds), Kinks(wanted, gradients_of)

    def rule(node: Node, g: Array, *_: object) -> Parts:
        out, args = operands(node, create_graph)
        if node in suspects and not spares(node):
            parts = overflow.pull_back(selection.pull_back, node, g, out, args)
        else:
            parts = selection.pull_back(node, g, out, args)
        if node.op.length and create_graph and looped:
            mode.loops.expect(out != 0)
        elif node.op.length and create_graph:
            parts = kinks.curve(node, g, out, args, parts)
        if mode.anomaly:
            for _position, part in parts:
                _require_finite_gradient(node, part)
        return parts

    return rule


def _require_finite_gradient(node: Node, part: Array) -> None:
    part = part.values if type(part) is SparseGrad else part
    line = node.note("line", "a line that ran before detect_anomaly was entered")
    name = node.op.name
    require_finite(
        part.node.value if isinstance(part, Tensor) else part, f"the gradient of {name}", line
    )


def sweep_into_grads(
    nodes: list[Node], seeds: dict[Node, Array], met_nan: bool = False
) -> dict[Node, Array]:
    """Sweep for `Tensor.backward`, and tell the traces that each `.grad` is about to change."""
    if inline_calls(seeds):
        nodes = toposort(seeds)
    if (loops := current_mode().loops) is not None:
        seeds = dict(zip(loops.condense(list(seeds), None), seeds.values()))
        nodes = toposort(seeds)
    return sweep_with_shadows(partial(_sweep_and_tell, met_nan), nodes, seeds)


def _sweep_and_tell(
    met_nan: bool, nodes: list[Node], seeds: dict[Node, Array]
) -> dict[Node, Array]:
    kept = None
    if Recomputed in map(type, nodes):
        kept = {node for node in nodes if not is_dropped(node)}
    grads = sweep(nodes, {root: value_of(g) for root, g in seeds.items()}, kept, met_nan=met_nan)
    for node, g in grads.items():
        if type(g) is not _FLOAT and is_complex(g):
            grads[node] = g.conj()
    for trace in current_mode().traces:
        for node in nodes:
            trace.touch_grad(node, reading=node.op is None)
    return grads


def gradients_of(
    seeds: dict[Node, Any],
    sources: Sequence[Node],
    create_graph: bool,
    live: Any = None,
    nodes: list[Node] | None = None,
) -> list[Any]:
    """Return the gradient for each source, to read only. Zeros if it has no effect.

    As in every sweep, complex seeds and results are the conjugates of the gradients that users see.

    `nodes` are those between the sources and the seeds, if the caller has them already.
    """
    if nodes is None:
        nodes = between(sources, seeds)
    if len(seeds) != 1 or not nodes:
        seeds = {node: seeds[node] for node in nodes if node in seeds}
    sums = sweep(nodes, seeds, set(sources), create_graph, live)
    if len(sources) == 1 and sources[0] in sums:
        return [sums[sources[0]]]
    return [sums[node] if node in sums else np.zeros_like(node.value) for node in sources]


def _in_a_transform(node: Node) -> bool:
    """Tell whether a transform waits for this work, which it may have given to another thread."""
    if current_mode().transforming:
        return True
    threads = sys.modules.get("threading")
    if threads is None or threads.current_thread() is threads.main_thread():
        return False
    return any(each.note("variable") for each in toposort([node]))


def gradients(loss: Tensor, tensors: Iterable[Tensor], create_graph: bool = False) -> list[Any]:
    """Return the gradients of `loss` with respect to any tensors of its graph. No `.grad` changes.

    They are ndarrays, or with `create_graph=True` tensors that can be differentiated again.

    >>> x = mg.Tensor(3.0, requires_grad=True)
    >>> (slope,) = mg.gradients(x**3, [x], create_graph=True)
    >>> slope.item(), mg.gradients(slope, [x])
    (27.0, [array(18.)])
    """
    tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not all(isinstance(t, Tensor) and t.requires_grad for t in tensors):
        raise ValueError("mg.gradients needs tensors that were made with requires_grad=True.")
    if not isinstance(loss, Tensor):
        raise TypeError(f"The loss must be a tensor, not a {type(loss).__name__}.")
    if not (loss.requires_grad or current_mode().grad):
        raise NotRecordedError("This loss has no graph. Compute it outside mg.no_grad().")
    skipping = {number for t in tensors for number in t.node.note("bypassed_by", ())}
    if skipping and not skipping.isdisjoint(node.number for node in toposort([loss.node])):
        raise ValueError(
            "The cross-entropy was computed from the logits of these probabilities, so it has no "
            "gradient by them. Write it out, as in -(t * np.log(p)).sum()."
        )
    create_graph = create_graph or (current_mode().grad and _in_a_transform(loss.node))
    root, sources = loss.node, [t.node.note("original", t.node) for t in tensors]
    inline_calls([root, *sources])
    if (loops := current_mode().loops) is not None:
        (root,) = loops.condense([root], max((t.node.number for t in tensors), default=0), sources)
    found = gradients_with_shadows(
        gradients_of, {root: seed_for(loss, None)}, sources, create_graph
    )
    found = list(map(conj, found))
    if create_graph:
        return [g.copy() if isinstance(g, Tensor) else Tensor(g) for g in found]
    return [g if is_tracked(g) else np.array(g) for g in found]
