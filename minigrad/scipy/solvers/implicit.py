"""The op that finds a root, differentiated by the implicit function theorem.

Where f(x, p) = 0, the gradient by p is -uᵀ ∂f/∂p, with (∂f/∂x)ᵀ u = g. Finding u is finding a root
too, so the same op does it, and that gives derivatives of any order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from scipy.sparse import linalg

from minigrad.autodiff import Array, switch, vjp
from minigrad.ops.shapes.indexing import scatter_op
from minigrad.ops.vectors import joined
from minigrad.scipy.solvers.callback import Callback, SolverOp, apart
from minigrad.scipy.solvers.equation import Equation, Linearization, Values, has_tensor

_SMALL, _LARGEST = 300, 5000  # A Jacobian is dense from the start; or once GMRES has failed.


class Inverse:
    """Solves linear systems with the Jacobian at a root, once it has checked that root."""

    def __init__(self, solver: str, equation: Equation, x: np.ndarray, values: Values) -> None:
        self._solver, self._n = solver, equation.size
        self._at = at = Linearization(equation, None, x, values)
        self._dense = self._inverted() if self._n <= _SMALL else None
        # A solver stops beside a multiple root, where the Jacobian is small but regular. There,
        # and at a pole or a jump, a step of Newton's method shows that the root is no simple one.
        self.step = step = self.solve(at.value, transposed=False)
        self._beside = Linearization(equation, None, x - (step if step.any() else 1e-9 * x), values)
        size = np.abs(step).max()
        if size > 1e-6 * (1 + np.abs(x).max()):
            rest = np.abs(self.solve(self._beside.value, transposed=False)).max()
            if not rest < 0.2 * size:
                self._refuse("the function is not 0 there, or its Jacobian is singular")

    def _refuse(self, reason: str = "the Jacobian is singular there, or not finite") -> NoReturn:
        raise np.linalg.LinAlgError(
            f"The solution of {self._solver} has no derivative: {reason}. It has to be a simple, "
            "isolated root. Remove any redundant equation, or tighten the tolerance."
        )

    def _inverted(self) -> np.ndarray:
        """Return J⁻ᵀ. Rows and columns are scaled first, so that units do not count as singular."""
        matrix = self._at.matrix(self._n)
        rows = np.abs(matrix).max(1, keepdims=True)
        columns = np.abs(matrix / rows).max(0)
        matrix = matrix / rows / columns
        try:
            inverse = np.linalg.inv(matrix)
        except np.linalg.LinAlgError:
            self._refuse()
        if not np.abs(matrix).sum(0).max() * np.abs(inverse).sum(0).max() < 1e14:
            self._refuse()
        return inverse / columns[:, None] / rows.T

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        """Return J⁻¹ b or J⁻ᵀ b."""
        n = self._n
        if self._dense is None:
            times = (lambda u: self._at.pull(u)[:n]) if transposed else self._at.push
            operator = linalg.LinearOperator((n, n), times, dtype=float)
            tolerance = 1e-12 if transposed else 1e-6  # The other way only serves the checks.
            u, status = linalg.gmres(operator, b, rtol=tolerance, restart=100, maxiter=3)
            if status == 0:
                return u
            if n > _LARGEST:
                self._refuse("GMRES did not converge, so the Jacobian may be singular")
            self._dense = self._inverted()
        return self._dense @ b if transposed else b @ self._dense

    def adjoint(self, g: np.ndarray) -> np.ndarray:
        """Return J⁻ᵀ g, unless that would be quite another a step of Newton's method away."""
        if not np.isfinite(g).all():
            return np.full(g.shape, np.nan)
        u = self.solve(g, transposed=True)
        change = np.abs(self._beside.pull(u)[: self._n] - g).max()
        if not change <= 0.1 * np.abs(g).max():
            self._refuse()
        return u


class Root:
    """The root x of an equation, as a function of z: the packed parameters, then any guesses.

    Args:
        solve: Finds x from z.

    Attributes:
        failure: Why the solver gave up, if it did.
    """

    def __init__(
        self, callback: Callback, equation: Equation, solve: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self._callback, self._equation, self._solve = callback, equation, solve
        self._latest: tuple[np.ndarray, Inverse] | None = None
        self.failure: str | None = None

    @property
    def op(self) -> SolverOp:
        return SolverOp(self._callback.solver, self._value, [self._vjp])

    def _value(self, z: Array) -> np.ndarray:
        z = np.asarray(z)
        with apart, np.errstate(all="ignore"):
            x = self._solve(z)
            if SolverOp.precise.get() and not self.failure:
                values = self._equation.layout.unpack(z[: self._equation.layout.size])
                for _ in range(3):  # Each step of Newton's method doubles the correct digits.
                    x = x - Inverse(self._callback.solver, self._equation, x, values).step
            return x

    def _adjoint(self, z: np.ndarray) -> np.ndarray:
        """Solve Jᵀ u = g, where z packs g, x and the parameters."""
        n, latest = self._equation.size, self._latest
        if latest is None or not np.array_equal(latest[0], z[n:]):  # A Jacobian's rows share it.
            point = z[n:].copy()
            values = self._equation.layout.unpack(point[n:])
            inverse = Inverse(self._callback.solver, self._equation, point[:n], values)
            self._latest = latest = point, inverse
        return latest[1].adjoint(z[:n])

    def _vjp(self, g: Array, x: Array, z: Array) -> Array:
        equation, solver = self._equation, self._callback.solver
        if self.failure is not None:
            raise RuntimeError(f"The result of {solver} has no derivative: {self.failure}")
        if not (equation.free and equation.size):
            return np.zeros(z.shape)
        self._callback.verify()
        p = z[: equation.layout.size]
        u = Root(self._callback, equation.transposed(), self._adjoint).op(np.concatenate([g, x, p]))
        function, free = equation.varied(None, equation.layout.unpack(p))
        with switch(transforming=has_tensor(g, x, z)):
            gradients = vjp(lambda *free: function(x.copy(), *free), *free)[1](-u)
        return scatter_op(joined(gradients), (z.shape, ((equation.positions,),)))
