"""Noticing when the Python state that a function can see has changed since it was traced.

A trace bakes in every plain number, array and flag that the function read. The watch follows the
function's closure, its globals and the objects that they lead to, and remembers what it found.
Tensors are not looked into: their values are inputs of the compiled code.
"""

from __future__ import annotations

import builtins
import dis
import functools
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import is_
from typing import Any

import numpy as np

from minigrad.compiler.tracing import Uncompilable
from minigrad.engine.tensor import Tensor

_MAX_OBJECTS = 100_000
_MISSING = object()
# Python, or minigrad, calls these on users' objects without users' code naming them.
_CALLED_UNNAMED = (
    *(
        "forward",
        "step",
        "zero_grad",
        "__call__",
        "__init__",
        "__getattr__",
        "__getitem__",
        "__iter__",
    ),
    *[
        f"__{side}{op}__"
        for op in ("add", "sub", "mul", "matmul", "truediv", "pow")
        for side in ("", "r")
    ],
)
_NUMBERS = (int, float, complex, str, bytes, np.generic)
_LEAVES = (*_NUMBERS, type(None), Tensor, np.ufunc, np.dtype, range, slice, types.CodeType)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def _is_library(module_name: Any) -> bool:
    """Tell whether a module is Python's, NumPy's or ours, whose globals do not change."""
    package = str(module_name).partition(".")[0]
    return package in ("minigrad", "numpy", "scipy") or package in sys.stdlib_module_names


def _is_installed(kind: type) -> bool:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return _is_library(kind.__module__) or path.startswith(_library_folders())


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


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _items(container: Any) -> tuple[Any, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _array_state(x: Any) -> Any:
    array = np.asarray(x)
    return array.shape, array.dtype, array.tolist() if array.dtype.hasobject else array.tobytes()


def _random_state(x: Any) -> Any:
    if hasattr(x, "getstate"):
        return x.getstate()
    return repr(x.get_state(legacy=False) if hasattr(x, "get_state") else x.bit_generator.state)


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _NUMBERS) and repr(a) == repr(b))


class Watch:
    """A snapshot of everything that can be reached from some objects."""

    def __init__(self, *roots: Any) -> None:
        self._probes: list[Callable[[], Any]] = []  # Each has to give the same object again,
        self._expected: list[Any] = []
        self._containers: list[tuple[Any, tuple[Any, ...]]] = []  # the same items,
        self._states: list[tuple[Callable[[Any], Any], Any, Any]] = []  # or an equal state.
        self._queue = deque(roots)
        self._names = set(_CALLED_UNNAMED)
        self._by_name: list[tuple[Any, set[str]]] = []  # Objects too wide to follow in full.
        seen: dict[int, Any] = {}
        while self._queue:
            while self._queue:
                item = self._queue.popleft()
                if id(item) not in seen and not isinstance(item, _LEAVES):
                    seen[id(item)] = item
                    self._visit(item)
                if len(seen) > _MAX_OBJECTS:
                    raise Uncompilable(f"it can reach more than {_MAX_OBJECTS:,} Python objects")
            for namespace, followed in self._by_name:
                for name in self._names.intersection(namespace) - followed:
                    followed.add(name)
                    self._follow(functools.partial(namespace.get, name, _MISSING))
        del self._queue, self._names, self._by_name

    def unchanged(self) -> bool:
        """Tell whether everything is as it was."""
        for probe, expected in zip(self._probes, self._expected):
            if (found := probe()) is not expected and not _same(found, expected):
                return False
        for container, items in self._containers:
            found = _items(container)
            if len(found) != len(items) or not (
                all(map(is_, found, items)) or all(map(_same, found, items))
            ):
                return False
        for read, item, state in self._states:  # noqa: SIM110  (a generator costs more)
            if read(item) != state:
                return False
        return True

    def _follow(self, probe: Callable[[], Any]) -> None:
        self._probes.append(probe)
        self._expected.append(probe())
        self._queue.append(self._expected[-1])

    def _follow_items(self, container: Any) -> None:
        self._containers.append((container, _items(container)))
        self._queue.extend(self._containers[-1][1])

    def _follow_attributes(self, item: Any, names: Iterable[str]) -> None:
        for name in names:
            self._follow(functools.partial(getattr, item, name, _MISSING))

    def _visit(self, item: Any) -> None:
        kind = type(item)
        if isinstance(item, types.FunctionType):
            self._visit_function(item)
        elif isinstance(item, (types.MethodType, types.BuiltinMethodType)):
            owner = None if isinstance(item.__self__, types.ModuleType) else item.__self__
            self._queue.extend([owner, getattr(item, "__func__", None)])
        elif isinstance(item, functools.partial):
            self._queue.extend([item.func, item.args, *item.keywords.values()])
        elif isinstance(item, (property, staticmethod, classmethod)):
            self._queue.append(item.fget if isinstance(item, property) else item.__func__)
        elif isinstance(item, types.ModuleType):
            if not _is_library(item.__name__) or item.__name__.endswith("random"):
                self._by_name.append((vars(item), set()))
            elif item is np and "numpy.random" in sys.modules:
                self._by_name.append(({"random": np.random}, set()))
        elif isinstance(item, type):
            self._visit_class(item)
        elif kind.__name__ in ("Generator", "RandomState", "Random") and _is_library(
            kind.__module__
        ):
            self._states.append((_random_state, item, _random_state(item)))
        elif hasattr(kind, "__array__"):
            self._states.append((_array_state, item, _array_state(item)))
        elif isinstance(item, Iterator) and not hasattr(kind, "write"):
            raise Uncompilable("it can draw from an iterator; pass what it draws as an argument")
        elif not kind.__module__.startswith(("minigrad.compiler", "minigrad.engine.graph")):
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType) -> None:
        # A function of ours is looked into only for what users gave it, as in grad(f).
        ours = _is_library(function.__globals__.get("__name__"))
        for cell in function.__closure__ or ():
            if ours:
                self._queue.append(_contents(cell))
            else:
                self._follow(functools.partial(_contents, cell))
        if ours:
            return
        self._queue.extend([function.__defaults__, *(function.__kwdefaults__ or {}).values()])
        self._by_name.append((vars(function), set()))
        globals_, attributes = _names(function.__code__)
        self._names |= attributes
        for name in globals_ - (vars(builtins).keys() - function.__globals__.keys()):
            self._follow(functools.partial(function.__globals__.get, name, _MISSING))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if not _is_library(base.__module__):
                self._by_name.append((vars(base), set()))

    def _visit_object(self, item: Any) -> None:
        kind = type(item)
        if isinstance(item, (tuple, frozenset)):
            self._queue.extend(item)
        elif isinstance(item, (list, dict, set, deque)):
            self._follow_items(item)
        self._queue.append(kind)
        whole = not _is_installed(kind) or kind.__module__.startswith("minigrad")
        if hasattr(item, "__dict__"):
            if whole:
                self._follow_items(vars(item))
            else:
                self._by_name.append((vars(item), set()))
        if whole:
            slots = (
                name
                for base in kind.__mro__
                for name, x in vars(base).items()
                if isinstance(x, types.MemberDescriptorType)
            )
            self._follow_attributes(item, slots)
