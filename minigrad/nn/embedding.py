"""`Embedding`: a table with a row of weights for each symbol."""

from __future__ import annotations

import numpy as np

from minigrad.autodiff import Array, DType, Seed, as_array, require, value_of
from minigrad.autodiff.transforms.batching import generator
from minigrad.nn.module import Module, Settings, Stored
from minigrad.nn.standard import StandardLayer, parameter, read_size


class Embedding(StandardLayer):
    """Replace each integer by its row of a table, which starts standard normal.

    Args:
        num_embeddings: The number of rows. The integers run from 0 to one less.
        embedding_dim: The length of a row.
        padding_idx: A row that starts at zero and gets no gradient.
        seed: Fixes the first weights.
        dtype: That of the weights.

    >>> mg.Embedding(10, 4, seed=0)([[1, 2, 9], [0, 0, 3]]).shape
    (2, 3, 4)
    """

    _takes_floats = False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        seed: Seed = None,
        dtype: DType = np.float64,
    ) -> None:
        self.num_embeddings = count = read_size("num_embeddings", num_embeddings)
        self.embedding_dim = read_size("embedding_dim", embedding_dim)
        table = generator(seed).standard_normal((count, embedding_dim))
        if padding_idx is not None:
            if read_size("padding_idx", padding_idx, -count) >= count:
                raise ValueError(f"padding_idx is {padding_idx}, but there are only {count} rows.")
            padding_idx = int(padding_idx) % count
            table[padding_idx] = 0
        self.padding_idx = padding_idx
        self.weight = parameter(table, dtype)

    @classmethod
    def _from_settings(cls, settings: Settings, stored: Stored) -> Module:
        weight = stored("weight", (settings["num_embeddings"], settings["embedding_dim"]))
        return cls(**settings, dtype=weight.dtype)

    def _keeps_rows(self, x: Array) -> bool:
        return True

    def forward(self, x: Array) -> Array:
        """Return the rows for integers of any shape, along a new last axis."""
        x, count = as_array(x), self.num_embeddings
        if x.dtype.kind not in "iu":
            raise TypeError(f"{self} takes integers, not {x.dtype}. Use X.astype(int).")
        require(
            (x >= 0) & (x < count),
            f"An Embedding of {count} rows takes integers from 0 to {count - 1}, but got another. "
            "Renumber them with np.unique(X, return_inverse=True)[1].",
            IndexError,
        )
        rows = self.weight[x]
        if self.padding_idx is None:
            return rows
        return np.where((x == self.padding_idx)[..., None], value_of(rows), rows)
