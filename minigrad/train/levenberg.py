"""Levenberg-Marquardt: damped Gauss-Newton steps on a sum of squares, bent to follow valleys."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
_EPS = float(np.finfo(np.float64).eps)
_PROBE = 0.1  # How far along a step its curvature is measured.
_MOST_BEND = 0.75  # A step whose correction is a larger share of it than this is too long.


def levenberg_marquardt(
    residuals: Function, jacobian: Function, x: np.ndarray, rescale: bool
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each better point with its ½ r·r, until there is none to be found.

    Args:
        residuals: Gives the vector r.
        jacobian: Gives its derivatives, a row for each residual.
        x: Where to start.
        rescale: Damp each parameter by its own effect on r, so that its units do not matter.
            That suits a formula's constants; a network's weights are better damped alike.
    """
    r = residuals(x)
    value, damping, scale = r @ r / 2, None, np.zeros(len(x))
    while value > 0:
        J = jacobian(x)
        norms = np.sqrt(np.einsum("ij,ij->j", J, J))
        if not np.isfinite(norms).all():
            raise FloatingPointError(
                "A derivative of the model's output is NaN or infinite. Start from other values; "
                "mg.detect_anomaly() finds the operation at fault."
            )
        idle = norms * np.maximum(np.abs(x), 1) < _EPS * np.abs(norms * x).sum()
        J[:, idle] = 0  # Such a column is only rounding, which rescaling would blow up.
        # A parameter whose effect fades stays damped for a while, or it would run off.
        scale = np.maximum(scale / 2, norms if rescale else norms.max())
        units = np.where(scale > 0, scale, 1)
        J /= units
        solve, gradient, size = _solver(J), r @ J, np.square(x * units).sum()
        damping, growth = damping or 0.1, 2.0
        while True:
            step = solve(r, damping)
            promised = (damping * step - gradient) @ step / 2
            if not promised > _EPS * value / 16:
                return
            # The geodesic correction of Transtrum and Sethna, from r's second derivative.
            bend = (residuals(x + _PROBE * step / units) - r) / _PROBE - J @ step
            correction = solve(bend / _PROBE, damping)
            # Where the step is tiny, that second difference is only rounding.
            straight = promised < 1e-10 * value or step @ step < 1e-14 * size
            if straight or 4 * np.linalg.norm(correction) < _MOST_BEND * np.linalg.norm(step):
                trial = x + (step if straight else step + correction) / units
                trial_r = residuals(trial)
                if (gain := (r - trial_r) @ (r + trial_r) / 2 / promised) > 0:
                    break
            damping, growth = damping * growth, growth * 2
        damping = max(damping * max(1 / 3, 1 - (2 * min(gain, 1) - 1) ** 3), _EPS**2)
        x, r, value = trial, trial_r, trial_r @ trial_r / 2
        yield x, value


def _solver(J: np.ndarray) -> Callable[[np.ndarray, float], np.ndarray]:
    """Make a function that finds the step s with the least ‖r + J s‖² + damping ‖s‖²."""
    if J.shape[1] <= 32:  # The SVD keeps digits that JᵀJ loses, and costs little here.
        U, s, Vt = np.linalg.svd(J, full_matrices=False)
        return lambda r, damping: (r @ U * (-s / (s * s + damping))) @ Vt
    normal, identity = J.T @ J, np.eye(J.shape[1])
    return lambda r, damping: np.linalg.solve(normal + max(damping, 64 * _EPS) * identity, -r @ J)
