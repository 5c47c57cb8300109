"""The special functions of SciPy that models use most, on whole vectors."""

from __future__ import annotations

import functools
import math

import numpy as np

from minigrad.compiler.target.elementary import (
    Form,
    absolute,
    at_most,
    exp,
    fma,
    log,
    log1p,
    logaddexp,
    polynomial,
    with_sign,
)
from minigrad.compiler.target.llvm import Reg
from minigrad.extras import require

_MIDDLE = 4  # (x − 4) / (x + 4) takes the numbers from 0 up to those from −1 to 1.


@functools.cache
def _erfcx_coefficients(degree: int) -> list[float]:
    """Fit a polynomial to (x + ½) erfcx x, which is nearly constant."""
    erfcx, chebyshev = require("scipy.special", "scipy").erfcx, np.polynomial.chebyshev
    points = chebyshev.chebpts1(20 * degree)  # So many that their rounding errors even out.
    x = _MIDDLE * (1 + points) / (1 - points)
    values, series = (x + 0.5) * erfcx(x), np.zeros(degree + 1)
    basis = chebyshev.chebvander(points, degree).T
    for _ in range(2):  # Project, and again what rounding has left. BLAS could vary with threads.
        series += (basis * (values - chebyshev.chebval(points, series))).sum(1) / (basis**2).sum(1)
    return chebyshev.cheb2poly(series).tolist()


def _scaled_tail(size: Reg) -> Reg:
    """Return erfcx, or exp(x²) erfc x, of a number that is not negative."""
    finite = at_most(size, 1 / np.finfo(size.dtype).eps ** 2)
    series = _erfcx_coefficients(24 if size.dtype.itemsize == 8 else 10)
    return polynomial((finite - _MIDDLE) / (finite + _MIDDLE), series) / (size + 0.5)


def _erfcx(x: Reg) -> Reg:
    tail = _scaled_tail(absolute(x))
    return x.code.where(x < 0, 2 * exp(x * x) - tail, tail)


def _erfc(x: Reg) -> Reg:
    tail = exp(-(x * x)) * _scaled_tail(absolute(x))
    return x.code.where(x < 0, 2 - tail, x.code.where(x.equals(0), 1, tail))


def _erf(x: Reg) -> Reg:
    terms = range(13 if x.dtype.itemsize == 8 else 6)
    series = [(-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in terms]
    far = with_sign(fma(-exp(-(x * x)), _scaled_tail(absolute(x)), 1), x)
    return x.code.where(absolute(x) < 0.5, x * polynomial(x * x, series), far)


def _log_ndtr(x: Reg) -> Reg:
    tail, exponent = _scaled_tail(absolute(x) * math.sqrt(0.5)) * 0.5, x * -0.5 * x
    return x.code.where(x < 0, log(tail) + exponent, log1p(-(tail * exp(exponent))))


FORMS: dict[str, Form] = {
    "scipy.expit": (lambda x: 1 / (1 + exp(-x)), 28),
    "scipy.log_expit": (lambda x: -logaddexp(x.code.constant(0, x.dtype), -x), 50),
    "scipy.erf": (_erf, 70),
    "scipy.erfc": (_erfc, 60),
    "scipy.erfcx": (_erfcx, 60),
    "scipy.ndtr": (lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5, 60),
    "scipy.log_ndtr": (_log_ndtr, 130),
    "scipy.inverse_mills": (lambda x: math.sqrt(2 / math.pi) / _erfcx(x * -math.sqrt(0.5)), 70),
}
