"""Telling probabilities from logits by how they were computed, so that none is squashed twice.

The graph shows it. A result that keeps no graph gets a note of what the graph would have shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Array, Node, Op, Tensor, is_traced, node_of, switch, wrap
from minigrad.autodiff.op import detach, identity, operand
from minigrad.autodiff.tensor import was_made
from minigrad.ops.registry import OPS

Axes = tuple[int, ...] | None  # Those of a softmax, or `None` for a sigmoid.

_SQUASHES = {"sigmoid", "softmax", "scipy.expit"}
_SAME_PLACES = {"identity", "detach", "copy", "astype"}
_MOVES = _SAME_PLACES | {"reshape", "transpose", "broadcast_to", "getitem", "concatenate"}
_UNSQUASHES = {"log", "log2", "log10", "log1p", "arctanh", "scipy.logit", "scipy.ndtri"}
_SHIFTS = {"add", "subtract"}
_FARTHEST = 200  # The most nodes that are looked at.


class Origin(Enum):
    """What a tensor may hold, where its logits are not known."""

    SCORES = 0  # It comes from weights, or from an op that is not bounded.
    DATA = 1  # It was given, so only its values can tell.
    TANH = 2  # Shifted, it may be a probability.
    PROBABILITIES = 3


_SOURCES = {
    **dict.fromkeys(
        [*_SQUASHES, "exp", "radbas", "scipy.ndtr", "scipy.erfc"], Origin.PROBABILITIES
    ),
    **dict.fromkeys(["tanh", "arctan", "scipy.erf"], Origin.TANH),
}
_BOUNDING = {*_SOURCES, "clip", "power"}


class Squashed(NamedTuple):
    """Says that `value` is the softmax or the sigmoid of `logits`."""

    value: Any
    logits: Node
    axes: Axes


def squashed(node: Node | None, reach: int = _FARTHEST) -> Squashed | None:
    """Find the logits of a node, moved as its probabilities have been."""
    if node is None or not reach or node.note("variable") is not None:
        return None
    if (mapped := node.note("mapped")) is not None:
        trace, found = mapped[0](), squashed(mapped[1], reach - 1)
        if trace is None or found is None or 0 in (found.axes or ()):
            return None
        axes = found.axes and tuple(axis - 1 for axis in found.axes)
        return Squashed(node.value, trace.input(wrap(found.logits)).node, axes)
    if type(note := node.note("origin")) is Squashed:
        return note if note.value is node.value and not is_traced(node) else None
    if node.op is None:
        return None
    return _squashed_by(node.op, node.value, node.inputs, node.args, reach)


def _squashed_by(
    op: Op, value: Any, inputs: Sequence[Node | None], args: Sequence[Any], reach: int
) -> Squashed | None:
    if op.name in _SQUASHES and op is OPS.get(op.name):
        return Squashed(value, operand(inputs[0], args[0]).node, args[1] if args[1:] else None)
    if op.name not in _MOVES:
        return None
    parts, count = [], len(inputs[: op.arrays])
    for parent in inputs[:count]:
        if (part := squashed(parent, reach // count - 1 if reach > count else 0)) is None:
            return None
        parts.append(part)
    axes, settings = parts[0].axes, args[count:]
    if any(part.axes != axes for part in parts) or value.dtype.kind != "f":
        return None
    if axes is not None and op.name not in _SAME_PLACES:
        if not _keeps_rows(op, parts, settings):
            return None
        axes = (value.ndim - 1,)
    logits = [wrap(part.logits) for part in parts]
    moved = logits[0].detach() if op is detach else op(*logits, *settings)
    return Squashed(value, moved.node, axes)


def _keeps_rows(op: Op, parts: list[Squashed], settings: Sequence[Any]) -> bool:
    """Tell whether each softmax ends up whole, in order, along the last axis."""
    (axis, *others), first = parts[0].axes or (0,), parts[0].value
    if others or not first.ndim:
        return False
    classes, places = first.shape[axis], []
    for part in parts:
        shape = np.moveaxis(part.value, axis, -1).shape
        places.append(np.moveaxis(np.arange(part.value.size).reshape(shape), -1, axis))
    moved = op.forward(*places, *settings)
    whole = moved.shape[-1:] == (classes,) and not (moved[..., 0] % classes).any()
    return whole and bool((np.diff(moved) == 1).all())


def logits_of(x: Array, axes: Axes) -> Tensor | None:
    """Return what `softmax` along `axes`, or for `None` `sigmoid`, turned into `x`; else `None`."""
    if not isinstance(x, Tensor) or (found := squashed(x.node)) is None or found.axes != axes:
        return None
    logits = wrap(found.logits)
    return logits if node_of(x).requires_grad or not logits.requires_grad else logits.detach()


def mark_bypassed(x: Tensor, loss: Tensor) -> None:
    """Note that `loss` went to the logits of `x`, so that no gradient comes by way of `x`."""
    nodes = [x.node]
    for node in nodes:
        node.annotate(bypassed_by=(*node.note("bypassed_by", ()), loss.node.number))
        if node.op is not None and node.op.name in _MOVES:
            nodes += [parent for parent in dict.fromkeys(node.inputs) if parent]


def origin_of(x: Array) -> Origin:
    """Say what an array or a tensor may hold."""
    if not isinstance(x, Tensor):
        return Origin.DATA
    node = x.node
    if node.op is None and node.note("origin") is None and not node.requires_grad:
        given = was_made(x) or is_traced(node)
        return Origin.DATA if given else Origin.SCORES
    return _blend([node], shifted=False)


def _is_blend(op: Op) -> bool:
    """Tell whether a probability may still be one after this op, as after a clip or a mean."""
    return op.name not in _UNSQUASHES and (op.kind is not None or op.name == "cumprod")


def _source(op: Op, inputs: Sequence[Node | None], args: Sequence[Any]) -> Origin | None:
    """Tell whether an op bounds whatever it is given."""
    if op.name == "clip":
        is_bounded = all(isinstance(x, (int, float)) and 0 <= x <= 1 for x in args[1:])
    elif op.name == "divide":  # As by a sum, which normalizes.
        is_bounded = bool(inputs[1] and inputs[1].op and inputs[1].op.name == "sum")
    else:  # As e ** -z.
        is_bounded = op.name == "power" and inputs[0] is None
    return Origin.PROBABILITIES if is_bounded else _SOURCES.get(op.name)


def _blend(nodes: list[Any], shifted: bool) -> Origin:
    """Go back through blends to where they start. Mixed with scores, anything gives scores."""
    found, seen = {Origin.DATA}, set()
    for node in nodes:
        if node is None or node in seen or node.value.dtype.kind != "f":
            continue
        seen.add(node)
        if (note := node.note("origin")) is not None:
            found.add(Origin.PROBABILITIES if type(note) is Squashed else note)
        elif node.op is None:  # It may be a mask, a buffer of zeros or the weight of a mixture.
            found.add(Origin.DATA if is_traced(node) and not node.requires_grad else Origin.SCORES)
        elif source := _source(node.op, node.inputs, node.args):
            found.add(source)
        elif not _is_blend(node.op) or _is_layer(node.op, node.inputs):
            return Origin.SCORES
        elif len(seen) < _FARTHEST:
            nodes += node.inputs
            shifted = shifted or node.op.name in _SHIFTS
    if Origin.PROBABILITIES in found or (Origin.TANH in found and shifted):
        return Origin.PROBABILITIES
    return min(found, key=lambda each: each.value) if Origin.TANH not in found else Origin.TANH


def _is_layer(op: Op, inputs: Sequence[Node | None]) -> bool:
    """Tell a product with weights from one with constants, which may be an average."""
    if op.kind != "bilinear":
        return False
    for node in inputs:
        while node and node.op and node.op.name in _MOVES:
            node = node.inputs[0]
        if node and node.requires_grad and not (node.op and node.op.name in _SOURCES):
            return True
    return False


def _note_origin(node: Node, op: Op, inputs: Sequence[Node | None], args: Sequence[Any]) -> None:
    if op.name in _SQUASHES:
        node.notes = {"origin": Squashed(node.value, Node(args[0]), args[1] if args[1:] else None)}
    elif op.name in _BOUNDING and (source := _source(op, inputs, args)):
        node.notes = {"origin": source}
    else:
        for parent in inputs:
            if parent is not None and (parent.op or (parent.notes and "origin" in parent.notes)):
                return _inherit(node, op, inputs, args)


def _inherit(node: Node, op: Op, inputs: Sequence[Node | None], args: Sequence[Any]) -> None:
    if op.name in _MOVES:
        with switch(grad=False):
            found = _squashed_by(op, node.value, inputs, args, _FARTHEST)
        if found is not None:
            node.notes = {"origin": found._replace(logits=Node(found.logits.value))}
            return
    if not _is_layer(op, inputs) and (origin := _blend([*inputs], op.name in _SHIFTS)).value:
        node.notes = {"origin": origin}


def leave_notes() -> None:
    """Have each op that bears on the question, of those defined so far, note its answer."""
    for op in (*OPS.values(), identity, detach):
        if op.name in _SOURCES or _is_blend(op):
            op.on_constant = _note_origin
