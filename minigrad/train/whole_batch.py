"""Training by L-BFGS or Levenberg-Marquardt, for which an epoch is one accepted step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from minigrad import compiling
from minigrad.nn.layers import Dropout
from minigrad.nn.normalization import BatchNorm
from minigrad.train.epochs import Epochs
from minigrad.train.history import History
from minigrad.train.lbfgs import lbfgs
from minigrad.train.levenberg import levenberg_marquardt
from minigrad.train.objective import Arrays, Objective, total_weight
from minigrad.train.problem import FlatObjective
from minigrad.train.residuals import Residuals
from minigrad.train.standardized import Coordinates, Rescaling
from minigrad.train.stopping import Limit, Plateau, Rules, Settled, StoppingRule, Tolerance

_MOST_EPOCHS = 10_000
_LONG_VECTOR = 8192
_PROBATION = 5  # Epochs, in which a run may turn out to be over.


def make_problem(method: str, objective: Objective, weight_decay: float) -> FlatObjective:
    """Return the objective as the method sees it, or refuse one that it cannot minimize."""
    if any(isinstance(module, Dropout) and module.p for module in objective.model.modules()):
        raise ValueError(
            f'"{method}" needs the same loss at every step, and dropout changes it. Use '
            'optimizer="adam", or weight_decay in place of dropout.'
        )
    if any(isinstance(module, BatchNorm) for module in objective.model.modules()):
        raise ValueError(
            f'"{method}" takes the patterns apart and tries weights that it does not keep, which '
            'would spoil batch normalization. Use optimizer="adam", or mg.LayerNorm.'
        )
    return (Residuals if method == "lm" else FlatObjective)(objective, weight_decay)


class WholeBatch:
    """The `Method` that follows a path of ever better points, one at a time.

    Args:
        problem: What to minimize.
        units: Those in which the method works.
        jit: As for `fit`.
        expected: How many epochs will run unless the minimum is reached, or 0 if that is unknown.
    """

    def __init__(
        self,
        problem: FlatObjective,
        units: list[Rescaling],
        jit: bool | int | str = "auto",
        expected: int = 0,
    ) -> None:
        self.problem, self.objective = problem, problem.objective
        self.insists = jit not in ("auto", False)
        self.compiled_at = _first_compiled(problem, jit, expected)
        self.path, self.x = _path(problem, units), problem.read()
        self.values: list[float] = []  # The losses with the decay.
        self.objective.require_finite_start()

    def convergence(self, epochs: int | None, tol: float | None) -> Rules:
        """Return the rules to ask before the user's own, and those to ask after."""
        baseline, is_lm = self.objective.baseline, isinstance(self.problem, Residuals)
        first = [Tolerance(tol, Plateau(baseline, 1, 1, expected=False))] if tol else []
        limit = Limit(epochs or _MOST_EPOCHS, asked=epochs is not None)
        # A formula's constants are wanted to the last digit. A network's weights creep on for ever.
        if epochs or tol or not (self.objective.is_network or len(self.x) > 32):
            return first, [limit]
        negligible = -math.inf if baseline is None else (1e-10 if is_lm else 1e-7) * baseline
        return first, [Settled(self.values, negligible, 25 if is_lm else 100), limit]

    def _blas(self) -> AbstractContextManager[None]:
        """Products of long vectors would wake its threads, which compete with compiled code's."""
        is_shared = self._is_compiled() and self.problem.has_threads
        is_long = len(self.x) > _LONG_VECTOR
        return compiling.blas_at_rest(len(self.x)) if is_shared and is_long else nullcontext()

    def _is_compiled(self) -> bool:
        return self.problem.native is not None and not self.problem.native.failed

    def jit_as_run(self) -> bool | int | str:
        """Return the `jit` that repeats this run's rounding."""
        native = self.problem.native
        return native is not None and native.as_jit(int(self.compiled_at))

    def evaluator(self, arrays: Arrays) -> Callable[[], float]:
        return Epochs.evaluator(self.objective.total, arrays)

    def advance(self, history: History, most: int, rules: Sequence[StoppingRule]) -> list[float]:
        problem = self.problem
        if problem.native is None and history.epochs >= self.compiled_at and compiling.available():
            problem.native = compiling.attempts(self.insists)
        try:
            with np.errstate(all="ignore"), self._blas():
                self.x, value = next(self.path, (self.x, None))
        finally:
            history.compiled = self._is_compiled()
            self.problem.write(self.x)  # Whatever happens, the model is not left at a trial point.
        if value is None:
            history.stopped = "converged: no step lowers the loss"
            return [] if history.loss else [self.objective.mean_loss()]
        count = total_weight(self.objective.arrays)
        self.values.append(value / count)
        return [float(value - self.problem.decay / 2 * (self.x @ self.x)) / count]


def _first_compiled(problem: FlatObjective, jit: bool | int | str, expected: int) -> float:
    """Return the epoch from which to compile. A run may go on for as long again as it has run."""
    if jit != "auto":
        if jit:
            compiling.require_compiler()
        return 0 if jit is True else jit or math.inf  # type: ignore[return-value]
    even = max(problem.work.calls_to_pay(), _PROBATION)
    # A formula soon reaches its minimum. A network seldom does.
    return _PROBATION if expected > even and problem.objective.is_network else even


def _path(problem: FlatObjective, units: list[Rescaling]) -> Iterator[tuple[np.ndarray, float]]:
    """Yield each better point with its value. The method works in the given units."""
    start = problem.read()
    origin = start if units else np.zeros_like(start)
    frame = Coordinates(units, problem.parameters, origin)
    gain = units[-1].gain if units and not isinstance(problem, Residuals) else 1.0

    def value_and_gradient(y: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = problem.value_and_gradient(frame.point(y))
        return value * gain, frame.pull_back(gradient * gain)

    if isinstance(problem, Residuals):
        path = levenberg_marquardt(
            lambda y: problem(frame.point(y)),
            lambda y: frame.pull_back(problem.jacobian(frame.point(y))),
            start - origin,
            rescale=not problem.objective.is_network,
        )
    else:
        path = lbfgs(value_and_gradient, start - origin)
    return ((frame.point(y), value / gain) for y, value in path)


class SmallGradient(StoppingRule):
    """Stop when no entry of the gradient of the summed loss exceeds `tol`."""

    def __init__(self, method: WholeBatch, tol: float) -> None:
        self.method, self.tol = method, tol

    def check(self, history: History) -> str | None:
        gradient = self.method.problem.value_and_gradient(self.method.x)[1]
        return "tol: the gradient is small" if np.abs(gradient).max() <= self.tol else None
