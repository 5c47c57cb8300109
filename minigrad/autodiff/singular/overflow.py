"""Passing on a gradient of exactly 0 from a value that overflowed.

Far left, `1 / (1 + exp(-x))` sends 0 into `exp`, whose slope is infinite only for want of range,
and 0 × infinity is NaN. A pole is no overflow: `exp(log(x))` at 0 sends 0 into `log`, but its slope
is 1, so that NaN stays.

A compiled sweep pays for every test of a value. So only the nodes near an op that declares
`overflow` are tested, and the plain sweep keeps to the same nodes, so that both agree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_, or_

import numpy as np

from minigrad.autodiff.op import Op
from minigrad.autodiff.tensor import Tensor, value_of
from minigrad.engine.graph import Array, Node, Parts

_SUMS = {"add", "subtract", "negative", "identity"}


def may_hold(condition: Array) -> bool:
    """Tell whether a rare case needs handling. A traced condition may hold on the next replay."""
    if type(condition) is np.ndarray:  # For a few entries, `any` is all overhead.
        return (
            any(condition.tobytes()) if condition.size < 32 else bool(np.count_nonzero(condition))
        )
    return isinstance(condition, Tensor) or bool(condition)


def grows(node: Node) -> list[Node | None]:
    """The `overflow` of an op such as `exp`, which overflows soon, and may be flat at −infinity."""
    return [node, *node.inputs]


def divides(node: Node) -> list[Node | None]:
    """The `overflow` of an op that turns an infinite last argument into 0."""
    divisor = node.inputs[-1]
    return [divisor] if divisor and divisor.op else []


def masks(node: Node) -> list[Node | None]:
    """The `overflow` of a softmax, whose scores of −infinity may be scaled by a temperature."""
    scores = node.inputs[0]
    is_scaled = scores and scores.op and scores.op.name in ("multiply", "divide")
    return [scores] if is_scaled and all(x and x.requires_grad for x in scores.inputs) else []


def suspects(nodes: Sequence[Node], roots: Iterable[Node]) -> set[Node]:
    """Return the nodes that come from a value that grows, or go into one that may be hidden."""
    starts = [(node, node.op.overflow(node)) for node in nodes if node.op and node.op.overflow]
    if not any(named for _, named in starts):
        return set()
    followed = [node for node in nodes if node.op and node.op.kind]
    # What only a layer or a loss uses is left out: those keep an infinity.
    used = {*roots, *(parent for node in followed for parent in node.inputs)}
    grown = {node for node, named in starts if node in used and node in named}
    hidden = {each for node, named in starts if node in used for each in named if each is not node}
    hidden.update(named[0] for node, named in starts if named and node.op.overflow is masks)
    used |= hidden
    for node in followed:
        if not grown.isdisjoint(node.inputs):
            grown.add(node)
    for node in reversed(followed):
        if node in hidden:
            hidden.update(node.inputs)
    return set(filter(_slope_can_overflow, used.intersection(followed) & (grown | hidden)))


def _slope_can_overflow(node: Node) -> bool:
    """Tell whether a slope is computed, and not a plain number or a variable."""
    op: Op = node.op
    if op.name == "multiply":
        by_number = any(type(x) in (int, float) for x in node.args)
        return not (by_number or all(x and x.requires_grad and not x.op for x in node.inputs))
    return not (op.selects or op.kind == "linear" or op.name in _SUMS)


def pull_back(
    pull: Callable[[Node, Array, Array, Sequence[Array]], Parts],
    node: Node,
    g: Array,
    out: Array,
    args: Sequence[Array],
) -> Parts:
    """Call `pull`, with nothing passed on from the entries that overflowed and whose `g` is 0."""
    op: Op = node.op
    if not may_hold(infinite := np.isinf(value_of(out))):
        return pull(node, g, out, args)
    arrays, idle = [value_of(arg) for arg in args[: op.arrays]], value_of(g) == 0
    if op.kind == "bilinear":
        harmless = ~np.any(infinite & ~idle)
        cleared = [np.where(harmless & np.isinf(x), 0, arg) for x, arg in zip(arrays, args)]
        return pull(node, g, out, [*cleared, *args[op.arrays :]])
    if op.kind == "elementwise":
        causes = [np.isinf(x) for x in arrays]
        if op.overflow:  # These ops have their poles where a variable is 0.
            varying = [x != 0 for x, p in zip(arrays, node.inputs) if p and p.requires_grad]
            causes.append(reduce(and_, varying))
        infinite = infinite & reduce(or_, causes)

    def settled(position: int, part: Array) -> Array:
        if part is g or not spreads_over(infinite.shape, part.shape):
            return part
        if op.kind == "elementwise":
            # The 0 that log makes of its slope at infinity must not pass for a true one.
            lost = infinite & causes[position] & (value_of(part) == 0)
            part = part * np.where(lost, np.nan, np.ones((), part.dtype))
        return np.where(infinite & idle, 0, part)

    return [(i, settled(i, part)) for i, part in pull(node, g, out, args)]


def spreads_over(shape: tuple[int, ...], larger: tuple[int, ...]) -> bool:
    """Tell whether an array of `shape` lines up with one of the `larger` shape, axis by axis."""
    return not shape or (
        len(shape) == len(larger) and all(n in (1, m) for n, m in zip(shape, larger))
    )
