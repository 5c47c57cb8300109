"""`scipy.sparse.linalg`, with a differentiable `spsolve`."""

from __future__ import annotations

import numpy as np
from scipy.sparse import linalg as _linalg

from minigrad.autodiff import Array, as_array
from minigrad.scipy.refusals import names_of
from minigrad.scipy.sparse.building import needs_rule
from minigrad.scipy.sparse.rules import Factorization, Matrix, solve_op
from minigrad.scipy.sparse.tensor import SparseTensor, issparse

__all__ = _linalg.__all__
__getattr__, __dir__ = names_of(_linalg)


def spsolve(A: Matrix, b: Array, permc_spec: str | None = None, use_umfpack: bool = True) -> Array:
    """Solve `A @ x = b`. The backward pass uses the same factors, which are always SuperLU's.

    >>> from minigrad.scipy import sparse
    >>> mg.grad(lambda d: spsolve(sparse.diags_array(d), np.ones(2)).sum())(np.array([1.0, 2.0]))
    array([-1.  , -0.25])
    """
    if not needs_rule(A, b):
        return _linalg.spsolve(A, b, permc_spec, use_umfpack)
    if issparse(b) and b.shape[1:] not in ((), (1,)):
        raise TypeError("With tensors, spsolve takes a dense b. Pass b.toarray().")
    A, b = SparseTensor.of(A), b.toarray() if issparse(b) else as_array(b)
    if b.ndim not in (1, 2) or A.shape != (len(b), len(b)):
        raise ValueError(
            f"spsolve needs a square matrix with as many rows as b, not {A.shape} and {b.shape}."
        )
    dtype = np.result_type(A.dtype, b.dtype, np.float32)
    b = b[:, 0] if b.shape[1:] == (1,) else b  # As in SciPy.
    b = b if b.dtype == dtype else b.astype(dtype)
    return solve_op(A.values, b, (Factorization(A.pattern, permc_spec), False))
