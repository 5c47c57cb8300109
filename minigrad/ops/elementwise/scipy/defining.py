"""Entering a special function in the table of ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from minigrad.autodiff import Array, Function, Op, UntrackableError
from minigrad.ops.registry import define, implements


def enter(ufunc: np.ufunc, *vjps: Function, **facts: Function) -> Op:
    """Register one of SciPy's ufuncs."""
    op = define(f"scipy.{ufunc.__name__}", ufunc, *vjps, kind="elementwise", **facts)
    return implements(ufunc)(op)


def helper(name: str, forward: Callable[..., np.ndarray], *vjps: Function) -> Op:
    """Register a function for rules. `forward` gets vectors in double precision, then settings."""

    @np.errstate(all="ignore")
    def widened(*args: Array) -> np.ndarray:
        given, settings = args[: len(vjps)], args[len(vjps) :]
        dtype = np.result_type(*given, 1.0)
        arrays = [np.asarray(x, complex if dtype.kind == "c" else float) for x in given]
        if len({x.shape for x in arrays}) > 1:
            arrays = list(np.broadcast_arrays(*arrays))
        result = forward(*[x.ravel() for x in arrays], *settings)
        return result.reshape(arrays[0].shape).astype(dtype, copy=False)

    return define(f"scipy.{name}", widened, *vjps, kind="elementwise")


def refused(what: str) -> Function:
    """Return a VJP which says that there is no derivative by `what`."""

    def vjp(*_: Array) -> NoReturn:
        raise UntrackableError(
            f"minigrad has no derivative by {what}. Pass it as plain data, or with .detach()."
        )

    return vjp
