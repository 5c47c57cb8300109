"""NumPy's functions that make an array: from tensors, or as a buffer that will take some."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import RULES, Array, DType, Function, ShapeLike, Tensor, as_array, require
from minigrad.autodiff.transforms.buffers import as_buffer
from minigrad.mirroring import holds_tensor
from minigrad.numpy._lists import named_like

_SEQUENCES = list, tuple


def _is_tensors(x: object) -> bool:
    return isinstance(x, Tensor) or (isinstance(x, _SEQUENCES) and holds_tensor(x))


def _ordered(x: Array, order: str | None) -> Array:
    if order not in ("C", "F") or not x.ndim or x.node.value.flags[order]:
        return x
    return x.copy(order)


def _array(
    object: Array,
    dtype: DType = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Array = None,
) -> Array:
    if not isinstance(object, Tensor):
        if copy is False:
            raise ValueError("A list cannot become an array without a copy. Leave copy=False out.")
        object, copy = as_array(object), None
    return _ordered(RULES[np.array](object, dtype, copy=copy, ndmin=ndmin), order)


def _asarray(
    a: Array,
    dtype: DType = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    like: Array = None,
) -> Array:
    np.empty(0, device=device)  # type: ignore[arg-type]  # NumPy judges the device.
    return _array(a, dtype, copy=copy, order=order)


def _contiguous(order: str) -> Function:
    return lambda a, dtype=None, *, like=None: _array(a, dtype, copy=None, order=order, ndmin=1)


def _finite(a: Array, dtype: DType = None, order: str | None = None) -> Array:
    a = _asarray(a, dtype, order)
    require(np.isfinite(a), "The array must not contain infs or NaNs.")
    return a


def _converting(original: Function, rule: Function) -> Function:
    def convert(*args: Any, **kwargs: Any) -> Array:
        data = args[0] if args else kwargs.get("a", kwargs.get("object"))
        return (rule if _is_tensors(data) else original)(*args, **kwargs)

    return named_like(original, convert)


def _making(original: Function) -> Function:
    def make(*args: Any, **kwargs: Any) -> Array:
        if args and original in _LIKE and _is_tensors(args[0]):
            args = (as_array(args[0]), *args[1:])
        if (array := original(*args, **kwargs)) is (buffer := as_buffer(array)):
            return array
        if original in _EMPTY:  # Leftover NaNs would set off the search for anomalies.
            array.fill(0)
        return buffer

    return named_like(original, make)


def _full(shape: ShapeLike, fill_value: Array, *args: Any, **kwargs: Any) -> Array:
    if not _is_tensors(fill_value):
        return as_buffer(np.full(shape, fill_value, *args, **kwargs))
    fill_value = as_array(fill_value)
    return np.full(shape, fill_value, *args, **kwargs | {"like": fill_value})


def _full_like(a: Array, fill_value: Array, *args: Any, **kwargs: Any) -> Array:
    if _is_tensors(a) or _is_tensors(fill_value):
        a = as_array(a)
        return np.full_like(a if isinstance(a, Tensor) else Tensor(a), fill_value, *args, **kwargs)
    return as_buffer(np.full_like(a, fill_value, *args, **kwargs))


_NEW: tuple[Function, ...] = np.zeros, np.ones, np.empty, np.eye, np.identity
_LIKE: tuple[Function, ...] = np.zeros_like, np.ones_like, np.empty_like
_EMPTY = np.empty, np.empty_like
FUNCTIONS: dict[str, Function] = {
    function.__name__: function
    for function in (
        _converting(np.array, _array),
        _converting(np.asarray, _asarray),
        _converting(np.asanyarray, _asarray),
        _converting(np.ascontiguousarray, _contiguous("C")),
        _converting(np.asfortranarray, _contiguous("F")),
        _converting(np.asarray_chkfinite, _finite),
        *map(_making, _NEW + _LIKE),
        named_like(np.full, _full),
        named_like(np.full_like, _full_like),
    )
}
