"""The slips that one array's numbers prove, with no graph."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from minigrad.check.comparison import Comparison
from minigrad.check.slips.network import SMOOTH

TRANSPOSED = "it is transposed"
MISSING_SUM = "a sum is missing"
OVERWRITTEN = " (= in place of +=?)"
MISSING_DERIVATIVE = "an activation's derivative f′ is missing"


def of_values(
    found: Comparison, claim: np.ndarray | None = None, sizes: Container[int] = ()
) -> str:
    """Name a slip that the numbers alone prove, or return "".

    Args:
        found: The failed comparison.
        claim: The whole gradient, if it might be transposed.
        sizes: The lengths that might be the batch size.
    """
    claimed, measured, known = _resolved(found)
    if not claimed.any():
        return "it is zero, so a whole term is missing"
    factor = _factor(claimed, measured)
    if factor is not None and (claimed.size > 2 or (is_round(factor) and abs(factor - 1) > 0.1)):
        return of_factor(factor, sizes)
    if claim is not None and claim.ndim == 2 and found.entries is not None:
        for flipped in (claim.T, claim.reshape(claim.shape[::-1]).T):
            if _mends(flipped.ravel()[found.entries][known[:, 0]], claimed, measured):
                return TRANSPOSED
    return ""


def of_function(found: Comparison, x: np.ndarray) -> str:
    """Name the activation of `x` whose f′ is the ratio of measurement to claim, or return ""."""
    claimed, measured, known = _resolved(found)
    if found.entries is not None:
        net = x.ravel()[found.entries][known[:, 0]]
        for name, (f, slope) in SMOOTH.items():
            if _mends(claimed * slope(f(net)), claimed, measured):
                return f"{MISSING_DERIVATIVE} ({name})"
    return ""


def _resolved(found: Comparison) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the claims and measurements that are sure enough to show a pattern, and their mask."""
    value, error = found.slopes.value, found.slopes.error
    known = error <= 1e-4 * np.maximum(np.abs(value), np.abs(found.claim))
    known[found.worst()] = True
    return found.claim[known], value[known], known


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=1e-4, atol=1e-7 * np.abs(b).max(initial=0))


def _mends(mended: np.ndarray, claimed: np.ndarray, measured: np.ndarray) -> bool:
    """Tell whether a correction closes the gap, which may have been small to begin with."""
    before, after = np.abs(claimed - measured).max(), np.abs(mended - measured).max()
    return _same(mended, measured) and after < 0.01 * before


def _factor(claimed: np.ndarray, measured: np.ndarray) -> float | None:
    top = np.abs(measured).argmax()
    factor = claimed[top] / measured[top]
    ratios = claimed / measured
    spread = np.abs(ratios[np.isfinite(ratios)] - factor).max(initial=0)
    fits = np.isfinite(factor) and _same(factor * measured, claimed)
    return factor if fits and spread < 0.01 * abs(factor - 1) else None


def is_round(factor: float) -> bool:
    """Tell whether a factor other than zero, or its reciprocal, is a whole number."""
    size = max(abs(factor), 1 / abs(factor))
    return size < 1e4 and abs(size - round(size)) < 1e-5


def of_factor(factor: float, sizes: Container[int]) -> str:
    """Describe a gradient that is `factor` times the true one."""
    size = max(abs(factor), 1 / abs(factor))
    parts = ["its sign is flipped"] if factor < 0 else []
    if factor > 0 or size > 1 + 1e-6:
        text = f"it is too {'large' if abs(factor) > 1 else 'small'} by a factor of {size:.7g}"
        if is_round(factor) and size > 1.5 and round(size) in sizes:
            text += " (the batch size? Then a sum and a mean are mixed up)"
        parts.append(text)
    return ", and ".join(parts)
