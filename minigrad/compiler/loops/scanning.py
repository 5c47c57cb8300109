"""Tracing the function of a `scan` once, for all its passes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigrad.autodiff import Array, Op, Tensor, as_array, current_mode, node_of, wrap
from minigrad.autodiff.op import identity
from minigrad.autodiff.transforms.loops import Leaves, Pass
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend.observer import Observer
from minigrad.compiler.frontend.reads import GuardSet
from minigrad.compiler.frontend.tracing import agree
from minigrad.compiler.loops.bodies import BodyTrace, example_of
from minigrad.compiler.loops.op import RecordedLoop
from minigrad.engine.graph import Inputs
from minigrad.ops.elementwise.rules import cast
from minigrad.ops.logits import Origin, origin_of

_NUMBERS = (bool, int, float, complex)
_OPERATORS = {"add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"}
_OPERATORS |= {"negative", "identity", "bitwise_and", "bitwise_or", "bitwise_xor", "right_shift"}
_OPERATORS |= {"left_shift", "absolute"}


class _ScanTrace(BodyTrace):
    """Lets a carry that is a Python number act like one: it does not turn float32 into float64."""

    def apply(self, op: Op, inputs: Inputs, args: Sequence[Array], requires_grad: bool) -> Array:
        weak = [node in self.numbers for node in inputs]
        if op.kind != "elementwise" or not any(weak):
            return super().apply(op, inputs, args, requires_grad)
        given = [x.item() if flag else x for flag, x in zip(weak, args)]
        if all(type(x) in _NUMBERS for x in given):
            result = super().apply(op, inputs, args, requires_grad)
            self.numbers.update([node_of(result)] if op.name in _OPERATORS else ())
            return result
        if op.name in ("astype", "copy") or (dtype := np.result_type(*given)).kind not in "fc":
            return super().apply(op, inputs, args, requires_grad)
        inputs = [node_of(wrap(x).astype(dtype)) if flag else x for flag, x in zip(weak, inputs)]  # type: ignore[arg-type]
        args = [
            x if node is None else node.value if flag else x
            for flag, node, x in zip(weak, inputs, args)
        ]
        return super().apply(op, inputs, args, requires_grad)

    def examples(self, values: Leaves) -> Leaves:
        """Return values as a plain pass has them: as Python's numbers, or as arrays."""
        return [
            x.node.value.item()
            if isinstance(x, Tensor) and x.node in self.numbers
            else example_of(x)
            for x in values
        ]


def _type(x: Array) -> object:
    return type(x) if type(x) in _NUMBERS else (as_array(x).dtype,)


def trace_scan(
    one_pass: Pass, carried: list[Array], arrays: list[Array], count: int, reverse: bool
) -> tuple[list[Array], list[Array]]:
    """Record a scan as one loop. Return the leaves of its last carry, and those of `ys`.

    Raises:
        Uncompilable: One pass cannot stand for all. Nothing has been changed then.
    """

    def run(trace: _ScanTrace, like: Leaves | None) -> tuple[Leaves, Leaves]:
        """Make a pass, with the carry as it is, or else in the types of another."""
        carry, rows = [], []
        for i, x in enumerate(carried):
            if like is None and type(x) in _NUMBERS:
                carry.append(x)
                continue
            x = as_array(x) if like is None else cast(x, as_array(like[i]).dtype)
            carry.append(identity(tensor := trace.take(trace.carries, x, example_of(x)[()])))
            if like is not None and type(like[i]) in _NUMBERS:
                node_of(tensor).requires_grad = node_of(carry[-1]).requires_grad = False
                trace.numbers.add(node_of(carry[-1]))
        for x in arrays:
            rows.append(trace.take(trace.rows, x, example_of(x)[-1 if reverse else 0]).copy())
        after, y = one_pass(carry, rows)
        return [wrap(x.node) if isinstance(x, Tensor) else x for x in after], y

    # The function may hold objects that the outer call has made, which its guards do not watch.
    guards, traces = GuardSet([one_pass.function]), [trace := _ScanTrace()]
    try:
        with guards.refusing_changes():
            first, first_y = trace.run(Observer(guards, stops=True).call, run, trace, None)
        like, later = Leaves(), trace.examples(first)
        while list(map(_type, like)) != list(map(_type, later)) or len(traces) == 1:
            if len(traces) > len(carried) + 2:
                raise Uncompilable("the types of a scan's carry keep changing")
            traces.append(trace := _ScanTrace())
            after, y = trace.run(run, trace, like := later)
            later = trace.examples(after)
        # The first y may be the initial carry, with a narrower dtype than the later ones.
        found = [[as_array(example_of(x)) for x in xs] for xs in ((*first, *first_y), (*after, *y))]
        types = [np.result_type(a.dtype, b.dtype) for a, b in zip(*found)]
        if not agree(*[list(map(np.astype, xs, types)) for xs in found]):
            raise Uncompilable("the first pass of a scan is unlike the others")
        ends = [x if isinstance(x, Tensor) else Tensor(x) for x in (*after, *y)]
        origins = list(map(origin_of, ends))
        nodes = trace.follow(current_mode().loops.condense, list(map(node_of, ends)), 0)
    finally:
        for each in traces:
            each.leave()
    trace.nexts = dict(zip(trace.carries, nodes))
    traced = trace.body(nodes)
    loop = RecordedLoop.of(traced, count, reverse)
    parts = [loop.part(at, stacked=i >= len(after)) for i, at in enumerate(traced.exposed)]
    results = [x.astype(dtype) for x, dtype in zip(parts[len(after) :], types[len(after) :])]
    for x, origin in zip(parts, origins):
        if origin is not Origin.SCORES:
            node_of(x).annotate(origin=origin)
    return [x.copy() for x in parts[: len(after)]], results
