"""Densities compile and batch, and random draws do neither."""

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.compare import assert_compiles

pytest.importorskip("llvmlite")
stats = pytest.importorskip("minigrad.scipy.stats")

x = np.array([0.2, 0.7])
frozen = stats.gamma(2.5, scale=2)


@pytest.mark.parametrize(
    "density",
    [
        lambda x: stats.norm.logpdf([1, 2], x, x[0]) + stats.norm.logpdf(0.5),
        lambda x: stats.laplace(x, 2).logcdf(0.5) + stats.t(3).logpdf(x),
        lambda x: frozen.logpdf(x) + stats.beta.logpdf(x, 2, 3),
        lambda x: stats.poisson.logpmf([0, 3], x) + stats.bernoulli(x).logpmf([0, 1]),
        lambda x: stats.multivariate_normal.logpdf(np.eye(2), x, np.outer(x, x) + np.eye(2)),
    ],
)
def test_a_density_and_its_gradient_are_native(density, capsys):
    f = mg.value_and_grad(lambda x: density(x).sum())
    assert_compiles(f, [x], [x / 2], [x * [1, -1]])
    mg.jit(f).show(x)
    assert "host" not in capsys.readouterr().out


def test_compiled_code_follows_a_frozen_distributions_parameters():
    mean, scale = np.zeros(2), mg.Tensor(1.0)
    normal = stats.norm(mean, scale)
    fast = mg.jit(lambda x: normal.logpdf(x))
    for _ in range(3):
        np.testing.assert_allclose([fast(x).data, fast(x).data], [normal.logpdf(x).data] * 2)
        mean += 1
        scale += 1


def test_compiled_code_refuses_a_singular_covariance():
    fast = mg.jit(lambda cov: stats.multivariate_normal.logpdf(x, cov=cov))
    fast(np.eye(2)), fast(np.eye(2))
    with pytest.raises(np.linalg.LinAlgError, match="allow_singular"):
        fast(np.ones((2, 2)) + 1e-13 * np.eye(2))


def draws():
    coin, alias = stats.bernoulli(0.5), stats.bernoulli.rvs
    seeded = stats.bernoulli(0.5)
    seeded.random_state = 0

    def late(x):
        for _ in range(1000):  # The compiler stops following a long call if it can.
            pass
        return x + coin.rvs()

    yield "by name", lambda x: x + stats.bernoulli.rvs(0.5)
    yield "frozen inside", lambda x: x + stats.bernoulli(0.5).rvs()
    yield "frozen outside", lambda x: x + coin.rvs()
    yield "late", late
    yield "with its own generator", lambda x: x + seeded.rvs()
    yield "by another name", lambda x: x + alias(0.5)


@pytest.mark.parametrize("name", dict(draws()))
def test_jit_refuses_a_draw(name):
    fast = mg.jit(dict(draws())[name])
    with pytest.warns(mg.compiler.NotCompiledWarning):
        assert len({float(fast(np.array(0.0))) for _ in range(40)}) == 2


@pytest.mark.parametrize("name", dict(draws()))
def test_vmap_draws_for_each_example(name):
    assert len(set(mg.vmap(dict(draws())[name])(np.zeros(40)))) == 2
