"""Finding all the objects and names that a function can reach, without running it.

`vmap` needs this to know whether one run of a function can stand for all its examples. It cannot if
the run draws random numbers. A draw happens in native code, where no hook sees it. So `Reach` finds
the generators that the function can get at, and compares their states before and after the run. An
object that cannot be inspected is called opaque, and is assumed to hide a generator.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
import weakref
from collections.abc import Iterable, Mapping, Sized
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from minigrad.autodiff.packages import (
    NUMERICAL,
    TRANSPARENT,
    home_of,
    is_lazy_import,
    is_library,
    is_standard,
    package_of,
)
from minigrad.autodiff.reach.objects import CONTAINERS
from minigrad.autodiff.tensor import Tensor
from minigrad.engine.graph import Node
from minigrad.extras import load
from minigrad.interruptions import tolerating_errors

Generator = Any  # Python's or NumPy's. Naming their classes would import both modules.
_LEAVES = frozenset({Node, int, float, bool, str, type(None), np.float64})
_GENERATORS = frozenset({"Generator", "RandomState", "Random"})
# Code that names one of these may draw from the global generators.
_GLOBAL_DRAWS = frozenset({"random", "rvs", "sample"})
# With one of these, it may make a generator, run hidden code, or catch a floating-point error.
_UNREPEATABLE = _GENERATORS | {"default_rng", "SeedSequence", "SystemRandom", "urandom", "qmc"}
_UNREPEATABLE |= {"random_raw", "exec", "globals", "__import__"}
_UNREPEATABLE |= {"FloatingPointError", "ArithmeticError"}
_SEEDS = frozenset({"seed", "rng", "random_state"})  # A function that takes one may seed itself.
_PLAIN_TYPES = frozenset({"ndarray", "float", "floating", "generic", "number", "Number", "Real"})
# With these, code gets at attributes that it does not name.
_REFLECTIVE = frozenset({"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "modules"})
_VALUES = {"pathlib", "datetime"}  # Their objects are constants, but a method may read the world.
_SILENT = {"logging", "pprint", "warnings"}  # They only write text, so they cannot affect a result.
# The parts of minigrad whose objects may hold objects of the user's.
_HOLDERS = ("minigrad.nn", "minigrad.scipy.stats", "minigrad.sklearn")
_DESCRIPTIVE = ("__repr__", "__str__", "__eq__")
_MOST_FUNCTIONS = 2_000


@functools.lru_cache(maxsize=1024)
def _read(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """Return the globals and attributes that code names, and which of them are variables too."""
    inner = [_read(each) for each in code.co_consts if isinstance(each, CodeType)]
    names = frozenset(code.co_names).union(*[name.split(".") for name in code.co_names])
    variables = names.intersection(code.co_varnames + code.co_cellvars)
    return names.union(*[x[0] for x in inner]), variables.union(*[x[1] for x in inner])


def _bits(generator: Generator) -> np.random.BitGenerator:
    return generator.bit_generator if hasattr(generator, "bit_generator") else generator


def _state(generator: Generator) -> object:
    """Return a generator's state in a form that `==` can compare."""
    if hasattr(generator, "getstate"):
        return generator.getstate()
    # A RandomState makes normal numbers in pairs, so every other draw leaves its bits alone.
    if hasattr(generator, "get_state"):
        state = generator.get_state(legacy=False)
    else:
        bits = _bits(generator)
        state = dict(bits.state) | {"spawned": getattr(bits.seed_seq, "n_children_spawned", 0)}
    inner = state.pop("state").values()
    return [x.tobytes() if type(x) is np.ndarray else x for x in (*state.values(), *inner)]


def state_of(generator: Generator) -> object:
    """Return all that decides a generator's next draws."""
    if hasattr(generator, "getstate"):
        return generator.getstate()
    if hasattr(generator, "get_state"):
        return generator.get_state()
    return _bits(generator).state


def resume(generator: Generator, state: Any) -> None:
    """Put a generator into a state that `state_of` gave."""
    if hasattr(generator, "getstate"):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        _bits(generator).state = state


def _is_generator(kind: type) -> bool:
    return any(
        str(base.__module__).startswith(("numpy.random", "random"))
        and base.__name__ in (*_GENERATORS, "BitGenerator")
        for base in kind.__mro__
    )


class Reach:
    """All that the user's code in a function can reach. A library's code is not entered.

    Attributes:
        names: The globals and attributes that any of that code names.
        found: Each object that was met, by its id.
        generators: The random generators that the code may draw from.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.names, self.found = {"forward"}, dict[int, object]()
        self.generators: list[Generator] = []
        self._values: list[object] = []
        self._opaque: list[object] = []
        self._sizes: list[tuple[Sized, int]] = []
        self._namespaces: list[Mapping[str, object]] = []  # Searched only for `names`.
        self._attributes: list[Mapping[str, object]] = []  # The same, unless code uses `getattr`.
        self._functions, self._uses_scipy, queue = 0, False, list(roots)
        while queue:
            for item in queue:  # The loop also visits what it appends.
                if type(item) not in _LEAVES and id(item) not in self.found:
                    self.found[id(item)] = item
                    queue += self._visit(item)
            queue = [x for x in self._named() if type(x) not in _LEAVES and id(x) not in self.found]
        if self._uses_scipy or not self.names.isdisjoint(_GLOBAL_DRAWS):
            self.generators += [load("numpy.random").rand.__self__, load("random").random.__self__]
        self._states = list(map(_state, self.generators))
        self._absent = self.names.difference(sys.modules)

    def _named(self) -> list[object]:
        spaces = self._namespaces + self._attributes
        found = [space[name] for space in spaces for name in self.names & space.keys()]
        if not self.names.isdisjoint(_REFLECTIVE):
            found += [x for space in self._attributes for x in space.values()]
        return found

    def obstacle(self) -> str | None:
        """Say what the code uses that might give another result each time, if anything."""
        if names := self.names & _UNREPEATABLE:
            return f"it names {min(names)}"
        if "eval" in self.names and not any(hasattr(type(x), "eval") for x in self.found.values()):
            return "it names eval"
        kinds = {type(x) for x in self._values}
        methods = [
            getattr(kind, name, None) for kind in kinds for name in self.names if name[0] != "_"
        ]
        for item in (*self._opaque, *filter(callable, methods)):
            named = item if hasattr(item, "__qualname__") else type(item)
            return f"minigrad cannot see what {package_of(named)}.{named.__qualname__} does"  # type: ignore[attr-defined]
        return None

    def holds_generator(self) -> bool:
        """Tell whether the code can get at a random generator of its own."""
        return any(_is_generator(type(x)) for x in self.found.values())

    def change(self) -> str | None:
        """Say what has changed since this object was made, if it could affect the next run."""
        if self._states != list(map(_state, self.generators)):
            return "it draws random numbers"
        for x, size in self._sizes:
            if len(x) < size or (len(x) > size and type(x) is list and type(x[-1]) is Tensor):
                return f"it changes a {type(x).__name__} outside it"
        imported = [x for x in self._absent & sys.modules.keys() if not is_library(x)]
        return f"it imports {imported[0]}" if imported else None

    def asks_for_types(self) -> bool:
        """Tell whether the code may take another branch for a tensor than for its array."""
        asks = "isinstance" in self.names and not self.names.isdisjoint(_PLAIN_TYPES)
        return (asks or "isscalar" in self.names) and "Tensor" not in self.names

    def may_catch(self) -> bool:
        """Tell whether the code names a class of errors, as an `except` does."""
        return any(name.endswith(("Error", "Exception")) for name in self.names) or any(
            isinstance(x, type) and issubclass(x, Exception) for x in self.found.values()
        )

    def may_scan(self) -> bool:
        """Tell whether the code names `scan`, by that name or another, or a recurrent layer."""
        return "scan" in self.names

    def _visit(self, item: Any) -> Iterable[object]:
        """Take note of an object, and return those that it leads to."""
        kind = type(item)
        if kind is Tensor:
            return ()
        if kind is np.ndarray:
            return item.flat if item.dtype == object else ()
        if kind is FunctionType:
            return self._visit_function(item)
        if kind is np.ufunc:  # One from np.frompyfunc holds a function.
            return gc.get_referents(item) if "vectorized" in item.__name__ else ()
        if kind in weakref.ProxyTypes:
            self._opaque.append(kind)
            return ()
        if isinstance(item, weakref.ref):
            return [item()]
        if isinstance(item, CONTAINERS):
            self._sizes.append((item, len(item)))
            if kind in CONTAINERS:
                items = [*item, *item.values()] if isinstance(item, dict) else item
                return () if _LEAVES.issuperset(map(type, items)) else items
        if is_lazy_import(item):
            with tolerating_errors():  # The function may never use it.
                return [item.resolve()]
        if isinstance(item, ModuleType):
            return self._visit_module(item)
        owner = item.__self__ if hasattr(kind, "__self__") else None
        if not (owner is None or isinstance(owner, ModuleType)):  # It is a bound method.
            return owner, getattr(item, "__func__", None)
        if _is_generator(kind) and kind.__name__ != "SystemRandom":
            self.generators.append(item)
            return ()
        if callable(item) and (name := getattr(item, "__name__", None)) in _UNREPEATABLE:
            self.names.add(name)  # It may have been imported under another name.
        return self._visit_object(item)

    def _visit_module(self, module: ModuleType) -> Iterable[object]:
        package = package_of(module)
        if module.__name__ in ("numpy.random", "random"):  # It may go by another name.
            self.names.add("random")
        elif package in ("minigrad", "scipy") or module is np:
            self._uses_scipy |= "scipy" in module.__name__
            self._namespaces += [] if module is np else [vars(module)]
        elif package != "numpy":
            (self._namespaces if is_library(package) else self._attributes).append(vars(module))
            if "__getattr__" in vars(module) and not is_library(package):
                return [module.__getattr__]
        return ()

    def _visit_object(self, item: Any) -> Iterable[object]:
        kind, is_class = type(item), isinstance(item, type)
        is_code = is_class or kind is BuiltinFunctionType
        bases = (item if is_class else kind).__mro__[:-1]
        packages = {package_of(item)} if is_code and not is_class else set(map(package_of, bases))
        own = [base for base in bases if not is_library(package_of(base))]
        libraries = {x.lstrip("_") for x in packages if is_library(x)}
        if libraries & _SILENT:
            return ()
        if libraries == {"pandas"} and hasattr(kind, "to_numpy") and not own:
            return [item.to_numpy()]
        if libraries and libraries <= _VALUES and not (own or is_code):
            self._values.append(item)
            return ()
        if own:  # Code can make another object of the class without naming it.
            self._namespaces.append(dict.fromkeys(("type", "__class__", "replace"), kind))
        is_native = is_code and not is_class and not libraries
        if is_native or libraries - NUMERICAL - TRANSPARENT or hasattr(kind, "__next__"):
            self._opaque.append(item)
        if getattr(kind, "_scans", None) is True:
            self.names.add("scan")
        self._uses_scipy |= "scipy" in libraries
        self._attributes += map(vars, own)
        special = [  # Python calls these without any code naming them.
            x
            for base in own
            for name, x in vars(base).items()
            if name[:2] == "__" and name not in _DESCRIPTIVE and callable(x)
            if is_class or not name.endswith("init__")
        ]
        if is_code or libraries - NUMERICAL - TRANSPARENT:
            return special
        if package_of(kind) == "minigrad" and not kind.__module__.startswith(_HOLDERS):
            return [getattr(item, "__wrapped__", None)]
        held = [x for x in gc.get_referents(item) if x is not kind]
        # A library's code may read any attribute, but the user's reads only those that it names.
        if own and all(x in own or x.__name__ in ("Module", "ABC", "Generic") for x in bases):
            self._attributes.append(attributes := vars(item) if kind.__dictoffset__ else {})
            by_name = {id(attributes), *map(id, attributes.values())}
            held = [x for x in held if id(x) not in by_name]
        return [*special, *held]

    def _visit_function(self, function: FunctionType) -> Iterable[object]:
        code, package = function.__code__, home_of(function)
        found: list[object] = []
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # It is still empty.
                found += [] if name == "__class__" else [cell.cell_contents]
        if package in NUMERICAL:
            self.names.update({"scan"} & {function.__name__, *code.co_names})
            self._uses_scipy |= package == "scipy"
            if package == "scipy" and not _SEEDS.isdisjoint(code.co_varnames):
                self._opaque.append(function)
            return [getattr(function, "__wrapped__", None)]  # As f in grad(f).
        if is_library(package):
            if package.lstrip("_") not in TRANSPARENT | _SILENT:
                self._opaque.append(function)
            return found if is_standard(package) else ()
        self._functions += 1
        if self._functions > _MOST_FUNCTIONS:
            self._opaque.append(function)
            return ()
        names, variables = _read(code)
        self.names |= names
        self._attributes += [vars(function)] if vars(function) else []
        found += [*map(function.__globals__.get, names), *(function.__defaults__ or ())]
        # The function may import a module in its body. A standard module's name, such as `time`,
        # is often just an attribute, so it counts only if a local variable could come from it.
        for name in (names & sys.modules.keys()) - function.__globals__.keys():
            module = sys.modules[name]
            if not is_standard(name) or name in variables or variables & set(dir(module)):
                found.append(module)
        return [*found, function.__kwdefaults__]
