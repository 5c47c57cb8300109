"""`r_` and `c_`, for tensors too."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Tensor, as_array
from minigrad.mirroring import holds_tensor


class Joiner:
    """Joins what stands in its brackets, as `np.r_` does.

    Args:
        name: That of NumPy's own, which gets the calls with no tensor.
        settings: The axis to join along, the least number of axes of a part, and where a part
            with fewer has its own. A string such as "0,2,0" in the brackets overrides them.
    """

    def __init__(self, name: str, *settings: int) -> None:
        self._name, self._settings = name, settings

    def __getitem__(self, key: Any) -> Array:
        items: Any = key if isinstance(key, tuple) else (key,)
        ends = [(x.start, x.stop) for x in items if isinstance(x, slice)]
        if not holds_tensor(items, ends):
            return getattr(np, self._name)[key]
        given: list[int] = []
        if isinstance(items[0], str):
            if items[0] in ("r", "c"):
                raise TypeError("A tensor cannot be an np.matrix. Write '0,2' in place of 'r'.")
            given, items = [int(x) for x in items[0].split(",")], items[1:]
        axis, ndmin, place = given + list(self._settings[len(given) :])
        parts = list(map(_part, items))
        # Python's numbers adapt to the arrays, so that float32 stays float32.
        dtype = np.result_type(*[getattr(x, "dtype", x) for x in parts])
        parts = [x if hasattr(x, "dtype") else np.array(x, dtype) for x in parts]
        return np.concatenate([_with_axes(x, ndmin, place) for x in parts], axis)

    def __reduce__(self) -> str:
        return self._name


def _part(item: Any) -> Array:
    if not isinstance(item, slice):
        return item if type(item) in (bool, int, float, complex) else as_array(item)
    if isinstance(item.step, (complex, np.complexfloating)):
        start = 0 if item.start is None else item.start
        return np.linspace(start, item.stop, int(np.abs(item.step)))
    ends = item.start, item.stop
    start, stop = (np.asarray(x)[()] if isinstance(x, Tensor) else x for x in ends)
    return np.r_[start : stop : item.step]


def _with_axes(x: Array, ndmin: int, place: int) -> Array:
    if (missing := ndmin - x.ndim) <= 0:
        return x
    before = place if place >= 0 else place + missing + 1
    return x.reshape((1,) * before + x.shape + (1,) * (missing - before))


r_, c_ = Joiner("r_", 0, 1, -1), Joiner("c_", -1, 2, 0)
