"""How an operator between a tensor and one of SciPy's sparse matrices finds its rule.

SciPy heeds no priority. It converts the other operand, and gives way only if that yields a 0-d
array of objects. So that is what a tensor turns into for those operators, and for nobody else.
"""

from __future__ import annotations

import sys
from types import FrameType

import numpy as np

from minigrad.engine.graph import Array
from minigrad.engine.tensor import Operand
from minigrad.extras import load

_NO_ARRAY, _UNUSED = np.empty((), object), np.empty(0, object)
_NO_ARRAY.flags.writeable = False
_OPERATORS = {"__matmul__", "__mul__", "__rmul__", "__truediv__"}


def interface_for_scipy(tensor: object) -> dict[str, object]:
    """Be `__array_interface__`, which NumPy tries before `__array__`, for SciPy's operators."""
    frame: FrameType | None = sys._getframe(1)
    if (
        frame
        and frame.f_code.co_name == "dot"
        and frame.f_globals.get("__package__") == "scipy.sparse"
    ):
        return _UNUSED.__array_interface__  # It only tries the conversion, and goes on to `@`.
    while frame and frame.f_globals.get("__package__") == "scipy.sparse":
        if frame.f_code.co_name in _OPERATORS:
            return _NO_ARRAY.__array_interface__
        frame = frame.f_back
    raise AttributeError("__array_interface__")


def operate(ufunc: np.ufunc, a: Operand, b: Operand) -> Array:
    """Do the operator that `ufunc` stands for, between a tensor and an unfamiliar operand."""
    scipy = sys.modules.get("scipy.sparse")
    if scipy is not None and (scipy.issparse(a) or scipy.issparse(b)):
        return load("minigrad.scipy.sparse.tensor").operate(ufunc, a, b)
    return ufunc(a, b)
