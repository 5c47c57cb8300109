"""Questions about arrays. The answers have no gradient, and are tensors only under a trace."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Axis, Function, Op, Tensor, as_array, concrete
from minigrad.autodiff.tensor import alias_of, shown
from minigrad.autodiff.transforms.batching import loop_batch
from minigrad.autodiff.trees import tree_map
from minigrad.ops.elementwise.rules import as_real
from minigrad.ops.registry import define, implements
from minigrad.ops.shapes.reshaping import stand_in


def _ask(function: Any, plain: Any) -> None:
    @implements(function)
    def ask(*args: Any, **options: Any) -> Any:
        return function(*tree_map(plain, args), **tree_map(plain, options))


_function: Any
for _function in (
    *(np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.common_type),
    *(np.iscomplexobj, np.isrealobj),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
):
    _ask(_function, lambda x: np.asarray(stand_in(x)) if isinstance(x, Tensor) else x)
for _function in (np.array2string, np.array_str):
    _ask(_function, lambda x: np.asarray(shown(x)) if isinstance(x, Tensor) else x)
# The shape of these answers depends on the values, so a trace cannot record them.
for _function in (np.nonzero, np.flatnonzero, np.argwhere):
    _ask(_function, lambda x: concrete(x, "Listing the nonzero entries"))


def _owner(x: Array) -> Array:
    while isinstance(x, Tensor) and hasattr(alias_of(x), "base"):
        x = alias_of(x).base
    return x


def _asking_about_views(function: Function) -> None:
    @implements(function)
    def ask(a: Array, b: Array, /, max_work: int | None = None) -> bool:
        # Two tensors may hold the same memory, since none writes into it. Only views see writes.
        values = [x.node.value if isinstance(x, Tensor) else x for x in (a, b)]
        return bool(a.size) if a is b else _owner(a) is _owner(b) and function(*values)


_asking_about_views(np.shares_memory)
_asking_about_views(np.may_share_memory)


def _lookup(name: str, forward: Any) -> Op:
    """Register `op(x, table, *settings)`, which is elementwise in `x` while the table is shared."""

    def batch(op: Op, batched: Any, *args: Any) -> Any:
        return loop_batch(op, batched, *args) if batched[1] else op(*args)

    return define(name, forward, None, None, batch=batch)


def _places(v: Array, a: Array, side: Any) -> Array:
    """Do `np.searchsorted`. In an even grid a division finds most places, ten times as fast."""
    if np.size(v) < 4096 or not (
        np.ndim(a) == 1 and 16 < len(a) < v.size and v.dtype == a.dtype == float
    ):
        return np.searchsorted(a, v, side)
    with np.errstate(all="ignore"):
        scale = (len(a) - 1) / (a[-1] - a[0])
        if not (abs(np.diff(a) * scale - 1) < 0.01).all() or not scale > 0:
            return np.searchsorted(a, v, side)
        places = np.fmax(np.fmin((v - a[0]) * scale + 1, len(a)), 0).astype(np.intp)
    ends = np.concatenate([[-np.inf], a, [np.inf]])
    unsure = ~((ends[places] < v) & (v < ends[1:][places]))
    places[unsure] = np.searchsorted(a, v[unsure], side)
    return places


_searchsorted = _lookup("searchsorted", _places)
_digitize = _lookup("digitize", np.digitize)
_isin = _lookup("isin", np.isin)
_isclose = define("isclose", np.isclose, None, None, None, None, kind="elementwise")
_lexsort = define("lexsort", np.lexsort, None)


def _verdict(answer: Any) -> Any:
    return answer if isinstance(answer, Tensor) else bool(answer)


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Any = None) -> Array:
    return _searchsorted(
        v, a if sorter is None else np.take_along_axis(as_array(a), as_array(sorter), 0), side
    )


@implements(np.digitize)
def digitize(x: Array, bins: Any, right: bool = False) -> Array:
    return _digitize(x, bins, right)


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    return _isin(element, test_elements, False, invert)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    return _lexsort(keys, axis)


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    return _isclose(a, b, rtol, atol, equal_nan)


@implements(np.allclose)
def allclose(
    a: Array, b: Array, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Array:
    return _verdict(np.all(_isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        return False
    return _verdict(np.all((a == b) | (a != a) & (b != b) if equal_nan else a == b))


@implements(np.array_equiv)
def array_equiv(a1: Array, a2: Array) -> Array:
    try:
        a, b = np.broadcast_arrays(as_array(a1), as_array(a2))
    except ValueError:  # They do not broadcast.
        return False
    return array_equal(a, b)


@implements(np.count_nonzero)
def count_nonzero(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return np.sum(a != 0, axis, keepdims=keepdims)


@implements(np.iscomplex)
def iscomplex(x: Array) -> Array:
    return np.imag(x) != 0


@implements(np.isreal)
def isreal(x: Array) -> Array:
    return np.imag(x) == 0


@implements(np.isposinf)
def isposinf(x: Array) -> Array:
    return as_real(x) == np.inf


@implements(np.isneginf)
def isneginf(x: Array) -> Array:
    return as_real(x) == -np.inf
