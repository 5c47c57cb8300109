"""What `alpha="auto"` settles by cross-validation: the weight decay and the number of epochs."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from sklearn.model_selection import StratifiedKFold

from minigrad.autodiff import Tensor, switch
from minigrad.compiling import thread_limit
from minigrad.data import Patterns, Scale, distinct_rows
from minigrad.nn import MLP
from minigrad.nn.losses import ENTROPIES
from minigrad.sklearn.base import strata
from minigrad.sklearn.scaling import folded
from minigrad.train.descent import Descent
from minigrad.train.epochs import Epochs
from minigrad.train.objective import Objective
from minigrad.train.stopping import Limit
from minigrad.train.trainer import Trainer

if TYPE_CHECKING:
    from minigrad.sklearn.plan import Plan

# A strength is the weight decay times the number of patterns.
STRENGTHS = (30, 10, 3, 1, 0.3, 0.1, 0.01, 0.001)
_SURVIVORS = (3, 1)  # How many strengths go on to each longer round.
_LONGER = 4
_GAIN = 0.02  # A longer round has to lower the held-out loss by this share.
_PARTS = 5
_FEWEST = 20  # With fewer distinct inputs, none can be spared.
_ENOUGH = 600  # So many held-out patterns settle a comparison.
Losses = Callable[[Sequence[float], int], Sequence[float]]


def successive_halving(losses: Losses, epochs: int, most: int) -> tuple[float, int]:
    """Return the strength and the number of epochs that do best.

    Args:
        losses: Gives the held-out loss of each of some strengths, after so many epochs.
        epochs: The length of the first round.
        most: The greatest length allowed.
    """
    ranked = sorted(zip(losses(STRENGTHS, epochs), STRENGTHS))
    for count in _SURVIVORS:
        if (longer := min(_LONGER * epochs, most)) == epochs:
            break
        strengths = [strength for _, strength in ranked[:count]]
        trial = sorted(zip(losses(strengths, longer), strengths))
        if not trial[0][0] < ranked[0][0] - _GAIN * abs(ranked[0][0]):
            break
        ranked, epochs = trial, longer
    return ranked[0][1], epochs


def folds(patterns: Patterns, rng: np.random.Generator) -> list[np.ndarray]:
    """Return masks of patterns to hold out. Each spans the targets, and parts no equal inputs."""
    first, group = distinct_rows(patterns.X)
    if len(first) < _FEWEST:
        return []
    splitter = StratifiedKFold(_PARTS, shuffle=True, random_state=rng.integers(2**31))
    splits = splitter.split(first, strata(patterns.rows(first), len(first) // _PARTS, rng))
    count = math.ceil(_ENOUGH * _PARTS / len(first))
    return [np.isin(group, held) for _, held in splits][:count]


class _Trials:
    """Trains a copy of a network again and again from the same weights. It is compiled once."""

    def __init__(self, plan: Plan, net: MLP) -> None:
        # Ranking candidates needs few digits, and float32 takes half the time.
        self.plan, self.net = plan, folded(net, Scale(), Scale(), np.float32).train()
        X, T, weights = plan.padded
        self.objective = Objective(self.net, plan.loss, X, T, weights, is_padded=True)
        self.optimizer = plan.optimizer(self.net, 0)
        rng = np.random.default_rng(0)
        self.descent = Descent(self.objective, self.optimizer, plan.batch_size, rng, "auto", 10**6)
        self.start = self.descent.snapshot()

    def run(self, decay: float, epochs: int, held: np.ndarray, rng: np.random.Generator) -> float:
        """Train without the `held` patterns, and return their summed loss."""
        X, T, weight = self.objective.arrays
        given, descent = self.plan.padded.weight, self.descent
        self.start.restore()
        self.optimizer.decay.data = decay
        descent.schedule = self.plan.schedule(self.net, epochs)
        descent.rng = descent.rng and copy.deepcopy(rng)
        # Leaving rows out by weight keeps the shapes, and so the machine code.
        weight.flat[:] = (kept := given * ~held) / kept.mean()
        try:
            with switch(grad=True):
                Trainer(descent, [Limit(epochs)]).run()
        except FloatingPointError:
            return math.inf
        arrays = X[held], T[held], given[held].reshape(-1, *weight.shape[1:]).astype(weight.dtype)
        # A cross-entropy would mind a few confident mistakes more than many hesitant ones.
        loss = self._brier if self.objective.name in ENTROPIES else self.objective.total
        with np.errstate(all="ignore"):
            return np.nan_to_num(Epochs.evaluator(loss, arrays)(), nan=math.inf)

    def _brier(self, x: Tensor, t: Tensor, weight: Tensor) -> Tensor:
        return np.sum(weight * (self.net(x) - t) ** 2)


def choose(
    plan: Plan, net: MLP, size: float, held_out: list[np.ndarray], rng: np.random.Generator
) -> tuple[float, int]:
    """Return the weight decay and the epochs for `net`, whose loss starts at about `size`."""
    epochs, unit = min(plan.first_epochs, plan.most_epochs), size / plan.n
    masks = [np.pad(x, (0, len(plan.padded.X) - plan.n)) for x in held_out]
    own = threading.local()

    def trial(strength: float, epochs: int, held: np.ndarray) -> float:
        if not hasattr(own, "trials"):
            own.trials = _Trials(plan, net)
        return own.trials.run(strength * unit, epochs, held, rng)

    def losses(strengths: Sequence[float], epochs: int) -> list[float]:
        runs = [[pool.submit(trial, each, epochs, held) for held in masks] for each in strengths]
        return [sum(run.result() for run in row) for row in runs]

    # Machine code runs without the interpreter's lock. A user's own code may not expect threads.
    pool = ThreadPoolExecutor(thread_limit() if plan.is_built_in else 1)
    try:
        strength, epochs = successive_halving(losses, epochs, plan.most_epochs)
    finally:
        pool.shutdown(cancel_futures=True)
    return strength * unit, epochs
