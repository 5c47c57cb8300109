"""Exponentials, logarithms, sines and their relatives, on whole vectors and within 5 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from minigrad.compiler.target.llvm import Reg

# A function's code, and roughly how many instructions it has.
Form = tuple[Callable[..., Reg], int]


def _in_parts(number: Fraction, bits: int, count: int) -> Iterator[float]:
    """Yield floats that add up to a number. All but the last have only so many bits."""
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        yield float(part := number // unit * unit)
        number -= part
    yield float(number)


_FAR_OUT = 2**20  # The product of so many quarter turns and a part of 33 bits is exact.
_HALF_PI = [*_in_parts(Fraction("3.14159265358979323846264338327950288419716939937510") / 2, 33, 4)]
# In two parts, so that the logarithm of a power of 10 is a whole number.
_LOG10_OF_2 = [*_in_parts(Fraction("0.30102999566398119521373889472449"), 16, 2)]


def fma(a: Reg, b: Any, c: Any) -> Reg:
    return a.code.call("llvm.fmuladd", a, b, c)


def absolute(x: Reg) -> Reg:
    return x.code.call("llvm.fabs", x) if x.dtype.kind == "f" else x.code.where(x < 0, -x, x)


def signbit(x: Reg) -> Reg:
    return x.viewed(_format(x)[0]) < 0


def with_sign(size: Reg, x: Reg) -> Reg:
    return x.code.call("llvm.copysign", size, x)


def _sqrt(x: Reg) -> Reg:
    return x.code.call("llvm.sqrt", x)


def polynomial(x: Reg, coefficients: Sequence[Any]) -> Reg:
    """Evaluate by Estrin's scheme, whose multiplications do not wait for each other."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = [fma(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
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
    shifted = fma(x, 1 / math.log(2), shift)
    n = shifted - shift
    # ln 2 in two parts, the first with so few bits that its product with n is exact.
    r = fma(n, 2.121944400546905827679e-4, fma(n, -0.693359375, x))
    series = [1 / math.factorial(k) for k in range(2, 14 if x.dtype.itemsize == 8 else 8)]
    return shifted.viewed(integer) - shift.viewed(integer), fma(r * r, polynomial(r, series), r)


def _two_to(n: Reg, like: Reg) -> Reg:
    _, mantissa, bias = _format(like)
    return ((n + bias) << mantissa).viewed(like.dtype)


def at_most(x: Reg, limit: float) -> Reg:
    return x.code.where(x > limit, limit, x)


def _within_range(x: Reg, unit: float = 1) -> Reg:
    """Cut x off where exp(x `unit`) is 0 or infinity."""
    limit = (750 if x.dtype.itemsize == 8 else 105) / unit
    return at_most(x.code.where(x < -limit, -limit, x), limit)


def _scaled(n: Reg, q: Reg) -> Reg:
    """Return 2ⁿ (1 + q), in two factors, since 2ⁿ itself may be out of range."""
    half = _two_to(n >> 1, q)
    return fma(q, half, half) * _two_to(n - (n >> 1), q)


def exp(x: Reg) -> Reg:
    return _scaled(*_split_exponential(_within_range(x)))


def _exp2(x: Reg) -> Reg:
    x = _within_range(x, math.log(2))
    whole = x.code.where(x.equals(x), x.code.call("llvm.rint", x), 0)
    n, q = _split_exponential((x - whole) * math.log(2))
    return _scaled(n + whole.cast(np.int32).cast(n.dtype), q)


def _half_exp(x: Reg) -> Reg:
    n, q = _split_exponential(_within_range(x))
    return _scaled(n - 1, q)


def _cosh(x: Reg) -> Reg:
    half = _half_exp(absolute(x))
    return half + 0.25 / half


def _sinh(x: Reg) -> Reg:
    half, series = _half_exp(absolute(x)), range(1, 20 if x.dtype.itemsize == 8 else 12, 2)
    near = x * polynomial(x * x, [1 / math.factorial(k) for k in series])
    return x.code.where(absolute(x) < 1, near, with_sign(half - 0.25 / half, x))


def _lambert(depth: int) -> tuple[list[float], list[float]]:
    """Return polynomials a, b in h² with h a / b = h / (1 + h² / (3 + h² / (5 + …))) ≈ tanh h."""
    a, b = [1], [2 * depth + 1]
    for k in reversed(range(depth)):
        a, b = b, [(2 * k + 1) * x + y for x, y in zip_longest(b, [0, *a], fillvalue=0)]
    return [x / a[0] for x in a], [x / a[0] for x in b]


def _tanh(x: Reg) -> Reg:
    """Write |x| = h + n ln 2 / 2, and add the two parts by the addition theorem in one division."""
    (integer, mantissa, bias), size = _format(x), at_most(absolute(x), 20)
    # Adding it rounds to an integer, and leaves the exponent of 2ⁿ⁻¹ in the lowest bits.
    shift = x.code.constant(1.5 * 2**mantissa + bias - 1, x.dtype, x.lanes)
    shifted = fma(size, 2 / math.log(2), shift)
    h = fma(shifted - shift, -math.log(2) / 2, size)
    u = (shifted.viewed(integer) << mantissa).viewed(x.dtype) - 0.5
    a, b = (polynomial(h * h, terms[1:]) for terms in _lambert(5 if x.dtype.itemsize == 8 else 2))
    odd, even = fma(h * h * h, a, h), fma(h * h, b, 1)
    return with_sign(fma(u, even + odd, odd) / fma(u, even + odd, even), x)


def _twice_artanh(s: Reg) -> Reg:
    """Return log((1 + s) / (1 − s)), for a quotient between √½ and √2."""
    series = [2 / k for k in range(3, 23 if s.dtype.itemsize == 8 else 11, 2)]
    return fma(s * s * s, polynomial(s * s, series), s + s)


def log(x: Reg, base: float = math.e) -> Reg:
    code, (integer, mantissa, _) = x.code, _format(x)
    subnormal = x < np.finfo(x.dtype).tiny
    bits = code.where(subnormal, x * 2.0**mantissa, x).viewed(integer)
    # x = 2ⁿ m with m between √½ and √2, and log m = 2 artanh s.
    n = (bits - int(x.dtype.type(math.sqrt(0.5)).view(integer))) >> mantissa
    m = (bits - (n << mantissa)).viewed(x.dtype)
    s = (m - 1) / (m + 1)
    exponent = code.where(subnormal, n - mantissa, n).cast(np.int32).cast(x.dtype)
    result = _twice_artanh(s) if base == math.e else _twice_artanh(s) * (1 / math.log(base))
    for part in _LOG10_OF_2[::-1] if base == 10 else [math.log(2, base)]:
        result = fma(exponent, part, result)
    special = code.where(x.equals(0), -math.inf, code.where(x < 0, math.nan, x))
    return code.where((x > 0) & (x < math.inf), result, special)


def log1p(x: Reg) -> Reg:
    u = 1 + x  # x / (u - 1) makes up for the rounding of u.
    return x.code.where(u.equals(1) | x.equals(math.inf), x, log(u) * (x / (u - 1)))


def _expm1(x: Reg) -> Reg:
    n, q = _split_exponential(at_most(x.code.where(x < -80, -80, x), 80))
    scale = _two_to(n, x)
    return x.code.where(x > 80, exp(x), x.code.where(x.equals(0), x, fma(q, scale, scale - 1)))


def logaddexp(a: Reg, b: Reg) -> Reg:
    """Add log(1 + e) to the larger, where e is the exponential of minus their distance."""
    code = a.code
    e = exp(code.where(a.equals(b), 0, -absolute(a - b)))  # Two infinities have no difference.
    is_high = e > math.sqrt(2) - 1  # Then 1 + e is 2 (1 + (e − 1) / 2).
    s = code.where(is_high, e - 1, e) / (e + code.where(is_high, code.constant(3, e.dtype), 2))
    rest = code.where(e < np.finfo(e.dtype).eps, e, _twice_artanh(s))
    return code.where(a > b, a, b) + code.where(is_high, rest + math.log(2), rest)


def _sine(x: Reg, name: str) -> Reg:
    """Take whole quarter turns off x, in float64, and use the series of the sine or the cosine."""
    code, wide = x.code, x.cast(np.float64)
    shift = code.constant(1.5 * 2**52, wide.dtype, x.lanes)
    shifted = fma(wide, 2 / math.pi, shift)
    for part in _HALF_PI:
        wide = fma(shifted - shift, -part, wide)
    turns = shifted.viewed(np.int64).cast(_format(x)[0]) + int(name == "cos")
    r = wide.cast(x.dtype)
    terms = range(9 if x.dtype.itemsize == 8 else 5)
    sine, cosine = (
        polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in terms])
        for odd in (1, 0)
    )
    result = code.where((turns & 1).equals(0), r * sine, cosine)
    result = code.where((turns & 2).equals(0), result, -result)

    # Far out those parts of π are too few, and the C library takes over.
    is_far, cell, far = absolute(x) > _FAR_OUT, code.scratch(64), code.scratch(64)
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


def _arcsinh(x: Reg) -> Reg:
    size = absolute(x)
    rest = size * size / (1 + _sqrt(fma(size, size, 1)))
    return with_sign(_log1p_or_far(size + rest, size), x)


def _arccosh(x: Reg) -> Reg:
    above = x.code.where(x < 1, math.nan, x - 1)
    return _log1p_or_far(above + _sqrt(above * (above + 2)), above)


def _log1p_or_far(x: Reg, half: Reg) -> Reg:
    """Return log(1 + x). Far out x may have overflowed, but is twice `half`."""
    is_far = half > 1 / np.finfo(x.dtype).eps
    result = log1p(x.code.where(is_far, half, x))
    return x.code.where(is_far, result + math.log(2), result)


def _arctanh(x: Reg) -> Reg:
    size = absolute(x)
    return with_sign(log1p((size + size) / (1 - size)) * 0.5, x)


def _hypot(a: Reg, b: Reg) -> Reg:
    """Scale by a power of 2 where a square could overflow or underflow."""
    code, (a, b) = a.code, a.code.alike(absolute(a), absolute(b))
    far, total = 2.0 ** (_format(a)[2] * 3 // 8), a + b
    scale = code.where(total > far, code.constant(far**-2, a.dtype), 1)
    scale = code.where(total < 1 / far, far**2, scale)
    x, y = a * scale, b * scale
    is_infinite = a.equals(math.inf) | b.equals(math.inf)  # That counts for more than a NaN.
    return code.where(is_infinite, math.inf, _sqrt(fma(x, x, y * y)) / scale)


def _arctan(x: Reg) -> Reg:
    """Turn the angle back by 45° or 90° if that brings it within 22.5°, and use the series."""
    code, size = x.code, absolute(x)
    is_middle, is_steep = size > math.sqrt(2) - 1, size > math.sqrt(2) + 1
    top = code.where(is_steep, -1, code.where(is_middle, size - 1, size))
    s = top / code.where(is_steep, size, code.where(is_middle, size + 1, 1))
    series = [(-1) ** k / (2 * k + 1) for k in range(1, 21 if x.dtype.itemsize == 8 else 9)]
    rest = fma(s * s * s, polynomial(s * s, series), s)
    turned = code.where(is_middle, rest + math.pi / 4, rest)
    return with_sign(code.where(is_steep, rest + math.pi / 2, turned), x)


def _arctan2(y: Reg, x: Reg) -> Reg:
    code, (y, x) = y.code, y.code.alike(y, x)
    a, b = absolute(y), absolute(x)
    angle = _arctan(code.where(a.equals(b), code.where(a.equals(0), a, 1), a / b))
    return with_sign(code.where(signbit(x), math.pi - angle, angle), y)


def _cosine_of(sine: Reg) -> Reg:
    return _sqrt((1 - sine) * (1 + sine))


FORMS: dict[str, Form] = {
    "exp": (exp, 20),
    "exp2": (_exp2, 25),
    "expm1": (_expm1, 40),
    "log": (log, 30),
    "log2": (partial(log, base=2), 30),
    "log10": (partial(log, base=10), 30),
    "log1p": (log1p, 40),
    "logaddexp": (logaddexp, 50),
    "sin": (partial(_sine, name="sin"), 35),
    "cos": (partial(_sine, name="cos"), 35),
    "tan": (lambda x: _sine(x, "sin") / _sine(x, "cos"), 75),
    "arcsin": (lambda x: _arctan(x / _cosine_of(x)), 55),
    "arccos": (lambda x: _arctan2(_cosine_of(x), x), 65),
    "arctan": (_arctan, 40),
    "arctan2": (_arctan2, 55),
    "hypot": (_hypot, 25),
    "sinh": (_sinh, 40),
    "cosh": (_cosh, 30),
    "tanh": (_tanh, 24),
    "arcsinh": (_arcsinh, 65),
    "arccosh": (_arccosh, 55),
    "arctanh": (_arctanh, 50),
}
