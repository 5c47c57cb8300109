"""The parts of a complex number: real, imaginary and angle.

None of these is holomorphic. Each result changes by Re(slope × dz), and its VJP is g × slope.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad.autodiff import Array, Function, concrete, is_complex
from minigrad.autodiff.writes.mutation import Part
from minigrad.ops.elementwise.rules import infinite_at_zero
from minigrad.ops.registry import define, implements


def _complex(x: Array, y: Array) -> Array:
    """Return x + i y. Unlike that formula, it keeps an infinite y out of the real part."""
    z = np.empty(np.broadcast_shapes(np.shape(x), np.shape(y)), np.result_type(x, y, 1j))
    z.real, z.imag = x, y
    return z[()]


real_op = define("real", np.real, lambda g, out, z: g, kind="elementwise")
imag_op = define("imag", np.imag, lambda g, out, z: g * -1j, kind="elementwise")
complex_op = define(
    "complex", _complex, lambda g, out, x, y: g, lambda g, out, x, y: g * 1j, kind="elementwise"
)
# At 0 the gradient is 0, as for abs.
angle_op = define(
    "angle", np.angle, lambda g, out, z: g * -1j / infinite_at_zero(z), kind="elementwise"
)


def real_part(z: Array) -> Array:
    """Do `np.real`, with a result that is not tied to `z`."""
    return real_op(z) if z.dtype.kind == "c" else z


def squared_size(z: Array) -> Array:
    """Return |z|², with no root."""
    return real_op(z) ** 2 + imag_op(z) ** 2 if z.dtype.kind == "c" else z**2


def by_parts(function: Function, z: Array) -> Array:
    """Apply a function of real numbers to the real and to the imaginary part."""
    return complex_op(function(real_op(z)), function(imag_op(z))) if is_complex(z) else function(z)


@implements(np.real, view=True)
def real(val: Array) -> Array:
    if not is_complex(val):
        return val
    return Part.of(val, real_op, lambda z, x: complex_op(x, imag_op(z)))


@implements(np.imag, view=True)
def imag(val: Array) -> Array:
    if not is_complex(val):
        return np.zeros_like(val)
    return Part.of(val, imag_op, lambda z, y: complex_op(real_op(z), y))


@implements(np.real_if_close, view=True)
def real_if_close(a: Array, tol: float = 100) -> Array:
    if is_complex(a) and not is_complex(np.real_if_close(concrete(a, "np.real_if_close"), tol)):
        return real(a)
    return a


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    radians = angle_op(z) if is_complex(z) else np.arctan2(0, z)
    return radians * (180 / math.pi) if deg else radians
