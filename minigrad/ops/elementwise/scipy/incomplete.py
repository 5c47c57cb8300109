"""The incomplete gamma and beta functions, Student's distribution function, and their logarithms.

The slope in x is a density. Those in the shapes have no closed form: they come from differentiating
a series or continued fraction for the logarithm, which also gives its value where SciPy underflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import special

from minigrad.autodiff import Array, Function, Op, may_hold
from minigrad.ops.elementwise.scipy import duals
from minigrad.ops.elementwise.scipy.basic import xlog1py, xlogy
from minigrad.ops.elementwise.scipy.defining import enter, helper
from minigrad.ops.elementwise.scipy.duals import exp, log, log1p

# For some arguments: a list of where each formula suits, and `formula(depth, *args)`.
Regions = Callable[..., list[tuple[np.ndarray, Function]]]

_MAX_DEPTH = 2**17  # The depth that is needed grows as the square root of the shapes.
_UNDERFLOW = 1e-280


def gamma_log_density(a: Array, x: Array) -> Array:
    return xlogy(a - 1.0, x) - x - special.gammaln(a)


def beta_log_density(a: Array, b: Array, x: Array) -> Array:
    return xlogy(a - 1.0, x) + xlog1py(b - 1.0, -x) - special.betaln(a, b)


def student_log_density(df: Array, x: Array) -> Array:
    if may_hold(normal := df == np.inf):
        finite = _student_log_density(np.where(normal, 1, df), x)
        return np.where(normal, -0.5 * (x * x + math.log(2 * math.pi)), finite)
    return _student_log_density(df, x)


def _student_log_density(df: Array, x: Array) -> Array:
    half = 0.5 * df
    if may_hold(df > 100):  # There the two logarithms would cancel.
        peak = np.log(special.poch(half, 0.5) / np.sqrt(math.pi * df))
    else:
        peak = special.gammaln(half + 0.5) - special.gammaln(half) - 0.5 * np.log(math.pi * df)
    return peak - (half + 0.5) * np.log1p(x * x / df)


def _gamma_series(depth: int, a: Array, x: Array) -> Array:
    """Return log P(a, x), for x < a + 1."""
    total = 1.0
    for k in range(depth, 0, -1):
        total = 1 + total * x / (a + k)
    return a * log(x) - x - duals.gammaln(a + 1) + log(total)


def _gamma_fraction(depth: int, a: Array, x: Array) -> Array:
    """Return log Q(a, x), for x ≥ a + 1."""
    gap = x - a
    rest = gap + (2 * depth + 1)
    for k in range(depth, 0, -1):
        rest = gap + (2 * k - 1) + (a - k) * k / rest
    return a * log(x) - x - duals.gammaln(a) - log(rest)


def _beta_factor(depth: int, a: Array, b: Array, x: Array) -> Array:
    """Return the logarithm of I(a, b, x) over xᵃ (1 − x)ᵇ, for x < (a + 1) / (a + b + 2)."""
    rest, both = 1.0, a + b
    for k in range(depth // 2, 0, -1):
        step = x / (a + (2 * k - 1))
        rest = 1 + (b - k) * k * step / ((a + 2 * k) * rest)
        rest = 1 - (a + (k - 1)) * (both + (k - 1)) * step / ((a + (2 * k - 2)) * rest)
    return -log(a * rest) - duals.betaln(a, b)


def _beta_below(depth: int, a: Array, b: Array, x: Array) -> Array:
    return a * log(x) + b * log1p(-x) + _beta_factor(depth, a, b, x)


def _beta_above(depth: int, a: Array, b: Array, x: Array) -> Array:
    return a * log(x) + b * log1p(-x) + _beta_factor(depth, b, a, 1 - x)


def _student_tail(depth: int, df: Array, x: Array) -> Array:
    """Return the logarithm of I(df / 2, 1 / 2, df / (df + x²)) / 2."""
    ratio, half = x * x / df, 0 * df + 0.5
    factor = _beta_factor(depth, df / 2, half, 1 / (1 + ratio))
    return factor - (df * log1p(ratio) + log1p(1 / ratio)) / 2 - math.log(2)


def _student_middle(depth: int, df: Array, x: Array) -> Array:
    """Return the logarithm of the distribution function, in a form that is smooth at 0."""
    ratio, half = x * x / df, 0 * df + 0.5
    factor = _beta_factor(depth, half, df / 2, ratio / (1 + ratio))
    return log1p(x * exp(factor - ((df + 1) * log1p(ratio) + log(df)) / 2)) - math.log(2)


def _complement(formula: Function) -> Function:
    return lambda *args: log1p(-exp(formula(*args)))


def _two_regions(
    inside: np.ndarray, left: np.ndarray, below: Function, above: Function, upper: bool
) -> list[tuple[np.ndarray, Function]]:
    below, above = (_complement(below), above) if upper else (below, _complement(above))
    return [(inside & left, below), (inside & ~left, above)]


def _gamma_regions(upper: bool, a: Array, x: Array) -> list[tuple[np.ndarray, Function]]:
    inside = (a > 0) & (x > 0)
    return _two_regions(inside, x < a + 1, _gamma_series, _gamma_fraction, upper)


def _beta_regions(upper: bool, a: Array, b: Array, x: Array) -> list[tuple[np.ndarray, Function]]:
    inside = (a > 0) & (b > 0) & (x > 0) & (x < 1)
    return _two_regions(inside, x < (a + 1) / (a + b + 2), _beta_below, _beta_above, upper)


def _student_regions(df: Array, x: Array) -> list[tuple[np.ndarray, Function]]:
    edge = np.sqrt(3 * df / (df + 2))
    return [
        ((df > 0) & (x < -edge), _student_tail),
        ((df > 0) & (abs(x) <= edge), _student_middle),
        ((df > 0) & (x > edge), _complement(_student_tail)),
    ]


def _converged(formula: Function, args: Sequence[np.ndarray], by: Sequence[int]) -> np.ndarray:
    """Double the depth until a derivative stays the same. Each doubling adds several digits."""
    depth, open_ = 16, np.arange(len(args[0]))
    result = duals.derivative(partial(formula, depth), args, by)
    while len(open_):
        if (depth := 2 * depth) > _MAX_DEPTH:
            raise ValueError(
                f"The incomplete gamma or beta function at {[float(x[open_[0]]) for x in args]} "
                "cannot be differentiated: its shapes are too large. Use a normal approximation."
            )
        found = duals.derivative(partial(formula, depth), [x[open_] for x in args], by)
        moved = abs(found - result[open_]) > 1e-10 * abs(found)
        result[open_], open_ = found, open_[moved]
    return result


def _fill(result: Array, wanted: Array, regions: Regions, args: Array, by: Sequence[int]) -> Array:
    """Put the derivative in the entries that are `wanted` and that some formula suits."""
    wanted = wanted & np.isfinite(args).all(0)
    for suits, formula in regions(*args):
        if may_hold(chosen := wanted & suits):
            result[chosen] = _converged(formula, [x[chosen] for x in args], by)
    return result


def _density(log_density: Function, *args: Array) -> Array:
    if may_hold(infinite := np.isinf(args[-1])):
        inside = log_density(*args[:-1], np.where(infinite, 0.5, args[-1]))
        return np.where(infinite, 0, np.exp(inside))
    return np.exp(log_density(*args))


def _tail(f: np.ufunc, rest: Function, log_density: Function, sign: int, regions: Regions) -> Op:
    """Enter `f(*shapes, x)`, and return the op for its logarithm.

    `rest` is 1 − f, and the slope of `f` in x is `sign` times the density.
    """

    def logarithm(*args: np.ndarray) -> np.ndarray:
        value = f(*args)
        result = np.log(value)
        if may_hold(high := value > 0.9):
            result[high] = np.log1p(-rest(*[x[high] for x in args]))
        lost = value < _UNDERFLOW
        return _fill(result, lost, regions, args, ()) if may_hold(lost) else result

    def slope_of_logarithm(*args: Array) -> np.ndarray:
        # At the ends of the range of x, no shape has an effect. A shape of 0 has no derivative.
        invalid = np.isnan(f(*args[:-1])) | (np.min(args[:-2], 0) <= 0)
        return _fill(np.where(invalid, np.nan, 0), ~invalid, regions, args[:-1], args[-1])

    def further(i: int) -> Function:
        return lambda g, out, *args: g * slope(*args[:-1], (*args[-1], i))

    shapes = range(f.nin - 1)
    slope: Op = helper(f"log_{f.__name__}_slope", slope_of_logarithm, *map(further, range(f.nin)))
    enter(
        f,
        *[lambda g, out, *args, i=i: g * out * slope(*args, (i,)) for i in shapes],
        lambda g, out, *args: sign * g * _density(log_density, *args),
    )
    return helper(
        f"log_{f.__name__}",
        logarithm,
        *[lambda g, out, *args, i=i: g * slope(*args, (i,)) for i in shapes],
        lambda g, out, *args: sign * g * np.exp(log_density(*args) - out),
    )


log_gammainc = _tail(
    special.gammainc, special.gammaincc, gamma_log_density, 1, partial(_gamma_regions, False)
)
log_gammaincc = _tail(
    special.gammaincc, special.gammainc, gamma_log_density, -1, partial(_gamma_regions, True)
)
log_betainc = _tail(
    special.betainc, special.betaincc, beta_log_density, 1, partial(_beta_regions, False)
)
log_betaincc = _tail(
    special.betaincc, special.betainc, beta_log_density, -1, partial(_beta_regions, True)
)
log_stdtr = _tail(
    special.stdtr, lambda df, x: special.stdtr(df, -x), student_log_density, 1, _student_regions
)
