"""The native form of each elementwise function, with NumPy's results for NaN and infinity."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.compiler.target import elementary, special
from minigrad.compiler.target.elementary import absolute, signbit
from minigrad.compiler.target.llvm import Reg
from minigrad.compiler.target.machine import has_symbol

# These go to the C library one number at a time. On more numbers NumPy's own loops are faster.
_MOST_FOR_C_LIBRARY = 256
_C_LIBRARY = {"cbrt": "cbrt", "fmod": "fmod", "power": "pow"}
_POLYNOMIALS = elementary.FORMS | special.FORMS


def _extreme(beats: Callable[[Reg, Reg], Reg]) -> Callable[[Reg, Reg], Reg]:
    def pick(a: Reg, b: Reg) -> Reg:
        best = a.code.where(beats(a, b), a, b)
        return a.code.where(a.differs(a), a, best) if a.dtype.kind == "f" else best

    return pick


def _sign(x: Reg) -> Reg:
    return x.code.where(x > 0, 1, x.code.where(x < 0, -1, x.code.where(x.equals(0), 0, x)))


def _shift(move: Callable[[Reg, Any], Reg]) -> Callable[[Reg, Reg], Reg]:
    def shifted(x: Reg, count: Reg) -> Reg:
        bits = 8 * x.dtype.itemsize
        within = count.cast(f"u{x.dtype.itemsize}") < bits
        return x.code.where(within, move(x, count), move(move(x, bits - 1), 1))

    return shifted


def _divmod(a: Reg, b: Reg) -> tuple[Reg, Reg]:
    """Divide integers, rounding down. By 0 both are 0, and by -1 the processor could trap."""
    code, signed = a.code, a.dtype.kind == "i"
    is_special = b.equals(0) | b.equals(-1) if signed else b.equals(0)
    a, divisor = code.alike(a, code.where(is_special, 1, b))
    quotient = code.value(f"{'sdiv' if signed else 'udiv'} {a}, {divisor.name}", a)
    rest = a - quotient * divisor
    is_above = rest.differs(0) & ((rest ^ divisor) < 0)
    quotient = code.where(is_special, a * b, quotient - is_above.cast(a.dtype))
    return quotient, code.where(is_above, rest + divisor, rest)


def _intrinsic(name: str) -> Callable[..., Reg]:
    return lambda *args: args[0].code.call(f"llvm.{name}", *args)


def _not(x: Reg) -> Reg:
    return x ^ (True if x.dtype.kind == "b" else -1)


# For each function: the kinds of dtype that it has a form for, and that form.
_FORMS: dict[str, tuple[str, Callable[..., Reg]]] = {
    "copy": ("", lambda x: x),
    "where": ("", lambda condition, a, b: condition.code.where(condition, a, b)),
    "positive": ("fiu", lambda x: x),
    "add": ("fiub", lambda a, b: a | b if a.dtype.kind == "b" else a + b),
    "subtract": ("fiu", operator.sub),
    "multiply": ("fiub", operator.mul),
    "divide": ("f", operator.truediv),
    "floor_divide": ("iu", lambda a, b: _divmod(a, b)[0]),
    "remainder": ("iu", lambda a, b: _divmod(a, b)[1]),
    "negative": ("fiu", operator.neg),
    "absolute": ("fiu", absolute),
    "fabs": ("f", absolute),
    "square": ("fiu", lambda x: x * x),
    "reciprocal": ("f", lambda x: 1 / x),
    "sign": ("fi", _sign),
    "maximum": ("fiub", _extreme(operator.gt)),
    "minimum": ("fiub", _extreme(operator.lt)),
    **{name: ("f", form) for name, (form, _) in _POLYNOMIALS.items()},
    **{
        name: ("f", _intrinsic(name))
        for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
    },
    "less": ("fiub", operator.lt),
    "less_equal": ("fiub", operator.le),
    "greater": ("fiub", operator.gt),
    "greater_equal": ("fiub", operator.ge),
    "equal": ("fiub", Reg.equals),
    "not_equal": ("fiub", Reg.differs),
    "isnan": ("f", lambda x: x.differs(x)),
    "isinf": ("f", lambda x: absolute(x).equals(math.inf)),
    "isfinite": ("f", lambda x: absolute(x) < math.inf),
    "signbit": ("f", signbit),
    **dict.fromkeys(("bitwise_and", "logical_and"), ("iub", operator.and_)),
    **dict.fromkeys(("bitwise_or", "logical_or"), ("iub", operator.or_)),
    **dict.fromkeys(("bitwise_xor", "logical_xor"), ("iub", operator.xor)),
    **dict.fromkeys(("invert", "logical_not"), ("iub", _not)),
    "left_shift": ("iu", _shift(operator.lshift)),
    "right_shift": ("iu", _shift(operator.rshift)),
}


def supports(dtype: np.dtype) -> bool:
    """Tell whether native code can hold this dtype."""
    return dtype.isnative and (dtype.kind in "iub" or dtype.char in "fd")


def _c_name(function: str, dtype: np.dtype) -> str:
    return _C_LIBRARY[function] + ("f" if dtype.itemsize == 4 else "")


def has_form(function: str, dtype: np.dtype, size: int) -> bool:
    """Tell whether to compute `size` results natively, from operands of `dtype`."""
    if function in _C_LIBRARY:
        suits = dtype.char in "fd" and size <= _MOST_FOR_C_LIBRARY
        return suits and has_symbol(_c_name(function, dtype))
    return function in _FORMS and supports(dtype) and dtype.kind in _FORMS[function][0]


_COSTS = {name: instructions for name, (_, instructions) in _POLYNOMIALS.items()}
_COSTS |= {"divide": 6, "reciprocal": 6, "sqrt": 8} | dict.fromkeys(_C_LIBRARY, 100)


def is_polynomial(function: str) -> bool:
    """Tell whether a function is long, and takes no longer for a whole vector than for a number."""
    return function in _POLYNOMIALS


def cost(function: str) -> int:
    """Return roughly how many instructions a function takes."""
    return _COSTS.get(function, 1)


def compute(function: str, dtype: np.dtype, args: Sequence[Reg], count: int) -> Reg:
    """Write the code of an elementwise function. Only the first `count` lanes matter."""
    code = args[0].code
    if function == "astype":
        return args[0].cast(dtype)
    if function in _FORMS:
        return _FORMS[function][1](*args)
    name = _c_name(function, dtype)
    lanes = max(x.lanes for x in args)
    results = [code.call(name, *[code.lane(x, i) for x in args]) for i in range(min(count, lanes))]
    return code.vector(results + results[-1:] * (lanes - len(results)))


def neutral(function: str, dtype: np.dtype) -> Any:
    """Return the number that a reduction starts from."""
    if function == "add":
        return -0.0  # Unlike 0.0, adding it changes no number, so LLVM can drop the addition.
    if function not in ("maximum", "minimum"):
        return function in ("bitwise_and", "multiply")
    if dtype.kind == "b":
        return function == "minimum"
    low, high = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if function == "maximum" else high
