"""The Bessel functions, differentiated by their argument."""

from __future__ import annotations

import numpy as np
from scipy import special

from minigrad.autodiff import Array, Function, Tensor, UntrackableError
from minigrad.autodiff.singular.overflow import grows
from minigrad.ops.elementwise.scipy.defining import enter, refused


def _is_ordinary(x: Array) -> bool:
    """Tell whether no entry is 0 or out of range. A tensor may be replayed at one that is."""
    if isinstance(x, Tensor):
        return False
    size = np.abs(x)
    return bool(((size >= np.finfo(np.result_type(size, 1.0)).tiny) & (size < np.inf)).all())


def _recurrence(f: np.ufunc, below: int, above: int) -> Function:
    """Return the VJP for 2 f′(v) = below f(v − 1) + above f(v + 1)."""

    def vjp(g: Array, out: Array, v: Array, x: Array) -> Array:
        if _is_ordinary(out) and _is_ordinary(x):  # This form takes one call in place of two.
            return g * (v * (out / x) + above * f(v + 1.0, x))
        return g * (below * f(v - 1.0, x) + above * f(v + 1.0, x)) / 2

    return vjp


def _of_any_order(f: np.ufunc, vjp: Function, **facts: Function) -> None:
    enter(f, refused(f"the order of scipy.special.{f.__name__}"), vjp, **facts)


def _of_whole_order(f: np.ufunc, below: int, above: int) -> None:
    """SciPy truncates the order of these."""
    vjp = _recurrence(f, below, above)
    _of_any_order(f, lambda g, out, n, x: vjp(g, out, np.trunc(n), x))


def _scaled(f: np.ufunc, below: int, above: int, rate: Function) -> None:
    """Enter a function times exp(s(x)), where `rate(x)` is s′."""
    vjp = _recurrence(f, below, above)
    _of_any_order(f, lambda g, out, v, x: vjp(g, out, v, x) + g * out * rate(x))


def _real(x: Array) -> Array:
    if np.iscomplexobj(x):
        raise UntrackableError(
            "minigrad has no derivative for ive, jve and yve of complex numbers. Scale iv, jv or "
            "yv by np.exp yourself."
        )
    return x


_of_any_order(special.jv, _recurrence(special.jv, 1, -1))  # This is jn too.
_of_any_order(special.yv, _recurrence(special.yv, 1, -1))
_of_any_order(special.iv, _recurrence(special.iv, 1, 1), overflow=grows)
_of_any_order(special.kv, _recurrence(special.kv, -1, -1))
_of_whole_order(special.yn, 1, -1)
_of_whole_order(special.kn, -1, -1)
_scaled(special.jve, 1, -1, lambda x: 0 * _real(x))
_scaled(special.yve, 1, -1, lambda x: 0 * _real(x))
_scaled(special.ive, 1, 1, lambda x: -np.sign(_real(x)))
_scaled(special.kve, -1, -1, lambda x: 1)

enter(special.j0, lambda g, out, x: -g * special.j1(x))
enter(special.j1, lambda g, out, x: g * (special.j0(x) - special.jv(2.0, x)) / 2)
enter(special.y0, lambda g, out, x: -g * special.y1(x))
enter(special.y1, lambda g, out, x: g * (special.y0(x) - out / x))
enter(special.i0, lambda g, out, x: g * special.i1(x), overflow=grows)
enter(special.i1, lambda g, out, x: g * (special.i0(x) + special.iv(2.0, x)) / 2, overflow=grows)
enter(special.k0, lambda g, out, x: -g * special.k1(x))
enter(special.k1, lambda g, out, x: -g * (special.k0(x) + out / x))
enter(special.i0e, lambda g, out, x: g * (special.i1e(x) - np.sign(x) * out))
enter(
    special.i1e,
    lambda g, out, x: g * ((special.i0e(x) + special.ive(2.0, x)) / 2 - np.sign(x) * out),
)
enter(special.k0e, lambda g, out, x: g * (out - special.k1e(x)))
enter(special.k1e, lambda g, out, x: g * (out - special.k0e(x) - out / x))
