"""What the four networks share: one array of weights, and the reading of patterns."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad.autodiff import Array, DType, Table, Tensor, column_names
from minigrad.data import as_numbers, as_rows, require_columns, require_finite, row_blocks
from minigrad.nn.module import Module, Settings, Stored


class FeedbackNetwork(Module):
    """One layer of units. `weight` is the tensor, and `weights` its values as an ndarray."""

    _views = "minigrad.view.feedback"
    _n_in: int

    def __init__(self, weights: np.ndarray, n_in: int, learns_by_descent: bool) -> None:
        self.weight = Tensor(weights, learns_by_descent, dtype=weights.dtype)
        self._n_in = n_in

    def _get_settings(self) -> Settings:
        return {}  # The weights give the size, and `mg.load` restores the other attributes.

    @classmethod
    def _from_settings(cls, settings: Settings, stored: Stored) -> Module:
        return cls(stored("weight"))  # type: ignore[call-arg]  # Each subclass takes just weights.

    @property
    def weights(self) -> np.ndarray:
        """The weights into each unit."""
        return self.weight.data

    @weights.setter
    def weights(self, weights: Array) -> None:
        weights = as_numbers(weights, "weights", self.weight.dtype)
        if weights.shape != self.weight.shape:
            raise ValueError(f"weights has shape {weights.shape}, but needs {self.weight.shape}.")
        require_finite(weights, "weights")
        self.weight.data = weights

    def read(self, X: Table, name: str = "X") -> np.ndarray:
        """Return one pattern or rows of them as a finite array, in the type of the weights."""
        require_columns(X, self._input_columns, name)
        X = as_rows(as_numbers(X, name, self.weight.dtype), self._n_in)
        require_finite(X.reshape(-1, self._n_in), name)
        return X

    def _named_after(self, X: Table) -> None:
        """Take over the names of a table's columns."""
        require_columns(X, self._input_columns)
        self._input_columns = column_names(X) or self._input_columns


def float_type_of(X: Table) -> DType:
    """Return float32 for an array or a table that holds nothing else, and otherwise float64."""
    types = np.atleast_1d(np.asarray(getattr(X, "dtypes", getattr(X, "dtype", float)), object))
    return np.float32 if all(each == np.float32 for each in types) else np.float64


def read_rows(X: Table, name: str, dtype: DType = None) -> np.ndarray:
    """Return finite rows, to read only. A flat array is one feature."""
    rows = as_numbers(X, name, dtype or float_type_of(X))
    if not rows.size:
        raise ValueError(f"{name} has shape {rows.shape}: there is nothing to learn from.")
    if rows.ndim not in (1, 2):
        hint = f" Flatten images with {name}.reshape(len({name}), -1)." if rows.ndim else ""
        raise ValueError(f"{name} has shape {rows.shape}, but must be rows of numbers.{hint}")
    require_finite(rows, name)
    return rows.reshape(len(rows), -1)


def require_entries(X: np.ndarray, allowed: np.ndarray, name: str, rule: str) -> None:
    """Refuse the first entry of one pattern, or of rows, that is not `allowed`."""
    if not allowed.all():
        first = int(allowed.argmin())
        row, column = divmod(first, X.shape[-1])
        raise ValueError(f"{name} has {X.flat[first]} in row {row}, column {column}, but {rule}")


def by_blocks(f: Callable[[np.ndarray], np.ndarray], X: np.ndarray, width: int) -> np.ndarray:
    """Apply `f`, which gives one number for each row and needs `width` for it, to all patterns."""
    rows = X.reshape(-1, X.shape[-1])
    parts = [f(rows[block]) for block in row_blocks(len(rows), width)]
    return np.concatenate(parts).reshape(X.shape[:-1])[()]
