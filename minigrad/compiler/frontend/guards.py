"""Guards: each checks one thing about Python's objects that a trace takes for granted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

NUMBERS = (int, float, complex, str, bytes, np.number, np.bool_)
MISSING: Any = object()


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, NUMBERS) and repr(a) == repr(b))


class Guard:
    """Something that was `found`."""

    found: Any = None

    def holds(self) -> bool:
        """Tell whether it is still so."""
        raise NotImplementedError

    def test(self, bind: Callable[[object], str]) -> str:
        """Return an expression that is true only if it holds. `bind` gives an object a name."""
        return f"{bind(self.holds)}()"

    def restore(self) -> None:
        """Make it so again."""
        raise NotImplementedError


class EntryGuard(Guard):
    """The object that one key has in a dict, or in the namespace of the class `owner`."""

    def __init__(self, namespace: Any, name: Any, owner: type | None = None) -> None:
        self.namespace, self.name, self.owner = namespace, name, owner
        self.found = namespace.get(name, MISSING)

    def holds(self) -> bool:
        now = self.namespace.get(self.name, MISSING)
        return now is self.found or _same(now, self.found)

    def test(self, bind: Callable[[object], str]) -> str:
        name, namespace = bind(self.name), bind(self.namespace)
        if self.found is MISSING:
            return f"{name} not in {namespace}"
        return f"{name} in {namespace} and {namespace}[{name}] is {bind(self.found)}"

    def restore(self) -> None:
        if self.owner is not None:  # The namespace of a class is read-only.
            if self.found is MISSING:
                delattr(self.owner, self.name)
            else:
                setattr(self.owner, self.name, self.found)
        elif self.found is MISSING:
            del self.namespace[self.name]
        else:
            self.namespace[self.name] = self.found


class ClassGuard(Guard):
    """The class of an object. For a class, also its bases and how many attributes it has."""

    def __init__(self, owner: object) -> None:
        self.owner, self.found = owner, type(owner)
        self.shape = (len(vars(owner)), owner.__mro__) if isinstance(owner, type) else None

    def holds(self) -> bool:
        owner: Any = self.owner
        if self.shape is None:
            return type(owner) is self.found
        return self.shape == (len(vars(owner)), owner.__mro__)

    def test(self, bind: Callable[[object], str]) -> str:
        if self.shape is None:
            return f"type({bind(self.owner)}) is {bind(self.found)}"
        size = f"len({bind(vars(self.owner))}) == {self.shape[0]}"
        return f"{size} and {bind(self.owner)}.__mro__ is {bind(self.shape[1])}"

    def restore(self) -> None:
        if self.shape is None:
            object.__setattr__(self.owner, "__class__", self.found)


class AttributeGuard(Guard):
    """The object in a slot, or in a closure's cell."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.found = self._read()

    def _read(self) -> Any:
        try:
            return getattr(self.owner, self.name)
        except (AttributeError, ValueError):  # It is still empty.
            return MISSING

    def holds(self) -> bool:
        return (now := self._read()) is self.found or _same(now, self.found)

    def restore(self) -> None:
        if self.found is MISSING:
            object.__delattr__(self.owner, self.name)
        else:
            object.__setattr__(self.owner, self.name, self.found)


class DefinitionGuard(Guard):
    """The code and the default arguments of a function, which a reloader may replace."""

    def __init__(self, function: Any) -> None:
        self.function, self.code = function, function.__code__
        self.found = self.defaults, self.keywords = function.__defaults__, function.__kwdefaults__

    def holds(self) -> bool:
        f = self.function
        return (
            f.__code__ is self.code
            and f.__defaults__ is self.defaults
            and f.__kwdefaults__ is self.keywords
        )

    def restore(self) -> None:
        self.function.__code__ = self.code
        self.function.__defaults__, self.function.__kwdefaults__ = self.found


def items_of(container: Any) -> tuple[Any, ...]:
    """List what a list, set, deque or dict holds: of a dict, the keys and then the values."""
    return (*container, *container.values()) if hasattr(container, "values") else tuple(container)


class ItemsGuard(Guard):
    """The objects that `read` finds in `owner`."""

    def __init__(self, owner: Any, read: Callable[[Any], Any] = items_of) -> None:
        self.owner, self.read = owner, read
        self.found = read(owner)

    def holds(self) -> bool:
        now, found = self.read(self.owner), self.found
        return len(now) == len(found) and (all(map(is_, now, found)) or all(map(_same, now, found)))

    def restore(self) -> None:
        owner, items = self.owner, self.found
        if self.read is items_of:
            owner.clear()
            if isinstance(owner, dict):
                owner.update(dict(zip(items, items[len(items) // 2 :])))
            else:
                (owner.update if isinstance(owner, set) else owner.extend)(items)


class ArrayGuard(Guard):
    """The contents of an array or another buffer."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.contents = self._read()

    def _read(self) -> Any:
        array = np.asarray(self.owner)
        numbers = repr(array.tolist()) if array.dtype.hasobject else array.tobytes()
        return array.shape, array.dtype, numbers

    def holds(self) -> bool:
        return self._read() == self.contents

    def restore(self) -> None:
        shape, dtype, numbers = self.contents
        with contextlib.suppress(TypeError, ValueError):  # Only plain arrays can be written back.
            np.copyto(np.asarray(self.owner), np.frombuffer(numbers, dtype).reshape(shape))
