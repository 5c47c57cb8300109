"""Linear systems whose matrix has a structure, and the Cholesky factorization."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from minigrad.autodiff import Array, Op
from minigrad.mirroring import mirrors
from minigrad.ops.linalg.products import adjoint
from minigrad.ops.registry import OPS, define
from minigrad.scipy.linalg.matrices import checked, floats, for_each, square

_GENERAL = (None, "gen", "general", "banded")  # SciPy finds a band's width from all the entries.
_HERMITIAN = ("her", "hermitian", "pos", "positive definite")
_TRIANGULAR = ("lower triangular", "upper triangular")


def _batch(op: Op, batched: Sequence[bool], a: Array, b: Array, *settings: object) -> Array:
    """Batch as `np.linalg.solve` does, with one factorization for examples that share `a`."""
    rule = OPS["solve"].batch
    assert rule is not None
    return rule(lambda a, b, _: op(a, b, *settings), batched, a, b, None)


def _solved(op: Op, a: Array, b: Array, *settings: object) -> Array:
    """Call an op that takes columns, for a `b` that may be a vector."""
    b = floats(b)
    columns = b.reshape(b.size, 1) if b.ndim < 2 else b
    if columns.shape[-2] != a.shape[-1]:
        raise ValueError(f"b needs {a.shape[-1]} rows to fit the matrix, but has shape {b.shape}.")
    x = op(a, columns, *settings)
    return x.reshape(x.shape[:-1]) if b.ndim < 2 else x


def _triangle(n: int, lower: bool, diagonal: bool = True) -> np.ndarray:
    mask = np.tri(n, k=0 if diagonal else -1, dtype=bool)
    return mask if lower else mask.T


def _as_read(a: Array, assume_a: str | None, lower: bool) -> Array:
    """Return the matrix that SciPy takes `a` for."""
    n = a.shape[-1]
    if assume_a in _GENERAL:
        return a
    if assume_a in ("sym", "symmetric"):
        return np.where(_triangle(n, lower), a, a.mT)
    if assume_a in _HERMITIAN:
        full = np.where(_triangle(n, lower), a, adjoint(a))
        return np.where(np.eye(n, dtype=bool), a.real, full) if a.dtype.kind == "c" else full
    if assume_a in _TRIANGULAR:
        return np.where(_triangle(n, assume_a == "lower triangular"), a, 0)
    if assume_a in ("diagonal", "tridiagonal"):
        band = np.tri(n, k=int(assume_a == "tridiagonal"), dtype=bool)
        return np.where(band & band.T, a, 0)
    raise ValueError(f"assume_a names a structure such as 'gen', 'sym' or 'pos', not {assume_a!r}.")


def _solve(a: Array, b: Array, options: tuple[str, bool]) -> np.ndarray:
    assume_a, check = options
    return for_each(lambda a, b: linalg.solve(a, b, assume_a=assume_a, check_finite=check), a, b)


def _solve_gradients(
    g: Array, out: Array, a: Array, b: Array, options: tuple[str, bool]
) -> list[Array]:
    for_b = _solve_op(a.mT, g, (options[0], False))
    return [-for_b @ out.mT, for_b]


# Variadic, so that one solve serves both gradients. It takes the matrix written out in full.
_solve_op: Op = define(
    "scipy.solve", _solve, _solve_gradients, variadic=True, batch=_batch, raises=True
)


@mirrors(linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    """Solve a x = b. `assume_a` and `lower` say which entries of `a` are read.

    >>> mg.grad(lambda a: solve(a, [1.0, 1.0], assume_a="pos").sum())(np.eye(2))
    array([[-1., -2.],
           [ 0., -1.]])
    """
    a = square(a)
    if assume_a in _TRIANGULAR:
        lower = assume_a == "lower triangular"
        return solve_triangular(a, b, int(transposed), lower, check_finite=check_finite)
    a = _as_read(a, assume_a, lower)
    return _solved(_solve_op, a.mT if transposed else a, b, (assume_a or "gen", check_finite))


@mirrors(linalg.inv)
def inv(
    a: Array,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Array:
    """Invert a matrix, of which the same entries are read as by `solve`.

    >>> mg.grad(lambda a: inv(a).sum())(np.array([[2.0]]))
    array([[-0.25]])
    """
    a = _as_read(checked(square(a), check_finite), assume_a, lower)
    if assume_a in ("pos", "positive definite"):  # Any other matrix is an error.
        return solve(a, np.eye(a.shape[-1], dtype=a.dtype), assume_a="pos", check_finite=False)
    return np.linalg.inv(a)


def _substitute(a: Array, b: Array, lower: bool, unit: bool, check: bool) -> np.ndarray:
    return for_each(
        lambda a, b: linalg.solve_triangular(a, b, 0, lower, unit, check_finite=check), a, b
    )


def _for_right_side(
    g: Array, out: Array, a: Array, b: Array, lower: bool, unit: bool, check: bool
) -> Array:
    return _substitute_op(a.mT, g, not lower, unit, False)


def _for_triangle(
    g: Array, out: Array, a: Array, b: Array, lower: bool, unit: bool, check: bool
) -> Array:
    for_b = -_for_right_side(g, out, a, b, lower, unit, check)
    whole = for_b * out.mT if out.shape[-1] == 1 else for_b @ out.mT
    return np.tril(whole, -unit) if lower else np.triu(whole, +unit)


_substitute_op: Op = define(
    "scipy.solve_triangular", _substitute, _for_triangle, _for_right_side, batch=_batch, raises=True
)


@mirrors(linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a x = b for a triangular `a`, or with `trans` for its transpose or its adjoint.

    >>> mg.grad(lambda a: solve_triangular(a, [1.0, 2.0]).sum())(np.eye(2))
    array([[-1., -2.],
           [ 0., -2.]])
    """
    a = square(a)
    if trans in (1, "T", 2, "C"):
        a, lower = a.mT if trans in (1, "T") else adjoint(a), not lower
    elif trans not in (0, "N"):
        raise ValueError(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    return _solved(_substitute_op, a, b, bool(lower), bool(unit_diagonal), check_finite)


@mirrors(linalg.cholesky)
def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """Return the Cholesky factor, from the same triangle of `a`: by default the upper one.

    >>> mg.grad(lambda a: cholesky(a).sum())(np.eye(2))
    array([[0.5, 1. ],
           [0. , 0.5]])
    """
    return np.linalg.cholesky(checked(square(a), check_finite), upper=not lower)


# Up to SciPy 1.17 the unused triangle is that of `a`. Later it is zero.
_KEEPS_THE_REST = bool(linalg.cho_factor(np.eye(2) + 1)[0][1, 0])


@mirrors(linalg.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """Return what `cho_solve` takes: a matrix with the factor in one triangle, and `lower`.

    >>> cho_factor(mg.Tensor([[4.0]]))[0].data
    array([[2.]])
    """
    a = square(a)
    factor = cholesky(a, lower, check_finite=check_finite)
    return np.where(_triangle(a.shape[-1], lower), factor, a) if _KEEPS_THE_REST else factor, lower


@mirrors(linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Array, bool], b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve a x = b, given the Cholesky factor of `a`.

    >>> mg.grad(lambda a: cho_solve(cho_factor(a), [1.0]).sum())(np.array([[4.0]]))
    array([[-0.0625]])
    """
    c, lower = c_and_lower
    c, b = square(c), floats(b)
    flags = np.unique(lower)  # For a stack, SciPy's `cho_factor` gives one for each matrix.
    if len(flags) != 1:
        raise ValueError("The factors in a stack must be all lower or all upper.")
    left, right = (c, adjoint(c)) if flags[0] else (adjoint(c), c)
    y = _solved(_substitute_op, left, b[:, None] if b.ndim == 1 else b, True, False, check_finite)
    x = _substitute_op(right, y, False, False, False)
    return x.reshape(x.shape[:-1]) if b.ndim == 1 else x


def _solve_banded(ab: Array, b: Array, options: tuple[int, int, bool]) -> np.ndarray:
    if ab.shape[-1] == 1:  # For one unknown, SciPy 1.14 takes the second row for the diagonal.
        ab, options = ab[..., [options[1]] * 3, :], (1, 1, options[2])
    return for_each(
        lambda ab, b: linalg.solve_banded(options[:2], ab, b, check_finite=options[2]), ab, b
    )


def _between_zeros(x: Array, before: int, after: int) -> Array:
    zeros = [np.zeros((*x.shape[:-1], n), x.dtype) for n in (before, after)]
    return np.concatenate([zeros[0], x, zeros[1]], -1)


def _banded_gradients(
    g: Array, out: Array, ab: Array, b: Array, options: tuple[int, int, bool]
) -> list[Array]:
    # The entry a[i, j] is ab[above + i - j, j].
    (below, above, _), n, rows = options, ab.shape[-1], range(ab.shape[-2])
    padded = _between_zeros(ab, below, above)
    transpose = np.stack([padded[..., -1 - r, r : r + n] for r in rows], -2)
    for_b = _solve_banded_op(transpose, g, (above, below, False))
    padded, x = _between_zeros(-for_b.mT, above, below), out.mT
    return [np.stack([(padded[..., r : r + n] * x).sum(-2) for r in rows], -2), for_b]


_solve_banded_op: Op = define(
    "scipy.solve_banded", _solve_banded, _banded_gradients, variadic=True, batch=_batch, raises=True
)


@mirrors(linalg.solve_banded)
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Array,
    b: Array,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a x = b, where the rows of `ab` are the diagonals of `a`. Nothing is made dense.

    >>> mg.grad(lambda ab: solve_banded((0, 0), ab, [1.0, 1.0]).sum())(np.array([[1.0, 2.0]]))
    array([[-1.  , -0.25]])
    """
    (below, above), ab = map(int, l_and_u), floats(ab)
    if ab.ndim < 2 or ab.shape[-2] != below + above + 1:
        raise ValueError(f"ab needs {below + above + 1} rows of diagonals, not shape {ab.shape}.")
    return _solved(_solve_banded_op, ab, b, (below, above, check_finite))
