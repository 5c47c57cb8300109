"""The operators, attributes and methods that make a tensor behave like an ndarray."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from minigrad.autodiff.foreign import (
    FAMILIAR,
    gives_way,
    refuse_own_arithmetic,
    refuse_pandas,
    takes_operator,
)
from minigrad.autodiff.sparse import interface_for_scipy, operate
from minigrad.autodiff.types import DType, IndexLike
from minigrad.engine.graph import Array
from minigrad.engine.tensor import RULES, Function, Tensor

_CLIP = np.clip  # Unlike the other functions, it lets pandas do the work.


def _unary(ufunc: np.ufunc) -> Function:
    return lambda self: RULES[ufunc](self)


def _whole(ufunc: np.ufunc) -> Function:
    return lambda self: int(RULES[ufunc](self))


def _binary(ufunc: np.ufunc, own: Function | None = None) -> tuple[Function, Function, Function]:
    """Make the methods behind `t + x`, `x + t` and `t += x`, around the engine's `own`."""

    def forward(self: Any, other: Any) -> Any:
        if type(other) in FAMILIAR:
            return (own or RULES[ufunc])(self, other)
        return NotImplemented if takes_operator(other) else operate(ufunc, self, other)

    def reflected(self: Any, other: Any) -> Any:
        return RULES[ufunc](other, self) if type(other) in FAMILIAR else operate(ufunc, other, self)

    def in_place(self: Any, other: Any) -> Any:
        result = forward(self, other)
        # Another type's answer cannot be written into a tensor, so the name is bound to it.
        ours = isinstance(result, (Tensor, np.generic)) or type(result) is np.ndarray
        return self._augmented(result) if ours else result

    return forward, reflected, in_place


def _equality(ufunc: np.ufunc) -> Function:
    compare = _binary(ufunc)[0]
    return lambda self, other: NotImplemented if isinstance(other, str) else compare(self, other)


def _method(function: Function) -> Function:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return RULES["function"](function, (self, *args), kwargs)

    method.__doc__ = f"Call `np.{function.__name__}` on this tensor."
    return method


def _part(function: Function) -> property:
    def assign(self: Any, value: Array) -> None:
        if function is np.imag and self.dtype.kind != "c":
            raise TypeError("A real tensor has no imaginary part. Make it with dtype=complex.")
        function(self)[...] = value

    return property(_method(function), assign)


def _packed(sizes: tuple[Any, ...]) -> Any:
    """Read `f(2, 3)` and `f((2, 3))` alike."""
    return sizes[0] if len(sizes) == 1 else sizes


class _Flat:
    """What `t.flat` gives: the entries of a tensor as one row, to read or to write."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return self.tensor.size

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tensor.ravel())

    def __getitem__(self, index: IndexLike) -> Any:
        return self.tensor.ravel()[index].copy()

    def __setitem__(self, index: IndexLike, value: Any) -> None:
        self.tensor.put(np.arange(len(self))[index], value)


class ArrayLike(Tensor):
    """The part of `Tensor` that only forwards to the dispatch table."""

    __slots__ = ()
    _update: Function

    __add__, __radd__, __iadd__ = _binary(np.add, Tensor.__add__)
    __sub__, __rsub__, __isub__ = _binary(np.subtract, Tensor.__sub__)
    __mul__, __rmul__, __imul__ = _binary(np.multiply, Tensor.__mul__)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide, Tensor.__truediv__)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power, Tensor.__pow__)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __divmod__, __rdivmod__ = _binary(np.divmod)[:2]
    __lt__, __gt__ = _binary(np.less)[0], _binary(np.greater)[0]
    __le__, __ge__ = _binary(np.less_equal)[0], _binary(np.greater_equal)[0]
    __eq__, __ne__ = _equality(np.equal), _equality(np.not_equal)
    __pos__ = _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __pandas_priority__ = property(refuse_pandas)  # pandas asks before any operator of its own.
    __array_interface__ = property(interface_for_scipy)

    all, any = _method(np.all), _method(np.any)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    argsort, argpartition = _method(np.argsort), _method(np.argpartition)
    nonzero, searchsorted = _method(np.nonzero), _method(np.searchsorted)
    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min, std, var = _method(np.max), _method(np.min), _method(np.std), _method(np.var)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    put, round = _method(np.put), _method(np.round)
    trace, diagonal = _method(np.trace), _method(np.diagonal)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    take, repeat, choose = _method(np.take), _method(np.repeat), _method(np.choose)
    flat = property(_Flat)
    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real, imag = _part(np.real), _part(np.imag)

    itemsize = property(lambda self: self._node.value.itemsize)
    nbytes = property(lambda self: self._node.value.nbytes)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        """Call `np.reshape` on this tensor."""
        return RULES["function"](np.reshape, (self, _packed(shape)), options)

    def transpose(self, *axes: Any) -> Any:
        """Call `np.transpose` on this tensor."""
        return RULES["function"](np.transpose, (self, _packed(axes) if axes else None), {})

    def astype(self, dtype: DType, *, casting: Any = "unsafe", copy: bool = True) -> Any:
        """Call `np.astype` on this tensor."""
        if casting != "unsafe":
            np.empty(0, self.dtype).astype(dtype, casting=casting)  # NumPy judges the cast.
        return RULES[np.astype](self, dtype, copy=copy)

    def conjugate(self) -> Array:
        """Return the complex conjugate. That of a real tensor is the tensor itself."""
        return RULES[np.conjugate](self) if self.dtype.kind == "c" else self

    conj = conjugate

    def flatten(self, order: str = "C") -> Any:
        """Return a copy with one axis."""
        return self.ravel(order).copy()

    def clip(self, min: Any = None, max: Any = None, out: Array = None) -> Array:
        """Call `np.clip` on this tensor."""
        return np.clip(self, min, max, out)  # type: ignore[call-overload]

    def dot(self, b: Array, out: Array = None) -> Array:
        """Call `np.dot` on this tensor."""
        return np.dot(self, b, out=out)  # type: ignore[call-overload]

    def compress(self, condition: Array, axis: int | None = None, out: Array = None) -> Array:
        """Call `np.compress` on this tensor."""
        return RULES["function"](np.compress, (condition, self, axis, out), {})

    def sort(self, *args: Any, **options: Any) -> None:
        """Sort in place."""
        self._update(RULES["function"](np.sort, (self, *args), options))

    def partition(self, *args: Any, **options: Any) -> None:
        """Partition in place."""
        self._update(RULES["function"](np.partition, (self, *args), options))

    def fill(self, value: Any) -> None:
        """Set every element to `value`."""
        self[...] = value  # type: ignore[index]

    def tolist(self) -> Any:
        """Return the value as nested lists, unless that would drop a gradient."""
        return np.asarray(self).tolist()

    def __round__(self, digits: int | None = None) -> Any:
        return int(self.round()) if digits is None and not self.shape else self.round(digits or 0)

    __floor__, __ceil__, __trunc__ = _whole(np.floor), _whole(np.ceil), _whole(np.trunc)

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.get("out", ())) if kwargs else args:
            if type(x) not in FAMILIAR and gives_way(type(x), "__array_ufunc__"):
                return NotImplemented
        if method == "__call__" and not kwargs and ufunc in RULES:
            return RULES[ufunc](*args)
        return RULES["ufunc"](ufunc, method, args, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        for kind in types:
            if kind not in FAMILIAR and gives_way(kind, "__array_function__"):
                return NotImplemented
        if function is _CLIP:
            refuse_own_arithmetic({*map(type, (*args, *kwargs.values()))} - FAMILIAR)
        return RULES["function"](function, args, kwargs)
