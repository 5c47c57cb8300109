"""Nested lists, tuples, dicts and dataclasses, taken apart into leaves and put together again.

A structure is `...` for a leaf, a string or `None` for itself, or else `(class, keys, children)`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from minigrad.autodiff.packages import is_library, package_of
from minigrad.autodiff.reach.objects import entries
from minigrad.autodiff.types import Structure, Tree
from minigrad.engine.tensor import Tensor

_CONTAINERS = list, tuple, dict
_LEAVES = frozenset({Tensor, np.ndarray, float, int, bool, np.float64, np.float32})


def is_record(kind: type) -> bool:
    """Tell whether a class is a dataclass that only holds data. A module has an identity."""
    return hasattr(kind, "__dataclass_fields__") and not (
        hasattr(kind, "named_parameters") or issubclass(kind, (*_CONTAINERS, BaseException))
    )


@functools.lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def attributes(record: object) -> dict[str, Tree]:
    """Return the fields of a dataclass that are set, and what else it has been given."""
    kind: type = type(record)
    found = {name: getattr(record, name) for name in _field_names(kind) if hasattr(record, name)}
    for name, x in getattr(record, "__dict__", {}).items():
        # What a property has cached is left out, so that it is computed from the new leaves.
        if name not in found and type(getattr(kind, name, None)) is not functools.cached_property:
            found[name] = x
    found.pop("__orig_class__", None)  # `typing` leaves this on an instance of a generic class.
    return found


def flatten(tree: Tree, records: bool = True) -> tuple[list[Any], Structure]:
    """Return the leaves of `tree` and a hashable description of its shape.

    Strings and `None` are part of the shape. Without `records`, a dataclass is a leaf.
    """
    if type(tree) in _LEAVES:
        return [tree], ...
    if type(tree) in (tuple, list) and _LEAVES.issuperset(map(type, tree)):
        return list(tree), (type(tree), None, (...,) * len(tree))
    leaves: list[Any] = []
    try:
        return leaves, _describe(tree, leaves, records)
    except RecursionError:
        if not records:
            raise
    return flatten(tree, records=False)  # Dataclasses that refer to each other are no tree.


def _describe(tree: Tree, leaves: list[Any], records: bool) -> Structure:
    kind, keys = type(tree), None
    if isinstance(tree, (list, tuple)):
        items: Iterable[Tree] = tree
    elif isinstance(tree, dict):
        keys, items = tuple(tree), tree.values()
    elif tree is None or kind is str:
        return tree
    elif records and is_record(kind):
        found = attributes(tree)
        keys, items = tuple(found), found.values()
    else:
        leaves.append(tree)
        return ...
    if is_users_container(kind):
        require_rebuildable(tree)
    children: list[Structure] = []
    for x in items:
        if type(x) in _LEAVES:
            children.append(...)
            leaves.append(x)
        else:
            children.append(_describe(x, leaves, records))
    return kind, keys, tuple(children)


def classes_in(structure: Structure) -> list[type]:
    """List the user's classes in a structure, whose methods a function may call."""
    if type(structure) is not tuple:
        return []
    kind, _, children = structure
    inner = [each for child in children if child is not ... for each in classes_in(child)]
    is_users = is_record(kind) or hasattr(kind, "_fields") or is_users_container(kind)
    return [kind, *inner] if is_users else inner


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`."""
    return next(iter(leaves)) if structure is ... else _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if type(structure) is not tuple:
        return structure
    kind, keys, children = structure
    if kind in (tuple, list) and children.count(...) == len(children):  # Most arguments.
        return kind(islice(leaves, len(children)))
    items = [next(leaves) if child is ... else _build(child, leaves) for child in children]
    if keys is not None and not issubclass(kind, dict):
        # `__post_init__` is for the user's own values. It might refuse a gradient, or change it.
        record = object.__new__(kind)
        for key, item in zip(keys, items):
            object.__setattr__(record, key, item)
        return record
    return _container(kind, items if keys is None else dict(zip(keys, items)))


def _container(kind: type, items: Tree) -> Tree:
    """Make a container of this class from a plain list or dict."""
    if kind is dict or hasattr(kind, "default_factory"):
        return items
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def is_users_container(kind: type) -> bool:
    """Tell whether a class is the user's own list, tuple or dict, and no plain named tuple."""
    if kind in _CONTAINERS or not issubclass(kind, _CONTAINERS):
        return False
    return not ("_fields" in vars(kind) or is_library(package_of(kind)))


def require_rebuildable(container: Tree) -> None:
    """Raise if a container would not be the same when it is made anew from its items."""

    def contents(x: Tree) -> tuple[Tree, list[Tree]]:
        items, named = entries(x), getattr(x, "__dict__", {})
        return (list(items), list(named)), [*items.values(), *named.values()]

    kind, plain = type(container), dict if isinstance(container, dict) else list
    keys, values = contents(container)
    new_keys, new_values = contents(_container(kind, plain(container)))
    if keys != new_keys or not all(map(same_trees, values, new_values)):
        raise TypeError(
            f"A transform makes a new {kind.__name__} from the items alone, and this one would "
            "lose an attribute or get other items. Use a plain list or dict, or a dataclass."
        )


def same_trees(a: Tree, b: Tree) -> bool:
    """Tell whether two trees are nested alike and hold the same values."""

    def same(*pair: Tree) -> bool:
        x, y = (np.asarray(x._node.value if isinstance(x, Tensor) else x) for x in pair)
        return np.array_equal(x, y, x.dtype.kind in "fc" and y.dtype.kind in "fc")

    if a is b:
        return True
    (first, structure), (second, other) = flatten(a), flatten(b)
    return structure == other and all(x is y or same(x, y) for x, y in zip(first, second))


def tree_map(function: Callable[[Any], Any], tree: Tree) -> Any:
    """Apply `function` to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def leaves_up_to(structure: Structure, tree: Tree, what: str, spread: bool = False) -> list[Any]:
    """Return the part of `tree` that stands at each leaf of `structure`.

    With `spread`, one item of `tree` may stand for a whole branch.
    """
    if structure is ...:
        return [tree]
    if structure is None:
        if not (spread or tree is None):
            raise ValueError(
                f"{what} has a {type(tree).__name__} where it began with None. A carry and a "
                "y keep their nesting, so start from a value such as zeros."
            )
        return []
    if type(structure) is str:
        if not (spread or tree is None or (isinstance(tree, str) and tree == structure)):
            raise ValueError(f"{what} must keep the string {structure!r}, but has {tree!r} there.")
        return []
    kind, keys, children = structure
    if type(tree) is kind and is_record(kind):
        tree = attributes(tree)
    if spread and not isinstance(tree, (list, tuple, dict)):
        tree = [tree] * len(children)
    elif keys is not None:
        tree = (
            [tree[k] for k in keys] if isinstance(tree, dict) and set(tree) == set(keys) else None
        )
    if not isinstance(tree, (list, tuple)) or len(tree) != len(children):
        holder = f"a {kind.__name__} with the fields" if is_record(kind) else "a dict with the keys"
        expected = f"{holder} {list(keys)}" if keys else f"{len(children)} entries"
        raise ValueError(
            f"{what} must be nested like the values that it is for: expected {expected}."
        )
    return [x for pair in zip(children, tree) for x in leaves_up_to(*pair, what, spread)]
