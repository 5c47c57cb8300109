"""Compiled and replayed training give the same weights as the step itself."""

import _thread
import copy
import gc
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad.compiler.codegen import program
from minigrad.compiler.runtime import instance
from minigrad.compiler.target import machine
from minigrad.testing import networks
from minigrad.train import epochs

pytest.importorskip("llvmlite")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(23, 3)), rng.normal(size=(23, 2))
CLASSES = rng.integers(0, 2, 23)


def assert_same_training(
    make, X=X, T=T, jit=True, compiled=True, tolerance=1e-9, options=None, **fixed
):
    runs = []
    for mode in (jit, False):
        net = make()
        more = options(net) if options else {}
        history = mg.fit(
            net, X, T, **{"epochs": 4, "batch_size": 5, "seed": 1, **fixed, **more}, jit=mode
        )
        runs.append((net.state_dict(), history))
    (found, history), (expected, reference) = runs
    assert (history.compiled, reference.compiled) == (compiled, False)
    assert history.stopped == reference.stopped
    for curve in ("loss", "validation_loss", "test_loss"):
        np.testing.assert_allclose(getattr(history, curve), getattr(reference, curve), tolerance)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, tolerance, tolerance, strict=True)


def mlp(**options):
    return lambda: mg.MLP([3, 9, 2], seed=0, **options)


@given(
    problem=networks(),
    optimizer=st.sampled_from(["sgd", "adam", "rmsprop"]),
    batch_size=st.integers(1, 4),
    weight_decay=st.sampled_from([0, 0.01]),
)
def test_compiled_and_uncompiled_training_give_the_same_weights(
    problem, optimizer, batch_size, weight_decay
):
    net, X, T = problem
    options = {"optimizer": optimizer, "batch_size": batch_size, "weight_decay": weight_decay}
    assert_same_training(
        lambda: copy.deepcopy(net),
        X,
        T,
        tolerance=1e-6,
        loss=lambda z, t: mg.sse(z, t),
        lr=1e-3,
        **options,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd", "momentum": 0.9, "batch_size": 1, "lr": 0.01},
        {"optimizer": "rprop", "batch_size": None},
        {"lr": lambda epoch: 0.1 / (1 + epoch), "shuffle": False},
        {"validation": 0.3, "test": (X[:7], T[:7]), "epochs": 60, "patience": 3},
        {"sample_weight": np.arange(23.0)},
        {"loss": "mae"},
        {"loss": "huber"},
        {"epochs": None, "tol": 1e-2},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_option_of_fit_is_compiled(options):
    assert_same_training(mlp(dropout=0 if "tol" in options else 0.2), tolerance=1e-7, **options)


@pytest.mark.parametrize(
    "activation", ["relu", "leaky_relu", "gelu", "softplus", "radbas", "sigmoid"]
)
def test_every_activation_is_native(activation, monkeypatch):
    monkeypatch.setattr(instance, "_call_host", None)  # A program that calls NumPy now fails.
    assert_same_training(mlp(activation=activation, output="softmax", dropout=0.1), T=CLASSES)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop", "rprop"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_replayed_step_gives_the_same_bits_as_the_step_itself(optimizer, shuffle, monkeypatch):
    def train():
        net = mlp(dropout=0.2, output="softmax")()
        net.layers[0].freeze(bias=True)
        options = {
            "optimizer": optimizer,
            "shuffle": shuffle,
            "lr": lambda epoch: 0.1 / (1 + epoch),
        }
        history = mg.fit(net, X, CLASSES, epochs=30, batch_size=5, seed=0, jit=False, **options)
        return net.predict(X), history.loss

    calls, step = [], epochs.Epochs.run
    monkeypatch.setattr(epochs.Epochs, "run", lambda *args: calls.append(1) or step(*args))
    replayed = train()
    assert not calls
    monkeypatch.setattr("minigrad.compiling.attempts", lambda insists: None)  # No compiler.
    np.testing.assert_equal(replayed, train())
    assert calls


class Transformer(mg.Module):
    def __init__(self, width=32):
        self.words, self.norm = mg.Embedding(20, width, seed=0), mg.LayerNorm(width)
        self.query, self.key, self.value = (mg.Linear(width, width, seed=i) for i in range(3))
        self.mlp = mg.MLP([width, 4 * width, width], "gelu", seed=0)
        self.head = mg.Linear(width, 2, seed=0)

    def forward(self, words):
        x = self.words(words)
        x = x + mg.softmax(self.query(x) @ self.key(x).mT / 6) @ self.value(x)
        return self.head((x + self.mlp(self.norm(x))).mean(axis=1))


def test_a_short_run_of_a_small_transformer_compiles_but_a_few_steps_do_not():
    words = np.random.default_rng(0).integers(0, 20, (320, 16))
    options = {"loss": "cross_entropy", "batch_size": 32, "seed": 0}
    assert mg.fit(Transformer(), words, words[:, 0] % 2, epochs=10, **options).compiled
    assert not mg.fit(Transformer(), words, words[:, 0] % 2, epochs=1, **options).compiled


def test_uncompiled_training_calls_a_users_function_at_every_step(capsys):
    net = mlp(activation=lambda x: print("step") or np.tanh(x))()
    mg.fit(net, X, T, epochs=30, batch_size=5, jit=False)
    assert capsys.readouterr().out.count("step") >= 150


def test_the_perceptron_rule_is_compiled():
    assert_same_training(
        lambda: mg.MLP([3, 1], output="heaviside", seed=0), T=CLASSES, batch_size=1
    )


class Own(mg.Module):
    def __init__(self):
        self.a, self.b, self.gain = mg.Linear(3, 4, seed=0), mg.Linear(5, 2, seed=1), 1.0

    def forward(self, x):
        h = self.a(x) * self.gain
        h = np.where(h > 0, np.sqrt(h), np.sin(h))
        return self.b(np.concatenate([np.sort(h, axis=1), x[:, :1]], axis=1))


def test_a_users_module_and_loss_are_compiled():
    assert_same_training(Own, loss=lambda z, t: np.maximum(z - t, 0.3 * (t - z)).mean())


def test_what_a_callback_changes_takes_effect():
    def options(net):
        optimizer = mg.SGD(net.parameters(), 0.01)

        def callback(history):
            optimizer.lr *= 0.5
            net.b.bias.data[0] = 1
            if len(history.loss) == 1:
                net.gain = 0.9
            if len(history.loss) == 2:
                net.a.freeze(weight=True)

        return {"optimizer": optimizer, "callback": callback}

    assert_same_training(Own, options=options)


class Noisy(Own):
    def __init__(self):
        super().__init__()
        self.rng, self.calls = np.random.default_rng(0), 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x + self.rng.normal(size=x.shape) / self.calls)


class Branching(Own):
    def forward(self, x):
        return super().forward(x if x[0, 0] > 0 else -x)


class Peeking(Own):
    def forward(self, x):
        return super().forward(x * x.data.flags.c_contiguous)


@pytest.mark.parametrize(
    ("module", "reason"), [(Noisy, "Generator"), (Branching, "np.where"), (Peeking, "flags")]
)
def test_what_cannot_be_compiled_runs_uncompiled_or_is_refused(module, reason):
    assert_same_training(module, jit="auto", compiled=False, epochs=250)
    with pytest.raises(RuntimeError, match=reason):
        mg.fit(module(), X, T, epochs=3, batch_size=5, seed=0, jit=True)


def test_auto_compiles_only_where_it_pays():
    assert [mg.fit(mlp()(), X, T, epochs=n).compiled for n in (2, 5000)] == [False, True]


def test_code_is_reused_by_models_of_the_same_shape():
    mg.fit(mlp()(), X, T, epochs=1, jit=True)
    misses = program._compiled.cache_info().misses
    mg.fit(mg.MLP([3, 9, 2], seed=5), X + 1, T, epochs=2, lr=0.3, jit=True)
    assert program._compiled.cache_info().misses == misses


def test_the_number_of_threads_does_not_change_a_bit(monkeypatch):
    X = rng.normal(size=(300, 260)).astype(np.float32)

    def make():
        return mg.MLP([260, 256, 70, 2], seed=0, dtype=np.float32)

    weights = []
    for limit in (1, 2, 3):
        monkeypatch.setattr(machine, "thread_limit", lambda limit=limit: limit)
        mg.fit(net := make(), X, X[:, :2], epochs=3, batch_size=128, seed=0, jit=True)
        weights.append(net.layers[0].weight.data)
    assert np.array_equal(weights[0], weights[1]) and np.array_equal(weights[0], weights[2])
    assert_same_training(
        make, X, X[:, :2], tolerance=1e-4, batch_size=128, optimizer="sgd", lr=1e-4
    )


@pytest.mark.parametrize("batch_size", [70, None])
def test_large_batches_in_their_own_order_are_read_in_place(batch_size):
    X = rng.normal(size=(205, 130))
    options = {"batch_size": batch_size, "shuffle": False, "test": (X[::-1], X[:, :2])}
    assert_same_training(lambda: mg.MLP([130, 99, 2], seed=0), X, X[:, :2], **options)


def test_a_diverging_run_keeps_finite_weights():
    net = mlp(activation="relu")()
    with pytest.raises(FloatingPointError, match="epoch"):
        mg.fit(net, X * 100, T, optimizer="sgd", lr=10, epochs=100, jit=True)
    assert all(np.isfinite(p.data).all() for p in net.parameters())


def test_ctrl_c_ends_a_run_and_leaves_the_model_whole():
    net = mlp()()
    mg.fit(net, X, T, epochs=1, batch_size=1, jit=True)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        mg.fit(net, X, T, epochs=10**9, batch_size=1, jit=True)
    assert np.isfinite(net.predict(X)).all()


def test_clean_data_is_not_copied():
    big = rng.normal(size=(20_000, 100))
    net = mg.MLP([100, 4, 1], seed=0)
    mg.fit(net, big[:9], big[:9, 0], epochs=1, jit=True)  # Loads the compiler.
    tracemalloc.start()
    mg.fit(net, big, big[:, 0], epochs=2, jit=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.5 * big.nbytes


def test_nothing_large_outlives_a_fit():
    big, net = rng.normal(size=(5000, 100)), mg.MLP([100, 64, 3], seed=0)
    options = {"epochs": 1, "batch_size": None, "optimizer": "adam", "jit": True}
    mg.fit(net, big, big[:, :3], **options)
    gc.disable()
    tracemalloc.start()
    try:
        mg.fit(net, big, big[:, :3], **options)
        assert tracemalloc.get_traced_memory()[0] < 0.1 * big.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_write_through_a_reshaped_weight_takes_effect_after_a_fit():
    X, net = rng.normal(size=(64, 100)), mg.MLP([100, 256, 64, 3], seed=0)
    mg.fit(net, X, X[:, :3], epochs=1, batch_size=32, optimizer="sgd", lr=1e-4, jit=True)
    for p in net.parameters():
        with mg.no_grad():
            p.reshape(-1)[0] = 7
        assert p.data.flat[0] == 7


def test_an_optimizer_may_ignore_its_schedule():
    class Fixed(mg.Optimizer):
        def step(self):
            for p in self.params:
                p.data -= 0.01 * p.grad

    assert_same_training(
        mlp(), lr=lambda epoch: 0.1, options=lambda net: {"optimizer": Fixed(net, 0.1)}
    )


@pytest.mark.parametrize("lacking", ["threadpoolctl", "a recent llvmlite"])
def test_half_of_the_jit_extra_counts_as_none(lacking, monkeypatch):
    if lacking == "threadpoolctl":
        monkeypatch.setitem(sys.modules, "threadpoolctl", None)
    else:
        monkeypatch.setattr("llvmlite.__version__", "0.43.0")
    assert not mg.fit(mlp()(), X, T, epochs=300, batch_size=5).compiled
    with pytest.raises(ImportError, match=r"\[jit\]"):
        mg.fit(mlp()(), X, T, epochs=1, jit=True)


def test_running_statistics_are_updated_as_in_python():
    class Running(Own):
        def __init__(self):
            super().__init__()
            self.mean, self.last = mg.Tensor(np.zeros(3)), mg.Tensor(np.zeros(3))
            self.mixing = mg.Tensor(X[:3])

        def forward(self, x):
            with mg.no_grad():
                self.last[:] = self.mean
                self.mean[:] = 0.9 * self.mean[::-1] + 0.1 * x.mean(0)
                self.mixing[:] = 0.5 * self.mixing.T + x.T @ x / 10
            return super().forward((x - self.last) @ self.mixing)

    assert_same_training(Running)
