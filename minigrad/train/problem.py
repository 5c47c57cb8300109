"""An objective as a function of one vector, as the whole-batch methods see it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from minigrad.autodiff import Tensor, assign, gradients, is_complex, value_of
from minigrad.nn.parameters import frozen
from minigrad.nn.parts import from_pairs, real_size, to_pairs
from minigrad.train.epochs import BLOCK, batches
from minigrad.train.objective import Objective


class FlatObjective:
    """Moves values between a model's parameters and a float64 vector of their free entries.

    A complex entry is two in the vector.
    """

    def __init__(self, objective: Objective, weight_decay: float = 0) -> None:
        self.objective, self.parameters = objective, objective.parameters
        # The decay is meant for the loss of the whole set; here that is summed over the patterns.
        self.decay = weight_decay * (1 if objective.summed else len(objective.arrays[0]))
        self._whole = self._values()
        masks = [(p, frozen(p)) for p in self.parameters]
        fixed = _joined(
            np.zeros(real_size(p)) if mask is None else mask.repeat(2 if is_complex(p) else 1)
            for p, mask in masks
        )
        self.free = np.flatnonzero(fixed == 0) if fixed.any() else slice(None)

    def read(self) -> np.ndarray:
        """Return the model's vector."""
        return self._values()[self.free]

    def _values(self) -> np.ndarray:
        return _joined(value_of(p) for p in self.parameters)

    def write(self, x: np.ndarray) -> None:
        """Give the model these values."""
        self._whole[self.free] = x
        start = 0
        for p in self.parameters:
            old = value_of(p)
            stop = start + real_size(old)
            assign(p, from_pairs(self._whole[start:stop], old).astype(old.dtype)[()])
            start = stop

    def differentiate(
        self, x: np.ndarray, terms: Iterable[Callable[[], Tensor]]
    ) -> tuple[float, np.ndarray]:
        """Return the value and the gradient at `x` of a sum of terms that use the model."""
        self.write(x)
        value, gradient = self.decay / 2 * (x @ x), self.decay * x
        for term in terms:
            result = term()
            value += result.item()
            gradient += _joined(gradients(result, self.parameters))[self.free]
        return value, gradient

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss summed over all patterns, with the decay, and its gradient."""
        arrays = self.objective.arrays  # A user's loss may not be the sum of its parts.
        blocks = batches(arrays, BLOCK if self.objective.name else len(arrays[0]))
        return self.differentiate(x, (partial(self._summed_loss, batch) for batch in blocks))

    def _summed_loss(self, batch: list[Tensor]) -> Tensor:
        loss = self.objective.loss(*batch)[0]
        return loss if self.objective.summed else loss * len(batch[0])


def _joined(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(map(to_pairs, arrays)), axis=None, dtype=np.float64)
