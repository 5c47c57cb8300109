"""Noticing when the Python state that a function can see has changed since it was traced.

A trace bakes in every plain number, array and flag that the function read. The watch follows the
function's closure, its globals and the objects that they lead to, and remembers what it found.
Tensors are not looked into: their values are inputs of the compiled code.
"""

from __future__ import annotations

import array
import dis
import functools
import gc
import os
import sys
import sysconfig
import types
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from minigrad.compiler.facts import NUMBERS, Attribute, Definition, Draws, Entry, Items, Numbers
from minigrad.compiler.tracing import Uncompilable
from minigrad.engine.tensor import Tensor

_MAX_OBJECTS = 100_000
_LEAVES = (*NUMBERS, type(None), Tensor, np.ufunc, np.dtype, range, slice, types.CodeType)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_CALLED_BY_US = ("forward", "step", "update", "zero_grad")
# What these read cannot be watched.
_UNSEEN_BUILTINS = {"open", "input", "eval", "exec", "globals"}
_UNSEEN_MODULES = {"time", "datetime", "secrets", "uuid"}
# Objects of these packages hold data, and are followed whole. Those of other packages may lead
# anywhere, as a logger does, and only the attributes that some code names are followed.
_DATA_PACKAGES = {
    *("minigrad", "numpy", "scipy", "sklearn"),
    *("builtins", "types", "argparse", "collections", "functools"),
}


def _package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def _is_library(module_name: Any) -> bool:
    """Tell whether a module is Python's, NumPy's or ours, whose globals do not change."""
    return (
        _package(module_name) in _DATA_PACKAGES or _package(module_name) in sys.stdlib_module_names
    )


@functools.cache
def _is_foreign(module_name: str) -> bool:
    """Tell whether a module is installed code whose objects are not followed whole."""
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    installed = path.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))
    return (installed or _is_library(module_name)) and _package(module_name) not in _DATA_PACKAGES


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """Return some code's globals, its imports, and each name or string that may be an attribute."""
    instructions = list(dis.get_instructions(code))
    globals_ = {i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")}
    imports = {i.argval for i in instructions if i.opname == "IMPORT_NAME"}
    others = {*code.co_names, *[text for text in code.co_consts if isinstance(text, str)]}
    inner = [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return tuple(map(frozenset().union, (globals_, imports, others), *inner))  # type: ignore[return-value]


class Watch:
    """A snapshot of everything that can be reached from `roots`, but for the objects to `ignore`.

    Attributes:
        has_users_code: Whether any function was found that is not a library's.
        names: All that those functions name.
    """

    def __init__(self, roots: Iterable[Any], ignore: Iterable[Any] = ()) -> None:
        self.has_users_code = False
        self.names = set(_CALLED_BY_US)
        self._facts: list[Any] = []
        self._queue = deque(roots)
        self._wide: dict[int, tuple[Any, set[str]]] = {}  # Followed only by name.
        seen = {id(item): item for item in ignore}
        while self._queue:
            while self._queue:
                item = self._queue.popleft()
                if id(item) not in seen and not isinstance(item, _LEAVES):
                    seen[id(item)] = item
                    self._visit(item)
                if len(seen) > _MAX_OBJECTS:
                    raise Uncompilable(f"it can reach more than {_MAX_OBJECTS:,} Python objects")
            for owner, followed in self._wide.values():
                self._follow_names(owner, self.names.intersection(vars(owner)) - followed)

    def unchanged(self) -> bool:
        """Tell whether everything is as it was."""
        for fact in self._facts:  # noqa: SIM110  (a generator costs more than the loop)
            if not fact.holds():
                return False
        return True

    def restore(self) -> None:
        """Put everything back as it was."""
        for fact in self._facts:
            if not fact.holds():
                fact.restore()

    def _follow(self, fact: Any) -> None:
        self._facts.append(fact)
        self._queue.append(fact.found)

    def _widely(self, owner: Any, names: Iterable[str] = ()) -> None:
        """Follow these attributes of `owner`, and any that code names. Notice a new one too."""
        if id(owner) not in self._wide:
            self._wide[id(owner)] = owner, set()
            self._facts.append(
                Items(vars(owner), lambda names: (sum(n[:2] != "__" for n in names),))
            )
        self._follow_names(owner, set(names).intersection(vars(owner)) - self._wide[id(owner)][1])

    def _follow_names(self, owner: Any, names: set[str]) -> None:
        self._wide[id(owner)][1].update(names)
        for name in names:
            self._follow(Entry(vars(owner), name, owner))

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, (types.MethodType, types.BuiltinMethodType)):
            self._queue.extend([item.__self__, getattr(item, "__func__", None)])
        elif isinstance(item, types.ModuleType):
            self._visit_module(item)
        elif isinstance(item, type):
            self._visit_class(item, constructed=True)
        elif kind.__name__ in ("Generator", "RandomState", "Random") and _is_library(
            kind.__module__
        ):
            self._facts.append(Draws(item))
        elif isinstance(item, Iterator) and not hasattr(kind, "write"):
            raise Uncompilable("it can draw from an iterator; pass what it draws as an argument")
        elif isinstance(item, weakref.ref):
            self._queue.append(item())
        elif isinstance(item, ContextVar):
            self._follow(Items(item, lambda variable: (variable.get(None),)))
        elif item is os.environ:
            self._facts.append(Items(item, lambda variables: (repr(variables),)))
        elif not kind.__module__.startswith(("minigrad.compiler", "minigrad.engine.graph")):
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        facts: list[Any] = [
            Attribute(cell, "cell_contents") for name, cell in cells if name != "__class__"
        ]
        if _is_library(function.__globals__.get("__name__")):
            self._queue.extend(fact.found for fact in facts)  # What users gave it, as in grad(f).
            self._queue.extend([os.environ] * (function is os.getenv))
            return
        self.has_users_code = True
        globals_, imports, names = _names(function.__code__)
        if unseen := globals_ & _UNSEEN_BUILTINS - function.__globals__.keys():
            raise Uncompilable(f"it may call {min(unseen)}(); do that outside, and pass the result")
        self.names |= names
        facts += [Entry(function.__globals__, name) for name in globals_]
        facts.append(Definition(function))
        for fact in facts:
            self._follow(fact)
        self._queue.extend(map(sys.modules.get, imports))
        if vars(function):
            self._widely(function)
        self._queue.extend([np.random] if "random" in names - globals_ else [])

    def _visit_module(self, module: types.ModuleType) -> None:
        if module.__name__ in _UNSEEN_MODULES:
            raise Uncompilable(
                f"it may use {module.__name__}; do that outside, and pass the result"
            )
        if not _is_library(module.__name__) or module.__name__ in ("random", "numpy.random", "os"):
            self._widely(module)

    def _visit_class(self, kind: type, constructed: bool) -> None:
        for base in kind.__mro__:
            if not _is_library(base.__module__):
                # Python calls special methods without any code naming them.
                special = [
                    name for name, x in vars(base).items() if name[:2] == "__" and callable(x)
                ]
                self._widely(base, set(special).difference(() if constructed else _CONSTRUCTORS))

    def _visit_object(self, item: Any) -> None:
        kind = type(item)
        if hasattr(kind, "__array__") or isinstance(item, (bytearray, array.array)):
            self._facts.append(Numbers(item))
            if not isinstance(item, np.ndarray):
                return
            self._queue.extend(item.flat if item.dtype == object else ())
        self._visit_class(kind, constructed=False)
        if isinstance(item, (tuple, frozenset)):
            self._queue.extend(item)
        elif isinstance(item, (list, dict, set, deque)):
            self._follow(Items(item))
        if _is_foreign(kind.__module__):
            if hasattr(item, "__dict__"):
                self._widely(item)
            return
        if hasattr(item, "__dict__"):
            self._follow(Items(vars(item)))
        members = (x for base in kind.__mro__ for x in vars(base).values())
        for slot in members:
            if isinstance(slot, types.MemberDescriptorType):
                self._follow(Attribute(item, slot.__name__))
        if kind is types.MappingProxyType or kind.__name__.startswith("dict_"):
            self._queue.extend(gc.get_referents(item))  # The dict that it shows.
