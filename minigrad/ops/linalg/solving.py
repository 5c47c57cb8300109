"""Inverses, determinants, linear systems and least squares, on stacks of matrices too."""

from __future__ import annotations

import math
import warnings
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from minigrad.autodiff import Array, Axis, Op, as_array, concrete, conj, is_complex, value_of
from minigrad.autodiff.singular.selection import masked_vjp
from minigrad.autodiff.transforms.batching import elementwise_batch, holds
from minigrad.ops.elementwise.parts import real_part, squared_size
from minigrad.ops.elementwise.rules import as_real, in_double
from minigrad.ops.linalg.products import adjoint, matmul_op
from minigrad.ops.registry import define, implements, stacked_batch

SlogdetResult = type(np.linalg.slogdet([[1.0]]))
_SMALLEST_BLOCK = 24  # Below this, the calls cost more than the arithmetic that they save.


def noise(a: Array) -> float:
    """Return the relative size of the rounding errors in a factorization of `a`."""
    return max(a.shape[-2:]) * _eps(a.dtype)


@cache
def _eps(dtype: np.dtype) -> float:
    return float(np.finfo(np.result_type(dtype, 1.0)).eps)


def _inverse_by_blocks(a: Array) -> Array:
    """Invert a matrix. For a large triangular one, such as a factor, products do most of it."""
    half = a.shape[-1] // 2
    if half < _SMALLEST_BLOCK or (a[..., :half, half:].any() and a[..., half:, :half].any()):
        return np.linalg.inv(a)
    if a[..., :half, half:].any():
        return _inverse_by_blocks(a.mT).mT
    first, last = map(_inverse_by_blocks, (a[..., :half, :half], a[..., half:, half:]))
    inverse = np.zeros_like(first, shape=a.shape)
    inverse[..., :half, :half], inverse[..., half:, half:] = first, last
    inverse[..., half:, :half] = last @ -(a[..., half:, :half] @ first)
    return inverse


def _inverse_or_nan(a: Array) -> Array:
    try:
        return _inverse_by_blocks(a)
    except LinAlgError:
        singular = (np.linalg.slogdet(a).sign == 0)[..., None, None]
        return np.where(
            singular,
            np.nan,
            np.linalg.inv(np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)),
        )


def _inverse_gradient(g: Array, out: Array, a: Array) -> Array:
    return out.mT @ -g @ out.mT


inv = implements(np.linalg.inv)(
    define("inv", np.linalg.inv, _inverse_gradient, batch=stacked_batch, raises=True)
)
# For derivatives, where one singular matrix in a stack must not stop the others.
inverse_or_nan = define("inverse_or_nan", _inverse_or_nan, _inverse_gradient, batch=stacked_batch)


def _solve_gradients(g: Array, out: Array, a: Array, b: Array, _: None) -> list[Any]:
    for_b = _solve(a.mT, g, None)
    return [matmul_op(-for_b, out.mT), for_b]


def _solve_batch(op: Op, batched: Any, a: Array, b: Array, _: None) -> Array:
    if batched[0] or a.ndim > 2 or b.ndim > 3 or not b.size:
        return elementwise_batch(op, batched, a, b, None)
    size, rows, columns = b.shape  # The examples side by side share one factorization.
    x = op(a, b.transpose(1, 0, 2).reshape(rows, -1), None)
    return x.reshape(rows, size, columns).transpose(1, 0, 2)


# Variadic, so that one solve serves both gradients.
_solve: Op = define(
    "solve",
    lambda a, b, _: np.linalg.solve(a, b),
    _solve_gradients,
    variadic=True,
    batch=_solve_batch,
    raises=True,
)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if b.ndim != 1:
        return _solve(a, b, None)
    x = _solve(a, b.reshape(len(b), 1), None)
    return x.reshape(x.shape[:-1])


def _products_without_each(x: Array) -> Array:
    """Multiply all the other entries along the last axis, with no division."""
    before, after = (
        np.cumulative_prod(y, axis=-1, include_initial=True)[..., :-1] for y in (x, x[..., ::-1])
    )
    return before * after[..., ::-1]


def _oriented_svd(a: Array) -> tuple[Any, Any, Any, Any]:
    """Return conj(u), s, conj(vh) and det(u vh). A matrix that is not finite gets NaN."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    sign = np.where(finite, np.sign(np.linalg.det(u @ vh))[..., None, None], np.nan)
    return conj(u), s, conj(vh), sign


def _cofactors(a: Array) -> Array:
    """Return det(a) a⁻ᵀ, which stays finite where `a` is singular."""
    det = np.linalg.det(a)[..., None, None]
    if det.all() and np.isfinite(result := det * np.linalg.inv(a).mT).all():
        return result
    u, s, vh, sign = _oriented_svd(a)
    return sign * (u * _products_without_each(s)[..., None, :]) @ vh


def _cofactors_along(a: Array, step: Any) -> Array:
    """Return the derivative of the cofactors along `step`: the Hessian of det times `step`."""
    u, s, vh, sign = _oriented_svd(a)
    diagonal = np.eye(a.shape[-1], dtype=bool)
    # The product of all singular values but the ith and the jth.
    minors = np.where(diagonal, 0, _products_without_each(np.where(diagonal, 1, s[..., None, :])))
    step = u.mT @ step @ vh.mT
    change = np.where(diagonal, minors @ step.diagonal(0, -2, -1)[..., None], -minors * step.mT)
    return sign * u @ change @ vh


def _third_derivative_of_det(g: Array, out: Array, a: Array, step: Any) -> Array:
    # This formula cancels to nothing but rounding errors near a singular matrix.
    sizes = np.linalg.svdvals(value_of(a))[..., None]
    singular = sizes[..., -1:, :] <= noise(a) ** 0.5 * sizes[..., :1, :]
    scale = np.where(singular, np.nan, np.linalg.det(a)[..., None, None])
    y = inverse_or_nan(a).mT
    p, q = y @ g.mT @ y, y @ step.mT @ y
    yg, ys, ps = [(m * n).sum((-2, -1), keepdims=True) for m, n in ((y, g), (y, step), (p, step))]
    return scale * ((yg * ys - ps) * y - ys * p - yg * q + (p @ step.mT + q @ g.mT) @ y)


_cofactors_along_op: Op = define(
    "cofactors_along",
    _cofactors_along,
    _third_derivative_of_det,
    lambda g, out, a, step: _cofactors_along_op(a, g),
    batch=elementwise_batch,
)
_cofactors_op = define(
    "cofactors", _cofactors, lambda g, out, a: _cofactors_along_op(a, g), batch=stacked_batch
)
implements(np.linalg.det)(
    define(
        "det",
        np.linalg.det,
        lambda g, out, a: g[..., None, None] * _cofactors_op(a),
        batch=stacked_batch,
    )
)


def _slogdet_gradient(g: Array, out: Array, a: Array, used: Array = None) -> Array:
    factor = g[..., 1:, None]
    if is_complex(a):  # The sign is exp(i Im log det), and the logarithm is Re log det.
        factor = factor.real + 1j * (g * out)[..., :1, None].imag
    gradient = factor * inverse_or_nan(a).mT
    return gradient if used is None else np.where(used.any(-1)[..., None, None], gradient, 0)


_slogdet = masked_vjp(
    define(
        "slogdet",
        lambda a: np.stack(np.linalg.slogdet(a), -1),
        _slogdet_gradient,
        batch=stacked_batch,
    )
)


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> Array:
    both = _slogdet(a)
    if is_complex(a):
        return SlogdetResult(both[..., 0], real_part(both[..., 1]))
    return SlogdetResult(value_of(both)[..., 0].copy()[()], both[..., 1])


@implements(np.linalg.matrix_power, view=True)
def matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power needs square matrices, not shape {a.shape}.")
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power needs an integer exponent, not {n!r}.")
    if n == 0:
        return np.where(True, np.eye(a.shape[-1], dtype=a.dtype), a)  # Its gradient is zero.
    result = base = inv(a) if n < 0 else a
    for bit in bin(abs(int(n)))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.tensorinv)
def tensorinv(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive ind, not {ind}.")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: Array, axes: Axis = None) -> Array:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(b.size, math.prod(shape)), b.ravel()).reshape(shape)


def _gradient_from_the_cut(g: Array, a: Array, rcond: Any) -> Array:
    """Return what the usual formula misses when the singular values that were cut are not zero."""
    sizes = np.linalg.svdvals(value_of(a))[..., None, :]
    kept = sizes > np.asarray(rcond, sizes.dtype)[..., None, None] * sizes[..., :1]
    across = kept ^ kept.mT
    u, s, vh = np.linalg.svd(np.where(across.any((-2, -1), keepdims=True), a, value_of(a)), False)
    row, column = s[..., None], s[..., None, :]
    large = np.where(across, np.where(kept, column, row), 1)
    small = np.where(across, np.where(kept, row, column), 0)
    turned = vh @ g @ u
    return (
        u
        @ (small * (large * turned + small * adjoint(turned)) / (large**2 * (large**2 - small**2)))
        @ vh
    )


def _pinv_gradient(g: Array, out: Array, a: Array, rcond: Any) -> Array:
    # Golub and Pereyra's formula, multiplied out so that no product is larger than `a`.
    if a.shape[-2] < a.shape[-1]:
        return _pinv_gradient(g.mT, out.mT, a.mT, rcond).mT
    out, a = conj(out), conj(a)  # As for the factorizations.
    back = adjoint(out)
    mirrored = adjoint(inner := g @ back)
    left = (adjoint(g) - a @ mirrored) @ (out @ back)
    right = back @ (mirrored - mirrored @ (out @ a) - inner)
    only_noise_is_cut = not a.size or np.max(rcond) <= 10 * noise(a)
    return left + right if only_noise_is_cut else left + right + _gradient_from_the_cut(g, a, rcond)


_pinv = define("pinv", np.linalg.pinv, _pinv_gradient, batch=stacked_batch, raises=True)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
    a = as_array(a)
    if rcond is not None and rtol is not ...:
        raise ValueError("Pass rcond or rtol to np.linalg.pinv, not both.")
    if rcond is None:
        rcond = 1e-15 if rtol is ... else noise(a) if rtol is None else rtol
    if hermitian and a.size:  # Only the lower triangle is read.
        if a.shape[-2:] != a.shape[-1:] * 2:
            raise np.linalg.LinAlgError(f"A hermitian matrix is square, but this is {a.shape}.")
        a = np.where(np.tri(a.shape[-1], dtype=bool), a, adjoint(a))
        a = (a + adjoint(a)) / 2 if is_complex(a) else a  # Its diagonal counts as real.
    return _pinv(a, concrete(rcond, "A cutoff for singular values"))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("Pass tol or rtol to np.linalg.matrix_rank, not both.")
    a = value_of(as_array(A))
    if a.ndim < 2:
        return (a != 0).any().astype(int)
    s = np.linalg.svd(a, compute_uv=False, hermitian=hermitian)
    limit = value_of(as_array(tol if tol is not None else noise(a) if rtol is None else rtol))
    return (s > limit[..., None] * (s[..., :1] if tol is None else 1)).sum(-1)


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"lstsq needs a matrix, and a vector or matrix with as many rows, not shapes {a.shape} "
            f"and {b.shape}."
        )
    dtype = np.float32 if {a.dtype.char, b.dtype.char} <= {"f", "F"} else np.float64
    a, b = in_double(a), in_double(b)  # As NumPy does.
    rcond = noise(a) if rcond is None else rcond if 0 < rcond < 1 else np.finfo(float).eps / 2
    x, s = _pinv(a, rcond) @ b, np.linalg.svdvals(a)
    rank = (value_of(s) > rcond * value_of(s)[:1]).sum().astype(np.int32)
    if len(a) > a.shape[1] and holds(rank == a.shape[1]):
        residuals = squared_size(b - a @ x).sum(0).reshape(-1)
    else:
        residuals = s[:0]
    x = x.astype(np.result_type(dtype, 1j) if is_complex(x) else dtype)
    return x, residuals.astype(dtype), rank, s.astype(dtype)


@implements(np.polyfit)
def polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Array = None,
    cov: Any = False,
) -> Any:
    x, y, order = as_array(x) + 0.0, as_array(y) + 0.0, int(deg) + 1
    if deg < 0:
        raise ValueError(f"polyfit needs a degree of 0 or more, not {deg}.")
    if not x.size or y.shape[:1] != x.shape or (w is not None and np.shape(w) != x.shape):
        raise TypeError("polyfit needs a vector x, and one row of y (and one weight) for each x.")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = np.vander(x, order)
    if w is not None:
        w = as_array(w) if is_complex(x) and is_complex(y) else as_real(w)
        powers, y = powers * w[:, None], (y.T * w).astype(y.dtype).T
    # Columns of equal length are better conditioned. NumPy takes no conjugate here.
    scale = np.sqrt((powers**2).sum(0)) if is_complex(x) else np.linalg.norm(powers, axis=0)
    powers = (powers / scale).astype(powers.dtype)
    scaled, residuals, rank, s = lstsq(powers, y, rcond)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, s, rcond
    if not holds(rank == order):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= order:
        raise ValueError("To scale the covariance, polyfit needs more points than coefficients.")
    covariance = np.linalg.inv(powers.T @ powers) / np.outer(scale, scale)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return coefficients, (covariance if y.ndim == 1 else covariance[..., None]) * variance
