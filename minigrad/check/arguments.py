"""Taking arguments apart into named arrays, whatever holds them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from numbers import Complex
from typing import Any

import numpy as np

from minigrad.autodiff import Tree, as_array
from minigrad.autodiff.reach.objects import entries, is_plain_object
from minigrad.nn import Module

Key = str | int
Path = tuple[Key, ...]


class Attribute(str):
    """A key that is an attribute's name, as in `net.W`, and not an index, as in `net["W"]`."""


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


def is_nested(x: object) -> bool:
    """Tell whether `x` is a list, a tuple or a dict."""
    return isinstance(x, (list, tuple, dict))


def _has_parts(x: object) -> bool:
    is_model = hasattr(type(x), "named_parameters")  # minigrad's, or PyTorch's.
    return is_model or is_plain_object(x) or (is_nested(x) and not is_numbers(x))


def _parts(x: Any) -> Iterable[tuple[Key, object]]:
    if hasattr(type(x), "named_parameters"):
        return [(Attribute(name), p) for name, p in x.named_parameters() if p.requires_grad]
    if isinstance(x, tuple) and hasattr(x, "_fields"):
        return zip(map(Attribute, x._fields), x)
    return [(key if is_nested(x) else Attribute(key), item) for key, item in entries(x).items()]


def walk(
    tree: Tree, opens: Callable[[object], bool] = _has_parts, outer: tuple[int, ...] = ()
) -> Iterator[tuple[Path, Any]]:
    """Yield each leaf with the keys that lead to it. A leaf is whatever `opens` is false for.

    By default it opens containers, plain objects and models. `outer` has the ids of those that are
    open already, so that a cycle ends.
    """
    if not opens(tree):
        yield (), tree
    elif id(tree) not in outer:
        for key, item in _parts(tree):
            yield from (((key, *path), x) for path, x in walk(item, opens, (*outer, id(tree))))


def follow(tree: Tree, path: Path) -> Any:
    """Return what stands at the end of a path."""
    for key in path:
        if isinstance(tree, Module):
            tree = tree.named_tensors()
        tree = tree[key] if type(key) is not Attribute or type(tree) is dict else getattr(tree, key)
    return tree


def spelled(path: Path) -> str:
    """Write a path as in Python, such as `.layers[0].W`."""
    return "".join(f".{key}" if type(key) is Attribute else f"[{key!r}]" for key in path)


def argument_names(f: Callable[..., object], count: int) -> list[str]:
    """Return the names of a function's first `count` parameters."""
    in_python = inspect.isfunction(f) or inspect.ismethod(f)
    parameters = inspect.signature(f, follow_wrapped=False).parameters.values() if in_python else []
    names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    return [names[i] if i < len(names) else f"args[{i}]" for i in range(count)]
