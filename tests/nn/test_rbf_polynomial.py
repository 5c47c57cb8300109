"""The polynomial term, the polyharmonic bases, and the warnings of `RBF.from_data`."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.data import Patterns
from minigrad.nn.rbf.bases import RadialUnits
from minigrad.nn.rbf.output import cross_validated, least_squares

rng = np.random.default_rng(0)
X, NEW = rng.random((80, 2)), rng.uniform(-0.5, 1.5, (30, 2))
T = np.c_[np.sin(4 * X[:, 0]) * X[:, 1], np.exp(X.sum(axis=1))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("basis", "width", "kernel", "epsilon", "degree"),
    [
        ("linear", 1, "linear", 1, 0),
        ("thin_plate", 1, "thin_plate_spline", 1, 1),
        ("cubic", 1, "cubic", 1, 1),
        ("cubic", 1, "cubic", 1, 3),
        ("quintic", 1, "quintic", 1, 2),
        ("multiquadric", 0.2, "multiquadric", 5, 0),
        ("gaussian", 0.1, "gaussian", 50**0.5, 1),
    ],
)
def test_an_interpolant_is_scipys(basis, width, kernel, epsilon, degree):
    theirs = pytest.importorskip("scipy.interpolate").RBFInterpolator
    expected = theirs(X, T, kernel=kernel, epsilon=epsilon, degree=degree)(NEW)
    net = mg.RBF.from_data(X, T, "all", width=width, basis=basis, ridge=0, degree=degree)
    np.testing.assert_allclose(net.predict(NEW), expected, atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"centers": 9}, {"centers": 9, "method": "ols"}, {"ridge": 0.1}], ids=str
)
def test_a_polynomial_of_that_degree_is_reproduced_in_any_units(options):
    def f(x):
        return 1 + x[:, 0] * x[:, 1] - 2 * x[:, 1] ** 2

    net = mg.RBF.from_data(X * [1e3, 1] + 1e4, f(X), degree=2, seed=0, **options)
    np.testing.assert_allclose(net.predict(NEW * [1e3, 1] + 1e4)[:, 0], f(NEW), atol=1e-5)


def test_the_left_out_outputs_are_those_of_fits_without_each_pattern():
    units = RadialUnits(X[:6], 0.4, degree=1, domain=np.array([[0, 0], [1, 1]]))
    patterns = Patterns(X[:20], T[:20], rng.uniform(1, 3, 20))
    found = cross_validated(units, patterns, 0.1, 0).left_out.X
    for i in range(20):
        fit = least_squares(units, patterns.rows(np.arange(20) != i), 0.1, 0)
        output = units.respond(X[[i]]) @ fit.weights + units.trend(X[[i]]) @ fit.trend
        np.testing.assert_allclose(found[[i]], output)


def test_a_network_with_a_polynomial_is_checked_saved_and_trained(tmp_path):
    net = mg.RBF.from_data(X, T, 4, width=1, basis="cubic", degree=2, seed=0)
    assert mg.gradcheck(lambda net, x: net(x), net, NEW[:3])
    mg.save(net, tmp_path / "net")
    assert np.array_equal(mg.load(tmp_path / "net").predict(NEW), net.predict(NEW))
    with pytest.raises(ValueError, match="degree"):
        mg.load(tmp_path / "net", into=mg.RBF(X[:4], 1, 2, "cubic"))
    before = mg.mse(net.predict(X), T)
    mg.fit(net, X, T, optimizer="lm", epochs=5)
    assert mg.mse(net.predict(X), T) < before


@pytest.mark.parametrize("degree", [-1, 1.5, 12, 10**6])
def test_a_degree_that_cannot_be_fitted_is_refused(degree):
    with pytest.raises(ValueError, match="degree"):
        mg.RBF.from_data(X, T, degree=degree)


def test_an_interpolant_that_misses_its_data_warns():
    with pytest.warns(UserWarning, match="smaller width"):
        mg.RBF.from_data(X, rng.random(80), "all", width=3, ridge=0)


def test_a_fit_that_the_cap_on_centers_limits_warns():
    points = rng.random((2001, 2))
    with pytest.warns(UserWarning, match="larger count"):
        mg.RBF.from_data(points, np.sin(60 * points).prod(axis=1), width=0.02, seed=0)
