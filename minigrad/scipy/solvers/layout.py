"""Several arrays as one real vector, which is what a solver and its op take."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from minigrad.autodiff import Array


class Layout:
    """Where each of some arrays lies in a vector of float64. A complex one takes two stretches."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._types = [(x.shape, x.dtype) for x in arrays]
        sizes = [x.size * (2 if x.dtype.kind == "c" else 1) for x in arrays]
        self._starts = list(accumulate(sizes, initial=0))
        self.size: int = self._starts[-1]

    def pack(self, arrays: Sequence[Array]) -> Array:
        """Join arrays or tensors."""
        parts = []
        for x, (_, dtype) in zip(arrays, self._types):
            x = x if x.ndim == 1 else x.reshape(-1)
            parts += [x.real, x.imag] if dtype.kind == "c" else [x]
        whole = parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0), *parts])
        return whole if whole.dtype == np.float64 else whole.astype(np.float64)

    def unpack(self, vector: Array) -> list[Array]:
        """Undo `pack`."""
        arrays = []
        for (shape, dtype), start, end in zip(self._types, self._starts, self._starts[1:]):
            x = vector if end - start == self.size else vector[start:end]
            if dtype.kind == "c":
                x = x[: len(x) // 2] + 1j * x[len(x) // 2 :]
            x = x if x.dtype == dtype else x.astype(dtype)
            arrays.append(x if x.shape == shape else x.reshape(shape) if shape else x[0])
        return arrays

    def positions(self, chosen: Sequence[int]) -> np.ndarray:
        """List the places in the vector of the chosen arrays."""
        stretches = [np.arange(self._starts[i], self._starts[i + 1]) for i in chosen]
        return np.concatenate([np.zeros(0, np.intp), *stretches])
