"""Weighted training patterns: merged, sampled, and handed out in blocks of bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_BLOCK = 5_000_000  # Hidden outputs held at once: 40 MB.


class Patterns(NamedTuple):
    """Rows of inputs and of targets, and how many times each counts."""

    X: np.ndarray
    T: np.ndarray
    weight: np.ndarray

    def rows(self, index: Any) -> Patterns:
        """Select some patterns."""
        return Patterns(self.X[index], self.T[index], self.weight[index])

    def sample(self, size: int, rng: np.random.Generator) -> Patterns:
        """Draw `size` patterns, or return these if they are no more."""
        return self if len(self.X) <= size else self.rows(rng.choice(len(self.X), size, False))

    def blocks(self, n_units: int) -> Iterator[Patterns]:
        """Split into interleaved blocks, so that each is a fair sample even of sorted data."""
        count = -(-len(self.X) // max(_BLOCK // n_units, 2 * n_units))
        return (self.rows(slice(start, None, count)) for start in range(count))

    def variance(self) -> float:
        """Return the mean squared error of the best constant output."""
        mean = np.average(self.T, 0, self.weight)
        return np.average((self.T - mean) ** 2, 0, self.weight).mean()

    def merged(self) -> Patterns:
        """Give each distinct input one row, with its mean target and its total weight.

        A least-squares fit stays the same, but a pattern that is left out has no twin left in.
        """
        first, group = distinct_rows(self.X)
        if len(first) == len(self.X):
            return self
        weight = np.bincount(group, self.weight)
        sums = np.zeros((len(first), self.T.shape[1]))
        np.add.at(sums, group, self.T * self.weight[:, None])
        return Patterns(self.X[first], sums / weight[:, None], weight).rows(np.argsort(first))


def deviations(values: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, with no overflow; for a constant one, its size."""
    size = abs(values).max(axis=0)
    size = np.where(size > 0, size, 1)
    relative = (values / size).std(axis=0)
    return size * np.where(relative > 1e-15, relative, 1)


def distinct_rows(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each distinct row first occurs, and each row's place in that list.

    The list's order depends on the rows' values alone.
    """
    X = np.add(X, 0.0, order="C")  # −0.0 becomes 0.0, so equal rows have equal bytes.
    keys = X.view(f"V{X.itemsize * X.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
