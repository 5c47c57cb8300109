"""Hybrid learning of RBF networks."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.data import Patterns
from minigrad.nn.rbf.bases import BASES, RadialUnits
from minigrad.nn.rbf.output import cross_validated

from_data = mg.RBF.from_data
EXAMPLES = Path(__file__).parents[3] / "shared" / "data" / "worked_examples.json"


def wave(n, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (n, 2))
    return X, np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1]) + noise * rng.normal(size=n)


def rmse(net, X, t):
    return np.sqrt(np.mean((net.predict(X).ravel() - t) ** 2))


@pytest.mark.skipif(not EXAMPLES.exists(), reason="the worked examples are not beside the project")
@pytest.mark.parametrize("name", ["kcl-rbf-xor", "hagan-e17-10-rbf"])
def test_published_examples_are_reproduced(name):
    (case,) = [each for each in json.loads(EXAMPLES.read_text())["examples"] if each["id"] == name]
    width = case.get("sigma_rule") or case["sigma"]
    net = from_data(case["x"], case["t"], case["centers"], width=width)
    found = {
        "sigma": net.width.data,
        "hidden": net.hidden(case["x"]).data,
        "weights": net.output.weight.data[0],
        "bias": net.output.bias.data[0],
        "outputs": net.predict(case.get("queries", case["x"]))[:, 0],
    }
    for key, expected in case["expected"].items():
        np.testing.assert_allclose(found[key], expected, rtol=0, atol=case["tolerance"])


@pytest.mark.parametrize("n", [80, 200_000], ids=["one block", "two blocks"])
@pytest.mark.parametrize("ridge", [0, 0.3])
def test_a_given_ridge_solves_the_normal_equations(ridge, n):
    X, t = wave(n, 0.1)
    net = from_data(X, t, centers=6, width=0.7, ridge=ridge, seed=0)
    miss = t - net.predict(X)[:, 0]
    np.testing.assert_allclose(
        miss @ net.hidden(X).data, ridge * net.output.weight.data[0], 0, 1e-12 * n
    )
    assert abs(miss.sum()) < 1e-12 * n
    assert net.input_scale.tolist() == [1, 1]


def test_the_leave_one_out_error_is_that_of_refitting_without_each_pattern():
    X, t = wave(20, 0.1)
    misses = []
    for i in range(20):
        net = from_data(np.delete(X, i, 0), np.delete(t, i), X[:5], width=0.7, ridge=0.3)
        misses.append(net.predict(X[i])[0] - t[i])
    units = RadialUnits(X[:5], 0.7)
    found = cross_validated(units, Patterns(X, t[:, None], np.ones(20)), 0.3, 0)
    assert found.error == pytest.approx(np.mean(np.square(misses)))


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("options", [{"width": 0.3}, {"ridge": 0}])
def test_a_center_on_every_pattern_interpolates(basis, options):
    X, t = wave(30, 0.3)
    net = from_data(X, t, centers="all", basis=basis, **options)
    assert np.array_equal(net.centers.data, X)
    assert rmse(net, X, t) < 1e-6


@pytest.mark.parametrize("basis", [name for name in BASES if name != "linear"])  # The smooth ones.
@pytest.mark.parametrize("method", ["kmeans", "random", "ols"])
@pytest.mark.parametrize("centers", ["auto", 30])
def test_every_basis_and_method_averages_out_noise(basis, method, centers):
    net = from_data(*wave(310, 0.1), centers, method, basis=basis, seed=0)
    assert rmse(net, *wave(300, seed=1)) < 0.07
    assert centers in ("auto", len(net.centers))


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("method", ["kmeans", "ols"])
@pytest.mark.parametrize("centers", ["auto", 30])
@pytest.mark.parametrize("width", ["auto", "max", "average", "nearest", 0.5])
def test_every_width_gives_a_fair_fit(width, centers, method, normalized):
    net = from_data(*wave(150, 0.02), centers, method, width, normalized=normalized, seed=0)
    assert rmse(net, *wave(300, seed=1)) < 0.2


def test_kmeans_finds_the_means_of_clusters():
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(4, 25, 2)) + np.arange(4)[:, None, None] * 20
    net = from_data(clusters.reshape(-1, 2), np.ones(100), centers=4, width=1, seed=0)
    np.testing.assert_allclose(np.sort(net.centers.data, axis=0), clusters.mean(axis=1))


def test_each_grown_unit_is_the_one_that_lowers_the_error_most():
    X, t = wave(25, 0.1)
    grown = from_data(X, t, centers=4, method="ols", width=0.5).centers.data
    errors = [rmse(from_data(X, t, np.vstack([grown[:3], x]), width=0.5), X, t) for x in X]
    assert np.array_equal(grown[3], X[np.argmin(errors)])


@pytest.mark.parametrize("width", ["auto", 0.5])
@pytest.mark.parametrize("goal", [1e-2, 1e-7])
def test_growth_stops_as_soon_as_it_reaches_the_goal(goal, width):
    X, t = wave(200)
    net = from_data(X, t, width=width, goal=goal, seed=0)
    fewer = net.hidden(X).data
    fewer[:, -1] = 1
    assert rmse(net, X, t) ** 2 <= goal < np.mean((fewer @ np.linalg.lstsq(fewer, t)[0] - t) ** 2)


def test_growth_narrows_the_units_to_reach_a_goal_below_the_noise():
    X, t = wave(150, 0.1)
    assert rmse(from_data(X, t, goal=1e-4, seed=0), X, t) ** 2 <= 1e-4


def test_a_goal_out_of_reach_gives_a_warning_and_a_network():
    with pytest.warns(UserWarning, match="above the goal"):
        assert len(from_data(*wave(50), centers=3, goal=1e-9).centers) == 3


def test_defaults_fit_smooth_data_almost_exactly():
    assert rmse(from_data(*wave(250), seed=0), *wave(300, seed=1)) < 1e-4


def test_defaults_see_through_units_offsets_and_useless_features():
    def spoiled(X, t):
        junk = np.random.default_rng(len(X)).normal(size=(len(X), 6)) * 1e3
        return np.column_stack([X * [1e-6, 1e4] + [0, 1e9], junk, np.full(len(X), 7)]), t

    net = from_data(*spoiled(*wave(200, 0.05)), seed=0)
    assert rmse(net, *spoiled(*wave(300, seed=1))) < 0.04


@pytest.mark.parametrize("wild", [1e9, -1e9])
def test_one_wild_pattern_does_not_spoil_the_rest(wild):
    X, t = wave(150)
    X[0, 0] = wild
    assert rmse(from_data(X, t, seed=0), *wave(300, seed=1)) < 0.01


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_targets_whose_squares_leave_the_range_of_floats_are_fitted(unit):
    X, t = wave(50)
    np.testing.assert_allclose(from_data(X, t * unit).predict(X)[:, 0] / unit, t, atol=1e-3)


def test_an_output_in_small_units_is_fitted_as_well_as_one_in_large_units():
    X, t = wave(150)
    net = from_data(X, np.column_stack([1e-6 * t, 1e6 * X[:, 0]]), seed=0)
    X, t = wave(100, seed=1)
    assert abs(net.predict(X)[:, 0] * 1e6 - t).mean() < 1e-3


def test_float32_data_gives_a_float32_network_that_rounding_does_not_spoil():
    X, t = wave(250)
    net = from_data(X.astype(np.float32), t, seed=0)
    assert net.predict(X).dtype == np.float32
    assert rmse(net, *wave(300, seed=1)) < 3e-3


def test_defaults_classify_digits():
    X, y = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    held = np.arange(len(X)) % 3 == 0
    net = from_data(X[~held], y[~held], classes=True, seed=0)
    assert np.mean(net.classify(X[held]) == y[held]) >= 0.98


@pytest.mark.parametrize("name", ["spirals", "xor", "parity"])
@pytest.mark.parametrize("classes", [False, True])
def test_defaults_classify_every_point_of_the_classics(name, classes):
    X, T = mg.datasets.parity(5) if name == "parity" else getattr(mg.datasets, name)()
    y = np.ravel(T) > 0.5
    assert np.array_equal(from_data(X, y, classes=classes, seed=0).classify(X), y)


def test_defaults_forecast_mackey_glass_better_than_the_classic_width_rules():
    X, T = mg.datasets.mackey_glass()
    errors = [
        rmse(from_data(X[:500], T[:500], width=width, seed=0), X[500:], T[500:].ravel())
        for width in ("auto", "max", "average")
    ]
    assert np.argmin(errors) == 0


def test_one_output_is_classified_at_the_midpoint_of_its_targets():
    net = from_data([0, 1, 2, 3], [10, 10, 20, 20])
    assert net.classify([0, 1, 2, 3]).tolist() == [10, 10, 20, 20]


def test_a_weight_counts_as_repeated_patterns():
    (X, t), counts = wave(60, 0.1), np.arange(60) % 3
    weighted = from_data(X, t, sample_weight=counts, seed=0)
    repeated = from_data(X.repeat(counts, 0), t.repeat(counts), seed=0)
    np.testing.assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"method": "ols"}, {"goal": 0.1}, {"centers": 1}])
@pytest.mark.parametrize("X", [np.ones((20, 2)), [[1, 2]], wave(20)[0]])
def test_constant_targets_are_reproduced(X, options):
    np.testing.assert_allclose(from_data(X, np.full(len(X), 0.1), **options).predict(X), 0.1)


def test_the_seed_alone_fixes_the_result():
    X, t = wave(60, 0.1)
    first, second = (from_data(x, t, centers=9, seed=3).predict(X) for x in (X, X.tolist()))
    assert np.array_equal(first, second)


def test_memory_stays_far_below_that_of_all_hidden_outputs():
    X, t = wave(200_000, 0.1)
    tracemalloc.start()
    net = from_data(X, t, width=0.5, method="random", seed=0)
    error, peak = rmse(net, *wave(60_000)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert error < 0.01
    assert peak < len(X) * len(net.centers) * 8 / 2


@pytest.mark.parametrize("optimizer", ["adam", "lm"])
def test_fit_improves_on_hybrid_learning(optimizer):
    X, t = wave(150)
    net = from_data(X, t, centers=6, seed=0)
    before = rmse(net, X, t)
    mg.fit(net, X, t, optimizer=optimizer, epochs=150, seed=0)
    assert rmse(net, X, t) < 0.8 * before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"centers": 21}, "20 distinct patterns"),
        ({"centers": 2.5}, "whole number"),
        ({"centers": np.ones((2, 3))}, "2 inputs"),
        ({"method": "grid"}, "kmeans, random, ols"),
        ({"width": [1, 2]}, "chosen centers"),
        ({"ridge": -1}, "at least 0"),
        ({"goal": 0.1, "width": "max"}, "no width rule"),
        ({"classes": True}, "class numbers are whole"),
        ({"sample_weight": np.zeros(20)}, "nor zero everywhere"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        from_data(*wave(20), **options)


def test_too_many_centers_are_refused_before_any_work():
    with pytest.raises(ValueError, match="limit is 10,000"):
        from_data(*wave(10_001), centers="all")
