"""Losses: `loss(output, target)` is one number that says how far the two are apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Axis, Op, Tensor, as_array, is_traced, require, value_of
from minigrad.data import alike, class_numbers, one_hot
from minigrad.ops.elementwise.parts import imag_op, real_op
from minigrad.ops.elementwise.rules import as_floats, as_inexact, as_real
from minigrad.ops.logits import Axes, Origin, logits_of, mark_bypassed, origin_of
from minigrad.ops.neural import fused
from minigrad.ops.shapes.indexing import checked_index

_SLACK = 1e-3  # Rounding and finite differences may carry a probability this far out.

ENTROPIES = ("cross_entropy", "binary_cross_entropy")


def matched(output: Array, target: Array) -> tuple[Any, Any]:
    """Give the target the output's shape and type. Only axes of length 1 may differ.

    If either is complex, both become so.
    """
    output, target = as_inexact(output), as_array(target)
    if target.shape != output.shape:
        if not target.ndim:
            target = np.broadcast_to(target, output.shape)
        elif alike(target.shape, output.shape):
            target = target.reshape(output.shape)
        else:
            hint = " Did you mean target.T?" * (target.shape[::-1] == output.shape)
            raise ValueError(
                f"The output has shape {output.shape}, but the target has shape {target.shape}. "
                f"A loss needs one target for each output, and patterns are rows.{hint}"
            )
    if target.dtype == output.dtype:
        return output, target
    if target.dtype.kind == "c" and output.dtype.kind != "c":
        output = output + 0j
    return output, target.astype(output.dtype)


def squared_error(z: Array, t: Array, w: Array, axes: Axis) -> Array:
    """Do `fused.squared_error_op`, with |z − t|² for complex numbers."""
    op = fused.squared_error_op
    if z.dtype.kind != "c" and t.dtype.kind != "c":
        return op(z, t, w, axes)
    return op(real_op(z), real_op(t), w, axes) + op(imag_op(z), imag_op(t), w, axes)


def _share(count: int) -> float:
    if not count:
        raise ValueError("A mean loss needs at least one pattern.")
    return 1 / count


def sse(output: Array, target: Array) -> Array:
    """Return ½ Σ |target − output|², summed over all outputs and patterns.

    >>> mg.sse([1.0, 2.0], [0.0, 0.0])
    np.float64(2.5)
    """
    return squared_error(*matched(output, target), 0.5, None)


def mse(output: Array, target: Array) -> Array:
    """Return the mean of |target − output|² over all outputs and patterns.

    >>> mg.mse([1.0, 3.0], [0.0, 0.0])
    np.float64(5.0)
    """
    output, target = matched(output, target)
    return squared_error(output, target, _share(output.size), None)


def mae(output: Array, target: Array) -> Array:
    """Return the mean of |target − output| over all outputs and patterns.

    >>> mg.mae([1.0, -3.0], [0.0, 0.0])
    np.float64(2.0)
    """
    output, target = matched(output, target)
    return fused.absolute_error_op(output, target, _share(output.size), None)


def huber(output: Array, target: Array, delta: float = 1.0) -> Array:
    """Return the mean of a loss that is ½ error² up to `delta`, and grows linearly beyond.

    >>> mg.huber([0.5, 3.0], [0.0, 0.0])
    np.float64(1.3125)
    """
    if not (delta := float(delta)) > 0:
        raise ValueError(f"delta must be above 0, not {delta}.")
    output, target = matched(as_real(output), as_real(target))
    if delta != 1:
        output, target = output / delta, target / delta
    return fused.huber_op(output, target, delta**2 * _share(output.size), None)


def cross_entropy(output: Array, target: Array, logits: bool | None = None) -> Array:
    """Return the mean over patterns of −Σ target × log(probability).

    Args:
        output: A row of logits for each pattern. A tensor from `softmax` stands for the logits
            that it was made from, also after it was reshaped, indexed, joined or detached.
        target: A class number for each pattern, or a row of probabilities.
        logits: Whether any other `output` holds logits or probabilities. If that is left out and
            they may be probabilities, an error asks for it.

    >>> mg.cross_entropy([[1000.0, 0.0]], [1])
    np.float64(1000.0)
    """
    output, target = as_floats(output), as_real(target)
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
    axes = (output.ndim - 1,)
    return _entropy(fused.cross_entropy_op, output, target, _share(patterns), axes, logits)


def binary_cross_entropy(output: Array, target: Array, logits: bool | None = None) -> Array:
    """Return the mean of −t log(p) − (1 − t) log(1 − p) over all outputs and patterns.

    Args:
        output: Logits. A tensor from `sigmoid` stands for those that it was made from.
        target: For each output 0, 1 or a probability.
        logits: As for `cross_entropy`.

    >>> mg.binary_cross_entropy([0.0], [1]).round(4)
    np.float64(0.6931)
    """
    output, target = matched(as_real(output), as_real(target))
    _require_probabilities(target, "The targets of binary_cross_entropy")
    share = _share(output.size)
    return _entropy(fused.binary_cross_entropy_op, output, target, share, None, logits)


def _entropy(op: Op, output: Array, target: Array, share: float, axes: Axes, logits: Any) -> Array:
    """Finish a cross-entropy: over classes along `axes`, or for `None` a binary one."""
    if (scores := logits_of(output, axes)) is not None:
        loss = op(scores, target, share, None)
        if output.requires_grad:
            mark_bypassed(output, loss)
        return loss
    if logits is None:
        require_logits(output, axes, "Say which they are, with logits=True or logits=False.")
    elif not logits:
        _require_probabilities(output, "With logits=False, the outputs")
        total = _log_likelihood(output, target)
        return (total if axes else total + _log_likelihood(1 - output, 1 - target)) * -share
    return op(output, target, share, None)


def require_logits(output: Array, axes: Axes, advice: str) -> None:
    """Refuse an output that may hold probabilities, judging by its origin and by its values."""
    if (origin := origin_of(output)) in (Origin.SCORES, Origin.TANH):
        return
    values = value_of(output)
    unlike = ~((values >= 0) & (values <= 1 + _SLACK))
    if origin is Origin.DATA and axes:
        unlike = unlike | (np.abs(values.sum(axis=axes, keepdims=True) - 1) > 20 * _SLACK)
    elif origin is Origin.DATA:  # Weights of zero give logits of zero.
        unlike = unlike | np.all(values == 0)
    message = "These outputs look like probabilities, which would be squashed twice as logits."
    require(unlike, f"{message} {advice}", where=np.any)


def _log_likelihood(probabilities: Any, target: Array) -> Array:
    """Return Σ t log p, in which an impossible outcome costs much but not infinitely much."""
    tiny = np.finfo(probabilities.dtype).tiny
    return (target * np.log(probabilities + tiny)).sum()


def _is_traced(x: Array) -> bool:
    return isinstance(x, Tensor) and is_traced(x.node)


def _classes(target: Array, n_classes: int) -> Array:
    if not _is_traced(target):
        return class_numbers(value_of(target), n_classes)
    valid = (target >= 0) & (target == target.astype(np.intp))
    return checked_index(np.where(valid, target, n_classes).astype(np.intp), n_classes)


def _require_probabilities(x: Array, what: str) -> None:
    values, rule = value_of(x), f"{what} are probabilities from 0 to 1"
    advice = "Turn targets of -1 and 1 into (T + 1) / 2."
    if _is_traced(x):
        require(~((values < -_SLACK) | (values > 1 + _SLACK)), f"{rule}. {advice}")
    elif x.size and (values.min() < -_SLACK or values.max() > 1 + _SLACK):
        raise ValueError(
            f"{rule}, but these run from {values.min():g} to {values.max():g}. {advice}"
        )
