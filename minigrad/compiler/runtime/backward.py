"""The backward pass of a compiled function that is called inside a transform.

It is made from the trace, and not from the function, whose Python state may have moved on by then.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from minigrad.autodiff import (
    Array,
    Function,
    Node,
    Op,
    Tensor,
    conj,
    node_of,
    switch,
    toposort,
    vjp,
    wrap,
)
from minigrad.autodiff.inlining import CALLS
from minigrad.autodiff.interpreters import interpreting
from minigrad.autodiff.op import identity, operand
from minigrad.autodiff.snapshots import shared_snapshot
from minigrad.compiler.frontend.tracing import Recording
from minigrad.compiler.loops.bodies import BodyTrace
from minigrad.compiler.loops.op import Cotangents
from minigrad.engine.graph import next_number

_HUB = np.float64(0)
_result_op = Op("jit", lambda hub, i: hub, [lambda g, out, hub, i: Cotangents({i: g})])
_outside = switch(transforming=False, grad=True, evaluating=False)


class CallOp(Op):
    """Stands for one compiled call. Each result that needs a gradient is a node that points at it.

    Args:
        recording: The trace.
        inputs: Its nodes for the arguments and for the tensors that the function reads.
        roots: Its nodes for those results, by their positions.
        compile: `jit`.
    """

    def __init__(
        self,
        recording: Recording,
        inputs: Sequence[Node],
        roots: dict[int, Node],
        compile: Callable[[Function], Function],
    ) -> None:
        super().__init__("jit", lambda *args: _HUB, [self._vjp], variadic=True)
        trace = BodyTrace()
        trace.nodes, trace.fixed = recording.nodes, {node: i for i, node in enumerate(inputs)}
        self._body, given, exposed = trace.body(list(roots.values()), idle=recording.nodes)
        self._used = [i for i in given if type(i) is int]
        self._constants = [x.node.value for x in given[len(self._used) :]]
        self._positions = dict(zip(roots, exposed))
        self.needy = [i for i in range(len(self._used)) if self._body.nodes[i].requires_grad]
        # In a node, nothing is guarded: this op never changes. What the user's VJPs read may.
        self._pullback = compile(partial(_pull_back, Node(self), tuple(recording.primitives)))
        CALLS.add(self)

    def link(self, operands: Sequence[Array], values: dict[int, Array]) -> dict[int, Tensor]:
        """Return the results of a call, given their values, as tensors with a graph."""
        given = [operands[i] for i in self._used]
        inputs = [x if type(x) is Node else None for x in given]
        args = [
            node.value if node else shared_snapshot(np.asarray(x)[()])
            for node, x in zip(inputs, given)
        ]
        hub = Node(_HUB, True, self, [*inputs, None], [*args, None])
        hub.annotate(inlined=False)
        return {
            i: wrap(Node(x, True, _result_op, (hub, None), (_HUB, i))) for i, x in values.items()
        }

    def inline(self, hub: Node, users: Sequence[Node]) -> None:
        """Record the ops of a call, as of then, and make some of its results nodes among them."""
        if not hub.note("inlined"):
            start = next_number()
            with (
                interpreting(traces=(), anomaly=False, grad=True, loops=None),
                np.errstate(all="ignore"),
            ):
                found = self.apply(list(map(operand, hub.inputs[:-1], hub.args)))
            ends = {i: node_of(x) for i, x in found.items()}
            made = [node for node in toposort(ends.values(), start) if node.number > start]
            for i, node in enumerate(made):
                node.number = hub.number + i / len(made)  # type: ignore[assignment]
            hub.annotate(inlined=(ends, 0.5 / (len(made) + 1)))
        ends, gap = hub.note("inlined")
        for user in users:
            end = ends[user.args[1]]
            if end.number >= hub.number:  # What is computed from a result passes through it.
                user.op, user.inputs, user.args, user.number = (
                    end.op,
                    end.inputs,
                    end.args,
                    end.number,
                )
                user, end = end, user
                user.number += gap
            user.op, user.inputs, user.args = identity, [end], [end.value]

    def apply(self, inputs: Sequence[Array]) -> dict[int, Array]:
        """Run the traced ops, on arrays or tensors."""
        values = self._body.apply([*inputs, *self._constants])
        return {i: values[position] for i, position in self._positions.items()}

    def _vjp(self, g: Cotangents, out: Array, *args: Array) -> list[Array]:
        with _outside:
            found = dict(zip(self.needy, self._pullback(args[:-1], dict(sorted(g.items())))))
        return [found.get(i) for i in range(len(args))]


def _pull_back(
    held: Node, guarded: Sequence[Op], inputs: Sequence[Array], g: dict[int, Array]
) -> Sequence[Array]:
    op: CallOp = held.value

    def results(*varied: Array) -> list[Array]:
        given = dict(enumerate(inputs)) | dict(zip(op.needy, varied))
        return list(map(op.apply(list(given.values())).__getitem__, g))

    # Inside a sweep, a complex gradient is the conjugate of the one that `vjp` takes and gives.
    pullback = vjp(results, *[inputs[i] for i in op.needy])[1]
    return list(map(conj, pullback(list(map(conj, g.values())))))
