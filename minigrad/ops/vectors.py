"""Several arrays as one real vector, which is what optimizers, solvers and the checker work on.

A complex entry becomes two numbers in a row: its real part, then its imaginary part.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from minigrad.autodiff import Array, Tree, as_array, is_complex, trees
from minigrad.ops.elementwise.parts import complex_op


def ravel_tree(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """Return all the numbers of nested arrays as one float64 vector, and a function that undoes it.

    That is the form that `scipy.optimize.minimize` takes. Both directions are differentiable.
    Each array comes back with its shape and its float type. Integers come back as float64.

    >>> vector, unravel = mg.ravel_tree({"w": np.array([[1.0, 2.0]]), "b": 3.0})
    >>> vector
    array([1., 2., 3.])
    >>> unravel(10 * vector)
    {'w': array([[10., 20.]]), 'b': np.float64(30.0)}
    """
    leaves, structure = trees.flatten(tree)
    arrays = [x if x.dtype.kind in "fc" else x.astype(np.float64) for x in map(as_array, leaves)]
    layout = Layout(arrays)

    def unravel(vector: Array) -> Tree:
        vector = as_array(vector)
        if vector.shape != (layout.size,) or is_complex(vector):
            raise ValueError(
                f"unravel takes a vector of {layout.size} real numbers, like the one from "
                f"ravel_tree, but got {vector.dtype} of shape {vector.shape}."
            )
        return trees.unflatten(structure, layout.unpack(vector.copy()))

    return joined(arrays), unravel


def joined(arrays: Iterable[Array]) -> Array:
    """Lay arrays or tensors end to end, in a new vector of float64."""
    return np.concatenate([*map(to_pairs, arrays)] or [[]], axis=None, dtype=np.float64)


class Layout:
    """Where each of some arrays lies in their `joined` vector.

    Attributes:
        spans: A slice of the vector for each array.
        size: The vector's length.
    """

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._examples = [np.broadcast_to(x.dtype.type(0), x.shape) for x in arrays]  # No data.
        ends = list(accumulate(map(real_size, arrays), initial=0))
        self.spans, self.size = [slice(*pair) for pair in pairwise(ends)], ends[-1]

    def split(self, vector: Array) -> list[Array]:
        """Cut a vector into arrays of these shapes. They keep the vector's precision."""
        parts = [vector] if len(self.spans) == 1 else [vector[span] for span in self.spans]
        return list(map(from_pairs, parts, self._examples))

    def unpack(self, vector: Array) -> list[Array]:
        """Undo `joined`: cut a vector into arrays of these shapes and types."""
        pairs = zip(self.split(vector), self._examples)
        arrays = (x if x.dtype == like.dtype else x.astype(like.dtype) for x, like in pairs)
        return [x if x.ndim else x[()] for x in arrays]


def to_pairs(z: Array) -> Array:
    """Set the real and the imaginary parts along a new last axis. What is real stays as it is."""
    return np.stack([z.real, z.imag], axis=-1) if is_complex(z) else z


def from_pairs(x: Array, like: Array) -> Array:
    """Undo `to_pairs(like)` for other numbers `x`, which may be flat."""
    if not is_complex(like):
        return x if x.shape == like.shape else x.reshape(like.shape)
    x = x.reshape(*like.shape, 2)
    return complex_op(x[..., 0], x[..., 1])


def real_size(z: Array) -> int:
    """Count the real numbers in an array."""
    return 2 * z.size if is_complex(z) else z.size
