"""The slips of backpropagation, each as a change to the backward sweep."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Node
from minigrad.check.rules import passed_back
from minigrad.check.slips.network import KNOWN, SMOOTH, Network, Product, Unit
from minigrad.check.slips.values import MISSING_DERIVATIVE, MISSING_SUM, OVERWRITTEN, TRANSPOSED

Edge = tuple[Node, int | None]  # What a node passes to one argument, or (None) its own gradient.


class VjpCall(NamedTuple):
    """What a node's derivative rule is about to be given, and the gradients found so far."""

    g: np.ndarray
    args: list[np.ndarray]
    sums: dict[Node, np.ndarray]

    def using(self, position: int, x: np.ndarray) -> VjpCall:
        """Replace one argument."""
        return self._replace(args=[*self.args[:position], x, *self.args[position + 1 :]])


class Slip(NamedTuple):
    """A mistake in one layer. If it has a `rate`, each edit takes that as a keyword."""

    text: str
    layer: int
    edits: dict[Edge, Callable[..., VjpCall]]
    rate: float | None = None


def of_layer(network: Network, number: int) -> Iterator[Slip]:
    """Yield the slips that show first in a layer's own gradients."""
    products = network.layers[number]
    yield from of_units(network.units(number), number, number == max(network.layers))
    edits: dict[Edge, Callable[..., VjpCall]] = {
        (p.path[0], p.weight): partial(_from_net_input, p, p.below) for p in products if p.below
    }
    yield Slip("the net input is used in place of the activation", number, edits)
    weights = products[0].path[0].inputs[products[0].weight]
    while weights.op:
        weights = weights.inputs[0]
    if weights.value.ndim == 2:
        yield Slip(TRANSPOSED, number, {(weights, None): _transposed})
    reads = [network.parameters(p) for p in products]
    biases = [edges[1:] for edges in reads]
    for chosen, (word, end) in product((reads, biases), (("first", 0), ("last", -1))):
        text = f"{MISSING_SUM}, and only the {word} of {{}} terms counts"
        if len(products) > 1:
            dropped = [edge for edges in chosen if edges is not chosen[end] for edge in edges]
            edits = dict.fromkeys(dropped, nothing)
            yield Slip(text.format(len(products)) + OVERWRITTEN, number, edits)
        else:
            for axis, length in enumerate(products[0].path[0].value.shape):
                edit = partial(_one_term, axis, end)
                yield Slip(text.format(length), number, dict.fromkeys(chosen[0], edit))


def of_way_back(network: Network, number: int, claims: dict[int, np.ndarray]) -> Iterator[Slip]:
    """Yield the slips in what a layer passes back, which show first in the layer below."""
    products = network.layers[number]

    def each(edit: Callable[..., VjpCall]) -> dict[Edge, Callable[..., VjpCall]]:
        return {(p.path[0], 1 - p.weight): partial(edit, p) for p in products}

    def updated(total: bool, p: Product, rule: VjpCall, rate: float) -> VjpCall:
        node = p.path[0]
        i, index = network.entries[node.inputs[p.weight]]
        if total and i in claims:
            step = claims[i].ravel()[index]
        else:
            step = passed_back(node, p.weight, rule.g, node.value, node.args)
        return rule.using(p.weight, rule.args[p.weight] - rate * step)

    yield Slip("the error is passed back in place of δ", number, each(_error))
    text = "the weights are updated before the hidden δ is found"
    yield Slip(text, number, each(partial(updated, True)), rate=0)
    if len(products) > 1:  # The step may be that of one pattern.
        yield Slip(text, number, each(partial(updated, False)), rate=0)
    if all(_is_square(p.path[0].args[p.weight]) for p in products):
        edits = each(lambda p, rule: rule.using(p.weight, rule.args[p.weight].T))
        yield Slip("a matrix on the way back is transposed", number, edits)


def of_units(units: list[Unit], layer: int, last: bool = False) -> Iterator[Slip]:
    """Yield the slips in the derivative of an activation."""
    name, slip = units[0].name, partial(sloped, layer, units)
    yield slip(MISSING_DERIVATIVE + (f" ({name})" if name != "f" else ""), lambda net, y: 1.0)
    for other, (f, slope) in KNOWN.items():
        if other != name:
            text = f"{other}'s f′ is used in place of {name}'s"
            yield slip(text, lambda net, y, f=f, slope=slope: slope(f(net)))
            if other in ("sigmoid", "tanh"):  # These are usually written in terms of the output.
                yield slip(text, lambda net, y, slope=slope: slope(y))
    if name in SMOOTH:
        f, slope = SMOOTH[name]
        text = "f′ is evaluated at the {}, but its formula wants the {}"
        yield slip(text.format("output", "net input"), lambda net, y: slope(f(y)))
        yield slip(text.format("net input", "output"), lambda net, y: slope(net))
    if last and name in ("sigmoid", "softmax"):
        text = "f′ is applied once too often (a cross-entropy cancels it)"
        yield Slip(text, layer, {(u.net, None): partial(_squashed, u.out.value) for u in units})


def sloped(
    layer: int, units: list[Unit], text: str, slope: Callable[..., np.ndarray | float]
) -> Slip:
    """Go back through an activation with `slope(net, y)` as its derivative."""

    def edit(unit: Unit, rule: VjpCall) -> VjpCall:
        return rule._replace(g=rule.sums[unit.out] * slope(unit.net.value, unit.out.value))

    return Slip(text, layer, {(unit.net, None): partial(edit, unit) for unit in units})


def _squashed(y: np.ndarray, rule: VjpCall) -> VjpCall:
    return rule._replace(g=rule.g * y * (1 - y))


def nothing(rule: VjpCall) -> VjpCall:
    """Pass nothing back."""
    return rule._replace(g=np.zeros_like(rule.g))


def _transposed(rule: VjpCall) -> VjpCall:
    return rule._replace(g=rule.g.T.reshape(rule.g.shape))


def _is_square(x: np.ndarray) -> bool:
    return x.ndim == 2 and x.shape == x.T.shape


def _one_term(axis: int, end: int, rule: VjpCall) -> VjpCall:
    kept = np.zeros_like(rule.g)
    if axis < kept.ndim:
        np.moveaxis(kept, axis, 0)[end] = np.moveaxis(rule.g, axis, 0)[end]
    return rule._replace(g=kept)


def _error(p: Product, rule: VjpCall) -> VjpCall:
    g = rule.sums[p.unit.out]
    for node, parent in zip(p.path[:0:-1], p.path[-2::-1]):
        g = passed_back(node, node.inputs.index(parent), g, node.value, node.args)
    return rule._replace(g=g)


def _from_net_input(p: Product, below: Unit, rule: VjpCall) -> VjpCall:
    def again(node: Node | None, value: np.ndarray) -> np.ndarray:
        if node is below.out:
            return below.net.value
        if not node or not node.op or node.op.kind != "linear":
            return value
        return node.op.forward(*map(again, node.inputs, node.args))

    position = 1 - p.weight
    return rule.using(position, again(p.path[0].inputs[position], rule.args[position]))
