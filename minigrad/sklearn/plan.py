"""Training an MLP on standardized patterns, as an estimator's parameters ask."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from minigrad.autodiff import no_grad, switch, value_of
from minigrad.compiling import blas_at_rest
from minigrad.data import Patterns, sample
from minigrad.nn import MLP
from minigrad.options import read_amount, read_name
from minigrad.sklearn import search
from minigrad.sklearn.decay import DECAYING, Decaying
from minigrad.train import History
from minigrad.train.defaults import WHOLE_BATCH, usual_batch_size
from minigrad.train.descent import Descent
from minigrad.train.objective import Objective
from minigrad.train.snapshot import snapshots
from minigrad.train.stopping import Callback, Limit, Patience, StoppingRule
from minigrad.train.trainer import Trainer
from minigrad.train.whole_batch import SmallGradient, WholeBatch, make_problem

_SCHEDULES = ("auto", "constant", "invscaling", "adaptive")
_PLAIN_SGD = "auto", "sgd", True  # Given a rate, "sgd" keeps it, as scikit-learn's does.
_DEFAULT_ALPHA = 1e-4  # scikit-learn's, for where none is chosen.
# The search's first round has some epochs, and as many more as a fixed amount of work allows. A
# pattern costs one unit of work for each weight, and some more for the activations.
_FEWEST_EPOCHS, _FIRST_WORK, _WORK_PER_PATTERN = 10, 150_000_000, 5000


class Result(NamedTuple):
    """What happened, the alpha that was used, the optimizer's state, and validation scores."""

    history: History
    alpha: float
    memory: Any
    scores: list[float]


class Validation(NamedTuple):
    """Standardized patterns to stop early on, and the way to score a network on them."""

    patterns: Patterns
    score: Callable[[MLP], float]


class Plan:
    """One call of an estimator's `fit` or `partial_fit`.

    Args:
        settings: The estimator.
        patterns: The standardized training data.
        sizes: Those of the network's layers.
        output: The activation of the last layer.
        loss: As for `mg.fit`. It is a mean over the patterns.
        unit: The factor from that loss to the one that is reported.
        seen: How many patterns earlier calls have trained on.
        rng: The source of all randomness.
    """

    def __init__(
        self,
        settings: Any,
        patterns: Patterns,
        sizes: list[int],
        output: str,
        loss: Any,
        unit: float,
        seen: int,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.patterns, self.sizes, self.output = settings, patterns, sizes, output
        self.loss, self.unit, self.seen, self.rng = loss, unit, seen, rng
        self.solver = read_name("solver", settings.solver, (*DECAYING, *WHOLE_BATCH))
        self.kind = read_name("learning_rate", settings.learning_rate, _SCHEDULES)
        self.is_built_in = not (callable(settings.loss) or callable(settings.activation))
        self.n, self.padded = (n := len(patterns.X)), patterns
        if self.solver in (*WHOLE_BATCH, "rprop"):
            self.batch_size = averaged = n
        elif settings.batch_size == "auto":
            self.batch_size, averaged = usual_batch_size(n), min(200, n)
            # Rows of no weight fill the last batch, so that only one size has to be compiled.
            self.padded = patterns.rows(np.arange(n + -n % self.batch_size) % n)
            self.padded.weight[n:] = 0
        else:
            self.batch_size = averaged = min(settings.batch_size, n)
        # scikit-learn halves its squared error, sums over the outputs, and divides its penalty by
        # its batch size. Its gradient is ours times `factor`.
        self.factor = {"mse": sizes[-1] / 2, "binary_cross_entropy": sizes[-1]}.get(loss, 1.0)
        self.decay_per_alpha = 1 / (self.factor * averaged)
        self.most_epochs = settings.max_iter or 10**9
        work = n * (sum(a * b for a, b in pairwise(sizes)) + _WORK_PER_PATTERN)
        self.first_epochs = min(_FIRST_WORK // work + _FEWEST_EPOCHS, 1000)
        self.usual_epochs = 4 * self.first_epochs

    def new_network(self) -> MLP:
        """Make a network whose first units each have their bend at a pattern."""
        settings, X = self.settings, self.patterns.X
        net = MLP(
            self.sizes,
            settings.activation,
            self.output,
            dropout=settings.dropout,
            seed=self.rng,
            dtype=X.dtype,
        )
        if len(net.layers) > 1:
            first, d = net.layers[0], X.shape[1]
            weight = self.rng.normal(size=first.weight.shape) / (d**0.5 * (1 if d < 9 else 2))
            if self.n > 1:  # No gradient would ever correct the links from a constant feature.
                weight[:, np.ptp(X, axis=0) == 0] = 0
            first.weight.data = weight
            bends = X[self.rng.integers(self.n, size=len(weight))]
            if self.n == 1:  # A stream has shown one pattern, and the next may lie anywhere.
                bends = self.rng.normal(size=bends.shape)
            first.bias.data = -np.vecdot(weight, bends)  # type: ignore[union-attr]
        if self.solver != "sgd":  # Plain descent would be slow to grow them.
            net.layers[-1].weight.data *= 0.2
        return net

    def train(self, net: MLP, alpha: float | None, validation: Validation | None) -> Result:
        """Train `net` to the end. An `alpha` of `None` is chosen here."""
        settings, epochs = self.settings, self.settings.max_iter or 4 * self.usual_epochs
        rng = np.random.default_rng(self.rng.integers(2**63))  # Drawn with or without a search.
        searching = alpha is None and self.solver == "adam" and validation is None
        if searching and (folds := search.folds(self.patterns, rng)):
            size = 1 if self.is_built_in else abs(self._objective(net).mean_loss())
            decay, epochs = search.choose(self, net, size, folds, rng)
            alpha = decay / self.decay_per_alpha
        if self.solver in WHOLE_BATCH:
            epochs = min(filter(None, (settings.max_iter, settings.max_fun)), default=0)
        result = self._run(net, alpha, epochs, validation)
        history, asked = result.history, (settings.max_iter, settings.max_fun)
        history.settings = {"alpha": result.alpha, "max_iter": epochs or None}
        too_few = self.solver in WHOLE_BATCH or history.epochs < self.usual_epochs / 8
        if history.epochs in asked and too_few or str(history.stopped).startswith("limit"):
            warnings.warn(
                f"Training was cut off after {history.epochs} epochs and has probably not "
                "converged. Raise max_iter, or leave it out.",
                ConvergenceWarning,
                stacklevel=5,
            )
        return result

    def one_epoch(self, net: MLP, alpha: float | None, memory: Any) -> Result:
        """Go through the patterns once, with an optimizer that takes up from `memory`."""
        return self._run(net, alpha, None, None, memory)

    def _objective(self, net: MLP) -> Objective:
        with blas_at_rest(sum(p.size for p in net.parameters())):
            return Objective(net, self.loss, *self.padded, is_padded=True)

    @switch(grad=True, evaluating=False)
    def _run(
        self,
        net: MLP,
        alpha: float | None,
        epochs: int | None,
        validation: Validation | None,
        memory: Any = None,
    ) -> Result:
        """Train for `epochs`: to convergence if that is 0, and one of a stream if it is `None`."""
        settings, objective, optimizer = self.settings, self._objective(net.train()), None
        alpha = _DEFAULT_ALPHA if alpha is None else alpha
        tol, patience, decay = settings.tol, settings.n_iter_no_change, alpha * self.decay_per_alpha

        def stopping(epochs: float, score: Callable[[History], float]) -> Patience:
            return Patience(epochs + 1, snapshots(net), score, tol or 0)  # As scikit-learn counts.

        method: WholeBatch | Descent
        rules: list[StoppingRule] = []
        if self.solver in WHOLE_BATCH:
            method = WholeBatch(make_problem(self.solver, objective, decay), [])
            rules += [] if tol is None else [SmallGradient(method, tol * self.n / self.factor)]
            rules += (
                [Limit(epochs or 10_000)] if tol else method.convergence(epochs or None, None)[1]
            )
        else:
            optimizer, rng = self.optimizer(net, decay), self.rng if settings.shuffle else None
            if memory is not None and memory.keys() == optimizer.named_tensors().keys():
                optimizer.load_state_dict(memory)
            method = Descent(objective, optimizer, self.batch_size, rng, "auto", epochs or 1)
            method.schedule = self.schedule(net, epochs)
            if validation is None and (tol, patience) != (None, None):
                rules.append(stopping(patience or 10, lambda past: -self.unit * past.loss[-1]))
            rules.append(Limit(epochs or 1))
        held_out, scores = {}, []
        if validation is not None:
            held_out["validation_loss"] = objective.data(*validation.patterns[:2])
            patience = patience or max(20, 500 * self.batch_size // self.n)
            rule = stopping(patience, lambda _: validation.score(net))
            rules, scores = [rule, *rules], rule.scores
        if settings.verbose:
            rules.append(Callback(self._print))
        trainer = Trainer(method, rules, held_out)
        try:
            trainer.run()
        except FloatingPointError as error:
            if not scores:
                raise
            warnings.warn(f"{error} The best before it are kept.", ConvergenceWarning, stacklevel=2)
            scores.append(math.nan)
        return Result(trainer.history, alpha, optimizer and optimizer.state_dict(), scores)

    def _print(self, history: History) -> None:
        print(f"Iteration {history.epochs}, loss = {self.unit * history.loss[-1]:.8f}")

    def optimizer(self, net: MLP, decay: float) -> Decaying:
        """Make the solver for `net`."""
        settings = self.settings
        constants = {
            "adam": {"betas": (settings.beta_1, settings.beta_2), "eps": settings.epsilon},
            "sgd": {"momentum": settings.momentum, "nesterov": settings.nesterovs_momentum},
        }.get(self.solver, {})
        selective = self.solver == "adam" and self.output == "linear" and len(self.sizes) > 2
        return DECAYING[self.solver](net, decay, selective, lr=0, **constants)

    def _peak(self, net: MLP) -> float:
        if (given := self.settings.learning_rate_init) != "auto":
            factor = self.factor if self.solver == "sgd" else 1
            return read_amount("learning_rate_init", given) * factor
        if self.solver != "sgd":
            return min(0.02, 2 / max(self.sizes[:-1])) / (1 if self.solver == "adam" else 2)
        # Descent is stable below about 1 / curvature, which grows with a layer's squared input.
        with no_grad(), switch(evaluating=True):
            X = sample(self.patterns.X)
            inputs = [X, *(value_of(output) for _, output in net.signals(X)[:-1])]
        return min(self.factor, 1) / (10 + sum(np.square(x).sum() / len(x) for x in inputs))

    def schedule(self, net: MLP, epochs: int | None) -> Callable[[int], float]:
        """Return the learning rate as a function of the epoch. A stream has no `epochs`."""
        settings, peak = self.settings, self._peak(net)
        is_given = settings.learning_rate_init != "auto"
        if epochs is None and not is_given and self.solver != "sgd":
            peak /= 10
        if self.kind == "invscaling":
            return lambda epoch: peak / (self.seen + epoch * self.n + 1) ** settings.power_t
        if (
            not epochs
            or self.kind == "constant"
            or (self.kind, self.solver, is_given) == _PLAIN_SGD
        ):
            return lambda epoch: peak
        return lambda epoch: peak * (1 + math.cos(math.pi * epoch / epochs)) / 2
