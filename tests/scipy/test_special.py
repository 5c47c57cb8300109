"""The special functions give SciPy's values, and derivatives that keep their digits."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.autodiff import UntrackableError

theirs = pytest.importorskip("scipy.special")
special = pytest.importorskip("minigrad.scipy.special")
mp = pytest.importorskip("mpmath")

inf = np.inf


def scaled(f, exponent):
    return lambda v, x: f(v, x) * mp.exp(exponent(x))


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def student(df, x):
    tail = lower_beta(df / 2, 0.5, df / (df + x * x)) / 2
    return tail if x < 0 else 1 - tail


BESSEL = {"j": mp.besselj, "y": mp.bessely, "i": mp.besseli, "k": mp.besselk}
BESSEL |= {"ie": scaled(mp.besseli, lambda x: -abs(x)), "ke": scaled(mp.besselk, lambda x: x)}
BESSEL |= {"je": mp.besselj, "ye": mp.bessely}
GAMMA_POINTS = [(0.01, 1e-3), (1, 0.5), (3, 4), (2, 60), (40, 0.5), (300.5, 310), (0.3, 1.4)]
BETA_POINTS = [(0.1, 0.2, 0.3), (1, 1, 0.6), (2, 3, 1e-6), (50, 3, 0.01), (150, 200, 0.44)]
# For each function: its exact form, and some points.
EXACT = {
    "gammainc": (lower_gamma, GAMMA_POINTS),
    "gammaincc": (upper_gamma, GAMMA_POINTS),
    "betainc": (lower_beta, BETA_POINTS),
    "betaincc": (lambda a, b, x: lower_beta(b, a, 1 - x), BETA_POINTS),
    "stdtr": (student, [(0.5, -1e4), (3, 0.01), (4, -1.5), (200, -8), (2, 30)]),
    "rgamma": (mp.rgamma, [(0,), (-3,), (-2.5,), (0.1,), (30,)]),
    "beta": (mp.beta, [(0.1, 3), (100, 0.5), (-0.5, 2.2)]),
    "poch": (mp.rf, [(0.1, 3), (1e6, 0.5)]),
}
COMPARED = {*EXACT, *(kind[0] + letter + kind[1:] for kind in BESSEL for letter in "01nv")}


def assert_derivatives(f, exact, point):
    first = mg.grad(lambda x: f(*x))(np.array(point, float))
    second = mg.hessian(lambda x: f(*x))(np.array(point, float))
    units = np.eye(len(point), dtype=int)
    with mp.workdps(130 if len(point) > 1 else 40):
        for i, unit in enumerate(units):
            assert_allclose(first[i], float(mp.diff(exact, point, unit.tolist())), 1e-11)
        for i, j in itertools.product(range(len(point)), repeat=2):
            expected = float(mp.diff(exact, point, (units[i] + units[j]).tolist()))
            assert_allclose(second[i, j], expected, 1e-9, 1e-120)


@pytest.mark.parametrize("name", EXACT)
def test_derivatives_by_every_argument_keep_their_digits(name):
    exact, points = EXACT[name]
    for point in points:
        assert_derivatives(getattr(theirs, name), exact, point)


@pytest.mark.parametrize("kind", BESSEL)
def test_the_derivatives_of_a_bessel_function_keep_their_digits(kind):
    for order, letter in (0, "0"), (1, "1"), (2, "n"), (1.3, "v"), (-0.4, "v"):
        if f := getattr(theirs, kind[0] + letter + kind[1:], None):
            ours = f if f.nin == 1 else lambda x, f=f, v=order: f(v, x)
            for x in (1e-3, 2.5) if order in (0, 1, 2) else (1e-3, 2.5, 40):
                assert_derivatives(ours, lambda x, v=order: BESSEL[kind](v, x), (x,))


@pytest.mark.parametrize("z", [0.3 + 0.4j, -7.5 + 0.1j, -3 - 40j, 25 + 2j])
def test_the_gamma_functions_have_complex_derivatives(z):
    derivative = theirs.digamma
    for order in (1, 2, 3):
        derivative = lambda z, f=derivative: mg.jvp(f, [z], [1 + 0j])[1]  # noqa: E731
        assert_allclose(derivative(z), complex(mp.polygamma(order, z)), 1e-12)


def test_a_complex_derivative_of_ive_is_refused():
    with pytest.raises(UntrackableError, match="complex"):
        mg.grad(lambda z: theirs.ive(1, z).real)(1 + 1j)


def test_bessel_functions_have_their_slopes_at_zero():
    for f in (theirs.jv, theirs.iv, theirs.ive):
        assert [mg.grad(f, 1)(v, 0.0) for v in (0, 1, 2)] == [0, 0.5, 0]
    assert [mg.grad(f)(0.0) for f in (theirs.j1, theirs.i1, theirs.i1e)] == [0.5] * 3


def test_no_shape_has_an_effect_at_the_ends_of_an_incomplete_function():
    assert mg.grad(lambda a: theirs.gammainc(a, [0, inf]).sum())(2.0) == 0
    assert mg.grad(lambda a: theirs.betainc(a, a, [0, 1]).sum())(2.0) == 0
    assert mg.grad(theirs.gammainc, 1)(2.0, inf) == 0
    assert np.isnan(mg.grad(theirs.gammainc)(-1.0, 1.0))


@pytest.mark.parametrize("name", ["jv", "yn", "ive", "kv", "polygamma"])
def test_a_derivative_by_an_order_is_refused(name):
    with pytest.raises(UntrackableError, match=f"the order of scipy.special.{name}"):
        mg.grad(getattr(special, name))(1.0, 2.0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1.5, None),
        (1.5, 2),
        ([], None),
        ([[1, 2, -inf], [-inf, -inf, -inf], [0, inf, 1]], None),
        ([[1, 1000, 2], [np.nan, 1, 1]], [[1, 0, 2], [0, 1, 1]]),
        ([1, 1, 0], [[1, -1, 0], [1, -3, 1]]),
    ],
)
def test_logsumexp_takes_scipys_options(a, b, dtype):
    if np.shape(a) in [(), (0,)] and np.ndim(theirs.logsumexp(1.0, keepdims=True)) == 0:
        pytest.skip("SciPy 1.14 has other conventions for one number and for none")
    if np.isinf(a).any() and np.isnan(theirs.logsumexp([0, inf, 1], return_sign=True)[1]):
        pytest.skip("SciPy 1.16 gives an infinite sum no sign")
    if np.isinf(a).any() and theirs.logsumexp([-inf], return_sign=True)[1] == 1:
        pytest.skip("SciPy 1.15 gives a sum of 0 the sign 1")
    if b == 2 and theirs.logsumexp(dtype(1), b=2).dtype != dtype:
        pytest.skip("SciPy 1.15 lets a Python integer widen float32")
    a, b = np.array(a, dtype), np.array(b, dtype) if isinstance(b, list) else b
    for axis, keepdims, signed in itertools.product([None, 0, -1], *[[False, True]] * 2):
        found = special.logsumexp(mg.Tensor(a), axis, b, keepdims, signed)
        expected = theirs.logsumexp(a, axis, b, keepdims, signed)
        for x, y in zip(found, expected) if signed else [(found, expected)]:
            assert_allclose(np.asarray(x), y, 4 * np.finfo(dtype).eps, strict=True)


def test_a_weight_of_zero_hides_its_term_and_has_a_slope():
    a, b = np.array([0.0, 1.0, 1000.0]), np.array([2.0, 0.0, 0.0])
    by_a, by_b = mg.grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(a, b)
    assert_allclose([by_a, by_b], [[1, 0, 0], [0.5, np.e / 2, inf]])


def test_lists_of_tensors_are_taken():
    assert_allclose(mg.grad(lambda x: special.logsumexp([x, 0]))(0.0), 0.5)
    assert_allclose(mg.grad(lambda x: special.softmax([x, 0])[0])(0.0), 0.25)


def test_multigammaln_refuses_what_scipy_refuses():
    for a, d in (0.5, 2), (3.0, 1.5):
        with pytest.raises(ValueError, match="multigammaln"):
            mg.grad(special.multigammaln)(a, d)


def test_the_module_has_every_name():
    names = {}
    exec("from minigrad.scipy.special import *", names)
    assert set(theirs.__all__) <= set(names) and names["logsumexp"] is special.logsumexp
