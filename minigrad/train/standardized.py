"""Training an MLP as if its data had mean 0 and spread 1, with no change to the data."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from minigrad.engine.mutation import assign
from minigrad.engine.tensor import Tensor, value_of
from minigrad.nn import MLP
from minigrad.nn.parameters import frozen
from minigrad.train.objective import Objective, sample
from minigrad.train.optimizers import Adam


class Units(NamedTuple):
    """Relates a layer to one with weights W′ and biases b′ that works on standardized data.

    W = factor × W′, and b = spread × b′ + level − W mean.
    """

    weight: Tensor
    bias: Tensor
    mean: np.ndarray  # Of the layer's inputs.
    factor: np.ndarray
    spread: np.ndarray  # Of its targets, as is the level.
    level: np.ndarray

    def convert(self, weight: Any, bias: Any) -> tuple[Any, Any]:
        """Turn a change of W′ and b′ into one of W and b."""
        weight = weight * self.factor
        return weight, bias * self.spread - weight @ self.mean

    def pull_back(self, weight: Any, bias: Any) -> tuple[Any, Any]:
        """Turn derivatives with respect to W and b into those with respect to W′ and b′."""
        return (weight - bias[..., None] * self.mean) * self.factor, bias * self.spread


class Coordinates:
    """`Units` for a vector x of all the parameters: x = start + convert(y)."""

    def __init__(self, units: list[Units], parameters: list[Tensor], start: np.ndarray) -> None:
        ends = accumulate(p.size for p in parameters)
        spans = {id(p): slice(end - p.size, end) for p, end in zip(parameters, ends)}
        self.layers = [(each, spans[id(each.weight)], spans[id(each.bias)]) for each in units]
        self.start = start

    def point(self, y: np.ndarray) -> np.ndarray:
        """Return the x that belongs to `y`."""
        return self.start + self._by_layer(Units.convert, y.copy())

    def pull_back(self, derivatives: np.ndarray) -> np.ndarray:
        """Turn a gradient or Jacobian with respect to x into one for y, in place."""
        return self._by_layer(Units.pull_back, derivatives)

    def _by_layer(self, change: Callable[..., Any], array: np.ndarray) -> np.ndarray:
        rows = array.shape[:-1]
        for units, w, b in self.layers:
            matrix = array[..., w].reshape(*rows, *units.weight.shape)
            matrix, array[..., b] = change(units, matrix, array[..., b])
            array[..., w] = matrix.reshape(*rows, -1)
        return array


class StandardizedAdam(Adam):
    """Takes the steps that Adam would take on standardized data, in the data's own units."""

    def __init__(
        self, params: list[Tensor], lr: float, decay: float, units: list[Units], **options: Any
    ) -> None:
        super().__init__(params, lr, **options)
        self.decay, self.units = decay, units
        places = {id(p): i for i, p in enumerate(self.params)}
        self._places = [(places[id(each.weight)], places[id(each.bias)]) for each in units]

    def _gradients(self) -> list[Any]:
        grads = super()._gradients()
        if self.decay:
            grads = [g + self.decay * value_of(p) for g, p in zip(grads, self.params)]
        for units, (w, b) in zip(self.units, self._places):
            grads[w], grads[b] = units.pull_back(grads[w], grads[b])
        return grads

    def update(self, p: Any, g: Any, rate: Any, *memory: Any) -> tuple[Any, ...]:
        """Return the change of `p` in place of its new value."""
        return super().update(0.0, g, rate, *memory)

    def _commit(self, changes: list[tuple[Tensor, Any]]) -> None:
        new = {id(tensor): value for tensor, value in changes}
        for units in self.units:
            w, b = id(units.weight), id(units.bias)
            new[w], new[b] = units.convert(_unless_frozen(units.weight, new[w]), new[b])
        for p in self.params:
            new[id(p)] = value_of(p) + _unless_frozen(p, new[id(p)])
        super()._commit([(tensor, new[id(tensor)]) for tensor, _ in changes])


def _unless_frozen(parameter: Tensor, change: Any) -> Any:
    """Respect a mask that a callback has set since training began."""
    return change if (mask := frozen(parameter)) is None else np.where(mask, 0, change)


def is_far_from_standard(objective: Objective) -> bool:
    """Tell whether the inputs or targets need rescaling."""
    return any(map(_location, objective.arrays[:2]))


def standardize(objective: Objective) -> list[Units]:
    """Return the units of the layers that need them. Weights as first drawn are moved to suit."""
    net = objective.model
    if type(net) is not MLP or len(objective.parameters) != 2 * len(net.layers):
        return []
    if any(frozen(p) is not None for p in objective.parameters):
        return []
    inputs = _location(objective.arrays[0])
    regression = objective.name in ("sse", "mse", "mae", "huber")
    linear = regression and net.activations[-1].name == "linear"
    targets = _location(objective.arrays[1]) if linear else None
    units = []
    for layer in net.layers:
        ins = inputs if layer is net.layers[0] else None
        outs = targets if layer is net.layers[-1] else None
        if ins or outs:
            n_out, n_in = layer.weight.shape
            mean, scale = ins or (np.zeros(n_in), np.ones(n_in))
            level, spread = outs or (np.zeros(n_out), np.ones(n_out))
            arrays = mean, spread[:, None] / scale, spread, level
            assert layer.bias is not None
            units.append(
                Units(layer.weight, layer.bias, *[a.astype(objective.dtype) for a in arrays])
            )
    if units and net.is_untouched():
        for each in units:
            weight, bias = each.convert(value_of(each.weight), value_of(each.bias))
            assign(each.weight, weight)
            assign(each.bias, bias + each.level)
    return units


def _location(array: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each column's mean and spread, or `None` if they are near enough to 0 and 1."""
    rows = sample(array).reshape(-1, array[0].size)
    mean = rows.mean(axis=0)
    # Half the range. The standard deviation would blow up a column that is rarely nonzero.
    spread = np.ptp(rows, axis=0) / 2
    varies = spread > 1e-12 * np.abs(mean)
    typical = np.median(spread[varies]) if varies.any() else 1.0
    if mean @ mean < 4 * typical**2 and spread.max() < 8 and typical > 0.2:
        return None
    return mean, np.where(varies, spread, typical)
