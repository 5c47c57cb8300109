"""L-BFGS and Levenberg-Marquardt."""

import re
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

NIST = sorted((Path(__file__).parents[3] / "shared" / "data" / "nist").glob("*.dat"))
both = pytest.mark.parametrize("optimizer", ["lbfgs", "lm"])
rng = np.random.default_rng(0)
X, T = rng.normal(size=(30, 4)), rng.normal(size=(30, 2))


class Formula(mg.Module):
    def __init__(self, function, start):
        self.function, self.b = function, mg.Tensor(start, requires_grad=True)

    def forward(self, x):
        return self.function(x, *self.b)


@pytest.mark.skipif(not NIST, reason="../shared/data is absent")
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("path", NIST or [None], ids=lambda path: path and path.stem)
def test_lm_reaches_nists_certified_values(path, start):
    text = path.read_text()
    table = np.loadtxt(re.findall(r"\n\s*b\d+\s*=(.*)", text))
    source = " ".join(re.search(r"\n\s*y\s*=(.*?)\+\s*e\s*\n", text, re.S)[1].split())
    names = ", ".join(f"b{i + 1}" for i in range(len(table)))
    source = f"lambda x, {names}: {source.replace('[', '(').replace(']', ')')}"
    model = Formula(eval(source, dict(vars(np))), table[:, start])
    y, x = np.loadtxt(path, skiprows=60).T
    mg.fit(model, x, y, optimizer="lm")
    np.testing.assert_allclose(model.b.data, table[:, 2], rtol=1e-6)


def test_lm_follows_a_long_curved_valley():
    def meyer(x, a, b, c):
        return a * np.exp(b / (x + c))

    x, truth = np.arange(50.0, 130, 5), [0.0056, 6181, 345]
    model = Formula(meyer, [2.0, 400_000, 25_000])
    mg.fit(model, x, meyer(x, *truth), optimizer="lm")
    np.testing.assert_allclose(model.b.data, truth, rtol=1e-8)


@both
@pytest.mark.parametrize("loss, factor", [("sse", 1), ("mse", 30)])
def test_weights_and_decay_give_the_ridge_solution(optimizer, loss, factor):
    weights = np.linspace(0, 2, 30)
    layer, A = mg.Linear(4, 2, seed=0), np.column_stack([X, np.ones(30)])
    mg.fit(layer, X, T, loss=loss, optimizer=optimizer, weight_decay=0.3, sample_weight=weights)
    expected = np.linalg.solve(A.T * weights @ A + 0.3 * factor * np.eye(5), A.T * weights @ T)
    np.testing.assert_allclose(layer.predict(X), A @ expected, atol=1e-6)


@both
def test_a_network_fits_a_sine_closely(optimizer):
    x, net = np.linspace(-3, 3, 60), mg.MLP([1, 12, 1], seed=0)
    history = mg.fit(net, x, np.sin(x), optimizer=optimizer)
    assert history.stopped.startswith("converged") and (np.diff(history.loss) <= 0).all()
    assert history.loss[-1] == pytest.approx(mg.sse(net.predict(x), np.sin(x)) / 60)
    assert history.loss[-1] < 1e-6


@pytest.mark.parametrize(
    "change", [lambda y, x: y - y.mean(axis=0), lambda y, x: y if x[0, 0] > -9 else -y]
)
def test_lm_is_right_where_patterns_cannot_be_taken_one_by_one(change):
    class Entangled(mg.Linear):
        def forward(self, x):
            return change(super().forward(x), x)

    model = Entangled(4, 2, seed=0)
    assert mg.fit(model, X, (X - X.mean(axis=0))[:, :2], optimizer="lm", epochs=30).loss[-1] < 1e-20


def test_lbfgs_takes_any_loss():
    net, (bits, odd) = mg.MLP([3, 8, 2], output="softmax", seed=0), mg.datasets.parity(3)
    mg.fit(net, bits, odd, optimizer="L-BFGS")
    assert (net.classify(bits) == odd).all()


@both
def test_an_interruption_leaves_the_last_accepted_weights(optimizer):
    seen = []

    class Interrupted(mg.MLP):
        def forward(self, x):
            if len(seen) == 3:
                raise KeyboardInterrupt
            return super().forward(x)

    net = Interrupted([4, 3, 2], seed=0)
    with pytest.raises(KeyboardInterrupt):
        mg.fit(net, X, T, optimizer=optimizer, callback=lambda _: seen.append(net.state_dict()))
    np.testing.assert_equal(net.state_dict(), seen[-1])


@pytest.mark.parametrize(
    "net, options, message",
    [
        (mg.MLP([4, 1000, 2]), {}, "7,002 parameters.*lbfgs"),
        (mg.MLP([4, 3, 2]), {"loss": "mae"}, "sum of squares"),
        (mg.MLP([4, 3, 2], dropout=0.1), {}, "dropout"),
        (mg.MLP([4, 3, 2]), {"batch_size": 5}, "all patterns"),
    ],
)
def test_lm_refuses_what_it_cannot_do(net, options, message):
    with pytest.raises(ValueError, match=message):
        mg.fit(net, X, T, optimizer="lm", **options)


def test_lm_leaves_alone_a_parameter_whose_effect_is_only_rounding():
    model = Formula(lambda x, a, b: a * x + b * (np.sin(x) ** 2 + np.cos(x) ** 2 - 1), [1.0, 1.0])
    mg.fit(model, X[:, 0], T[:, 0], optimizer="lm")
    np.testing.assert_allclose(model.b.data, [X[:, 0] @ T[:, 0] / (X[:, 0] @ X[:, 0]), 1])


@pytest.mark.parametrize("start", [[1, 1], [1e-12, 1], [0, 0.1], [1e4, 1e-9]])
def test_lm_recovers_from_a_careless_start(start):
    t, model = np.arange(1.0, 11), Formula(lambda t, a, k: a * (1 - np.exp(-k * t)), start)
    mg.fit(model, t, 200 * (1 - np.exp(-0.5 * t)), optimizer="lm")
    np.testing.assert_allclose(model.b.data, [200, 0.5])
