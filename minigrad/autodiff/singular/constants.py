"""Passing no NaN on from the entries of a computed array that are in fact constant.

In `sqrt((d / length) ** 2)` an entry with d = 0 is 0 for every length. Yet the infinite slope of
`sqrt` sends it a NaN, and NaN × 0 spoils the gradient of `length`. The same goes for a score that
is masked with −∞, and for the diagonal of `x[:, None] - x`. So a mask of such entries is followed
forward through the graph. An entry that merely happens to be 0 is not in it: a real pole shows.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from functools import reduce
from operator import and_, or_

import numpy as np

from minigrad.autodiff.mode import is_traced
from minigrad.autodiff.op import operand
from minigrad.autodiff.singular.overflow import may_hold
from minigrad.autodiff.tensor import value_of
from minigrad.engine.graph import Array, Node

Masks = dict[Node, Array]


def _is_zero(x: Array) -> Array:
    return x == 0


# For each argument, the constants that settle the result whatever the other argument is.
_SETTLED_BY: dict[str, Sequence[Callable[[Array], Array] | None]] = {
    "multiply": (_is_zero, _is_zero),
    "divide": (_is_zero, np.isinf),
    "add": (np.isinf, np.isinf),
    "subtract": (np.isinf, np.isinf),
    "power": (_is_zero, None),
    "maximum": (_is_zero, _is_zero),
    "minimum": (_is_zero, _is_zero),
}
_ONLY_IF_IT_WINS = {"power", "maximum", "minimum"}
_MOVES = {"reshape", "transpose", "getitem", "broadcast_to", "identity", "copy"}
_SOFTMAXES = {"softmax", "log_softmax"}
_PRODUCTS = {"matmul", "dot", "convolve"}
# The elementwise ops whose slope is finite wherever their value is. Any other may have a pole.
_GENTLE = {"add", "subtract", "multiply", "negative", "identity", "copy", "astype", "overwrite"}
_GENTLE |= {"exp", "tanh", "sin", "cos", "square", "absolute", "sigmoid", "softplus", "gelu"}
_GENTLE |= {"relu", "leaky_relu", "radbas", "logaddexp", "real", "imag", "conjugate", "complex"}


def _steep_inputs(node: Node) -> list[Node]:
    """List the computed inputs by which a node's slope may be infinite."""
    if node.op.kind != "elementwise" or node.op.selects or node.op.name in _GENTLE:
        return []
    inputs = node.inputs[1:] if node.op.name == "divide" else node.inputs
    is_polynomial = node.op.name == "power" and type(y := node.args[1]) in (int, float) and y >= 1
    return [] if is_polynomial else [x for x in inputs if x and x.op]


def suspects(nodes: Sequence[Node], sources: Container[Node] = ()) -> list[Node]:
    """List, oldest first, the nodes that may have constant entries and lead to a steep op."""
    steep = [x for node in nodes if node.op for x in _steep_inputs(node)]
    if not steep:
        return []
    found: dict[Node, None] = {}
    infinite: set[Node] = set()  # Those whose constants may be infinite.
    for node in nodes:
        if node.op and node not in sources and _may_have_constants(node, found, infinite):
            found[node] = None
            if node.op.name not in ("exp", "softmax") and node.op.kind != "bilinear":
                constants = (_is_constant(node, i, np.isinf) for i in _arrays(node))
                if not infinite.isdisjoint(node.inputs) or (_keeps(node) and any(constants)):
                    infinite.add(node)
    needed = set(steep)
    for node in reversed(found):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in found if node in needed]


def _arrays(node: Node) -> list[int]:
    """List the positions of the arguments that an op has a derivative for."""
    op = node.op
    return [*range(len(node.args) - 1)] if op.variadic else [i for i, f in enumerate(op.vjps) if f]


def _keeps(node: Node) -> bool:
    """Tell whether an infinite constant among the arguments can stay in the result."""
    return node.op.kind == "linear" or node.op.name in ("where", "add", "subtract")


def _is_constant(node: Node, i: int, test: Callable[[Array], Array] | None = None) -> bool:
    """Tell whether an argument needs no gradient, and may have an entry that passes `test`."""
    parent = node.inputs[i]
    if parent and parent.requires_grad:
        return False
    return test is None or is_traced(parent) or bool(np.any(test(node.args[i])))


def _may_have_constants(node: Node, found: Container[Node], infinite: Container[Node]) -> bool:
    name, kind, places = node.op.name, node.op.kind, _arrays(node)
    partly = [node.inputs[i] in found or _is_constant(node, i) for i in places]
    if name == "add" and any(type(x) is float and 0 < x < 0.1 for x in node.args):
        return False  # An ε, which keeps it off the pole.
    if name in _SOFTMAXES:
        return node.inputs[0] in (found if name == "softmax" else infinite)
    if kind == "linear" or name == "where":
        return any(partly) or name.startswith("scatter")
    if name == "relu" or _subtracts_its_like(node):
        return True
    tests = (_is_zero, _is_zero) if name in _PRODUCTS else _SETTLED_BY.get(name, ())
    return (kind in ("elementwise", "reduction") and all(partly)) or any(
        node.inputs[i] in (infinite if test is np.isinf else found) or _is_constant(node, i, test)
        for i, test in enumerate(tests)
        if test
    )


def _recipe(node: Node | None, depth: int = 3) -> tuple[object, ...]:
    """Say from which nodes, and by which elementwise ops, the entries of a node are computed."""
    while node and node.op and node.op.name in _MOVES:
        node = node.inputs[0]
    if not (node and node.requires_grad):
        return ()
    if depth and node.op and node.op.kind == "elementwise":
        return node.op, *(_recipe(x, depth - 1) for x in node.inputs)
    return (node,)


def _ingredients(node: Node | None, value: Array, depth: int = 3) -> list[Array]:
    """Return, for each entry of a node, the constants and the positions that its recipe takes."""
    if not (node and node.requires_grad):
        return [value_of(operand(node, value))]
    if node.op and node.op.name in _MOVES:
        found = _ingredients(node.inputs[0], node.args[0], depth)
        return [node.op(np.broadcast_to(x, node.args[0].shape), *node.args[1:]) for x in found]
    if depth and node.op and node.op.kind == "elementwise":
        return [x for pair in zip(node.inputs, node.args) for x in _ingredients(*pair, depth - 1)]
    return [np.arange(value.size).reshape(value.shape)]


def _subtracts_its_like(node: Node) -> bool:
    """Tell whether some entries may be a value minus itself."""
    return node.op.name == "subtract" and _recipe(node.inputs[0]) == _recipe(node.inputs[1])


def masks_of(nodes: Sequence[Node]) -> Masks:
    """Return, for those of the `suspects` that have any, the mask of their constant entries."""
    masks: Masks = {}
    for node in nodes:
        if may_hold(mask := _mask(node, masks)):
            masks[node] = np.broadcast_to(mask, node.value.shape)
    return masks


def _mask(node: Node, masks: Masks) -> Array:
    op, places = node.op, _arrays(node)
    args = [value_of(operand(*pair)) for pair in zip(node.inputs, node.args)]
    fixed = [masks.get(node.inputs[i], np.bool_(_is_constant(node, i))) for i in places]

    def applied(marks: Sequence[Array]) -> Array:
        """Do the op on other arrays, each spread over the shape of the one that it stands for."""
        given = {i: np.broadcast_to(x, np.shape(args[i])) for i, x in zip(places, marks)}
        return op(*[given.get(i, x) for i, x in enumerate(args)])

    if op.name in _SOFTMAXES:
        return fixed[0] & (applied(args) == (0 if op.name == "softmax" else -np.inf))
    if op.kind == "linear" or op.name == "where":  # A NaN reaches all that depends on its entry.
        return applied([np.where(x, 0.0, np.nan) for x in fixed]) == 0
    if op.name in _PRODUCTS:  # Count the terms with a factor that varies, and none that is 0.
        varies = [np.where(x, 0.0, 1.0) for x in fixed]
        counts = [np.where(x & (y == 0), 0.0, 1.0) for x, y in zip(fixed, args)]
        return applied([varies[0], counts[1]]) + applied([counts[0], varies[1]]) == 0
    if op.kind == "reduction":
        each, along = np.broadcast_to(fixed[0], args[0].shape), (args[1], None, args[1] is not None)
        has_zero = op.name == "prod" and np.any(each & (args[0] == 0), *along)
        return np.all(each, *along) | has_zero
    settled = [reduce(and_, fixed)]
    if op.name == "relu":
        settled.append(args[0] < 0)
    if _subtracts_its_like(node):
        sides = map(_ingredients, node.inputs, node.args)
        settled.append(reduce(and_, map(np.equal, *sides), np.True_))
    for i, test in enumerate(_SETTLED_BY.get(op.name, ())):
        if test and may_hold(fixed[i]):
            settled.append(fixed[i] & test(args[i]))
            if op.name in _ONLY_IF_IT_WINS:
                settled[-1] = settled[-1] & (applied(args) == 0) & (args[1 - i] != 0)
    return reduce(or_, settled)


def cleared(g: Array, mask: Array) -> Array:
    """Return a gradient with 0 in place of what is not finite at the constant entries."""
    return np.where(mask & ~np.isfinite(value_of(g)), 0, g)
