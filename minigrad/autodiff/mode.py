"""The switches beyond the engine's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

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
