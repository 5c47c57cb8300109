"""What `fit` chooses where the user has left it open: the batch size and the learning rate."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad.train.objective import Objective, sample
from minigrad.train.optimizers import SGD, Adam, Optimizer, RMSprop, Rprop
from minigrad.train.standardized import standardized_adam

FIRST_ORDER: dict[str, Any] = {"sgd": SGD, "adam": Adam, "rmsprop": RMSprop, "rprop": Rprop}
WHOLE_BATCH = ("lbfgs", "lm")


def batch_size(given: Any, method: Any, objective: Objective) -> int:
    """Return the number of patterns per step, for an optimizer given by name or as an object."""
    n = len(objective.arrays[0])
    if objective.name == "perceptron" and method in ("rmsprop", "rprop", *WHOLE_BATCH):
        raise ValueError(f'The perceptron rule is a kind of "sgd", and cannot use "{method}".')
    if given != "auto":
        if method in WHOLE_BATCH and (given or n) < n:
            raise ValueError(f'"{method}" uses all patterns in each step. Leave out batch_size.')
        return min(given or n, n)
    if objective.name == "perceptron":
        return 1
    if method == "rprop" or isinstance(method, Rprop):
        return n
    steps = math.ceil(n / min(max(n // 100, 32), 256))
    return math.ceil(n / steps)  # Even batches, so that the last is not tiny.


def optimizer(
    method: str, objective: Objective, batch_size: int, lr: Any, momentum: float, decay: float
) -> Optimizer:
    """Make a first-order optimizer by name."""
    if objective.name == "perceptron":
        method, lr = "sgd", 1.0 if lr is None else lr
    if lr is None:
        lr = _learning_rate(method, objective, batch_size, momentum)
        if method == "adam" and (adapted := standardized_adam(objective, lr, decay)):
            return adapted
    options = {"momentum": momentum} if momentum else {}
    rate = 0 if callable(lr) else lr
    return FIRST_ORDER[method](objective.parameters, rate, weight_decay=decay, **options)


def _learning_rate(method: str, objective: Objective, batch_size: int, momentum: float) -> float:
    fan_in = max(p.shape[-1] if p.ndim > 1 else 1 for p in objective.parameters)
    if method != "sgd":  # A step moves every weight about equally, so a net input by fan_in times.
        return min(0.01, 0.3 / fan_in) * (1 - momentum)
    # Steepest descent is stable below 2 / curvature, which grows with a layer's squared input.
    X = sample(objective.arrays[0])
    curvature = max(np.square(X).sum() / len(X) + 1, fan_in / 2, 4)
    return 1 / curvature / (batch_size if objective.summed else 1)
