"""Dual numbers, to differentiate a continued fraction inside one op.

The depth of the fraction depends on the values, so no trace could record it. Nesting gives higher
derivatives. Both operands of an operator are nested equally deep, or one is plain.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from minigrad.autodiff import Array
from minigrad.ops.elementwise.scipy.basic import polygamma, polygamma_gap


class Dual:
    """value + slope ε, where ε² = 0."""

    __slots__ = ("slope", "value")
    __array_ufunc__ = None

    def __init__(self, value: Array, slope: Array) -> None:
        self.value, self.slope = value, slope

    def __add__(self, other: Array) -> Dual:
        if type(other) is Dual:
            return Dual(self.value + other.value, self.slope + other.slope)
        return Dual(self.value + other, self.slope)

    def __mul__(self, other: Array) -> Dual:
        if type(other) is Dual:
            slope = self.slope * other.value + self.value * other.slope
            return Dual(self.value * other.value, slope)
        return Dual(self.value * other, self.slope * other)

    def __truediv__(self, other: Array) -> Dual:
        if type(other) is Dual:
            ratio = self.value / other.value
            return Dual(ratio, (self.slope - ratio * other.slope) / other.value)
        return Dual(self.value / other, self.slope / other)

    def __rtruediv__(self, other: Array) -> Dual:
        ratio = other / self.value
        return Dual(ratio, -ratio * self.slope / self.value)

    def __neg__(self) -> Dual:
        return Dual(-self.value, -self.slope)

    def __sub__(self, other: Array) -> Dual:
        return self + -other

    def __rsub__(self, other: Array) -> Dual:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


def log(x: Array) -> Array:
    return Dual(log(x.value), x.slope / x.value) if type(x) is Dual else np.log(x)


def log1p(x: Array) -> Array:
    return Dual(log1p(x.value), x.slope / (1 + x.value)) if type(x) is Dual else np.log1p(x)


def exp(x: Array) -> Array:
    return Dual(y := exp(x.value), y * x.slope) if type(x) is Dual else np.exp(x)


def gammaln(x: Array, order: int = 0) -> Array:
    """Return log Γ(x), or a derivative of it."""
    if type(x) is Dual:
        return Dual(gammaln(x.value, order), x.slope * gammaln(x.value, order + 1))
    return polygamma(x, order - 1) if order else special.gammaln(x)


def betaln(a: Array, b: Array) -> Array:
    if type(a) is not Dual:
        return special.betaln(a, b)
    slope = a.slope * _gap(a.value, b.value, 0) + b.slope * _gap(b.value, a.value, 0)
    return Dual(betaln(a.value, b.value), slope)


def _gap(a: Array, b: Array, n: int) -> Array:
    if type(a) is not Dual:
        return polygamma_gap(a, b, n)
    by_a, by_b = _gap(a.value, b.value, n + 1), -gammaln(a.value + b.value, n + 2)
    return Dual(_gap(a.value, b.value, n), a.slope * by_a + b.slope * by_b)


def derivative(f: Callable[..., Array], args: Sequence[Array], by: Sequence[int]) -> Array:
    """Differentiate `f(*args)` by the argument at each of these positions in turn."""
    if not by:
        return f(*args)

    def slope(*xs: Array) -> Array:
        return f(*[Dual(x, 0 * x + float(i == by[0])) for i, x in enumerate(xs)]).slope

    return derivative(slope, args, by[1:])
