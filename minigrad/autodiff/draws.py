"""Finding out, for `vmap`, whether one run of a function can stand for all its examples.

It cannot if the run drew random numbers. A draw is native code that no hook sees, so this looks
for the generators that the function's own code can reach, and compares their states.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.tensor import Tensor

_LEAVES = frozenset({Tensor, np.ndarray, np.ufunc, int, float, bool, str, type(None), np.float64})
_GENERATORS = frozenset({"Generator", "RandomState", "Random"})
# Code that names one of these may draw from the global generators,
_GLOBAL_DRAWS = frozenset({"random", "rvs", "sample"})
# and with these it makes a generator of its own, or waits for some example's floating-point error.
_UNREPEATABLE = _GENERATORS | {"default_rng", "SystemRandom", "urandom"}
_UNREPEATABLE |= {"FloatingPointError", "ArithmeticError"}
_PLAIN_TYPES = frozenset({"ndarray", "float", "floating", "generic", "number", "Number", "Real"})
_MOST_ITEMS = 256  # The rest of a longer container is taken to be like these.
_NUMERICAL = ("minigrad", "numpy", "scipy")
_STATS = ("scipy.stats", "minigrad.scipy.stats")
_HOLDERS = ("minigrad.nn", *_STATS, "types", "argparse")


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType) -> tuple[frozenset[str], bool]:
    """Return the names in some code, and whether it handles exceptions."""
    inner = [_read(each) for each in code.co_consts if isinstance(each, CodeType)]
    catches = dis.opmap["POP_EXCEPT"] in code.co_code[::2] or any(each[1] for each in inner)
    names = (part for name in code.co_names for part in name.split("."))  # As in an import.
    return frozenset(names).union(*[each[0] for each in inner]), catches


@functools.cache
def is_installed(module: str) -> bool:
    """Tell whether a module is Python's own, or that of an installed package."""
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    folders = tuple(map(import_module("sysconfig").get_path, ("stdlib", "purelib", "platlib")))
    return module in sys.builtin_module_names or path.startswith(folders)


def _state(generator: Any) -> object:
    if not hasattr(generator, "_bit_generator"):
        return generator.getstate()
    # A RandomState makes normal numbers in pairs, so every other draw leaves its bits alone.
    is_legacy = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_legacy else generator._bit_generator.state
    inner = state.pop("state").values()
    return [x.tobytes() if type(x) is np.ndarray else x for x in (*state.values(), *inner)]


class Reach:
    """What a function's own code can reach. Installed code is not entered, but for its own package.

    Args:
        roots: The function, and other objects to start from.
        home: Its package, if not the first that is met.

    Attributes:
        catches: Whether any of that code handles exceptions.
    """

    def __init__(self, roots: Iterable[object], home: str = "") -> None:
        self.catches = self._has_iterator = self._has_foreign_code = False
        self._lists: list[tuple[Any, int]] = []
        self._home, self._names = home, {"forward"}
        self._generators: list[object] = []
        self._namespaces: list[Mapping[str, object]] = []  # These are followed by name only.
        queue, seen = list(roots), {}
        while queue:
            for item in queue:  # It grows under the loop.
                if type(item) not in _LEAVES and id(item) not in seen:
                    seen[id(item)] = item
                    queue += self._visit(item)
            named = (space.get(name) for space in self._namespaces for name in self._names)
            queue = [x for x in named if type(x) not in _LEAVES and id(x) not in seen]
        if self._has_foreign_code or not self._names.isdisjoint(_GLOBAL_DRAWS):
            functions = import_module("numpy.random").rand, import_module("random").random
            self._generators += [function.__self__ for function in functions]
        self._states = list(map(_state, self._generators))

    def differs_by_example(self) -> bool:
        """Tell whether a run since this was made may have depended on more than its arguments."""
        return (
            not self._names.isdisjoint(_UNREPEATABLE)
            or (self._has_iterator and "next" in self._names)
            or (self._has_foreign_code and any(name.startswith("rand") for name in self._names))
            or any(len(x) < n or (len(x) > n and type(x[-1]) is Tensor) for x, n in self._lists)
            or self._states != list(map(_state, self._generators))
        )

    def asks_for_types(self) -> bool:
        """Tell whether the code may take another branch for a tensor than for its array."""
        asks = "isinstance" in self._names and not self._names.isdisjoint(_PLAIN_TYPES)
        return (asks or "isscalar" in self._names) and "Tensor" not in self._names

    def may_scan(self) -> bool:
        """Tell whether the code names `scan`, by that name or another, or a recurrent layer."""
        return "scan" in self._names

    def _is_users(self, module: object) -> bool:
        package = str(module).partition(".")[0]
        if package in _NUMERICAL:
            self._has_foreign_code |= str(module).startswith(_STATS)
            return False
        if not (self._home or package in sys.stdlib_module_names):
            self._home = package
        is_users = package == self._home or not is_installed(str(module))
        self._has_foreign_code |= not (is_users or package in sys.stdlib_module_names)
        return is_users

    def _visit(self, item: Any) -> Iterable[object]:
        """Take note of an object, and return those that it leads to."""
        kind = type(item)
        if kind is FunctionType:
            return self._visit_function(item)
        if hasattr(kind, "__self__"):  # A bound method.
            return getattr(item, "__self__", None), getattr(item, "__func__", None)
        if isinstance(item, (list, tuple, dict)):
            self._lists += [(item, len(item))] if kind is list else []
            return islice(item.values() if isinstance(item, dict) else item, _MOST_ITEMS)
        if kind in (staticmethod, classmethod, property):
            return [item.fget if kind is property else item.__func__]
        if isinstance(item, functools.partial):
            return item.func, item.args, item.keywords
        if kind.__module__ == "minigrad.compiler.jit":
            return [item.__wrapped__]
        if isinstance(item, ModuleType):
            self._namespaces += [vars(item)] if self._is_users(item.__name__) else []
            if item.__name__ in ("numpy.random", "random"):  # It may go by another name.
                self._names.add("random")
            return ()
        module = str(kind.__module__)
        if kind.__name__ in _GENERATORS and module.startswith(("numpy.random", "random")):
            self._generators.append(item)
        if getattr(kind, "_scans", None) is True:
            self._names.add("scan")
        self._has_iterator = self._has_iterator or hasattr(kind, "__next__")
        bases = (item if isinstance(item, type) else kind).__mro__[:-1]
        own = [vars(base) for base in bases if self._is_users(base.__module__)]
        self._namespaces += own
        if callable(item) and getattr(item, "__name__", None) in _UNREPEATABLE:
            self._names.add(item.__name__)  # It may have been imported under another name.
        special = [
            x for space in own for name, x in space.items() if name[:2] == "__" and callable(x)
        ]
        if isinstance(item, type) or not (own or module.startswith(_HOLDERS)):
            return special
        slots = [getattr(item, name, None) for space in own for name in space.get("__slots__", ())]
        return [*special, *slots, *getattr(item, "__dict__", {}).values()]

    def _visit_function(self, function: FunctionType) -> Iterable[object]:
        if not self._is_users(function.__globals__.get("__name__")):
            self._names.update({"scan"} & {function.__name__, *function.__code__.co_names})
            return [getattr(function, "__wrapped__", None)]
        names, catches = _read(function.__code__)
        self._names |= names
        self.catches = self.catches or catches
        found = [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is still empty.
                found.append(cell.cell_contents)
        return [*found, function.__kwdefaults__]
