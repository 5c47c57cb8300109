"""Ufuncs with their keywords and methods, and other elementwise functions."""

from importlib.util import find_spec

import numpy as np

from minigrad.ops.registry import if_in_numpy
from tests.ops.sampling import between, booleans, integers, positive, real, sample, unit

for f in (
    *(np.negative, np.positive, np.conjugate, np.absolute, np.fabs, np.square, np.exp, np.exp2),
    *(np.expm1, np.sin, np.cos, np.arctan, np.sinh, np.cosh, np.tanh, np.arcsinh, np.deg2rad),
    *(np.radians, np.rad2deg, np.degrees, np.sign, np.floor, np.ceil, np.trunc, np.rint),
    *if_in_numpy("fix"),
    *(np.round, np.modf, np.sinc, np.i0, np.real, np.imag, np.angle, np.copy),
    *(np.nan_to_num, np.isnan, np.isinf, np.isfinite, np.signbit, np.logical_not),
):
    sample(f, real())
for f in (np.reciprocal, np.sqrt, np.cbrt, np.log, np.log2, np.log10, np.log1p, np.frexp):
    sample(f, positive())
for f in (np.tan, np.arcsin, np.arccos, np.arctanh):
    sample(f, between(-0.9, 0.9))
for f in (
    *(np.add, np.subtract, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot),
    *(np.arctan2, np.copysign, np.logaddexp, np.logaddexp2, np.heaviside, np.nextafter, np.less),
    *(np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_xor),
):
    sample(f, real(), real())
for f in (np.divide, np.remainder, np.fmod, np.floor_divide, np.divmod):
    sample(f, real(), positive())
for f in (np.power, np.float_power):
    sample(f, positive(), real())
for f in (
    np.gcd,
    np.lcm,
    np.bitwise_and,
    np.bitwise_or,
    np.bitwise_xor,
    np.left_shift,
    np.right_shift,
):
    sample(f, integers(0, 9), integers(0, 9))
for f in (np.invert, np.bitwise_count):
    sample(f, integers(0, 9))
sample(lambda x, y: [f(x + 1j * y) for f in (np.real, np.imag, np.angle, abs)], real(), real())
sample(lambda x, y: np.nan_to_num(x + 1j * y + [np.nan, 0]), real("2"), real("2"))
sample(np.real_if_close, real(), vmap=False)
sample(np.spacing, positive(), order=0)
sample(np.arccosh, between(1.2, 4))
sample(np.ldexp, real(), integers(-2, 3))
sample(np.i0, between(-30, 30, "2"))
sample(lambda x: (x**2, x**3, x**0, 2**x, x ** np.array(2), 1 - x, 2 / (x + 3), x % 0.7), real())
sample(lambda x: np.round(x, 1), real())
sample(lambda x: np.astype(x, np.float64) + x.astype(int), real())
sample(np.where, booleans(), real(), real())
sample(lambda x: np.where(x > 0, x, 0.5), real())
sample(np.clip, real(), real(), real())
sample(
    lambda x: (x.clip(0), np.clip(x, max=1), np.clip(x, [-1], 1), np.clip(x, None, None)), real()
)
sample(lambda x, y: np.select([x > 1, y > 0], [x * y, 2.0], y), real(), real())
sample(lambda i, x, y: np.choose(i, [x, y, 1.0]), integers(0, 3), real(), real())
sample(lambda i, x: np.choose(i, x, mode="wrap"), integers(-5, 5, "n"), real("3 n"))
sample(lambda x: np.piecewise(x, [x < 0, x > 1], [np.sin, 2, np.exp]), real("n"), vmap=False)
sample(lambda x, y: np.nan_to_num(x + [np.nan, np.inf, 0], nan=y, posinf=3), real("3"), real(""))

sample(lambda x, y: np.add(x, y, dtype=np.float64), real(), real())
sample(lambda x, y: np.divide(x, y, out=np.ones_like(x), where=y > 0), real("*"), real("*"))
sample(lambda x, y: np.multiply(x, 2, y), real("n"), real("m n"))
sample(np.subtract.outer, real(), real())
for u in (np.add, np.multiply, np.maximum, np.fmin, np.logaddexp, np.subtract, np.logical_or):
    sample(u.reduce, real("m n"), shortest=1)
    sample(u.accumulate, real("m n"))
    sample(lambda x, u=u: u.reduce(x, -1, keepdims=True, initial=0.5, where=x > -1), real("m n"))
    sample(lambda x, u=u: u.reduceat(x, [0, 3, 1], axis=1), real("2 5"))
sample(lambda x: np.logaddexp.reduce(x, axis=None), real("m n"))
sample(lambda x, y: np.add.at(x, [0, 2, 0], y) or x, real("3 n"), real("n"))
sample(lambda x, y: np.multiply.at(x, ([0, 1, 0], 1), y) or x, real("2 2"), real("3"))

if find_spec("scipy"):
    from scipy import special

    for name in "erf erfc erfcx ndtr log_ndtr expit log_expit expm1".split():  # noqa: SIM905
        sample(getattr(special, name), real())
    for name in "erfinv erfcinv ndtri logit gamma gammaln digamma entr log1p".split():  # noqa: SIM905
        sample(getattr(special, name), unit())
    for f in (special.xlogy, special.xlog1py, special.betaln):
        sample(f, positive(), positive())
    sample(special.gammaln, between(-1.8, -1.2))
