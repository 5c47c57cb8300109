"""When the perceptron rule is done: at an epoch with no mistake, or when there can be none."""

from __future__ import annotations

from itertools import islice

import numpy as np

from minigrad.autodiff import Tensor, constant
from minigrad.train.history import History
from minigrad.train.lbfgs import lbfgs
from minigrad.train.objective import Objective
from minigrad.train.probe import net_input
from minigrad.train.problem import FlatObjective
from minigrad.train.stopping import StoppingRule

NOT_SEPARABLE = (
    "not separable: the patterns are not linearly separable, so the perceptron rule cannot "
    "converge; a network with a hidden layer of smooth units can learn them"
)


class Separability(StoppingRule):
    """Stop at an epoch with no mistake; or after `epochs`, if no weights could give one."""

    def __init__(self, objective: Objective, epochs: int) -> None:
        self.objective, self.epochs = objective, epochs

    def due(self, epochs: int) -> int:
        return self.epochs if epochs < self.epochs else 2 * epochs

    def first_met(self, past: list[float], new: np.ndarray) -> int | None:
        return None if new.all() else int(new.argmin()) + 1

    def check(self, history: History) -> str | None:
        if not history.loss[-1]:
            return "converged: an epoch had no mistake"
        is_due = history.epochs == self.epochs and not history.stopped
        return NOT_SEPARABLE if is_due and not is_separable(self.objective) else None


def is_separable(objective: Objective) -> bool:
    """Tell whether some weights put every pattern's net input on the side of its target.

    With s = ±1 for the side, Σ max(0, 1 − s net)² is convex. It can fall to 0 if they do, and
    stays at 1 or more if they do not.
    """
    X, T, *weights = objective.arrays
    sides = np.where(T == 1, 1.0, -1.0)
    counted = weights[0] > 0 if weights else True
    problem = FlatObjective(objective)

    def shortfall() -> Tensor:
        net = net_input(objective.model(constant(X))).reshape(sides.shape)
        return np.square(np.maximum(1 - sides * net, 0) * counted).sum()

    start = problem.read()
    try:
        path = lbfgs(lambda x: problem.differentiate(x, shortfall), start)
        values = [value for _, value in islice(path, 2000)]
    finally:
        problem.write(start)
    return not values or values[-1] < 1 - 1e-6 or len(values) == 2000
