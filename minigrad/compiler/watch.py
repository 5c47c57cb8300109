"""Noticing when the Python state that a function can see has changed since it was traced.

A trace bakes in every plain number, array and flag that the function read. The watch follows the
function's closure, its globals and the objects that they lead to, and remembers what it found.
Tensors are not looked into: their values are inputs of the compiled code.
"""

from __future__ import annotations

import builtins
import dis
import functools
import pickle
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator
from operator import is_
from typing import Any

import numpy as np

from minigrad.compiler.tracing import Uncompilable
from minigrad.engine.tensor import Tensor

_MAX_OBJECTS = 100_000
_MISSING = object()
_NUMBERS = (int, float, complex, str, bytes, np.generic)
_LEAVES = (*_NUMBERS, type(None), Tensor, np.ufunc, np.dtype, range, slice, types.CodeType)
_OPERATORS = ("add", "sub", "mul", "matmul", "truediv", "pow")
# Python, or minigrad, calls these on users' objects without users' code naming them.
_CALLED_UNNAMED = (
    *("forward", "step", "update", "zero_grad"),
    *("__call__", "__init__", "__getattr__", "__getitem__", "__iter__", "__len__"),
    *[f"__{side}{operator}__" for operator in _OPERATORS for side in ("", "r")],
)


class _Name:
    """A global, or an attribute of a module, a class or an object, with the object that it held."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.found = self.read()

    def read(self) -> Any:
        if type(self.owner) is dict:
            return self.owner.get(self.name, _MISSING)
        try:
            return getattr(self.owner, self.name, _MISSING)
        except ValueError:  # A closure's cell that is still empty.
            return _MISSING

    def holds(self) -> bool:
        return (now := self.read()) is self.found or _same(now, self.found)

    def restore(self) -> None:
        if type(self.owner) is dict:
            self.owner[self.name] = self.found
        else:
            setattr(self.owner, self.name, self.found)


class _ClassAttribute(_Name):
    def read(self) -> Any:
        return vars(self.owner).get(self.name, _MISSING)


class _Container:
    """A list, dict, set or deque, with the objects that it held."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.found = self.read()

    def read(self) -> tuple[Any, ...]:
        owner = self.owner
        return (*owner, *owner.values()) if isinstance(owner, dict) else tuple(owner)

    def holds(self) -> bool:
        now, found = self.read(), self.found
        return len(now) == len(found) and (all(map(is_, now, found)) or all(map(_same, now, found)))

    def restore(self) -> None:
        owner, items = self.owner, self.found
        owner.clear()
        if isinstance(owner, dict):
            owner.update(dict(zip(items, items[len(items) // 2 :])))
        else:
            (owner.update if isinstance(owner, set) else owner.extend)(items)


class _Array:
    """An array or a DataFrame, with the numbers that it held."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.found = self.read()

    def read(self) -> Any:
        array = np.asarray(self.owner)
        return (
            array.shape,
            array.dtype,
            array.tobytes() if array.dtype != object else repr(array.tolist()),
        )

    def holds(self) -> bool:
        return self.read() == self.found

    def restore(self) -> None:
        shape, dtype, contents = self.found
        self.owner[...] = np.frombuffer(contents, dtype).reshape(shape)


class _Generator:
    """A random generator of Python's or NumPy's, with the state that it was in."""

    def __init__(self, owner: Any) -> None:
        self.owner = getattr(owner, "bit_generator", owner)
        self.found = self.owner.__getstate__()

    def holds(self) -> bool:
        return pickle.dumps(self.owner.__getstate__()) == pickle.dumps(self.found)

    def restore(self) -> None:
        self.owner.__setstate__(self.found)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _NUMBERS) and repr(a) == repr(b))


def _is_library(module_name: Any) -> bool:
    """Tell whether a module is Python's, NumPy's or ours, whose globals do not change."""
    package = str(module_name).partition(".")[0]
    return package in ("minigrad", "numpy", "scipy") or package in sys.stdlib_module_names


@functools.cache
def _is_foreign(module_name: str) -> bool:
    """Tell whether a module is installed code other than ours."""
    path = getattr(sys.modules.get(module_name), "__file__", None) or ""
    installed = path.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))
    return (installed or _is_library(module_name)) and not module_name.startswith("minigrad")


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the globals that some code uses, and every name or string that may be an attribute."""
    globals_ = {
        i.argval for i in dis.get_instructions(code) if i.opname.endswith(("_GLOBAL", "_NAME"))
    }
    others = {*code.co_names, *[text for text in code.co_consts if isinstance(text, str)]}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            globals_ |= _names(inner)[0]
            others |= _names(inner)[1]
    return frozenset(globals_), frozenset(others)


class Watch:
    """A snapshot of everything that can be reached from `roots`, but for the objects to `ignore`.

    Attributes:
        has_users_code: Whether any function was found that is not a library's.
    """

    def __init__(self, roots: Iterable[Any], ignore: Iterable[Any] = ()) -> None:
        self.has_users_code = False
        self._facts: list[Any] = []
        self._queue = deque(roots)
        self._attributes = set(_CALLED_UNNAMED)
        # Of modules, classes and foreign objects, only the attributes that some code names.
        self._wide: list[tuple[Any, set[str]]] = []
        seen = {id(item): item for item in ignore}
        while self._queue:
            while self._queue:
                item = self._queue.popleft()
                if id(item) not in seen and not isinstance(item, _LEAVES):
                    seen[id(item)] = item
                    self._visit(item)
                if len(seen) > _MAX_OBJECTS:
                    raise Uncompilable(f"it can reach more than {_MAX_OBJECTS:,} Python objects")
            for owner, followed in self._wide:
                for name in self._attributes.intersection(vars(owner)) - followed:
                    followed.add(name)
                    self._follow(
                        _ClassAttribute(owner, name)
                        if isinstance(owner, type)
                        else _Name(vars(owner), name)
                    )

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

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, (types.MethodType, types.BuiltinMethodType)):
            self._queue.extend([item.__self__, getattr(item, "__func__", None)])
        elif isinstance(item, functools.partial):
            self._queue.extend([item.func, item.args, *item.keywords.values()])
        elif isinstance(item, (property, staticmethod, classmethod)):
            self._queue.append(item.fget if isinstance(item, property) else item.__func__)
        elif isinstance(item, types.ModuleType):
            if not _is_library(item.__name__) or item.__name__ in ("random", "numpy.random"):
                self._wide.append((item, set()))
        elif isinstance(item, type):
            self._wide += [
                (base, set()) for base in item.__mro__ if not _is_library(base.__module__)
            ]
        elif kind.__name__ in ("Generator", "RandomState", "Random") and _is_library(
            kind.__module__
        ):
            self._facts.append(_Generator(item))
        elif hasattr(kind, "__array__"):
            self._facts.append(_Array(item))
        elif isinstance(item, Iterator) and not hasattr(kind, "write"):
            raise Uncompilable("it can draw from an iterator; pass what it draws as an argument")
        elif not kind.__module__.startswith(("minigrad.compiler", "minigrad.engine.graph")):
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType) -> None:
        cells = [_Name(cell, "cell_contents") for cell in function.__closure__ or ()]
        if _is_library(function.__globals__.get("__name__")):
            self._queue.extend(cell.found for cell in cells)  # What users gave it, as in grad(f).
            return
        self.has_users_code = True
        self._queue.extend([function.__defaults__, *(function.__kwdefaults__ or {}).values()])
        self._wide.append((function, set()))
        globals_, attributes = _names(function.__code__)
        self._attributes |= attributes
        names = globals_ - (vars(builtins).keys() - function.__globals__.keys())
        for fact in cells + [_Name(function.__globals__, name) for name in names]:
            self._follow(fact)
        if "random" in attributes and any(function.__globals__.get(name) is np for name in names):
            self._queue.append(np.random)

    def _visit_object(self, item: Any) -> None:
        kind = type(item)
        self._queue.append(kind)
        if isinstance(item, (tuple, frozenset)):
            self._queue.extend(item)
        elif isinstance(item, (list, dict, set, deque)):
            self._follow(_Container(item))
        if _is_foreign(kind.__module__):
            self._wide += [(item, set())] * hasattr(item, "__dict__")
            return
        if hasattr(item, "__dict__"):
            self._follow(_Container(vars(item)))
        for base in kind.__mro__:
            for name, member in vars(base).items():
                if isinstance(member, types.MemberDescriptorType):
                    self._follow(_Name(item, name))
