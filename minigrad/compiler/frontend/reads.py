"""Noticing when the Python state that a function read has changed since it was traced.

A trace bakes in every plain number, array and flag that the function read. Each is noted just
before it is read or written. Tensors are not looked into: their values are inputs of the code.
"""

from __future__ import annotations

import array
import builtins
import contextlib
import copy
import functools
import gc
import operator
import re
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

import numpy as np

from minigrad.autodiff import Node, Tensor, switch
from minigrad.autodiff.packages import is_lazy_import
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend import purity
from minigrad.compiler.frontend.guards import (
    MISSING,
    NUMBERS,
    ArrayGuard,
    AttributeGuard,
    ClassGuard,
    DefinitionGuard,
    EntryGuard,
    Guard,
    ItemsGuard,
    items_of,
)
from minigrad.compiler.frontend.source import Source
from minigrad.compiler.frontend.tracing import CHANGES_STATE

F = TypeVar("F", bound=Guard)
UNKNOWN: Any = object()  # A value that only running the code would show.

_MAX_OBJECTS = 100_000
_LEAVES = (
    *(*NUMBERS, np.generic, np.dtype, range, slice, re.Pattern, Tensor, Node, types.CodeType),
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, types.GenericAlias),
    *(types.UnionType, types.GetSetDescriptorType, operator.itemgetter),
    getattr(builtins, "sentinel", types.NoneType),  # From Python 3.15 on.
)
_CONTAINERS: tuple[type, ...] = (list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict)
_CONTAINERS += (getattr(builtins, "frozendict", dict),)  # Also from 3.15 on.
_BUFFERS = (np.ndarray, np.void, bytearray, array.array)
_VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
# The native classes whose objects hide no state.
_TRANSPARENT = (object, Generic, types.SimpleNamespace, *NUMBERS, *_CONTAINERS, *_BUFFERS)
# Native objects that only pass a call on, with the attributes that say where to.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.MethodWrapperType: ("__self__",),
    types.MethodDescriptorType: ("__objclass__",),
    types.WrapperDescriptorType: ("__objclass__",),
    types.ClassMethodDescriptorType: ("__objclass__",),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    type(np.concatenate): ("__wrapped__",),
}
# These get at attributes that no code names.
_REFLECTIVE = {
    *map(id, (getattr, hasattr, setattr, delattr, vars, dir)),
    *map(id, (operator.attrgetter, operator.methodcaller)),
}
_REFLECTIVE_CLASSES = operator.attrgetter, operator.methodcaller, types.MemberDescriptorType
_REFLECTIVE_NAMES = {"__dict__", "__getattribute__", "__setattr__", "__getstate__", "__reduce_ex__"}
_REFLECTIVE_NAMES |= {"format", "format_map"}
_PATCHABLE = ("minigrad.nn", "minigrad.train.optimizers")
_CALLED_BY_US = frozenset({"forward", "step", "update", "zero_grad"})


def _is(item: object, kinds: type | tuple[type, ...]) -> bool:
    """Do `isinstance` without asking the object, which might run code of the user's."""
    return issubclass(type(item), kinds)


def _is_leaf(item: object) -> bool:
    kind = type(item)
    can_change = kind.__dictoffset__ or issubclass(kind, np.void)
    return (issubclass(kind, _LEAVES) and not can_change) or kind is switch


def _namespace(item: object) -> Mapping[str, Any]:
    try:
        return object.__getattribute__(item, "__dict__")
    except AttributeError:
        return ()  # type: ignore[return-value]


def _lazy_names(module: types.ModuleType) -> Container[str]:
    """Return the names that a module may make on first use, or take from the one it mirrors."""
    is_mirror = module.__name__.startswith(("minigrad.numpy", "minigrad.scipy"))
    return dir(module) if is_mirror else vars(module).get("__all__", ())


def _is_fixed(kind: type) -> bool:
    """Tell whether a class is taken as it is, and not followed."""
    return purity.is_trusted(kind.__module__) or purity.is_native(kind)


@functools.cache
def _names_known_to(kind: type) -> frozenset[str]:
    """Return the attributes that the methods of one of the libraries' classes name."""
    functions = (getattr(x, "fget", x) for x in vars(kind).values())
    return _CALLED_BY_US.union(*[f.__code__.co_names for f in functions if hasattr(f, "__code__")])


def _require(is_known: bool, item: object) -> None:
    if not is_known:
        raise Uncompilable(
            f"it uses {purity.name_of(item)}, which is not known to be pure; do that outside, and "
            "pass the result in"
        )


class GuardSet:
    """What a call has read so far, of all that was there before it. An `Observer` reports that.

    An object is *met* when the code could have got hold of it, and *used* when it is called,
    computed with or passed on. Only using what cannot be followed raises `Uncompilable`.

    Args:
        roots: The function and its arguments.
        ignore: Objects that are not looked into.

    Attributes:
        is_complete: It holds all that any run of the call could read, so none has to be followed.
    """

    def __init__(self, roots: Iterable[object], ignore: Iterable[object] = ()) -> None:
        self._guards: list[Guard] = []
        self._met: dict[int, object] = {id(item): item for item in ignore}
        self._done: set[tuple[object, ...]] = {(key, "used") for key in self._met}
        self._queue: deque[object] = deque()
        # For the code of each function that may be called, the guards that matter once it is.
        self._dormant: dict[int, list[Guard]] = {}
        self._open: list[Any] = []  # Used objects, whose attributes may be read anywhere.
        self._loose: set[str] = set()  # The attributes that were read of who knows which object.
        self._reflective = False
        self._globals: dict[int, list[Mapping[str, object]]] = {}  # For each of that code.
        self.is_complete = False
        self.use_all(roots)

    @property
    def has_users_code(self) -> bool:
        """Whether any function may be called that is not one of the numerical libraries'."""
        return bool(self._dormant)

    def fork(self) -> GuardSet:
        """Return a copy, which can hear of more without changing this one."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            is_nested = name in ("_dormant", "_globals")
            vars(twin)[name] = (
                {k: [*x] for k, x in value.items()} if is_nested else copy.copy(value)
            )
        return twin

    def take_over(self, complete: GuardSet) -> None:
        """Become a fork that has heard of all that the call could read."""
        vars(self).update(vars(complete), is_complete=True)

    def use_all_met(self) -> list[object]:
        """Use each object that has been met, and list them."""
        self.use_all(met := list(self._met.values()))
        return met

    def reachable(self) -> list[tuple[Any, Mapping[str, object]]]:
        """List the code that may run, each with the globals that it may have."""
        return [(self._met[key], names) for key, each in self._globals.items() for names in each]

    def test(self, source: Source) -> str:
        """Return an expression that does `unchanged`, quickly where nothing has been replaced."""
        quick = " and ".join([guard.test(source.bind) for guard in self._guards] or ["True"])
        return f"({quick} or {source.bind(self.unchanged)}())"

    def unchanged(self) -> bool:
        """Tell whether everything is as it was."""
        for guard in self._guards:  # noqa: SIM110  (a generator costs more than the loop)
            if not guard.holds():
                return False
        return True

    def same_objects(self) -> bool:
        """Do `unchanged`, but look into no array."""
        return all(guard.holds() for guard in self._guards if type(guard) is not ArrayGuard)

    @contextlib.contextmanager
    def refusing_changes(self) -> Iterator[None]:
        """Undo and refuse any change that is made within the block."""
        try:
            yield
        finally:
            changed = [guard for guard in self._guards if not guard.holds()]
            for guard in changed:
                if not guard.holds():
                    guard.restore()
        if changed:
            raise Uncompilable(CHANGES_STATE)

    def start(self, code: types.CodeType) -> bool:
        """Hear that some code starts to run, and tell whether it was expected to."""
        if id(code) in self._dormant and self._first(code, "started"):
            self._expect(code, ())
            for inner in code.co_consts:
                if isinstance(inner, types.CodeType):
                    self._expect(inner, ())
                    self._globals[id(inner)] = self._globals[id(code)]
        return id(code) in self._dormant

    def entry(self, namespace: Mapping[Any, Any], key: object, owner: type | None = None) -> Any:
        """Return what a dict, or the namespace of the class `owner`, holds; or `MISSING`."""
        if self._first(owner or namespace, "entry", key):
            if type(namespace) is dict and is_lazy_import(found := namespace.get(key)):
                namespace[key] = found.resolve()  # type: ignore[union-attr]  # As Python is about to.
            self._add(EntryGuard(namespace, key, owner))
        return namespace.get(key, MISSING)

    def item(self, container: Any, key: object) -> Any:
        """Return `container[key]` where that is a plain look-up, and else `UNKNOWN`."""
        kind, is_old = type(container), id(container) in self._met
        if kind is dict and type(key) in (str, int) and key in container:
            return self.entry(container, key) if is_old else container[key]
        if kind in (list, tuple) and type(key) is int and -len(container) <= key < len(container):
            return (self._items(container) if is_old else container)[key]
        self.use(container)
        self.use(key)
        return UNKNOWN

    def attribute(self, owner: Any, name: str) -> Any:
        """Return `owner.name` where that is a plain look-up, and else `UNKNOWN`."""
        if name in purity.OUTWARD_METHODS and (owner is UNKNOWN or _is(owner, np.ndarray)):
            raise Uncompilable(f"it uses .{name}, which is not known to be pure")
        if name in _REFLECTIVE_NAMES:
            self.reflect()
        if owner is UNKNOWN and name not in self._loose:
            self._loose.add(name)
            for each in list(self._open):
                self._read(each, [name])
        if owner is UNKNOWN or _is_leaf(owner):
            return UNKNOWN
        value = self._look_up(owner, name)
        kinds = (owner if _is(owner, type) else type(owner)).__mro__[:-1]
        has_code = any(map(_is_fixed, kinds)) and not _is(owner, types.ModuleType)
        if value is UNKNOWN or has_code:
            self.use(owner)
        return value

    def reflect(self) -> None:
        """Hear that any attribute of any used object may be read."""
        if not self._reflective:
            self._reflective = True
            for each in list(self._open):
                self._read_whole(each)

    def meet(self, item: Any) -> Any:
        """Hear of an object that was there before the call, and return it."""
        if not _is_leaf(item) and item is not MISSING and item is not UNKNOWN:
            self._met[id(item)] = item
            if len(self._met) > _MAX_OBJECTS:
                raise Uncompilable(f"it reads more than {_MAX_OBJECTS:,} Python objects")
        return item

    def use(self, item: object) -> None:
        """Hear that an object is called, computed with or passed on."""
        # What the call itself made holds only what it has used already.
        if id(item) in self._met and self._first(item, "used"):
            self._queue.append(item)
            if len(self._queue) == 1:  # Otherwise a loop further out will come to it.
                while self._queue:
                    self._visit(self._queue[0])
                    self._queue.popleft()

    def use_all(self, items: Iterable[object]) -> None:
        """Meet and use these objects."""
        for item in items:
            self.use(self.meet(item))

    def _first(self, item: object, *what: object) -> bool:
        """Tell whether this is the first time that `what` is done with an object that is held."""
        size = len(self._done)
        self._done.add((id(item), *what))
        return len(self._done) > size

    def _add(self, guard: F) -> F:
        self._guards.append(guard)
        if isinstance(guard, DefinitionGuard):
            list(map(self.meet, (*(guard.defaults or ()), *(guard.keywords or {}).values())))
        else:
            list(map(self.meet, guard.found if isinstance(guard, ItemsGuard) else [guard.found]))
        return guard

    def _items(self, container: Any) -> tuple[Any, ...]:
        if not self._first(self.meet(container), "items"):
            return container if _is(container, (tuple, list)) else items_of(container)
        if _is(container, (tuple, frozenset)):
            return tuple(map(self.meet, container))
        return self._add(ItemsGuard(container)).found

    def _expect(self, code: types.CodeType, guards: Iterable[Guard]) -> None:
        self._met[id(code)] = code  # So that nothing else takes its id.
        waiting = self._dormant.setdefault(id(code), [])
        waiting += guards
        while waiting and (id(code), "started") in self._done:
            self._add(waiting.pop())

    def _inherited(self, kind: type, name: str) -> Any:
        for base in kind.__mro__:
            own = vars(base)
            found = own.get(name, MISSING) if _is_fixed(base) else self.entry(own, name, base)
            if found is not MISSING:
                return found
        return MISSING

    def _look_up(self, owner: Any, name: str) -> Any:
        """Do what Python does for `owner.name`, up to where that would run code."""
        if _is(owner, types.ModuleType):
            if purity.is_trusted(owner.__name__):
                value = getattr(owner, name, UNKNOWN)  # This first, since it may load the name.
                self.entry(vars(owner), name)  # It may be patched, as by a test.
                return self.meet(value)
            if (value := self.entry(vars(owner), name)) is MISSING:
                self.use(self.entry(vars(owner), "__getattr__"))
            return UNKNOWN if value is MISSING else value
        is_old, namespace, own = id(owner) in self._met, _namespace(owner), MISSING
        if is_old:
            self._watch_class_of(owner)
        shared = self._inherited(owner, name) if _is(owner, type) else MISSING
        if shared is MISSING:
            shared = self._inherited(type(owner), name)
        if type(namespace) is dict:
            own = self.entry(namespace, name) if is_old else namespace.get(name, MISSING)
        kind: type = type(shared)
        if own is not MISSING and not hasattr(kind, "__set__"):
            return own
        if not hasattr(kind, "__get__"):
            return UNKNOWN if shared is MISSING else self.meet(shared)
        if kind is types.MemberDescriptorType:
            if is_old and not _is(owner, type) and self._first(owner, "slot", name):
                self._add(AttributeGuard(owner, name))
            self.use(getattr(owner, name, None) if is_old else None)
        elif kind is property or not (hasattr(kind, "__set__") and purity.is_native(kind)):
            self.use(shared)
        return UNKNOWN

    def _read(self, owner: Any, names: Iterable[str]) -> None:
        """Use those of these attributes that an object has."""
        kinds = (*(owner.__mro__ if _is(owner, type) else ()), *type(owner).__mro__)
        kinds = tuple(kind for kind in kinds if not _is_fixed(kind))
        lazy = _lazy_names(owner) if _is(owner, types.ModuleType) else ()
        for name in names:
            homes = [kind for kind in kinds if name in vars(kind)]
            if homes or name in lazy or name in _namespace(owner):
                self.use(self._look_up(owner, name))
            for kind in homes[1:]:  # For `super`.
                self.use(self._look_up(kind, name))

    def _read_whole(self, owner: Any) -> None:
        if not (_is(owner, types.ModuleType) and purity.is_trusted(owner.__name__)):
            names = [*_namespace(owner), *(type if _is(owner, type) else object).__dir__(owner)]
            self._read(owner, [name for name in names if not name.startswith("__")])

    def _opened(self, item: object) -> None:
        self._open.append(item)
        namespace = _namespace(item)
        is_watched = _is(item, types.ModuleType) or (id(namespace), "items") in self._done
        if type(namespace) is dict and not is_watched:  # A new attribute is a change too.
            self._guards.append(ItemsGuard(namespace, lambda names: (len(names),)))
        self._read(item, list(self._loose))
        if self._reflective:
            self._read_whole(item)

    def _visit(self, item: Any) -> None:
        kind: type = type(item)
        if id(item) in _REFLECTIVE or kind in _REFLECTIVE_CLASSES:
            self.reflect()
        elif kind is types.FunctionType:
            self._visit_function(item)
        elif kind in _WRAPPERS:
            self.use_all(getattr(item, name) for name in _WRAPPERS[kind])
        elif kind is types.BuiltinMethodType and not _is(
            item.__self__, (types.ModuleType, types.NoneType)
        ):
            self.use_all([item.__self__])
        elif kind in _VIEWS:
            self.use_all(gc.get_referents(item))  # The dict that it shows.
        elif kind is weakref.ref:
            self.use_all([item()])
        elif kind is ContextVar:
            self.use_all(self._add(ItemsGuard(item, lambda variable: (variable.get(None),))).found)
        elif _is(item, type):
            _require(all(map(purity.is_pure, filter(purity.is_native, item.__mro__))), item)
            self._visit_special_methods(item)
            self._visit_special_methods(kind)
            self._opened(item)
        elif _is(item, types.ModuleType):
            self._opened(item)
        elif callable(item) and purity.is_native(kind):
            _require(purity.is_pure(item), item)
        elif kind.__module__ in ("minigrad.compiler.jit", "minigrad.numpy._lists"):
            self.use_all([item.__wrapped__])
        elif kind is not types.CodeType:
            self._visit_object(item)

    def _visit_function(self, function: types.FunctionType, *guards: Guard) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        held = [
            AttributeGuard(cell, "cell_contents") for name, cell in cells if name != "__class__"
        ]
        if purity.is_trusted(function.__globals__.get("__name__")):
            _require(not purity.is_outward(function), function)
            self._guards += guards
            for guard in held:  # What users gave it, as in grad(f).
                self._hold(guard.found, computes=True)
        else:
            self._expect(function.__code__, [*guards, *held, DefinitionGuard(function)])
            known = self._globals.setdefault(id(function.__code__), [])
            known += [] if any(x is function.__globals__ for x in known) else [function.__globals__]
            if vars(function):
                self._opened(function)

    def _visit_special_methods(self, kind: type) -> None:
        """Python calls these without any code naming them."""
        for base in kind.__mro__:
            is_model = str(base.__module__).startswith(_PATCHABLE)
            if (_is_fixed(base) and not is_model) or not self._first(self.meet(base), "methods"):
                continue
            self._guards.append(ClassGuard(base))  # It may gain a method, as in a notebook.
            if is_model:
                self._visit_patches(base)
                continue
            for name, method in vars(base).items():
                if name.startswith("__") and type(method) is types.FunctionType:
                    self._visit_function(method, EntryGuard(vars(base), name, base))
                elif name.startswith("__") and (callable(method) or type(method) is classmethod):
                    self.use_all([method])

    def _visit_patches(self, kind: type) -> None:
        """Watch the public methods of one of our classes, and follow any that the user has set."""
        for name, method in vars(kind).items():
            if type(method) is types.FunctionType and (name[0] != "_" or name == "__call__"):
                self.entry(vars(kind), name, kind)
                if not purity.is_trusted(method.__globals__.get("__name__")):
                    self.use(method)

    def _watch_class_of(self, item: object) -> None:
        kind: type = type(item)
        if not (_is(item, type) or purity.is_native(kind)) and self._first(item, "class"):
            self._guards.append(ClassGuard(item))

    def _visit_object(self, item: Any) -> None:
        kind = type(item)
        self._watch_class_of(item)
        ours = [base for base in kind.__mro__ if purity.is_trusted(base.__module__)]
        natives = [x for x in kind.__mro__ if purity.is_native(x) and not issubclass(x, tuple)]
        _require(all(base in _TRANSPARENT or base in ours for base in natives), item)
        _require(not (ours and issubclass(kind, Iterator)), item)
        self._visit_special_methods(kind)
        if _is(item, _BUFFERS):
            self._guards.append(ArrayGuard(item))
            self.use_all(item.flat if getattr(item, "dtype", None) == np.dtype(object) else ())
        elif _is(item, _CONTAINERS):
            self.use_all([*self._items(item), item.default_factory if kind is defaultdict else 0])
        if ours and type(namespace := _namespace(item)) is dict:
            # The libraries' code is not followed, so all that it may read is watched.
            known = frozenset[str]().union(*map(_names_known_to, ours))
            self._items(namespace)
            for name, value in list(namespace.items()):
                self._hold(value, computes=kind in ours or name in known)
            self._read(item, () if kind in ours else known.difference(namespace))
        for name, slot in [pair for base in ours for pair in vars(base).items()]:
            if type(slot) is types.MemberDescriptorType and self._first(item, "slot", name):
                self._hold(self._add(AttributeGuard(item, name)).found, computes=True)
        if kind not in _CONTAINERS and kind not in _BUFFERS:
            self._opened(item)

    def _hold(self, item: object, computes: bool) -> None:
        """Guard what the libraries hold. They look for modules in it, and may compute with it."""
        if _is(item, _CONTAINERS) and not callable(item):
            if (id(item), "used") not in self._done and self._first(item, "held", computes):
                for each in self._items(item):
                    self._hold(each, computes)
        elif _is(item, (*_BUFFERS, Iterator)):
            self.use_all([item] if computes and _is(item, _BUFFERS) else ())
        elif (computes and callable(item)) or any(
            purity.is_trusted(base.__module__) for base in type(item).__mro__
        ):
            self.use_all([item])
