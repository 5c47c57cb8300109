"""`scipy.fft`, with derivatives for the Fourier transforms and the shifts.

>>> from minigrad.scipy import fft
>>> mg.grad(lambda x: fft.rfft(x)[1].real)(np.zeros(4))
array([ 1.,  0., -1.,  0.])
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import fft as _original

from minigrad.autodiff import Array, Axis, Function, as_array
from minigrad.mirroring import mirrors
from minigrad.ops.fourier import Transform, along_axes, along_axis, fourier_op
from minigrad.scipy.refusals import names_of

__getattr__, __dir__ = names_of(_original)


def _by_scipy(x: Array, transform: Transform) -> Array:
    name, sizes, axes, norm, workers = transform
    if len(axes) == 1:
        return getattr(_original, name)(x, sizes[0], axes[0], norm, workers=workers)
    return getattr(_original, f"{name}n")(x, sizes, axes, norm, workers=workers)


_fft = fourier_op("scipy.fft", _by_scipy)


def _apply(x: Array, transform: Transform, workers: int | None, plan: object) -> Array:
    if plan is not None:
        raise NotImplementedError("A plan cannot serve the derivative too. Leave plan= out.")
    if len(set(transform.axes)) < len(transform.axes):
        raise ValueError("SciPy's transforms take each axis once. np.fft's let axes repeat.")
    if workers is not None:
        transform = transform._replace(workers=workers)
    return _fft(x, transform) if transform.axes else x


def _mirror(name: str, rule: Function) -> Function:
    rule.__name__ = rule.__qualname__ = name
    rule.__doc__ = f"""`scipy.fft.{name}`, for tensors too. It never overwrites one.

    >>> {name}(mg.Tensor(np.ones((2, 2)), requires_grad=True)).requires_grad
    True
    """
    return mirrors(getattr(_original, name))(rule)


def _mirror_1d(name: str) -> Function:
    def rule(
        x: Array,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: object = None,
    ) -> Array:
        x = as_array(x)
        return _apply(x, along_axis(name, x.shape, n, axis, norm), workers, plan)

    return _mirror(name, rule)


def _several(numbers: Axis) -> Sequence[int] | None:
    return (int(numbers),) if isinstance(numbers, (int, np.integer)) else numbers


def _mirror_nd(name: str) -> Function:
    default = (-2, -1) if name.endswith("2") else None

    def rule(
        x: Array,
        s: Axis = None,
        axes: Axis = default,
        norm: str | None = None,
        overwrite_x: bool = False,
        workers: int | None = None,
        *,
        plan: object = None,
    ) -> Array:
        x = as_array(x)
        transform = along_axes(name[:-1], x.shape, _several(s), _several(axes), norm)
        return _apply(x, transform, workers, plan)

    return _mirror(name, rule)


fft, fft2, fftn = _mirror_1d("fft"), _mirror_nd("fft2"), _mirror_nd("fftn")
ifft, ifft2, ifftn = _mirror_1d("ifft"), _mirror_nd("ifft2"), _mirror_nd("ifftn")
rfft, rfft2, rfftn = _mirror_1d("rfft"), _mirror_nd("rfft2"), _mirror_nd("rfftn")
irfft, irfft2, irfftn = _mirror_1d("irfft"), _mirror_nd("irfft2"), _mirror_nd("irfftn")
hfft, hfft2, hfftn = _mirror_1d("hfft"), _mirror_nd("hfft2"), _mirror_nd("hfftn")
ihfft, ihfft2, ihfftn = _mirror_1d("ihfft"), _mirror_nd("ihfft2"), _mirror_nd("ihfftn")


@mirrors(_original.fftshift)
def fftshift(x: Array, axes: Axis = None) -> Array:
    """Move the frequency 0 to the middle.

    >>> fftshift(mg.Tensor([0.0, 1.0, -1.0])).data
    array([-1.,  0.,  1.])
    """
    return np.fft.fftshift(as_array(x), axes)


@mirrors(_original.ifftshift)
def ifftshift(x: Array, axes: Axis = None) -> Array:
    """Undo `fftshift`.

    >>> ifftshift(mg.Tensor([-1.0, 0.0, 1.0])).data
    array([ 0.,  1., -1.])
    """
    return np.fft.ifftshift(as_array(x), axes)
