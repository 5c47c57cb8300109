"""What a user's objects hold, and how to put it back after a function has changed it.

A holder is a container, a plain object or a `Module`. Its entries are its items or its attributes.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from inspect import ismemberdescriptor
from operator import is_
from typing import Any

import numpy as np

from minigrad.autodiff.packages import TRANSPARENT, is_library, is_standard, package_of

CONTAINERS = (list, tuple, dict, set, frozenset, deque)


def is_plain_object(x: object) -> bool:
    """Tell whether `x` is an instance of a user's class, a dataclass or a namespace.

    Such an object is no more than its attributes. That is not so for a model, an array, or an
    instance of a class that derives from minigrad's, or from one such as `logging.Handler`.
    """
    kind: type = type(x)
    return not isinstance(x, type) and _is_plain_class(kind)


@functools.lru_cache(maxsize=256)
def _is_plain_class(kind: type) -> bool:
    packages = set(map(package_of, kind.__mro__))
    is_special = hasattr(kind, "named_parameters") or hasattr(kind, "__array_ufunc__")
    if is_special or "minigrad" in packages or any(map(is_standard, packages - TRANSPARENT)):
        return False
    # A class that was made by `exec` has "builtins" as its `__module__`. Python's own classes do
    # too, but not in their `vars`.
    is_users = not is_library(package_of(kind)) or vars(kind).get("__module__") == "builtins"
    return is_users or hasattr(kind, "__dataclass_fields__") or kind.__name__.endswith("Namespace")


def _is_module(x: object) -> bool:
    """Tell whether `x` is a `Module`. That class lies in a higher layer, and cannot be imported."""
    return hasattr(type(x), "_bookkeeping")


def _is_holder(x: object) -> bool:
    return isinstance(x, CONTAINERS) or is_plain_object(x) or _is_module(x)


def _slots(kind: type) -> list[str]:
    classes = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [name for base in classes for name, x in vars(base).items() if ismemberdescriptor(x)]


def entries(holder: Any) -> dict[Any, Any]:
    """Return a container's items by key or position, or another object's attributes by name.

    A module's `_bookkeeping` attributes are left out.
    """
    if isinstance(holder, CONTAINERS):
        return dict(holder.items() if isinstance(holder, dict) else enumerate(holder))
    if _is_module(holder):
        return {name: x for name, x in vars(holder).items() if name not in holder._bookkeeping}
    slots = {name: getattr(holder, name) for name in _slots(type(holder)) if hasattr(holder, name)}
    return slots | getattr(holder, "__dict__", {})


def refill(holder: Any, items: Mapping[Any, object]) -> None:
    """Make `items` the `entries` of a holder. A module also keeps its other attributes."""
    if isinstance(holder, dict):
        holder.clear()
        holder.update(items)
    elif isinstance(holder, (list, deque, set)):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(items.values())
    elif _is_module(holder):
        vars(holder).update(items)
    else:
        slots = [name for name in _slots(type(holder)) if name in items]
        for name in slots:
            object.__setattr__(holder, name, items[name])  # It works on a frozen dataclass too.
        refill(getattr(holder, "__dict__", {}), {k: x for k, x in items.items() if k not in slots})


def everything_in(roots: Iterable[object]) -> list[object]:
    """List the roots and all that they hold, at any depth. Each object comes once."""
    found, queue = dict[int, object](), list(roots)
    for x in queue:  # The loop also visits what it appends.
        if id(x) not in found:
            found[id(x)] = x
            queue += entries(x).values() if _is_holder(x) else ()
    return list(found.values())


class Backup:
    """A copy of the entries of each holder among `objects`, and of the numbers of each ndarray.

    It is one level deep. For all levels, pass `everything_in(objects)`.
    """

    def __init__(self, objects: Iterable[object]) -> None:
        self._holders: list[tuple[object, dict[Hashable, object]]] = []
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        for x in objects:
            if isinstance(x, np.ndarray) and x.flags.writeable:
                self._arrays.append((x, x.copy()))
            elif _is_holder(x) and not isinstance(x, (tuple, frozenset)):
                self._holders.append((x, entries(x)))

    def restore(self) -> None:
        """Undo the changes, in place. Nothing is written into what has not changed."""
        for holder, before in self._holders:
            now = entries(holder)
            if now.keys() != before.keys() or not all(map(is_, now.values(), before.values())):
                refill(holder, before)
        for array, numbers in self._arrays:
            if array.flags.writeable and array.tobytes() != numbers.tobytes():
                array[...] = numbers
