"""A call that stands in a graph as one node, until a sweep has to see the ops inside it.

A compiled function has a compiled backward pass, which serves a plain sweep. Higher derivatives,
tangents and NaN masks all need the ops themselves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from weakref import WeakSet

from minigrad.autodiff.op import Op
from minigrad.engine.graph import Node, toposort

# The ops of such nodes. Each has `inline(node, results)`, where the results are the node's users.
CALLS: WeakSet[Op] = WeakSet()


def inline_calls(roots: Iterable[Node]) -> bool:
    """Put its ops in the place of each call that `roots` depend on. Tell if there may be any."""
    if not (ops := CALLS and set(CALLS)):
        return False
    calls: dict[Node, list[Node]] = defaultdict(list)
    for node in toposort(roots):
        if node.inputs and node.inputs[0] and node.inputs[0].op in ops:
            calls[node.inputs[0]].append(node)
    for call, results in calls.items():
        call.op.inline(call, results)
    return True
