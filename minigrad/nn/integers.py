"""Whether a user's model gets whole-number inputs as integers, or as floats."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad.autodiff import Tensor, constant, toposort, value_of
from minigrad.autodiff.interpreters import interpreting
from minigrad.autodiff.trees import flatten
from minigrad.interruptions import tolerating_errors

Model = Callable[[Tensor], object]
_FIRST_ROWS = 256


def as_model_takes(model: Model, X: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Leave integers as they are, unless the model computes with them otherwise than with floats.

    A lookup needs integers. Arithmetic on them may overflow, truncate or widen float32 to float64.
    """
    if X.dtype.kind in "fc":
        return X
    rows = _telling_rows(X)
    whole = _attempt(model, rows)
    if isinstance(whole, Tensor) and _used_directly(whole, rows, dtype):
        return X
    real = _attempt(model, rows.astype(dtype))
    if real is None or (whole is not None and _same(whole, real)):
        return X
    return X.astype(dtype)


def _telling_rows(X: np.ndarray) -> np.ndarray:
    """Return the first rows, and those with a column's extreme, where an overflow would show."""
    if X.ndim < 2 or len(X) <= _FIRST_ROWS:
        return X
    return X[np.union1d(np.arange(_FIRST_ROWS), [X.argmin(axis=0), X.argmax(axis=0)])]


def _attempt(model: Model, x: np.ndarray) -> object:
    # If neither type suits the model, its real call raises the error again.
    plain = interpreting(grad=True, evaluating=True, traces=())
    with tolerating_errors(), plain, np.errstate(all="ignore"):
        return model(constant(x))
    return None


def _used_directly(output: Tensor, x: np.ndarray, dtype: np.dtype) -> bool:
    """Tell whether the parameters meet only indices and `x` itself, and keep their float type."""
    for node in toposort([output.node]):
        if node.value.dtype != dtype:
            return False
        operands = node.args[: node.op.arrays] if node.op else ()
        for value, source in zip(operands, node.inputs):
            constant = hasattr(value, "dtype") and not (source and source.requires_grad)
            if constant and not (np.may_share_memory(value, x) or np.array_equal(value, x)):
                return False
    return output.requires_grad


def _same(first: object, second: object) -> bool:
    ours, theirs = ([np.asarray(value_of(x)) for x in flatten(y)[0]] for y in (first, second))
    return all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in zip(ours, theirs))
