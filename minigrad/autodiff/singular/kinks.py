"""The curvature at 0 of a smooth function of a length r, such as `norm(x) ** 2` or `cos(abs(x))`.

The VJP of a length is x × g / r, and by convention 0 at r = 0. Near there it is
x × g(0) / r + x × dg/dr. The first term is the kink itself, which vanishes if the function is
smooth. The second is 0 but has a slope, so a recorded sweep adds it, with dg/dr from a
forward sweep.

A function may use several lengths, as `norm(x) * norm(2 * x)` does. So they all grow at once, each
as it would along one ray from the sources. If dg/dr depends on the ray, as for `abs(x) * abs(y)`,
there is no second derivative, and the convention stays.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

import numpy as np

from minigrad.autodiff.mode import UntrackableError
from minigrad.autodiff.op import Op, conj, is_complex
from minigrad.autodiff.pushforward import Sweep, push_forward
from minigrad.autodiff.singular.overflow import may_hold
from minigrad.autodiff.tensor import Tensor, value_of
from minigrad.engine.graph import Array, Node, Parts
from minigrad.engine.tensor import wrap

Tangents = dict[Node | None, Array]  # `None` for a node that does not move.

# part + x × slope, where x or the slope is 0: an infinite slope leaves the value as it is.
_sloped = Op(
    "sloped",
    lambda part, x, slope: np.broadcast_to(
        part, np.broadcast_shapes(part.shape, x.shape, slope.shape)
    ),
    [
        lambda g, out, part, x, slope: g,
        lambda g, out, part, x, slope: g * slope,
        lambda g, out, part, x, slope: g * x,
    ],
).describe(kind="elementwise")
# 0, with a derivative of the given order that is NaN in the masked entries.
_unknown: Op = Op(
    "unknown",
    lambda x, mask, order: np.where(mask, 0 if order else np.nan, np.zeros_like(x)),
    [lambda g, out, x, mask, order: g * _unknown(x, mask, max(order - 1, 0)), None],
).describe(kind="elementwise")


class Kinks:
    """Finds dg/dr for the lengths among `nodes`. Each node is pushed forward only once per ray."""

    def __init__(self, nodes: Container[Node], sweep: Sweep) -> None:
        self.rays = _Ray(nodes, 1, sweep), _Ray(nodes, 2**0.5, sweep)

    def curve(self, node: Node, g: Array, out: Array, args: Sequence[Array], parts: Parts) -> Parts:
        """Add x × dg/dr to the `parts` that a length passes back, where that length is 0."""
        if not (isinstance(g, Tensor) and g.requires_grad and may_hold(zero := value_of(out) == 0)):
            return parts
        slope, other = (ray.slope(node, g.node) for ray in self.rays)
        if slope is None:
            return parts
        gap, size = abs(value_of(slope) - value_of(other)), abs(value_of(slope))
        smooth = ~(gap > size * float(np.finfo(out.dtype).eps) ** 0.5)
        slope = np.where(zero & smooth, slope, 0)
        # g / r and dg/dr differ by a multiple of r², which would show in a fourth derivative.
        return [
            (i, _sloped(part, conj(args[i]) + _unknown(args[i], zero, 3), slope))
            for i, part in parts
        ]


class _Ray:
    """A direction in which the sources move, with the irregular entries cos(rate × n²)."""

    def __init__(self, nodes: Container[Node], rate: float, sweep: Sweep) -> None:
        self.nodes, self.rate, self.sweep, self.entries = nodes, rate, sweep, 0
        self.speeds: Tangents = {}  # How each node moves along the ray.
        self.effects: Tangents = {}  # The part of that which comes through lengths of 0.

    def slope(self, length: Node, g: Node) -> Array | None:
        """Return dg/dr, or `None` if `g` depends on no length that may be 0."""
        try:
            effect = _fill(self.effects, g, self._effect)
            return None if effect is None else effect / self._growth(length)
        except UntrackableError:  # A user's VJP has no derivative. That is no error until needed.
            return np.full_like(length.value, np.nan)

    def _growth(self, length: Node) -> Array:
        speed = _fill(self.speeds, length, self._speed, self.nodes)
        return speed + (value_of(speed) == 0)

    def _speed(self, node: Node) -> Array:
        speed = self._pushed(node, self.speeds)
        if speed is None:
            n = np.arange(node.value.size).reshape(node.value.shape) + float(self.entries)
            self.entries += node.value.size
            phase = self.rate * n * n
            speed = np.exp(1j * phase) if is_complex(node.value) else np.cos(phase)
            return speed.astype(node.value.dtype)
        if (zero := self._zeros(node)) is None:
            return speed
        op: Op = node.op
        moves = [
            self.speeds[parent] if parent in self.speeds else np.zeros_like(arg, node.value.dtype)
            for parent, arg in zip(node.inputs[: op.arrays], node.args)
        ]
        return np.where(zero, op(*moves, *node.args[op.arrays :]), speed)  # ‖t v‖ = t ‖v‖.

    def _effect(self, node: Node) -> Array | None:
        effect = self._pushed(node, self.effects)
        if (zero := self._zeros(node)) is None:
            return effect
        return np.where(zero, self._growth(node), 0 if effect is None else effect)

    def _pushed(self, node: Node, tangents: Tangents) -> Array | None:
        given = {i: t for i, p in enumerate(_parents(node)) if (t := tangents.get(p)) is not None}
        return push_forward(node, given, True, self.sweep) if given else None

    def _zeros(self, node: Node) -> Array | None:
        if node.op and node.op.length and node in self.nodes:
            zero = value_of(wrap(node)) == 0
            return zero if may_hold(zero) else None
        return None


def _parents(node: Node) -> Sequence[Node | None]:
    if node.op is _sloped:  # Its slope is multiplied by 0. Following it would double the work.
        return node.inputs[:2]
    return () if node.op is _unknown else node.inputs


def _fill(
    tangents: Tangents,
    root: Node,
    find: Callable[[Node], Array | None],
    within: Container[Node] | None = None,
) -> Array | None:
    """Return the tangent of `root`, after finding those of its ancestors that are missing."""
    missing, seen = [] if root in tangents else [root], {root}
    for node in missing:
        for parent in _parents(node):
            new = parent not in tangents and parent not in seen
            if new and parent and parent.requires_grad and (within is None or parent in within):
                seen.add(parent)
                missing.append(parent)
    for node in sorted(missing, key=lambda node: node.number):
        tangents[node] = find(node)
    return tangents[root]
