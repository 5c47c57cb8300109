"""Files and state dicts lose nothing that a model holds, and fit only a model built alike."""

import enum
import functools
import pathlib
import pickle
from argparse import Namespace
from collections import ChainMap, UserDict, UserList, deque, namedtuple
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import minigrad as mg

X = np.random.default_rng(0).normal(3, 1, size=(12, 2))
FIXTURES = Path(__file__).parents[1] / "fixtures"
Pair = namedtuple("Pair", "low high")
Mode = enum.Enum("Mode", "SUM MEAN")


@dataclass(frozen=True, slots=True)
class Moments:
    mean: object


class Holder(mg.Module):
    def __init__(self, held):
        self.out, self.held = mg.Linear(2, 1, seed=0), held


class Running(mg.Module):
    """Keeps a mean in each way that a `forward` can."""

    def __init__(self):
        self.out = mg.Linear(2, 1, seed=0)
        self.steps, self.level, self.late = 0, 0.0, None
        self.array, self.tensor, self.computed = np.zeros(2), mg.Tensor(np.zeros(2)), mg.Tensor(0.0)

    def forward(self, x):
        if self.training:
            mean = mg.Tensor(x).data.mean(axis=0)
            self.steps += 1
            self.level += 0.1 * (float(mean[0]) - self.level)
            self.array += 0.1 * (mean - self.array)
            self.tensor = self.tensor + 0.1 * (mean - self.tensor)
            self.computed = 0.1 * self.out(x).mean()
            self.late = mean if self.late is None else (self.late + mean) / 2
        late = 0 if self.late is None else self.late
        shift = self.array + self.tensor + late + self.level + 1 / (1 + self.steps)
        return self.out(x - shift / 4) + self.computed.detach()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def reloaded(model, into, path):
    mg.save(model, path)
    return mg.load(path, into=into)


@pytest.mark.parametrize(
    ("saved", "fresh"),
    [
        (np.arange(3.0), np.zeros(3, int)),
        ({"a": [np.ones(2), (np.eye(2), 3)], 1: 2, "1": np.ones(1)}, {}),
        (Pair(np.ones(2), np.float32(2)), Pair(None, None)),
        (deque([1.5, float("inf")], 5), deque([], 5)),
        (np.array(["cat", "dog"]), None),
        (np.array(["cat", None], object), None),
        (np.array([1j]), np.empty(0)),
        (None, np.ones(2)),
        ({3, 4}, set()),
        (Moments(np.ones(2)), Moments(None)),
        (Mode.SUM, Mode.SUM),
        (ChainMap({"a": 2.0}, {"b": np.ones(2)}), ChainMap({"a": 1.0})),
        (UserDict(a=2.0), UserDict()),
        (UserList([2.0]), UserList()),
    ],
)
def test_data_in_an_attribute_comes_back(saved, fresh, path):
    held = reloaded(Holder(saved), Holder(fresh), path).held
    assert (type(held), repr(held)) == (type(saved), repr(saved))


def test_a_generator_goes_on_where_it_was(path):
    rng = np.random.default_rng(1)
    assert (
        reloaded(Holder(rng), Holder(np.random.default_rng()), path).held.random() == rng.random()
    )


def test_a_fitted_scaler_comes_back(path):
    scaler = pytest.importorskip("sklearn.preprocessing").StandardScaler
    held = reloaded(Holder(scaler().fit(X)), Holder(scaler()), path).held
    np.testing.assert_array_equal(held.transform(X), scaler().fit_transform(X))


def test_settings_that_the_program_shares_with_a_model_are_not_overwritten(path):
    settings = Namespace(epochs=50)
    assert reloaded(Holder(Namespace(epochs=5)), Holder(settings), path).held.epochs == 5
    assert settings.epochs == 50


def test_an_array_set_on_an_mlp_comes_back_without_into(path):
    net = mg.MLP([2, 1], seed=0)
    net.mean, net.history = X.mean(axis=0), mg.fit(net, X, X[:, 0], epochs=1)
    np.testing.assert_array_equal(reloaded(net, None, path).mean, net.mean)


def test_running_statistics_are_in_files_and_state_dicts(path):
    model, twin = Running(), Running()
    mg.fit(model, X, X[:, 0], epochs=3)
    twin.load_state_dict(model.state_dict())
    for restored in (twin, reloaded(model, Running(), path)):
        np.testing.assert_array_equal(restored.predict(X), model.predict(X))
        np.testing.assert_equal(restored.state_dict(), model.state_dict())


def test_a_state_dict_leaves_a_number_that_never_changed_to_the_constructor():
    model = Holder(0.5)
    model.load_state_dict(Holder(0.1).state_dict())
    assert model.held == 0.5


def test_the_best_epoch_comes_back_with_its_statistics():
    model = Running()
    history = mg.fit(model, X, X[:, 0], epochs=20, validation=(X, model.predict(X)), lr=0.1)
    assert history.best_epoch < history.epochs - 1
    loss = mg.sse(model.predict(X), Running().predict(X)) / len(X)
    assert loss == pytest.approx(history.validation_loss[history.best_epoch])


def test_the_best_epoch_reaches_into_an_object_that_holds_statistics():
    class Counting(Holder):
        def forward(self, x):
            self.held.steps += self.training
            return self.out(x)

    model = Counting(SimpleNamespace(steps=0))
    history = mg.fit(model, X, X[:, 0], epochs=9, validation=(X, model.predict(X)), lr=0.01)
    assert model.held.steps == history.best_epoch + 1 < 9


def scaled(k):
    return lambda x: k * x


class Rectified(Holder):
    squash = staticmethod(mg.relu)

    def forward(self, x):
        return self.squash(self.out(x))


class Wide(mg.MLP):
    pass


def chain(*rest):
    return mg.Sequential(mg.Linear(2, 2), *rest)


def tied():
    return mg.Sequential(layer := mg.Linear(2, 2), layer)


UNLIKE = [
    (lambda: chain("relu"), lambda: chain("tanh")),
    (lambda: chain("relu"), chain),
    (lambda: chain("relu"), lambda: chain(mg.Dropout())),
    (lambda: chain(mg.activation("tanh", beta=2)), lambda: chain("tanh")),
    (lambda: chain(lambda x: x + 1), lambda: chain(lambda x: x - 1)),
    (lambda: chain(scaled(2)), lambda: chain(scaled(3))),
    (lambda: chain(scaled(np.ones(2))), lambda: chain(scaled(np.zeros(2)))),
    (lambda: chain(mg.jit(np.sin)), lambda: chain(mg.jit(np.cos))),
    (tied, lambda: chain(mg.Linear(2, 2))),
    (lambda: mg.Linear(2, 1), lambda: mg.Linear(2, 1, bias=False)),
    (lambda: mg.MLP([2, 3, 1], np.sin), lambda: mg.MLP([2, 3, 1], np.cos)),
    (lambda: mg.MLP([2, 3, 1], np.sin), lambda: mg.MLP([2, 3, 1])),
    (lambda: mg.MLP([2, 3, 1]), lambda: Wide([2, 3, 1], "relu")),
    (lambda: Holder(mg.RBF(X, 1)), lambda: Holder(mg.RBF(X, 1, basis="thin_plate"))),
    (lambda: Holder({"f": mg.relu}), lambda: Holder({"f": np.tanh})),
    (lambda: Holder("relu"), lambda: Holder("tanh")),
    (lambda: Holder(functools.partial(mg.leaky_relu, slope=0.5)), lambda: Holder(mg.leaky_relu)),
    (lambda: Holder(np.ones(2)), lambda: Holder(np.ones(3))),
    (lambda: Holder(Mode.SUM), lambda: Holder(Mode.MEAN)),
    (lambda: Holder(pd.Series([1, 2], [*"ab"])), lambda: Holder(pd.Series([1, 2], [*"ba"]))),
    (lambda: Holder(pd.DataFrame({"a": [1]})), lambda: Holder(pd.DataFrame({"b": [1]}))),
    (lambda: Holder(MappingProxyType({0: 1})), lambda: Holder(MappingProxyType({0: 2}))),
    (lambda: Holder(pd.Series([1.0])), lambda: Holder(pd.Series([2.0]))),
    (lambda: chain(lambda x: np.tanh(2 * x)), lambda: chain(lambda x: np.tanh(5 * x))),
    (lambda: Holder(lambda x: np.tanh(2 * x)), lambda: Holder(lambda x: np.tanh(5 * x))),
    (lambda: mg.MLP([2, 3, 1], scaled(2)), lambda: mg.MLP([2, 3, 1], scaled(2.001))),
    (lambda: chain(lambda x: np.clip(x, 0, 6)), lambda: chain(lambda x: np.clip(x, 0, 60))),
    (lambda: chain(lambda x: mg.softmax(2 * x)), lambda: chain(lambda x: mg.softmax(x))),
    (lambda: chain(mg.jit(scaled(2))), lambda: chain(mg.jit(scaled(3)))),
    (lambda: chain(scaled(1j)), lambda: chain(scaled(2j))),
]


@pytest.mark.filterwarnings("ignore:This MLP")
@pytest.mark.parametrize("pair", [*UNLIKE, *(pair[::-1] for pair in UNLIKE)])
def test_a_file_loads_only_into_a_model_built_alike(pair, path):
    build, other = pair[0], pair[1]()
    reloaded(build(), build(), path)
    before = other.state_dict()
    with pytest.raises(ValueError, match="does not match"):
        mg.load(path, into=other)
    np.testing.assert_equal(other.state_dict(), before)


def test_a_class_may_be_renamed_or_only_add_methods(path):
    reloaded(Rectified(None), type("Renamed", (Rectified,), {})(None), path)
    reloaded(mg.MLP([2, 3, 1]), Wide([2, 3, 1]), path)


def test_an_activation_may_be_renamed_or_rewritten_if_it_keeps_its_values(path):
    def logistic(net):
        return 1 / (1 + np.exp(-net))

    reloaded(chain(logistic), chain(lambda x: (1 + np.tanh(x / 2)) / 2), path)


def test_an_activation_that_learns_is_not_held_to_its_values(path):
    def build(slope):
        model = Holder(mg.Tensor(slope, requires_grad=True))
        model.activation = lambda x: np.where(x > 0, x, model.held * x)
        return model

    assert reloaded(build(0.3), build(0.1), path).held.item() == 0.3


def test_saving_leaves_no_trace_of_a_function_that_is_there_for_its_effect(path, capsys):
    seen, rng, settings, rate = [], np.random.default_rng(0), SimpleNamespace(a=np.ones(1)), 0.1

    def set_rate(new):
        nonlocal rate
        settings.a[0] = 0
        rate = settings.rate = new

    hooks = [
        print,
        lambda x: print(x),
        lambda x: seen.append(x),
        lambda x: x + rng.normal(),
        set_rate,
    ]
    reloaded(Holder(hooks), Holder(hooks), path)
    assert (seen, capsys.readouterr().out) == ([], "")
    assert (rate, vars(settings)) == (0.1, {"a": 1})
    assert rng.normal() == np.random.default_rng(0).normal()


@pytest.mark.parametrize(
    "build", [lambda p: chain(mg.Dropout(p)), lambda p: mg.MLP([2, 3, 1], dropout=p)]
)
def test_the_rate_of_a_dropout_comes_back(build, path):
    model = reloaded(build(0.1), build(0.5), path)
    assert [part.p for part in model.modules() if isinstance(part, mg.Dropout)] == [0.1]


def test_a_flipped_bit_is_noticed_in_every_byte(path):
    mg.save(mg.Linear(1, 1, seed=0), path)
    content = path.read_bytes()
    for place in range(len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 8
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="Cannot load"):
            mg.load(path, into=mg.Linear(1, 1))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert reloaded(mg.MLP([2, 1]), None, "~/net").sizes == [2, 1]
    assert (tmp_path / "net").exists()


def test_a_file_of_format_1_leaves_the_arrays_that_it_lacks():
    model = Holder(np.ones(2))
    model.out.weight.data *= 0
    mg.load(FIXTURES / "custom-format-1.safetensors", into=model)
    np.testing.assert_equal(model.state_dict(), Holder(np.ones(2)).state_dict())


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_the_pickles_and_checkpoints_of_the_first_release_still_work(path):
    pytest.importorskip("sklearn")
    old = pickle.loads((FIXTURES / "objects-0.1.0.pickle").read_bytes())
    inputs, targets = mg.datasets.xor()
    assert old["tensor"].grad.tolist() == [2, 4] and old["history"].epochs == 20
    for model, expected in zip(old["models"], old["outputs"]):
        np.testing.assert_allclose(model.predict(inputs), expected, atol=1e-12)
    net, twin = old["models"][0], mg.MLP([2, 3, 1], dropout=0.1)
    optimizer = mg.Adam(twin.parameters())
    mg.load(FIXTURES / "checkpoint-format-1.safetensors", into=twin, optimizer=optimizer)
    for model, its_optimizer in ((net, old["optimizer"]), (twin, optimizer)):
        mg.fit(model, inputs, targets, optimizer=its_optimizer, epochs=2, seed=0)
    np.testing.assert_equal(reloaded(net, None, path).state_dict(), twin.state_dict())
    old["models"][3].partial_fit(inputs, np.ravel(targets))


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_each_estimator_of_the_first_release_predicts_the_same_and_goes_on_training():
    pytest.importorskip("sklearn")
    old = pickle.loads((FIXTURES / "estimators-0.1.0.pickle").read_bytes())
    for estimator, y, answers, outputs in old["cases"]:
        np.testing.assert_allclose(estimator.module_.predict(old["X"]), outputs, atol=1e-12)
        assert list(estimator.predict(old["X"])) == pytest.approx(list(answers))
        if hasattr(estimator, "partial_fit"):
            estimator.partial_fit(old["X"], y)
            assert len(estimator.loss_curve_) == 31
        else:
            mg.fit(estimator.module_, old["X"], outputs + 0.1, epochs=1)
        assert 0 < np.abs(estimator.module_.predict(old["X"]) - outputs).max() < 1


def _in_steps(k):
    step = {"size": k, "log": pathlib.Path("log")}
    return lambda x: x * step["size"] + SimpleNamespace(step=1).step


def _disguised(k):
    return functools.wraps(np.tanh)(lambda x: np.tanh(k * x))


@pytest.mark.parametrize(
    "make",
    [
        _in_steps,
        _disguised,
        lambda k: lambda x: np.concatenate([x[:, :16], k * x[:, 16:]], 1),
        lambda k: lambda x: x[:, :16] * np.tanh(k * x[:, 16:]),
        lambda k: lambda x, y: x + k * y,
        lambda k: lambda: k,
        lambda k: mg.primitive("scaled", lambda x: k * x, lambda g, out, x: k * g),
    ],
)
def test_any_function_that_can_be_called_is_told_by_its_values(make, tmp_path):
    class Net(mg.Module):
        def __init__(self, k):
            self.layer, self.f = mg.Linear(2, 32), make(k)

    mg.save(Net(2), path := tmp_path / "net.safetensors")
    mg.load(path, into=Net(2))
    with pytest.raises(ValueError, match="does not match"):
        mg.load(path, into=Net(5))


def test_a_read_only_mapping_may_hold_a_function(tmp_path):
    class Net(mg.Module):
        def __init__(self):
            self.table = MappingProxyType({"f": lambda x: x})
            self.layer = mg.Linear(2, 1)

    first, second = Net(), Net()
    mg.save(first, path := tmp_path / "net.safetensors")
    assert mg.load(path, into=second) is second


def test_a_model_with_no_arrays_is_saved(tmp_path):
    pytest.importorskip("safetensors", minversion="0.4.4")  # Wine 8 loads only older ones.
    mg.save(mg.Dropout(0.3), path := tmp_path / "net.safetensors")
    assert mg.load(path).p == 0.3
