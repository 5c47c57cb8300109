"""Losses: `loss(output, target)` is one number that says how far the two are apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.engine.mode import is_traced
from minigrad.engine.op import as_array
from minigrad.engine.tensor import Tensor, value_of
from minigrad.nn.data import class_numbers, one_hot
from minigrad.ops import fused
from minigrad.ops.elementwise import as_floats
from minigrad.ops.indexing import checked_index
from minigrad.ops.neural import logits_of


def matched(output: Any, target: Any) -> tuple[Any, Any]:
    """Give the target the output's shape and type. Only axes of length 1 may differ."""
    output, target = as_floats(output), as_array(target)
    if target.shape != output.shape:
        if not target.ndim:
            target = np.broadcast_to(target, output.shape)
        elif [n for n in target.shape if n != 1] == [n for n in output.shape if n != 1]:
            target = target.reshape(output.shape)
        else:
            hint = " Did you mean target.T?" * (target.shape[::-1] == output.shape)
            raise ValueError(
                f"The output has shape {output.shape}, but the target has shape {target.shape}. "
                f"A loss needs one target for each output, and patterns are rows.{hint}"
            )
    return output, target if target.dtype == output.dtype else target.astype(output.dtype)


def _share(count: int) -> float:
    if not count:
        raise ValueError("A mean loss needs at least one pattern.")
    return 1 / count


def sse(output: Any, target: Any) -> Any:
    """Return ½ Σ (target − output)², summed over all outputs and patterns.

    >>> mg.sse([1.0, 2.0], [0.0, 0.0])
    np.float64(2.5)
    """
    return fused.squared_error_op(*matched(output, target), 0.5, None)


def mse(output: Any, target: Any) -> Any:
    """Return the mean of (target − output)² over all outputs and patterns.

    >>> mg.mse([1.0, 3.0], [0.0, 0.0])
    np.float64(5.0)
    """
    output, target = matched(output, target)
    return fused.squared_error_op(output, target, _share(output.size), None)


def mae(output: Any, target: Any) -> Any:
    """Return the mean of |target − output| over all outputs and patterns.

    >>> mg.mae([1.0, -3.0], [0.0, 0.0])
    np.float64(2.0)
    """
    output, target = matched(output, target)
    return fused.absolute_error_op(output, target, _share(output.size), None)


def huber(output: Any, target: Any, delta: float = 1.0) -> Any:
    """Return the mean of a loss that is ½ error² up to `delta`, and grows linearly beyond.

    >>> mg.huber([0.5, 3.0], [0.0, 0.0])
    np.float64(1.3125)
    """
    if not (delta := float(delta)) > 0:
        raise ValueError(f"delta must be above 0, not {delta}.")
    output, target = matched(output, target)
    if delta != 1:
        output, target = output / delta, target / delta
    return fused.huber_op(output, target, delta**2 * _share(output.size), None)


def cross_entropy(output: Any, target: Any, logits: bool = True) -> Any:
    """Return the mean over patterns of −Σ target × log(probability).

    Args:
        output: A row of logits for each pattern. A tensor straight from `softmax` stands for
            the logits that it was made from.
        target: A class number for each pattern, or a row of probabilities.
        logits: `False` if `output` holds probabilities.

    >>> mg.cross_entropy([[1000.0, 0.0]], [1])
    np.float64(1000.0)
    """
    output, target = as_floats(output), as_array(target)
    if output.ndim == 0 or output.shape[-1] < 2:
        raise ValueError(
            f"cross_entropy needs one output for each class, but the output has shape "
            f"{output.shape}. For a single output use binary_cross_entropy."
        )
    n_classes = output.shape[-1]
    patterns = output.size // n_classes
    if target.size == patterns:
        target = one_hot(_classes(target, n_classes).reshape(output.shape[:-1]), n_classes)
    else:
        output, target = matched(output, target)
        _require_probabilities(target, "The targets of cross_entropy")
    scores = logits_of(output, (output.ndim - 1,))
    if scores is None and not logits:
        _require_probabilities(output, "With logits=False, the outputs")
        return _log_likelihood(output, target) * -_share(patterns)
    scores = output if scores is None else scores
    return fused.cross_entropy_op(scores, target, _share(patterns), None)


def binary_cross_entropy(output: Any, target: Any, logits: bool = True) -> Any:
    """Return the mean of −t log(p) − (1 − t) log(1 − p) over all outputs and patterns.

    Args:
        output: Logits. A tensor straight from `sigmoid` stands for those that it was made from.
        target: For each output 0, 1 or a probability.
        logits: `False` if `output` holds probabilities.

    >>> mg.binary_cross_entropy([0.0], [1]).round(4)
    np.float64(0.6931)
    """
    output, target = matched(output, target)
    _require_probabilities(target, "The targets of binary_cross_entropy")
    scores = logits_of(output, None)
    if scores is None and not logits:
        _require_probabilities(output, "With logits=False, the outputs")
        both = _log_likelihood(output, target) + _log_likelihood(1 - output, 1 - target)
        return both * -_share(output.size)
    scores = output if scores is None else scores
    return fused.binary_cross_entropy_op(scores, target, _share(output.size), None)


def _log_likelihood(probabilities: Any, target: Any) -> Any:
    """Return Σ t log p, in which an impossible outcome costs much but not infinitely much."""
    tiny = np.finfo(probabilities.dtype).tiny
    return (target * np.log(probabilities + tiny)).sum()


def _is_traced(x: Any) -> bool:
    return isinstance(x, Tensor) and is_traced(x.node)


def _classes(target: Any, n_classes: int) -> Any:
    if not _is_traced(target):
        return class_numbers(value_of(target), n_classes)
    valid = (target >= 0) & (target == target.astype(np.intp))
    return checked_index(np.where(valid, target, n_classes).astype(np.intp), n_classes)


def _require_probabilities(x: Any, what: str) -> None:
    if not _is_traced(x) and x.size:
        low, high = value_of(x).min(), value_of(x).max()
        if low < -1e-3 or high > 1 + 1e-3:  # Rounding and finite differences may stray a little.
            raise ValueError(
                f"{what} are probabilities from 0 to 1, but these run from {low:g} to {high:g}. "
                "Turn targets of ±1 into (T + 1) / 2."
            )
