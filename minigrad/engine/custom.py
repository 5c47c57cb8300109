"""`primitive`: an op from users' own functions, which are checked rather than trusted."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from minigrad.engine.op import KINDS, Function, Op, as_array
from minigrad.engine.tensor import Tensor


class Primitive(Op):
    """A user's op. It also takes settings by keyword."""

    def __init__(self, name: str, forward: Function, vjps: Any, kind: str | None) -> None:
        self.given = forward, vjps
        checked = [
            vjp and partial(_gradient, name, position, vjp) for position, vjp in enumerate(vjps)
        ]
        super().__init__(name, partial(_value, name, forward), checked, kind)
        self.plain = False  # A missing VJP is an error in the sweep, not a silent zero.

    def __call__(self, *operands: Any, **settings: Any) -> Any:
        if not settings:
            return super().__call__(*operands)
        if any(isinstance(x, Tensor) for x in settings.values()):
            raise TypeError(f"Pass tensors to {self.name} by position; keywords are for settings.")
        forward, vjps = self.given
        vjps = [vjp and partial(vjp, **settings) for vjp in vjps]
        return Primitive(self.name, partial(forward, **settings), vjps, self.kind)(*operands)


def _own(x: Any) -> Any:
    """Copy an argument, so that code which writes into it harms no graph."""
    return x.copy() if isinstance(x, (np.ndarray, Tensor)) else x


def _value(name: str, forward: Function, *args: Any) -> Any:
    result = forward(*map(_own, args))
    if result is None or isinstance(result, tuple):
        raise TypeError(f"The forward function of {name} must return one array, not {result!r}.")
    result = as_array(result)
    if isinstance(result, Tensor) and not any(isinstance(x, Tensor) for x in args):
        raise TypeError(f"The forward function of {name} uses a tensor. Pass it in as an argument.")
    return result.copy()


def _gradient(name: str, position: int, vjp: Function, g: Any, out: Any, *args: Any) -> Any:
    given = [_own(x) for x in (g, out, *args)]
    if any(isinstance(x, Tensor) for x in given):  # So that np.zeros_like(x) can take in g.
        given = [Tensor(x) if isinstance(x, np.ndarray) else x for x in given]
    result = vjp(*given)
    if result is None:
        raise TypeError(f"The vjp of {name} for argument {position} returned None, not a gradient.")
    result, shape = as_array(result), np.shape(args[position])
    if result.shape != shape and (
        len(shape) > result.ndim
        or result.shape != np.shape(out)
        or any(n not in (1, m) for n, m in zip(shape[::-1], result.shape[::-1]))
    ):
        raise ValueError(
            f"The vjp of {name} returned shape {result.shape} for argument {position}, which has "
            f"shape {shape}. A gradient has the shape of its argument."
        )
    return result.copy()


def primitive(name: str, forward: Function, *vjps: Function | None, kind: str | None = None) -> Op:
    """Define a new op by its value and its derivatives.

    Args:
        name: A label for drawings and reports. It may repeat.
        forward: Computes the value from plain arrays.
        *vjps: One `vjp(g, out, *inputs)` per input, in NumPy: the gradient with respect to that
            input, given the gradient `g` with respect to the result `out`. Higher derivatives and
            forward mode follow from these.
        kind: "elementwise", "linear", "bilinear" or "reduction", if it is one. `vmap` does an
            elementwise op all at once, and loops over any other.

    >>> cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    >>> mg.grad(cube)(2.0), mg.grad(mg.grad(cube))(2.0)
    (np.float64(12.0), np.float64(12.0))
    """
    if not isinstance(name, str) or not callable(forward):
        raise TypeError("Call mg.primitive(name, forward, *vjps): a string, then functions.")
    kind = None if kind is None or kind.lower() == "other" else kind.lower()
    if kind not in KINDS:
        raise ValueError(f"kind is {kind!r}, but must be one of {KINDS}.")
    return Primitive(name, forward, vjps, kind)
