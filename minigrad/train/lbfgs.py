"""L-BFGS: a quasi-Newton method that minimizes a smooth function of a vector."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Function = Callable[[np.ndarray], tuple[float, np.ndarray]]  # It gives the value and the gradient.
_MEMORY = 20


def lbfgs(f: Function, x: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each better point with its value, until there is none to be found."""
    value, gradient = f(x)
    pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    while gradient.any():
        direction = _direction(gradient, pairs)
        found = _line_search(f, x, direction, _Point(0.0, value, gradient @ direction, gradient))
        if found.step == 0:
            if not pairs:
                return
            pairs.clear()  # The curvature that it remembers may mislead: try straight downhill.
            continue
        step, change = found.step * direction, found.gradient - gradient
        if (curvature := step @ change) > 0:
            pairs.append((step, change, curvature))
        x, value, gradient = x + step, found.value, found.gradient
        yield x, value


def _direction(gradient: np.ndarray, pairs: deque) -> np.ndarray:
    """Multiply the downhill direction by the estimated inverse Hessian: the two-loop recursion."""
    if not pairs:
        return -gradient / np.linalg.norm(gradient)
    direction, shares = -gradient, []
    for step, change, curvature in reversed(pairs):
        shares.append(step @ direction / curvature)
        direction -= shares[-1] * change
    _, change, curvature = pairs[-1]
    direction *= curvature / (change @ change)
    for step, change, curvature in pairs:
        direction += (shares.pop() - change @ direction / curvature) * step
    return direction


class _Point(NamedTuple):
    step: float
    value: float
    slope: float
    gradient: np.ndarray


def _line_search(f: Function, x: np.ndarray, direction: np.ndarray, start: _Point) -> _Point:
    """Find a step that meets the strong Wolfe conditions, or else the best that was tried."""
    best, beyond, step = start, None, 1.0  # A minimum lies between `best` and `beyond`.
    for _ in range(30 if start.slope < 0 else 0):
        value, gradient = f(x + step * direction)
        point = _Point(step, value, gradient @ direction, gradient)
        lower = value < best.value and value <= start.value + 1e-4 * step * start.slope
        if not (lower and math.isfinite(point.slope)):
            beyond = point
        elif abs(point.slope) <= -0.9 * start.slope:
            return point
        else:
            beyond = best if point.slope * (step - best.step) > 0 else beyond
            best = point
        step = 4 * step if beyond is None else _between(best, beyond)
        if step * -start.slope < 1e-16 * abs(start.value):
            break
    return best


def _between(best: _Point, beyond: _Point) -> float:
    """Return the minimum of the parabola through two points, kept away from both."""
    width = beyond.step - best.step
    bend = beyond.value - best.value - best.slope * width
    share = -best.slope * width / (2 * bend) if bend > 0 else 0.1
    return best.step + min(max(share, 0.1), 0.9) * width
