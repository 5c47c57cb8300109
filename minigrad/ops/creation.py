"""NumPy functions that make a new array or only ask about one."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.engine.tensor import Tensor
from minigrad.ops.registry import implements


def _example(x: Any) -> Any:
    return x._node.value if isinstance(x, Tensor) else x


def _ask(function: Any) -> None:
    implements(function)(lambda *args, **kwargs: function(*map(_example, args), **kwargs))


def _make(function: Any) -> None:
    implements(function)(lambda *args, **kwargs: Tensor(function(*map(_example, args), **kwargs)))


for _function in (np.shape, np.ndim, np.size, np.result_type):
    _ask(_function)
for _function in (np.zeros_like, np.ones_like, np.empty_like, np.zeros, np.ones, np.empty, np.eye):
    _make(_function)
