"""`scipy.linalg`, with derivatives for linear systems, Cholesky factors and matrix functions.

Only the entries that SciPy reads get a gradient. A tensor is never overwritten, and may be a stack
of matrices.
"""

# ruff: noqa: F401
from scipy import linalg as _original

from minigrad.scipy.linalg.equations import solve_continuous_lyapunov, solve_sylvester
from minigrad.scipy.linalg.functions import block_diag, det, expm, norm, sqrtm, svdvals
from minigrad.scipy.linalg.systems import (
    cho_factor,
    cho_solve,
    cholesky,
    inv,
    solve,
    solve_banded,
    solve_triangular,
)
from minigrad.scipy.refusals import names_of

__getattr__, __dir__ = names_of(_original)
