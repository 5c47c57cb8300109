"""The Cholesky, QR, eigenvalue and singular value factorizations, on stacks of matrices.

An op has one result, so the factors travel side by side in one array. A factor that has no
derivative, such as an eigenvector of a repeated eigenvalue, gives NaN if it is `used`.

For complex matrices, the usual formulas map gradient to gradient, while a sweep carries their
conjugates. So each rule applies its formula to the conjugates of the factors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Array,
    Function,
    Op,
    Shape,
    UntrackableError,
    conj,
    is_complex,
    may_hold,
    value_of,
    vjp,
)
from minigrad.autodiff.singular.selection import masked_vjp
from minigrad.engine.graph import SparseGrad
from minigrad.ops.elementwise.parts import real_part
from minigrad.ops.linalg.products import adjoint
from minigrad.ops.linalg.solving import inverse_or_nan, noise
from minigrad.ops.registry import all_batched, define, implements, stacked_batch
from minigrad.ops.shapes.rearranging import eye, kept_if_small

_SMALLEST_HALF = 32
# NumPy does not export these classes.
EighResult: Any = type(np.linalg.eigh([[1.0]]))
QRResult: Any = type(np.linalg.qr([[1.0]]))
SVDResult: Any = type(np.linalg.svd([[1.0]]))


def _factorization(name: str, factorize: Function, gradient: Function) -> Op:
    def forward(a: Array, setting: Any) -> Array:
        if not (stack := a.shape[:-2]) and type(a) is np.ndarray:
            return np.concatenate(factorize(a, setting), None)
        flat = [x.reshape(*stack, math.prod(x.shape[len(stack) :])) for x in factorize(a, setting)]
        return np.concatenate(flat, -1)

    return masked_vjp(define(name, forward, gradient, batch=stacked_batch, raises=True))


def _part(packed: Array, place: tuple[slice, Shape]) -> Array:
    return packed[..., place[0]].reshape(packed.shape[:-1] + place[1])


def _part_gradient(g: Array, out: Array, packed: Array, place: tuple[slice, Shape]) -> SparseGrad:
    return SparseGrad((..., place[0]), g.reshape(*packed.shape[:-1], math.prod(place[1])))


# One op for a slice and a reshape, since on a small matrix each costs as much as LAPACK.
_part_op = define("factor", _part, _part_gradient, kind="linear", selects=True, batch=stacked_batch)


def _unpacked(packed: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    parts, end, take = [], 0, _part if type(packed) is np.ndarray else _part_op
    for shape in shapes:
        parts.append(take(packed, (slice(end, end := end + math.prod(shape)), shape)))
    return parts


def _used(used: Array, out: Array, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    return _all_of(*shapes) if used is None else _unpacked(used, shapes)


@lru_cache(maxsize=64)
def _all_of(*shapes: Shape) -> list[np.ndarray]:
    return [np.broadcast_to(True, shape) for shape in shapes]


def _in_any_column(used: Array) -> Array:
    is_even = type(used) is np.ndarray and used.size and not used.strides[-2]
    return used[..., :1, :] if is_even else used.any(-2, keepdims=True)


@kept_if_small
def _half_tri(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    np.fill_diagonal(weights := np.tri(rows, columns, dtype=dtype), 0.5)
    return weights


def _half_lower(x: Array) -> Array:
    """Keep the lower triangle, with the diagonal halved."""
    return x * _half_tri(*x.shape[-2:], x.dtype)


def _identity(x: Array) -> np.ndarray:
    return eye(x.shape[-1], x.shape[-1], 0, bool)


def _onto_triangle(g: Array, triangle: str) -> Array:
    """Turn a gradient for a Hermitian matrix into one for the triangle that NumPy reads."""
    lower = _half_lower(g + adjoint(g))
    return lower if triangle.upper() == "L" else adjoint(lower)


def _reciprocal(gap: Any, zero: Any, used: Array) -> Array:
    """Return 1 / gap. Where it is `zero`: NaN if the result depends on it, and else 0."""
    if not may_hold(zero):
        return 1 / gap
    return np.where(zero, np.where(used, gap.dtype.type(np.nan), 0), 1 / np.where(zero, 1, gap))


def _resolution(values: Any, a: Array) -> Array:
    """Return the difference below which sorted eigenvalues or singular values count as equal."""
    size = abs(value_of(values))
    ends = size[..., :1] + size[..., -1:] if size.shape[-1] else size.sum(-1, keepdims=True)
    return 2 * noise(a) * ends[..., None]


def _gaps(values: Any) -> Any:
    return values[..., None, :] - values[..., None]


def _shared(g: Array, ties: Any) -> Array:
    """Share `g` equally among values that tie, as `max` does. The result is a row."""
    if not may_hold(ties ^ _identity(ties)):
        return g[..., None, :]
    weights = ties.astype(g.dtype)
    return g[..., None, :] @ weights / weights.sum(-2, keepdims=True)


def _turning_rates(gaps: Any, ties: Any, used: Array) -> Array:
    """Return how fast each vector turns toward each other one: 1 / gap."""
    itself = _identity(gaps)
    if not may_hold(ties ^ itself):
        return ~itself / (gaps + itself)
    return _reciprocal(gaps, ties, (used | used.mT) & ~itself)


def _diagonal(row: Any) -> Any:
    return np.where(_identity(row), row, 0)


def _needed(vectors: Any, used_values: Any, ties: Any, all_of_them: Any = False) -> Any:
    """Select the vectors of the values that are used, so that no others need a derivative later."""
    return np.where(_in_any_column(ties & used_values[..., None]) | all_of_them, vectors, 0)


def _phase_rates(vectors: Array, g: Array) -> Array:
    """Return the derivative by the phase of each column, as a row."""
    return (conj(vectors) * g).imag.sum(-2, keepdims=True)


def _holding_phases(vectors: Array, rates: Array, size: Array, row: int, a: Array) -> Array:
    """Return the gradient that comes from LAPACK's choice of phases, which makes one row real.

    Where that row is 0 the phase jumps. That gives NaN, unless the phase does not matter.
    """
    pivots, found = vectors[..., row, None, :], value_of(rates)
    size, coarse = value_of(size).sum(-2, keepdims=True), noise(a) ** 0.5
    rates = rates - np.where(abs(found) <= noise(a) * size, found, 0)  # Only rounding errors.
    inverse = _reciprocal(conj(pivots), abs(value_of(pivots)) <= coarse, abs(found) > coarse * size)
    n = vectors.shape[-2]
    return np.where(np.arange(n)[:, None] == row % n, -1j * rates * inverse, 0)


def _through_factor(g: Array, factor: Array, inverse: Array = None) -> Array:
    """Return twice the gradient of a Hermitian matrix, given that of its Cholesky factor."""
    inverse = inverse_or_nan(factor) if inverse is None else inverse
    x = adjoint(inverse) @ _half_lower(adjoint(factor) @ g) @ inverse
    return x + adjoint(x)


def _by_halves(g: Array, factor: Array, _: None = None) -> Array:
    """Do `_through_factor` in a fifth of the arithmetic, by skipping the factor's zeros."""
    x = g.astype(np.result_type(g.dtype, factor.dtype), order="C")
    _halves_in_place(x, factor, None)
    return x


def _halves_in_place(x: Array, factor: Array, inverse: Array) -> None:
    """The diagonal blocks of a triangular matrix's `inverse`, if known, invert its own."""
    half = factor.shape[-1] // 2
    if half < _SMALLEST_HALF:
        x[...] = _through_factor(x, factor, inverse)
        return
    top, rest = slice(half), slice(half, None)
    first, below, last = (..., top, top), (..., rest, top), (..., rest, rest)
    _halves_in_place(x[last], factor[last], None if inverse is None else inverse[last])
    inverse = inverse_or_nan(factor[first]) if inverse is None else inverse[first]
    x[below] = side = (x[below] - x[last] @ factor[below]) @ inverse
    x[..., top, rest] = adjoint(side)
    x[first] -= adjoint(side) @ factor[below]
    _halves_in_place(x[first], factor[first], inverse)


def _through_factor_gradients(
    h: Array, out: Array, g: Array, factor: Array, _: None
) -> list[Array]:
    return list(map(conj, vjp(_through_factor, g, factor)[1](conj(h))))


_by_halves_op = define(
    "cholesky_gradient",
    _by_halves,
    _through_factor_gradients,
    variadic=True,
    batch=lambda op, batched, *args: op(*all_batched(batched, args, 2), None),
)


def _cholesky_gradient(g: Array, out: Array, a: Array) -> Array:
    is_small = a.shape[-1] < 2 * _SMALLEST_HALF
    return _half_lower(
        _through_factor(g, conj(out)) if is_small else _by_halves_op(g, conj(out), None)
    )


_cholesky = define(
    "cholesky", np.linalg.cholesky, _cholesky_gradient, batch=stacked_batch, raises=True
)


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    return _cholesky(a.mT).mT if upper else _cholesky(a)


def _eigh_gradient(g: Array, out: Array, a: Array, triangle: str, used: Array = None) -> Array:
    shapes = a.shape[-1:], a.shape[-2:]
    (w, v), (for_w, for_v) = _unpacked(conj(out), shapes), _unpacked(g, shapes)
    w, for_w = real_part(w), real_part(for_w)
    used_w, used_v = _used(used, out, shapes)
    gaps = _gaps(w)
    ties = abs(gaps) <= _resolution(w, a)
    if used is not None:
        v = _needed(v, used_w, ties, used_v.any((-2, -1), keepdims=True))
    if is_complex(a) and a.size:
        row = 0 if triangle.upper() == "L" else -1
        for_v = for_v + _holding_phases(v, _phase_rates(v, for_v), abs(for_v), row, a)
    turning = _turning_rates(gaps, ties, _in_any_column(used_v)) * (adjoint(v) @ for_v)
    return _onto_triangle(v @ (turning + _diagonal(_shared(for_w, ties))) @ adjoint(v), triangle)


_eigh = _factorization("eigh", np.linalg.eigh, _eigh_gradient)


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> Array:
    w, v = _unpacked(_eigh(a, UPLO), (a.shape[-1:], a.shape[-2:]))
    return EighResult(real_part(w), v)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return real_part(_eigh(a, UPLO)[..., : a.shape[-1]])


def _svd_shapes(a: Array, full: bool) -> list[tuple[int, ...]]:
    m, n = a.shape[-2:]
    k = min(m, n)
    return [(m, m if full else k), (k,), (n if full else k, n)]


def _leaving_the_span(u: Any, g: Array, used: Array, s: Any, a: Array) -> Array:
    """Return x such that x vᵀ is the gradient from the turning of the span of u's first columns."""
    k, s = s.shape[-1], s[..., None, :]
    if u.shape[-2] == k:
        return 0
    (u, rest), (g, for_rest) = [(x[..., :k], x[..., k:]) for x in (u, g)]
    gradient, wanted = g - u @ (adjoint(u) @ g), used[..., :k]
    if rest.shape[-1] and k:
        # How the extra columns turn among themselves is up to LAPACK, so that must not matter.
        rest = np.where(used[..., k:].any(-1, keepdims=True), rest, 0)
        turning = adjoint(rest) @ for_rest
        spin, size = turning - adjoint(turning), abs(turning).max((-2, -1), keepdims=True)
        spin = spin * np.where(abs(spin) > noise(a) ** 0.5 * size, s.dtype.type(np.nan), 0)
        gradient = gradient - rest @ (adjoint(for_rest) @ u) + spin.sum((-2, -1), keepdims=True)
        wanted = wanted | used[..., k:].any(-1, keepdims=True)
    return gradient * _reciprocal(s, s <= _resolution(s[..., 0, :], a), wanted)


def _for_singular_values(g: Array, s: Any, ties: Any, limit: Any) -> Array:
    zero = s <= limit[..., 0]  # It is a kink, as for abs.
    return _shared(np.where(zero, 0, g) if may_hold(zero) else g, ties)


def _svd_gradient(g: Array, out: Array, a: Array, full: bool, used: Array = None) -> Array:
    shapes, k = _svd_shapes(a, full), min(a.shape[-2:])
    (u, s, vh), (for_u, for_s, for_vh) = _unpacked(conj(out), shapes), _unpacked(g, shapes)
    s, for_s = real_part(s), real_part(for_s)
    used_u, used_s, used_vh = _used(used, out, shapes)
    used_u, used_v = _in_any_column(used_u), _in_any_column(used_vh.mT)
    v, for_v, limit = adjoint(vh), adjoint(for_vh), _resolution(s, a)
    left = _leaving_the_span(u, for_u, used_u, s, a)
    right = _leaving_the_span(v, for_v, used_v, s, a)
    vectors = used is None or used_u.any(-1, keepdims=True) | used_v.any(-1, keepdims=True)
    if full and a.shape[-1] != a.shape[-2]:
        u, v, for_u, for_v, used_u, used_v = [
            x[..., :k] for x in (u, v, for_u, for_v, used_u, used_v)
        ]
    gaps, sums = _gaps(s), s[..., None, :] + s[..., None]
    ties = abs(gaps) <= limit
    if used is not None:
        u, v = [_needed(x, used_s, ties, vectors) for x in (u, v)]
    if is_complex(a) and k:  # The two vectors of a pair share a phase, which the shorter one fixes.
        rates = _phase_rates(u, for_u) + _phase_rates(v, for_v)
        size = np.concatenate([abs(for_u), abs(for_v)], -2)
        if a.shape[-1] > k:
            for_u = for_u + _holding_phases(u, rates, size, 0, a)
        else:
            for_v = for_v + _holding_phases(v, rates, size, 0, a)
    turn_u, turn_v = [x - adjoint(x) for x in (adjoint(u) @ for_u, adjoint(v) @ for_v)]
    together = (turn_u + turn_v) * _turning_rates(gaps, ties, used_u | used_v)
    # The two vectors of a singular value of zero jump against each other.
    opposed = (turn_u - turn_v) * _reciprocal(sums, sums <= 2 * limit, used_u & used_v.mT)
    inner = (together + opposed) / 2 + _diagonal(_for_singular_values(for_s, s, ties, limit))
    if a.shape[-1] > k:
        return u @ adjoint(v @ adjoint(inner) + right)
    return (u @ inner + left) @ adjoint(v)


_svd = _factorization("svd", np.linalg.svd, _svd_gradient)


def _svdvals_gradient(g: Array, out: Array, a: Array, used: Array = None) -> Array:
    u, _, vh = svd(a, full_matrices=False)
    limit, v = _resolution(out, a), vh.mT
    ties = abs(_gaps(out)) <= limit
    if used is not None:
        u, v = [_needed(x, used, ties) for x in (u, v)]
    return conj((u * _for_singular_values(g, out, ties, limit)) @ v.mT)


svdvals = masked_vjp(
    define("svdvals", np.linalg.svdvals, _svdvals_gradient, batch=stacked_batch, raises=True)
)
implements(np.linalg.svdvals)(svdvals)


@implements(np.linalg.svd)
def svd(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Array:
    if hermitian:
        w, u = eigh(a)
        order = np.argsort(abs(w))[..., ::-1]
        w, u = np.take_along_axis(w, order, -1), np.take_along_axis(u, order[..., None, :], -1)
        if not compute_uv:
            return abs(w)
        return SVDResult(u, abs(w), adjoint(np.where(w[..., None, :] < 0, -u, u)))
    if not compute_uv:
        return svdvals(a)
    u, s, vh = _unpacked(_svd(a, full_matrices), _svd_shapes(a, full_matrices))
    return SVDResult(u, real_part(s), vh)


def _qr_shapes(a: Array, mode: str) -> list[tuple[int, ...]]:
    m, n = a.shape[-2:]
    k = m if mode == "complete" else min(m, n)
    return [(m, k), (k, n)]


def _through_reflections(q: Array, g: Array, used: Array) -> Array:
    """Turn the gradient of the extra columns of a complete Q into one of its first columns, `q`.

    Q - I is a product of k reflections less I, and has rank k: the first k columns fix the others.
    """
    k = q.shape[-1]
    w = q - np.eye(*q.shape[-2:], dtype=q.dtype)
    inverse = inverse_or_nan(np.where(used, w[..., :k, :], np.eye(k, dtype=q.dtype)))
    slope = w[..., k:, :] @ inverse  # The extra columns are those of I, plus w slopeᵀ.
    below = adjoint(g) @ w @ adjoint(inverse)
    return g @ slope + np.concatenate([-adjoint(slope) @ below, below], -2)


def _qr_gradient(g: Array, out: Array, a: Array, mode: str, used: Array = None) -> Array:
    shapes, k = _qr_shapes(a, mode), min(a.shape[-2:])
    (q, r), (for_q, for_r) = _unpacked(conj(out), shapes), _unpacked(g, shapes)
    if q.shape[-1] > k:
        wanted = _used(used, out, shapes)[0][..., k:].any((-2, -1), keepdims=True)
        q, r, for_r = q[..., :k], r[..., :k, :], for_r[..., :k, :]
        for_q = for_q[..., :k] + _through_reflections(q, for_q[..., k:], wanted)
    beyond = []
    if r.shape[-1] > k:  # The first k columns of a decide Q, and the others are only rotated.
        beyond, for_q = [q @ for_r[..., k:]], for_q + conj(a[..., k:]) @ adjoint(for_r[..., k:])
        r, for_r = r[..., :k], for_r[..., :k]
    half = _half_lower(r @ adjoint(for_r) - adjoint(for_q) @ q)
    pivots = abs(value_of(r)).diagonal(0, -2, -1)[..., None, :]
    dependent = pivots <= noise(a) * abs(value_of(r)).sum(-2, keepdims=True)
    inverse = inverse_or_nan(r)
    if may_hold(dependent):
        inverse = inverse * np.where(dependent, r.dtype.type(np.nan), 1)
    gradient = (for_q + q @ (half + adjoint(half))) @ adjoint(inverse)
    return np.concatenate([gradient, *beyond], -1) if beyond else gradient


_qr = _factorization("qr", np.linalg.qr, _qr_gradient)


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Array:
    if mode not in ("reduced", "complete", "r"):
        raise UntrackableError(
            f"np.linalg.qr takes a tensor with mode 'reduced', 'complete' or 'r', not {mode!r}. "
            "If no gradient should flow through it, pass .data."
        )
    q, r = _unpacked(_qr(a, "reduced" if mode == "r" else mode), _qr_shapes(a, mode))
    return r if mode == "r" else QRResult(q, r)
