"""Where a new array, such as that of `minigrad.numpy.zeros`, has to be able to take tensors."""

from __future__ import annotations

from contextvars import ContextVar

import numpy as np

from minigrad.autodiff.mode import Mode, current_mode
from minigrad.autodiff.tensor import Tensor, constant
from minigrad.autodiff.transforms.batching import is_watched
from minigrad.autodiff.trees import tree_map
from minigrad.autodiff.types import Tree
from minigrad.engine.graph import Array, next_number
from minigrad.engine.tensor import Function


class Scope:
    """A call that gets buffers even outside a transform, as a module's `forward` does.

    Args:
        plain_in: The call gets none instead, until it starts a transform and so leaves this mode.
    """

    def __init__(self, plain_in: Mode | None = None) -> None:
        self.plain_in, self.has_buffers = plain_in, False


# This is no switch of the mode, since making a new mode for each call of a layer is too slow.
SCOPE: ContextVar[Scope | None] = ContextVar("minigrad_buffers", default=None)
FORWARD = Scope()


def as_buffer(array: np.ndarray) -> Array:
    """Return a new array as a tensor, if tensors may be written into it here."""
    mode, kind = current_mode(), array.dtype.kind
    # Masks, counts and indices have no gradient, so only a trace has tensors to put in them.
    if type(array) is not np.ndarray or kind not in ("fciub" if mode.traces else "fc"):
        return array
    if (scope := SCOPE.get()) and scope.plain_in is mode:
        return array
    if not (mode.transforming or mode.traces):
        if scope is None or scope.plain_in:
            return array
        scope.has_buffers = True
    return constant(array) if array.ndim else Tensor(array)


def call_with_buffers(f: Function, /, *args: Tree, **kwargs: Tree) -> Tree:
    """Call `f` in a scope. Plain arguments still give plain results, unless they need gradients."""
    token, start = SCOPE.set(scope := Scope()), next_number()
    try:
        result = f(*args, **kwargs)
    finally:
        SCOPE.reset(token)
    if not scope.has_buffers or is_watched((*args, *kwargs.values())):
        return result

    def released(x: Array) -> Array:
        if not isinstance(x, Tensor) or x.requires_grad or x.node.number < start:
            return x
        return np.array(x.node.value)[()]

    return tree_map(released, result)


def call_without_buffers(f: Function, /, *args: Tree) -> Tree:
    """Call the forward function of a primitive, which may hand its arrays to native code."""
    token = SCOPE.set(None if Tensor in map(type, args) else Scope(plain_in=current_mode()))
    try:
        return f(*args)
    finally:
        SCOPE.reset(token)
