"""Linear equations whose unknown is a matrix."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from minigrad.autodiff import Array, Op
from minigrad.autodiff.transforms.batching import elementwise_batch
from minigrad.mirroring import mirrors
from minigrad.ops.linalg.products import adjoint
from minigrad.ops.registry import define
from minigrad.scipy.linalg.matrices import floats, for_each, nan_unless_finite, square


def _sylvester(a: Array, b: Array, q: Array, check: bool) -> np.ndarray:
    solve = linalg.solve_sylvester
    return for_each(solve if check else nan_unless_finite(solve), a, b, q)


def _gradients(g: Array, out: Array, a: Array, b: Array, q: Array, check: bool) -> list[Array]:
    for_q = sylvester_op(a.mT, b.mT, g, False)
    return [-for_q @ out.mT, out.mT @ -for_q, for_q]


# Variadic, so that one solve serves all three gradients.
sylvester_op: Op = define(
    "scipy.solve_sylvester",
    _sylvester,
    _gradients,
    variadic=True,
    batch=elementwise_batch,
    raises=True,
)


@mirrors(linalg.solve_sylvester)
def solve_sylvester(a: Array, b: Array, q: Array) -> Array:
    """Solve a x + x b = q.

    >>> mg.grad(lambda q: solve_sylvester([[1.0]], [[3.0]], q).sum())(np.ones((1, 1)))
    array([[0.25]])
    """
    a, b, q = square(a), square(b), floats(q)
    if q.shape[-2:] != (shape := (a.shape[-1], b.shape[-1])):
        raise ValueError(f"To fit a and b, q needs shape {shape}, not {q.shape}.")
    return sylvester_op(a, b, q, True)


@mirrors(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Array, q: Array) -> Array:
    """Solve a x + x aᴴ = q.

    >>> mg.grad(lambda a: solve_continuous_lyapunov(a, [[1.0]]).sum())(np.ones((1, 1)))
    array([[-0.5]])
    """
    a = square(a)
    return solve_sylvester(a, adjoint(a), square(q))
