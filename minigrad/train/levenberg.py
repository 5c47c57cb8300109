"""Levenberg-Marquardt: damped Gauss-Newton steps on a sum of squares, bent to follow valleys."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
_EPS = float(np.finfo(np.float64).eps)
_ROUNDING = 1e-13  # A change of the loss by less than this share of it may be only rounding.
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
        rescale: Damp each parameter so that its units do not matter. That suits a formula's
            constants; a network's weights are better damped alike.
    """
    if not rescale:
        yield from _descend(residuals, jacobian, x, None)
        return
    start, lowest, unknown = x, np.inf, np.full(len(x), np.inf)
    for _ in range(2):
        # First trust the starting values to say how large the parameters are, which holds back one
        # with little effect. Then, in case one started far too small, trust them no more.
        for sizes in (np.where(start == 0, unknown, np.abs(start)), unknown):
            for found in _descend(residuals, jacobian, x, sizes):
                x = found[0]
                if found[1] < lowest * (1 + _ROUNDING):
                    lowest = found[1]
                    yield found
        # One that has run off to where it has no effect, as k in exp(−kt) can, gets another try.
        effects = np.linalg.norm(jacobian(x), axis=0) * np.maximum(np.abs(x), np.abs(start))
        lost = (effects < 1e-8 * effects.max()) & (np.abs(x) > 2 * np.abs(start)) & (start != 0)
        again = np.where(lost, start, x)
        if not (lost.any() and np.isfinite(residuals(again)).all()):
            return
        x = again


def _descend(
    residuals: Function, jacobian: Function, x: np.ndarray, sizes: np.ndarray | None
) -> Iterator[tuple[np.ndarray, float]]:
    r = residuals(x)
    value, damping, units, last_promised = r @ r / 2, 0.1, np.zeros(len(x)), np.inf
    while value > 0:
        J = jacobian(x)
        norms = np.sqrt(np.einsum("ij,ij->j", J, J))
        if not np.isfinite(norms).all():
            raise FloatingPointError(
                "A derivative of the model's output is NaN or infinite. Start from other values; "
                "mg.detect_anomaly() finds the operation at fault."
            )
        if sizes is None:
            wanted = norms.max()
        else:
            effect = np.abs(norms * x).max()
            J[:, norms * np.maximum(np.abs(x), 1) < _ROUNDING * effect] = 0  # It is only rounding.
            wanted = np.maximum(norms, effect / np.maximum(np.abs(x), sizes))
        # A parameter whose effect fades stays damped for a while.
        units = np.maximum(units / 2, np.maximum(wanted, 1e-300))
        J *= 1 / units
        solve, gradient, size = _solver(J), r @ J, np.square(x * units).sum()
        growth = 2.0
        while True:
            step = solve(r, damping)
            promised = (damping * step - gradient) @ step / 2
            if not promised > _ROUNDING**1.5 * value:
                return
            # The geodesic correction of Transtrum and Sethna, from r's second derivative.
            bend = (residuals(x + _PROBE * step / units) - r) / _PROBE - J @ step
            correction = solve(bend / _PROBE, damping)
            # Where the step is tiny, that second difference is only rounding.
            straight = promised < 1e-10 * value or step @ step < 1e-14 * size
            if straight or 16 * (correction @ correction) < _MOST_BEND**2 * (step @ step):
                trial = x + (step if straight else step + correction) / units
                trial_r = residuals(trial)
                fall = (r - trial_r) @ (r + trial_r) / 2
                if max(promised, abs(fall)) < _ROUNDING * value:
                    if promised > 0.9 * last_promised:
                        return
                    fall = promised  # The last digits show only in the steps, which still shrink.
                if fall > 0:
                    break
            damping, growth = damping * growth, growth * 2
        damping = max(damping * max(1 / 3, 1 - (2 * min(fall / promised, 1) - 1) ** 3), _EPS**2)
        x, r, value, last_promised = trial, trial_r, trial_r @ trial_r / 2, promised
        yield x, value


def _solver(J: np.ndarray) -> Callable[[np.ndarray, float], np.ndarray]:
    """Make a function that finds the step s with the least ‖r + J s‖² + damping ‖s‖²."""
    if J.shape[1] <= 32:  # The SVD keeps digits that JᵀJ loses, and costs little here.
        U, s, Vt = np.linalg.svd(J, full_matrices=False)
        return lambda r, damping: (r @ U * (-s / (s * s + damping))) @ Vt
    normal = J.T @ J
    squares = normal.diagonal().copy()

    def solve(r: np.ndarray, damping: float) -> np.ndarray:
        normal.flat[:: len(normal) + 1] = squares + max(damping, 64 * _EPS)
        return np.linalg.solve(normal, -r @ J)

    return solve
