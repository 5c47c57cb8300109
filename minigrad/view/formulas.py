"""Ops and their derivatives as formulas. A derivative's is read off by tracing the op's own VJP."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import (
    Array,
    Function,
    IndexLike,
    Node,
    Tensor,
    conj,
    is_complex,
    value_of,
    wrap,
)
from minigrad.autodiff.interpreters import Trace, interpreting
from minigrad.engine.graph import SparseGrad, pull_back
from minigrad.interruptions import raise_if_interruption
from minigrad.ops.linalg.products import dot_op
from minigrad.ops.neural.fused import LOSS_OPS
from minigrad.ops.registry import OPS
from minigrad.view.numbers import number
from minigrad.view.plain_rules import COMPLEX_RULES, PLAIN_RULES

_LOGIC, _COMPARISON, _SUM, _MATMUL, _PRODUCT, _POWER, _ATOM = range(7)
# An operator's sign, how tightly it binds, and how tightly its left and right operands must.
_INFIX = {
    "bitwise_and": ("and", _LOGIC, _COMPARISON, _COMPARISON),
    "bitwise_or": ("or", _LOGIC, _COMPARISON, _COMPARISON),
    "less": ("<", _COMPARISON, _SUM, _SUM),
    "less_equal": ("≤", _COMPARISON, _SUM, _SUM),
    "greater": (">", _COMPARISON, _SUM, _SUM),
    "greater_equal": ("≥", _COMPARISON, _SUM, _SUM),
    "equal": ("==", _COMPARISON, _SUM, _SUM),
    "not_equal": ("≠", _COMPARISON, _SUM, _SUM),
    "add": ("+", _SUM, _SUM, _MATMUL),
    "subtract": ("−", _SUM, _SUM, _MATMUL),
    "matmul": ("@", _MATMUL, _POWER, _POWER),
    "multiply": ("×", _PRODUCT, _PRODUCT, _PRODUCT),
    "divide": ("/", _PRODUCT, _PRODUCT, _POWER),
    "power": ("**", _POWER, _ATOM, _ATOM),
}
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
LONGEST = 200

Term = tuple[str, int]  # A formula, and how tightly it binds.


class Rule(NamedTuple):
    """What an op passes back to one operand.

    Attributes:
        text: The formula, or words if it has none.
        steps: The traced ops of the formula, oldest first. The last is its result.
    """

    text: str
    steps: Sequence[Node] = ()


def is_setting(node: Any, position: int) -> bool:
    """Tell whether an argument is a setting, such as an axis, and not an operand."""
    return position >= (len(node.args) - 1 if node.op.variadic else len(node.op.vjps))


def order_matters(node: Any) -> bool:
    """Tell whether a reader needs to be told which operand of an op is which."""
    return node.op.name not in _UNORDERED


def title(node: Any) -> tuple[str, str]:
    """Name an op, with any plain numbers among its operands: "1 −", or "where" and "(·, ·, 0)"."""
    name = op_name(node)
    if node.op is OPS["getitem"]:
        return _index(node.args[-1]), ""
    if node.op in LOSS_OPS:  # Its number is the factor of the sum, which the user did not write.
        return name, ""
    arrays = [i for i, x in enumerate(node.args) if node.inputs[i] or isinstance(x, np.ndarray)]
    known = {i: ("·", _ATOM) if i in arrays else _operand(x) for i, x in enumerate(node.args)}
    operands = _terms(node, known)
    text = _term(node, operands)[0]
    if name in _INFIX and len(operands) == 2:
        return text.strip("· "), ""
    return name, "" if set(operands) <= {("·", _ATOM)} else text.removeprefix(name)


def forward_rule(node: Node, names: dict[int, str]) -> str:
    """Write an op applied to its operands, given their `names` by position."""
    return _term(node, _terms(node, {i: (name, _ATOM) for i, name in names.items()}))[0]


def backward_rule(node: Any, position: int, g: Array, names: dict[int | str, str]) -> Rule:
    """Find what an op passes back to one operand, given the gradient `g` of its value.

    `names` holds those of the operands by position, and those of "g" and of the value, "out".
    A complex `g` is the gradient as users see it, and so is what the formula gives.
    """
    arrays = dict(zip(("g", "out", *range(len(node.args))), (g, node.value, *node.args)))
    if not any(map(is_complex, arrays.values())):
        return _traced_rule(node, position, arrays, names)
    # The share is conj(vjp(conj(g))). Mostly that is the VJP at the conjugates of the operands.
    real = not is_complex(node.args[position])
    exact = _traced_rule(node, position, arrays, names, conj, np.real if real else conj)
    mirrored = {key: x if key == "g" else conj(x) for key, x in arrays.items()}
    marked = {key: x if mirrored[key] is arrays[key] else f"conj({x})" for key, x in names.items()}
    plain = _traced_rule(node, position, mirrored, marked, last=np.real if real else None)
    if plain.steps and exact.steps:
        same = np.allclose(plain.steps[-1].value, exact.steps[-1].value, 1e-5, 0, equal_nan=True)
        return plain if same else exact
    return exact


def _traced_rule(
    node: Any,
    position: int,
    arrays: dict[int | str, Array],
    names: dict[int | str, str],
    first: Function | None = None,
    last: Function | None = None,
) -> Rule:
    """Write the VJP on these `arrays`, with `first` applied to `g` and `last` to the result."""
    symbols = {key: Node(np.asarray(arrays[key])) for key in names}
    trace = _Formula()
    trace.nodes = dict.fromkeys(symbols.values())
    args = [wrap(symbols[key]) if key in symbols else x for key, x in arrays.items()]
    in_words = Rule(f"the derivative of {node.op.name}, applied to {names['g']}")
    try:
        with interpreting(traces=(trace,), anomaly=False), np.errstate(all="ignore"):
            part = _plainest_vjp(node, position, first(args[0]) if first else args[0], *args[1:])
            if last and is_complex(part):
                part = last(part)
    except Exception as error:  # A VJP may do things to arrays that have no formula.
        raise_if_interruption(error)
        return in_words
    if type(part) is SparseGrad:
        return Rule(f"{names['g']} at {_index(part.where)}, and 0 elsewhere")
    if not isinstance(part, Tensor):
        return in_words if np.any(part) else Rule("0")
    terms = {symbols[key]: (name, _ATOM) for key, name in names.items()}
    steps = [step for step in list(trace.nodes)[len(symbols) :] if step.number <= part.node.number]
    for step in steps:
        found = {i: terms[parent] for i, parent in enumerate(step.inputs) if parent in terms}
        text, binding = found[0] if _only_broadcasts(step) else _term(step, _terms(step, found))
        terms[step] = text[: LONGEST + 1], binding  # A step that is used twice doubles the length.
    if part.node not in terms or len(text := terms[part.node][0]) > LONGEST:
        return in_words
    summed = part.size > np.size(node.args[position])
    return Rule(f"{text}, summed over copies" if summed else text, steps or [part.node])


def literal(x: complex, digits: int = 4) -> Term:
    """Write a number, with the minus sign of the formulas."""
    text = number(x, digits).replace("-", "−")
    if is_complex(x) and x.real and x.imag:
        return text, _LOGIC  # As an operand it always has parentheses.
    return text, _PRODUCT if text.startswith("−") else _ATOM


def applied(name: str, operands: Sequence[Term]) -> Term:
    """Write the op of this name, applied to its operands."""
    if name in _INFIX and len(operands) == 2:
        sign, binding, *needs = _INFIX[name]
        left, right = map(_bound, operands, needs)
        if right.startswith("−") and binding >= _SUM:
            right = f"({right})"
        return f"{left} {sign} {right}", binding
    if name in ("copy", "astype"):
        return operands[0]
    if name == "conjugate":
        text, binding = operands[0]
        twice = binding == _ATOM and text.startswith("conj(") and text.endswith(")")
        return (text[5:-1], _ATOM) if twice else (f"conj({text})", _ATOM)
    if name == "negative":
        return f"−{_bound(operands[0], _ATOM)}", _PRODUCT
    texts = [text for text, _ in operands]
    name = "not" if name == "invert" else name
    return f"{name}({', '.join(texts if len(texts) <= 6 else [*texts[:5], '…'])})", _ATOM


def _plainest_vjp(node: Any, position: int, g: Tensor, out: Tensor, *args: Array) -> Array:
    """Apply the textbook's rule if it holds at these values, and else the op's own."""
    own = dict(pull_back(node, g, out, args, {node.inputs[position]}))[position]
    rules = COMPLEX_RULES if is_complex(args[position]) else PLAIN_RULES
    for rule in rules.get(node.op, ())[position : position + 1]:
        plain = rule(g, out, *args)
        if np.allclose(value_of(plain), value_of(own), rtol=1e-3, atol=1e-30, equal_nan=True):
            return plain
    return own


def _only_broadcasts(step: Node) -> bool:
    """Tell whether a step of a rule only lines up shapes, which a textbook leaves unsaid."""
    if step.op is OPS["reshape"]:
        return np.squeeze(step.value).shape == np.squeeze(step.args[0]).shape
    return step.op is OPS["broadcast_to"]


class _Formula(Trace):
    def concretize(self, node: Node, use: str) -> None:
        raise TypeError(f"{use} has no formula.")


def _terms(node: Node, known: dict[int, Term]) -> list[Term]:
    return [
        known.get(position)
        or (literal(np.asarray(x).item()) if _is_number(x) else (_constant(x), _ATOM))
        for position, x in enumerate(node.args)
        if not is_setting(node, position) and x is not None
    ]


def _term(node: Any, operands: Sequence[Term]) -> Term:
    name = op_name(node)
    if node.op is OPS["getitem"]:
        return _bound(operands[0], _ATOM) + _index(node.args[-1]), _ATOM
    if name == "transpose" and np.ndim(node.value) == 2:
        return f"{_bound(operands[0], _ATOM)}ᵀ", _ATOM
    if name == "einsum[ij,i→j]":  # What a matrix passes back to the vector that it multiplied.
        return applied("matmul", [(f"{_bound(operands[0], _ATOM)}ᵀ", _ATOM), operands[1]])
    return applied(name, operands)


def op_name(node: Any) -> str:
    """Return the op's name. A general product goes by the name of the one that it amounts to."""
    if node.op is OPS["sinc"]:  # Its setting is the order of a derivative.
        return "sinc" + "′" * node.args[1]
    if node.op is OPS["bessel_i"]:
        return f"I{node.args[1]}"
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


def _is_number(x: object) -> bool:
    return isinstance(x, (int, float, complex, np.number)) or (
        isinstance(x, np.ndarray) and x.size == 1
    )


def _operand(x: Array) -> Term:
    return literal(x) if is_complex(x) else (_constant(x), _ATOM)


def _constant(x: object) -> str:
    if _is_number(x):
        return number(np.asarray(x).item())
    return "array" if isinstance(x, np.ndarray) else getattr(x, "__name__", type(x).__name__)


def _index(index: IndexLike) -> str:
    def text(part: Any) -> str:
        if isinstance(part, slice):
            ends = [part.start, part.stop] + [part.step] * (part.step is not None)
            return ":".join("" if end is None else str(end) for end in ends)
        if isinstance(part, np.ndarray):
            return str(part.tolist()) if part.size <= 4 else "indices"
        return "..." if part is ... else str(part)

    return f"[{', '.join(map(text, index))}]"
