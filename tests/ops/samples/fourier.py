"""Samples of np.fft, scipy.fft and np.linalg.eig."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy import fft

from tests.ops.samples.linalg import turned
from tests.ops.sampling import real, sample

filled = partial(sample, shortest=2)
x, both = real("m n"), (real("m n"), real("m n"))

filled(fft.fft, x)
filled(lambda x, y: fft.ifft(x + 1j * y, 4, 0, "ortho"), *both)
filled(fft.rfft, x, 5)
filled(lambda x, y: fft.irfft(x + 1j * y), *both)
filled(lambda x, y: fft.hfft(x + 1j * y, 3, 0, "forward"), *both)
filled(fft.ihfft, x, 2)
filled(lambda x, y: fft.fft2(x + 1j * y, (4, 2)), *both)
filled(fft.ifft2, x)
filled(fft.rfft2, x, (2, 4), (1, 0), "forward")
filled(lambda x, y: fft.irfft2(x + 1j * y, (2, 5)), *both)
filled(fft.fftn, x, (2, 4), (0, 0))
filled(fft.ifftn, x, (-1,), (0,))
filled(fft.rfftn, x)
filled(fft.irfftn, x, None, None, "ortho")
sample(fft.fftshift, real("m n"))
sample(fft.ifftshift, real("m n"), 0)


def spinning(a):
    """Give a matrix one real eigenvalue and a complex pair."""
    return a / 8 + [[1, -4, 0], [1, 1, 0], [1, 0, 5]]


square = real("... n n").map(turned)
sample(np.linalg.eig, square)
sample(np.linalg.eigvals, square)
sample(np.linalg.eig, real("3 3").map(spinning))
sample(lambda x, y: np.linalg.eig(x + 0.25j * y), real("n n").map(turned), real("n n"))

if find_spec("scipy"):
    from minigrad.scipy import fft as scipy_fft

    filled(scipy_fft.rfft, x, 3, 0)
    filled(lambda x, y: scipy_fft.hfft2(x + 1j * y), *both)
    filled(scipy_fft.ihfftn, x, (4, 2), None, "ortho")
