"""The warnings of `fit`: a start that cannot work, and an end that only looks like success."""

from __future__ import annotations

import copy
import warnings

import numpy as np

from minigrad.autodiff import value_of
from minigrad.data import distinct_rows, spread_rows
from minigrad.nn import MLP, Module
from minigrad.ops.vectors import to_pairs
from minigrad.train.history import History
from minigrad.train.objective import Objective, total_weight
from minigrad.train.standardized import is_chain, is_far_from_standard

_SAMPLE = 256
_CONSTANT = "the loss is no better than that of a constant answer"
_STUCK = (
    "stalled: the network has more weights than targets, and still misses them, as in a local "
    "minimum; try another seed, or more hidden units"
)


def warn_of_twins(model: Module) -> None:
    """Tell the caller of `fit` about hidden units that start equal and stay equal."""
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


def review(objective: Objective, history: History, rescaled: bool, penalized: bool) -> None:
    """Tell the caller of `fit` about a run that has failed without an error."""
    stopped, first, last = str(history.stopped), history.loss[0], history.loss[-1]
    keyword = stopped.split(":")[0]
    # One epoch is a step of the user's own loop, or of an exercise.
    constant = 0 if stopped == "epochs: ran all 1" else objective.constant_loss()
    unscaled = last > 0.9 * constant > 0 and not rescaled and is_far_from_standard(objective)
    bar = (0.9 if unscaled else 0.99) * constant
    useless = last > bar > 0
    # An epoch's loss is measured on the way, so a fast fall may have ended below it.
    if useless and (history.epochs < 2 or history.loss[-2] - last > last - bar):
        useless = _share_of_constant(objective) > bar / constant
    advice = "train for longer, or try another lr or model"
    if unscaled:
        advice = "scale T to a size of about 1, or " + advice
        if objective.arrays[0].dtype.kind not in "iu":  # Integers that stayed so are ids.
            advice = "scale X and T to a size of about 1"
            advice += ", or pass standardize=True" * is_chain(objective.model)
    if keyword == "converged" and not stopped.endswith("negligible"):
        if useless:
            keyword, history.stopped = "stalled", f"stalled: {_CONSTANT}; {advice}"
        elif last > constant / 4 > 0 and not penalized and _could_interpolate(objective):
            keyword, history.stopped = "stalled", _STUCK
    if keyword in ("limit", "stalled", "not separable"):
        warnings.warn(f"fit gave up. {history.stopped}.", stacklevel=3)
    elif keyword == "epochs" and last > 100 * abs(first) and last > 100 * (objective.baseline or 1):
        warnings.warn(
            f"Training is diverging: the loss grew from {first:.3g} to {last:.3g} by epoch "
            f"{history.epochs}. The learning rate is probably too high.",
            stacklevel=3,
        )
    elif useless:
        warnings.warn(f"After {history.epochs} epochs {_CONSTANT}; {advice}.", stacklevel=3)


def _share_of_constant(objective: Objective) -> float:
    """Return the loss over that of a constant answer, on few enough patterns to cost little."""
    brief, n = copy.copy(objective), len(objective.arrays[0])
    if n > _SAMPLE:
        brief.arrays = tuple(array[spread_rows(n, _SAMPLE)] for array in objective.arrays)
        vars(brief).pop("baseline", None)
    constant = total_weight(brief.arrays) and brief.constant_loss()
    return brief.mean_loss() / constant if constant else 0


def _could_interpolate(objective: Objective) -> bool:
    """Tell whether a network has a weight for each distinct target, and no two of them conflict."""
    X, T = (to_pairs(x).reshape(len(x), -1).astype(float) for x in objective.arrays[:2])
    weights = objective.n_weights
    if not objective.is_network or len(np.unique(X[:, 0])) * T.shape[1] > weights:
        return False
    inputs, pairs = (len(distinct_rows(rows)[0]) for rows in (X, np.hstack([X, T])))
    return inputs == pairs and inputs * T.shape[1] <= weights
