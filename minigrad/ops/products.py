"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.engine.batching import elementwise_batch
from minigrad.engine.op import Op, as_array
from minigrad.ops.registry import define, implements
from minigrad.ops.shapes import reshape_op


def _matmul_batch(op: Op, batched: Any, a: Any, b: Any) -> Any:
    if not batched[1] and b.ndim == 2:  # One large product is faster than a stack of small ones.
        return op(a.reshape(-1, a.shape[-1]), b) if a.size else op(a, b)
    if not batched[0] and a.ndim == 2 and b.shape[-1] == 1 and b.size:
        return op(b.reshape(-1, b.shape[-2]), a.T)
    return elementwise_batch(op, batched, a, b)


# Both arguments have at least two axes.
matmul_op = define(
    "matmul",
    np.matmul,
    lambda g, out, a, b: g @ b.mT,
    lambda g, out, a, b: a.mT @ g,
    kind="bilinear",
    batch=_matmul_batch,
)


@implements(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any) -> Any:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(
            f"Cannot multiply shapes {a.shape} and {b.shape} with @: the columns of the first must "
            "match the rows of the second. Is one of them transposed?"
        )
    if a.ndim > 1 and b.ndim > 1:
        return matmul_op(a, b)
    left = a if a.ndim > 1 else reshape_op(a, (1, a.size))
    right = b if b.ndim > 1 else reshape_op(b, (b.size, 1))
    product = matmul_op(left, right)
    return reshape_op(product, product.shape[:-2] + a.shape[-2:-1] + b.shape[1:][-1:])
