"""What happens to a NumPy call on tensors: its rule runs, or it is refused with the way out."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from minigrad.engine.dispatch import RULES
from minigrad.engine.mode import current_mode
from minigrad.engine.mutation import View
from minigrad.engine.tensor import Tensor, UntrackableError, concrete
from minigrad.engine.trees import tree_map
from minigrad.ops.registry import VIEWS, implements


def _name(function: Any) -> str:
    module = getattr(function, "__module__", None) or "numpy"
    return f"{module.replace('numpy', 'np')}.{function.__name__}"


def _without_rule(function: Any, what: str, args: Any, kwargs: Any) -> Any:
    """Call NumPy on the plain values, unless a gradient would be dropped."""

    def plain(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if x.requires_grad and current_mode().grad:
            raise UntrackableError(
                f"minigrad has no derivative for {what}. Write it with other NumPy functions, "
                "define it with mg.primitive, or, if no gradient should flow through it, pass "
                ".data or .detach()."
            )
        value = np.array(concrete(x, what))
        value.flags.writeable = False  # A write into it would never reach the tensor.
        return value

    return function(*tree_map(plain, args), **tree_map(plain, kwargs))


def _into(out: Any, result: Any) -> Any:
    if isinstance(out, Tensor):
        return out._update(result)
    if isinstance(result, Tensor) and result.requires_grad:
        raise UntrackableError(
            "An ndarray cannot hold a gradient, so it cannot be updated in place by a tensor. "
            "Write a = a + t in place of a += t, or make the buffer with np.zeros(n, like=t)."
        )
    np.copyto(out, np.asarray(result))
    return out


@implements("function")
def call_function(function: Any, args: Any, kwargs: Any) -> Any:
    """Handle `function(*args, **kwargs)`, where some argument is a tensor."""
    rule = RULES.get(function)
    if rule is None:
        return _without_rule(function, _name(function), args, kwargs)
    if "out" in kwargs:
        kwargs = dict(kwargs)
        out = kwargs.pop("out")
        result = call_function(function, args, kwargs)
        return result if out is None else _into(out, result)
    try:
        result = rule(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as mismatch:
            what = f"{_name(function)} with these arguments ({mismatch})"
        else:
            raise
    else:
        if type(result) is Tensor and function not in VIEWS:
            shared = type(result._alias) is View or any(result is x for x in args)
            return result.copy("K") if shared else result
        return result
    return _without_rule(function, what, args, kwargs)


@implements("ufunc")
def call_ufunc(ufunc: np.ufunc, method: str, args: Any, kwargs: Any) -> Any:
    """Handle a ufunc call with keywords or with no rule, or a method such as `np.add.reduce`."""
    if "out" in kwargs and len(kwargs["out"]) == 1 and "where" not in kwargs:
        (out,) = kwargs.pop("out")
        return _into(out, getattr(ufunc, method)(*args, **kwargs))
    if (ufunc, method) in RULES:
        return RULES[ufunc, method](*args, **kwargs)
    what = _name(ufunc) + ("" if method == "__call__" else f".{method}")
    what += f" with {', '.join(kwargs)}=" if kwargs else ""
    return _without_rule(getattr(ufunc, method), what, args, kwargs)
