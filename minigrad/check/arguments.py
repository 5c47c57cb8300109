"""Taking arguments apart into named arrays, whatever holds them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from numbers import Complex
from types import SimpleNamespace
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor, Tree, as_array
from minigrad.autodiff.packages import is_library, package_of
from minigrad.nn import Module

Key = str | int
Path = tuple[Key, ...]


class Attribute(str):
    """A key that is written after a dot."""


def is_numbers(x: object) -> bool:
    """Tell whether `x` is a list of numbers, or of equally long such lists."""
    if type(x) is not list or not x:
        return False
    if all(isinstance(item, Complex) for item in x):
        return True
    return all(map(is_numbers, x)) and len(set(map(np.shape, x))) == 1


def as_arrays(tree: Tree) -> Any:
    """Read lists of numbers, and tables such as a DataFrame, as the arrays that they stand for."""
    if is_numbers(tree):
        return np.array(tree)
    if type(tree) in (list, tuple):
        return type(tree)(map(as_arrays, tree))
    if type(tree) is dict:
        return {key: as_arrays(item) for key, item in tree.items()}
    return as_array(tree) if hasattr(tree, "to_numpy") else tree


def is_plain_object(x: object) -> bool:
    """Tell whether `x` is an object of the user's own class, a dataclass or a namespace."""
    kind = type(x)
    is_record = kind is SimpleNamespace or hasattr(kind, "__dataclass_fields__")
    # A class that was made by `exec` claims to be from `builtins`. Unlike those, it says so itself.
    is_users = not is_library(package_of(kind)) or vars(kind).get("__module__") == "builtins"
    is_users = is_users and not hasattr(kind, "__array_ufunc__")
    is_ours = isinstance(x, (type, Tensor)) or hasattr(kind, "named_parameters")
    return (is_record or is_users) and not is_ours


def _attributes(x: object) -> dict[str, object]:
    kind = type(x)
    slots = [name for base in kind.__mro__ for name in getattr(base, "__slots__", ())]
    return {name: getattr(x, name) for name in slots if hasattr(x, name)} | getattr(
        x, "__dict__", {}
    )


def walk(tree: Tree, path: Path = (), outer: tuple[int, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each leaf with the keys that lead to it, through containers, objects and modules."""
    if id(tree) in outer:
        return
    if hasattr(type(tree), "named_parameters"):  # A module: minigrad's, or PyTorch's.
        parameters = ((name, p) for name, p in tree.named_parameters() if p.requires_grad)
        yield from (((*path, Attribute(name)), p) for name, p in parameters)
        return
    if isinstance(tree, dict):
        items: Any = tree.items()
    elif isinstance(tree, tuple) and hasattr(tree, "_fields"):
        items = zip(map(Attribute, tree._fields), tree)
    elif isinstance(tree, (list, tuple)) and not is_numbers(tree):
        items = enumerate(tree)
    elif is_plain_object(tree):
        found = _attributes(tree)
        items = zip(map(Attribute, found), found.values())
    else:
        yield path, tree
        return
    for key, item in items:
        yield from walk(item, (*path, key), (*outer, id(tree)))


def follow(tree: Tree, path: Path) -> Any:
    """Return what stands at the end of a path."""
    for key in path:
        if isinstance(tree, Module):
            tree = tree.named_tensors()
        tree = tree[key] if type(key) is not Attribute or type(tree) is dict else getattr(tree, key)
    return tree


def spelled(path: Path) -> str:
    """Write a path as it follows a name."""
    return "".join(f".{key}" if type(key) is Attribute else f"[{key!r}]" for key in path)


def argument_names(f: Callable[..., object], count: int) -> list[str]:
    """Return what a function calls its first arguments."""
    in_python = inspect.isfunction(f) or inspect.ismethod(f)
    parameters = inspect.signature(f, follow_wrapped=False).parameters.values() if in_python else []
    names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]
