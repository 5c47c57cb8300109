"""A compiled function that is called inside a transform runs compiled, forward and backward."""

import types

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.compare import assert_same

pytestmark = pytest.mark.filterwarnings("error::minigrad.compiler.NotCompiledWarning")
rng = np.random.default_rng(0)
W, X = rng.normal(size=(3, 3)) / 2, rng.normal(size=(5, 3))


def block(w, x, gain=1.5):
    hidden = np.tanh(x @ w) * gain
    return hidden, np.sum(np.sin(hidden @ w) ** 2 + x)


def scanning(w, x):
    h, ys = mg.scan(lambda h, x: (np.tanh(w @ h + x), h * x), x[0], x)
    return ys, h @ h


def looping(w, x):
    for _ in range(100):
        x = x + 0.01 * np.sin(x @ w)
    return x, x.sum()


def twice(f):
    def loss(w, x):
        first, total = f(w, x)
        return np.sum(f(w * total / 20, first)[0] ** 2) + total

    return loss


def same_as_plain(use, f, *args):
    fast = mg.jit(f)
    with np.errstate(all="ignore"):
        for _ in range(3):
            assert_same(use(fast)(*args), use(f)(*args), digits=9)
    assert fast.cache_info().hits >= 2
    return fast


@pytest.mark.parametrize("f", [block, scanning, looping])
@pytest.mark.parametrize(
    "transform",
    [
        mg.grad,
        lambda f: mg.value_and_grad(f, (0, 1)),
        mg.hessian,
        lambda f: lambda w, x: mg.jvp(f, (w, x), (w, x)),
        lambda f: mg.jacobian(lambda w, x: f(w, x) * w),
        lambda f: mg.grad(mg.checkpoint(f)),
    ],
)
def test_every_transform_gives_what_it_does_without_jit(transform, f):
    same_as_plain(lambda f: transform(twice(f)), f, W, X)


def test_the_backward_pass_is_compiled_too():
    fast = same_as_plain(lambda f: mg.grad(lambda w: f(w, X)[1]), block, W)
    assert fast._latest.entries[0]._call_op._pullback.cache_info() == (1, 1)


def test_the_backward_pass_is_that_of_the_call_whatever_has_changed_since():
    settings, data = types.SimpleNamespace(gain=1.0), X.copy()

    def use(f):
        def loss(w):
            total = 0
            for settings.gain in (1.0, 2.0):
                data[:] = X * settings.gain
                total = total + f(w, data)[1]
            data[:] = 0
            return total

        return mg.grad(loss)

    same_as_plain(use, lambda w, x: block(w, x, settings.gain), W)


def test_a_nan_that_is_not_selected_stays_out():
    def use(f):
        return mg.grad(lambda x: np.sum(np.where(x > 0, f(x), 0)))

    same_as_plain(use, lambda x: np.tanh(np.sqrt(x) * 2 + 1) ** 2 * x + x, X)


def test_a_kink_keeps_its_curvature():
    def length(x):
        return np.linalg.norm(np.sin(x @ W) * 2 + x) * 3

    same_as_plain(lambda f: mg.hessian(lambda x: f(x) ** 2), length, np.zeros(3))


def test_one_result_has_a_gradient_by_another():
    def use(f):
        def loss(w):
            hidden, total = f(w, X)
            return np.sum(mg.gradients(total, [hidden])[0] ** 2)

        return mg.value_and_grad(loss)

    same_as_plain(use, block, W)


def test_a_network_keeps_its_logits_its_masks_and_its_weights_gradients():
    def run(wrap):
        net = mg.MLP([3, 8, 8, 3], output="softmax", dropout=0.3, seed=0)
        fast = wrap(net)
        slope = mg.grad(lambda x: mg.cross_entropy(fast(x), [0, 1, 2, 0, 1]))
        return [mg.gradients(np.sum(slope(X) ** 2), net.parameters()) for _ in range(3)]

    assert_same(run(mg.jit), run(lambda f: f))


def test_probabilities_that_are_passed_in_are_not_squashed_twice():
    def loss(z):
        return mg.cross_entropy(z, [0, 1, 2, 0, 1]) + np.sum(np.sin(z * 2) ** 2) / 7

    fast = mg.jit(loss)
    for squash in (np.sinh, np.sinh, mg.softmax):
        found, expected = (mg.grad(lambda x, f=f, g=squash: f(g(x)))(X) for f in (fast, loss))
        assert_same(found, expected)


def test_what_is_short_or_made_anew_each_time_runs_as_it_is():
    short, made = mg.jit(np.tanh), []
    for _ in range(3):
        mg.grad(short)(0.5)
        mg.grad(lambda w: made.append(mg.jit(block)) or made[-1](w, X)[1])(W)
    assert short.cache_info().hits == 0 and made[-1].cache_info() == (0, 0)


@pytest.mark.parametrize(
    "f",
    [
        lambda w: (looping(w, w)[0], w),
        lambda w: (looping(w, w)[0],) * 2,
        lambda w: (rows := looping(w, w)[0], rows[-1]),
    ],
)
def test_results_that_share_memory_go_on_doing_so(f):
    def loss(w, f):
        first, second = f(w := w * 1)
        second *= 3
        return np.sum(first * w)

    fast = mg.jit(f)
    for _ in range(3):
        assert_same(mg.grad(loss)(W, fast), mg.grad(loss)(W, f))
