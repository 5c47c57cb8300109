"""The distributions give SciPy's values on tensors, and behave as SciPy's in all else."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.autodiff import UntrackableError

theirs = pytest.importorskip("scipy.stats")
stats = pytest.importorskip("minigrad.scipy.stats")

inf, nan = np.inf, np.nan
TAILS = ["cdf", "logcdf", "sf", "logsf"]
# For each shape: valid values, then an invalid one.
CONTINUOUS = {
    **{name: {} for name in ("norm", "cauchy", "laplace", "logistic", "expon", "uniform")},
    "t": {"df": [3, 0.5, 1e7, inf, -1]},
    "gamma": {"a": [2.5, 1, 0.5, 0]},
    "chi2": {"df": [3, 2, 1, -1]},
    "lognorm": {"s": [0.7, -1]},
    "beta": {"a": [2.5, 1, 0.5, -1], "b": [3, 1, 0]},
}
DISCRETE = {
    "poisson": {"mu": [2.5, 0, -1]},
    "bernoulli": {"p": [0.3, 0, 1, 2]},
    "binom": {"n": [4, 0, 2.5], "p": [0.3, 0, 1, -1]},
    "nbinom": {"n": [2.5, 1, -1], "p": [0.3, 1, 0]},
}
COV = np.array([[2.0, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
FLAT = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 2]])


def grid(**values):
    return dict(zip(values, np.array([*itertools.product(*values.values())], float).T))


def assert_as_in_scipy(name, method, *args, **kwds):
    with np.errstate(all="ignore"):
        expected = getattr(getattr(theirs, name), method)(*args, **kwds)
    args = [mg.Tensor(np.array(args[0], float)), *args[1:]]
    found = getattr(getattr(stats, name), method)(*args, **kwds)
    assert_allclose(found.data, expected, 1e-11, 1e-15, strict=True)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_a_continuous_distribution_has_scipys_values_inside_outside_and_where_invalid(name):
    given = grid(x=[-3, 1, 1.2, 2.9, 3, 9, nan], **CONTINUOUS[name], loc=[1], scale=[2, 0, -1])
    x = given.pop("x")
    for method in ["logpdf", "pdf", *TAILS]:
        # Above the support, SciPy's tails overlook a scale that is not positive.
        keep = (given["scale"] > 0) | (method in ("logpdf", "pdf"))
        assert_as_in_scipy(name, method, x[keep], **{k: v[keep] for k, v in given.items()})


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_distribution_has_scipys_values_inside_outside_and_where_invalid(name):
    given = grid(k=[-inf, -2, 1, 1.5, 2, 3, 5, 9, nan], **DISCRETE[name], loc=[1])
    k = given.pop("k")
    for method in ["logpmf", "pmf", *TAILS]:
        valid = ~np.isnan(getattr(theirs, name).pmf(1, **given))
        keep = valid | (method in ("logpmf", "pmf"))  # Its tails overlook some invalid shapes too.
        if name == "poisson" and pytest.importorskip("scipy.special").gammaincc(nan, 0) == 1:
            keep &= ~np.isnan(k)  # SciPy 1.14's own function overlooks the NaN.
        assert_as_in_scipy(name, method, k[keep], **{key: v[keep] for key, v in given.items()})


@pytest.mark.parametrize("name", CONTINUOUS)
def test_points_outside_the_support_add_nothing_to_a_gradient(name):
    low, high = getattr(theirs, name).support(
        *(shapes := [v[0] for v in CONTINUOUS[name].values()])
    )
    outside = [-inf, low - 1, high + 3, inf] + ([0] if name in ("gamma", "beta", "lognorm") else [])
    for method in ["logpdf", "pdf", *TAILS]:

        def total(p, x, method=method):
            return getattr(getattr(stats, name), method)(x, *p).sum()

        p = np.array([*shapes, 0, 2])
        with np.errstate(invalid="ignore"):
            for derivative in (mg.grad(total), mg.hessian(total)):
                assert_allclose(derivative(p, [*outside, 0.4]), derivative(p, [0.4]), 1e-13)


def test_an_invalid_parameter_has_a_gradient_of_nan():
    assert np.isnan(mg.grad(lambda s: stats.norm.logpdf(1, 0, s))(-1.0))


@pytest.mark.parametrize(
    ("f", "x", "value", "slope"),
    [
        (stats.norm.logcdf, -1e3, -500007.8266948122, 1000.000999998),
        (stats.gamma(2).logsf, 1e3, np.log(1001) - 1e3, -1000 / 1001),
        (stats.gamma(2).logcdf, 50.0, -51 * np.exp(-50), 50 * np.exp(-50)),
        (stats.beta(400, 1).logcdf, 0.1, 400 * np.log(0.1), 4000),
        (stats.t(2).logcdf, -1e145, -np.log(2e290), 2e-145),
        (stats.logistic.logsf, 800.0, -800, -1),
        (stats.laplace.logcdf, -800.0, -800 - np.log(2), 1),
        (stats.laplace.cdf, 0.0, 0.5, 0.5),
        (stats.cauchy.logpdf, 1e200, -np.log(np.pi) - 2 * np.log(1e200), -2e-200),
        (stats.cauchy.logcdf, 1e20, -1e-20 / np.pi, 1e-40 / np.pi),
        (stats.expon.logcdf, 50.0, -np.exp(-50), np.exp(-50)),
        (lambda mu: stats.poisson.logcdf(0, mu), 900.0, -900, -1),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, 0, -1),
        (lambda p: stats.bernoulli.logpmf(1, p), 1.0, 0, 1),
        (lambda p: stats.bernoulli.pmf(1, p), 0.0, 0, 1),
        (lambda p: stats.binom.logsf(999, 1000, p), 0.1, 1000 * np.log(0.1), 1e4),
    ],
)
def test_tails_and_edges_keep_their_digits(f, x, value, slope):
    assert_allclose(mg.value_and_grad(f)(x), (value, slope), 1e-9)


def test_arguments_are_taken_by_position_by_name_and_frozen():
    expected = mg.grad(lambda a: stats.gamma.logpdf(2, a, 0, 3))(1.5)
    assert mg.grad(lambda a: stats.gamma.logpdf(x=2, scale=3, a=a))(1.5) == expected
    assert mg.grad(lambda a: stats.gamma(a, scale=3).logpdf([2])[0])(1.5) == expected
    assert mg.grad(lambda m: stats.norm.logpdf(1, [m, 2 * m]).sum())(0.0) == 3
    with pytest.raises(TypeError, match="scale"):
        stats.poisson.logpmf(1, mg.Tensor(1.0), scale=2)


def test_float32_gives_float64_as_in_scipy_and_a_float32_gradient():
    value, gradient = mg.value_and_grad(stats.norm.logpdf)(np.float32(1))
    assert (value.dtype, gradient.dtype) == (np.float64, np.float32)


def test_a_frozen_distribution_follows_its_tensors():
    mean = mg.Tensor(0.0, requires_grad=True)
    frozen = stats.norm(mean, 1)
    with mg.no_grad():
        assert frozen.mean() == 0
        mean += 2
        assert frozen.mean() == 2
    frozen.logpdf(3).backward()
    assert mean.grad == 1


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: stats.norm.ppf(x / 2), "scipy.stats.norm.ppf"),
        (lambda x: stats.norm.rvs(loc=x), "scipy.stats.norm.rvs"),
        (lambda x: stats.gamma(x).mean(), r"scipy.stats.gamma\(...\).mean"),
        (lambda x: stats.multivariate_normal.cdf([x, x]), "multivariate_normal.cdf"),
        (lambda k: stats.poisson.logpmf(k, 2), "whole numbers"),
        (lambda n: stats.binom.cdf(0, n, 0.5), "whole numbers"),
        (lambda s: stats.multivariate_normal(cov=s * FLAT).entropy(), "singular cov"),
    ],
)
def test_a_missing_derivative_is_refused_by_name(f, words):
    with pytest.raises(UntrackableError, match=words):
        mg.grad(f)(1.0)


def test_on_plain_arrays_a_distribution_is_scipys():
    x = np.array([0.3, 1.7, 2.2, 0.9])
    assert_array_equal(stats.t(3).logcdf(x), theirs.t(3).logcdf(x))
    assert stats.norm.fit(x) == theirs.norm.fit(x) and stats.gamma.shapes == "a"
    assert stats.kstest(x, stats.norm.cdf) == theirs.kstest(x, "norm")
    assert isinstance(stats.norm, stats.rv_continuous) and not hasattr(stats.poisson, "pdf")
    assert_array_equal(stats.probplot(x, dist=stats.expon)[1], theirs.probplot(x, dist="expon")[1])
    ours, same = stats.multivariate_normal(x, seed=1), theirs.multivariate_normal(x, seed=1)
    assert_array_equal([ours.rvs(), ours.rvs(), ours.mean], [same.rvs(), same.rvs(), x])
    for each in (stats.norm, stats.norm(1, 2)):
        for twin in (copy.deepcopy(each), pickle.loads(pickle.dumps(each))):
            assert mg.grad(twin.logpdf)(0.5) == mg.grad(each.logpdf)(0.5)


def test_the_module_has_every_name_and_a_distribution_imports_as_a_module():
    names = {}
    exec("from minigrad.scipy.stats import *; import minigrad.scipy.stats.t as student", names)
    assert set(theirs.__all__) <= set(names) and names["student"] is names["t"] is stats.t


@pytest.mark.parametrize(
    ("x", "parameters"),
    [
        (0.5, {}),
        ([0.5, 1], {"mean": 1, "cov": [[2]]}),
        (0.5, {"cov": COV}),
        ([1, 2, 3], {"mean": [0, 1, 0], "cov": 2}),
        ([[1, 2, 3]], {"mean": [0, 1, 0], "cov": [1, 2, 3]}),
        (np.arange(24).reshape(4, 1, 2, 3) / 9, {"cov": np.tril(COV)}),
        ([1, 2, 3], {"cov": theirs.Covariance.from_diagonal([1, 2, 3])}),
        ([[1, 1, 3], [1, 2, 3]], {"cov": FLAT, "allow_singular": True}),
    ],
)
def test_the_multivariate_normal_reads_its_arguments_as_scipy_does(x, parameters):
    for method in ("logpdf", "pdf"):
        assert_as_in_scipy("multivariate_normal", method, x, **parameters)


def test_a_singular_normal_has_an_entropy_and_a_gradient_within_its_support():
    assert_as_in_scipy("multivariate_normal", "entropy", [0, 0, 0], FLAT)
    normal, x = stats.multivariate_normal(cov=FLAT, allow_singular=True), np.array([1.0, 1, 3])
    assert_allclose(mg.grad(normal.logpdf)(x), -np.linalg.pinv(FLAT) @ x)
    assert_array_equal(mg.grad(normal.pdf)(x * [1, 2, 1]), 0)


@pytest.mark.parametrize(
    ("name", "x", "parameters"),
    [
        *[
            ("multivariate_normal", [1, 2, 3], [[0, 0, 0], cov])
            for cov in (FLAT, FLAT + 1e-13 * np.eye(3), -COV, COV * nan, np.eye(2), [1, 2])
        ],
        ("multivariate_normal", [1, 2, 3], [None, -COV, True]),
        ("multivariate_normal", [1, 2], [None, COV]),
        ("multivariate_normal", [1, 2], [np.ones((2, 2))]),
        *[("dirichlet", x, [[0.5, 2]]) for x in ([0.5, 0.6], [-1, 2], [0, 1], [0.2, 0.3, 0.5])],
        ("dirichlet", [0.5, 0.5], [[0, 2]]),
    ],
)
def test_multivariate_arguments_that_scipy_refuses_are_refused(name, x, parameters):
    for module, point in (theirs, x), (stats, mg.Tensor(np.array(x, float))):
        with pytest.raises(ValueError):
            getattr(module, name).logpdf(point, *parameters)


def test_a_dirichlet_takes_a_point_that_sums_to_one_in_single_precision():
    x, alpha = np.float32([0.1, 0.2, 0.7]), np.array([2.0, 3.0, 4.0])
    value, gradient = mg.value_and_grad(stats.dirichlet.logpdf)(x, alpha)
    assert_allclose(value, theirs.dirichlet.logpdf(x, alpha), 1e-6)
    assert_allclose(gradient, (alpha - 1) / x, 1e-6)
    with pytest.raises(ValueError, match="sum to 1"):
        stats.dirichlet.logpdf(mg.Tensor(x * 1.0001), alpha)
