"""`scipy.signal`, with derivatives for convolution and correlation.

All of them are one op, which gives a window of the full convolution. So are its gradients.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal as _original

from minigrad.autodiff import Array, Axis, Op, Shape, Tensor, as_array, conj
from minigrad.autodiff.transforms.batching import elementwise_batch
from minigrad.mirroring import mirrors
from minigrad.ops.registry import define
from minigrad.scipy.refusals import names_of

__getattr__, __dir__ = names_of(_original)

# For each convolved axis, counted from the end: (axis, start, length). The others broadcast.
# It may reach past the full convolution, where there are zeros.
Window = tuple[tuple[int, int, int], ...]

_PADDING = {
    **dict.fromkeys(["fill", "pad"], "constant"),
    **dict.fromkeys(["wrap", "circular"], "wrap"),
    **dict.fromkeys(["symm", "symmetric"], "symmetric"),
}
_FEW_PRODUCTS = 20_000  # These take less time than SciPy needs to choose a method.


def _under_kernel(a: np.ndarray, kernel: Shape, window: Window) -> np.ndarray:
    """Crop `a` and pad it with zeros, so that its "valid" convolution is the window."""
    shape, source, target = list(a.shape), [slice(None)] * a.ndim, [slice(None)] * a.ndim
    for axis, start, length in window:
        first, stop = start - kernel[axis] + 1, start + length
        low, high = max(first, 0), min(stop, a.shape[axis])
        shape[axis] = stop - first
        source[axis], target[axis] = slice(low, high), slice(low - first, high - first)
    part = a[tuple(source)]
    if part.shape == tuple(shape):
        return part
    padded = np.zeros(shape, a.dtype)
    padded[tuple(target)] = part
    return padded


def _sliding_sums(a: np.ndarray, kernel: np.ndarray, axes: list[int]) -> np.ndarray:
    """Do a "valid" convolution along some axes. SciPy's direct method cannot broadcast."""
    rank = max(a.ndim, kernel.ndim)
    taps = [rank + i for i in range(len(axes))]
    places, of_kernel = list(range(rank)), list(range(rank - kernel.ndim, rank))
    for axis, tap in zip(axes, taps):
        of_kernel[axis] = tap
    windows = sliding_window_view(a, [kernel.shape[axis] for axis in axes], axes)  # type: ignore[call-overload]
    operands = windows, places[-a.ndim :] + taps, np.flip(kernel, tuple(axes)), of_kernel
    return np.einsum(*operands, places)  # type: ignore[arg-type]


def _convolve(a: Array, b: Array, window: Window, method: str) -> np.ndarray:
    a, b = np.asarray(a), np.asarray(b)
    axes = [axis for axis, _, _ in window]
    if method == "fft":
        a, b = np.array(a, copy=None, ndmin=b.ndim), np.array(b, copy=None, ndmin=a.ndim)
        full = _original.fftconvolve(a, b, "full", axes)
        return np.ascontiguousarray(_under_kernel(full, (1,) * a.ndim, window))
    broadcasts = max(a.ndim, b.ndim) > len(axes)
    is_full = window == _window(a.shape, b.shape, "full", axes)
    if a.size < b.size:
        a, b = b, a
    if broadcasts or not is_full:
        a = _under_kernel(a, b.shape, window)
    if broadcasts:
        return _sliding_sums(a, b, axes)
    if a.ndim == 1:
        return np.convolve(a, b, "full" if is_full else "valid")
    if a.ndim == 2:
        return _original.convolve2d(a, b, "full" if is_full else "valid")
    return _original.convolve(a, b, "full" if is_full else "valid", "direct")


def _gradient(g: Array, x: Array, other: Array, window: Window, method: str) -> Array:
    flip = [slice(None)] * other.ndim
    for axis, _, _ in window:
        flip[axis] = slice(None, None, -1)
    back = tuple([(i, other.shape[i] - 1 - start, x.shape[i]) for i, start, _ in window])
    return _convolve_op(g, other[tuple(flip)], back, method)


_convolve_op: Op = define(
    "scipy.convolve",
    _convolve,
    lambda g, out, a, b, window, method: _gradient(g, a, b, window, method),
    lambda g, out, a, b, window, method: _gradient(g, b, a, window, method),
    kind="bilinear",
    batch=elementwise_batch,
)


def _signals(in1: Array, in2: Array) -> tuple[Array, Array]:
    a, b = as_array(in1), as_array(in2)
    if a.ndim != b.ndim:
        raise ValueError(f"in1 and in2 need as many axes, but have shapes {a.shape} and {b.shape}.")
    if not (a.size and b.size):
        raise ValueError(f"in1 and in2 must not be empty, but have shapes {a.shape} and {b.shape}.")
    if a.dtype == b.dtype:
        return a, b
    dtype = np.result_type(a.dtype, b.dtype)
    return a.astype(dtype, copy=False), b.astype(dtype, copy=False)


def _window(a: Shape, b: Shape, mode: str, axes: Sequence[int]) -> Window:
    if mode == "full":
        return tuple([(i, 0, a[i] + b[i] - 1) for i in axes])
    if mode == "same":
        return tuple([(i, (b[i] - 1) // 2, a[i]) for i in axes])
    if mode != "valid":
        raise ValueError(f"mode is 'full', 'same' or 'valid', not {mode!r}.")
    if any(a[i] < b[i] for i in axes) and any(a[i] > b[i] for i in axes):
        raise ValueError(f"With mode='valid' one shape must fit in the other, unlike {a} and {b}.")
    return tuple([(i, min(a[i], b[i]) - 1, abs(a[i] - b[i]) + 1) for i in axes])


def _reversed_conjugate(x: Array) -> Array:
    return conj(x[(slice(None, None, -1),) * x.ndim])


def _convolve_nd(a: Array, b: Array, mode: str, method: str) -> Array:
    window = _window(a.shape, b.shape, mode, range(-a.ndim, 0))
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method is 'auto', 'direct' or 'fft', not {method!r}.")
    if a.dtype.kind not in "fc" or (method == "auto" and a.size * b.size < _FEW_PRODUCTS):
        method = "direct"  # Integers stay exact.
    elif method == "auto":
        blanks = [np.broadcast_to(a.dtype.type(0), x.shape) for x in (a, b)]
        method = _original.choose_conv_method(*blanks, mode)
    return _convolve_op(a, b, window, method) if window else a * b


@mirrors(_original.convolve)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """Convolve two arrays along all their axes.

    >>> mg.grad(lambda k: convolve([1.0, 2.0, 4.0], k, "valid").sum())(np.ones(2))
    array([6., 3.])
    """
    return _convolve_nd(*_signals(in1, in2), mode, method)


@mirrors(_original.correlate)
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """Cross-correlate two arrays along all their axes. `in2` is conjugated.

    >>> mg.grad(lambda k: correlate([1.0, 2.0, 4.0], k, "valid").sum())(np.ones(2))
    array([3., 6.])
    """
    a, b = _signals(in1, in2)
    return _convolve_nd(a, _reversed_conjugate(b), mode, method)


@mirrors(_original.fftconvolve)
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Axis = None) -> Array:
    """Convolve by the FFT along `axes`, and broadcast along the others.

    >>> fftconvolve(mg.Tensor(np.ones((5, 3))), np.ones((1, 2)), axes=1).shape
    (5, 4)
    """
    a, b = _signals(in1, in2)
    chosen = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if a.ndim and not chosen:
        raise ValueError("axes must not be empty. Leave it out to convolve along all of them.")
    long = [i - a.ndim for i in chosen if a.shape[i] > 1 and b.shape[i] > 1]
    window = _window(a.shape, b.shape, mode, long)
    for i, (n, m) in enumerate(zip(a.shape, b.shape)):
        if i not in chosen and n != m and 1 not in (n, m):
            raise ValueError(f"Shapes {a.shape} and {b.shape} do not broadcast along axis {i}.")
        if mode == "same" and n == 1 < m:
            b = b[(slice(None),) * i + (slice((m - 1) // 2, (m + 1) // 2),)]
    return _convolve_op(a, b, window, "fft") if window else a * b


def _images(in1: Array, in2: Array) -> tuple[Array, Array]:
    a, b = _signals(in1, in2)
    if a.ndim != 2:
        raise ValueError(f"in1 and in2 must be matrices, not of shapes {a.shape} and {b.shape}.")
    return a, b


def _convolve_2d(a: Array, b: Array, window: Window, boundary: str, fillvalue: Array) -> Array:
    if boundary not in _PADDING:
        raise ValueError(f"boundary is 'fill', 'wrap' or 'symm', not {boundary!r}.")
    padding, options = _PADDING[boundary], {}
    if padding == "constant":
        fill = as_array(fillvalue)
        if fill.size != 1 or (fill.dtype.kind == "c" and a.dtype.kind != "c"):
            raise ValueError(f"fillvalue must be one number that fits {a.dtype}.")
        if not isinstance(fill, Tensor) and fill == 0:
            return _convolve_op(a, b, window, "direct")
        options = {"constant_values": fill.reshape(())}
    widths = [(b.shape[i] - 1 - start, start + length - a.shape[i]) for i, start, length in window]
    window = tuple([(i, b.shape[i] - 1, length) for i, _, length in window])
    return _convolve_op(np.pad(a, widths, padding, **options), b, window, "direct")  # type: ignore[call-overload]


@mirrors(_original.convolve2d)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    """Convolve two matrices, with `in1` continued past its edges. `fillvalue` may be a tensor.

    >>> mg.grad(lambda x: convolve2d(x, np.ones((3, 3)), "same", "wrap").sum())(np.eye(2))
    array([[9., 9.],
           [9., 9.]])
    """
    a, b = _images(in1, in2)
    if mode == "valid" and a.size < b.size:
        a, b = b, a
    return _convolve_2d(a, b, _window(a.shape, b.shape, mode, (-2, -1)), boundary, fillvalue)


@mirrors(_original.correlate2d)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Array = 0
) -> Array:
    """Cross-correlate two matrices, with the options of `convolve2d`.

    >>> correlate2d(mg.Tensor([[1.0, 2.0, 4.0]]), [[1.0, -1.0]], "valid").data
    array([[-1., -2.]])
    """
    a, b = _images(in1, in2)
    if mode == "valid" and a.size < b.size:  # SciPy swaps them, and so conjugates `in1`.
        return correlate2d(b, a, mode, boundary, fillvalue)[::-1, ::-1]
    window = _window(a.shape, b.shape, mode, (-2, -1))
    if mode == "same":  # Unlike `correlate`, this rounds the middle of an even kernel up.
        window = tuple([(i, b.shape[i] // 2, length) for i, _, length in window])
    return _convolve_2d(a, _reversed_conjugate(b), window, boundary, fillvalue)
