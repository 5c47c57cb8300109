"""NumPy's functions, made to see the tensors in a list. NumPy itself looks only at the list."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Function, Tensor, as_array
from minigrad.mirroring import holds_tensor

_SEQUENCES = list, tuple
_DISPATCHING = type(np.concatenate)
# For these a list holds several arrays, which may differ in shape.
_TAKE_SEVERAL = {
    *("concatenate", "concat", "stack", "hstack", "vstack", "dstack", "column_stack"),
    *("select", "choose", "multi_dot", "ravel_multi_index", "histogramdd"),
}
# These search nested lists themselves, or hand their arguments on as they are.
_LEFT_ALONE = {"block", "piecewise", "apply_along_axis", "apply_over_axes"}
# Of these NumPy asks only the first argument whether it is a tensor.
_ASK_THE_FIRST = {"take", "pad", "repeat", "roll", "matrix_rank"}


def _stacked(x: Array) -> Array:
    return as_array(x) if isinstance(x, _SEQUENCES) and holds_tensor(x) else x


def _each_stacked(x: Array) -> Array:
    return list(map(_stacked, x)) if isinstance(x, _SEQUENCES) and holds_tensor(x) else x


def _unless_sizes(x: Array) -> Array:
    """Stack a later argument, unless it may be a shape or some axes."""
    stacked = _stacked(x)
    return x if stacked is not x and stacked.dtype.kind in "iu" else stacked


def named_like(original: Function, function: Function, module: str = "numpy") -> Function:
    """Give a function the name, signature and docstring of NumPy's, and a home for `pickle`."""
    functools.update_wrapper(function, original, updated=())
    function.__module__, function.__qualname__ = f"minigrad.{module}", original.__name__
    # NumPy's examples would be collected as our doctests.
    function.__doc__ = (original.__doc__ or "").partition(">>>")[0].partition("Examples\n")[0]
    return function


def _taking_lists(original: Function) -> Function:
    """Wrap a function or a method of a ufunc. Calls with no list go straight through."""
    several = original.__name__ in _TAKE_SEVERAL
    first, later = (_each_stacked, _each_stacked) if several else (_stacked, _unless_sizes)

    def call(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(x, _SEQUENCES) and holds_tensor(x):
                args = (*map(first, args[:1]), *map(later, args[1:]))
                kwargs = {key: x if key == "out" else later(x) for key, x in kwargs.items()}
                break
        return original(*args, **kwargs)

    def lift(*args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], Tensor) and holds_tensor(args[1:], kwargs):
            args = (Tensor(args[0]), *args[1:])
        return call(*args, **kwargs)

    return lift if original.__name__ in _ASK_THE_FIRST else call


class Ufunc:
    """One of NumPy's ufuncs, which it equals. Unlike a function it never becomes a method."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__doc__ = ufunc, ufunc.__doc__
        for name in ("reduce", "accumulate", "reduceat", "outer"):
            setattr(self, name, _taking_lists(getattr(ufunc, name)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for x in args:
            if isinstance(x, _SEQUENCES):
                return self.__wrapped__(*map(_stacked, args), **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def at(self, a: Array, indices: Array, /, *operands: Array) -> None:
        """Do the ufunc's `at`."""
        self.__wrapped__.at(a, indices, *map(_stacked, operands))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return self is other or self.__wrapped__ is other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Function, tuple[np.ufunc]]:
        return _ufunc, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    __class__ = property(lambda self: np.ufunc)  # type: ignore[assignment]  # For `isinstance`.


_ufuncs: dict[np.ufunc, Ufunc] = {}


def _ufunc(ufunc: np.ufunc) -> Ufunc:
    if ufunc not in _ufuncs:
        _ufuncs[ufunc] = Ufunc(ufunc)
    return _ufuncs[ufunc]


def mirrored(module: ModuleType) -> dict[str, object]:
    """Return a module's public names but for submodules, with its array functions wrapped."""
    names: dict[str, object] = {}
    wrappers: dict[Function, Function] = {}  # Some functions have two names.
    for name in set(module.__all__) & set(vars(module)):
        item = vars(module)[name]
        if isinstance(item, np.ufunc):
            names[name] = _ufunc(item)
        elif isinstance(item, _DISPATCHING) and name not in _LEFT_ALONE:
            if item not in wrappers:
                wrappers[item] = named_like(item, _taking_lists(item), module.__name__)
            names[name] = wrappers[item]
        elif not isinstance(item, ModuleType):
            names[name] = item
    return names
