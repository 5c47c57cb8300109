"""The numerical work behind an ODE's gradient: its trajectory, and the adjoint ODE along that.

The state is only ever solved forward, and interpolated on the way back. The adjoint
λ' = -(∂f/∂y)ᵀ λ is as stable backward as the ODE is forward.
"""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import integrate, sparse

from minigrad.autodiff import Array
from minigrad.ops.vectors import joined
from minigrad.scipy.solvers.equation import Equation, Linearization, Values

_SHARE = 0.01  # Of the user's tolerances, which bound each step's error and not their sum.
_LARGEST = 2000  # LSODA sets aside a dense Jacobian, so it gets no more unknowns than this.
_TINY = 1e-100


class Accuracy(NamedTuple):
    """What the user asked of the solver.

    Attributes:
        stops: Times that no step may cross.
        structure: Options of `solve_ivp` that say where the Jacobian is zero.
    """

    method: object
    rtol: float
    atol: np.ndarray
    max_step: float
    stops: Sequence[float]
    structure: dict[str, object]

    @property
    def finer_rtol(self) -> float:
        """A share of `rtol`, but no less than a solver can reach."""
        return max(self.rtol * _SHARE, 1e-13)


def _fail(message: str) -> NoReturn:
    raise RuntimeError(
        f"The ODE for the derivative could not be solved: {message} Check that the right-hand side "
        "has a finite derivative along the solution, or loosen rtol and atol."
    )


class Trajectory:
    """The solution at any time between the start and the last output.

    Args:
        times: The start, then the outputs, in order.
        guide: What the first solve found at the outputs, for the leading entries of the state.

    Attributes:
        sign: -1 if time runs backward.
        steps: The times at which the solver's steps end, multiplied by `sign`.
        is_stiff: The solver has used a Jacobian.
    """

    def __init__(
        self,
        rate: Callable[[float, np.ndarray], np.ndarray],
        y0: np.ndarray,
        times: np.ndarray,
        guide: np.ndarray,
        accuracy: Accuracy,
    ) -> None:
        self._rate, self._accuracy, self.y0, self._t0 = rate, accuracy, y0, times[0]
        self.sign, self.is_stiff = -1.0 if times[-1] < times[0] else 1.0, False
        self.steps: list[float] = []
        self._pieces: list[Callable[[float], np.ndarray]] = []
        self._extend(y0, times[0], times[-1], accuracy.max_step)
        self.outputs = np.array([self(t) for t in times[1:]]).reshape(len(guide), len(y0))
        n, size = guide.shape[1], np.abs(guide).max(0, initial=0)
        slack = 10 * np.resize(accuracy.atol, n) + (10 * accuracy.rtol + 1e-5) * size
        if (np.abs(self.outputs[:, :n] - guide) > slack).any():
            # It has stepped over a pulse, or the ODE is chaotic. Keep to what the user was given.
            self.steps, self._pieces, y = [], [], y0
            longest = min(accuracy.max_step, abs(times[-1] - times[0]) / 128)
            for i, known in enumerate(guide):
                y = self._extend(y, times[i], times[i + 1], longest)
                self.outputs[i] = y = np.concatenate([known, y[n:]])

    def _extend(self, y: np.ndarray, start: float, end: float, longest: float) -> np.ndarray:
        asked = self._accuracy
        stops = [t for t in asked.stops if min(start, end) < t < max(start, end)]
        for stop in [*sorted(stops, reverse=self.sign < 0), end]:
            if _is_long(start, stop):
                found = integrate.solve_ivp(
                    self._rate,
                    (start, stop),
                    y,
                    asked.method,
                    dense_output=True,
                    rtol=asked.finer_rtol,
                    atol=np.resize(asked.atol, len(y)) * _SHARE,
                    max_step=longest,
                    **asked.structure,
                )
                if not (found.success and np.isfinite(y := found.y[:, -1]).all()):
                    _fail("It is not finite." if found.success else found.message)
                self.steps += (self.sign * found.sol.ts[1:]).tolist()
                self._pieces += found.sol.interpolants
                self.is_stiff = self.is_stiff or found.njev > 0
            start = stop
        return y

    def __call__(self, t: float) -> np.ndarray:
        if t == self._t0 or not self.steps:
            return self.y0
        return self._pieces[min(bisect_left(self.steps, self.sign * t), len(self.steps) - 1)](t)


def _is_long(start: float, end: float) -> bool:
    return abs(end - start) > 1e-15 * max(abs(start), abs(end))


class Adjoint:
    """The ODE for λ and for the parameters' gradient, in the time s that has been gone back."""

    def __init__(
        self, equation: Equation, values: Values, path: Trajectory, accuracy: Accuracy
    ) -> None:
        self._equation, self._values, self._path, self._asked = equation, values, path, accuracy
        self._latest: tuple[float, Linearization] | None = None
        # `atol` is in the units of y. The gradient by p is in those of y / p.
        size = max(np.abs(path.outputs).max(initial=0), np.abs(path.y0).max(), _TINY)
        self._rtol = accuracy.finer_rtol
        share = min(accuracy.atol.min() / size * _SHARE, self._rtol)
        p = np.abs(joined(values)[equation.positions])
        units = np.concatenate([np.ones(equation.size), size / np.maximum(p, 1)])
        self._atol = np.maximum(share * units, _TINY)

    def _linearized(self, s: float, start: float, end: float) -> Linearization:
        t = start - self._path.sign * s
        t = min(max(t, min(start, end)), max(start, end))  # Rounding may leave the domain.
        if self._latest is None or self._latest[0] != t:  # A corrector stays at the same time.
            self._latest = t, Linearization(self._equation, t, self._path(t), self._values)
        return self._latest[1]

    def _rate(self, s: float, state: np.ndarray, *span: float) -> np.ndarray:
        rate = self._linearized(s, *span).pull(state[: self._equation.size])
        return rate if self._path.sign > 0 else -rate

    def _jacobian(self, s: float, state: np.ndarray, *span: float) -> Array:
        columns, size = self._path.sign * self._linearized(s, *span).matrix(), len(state)
        if size <= _LARGEST:
            return np.pad(columns, [(0, 0), (0, size - columns.shape[1])])
        matrix = sparse.csc_array(columns)
        matrix.resize(size, size)
        return matrix

    def back(self, state: np.ndarray, start: float, end: float) -> np.ndarray:
        """Carry the state from one output back to the one before."""
        if not (_is_long(start, end) and state[: self._equation.size].any()):
            return state
        path, length, asked = self._path, abs(end - start), self._asked
        # Where y needed short steps, λ may show no sign of it. So stop at some of those too.
        first, last = (bisect_left(path.steps, path.sign * t) for t in (end, start))
        inner = path.sign * start - np.array(path.steps[first + 2 : last : 4][::-1])
        inner = inner[(inner > 1e-9 * length) & (inner < (1 - 1e-9) * length)]
        stops = np.concatenate([[0], inner, [length]])
        options = {"args": (start, end), "rtol": self._rtol, "atol": self._atol}
        if len(state) <= _LARGEST:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", integrate.ODEintWarning)
                states, info = integrate.odeint(
                    self._rate,
                    state,
                    stops,
                    Dfun=self._jacobian,
                    full_output=True,
                    tcrit=stops[1:],
                    hmax=asked.max_step if np.isfinite(asked.max_step) else 0,
                    mxstep=100_000,
                    tfirst=True,
                    **options,
                )
            if "success" not in info["message"]:
                _fail(info["message"])
            state = states[-1]
        else:
            options |= {"method": "BDF", "jac": self._jacobian} if path.is_stiff else {}
            for a, b in zip(stops, stops[1:]):
                found = integrate.solve_ivp(
                    self._rate, (a, b), state, t_eval=[b], max_step=asked.max_step, **options
                )
                if not found.success:
                    _fail(found.message)
                state = found.y[:, -1]
        if not np.isfinite(state).all():
            _fail("It is not finite.")
        return state
