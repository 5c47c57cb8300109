"""Operands of other libraries' types: which to convert, which to give way to, which to refuse.

This follows NumPy's NEP 13 and NEP 18. Converting an operand drops whatever its own type adds to
arithmetic, such as units, labels or another meaning of `*`.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from numbers import Number
from typing import NoReturn

import numpy as np

from minigrad.autodiff.errors.culprits import TO_NUMPY, located
from minigrad.engine.tensor import PLAIN, Tensor

# These need no thought.
FAMILIAR = PLAIN | {list, tuple, complex, np.complex128, np.complex64}
_OPERATORS = ("__add__", "__sub__", "__mul__", "__truediv__", "__pow__", "__matmul__")


def _overrides(kind: type, protocol: str) -> bool:
    """Tell whether a type handles `__array_ufunc__` or `__array_function__` in its own way."""
    usual = getattr(np.ndarray, protocol)
    return not issubclass(kind, Tensor) and getattr(kind, protocol, usual) is not usual


def refuse_pandas(*_: object) -> NoReturn:
    """Raise for arithmetic between a tensor and a Series, a DataFrame or an Index."""
    problem = "pandas aligns by the index and skips NaN, and arithmetic with a tensor would not."
    raise TypeError(located(f"{problem} {TO_NUMPY}"))


def refuse_own_arithmetic(kinds: Iterable[type]) -> None:
    """Raise for a type that has arithmetic of its own, but that could not hold a tensor."""
    for kind in kinds:
        if hasattr(kind, "__pandas_priority__") and not issubclass(kind, Tensor):
            refuse_pandas()
        if issubclass(kind, np.ma.MaskedArray):
            raise TypeError("A masked array would lose its mask. Use np.where(a.mask, 0, a.data).")
        if (
            issubclass(kind, np.ndarray)
            and not _overrides(kind, "__array_ufunc__")
            and any(getattr(kind, name) is not getattr(np.ndarray, name) for name in _OPERATORS)
        ):
            raise TypeError(
                f"A {kind.__name__} has operators of its own, which a tensor would not follow. "
                "Pass np.asarray of it, and write a matrix product with @."
            )


def gives_way(kind: type, protocol: str) -> bool:
    """Tell whether a NumPy call is left to an operand of this type, unless that is refused."""
    refuse_own_arithmetic([kind])
    return _overrides(kind, protocol)


def takes_operator(other: object) -> bool:
    """Tell whether `tensor + other` is for `other.__radd__` to answer."""
    kind = type(other)
    if hasattr(kind, "__array_ufunc__"):
        return kind.__array_ufunc__ is None  # type: ignore[attr-defined]
    if (
        hasattr(kind, "toarray")
        or hasattr(kind, "__dlpack__")
        or isinstance(other, (Number, np.generic))
    ):
        return False
    is_data = hasattr(kind, "__array__") or (hasattr(kind, "__len__") and np.iterable(other))
    return getattr(other, "__array_priority__", 0) > 0 or not is_data


def column_names(table: object) -> tuple[str, ...]:
    """Return those of a DataFrame or an Arrow table, or of a tensor that was made from one."""
    if isinstance(table, Tensor):
        return table._node.note("columns", ())
    attribute = "column_names" if hasattr(type(table), "column_names") else "columns"
    return tuple(map(str, getattr(table, attribute, ())))


def require_plain(arguments: Iterable[object], f: object) -> None:
    """Refuse to turn arguments into tensors if `f` would have used their own arithmetic."""
    for x in arguments:
        if type(x) not in FAMILIAR and not hasattr(inspect.unwrap(f), "forward"):  # type: ignore[arg-type]
            refuse_own_arithmetic([type(x)])  # A model takes a table as it takes an array.
