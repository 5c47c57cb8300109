"""What is switched on around the running code. Each thread and async task has its own mode."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any


class Mode:
    """The switches. A mode never changes: `switch` makes a new one."""

    grad: bool  # Whether ops record a graph.
    # Seam: a stack of things that take over the calls of ops, such as `vmap` and `jit`. The last
    # gets `apply(op, inputs, args, requires_grad)`.
    interpreters: tuple[Any, ...]
    outer: Mode  # The mode to go back to.

    def __init__(self, switches: dict[str, object]) -> None:
        self.__dict__ = switches


WATCHERS: list[Any] = []  # Interpreters that get `see(tensor)` before its use, in any thread.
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
