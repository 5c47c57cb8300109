"""Samples of np.fft, scipy.fft and np.linalg.eig."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy import fft

from tests.ops.samples.linalg import turned
from tests.ops.sampling import real, sample

filled = partial(sample, shortest=2)
x = real("m n")

filled(fft.fft, x)
filled(fft.ifft, x, 4, 0, "ortho")
filled(fft.rfft, x, 5)
filled(fft.irfft, x)
filled(fft.hfft, x, 3, 0, "forward")
filled(fft.ihfft, x, 2)
filled(fft.fft2, x, (4, 2))
filled(fft.ifft2, x)
filled(fft.rfft2, x, (2, 4), (1, 0), "forward")
filled(fft.irfft2, x, (2, 5))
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
sample(lambda a: np.linalg.eigvals(a).real, square)  # From NumPy 2.5 on, they are always complex.
sample(np.linalg.eig, real("3 3").map(spinning))

if find_spec("scipy"):
    from minigrad.scipy import fft as scipy_fft

    filled(scipy_fft.rfft, x, 3, 0)
    filled(scipy_fft.hfft2, x)
    filled(scipy_fft.ihfftn, x, (4, 2), None, "ortho")
