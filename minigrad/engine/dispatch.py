"""The table through which NumPy calls on tensors reach their rules. `minigrad.ops` fills it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Keys: a NumPy function or ufunc; a pair such as (np.add, "reduce"); or, for what has no NumPy
# function, a string such as "getitem".
RULES: dict[Any, Callable[..., Any]] = {}
