"""gradcheck takes work as students write it, leaves it as it was, and passes nothing unchecked."""

import copy
import dataclasses
import pickle
import types

import numpy as np
import pytest

import minigrad as mg

normal = np.random.default_rng(0).normal
X, T, x3 = normal(size=(6, 3)), normal(size=(6, 3)), np.array([0.5123, 1.0123, -1.9877])
WEIGHTS = {"W1": normal(size=(3, 3)), "b1": normal(size=3), "W2": normal(size=(3, 3))}


def check(*args, **options):
    return mg.gradcheck(*args, raises=False, **options)


def loss(W1, b1, W2, X=X, T=T):
    return float(np.sum((np.tanh(X.dot(W1) + b1).dot(W2) - T) ** 2) / 2)


def gradients(W1, b1, W2, X=X, T=T, slope=lambda h: 1 - h**2):
    h = np.tanh(X.dot(W1) + b1)
    error = h.dot(W2) - T
    delta = error.dot(W2.T) * slope(h)
    return X.T.dot(delta), delta.sum(0), h.T.dot(error)


class Net:
    def __init__(self, slip=1.0):
        vars(self).update(copy.deepcopy(WEIGHTS))
        self.X, self.T, self.lr, self.slip, self.cache = X.copy(), T.copy(), 0.1, str(slip), {}
        self.dW1, self.db1, self.dW2 = (np.zeros_like(w) for w in WEIGHTS.values())

    def loss(self):
        self.cache["weights"] = self.W1, self.b1, self.W2
        return loss(*self.cache["weights"], self.X, self.T)

    def listed(self):
        dW1, db1, dW2 = gradients(*self.cache["weights"], self.X, self.T)
        return [dW1, db1 * float(self.slip), dW2]

    def named(self):
        return dict(reversed(list(zip(("dW1", "db1", "dW2"), self.listed()))))

    def backward(self):
        for name, g in self.named().items():
            getattr(self, name)[...] += g

    def step(self):
        dW1, db1, dW2 = self.listed()
        self.W1 -= self.lr * dW1
        self.b1, self.W2 = self.b1 - self.lr * db1, self.W2 - self.lr * dW2


WAYS = {
    "list": lambda net: check(Net.loss, net, grad=Net.listed),
    "dict": lambda net: check(Net.loss, net, grad=Net.named),
    "attributes": lambda net: check(Net.loss, net, grad=Net.backward),
    "pair": lambda net: check(lambda net: (net.loss(), net.named()), net, grad=True),
    "step": lambda net: check(Net.loss, net, step=Net.step, lr=0.1),
    "closure": lambda net: check(lambda _: net.loss(), net, grad=lambda _: net.named()),
    "closed step": lambda net: check(lambda _: net.loss(), net, step=lambda _: net.step(), lr=0.1),
    "one array": lambda net: check(lambda b1: net.loss(), net.b1, grad=lambda _: net.listed()[1]),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("slip", [1.0, 1.001, 0.0])
def test_a_plain_class_is_judged_and_left_as_it_was(way, slip):
    net = Net(slip)
    before, arrays = pickle.dumps(net), dict(vars(net))
    report = WAYS[way](net)
    assert report.verdict == ("ok" if slip == 1 else "wrong"), report
    assert report or report.argument.endswith("b1")
    assert pickle.dumps(net) == before and all(vars(net)[name] is x for name, x in arrays.items())


@pytest.mark.parametrize(
    "holder",
    [
        dataclasses.make_dataclass("Weights", WEIGHTS, frozen=True, slots=True),
        types.SimpleNamespace,
    ],
)
def test_a_record_may_hold_the_weights_and_the_gradients(holder):
    def grad(p):
        return holder(**dict(zip(WEIGHTS, gradients(p.W1, p.b1, p.W2))))

    assert check(lambda p: loss(p.W1, p.b1, p.W2), holder(**WEIGHTS), grad=grad).ok


def test_layers_within_an_object_are_matched_by_their_place():
    def grad(net):
        a, b = net.layers
        dW1, db1, dW2 = gradients(a.W, net.b, b.W)
        return {"db": db1.sum(), "layers": [{"dW": dW1}, {"dW": dW2}]}

    layers = [types.SimpleNamespace(W=WEIGHTS[name]) for name in ("W1", "W2")]
    net = types.SimpleNamespace(layers=layers, b=0.5)
    report = check(lambda net: loss(net.layers[0].W, net.b, net.layers[1].W), net, grad=grad)
    assert [row[0] for row in report.table[1:]] == ["net.layers[0].W", "net.layers[1].W", "net.b"]
    assert report.ok


@pytest.mark.parametrize("mark", ["{}", "d{}", "d_{}", "grad_{}", "{}_grad", "dL/d{}", "nabla_{}"])
@pytest.mark.parametrize("case", [str, str.lower])
def test_gradients_are_matched_by_name_in_any_order(mark, case):
    def judge(*names):
        def grad(*args):
            found = dict(zip(names, gradients(*args)), Z2=X)  # Others' gradients are passed over.
            return {case(mark.format(name)): found[name] for name in ("W2", "Z2", "b1", "W1")}

        in_a_dict = check(lambda p: loss(**p), WEIGHTS, grad=lambda p: grad(*p.values()))
        return in_a_dict.verdict, check(loss, *WEIGHTS.values(), X, T, grad=grad).verdict

    assert judge("W1", "b1", "W2") == ("ok", "ok")
    assert judge("W2", "b1", "W1") == ("wrong", "wrong")


@pytest.mark.parametrize(
    "keep",
    [
        lambda a, b, c: {"dW1": a, "dW2": c},
        lambda a, b, c: (a, b),
        lambda a, b, c: {"dW1": a, "db1": None, "dW2": c},
        lambda a, b, c: (a, None, c),
    ],
)
def test_a_gradient_that_is_left_out_is_no_pass(keep):
    report = check(loss, *WEIGHTS.values(), grad=lambda *args: keep(*gradients(*args)))
    assert report.verdict == "inconclusive" and "No gradient was given" in report.message


@pytest.mark.parametrize(
    "f",
    [
        lambda x: float(np.sum(x.astype(np.float32) ** 3)),
        lambda x: np.sum(x.astype(np.float32) ** 3).item() / 3 * 3.0000000001,
        lambda x: np.sum(x[:2].astype(np.float32) ** 3).item() + x[2] ** 3,
        lambda x: round(float(np.sum(x**3)), 6),
    ],
)
@pytest.mark.parametrize(("factor", "verdict"), [(1, "ok"), (0, "wrong"), (2, "wrong")])
def test_the_precision_is_found_from_the_values(f, factor, verdict):
    assert check(f, x3, grad=lambda x: factor * 3 * x**2).verdict == verdict


def test_a_gradient_that_was_computed_in_float32_gets_its_room():
    def grad(*args):
        return [g.astype(float) for g in gradients(*[np.float32(x) for x in (*args, X, T)])]

    assert check(loss, *WEIGHTS.values(), grad=grad).ok


def batch_norm(x, gamma):
    return gamma * (x - x.mean(0)) / x.std(0)


def batch_norm_backward(g, x, gamma):
    y = batch_norm(x, 1)
    return gamma * (g - g.mean(0) - y * (g * y).mean(0)) / x.std(0), (g * y).sum(0)


@pytest.mark.parametrize("f", [mg.softmax, lambda x: batch_norm(x, 2.0)])
def test_the_gradient_of_a_constant_sum_proves_nothing(f):
    report = check(f, X, grad=np.zeros_like)
    assert report.verdict == "inconclusive" and "vjp=" in report.message


def test_a_slope_below_the_rounding_error_is_no_pass_unless_it_is_none():
    assert check(lambda x: 1e20 + x, 1.0, grad=lambda x: 1.0).verdict == "inconclusive"
    assert check(lambda x: 1e20 + x, 1.0, grad=lambda x: 0.0).verdict == "wrong"
    assert check(np.tanh, 25.0, grad=lambda x: 1 / np.cosh(x) ** 2).ok
    assert check(lambda x: np.sum(x**2), np.zeros(3), grad=lambda x: 2 * x).ok


@pytest.mark.parametrize(
    ("backward", "verdict"),
    [
        (batch_norm_backward, "ok"),
        (lambda g, x, gamma: (0 * x, batch_norm_backward(g, x, gamma)[1]), "wrong"),
        (lambda g, *args: batch_norm_backward(abs(g), *args), "wrong"),
        (lambda g, *args: batch_norm_backward(np.ones_like(g), *args), "wrong"),
    ],
)
def test_a_backward_pass_is_tried_on_random_gradients(backward, verdict):
    assert check(batch_norm, X, x3, vjp=backward).verdict == verdict


def test_a_layer_may_keep_what_its_backward_pass_needs():
    class Tanh:
        def forward(self, x):
            self.y = np.tanh(x)
            return self.y

        def backward(self, dout, x):
            dout *= 1 - self.y**2
            return dout

    layer = Tanh()
    assert check(layer.forward, X, vjp=layer.backward).ok and not vars(layer)


@pytest.mark.parametrize("lr", [1e-6, 0.5])
def test_a_step_may_write_rebind_or_return(lr):
    def rebind(p):
        p.update({k: w - lr * g for (k, w), g in zip(p.items(), gradients(**p))})

    def returned(p):
        return rebind(p := dict(p)) or p

    for step in (rebind, returned):
        assert check(lambda p: loss(**p), WEIGHTS, step=step, lr=lr).ok
        assert "factor of 2" in check(lambda p: loss(**p), WEIGHTS, step=step, lr=2 * lr).message


def test_a_step_of_a_minigrad_optimizer_is_judged():
    def step(net):
        mg.sse(net(X), T).backward()
        mg.SGD(net.parameters(), lr=0.1).step()

    assert check(lambda net: mg.sse(net(X), T), mg.Linear(3, 3, seed=0), step=step, lr=0.1).ok


def test_an_array_that_is_read_elsewhere_is_written_only_if_that_is_meant():
    w = x3.copy()
    assert check(lambda v: np.sum((v - 2 * w) ** 2), w, grad=lambda v: 2 * (v - 2 * w)).ok
    assert check(lambda v: np.sum(w**3 + v**2), w, grad=lambda v: 3 * w**2 + 2 * v).ok
    assert check(lambda v: np.sum(w**3), w, grad=lambda v: 0 * w).verdict == "wrong"
    report = check(lambda v: np.sum(w**3), w.copy(), grad=lambda v: 3 * w**2)
    assert report.verdict == "inconclusive" and "does not use v" in report.message
    assert np.array_equal(w, x3)


def test_code_for_plain_arrays_is_recorded_so_that_its_slip_is_named():
    def grad(*args):
        return gradients(*args, slope=lambda h: 1)

    report = check(lambda *args: loss(*args, X, T), *WEIGHTS.values(), grad=grad)
    assert "missing" in report.message and "tanh" in report.message
    assert type(X) is np.ndarray and "float" not in globals() and np.__name__ == "numpy"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grad": True}, "pair"),
        ({"grad": np.cos, "vjp": np.multiply}, "one gradient"),
        ({"step": np.cos}, "lr="),
        ({"step": np.cos, "lr": -1}, "positive"),
        ({"vjp": 1.0}, "functions"),
    ],
)
def test_a_misuse_is_explained(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.gradcheck(np.sin, x3, **options)
