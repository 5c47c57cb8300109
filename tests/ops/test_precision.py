"""Every elementwise derivative agrees with mpmath over the whole range, to second order."""

import functools
import itertools
import operator

import numpy as np
import pytest

import minigrad as mg
from minigrad.engine.tensor import RULES
from minigrad.ops.elementwise import rules as elementwise
from minigrad.ops.registry import OPS

mp = pytest.importorskip("mpmath")
special = pytest.importorskip("scipy.special")
pytest.importorskip("minigrad.ops.elementwise.scipy")
test_special = pytest.importorskip("tests.scipy.test_special")

ROUNDINGS = 2000  # exp(x²) alone turns one rounding of x into 1400.
HEADROOM = 1000  # This close to the largest number, a factor may overflow before its product does.
STEP = 40  # The differences take steps of 2 ** -STEP of the distance over which a function changes.


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def erfcx(x):
    if x < 1e3:
        return mp.erfc(x) * mp.exp(x * x)
    return mp.hyp2f0(0.5, 1, -1 / (x * x)) / (x * mp.sqrt(mp.pi))


def erfc(x):
    return mp.erfc(x) if abs(x) < 50 else 1 - mp.sign(x)


def erfcinv(y):
    if y > 1:
        return -erfcinv(2 - y)
    x = mp.mpf(special.erfcinv(float(y)))
    for halvings in range(6, -1, -1):  # Newton's method doubles the digits.
        with mp.workprec((mp.mp.prec >> halvings) + 64):
            x += (mp.erfc(x) - y) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
    return x


def log_ndtr(x):
    z = -x / mp.sqrt(2)
    return mp.log(erfcx(z) / 2) - z * z if z > 0 else mp.log1p(-erfc(-z) / 2)


def gammaln(x):
    return mp.loggamma(x).real


def gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def binary_cross_entropy(z, t):
    return mg.binary_cross_entropy(z, t, logits=True)


def everywhere(*args):
    return True


def positive(*args):
    return min(args) > 0


def within(low, high):
    return lambda x: low < x < high


def no_pole(x):
    return x > 0 or x != round(x)


# Each function, its value in mpmath, and its domain.
EXACT = {
    np.add: (operator.add, everywhere),
    np.subtract: (operator.sub, everywhere),
    np.multiply: (operator.mul, everywhere),
    np.divide: (operator.truediv, everywhere),
    np.power: (operator.pow, lambda x, y: x > 0 and 1e-10 < abs(y) < 1e10),
    np.float_power: (operator.pow, lambda x, y: x > 0 and 1e-10 < abs(y) < 1e10),
    np.negative: (operator.neg, everywhere),
    np.absolute: (abs, everywhere),
    np.fabs: (abs, everywhere),
    np.square: (lambda x: x * x, everywhere),
    np.reciprocal: (lambda x: 1 / x, everywhere),
    np.sqrt: (mp.sqrt, positive),
    np.cbrt: (lambda x: mp.sign(x) * mp.cbrt(abs(x)), everywhere),
    np.exp: (mp.exp, everywhere),
    np.exp2: (lambda x: 2**x, everywhere),
    np.expm1: (mp.expm1, everywhere),
    np.log: (mp.log, positive),
    np.log2: (lambda x: mp.log(x, 2), positive),
    np.log10: (mp.log10, positive),
    np.log1p: (mp.log1p, within(-1, np.inf)),
    np.sin: (mp.sin, everywhere),
    np.cos: (mp.cos, everywhere),
    np.tan: (mp.tan, everywhere),
    np.arcsin: (mp.asin, within(-1, 1)),
    np.arccos: (mp.acos, within(-1, 1)),
    np.arctan: (mp.atan, everywhere),
    # On a diagonal the mixed derivative passes through 0, and no digit of it is certain.
    np.arctan2: (mp.atan2, lambda a, b: not 0.99 < abs(a / b) < 1.01),
    np.hypot: (mp.hypot, everywhere),
    np.sinh: (mp.sinh, everywhere),
    np.cosh: (mp.cosh, everywhere),
    np.tanh: (mp.tanh, everywhere),
    np.arcsinh: (mp.asinh, everywhere),
    np.arccosh: (mp.acosh, within(1, np.inf)),
    np.arctanh: (mp.atanh, within(-1, 1)),
    np.deg2rad: (mp.radians, everywhere),
    np.radians: (mp.radians, everywhere),
    np.rad2deg: (mp.degrees, everywhere),
    np.degrees: (mp.degrees, everywhere),
    np.logaddexp: (lambda a, b: max(a, b) + softplus(-abs(a - b)), everywhere),
    np.logaddexp2: (lambda a, b: max(a, b) + mp.log(1 + 2 ** -abs(a - b), 2), everywhere),
    np.sinc: (mp.sincpi, everywhere),
    np.i0: (lambda x: mp.besseli(0, x), everywhere),
    mg.sigmoid: (sigmoid, everywhere),
    mg.softplus: (softplus, everywhere),
    mg.gelu: (gelu, everywhere),
    mg.radbas: (lambda x: mp.exp(-x * x), everywhere),
    mg.relu: (lambda x: max(x, 0), everywhere),
    mg.leaky_relu: (lambda x: max(x, x / 100), everywhere),
    mg.sse: (lambda z, t: (z - t) ** 2 / 2, everywhere),
    mg.mae: (lambda z, t: abs(z - t), operator.ne),
    mg.huber: (lambda z, t: (e := abs(z - t)) * min(e, 1) - min(e, 1) ** 2 / 2, everywhere),
    binary_cross_entropy: (lambda z, t: softplus(z) - z * t, lambda z, t: 0 < t < 1),
    special.erf: (lambda x: 1 - erfc(x), everywhere),
    special.erfc: (erfc, everywhere),
    special.erfcx: (erfcx, everywhere),
    special.erfinv: (lambda x: erfcinv(1 - x), within(-1, 1)),
    special.erfcinv: (erfcinv, within(0, 2)),
    special.ndtr: (lambda x: erfc(-x / mp.sqrt(2)) / 2, everywhere),
    special.log_ndtr: (log_ndtr, everywhere),
    special.ndtri: (lambda p: -mp.sqrt(2) * erfcinv(2 * p), within(0, 1)),
    special.expit: (sigmoid, everywhere),
    special.log_expit: (lambda x: -softplus(-x), everywhere),
    special.logit: (lambda x: mp.log(x / (1 - x)), within(0, 1)),
    special.gamma: (mp.gamma, no_pole),
    special.gammaln: (gammaln, no_pole),
    special.digamma: (mp.digamma, no_pole),
    special.betaln: (lambda a, b: gammaln(a) + gammaln(b) - gammaln(a + b), positive),
    special.entr: (lambda x: -x * mp.log(x), positive),
    special.xlogy: (lambda x, y: x * mp.log(y), lambda x, y: y > 0),
    special.xlog1py: (lambda x, y: x * mp.log1p(y), lambda x, y: y > -1),
    special.expm1: (mp.expm1, everywhere),
    special.log1p: (mp.log1p, within(-1, np.inf)),
}
LOSSES = {mg.sse, mg.mae, mg.huber, binary_cross_entropy}
# These take a slope from a value that has rounded to 1, so they may be off by roundings of 1.
SATURATING = {np.tanh, mg.sigmoid, mg.softplus, binary_cross_entropy, special.expit}
# Their slopes are whole numbers or powers of 2, with nothing to round.
PIECEWISE_LINEAR = {
    *(np.positive, np.conjugate, np.copysign, np.ldexp, np.remainder, np.fmod, np.nextafter),
    *(np.maximum, np.minimum, np.fmax, np.fmin, np.heaviside, np.divmod, np.modf, np.frexp),
    np.sign,
}


def numbers(dtype):
    """Draw numbers of every size, and those next to 1 and to where `exp` leaves the range."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edge = np.log(float(info.max))
    sizes = [
        *2.0 ** np.linspace(info.minexp + 1.3, info.maxexp - 1.3, 12),
        *10.0 ** (np.arange(-6, 9, 1.5) + rng.random(10)),
        *rng.uniform(0.1, 6, 4),
        *(1 - float(info.eps) ** 0.7, 1 + float(info.eps) ** 0.7, 0.97 * edge, 0.97 * edge**0.5),
    ]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def points(f, dtype):
    """Return rows of arguments in the domain of `f`, at which its value does not overflow."""
    exact, domain = EXACT[f]
    rows = numbers(dtype)[:, None]
    if f in LOSSES or getattr(f, "nin", 1) == 2:
        rows = np.random.default_rng(0).permutation([*itertools.product(rows[:, 0], repeat=2)])
    rows = [row for row in rows if domain(*row.tolist())][:80]
    return np.array([row for row in rows if abs(f(*row)) <= np.finfo(dtype).max])


def differences(exact, row, dtype):
    """Return the gradient and the Hessian, from differences with bits to spare."""
    exponents = np.frexp(row)[1].tolist()
    steps = [mp.ldexp(1, min(exponent, 0) - 2 * STEP) for exponent in exponents]
    spare = 2 * max(map(abs, exponents)) - np.finfo(dtype).minexp
    with mp.workprec(5 * STEP + spare + max(0, *exponents)):

        @functools.cache
        def at(*moves):
            return exact(*[mp.mpf(float(x)) + n * h for x, n, h in zip(row, moves, steps)])

        def slope(i, start):
            unit = np.eye(len(row), dtype=int)[i]
            return (at(*(start + unit).tolist()) - at(*(start - unit).tolist())) / (2 * steps[i])

        units = np.eye(len(row), dtype=int)
        first = [slope(i, 0 * unit) for i, unit in enumerate(units)]
        second = [
            [(slope(i, unit) - slope(i, -unit)) / (2 * h) for unit, h in zip(units, steps)]
            for i in range(len(row))
        ]
        return np.array(first, float), np.array(second, float)


def reverse(f, i):
    return mg.grad(f, i)


def forward(f, i):
    def derivative(*args):
        return mg.jvp(lambda x: f(*args[:i], x, *args[i + 1 :]), [args[i]], [1.0])[1]

    return derivative


def errors(f, dtype):
    """Describe each derivative of `f` that is representable and was not found."""
    info, rows = np.finfo(dtype), points(f, dtype)
    first, second = map(np.array, zip(*[differences(EXACT[f][0], row, dtype) for row in rows]))
    floor = 4 * float(info.eps if f in SATURATING else info.tiny)
    for order, exact in (1, first), (2, second):
        for index in np.ndindex(exact.shape[1:]):
            expected = exact[(slice(None), *index)]
            for modes in itertools.product((reverse, forward), repeat=order):
                derivative = f
                for mode, i in zip(modes, index):
                    derivative = mode(derivative, i)
                found = mg.vmap(derivative)(*rows.T)
                right = np.isclose(found, expected, ROUNDINGS * float(info.eps), floor)
                for k in np.flatnonzero(~right & (abs(expected) <= info.max / HEADROOM)):
                    how = " then ".join(f"{mode.__name__} {i}" for mode, i in zip(modes, index))
                    yield f"{how} at {rows[k]}: {found[k]}, not {expected[k]}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("f", EXACT, ids=lambda f: f.__name__)
def test_a_derivative_that_is_representable_keeps_its_digits(f, dtype):
    with np.errstate(all="ignore"):
        assert list(errors(f, dtype)) == []


def test_every_ufunc_with_a_slope_is_compared():
    steps = {op for op in OPS.values() if set(op.vjps) <= {elementwise.zero_vjp, None}}
    ufuncs = [f for f, rule in RULES.items() if isinstance(f, np.ufunc) and rule not in steps]
    left = {f for f in ufuncs if not f.signature} - EXACT.keys() - PIECEWISE_LINEAR
    assert {f.__name__ for f in left} <= test_special.COMPARED


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("f", [np.linalg.norm, lambda x: np.linalg.norm(x, 3), np.std, np.nanstd])
def test_a_length_and_its_gradient_hold_where_its_powers_leave_the_range(f, dtype):
    x, info = np.array([3, -4, 1], dtype), np.finfo(dtype)
    value, gradient = mg.value_and_grad(f)(x)
    for scale in np.ldexp(dtype(1), [info.minexp + 2, info.minexp // 2 - 4, info.maxexp - 4]):
        found = mg.value_and_grad(f)(x * scale)
        np.testing.assert_allclose(found[0] / scale, value, rtol=4 * info.eps)
        np.testing.assert_allclose(found[1], gradient, rtol=4 * info.eps)
