"""Eigenvalues and eigenvectors of general square matrices, on stacks of them too."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad.autodiff import Array, DType, Function, Op, Tensor, is_traced, value_of
from minigrad.autodiff.singular.selection import masked_vjp
from minigrad.ops.linalg.factors import _diagonal, _gaps, _shared, _turning_rates
from minigrad.ops.linalg.solving import inverse_or_nan, noise
from minigrad.ops.registry import define, implements, stacked_batch

EigResult: Callable[..., tuple[Array, Array]] = type(np.linalg.eig([[1.0]]))


def real_or_complex(name: str, function: Function, gradient: Function) -> Op:
    """Register `op(a, dtype)`, for a function whose result is complex for some real matrices.

    What follows it in a trace holds for one dtype, so the op refuses to give another.
    """

    def forward(a: Array, dtype: DType) -> Array:
        result = function(a)
        if dtype is not None and result.dtype != dtype:
            raise TypeError(
                f"{name} is real for some of these matrices and complex for others, but vmap and "
                "jit need one dtype. Pass a.astype(complex), so that it is always complex."
            )
        return result

    return define(name, forward, gradient, batch=stacked_batch, raises=True)


def with_traced_dtype(op: Op, a: Array) -> Array:
    """Call an op from `real_or_complex`. Under a trace, hold it to the dtype that it gives now."""
    may_change = isinstance(a, Tensor) and a.dtype.kind != "c" and is_traced(a.node)
    return op(a, op.forward(a.node.value, None).dtype if may_change else None)


def _values_above_vectors(a: Array) -> Array:
    w, v = np.linalg.eig(a)
    return np.concatenate([w[..., None, :], v], -2)


def _through_normalization(g: Array, v: Array, a: Array) -> Array:
    """Pull `g` back through the scaling of each vector to length 1, with its largest entry real."""
    along = (g * v).sum(-2, keepdims=True)
    if v.dtype.kind != "c":
        return g - along * v
    plain = value_of(v)
    largest = abs(plain.real).argmax(-2, keepdims=True) == np.arange(v.shape[-1])[:, None]
    pivots = np.where(largest, v.real, 0).sum(-2, keepdims=True)
    # Where two entries are largest, the phase jumps. That gives NaN, unless it does not matter.
    rivals = (abs(plain) >= abs(value_of(pivots)) - 2 * noise(a)).sum(-2, keepdims=True) > 1
    if a.dtype.kind != "c":
        rivals = rivals & (plain.imag != 0).any(-2, keepdims=True)
    matters = abs(value_of(along).imag) > noise(a) ** 0.5 * abs(value_of(g)).sum(-2, keepdims=True)
    rates = along.imag / pivots * np.where(rivals & matters, pivots.dtype.type(np.nan), 1)
    return g - along.real * v.conj() - np.where(largest, 1j * rates, 0)


def _ties(w: Array, inverse: Array, a: Array) -> tuple[Array, Array]:
    """Tell which pairs of eigenvalues are equal, and which eigenvalues lack a vector of their own.

    Rounding moves an eigenvalue in proportion to the length of its row of V⁻¹.
    """
    condition = np.minimum(abs(inverse).max(-1, keepdims=True), noise(a) ** -0.5)
    limit = 2 * noise(a) * abs(w).max(-1, keepdims=True)[..., None] * (condition + condition.mT)
    ties = ~(abs(_gaps(w)) > limit)
    return ties, (ties.sum(-1, keepdims=True) > 1) & (condition > noise(a) ** -0.25)


def _eig_gradient(g: Array, out: Array, a: Array, dtype: DType, used: Array = None) -> Array:
    if not a.size:
        return np.zeros(a.shape, g.dtype)
    w, v = out[..., 0, :], out[..., 1:, :]
    used = np.ones(out.shape[-2:], bool) if used is None else used
    inverse = inverse_or_nan(v)
    ties, defective = _ties(value_of(w), value_of(inverse), a)
    # In a Jordan block an eigenvalue moves as a root of the change, so it has no derivative.
    undefined = np.where(defective.mT & used.any(-2, keepdims=True), out.dtype.type(np.nan), 1)
    rates = _turning_rates(_gaps(w), ties, used[..., 1:, :].any(-2, keepdims=True))
    turning = rates * (v.mT @ _through_normalization(g[..., 1:, :], v, a))
    return inverse.mT @ (turning + _diagonal(_shared(g[..., 0, :], ties) * undefined)) @ v.mT


_eig = masked_vjp(real_or_complex("eig", _values_above_vectors, _eig_gradient))


@implements(np.linalg.eig)
def eig(a: Array) -> tuple[Array, Array]:
    both = with_traced_dtype(_eig, a)
    return EigResult(both[..., 0, :], both[..., 1:, :])


@implements(np.linalg.eigvals)
def eigvals(a: Array) -> Array:
    return with_traced_dtype(_eig, a)[..., 0, :]
