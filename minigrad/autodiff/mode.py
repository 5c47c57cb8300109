"""The switches beyond the engine's, and which line of the user's is running."""

from __future__ import annotations

import dis
import functools
import inspect
import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from minigrad.engine import mode as engine
from minigrad.engine.graph import Node
from minigrad.engine.tensor import Function

if TYPE_CHECKING:
    from minigrad.autodiff.interpreters import Trace


class UntrackableError(TypeError):
    """A tensor was handed to code that would lose its gradient or its trace."""


class Mode(engine.Mode):
    """The engine's switches, and the others that every mode has."""

    anomaly: bool
    traces: tuple[Trace, ...]
    transforming: bool  # Inside the function given to grad, jvp, vmap and the like.
    evaluating: bool  # Inside `predict` and the like, where no module is training.
    observed: bool  # The compiler is following the Python code that runs.
    loops: Any  # A `loops.Unrolled`, where the compiler has its own way with loops; or `None`.
    outer: Mode


vars(engine.DEFAULT_MODE).update(
    anomaly=False, traces=(), transforming=False, evaluating=False, observed=False, loops=None
)
current_mode = cast(Callable[[], Mode], engine.current_mode)


class switch(engine.switch):
    """Change some of the switches, for a `with` block or for each call of a decorated function."""

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Any:
            resume, sent = self(function(*args, **kwargs).send), None
            try:
                while True:
                    sent = yield resume(sent)
            except StopIteration as stop:
                return stop.value

        if inspect.isgeneratorfunction(function):
            return functools.wraps(function)(iterate)
        return functools.wraps(function)(wait if inspect.iscoroutinefunction(function) else call)


def no_grad(function: Function | None = None) -> Any:
    """Record no gradients, in a `with` block or a decorated function.

    >>> x = mg.Tensor(2.0, requires_grad=True)
    >>> with mg.no_grad():
    ...     (x * x).requires_grad
    False
    """
    return switch(grad=False) if function is None else switch(grad=False)(function)


def is_traced(node: Node | None) -> bool:
    """Tell whether `jit` or `vmap` will replay this node with other values."""
    for trace in current_mode().traces:  # noqa: SIM110  (a generator costs more than the loop)
        if node in trace.nodes:
            return True
    return False


def _users_frame() -> FrameType:
    """Return the innermost frame on the call stack that is neither minigrad's nor NumPy's."""
    ours = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__)
    folders, frame = tuple(folder + os.sep for folder in ours), sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return frame


def users_line() -> str:
    """Describe the line of the user's that is running."""
    frame = _users_frame()
    path, number = frame.f_code.co_filename, frame.f_lineno
    return f"{path}, line {number}: {linecache.getline(path, number, frame.f_globals).strip()}"


def is_being_printed() -> bool:
    """Tell whether the text that is being made is for `print`, a log or the debugger."""
    frame = _users_frame()
    if frame.f_globals.get("__name__") in ("logging", "pdb", "pprint", "reprlib"):
        return True
    spans = [range(a, b) for a, b, line in frame.f_code.co_lines() if line == frame.f_lineno]
    return any(
        step.argval == "print" and any(step.offset in span for span in spans)
        for step in dis.get_instructions(frame.f_code)
    )
