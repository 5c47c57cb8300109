"""The op that stands for a whole loop. Its derivative and its batched form are loops too.

An op has one result, so a loop's is a `Bundle`, from which `part` takes the value of any node of
the body: in the last pass, or in all. The backward loop takes what it needs in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Array, Node, Op, Tensor, current_mode, node_of, switch, wrap
from minigrad.autodiff.backward import careful_rule
from minigrad.autodiff.op import identity, operands
from minigrad.autodiff.transforms.batching import Example, batch_size, replay
from minigrad.compiler.loops.bodies import Body, BodyTrace, Traced, example_of
from minigrad.engine import graph
from minigrad.engine.graph import GradAccumulator, pull_back

_SMALL = 16  # Entries. A value this small is quicker to load than to compute again.
# The backward loop computes these ops again, and does not store their results.
_CHEAP = {"add", "subtract", "multiply", "divide", "negative", "square", "absolute", "power"}
_CHEAP |= {"copy", "astype", "identity", "detach", "overwrite"}
# These have a finite derivative at every finite number, so they need no NaN mask.
_HARMLESS = _CHEAP - {"divide", "power"}
_HARMLESS |= {"tanh", "sigmoid", "sin", "cos", "affine", "sum", "relu"}


class Key(NamedTuple):
    """Names a part: a node of the body, in the last pass or `stacked` over all of them."""

    position: int
    stacked: bool


class Bundle:
    """The value of a loop. To a sweep it looks like one number.

    Attributes:
        part: Gives the array for a key.
        is_guess: The loop has not been run, so only the shapes and dtypes of its parts are right.
    """

    ndim, size, dtype = 0, 1, np.dtype(np.float64)

    def __init__(
        self, part: Callable[[Key], Array], is_guess: bool = False, shape: tuple[int, ...] = ()
    ) -> None:
        self.part, self.is_guess, self.shape = part, is_guess, shape


class Cotangents(dict[Any, Array]):
    """The gradient of a node with several results: that of each, by its key."""

    shape, dtype = (), Bundle.dtype

    def __add__(self, other: Cotangents) -> Cotangents:
        return Cotangents(self | {k: self[k] + g if k in self else g for k, g in other.items()})


class _Part(Op):
    def __call__(self, *operands: Any) -> Array:
        bundle, key = operands
        return bundle.part(key) if isinstance(bundle, Bundle) else super().__call__(bundle, key)


part_op = _Part(
    "part",
    lambda bundle, key: bundle.part(key),
    [lambda g, out, bundle, key: Cotangents({key: g})],
).describe(batch=lambda op, batched, bundle, key: bundle.part(key))


class LoopOp(Op):
    """Takes an operand for each input of its body, then one that is always traced, then `None`."""

    def __init__(self, body: Body, length: int, reverse: bool) -> None:
        raises = any(node.op and node.op.raises for node in body.nodes)
        value = partial(_value, body, length, reverse)
        super().__init__("loop", value, [_vjp], variadic=True)
        self.describe(batch=_batch, raises=raises)
        self.body, self.passes, self.reverse = body, length, reverse

    def __call__(self, *given: Array) -> Array:
        if (loops := current_mode().loops) is None:
            return _run(self.body, self.passes, self.reverse, given)
        return super().__call__(*given[: self.body.inputs.stop], loops.anchor, None)


def _value(body: Body, length: int, reverse: bool, *given: Array) -> Bundle:
    if not current_mode().loops.guesses():
        return _run(body, length, reverse, given)

    def guess(key: Key) -> Array:
        example = body.nodes[key.position].value
        return np.broadcast_to(example, (length, *example.shape)) if key.stacked else example

    return Bundle(guess, is_guess=True)


def _run(body: Body, length: int, reverse: bool, given: Sequence[Array]) -> Bundle:
    """Apply the body pass by pass, to arrays or to tensors."""
    passes = []
    carried, fixed = given[: body.rows.start], given[body.rows.stop : body.inputs.stop]
    order = slice(None, None, -1 if reverse else 1)
    for i in range(length)[order]:
        passes.append(body.apply([*carried, *[given[j][i] for j in body.rows], *fixed]))
        carried = [passes[-1][j] for j in body.nexts]

    def part(key: Key) -> Array:
        if key.stacked:
            return np.stack([values[key.position] for values in passes[order]])
        return identity(passes[-1][key.position])

    return Bundle(part)


def _vjp(g: Cotangents, out: Tensor, *given: Array) -> list[Array]:
    op, trace = node_of(out).op, BodyTrace()
    body = op.body
    needy = body.reaching([key.position for key in g], body.differentiable(given[:-2]))
    values, grads, replayed = trace.follow(_backward_pass, body, trace, g, given, needy)
    forward = RecordedLoop(out)
    saved = {
        node_of(values[i]): partial(forward.part, i, True)
        for i in [*range(body.rows.start), *_worth_saving(body)]
        if values[i] is not None
    }
    traced = trace.body(list(grads.values()), saved, replayed)
    backward = RecordedLoop.of(traced, op.passes, not op.reverse)
    found = {i: backward.part(at, i in body.rows) for i, at in zip(grads, traced.exposed)}
    return [
        found[i] if i in found else np.broadcast_to(np.zeros((), x.dtype), x.shape)
        for i, x in enumerate(given[:-1])
    ]


def _backward_pass(
    body: Body, trace: BodyTrace, g: Cotangents, given: Sequence[Array], needy: set[int]
) -> tuple[list[Array], dict[int, Array], set[Node]]:
    """Trace the body and its sweep. Return its values, its inputs' gradients, and its nodes."""
    create_graph, inputs = current_mode().grad, []
    wanted = body.differentiable(given[:-2])
    for i, node in zip(body.inputs, body.nodes):
        kind = {} if i < body.rows.start else trace.rows if i in body.rows else trace.fixed
        inputs.append(trace.take(kind, given[i], node.value))
        node_of(inputs[-1]).requires_grad = i in wanted
    with switch(grad=True):
        values = body.apply(inputs, body.reaching(needy, range(len(body.nodes))))
    replayed, seeds = set(trace.nodes), GradAccumulator()

    def zeros(i: int) -> Array:
        return np.zeros(body.nodes[i].value.shape, body.nodes[i].value.dtype)[()]

    # A node's gradient is a carry of the backward loop if its last value is a result of the loop,
    # or if the next pass reads it.
    ends = [key.position for key in g if not key.stacked]
    ends += [i for j, i in enumerate(body.nexts) if j in needy]
    carries = {
        i: trace.take(trace.carries, g.get(Key(i, False), zeros(i)), zeros(i))
        for i in sorted(needy.intersection(ends))
    }
    rows = [(k.position, x) for k, x in g.items() if k.stacked and k.position in needy]
    for i, x in [
        *carries.items(),
        *[(i, trace.take(trace.rows, x, zeros(i))) for i, x in rows],
    ]:
        seeds.add(node_of(values[i]), x)
    nodes = [node_of(values[i]) for i in sorted(needy)]
    sums = _sweep(nodes, seeds, create_graph)
    grads = {i: sums[node_of(values[i])] for i in body.inputs if i in needy}
    for i, x in carries.items():
        parts = [
            grads[j] for j, following in enumerate(body.nexts) if following == i and j in grads
        ]
        trace.nexts[node_of(x)] = sum(parts[1:], parts[0]) if parts else zeros(i)
    for i in grads:
        if i >= body.rows.stop:
            total = trace.take(trace.carries, zeros(i), zeros(i))
            grads[i] = trace.nexts[node_of(total)] = total + grads[i]
    return values, grads, replayed


def _sweep(nodes: list[Node], seeds: dict[Node, Array], create_graph: bool) -> dict[Node, Array]:
    """Sweep one pass. It carries NaN masks only if a `where` or the like could hide a NaN.

    A NaN that gets through is noticed after the loop, and the function is then traced with masks.
    """
    ops = [node.op for node in nodes if node.op]
    risky = any(
        op.kind not in ("linear", "bilinear") and not op.selects and op.name not in _HARMLESS
        for op in ops
    )
    if risky and any(op.selects and op.kind != "linear" for op in ops):
        rule = careful_rule(nodes, seeds, create_graph, None, looped=True, spared=[])
        return graph.sweep(nodes, seeds, rule)
    wanted = set(nodes)

    def plain(node: Node, g: Array, *_: object) -> graph.Parts:
        out, args = operands(node, create_graph)
        if node.op.length and create_graph:
            current_mode().loops.expect(out != 0)
        return pull_back(node, g, out, args, wanted)

    return graph.sweep(nodes, seeds, plain)


def _worth_saving(body: Body) -> list[int]:
    """List the steps that the backward loop reads from memory. It computes the others again."""

    def is_worth(node: Node) -> bool:
        op, size = node.op, node.value.size
        if op is part_op:
            return not node.args[1].stacked
        if op.kind == "linear":
            return op.selects and _SMALL * max(size, _SMALL) <= np.size(node.args[0])
        return size <= _SMALL or not (op.name in _CHEAP or op.plain or op.name == "where")

    return [
        i
        for i in sorted(body.reached(range(body.rows.stop)).difference(body.inputs))
        if not (isinstance((node := body.nodes[i]).op, LoopOp) or node.note("recomputed"))
        and is_worth(node)
    ]


def _batch(op: LoopOp, batched: Sequence[bool], *given: Array) -> Bundle:
    body, size, trace = op.body, batch_size(batched, given), BodyTrace()
    mapped = body.reached(i for i in body.inputs if batched[i])

    def one_pass() -> list[Array]:
        example, inputs = Example(size), []
        for i, node, x in zip(body.inputs, body.nodes, given):
            others = trace.rows if i in body.rows else trace.fixed
            kind = trace.carries if i < body.rows.start else others
            shape = (size, *node.value.shape) if i in mapped else node.value.shape
            x = np.swapaxes(x, 0, 1) if i in body.rows and batched[i] else x
            x = np.broadcast_to(x, shape) if i in mapped and not batched[i] else x
            inputs.append(trace.take(kind, x, np.broadcast_to(node.value, shape)[()]))
        firsts = [example.input(x) if i in mapped else x for i, x in enumerate(inputs)]
        nodes = list(map(node_of, example.follow(body.apply, firsts)))
        batches = replay(example, nodes, watched=True)
        values = [batches[node] if node in batches else wrap(node) for node in nodes]
        for j, i in enumerate(body.nexts):
            trace.nexts[node_of(inputs[j])] = np.broadcast_to(values[i], inputs[j].shape)
        return [0.0 if isinstance(example_of(x), Bundle) else x for x in values]

    traced = trace.body(trace.follow(one_pass))
    loop = RecordedLoop.of(traced, op.passes, op.reverse)

    def part(key: Key) -> Array:
        x = loop.part(traced.exposed[key.position], key.stacked)
        return np.swapaxes(x, 0, 1) if key.stacked and key.position in mapped else x

    return Bundle(part, shape=(size,))


class RecordedLoop:
    """One use of a `LoopOp`, from whose result parts are taken."""

    def __init__(self, bundle: Tensor) -> None:
        self.bundle, node = bundle, node_of(bundle)
        self._needy = node.op.body.differentiable([x and wrap(x) for x in node.inputs[:-2]])

    @classmethod
    def of(cls, traced: Traced, length: int, reverse: bool = False) -> RecordedLoop:
        """Record a loop over a body."""
        loops = current_mode().loops
        op = loops.interned(LoopOp(traced.body, length, reverse))
        return cls(op(*traced.operands))

    def part(self, position: int, stacked: bool) -> Tensor:
        """Return a node of the body: in the last pass, or `stacked` over all of them."""
        result = part_op(self.bundle, Key(position, stacked))
        node_of(result).requires_grad &= position in self._needy
        return result
