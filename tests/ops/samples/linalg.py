"""Samples of np.linalg."""

import numpy as np
from numpy import linalg

from minigrad.ops.registry import OPS
from tests.ops.sampling import positive, real, sample


def spread(a):
    """Keep a matrix far from singular, and its singular values and eigenvalues far apart."""
    m, n = a.shape[-2:]
    return a / 4 + np.eye(m, n) * (3 + 2 * np.arange(n))


def turned(a):
    """Spread, with no entry near a place where LAPACK would choose other signs."""
    return spread(np.abs(a) + 0.5)


square, matrix = real("... n n").map(turned), real("... m n").map(turned)

sample(linalg.inv, square)
sample(linalg.solve, square, real("... n k"))
sample(linalg.solve, square, real("n"))
sample(linalg.det, real("... n n"))
sample(linalg.slogdet, square)
for power in (-2, 0, 1, 5):
    sample(linalg.matrix_power, square.map(lambda a: a / 4), power)
sample(linalg.tensorinv, real("4 4").map(lambda a: spread(a).reshape(2, 2, 4)))
sample(linalg.tensorsolve, real("4 4").map(lambda a: spread(a).reshape(4, 2, 2)), real("4"))

sample(linalg.cholesky, square)
sample(lambda a: linalg.cholesky(a, upper=True), square)
# Its gradient is taken by halves.
sample(
    lambda a: linalg.cholesky(np.kron(np.eye(35) + 0.01, a))[::23, ::17], real("2 2").map(turned)
)
sample(
    lambda g, factor: OPS["cholesky_gradient"](g, factor, None),
    real("3 3"),
    real("3 3").map(turned),
)
for triangle in "LU":
    sample(linalg.eigh, square, triangle)
    sample(linalg.eigvalsh, square, triangle)
for mode in ("reduced", "complete", "r"):
    sample(linalg.qr, matrix, mode)
sample(linalg.svd, matrix, False)
# The phase of an extra complex column is up to LAPACK, so only its size has a derivative.
for shape in ("3 2", "2 3"):
    sample(linalg.svd, real(shape).map(turned), complex=False)
    sample(lambda a: [abs(x) ** 2 for x in linalg.svd(a)], real(shape).map(turned))
sample(lambda a: linalg.svd(a)[1:], real("5 2").map(turned))
sample(lambda a: linalg.svd(-a, hermitian=True), square)
sample(lambda a: linalg.svd(a, compute_uv=False), matrix)
sample(linalg.svdvals, matrix)

sample(linalg.pinv, matrix)
sample(lambda a: linalg.pinv(a, hermitian=True), square)
sample(lambda a: linalg.pinv(a, rtol=0.55), real("4 3").map(turned))
sample(linalg.lstsq, real("m n").map(turned), real("m k"), shortest=1)
sample(linalg.lstsq, real("4 3").map(turned), real("4"), 0.55, vmap=False)
sample(linalg.matrix_rank, matrix, shortest=1)
sample(lambda a: linalg.matrix_rank(a, rtol=0.55), real("4 3").map(turned))

sample(linalg.norm, real("m n"))
for order in (None, 0, 1, 3, 0.5, -1, np.inf, -np.inf):
    sample(linalg.norm, positive("m n").map(np.negative), order, -1, shortest=1)
for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
    sample(linalg.norm, real("2 m n").map(turned), order, (2, 1), True, shortest=1)
sample(linalg.matrix_norm, matrix)
sample(lambda x: linalg.vector_norm(x, axis=(0, 2), keepdims=True, ord=4), real("m n k"))
for order in (None, -2, 1, "fro"):
    # For a complex matrix, NumPy 2.1 gives some of these real numbers a complex type.
    sample(lambda a, p: linalg.cond(a, p).real, square, order, shortest=1)
