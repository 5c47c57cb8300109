"""The table of built-in ops, and the few lines that enter an op or a NumPy function in it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from minigrad.autodiff import RULES, Array, Axis, Function, Op
from minigrad.autodiff.transforms.batching import batch_size

F = TypeVar("F", bound=Function)

OPS: dict[str, Op] = {}
VIEWS: set[Any] = set()  # The NumPy functions whose result may share memory with their argument.


def define(name: str, forward: Function, *vjps: Function | None, **facts: object) -> Op:
    """Register a primitive. `facts` are `variadic`, and those of `Op.describe`."""
    return adopt(Op(name, forward, vjps, bool(facts.pop("variadic", False))), **facts)


def adopt(op: Any, **facts: object) -> Op:
    """Register an op that exists already, such as one of the engine's."""
    if op.name in OPS:
        raise ValueError(f"There is an op named {op.name} already.")
    OPS[op.name] = op
    return op.describe(**facts)


def elementwise(ufunc: Any, *vjps: Function | None, **facts: Any) -> Op:
    """Register a ufunc. Without `vjps` it has no gradient, and gives a plain result."""
    vjps = vjps or (None,) * ufunc.nin
    RULES[ufunc] = op = define(ufunc.__name__, ufunc, *vjps, kind="elementwise", **facts)
    return op


def reduction(name: str, reduce: Function, vjp: Function | None, **facts: Any) -> Op:
    """Register `op(x, axes)`, made from `reduce(x, axis=, keepdims=)`.

    `axes` is a tuple of axes to leave with length 1, or `None` for a scalar. Either way the result
    broadcasts against `x`.
    """

    def forward(x: Array, axes: tuple[int, ...] | None) -> Array:
        return reduce(x, axis=axes, keepdims=axes is not None)

    return define(name, forward, vjp, **{"kind": "reduction", "batch": axes_batch, **facts})


def axes_batch(op: Op, batched: Sequence[bool], x: Array, axes: Axis) -> Array:
    """Batch `op(x, axes)`, where `axes` is a tuple of axes from 0 up, or `None` for all."""
    return op(x, tuple(range(1, x.ndim)) if axes is None else tuple(axis + 1 for axis in axes))


def axis_batch(op: Op, batched: Sequence[bool], x: Array, axis: int, *settings: Any) -> Array:
    """Batch `op(x, axis, *settings)`, where `axis` counts from 0 up."""
    return op(x, axis + 1, *settings)


def stacked_batch(op: Op, batched: Sequence[bool], *args: Any) -> Any:
    """Batch an op that already works on stacks: its arrays all get the batch axis."""
    return op(*all_batched(batched, args, len(op.vjps)), *args[len(op.vjps) :])


def all_batched(batched: Sequence[bool], args: Sequence[Any], count: int) -> list[Any]:
    """Return the first `count` arguments, each with the batch axis."""
    size = batch_size(batched, args)
    return [
        x if flag else np.broadcast_to(x, (size, *np.shape(x)))
        for flag, x in zip(batched[:count], args)
    ]


def if_in_numpy(name: str) -> tuple[Function, ...]:
    """Return `(np.name,)`, or `()` if this version of NumPy lacks it, to pass to `implements`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A deprecation is for those who call the function.
        function = getattr(np, name, None)
    return () if function is None else (function,)


def implements(*functions: Any, view: bool = False) -> Callable[[F], F]:
    """Make the decorated function the rule for these NumPy functions."""

    def register(rule: F) -> F:
        for function in functions:
            RULES[function] = rule
            if view:
                VIEWS.add(function)
        return rule

    return register
