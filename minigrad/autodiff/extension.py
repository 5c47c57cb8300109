"""How this package adds to the engine's classes. It replaces nothing that they have."""

from __future__ import annotations

from types import FunctionType


def extend(target: type, *sources: type) -> None:
    """Set on `target` the methods and attributes that `sources` define.

    A subclass would not do, since the engine makes the tensors and ops that users hold.
    """
    for name, member in (pair for source in sources for pair in vars(source).items()):
        if name.startswith("__") and not (callable(member) or isinstance(member, property)):
            continue  # Python's own entries, such as __module__.
        if name in vars(target) and not name.startswith("__annotate"):
            raise TypeError(f"{target.__name__}.{name} is the engine's. Extend it through RULES.")
        if type(member) is FunctionType:
            member.__qualname__ = f"{target.__name__}.{name}"
        setattr(target, name, member)
