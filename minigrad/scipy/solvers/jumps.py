"""Finding a jump of an ODE's right-hand side whose time depends on the state or on a parameter.

The solution depends on that time, but no derivative of the right-hand side shows it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad.scipy.solvers.adjoint import Trajectory
from minigrad.scipy.solvers.callback import nearby
from minigrad.scipy.solvers.equation import Equation, Values


def _bracket(f: Callable[[float], float], a: float, b: float) -> tuple[float, float] | None:
    """Narrow a step down to a jump of `f`. Give `None` if the change in it is gradual."""
    at_a, at_b = f(a), f(b)
    change = abs(at_b - at_a)
    for _ in range(40):
        at_middle = f(middle := (a + b) / 2)
        if abs(at_middle - at_a) > abs(at_b - at_middle):
            b, at_b = middle, at_middle
        else:
            a, at_a = middle, at_middle
        if not abs(at_b - at_a) > 0.3 * change:
            return None
    return a, b


def refuse_moving_jumps(equation: Equation, values: Values, path: Trajectory) -> None:
    """Raise if there is such a jump along a trajectory."""
    if len(path.steps) < 4:
        return
    times = path.sign * np.array(path.steps)

    def rate(t: float) -> np.ndarray:
        return np.array(equation.rule(t, path(t).copy(), values))

    # A solver crosses a jump in very short steps, of which one has nearly all the change.
    rates = np.array([rate(t) for t in times])
    changes = np.abs(np.diff(rates, axis=0))
    least = np.maximum(3 * (changes[:-2] + changes[2:]), 1e-4 * np.abs(rates).max(0))
    suspects = changes[1:-1] > least
    moved = [nearby(x) if i in equation.free else x for i, x in enumerate(values)]
    for step in np.flatnonzero(suspects.any(1)) + 1:
        entry = np.argmax(changes[step] * suspects[step - 1])
        if ends := _bracket(lambda t: rate(t)[entry], *times[step : step + 2]):  # noqa: B023
            before, after = (equation.rule(t, nearby(path(t)), moved)[entry] for t in ends)
            if abs(after - before) < 0.01 * changes[step, entry]:
                raise RuntimeError(
                    f"The right-hand side jumps at t = {ends[0]:.6g}, and that time depends on the "
                    "state or on a parameter, which the derivative would miss. Smooth the switch, "
                    "as with np.tanh, or solve up to it and on from it in two calls."
                )
