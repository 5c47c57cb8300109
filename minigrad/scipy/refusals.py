"""SciPy's functions that have no derivative here: each runs as it is, or raises and names itself.

Left alone, a solver would be differentiated through its iterations. That gives 0 where it only
compares values, or where its first guess is good enough.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType

from minigrad.autodiff import Function, Tensor, Tree, UntrackableError, is_tracked
from minigrad.autodiff.errors.callsite import call_site
from minigrad.mirroring import holds_tensor

_SCIENTIFIC = ("numpy", "scipy", "minigrad.scipy")


def names_of(original: ModuleType) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and the `__dir__` that give a mirror the original's other names."""
    return functools.partial(_look_up, original), functools.partial(dir, original)


def _look_up(module: ModuleType, name: str) -> object:
    found = getattr(module, name)
    is_function = inspect.isroutine(found) and not name.startswith("_")
    return _refusing(found, module.__name__, name) if is_function else found


@functools.cache
def _refusing(original: Function, module: str, name: str) -> Function:
    def watched(x: object) -> object:
        return _Watched(x, f"{module}.{name}") if callable(x) and _may_use_tensors(x) else x

    @functools.wraps(original, assigned=("__doc__",), updated=())
    def call(*args: Tree, **kwargs: Tree) -> Tree:
        _require_plain((args, kwargs), f"{module}.{name}")
        return original(*map(watched, args), **{key: watched(x) for key, x in kwargs.items()})

    call.__module__, call.__name__, call.__qualname__ = f"minigrad.{module}", name, name
    return call


def _may_use_tensors(function: Function) -> bool:
    """Tell Python code from native code and from SciPy's own objects, which it has to recognize."""
    ours = any(base.__module__.startswith(_SCIENTIFIC) for base in type(function).__mro__)
    in_python = inspect.isfunction(type(function).__call__) or hasattr(function, "__wrapped__")
    is_plain = isinstance(function, (FunctionType, MethodType, functools.partial))
    return (is_plain or (in_python and not ours)) and not isinstance(function, type)


class _Watched:
    """A function that SciPy is given. Its results must not depend on a tensor."""

    __wrapped__: Function
    _solver: str

    def __init__(self, function: Function, solver: str) -> None:
        vars(self).update(__wrapped__=function, _solver=solver)

    def __call__(self, *args: Tree, **kwargs: Tree) -> Tree:
        result = self.__wrapped__(*args, **kwargs)
        _require_plain(result, self._solver)
        return result

    def __getattr__(self, name: str) -> object:
        return getattr(vars(self)["__wrapped__"], name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[type, tuple[Function, str]]:
        return _Watched, (self.__wrapped__, self._solver)


def _require_plain(tree: Tree, name: str) -> None:
    for x in _tensors_in(tree):
        if x.dtype.kind in "fc" and is_tracked(x):
            raise UntrackableError(
                f"{name} has no rule in minigrad, but it is given a tensor, or a function that "
                "depends on one. Use a function that is covered, or give it a rule with "
                f"mg.primitive. For the plain value, pass t.detach().\n  at {call_site().place}"
            )


def _tensors_in(tree: Tree) -> list[Tensor]:
    """List the tensors among some arguments, and the values of any sparse tensor."""
    if isinstance(tree, (tuple, list, dict)) and len(tree) > 8 and not holds_tensor(tree):
        return []
    if isinstance(tree, (tuple, list, dict)):
        return [
            t for x in (tree.values() if isinstance(tree, dict) else tree) for t in _tensors_in(x)
        ]
    found = tree.values if type(tree).__name__ == "SparseTensor" else tree
    return [found] if isinstance(found, Tensor) else []
