"""Things about Python's objects that a trace takes for granted.

Each fact has what it `found`, can tell whether it still `holds`, and can `restore` it.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

NUMBERS = (int, float, complex, str, bytes, np.number, np.bool_)
_MISSING = object()


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, NUMBERS) and repr(a) == repr(b))


class Entry:
    """The object that one name has in a module's, a class's or an object's namespace."""

    def __init__(self, namespace: Any, name: str, owner: Any = None) -> None:
        self.namespace, self.name, self.owner = namespace, name, owner
        self.found = namespace.get(name, _MISSING)

    def holds(self) -> bool:
        now = self.namespace.get(self.name, _MISSING)
        return now is self.found or _same(now, self.found)

    def restore(self) -> None:
        if isinstance(self.owner, type):
            setattr(self.owner, self.name, self.found)
        else:
            self.namespace[self.name] = self.found


class Attribute:
    """The object in a slot, or in a closure's cell."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.found = self._read()

    def _read(self) -> Any:
        try:
            return getattr(self.owner, self.name)
        except (AttributeError, ValueError):  # It is still empty.
            return _MISSING

    def holds(self) -> bool:
        return (now := self._read()) is self.found or _same(now, self.found)

    def restore(self) -> None:
        setattr(self.owner, self.name, self.found)


class Definition:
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
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


class Items:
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


class Numbers:
    """The contents of an array, a DataFrame, or anything else that NumPy can read."""

    found = None

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.contents = self._read()

    def _read(self) -> Any:
        array = np.asarray(self.owner)
        labels = [list(axis) for axis in getattr(self.owner, "axes", ())]
        numbers = repr(array.tolist()) if array.dtype.hasobject else array.tobytes()
        return array.shape, array.dtype, numbers, labels

    def holds(self) -> bool:
        return self._read() == self.contents

    def restore(self) -> None:
        shape, dtype, numbers, _ = self.contents
        with contextlib.suppress(TypeError, ValueError):  # Only plain arrays can be written back.
            np.copyto(self.owner, np.frombuffer(numbers, dtype).reshape(shape))


class Draws:
    """The state of a random generator of Python's or NumPy's."""

    found = None

    def __init__(self, owner: Any) -> None:
        self.owner = getattr(owner, "bit_generator", owner)
        self.state = self.owner.__getstate__()

    def holds(self) -> bool:
        return pickle.dumps(self.owner.__getstate__()) == pickle.dumps(self.state)

    def restore(self) -> None:
        self.owner.__setstate__(self.state)
