"""Complex parameters and data in the optimizers, the losses and `fit`."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.nn.parameters import freeze
from minigrad.testing import check_op

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
X, W = (RNG.normal(size=s) + 1j * RNG.normal(size=s) for s in ((24, 3), (3, 2)))
T = X @ W + 0.5
OPTIMIZERS = [
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.1}),
    ("RMSprop", {"momentum": 0.5, "weight_decay": 0.1}),
    ("Rprop", {}),
]


class Filter(mg.Module):
    def __init__(self, dtype=complex, outputs=2):
        self.w = mg.Tensor(np.full((3, outputs), 0.1 + 0.2j), True, dtype=dtype)
        self.level = mg.Tensor(0.0, True, dtype=self.w.real.dtype)

    def forward(self, x):
        return x @ self.w + self.level


def quartic(w):
    return (abs(w * w - 1j) ** 2).sum()


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit], ids=["plain", "jit"])
def test_optimizers_give_pytorchs_numbers(name, options, dtype, wrap):
    torch = pytest.importorskip("torch")
    starts = W.astype(dtype), dtype(1 - 1j)
    results = []
    for make, home in ((mg.Tensor, mg), (torch.tensor, torch.optim)):
        ws = [make(x, requires_grad=True) for x in starts]
        optimizer = getattr(home, name)(ws, lr=0.01, **options)

        def step(ws=ws, optimizer=optimizer):
            optimizer.zero_grad()
            sum(map(quartic, ws)).backward()
            optimizer.step()

        step = wrap(step) if home is mg else step
        for _ in range(8):
            step()
        results.append([np.asarray(w.data) if home is mg else w.detach().numpy() for w in ws])
    for ours, theirs in zip(*results):
        np.testing.assert_allclose(ours, theirs, 100 * np.finfo(dtype).eps, strict=True)


def test_a_large_parameter_is_updated_as_a_small_one():
    ws = [mg.Tensor(np.tile(W, (n, 1)), True) for n in (1, 10_000)]
    optimizer = mg.Adam(ws)
    sum(map(quartic, ws)).backward()
    optimizer.step()
    np.testing.assert_allclose(ws[1].data[-3:], ws[0].data, 1e-14)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop", "rprop", "lbfgs", "lm"])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_fit_finds_complex_weights(optimizer, dtype):
    model = Filter(dtype)
    mg.fit(model, X, T, optimizer=optimizer, test=(X, T), jit=False, seed=0)
    assert model.w.dtype == model.predict(X).dtype == dtype
    np.testing.assert_allclose(model.predict(X.tolist()), T, atol=1e-2)


def test_a_compiled_fit_agrees():
    pytest.importorskip("llvmlite")
    models = Filter(), Filter()
    for model, jit in zip(models, (False, True)):
        history = mg.fit(model, X, T, epochs=100, lr=0.05, batch_size=8, seed=0, jit=jit)
        assert history.compiled == jit
    np.testing.assert_allclose(models[0].w.data, models[1].w.data, 1e-9)


@pytest.mark.parametrize("outputs", [1, 2])  # Each way of finding the Jacobian.
@pytest.mark.parametrize(("x", "t"), [(X, T), (X.real, T), (X, T.real)])
def test_whole_batch_methods_agree_with_weights_decay_and_frozen_entries(x, t, outputs):
    models = Filter(outputs=outputs), Filter(outputs=outputs)
    options = {"loss": "mse", "sample_weight": np.arange(24), "weight_decay": 0.01}
    for model, optimizer in zip(models, ("lbfgs", "lm")):
        freeze(model.w, np.eye(3, outputs))
        mg.fit(model, x, t[:, :outputs], optimizer=optimizer, **options)
        assert model.w.data[0, 0] == 0.1 + 0.2j
    np.testing.assert_allclose(models[0].w.data, models[1].w.data, atol=1e-6)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
@pytest.mark.parametrize("loss", ["mae", lambda z, t: (abs(z - t) ** 2).mean()])
def test_other_losses_train(optimizer, loss):
    model = Filter(outputs=1)
    mg.fit(model, X, T[:, 0], loss=loss, optimizer=optimizer, epochs=600, jit=False)
    assert mg.mse(model.predict(X), T[:, 0]) < 0.1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "huber"}, "huber takes no complex"),
        ({"loss": "cross_entropy"}, "takes no complex"),
        ({"loss": lambda z, t: ((z - t) ** 2).sum()}, "must be real"),
        ({"accuracy": True}, "needs classes"),
        ({"standardize": True}, "or complex"),
        ({"sample_weight": T[:, 0]}, "it is complex"),
        ({"test": (X, T + complex(0, np.inf))}, "infinity"),
    ],
)
def test_fit_refuses_what_needs_real_numbers(options, words):
    with pytest.raises(ValueError, match=words):
        mg.fit(Filter(), X, T, epochs=2, **options)


@pytest.mark.parametrize(("z", "t"), [(X, X[::-1]), (X.real, X[::-1]), (X, X.imag[::-1])])
def test_losses_measure_the_distance(z, t):
    assert mg.mse(z, t) == pytest.approx(np.mean(abs(z - t) ** 2))
    assert mg.sse(z, t) == pytest.approx(np.sum(abs(z - t) ** 2) / 2)
    assert mg.mae(z, t) == pytest.approx(np.mean(abs(z - t)))
    check_op(lambda z, t: (mg.mse(z, t), mg.mae(z, t)), z[:2], t[:2])


def test_a_real_layer_acts_on_both_parts():
    layer = mg.Linear(3, 2, seed=0, dtype=np.float32)
    assert layer(X).dtype == np.complex64
    np.testing.assert_allclose(layer(X).data, X @ layer.weight.data.T + layer.bias.data, atol=1e-6)
    assert mg.gradcheck(mg.MLP([3, 2, 1], "tanh", seed=0), X[:2])


@pytest.mark.parametrize(
    "call",
    [
        lambda: mg.huber(X.real, X),
        lambda: mg.binary_cross_entropy(X.real, X),
        lambda: mg.cross_entropy(X.real, X),
        lambda: mg.activation("relu")(X),
        lambda: mg.MLP([3, 1]).predict(X),
        lambda: mg.MLP([3, 1]).predict(np.ma.array(X)),
        lambda: mg.MLP([3, 1]).predict(np.array([list(X[0])], object)),
        lambda: mg.MLP.from_weights([W]),
        lambda: mg.fit(mg.MLP([3, 2]), X, T.real),
        lambda: mg.RBF(X.real, 1.0, 1)(X),
        lambda: mg.RBF(X, 1.0, 1),
        lambda: Filter().classify(X),
        lambda: Filter().load_state_dict({"w": W, "level": 1j}),
    ],
)
def test_no_imaginary_part_is_dropped(call):
    with pytest.raises((TypeError, ValueError), match="[cC]omplex"):
        call()
