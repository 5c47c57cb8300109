"""The continuous distributions, in their standard forms."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from minigrad.autodiff import Array, may_hold, value_of
from minigrad.ops.elementwise.rules import share_op
from minigrad.ops.elementwise.scipy import incomplete
from minigrad.ops.neural.activations import softplus_op
from minigrad.scipy.stats.univariate import Continuous, Symmetric

LOG_TWO_PI = math.log(2 * math.pi)


class Normal(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        return -0.5 * np.square(z) - LOG_TWO_PI / 2

    def _cdf(self, z: Array) -> Array:
        return special.ndtr(z)

    def _logcdf(self, z: Array) -> Array:
        return special.log_ndtr(z)

    def entropy(self) -> Array:
        unmoved = np.where(np.isnan(self.loc), self.loc, 0)  # It has the shape of loc.
        return self._checked(np.log(self.scale) + (LOG_TWO_PI + 1) / 2 + unmoved)


class Student(Symmetric):
    def __init__(self, df: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale)
        self.df = self._positive(df)

    def _logpdf(self, z: Array) -> Array:
        return incomplete.student_log_density(self.df, z)

    def _cdf(self, z: Array) -> Array:
        return special.stdtr(self.df, z)

    def _logcdf(self, z: Array) -> Array:
        result = incomplete.log_stdtr(self.df, z)
        normal = self.df == np.inf
        return np.where(normal, special.log_ndtr(z), result) if may_hold(normal) else result


class Cauchy(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        unit = np.maximum(abs(value_of(z)), 1)  # So that no square overflows.
        return -np.log(unit**-2 + np.square(z / unit)) - (2 * np.log(unit) + math.log(math.pi))

    def _cdf(self, z: Array) -> Array:
        return np.arctan2(1, -z) / math.pi


class Laplace(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        return -math.log(2) - abs(z)

    def _log_nearer_tail(self, z: Array) -> Array:
        return np.where(z > 0, -z, z) - math.log(2)  # Unlike abs, this keeps its slope at 0.

    def _cdf(self, z: Array) -> Array:
        tail = np.exp(self._log_nearer_tail(z))
        return np.where(z > 0, 1 - tail, tail)

    def _logcdf(self, z: Array) -> Array:
        log_tail = self._log_nearer_tail(z)
        return np.where(z > 0, np.log1p(-np.exp(log_tail)), log_tail)


class Logistic(Symmetric):
    def _logpdf(self, z: Array) -> Array:
        left = np.where(z > 0, -z, z)
        return left - 2 * softplus_op(left)

    def _cdf(self, z: Array) -> Array:
        return share_op(-z)

    def _logcdf(self, z: Array) -> Array:
        return -softplus_op(-z)


class _Positive(Continuous):
    def _ends(self) -> tuple[Array, Array]:
        return 0, np.inf

    def _vanishes(self, z: Array) -> Array:
        return (z < 0) | (z == np.inf)


class Exponential(_Positive):
    def _logpdf(self, z: Array) -> Array:
        return -z

    def _cdf(self, z: Array) -> Array:
        return -np.expm1(-z)

    def _sf(self, z: Array) -> Array:
        return np.exp(-z)

    def _logsf(self, z: Array) -> Array:
        return -z


class Gamma(_Positive):
    def __init__(self, a: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale)
        self.a = self._positive(a)

    def _vanishes(self, z: Array) -> Array:
        return super()._vanishes(z) | ((z == 0) & (self.a > 1))

    def _logpdf(self, z: Array) -> Array:
        return incomplete.gamma_log_density(self.a, z)

    def _cdf(self, z: Array) -> Array:
        return special.gammainc(self.a, z)

    def _logcdf(self, z: Array) -> Array:
        return incomplete.log_gammainc(self.a, z)

    def _sf(self, z: Array) -> Array:
        return special.gammaincc(self.a, z)

    def _logsf(self, z: Array) -> Array:
        return incomplete.log_gammaincc(self.a, z)


class ChiSquared(Gamma):
    def __init__(self, df: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(df, loc, scale)
        self.a, self.scale = self.a / 2, self.scale * 2


class LogNormal(_Positive):
    def __init__(self, s: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale)
        self.s = self._positive(s)

    def _vanishes(self, z: Array) -> Array:
        return (z <= 0) | (z == np.inf)

    def _logpdf(self, z: Array) -> Array:
        y = np.log(z)
        return -0.5 * np.square(y / self.s) - y - (np.log(self.s) + LOG_TWO_PI / 2)

    def _cdf(self, z: Array) -> Array:
        return special.ndtr(np.log(z) / self.s)

    def _logcdf(self, z: Array) -> Array:
        return special.log_ndtr(np.log(z) / self.s)

    def _sf(self, z: Array) -> Array:
        return special.ndtr(np.log(z) / -self.s)

    def _logsf(self, z: Array) -> Array:
        return special.log_ndtr(np.log(z) / -self.s)


class _Bounded(Continuous):
    def _ends(self) -> tuple[Array, Array]:
        return 0, 1

    def _vanishes(self, z: Array) -> Array:
        return (z < 0) | (z > 1)


class Uniform(_Bounded):
    def _logpdf(self, z: Array) -> Array:
        return 0 * z

    def _cdf(self, z: Array) -> Array:
        return +z

    def _sf(self, z: Array) -> Array:
        return 1 - z


class Beta(_Bounded):
    def __init__(self, a: Array, b: Array, loc: Array = 0, scale: Array = 1) -> None:
        super().__init__(loc, scale)
        self.a, self.b = self._positive(a), self._positive(b)

    def _vanishes(self, z: Array) -> Array:
        return super()._vanishes(z) | ((z == 0) & (self.a > 1)) | ((z == 1) & (self.b > 1))

    def _logpdf(self, z: Array) -> Array:
        return incomplete.beta_log_density(self.a, self.b, z)

    def _cdf(self, z: Array) -> Array:
        return special.betainc(self.a, self.b, z)

    def _logcdf(self, z: Array) -> Array:
        return incomplete.log_betainc(self.a, self.b, z)

    def _sf(self, z: Array) -> Array:
        return special.betaincc(self.a, self.b, z)

    def _logsf(self, z: Array) -> Array:
        return incomplete.log_betaincc(self.a, self.b, z)
