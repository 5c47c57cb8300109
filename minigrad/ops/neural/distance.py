"""Squared distances between points, without the cancellation in ‖x‖² − 2 x·c + ‖c‖²."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Op, Tensor
from minigrad.autodiff.transforms.batching import elementwise_batch
from minigrad.ops.elementwise.rules import as_floats
from minigrad.ops.registry import define

_FEW = 1 << 13  # Up to this many differences, taking them all is quicker than a matrix product.
_MANY = 1 << 22  # The most differences that are ever held at once.


def _middle(points: Any) -> Any:
    return points.sum(axis=-2, keepdims=True) / max(points.shape[-2], 1)


def _forward(x: Array, c: Array) -> Array:
    # The compiler passes tensors, and fuses the differences into their sum.
    limit = _MANY if isinstance(x, Tensor) or isinstance(c, Tensor) else _FEW
    if max(x.size * c.shape[-2], c.size * x.shape[-2]) > limit:
        return _by_product(x, c)
    difference = x[..., :, None, :] - c[..., None, :, :]
    return (difference * difference).sum(axis=-1)


@np.errstate(all="ignore")
def _by_product(x: Array, c: Array) -> Array:
    """Expand the square about the middle of `c`, then redo the entries that lost many digits."""
    middle = _middle(c).astype(np.result_type(x, c))
    u, v = x - middle, c - middle
    uu = np.vecdot(u, u)[..., None]
    result = u @ (-2 * v).mT
    result += uu
    result += np.vecdot(v, v)[..., None, :]
    # Digits cancel only where u is close to v, and so ‖u‖² to ‖v‖². A NaN is redone too.
    sound = result > uu * np.finfo(result.dtype).eps ** 0.25
    if sound.all():
        return result
    doubtful = np.flatnonzero(~sound)
    x, c = (np.broadcast_to(each, result.shape[:-2] + each.shape[-2:]) for each in (x, c))
    step = _MANY // x.shape[-1] + 1
    for start in range(0, len(doubtful), step):
        *stack, i, j = np.unravel_index(doubtful[start : start + step], result.shape)
        difference = x[(*stack, i)] - c[(*stack, j)]
        result[(*stack, i, j)] = np.vecdot(difference, difference)
    return result


def _pull(g: Array, x: Array, c: Array) -> Array:
    """Return 2 Σ_j g_ij (x_i − c_j), measured from the middle of `c` so that little cancels."""
    middle = _middle(c)
    return 2 * (g.sum(axis=-1, keepdims=True) * (x - middle) - g @ (c - middle))


def _batch(op: Op, batched: Any, x: Array, c: Array) -> Array:
    if not batched[1] and c.ndim == 2 and x.size:
        return op(x.reshape(-1, x.shape[-1]), c)
    return elementwise_batch(op, batched, x, c)


# From (..., n, d) and (..., k, d) to (..., n, k).
squared_distance_op = define(
    "squared_distance",
    _forward,
    lambda g, out, x, c: _pull(g, x, c),
    lambda g, out, x, c: _pull(g.mT, c, x),
    batch=_batch,
)


def squared_distance(x: Array, centers: Array) -> Array:
    """Return ‖x − c‖² for each row of `x` and each row of `centers`, in shape (n, k).

    Either may be a single point, which then has no axis in the result.

    >>> mg.squared_distance([[1e8, 0], [1e8, 2]], [[1e8 + 1, 0]])
    array([[1.],
           [5.]])
    """
    x, c = as_floats(x), as_floats(centers)
    if not x.ndim or not c.ndim or x.shape[-1] != c.shape[-1]:
        raise ValueError(
            f"Points of shape {x.shape} and centers of shape {c.shape} need the same number of "
            "columns. Both are rows: is one transposed, or a list of numbers that needs [:, None]?"
        )
    if x.ndim > 1 and c.ndim > 1:
        return squared_distance_op(x, c)
    rows = (each if each.ndim > 1 else each.reshape(1, each.size) for each in (x, c))
    result = squared_distance_op(*rows)
    return result.reshape(result.shape[:-2] + x.shape[-2:-1] + c.shape[-2:-1])
