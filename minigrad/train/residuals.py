"""A sum-of-squares objective as a vector of residuals, with its Jacobian from the engine."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import (
    Array,
    Tensor,
    UntrackableError,
    constant,
    gradients,
    jacobian,
    no_grad,
    value_of,
    vmap,
)
from minigrad.autodiff.writes.mutation import restoring
from minigrad.data import row_blocks
from minigrad.ops.vectors import from_pairs, joined, to_pairs
from minigrad.train.objective import Objective
from minigrad.train.problem import FlatObjective

MOST_PARAMETERS, MOST_ENTRIES = 5000, 10**8


class Residuals(FlatObjective):
    """The vector r for which ½ r·r is the loss summed over all patterns, with the decay."""

    has_threads = False  # Most of a large problem's work is for those of BLAS.

    def __init__(self, objective: Objective, weight_decay: float) -> None:
        if objective.name not in ("sse", "mse"):
            raise ValueError(
                'Levenberg-Marquardt minimizes a sum of squares. Pass loss="sse" or "mse", or for '
                'any other loss optimizer="lbfgs".'
            )
        super().__init__(objective, weight_decay)
        self.X, T, *weights = objective.arrays
        self._parts = 2 if objective.compares_complex(T) else 1  # The residuals for each output.
        self.T = self._real(T)
        rows, columns = self.T.size, objective.n_weights
        if columns > MOST_PARAMETERS or rows * columns > MOST_ENTRIES:
            raise ValueError(
                f"Levenberg-Marquardt would need a Jacobian of {rows:,} residuals by {columns:,} "
                f"parameters. Its limits are {MOST_PARAMETERS:,} parameters and {MOST_ENTRIES:,} "
                'entries. Use optimizer="lbfgs" or "adam".'
            )
        self._blocks = row_blocks(len(self.X), columns * objective.width)
        self._roots: Any = None  # What multiplies each error, if anything does.
        if weights or objective.name == "mse":
            roots = np.sqrt(2 * objective.scale * (weights[0] if weights else 1.0))
            self._roots = np.broadcast_to(roots, T.shape).repeat(self._parts)
        # The Jacobian is a sweep under `vmap`, which takes several times the ops.
        ops, entries = 5 * self.work.ops, self.work.entries + rows * columns
        self.work = self.work._replace(ops=ops, entries=entries)
        self._by_pattern: bool | None = None if columns > 8 else False

    def _real(self, y: Array) -> Array:
        return to_pairs(y + 0j) if self._parts == 2 else y

    def _output(self, x: Tensor) -> Tensor:
        return self._real(self.objective.model(x))

    def _plain_output(self, x: Tensor) -> Tensor:
        with no_grad():
            return self._output(x)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        output = self.evaluate(x, self._plain_output, self.X)
        r = np.subtract(output.reshape(-1), self.T.reshape(-1), dtype=np.float64)
        r = r if self._roots is None else r * self._roots
        return np.concatenate([r, self.decay**0.5 * x]) if self.decay else r

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """Return the derivative of each residual with respect to each entry of `x`."""
        if self._by_pattern is None:
            J = self._checked_by_pattern(x)
            self._by_pattern = J is not None
        else:
            J = self._jacobian_by_pattern(x) if self._by_pattern else None
        J = (self.evaluate(x, self._jacobian_at_once, self.X) if J is None else J)[:, self.free]
        if self._roots is not None:
            J *= self._roots[:, None]
        return np.vstack([J, self.decay**0.5 * np.eye(len(x))]) if self.decay else J

    def _rows(self, X: Tensor) -> Array:
        """Sweep backward for one pattern, and let `vmap` do that for all of them at once."""

        def rows(x: Tensor) -> list[Array]:
            output = self._output(x)
            entries = [output] if output.size == 1 else list(output.reshape(-1))
            with no_grad():
                return [g for entry in entries for g in gradients(entry, self.parameters)]

        parts = [
            to_pairs(value_of(g)).reshape(len(X), -1) for g in vmap(rows)(value_of(X)[:, None])
        ]
        return np.concatenate(parts, axis=1, dtype=np.float64).reshape(-1, len(self._whole))

    def _jacobian_by_pattern(self, x: np.ndarray) -> np.ndarray:
        if len(self._blocks) == 1:
            return self.evaluate(x, self._rows, self.X)
        J, each = np.empty((self.T.size, len(self._whole))), self.T.size // len(self.X)
        for rows in self._blocks:
            J[rows.start * each : rows.stop * each] = self.evaluate(x, self._rows, self.X[rows])
        return J

    def _checked_by_pattern(self, x: np.ndarray) -> np.ndarray | None:
        """Return `None` if the model branches on its input, or lets patterns affect each other."""
        native, self.native = self.native, None  # That would be no fault of the compiler's.
        try:
            J = self._jacobian_by_pattern(x)
        except (UntrackableError, ValueError, IndexError):
            return None
        finally:
            self.native = native
        output = self._output(constant(self.X)).reshape(-1)
        mix = np.cos(np.arange(len(J)))
        expected = joined(gradients(output @ mix, self.parameters))
        tolerance = np.finfo(output.dtype).eps ** 0.5 * np.sqrt(np.einsum("ij,ij->j", J, J))
        return J if (np.abs(mix @ J - expected) <= tolerance).all() else None

    def _jacobian_at_once(self, X: Tensor) -> Array:
        """Differentiate the whole output, with stand-ins in the parameters' places."""
        values = list(map(value_of, self.parameters))

        def output(stand_ins: list[Tensor]) -> Tensor:
            nodes = [x.node for x in map(from_pairs, stand_ins, values)]
            with restoring(self.parameters, nodes):
                return self._output(X)

        parts = no_grad(jacobian(output))(list(map(to_pairs, values)))
        return np.hstack([part.reshape(self.T.size, -1) for part in parts], dtype=np.float64)
