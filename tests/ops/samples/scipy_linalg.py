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

    filled(lambda a, b: linalg.solve(a, b, transposed=True), square, real("n k"))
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

    def joined(x, y):
        """Make a complex matrix that is positive definite, whichever triangle is read."""
        return x + 0.25j * y

    pair = square, real("n n")
    filled(lambda x, y: linalg.solve(joined(x, y), y, assume_a="her"), *pair)
    filled(lambda x, y: linalg.solve(joined(x, y), y, assume_a="sym"), *pair)
    filled(lambda x, y: linalg.solve_triangular(joined(x, y), y, "C"), *pair)
    filled(lambda x, y: linalg.cho_solve(linalg.cho_factor(joined(x, y)), y), *pair)
    filled(lambda ab, b: linalg.solve_banded((2, 1), ab * (1 + 1j), b + 2j), bands, real("n"))
    filled(lambda x, y: linalg.solve_continuous_lyapunov(joined(x, y), y + 1j), *pair)
    filled(lambda x, y: linalg.expm(joined(x, y) / 4), *pair)
    filled(lambda x, y: linalg.sqrtm(joined(x, y)), *pair)
    filled(lambda x, y: signal.correlate(x + 1j, y * (1 + 2j), "same"), real("m"), real("n"))
    filled(lambda x, y: signal.correlate2d(x + 1j, y * 2j, "valid"), real("m 2"), real("3 3"))
    filled(lambda x, y: signal.fftconvolve(x, y * (1 + 2j)), real("m n"), real("k 2"))
