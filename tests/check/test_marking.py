"""gradcheck can mark unattended: unfinished work never passes, and right work always does."""

import numpy as np
import pytest

import minigrad as mg
from tests.check.submissions import UNFINISHED, altered, off_by_a_thousandth

normal = np.random.default_rng(0).normal
X, T, W, B = normal(size=(5, 3)), normal(size=(5, 4)), normal(size=(3, 4)), normal(size=4)
LABELS = 1.0 * (T[:, 0] > 0)


def check(*args, **options):
    return mg.gradcheck(*args, raises=False, **options)


def affine(x, w, b):
    return x @ w + b


def loss(p, X):
    return np.sum(affine(X, p["W"], p["b"]) ** 2) / 2


def gradient(p, X):
    net = affine(X, p["W"], p["b"])
    return {"dW": X.T @ net, "db": net.sum(0)}


@pytest.mark.parametrize("stub", [None, {}, [], (None, None), {"dW": None}, ({"W": None}, None)])
def test_a_stub_is_reported_as_missing(stub):
    p = {"W": W, "b": B}
    for report in (
        check(loss, p, X, grad=lambda p, X: stub),
        check(lambda p, X: (loss(p, X), stub), p, X, grad=True),
        check(affine, X, W, B, vjp=lambda *_: stub),
        check(loss, p, X, step=lambda p, X: stub, lr=0.1),
        check(np.tanh, X, vjp=lambda g, x: stub),
        check(lambda x: np.tanh(x), X, vjp=lambda g, x: stub),
    ):
        assert not report and ("No gradient" in report.message or "zero" in report.message)


@pytest.mark.parametrize("kind", UNFINISHED)
def test_unfinished_work_passes_in_no_style(kind):
    assert not any(altered(seed, UNFINISHED[kind]).check() for seed in range(6))


@pytest.mark.parametrize("seed", range(6))
def test_work_with_an_epsilon_passes_in_any_style_unless_it_is_off(seed):
    assert altered(seed, with_epsilon=True).check().ok
    assert altered(seed, off_by_a_thousandth, with_epsilon=True).check().verdict == "wrong"


def test_a_stub_of_both_the_loss_and_its_gradient_does_not_pass():
    report = check(lambda W, X: (0.0, np.zeros_like(W)), W, X, grad=True)
    assert report.verdict == "inconclusive" and "does not depend" in report.message


def test_a_number_needs_a_gradient_unless_it_is_named_as_a_setting():
    assert check(lambda w, lam: lam * w @ w, B, 0.1, grad=lambda w, lam: 2 * lam * w).ok
    assert (
        check(lambda w, c: c * w @ w, B, 0.1, grad=lambda w, c: (2 * c * w, None)).argument == "c"
    )


@pytest.mark.parametrize(
    ("backward", "wrt", "verdict"),
    [
        (lambda g, x, w, b: g.sum(0), ["b"], "ok"),
        (lambda g, x, w, b: g.sum(0), [-1], "ok"),
        (lambda g, x, w, b: g.mean(0), "b", "wrong"),
        (lambda g, x, w, b: (x.T @ g, g.sum(0)), [1, 2], "ok"),
        (lambda g, x, w, b: (x.T @ g, g.sum(0)), ["b", "w"], "ok"),
        (lambda g, x, w, b: (0 * x, x.T @ g, g.sum(0)), ["w", "b"], "ok"),
        (lambda g, x, w, b: (None, x.T @ g, g.sum(0)), None, "ok"),
        (lambda g, x, w, b: (None, x.T @ g, g.sum(0)), ["x", "w"], "inconclusive"),
        (lambda g, x, w, b: {"db": g.sum(0)}, ["w"], "inconclusive"),
    ],
)
def test_wrt_decides_what_is_required(backward, wrt, verdict):
    assert check(affine, X, W, B, vjp=backward, wrt=wrt).verdict == verdict


def test_wrt_may_name_an_array_within_an_argument():
    def half(p, X):
        return gradient(p, X) | {"db": None}

    verdicts = [check(loss, {"W": W, "b": B}, X, grad=half, wrt=[k]).ok for k in ("W", "b", "p")]
    assert verdicts == [True, False, False]


@pytest.mark.parametrize("options", [{"order": 2}, {"grad": lambda x, c: 3 * c * x**2}])
def test_what_wrt_leaves_out_is_held_fixed(options):
    seen = set()

    def f(x, c):
        seen.add(c.item())
        return c.item() * np.sum(x**3)

    report = check(f, B, np.array(2.0), wrt=["x"], **options)
    assert report.ok and seen == {2.0}


def test_wrt_counts_the_inputs_of_a_module_and_may_ask_for_an_integer():
    report = check(mg.Linear(3, 2, seed=0), X, wrt=[0])
    assert report.ok and [row[1] for row in report.table[1:]] == ["15 of 15"]
    assert check(lambda a, c: a * c, 2, 3.0, grad=lambda a, c: (0, a), wrt=[0]).verdict == "wrong"


@pytest.mark.parametrize("options", [{"wrt": []}, {"wrt": ["v"]}, {"wrt": [3]}, {"rtol": -1}])
def test_an_option_that_makes_no_sense_is_refused(options):
    with pytest.raises(ValueError, match=min(options)):
        mg.gradcheck(affine, X, W, B, **options)


@pytest.mark.parametrize("x", [B, normal(size=5000)])
def test_rtol_is_the_error_that_is_let_pass(x):
    cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * 3.003 * x**2)
    for rtol, verdict in (None, "wrong"), (5e-4, "wrong"), (2e-3, "ok"):
        assert check(lambda x: x @ x, x, grad=lambda x: 2.002 * x, rtol=rtol).verdict == verdict
        assert check(lambda x: cube(x).sum(), x, rtol=rtol).verdict == verdict


class Dense:
    def __init__(self, keep, scales):
        self.W, self.b, self.keep, self.scales = W.copy(), B.copy(), keep, scales

    def forward(self, x):
        self.x = x
        return x @ self.W + self.b

    def backward(self, g, *_):
        a, b = self.scales
        return self.keep(self, b * g @ self.W.T, a * self.x.T @ g, g.sum(0))


KEEPS = {
    "attributes": lambda layer, dx, dW, db: vars(layer).update(dW=dW, db=db) or dx,
    "dict": lambda layer, dx, dW, db: vars(layer).update(grads={"W": dW, "b": db}) or dx,
    "all kept": lambda layer, dx, dW, db: vars(layer).update(grad_W=dW, grad_b=db, dx=dx),
    "returned": lambda layer, dx, dW, db: (dx, dW, db),
    "returned by name": lambda layer, dx, dW, db: (dx, {"W": dW, "b": db}),
}


@pytest.mark.parametrize("keep", KEEPS)
@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("scales", [(1, 1), (5, 1), (1, 1.001)])
def test_both_a_layers_own_gradients_and_its_inputs_are_judged(keep, has_run, scales):
    layer, verdict = Dense(KEEPS[keep], scales), "ok" if scales == (1, 1) else "wrong"
    if has_run:
        layer.backward(layer.forward(2 * X))
    first = check(Dense.forward, layer, X, vjp=lambda g, layer, x: layer.backward(g))
    last = check(lambda x, net: net.forward(x), X, layer, vjp=lambda g, x, net: net.backward(g))
    assert (first.verdict, last.verdict) == (verdict, verdict)
    if "returned" not in keep and keep != "all kept":
        assert check(layer.forward, X, vjp=layer.backward).verdict == verdict


def test_a_backward_pass_that_keeps_its_gradients_may_return_the_loss():
    def backward(layer, x):
        layer.backward(y := layer.forward(x))
        return np.sum(y**2) / 2

    for scale, verdict in (1, "ok"), (5, "wrong"):
        layer = Dense(KEEPS["attributes"], (scale, 1))
        assert check(backward, layer, X, grad=backward).verdict == verdict


def test_a_layer_that_returns_only_its_inputs_gradient_is_unfinished():
    layer = Dense(lambda layer, dx, dW, db: dx, (1, 1))
    options = {"vjp": lambda g, layer, x: layer.backward(g)}
    assert "for self.W, self.b" in check(Dense.forward, layer, X, **options).message
    assert check(Dense.forward, layer, X, wrt=["x"], **options).ok


@pytest.mark.parametrize(
    ("shape", "given", "ok"),
    [((4, 1), (4,), False), ((4,), (4, 1), False), ((1, 4), (4, 1), False), ((1, 4), (4,), True)],
)
def test_a_gradient_may_not_broadcast_its_parameter(shape, given, ok):
    report = check(lambda b: np.sum(b**2), B.reshape(shape), grad=lambda b: 2 * b.reshape(given))
    assert report.ok == ok and (ok or f"{given}, not {shape}" in report.message)


def sigmoid(w):
    return 1 / (1 + np.exp(-X @ w))


def entropy(a, rest):
    return -np.sum(LABELS * np.log(a) + (1 - LABELS) * np.log(rest))


def normalized(x, e):
    return (x - x.mean(0)) / np.sqrt(x.var(0) + e)


def normalized_backward(y, std):
    return (T[:, :3] - T[:, :3].mean(0) - y * (T[:, :3] * y).mean(0)) / std


# For each: the point, a function and its right gradient, all but for an ε.
EPSILONS = {
    "log": (
        W[:, 0],
        lambda w, e: entropy(sigmoid(w) + e, 1 - sigmoid(w) + e),
        lambda w, e: (sigmoid(w) - LABELS) @ X,
    ),
    "saturated log": (
        8 * W[:, 0],
        lambda w, e: entropy(e + sigmoid(w), 1 + e - sigmoid(w)),
        lambda w, e: (sigmoid(w) - LABELS) @ X,
    ),
    "in the gradient only": (
        sigmoid(W[:, 0]),
        lambda a, e: entropy(a, 1 - a),
        lambda a, e: (1 - LABELS) / (1 - a + e) - LABELS / (a + e),
    ),
    "another in the gradient": (
        B**2 / 100,
        lambda a, e: np.sum(np.log(a + e)),
        lambda a, e: 1 / (a + 1e-8),
    ),
    "denominator": (
        B / 10,
        lambda x, e: B[::-1] @ x / (np.linalg.norm(x) + e),
        lambda x, e: (B[::-1] - x * (B[::-1] @ x) / (x @ x)) / np.linalg.norm(x),
    ),
    "root": (B / 10, lambda x, e: np.sqrt(x @ x + e), lambda x, e: x / np.sqrt(x @ x)),
    "beside a root": (B / 10, lambda x, e: (x @ x) ** 0.5, lambda x, e: x / ((x @ x) ** 0.5 + e)),
    "under the gradient's root": (
        X,
        lambda x, e: np.sum(T[:, :3] * (x - x.mean(0)) / x.std(0)),
        lambda x, e: normalized_backward(normalized(x, e), np.sqrt(x.var(0) + e)),
    ),
    "beside data": (B, lambda x, e: np.sum(x / (B**2 + e)), lambda x, e: 1 / B**2),
    "in some terms": (
        X / 3,
        lambda x, e: np.sum(T[:, :3] * normalized(x, e)),
        lambda x, e: normalized_backward(normalized(x, e), x.std(0)),
    ),
}


@pytest.mark.parametrize("name", EPSILONS)
@pytest.mark.parametrize("e", [1e-6, 1e-7, 1e-9])
def test_an_epsilon_is_excused_but_hides_no_error(name, e):
    x, f, grad = EPSILONS[name]

    def judge(factor=1, **options):
        return check(lambda x: f(x, e), x, grad=lambda x: factor * grad(x, e), **options)

    assert (report := judge()).ok, report
    assert judge(1.001).verdict == judge(0.999).verdict == "wrong"
    if e == 1e-6:
        assert "ε" in report.message and judge(rtol=1e-8).verdict == "wrong"


@pytest.mark.parametrize("e", [2e-7, 4e-7, 6e-7])
def test_an_epsilon_is_excused_where_it_barely_shows(e):
    x = np.array([1e-3, 1.0])  # The slope of the second entry is far the smaller.
    assert check(lambda x: np.log(x[0]) + np.log(x[1] + e), x, grad=lambda x: 1 / x).ok


def test_a_larger_constant_is_no_epsilon_and_nor_is_a_factor():
    assert check(lambda a: np.log(a + 1e-4), 0.1, grad=lambda a: 1 / a).verdict == "wrong"
    assert check(np.log, 1e-4, grad=lambda a: 0.999 / a).verdict == "wrong"


def test_a_slip_is_named_beside_an_epsilon():
    def f(w):
        a = mg.sigmoid(X @ w)
        return entropy(a + 1e-6, 1 - a + 1e-6)

    report = check(f, W[:, 0], grad=lambda w: ((a := sigmoid(w)) - LABELS) * a * (1 - a) @ X)
    assert "once too often" in report.message


def test_a_transpose_that_changes_nothing_explains_nothing():
    report = check(lambda w: np.sum(w**2), B[None], grad=lambda w: 2 * w + [1e-5, 0, 0, 0] * w)
    assert report.verdict == "wrong" and "For w" not in report.message


def test_weights_are_found_in_an_object_that_also_converts_to_an_array():
    class Layer:
        def __init__(self):
            self.w = np.array([1.0, 2.0])

        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    def loss(layer, x):
        return (layer.w * mg.Tensor(layer.w).detach()).sum() * x

    assert mg.gradcheck(loss, Layer(), 2.0, raises=False).verdict == "wrong"


def test_the_statistics_of_a_model_that_is_closed_over_stay():
    norm, x = mg.BatchNorm1d(2), np.random.default_rng(0).normal(size=(5, 2))
    assert mg.gradcheck(lambda x: (norm(x) ** 3).sum(), x)
    assert not norm.running_mean.data.any() and norm.num_batches_tracked == 0
