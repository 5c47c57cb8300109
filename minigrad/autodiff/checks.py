"""Checks of values that a trace repeats, so that `vmap` and `jit` refuse what a plain call does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad.autodiff.op import Op
from minigrad.engine.graph import Array

Quantifier = Callable[[Any], np.bool_]


def _verify(condition: Array, where: Quantifier, error: type[Exception], message: str) -> np.bool_:
    if not where(condition):
        raise error(message)
    return np.True_


def _as_a_whole(op: Op, batched: object, *args: Array) -> Array:
    return op(*args)


check = Op("check", _verify, [None]).describe(batch=_as_a_whole, raises=True)


def require(
    condition: Array, message: str, error: type[Exception] = ValueError, where: Quantifier = np.all
) -> None:
    """Raise `error` unless `condition` holds in all its entries, or with `np.any` in some."""
    check(condition, where, error, message)


def _passes(*values: Array) -> np.bool_:
    return np.True_


# These two hold only in compiled code, which gives up unless the value is as given, or true.
guard = Op("guard", _passes, [None, None]).describe(batch=_as_a_whole, raises=True)
expect = Op("expect", _passes, [None]).describe(batch=_as_a_whole, raises=True)
