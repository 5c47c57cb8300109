"""The engine's commonest paths, inlined. They only save time, and `enable(False)` removes them.

On scalars and small arrays, nearly all the time goes to Python's own calls. Here and in
`recording.plain_call` logic is written twice, so property tests hold it to the engine.
"""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any

import numpy as np

from minigrad.autodiff.constants import steep_inputs
from minigrad.autodiff.foreign import FAMILIAR
from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.op import Op, as_array, recorded
from minigrad.autodiff.pullback import SparseAccumulator, SparseGrad, pull_back
from minigrad.autodiff.tensor import Tensor
from minigrad.engine import graph
from minigrad.engine import tensor as engine
from minigrad.engine.graph import GradAccumulator, Node
from minigrad.engine.mode import WATCHERS
from minigrad.engine.tensor import READY, Function, typed

_FLOAT = np.float64
_SETTINGS = READY | {tuple}
_CONSTANTS = READY - {Tensor, np.ndarray}
_BARE = frozenset({np.ndarray, np.float64, np.float32})
_OPERATORS: dict[str, Any] = {
    "add": engine.add,
    "sub": engine.subtract,
    "mul": engine.multiply,
    "truediv": engine.divide,
    "pow": engine.power,
}
_add, _add_sparse = GradAccumulator.add, SparseAccumulator.add
_replaced: dict[tuple[type, str], Function] = {}
enabled = False


def enable(on: bool = True) -> None:
    """Put the shortcuts in, or take them out."""
    global enabled
    enabled = on
    while _replaced:
        (owner, name), method = _replaced.popitem()
        setattr(owner, name, method)
    if on:
        _replace(Op, "__call__", _call)
        for name, op in _OPERATORS.items():
            op.binary = True
            for method_name, reflected in ((f"__{name}__", False), (f"__r{name}__", True)):
                _replace(Tensor, method_name, _operator(op, reflected, vars(Tensor)[method_name]))


def _replace(owner: type, name: str, method: Function) -> None:
    _replaced[owner, name] = vars(owner)[name]
    setattr(owner, name, method)


def _call(op: Op, *operands: Any) -> Any:
    """Do `Op.__call__` in one pass over the operands."""
    if type(x := operands[0]) is Tensor:
        mode = current_mode()
        if len(operands) < 3 and mode.grad and not (WATCHERS or mode.interpreters or op.plain):
            a, y = x._node if x._alias is None else x.node, operands[-1]
            nodes: tuple[Node | None, ...] = ()
            values: tuple[object, ...]
            if len(operands) == 1:
                nodes, values = (a,), (a.value,)
            elif type(y) is Tensor:
                b = y._node if y._alias is None else y.node
                nodes, values = (a, b), (a.value, b.value)
            elif type(y) in _CONSTANTS or (type(y) is tuple and op.arrays == 1):
                nodes, values = (a, None), (a.value, y)
            if nodes and a.requires_grad:
                if (value := op.forward(*values)).dtype.kind in "fc":
                    return recorded(value, op, nodes, values)
                return op.record(value, nodes, values, False)
    elif type(x) in _BARE:  # As in every plain backward pass.
        kinds = [*map(type, operands)]
        if Tensor not in kinds and (op.arrays == 1 or READY.issuperset(kinds[: op.arrays])):
            return op.forward(*operands)
    inputs: list[Node | None] = []
    args: list[Any] = []
    any_tensor = requires_grad = borrowed = False
    for x in operands:
        kind = type(x)
        if kind not in READY and len(args) < (len(operands) - 1 if op.variadic else op.arrays):
            kind = type(x := typed(x, operands[: op.arrays]) if kind is complex else as_array(x))
        if kind is Tensor or (kind not in _SETTINGS and isinstance(x, Tensor)):
            node = x._node if x._alias is None and not WATCHERS else x.node
            any_tensor = True
            requires_grad = requires_grad or node.requires_grad
            inputs.append(node)
            args.append(node.value)
        else:
            borrowed = borrowed or kind is np.ndarray
            inputs.append(None)
            args.append(x)
    if not any_tensor:
        return op.forward(*args)
    mode = current_mode()
    requires_grad = requires_grad and mode.grad and not op.plain
    if borrowed and (requires_grad or mode.interpreters):
        args = [a if node else op.snapshot(a) for node, a in zip(inputs, args)]
    if mode.interpreters:
        return mode.interpreters[-1].apply(op, inputs, args, requires_grad)
    value = op.forward(*args)
    if op.plain or value.dtype.kind not in "fc":
        return op.record(value, inputs, args, False)
    if requires_grad:
        return recorded(value, op, inputs, args)
    result = object.__new__(Tensor)
    result._node, result._alias = Node(value), None
    if op.on_unrecorded is not None:
        op.on_unrecorded(result._node, op, inputs, args)
    return result


def _operator(op: Op, reflected: bool, general: Function) -> Function:
    """Make an operator that records itself, for an op whose result is never an integer."""

    def method(self: Tensor, other: Any) -> Any:
        a, kind, mode = self._node, type(other), current_mode()
        if (
            a.requires_grad
            and self._alias is None
            and mode.grad
            and not (WATCHERS or mode.interpreters)
        ):
            x = a.value
            if kind is Tensor and other._alias is None and not reflected:
                b = other._node
                return recorded(forward(x, b.value), op, (a, b), (x, b.value))
            if kind is float or kind is int:
                if reflected:
                    return recorded(forward(other, x), op, (None, a), (other, x))
                return recorded(forward(x, other), op, (a, None), (x, other))
        if kind not in FAMILIAR:
            return general(self, other)
        return op(other, self) if reflected else op(self, other)

    forward = op.forward
    return method


def sweep(nodes: list[Node], grads: SparseAccumulator, keep: Container[Node] | None) -> bool:
    """Apply the chain rule to plain arrays. Tell whether the result can be trusted.

    It cannot if it is not finite and an op left entries out, may have overflowed, or is steep.
    """
    wanted, sparse, selected, may_leak = set(nodes), grads.sparse, False, False
    for node in reversed(nodes):
        g, op = grads.total(node) if sparse else grads[node], node.op
        if op is None:
            continue
        if op.binary:  # These two branches do what the last does, without its calls.
            (a, b), (x, y), (by_x, by_y) = node.inputs, node.args, op.vjps
            if a in wanted:
                part = by_x(g, node.value, x, y)
                if type(part) is type(x) is _FLOAT:
                    grads[a] = grads[a] + part if a in grads else part
                else:
                    _add(grads, a, part)
            if b in wanted:
                part = by_y(g, node.value, x, y)
                if type(part) is type(y) is _FLOAT:
                    grads[b] = grads[b] + part if b in grads else part
                else:
                    _add(grads, b, part)
        elif op.unary and node.inputs[0] in wanted:
            a, part = node.inputs[0], op.vjps[0](g, node.value, *node.args)
            if type(part) is SparseGrad:
                sparse.setdefault(a, []).append(part)
            elif a in grads or part.dtype is not a.value.dtype or part.shape != a.value.shape:
                _add(grads, a, part)
            else:
                grads[a] = part
        else:
            pull = pull_back if op.variadic else graph.pull_back
            for position, part in pull(node, g, node.value, node.args, wanted):
                (_add_sparse if type(part) is SparseGrad else _add)(
                    grads, node.inputs[position], part
                )
        if (
            (selected and op.kind != "linear")
            or (op.overflow and op.overflow(node))
            or op.steep
            and steep_inputs(node)
        ):
            may_leak = True
        if op.selects:
            selected = True
        if keep is not None and node not in keep:
            del grads[node]
    for node, g in grads.items() if may_leak else ():
        if (keep is not None or node.op is None) and not _is_finite(g):
            return False
    return True


def _is_finite(g: np.ndarray) -> bool:
    """A dot product is the quickest look, until BLAS shares it among threads."""
    return math.isfinite(np.vdot(g, g).real) if g.size < 8192 else bool(np.isfinite(g).all())
