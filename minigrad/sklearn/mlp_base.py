"""The parameters and fitted attributes that both MLP estimators share with scikit-learn's."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.utils.validation import check_is_fitted, check_scalar

from minigrad.autodiff import Array
from minigrad.data import Patterns, Scale, as_numbers
from minigrad.nn import MLP
from minigrad.options import read_amount
from minigrad.sklearn.base import Estimator, canonical, strata
from minigrad.sklearn.plan import Plan, Result, Validation
from minigrad.sklearn.scaling import folded
from minigrad.train.defaults import WHOLE_BATCH
from minigrad.train.objective import Objective

_OUTPUT_NAMES: dict[Any, str] = {"linear": "identity", "sigmoid": "logistic"}
Scales = tuple[Scale, Scale]
_YOUNG = 100  # Until a stream has shown so many patterns, its scale is a guess.


@dataclass(repr=False, eq=False)
class MLPEstimator(Estimator):
    """A subclass says how targets become rows of numbers, and which output and loss suit them."""

    hidden_layer_sizes: Any = (100,)
    activation: Any = "gelu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: Any = "auto"
    batch_size: Any = "auto"
    learning_rate: str = "auto"
    learning_rate_init: Any = "auto"
    power_t: float = 0.5
    max_iter: int | None = None
    shuffle: bool = True
    random_state: Any = None
    tol: float | None = None
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.99
    epsilon: float = 1e-8
    n_iter_no_change: int | None = None
    max_fun: int | None = None
    dropout: float = 0.0
    loss: Any = None
    _summary = None  # type: Patterns | None  # Of a stream that `partial_fit` has begun.

    def _has_steps(self) -> bool:
        return str(self.solver).lower().replace("-", "") not in WHOLE_BATCH

    def _resumes(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _learn(
        self,
        patterns: Patterns,
        n_out: int,
        output: str,
        resume: bool,
        held_out: Patterns | None = None,
        partial: bool = False,
    ) -> None:
        """Train, and only then set the fitted attributes."""
        sizes = [patterns.X.shape[1], *np.ravel(self.hidden_layer_sizes).tolist(), n_out]
        self._check(sizes, output, resume, partial)
        rng = np.random.default_rng(self._next_seed) if resume else self._new_rng()
        if self.early_stopping and held_out is None:
            patterns, held_out = _split(patterns, self.validation_fraction, rng)
        dtype = self.module_.layers[0].weight.dtype if resume else patterns.X.dtype
        scales = self._scales if resume else _scales(patterns, output)
        net = folded(self.module_, scales[0].inverse(), scales[1].inverse()) if resume else None
        summary = _summary(patterns, self._summary if resume else None) if partial else None
        if net is not None and summary is not None and self._summary is not None:
            net, scales = self._rescaled(net, scales, _scales(summary, output), patterns)
        (inputs, outputs), seen = scales, self.t_ if resume else 0
        loss, targets = self._loss(output, outputs)

        def standard(X: np.ndarray, T: np.ndarray, weight: np.ndarray) -> Patterns:
            return Patterns(inputs.standardize(X).astype(dtype), targets.standardize(T), weight)

        unit = self._loss_unit(loss, outputs, n_out)
        plan = Plan(self, standard(*patterns), sizes, output, loss, unit, seen, rng)
        net = net or plan.new_network()
        alpha = self.alpha if self.alpha != "auto" else self.alpha_ if resume else None
        if partial:
            result = plan.one_epoch(net, alpha, self._memory if resume else None)
        elif held_out is None:
            result = plan.train(net, alpha, None)
        else:
            held, restore = standard(*held_out), (targets if output == "exp" else outputs).restore

            def score(net: MLP) -> float:
                return self._score(restore(net.predict(held.X)), held_out.T)

            result = plan.train(net, alpha, Validation(held, score))
        self.module_: MLP = folded(net, inputs, outputs)
        self._scales: Scales = scales
        self._summary = summary if not resume or self._summary is not None else None
        self._next_seed: int = int(rng.integers(2**63))
        self._report(result, unit, round(patterns.weight.sum()), resume)

    def _rescaled(self, net: MLP, old: Scales, new: Scales, batch: Patterns) -> tuple[MLP, Scales]:
        """Follow a stream whose scale has turned out to be another than its start suggested.

        A young stream has learned little, and keeps its standardized weights. In an older one, most
        of a batch must lie far out, so that an outlier changes nothing. It then keeps either those
        weights or its function, whichever does better on the batch.
        """
        if self.t_ < _YOUNG:
            return net, new
        columns = zip(old, batch) if self.out_activation_ == "identity" else [(old[0], batch.X)]
        far = any(np.median(abs(x.standardize(values)), 0).max() > 4 for x, values in columns)
        if not far or len(batch.X) < 10:
            return net, old

        def misfit(net: MLP) -> float:
            loss, targets = self._loss(str(net.activations[-1].name), new[1])
            data = new[0].standardize(batch.X), targets.standardize(batch.T), batch.weight
            return Objective(net, loss, *data).mean_loss()

        return min(folded(self.module_, new[0].inverse(), new[1].inverse()), net, key=misfit), new

    def _report(self, result: Result, unit: float, n: int, resume: bool) -> None:
        """Set the attributes that describe the network and its training."""
        history, self.alpha_, self._memory, scores = result
        self.history_, self.n_iter_ = history, history.epochs
        curve = [unit * each for each in history.loss]
        self.loss_curve_: list[float] = self.loss_curve_ + curve if resume else curve
        self.loss_, self.best_loss_ = curve[-1], None if scores else min(self.loss_curve_)
        self.t_: int = (self.t_ if resume else 0) + history.epochs * n
        earlier: list[float] = (self.validation_scores_ or []) if resume and scores else []
        self.validation_scores_: list[float] | None = earlier + scores or None
        self.best_validation_score_ = scores[history.best_epoch or 0] if scores else None
        sizes, output = self.module_.sizes, self.module_.activations[-1].name
        self.n_layers_, self.n_outputs_ = len(sizes), sizes[-1]
        self.out_activation_ = _OUTPUT_NAMES.get(output, output)

    def _ordered(self, patterns: Patterns) -> Patterns:
        return canonical(patterns) if self.shuffle else patterns

    def _loss(self, output: str, outputs: Scale) -> tuple[Any, Scale]:
        """Return the loss for `mg.fit`, and the scale of the targets that it takes."""
        raise NotImplementedError

    def _loss_unit(self, loss: object, outputs: Scale, n_out: int) -> float:
        """Return the factor from the loss that `mg.fit` minimizes to the one that is reported."""
        return 0.5 if loss == "mse" else n_out if loss == "binary_cross_entropy" else 1.0

    def _score(self, outputs: np.ndarray, T: np.ndarray) -> float:
        """Return what `score` would, given the network's outputs and the encoded targets."""
        raise NotImplementedError

    def _check(self, sizes: list[int], output: str, resume: bool, partial: bool) -> None:
        if resume and output != self.module_.activations[-1].name:
            raise ValueError('A warm start cannot change to or from loss="poisson". Start anew.')
        if resume and sizes != self.module_.sizes:
            raise ValueError(
                f"The trained network has sizes {self.module_.sizes}, and cannot go on as {sizes}. "
                "Call fit with warm_start=False to start anew."
            )
        if self.early_stopping and partial:
            raise ValueError("partial_fit does not support early_stopping=True: it runs one epoch.")
        if self.alpha != "auto":
            read_amount("alpha", self.alpha)
        if self.batch_size != "auto":
            check_scalar(self.batch_size, "batch_size", Integral, min_val=1)
        if self.max_iter is not None:
            check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if self.tol is not None:
            read_amount("tol", self.tol)
        if self.n_iter_no_change not in (None, np.inf):
            check_scalar(self.n_iter_no_change, "n_iter_no_change", Integral, min_val=1)
        bounds = {"min_val": 0, "max_val": 1, "include_boundaries": "left"}
        check_scalar(self.validation_fraction, "validation_fraction", Real, **bounds)

    @property
    def coefs_(self) -> list[np.ndarray]:
        """The weights of `module_`, each matrix as (in, out)."""
        check_is_fitted(self)
        return _Coefficients([layer.weight for layer in self.module_.layers])

    @coefs_.setter
    def coefs_(self, matrices: list[Array]) -> None:
        self.coefs_[:] = matrices

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """The biases of `module_`."""
        check_is_fitted(self)
        return _Coefficients([layer.bias for layer in self.module_.layers])

    @intercepts_.setter
    def intercepts_(self, vectors: list[Array]) -> None:
        self.intercepts_[:] = vectors


class _Coefficients(list[np.ndarray]):
    """The arrays of some tensors, transposed. Assigning to an item changes its tensor."""

    def __init__(self, tensors: list[Any]) -> None:
        super().__init__(tensor.data.T for tensor in tensors)
        self._tensors = tensors

    def __reduce__(self) -> tuple[type, tuple[list[np.ndarray]]]:
        return list, (list(self),)

    def __setitem__(self, index: Any, given: Any) -> None:
        chosen = range(len(self))[index]
        places, new = (chosen, given) if isinstance(chosen, range) else ([chosen], [given])
        new = [np.array(as_numbers(x, "The coefficients")) for x in new]
        if [x.shape for x in new] != (shapes := [self[i].shape for i in places]):
            raise ValueError(f"The network has shapes {shapes} here, not {[x.shape for x in new]}.")
        for i, values in zip(places, new):
            self._tensors[i].data = values.T
            super().__setitem__(i, self._tensors[i].data.T)


def _scales(patterns: Patterns, output: str) -> Scales:
    """Return the scale of the inputs, and that of the last layer's net inputs."""
    X, T, weight = patterns
    center, unit = Scale.of(X, weight)
    # A few features are spread wider, so that small weights can still make sharp bends.
    inputs = Scale(center, unit * min(X.shape[1] ** 0.5 / 3, 1))
    if output == "exp":
        return inputs, Scale(np.log(np.where(T.any(axis=0), weight @ T / weight.sum(), 1)))
    return inputs, Scale.of(T, weight) if output == "linear" else Scale()


def _summary(patterns: Patterns, earlier: Patterns | None) -> Patterns:
    """Return four rows with the weight, means, deviations and ranges of all patterns so far."""
    X, T, weight = map(np.concatenate, zip(patterns, earlier)) if earlier else patterns

    def rows(values: np.ndarray) -> np.ndarray:
        low, high, (center, unit) = values.min(0), values.max(0), Scale.of(values, weight)
        unit = np.minimum(unit, high - low)
        return np.array([center - unit, center + unit, low, high])

    return Patterns(rows(X), rows(T), weight.sum() * np.array([0.5, 0.5, 0, 0]))


def _split(patterns: Patterns, fraction: float, rng: np.random.Generator) -> tuple[Any, Any]:
    """Hold out patterns that are evenly spread over the targets."""
    n = len(patterns.X)
    if n < 3:
        raise ValueError(
            f"The validation set is too small: early_stopping needs 3 patterns, not {n}."
        )
    count = max(int(n * fraction), 2)
    groups, seed = strata(patterns, min(count, n - count, n // 2), rng), rng.integers(2**31)
    rows = train_test_split(np.arange(n), test_size=count, stratify=groups, random_state=seed)
    return patterns.rows(np.sort(rows[0])), patterns.rows(rows[1])
