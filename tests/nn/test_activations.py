"""Transfer functions: their names, constants and values."""

import json
import pickle
import warnings

import numpy as np
import pytest

import minigrad as mg

x = np.array([-1.5, 0.0, 0.5])
FORMULAS = {
    "signum hardlims": [-1, 1, 1],
    "heaviside hardlim": [0, 1, 1],
    "linear purelin": x,
    "tanh tansig": 2 / (1 + np.exp(-2 * x)) - 1,
    "sigmoid logsig": 1 / (1 + np.exp(-x)),
    "radbas": np.exp(-(x**2)),
    "relu": [0, 0, 0.5],
    "leaky_relu": [-0.015, 0, 0.5],
    "gelu": x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "softplus": np.log(1 + np.exp(x)),
    "softmax": np.exp(x) / np.exp(x).sum(),
}


@pytest.mark.parametrize("names", FORMULAS)
def test_each_name_in_any_case_gives_its_formula(names):
    for name in names.upper().split():
        np.testing.assert_allclose(mg.activation(name)(x), FORMULAS[names], atol=1e-15)


def test_the_sigmoids_slope_is_beta_f_times_one_minus_f():
    f = mg.activation("sigmoid", beta=3)
    assert mg.grad(f)(0.4) == pytest.approx(3 * f(0.4) * (1 - f(0.4)))


def test_each_unit_gets_its_own_function():
    f = mg.activation(["tanh", np.sin, "tanh"])
    np.testing.assert_allclose(f([x, x])[1], [np.tanh(-1.5), 0, np.tanh(0.5)])
    np.testing.assert_allclose(mg.jacobian(f)(x).diagonal(), np.cosh(x) ** -2.0)


def test_an_activation_survives_json_and_pickle():
    f = mg.activation([mg.activation("leaky_relu", slope=0.2), "logsig", np.tanh])
    assert mg.activation(json.loads(json.dumps(f.spec()))) == f == pickle.loads(pickle.dumps(f))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: mg.activation("tahn"), "no activation 'tahn'.*tanh"),
        (lambda: mg.activation("tanh", slope=1), "no constant 'slope'"),
        (lambda: mg.MLP([2, 3, 1], mg.activation(["tanh", "relu"])), "3 units"),
        (lambda: mg.MLP([2, 3, 1], ["tanh", "relu"]), "1 hidden"),
        (lambda: mg.MLP([2, 3, 1], output="softmax"), "always 1"),
    ],
)
def test_an_activation_that_does_not_fit_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("f", [mg.sigmoid, mg.softplus, mg.gelu, mg.softmax, mg.log_softmax])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extreme_inputs_give_finite_results_and_no_warning(f, dtype):
    t = mg.Tensor([-1000, 1000], requires_grad=True, dtype=dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        y = f(t)
        y.sum().backward()
    assert y.dtype == dtype and np.isfinite([y.data, t.grad]).all()


def test_logsumexp_handles_huge_and_impossible_entries():
    value, slope = mg.value_and_grad(mg.logsumexp)(np.array([1000.0, 1000.0]))
    assert value == 1000 + np.log(2) and slope.tolist() == [0.5, 0.5]
    value, slope = mg.value_and_grad(mg.logsumexp)(np.array([-np.inf, 0.0]))
    assert value == 0 and slope.tolist() == [0, 1]
