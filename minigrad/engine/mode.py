"""The switches, such as `no_grad`, and the table by which other code adds to the engine."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

Function = Callable[..., Any]
# What NumPy's functions do with tensors. The engine enters a few, and the library the rest.
RULES: dict[object, Function] = {}


def extended(function: Function) -> Function:
    """Seam: return one of the engine's functions, or what `RULES` has under its name."""
    return RULES.get(function.__name__, function)


class Mode:
    """The switches. Each thread has its own mode, which never changes: `switch` makes a new one."""

    grad: bool  # Whether ops record a graph.
    interpreters: tuple[Any, ...]  # Seam: `vmap`, `jit` and the like. The last one gets each op.
    outer: Mode  # The mode to go back to.

    def __init__(self, switches: dict[str, object]) -> None:
        self.__dict__ = switches


WATCHERS: list[Any] = []  # Seam: interpreters that see each tensor before its use, in any thread.
DEFAULT_MODE = Mode({"grad": True, "interpreters": (), "outer": None})
_mode = ContextVar("minigrad_mode", default=DEFAULT_MODE)
current_mode, set_mode = _mode.get, _mode.set


class switch:
    """Change some of the switches for a `with` block."""

    def __init__(self, **changes: object) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        outer = current_mode()
        set_mode(Mode({**outer.__dict__, **self.changes, "outer": outer}))

    def __exit__(self, *error: object) -> None:
        set_mode(current_mode().outer)


def no_grad() -> switch:
    """Record no graph in a `with` block, as for a prediction."""
    return switch(grad=False)
