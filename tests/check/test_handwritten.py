"""gradcheck on hand-written gradients: how they are taken, and which parameter is wrong."""

import math

import numpy as np
import pytest

import minigrad as mg

normal = np.random.default_rng(0).normal
X, T = normal(size=(2, 7, 3))
PARAMETERS = normal(size=(3, 3)), normal(size=3), normal(size=(3, 3)), normal(size=3)


def loss(V, a, W, b):
    z = 1 / (1 + np.exp(-(np.tanh(X @ V.T + a) @ W.T + b)))
    return np.sum((T - z) ** 2) / 2


def backpropagation(V, a, W, b):
    y = np.tanh(X @ V.T + a)
    z = mg.sigmoid(y @ W.T + b)
    outer = (z - T) * z * (1 - z)
    inner = outer @ W * (1 - y**2)
    return inner.T @ X, inner.sum(axis=0), outer.T @ y, outer.sum(axis=0)


def check(f, *args, grad):
    return mg.gradcheck(f, *args, grad=grad, raises=False)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_right_backpropagation_passes(dtype):
    def grad(*args):
        return backpropagation(*(x.astype(dtype) for x in args))

    def rounded(*args):
        return [g.astype(dtype) for g in grad(*args)]

    assert check(loss, *(x.astype(dtype) for x in PARAMETERS), grad=rounded).ok


def test_the_function_need_not_take_tensors_and_may_refuse_points_outside_its_domain():
    assert check(math.log, 1e-9, grad=lambda x: 1 / x).ok
    assert check(math.log, 1e-9, grad=lambda x: 1.001 / x).verdict == "wrong"


def test_an_entry_too_small_to_measure_is_compared_with_autograd():
    assert check(lambda x: x @ x, [1e8, 1e-8], grad=lambda x: 2 * x).ok
    assert check(lambda x: x @ x, [1e8, 1e-8], grad=lambda x: x * [2, -2]).entry == (1,)


def test_a_function_of_several_outputs_takes_a_jacobian_or_the_gradient_of_their_sum():
    assert check(np.sin, X[0], grad=np.cos).ok
    assert check(np.sin, X[0], grad=lambda x: np.diag(np.cos(x))).ok
    assert not check(np.sin, X[0], grad=lambda x: np.diag(np.cos(x))[::-1])


def test_gradients_are_matched_by_key_and_data_needs_none():
    def f(p, x, n):
        return p["a"] * p["b"] ** n * x

    report = check(f, {"a": 2.0, "b": 3.0}, 1.0, 2, grad=lambda *_: ({"b": 12, "a": 9}, None, None))
    assert report.ok and "No gradient was given for x" in report.message
    assert check(f, {"a": 2.0, "b": 3.0}, 1.0, 2, grad=lambda *_: (9, 12)).ok
    with pytest.raises(ValueError, match="returned 4 arrays, but there are 3"):
        check(f, {"a": 2.0, "b": 3.0}, 1.0, 2, grad=lambda *_: (9, 12, 18, 0))


def test_a_module_takes_a_list_in_the_order_of_its_parameters():
    def grad(net):
        error = net.predict(X) - T
        return [error.T @ X, -error.sum(axis=0)]

    report = check(lambda net: mg.sse(net(X), T), mg.Linear(3, 3, seed=0), grad=grad)
    assert report.argument == "net.bias"


def test_nan_on_either_side_never_passes():
    assert check(np.sqrt, -1.0, grad=lambda x: np.nan).verdict == "nonfinite"
    assert check(np.sqrt, 1.0, grad=lambda x: np.nan).verdict == "nonfinite"


@pytest.mark.parametrize("container", [tuple, list, np.array])
def test_partial_derivatives_may_come_in_any_container(container):
    assert check(lambda x, y: x * y, 2.0, 3.0, grad=lambda x, y: container([y, x])).ok
    assert check(lambda p: p[0] * p[1], [2, 3], grad=lambda p: container([p[1], p[0]])).ok
