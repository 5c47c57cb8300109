"""Ops and their derivatives as formulas. A derivative's is read off by tracing the op's own VJP."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from minigrad.engine.backward import Piece, pull_back
from minigrad.engine.graph import Node
from minigrad.engine.mode import Trace, switch
from minigrad.engine.tensor import Tensor, wrap
from minigrad.ops.contraction import dot_op
from minigrad.ops.fused import LOSS_OPS
from minigrad.ops.registry import OPS
from minigrad.view.numbers import number

# An operator's sign, and how tightly it binds.
_INFIX = {
    **{"less": ("<", 0), "less_equal": ("≤", 0), "equal": ("==", 0), "not_equal": ("≠", 0)},
    **{"greater": (">", 0), "greater_equal": ("≥", 0), "add": ("+", 1), "subtract": ("−", 1)},
    **{"multiply": ("×", 2), "divide": ("/", 2), "matmul": ("@", 2), "power": ("**", 3)},
}
_ATOM = 4
_UNORDERED = {
    "affine",
    "add",
    "multiply",
    "maximum",
    "minimum",
    "logaddexp",
    "hypot",
    "squared_error",
    "cross_entropy",
}
_LONGEST = 160

Term = tuple[str, int]


def is_setting(node: Any, position: int) -> bool:
    """Tell whether an argument is a setting, such as an axis, and not an operand."""
    return position >= (len(node.args) - 1 if node.op.variadic else len(node.op.vjps))


def order_matters(node: Any) -> bool:
    """Tell whether a reader needs to be told which operand of an op is which."""
    return node.op.name not in _UNORDERED


def title(node: Any) -> tuple[str, str]:
    """Name an op, with any plain numbers among its operands: "1 −", or "where" and "(·, ·, 0)"."""
    name = _name(node)
    if node.op is OPS["getitem"]:
        return _index(node.args[-1]), ""
    if node.op in LOSS_OPS:  # Its number is the factor of the sum, which the user did not write.
        return name, ""
    arrays = [i for i, x in enumerate(node.args) if node.inputs[i] or isinstance(x, np.ndarray)]
    operands = _terms(node, dict.fromkeys(arrays, ("·", _ATOM)))
    text = _term(node, operands)[0]
    if name in _INFIX and len(operands) == 2:
        return text.strip("· "), ""
    return name, "" if set(operands) <= {("·", _ATOM)} else text.removeprefix(name)


def forward_rule(node: Node, names: dict[int, str]) -> str:
    """Write an op applied to its operands, given their `names` by position."""
    return _term(node, _terms(node, {i: (name, _ATOM) for i, name in names.items()}))[0]


def backward_rule(node: Any, position: int, g: str, out: str, names: dict[int, str]) -> str:
    """Write what an op passes back to one operand, in terms of the given names."""
    trace = _Formula()
    known = {Node(np.ones_like(node.value)): g, Node(node.value): out}
    symbols = {i: Node(np.asarray(node.args[i])) for i in names}
    known |= {symbols[i]: name for i, name in names.items()}
    trace.nodes = dict.fromkeys(known)
    terms: dict[Any, Term] = {symbol: (name, _ATOM) for symbol, name in known.items()}
    gradient, value, *_ = map(wrap, known)
    args = [wrap(symbols[i]) if i in symbols else x for i, x in enumerate(node.args)]
    in_words = f"the derivative of {node.op.name}, applied to {g}"
    try:
        with switch(traces=(trace,), anomaly=False), np.errstate(all="ignore"):
            part = dict(pull_back(node, gradient, value, args, {node.inputs[position]}))[position]
    except Exception:  # A VJP may do things to arrays that have no formula.
        return in_words
    if type(part) is Piece:
        return f"{g} at {_index(part.where)}, and 0 elsewhere"
    if not isinstance(part, Tensor):
        return in_words if np.any(part) else "0"
    for step in list(trace.nodes)[len(known) :]:
        found = {i: terms[parent] for i, parent in enumerate(step.inputs) if parent in terms}
        terms[step] = _term(step, _terms(step, found))
        if len(terms[step][0]) > _LONGEST:
            return in_words
    text = terms.get(part.node, (in_words,))[0]
    return text if part.shape == np.shape(node.args[position]) else f"{text}, summed over copies"


class _Formula(Trace):
    def concretize(self, node: Node, use: str) -> None:
        raise TypeError(f"{use} has no formula.")


def _terms(node: Node, known: dict[int, Term]) -> list[Term]:
    return [
        known.get(position) or (_constant(x), _ATOM)
        for position, x in enumerate(node.args)
        if not is_setting(node, position) and x is not None
    ]


def _term(node: Any, operands: Sequence[Term]) -> Term:
    name = _name(node)
    if name in _INFIX and len(operands) == 2:
        sign, binding = _INFIX[name]
        left, right = (
            _bound(operands[0], binding + (sign == "**")),
            _bound(operands[1], binding + 1),
        )
        return f"{left} {sign} {right}", binding
    if node.op is OPS["copy"]:
        return operands[0]
    if name == "negative":
        return f"−{_bound(operands[0], _ATOM)}", 2
    if node.op is OPS["getitem"]:
        return _bound(operands[0], _ATOM) + _index(node.args[-1]), _ATOM
    if name == "transpose" and np.ndim(node.value) == 2:
        return f"{_bound(operands[0], _ATOM)}ᵀ", _ATOM
    texts = [text for text, _ in operands]
    return f"{name}({', '.join(texts if len(texts) <= 6 else [*texts[:5], '…'])})", _ATOM


def _name(node: Any) -> str:
    """Return the op's name. A general product goes by the name of the one that it amounts to."""
    if node.op is not dot_op:
        return node.op.name
    left, right, out = node.args[-1]
    if out == (*left, *right):
        return "outer" if left and right else "multiply"
    if left[-1:] == right[:1] and out == (*left[:-1], *right[1:]):
        return "matmul"
    letters = dict(zip(dict.fromkeys((*left, *right)), cycle("ijklmnopqrstuvwxyz")))
    return "einsum[{},{}→{}]".format(*("".join(letters[x] for x in xs) for xs in node.args[-1]))


def _bound(term: Term, binding: int) -> str:
    return term[0] if term[1] >= binding else f"({term[0]})"


def _constant(x: Any) -> str:
    if isinstance(x, (int, float, np.number)) or (isinstance(x, np.ndarray) and x.size == 1):
        return number(np.asarray(x).item())
    return "array" if isinstance(x, np.ndarray) else getattr(x, "__name__", type(x).__name__)


def _index(index: Any) -> str:
    def text(part: Any) -> str:
        if isinstance(part, slice):
            ends = [part.start, part.stop] + [part.step] * (part.step is not None)
            return ":".join("" if end is None else str(end) for end in ends)
        if isinstance(part, np.ndarray):
            return str(part.tolist()) if part.size <= 4 else "indices"
        return "..." if part is ... else str(part)

    return f"[{', '.join(map(text, index))}]"
