"""Units whose weights are points among the patterns, and the schedule by which they learn."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Array, Table, value_of
from minigrad.data import as_numbers
from minigrad.nn.feedback.base import FeedbackNetwork, by_blocks
from minigrad.nn.feedback.running import first_least
from minigrad.ops.neural.distance import squared_distance
from minigrad.options import read_count


class Prototypes(FeedbackNetwork):
    """A pattern's winner is the unit whose weights are nearest to it."""

    def __init__(self, weights: np.ndarray) -> None:
        super().__init__(weights, weights.shape[-1], learns_by_descent=True)

    @property
    def units(self) -> np.ndarray:
        """A row of weights for each unit, in the order in which `classify` counts them."""
        return value_of(self.weight).reshape(-1, self._n_in)

    def classify(self, X: Table) -> np.ndarray:  # type: ignore[override]
        """Return the number of each pattern's winner. In a tie it is the lowest."""
        X, units = self.read(X), self.units
        require_measurable(X, units)
        return by_blocks(lambda rows: first_least(squared_distance(rows, units)), X, len(units))

    def forward(self, x: Array) -> Array:
        """Return the weights of each pattern's winner. The gradient goes to those weights."""
        return self.weight.reshape(-1, self._n_in)[self.classify(x)]

    def predict(self, X: Table) -> np.ndarray:
        """Return the weights of each pattern's winner, as an ndarray."""
        return self.units.take(self.classify(X), axis=0)

    def quantization_error(self, X: Table) -> float:
        """Return the mean distance from a pattern to its winner."""
        X = self.read(X)
        return float(np.linalg.norm(X - self.predict(X), axis=-1).mean())


def require_measurable(X: np.ndarray, units: np.ndarray) -> None:
    """Refuse numbers whose squared distances would overflow, and so all be a tie."""
    largest = max(max(x.max(initial=0), -x.min(initial=0)) for x in (X, units))
    if not largest < math.sqrt(float(np.finfo(X.dtype).max) / X.shape[-1]) / 4:
        raise ValueError(
            f"A pattern or a weight holds {largest:.3g}, which is too large to be squared in "
            f"{X.dtype}. Scale the data."
        )


class Decay(NamedTuple):
    """A number that falls by the same factor at each step."""

    first: float
    last: float

    @classmethod
    def read(cls, name: str, given: Array, usual: Decay, held: bool, most: float) -> Decay:
        """Read `None`, a pair, or a first value. That is `held`, or falls to the usual last."""
        if given is None:
            return usual
        values = np.array([]) if isinstance(given, str) else as_numbers(given, name)
        if values.shape not in ((), (2,)) or not np.all((values >= 0) & (values <= most)):
            span = "from 0 up" if most > 1 else "from 0 to 1"
            raise ValueError(f"{name} is a number {span}, or a pair (first, last); not {given!r}.")
        if not values.ndim:
            return cls(float(values), float(values) if held else min(float(values), usual.last))
        if values.any() and not values.all():
            raise ValueError(f"{name} changes by a factor, so it cannot begin or end at 0.")
        return cls(*values.tolist())

    def over(self, part: slice, steps: int) -> np.ndarray:
        """Return its values during a part of all `steps`."""
        progress = np.arange(part.start, part.stop) / max(steps - 1, 1)
        return self.first * (self.last / self.first if self.first else 1) ** progress


def read_epochs(epochs: int | None, n: int, steps: int, fewest: int) -> int:
    """Read a count of passes over `n` rows. By default enough for `steps`, and `fewest` or more."""
    epochs = read_count("epochs", epochs, 0)
    return max(math.ceil(steps / n), fewest) if epochs is None else epochs


def presentations(n: int, epochs: int, rng: np.random.Generator | None) -> np.ndarray:
    """List the row to learn at each step: all `n` in each epoch, shuffled if there is an `rng`."""
    order = np.tile(np.arange(n, dtype=np.min_scalar_type(n)), (epochs, 1))
    return (order if rng is None else rng.permuted(order, axis=1, out=order)).ravel()
