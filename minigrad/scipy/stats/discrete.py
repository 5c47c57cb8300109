"""The discrete distributions, with `loc` = 0."""

from __future__ import annotations

import numpy as np
from scipy import special

from minigrad.autodiff import Array, value_of
from minigrad.ops.elementwise.scipy import incomplete
from minigrad.ops.elementwise.scipy.basic import xlog1py, xlogy
from minigrad.scipy.stats.univariate import Discrete, as_count, as_double


class Bernoulli(Discrete):
    def __init__(self, p: Array, loc: Array = 0) -> None:
        super().__init__(loc)
        self.p = self._probability(p)

    def _ends(self) -> tuple[Array, Array]:
        return 0, 1

    def _logpmf(self, k: Array) -> Array:
        return xlogy(k, self.p) + xlog1py(1 - k, -self.p)

    def _pmf(self, k: Array) -> Array:
        return k * self.p + (1 - k) * (1 - self.p)

    def _cdf(self, k: Array) -> Array:
        return self._pmf(k)  # Between the ends, k is 0.

    def _sf(self, k: Array) -> Array:
        return self._pmf(k + 1)


class Binomial(Discrete):
    def __init__(self, n: Array, p: Array, loc: Array = 0) -> None:
        super().__init__(loc)
        self.n, self.p = as_count(n), self._probability(p)
        self.conditions.append((self.n >= 0) & (self.n == np.floor(self.n)))

    def _ends(self) -> tuple[Array, Array]:
        return 0, value_of(self.n)

    def _logpmf(self, k: Array) -> Array:
        rest = self.n - k
        ways = special.gammaln(self.n + 1) - (special.gammaln(k + 1) + special.gammaln(rest + 1))
        return ways + xlogy(k, self.p) + xlog1py(rest, -self.p)

    def _cdf(self, k: Array) -> Array:
        return special.betaincc(k + 1, self.n - k, self.p)

    def _logcdf(self, k: Array) -> Array:
        return incomplete.log_betaincc(k + 1, self.n - k, self.p)

    def _sf(self, k: Array) -> Array:
        return special.betainc(k + 1, self.n - k, self.p)

    def _logsf(self, k: Array) -> Array:
        return incomplete.log_betainc(k + 1, self.n - k, self.p)


class NegativeBinomial(Discrete):
    def __init__(self, n: Array, p: Array, loc: Array = 0) -> None:
        super().__init__(loc)
        self.n, self.p = self._positive(n), self._probability(self._positive(p))

    def _logpmf(self, k: Array) -> Array:
        # Through betaln, the slope in n keeps its digits near the Poisson limit.
        ways = -special.betaln(self.n, k + 1) - np.log(self.n + k)
        return ways + self.n * np.log(self.p) + xlog1py(k, -self.p)

    def _cdf(self, k: Array) -> Array:
        return special.betainc(self.n, k + 1, self.p)

    def _logcdf(self, k: Array) -> Array:
        return incomplete.log_betainc(self.n, k + 1, self.p)

    def _sf(self, k: Array) -> Array:
        return special.betaincc(self.n, k + 1, self.p)

    def _logsf(self, k: Array) -> Array:
        return incomplete.log_betaincc(self.n, k + 1, self.p)


class Poisson(Discrete):
    def __init__(self, mu: Array, loc: Array = 0) -> None:
        super().__init__(loc)
        self.mu = as_double(mu)
        self.conditions.append(self.mu >= 0)

    def _logpmf(self, k: Array) -> Array:
        return xlogy(k, self.mu) - special.gammaln(k + 1) - self.mu

    def _cdf(self, k: Array) -> Array:
        return special.gammaincc(k + 1, self.mu)

    def _logcdf(self, k: Array) -> Array:
        return incomplete.log_gammaincc(k + 1, self.mu)

    def _sf(self, k: Array) -> Array:
        return special.gammainc(k + 1, self.mu)

    def _logsf(self, k: Array) -> Array:
        return incomplete.log_gammainc(k + 1, self.mu)
