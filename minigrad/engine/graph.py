"""The recorded graph, and the backward sweep that applies the chain rule to it."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import count
from math import isfinite
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .mode import DEFAULT_MODE, RULES, current_mode

Array = Any  # An ndarray or a NumPy scalar; also a tensor, where a gradient is itself recorded.
Shape = tuple[int, ...]
Inputs = Sequence["Node | None"]
Parts = list[tuple[int, Array]]  # Gradients, each with the position of the input that it is for.
next_number = count().__next__
by_number = attrgetter("number")
FLOAT = np.float64


class Node:
    """One value in a graph. Nodes point only at their inputs, so a graph has no cycles.

    Attributes:
        value: An ndarray or a NumPy scalar.
        requires_grad: Whether gradients flow back through this node.
        op: The `Op` that computed it, or `None` for a leaf.
        inputs: For each argument of `op`, its node, or `None` for a constant.
        args: The arguments as plain values. They outlive an update of a leaf's `value`.
        number: Its place in the order of creation, which is a topological order.
        grad, notes: What `backward` left here, and what other code did, such as a name.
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


class SparseGrad(NamedTuple):
    """The gradient of `x[where]`, not yet laid into zeros. So n reads of `x` cost n, not n²."""

    where: Any
    values: Array


class GradAccumulator(dict[Node, Array]):
    """The gradient of each node, added up over all its uses."""

    def __init__(self, start: Iterable[tuple[Node, Array]] | dict[Node, Array] = ()) -> None:
        self.update(start)
        self.sparse: dict[Node, list[SparseGrad]] = {}

    def add(self, node: Node, part: Array) -> None:
        """Count one use of `node`. This undoes broadcasting, so that no vjp has to."""
        value = node.value
        if not type(part) is type(value) is FLOAT:
            if type(part) is SparseGrad:
                return self.sparse.setdefault(node, []).append(part)
            if part.shape != value.shape:
                part = unbroadcast(part, value.shape)
            if part.dtype != value.dtype:
                part = (part if value.dtype.kind == "c" else part.real).astype(value.dtype)
        self[node] = self[node] + part if node in self else part

    def total(self, node: Node) -> Array:
        """Return the finished sum, or `None` if nothing was added."""
        if node in self.sparse:
            indices, values = zip(*self.sparse.pop(node))
            self.add(node, RULES.get("scatter", scatter)(*values, (node.value.shape, indices)))
        return self.get(node)


def scatter(*args: Any) -> Array:
    """Add parts into zeros, each at its index. The last argument is `(shape, indices)`."""
    *parts, (shape, indices) = args
    total = np.zeros(shape, parts[0].dtype)
    for index, part in zip(indices, parts):
        np.add.at(total, index, part)  # An entry that is picked twice gets both gradients.
    return total


def pull_back(
    node: Node, g: Array, out: Array, args: Sequence[Array], wanted: Container[Node]
) -> Parts:
    """Apply the vjps of one node: turn its gradient `g` into one for each wanted input."""
    op, parts = node.op, []
    if op.variadic:
        return [x for x in enumerate(op.vjps[0](g, out, *args)) if node.inputs[x[0]] in wanted]
    for position, parent in enumerate(node.inputs):
        if parent in wanted:
            if position >= op.arrays or (vjp := op.vjps[position]) is None:
                raise TypeError(
                    f"{op.name} has no derivative for its argument {position}, which needs a "
                    "gradient. Give the op a vjp for it, or pass its .detach()."
                )
            parts.append((position, vjp(g, out, *args)))
    return parts


@np.errstate(all="ignore")
def sweep(
    nodes: list[Node],
    seeds: dict[Node, Array],
    rule: Callable[..., Parts] = pull_back,
    keep: Container[Node] | None = None,
) -> GradAccumulator:
    """Find the gradients of `nodes`, which are oldest first, given those of the roots in `seeds`.

    All uses of a node are newer than it is, so its gradient is complete when its turn comes.
    A complex gradient travels as its conjugate, so that the vjps of real numbers hold for it.
    Seam: another `rule` gives higher derivatives. With `keep`, all other gradients are freed.
    """
    grads, wanted = GradAccumulator(seeds), set(nodes)
    for node in reversed(nodes):
        g, op, inputs = grads.total(node) if grads.sparse else grads.get(node), node.op, node.inputs
        # The chain rule. The first two cases are the third, written out for speed.
        if rule is pull_back and len(inputs) == 2 and op.binary:
            (a, b), (x, y), (by_a, by_b) = inputs, node.args, op.vjps
            if a in wanted:
                grads.add(a, by_a(g, node.value, x, y))
            if b in wanted:
                grads.add(b, by_b(g, node.value, x, y))
        elif rule is pull_back and op and op.unary and inputs[0] in wanted and not any(inputs[1:]):
            grads.add(inputs[0], op.vjps[0](g, node.value, *node.args))
        elif not wanted.isdisjoint(inputs):
            for position, part in rule(node, g, node.value, node.args, wanted):
                grads.add(inputs[position], part)
        if keep is not None and node not in keep:
            grads.pop(node, None)
    return grads


def is_finite(g: Array) -> bool:
    """Tell whether `g` has no NaN or infinity. On a small array, a byte search beats `.all()`."""
    return isfinite(g) if type(g) is FLOAT else False not in np.isfinite(g).tobytes()


def gradients(nodes: list[Node], seeds: dict[Node, Array]) -> dict[Node, Array]:
    """Sweep for `Tensor.backward`. The gradient by a complex x + i y is ∂L/∂x + i ∂L/∂y.

    Seam: the library has a more careful sweep. That is for graphs on which it has left notes, and
    for a NaN, which may come from an entry that the result does not use.
    """
    careful = RULES.get("careful sweep")
    noted = [node for node in nodes if node.notes and node.notes.keys() != {"name"}]
    if careful and (noted or current_mode() is not DEFAULT_MODE):
        return careful(nodes, seeds)
    grads = sweep(nodes, seeds)
    for node, g in grads.items():
        if node.op is None and careful and not is_finite(g):
            return careful(nodes, seeds, met_nan=True)
        if type(g) is not FLOAT:
            grads[node] = g.conj()
    return grads
