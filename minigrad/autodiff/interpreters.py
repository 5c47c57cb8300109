"""The interpreters that take over the calls of ops: traces, and the search for anomalies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from minigrad.autodiff.errors.callsite import call_site
from minigrad.autodiff.mode import UntrackableError, current_mode, switch
from minigrad.autodiff.op import Op
from minigrad.autodiff.tensor import Tensor
from minigrad.engine.graph import Array, Inputs, Node
from minigrad.engine.mode import WATCHERS
from minigrad.engine.tensor import Function, numeric, wrap
from minigrad.interruptions import raise_if_interruption


class interpreting(switch):
    """Change `traces` or `anomaly`, and stack up the interpreters that they stand for."""

    def __enter__(self) -> None:
        super().__enter__()
        mode = current_mode()
        mode.interpreters = (*mode.traces, _Anomalies()) if mode.anomaly else mode.traces


class Trace:
    """Collects, in order, every node that depends on a traced input, so that it can be replayed.

    Being traced and needing a gradient are separate facts: a comparison is traced too.
    """

    records = True  # Whether any node may be traced.

    def __init__(self) -> None:
        self.nodes: dict[Node, None] = {}
        self.fault: Exception | None = None
        self.primitives: set[Op] = set()  # The user's own ops that were called.

    def follow(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        """Call `function` under this trace. No `except` of its own hides a fault."""
        WATCHERS.append(self)
        try:
            with interpreting(traces=(*current_mode().traces, self)):
                result = function(*args, **kwargs)
        except Exception as error:
            raise_if_interruption(error)
            if self.fault in (None, error):
                raise
            raise self.fault from error  # type: ignore[misc]
        finally:
            WATCHERS.remove(self)
        if self.fault is not None:
            raise self.fault
        return result

    def refuse(self, message: str) -> NoReturn:
        """Stop what the trace could not repeat."""
        self.fault = UntrackableError(message)
        raise self.fault

    def apply(self, op: Op, inputs: Inputs, args: Sequence[Array], requires_grad: bool) -> Array:
        """Record an op for every trace that is on. One pass costs less than one for each."""
        traces = []
        for trace in current_mode().traces:
            if not trace.nodes.keys().isdisjoint(inputs):
                traces.append(trace)
        if not traces:
            return op.record(op.forward(*args), inputs, args, requires_grad)
        try:
            value = traces[-1].compute(op, args)
        except Exception as error:
            # Were it caught, other values would be sent down the same `except` branch.
            for trace in traces if op.raises else ():
                trace.fault = error
            raise
        is_float = numeric(value).dtype.kind in "fc"
        node = Node(value, is_float and requires_grad, op, inputs, args)
        for trace in traces:
            trace.nodes[node] = None
        return wrap(node)

    def see(self, tensor: Tensor) -> None:
        if self in current_mode().traces:
            self.touch(tensor)
        else:
            self.touch_from_outside(tensor._node)

    def see_primitive(self, op: Op, forward: Function, operands: Sequence[Array]) -> None:
        """Hear that an op of the user's is about to be called."""
        self.primitives.add(op)

    def compute(self, op: Op, args: Any) -> Any:
        """Return the value of a traced op."""
        return op.forward(*args)

    def touch(self, tensor: Tensor) -> None:
        """Hear that a tensor is about to be read or written."""

    def is_older(self, tensor: Tensor) -> bool:
        """Tell whether a touched tensor may predate this trace, so that no write is logged."""
        return True

    def touch_from_outside(self, node: Node) -> None:
        """Hear that a node is about to be used where this trace is not on, as in another thread."""

    def touch_grad(self, node: Node, reading: bool) -> None:
        """Hear that a node's `grad` is about to be read or written."""

    def concretize(self, node: Node, use: str) -> None:
        """Allow or refuse that plain Python sees the value of a traced node."""
        raise NotImplementedError

    def show(self, node: Node) -> None:
        """Allow or refuse that the value of a traced node is written as text."""


class _Anomalies:
    """Raises at the first value that is not finite, and notes each op's line for the sweep."""

    def apply(self, op: Op, inputs: Inputs, args: Sequence[Array], requires_grad: bool) -> Array:
        traces = current_mode().traces
        with np.errstate(all="ignore"):
            if traces:
                result = traces[-1].apply(op, inputs, args, requires_grad)
            else:
                result = op.record(op.forward(*args), inputs, args, requires_grad)
        if not op.plain:
            result._node.annotate(line=(line := call_site().place))
            require_finite(result._node.value, f"the value of {op.name}", line)
        return result


def detect_anomaly() -> switch:
    """Raise `FloatingPointError` at the first NaN or infinity, forward or backward.

    >>> with mg.detect_anomaly():
    ...     np.sqrt(mg.Tensor(0.0, requires_grad=True)).backward()
    Traceback (most recent call last):
    FloatingPointError: the gradient of sqrt is infinite, at ...
    """
    return interpreting(anomaly=True)


def require_finite(value: Any, what: str, line: str) -> None:
    """Raise the error of `detect_anomaly` if `value` holds a NaN or an infinity."""
    if not np.isfinite(value).all():
        problem = "NaN" if np.isnan(value).any() else "infinite"
        raise FloatingPointError(f"{what} is {problem}, at {line}")
