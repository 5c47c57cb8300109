"""NumPy's elementwise functions and their derivatives."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Array,
    DType,
    Function,
    Node,
    Op,
    Tensor,
    as_array,
    concrete,
    conj,
    is_complex,
    may_hold,
    value_of,
)
from minigrad.autodiff.singular.overflow import divides, grows
from minigrad.engine import tensor as engine
from minigrad.ops.registry import adopt, define, elementwise, implements


def zero_vjp(g: Array, out: Array, *args: Any) -> Array:
    """The VJP of a step function."""
    return np.zeros(g.shape, g.dtype)


def masked(g: Array, keep: Array) -> Array:
    """Return `np.where(keep, g, 0)`: unlike `g * keep`, it lets no NaN through."""
    if type(keep) is np.ndarray and keep.size > 1000 and type(g) is not Tensor and g.itemsize <= 8:
        return (g.view(f"i{g.itemsize}") * keep).view(g.dtype)  # No branch to mispredict.
    return np.where(keep, g, 0)


def _nonzero(x: Array) -> Array:
    """Replace each 0 by 1."""
    return _plus_one(x, x == 0) if may_hold(x == 0) else x


def _plus_one(x: Array, where: Array) -> Array:
    # Adding 0 would turn an imaginary part of −0 into +0, which is across a branch cut.
    return np.where(where, x + 1, x) if is_complex(x) else x + where


@implements("by_base")
def _power_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    # g comes first, and below 0 x divides last: the slope may overflow where the value does not.
    if isinstance(y, (int, float)):
        return engine.by_base(g, out, x, y) if y > 0 else g * y * out / x if y else zero_vjp(g, out)
    if not may_hold(y <= 0):
        return g * y * x ** (y - 1.0)
    x = _plus_one(x, (x == 0) & (y == 0))  # x ** 0 is constant, even at 0.
    return g * y * x ** np.where(y < 0, y, y - 1.0) / np.where(y < 0, x, 1)


def _power_overflow(node: Node) -> list[Node | None]:
    y = node.args[1]  # A square leaves the range no sooner than a product does.
    return [] if isinstance(y, (int, float)) and 0 <= y <= 2 else grows(node)


def infinite_at_zero(length: Array) -> Array:
    """Make a divisor of a length, so that the gradient at its kink is 0."""
    return np.where(length == 0, np.inf, length) if may_hold(length == 0) else length


def _absolute_gradient(g: Array, out: Array, x: Array) -> Array:
    return g / infinite_at_zero(out) * x.conj() if x.dtype.kind == "c" else g * np.sign(x)


def _inverse(ufunc: np.ufunc, vjp: Function, slope: Function) -> None:
    """Register the inverse of a function whose derivative is `slope`. `vjp` is for real numbers.

    On a branch cut, only `out` tells which side NumPy took.
    """
    elementwise(ufunc, lambda g, out, x: g / slope(out) if x.dtype.kind == "c" else vjp(g, x))


def _arctan_gradient(g: Array, out: Array, x: Array) -> Array:
    return g / (x + 1j) / (x - 1j) if x.dtype.kind == "c" else _over_squares(g, x, 1)


def _over_squares(g: Array, a: Array, b: Array) -> Array:
    """Return g b / (a² + b²), in units of the larger of the two so that no square overflows."""
    unit = np.maximum(abs(value_of(a)), abs(value_of(b)), dtype=g.dtype)
    unit = np.minimum(unit, np.finfo(g.dtype).max)
    a, b = a / unit, b / unit
    return g * (b / (a * a + b * b)) / unit


def _share(g: Array, loses: Any, ties: Any) -> Array:
    return masked(np.where(ties, g / 2, g) if may_hold(ties) else g, ~loses)


def _extreme(ufunc: np.ufunc, loses: Any) -> None:
    elementwise(
        ufunc,
        lambda g, out, a, b: _share(g, loses(a, b), (a == b)),
        lambda g, out, a, b: _share(g, loses(b, a), (a == b)),
        selects=True,
    )


def _divisor(g: Array, out: Array, a: Array, b: Array) -> Array:
    return -g * np.rint((a - out) / b)  # out = a - n b, with n a whole number.


# Each of these has a rule of its own because the one that follows from its formula would cancel.
_one_minus_square = define(
    "one_minus_square",
    lambda x: (1 - x) * (1 + x),
    lambda g, out, x: g * (-2 * x),
    kind="elementwise",
)
# The cosine a / r, where r is hypot(a, b). The rules for a and b include their effect through r.
_cosine: Op = define(
    "cosine",
    lambda a, b, r: a / r,
    lambda g, out, a, b, r: g * ((sine := _cosine(b, a, r)) * (sine / r)),
    lambda g, out, a, b, r: -g * (out * (_cosine(b, a, r) / r)),
    zero_vjp,
    kind="elementwise",
)

for _op in (
    engine.add,
    engine.subtract,
    engine.multiply,
    engine.negative,
    engine.log,
    engine.sqrt,
    engine.tanh,
):
    adopt(_op, kind="elementwise")
adopt(engine.divide, kind="elementwise", overflow=divides)
adopt(engine.exp, kind="elementwise", overflow=grows)
adopt(engine.power, kind="elementwise", overflow=_power_overflow)
elementwise(np.positive, lambda g, out, x: g)
elementwise(np.conjugate, lambda g, out, x: conj(g))
elementwise(np.absolute, _absolute_gradient, length=True)
elementwise(np.copysign, lambda g, out, a, b: g * (np.sign(a) * np.sign(out)), zero_vjp)
elementwise(np.square, lambda g, out, x: g * (2 * x))
elementwise(np.reciprocal, lambda g, out, x: -g * out * out, overflow=divides)
elementwise(np.cbrt, lambda g, out, x: g / (3 * out * out))
elementwise(np.exp2, lambda g, out, x: g * out * math.log(2), overflow=grows)
elementwise(np.expm1, lambda g, out, x: g * np.exp(x), overflow=grows)
elementwise(np.ldexp, lambda g, out, x, n: np.ldexp(g, n), None)
elementwise(np.log2, lambda g, out, x: g / (x * math.log(2)))
elementwise(np.log10, lambda g, out, x: g / math.log(10) / x)
elementwise(np.log1p, lambda g, out, x: g / (1 + x))
elementwise(np.sin, lambda g, out, x: g * np.cos(x))
elementwise(np.cos, lambda g, out, x: -np.sin(x) * g)
elementwise(np.tan, lambda g, out, x: g * (1 + out * out))
_inverse(np.arcsin, lambda g, x: g / np.sqrt(_one_minus_square(x)), np.cos)
_inverse(np.arccos, lambda g, x: -(g / np.sqrt(_one_minus_square(x))), lambda y: -np.sin(y))
elementwise(np.arctan, _arctan_gradient)
elementwise(
    np.arctan2,
    lambda g, out, a, b: _over_squares(g, a, b),
    lambda g, out, a, b: -_over_squares(g, b, a),
)
elementwise(
    np.hypot,
    lambda g, out, a, b: g * _cosine(a, b, infinite_at_zero(out)),
    lambda g, out, a, b: g * _cosine(b, a, infinite_at_zero(out)),
    length=True,
)
elementwise(np.sinh, lambda g, out, x: g * np.cosh(x), overflow=grows)
elementwise(np.cosh, lambda g, out, x: g * np.sinh(x), overflow=grows)
_inverse(np.arcsinh, lambda g, x: g / np.hypot(x, 1), np.cosh)
_inverse(np.arccosh, lambda g, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)), np.sinh)
elementwise(np.arctanh, lambda g, out, x: g / _one_minus_square(x))
elementwise(np.remainder, lambda g, out, a, b: g, _divisor)
elementwise(np.fmod, lambda g, out, a, b: g, _divisor)
elementwise(np.floor_divide, zero_vjp, zero_vjp)
elementwise(np.nextafter, lambda g, out, a, b: g, zero_vjp)
implements(np.heaviside)(  # The op named heaviside is the activation.
    define(
        "step", np.heaviside, zero_vjp, lambda g, out, x, at_zero: g * (x == 0), kind="elementwise"
    )
)
_extreme(np.maximum, operator.lt)
_extreme(np.minimum, operator.gt)
_extreme(np.fmax, lambda a, b: (a < b) | np.isnan(a))
_extreme(np.fmin, lambda a, b: (a > b) | np.isnan(a))
_sign = elementwise(np.sign, zero_vjp)
for _step in (np.floor, np.ceil, np.trunc, np.rint, np.spacing):
    elementwise(_step, zero_vjp)

for _plain in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.gcd, np.lcm, np.bitwise_count),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
):
    elementwise(_plain)

_fraction = define("fraction", lambda x: np.modf(x)[0], lambda g, out, x: g, kind="elementwise")
_exponent = define("exponent", lambda x: np.frexp(x)[1], None, kind="elementwise")
_where = define(
    "where",
    np.where,
    None,
    lambda g, out, condition, a, b: masked(g, condition),
    lambda g, out, condition, a, b: masked(g, ~condition),
    kind="elementwise",
    selects=True,
)
_astype = define(
    "astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g, kind="elementwise"
)
_copy = define(
    "copy", lambda x, order: x.copy(order), lambda g, out, x, order: g, kind="elementwise"
)


def as_floats(x: Array) -> Array:
    """Do `as_array`, with integers and booleans turned into float64. Refuse complex numbers."""
    x = as_array(x)
    return x if x.dtype.kind == "f" else as_real(x).astype(np.float64)


def as_inexact(x: Array) -> Array:
    """Do `as_floats`, but let complex numbers pass."""
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(np.float64)


def as_real(x: Array) -> Array:
    """Do `as_array`, and refuse complex numbers."""
    x = as_array(x)
    if x.dtype.kind == "c":
        raise TypeError("This function takes no complex numbers. Pass .real, .imag or abs of them.")
    return x


def in_double(x: Array) -> Array:
    """Do `as_array`, in float64 or complex128."""
    x = as_array(x)
    return cast(x, np.complex128 if x.dtype.kind == "c" else np.float64)


def as_mask(x: Array) -> Array:
    """Do `as_array`, with numbers turned into booleans."""
    x = as_array(x)
    return x if x.dtype == bool else x != 0


def cast(x: Array, dtype: DType) -> Array:
    """Do `as_array`, in `dtype` unless that is `None`."""
    x = as_array(x)
    return x if dtype is None or x.dtype == dtype else _astype(x, np.dtype(dtype))


def _as_numpy_floats(x: Array) -> Array:
    """Cast to the narrowest float that holds the values, as NumPy's float ufuncs do."""
    return cast(x, np.promote_types(as_real(x).dtype, np.float16))


implements(np.fabs)(lambda x: abs(_as_numpy_floats(x)))
implements(np.deg2rad, np.radians)(lambda x: _as_numpy_floats(x) * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: _as_numpy_floats(x) * (180 / math.pi))


@implements(np.float_power)
def float_power(x: Array, y: Array) -> Array:
    return in_double(x) ** in_double(y)


@implements(np.sign)
def sign(x: Array) -> Array:
    return x / infinite_at_zero(abs(x)) if is_complex(x) else _sign(x)


@implements(np.divmod)
def divmod_(a: Array, b: Array) -> Any:
    return np.floor_divide(a, b), np.remainder(a, b)


@implements(np.modf)
def modf(x: Array) -> Any:
    fraction = _fraction(x)
    return fraction, cast(np.trunc(x), fraction.dtype)


@implements(np.frexp)
def frexp(x: Array) -> Any:
    exponent = _exponent(x)
    return np.ldexp(x, -exponent), exponent


@implements(np.where)
def where(condition: Array, *branches: Any) -> Array:
    if not branches:
        return np.nonzero(concrete(condition, "np.where with one argument"))
    return _where(as_mask(condition), *branches)


@implements(np.astype, view=True)
def astype(x: Array, dtype: DType, *, copy: bool = True) -> Array:
    return x if not copy and x.dtype == dtype else _astype(x, np.dtype(dtype))


@implements(np.copy)
def copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return _copy(a, order)


@np.errstate(over="ignore")
def _first_share(gap: Any) -> Any:
    return 1 / (1 + np.exp(gap))


# The part of exp(a) + exp(b) that is exp(a), from b - a. exp(a - out) would lose a's last digits.
share_op: Op = define(
    "first_share", _first_share, lambda g, out, gap: -g * out * share_op(-gap), kind="elementwise"
)


def _gap(out: Array, a: Array, b: Array) -> Array:
    infinite = np.isinf(out)
    return np.where(infinite & (a == b), 0, b - a) if may_hold(infinite) else b - a


elementwise(
    np.logaddexp,
    lambda g, out, a, b: g * share_op(_gap(out, a, b)),
    lambda g, out, a, b: g * share_op(_gap(out, b, a)),
)
elementwise(
    np.logaddexp2,
    lambda g, out, a, b: g * share_op(_gap(out, a, b) * math.log(2)),
    lambda g, out, a, b: g * share_op(_gap(out, b, a) * math.log(2)),
)


def _sinc_derivative(x: Array, order: int) -> Array:
    if not order:
        return np.sinc(x)
    wide = x.ravel().astype(np.promote_types(x.dtype, np.float64), copy=False)
    whole = np.rint(wide.real)  # Far out, the rounding of πx would lose the phase.
    y, rest, sign = math.pi * wide, wide - whole, 1 - 2 * (whole - 2 * np.floor(whole / 2))
    folded = np.where(rest.real < 0, -rest, rest) if is_complex(rest) else abs(rest)
    waves = sign * np.sin(math.pi * rest), sign * np.sin(math.pi * (0.5 - folded))
    with np.errstate(all="ignore"):
        result = waves[0] / y
        for n in range(1, order + 1):  # y f(y) = sin y, differentiated n times.
            result = ((waves[n % 2] if n % 4 < 2 else -waves[n % 2]) - n * result) / y
    if may_hold(near := np.abs(y) < order / 4):  # There that cancels, so use the Taylor series.
        powers = np.arange(order % 2, 2 * order + 14, 2).tolist()
        terms = [(-1) ** ((k + order) // 2) / (k + order + 1) / math.factorial(k) for k in powers]
        result[near] = np.polyval(terms[::-1], y[near] ** 2) * y[near] ** (order % 2)
    return (result * math.pi**order).reshape(x.shape).astype(x.dtype, copy=False)


def _bessel(x: Array, order: int) -> Array:
    """The modified Bessel function of the first kind. No term of its series is negative."""
    if not order:
        return np.i0(x)
    half = x.astype(np.float64) / 2
    square, total = half * half, 1.0
    peak = np.fmin(np.abs(half), 360).max(initial=0)  # The largest term; past 360 it overflows.
    for k in range(int(peak + 7 * math.sqrt(peak) + 12), 0, -1):
        total = 1 + total * (square / (k * (k + order)))
    return (total * half**order / math.factorial(order)).astype(x.dtype)


_sinc: Op = define(
    "sinc", _sinc_derivative, lambda g, out, x, order: g * _sinc(x, order + 1), kind="elementwise"
)
_bessel_op: Op = define(
    "bessel_i",
    _bessel,
    lambda g, out, x, n: g * (_bessel_op(x, abs(n - 1)) + _bessel_op(x, n + 1)) / 2,
    kind="elementwise",
    overflow=grows,
)


@implements(np.sinc)
def sinc(x: Array) -> Array:
    return _sinc(as_inexact(x), 0)


@implements(np.i0)
def i0(x: Array) -> Array:
    return _bessel_op(as_floats(x), 0)
