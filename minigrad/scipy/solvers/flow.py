"""The op that solves an ODE, and its derivatives of any order.

Its one argument z packs the start y₀, the times and the parameters. Its VJP is a second op, which
solves the adjoint ODE. That one's VJPs come from the flow of the ODE for (y, dy), and so on.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad.autodiff import Array, switch, value_of, vjp
from minigrad.scipy.solvers.adjoint import Accuracy, Adjoint, Trajectory
from minigrad.scipy.solvers.callback import Callback, SolverOp, apart
from minigrad.scipy.solvers.equation import Equation, Values, has_tensor
from minigrad.scipy.solvers.jumps import refuse_moving_jumps


class Flow:
    """The solution of an ODE at some times, with a row for each.

    Args:
        count: The number of times: the start, the end of the span, then the outputs.
        timed: The times need gradients.
        solve: Finds the value from z and its three parts. By default it is read off the trajectory.

    Attributes:
        op: `op(z, guide)`, where the guide is the solution that this one is a derivative of.
        failure: Why the solver gave up, if it did.
    """

    def __init__(
        self,
        callback: Callback,
        equation: Equation,
        accuracy: Accuracy,
        count: int,
        timed: bool,
        solve: Callable[[np.ndarray, np.ndarray, np.ndarray, Values], np.ndarray] | None = None,
    ) -> None:
        self._callback, self._equation, self._accuracy = callback, equation, accuracy
        self._count, self._timed, self._solve = count, timed, solve
        self._latest: tuple[np.ndarray, Trajectory] | None = None
        self._tangent: Flow | None = None
        self.failure: str | None = None

    @property
    def op(self) -> SolverOp:
        op = SolverOp(self._callback.solver, self._value, [self._vjp, None])
        op.tolerance = self._accuracy.rtol
        return op

    def _split(self, z: Array) -> tuple[Array, Array, Values]:
        """Return the start, the times and the parameters."""
        n, end = self._equation.size, self._equation.size + self._count
        return z[:n], z[n:end], self._equation.layout.unpack(z[end:])

    def _trajectory(self, z: np.ndarray, guide: np.ndarray) -> Trajectory:
        self._callback.verify()
        latest = self._latest  # The rows of a Jacobian share it.
        if latest is None or not np.array_equal(latest[0], z):
            (y0, times, values), rule = self._split(z := z.copy()), self._equation.rule
            path = Trajectory(
                lambda t, y: rule(t, y.copy(), values),
                y0,
                np.delete(times, 1),
                guide,
                self._accuracy,
            )
            if self._solve is not None:  # The flows of its tangents have the same jumps.
                refuse_moving_jumps(self._equation, values, path)
            self._latest = latest = z, path
        return latest[1]

    def _value(self, z: Array, guide: Array) -> np.ndarray:
        z = np.asarray(z)
        with apart:
            if self._solve is not None:
                return self._solve(z, *self._split(z))
            return self._trajectory(z, np.asarray(guide)).outputs

    def _vjp(self, g: Array, out: Array, z: Array, guide: Array) -> Array:
        if self.failure is not None:
            raise RuntimeError(
                f"{self._callback.solver} failed, so its result has no derivative: {self.failure}"
            )
        vjps = [lambda v, _, g, z, out: self._push(v, z, out), self._curvature, None]
        name = f"the vjp of {self._callback.solver}"
        return SolverOp(name, self._pull, vjps)(g, z, value_of(out))

    def _pull(self, g: Array, z: Array, out: Array) -> np.ndarray:
        """Return the gradient by z."""
        g, z, out = map(np.asarray, (g, z, out))
        scale, equation, n = np.abs(g).max(initial=0), self._equation, self._equation.size
        if not 0 < scale < np.inf:
            return np.full(z.shape, scale * 0)
        (y0, times, values), gradient, g = self._split(z), np.zeros(z.shape), g / scale
        with apart:
            path = self._trajectory(z, out)
            adjoint = Adjoint(equation, values, path, self._accuracy)
            state, ends = np.zeros(n + len(equation.positions)), np.delete(times, 1).tolist()
            for i in reversed(range(len(g))):
                state[:n] += g[i]
                state = adjoint.back(state, ends[i + 1], ends[i])
            if self._timed:
                gradient[n] = -state[:n] @ equation.rule(times[0], y0.copy(), values)
                for i in np.flatnonzero(g.any(1)).tolist():
                    rate = equation.rule(times[2 + i], path.outputs[i].copy(), values)
                    gradient[n + 2 + i] = g[i] @ rate
        gradient[:n], gradient[n + self._count + equation.positions] = state[:n], state[n:]
        return gradient * scale

    def _push(self, v: Array, z: Array, out: Array) -> Array:
        """Return the derivative along v."""
        equation, n, end = self._equation, self._equation.size, self._equation.size + self._count
        if self._tangent is None:
            accuracy = self._accuracy._replace(structure={})
            self._tangent = Flow(
                self._callback, equation.tangent(), accuracy, self._count, self._timed
            )
        # Scaled to be about as large as y, dy can share its tolerances.
        largest = np.max(np.abs(value_of(v)) / np.maximum(np.abs(value_of(z)), 1))
        scale = np.where(largest > 0, largest, 1.0)
        v = v / scale
        (y0, times, values), dy0 = self._split(z), v[:n]
        if self._timed:
            dy0 = dy0 - v[n] * self._rate(times[0], y0, values)
        both = self._tangent.op(np.concatenate([y0, dy0, z[n:], v[end + equation.positions]]), out)
        dy = both[:, n:]
        if self._timed:
            rates = [self._rate(t, y, values) for t, y in zip(times[2:], both[:, :n])]
            dy = dy + np.stack(rates) * v[n + 2 : end, None]
        return dy * scale

    def _rate(self, t: Array, y: Array, values: Values) -> Array:
        with switch(transforming=has_tensor(t, y, *values)):
            return self._equation.rule(t, y.copy(), values)

    def _curvature(self, v: Array, _: Array, g: Array, z: Array, out: Array) -> Array:
        """⟨v, pull(g)⟩ = ⟨push(v), g⟩, so the two have the same gradient by z."""
        with switch(transforming=has_tensor(v, g, z, out)):
            return vjp(lambda z: self._push(v, z, out), z)[1](g)[0]
