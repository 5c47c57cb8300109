"""What happens to a NumPy call on tensors: its rule runs, or it is refused with the way out."""

from __future__ import annotations

import inspect
import sys
from functools import cache
from typing import Any

import numpy as np

from minigrad.engine.dispatch import RULES
from minigrad.engine.mode import current_mode
from minigrad.engine.mutation import View
from minigrad.engine.tensor import Tensor, UntrackableError, concrete
from minigrad.engine.trees import tree_map
from minigrad.ops.registry import VIEWS, implements


def name_of(function: Any) -> str:
    """Spell a function as users write it."""
    name = function.__name__
    if getattr(np, name, None) is function:
        return f"np.{name}"
    module = getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np')}.{name}".lstrip(".")


def without_rule(function: Any, what: str, args: Any, kwargs: Any) -> Any:
    """Call NumPy on the plain values, unless a gradient would be dropped."""

    def plain(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.requires_grad and current_mode().grad:
            reason = " (it does not support complex numbers)" if ".fft." in what else ""
            raise UntrackableError(
                f"minigrad has no derivative for {what}{reason}. Write it with other NumPy "
                "functions, define it with mg.primitive, or, if no gradient should flow through "
                "it, pass .data or .detach()."
            )
        value = np.array(concrete(x, what))
        value.flags.writeable = False  # A write into it would never reach the tensor.
        return value

    return function(*tree_map(plain, args), **tree_map(plain, kwargs))


def write_into(out: Any, result: Any) -> Any:
    """Do what NumPy's `out=` asks."""
    if isinstance(out, Tensor):
        return out._update(result)
    if isinstance(result, Tensor) and result.requires_grad:
        raise UntrackableError(
            "An ndarray cannot hold a gradient, so a tensor cannot be written into it. Write "
            "a = a + t in place of a += t, or make the buffer with np.zeros(n, like=t) or "
            "np.full(n, t, like=t)."
        )
    np.copyto(out, np.asarray(result))
    return out


@cache
def _place_of_out(function: Any) -> int:
    """Return where NumPy takes `out` among the positional arguments. Rules leave it out."""
    code = getattr(inspect.unwrap(function), "__code__", None)  # A function in C has none.
    names = code.co_varnames[: code.co_argcount] if code else ()
    return names.index("out") if "out" in names else sys.maxsize


def _unshared(result: Tensor, args: Any) -> Tensor:
    """Cut the ties of a result that NumPy would return as a new array."""
    for x in args:
        if x is result:
            return result.copy("K")
    if type(result._alias) is View:
        if not result.node.value.flags.c_contiguous:
            return result.copy("C")
        result._alias = None
    return result


@implements("function")
def call_function(function: Any, args: Any, kwargs: Any) -> Any:
    """Handle `function(*args, **kwargs)`, where some argument is a tensor."""
    rule = RULES.get(function)
    if rule is None:
        return without_rule(function, name_of(function), args, kwargs)
    out = None
    if "out" in kwargs:
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
    elif len(args) > 1 and len(args) > (place := _place_of_out(function)):
        out, args = args[place], args[:place] + args[place + 1 :]
    try:
        result = rule(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as mismatch:
            what = f"{name_of(function)} with these arguments ({mismatch})"
        else:
            raise
        result = without_rule(function, what, args, kwargs)
    if type(result) is Tensor and function not in VIEWS:
        result = _unshared(result, (*args, *kwargs.values()) if kwargs else args)
    return result if out is None else write_into(out, result)
