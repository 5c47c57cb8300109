"""A model reads its data as it was meant: columns, labels, integers, tiny numbers and noise."""

import pickle

import numpy as np
import pandas as pd
import pytest

import minigrad as mg

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(20, 2)), columns=["a", "b"])
TARGETS = pd.DataFrame({"u": TABLE.a, "v": -TABLE.b})
x = np.linspace(0, 1, 20)[:, None]
METHODS = ["adam", "sgd", "rmsprop", "rprop", "lbfgs", "lm"]


class Wrapped(mg.Module):
    def __init__(self, prepare=np.positive, dtype=float, sizes=(2, 3, 2)):
        self.prepare, self.net = prepare, mg.MLP(sizes, seed=0, dtype=dtype)

    def forward(self, x):
        return self.net(self.prepare(x))


def chain(n_in=2, n_out=2):
    return mg.Sequential(mg.Linear(n_in, 4, seed=0), "tanh", mg.Linear(4, n_out, seed=1))


BUILDERS = [lambda: mg.MLP([2, 3, 2]), lambda: mg.RBF(np.eye(2), 1, 2), chain, Wrapped]


@pytest.mark.parametrize("build", BUILDERS)
@pytest.mark.parametrize("wrong", [TABLE[["b", "a"]], TABLE.set_axis(["a", "c"], axis=1)])
def test_other_columns_than_in_training_are_refused(build, wrong, tmp_path):
    trained = build()
    mg.fit(trained, TABLE, TARGETS, epochs=1)
    mg.save(trained, tmp_path / "m")
    for model in (trained, pickle.loads(pickle.dumps(trained)), mg.load(tmp_path / "m", build())):
        for use in (
            lambda m: m.predict(wrong),
            lambda m: m.predict(wrong.iloc[0]),
            lambda m: m.classify(wrong),
            lambda m: m(wrong),
            lambda m: mg.fit(m, wrong, TARGETS),
            lambda m: mg.fit(m, TABLE, TARGETS[["v", "u"]]),
            lambda m: mg.fit(m, TABLE, TARGETS, validation=(wrong, TARGETS)),
            lambda m: mg.fit(m, TABLE, TARGETS, test=(TABLE, TARGETS[["v", "u"]])),
            lambda m: mg.plot.decision_regions(m, wrong),
            lambda m: mg.plot.function(m, wrong),
        ):
            with pytest.raises(ValueError, match=r"has the columns \[.*are \["):
                use(model)
        for unnamed in (TABLE.to_numpy(), pd.DataFrame(TABLE.to_numpy())):
            np.testing.assert_array_equal(model.predict(unnamed), trained.predict(TABLE))


def test_a_network_from_data_knows_its_columns():
    net, swapped = mg.RBF.from_data(TABLE, TARGETS, seed=0), TABLE[["b", "a"]]
    for use in (
        lambda: net.hidden(swapped),
        lambda: mg.Sequential(net, "tanh").predict(swapped),
        lambda: mg.explain(net, swapped),
        lambda: mg.explain(net, TABLE, TARGETS[["v", "u"]]),
        lambda: mg.RBF.from_data(TABLE, TARGETS, centers=swapped[:3]),
    ):
        with pytest.raises(ValueError, match="columns"):
            use()


def test_an_estimator_and_its_module_know_the_columns():
    estimators = pytest.importorskip("minigrad.sklearn")
    model = estimators.MLPRegressor((3,)).partial_fit(TABLE, TARGETS)
    with pytest.raises(ValueError, match="y has the columns"):
        model.partial_fit(TABLE, TARGETS[["v", "u"]])
    with pytest.raises(ValueError, match="X has the columns"):
        model.module_.predict(TABLE[["b", "a"]])


@pytest.mark.parametrize(
    ("output", "labels"),
    [("tanh", (-1, 1)), ("tanh", (0, 1)), ("signum", (-1, 1)), ("linear", (3, 7))],
)
def test_classify_gives_the_two_labels_of_training(output, labels, tmp_path):
    x = np.array([[0], [0.1], [0.2], [0.8], [0.9], [1]])
    net, T = mg.MLP([1, 1], output=output, seed=0), np.repeat(labels, 3)
    mg.fit(net, x, T, seed=0)
    mg.fit(net, x[:1], T[:1], lr=0, epochs=1)
    mg.save(net, tmp_path / "m")
    for model in (net, mg.load(tmp_path / "m"), mg.RBF.from_data(x, T, seed=0)):
        assert model.classify(x).tolist() == T.tolist()
    mg.fit(net, x, T if output == "signum" else x, epochs=1)
    assert set(net.classify(x)) <= ({-1, 1} if output == "signum" else {0, 1})


def test_a_region_has_the_color_of_its_patterns_whatever_the_labels():
    pytest.importorskip("matplotlib")
    T = np.where(TABLE.a > 0, 1, -1)
    ax = mg.plot.decision_regions(mg.RBF.from_data(TABLE, T, seed=0), TABLE, T)
    colors = [each.get_facecolor()[0][:3].tolist() for each in ax.collections]
    assert colors[:2] == colors[2:] and colors[0] != colors[1]


@pytest.mark.parametrize("options", [{"jit": False}, {"jit": "auto"}, {"optimizer": "lbfgs"}])
@pytest.mark.parametrize("words", [[0, 1, 2], np.uint8([[0], [1], [2]]), pd.DataFrame([0, 1, 2])])
def test_a_lookup_gets_integers(options, words):
    class Table(mg.Module):
        def __init__(self):
            self.rows = mg.Tensor(np.zeros((3, 3)), requires_grad=True)

        def forward(self, x):
            return self.rows[x.reshape(-1)]

    model, T = Table(), [1, 2, 0]
    mg.fit(model, words, T, loss="cross_entropy", epochs=20, test=(words, T), **options)
    assert model.classify(words).tolist() == T


def test_an_overflow_in_one_of_many_patterns_is_avoided():
    X = np.ones((1000, 2), int)
    X[0, 0], X[1, 1], X[500] = 2**41, 2**41, 2**40  # Only the product in row 500 is too large.
    model = Wrapped(lambda x: np.log(x * x[:, ::-1]))
    np.testing.assert_array_equal(model.predict(X), model.predict(X.astype(float)))


def test_large_ids_are_not_rounded_for_a_float32_model():
    model = Wrapped(lambda x: (x.astype(int) % 2).astype(np.float32), np.float32)
    np.testing.assert_array_equal(model.predict([[2**30 + 1, 2**30]]), model.predict([[1, 0]]))


def halved_in_a_buffer(x):
    buffer = np.zeros_like(x)
    buffer[:] = x / 400
    return buffer


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "prepare",
    [np.positive, lambda x: x - 128, lambda x: x**-1, lambda x: x**9 / 1e20, halved_in_a_buffer],
)
def test_arithmetic_on_integer_data_gives_what_it_does_on_floats(prepare, dtype):
    pixels, outputs = np.arange(1, 241, 6, dtype=np.uint8).reshape(20, 2), []
    for X in (pixels, pixels.astype(float)):
        mg.fit(model := Wrapped(prepare, dtype), X, TARGETS, epochs=3, seed=0)
        outputs.append(model.predict(X))
    np.testing.assert_array_equal(*outputs, strict=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("build", "inputs", "size"),
    [
        (lambda: mg.MLP([1, 4, 1], seed=0, dtype=np.float32), x, 1e-10),
        (lambda: chain(1, 1), 1e-9 * x, 1e-100),
        (lambda: mg.MLP([2, 4, 1], seed=0), np.c_[1e-8 * x, np.cos(99 * x)], 1),
    ],
)
def test_tiny_data_is_fitted(method, build, inputs, size):
    net, T = build(), size * np.sin(3 * x)
    mg.fit(net, inputs, T, optimizer=method, seed=0)
    assert np.mean((net.predict(inputs) - T) ** 2) < 0.01 * T.var()


@pytest.mark.parametrize("loss", ["sse", lambda z, t: ((z - t) ** 2).mean()])
def test_tiny_targets_that_a_model_cannot_be_rescaled_for_are_warned_of(loss):
    with pytest.warns(UserWarning, match="stalled"):
        mg.fit(Wrapped(sizes=(1, 4, 1)), x, 1e-10 * np.sin(3 * x), loss=loss, seed=0)


def test_targets_whose_squares_underflow_are_refused():
    with pytest.raises(ValueError, match="underflow in float32"):
        mg.fit(mg.MLP([1, 4, 1], dtype=np.float32), x, 1e-25 * x)


def test_an_estimator_fits_tiny_targets_under_a_users_loss():
    estimators, T = pytest.importorskip("minigrad.sklearn"), 1e-10 * np.sin(3 * x[:, 0])
    model = estimators.MLPRegressor(loss=lambda z, t: ((z - t) ** 2).mean(), random_state=0)
    assert model.fit(x, T).score(x, T) > 0.99 and model.loss_ < 0.01 * T.var()


@pytest.mark.filterwarnings("ignore:fit gave up")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("copies", [1, 25])
def test_a_run_that_misses_xor_has_stalled(method, copies):
    X, T = (np.repeat(array, copies, axis=0) for array in mg.datasets.xor())
    for seed in range(3):
        net = mg.MLP([2, 2, 1], "sigmoid", "sigmoid", seed=seed)
        stopped = mg.fit(net, X, T, optimizer=method, seed=seed).stopped
        assert stopped.startswith("stalled") == (np.mean(net.classify(X) == T.ravel()) < 0.9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["adam", "lbfgs"])
def test_noise_is_not_taken_for_a_local_minimum(method):
    noise = np.random.default_rng(0).normal(size=(200, 3))
    X, y = noise[:, :2], noise[:, 0] + noise[:, 2]
    for inputs, T in ((X, y), (X, y > 0), (X > 0, y > 0), (X, noise[:, 2])):
        mg.fit(mg.MLP([2, 3, 1], seed=0), inputs, T, optimizer=method, seed=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda net, table: mg.vmap(net)(table),
        lambda net, table: mg.jacobian(net)(table),
        lambda net, table: net(mg.Tensor(table)),
        lambda net, table: mg.check_delta_rule(net, table, [0, 1]),
    ],
)
def test_columns_are_checked_through_a_transform_or_a_tensor(call):
    table, net = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 0.5]}), mg.MLP([2, 1], seed=0)
    mg.fit(net, table, [0, 1], epochs=1)
    call(net, table)
    with pytest.raises(ValueError, match="columns"):
        call(net, table[["b", "a"]])
