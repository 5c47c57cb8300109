"""What univariate distributions share: `loc` and `scale`, the support, and invalid parameters.

A subclass gives its formulas for the standard form, which are used only inside the support.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from minigrad.autodiff import Array, Op, Tensor, may_hold, value_of
from minigrad.ops.elementwise.rules import as_real, cast
from minigrad.ops.elementwise.scipy.defining import refused

Formula = Callable[[Array], Array]

_count_op = Op(
    "count",
    lambda k: k,
    [refused("a count, or by the loc, of a discrete distribution, since they are whole numbers")],
).describe(kind="elementwise")


def as_double(x: Array) -> Array:
    """Do `as_array`, in float64, which is what SciPy's distributions give."""
    if type(x) in (int, float):
        return np.float64(x)
    return cast(as_real(x), np.float64)


def as_count(k: Array) -> Array:
    """Do `as_double` for a whole number, by which there is no derivative."""
    k = as_double(k)
    return _count_op(k) if isinstance(k, Tensor) and k.requires_grad else k


def _is_constant(x: Array, value: float) -> bool:
    return type(x) is np.float64 and x == value


class Univariate:
    """The distribution of loc + scale z."""

    _interior = 0.5  # A z at which every formula is harmless.

    def __init__(self, loc: Array = 0, scale: Array = 1) -> None:
        self.loc, self.scale = as_double(loc), as_double(scale)
        self.conditions = [self.scale > 0]

    def _positive(self, shape: Array) -> Array:
        shape = as_double(shape)
        self.conditions.append(shape > 0)
        return shape

    def _ends(self) -> tuple[Array, Array]:
        return -np.inf, np.inf

    def _standardized(self, x: Array) -> Array:
        z = as_double(x)
        z = z if _is_constant(self.loc, 0) else z - self.loc
        return z if _is_constant(self.scale, 1) else z / self.scale

    def _checked(self, result: Array) -> Array:
        """Make the value and its gradient NaN where a parameter is invalid."""
        valid = functools.reduce(operator.and_, self.conditions)
        return result * np.where(valid, 1, np.nan) if may_hold(~valid) else result

    def _restricted(self, formula: Formula, z: Array, outside: Array, value: Array) -> Array:
        """Return `formula(z)`, with a `value` that has no gradient in the entries `outside`."""
        if not may_hold(outside):
            return self._checked(formula(z))
        inside = formula(np.where(outside, self._interior, z))
        return self._checked(np.where(outside, value, inside))

    def _beyond(self, z: Array) -> tuple[Array, Array]:
        """Tell where all of the mass lies above z, and where none does."""
        low, high = self._ends()
        return z <= low, z >= high

    def _tail(self, formula: Formula, x: Array, left: float, right: float) -> Array:
        z = self._standardized(x)
        below, above = self._beyond(value_of(z))
        value = np.where(above, right, left) if may_hold(above) else left
        return self._restricted(formula, z, below | above, value)

    def _cdf(self, z: Array) -> Array:
        raise NotImplementedError

    def _logcdf(self, z: Array) -> Array:
        return _logarithm(self._cdf(z), self._sf(z))

    def _sf(self, z: Array) -> Array:
        raise NotImplementedError

    def _logsf(self, z: Array) -> Array:
        return _logarithm(self._sf(z), self._cdf(z))


def _logarithm(p: Array, rest: Array) -> Array:
    """Return log p, where p + rest = 1, from the one that has more digits."""
    high = p > 0.5
    return np.where(high, np.log1p(-np.where(high, rest, 0)), np.log(p))


class Continuous(Univariate):
    """A distribution with a density."""

    def _logpdf(self, z: Array) -> Array:
        raise NotImplementedError

    def _vanishes(self, z: Array) -> Array:
        """Tell where the density is 0."""
        return np.isinf(z)

    def _scaled_logpdf(self, z: Array) -> Array:
        result = self._logpdf(z)
        return result if _is_constant(self.scale, 1) else result - np.log(self.scale)

    def logpdf(self, x: Array) -> Array:
        z = self._standardized(x)
        return self._restricted(self._scaled_logpdf, z, self._vanishes(value_of(z)), -np.inf)

    def pdf(self, x: Array) -> Array:
        return np.exp(self.logpdf(x))

    def cdf(self, x: Array) -> Array:
        return self._tail(self._cdf, x, 0, 1)

    def logcdf(self, x: Array) -> Array:
        return self._tail(self._logcdf, x, -np.inf, 0)

    def sf(self, x: Array) -> Array:
        return self._tail(self._sf, x, 1, 0)

    def logsf(self, x: Array) -> Array:
        return self._tail(self._logsf, x, 0, -np.inf)


class Symmetric(Continuous):
    """A distribution whose standard form has an even density."""

    def _sf(self, z: Array) -> Array:
        return self._cdf(-z)

    def _logsf(self, z: Array) -> Array:
        return self._logcdf(-z)


class Discrete(Univariate):
    """A distribution on the whole numbers from `loc` up."""

    _interior = 0.0

    def __init__(self, loc: Array = 0) -> None:
        super().__init__(loc)

    def _probability(self, p: Array) -> Array:
        p = as_double(p)
        self.conditions.append((p >= 0) & (p <= 1))
        return p

    def _ends(self) -> tuple[Array, Array]:
        return 0, np.inf

    def _beyond(self, z: Array) -> tuple[Array, Array]:
        return z < 0, z >= self._ends()[1]

    def _logpmf(self, k: Array) -> Array:
        raise NotImplementedError

    def _pmf(self, k: Array) -> Array:
        return np.exp(self._logpmf(k))

    def _mass(self, formula: Formula, k: Array, nothing: float) -> Array:
        k = as_count(self._standardized(k))
        z = value_of(k)
        outside = (z < 0) | (z > self._ends()[1]) | (z > np.floor(z)) | np.isinf(z)
        return self._restricted(formula, k, outside, nothing)

    def _steps(self, formula: Formula, k: Array, left: float, right: float) -> Array:
        return self._tail(lambda z: formula(np.floor(z)), k, left, right)

    def logpmf(self, k: Array) -> Array:
        return self._mass(self._logpmf, k, -np.inf)

    def pmf(self, k: Array) -> Array:
        return self._mass(self._pmf, k, 0)

    def cdf(self, k: Array) -> Array:
        return self._steps(self._cdf, k, 0, 1)

    def logcdf(self, k: Array) -> Array:
        return self._steps(self._logcdf, k, -np.inf, 0)

    def sf(self, k: Array) -> Array:
        return self._steps(self._sf, k, 1, 0)

    def logsf(self, k: Array) -> Array:
        return self._steps(self._logsf, k, 0, -np.inf)
