"""The discrete Fourier transforms: one op, whose VJP is another transform of the same family."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from minigrad.autodiff import Array, Axis, Function, Op, Shape
from minigrad.ops.registry import define, implements

# The matrix of a transform is symmetric, so its transpose has the same sign and the same scale.
_TRANSPOSES = {
    "fft": "fft",
    "ifft": "ifft",
    "rfft": "hfft",
    "hfft": "rfft",
    "irfft": "ihfft",
    "ihfft": "irfft",
}
_FROM_REAL, _TO_REAL = ("rfft", "ihfft"), ("irfft", "hfft")
_OTHER_WAY = {None: "forward", "backward": "forward", "forward": "backward"}

_LARGE = 4096

Integers = Sequence[int] | None


class Transform(NamedTuple):
    """One call into a library.

    Attributes:
        name: That of the 1-D function. A real transform has half its spectrum on the last axis.
        sizes: The length of the signal along each axis, after padding or cropping.
        axes: All different, and counted from the end, so that a batch axis changes nothing.
        norm: As in NumPy.
        workers: As in SciPy.
    """

    name: str
    sizes: Shape
    axes: tuple[int, ...]
    norm: str | None
    workers: int | None = None


def _multiplicity(transform: Transform, dtype: np.dtype) -> np.ndarray:
    """Return how many entries of the whole spectrum each entry of the half stands for."""
    n = transform.sizes[-1]
    counts = np.ones(n // 2 + 1, np.finfo(dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape((-1,) + (1,) * (-1 - transform.axes[-1]))


def _resized(x: Array, shape: Shape) -> Array:
    """Crop, or pad with zeros, at the end of each axis."""
    if any(map(operator.gt, x.shape, shape)):
        x = x[tuple(map(slice, shape))]
    return x if x.shape == shape else np.pad(x, [(0, n - m) for n, m in zip(shape, x.shape)])


def fourier_op(name: str, forward: Function) -> Op:
    """Register `op(x, transform)` for one library."""

    def gradient(g: Array, out: Array, x: Array, transform: Transform) -> Array:
        if transform.name in _FROM_REAL:
            g = g * (1 / _multiplicity(transform, out.dtype))
        g = op(g, Transform(_TRANSPOSES[transform.name], *transform[1:]))
        if transform.name in _TO_REAL:
            g = g * _multiplicity(transform, out.dtype)
        return g if g.shape == x.shape else _resized(g, x.shape)

    op = define(name, forward, gradient, kind="linear", batch=lambda op, _, *args: op(*args))
    return op


def _size(name: str, length: int, n: int | None) -> int:
    if n is None:
        n = 2 * (length - 1) if name in _TO_REAL else length
    if n < 1:
        raise ValueError(f"A Fourier transform needs at least one point, not {n}.")
    return operator.index(n)


def along_axis(name: str, shape: Shape, n: int | None, axis: int, norm: str | None) -> Transform:
    """Read the arguments of a 1-D transform."""
    axis = normalize_axis_index(axis, len(shape)) - len(shape)
    return Transform(name, (_size(name, shape[axis], n),), (axis,), norm)


def _complex_part(name: str) -> str:
    """Return what an n-D transform does along all its axes but the last."""
    return "ifft" if name.startswith("i") else "fft"


def along_axes(name: str, shape: Shape, s: Integers, axes: Integers, norm: str | None) -> Transform:
    """Read the arguments of an n-D transform. The axes may still repeat."""
    rank = len(shape)
    if axes is None:
        axes = range(-(rank if s is None else len(s)), 0)
    axes = tuple([normalize_axis_index(axis, rank) - rank for axis in axes])
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s needs one length for each of {len(axes)} axes, but is {s}.")
    if not axes and name != _complex_part(name):
        raise ValueError("A real Fourier transform needs at least one axis.")
    names = [_complex_part(name)] * (len(axes) - 1) + [name]
    sizes = [
        _size(each, shape[axis], shape[axis] if n == -1 else n)
        for each, axis, n in zip(names, axes, [None] * len(axes) if s is None else s)
    ]
    return Transform(name, tuple(sizes), axes, norm)


def _by_numpy(x: Array, transform: Transform) -> Array:
    name, sizes, axes, norm, _ = transform
    if len(axes) == 1:
        return getattr(np.fft, name)(x, sizes[0], axes[0], norm)
    if name == "hfft":  # NumPy has no n-D form of these two.
        return np.fft.irfftn(x.conj(), sizes, axes, _OTHER_WAY.get(norm, norm))  # type: ignore[arg-type]
    if name == "ihfft":
        return np.fft.rfftn(x, sizes, axes, _OTHER_WAY.get(norm, norm)).conj()  # type: ignore[arg-type]
    if name in ("fft", "ifft") and sizes == tuple(x.shape[i] for i in axes) and x.size > _LARGE:
        # In place, and with rows that lie no power of two apart, it takes a third of the time.
        room = np.empty((*x.shape[:-1], x.shape[-1] + 4), np.result_type(x, 1j))
        return getattr(np.fft, f"{name}n")(x, sizes, axes, norm, room[..., :-4]).copy()
    return getattr(np.fft, f"{name}n")(x, sizes, axes, norm)


_fft = fourier_op("fft", _by_numpy)


def _axis_by_axis(x: Array, transform: Transform) -> Array:
    """Do a transform whose axes repeat, in the order in which NumPy does it."""
    name, sizes, axes, norm, _ = transform
    steps = [Transform(_complex_part(name), (n,), (axis,), norm) for n, axis in zip(sizes, axes)]
    steps[-1] = steps[-1]._replace(name=name)
    for step in steps if name in _TO_REAL else reversed(steps):
        x = _fft(x, step)
    return x


def _rule_1d(name: str) -> Function:
    def rule(a: Array, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return _fft(a, along_axis(name, a.shape, n, axis, norm))

    return rule


def _rule_nd(name: str, default: Integers) -> Function:
    def rule(
        a: Array, s: Integers = None, axes: Integers = default, norm: str | None = None
    ) -> Array:
        transform = along_axes(name, a.shape, s, axes, norm)
        if len(set(transform.axes)) < len(transform.axes):
            return _axis_by_axis(a, transform)
        return _fft(a, transform) if transform.axes else a

    return rule


for _name in _TRANSPOSES:
    implements(getattr(np.fft, _name))(_rule_1d(_name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, f"{_name}2"), view=True)(_rule_nd(_name, (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"), view=True)(_rule_nd(_name, None))


def _shifted(x: Array, axes: Axis, sign: int) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: Array, axes: Axis = None) -> Array:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Array, axes: Axis = None) -> Array:
    return _shifted(x, axes, -1)
