"""The native form of each elementwise function, with NumPy's results for NaN and infinity."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import zip_longest
from typing import Any

import numpy as np

from minigrad.compiler.target.llvm import Reg
from minigrad.compiler.target.machine import has_symbol

# These go to the C library one number at a time. On more numbers NumPy's own loops are faster.
_MOST_FOR_C_LIBRARY = 256
_C_LIBRARY = {
    **{name: name for name in ("tan", "sinh", "cosh", "cbrt", "hypot", "fmod")},
    **{name: name for name in ("exp2", "log2", "log10", "erf", "erfc")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


def _in_parts(number: Fraction, bits: int, count: int) -> Iterator[float]:
    """Yield floats that add up to a number. All but the last have only so many bits."""
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        yield float(part := number // unit * unit)
        number -= part
    yield float(number)


_FAR_OUT = 2**20  # The product of so many quarter turns and a part of 33 bits is exact.
_HALF_PI = [*_in_parts(Fraction("3.14159265358979323846264338327950288419716939937510") / 2, 33, 4)]


def _fma(a: Reg, b: Any, c: Any) -> Reg:
    return a.code.call("llvm.fmuladd", a, b, c)


def _abs(x: Reg) -> Reg:
    return x.code.call("llvm.fabs", x) if x.dtype.kind == "f" else x.code.where(x < 0, -x, x)


def _polynomial(x: Reg, coefficients: Sequence[Any]) -> Reg:
    """Evaluate by Estrin's scheme, whose multiplications do not wait for each other."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [_fma(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _format(x: Reg) -> tuple[str, int, int]:
    """Return the integer dtype of this size, the mantissa's bits, and the exponent's bias."""
    info = np.finfo(x.dtype)
    return f"i{x.dtype.itemsize}", int(info.nmant), int(info.maxexp) - 1


def _split_exponential(x: Reg) -> tuple[Reg, Reg]:
    """Return the integer n and the small q for which exp(x) = 2ⁿ (1 + q)."""
    integer, mantissa, _ = _format(x)
    shift = x.code.constant(1.5 * 2**mantissa, x.dtype, x.lanes)  # Adding it rounds to an integer.
    shifted = _fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    # ln 2 in two parts, the first with so few bits that its product with n is exact.
    r = _fma(n, 2.121944400546905827679e-4, _fma(n, -0.693359375, x))
    series = [1 / math.factorial(k) for k in range(2, 14 if x.dtype.itemsize == 8 else 8)]
    return shifted.viewed(integer) - shift.viewed(integer), _fma(r * r, _polynomial(r, series), r)


def _two_to(n: Reg, like: Reg) -> Reg:
    _, mantissa, bias = _format(like)
    return ((n + bias) << mantissa).viewed(like.dtype)


def _at_most(x: Reg, limit: float) -> Reg:
    return x.code.where(x > limit, limit, x)


def _exp(x: Reg) -> Reg:
    limit = 750 if x.dtype.itemsize == 8 else 105  # Beyond it the result is 0 or infinity.
    n, q = _split_exponential(_at_most(x.code.where(x < -limit, -limit, x), limit))
    half = _two_to(n >> 1, x)  # In two factors, since 2ⁿ itself may be out of range.
    return _fma(q, half, half) * _two_to(n - (n >> 1), x)


def _lambert(depth: int) -> tuple[list[float], list[float]]:
    """Return polynomials a, b in h² with h a / b = h / (1 + h² / (3 + h² / (5 + …))) ≈ tanh h."""
    a, b = [1], [2 * depth + 1]
    for k in reversed(range(depth)):
        a, b = b, [(2 * k + 1) * x + y for x, y in zip_longest(b, [0, *a], fillvalue=0)]
    return [x / a[0] for x in a], [x / a[0] for x in b]


def _tanh(x: Reg) -> Reg:
    """Write |x| = h + n ln 2 / 2, and add the two parts by the addition theorem in one division."""
    (integer, mantissa, bias), size = _format(x), _at_most(_abs(x), 20)
    # Adding it rounds to an integer, and leaves the exponent of 2ⁿ⁻¹ in the lowest bits.
    shift = x.code.constant(1.5 * 2**mantissa + bias - 1, x.dtype, x.lanes)
    shifted = _fma(size, 2 / math.log(2), shift)
    h = _fma(shifted - shift, -math.log(2) / 2, size)
    u = (shifted.viewed(integer) << mantissa).viewed(x.dtype) - 0.5
    a, b = (_polynomial(h * h, terms[1:]) for terms in _lambert(5 if x.dtype.itemsize == 8 else 2))
    odd, even = _fma(h * h * h, a, h), _fma(h * h, b, 1)
    return x.code.call("llvm.copysign", _fma(u, even + odd, odd) / _fma(u, even + odd, even), x)


def _twice_artanh(s: Reg) -> Reg:
    """Return log((1 + s) / (1 − s)), for a quotient between √½ and √2."""
    series = [2 / k for k in range(3, 23 if s.dtype.itemsize == 8 else 11, 2)]
    return _fma(s * s * s, _polynomial(s * s, series), s + s)


def _log(x: Reg) -> Reg:
    code, (integer, mantissa, _) = x.code, _format(x)
    subnormal = x < np.finfo(x.dtype).tiny
    bits = code.where(subnormal, x * 2.0**mantissa, x).viewed(integer)
    # x = 2ⁿ m with m between √½ and √2, and log m = 2 artanh s.
    n = (bits - int(x.dtype.type(math.sqrt(0.5)).view(integer))) >> mantissa
    m = (bits - (n << mantissa)).viewed(x.dtype)
    s = (m - 1) / (m + 1)
    exponent = code.where(subnormal, n - mantissa, n).cast(np.int32).cast(x.dtype)
    result = _fma(exponent, math.log(2), _twice_artanh(s))
    special = code.where(x.equals(0), -math.inf, code.where(x < 0, math.nan, x))
    return code.where((x > 0) & (x < math.inf), result, special)


def _log1p(x: Reg) -> Reg:
    u = 1 + x  # x / (u - 1) makes up for the rounding of u.
    return x.code.where(u.equals(1) | x.equals(math.inf), x, _log(u) * (x / (u - 1)))


def _expm1(x: Reg) -> Reg:
    n, q = _split_exponential(_at_most(x.code.where(x < -80, -80, x), 80))
    scale = _two_to(n, x)
    return x.code.where(x > 80, _exp(x), x.code.where(x.equals(0), x, _fma(q, scale, scale - 1)))


def _logaddexp(a: Reg, b: Reg) -> Reg:
    """Add log(1 + e) to the larger, where e is the exponential of minus their distance."""
    code = a.code
    e = _exp(code.where(a.equals(b), 0, -_abs(a - b)))  # Two infinities have no difference.
    is_high = e > math.sqrt(2) - 1  # Then 1 + e is 2 (1 + (e − 1) / 2).
    s = code.where(is_high, e - 1, e) / (e + code.where(is_high, code.constant(3, e.dtype), 2))
    rest = code.where(e < np.finfo(e.dtype).eps, e, _twice_artanh(s))
    return code.where(a > b, a, b) + code.where(is_high, rest + math.log(2), rest)


def _sine(x: Reg, name: str) -> Reg:
    """Take whole quarter turns off x, in float64, and use the series of the sine or the cosine."""
    code, wide = x.code, x.cast(np.float64)
    shift = code.constant(1.5 * 2**52, wide.dtype, x.lanes)
    shifted = _fma(wide, 2 / math.pi, shift)
    for part in _HALF_PI:
        wide = _fma(shifted - shift, -part, wide)
    turns, r = shifted.viewed(np.int64).cast(_format(x)[0]) + int(name == "cos"), wide.cast(x.dtype)
    terms = range(9 if x.dtype.itemsize == 8 else 5)
    sine, cosine = (
        _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in terms])
        for odd in (1, 0)
    )
    result = code.where((turns & 1).equals(0), r * sine, cosine)
    result = code.where((turns & 2).equals(0), result, -result)

    # Far out those parts of π are too few, and the C library takes over.
    is_far, cell, far = _abs(x) > _FAR_OUT, code.scratch(64), code.scratch(64)
    code.store(cell, result)
    with code.when(code.any(is_far)):
        code.store(far, x)
        for i in code.loop(0, x.lanes):
            place = code.offset(far, i, x.dtype.itemsize)
            code.store(
                place, code.call(name, code.load(place, x.dtype).cast(np.float64)).cast(x.dtype)
            )
        code.store(cell, code.where(is_far, code.load(far, x.dtype, x.lanes), result))
    return code.load(cell, x.dtype, x.lanes)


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
    special = b.equals(0) | b.equals(-1) if signed else b.equals(0)
    a, divisor = code.alike(a, code.where(special, 1, b))
    quotient = code.value(f"{'sdiv' if signed else 'udiv'} {a}, {divisor.name}", a)
    rest = a - quotient * divisor
    is_above = rest.differs(0) & ((rest ^ divisor) < 0)
    quotient = code.where(special, a * b, quotient - is_above.cast(a.dtype))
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
    "absolute": ("fiu", _abs),
    "fabs": ("f", _abs),
    "square": ("fiu", lambda x: x * x),
    "reciprocal": ("f", lambda x: 1 / x),
    "sign": ("fi", _sign),
    "maximum": ("fiub", _extreme(operator.gt)),
    "minimum": ("fiub", _extreme(operator.lt)),
    "exp": ("f", _exp),
    "log": ("f", _log),
    "log1p": ("f", _log1p),
    "expm1": ("f", _expm1),
    "logaddexp": ("f", _logaddexp),
    "tanh": ("f", _tanh),
    "sin": ("f", lambda x: _sine(x, "sin")),
    "cos": ("f", lambda x: _sine(x, "cos")),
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
    "isinf": ("f", lambda x: _abs(x).equals(math.inf)),
    "isfinite": ("f", lambda x: _abs(x) < math.inf),
    "signbit": ("f", lambda x: x.viewed(_format(x)[0]) < 0),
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
        return suits and has_symbol(_c_name(function, dtype))  # Windows has no hypotf.
    return function in _FORMS and supports(dtype) and dtype.kind in _FORMS[function][0]


# Roughly how many instructions these take.
_POLYNOMIALS = {
    "exp": 20,
    "tanh": 24,
    "log": 30,
    "sin": 35,
    "cos": 35,
    "log1p": 40,
    "expm1": 40,
    "logaddexp": 50,
}
_COSTS = _POLYNOMIALS | {"divide": 6, "reciprocal": 6, "sqrt": 8} | dict.fromkeys(_C_LIBRARY, 100)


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
