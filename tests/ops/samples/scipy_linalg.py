"""Samples of scipy.linalg and scipy.signal."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from tests.ops.samples.linalg import turned
from tests.ops.sampling import real, sample

square = real("n n").map(turned)
# Its square root stays real and its exponential small.
small = square.map(lambda a: a / 4)
bands = real("4 n").map(lambda ab: ab / 4 + [[0], [3], [0], [0]])
filled = partial(sample, shortest=1)

if find_spec("scipy"):
    from minigrad.scipy import linalg, signal

    filled(linalg.solve, square, real("n k"))
    filled(lambda a, b: linalg.solve(a, b, transposed=True), square, real("n"), complex=False)
    filled(lambda a, b: linalg.solve(a, b, lower=True, assume_a="sym"), square, real("n"))
    filled(lambda a, b: linalg.solve(a, b, assume_a="pos"), square, real("n"))
    sample(linalg.solve_triangular, square, real("n k"))
    filled(lambda a, b: linalg.solve_triangular(a, b, "T", True, True), square, real("n"))
    sample(linalg.cholesky, square)
    filled(lambda a: linalg.cho_factor(a, lower=True)[0], square)
    filled(lambda c, b: linalg.cho_solve((c, False), b), square, real("n"))
    filled(lambda ab, b: linalg.solve_banded((2, 1), ab, b), bands, real("n k"))
    filled(linalg.solve_sylvester, square, real("m m").map(turned), real("n m"))
    filled(linalg.solve_continuous_lyapunov, square, real("n n"))
    sample(linalg.expm, real("... n n").map(lambda a: a / 2))
    filled(linalg.sqrtm, small)
    sample(linalg.block_diag, real("m n"), real("k"), real(""))
    filled(linalg.inv, square)
    filled(linalg.det, square, dtypes=[np.float64])
    filled(linalg.norm, real("m n"), 1, 0)
    filled(linalg.svdvals, real("m n").map(turned))

    filled(signal.convolve, real("m"), real("n"), "same")
    filled(signal.convolve, real("m n"), real("k 2"), "full", "fft")
    filled(signal.correlate, real("m 2 2"), real("3 2 3"), "valid")
    filled(signal.convolve2d, real("m n"), real("k 2"), "same", "fill", real(""))
    filled(signal.correlate2d, real("m n"), real("k 2"), "same", "symm")
    filled(signal.convolve2d, real("m n"), real("k 2"))
    filled(signal.fftconvolve, real("m n"), real("k 1"), "same", 0)
