"""Finding the layers and activations in a recorded loss, however they were written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Node
from minigrad.check.trial import RecordedProgram
from minigrad.ops.neural import activations as neural
from minigrad.ops.vectors import joined

Curve = Callable[[np.ndarray], np.ndarray]
# Each activation f, and its slope f′ as a function of the output y = f(net).
SMOOTH: dict[str, tuple[Curve, Curve]] = {
    "sigmoid": (neural.sigmoid, lambda y: y * (1 - y)),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "softplus": (neural.softplus, lambda y: -np.expm1(-y)),
}
KNOWN = SMOOTH | {
    "relu": (neural.relu, lambda y: y > 0),
    "leaky relu": (neural.leaky_relu, lambda y: np.where(y > 0, 1, 0.01)),
}
MOVES = {"reshape", "transpose", "getitem", "gather", "windows", "flip", "copy"}
ARITHMETIC = {"add", "subtract", "negative", "multiply", "divide"}
LONGEST = 16  # The most ops that an activation is written out in.


class Unit(NamedTuple):
    """One use of an activation. Where there is none, `out` is `net`."""

    name: str
    net: Node
    out: Node


class Product(NamedTuple):
    """One use of a layer's weights, which are argument `weight` of `path[0]`.

    `path` leads from there, by way of any biases, to the net input.
    """

    path: list[Node]
    weight: int
    unit: Unit
    below: Unit | None


def name_of(node: Node) -> str:
    """Return the name of the op that made `node`, or ""."""
    return node.op.name if node.op else ""


def rearrangements(nodes: list[Node]) -> dict[Node, tuple[Node, np.ndarray]]:
    """Give for each node the one that it only rearranges, or itself, and the flat entries read."""
    origins: dict[Node, tuple[Node, np.ndarray]] = {}
    for node in nodes:
        if name_of(node) in MOVES:
            base, index = origins[node.inputs[0]]
            origins[node] = base, np.asarray(node.op.forward(index, *node.args[1:]))
        else:
            origins[node] = node, np.arange(node.value.size).reshape(node.value.shape)
    return origins


class Network:
    """A graph, read as layers that are counted from 1 at the input.

    Attributes:
        entries: For a node that only rearranges a variable, the variable's number and its entries.
        layers: The products of each layer: one, or one for each pattern.
        owners: For each variable, the layer of each entry, or 0.
    """

    def __init__(self, graph: RecordedProgram, claimed: Container[int]) -> None:
        self.users: dict[Node, list[Node]] = defaultdict(list)
        numbers = {leaf: i for i, leaf in enumerate(graph.leaves)}
        origins = rearrangements(graph.nodes).items()
        self.entries = {
            x: (numbers[base], index) for x, (base, index) in origins if base in numbers
        }
        for node in graph.nodes:
            for parent in dict.fromkeys(node.inputs):
                self.users[parent].append(node)
        self.layers: dict[int, list[Product]] = defaultdict(list)
        self.owners = [np.zeros(leaf.value.size, int) for leaf in graph.leaves]
        self.weights = dict(self._weights(graph, claimed))
        latest: dict[Node, tuple[int, Unit | None]] = {}
        for node in graph.nodes:
            reached = (latest[parent] for parent in node.inputs if parent in latest)
            latest[node] = max(reached, key=lambda pair: pair[0], default=(0, None))
            if node in self.weights:
                latest[node] = self._add(node, *latest[node])

    def _weights(
        self, graph: RecordedProgram, claimed: Container[int]
    ) -> Iterator[tuple[Node, int]]:
        """Yield each product of weights and a layer's input, with the weights' position."""
        # The variables behind each node that has no layer behind it.
        direct = {leaf: {i} for i, leaf in enumerate(graph.leaves)}
        for node in graph.nodes:
            if not node.op:
                continue
            sources = [direct.get(parent, set()) for parent in node.inputs]
            is_product = node.op.kind == "bilinear" or node.op.name == "affine"
            held = [p for p in (1, 0) if is_product and node.inputs[p] in self.entries]
            if held and sources[0].isdisjoint(sources[1]):  # λ w @ w is a regularizer.
                yield node, max(held, key=lambda p: all(i in claimed for i in sources[p]))
            elif all(x in direct for x in node.inputs if x and x.requires_grad):
                direct[node] = set().union(*sources)

    def _add(self, node: Node, depth: int, below: Unit | None) -> tuple[int, Unit]:
        path, weight = [node], self.weights[node]
        while len(users := self.users[path[-1]]) == 1 and self._only_shifts(users[0], path[-1]):
            path += users
        product = Product(path, weight, self.unit(path[-1]), below)
        i, index = self.entries[node.inputs[weight]]
        number = int(self.owners[i][index].max(initial=0)) or depth + 1  # Weights may be shared.
        self.layers[number].append(product)
        for user, position in self.parameters(product):
            i, index = self.entries[user.inputs[position]]
            self.owners[i][index] = number
        return number, product.unit

    def _only_shifts(self, node: Node, net: Node) -> bool:
        others = (x for x in node.inputs if x and x.requires_grad and x is not net)
        fits = name_of(node) in {"add", *MOVES} and node.value.size == net.value.size
        return fits and all(x in self.entries for x in others)

    def parameters(self, product: Product) -> list[tuple[Node, int]]:
        """List the nodes and positions at which the weights, and then any biases, are read."""
        reads = [(n, p) for n in product.path for p, x in enumerate(n.inputs) if x in self.entries]
        first = product.path[0]
        return [(n, p) for n, p in reads if (n, p) != (first, 1 - product.weight)]

    def units(self, layer: int) -> list[Unit]:
        """List a layer's uses of its activation. One pattern alone may not show which it is."""
        units = [p.unit for p in self.layers[layer]]
        nets, outs = joined([u.net.value for u in units]), joined([u.out.value for u in units])
        name = _recognized(nets, outs) if any(u.out is not u.net for u in units) else ""
        return [unit._replace(name=name or units[0].name) for unit in units]

    def batch_sizes(self) -> set[int]:
        """Return what a mean may divide by: the number of patterns, or of all their outputs."""
        if not self.layers:
            return set()
        nodes = [(p.path[0], p.weight) for p in self.layers[max(self.layers)]]
        # (patterns × in) (patterns × out) / (in × out) = patterns²
        squares = (n.args[1 - w].size * n.value.size / n.args[w].size for n, w in nodes)
        return {round(sum(x**0.5 for x in squares)), sum(n.value.size for n, _ in nodes)}

    def unit(self, net: Node) -> Unit:
        """Find the activation of `net`: by its values, or else by where it stands."""
        ends = list(self._ends(net))
        for end in reversed(ends):
            if name := _recognized(net.value, end.value):
                return Unit(name, net, end)
        if ends and not self.weights.keys().isdisjoint(self.users[ends[-1]]):
            return Unit(name_of(ends[0]) if len(ends) == 1 else "f", net, ends[-1])
        op = ends[0].op if ends and net in ends[0].inputs else None
        if op and op.kind == "elementwise" and op.name not in ARITHMETIC:
            return Unit(op.name, net, ends[0])
        return Unit("the identity", net, net)

    def _ends(self, net: Node) -> Iterator[Node]:
        """Yield the nodes of its shape that depend on `net` alone and carry all of its effect."""
        inside, front = {net}, set(self.users[net])
        while front and len(inside) <= LONGEST:
            front.remove(node := min(front, key=lambda node: node.number))
            if node in self.weights or any(
                x and x.requires_grad and x not in inside for x in node.inputs
            ):
                return
            if not front and node.value.shape == net.value.shape:
                yield node
            inside.add(node)
            front.update(self.users[node])


def _recognized(net: np.ndarray, out: np.ndarray) -> str:
    def gives(y: np.ndarray) -> bool:
        return np.abs(y - out).max(initial=0) <= 100 * np.finfo(out.dtype).eps * scale

    scale = np.abs(out).max(initial=1)
    for name, (f, _) in KNOWN.items():
        if gives(f(net)):
            return name
    leak = np.ravel(out / net)[net.argmin()]
    if 0 < leak < 0.5 and net.min() < 0 and gives(np.maximum(net, leak * net)):
        return "leaky relu"
    return "softmax" if any(gives(neural.softmax(net, axis)) for axis in range(net.ndim)) else ""
