"""Small matrices are eliminated in machine code, with NumPy's results and NumPy's errors."""

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.compare import assert_compiles, assert_same

rng = np.random.default_rng(0)


def everything(a, b):
    definite = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    factor = np.linalg.cholesky(np.tril(definite) + np.triu(a, 1))
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a), factor


def total(a, b):
    return sum(np.sum(np.tanh(x)) for x in everything(a, b))


@pytest.mark.parametrize(
    ("stack", "rows", "right", "dtype"),
    [
        ((), 1, (1,), float),
        ((), 3, (3,), np.float32),
        ((), 4, (2, 4, 3), float),
        ((5, 2), 2, (2, 1), float),
        ((3,), 7, (7, 9), float),
        ((), 16, (16,), float),
    ],
)
def test_values_and_gradients_are_numpys_with_no_call_to_it(stack, rows, right, dtype, processor):
    a, b = (rng.normal(size=shape).astype(dtype) for shape in ((*stack, rows, rows), right))
    fast = mg.jit(lambda a, b: (everything(a, b), mg.grad(total, (0, 1))(a, b)))
    fast(a, b)
    assert_same(fast(-a, b), fast.__wrapped__(-a, b), 8 if dtype is float else 3)
    assert fast.cache_info().hits == 1 and not fast._latest.entries[0].program.hosts


def test_a_zero_on_the_diagonal_is_swapped_away():
    assert_compiles(lambda a: everything(a, a), [np.eye(5)[[3, 0, 4, 1, 2]]], [np.eye(5)[::-1] * 1])


@pytest.mark.parametrize("f", [np.linalg.inv, np.linalg.cholesky, lambda a: np.linalg.solve(a, a)])
@pytest.mark.parametrize("bad", [np.zeros((3, 3)), np.array([[1.0, 2, 3], [2, 4, 6], [3, 6, 1]])])
def test_one_singular_matrix_in_a_stack_raises(f, bad):
    fast, good = mg.jit(f), np.stack([np.eye(3)] * 2)
    fast(good)
    with pytest.raises(np.linalg.LinAlgError):
        fast(np.stack([good[0], bad]))


@pytest.mark.parametrize(
    "diagonal",
    [
        [1, 0, 2],
        [1, np.nan, 2],
        [np.inf, 1, 1],
        [1e-161, 1e-161, 1e300],
        [1e200, 1e200, 1e-300],
        [1e-200, 1e-200, 1e300],
    ],
)
def test_a_determinant_at_the_edge_is_numpys(diagonal):
    def f(a):
        return np.linalg.det(a), *np.linalg.slogdet(a), mg.grad(np.linalg.det)(a)

    fast, a = mg.jit(f), np.diag(np.array(diagonal, float))
    with np.errstate(all="ignore"):
        fast(np.eye(3))
        for _ in range(2):
            np.testing.assert_allclose(
                np.hstack([*map(np.ravel, fast(a))]), np.hstack([*map(np.ravel, f(a))])
            )
    assert fast.cache_info() == (1, 2)
