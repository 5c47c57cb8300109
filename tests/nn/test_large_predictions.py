"""`predict` of many patterns runs as machine code, and gives what the model itself does."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad.nn import module

call = pytest.importorskip("minigrad.compiler.runtime.call")
pytest.importorskip("llvmlite")
rng = np.random.default_rng(0)
X = rng.normal(size=(60_001, 5))  # With layers this wide, compiling pays for so many patterns.
WIDE = 256
MODELS = {
    "tanh": lambda: mg.MLP([5, WIDE, 3], seed=0),
    "classifier": lambda: mg.MLP([5, WIDE, 9, 4], "relu", "softmax", dropout=0.5, seed=0),
    "float32": lambda: mg.MLP([5, WIDE, 1], seed=0, dtype=np.float32),
    "ufunc": lambda: mg.MLP([5, WIDE, 3], np.sin, seed=0),
    "rbf": lambda: mg.RBF(X[:WIDE], np.full(WIDE, 1.5), 2, seed=0),
}


@pytest.fixture
def runs(monkeypatch):
    """List the sizes of the blocks that machine code gets."""
    sizes, run = [], call.Call.run
    monkeypatch.setattr(call.Call, "run", lambda self, x: sizes.append(len(x)) or run(self, x))
    return sizes


def plain(model, X):
    return module.evaluate(model, X).data


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("given", [X, np.asfortranarray(X), np.where(X > 3, np.nan, X)])
def test_it_is_the_models_output(name, given, runs):
    model = MODELS[name]()
    expected = plain(model, given.astype(model.parameters()[0].dtype))
    tolerance = 100 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(model.predict(given), expected, tolerance, tolerance, strict=True)
    assert len(runs) > 1 and len(set(runs)) == 1


def test_every_call_gives_the_same_bits_in_any_thread_and_for_a_copy(runs):
    model = MODELS["tanh"]()
    first = model.predict(X)
    with ThreadPoolExecutor(3) as pool:
        for found in [copy.deepcopy(model).predict(X), *pool.map(model.predict, [X] * 6)]:
            assert np.array_equal(found, first)


def test_new_weights_and_activations_count_at_once(runs):
    model = MODELS["tanh"]()
    model.predict(X)
    held = model.layers[0].weight.data
    held *= 2
    model.activations[0] = MODELS["classifier"]().activations[0]
    np.testing.assert_allclose(model.predict(X), plain(model, X), atol=1e-13)


@pytest.mark.filterwarnings("error")
def test_an_activation_that_cannot_be_compiled_runs_as_it_is(runs):
    seen = []
    model = mg.MLP([5, WIDE, 3], lambda x: seen.append(len(x)) or np.tanh(x), seed=0)
    np.testing.assert_allclose(model.predict(X), MODELS["tanh"]().predict(X), atol=1e-13)
    assert seen == [len(X)]


class Comparable(mg.MLP):
    def __eq__(self, other):
        return self.sizes == other.sizes


class Flat(mg.MLP):
    def forward(self, x):
        return super().forward(x).reshape(-1)


class Dropping(mg.MLP):
    def forward(self, x):
        return super().forward(x[x[:, 0] < 3.2])


@pytest.mark.parametrize("kind", [Comparable, Flat, Dropping])
def test_a_subclass_need_not_be_hashable_nor_give_a_row_for_each_pattern(kind, runs):
    model, given = kind([5, WIDE, 3], seed=0), X[np.argsort(X[:, 0])] + 1
    np.testing.assert_allclose(model.predict(given), plain(model, given), atol=1e-13, strict=True)


@pytest.mark.parametrize("given", [X, X[:3001]], ids=["enough to compile", "a few blocks"])
def test_an_activation_that_mixes_patterns_gets_them_all_at_once(given):
    model = mg.MLP([5, WIDE, 3], lambda x: np.tanh(x - x.mean(0)), seed=0)
    np.testing.assert_array_equal(model.predict(given), plain(model, given))


def test_an_overflow_raises_where_numpy_is_set_to(runs):
    given = X.copy()
    given[-1] = 1e4
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        mg.MLP([5, WIDE, 3], "exp", seed=0).predict(given)


def test_blocks_follow_the_widest_layer_of_a_nested_network(runs):
    wide = mg.MLP([5, WIDE, 2], seed=0)
    wide.predict(X)
    alone = set(runs)
    runs.clear()
    mg.Sequential(mg.Sequential(wide, "tanh"), "relu").predict(X)
    assert set(runs) == alone and len(alone) == 1


def test_a_few_patterns_are_not_compiled(runs):
    MODELS["tanh"]().predict(X[:3001])
    assert not runs


def test_the_example_of_the_manual_is_compiled(runs):
    mg.MLP([64, 100, 10], seed=0).predict(np.zeros((100_000, 64)))
    assert runs


def test_it_works_inside_a_transform_and_a_compiled_function(runs):
    model = MODELS["tanh"]()
    expected = model.predict(X).sum()
    for f in (
        mg.grad(lambda a: a * model.predict(X).sum()),
        mg.jit(lambda a: a * model.predict(X).sum()),
    ):
        assert [f(1.0), f(1.0)] == pytest.approx([expected] * 2)


class Centering(mg.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


def patched(layer):
    layer.forward = lambda x: mg.Linear.forward(layer, x - x.mean(0))
    return layer


IMAGES, SERIES = rng.normal(size=(8000, 2, 6, 6)), rng.normal(size=(8000, 7, 5))
APART = [
    (X, [mg.Linear(5, WIDE), "relu", mg.Dropout(0.5), mg.BatchNorm1d(WIDE), mg.MLP([WIDE, 3, 2])]),
    (X, [mg.Sequential(mg.Linear(5, WIDE), mg.LayerNorm(WIDE)), mg.Linear(WIDE, 1), "sigmoid"]),
    (IMAGES, [mg.Conv2d(2, 128, 3), mg.MaxPool2d(2), mg.Flatten(), mg.Linear(512, 3), "softmax"]),
    (SERIES, [mg.GRU(5, 64, 2, bidirectional=True), mg.Linear(128, 2)]),
    ((SERIES[..., 0] > 0) * 2, [mg.Embedding(3, WIDE), mg.LSTM(WIDE, 6, last=True)]),
]
MIXED = [
    (X, [mg.Linear(5, WIDE), mg.BatchNorm1d(WIDE, track_running_stats=False)]),
    (X, [mg.Linear(5, WIDE), lambda x: x - x.mean(0)]),
    (X, [mg.Sequential(mg.Linear(5, WIDE), mg.Flatten(0)), "softmax"]),
    (X[:3001], [mg.Linear(5, WIDE), mg.LayerNorm((3001, WIDE))]),
    (X, [Centering(5, WIDE)]),
    (X, [mg.MLP([5, WIDE, 3], lambda x: x - x.mean(0)), "tanh"]),
    (X, [patched(mg.Linear(5, WIDE))]),
    (X[:3001], [mg.RNN(5, WIDE), mg.Linear(WIDE, 2)]),
    (SERIES, [mg.Conv2d(len(SERIES), 2, 3)]),
]


@pytest.mark.parametrize("case", range(len(APART + MIXED)))
def test_layers_in_sequence_go_by_blocks_only_if_no_pattern_affects_another(case, runs):
    given, layers = (APART + MIXED)[case]
    model = mg.Sequential(*layers)
    found = model.predict(given)
    assert bool(runs) == (case < len(APART))
    np.testing.assert_allclose(found, plain(model, given), atol=1e-12, strict=True)


def test_a_bad_word_among_many_is_the_usual_error(runs):
    words = np.zeros((20_000, 9), int)
    words[15_000, 3] = 7
    with pytest.raises(IndexError, match="from 0 to 2"):
        mg.Sequential(mg.Embedding(3, 99), mg.Flatten()).predict(words)


def test_an_activation_that_rarely_mixes_patterns_gets_them_all():
    net = mg.MLP([64, 100, 10], lambda n: n / np.maximum(1.0, np.abs(n).max() / 50), seed=0)
    X = np.random.default_rng(0).normal(size=(100_000, 64))
    X[3000] *= 1000
    np.testing.assert_allclose(net.predict(X), net(X).data, atol=1e-9)
