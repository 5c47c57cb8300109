"""Squared distances between points."""

import tracemalloc

import numpy as np
import pytest

import minigrad as mg


def direct(x, c):
    return ((x[..., :, None, :] - c[..., None, :, :]) ** 2).sum(axis=-1)


@pytest.mark.parametrize("n", [3, 300])
def test_points_near_1e8_that_are_1_apart_have_distance_1_and_exact_gradients(n):
    c = 1e8 + np.arange(n)[:, None] * np.array([1e6, 3.0])
    x = mg.Tensor(c + [0, 1], requires_grad=True)
    nearest = mg.squared_distance(x, c) * np.eye(n)
    nearest.sum().backward()
    assert np.array_equal(nearest.data, np.eye(n))
    assert np.array_equal(x.grad, np.tile([0, 2], (n, 1)))


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-10), (np.float32, 1e-4)])
@pytest.mark.parametrize("stack", [(), (2,)])
def test_large_inputs_keep_their_digits_and_exact_zeros(stack, dtype, rtol):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(200, 3)) + 1e4 * rng.integers(2, size=(200, 1))).astype(dtype)
    c = np.broadcast_to(x[:50], (*stack, 50, 3))
    found = mg.squared_distance(x, c)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, direct(x, c), rtol=rtol)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_center_that_is_not_finite_spoils_only_its_own_column(bad):
    x = np.random.default_rng(0).normal(size=(200, 2))
    c = np.vstack([x[:50], [bad, 0]])
    np.testing.assert_allclose(mg.squared_distance(x, c), direct(x, c))


def test_neither_pass_holds_all_the_differences():
    x = mg.Tensor(np.random.default_rng(0).normal(size=(1000, 100)), requires_grad=True)
    tracemalloc.start()
    mg.squared_distance(x, x[:200]).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 200 * 100 * 8 / 10


def test_unsigned_integers_do_not_wrap_around():
    assert mg.squared_distance(np.uint8([0]), np.uint8([200])) == 40_000


def test_points_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="same number of columns"):
        mg.squared_distance(np.ones((2, 3)), np.ones((3, 1)))
