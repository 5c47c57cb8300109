"""Training an MLP on standardized patterns, as an estimator's parameters ask."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from minigrad.nn import MLP
from minigrad.nn.rbf.options import read_amount, read_name
from minigrad.nn.rbf.patterns import Patterns
from minigrad.sklearn import search
from minigrad.sklearn.decay import DECAYING, Decaying
from minigrad.sklearn.trials import Trials, amplify
from minigrad.train import History, fit

WHOLE_BATCH = ("lbfgs", "lm")
_SCHEDULES = ("auto", "constant", "invscaling", "adaptive")
_DEFAULT_ALPHA = 1e-4  # scikit-learn's, for where none is chosen.
_SEPARABLE = 0.11  # A held-out loss below this share of a blind guess's leaves little to choose.
_SHARPER = 4  # The factor on the first layer's weights, where the usual start does badly.


class Result(NamedTuple):
    """What happened, the alpha that was used, and the optimizer's state if it has one."""

    history: History
    alpha: float
    memory: Any


class Choice(NamedTuple):
    """How to train, and the held-out loss of that as a share of a blind guess's, if known."""

    decay: float
    epochs: int
    gain: float = 1
    share: float = 0


class Trainer:
    """One call of an estimator's `fit` or `partial_fit`.

    Args:
        settings: The estimator.
        patterns: The standardized training data.
        sizes: Those of the network's layers.
        output: The activation of the last layer.
        loss: As for `mg.fit`. It is a mean over the patterns.
        rng: The source of all randomness.
    """

    def __init__(
        self,
        settings: Any,
        patterns: Patterns,
        sizes: list[int],
        output: str,
        loss: Any,
        rng: np.random.Generator,
    ) -> None:
        self.settings, self.patterns, self.sizes = settings, patterns, sizes
        self.output, self.loss, self.rng = output, loss, rng
        self.solver = read_name(settings.solver, (*DECAYING, *WHOLE_BATCH), "solver")
        self.n = n = len(patterns.X)
        if self.solver in (*WHOLE_BATCH, "rprop"):
            self.batch_size = averaged = n
        elif settings.batch_size == "auto":
            self.batch_size = math.ceil(n / math.ceil(n / min(max(n // 100, 32), 256)))
            averaged = min(200, n)
        else:
            self.batch_size = averaged = min(settings.batch_size, n)
        # scikit-learn divides its penalty by its batch size, and halves its squared error.
        self.decay_per_alpha = (2 if output == "linear" else 1) / averaged
        self.most_epochs = settings.max_iter or 10**9
        steps = math.ceil(n / self.batch_size)
        self.usual_epochs = max(min(max(15 * n, 1000), 4000) // steps, 15)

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
            first.bias.data = -np.vecdot(weight, X[self.rng.integers(self.n, size=len(weight))])  # type: ignore[union-attr]
        net.layers[-1].weight.data *= 0.2
        return net

    def train(
        self, net: MLP, alpha: float | None, validation: Any = None, callback: Any = None
    ) -> Result:
        """Train `net` to the end. An `alpha` of `None` is chosen here."""
        settings = self.settings
        searching = alpha is None and self.solver == "adam" and validation is None
        if searching:
            decay, epochs, gain, _ = self._choose(net, min(self.usual_epochs, self.most_epochs))
        else:
            decay, epochs, gain = self._decay(alpha), settings.max_iter or 4 * self.usual_epochs, 1
        patience = settings.n_iter_no_change
        options = {
            "validation": validation,
            "callback": callback,
            "tol": settings.tol,
            "patience": None if patience == math.inf else patience,
        }
        if self.solver in WHOLE_BATCH:
            most = min(filter(None, (settings.max_iter, settings.max_fun)), default=None)
            history = self._fit(net, self.solver, most, weight_decay=decay, **options)
            memory, cut_short = None, history.epochs == most
        else:
            optimizer = self._optimizer(net, decay, searching and self.output == "linear")
            history = self._fit(net, optimizer, epochs, lr=self._schedule(epochs), **options)
            memory = optimizer.state_dict()
            cut_short = history.epochs == self.most_epochs < self.usual_epochs / 8
        amplify(net.layers[-1], gain)
        if cut_short:
            warnings.warn(
                f"Training was cut off after {history.epochs} epochs and has probably not "
                "converged. Raise max_iter, or leave it out.",
                ConvergenceWarning,
                stacklevel=5,
            )
        return Result(history, decay / self.decay_per_alpha, memory)

    def one_epoch(self, net: MLP, alpha: float | None, memory: Any) -> Result:
        """Go through the patterns once, with an optimizer that takes up from `memory`."""
        optimizer = self._optimizer(net, decay := self._decay(alpha), selective=False)
        if memory is not None and memory.keys() == optimizer.named_tensors().keys():
            optimizer.load_state_dict(memory)
        rate = self._peak() / (10 if self.settings.learning_rate_init == "auto" else 1)
        history = self._fit(net, optimizer, 1, lr=rate)
        return Result(history, decay / self.decay_per_alpha, optimizer.state_dict())

    def _decay(self, alpha: float | None) -> float:
        return (_DEFAULT_ALPHA if alpha is None else alpha) * self.decay_per_alpha

    def _optimizer(self, net: MLP, decay: float, selective: bool) -> Decaying:
        settings = self.settings
        constants = {
            "adam": {"betas": (settings.beta_1, settings.beta_2), "eps": settings.epsilon},
            "sgd": {"momentum": settings.momentum, "nesterov": settings.nesterovs_momentum},
        }.get(self.solver, {})
        return DECAYING[self.solver](net, decay, selective, lr=self._peak(), **constants)

    def _fit(self, net: MLP, optimizer: Any, epochs: int | None, **options: Any) -> History:
        return fit(
            net,
            self.patterns.X,
            self.patterns.T,
            loss=self.loss,
            optimizer=optimizer,
            batch_size=self.batch_size,
            epochs=epochs,
            sample_weight=self.patterns.weight,
            shuffle=self.settings.shuffle,
            seed=self.rng,
            progress=bool(self.settings.verbose),
            **options,
        )

    def _peak(self) -> float:
        if (given := self.settings.learning_rate_init) != "auto":
            return read_amount(given, "learning_rate_init")
        return min(0.02, 2 / max(self.sizes[:-1])) / (1 if self.solver == "adam" else 2)

    def _rates(self, epochs: int) -> list[float]:
        return list(map(self._schedule(epochs), range(epochs)))

    def _schedule(self, epochs: int) -> Callable[[int], float]:
        """Return the learning rate as a function of the epoch."""
        peak, kind = (
            self._peak(),
            read_name(self.settings.learning_rate, _SCHEDULES, "learning_rate"),
        )
        if kind == "invscaling":
            return lambda epoch: peak / (epoch * self.n + 1) ** self.settings.power_t
        if kind == "constant":
            return lambda epoch: peak
        return lambda epoch: peak * (1 + math.cos(math.pi * epoch / epochs)) / 2

    def _choose(self, net: MLP, epochs: int) -> Choice:
        """Return what does best on held-out patterns, and put `net` at the start that it needs."""
        folds, most = search.folds(self.patterns, self.rng), min(16 * epochs, self.most_epochs)
        if folds and self._separates_at_once(net, folds[0]):
            return Choice(search.USUAL_STRENGTH / self.n, min(self.n // 200, 50, self.most_epochs))
        if not folds or callable(self.loss) or len(net.layers) == 1:
            return self._search(net, folds, epochs, most)
        sharp = copy.deepcopy(net)
        amplify(sharp.layers[0], _SHARPER)
        by_heart = search.is_truth_table(self.patterns.X)  # No new input is left to get wrong.
        if not by_heart:
            choice = self._search(net, folds, epochs, most)
            by_heart = choice.share > search.POOR and self._is_intricate(sharp, most // 4 + 1)
        if by_heart:
            net.layers[0] = sharp.layers[0]
            return Choice(search.WEAK_STRENGTH / self.n, most)
        if self.output != "linear" and choice.share > _SEPARABLE:
            # Training turns the first units to a few directions, and some classes differ in all.
            sharp.layers[0].freeze()
            if (fixed := self._search(sharp, folds, epochs, epochs)).share < 0.9 * choice.share:
                net.layers[0] = sharp.layers[0]
                return fixed
        return choice

    def _search(self, net: MLP, folds: list[np.ndarray], epochs: int, most: int) -> Choice:
        trials = self._trials(net, self.patterns, self.batch_size, 10 * epochs)
        # The strengths suit a loss that starts near 1, as the built-in ones do.
        size = abs(trials.loss(np.full(self.n, True))) if callable(self.loss) else 1
        if not folds:
            return Choice(search.WEAK_STRENGTH * size / self.n, min(2 * epochs, most))
        # Decay also sets how sure a classifier is. The gain corrects that, so that a strength is
        # judged by the boundary that it gives.
        gains = (1,) if self.output == "linear" or callable(self.loss) else search.GAINS
        best_gain = {}

        def loss(strength: float, epochs: int) -> float:
            losses, rates = np.zeros(len(gains)), self._rates(epochs)
            for held in folds:
                trials.run(held, strength * size / self.n, rates, self.rng)
                losses += [trials.loss(held, gain) / len(folds) for gain in gains]
            best_gain[strength, epochs] = gains[losses.argmin()]
            return losses.min()

        negligible = size * (1e-5 if self.output == "linear" else 0.02)
        blind = trials.baseline or math.inf
        strength, epochs, best = search.search(loss, epochs, most, negligible, blind)
        return Choice(strength * size / self.n, epochs, best_gain[strength, epochs], best / blind)

    def _is_intricate(self, net: MLP, epochs: int) -> bool:
        """Say whether a long run fits the targets closely, and far better than shuffled ones.

        Held-out patterns cannot tell noise from a rule that needs every pattern, as the two
        spirals do. But noise is no easier to learn by heart than its shuffle.
        """

        def unexplained(patterns: Patterns) -> float:
            trials = self._trials(net, patterns, self.batch_size, epochs)
            everything, decay = np.full(self.n, True), search.WEAK_STRENGTH / self.n
            trials.run(~everything, decay, self._rates(epochs), self.rng)
            return trials.loss(everything) / (trials.baseline or math.inf)

        shuffled = self.patterns._replace(T=self.rng.permutation(self.patterns.T))
        rest = unexplained(self.patterns)
        return rest < 0.25 and unexplained(shuffled) > 1.5 * rest + 0.15

    def _separates_at_once(self, net: MLP, held: np.ndarray) -> bool:
        """Try a brief run in large batches. If that separates the classes, go on from there."""
        if self.output == "linear" or self.n < 1000 or self.settings.batch_size != "auto":
            return False
        batch_size, rates = max(self.batch_size, 128), self._rates(min(6, self.most_epochs))
        trials = self._trials(net, self.patterns, batch_size, len(rates))
        trials.run(held, search.USUAL_STRENGTH / self.n, rates, self.rng)
        blind = trials.baseline
        if not blind or trials.loss(held) > _SEPARABLE * blind or trials.loss(~held) > 0.02 * blind:
            return False
        net.load_state_dict(trials.net.state_dict())
        self.batch_size = batch_size
        return True

    def _trials(self, net: MLP, patterns: Patterns, batch_size: int, epochs: int) -> Trials:
        twin = copy.deepcopy(net)
        optimizer = self._optimizer(twin, 0, selective=self.output == "linear")
        return Trials(twin, optimizer, patterns, self.loss, batch_size, epochs)
