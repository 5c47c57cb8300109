"""Training on standardized data, for a network that takes and gives the data's own units."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np

from minigrad.nn import MLP


class Scale(NamedTuple):
    """The center and the unit of each column."""

    center: Any = 0.0
    unit: Any = 1.0

    @classmethod
    def of(cls, values: np.ndarray, weight: np.ndarray, share: float = 0) -> Scale:
        """Measure the mean and the deviation, which counts as at least `share` of the range."""
        center, ranges = weight @ values / weight.sum(), np.ptp(values, axis=0)
        varies = ranges > 4 * np.finfo(values.dtype).eps * abs(center)
        ranges = np.where(varies, ranges, 1)
        deviation = np.sqrt(weight @ ((values - center) / ranges) ** 2 / weight.sum())
        return cls(center, np.where(varies, ranges * np.maximum(deviation, share), 1))

    def standardize(self, values: Any) -> Any:
        """Return values in standard units."""
        return (values - self.center) / self.unit

    def restore(self, values: Any) -> Any:
        """Return values in their own units."""
        return values * self.unit + self.center

    def inverse(self) -> Scale:
        """Return the scale whose `standardize` undoes this one's."""
        return Scale(-self.center / self.unit, 1 / self.unit)


def folded(net: MLP, inputs: Scale, outputs: Scale, dtype: Any) -> MLP:
    """Return a network that standardizes its input, applies `net`, and restores the output."""
    state = {name: value.astype(np.float64) for name, value in net.state_dict().items()}
    first, last = "layers.0.", f"layers.{len(net.layers) - 1}."
    state[first + "weight"] /= inputs.unit
    state[first + "bias"] -= state[first + "weight"] @ inputs.center
    state[last + "weight"] *= np.reshape(outputs.unit, (-1, 1))
    state[last + "bias"] = outputs.restore(state[last + "bias"])
    result = MLP(net.sizes, net.activations[:-1], net.activations[-1], seed=0, dtype=dtype)
    result.dropout = copy.deepcopy(net.dropout)
    result.load_state_dict(state)
    return result.eval()
