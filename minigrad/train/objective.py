"""What `fit` minimizes: a model, a loss and data, checked against each other before training."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any

import numpy as np

from minigrad.engine import Tensor, vmap
from minigrad.engine.graph import Node, between, history
from minigrad.engine.mode import switch
from minigrad.engine.tensor import value_of, wrap
from minigrad.nn import losses
from minigrad.nn.data import as_numbers, class_numbers, one_hot, require_finite, training_data
from minigrad.nn.module import Module, evaluate, float_type
from minigrad.nn.parameters import frozen
from minigrad.ops import fused
from minigrad.ops.elementwise import flat
from minigrad.ops.neural import heaviside_op, logits_of, signum_op
from minigrad.train.epochs import Epochs

Arrays = tuple[np.ndarray, ...]  # Patterns, targets and, if there are any, sample weights.

_OPS = {
    "sse": fused.squared_error_op,
    "mse": fused.squared_error_op,
    "mae": fused.absolute_error_op,
    "huber": fused.huber_op,
    "cross_entropy": fused.cross_entropy_op,
    "binary_cross_entropy": fused.binary_cross_entropy_op,
    "perceptron": fused.squared_error_op,
}
_HARD_LIMITS: dict[Any, tuple[float, float]] = {signum_op: (-1.0, 1.0), heaviside_op: (0.0, 1.0)}


class Objective:
    """A model with its loss and its training data.

    Attributes:
        name: That of a built-in loss, or `None` for a user's `function`.
        summed: Whether the loss of a batch is a sum over its patterns, rather than a mean.
        parameters: The model's parameters that are not wholly frozen.
        is_deep: Whether there is more to the model than one layer with its activation.
        arrays: The training data.
    """

    def __init__(self, model: Module, loss: Any, X: Any, T: Any, sample_weight: Any) -> None:
        self.model, self.dtype = model, float_type(model)
        self.parameters = [
            p for p in model.parameters() if (mask := frozen(p)) is None or not mask.all()
        ]
        X, T = training_data(X, T, model._n_in, self.dtype, flat=True)
        output = self._probe(X)
        self.bounds = _HARD_LIMITS.get(output.node.op, model.output_range)
        self.is_deep = not _is_single_layer(output.node, self.parameters)
        self.name = self._loss_name(loss, output)
        self.function = None if self.name else loss
        self._axes = (output.ndim - 1,) if self.name == "cross_entropy" else None
        self._squashed = self.is_entropy and logits_of(output, self._axes) is not None
        self._check_output(output)
        self.arrays: Arrays = (X, self._targets(T))
        self.summed = self.name in ("sse", "perceptron") or (not self.name and self._adds_up())
        # The factor that turns the op's sum into the loss, summed over patterns.
        self.scale = 0.5 if self.summed else 1.0 if self._axes else 1 / self.width
        if sample_weight is not None:
            self.arrays += (self._weights(sample_weight),)

    def _probe(self, X: np.ndarray) -> Tensor:
        """Run the model on a few patterns, to see the shape and the graph of its output."""
        rows = X[: 256 if self.model._n_in is None else 1]
        output = evaluate(switch(grad=True)(self.model), wrap(Node(rows)))
        if not (self.parameters and isinstance(output, Tensor) and output.requires_grad):
            raise ValueError(
                "There is nothing to train. The model's output must be one tensor, computed from "
                "parameters that have requires_grad=True and are not frozen."
            )
        if output.shape[:1] != (len(rows),) and len(rows) > 1:
            raise ValueError(
                f"For {len(rows)} patterns the model's output has shape {output.shape}, but fit "
                "needs one row for each pattern."
            )
        self.shape = output.shape[output.shape[:1] == (len(rows),) :]
        self.width = output.size // len(rows)
        return output

    def _loss_name(self, loss: Any, output: Tensor) -> str | None:
        if loss is None:
            if logits_of(output, (output.ndim - 1,)) is not None:
                return "cross_entropy"
            return "perceptron" if output.node.op in _HARD_LIMITS and not self.is_deep else "sse"
        if callable(loss):
            return next((name for name in _OPS if getattr(losses, name, None) is loss), None)
        if (name := str(loss).lower()) not in _OPS:
            raise ValueError(
                f"There is no loss {loss!r}. Give a function, or one of: {', '.join(_OPS)}."
            )
        return name

    @property
    def is_entropy(self) -> bool:
        """Whether the loss is one of the cross-entropies."""
        return self.name in ("cross_entropy", "binary_cross_entropy")

    def _check_output(self, output: Tensor) -> None:
        if self.name == "perceptron":
            if output.node.op not in _HARD_LIMITS or self.is_deep:
                raise ValueError(
                    "The perceptron rule trains a single layer of signum or heaviside units. For "
                    'other networks use smooth activations, such as "tanh", and loss="sse".'
                )
        else:
            _require_slopes(output.node, self.parameters)
        if self.name == "cross_entropy" and self.width < 2:
            raise ValueError(
                'cross_entropy needs an output for each class. Use loss="binary_cross_entropy".'
            )
        if self.is_entropy and not self._squashed and self.bounds:
            needed = "softmax" if self._axes else "sigmoid"
            raise ValueError(
                f'{self.name} needs output="{needed}" or "linear". This output is squashed into '
                f"{self.bounds} in another way, and would be squashed twice."
            )

    def data(self, X: Any, T: Any) -> Arrays:
        """Prepare more patterns and targets as the training data was."""
        X, T = training_data(X, T, self.model._n_in, self.dtype, flat=True)
        if X[0].size != self.arrays[0][0].size:
            raise ValueError(f"X has shape {X.shape}, but the training X {self.arrays[0].shape}.")
        return X.reshape(len(X), *self.arrays[0].shape[1:]), self._targets(T)

    def _targets(self, T: np.ndarray) -> np.ndarray:
        """Return a row of targets in the shape of each pattern's output."""
        n, shape = len(T), (len(T), *self.shape)
        if T.size == n * self.width and (T.ndim < 3 or T.squeeze().shape[-1:] == shape[-1:]):
            self._check_range(T)
            return T.reshape(shape)
        if T.size * shape[-1] == n * self.width and (self.name or (T == np.floor(T)).all()):
            hot = one_hot(class_numbers(T, shape[-1]), shape[-1]).reshape(shape)
            if self.bounds == (-1, 1):
                hot = np.where(hot, np.int8(1), np.int8(-1))
            return hot if self._axes else hot.astype(self.dtype)
        if not self.name:
            return T
        raise ValueError(
            f"T has shape {T.shape}, but the model's output has shape {shape}. Give a target for "
            "each output, or a class number for each pattern."
        )

    def _check_range(self, T: np.ndarray) -> None:
        bounds = (0.0, 1.0) if self.is_entropy else self.bounds
        if bounds is None or not self.name:
            return
        (low, high), least, most = bounds, T.min(), T.max()
        found = f"The targets run from {least:g} to {most:g}, but"
        if self.name == "perceptron" and not np.isin(T, bounds).all():
            raise ValueError(
                f"{found} these units give only {low:g} and {high:g}. Targets of 0 and 1 need "
                'output="heaviside", and targets of −1 and 1 need output="signum".'
            )
        excess = max(low - least, most - high) / (high - low)
        if self.is_entropy and excess > 1e-6:
            raise ValueError(
                f"{found} {self.name} needs probabilities from 0 to 1. For ±1 use (T + 1) / 2."
            )
        if excess > 0.25:
            problem = f"{found} the output's range is only {low:g} to {high:g}, as a"
            problem += " tanh's is." if low else " sigmoid's is."
            if np.isin(T, (-1, 1)).all():
                raise ValueError(f'{problem} Use output="tanh", or the targets (T + 1) / 2.')
            warnings.warn(f'{problem} Rescale them, or use output="linear".', stacklevel=6)

    def _weights(self, sample_weight: Any) -> np.ndarray:
        weights, n = as_numbers(sample_weight, "sample_weight", self.dtype), len(self.arrays[0])
        if weights.shape not in ((n,), (n, 1)):
            raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} patterns.")
        require_finite(weights, "sample_weight")
        if weights.min() < 0 or not weights.any():
            raise ValueError("sample_weight must not be negative anywhere, nor zero everywhere.")
        weights = weights.reshape(n, *(1,) * len(self.shape))
        return weights if self.summed else weights / weights.mean()

    def _adds_up(self) -> bool:
        """Tell whether the user's loss is a sum: then a batch given twice counts double."""
        rows = np.arange(min(len(self.arrays[0]), 128))
        once, twice = (
            evaluate(self.loss, *[wrap(Node(a[index])) for a in self.arrays])[0]
            for index in (rows, np.tile(rows, 2))
        )
        if np.size(once) != 1 or not isinstance(once, Tensor):
            raise ValueError(
                "The loss must return one number, computed from the output tensor, but it gave "
                f"{type(once).__name__} of shape {np.shape(once)}. End it with .sum() or .mean()."
            )
        return abs(twice.item() - 2 * once.item()) < abs(twice.item() - once.item())

    summed = True  # Until `_adds_up` has looked.

    def loss(self, x: Tensor, t: Tensor, w: Tensor | None = None) -> tuple[Any, Any]:
        """Return a batch's loss to differentiate, and its value summed over the patterns."""
        z, shape = self.model(x), t.shape
        count = 1 if self.summed else shape[0]
        if self.name is None:
            loss = self.function(z, t) if w is None else self._weighted(z, t, w) / count
            return loss, value_of(loss) * count
        if self.name == "perceptron":
            return self._perceptron(z, t, 1.0 if w is None else w)
        if self._squashed:
            z = logits_of(z, self._axes)
        if z.shape != shape:
            z = z.reshape(shape)
        scale = self.scale / count
        loss = _OPS[self.name](z, t, scale if w is None else w * scale, None)
        return loss, value_of(loss) if count == 1 else value_of(loss) * count

    def total(self, *batch: Tensor) -> Any:
        """Return a batch's loss, summed over its patterns."""
        return self.loss(*batch)[1]

    def _weighted(self, z: Tensor, t: Tensor, w: Tensor) -> Any:
        each = vmap(lambda z, t: self.function(z[None], t[None]))(z, t)
        return (each.reshape(-1) * w.reshape(-1)).sum()

    def _perceptron(self, z: Tensor, t: Tensor, w: Any) -> tuple[Any, Any]:
        """Descending Σ (z − t) net, with z held fixed, adds η (t − z) x to the weights."""
        total = value_of(fused.squared_error_op(z.detach(), t, w * self.scale, None))
        if not z.requires_grad:
            return None, total
        return ((z.detach() - t) * w * wrap(z.node.inputs[0])).sum(), total

    def require_finite_start(self) -> None:
        """Refuse weights at which the loss cannot even be computed."""
        with np.errstate(all="ignore"):
            total = Epochs.evaluator(self.total, self.arrays)()
        if not np.isfinite(total):
            raise FloatingPointError(
                f"The loss is {total} in epoch 1, before any weight has changed. Start from other "
                "weights, or scale the data; mg.detect_anomaly() finds the operation at fault."
            )

    @cached_property
    def baseline(self) -> float | None:
        """The loss per pattern of always answering the mean target; `None` for a user's loss."""
        if self.name is None:
            return None
        T = self.arrays[1]
        T = T[:: len(T) // 4099 + 1].astype(np.float64)
        mean = T.mean(axis=0)
        if self.is_entropy:
            mean = np.log(mean + 1e-12) - (0 if self._axes else np.log(1 - mean + 1e-12))
        return float(_OPS[self.name](np.broadcast_to(mean, T.shape), T, self.scale / len(T), None))

    @property
    def midpoint(self) -> float:
        """The output that lies halfway between the lowest and the highest target."""
        if self.is_entropy:
            return 0.5 if self._squashed else 0.0
        return (float(self.arrays[1].min()) + float(self.arrays[1].max())) / 2


def mass(arrays: Arrays) -> float:
    """Return the number of patterns, each counted with its sample weight."""
    return float(arrays[2].sum(dtype=np.float64)) if len(arrays) > 2 else len(arrays[0])


def _is_single_layer(root: Node, parameters: list[Tensor]) -> bool:
    """Tell whether all that comes before the last op is linear in the parameters."""
    path = set(between([p.node for p in parameters], [root]))
    for node in path - {root}:
        if node.op is not None and node.op.kind != "linear":
            moving = [parent in path for parent in node.inputs]
            product = node.op.name in ("affine", "matmul", "multiply") and not all(moving[:2])
            if not (product or node.op.name in ("add", "subtract", "astype")):
                return False
    return True


def _require_slopes(root: Node, parameters: list[Tensor]) -> None:
    """Refuse a parameter that reaches the output only through step functions."""
    nodes, reached, steps = history([root]), {root}, []
    for node in reversed(nodes):
        if node in reached and node.op is not None:
            if node.op.vjps[0] is flat:
                steps.append(node.op.name)
            else:
                reached.update(node.inputs)
    cut_off = set(nodes) - reached
    if stuck := [p.name for p in parameters if p.node in cut_off]:
        raise ValueError(
            f"The derivative of {steps[0]} is zero everywhere, so gradient descent cannot move "
            f'{stuck[0]}. Use a smooth activation such as "tanh" or "sigmoid", or freeze the '
            "weights before it."
        )
