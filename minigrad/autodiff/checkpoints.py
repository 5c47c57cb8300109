"""`checkpoint`: a graph that keeps its nodes, but computes their values again when they are read.

Since the nodes stay, every sweep works as it would have, and the function's Python does not run
again. So it may draw random numbers, and read whatever it likes.
"""

from __future__ import annotations

import functools
import weakref
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.op import Op
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.trees import flatten
from minigrad.engine.graph import Array, Node, next_number, toposort
from minigrad.engine.tensor import Function

_VALUE, _ARGS = vars(Node)["value"], vars(Node)["args"]  # The slots themselves.


class _Dropped(NamedTuple):
    """Stands for the value of a segment's step."""

    segment: _Segment
    step: int


class _Segment:
    """The steps of one call. Of all segments, only the one that was read last holds its values."""

    latest: Any = staticmethod(lambda: None)

    def __init__(self) -> None:
        self.steps: list[tuple[Function, list[tuple[int | None, Array]]]] = []
        self.values: list[Array] | None = None

    def value(self, step: int) -> Array:
        if (values := self.values) is None:
            if (before := _Segment.latest()) is not None:
                before.values = None
            values = []
            with np.errstate(all="ignore"):
                for forward, args in self.steps:
                    values.append(forward(*[x if i is None else values[i] for i, x in args]))
            self.values, _Segment.latest = values, weakref.ref(self)
        return values[step]


def _found(x: Array) -> Array:
    return x.segment.value(x.step) if type(x) is _Dropped else x


class Recomputed(Node):
    """A node inside a checkpoint."""

    __slots__ = ()
    value = property(lambda self: _found(_VALUE.__get__(self)), _VALUE.__set__)
    args = property(lambda self: list(map(_found, _ARGS.__get__(self))), _ARGS.__set__)


def is_dropped(node: Node) -> bool:
    """Tell whether a node keeps no value, so that it should keep no gradient either."""
    return type(node) is Recomputed and type(_VALUE.__get__(node)) is _Dropped


def _drop(roots: list[Node], since: int) -> None:
    segment, places = _Segment(), dict[Node, int]()
    nodes = [node for node in toposort(roots, since) if node.number >= since and node.op]
    # Each is read before any is changed, since an inner checkpoint may have dropped some already.
    for node, value, args in [(x, x.value, list(zip(x.inputs, x.args))) for x in nodes]:
        given = [(places.get(x), arg) for x, arg in args]
        node.__class__ = Recomputed
        node.annotate(checkpointed=True)  # So that `backward` keeps no gradient for it.
        node.args = [x if i is None else _Dropped(segment, i) for i, x in given]
        node.value = value
        # A user's primitive may not give the same value twice, and a compiled result cannot.
        if type(node.op) is Op and node.op.name != "jit" and node not in roots:
            places[node] = len(segment.steps)
            segment.steps.append(
                (node.op.forward, [(i, x if i is None else None) for i, x in given])
            )
            node.value = _Dropped(segment, places[node])


def checkpoint(f: Function) -> Function:
    """Make a function that keeps only the arguments and results of `f` for the backward pass.

    The values in between are computed again then. Under `jit` it acts in the body of a loop, and
    under `vmap` not at all.

    >>> block = mg.checkpoint(lambda x: np.sin(np.exp(x)))
    >>> mg.grad(block)(0.0) == np.cos(1)
    np.True_
    """

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        since, result = next_number(), f(*args, **kwargs)
        roots = [x.node for x in flatten(result)[0] if isinstance(x, Tensor)]
        if not current_mode().interpreters:
            _drop(roots, since)
        elif current_mode().loops is not None:  # A backward loop does not read these from memory.
            for node in takewhile(
                lambda x: x.number >= since, reversed(current_mode().traces[-1].nodes)
            ):
                node.annotate(recomputed=True)
        return result

    return checkpointed
