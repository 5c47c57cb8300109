"""How an operator between a tensor and one of SciPy's sparse matrices finds its rule.

SciPy heeds no priority. It converts the other operand, and gives way only if that yields a 0-d
array of objects. So that is what a tensor turns into for those operators, and for nobody else.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import FrameType

import numpy as np

from minigrad.engine.graph import Array
from minigrad.engine.tensor import Operand

_NO_ARRAY = np.empty((), object)
_NO_ARRAY.flags.writeable = False
_OPERATORS = {"__matmul__", "dot", "__mul__", "__rmul__", "__truediv__"}


def interface_for_scipy(tensor: object) -> dict[str, object]:
    """Be `__array_interface__`, which NumPy tries before `__array__`, for SciPy's operators."""
    frame: FrameType | None = sys._getframe(1)
    entry = None  # The function by which SciPy's sparse package was entered.
    while frame and frame.f_globals.get("__package__") == "scipy.sparse":
        entry, frame = frame.f_code.co_name, frame.f_back
    if entry in _OPERATORS:
        return _NO_ARRAY.__array_interface__
    raise AttributeError("__array_interface__")


def operate(ufunc: np.ufunc, a: Operand, b: Operand) -> Array:
    """Do the operator that `ufunc` stands for, between a tensor and an unfamiliar operand."""
    scipy = sys.modules.get("scipy.sparse")
    if scipy is not None and (scipy.issparse(a) or scipy.issparse(b)):
        return import_module("minigrad.scipy.sparse.tensor").operate(ufunc, a, b)
    return ufunc(a, b)
