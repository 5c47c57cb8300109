"""Elementwise functions and their derivatives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from minigrad.engine.tensor import Tensor, concrete
from minigrad.ops.registry import define, elementwise, implements


def flat(g: Any, out: Any, *args: Any) -> Any:
    """The VJP of a step function."""
    return np.zeros(g.shape, g.dtype)


def _power_base(g: Any, out: Any, x: Any, y: Any) -> Any:
    if isinstance(y, (int, float)):
        return g * (2 * x) if y == 2 else flat(g, out) if y == 0 else g * (y * x ** (y - 1))
    return g * y * np.where((x == 0) & (y == 0), 1, x) ** (y - 1)


def _power_exponent(g: Any, out: Any, x: Any, y: Any) -> Any:
    return g * out * np.log(np.where(x == 0, 1, x))


def _share(g: Any, loses: Any, ties: Any) -> Any:
    return np.where(loses, 0, np.where(ties, g / 2, g))


# Python's operators are several times faster than ufuncs on scalars.
elementwise(np.add, lambda g, out, a, b: g, lambda g, out, a, b: g, forward=operator.add)
elementwise(np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g, forward=operator.sub)
elementwise(
    np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a, forward=operator.mul
)
elementwise(
    np.divide,
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -g * out / b,
    forward=operator.truediv,
)
elementwise(np.power, _power_base, _power_exponent, forward=operator.pow)
elementwise(np.negative, lambda g, out, x: -g, forward=operator.neg)
elementwise(np.positive, lambda g, out, x: g)
elementwise(np.absolute, lambda g, out, x: g * np.sign(x))
elementwise(np.square, lambda g, out, x: g * (2 * x))
elementwise(np.reciprocal, lambda g, out, x: -g * out * out)
elementwise(np.sqrt, lambda g, out, x: g / (2 * out))
elementwise(np.exp, lambda g, out, x: g * out)
elementwise(np.expm1, lambda g, out, x: g * np.exp(x))
elementwise(np.log, lambda g, out, x: g / x)
elementwise(np.log1p, lambda g, out, x: g / (1 + x))
elementwise(np.sin, lambda g, out, x: g * np.cos(x))
elementwise(np.cos, lambda g, out, x: -g * np.sin(x))
elementwise(np.tanh, lambda g, out, x: g * (1 - out * out))
elementwise(
    np.maximum,
    lambda g, out, a, b: _share(g, a < b, a == b),
    lambda g, out, a, b: _share(g, b < a, a == b),
    selects=True,
)
elementwise(
    np.minimum,
    lambda g, out, a, b: _share(g, a > b, a == b),
    lambda g, out, a, b: _share(g, b > a, a == b),
    selects=True,
)
for _step in (np.sign, np.floor, np.ceil, np.trunc, np.rint):
    elementwise(_step, flat)

for _plain in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
):
    elementwise(_plain)

_where = define(
    "where",
    np.where,
    None,
    lambda g, out, condition, a, b: np.where(condition, g, 0),
    lambda g, out, condition, a, b: np.where(condition, 0, g),
    kind="elementwise",
    selects=True,
)
_astype = define(
    "astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g, kind="elementwise"
)
_copy = define(
    "copy", lambda x, order: x.copy(order), lambda g, out, x, order: g, kind="elementwise"
)


@implements(np.where)
def where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(concrete(condition, "np.where with one argument"))
    if isinstance(condition, Tensor) and condition.dtype != bool:
        condition = condition != 0
    return _where(condition, *branches)


@implements(np.astype, view=True)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return x if not copy and x.dtype == dtype else _astype(x, np.dtype(dtype))


@implements(np.copy)
def copy(a: Any, order: str = "K") -> Any:
    return _copy(a, order)
