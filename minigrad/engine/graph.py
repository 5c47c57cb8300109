"""The recorded graph, and the backward sweep that applies the chain rule to it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np

Array = Any  # An ndarray or a NumPy scalar; also a tensor, where a gradient is itself recorded.
Shape = tuple[int, ...]
Inputs = Sequence["Node | None"]
Parts = list[tuple[int, Array]]  # Gradients, each with the position of the input that it is for.
next_number = count().__next__
by_number = attrgetter("number")


class Node:
    """One value in a graph. Nodes point only at their inputs, so a graph has no cycles.

    Attributes:
        value: An ndarray or a NumPy scalar.
        requires_grad: Whether gradients flow back through this node.
        op: The `Op` that computed it, or `None` for a leaf.
        inputs: For each argument of `op`, its node, or `None` for a constant.
        args: The arguments as plain values. They outlive an update of a leaf's `value`.
        number: Its place in the order of creation, which is a topological order.
        grad: What `backward` left here.
        _own: `grad` itself, once that is a copy which no other node shares.
        notes: Whatever other code has to say about it, such as a name.
    """

    __slots__ = "_own", "args", "grad", "inputs", "notes", "number", "op", "requires_grad", "value"

    def __init__(
        self,
        value: Array,
        requires_grad: bool = False,
        op: Any = None,
        inputs: Any = (),
        args: Any = (),
    ) -> None:
        self.value, self.requires_grad = value, requires_grad
        self.op, self.inputs, self.args = op, inputs, args
        self.number = next_number()
        self.grad: Array = None
        self.notes: dict[str, Any] | None = None

    def own_grad(self) -> Array:
        """Return `grad`, safe to write into. A sweep may give several nodes the same array."""
        if self.grad is not None and self.grad is not getattr(self, "_own", None):
            self.grad = self._own = np.array(self.grad, order="C")
        return self.grad

    def note(self, key: str, default: Any = None) -> Any:
        """Look up one of the notes."""
        return default if self.notes is None else self.notes.get(key, default)

    def annotate(self, **notes: Any) -> None:
        """Add to the notes. A change makes a new dict, by which compiled code notices it."""
        if self.notes is None:
            self.notes = notes
        elif any(self.notes.get(key) is not value for key, value in notes.items()):
            self.notes = self.notes | notes


def toposort(roots: Iterable[Node], since: int = 0) -> list[Node]:
    """List the nodes that `roots` pass a gradient to, and `roots` themselves, oldest first.

    The walk does not go on past a node whose number is below `since`.
    """
    nodes = [root for root in dict.fromkeys(roots) if root.requires_grad]
    seen = {None, *nodes}
    for node in nodes:  # The list grows under the loop: a breadth-first walk with no recursion.
        if node.number >= since:
            for parent in node.inputs:
                if parent not in seen and parent.requires_grad:
                    seen.add(parent)
                    nodes.append(parent)
    nodes.sort(key=by_number)
    return nodes


def unbroadcast(g: Array, shape: Shape) -> Array:
    """Sum `g` over the axes along which an array of `shape` was broadcast."""
    extra = g.ndim - len(shape)
    if g.shape[extra:] == shape:
        return g.sum(tuple(range(extra)) if shape else None)
    stretched = [extra + axis for axis, length in enumerate(shape) if length == 1]
    return g.sum((*range(extra), *stretched)).reshape(shape)


class GradAccumulator(dict[Node, Array]):
    """The gradient of each node, added up over all its uses."""

    def add(self, node: Node, part: Array) -> None:
        """Count one use of `node`. This undoes broadcasting, so that no rule has to."""
        value = node.value
        if part.shape != value.shape:
            part = unbroadcast(part, value.shape)
        if part.dtype != value.dtype:
            part = (part if value.dtype.kind == "c" else part.real).astype(value.dtype)
        self[node] = self[node] + part if node in self else part

    def total(self, node: Node) -> Array:
        """Return the finished sum, or `None` if nothing was added."""
        return self.get(node)


def pull_back(
    node: Node, g: Array, out: Array, args: Sequence[Array], wanted: Container[Node]
) -> Parts:
    """Apply the vjps of one node: turn its gradient `g` into one for each wanted input."""
    op, parts = node.op, []
    for position, parent in enumerate(node.inputs):
        if parent in wanted:
            if position >= len(op.vjps) or op.vjps[position] is None:
                raise TypeError(
                    f"{op.name} has no derivative for its argument {position}, which needs a "
                    "gradient. Give the op a vjp for it, or pass its .detach()."
                )
            parts.append((position, op.vjps[position](g, out, *args)))
    return parts


def sweep(
    nodes: list[Node],
    seeds: dict[Node, Array],
    rule: Callable[..., Parts] = pull_back,
    accumulator: type[GradAccumulator] = GradAccumulator,
) -> GradAccumulator:
    """Find the gradient of each of `nodes`, which are oldest first, given the roots' in `seeds`.

    All uses of a node are newer than it is, so its gradient is complete when its turn comes.
    A complex gradient travels as its conjugate, so that the vjps of real numbers hold for it.
    Seam: another `rule` or `accumulator` gives higher derivatives and sparse gradients.
    """
    grads, wanted = accumulator(seeds), set(nodes)
    for node in reversed(nodes):
        g = grads.total(node)
        if not wanted.isdisjoint(node.inputs):
            for position, part in rule(node, g, node.value, node.args, wanted):
                grads.add(node.inputs[position], part)
    return grads


def gradients(nodes: list[Node], seeds: dict[Node, Array]) -> dict[Node, Array]:
    """Do `sweep`, and give ∂L/∂x + i ∂L/∂y for a complex x + i y."""
    return {node: g.conj() for node, g in sweep(nodes, seeds).items()}
