"""The perceptron rule."""

import numpy as np
import pytest

import minigrad as mg

X, XOR = mg.datasets.xor()
AND_OR = np.array([[0, 0], [0, 1], [0, 1], [1, 1]])


@pytest.mark.parametrize("output, T", [("heaviside", AND_OR), ("signum", 2 * AND_OR - 1)])
def test_a_layer_of_perceptrons_follows_the_rule(output, T):
    net, limit = mg.MLP([2, 2], output=output, seed=0), mg.activation(output)
    W, b = (p.data.copy() for p in net.parameters())
    history = mg.fit(net, X, T, lr=0.3, shuffle=False)
    for x, t in zip(np.tile(X, (history.epochs, 1)), np.tile(T, (history.epochs, 1))):
        error = t - limit(W @ x + b)
        W, b = W + 0.3 * np.outer(error, x), b + 0.3 * error
    np.testing.assert_allclose(net.layers[0].weight.data, W)
    assert (net.predict(X) == T).all() and history.loss.index(0) == history.epochs - 1


def test_xor_is_reported_as_not_separable():
    net = mg.MLP([2, 1], output="heaviside", seed=0)
    with pytest.warns(UserWarning, match="not linearly separable"):
        assert mg.fit(net, X, XOR).stopped.startswith("not separable")
    history = mg.fit(net, X, XOR, epochs=7)
    assert history.epochs == 7 and "not linearly separable" in history.stopped


def test_a_narrow_margin_is_not_taken_for_none():
    net = mg.MLP([1, 1], output="heaviside", seed=0)
    history = mg.fit(net, [0, 20, 20.5, 25], [0, 0, 1, 1], shuffle=False)
    assert history.stopped.startswith("converged") and history.epochs > 100


def test_targets_that_the_units_cannot_give_are_refused():
    with pytest.raises(ValueError, match="heaviside"):
        mg.fit(mg.MLP([2, 2], output="signum"), X, AND_OR)


@pytest.mark.parametrize("jit", [False, "auto"])
def test_each_unit_may_have_its_own_hard_limit(jit):
    limits = mg.activation(["signum", "heaviside", mg.activation("signum", beta=-1)])
    net = mg.MLP([2, 3], output=limits, seed=0)
    T = np.array([[-1, 0, 1], [-1, 1, 1], [-1, 1, 1], [1, 1, -1]])
    W, b = (p.data.copy() for p in net.parameters())
    history = mg.fit(net, X, T, lr=0.3, shuffle=False, epochs=2000, jit=jit)
    for x, t in zip(np.tile(X, (30, 1)), np.tile(T, (30, 1))):
        error = (t - limits(W @ x + b)) * [1, 1, -1]
        W, b = W + 0.3 * np.outer(error, x), b + 0.3 * error
    np.testing.assert_allclose(net.layers[0].weight.data, W)
    assert (net.predict(X) == T).all() and history.loss[-1] == 0


def test_mixed_limits_take_classes_and_refuse_what_they_cannot_learn():
    mixed = mg.activation(["signum", "heaviside"])
    net = mg.MLP([2, 2], output=mixed, seed=0)
    assert mg.fit(net, X, [0, 0, 0, 1], seed=0).stopped.startswith("converged")
    assert net.predict(X).tolist() == [[1, 0], [1, 0], [1, 0], [-1, 1]]
    with pytest.warns(UserWarning, match="not linearly separable"):
        mg.fit(net, X, XOR, seed=0)
    with pytest.raises(ValueError, match="target is 0, but its unit gives only -1 and 1"):
        mg.fit(net, X, AND_OR)
    with pytest.raises(ValueError, match="zero everywhere"):
        mg.fit(mg.MLP([2, 3, 2], output=mixed), X, XOR)
