"""The warnings of `fit`: a start that cannot work, and an end that only looks like success."""

from __future__ import annotations

import warnings

from minigrad.engine.tensor import value_of
from minigrad.nn import MLP, Module
from minigrad.train.history import History
from minigrad.train.objective import Objective
from minigrad.train.standardized import is_far_from_standard

_SATURATED = "stalled: the loss is about that of a constant answer; scale X and T to about ±1"


def warn_of_twins(model: Module) -> None:
    """Tell the caller of `fit` about hidden units that can never part."""
    if not isinstance(model, MLP) or (layer := model.uniform_layer()) is None:
        return
    below, above = model.layers[layer : layer + 2]
    zero = not any(value_of(p).any() for p in (*below.parameters(), above.weight))
    stuck = zero and not value_of(model.activations[layer](value_of(below.weight).T)).any()
    warnings.warn(
        f"The hidden units of layers[{layer}] all have the same weights. They get the same "
        "gradient too, so they stay identical and act as one. "
        + "Being all zero, they pass no signal on and no error back, and never move. " * stuck
        + "Start from random weights.",
        stacklevel=3,
    )


def review(objective: Objective, history: History, standardized: bool) -> None:
    """Tell the caller of `fit` about a run that has failed without an error."""
    keyword, first, last = str(history.stopped).split(":")[0], history.loss[0], history.loss[-1]
    if keyword == "converged" and objective.is_network and not standardized:
        idle = 0 < 0.9 * (objective.baseline or 0) < last
        if idle and is_far_from_standard(objective):
            keyword, history.stopped = "stalled", _SATURATED
    if keyword in ("limit", "stalled", "not separable"):
        warnings.warn(f"fit gave up. {history.stopped}.", stacklevel=3)
    elif keyword == "epochs" and last > 100 * abs(first) and last > 100 * (objective.baseline or 1):
        warnings.warn(
            f"Training is diverging: the loss grew from {first:.3g} to {last:.3g} by epoch "
            f"{history.epochs}. The learning rate is probably too high.",
            stacklevel=3,
        )
