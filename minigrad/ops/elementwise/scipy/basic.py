"""The error function, the gamma function and their relatives."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from minigrad.autodiff import Array, Op, may_hold
from minigrad.autodiff.singular.overflow import grows
from minigrad.ops.elementwise.rules import share_op, zero_vjp
from minigrad.ops.elementwise.scipy.defining import enter, helper
from minigrad.ops.registry import define

_ERF = 2 / math.sqrt(math.pi)
_NORMAL = 1 / math.sqrt(2 * math.pi)
_TERMS = 16
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66}


def _ratio(x: Array, y: Array) -> Array:
    """Return x / y, with 0 / 0 = 0: xlogy(0, y) is 0 for every y."""
    return x / (y + ((x == 0) & (y == 0)) if may_hold(y == 0) else y)


def _sum_of_powers(power: Callable[..., np.ndarray], a: np.ndarray, s: int) -> np.ndarray:
    """Sum power(a + k, s), which falls as k⁻ˢ, over all k: less its integral from `_TERMS` on.

    The first terms are added up, and the others follow from Euler–Maclaurin.
    """
    weights = [c / math.factorial(k) * math.perm(s + k - 2, k - 1) for k, c in _BERNOULLI.items()]
    exponents = np.array([s, *[s + k - 1 for k in _BERNOULLI]])
    first = power(a + np.arange(_TERMS)[:, None], s).sum(0)
    return first + np.array([0.5, *weights]) @ power(a + _TERMS, exponents[:, None])


def _zeta(s: int, x: np.ndarray) -> np.ndarray:
    """Hurwitz's zeta function, which SciPy has for real x only."""
    if x.dtype.kind != "c":
        return special.zeta(s, x)
    return _sum_of_powers(lambda y, p: (1 / y) ** p, x, s) + (x + _TERMS) ** (1 - s) / (s - 1)


def _psi(x: np.ndarray, n: int) -> np.ndarray:
    """The n-th derivative of digamma."""

    def direct(x: np.ndarray) -> np.ndarray:
        return (-1) ** (n + 1) * math.factorial(n) * _zeta(n + 1, x) if n else special.psi(x)

    # ψ(x) − ψ(1 − x) has period 1. Below 0 SciPy is slow, and loses digits next to a pole.
    if not may_hold(left := x.real < -0.5):
        return direct(x)
    result = direct(np.where(left, 1 - x, x))
    rest = x[left] - np.rint(x[left].real)
    result[left] = (-1) ** n * (result[left] - direct(1 - rest)) + direct(rest)
    return result


def _psi_gap(a: np.ndarray, b: np.ndarray, n: int) -> np.ndarray:
    """The n-th derivative of digamma at a, less that at a + b."""
    result = _psi(a, n) - _psi(a + b, n)
    near = (b > 0) & (b < a / 16)  # There that cancels.
    if not may_hold(near):
        return result
    a, b, s = a[near], b[near], n + 1

    def drop(x: np.ndarray, power: Array) -> np.ndarray:  # x⁻ᵖ − (x + b)⁻ᵖ
        half = x ** (-power / 2)
        return -np.expm1(-power * np.log1p(b / x)) * half * half

    x, total = a + _TERMS, _sum_of_powers(drop, a, s)
    total += drop(x, n) / n if n else np.log1p(b / x)
    result[near] = (-1) ** s * math.factorial(n) * total
    return result


def _erfcx_ratio(x: np.ndarray, n: int) -> np.ndarray:
    """Half the n-th derivative of erfcx over the one before: rₙ₊₁ = x + n / (2 rₙ)."""
    result = x - _ERF / 2 / special.erfcx(x)
    for k in range(1, n):
        result = x + k / 2 / result
    far = x[x.real > 2]  # There that cancels, so run it downward, as a continued fraction.
    ratio = np.zeros_like(far)
    for k in range(n + 64, n - 1, -1):
        ratio = k / 2 / (ratio - far)
    result[x.real > 2] = ratio
    return result


def _rgamma_gradient(g: Array, out: Array, x: Array) -> Array:
    if not may_hold(left := np.real(x) < 0.25):
        return -g * out * polygamma(x, 0)
    # At the poles of Γ that is 0 × infinity, so differentiate Γ(1 − x) sin(πx) / π.
    y = np.where(left, 1 - x, x)
    wave = np.where(left, special.gamma(y) * np.cos(math.pi * x), 0)
    return g * (wave - out * polygamma(y, 0))


polygamma: Op = helper("polygamma", _psi, lambda g, out, x, n: g * polygamma(x, n + 1))
polygamma_gap: Op = helper(
    "polygamma_gap",
    _psi_gap,
    lambda g, out, a, b, n: g * polygamma_gap(a, b, n + 1),
    lambda g, out, a, b, n: -g * polygamma(a + b, n + 1),
)
_erfcx_rate: Op = helper(
    "erfcx_rate", _erfcx_ratio, lambda g, out, x, n: g * (out * (_erfcx_rate(x, n + 1) - out) * 2)
)
# The normal density over its integral, which is the slope of log_ndtr.
_inverse_mills = helper(
    "inverse_mills",
    lambda x: 2 * _NORMAL / special.erfcx(-x / math.sqrt(2)),
    lambda g, out, x: g * (out * _erfcx_rate(-x / math.sqrt(2), 1) * math.sqrt(2)),
)

enter(special.erf, lambda g, out, x: g * _ERF * np.exp(-x * x))
enter(special.erfc, lambda g, out, x: g * -_ERF * np.exp(-x * x))
enter(special.erfcx, lambda g, out, x: g * out * (2 * _erfcx_rate(x, 1)), overflow=grows)
enter(special.erfinv, lambda g, out, x: g / _ERF * np.exp(out * out))
enter(special.erfcinv, lambda g, out, x: g / -_ERF * np.exp(out * out))
enter(special.ndtr, lambda g, out, x: g * _NORMAL * np.exp(-x * x / 2))
enter(special.log_ndtr, lambda g, out, x: g * _inverse_mills(x))
enter(special.ndtri, lambda g, out, x: g / _NORMAL * np.exp(out * out / 2))
enter(special.expit, lambda g, out, x: g * (out * share_op(x)))
enter(special.log_expit, lambda g, out, x: g * share_op(x))
enter(special.logit, lambda g, out, x: g / (x * (1 - x)))
enter(special.gamma, lambda g, out, x: g * out * polygamma(x, 0), overflow=grows)
enter(special.gammaln, lambda g, out, x: g * polygamma(x, 0))
enter(special.digamma, lambda g, out, x: g * polygamma(x, 1))
enter(
    special.betaln,
    lambda g, out, a, b: g * polygamma_gap(a, b, 0),
    lambda g, out, a, b: g * polygamma_gap(b, a, 0),
)
enter(
    special.beta,
    lambda g, out, a, b: g * out * polygamma_gap(a, b, 0),
    lambda g, out, a, b: g * out * polygamma_gap(b, a, 0),
)
enter(
    special.poch,
    lambda g, out, a, m: -g * out * polygamma_gap(a, m, 0),
    lambda g, out, a, m: g * out * polygamma(a + m, 0),
)
enter(special.rgamma, _rgamma_gradient)
enter(special.gammasgn, zero_vjp)
enter(special.entr, lambda g, out, x: -g * (1 + np.log(x)))
_xlogy = enter(
    special.xlogy, lambda g, out, x, y: g * np.log(y), lambda g, out, x, y: g * _ratio(x, y)
)
_xlog1py = enter(
    special.xlog1py,
    lambda g, out, x, y: g * np.log1p(y),
    lambda g, out, x, y: g * _ratio(x, 1 + y),
)
enter(special.expm1, lambda g, out, x: g * np.exp(x), overflow=grows)
enter(special.log1p, lambda g, out, x: g / (1 + x))


def _written_out(op: Op, log: np.ufunc) -> Op:
    @np.errstate(divide="ignore", invalid="ignore")
    def forward(x: Array, y: Array) -> Array:
        return x * log(np.where((x == 0) & (y == y), 1, y) if may_hold(x == 0) else y)

    return define(f"x_{log.__name__}_y", forward, *op.vjps, kind="elementwise")


# For densities: in NumPy's terms these are quicker, and the compiler can trace them.
xlogy, xlog1py = _written_out(_xlogy, np.log), _written_out(_xlog1py, np.log1p)
