"""Complex arithmetic as real arithmetic, on the real and the imaginary part apart.

Each rule is written in NumPy, and traced. Only an argument, a result or a call to NumPy has its
parts side by side in memory.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Array, Op
from minigrad.ops.registry import OPS


class Parts(NamedTuple):
    """A complex array. `imag` is `None` for a real one."""

    real: Array
    imag: Array = None


def _imag(z: Parts) -> Array:
    return np.zeros(np.shape(z.real), z.real.dtype) if z.imag is None else z.imag


def _product(times: Callable[[Array, Array], Array], z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    if b is None or d is None:
        return Parts(times(a, c), times(a, d) if b is None else times(b, c))
    return Parts(times(a, c) - times(b, d), times(a, d) + times(b, c))


_multiply = partial(_product, np.multiply)


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's way, in which no square overflows."""
    (a, b), (c, d) = (z.real, _imag(z)), w
    if d is None:
        return Parts(a / c, b / c)
    is_wide = abs(c) >= abs(d)
    pick: Callable[[Array, Array], Array] = partial(np.where, is_wide)
    large, small, a, b = pick(c, d), pick(d, c), pick(a, b), pick(b, a)
    ratio = np.where(large == 0, 0, small / large)
    scale = np.where(large == 0, 0, large + small * ratio)
    imag = (b - a * ratio) / scale
    return Parts((a + b * ratio) / scale, np.where(is_wide, imag, -imag))


def _absolute(z: Parts) -> Array:
    a, b = abs(z.real), abs(z.imag)
    large, small = np.maximum(a, b), np.minimum(a, b)
    length = np.where(large == 0, 0, large * np.sqrt(1 + np.square(small / large)))
    return np.where(np.isinf(a) | np.isinf(b), np.inf, length)


def _exp(z: Parts) -> Parts:
    size = np.exp(z.real)
    return Parts(size * np.cos(z.imag), np.where(z.imag == 0, z.imag, size * np.sin(z.imag)))


def _log(z: Parts) -> Parts:
    (a, b), length = z, _absolute(z)
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    near_one = np.log1p((large - 1) * (large + 1) + small * small) / 2
    return Parts(np.where(abs(length - 1) < 0.5, near_one, np.log(length)), np.arctan2(b, a))


def _sqrt(z: Parts) -> Parts:
    (a, b), large = z, np.sqrt(abs(z.real) / 2 + _absolute(z) / 2)
    small = np.where(large == 0, 0, abs(b) / (2 * large))
    small = np.where(np.isinf(b), np.inf, small)
    return Parts(np.where(a >= 0, large, small), np.copysign(np.where(a >= 0, small, large), b))


def _tanh(z: Parts) -> Parts:
    """(t + i s c sech²) / (c² + s² t²), with t = tanh a, and s and c the sine and cosine of b."""
    t, s, c, decay = np.tanh(z.real), np.sin(z.imag), np.cos(z.imag), np.exp(-2 * abs(z.real))
    scale = c * c + np.square(s * t)
    return Parts(t / scale, s * c * (4 * decay / np.square(1 + decay)) / scale)


def _cosh(z: Parts) -> Parts:
    return Parts(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def _sinh(z: Parts) -> Parts:
    return Parts(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def _power(z: Parts, exponent: Parts) -> Parts | None:
    n = exponent.real
    if exponent.imag is not None or not isinstance(n, np.generic) or n not in range(-8, 9) or not n:
        return None
    result = reduce(_multiply, [z] * abs(int(n)))
    return result if int(n) > 0 else _divide(Parts(n.dtype.type(1)), result)


def _equal(z: Parts, w: Parts) -> Array:
    return (z.real == w.real) & (_imag(z) == _imag(w))


_RULES: dict[str, Callable[..., Parts | Array | None]] = {
    "real": lambda z: z.real,
    "imag": _imag,
    "conjugate": lambda z: Parts(z.real, -z.imag),
    "angle": lambda z: np.arctan2(z.imag, z.real),
    "absolute": _absolute,
    "complex": lambda x, y: Parts(x.real, y.real),
    "multiply": _multiply,
    "matmul": partial(_product, OPS["matmul"]),
    "square": lambda z: _multiply(z, z),
    "divide": _divide,
    "reciprocal": lambda z: _divide(Parts(z.real.dtype.type(1)), z),
    "power": _power,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "tanh": _tanh,
    "cosh": _cosh,
    "sinh": _sinh,
    "cos": lambda z: _cosh(Parts(-z.imag, z.real)),
    "sin": lambda z: Parts(*_sinh(Parts(z.imag, z.real))[::-1]),
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "isnan": lambda z: np.isnan(z.real) | np.isnan(z.imag),
    "isinf": lambda z: np.isinf(z.real) | np.isinf(z.imag),
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
}
# These only move, pick or add entries, so each part goes through them by itself.
_BY_PARTS = {"add", "subtract", "negative", "positive", "where", "sum", "copy", "reshape"}
_BY_PARTS |= {"transpose", "broadcast_to", "concatenate", "getitem", "setitem", "scatter"}
_BY_PARTS |= {"gather", "scatter_add", "put", "windows", "overlap_add"}


def _by_parts(op: Op, *args: Parts | object) -> Parts:
    real, imag = ([part(x) if type(x) is Parts else x for x in args] for part in (_real, _imag))
    return Parts(op(*real), op(*imag))


def _real(z: Parts) -> Array:
    return z.real


def _astype(z: Parts, dtype: np.dtype) -> Parts | Array:
    if np.dtype(dtype).kind == "b":
        return (z.real != 0) | (z.imag != 0)
    return Parts(z.real, _imag(z)) if np.dtype(dtype).kind == "c" else z.real


def rule_for(op: Op) -> Callable[..., Parts | Array | None] | None:
    """Return the real form of an op. It takes `Parts` for each argument that holds its numbers."""
    if op is not OPS.get(op.name):
        return None
    return (
        partial(_by_parts, op)
        if op.name in _BY_PARTS
        else {**_RULES, "astype": _astype}.get(op.name)
    )


def holds_numbers(op: Op, position: int, count: int) -> bool:
    """Tell an argument that an op computes with from a setting, a condition or a position."""
    if op.variadic:
        return position < count - 1
    return position < op.arrays and (op.plain or op.vjps[position] is not None)
