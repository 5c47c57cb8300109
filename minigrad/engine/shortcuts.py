"""Faster operators for the commonest case. They only save time: skip this file on first reading.

In a program of scalars, nearly all the time goes to Python's own calls. So where a tensor that
needs a gradient meets another tensor or a number, and nothing is watching, the operator makes its
node itself. All else goes to the op.
"""

from __future__ import annotations

from typing import Any

from minigrad.engine.graph import Node, next_number
from minigrad.engine.mode import current_mode
from minigrad.engine.op import Function, Op
from minigrad.engine.tensor import Tensor

_new = object.__new__


def _operator(op: Op, reflected: bool) -> Function:
    def method(self: Tensor, other: Any) -> Any:
        a, kind, mode = self._node, type(other), current_mode()
        if kind is Tensor and other._alias is None:
            b, y = other._node, other._node.value
        elif kind is float or kind is int:
            b, y = None, other
        else:
            a = None  # type: ignore[assignment]
        if (
            not (a and a.requires_grad and self._alias is None and mode.grad)
            or mode.traces
            or mode.anomaly
        ):
            return op(other, self) if reflected else op(self, other)
        x, node = a.value, _new(Node)
        if reflected:
            node.value, node.inputs, node.args = forward(y, x), (b, a), (y, x)
        else:
            node.value, node.inputs, node.args = forward(x, y), (a, b), (x, y)
        node.requires_grad, node.op, node.number = True, op, next_number()
        node.grad = node.notes = None
        result = _new(Tensor)
        result._node, result._alias = node, None
        return result

    forward = op.forward
    return method


def install(name: str, op: Op) -> None:
    """Serve the operator `__name__` and its reflection by `op`, whose result is always a float."""
    op.binary = True
    setattr(Tensor, f"__{name}__", _operator(op, reflected=False))
    setattr(Tensor, f"__r{name}__", _operator(op, reflected=True))
