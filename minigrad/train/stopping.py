"""When to stop: rules that read the training loss, and that give the same answer on any machine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from minigrad.train.history import History, Schedule
from minigrad.train.objective import Arrays, Objective
from minigrad.train.optimizers import Optimizer
from minigrad.train.snapshot import Snapshot

_PROGRESS = 0.01  # A window of epochs counts as progress if it lowers the loss by this share,
_IMPATIENCE = 5000  # and by as much again for each this many steps that have been taken.
_WINDOW = 200  # The fewest steps in a window.
# A network's loss may rest for this many steps or this many patterns, and then fall again.
_LONG_WINDOW = 2000, 64_000

NEVER = 2**62
NEGLIGIBLE, FLAT = "converged: the loss is negligible", "converged: the loss stopped falling"


class StoppingRule:
    """Says when a run is to end. Epochs run in chunks, and each rule is asked after each chunk."""

    def due(self, epochs: int) -> int:
        """Return the epoch past which the next chunk may not run, after so many."""
        return NEVER

    def first_met(self, past: list[float], new: np.ndarray) -> int | None:
        """Return after how many of the `new` losses the chunk should have ended, if it should."""
        return None

    def check(self, history: History) -> str | None:
        """Say why to stop, if it is time."""
        raise NotImplementedError

    def close(self) -> None:
        """Hear that the run has ended, in any way."""


Rules = tuple[Sequence[StoppingRule], Sequence[StoppingRule]]


class Limit(StoppingRule):
    """Stop after a number of epochs, which was either `asked` for or is the most allowed."""

    def __init__(self, epochs: int, asked: bool = True) -> None:
        self.epochs, self.asked = epochs, asked

    def due(self, epochs: int) -> int:
        return self.epochs

    def check(self, history: History) -> str | None:
        if history.epochs < self.epochs:
            return None
        if self.asked:
            return f"epochs: ran all {self.epochs}"
        return f"limit: not converged after {self.epochs} epochs"


class Callback(StoppingRule):
    """Call a function after each epoch, and stop if it returns `True`."""

    def __init__(self, function: Callable[[History], object]) -> None:
        self.function = function

    def due(self, epochs: int) -> int:
        return epochs + 1

    def check(self, history: History) -> str | None:
        answer = self.function(history)
        is_true = isinstance(answer, (bool, np.bool_)) and answer
        return "callback: it returned True" if is_true else None


class Patience(StoppingRule):
    """Stop when the score has not beaten its best by more than `tol` for some epochs.

    Args:
        epochs: How many to wait.
        snapshot: With validation, the run ends with the weights of the best score.
        score: Rates the latest epoch, and higher is better. By default it is minus the validation
            loss, or else minus the training loss.
        tol: A smaller gain does not count.
    """

    def __init__(
        self,
        epochs: float,
        snapshot: Callable[[], Snapshot],
        score: Callable[[History], float] = lambda x: -(x.validation_loss or x.loss)[-1],
        tol: float = 0,
    ) -> None:
        self.epochs, self.snapshot, self.score, self.tol = epochs, snapshot, score, tol
        self.scores: list[float] = []
        self.best, self.gained_at = (-math.inf, -math.inf), 0
        self.kept: Snapshot | None = None

    def due(self, epochs: int) -> int:
        return epochs + 1

    def check(self, history: History) -> str | None:
        self.scores.append(score := self.score(history))
        if score > self.best[0] + self.tol:
            self.gained_at = history.epochs
        # Accuracies often tie. The lower validation loss then decides.
        if (rank := (score, -(history.validation_loss or [0])[-1])) > self.best:
            self.best = rank
            if history.validation_loss:
                self.kept, history.best_epoch = self.snapshot(), history.epochs - 1
        if history.epochs - self.gained_at < self.epochs:
            return None
        keyword = "validation" if history.validation_loss else "tol" if self.tol else "patience"
        gain = f"gain of {self.tol:g}" if self.tol else "improvement"
        return f"{keyword}: no {gain} in the {self.epochs} epochs after {self.gained_at}"

    def close(self) -> None:
        if self.kept is not None:
            self.kept.restore()


class Plateau:
    """Tells the flat stretch at the start of training from the one at its end.

    A network first learns the mean target, and may rest there long before its hidden units part.
    So a loss near that `baseline` is not taken as final until many patterns have been seen. It may
    rest later too, so a flat stretch counts only once it has lasted for `stall` epochs.
    """

    def __init__(
        self, baseline: float | None, n: int, steps: int, expected: bool, weights: int = 0
    ) -> None:
        self.baseline = baseline
        self.epochs = max(100_000 // n, _WINDOW // steps) if expected else 0
        self.stall = 0
        if expected and n > 2 * weights:  # With fewer patterns, waiting would over-fit.
            self.stall = min(_LONG_WINDOW[0] // steps, _LONG_WINDOW[1] // n)

    def is_past(
        self, epoch: int | np.ndarray, loss: float | np.ndarray, first: float
    ) -> np.ndarray:
        """Tell whether a loss at this epoch can be believed, given that of the `first` epoch."""
        baseline = self.baseline or first
        return np.logical_or(loss < baseline / 4, epoch >= self.epochs)


class Tolerance(StoppingRule):
    """The θ rule: the loss has changed by less than `tol` in each of the last three epochs."""

    def __init__(self, tol: float, plateau: Plateau) -> None:
        self.tol, self.plateau = tol, plateau

    def due(self, epochs: int) -> int:
        return 2 * epochs + 16  # So that little has to be taken back.

    def check(self, history: History) -> str | None:
        met = self.first_met(history.loss[:-1], np.array(history.loss[-1:]))
        return f"tol: the loss changed by less than {self.tol:g} per epoch" if met else None

    def first_met(self, past: list[float], new: np.ndarray) -> int | None:
        losses = np.concatenate([([math.nan] * 3 + past[-3:])[-3:], new])
        small = np.abs(np.diff(losses)) < self.tol
        met = small[2:] & small[1:-1] & small[:-2]
        if not met.any():
            return None
        epochs = len(past) + 1 + np.arange(len(new))
        met &= self.plateau.is_past(epochs, new, past[0] if past else new[0])
        return int(met.argmax()) + 1 if met.any() else None


class Convergence(StoppingRule):
    """Compares the mean loss of one window of epochs with the best before it.

    Args:
        plateau: Says which losses can be believed.
        steps: The number of steps in an epoch.
        optimizer: If given, its rate is halved when the loss jitters instead of falling, and
            lowered a little when the loss only creeps.
        floor: Stop at a loss that is this share of the baseline.
    """

    def __init__(
        self,
        plateau: Plateau,
        steps: int,
        optimizer: Optimizer | None,
        floor: float,
    ) -> None:
        self.plateau, self.steps, self.floor = plateau, steps, floor
        self.optimizer, self.rates = optimizer, Schedule({0: optimizer.lr} if optimizer else {})
        self.end = self.shortest = max(_WINDOW // steps, 2)
        self.start, self.stalls, self.best, self.rate = 0, 0, math.inf, 1.0
        self.marked = 0  # The epoch of the last progress, or of the last stall that counted.

    def due(self, epochs: int) -> int:
        return self.end

    def check(self, history: History) -> str | None:
        losses, epoch = history.loss, history.epochs
        if epoch < self.end or history.stopped:
            return None
        window = np.array(losses[self.start :])
        self.start, self.end = epoch, epoch + max(self.shortest, epoch // 20)
        level, baseline = window.mean(), self.plateau.baseline
        if baseline is not None and window[-1] <= self.floor * baseline:
            return NEGLIGIBLE
        share = _PROGRESS * (1 + epoch * self.steps / _IMPATIENCE)
        falling = level + share * abs(level) < self.best
        self.stalls = 0 if falling else self.stalls + 1
        if falling:
            self.best, self.marked = level, epoch
        if falling or not self.plateau.is_past(epoch, level, losses[0]):
            return None
        if epoch - self.marked < self.plateau.stall:
            self.stalls -= 1
            return None
        self.marked = epoch
        if self.optimizer:
            self.rate /= 2 if (np.diff(window) >= 0).any() else 1.1
            self.optimizer.lr = self.rates[epoch] = self.rates[0] * self.rate
        diverging = level > 10 * max(abs(losses[0]), baseline or 0) and window[-1] > window[0]
        if (self.stalls >= (5 if self.optimizer else 10) or self.rate < 0.01) and not diverging:
            if baseline and level > 10 * baseline:
                return "stalled: the loss is far above that of a constant answer; try another lr"
            return FLAT
        return None


class Settled(StoppingRule):
    """For `values` that only fall: they are negligible, or have hardly fallen in a window."""

    def __init__(self, values: list[float], negligible: float, window: int) -> None:
        self.values, self.negligible, self.window = values, negligible, window

    def check(self, history: History) -> str | None:
        values, window = self.values, max(self.window, len(self.values) // 10)
        if values and values[-1] < self.negligible:
            return NEGLIGIBLE
        if len(values) > window and values[-1 - window] - values[-1] < _PROGRESS * abs(values[-1]):
            return FLAT
        return None


class Accuracy(StoppingRule):
    """Never stops. It records the share of patterns that are classified right after each epoch."""

    def __init__(self, objective: Objective, held_out: dict[str, Arrays]) -> None:
        self.objective = objective
        self.sets = {"accuracy": objective.arrays}
        self.sets |= {name.replace("loss", "accuracy"): x for name, x in held_out.items()}
        objective.accuracy(objective.arrays)  # It refuses targets that are no classes.

    def due(self, epochs: int) -> int:
        return epochs + 1

    def check(self, history: History) -> None:
        for name, arrays in self.sets.items():
            getattr(history, name).append(self.objective.accuracy(arrays))
