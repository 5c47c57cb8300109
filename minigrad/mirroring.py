"""What the mirror modules share: the original's other names, and its results on plain arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from types import ModuleType
from typing import TypeVar

import numpy as np

from minigrad.autodiff import Function, Tensor, trees

F = TypeVar("F", bound=Function)
_PLAIN = frozenset(
    {np.ndarray, int, float, complex, bool, str, type(None), *np.sctypeDict.values()}
)


def names_of(original: ModuleType) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and the `__dir__` that give a module every name of another."""
    return functools.partial(getattr, original), functools.partial(dir, original)


def holds_tensor(*arguments: object) -> bool:
    """Tell whether there is a tensor among some arguments, or in the containers among them."""
    return _any_tensor(arguments)


def _any_tensor(items: Collection[object]) -> bool:
    if len(items) > 8 and _PLAIN.issuperset(map(type, items)):  # No Python runs for each number.
        return False
    for x in items:
        if type(x) in _PLAIN:
            continue
        if isinstance(x, Tensor):
            return True
        if isinstance(x, (list, tuple, dict)):
            if _any_tensor(x.values() if isinstance(x, dict) else x):
                return True
        elif trees.is_record(type(x)) and Tensor in map(type, trees.flatten(x)[0]):
            return True
    return False


def mirrors(original: Function) -> Callable[[F], F]:
    """Make the decorated rule stand for a function, which still gets the calls with no tensor."""

    def decorate(rule: F) -> F:
        @functools.wraps(rule, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*args: object, **kwargs: object) -> object:
            return (rule if holds_tensor(args, kwargs) else original)(*args, **kwargs)

        return call  # type: ignore[return-value]

    return decorate
