"""Finding what a dataclass computes from its other fields, as in `__post_init__`.

A transform such as `grad` makes each attribute an independent variable, so no gradient would pass
from a derived value back to the fields that it was computed from. To find such values,
`__post_init__` is run on slightly changed fields, to see which attributes change with them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator

import numpy as np

from minigrad.autodiff.mode import switch
from minigrad.autodiff.reach.draws import Reach
from minigrad.autodiff.reach.trials import may_try, trial
from minigrad.autodiff.trees import attributes, flatten, is_record, same_trees, tree_map
from minigrad.autodiff.types import Tree
from minigrad.engine.graph import Array, Node
from minigrad.engine.tensor import Tensor

Fields = dict[str, Tree]


def refuse_derived_values(given: Tree, sources: list[Node], used: Container[Node]) -> None:
    """Raise if a result depends on a derived value. `sources` stand for the leaves of `given`."""
    for name, nodes in _derived_in(given, iter(sources)):
        if any(node in used for node in nodes):
            raise TypeError(
                f"{name} is set when the dataclass is made, as in __post_init__, so its "
                "gradient would not reach the fields that it comes from. Make it a property; "
                "or, if it is a parameter of its own, compute it before you pass it to __init__."
            )


def _derived_in(tree: Tree, sources: Iterator[Node]) -> Iterator[tuple[str, list[Node]]]:
    """Yield the name and the nodes of each derived value. Each leaf takes one of the `sources`."""
    if is_record(type(tree)):
        derived = _derived_names(tree)
        for name, x in attributes(tree).items():
            if name in derived:
                yield f"{type(tree).__name__}.{name}", [next(sources) for _ in flatten(x)[0]]
            else:
                yield from _derived_in(x, sources)
    elif isinstance(tree, (list, tuple, dict)):
        for x in tree.values() if isinstance(tree, dict) else tree:
            yield from _derived_in(x, sources)
    elif flatten(tree)[0]:
        next(sources)


def _derived_names(record: Tree) -> set[str]:
    """Return the attributes of a dataclass that depend, or may depend, on its other fields."""
    kind, now = type(record), tree_map(_plain, attributes(record))
    defaults = {field.name: field.default for field in dataclasses.fields(kind) if field.init}
    others = now.keys() - defaults.keys()
    if not hasattr(kind, "__post_init__"):
        return others
    if not may_try(reach := Reach([kind])):  # It may have filled in a field that was left out.
        return others | {name for name in defaults.keys() & reach.names if defaults[name] is None}

    def remade(given: Fields) -> Fields:
        """Return the attributes that `__post_init__` makes of these fields; none if it fails."""
        with trial(reach), switch(observed=True):
            copy = object.__new__(kind)
            for name, x in given.items():
                object.__setattr__(copy, name, x)
            copy.__post_init__()
            return attributes(copy)
        return {}

    def moves_with_the_rest(name: str, given: Fields) -> bool | None:
        """Tell whether an attribute changes when the other fields do; `None` if that is unknown."""
        before = remade(given)
        if name not in before or (
            given.get(name) is None and not same_trees(before[name], now[name])
        ):
            return None
        for kinds in ("fciu", "fc"):  # An integer may be a length, which has to stay whole.
            moved = tree_map(lambda x, kinds=kinds: _moved(x, kinds), given)  # type: ignore[misc]
            if after := remade(moved | {key: given[key] for key in {name} & given.keys()}):
                return not same_trees(before[name], after.get(name))
        return None

    given = {name: now[name] for name in defaults if name in now}
    again = remade(given) or given
    found = {name for name in others if moves_with_the_rest(name, given) is not False}
    for name in given:
        if defaults[name] is None and moves_with_the_rest(name, given | {name: None}):
            found.add(name)  # It was filled in, since it was left out.
        elif again.get(name) is not given[name] and moves_with_the_rest(name, given):
            found.add(name)
    return found


def _plain(x: Array) -> Array:
    x = x._node.value[()] if isinstance(x, Tensor) else x
    return x.copy() if isinstance(x, np.ndarray) else x


def _moved(x: Array, kinds: str) -> Array:
    is_number = isinstance(x, (int, float, complex, np.ndarray, np.number))
    if not (is_number and np.asarray(x).dtype.kind in kinds):
        return x
    return x * 1.01 + np.random.default_rng(0).uniform(0.001, 0.002, np.shape(x) or None)
