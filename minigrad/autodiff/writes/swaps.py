"""Refusing to shuffle the rows of a tensor in place.

A shuffle does `x[i], x[j] = x[j], x[i]` to whatever is not an ndarray. A row is a view, so the
first write changes the row that the second one copies, and a row is lost. A write means the same
whoever makes it. So where a shuffle makes such a pair, the first is undone and an error is raised.
"""

from __future__ import annotations

import sys
import weakref
from typing import NamedTuple

import numpy as np

from minigrad.autodiff.packages import package_of
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.types import IndexLike
from minigrad.autodiff.writes.mutation import View, set_items
from minigrad.engine.graph import next_number
from minigrad.engine.tensor import Operand, wrap


class _Move(NamedTuple):
    """A write `x[target] = x[source]`, with the row that it replaced, and when and where."""

    target: int
    source: int
    replaced: Tensor
    number: int
    place: tuple[object, ...]
    tensor: weakref.ref[Tensor]


_moves: dict[int, _Move] = {}  # By the id of each living tensor whose last write was such a one.


def _row_number(tensor: Tensor, view: Operand) -> int | None:
    """Return `i` if `view` was taken as `tensor[i]`."""
    if type(view) is not Tensor or type(alias := view._alias) is not View or not alias.steps:
        return None
    own = tensor._alias
    base, steps = (own.base, own.steps) if type(own) is View else (tensor, None)
    before, _, index = alias.steps
    is_row = alias.base is base and before is steps and view.ndim == tensor.ndim - 1 > 0
    if is_row and type(index) is tuple and len(index) == 1 and view.shape == tensor.shape[1:]:
        return int(index[0]) % len(tensor) if isinstance(index[0], (int, np.integer)) else None
    return None


def set_items_unless_shuffling(tensor: Tensor, index: IndexLike, value: Operand) -> None:
    """Do `tensor[index] = value`, for `Tensor.__setitem__`."""
    last = _moves.pop(id(tensor), None) if _moves else None
    source = _row_number(tensor, value) if isinstance(index, (int, np.integer)) else None
    if source is None or not -len(tensor) <= index < len(tensor) or index % len(tensor) == source:
        return set_items(tensor, index, value)
    target, key = int(index) % len(tensor), id(tensor)
    # NumPy's shuffle is native code, so both its writes come from within one call in Python.
    caller = sys._getframe(2)
    place = caller.f_code, caller.f_lasti, caller.f_back and caller.f_back.f_lasti
    is_swap = last and (last.target, last.source) == (source, target)
    is_shuffle = last and (place == last.place or package_of(caller) == "random")
    if last and is_swap and is_shuffle and value._node.number < last.number:
        set_items(tensor, source, last.replaced)
        raise TypeError(
            "A shuffle in place would lose rows of a tensor, since it swaps views of them. Write "
            "t = t[rng.permutation(len(t))]; or to swap two rows, t[[i, j]] = t[[j, i]]."
        )
    replaced, number = wrap(tensor[target].node), next_number()
    set_items(tensor, index, value)
    forget = weakref.ref(tensor, lambda _: _moves.pop(key, None))
    _moves[key] = _Move(target, source, replaced, number, place, forget)
    return None
