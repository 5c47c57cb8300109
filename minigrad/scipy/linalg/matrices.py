"""Reading matrix arguments, and running SciPy's routines on stacks of matrices."""

from __future__ import annotations

import numpy as np

from minigrad.autodiff import Array, Function, as_array, require, value_of


def floats(x: Array) -> Array:
    """Return an argument in a dtype that LAPACK has."""
    x = as_array(x)
    if x.dtype.char in "fdFD":
        return x
    return x.astype(np.result_type(x.dtype, np.float32))


def square(a: Array) -> Array:
    """Return an argument that has to be a square matrix, or a stack of them."""
    a = floats(a)
    if a.ndim < 2 and a.size == 1:
        return a.reshape(1, 1)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"Expected a square matrix, but this has shape {a.shape}.")
    return a


def checked(a: Array, check_finite: bool) -> Array:
    """Do SciPy's `check_finite`, for a value that SciPy does not compute."""
    if check_finite:
        require(np.isfinite(value_of(a)), "The array must not contain infs or NaNs.")
    return a


def for_each(function: Function, *stacks: Array) -> np.ndarray:
    """Call `function` on the matrices of stacks that broadcast. It returns one like the last.

    They are given one dtype: SciPy's Sylvester solver is wrong for a mix of real and complex.
    """
    arrays = [np.asarray(x) for x in stacks]
    dtype = np.result_type(*arrays)
    arrays = [x.astype(dtype, copy=False) for x in arrays]
    if all(x.ndim == 2 and x.size for x in arrays):
        return function(*arrays)
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in arrays])
    arrays = [np.broadcast_to(x, stack + x.shape[-2:]) for x in arrays]
    if not arrays[-1].size:
        return np.zeros(arrays[-1].shape, dtype)
    results = [function(*[x[i] for x in arrays]) for i in np.ndindex(stack)]
    return np.stack(results).reshape(arrays[-1].shape)


def nan_unless_finite(function: Function) -> Function:
    """Have a routine that refuses NaN and infinity give NaN, as a step of a gradient must."""

    def call(*arrays: np.ndarray) -> np.ndarray:
        if all(np.isfinite(x).all() for x in arrays):
            return function(*arrays)
        return np.full_like(arrays[-1], np.nan)

    return call
