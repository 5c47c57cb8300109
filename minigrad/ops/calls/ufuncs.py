"""A ufunc's keywords, and its methods `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from minigrad.autodiff import RULES, Array, Axis, DType, Tensor, as_array, concrete
from minigrad.autodiff.errors.foreign import FAMILIAR, gives_way
from minigrad.autodiff.writes.writelog import MIN_SIZE
from minigrad.extras import load
from minigrad.ops.calls.functions import (
    NumPyCall,
    call_with_out,
    check_casts,
    check_where,
    name_of,
    without_rule,
    write_into,
)
from minigrad.ops.elementwise.rules import as_mask, cast
from minigrad.ops.reductions import as_axes
from minigrad.ops.registry import implements
from minigrad.ops.shapes.indexing import distinct_picks, scatter_add_op, setitem
from minigrad.ops.shapes.reshaping import axes_last

_REDUCTIONS: dict[Any, Any] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
}
_NUMBERS = {int, float, complex, bool}
_SCANS: dict[Any, Any] = {np.add: np.cumsum, np.multiply: np.cumprod}
# For these the grouping does not matter, so n entries take log n rounds.
_ASSOCIATIVE = {
    *_REDUCTIONS,
    *(np.logaddexp, np.logaddexp2, np.hypot, np.gcd, np.bitwise_and, np.bitwise_or),
    *(np.bitwise_xor, np.logical_and, np.logical_or, np.logical_xor),
}


def _call(
    ufunc: np.ufunc,
    *args: Any,
    dtype: DType = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **core: Any,
) -> Any:
    if _NUMBERS.issuperset(map(type, args)):  # A rule would use Python's arithmetic on them.
        return ufunc(*args, dtype=dtype, casting=casting, **core)
    if dtype is not None or casting != "same_kind":
        # resolve_dtypes cannot be the judge: it crashes on a Python number with casting="equiv".
        check_casts(ufunc, args, dtype=dtype, casting=casting)
        given = [type(x) if type(x) in (int, float, complex) else as_array(x).dtype for x in args]
        wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
        loop = ufunc.resolve_dtypes(
            (*given, *[None] * ufunc.nout), signature=wanted, casting="unsafe"
        )
        # A comparison takes a Python integer that the loop's dtype cannot hold.
        args = tuple(
            x if type(x) is int and to.kind in "iu" else cast(x, to) for x, to in zip(args, loop)
        )
    if core and (ufunc, "__call__") in RULES:
        return RULES[ufunc, "__call__"](*args, **core)
    if core:
        return without_rule(ufunc, f"{name_of(ufunc)} with {', '.join(core)}=", args, core)
    return RULES[ufunc](*args)


def _outer(ufunc: np.ufunc, a: Array, b: Array, **options: Any) -> Array:
    a, b = as_array(a), as_array(b)
    return _call(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, **options)


def _fold_dtype(ufunc: np.ufunc, a: Array, dtype: DType) -> Array:
    return ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype


def _reduce(
    ufunc: np.ufunc,
    a: Array,
    axis: Axis = 0,
    dtype: DType = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Array = True,
) -> Array:
    a = as_array(a)
    if ufunc in _REDUCTIONS:
        options = {"keepdims": keepdims, "initial": initial, "where": where}
        return cast(RULES[_REDUCTIONS[ufunc]](cast(a, dtype), axis, **options), dtype)
    a, axes = cast(a, _fold_dtype(ufunc, a, dtype)), as_axes(axis, a.ndim)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ValueError(f"The order matters to {name_of(ufunc)}.reduce, so it takes one axis.")
    shape = [1 if i in axes else n for i, n in enumerate(a.shape) if keepdims or i not in axes]
    rows = np.moveaxis(axes_last(a, axes), -1, 0)
    start = ufunc.identity if initial is None else initial
    if start is None and (where is not True or not len(rows)):
        raise ValueError(f"{name_of(ufunc)}.reduce may have nothing to reduce, so give initial=.")
    if where is not True:
        result = np.broadcast_to(cast(start, a.dtype), rows.shape[1:])
        masks = np.moveaxis(axes_last(np.broadcast_to(as_mask(where), a.shape), axes), -1, 0)
        for row, mask in zip(rows, masks):
            result = np.where(mask, ufunc(result, row), result)
        return result.reshape(shape).copy()
    while ufunc in _ASSOCIATIVE and len(rows) > 1:
        half = len(rows) // 2
        rows = np.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    first = [] if start is None else [np.broadcast_to(cast(start, a.dtype), rows.shape[1:])]
    return functools.reduce(ufunc, [*first, *rows]).reshape(shape).copy()


def _accumulate(ufunc: np.ufunc, a: Array, axis: int = 0, dtype: DType = None) -> Array:
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if ufunc in _SCANS:
        return RULES[_SCANS[ufunc]](a, axis, dtype)
    rows, reach = np.moveaxis(cast(a, _fold_dtype(ufunc, a, dtype)), axis, 0), 1
    if ufunc not in _ASSOCIATIVE and len(rows):
        rows = np.stack(list(accumulate(rows, ufunc)))
    while ufunc in _ASSOCIATIVE and reach < len(rows):
        rows, reach = np.concatenate([rows[:reach], ufunc(rows[:-reach], rows[reach:])]), 2 * reach
    return np.moveaxis(rows, 0, axis).copy()


def _reduceat(
    ufunc: np.ufunc, a: Array, indices: Array, axis: int = 0, dtype: DType = None
) -> Array:
    a, starts = as_array(a), concrete(as_array(indices), "The indices of reduceat").tolist()
    rows = np.moveaxis(a, axis, 0)
    if not all(0 <= start < len(rows) for start in starts):
        raise IndexError(f"reduceat needs indices from 0 to {len(rows) - 1}, not {starts}.")
    runs = [rows[start : max(stop, start + 1)] for start, stop in pairwise([*starts, len(rows)])]
    return np.stack([_reduce(ufunc, run, 0, dtype) for run in runs], axis)


def _at(ufunc: np.ufunc, a: Array, indices: Array, *operands: Any) -> None:
    few = distinct_picks(a, indices) if isinstance(a, Tensor) and a.size >= MIN_SIZE else None
    if few is None:
        return _at_any(ufunc, a, indices, operands)
    index, repeats = few
    part = a[index]  # Only this is copied, and writing it back is a small write.
    _at_any(ufunc, part, repeats, operands)
    a[index] = part
    return None


def _at_any(ufunc: np.ufunc, a: Array, indices: Array, operands: Sequence[Any]) -> None:
    positions = Tensor(np.arange(a.size).reshape(a.shape))[indices]
    operands = tuple(np.broadcast_to(as_array(x), positions.shape).ravel() for x in operands)
    flat, positions = a.reshape(-1), positions.ravel()
    if ufunc in (np.add, np.subtract) and a.dtype.kind in "fc":
        flat = ufunc(flat, scatter_add_op(cast(operands[0], a.dtype), positions, a.size))
    else:
        positions = concrete(positions, f"The indices of {name_of(ufunc)}.at")
        order = np.argsort(positions, stable=True)
        turns = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
        for turn in range(turns.max(initial=-1) + 1):  # No turn has one position twice.
            now = order[turns == turn]
            changed = ufunc(flat[positions[now]], *[x[now] for x in operands])
            flat = setitem(flat, positions[now], changed)
    write_into(a, flat.reshape(a.shape).copy())


_METHODS: dict[str, Any] = {
    "__call__": _call,
    "outer": _outer,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
    "at": _at,
}


@implements("ufunc")
def call_ufunc(ufunc: np.ufunc, method: str, args: Any, kwargs: Any) -> Any:
    """Handle a ufunc call with keywords or with no rule, or a method such as `np.add.reduce`."""
    for x in (*args, *kwargs.get("out", ())):
        if type(x) not in FAMILIAR and gives_way(type(x), "__array_ufunc__"):
            return NotImplemented
    if ufunc not in RULES and "scipy.special" in sys.modules:
        load("minigrad.ops.elementwise.scipy")
    if ufunc not in RULES or (ufunc.signature and method != "__call__"):
        what = name_of(ufunc) + ("" if method == "__call__" else f".{method}")
        return without_rule(getattr(ufunc, method), what, args, kwargs)
    options = dict(kwargs)
    options.pop("array", None)  # NumPy passes it by position too.
    if "out" not in options and "where" not in options:
        return _METHODS[method](ufunc, *args, **options)
    folds, where = method not in ("__call__", "outer"), True
    if "where" in options:
        check_where(options["where"])
        if not folds and not ufunc.signature:
            where = options.pop("where")
    call = NumPyCall(
        getattr(ufunc, method), args, dict(options), kwargs.get("out", [None] * ufunc.nout)
    )
    options.pop("out", None)
    if where is not True and method == "__call__":  # What is left out should raise no warning.
        harmless = ufunc is not np.arctanh  # 1 suits all but arctanh, which has a pole there.
        args = [
            x if type(x) in (int, float, complex) else np.where(where, x, harmless) for x in args
        ]

    def compute(operands: Sequence[Any]) -> Any:
        rest = args[len(operands) :]
        return _METHODS[method](ufunc, *operands, *rest, **options)

    works_in_out = folds and options.get("dtype") is None
    return call_with_out(call, compute, args[:1] if folds else args, where, works_in_out)
