"""What a trace assumes about the arguments of a call, and the quickest way to check it.

A small compiled function takes less time than walking its arguments does. So the walk for one kind
of call, and the one that nests its results, are written out as Python.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor, current_mode
from minigrad.autodiff.trees import (
    attributes,
    is_record,
    is_users_container,
    require_rebuildable,
    unflatten,
)
from minigrad.autodiff.types import Structure
from minigrad.compiler.frontend.source import Source


def is_input(x: Any) -> bool:
    """Tell whether an argument's numbers can change without a new trace."""
    if isinstance(x, Tensor):
        return not x.requires_grad or current_mode().transforming
    return (type(x) is np.ndarray or isinstance(x, np.generic)) and x.dtype.kind in "fciub"


def signature(x: Any) -> Any:
    """Return what a trace assumes about an argument."""
    kind = type(x)
    if kind is float:
        return float
    if is_input(x):
        return kind, x.shape, x.dtype, x.requires_grad if isinstance(x, Tensor) else x.strides
    return (kind, x) if isinstance(x, (int, str, bytes, np.dtype, range)) else id(x)


def matcher(structure: Structure, leaves: Sequence[Any]) -> Callable[[Any, Any], Any]:
    """Return `match(args, kwargs)`: their leaves if they are like these, and otherwise `None`."""
    source, examples, numbers, found = Source(), iter(leaves), count(), []
    bind = source.bind

    def require(*conditions: str) -> None:
        source.lines.append(f"if not ({' and '.join(conditions)}): return None")

    def check(x: str, structure: Structure) -> None:
        if structure is None:
            require(f"{x} is None")
        elif type(structure) is str:
            require(f"type({x}) is str", f"{x} == {bind(structure)}")
        elif structure is not ...:
            kind, keys, children = structure
            if is_record(kind):
                require(f"type({x}) is {bind(kind)}")
                source.lines.append(f"{x} = {bind(attributes)}({x})")
                kind = dict
            same = f"tuple({x}) == {bind(keys)}" if keys else f"len({x}) == {len(children)}"
            require(f"type({x}) is {bind(kind)}", same)
            if is_users_container(kind):
                source.lines.append(f"{bind(require_rebuildable)}({x})")
            names = [f"x{next(numbers)}" for _ in children]
            if names:
                source.lines.append(f"[{', '.join(names)}] = {x}{'.values()' * bool(keys)}")
            for pair in zip(names, children):
                check(*pair)
        else:
            found.append(x)
            if type(example := next(examples)) is np.ndarray and is_input(example):
                facts = [
                    f"{x}.{fact} == {bind(getattr(example, fact))}"
                    for fact in ("shape", "dtype", "strides")
                ]
                require(f"type({x}) is {bind(np.ndarray)}", *facts)
            else:
                require(f"{bind(signature)}({x}) == {bind(signature(example))}")

    for pair in zip(("args", "kwargs"), structure[2]):
        check(*pair)
    source.lines.append(f"return [{', '.join(found)}]")
    return source.function("args", "kwargs")


def nested(source: Source, structure: Structure, leaves: Sequence[str]) -> str:
    """Return the expression that nests these expressions as `unflatten` would."""
    remaining = iter(leaves)

    def write(structure: Structure) -> str:
        if type(structure) is not tuple:
            return next(remaining) if structure is ... else repr(structure)
        kind, keys, children = structure
        if kind is dict:
            pairs = [f"{source.bind(key)}: {write(child)}" for key, child in zip(keys, children)]
            return f"{{{', '.join(pairs)}}}"
        items = "".join(f"{write(child)}, " for child in children)
        if kind in (tuple, list):
            return f"({items})" if kind is tuple else f"[{items}]"
        level = source.bind((kind, keys, (...,) * len(children)))
        return f"{source.bind(unflatten)}({level}, [{items}])"

    return write(structure)
