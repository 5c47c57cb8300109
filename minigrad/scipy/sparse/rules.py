"""The two sparse ops, a product and a solve. Each takes the stored values and where they lie."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from minigrad.autodiff import Array, Op, Shape
from minigrad.autodiff.snapshots import shared_snapshot
from minigrad.autodiff.transforms.batching import loop_batch
from minigrad.ops.registry import define

Matrix = Any  # One of SciPy's sparse arrays or matrices, or a `SparseTensor`.
STORED = "csr", "csc", "coo"  # The formats whose `data` is a plain list of the entries.


def _twin(matrix: Matrix, **changes: object) -> Matrix:
    """Copy a SciPy matrix shallowly, without its constructor's checks."""
    twin = object.__new__(type(matrix))
    vars(twin).update(vars(matrix), **changes)
    return twin


class Pattern:
    """Where the stored values of a matrix lie. It never changes, and may name a place twice.

    Args:
        template: A SciPy matrix in one of the `STORED` formats, which nobody else will change.
    """

    def __init__(self, template: Matrix) -> None:
        if template.ndim != 2:
            raise ValueError(
                f"With tensors, a sparse array needs two axes, not the shape {template.shape}. "
                "Write a row as A[[i], :], and a column as A[:, [j]]."
            )
        self.template = _twin(template, data=np.broadcast_to(True, template.data.shape))
        self.shape: Shape = template.shape

    @classmethod
    def of(cls, matrix: Matrix) -> Pattern:
        """Return the pattern that a user's matrix has now."""
        if matrix.format == "coo":
            return cls(_twin(matrix, coords=tuple(map(shared_snapshot, matrix.coords))))
        indices, indptr = shared_snapshot(matrix.indices), shared_snapshot(matrix.indptr)
        return cls(_twin(matrix, indices=indices, indptr=indptr))

    def filled(self, values: Array) -> Matrix:
        """Return SciPy's matrix with these values, to read only."""
        return _twin(self.template, data=np.asarray(values))

    @cached_property
    def T(self) -> Pattern:
        """The pattern of the transpose, with the values in the same order."""
        return Pattern(self.template.T)

    @cached_property
    def coords(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each value."""
        rows, columns = self.template.tocoo(copy=False).coords
        return rows.astype(np.intp), columns.astype(np.intp)


def _outer_entries(u: Array, v: Array, pattern: Pattern) -> Array:
    """Return those entries of u vᵀ that are in the pattern."""
    rows, columns = pattern.coords
    products = u[rows] * v[columns]
    return products if products.ndim == 1 else products.sum(1)


def _columns_batch(op: Op, batched: Sequence[bool], values: Array, x: Array, how: object) -> Array:
    """Where the examples share the matrix, they are further columns of `x`."""
    if batched[0]:
        return loop_batch(op, batched, values, x, how)
    columns = np.moveaxis(x, 0, 1)
    result = op(
        values, columns.reshape(len(columns), len(x) * np.prod(x.shape[2:], dtype=int)), how
    )
    return np.moveaxis(result.reshape(len(result), *columns.shape[1:]), 1, 0)


def _product(values: Array, x: Array, pattern: Pattern) -> np.ndarray:
    # For one row in COO format, SciPy drops the axis.
    return np.reshape(pattern.filled(values) @ np.asarray(x), pattern.shape[:1] + x.shape[1:])


product_op: Op = define(
    "sparse_matmul",
    _product,
    lambda g, out, values, x, pattern: _outer_entries(g, x, pattern),
    lambda g, out, values, x, pattern: product_op(values, g, pattern.T),
    kind="bilinear",
    batch=_columns_batch,
)


class Factorization:
    """The LU factors of one pattern for the latest values, which a trace may replace."""

    def __init__(self, pattern: Pattern, ordering: str | None) -> None:
        self.pattern, self._ordering = pattern, ordering
        self._latest: tuple[np.ndarray, linalg.SuperLU] | None = None

    def of(self, values: np.ndarray) -> linalg.SuperLU:
        """Return the factors for these values."""
        latest = self._latest
        if not (latest and latest[0].dtype == values.dtype and np.array_equal(latest[0], values)):
            # SuperLU's wrapper sorts the entries in place.
            matrix = sparse.csc_array(self.pattern.filled(values).tocsc(copy=True))
            self._latest = latest = values.copy(), linalg.splu(matrix, self._ordering)
        return latest[1]


How = tuple[Factorization, bool]  # With `True`, the transposed system is solved.


def _solve(values: Array, b: Array, how: How) -> np.ndarray:
    dtype = np.result_type(values, b)
    values, b = np.asarray(values, dtype), np.asarray(b, dtype)
    try:
        factors = how[0].of(values)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
        return np.full(b.shape, np.nan, dtype)
    return factors.solve(b, "T" if how[1] else "N")


def _solve_vjp(g: Array, x: Array, values: Array, b: Array, how: How) -> list[Array]:
    factorization, transposed = how
    u = solve_op(values, g, (factorization, not transposed))
    left, right = (x, -u) if transposed else (-u, x)
    return [_outer_entries(left, right, factorization.pattern), u]


# It is variadic so that one solve serves both gradients.
solve_op: Op = define("spsolve", _solve, _solve_vjp, variadic=True, batch=_columns_batch)
