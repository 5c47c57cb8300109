"""What the mirror modules share: the original's other names, and its results on plain arrays."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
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


class _OriginalSubmodules:
    """An import hook: where a mirror has no submodule of a name, it gives the original's."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(("minigrad.numpy.", "minigrad.scipy.")):
            return None
        # Any other parent has the original's path, from which Python would load a second copy.
        parent = vars(import_module(name.rpartition(".")[0]))
        is_our_package = "__path__" in parent and parent["__name__"].startswith("minigrad.")
        if is_our_package and PathFinder.find_spec(name, path):
            return None
        original = name.removeprefix("minigrad.")
        try:
            exists = find_spec(original) is not None
        except ModuleNotFoundError:  # The parent is a package of ours with no original.
            return None
        return ModuleSpec(name, self) if exists else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python, which would overwrite the `__spec__` of a module returned here."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.removeprefix("minigrad."))


_HOOK = _OriginalSubmodules()


def share_submodules() -> None:
    """Let `import` reach the submodules that have no mirror. It never asks `__getattr__`."""
    if _HOOK not in sys.meta_path:
        sys.meta_path.insert(0, _HOOK)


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
