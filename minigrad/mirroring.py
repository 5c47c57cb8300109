"""What the mirror modules share: the original's other names, and its results on plain arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import TypeVar

from minigrad.autodiff import Function, Tensor, trees

F = TypeVar("F", bound=Function)


def names_of(original: ModuleType) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return the `__getattr__` and the `__dir__` that give a module every name of another."""
    return functools.partial(getattr, original), functools.partial(dir, original)


def holds_tensor(*arguments: object) -> bool:
    """Tell whether there is a tensor among some arguments, or in their lists, tuples and dicts."""
    return any(isinstance(x, Tensor) for x in trees.flatten(arguments)[0])


def mirrors(original: Function) -> Callable[[F], F]:
    """Make the decorated rule stand for a function, which still gets the calls with no tensor."""

    def decorate(rule: F) -> F:
        @functools.wraps(rule, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*args: object, **kwargs: object) -> object:
            return (rule if holds_tensor(args, kwargs) else original)(*args, **kwargs)

        return call  # type: ignore[return-value]

    return decorate
