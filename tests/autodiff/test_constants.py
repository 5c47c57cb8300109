"""An entry that is constant passes no NaN on, and a real pole still shows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

special = pytest.importorskip("scipy.special")
PLACES = np.array([0, 1, 2.5])
GAPS, KEPT = PLACES[:, None] - PLACES, np.array([True, False, True])
POINTS = np.array([[0.0, 1], [2, 0.5], [1, 3]])
SQUARES = (POINTS[:, None] - POINTS) ** 2


def matern(r):
    return ((1 + r) * np.exp(-r)).sum()


def normalized(e):
    return e / e.sum()


def pairwise(z):
    return np.sqrt(((z[:, None] - z[None]) ** 2).sum(-1))


SMOOTH = {
    "over a length": lambda x, d: matern(np.sqrt(3 * (d / x[0]) ** 2)),
    "times a rate": lambda x, d: matern((d**2 * x[0] * x[1]) ** 0.5),
    "a length for each axis": lambda x, d: matern(np.sqrt((SQUARES / x[:2] ** 2).sum(-1))),
    "a product": lambda x, d: matern(np.sqrt(SQUARES @ x[:2] ** 2)),
    "scaled points": lambda x, d: matern(pairwise(POINTS / x[:2])),
    "moving points": lambda x, d: pairwise(x[:, None] * POINTS).sum(),
    "a power": lambda x, d: np.exp(-((abs(d) / x[0]) ** (x[1] / 3))).sum(),
    "a triangle": lambda x, d: np.sqrt(np.triu(np.outer(x, x)) * x[0]).sum(),
    "a diagonal": lambda x, d: np.sqrt(np.diag(x) * x[0]).sum(),
    "padding": lambda x, d: np.sqrt(np.pad(x, 1) / x.sum()).sum(),
    "a flat side": lambda x, d: np.sqrt(mg.relu(x - 1) * x[0] + np.maximum(x - 1, 0) / x[1]).sum(),
    "a masked softmax": lambda x, d: special.entr(mg.softmax(np.where(KEPT, x, -np.inf))).sum(),
    "an added mask": lambda x, d: np.sqrt(mg.softmax(x + np.where(d > 0, -np.inf, 0))).sum(),
    "a temperature": lambda x, d: special.entr(
        normalized(np.exp(np.where(KEPT, x, -np.inf) / 2))
    ).sum(),
    "a learned temperature": lambda x, d: mg.softmax(np.where(KEPT, x, -np.inf) / x[1])[0],
    "a learned sharpness": lambda x, d: mg.log_softmax(np.where(KEPT, x, -np.inf) * x[1])[0],
    "a finite mask": lambda x, d: special.entr(mg.softmax(np.where(KEPT, x, -1e9))).sum(),
    "scaled twice": lambda x, d: matern(
        np.sqrt((((POINTS / x[:2])[:, None] - (POINTS / x[:2])[None]) ** 2).sum(-1))
    ),
    "each side scaled": lambda x, d: matern(np.sqrt((d[:, :1] / x[0] - d[:, 0] / x[0]) ** 2)),
    "a hyperbolic distance": lambda x, d: np.arccosh(1.0 + d**2 / x[0]).sum(),
    "over a constant 0": lambda x, d: np.exp(-x / d**2).sum(),
    "a product with 0": lambda x, d: np.sqrt(np.prod(x * d**2, axis=1)).sum() + x @ x,
    "a mask of weights": lambda x, d: special.entr(normalized(np.exp(x) * KEPT)).sum(),
    "through logarithms": lambda x, d: special.entr(
        np.exp(mg.log_softmax(np.where(KEPT, x, -np.inf)))
    ).sum(),
}
x = np.array([0.8, 1.3, 2.1])


def differences(f, x):
    return np.array([(f(x + h) - f(x - h)) / 2e-6 for h in 1e-6 * np.eye(len(x))])


@pytest.mark.parametrize("name", SMOOTH)
@np.errstate(all="ignore")
def test_a_smooth_function_has_its_derivatives_in_every_transform(name):
    def f(x):
        return SMOOTH[name](x, GAPS)

    expected, fast = differences(f, x), mg.jit(mg.grad(SMOOTH[name]))
    (leaf := mg.Tensor(x, requires_grad=True), f(leaf).backward())
    found = [
        leaf.grad,
        mg.grad(f)(x),
        [mg.jvp(f, (x,), (unit,))[1] for unit in np.eye(3)],
        mg.vmap(mg.grad(SMOOTH[name]))(np.stack([x, x]), np.stack([GAPS + 1, GAPS]))[1],
        *[fast(x, d) for d in (GAPS + 1, GAPS, GAPS)][1:],
    ]
    assert_allclose(found, [expected] * len(found), 1e-6, 1e-8)
    assert fast.cache_info().hits
    assert_allclose(mg.hessian(f)(x), differences(mg.grad(f), x), 1e-5, 1e-7)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sqrt((x - 0.8) ** 2).sum(),
        lambda x: np.sqrt((x - 0.8) * (x - 0.8) * KEPT).sum(),
        lambda x: np.sqrt((x - x[0] * 1) * GAPS[1] ** 2 + (x - 0.8) * KEPT).sum(),
        lambda x: np.sqrt(mg.relu(x - 0.8)).sum(),
        lambda x: np.sqrt(np.maximum(x - 0.8, 0)).sum(),
        lambda x: pairwise(np.stack([x, 2 * x - 0.8], 1)[:, :, None][0]).sum(),
        lambda x: special.entr(np.where(KEPT, x - 0.8, 0)).sum(),
    ],
)
@np.errstate(all="ignore")
def test_a_real_pole_shows(f):
    fast = mg.jit(mg.grad(f))
    assert not any(np.isfinite(g[0]) for g in (mg.grad(f)(x), fast(x), fast(x)))


@np.errstate(all="ignore")
def test_the_pole_shows_by_a_variable_that_only_happens_to_be_zero():
    def f(scaled):
        return np.sqrt(scaled).sum()

    length = mg.Tensor(2.0, requires_grad=True)
    scaled = PLACES / length
    assert mg.gradients(f(scaled), [scaled])[0][0] == np.inf
    assert not np.isfinite(mg.grad(lambda a: mg.grad(lambda b: f(a * b))(1.0))(0.0))
