"""Functions of a matrix. No derivative uses eigenvectors, so eigenvalues may repeat."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import linalg

from minigrad.autodiff import Array, Axis, Op, as_array, value_of
from minigrad.autodiff.transforms.batching import elementwise_batch
from minigrad.mirroring import mirrors
from minigrad.ops.linalg.eigen import real_or_complex, with_traced_dtype
from minigrad.ops.registry import define, stacked_batch
from minigrad.ops.shapes.indexing import scatter_op
from minigrad.scipy.linalg.equations import sylvester_op
from minigrad.scipy.linalg.matrices import checked, floats, for_each, nan_unless_finite, square


@nan_unless_finite
def _expm_along(a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return the derivative of the exponential at `a`, in the direction of `step`."""
    return linalg.expm_frechet(a, step, compute_expm=False).astype(a.dtype, copy=False)


def _upper_blocks(diagonal: Array, corner: Array) -> Array:
    diagonal, corner = np.broadcast_arrays(diagonal, corner)
    zeros = np.zeros(corner.shape, corner.dtype)
    rows = [np.concatenate(row, -1) for row in ([diagonal, corner], [zeros, diagonal])]
    return np.concatenate(rows, -2)


def _second_derivative(g: Array, out: Array, a: Array, step: Array) -> Array:
    # The first derivative is the corner of exp [[a, step], [0, a]]. A long step would cost digits.
    n, unit = a.shape[-1], abs(value_of(step)).max((-2, -1), keepdims=True, initial=1)
    blocks = _upper_blocks(a, step / unit)
    whole = _expm_along_op(blocks.mT, _upper_blocks(np.zeros((), g.dtype), g))
    return (whole[..., :n, :n] + whole[..., n:, n:]) * unit


_expm_along_op: Op = define(
    "scipy.expm_frechet",
    partial(for_each, _expm_along),
    _second_derivative,
    lambda g, out, a, step: _expm_along_op(a.mT, g),
    batch=elementwise_batch,
)
_expm = define(
    "scipy.expm", linalg.expm, lambda g, out, a: _expm_along_op(a.mT, g), batch=stacked_batch
)
# From x x = a follows x dx + dx x = da.
_sqrtm = real_or_complex(
    "scipy.sqrtm",
    partial(for_each, linalg.sqrtm),
    lambda g, out, a, dtype: sylvester_op(out.mT, out.mT, g, False),
)


@mirrors(linalg.expm)
def expm(A: Array) -> Array:
    """Return the matrix exponential.

    >>> mg.grad(lambda a: expm(a)[0, 1])(np.zeros((2, 2)))
    array([[0., 1.],
           [0., 0.]])
    """
    return _expm(square(A))


@mirrors(linalg.sqrtm)
def sqrtm(A: Array, disp: bool = True, blocksize: int | None = None) -> Array:
    """Return the principal square root, which is complex if an eigenvalue is negative.

    >>> mg.grad(lambda a: sqrtm(a)[0, 1])(np.eye(2))
    array([[0. , 0.5],
           [0. , 0. ]])
    """
    if not disp or blocksize is not None:
        raise TypeError(
            "On a tensor, sqrtm lacks SciPy's deprecated disp and blocksize. Omit them."
        )
    return with_traced_dtype(_sqrtm, square(A))


@mirrors(linalg.block_diag)
def block_diag(*arrs: Array) -> Array:
    """Lay matrices along a diagonal. A vector counts as a row.

    >>> block_diag(mg.Tensor([1.0, 2.0]), 3).data
    array([[1., 2., 0.],
           [0., 0., 3.]])
    """
    given = [x if x.ndim > 1 else x.reshape(1, x.size) for x in map(as_array, arrs)]
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in given])
    dtype = np.result_type(*[x.dtype for x in given])
    blocks, places, row, column = [], [], 0, 0
    for x in given:
        m, n = x.shape[-2:]
        x = x if x.shape[:-2] == stack else np.broadcast_to(x, (*stack, m, n))
        blocks.append(x.astype(dtype, copy=False))
        places.append((*map(slice, stack), slice(row, row + m), slice(column, column + n)))
        row, column = row + m, column + n
    return scatter_op(*blocks, ((*stack, row, column), tuple(places)))


@mirrors(linalg.det)
def det(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """Return the determinant, in double precision as SciPy does.

    >>> mg.grad(det)(np.diag([1.0, 2.0]))
    array([[2., 0.],
           [0., 1.]])
    """
    a = checked(square(a), check_finite)
    return np.linalg.det(a.astype(np.result_type(a.dtype, np.float64), copy=False))


@mirrors(linalg.norm)
def norm(
    a: Array,
    ord: float | str | None = None,
    axis: Axis = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Array:
    """Return the norm of a vector or a matrix, as `np.linalg.norm` does.

    >>> mg.grad(norm)(np.array([3.0, 4.0]))
    array([0.6, 0.8])
    """
    return np.linalg.norm(checked(as_array(a), check_finite), ord, axis, keepdims)  # type: ignore[arg-type]


@mirrors(linalg.svdvals)
def svdvals(a: Array, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """Return the singular values, largest first.

    >>> svdvals(mg.Tensor([[3.0, 4.0]])).data
    array([5.])
    """
    return np.linalg.svdvals(checked(floats(a), check_finite))
