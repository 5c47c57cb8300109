"""`scipy.special`, for tensors too.

Its ufuncs are SciPy's own, which hand a tensor to minigrad. The other functions are written here.

>>> from minigrad.scipy import special
>>> mg.grad(special.j0)(1.0).round(4)
np.float64(-0.4401)
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from scipy import special as _original

from minigrad.autodiff import Array, Axis, Op, as_array, may_hold, require, value_of
from minigrad.mirroring import mirrors
from minigrad.ops.elementwise.rules import cast
from minigrad.ops.elementwise.scipy.defining import refused
from minigrad.ops.neural import activations
from minigrad.ops.registry import define
from minigrad.scipy.refusals import names_of

__getattr__, __dir__ = names_of(_original)


def _weighted_exp(b: Array, x: Array) -> Array:
    """Return b exp(x), which is 0 where b is, whatever x."""
    return b * np.exp(np.where(b == 0, 0, x) if may_hold(b == 0) else x)


_weighted_exp_op = define(
    "weighted_exp",
    _weighted_exp,
    lambda g, out, b, x: g * np.exp(x),
    lambda g, out, b, x: g * out,
    kind="elementwise",
)
_polygamma: Op = define(
    "scipy.polygamma_of_orders",
    _original.polygamma,
    refused("the order of scipy.special.polygamma"),
    lambda g, out, n, x: g * _polygamma(n + 1, x),
    kind="elementwise",
)


def _promoted(*arrays: Array) -> list[Array]:
    """Cast to a common floating or complex dtype, to which Python's numbers adapt."""
    given = [x if type(x) in (int, float, complex) else as_array(x).dtype for x in arrays]
    dtype = np.result_type(*given, 1.0)
    return [cast(x, dtype) for x in arrays]


@mirrors(_original.logsumexp)
def logsumexp(
    a: Array, axis: Axis = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Array:
    """Return log(sum(b exp(a))). With `return_sign`, that of the sum's size, and its sign.

    >>> mg.grad(logsumexp)(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    if b is None:
        a = as_array(a)
        if a.dtype.kind == "f" and a.ndim and a.size and not return_sign:
            return activations.logsumexp(a, axis, keepdims)
    a, b = _promoted(a, 1 if b is None else b)
    if a.shape != b.shape or not a.ndim:
        a = np.broadcast_to(a, np.broadcast_shapes(a.shape, b.shape, (1,)))
    counted = np.real(value_of(a))
    if may_hold(absent := value_of(b) == 0):
        counted = np.where(absent, -np.inf, counted)
    top = np.max(counted, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(all="ignore"):
        total = _weighted_exp_op(b, a - top).sum(axis, keepdims=keepdims)
        result = np.log(abs(total) if return_sign else total) + top.reshape(total.shape)
    if not return_sign:
        return result
    return result, np.sign(total) if a.size else np.sign(total) - 1  # As SciPy has it.


@mirrors(_original.softmax)
def softmax(x: Array, axis: Axis = None) -> Array:
    """Return exp(x), scaled to sum to 1 along `axis`: by default over all entries.

    >>> softmax(mg.Tensor([1000.0, 1000.0])).data
    array([0.5, 0.5])
    """
    x = as_array(x)
    return np.exp(log_softmax(x, axis)) if x.dtype.kind == "c" else activations.softmax(x, axis)


@mirrors(_original.log_softmax)
def log_softmax(x: Array, axis: Axis = None) -> Array:
    """Return the logarithm of `softmax`.

    >>> log_softmax(mg.Tensor([1000.0, 0.0])).data
    array([    0., -1000.])
    """
    x = as_array(x)
    if x.dtype.kind != "c":
        return activations.log_softmax(x, axis)
    shifted = x - np.max(value_of(x), axis, keepdims=True)  # This decides the branch, as in SciPy.
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


sinc, softplus = np.sinc, partial(np.logaddexp, 0)


@mirrors(_original.polygamma)
def polygamma(n: Array, x: Array) -> Array:
    """Return the n-th derivative of digamma. It has no derivative by `n`.

    >>> mg.grad(polygamma, 1)(0, 1.0).round(4)
    np.float64(1.6449)
    """
    return _polygamma(as_array(n), as_array(x))


@mirrors(_original.multigammaln)
def multigammaln(a: Array, d: int) -> Array:
    """Return the logarithm of the multivariate gamma function of dimension `d`.

    >>> mg.grad(multigammaln)(2.0, 2).round(4)
    np.float64(0.4593)
    """
    if np.ndim(d) or d != int(d):
        raise ValueError(f"The dimension d of multigammaln must be one whole number, not {d}.")
    a, d = as_array(a), int(d)
    require(~(a <= (d - 1) / 2), f"multigammaln of dimension {d} needs a > {(d - 1) / 2}.")
    halves = np.arange(d, dtype=np.result_type(a.dtype, 1.0)) / 2
    terms = _original.gammaln(a - halves.reshape((d,) + (1,) * a.ndim))
    return terms.sum(0) + np.float64(d * (d - 1) / 4 * math.log(math.pi))
