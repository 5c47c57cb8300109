"""`SparseTensor`: a sparse matrix whose stored values are a tensor."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from scipy import sparse

from minigrad.autodiff import Array, DType, IndexLike, Shape, Tensor, as_array, concrete, trees
from minigrad.engine.tensor import Operand
from minigrad.ops.shapes.indexing import scatter_op
from minigrad.scipy.sparse.rules import STORED, Matrix, Pattern, product_op


def _added_up(values: Array, shape: Shape, *index: np.ndarray) -> Array:
    return scatter_op(values, (shape, (index,)))


def plain_indices(indices: IndexLike) -> IndexLike:
    """Replace the tensors among some indices by their values."""
    return trees.tree_map(lambda x: concrete(x, "Using it as a sparse index"), indices)


def _dense(x: Operand) -> Array:
    """Python's numbers stay as they are, so that they do not widen float32."""
    return x if type(x) in (int, float, complex, bool) else as_array(x)


class SparseTensor:
    """What `csr_array` and its like give for values that are a tensor. It acts as SciPy's do.

    Attributes:
        format: "csr", "csc", "coo" or "dia".
        is_matrix: It stands for a `_matrix` class, so `*` is the matrix product.

    >>> from minigrad.scipy import sparse
    >>> A = sparse.coo_array((mg.Tensor([1.0, 2.0, 3.0]), ([0, 0, 1], [0, 0, 1])))
    >>> (A + A.T).diagonal()
    Tensor([6., 6.])
    """

    __array_ufunc__ = None  # So ndarrays and tensors leave their operators to this class.
    ndim = 2

    def __init__(self, values: Array, pattern: Pattern, format: str, is_matrix: bool) -> None:
        self.values, self.pattern, self.format, self.is_matrix = values, pattern, format, is_matrix

    @classmethod
    def of(cls, matrix: Matrix) -> SparseTensor:
        """Return one of SciPy's matrices, or a dense one, in this form."""
        if isinstance(matrix, cls):
            return matrix
        if not sparse.issparse(matrix):
            dense = as_array(matrix)
            if isinstance(dense, Tensor):  # A zero has a gradient too, so every entry is stored.
                pattern = Pattern(sparse.coo_array(np.ones(dense.shape, bool)))
                return cls(dense.flatten(), pattern, "coo", False)
            matrix = sparse.coo_array(dense)
        stored = matrix if matrix.format in STORED else matrix.tocsr()
        return cls(stored.data, Pattern.of(stored), stored.format, sparse.isspmatrix(matrix))

    @property
    def data(self) -> Array:
        """The stored values."""
        if self.format not in STORED:
            raise AttributeError("With tensors, the DIA format has no .data. Use .tocsr().data.")
        return self.values

    @data.setter
    def data(self, values: Array) -> None:
        if (values := as_array(values)).shape != self.data.shape:
            raise ValueError(f"This matrix stores {self.nnz} values, not the shape {values.shape}.")
        self.values = values

    shape = property(lambda self: self.pattern.shape)
    dtype = property(lambda self: self.values.dtype)
    nnz = size = property(lambda self: self.values.size)
    T = property(lambda self: self.transpose())

    def __getattr__(self, name: str) -> Array:
        if name in ("indices", "indptr", "row", "col"):
            index = getattr(self.pattern.template, name).view()
            index.flags.writeable = False
            return index
        if name == "coords":
            return self.row, self.col
        raise AttributeError(
            f"A sparse matrix that holds a tensor has no {name}. Compute new values from .data, "
            "and build a matrix from those."
        )

    def __repr__(self) -> str:
        return f"<{self.format} SparseTensor of shape {self.shape} with {self.nnz} stored values>"

    def _with(self, values: Array) -> SparseTensor:
        return SparseTensor(values, self.pattern, self.format, self.is_matrix)

    def _at(self, values: Array, rows: np.ndarray, columns: np.ndarray, shape: Shape) -> Matrix:
        pattern = Pattern(sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape))
        return SparseTensor(values, pattern, "coo", self.is_matrix)

    def _compressed(self, format: str) -> SparseTensor:
        """Return this matrix as "csr" or "csc", sorted and with its duplicates added up."""
        order = slice(None, None, 1 if format == "csr" else -1)
        (major, minor), (count, length) = self.pattern.coords[order], self.shape[order]
        keys, places = np.unique(major * length + minor, return_inverse=True)
        layout = keys % max(length, 1), np.searchsorted(keys, np.arange(count + 1) * length)
        template = getattr(sparse, f"{format}_array")(
            (np.ones(len(keys), bool), *layout), self.shape
        )
        values = _added_up(self.values, keys.shape, places)
        return SparseTensor(values, Pattern(template), format, self.is_matrix)

    def asformat(self, format: str | None, copy: bool = False) -> SparseTensor:
        """Convert to "csr", "csc" or "coo"."""
        if format in (None, self.format):
            return self.copy() if copy else self
        if format == "coo":
            return self._at(self.values.copy(), *self.pattern.coords, self.shape)
        if format not in STORED:
            raise ValueError(f"With tensors, the format must be one of {STORED}, not {format!r}.")
        return self._compressed(format)

    def tocsr(self, copy: bool = False) -> SparseTensor:
        """Convert to compressed rows."""
        return self.asformat("csr", copy)

    def tocsc(self, copy: bool = False) -> SparseTensor:
        """Convert to compressed columns."""
        return self.asformat("csc", copy)

    def tocoo(self, copy: bool = False) -> SparseTensor:
        """Convert to a list of entries."""
        return self.asformat("coo", copy)

    def toarray(self) -> Array:
        """Return the dense tensor."""
        return _added_up(self.values, self.shape, *self.pattern.coords)

    todense = toarray

    def copy(self) -> SparseTensor:
        """Return a matrix with its own values."""
        return self._with(self.values.copy())

    def astype(self, dtype: DType) -> SparseTensor:
        """Return a matrix with values of another type."""
        return self._with(self.values.astype(dtype))

    def conj(self) -> SparseTensor:
        """Return the complex conjugate."""
        return self._with(self.values.conj().copy())

    def detach(self) -> Matrix:
        """Return SciPy's own matrix with these values, through which no gradient flows."""
        matrix = self.pattern.filled(concrete(self.values, "Making a plain sparse matrix"))
        kind = "matrix" if self.is_matrix else "array"
        return getattr(sparse, f"{self.format}_{kind}")(matrix.copy())

    def transpose(self) -> SparseTensor:
        """Swap rows and columns."""
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        return SparseTensor(self.values, self.pattern.T, format, self.is_matrix)

    def sum_duplicates(self) -> None:
        """Store each entry once."""
        if self.format in STORED:
            whole = self._compressed("csc" if self.format == "csc" else "csr").asformat(self.format)
            self.values, self.pattern = whole.values, whole.pattern

    def sum(self, axis: int | None = None) -> Array:
        """Add up all entries, or those along an axis."""
        if axis is None:
            return self.values.sum()
        kept = 1 - np.lib.array_utils.normalize_axis_index(axis, 2)
        sums = _added_up(self.values, (self.shape[kept],), self.pattern.coords[kept])
        return np.expand_dims(sums, axis) if self.is_matrix else sums

    def mean(self, axis: int | None = None) -> Array:
        """Average all entries, or those along an axis."""
        return self.sum(axis) / (
            self.shape[0] * self.shape[1] if axis is None else self.shape[axis]
        )

    def diagonal(self, k: int = 0) -> Array:
        """Return the entries `A[i, i + k]`."""
        rows, columns = self.pattern.coords
        length = max(0, min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)))
        (on,) = np.nonzero(columns - rows == k)
        return _added_up(self.values[on], (length,), np.minimum(rows, columns)[on])

    def trace(self, offset: int = 0) -> Array:
        """Add up a diagonal."""
        return self.diagonal(offset).sum()

    def __getitem__(self, index: IndexLike) -> Matrix:
        index = plain_indices(index)
        whole = self._compressed("csc" if self.format == "csc" else "csr")
        return rearranged(lambda numbered: numbered[0][index], [whole])

    def __setitem__(self, index: IndexLike, value: Operand) -> NoReturn:
        raise TypeError(
            "A sparse matrix that holds a tensor cannot be assigned into. For boundary conditions, "
            "solve with A[free][:, free], or write D @ A @ D + (I - D) with D = diags(is_free)."
        )

    def __neg__(self) -> SparseTensor:
        return self._with(-self.values)

    def __abs__(self) -> SparseTensor:
        (whole := self.copy()).sum_duplicates()
        return whole._with(abs(whole.values))

    def power(self, n: float) -> SparseTensor:
        """Raise each entry to a positive power."""
        if not n > 0:
            raise ValueError(f"The power {n} would change the zeros too. Use .toarray().")
        (whole := self.copy()).sum_duplicates()
        return whole._with(whole.values**n)

    def __add__(self, other: Operand) -> Matrix:
        if not issparse(other):
            if np.ndim(other := _dense(other)):
                return self.toarray() + other
            if isinstance(other, Tensor) or other != 0:
                raise NotImplementedError("Adding a number would fill the matrix. Use .toarray().")
            return self.copy()
        other = self._of_my_shape(other)
        rows, columns = map(np.concatenate, zip(self.pattern.coords, other.pattern.coords))
        both = self._at(np.concatenate([self.values, other.values]), rows, columns, self.shape)
        return both.asformat("csc" if self.format == "csc" else "csr")

    def __radd__(self, other: Operand) -> Matrix:
        return SparseTensor.of(other) + self if issparse(other) else self + other

    def __sub__(self, other: Operand) -> Matrix:
        return self + -(other if issparse(other) else _dense(other))

    def __rsub__(self, other: Operand) -> Matrix:
        return (-self).__radd__(other)

    def _of_my_shape(self, other: Matrix) -> SparseTensor:
        if other.shape != self.shape:
            raise ValueError(f"The sparse shapes {self.shape} and {other.shape} have to agree.")
        return SparseTensor.of(other)

    def _entries_of(self, dense: Operand) -> Array:
        """Return what a number or an array, broadcast to this shape, has at the stored places."""
        if not np.ndim(dense := _dense(dense)):
            return dense
        if np.broadcast_shapes(dense.shape, self.shape) != self.shape:
            raise ValueError(f"The shape {dense.shape} must broadcast to the sparse {self.shape}.")
        index = [
            at if n > 1 else 0 for at, n in zip(self.pattern.coords[-dense.ndim :], dense.shape)
        ]
        return dense[tuple(index)]

    def multiply(self, other: Operand) -> SparseTensor:
        """Multiply entry by entry."""
        if not issparse(other):
            return self._with(self.values * self._entries_of(other))
        a, b = self._compressed("csr"), self._of_my_shape(other)._compressed("csr")
        keys = [np.ravel_multi_index(x.pattern.coords, self.shape) for x in (a, b)]
        shared, i, j = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
        rows, columns = np.unravel_index(shared, self.shape)
        return self._at(a.values[i] * b.values[j], rows, columns, self.shape).tocsr()

    def __mul__(self, other: Operand) -> Matrix:
        return self @ other if self.is_matrix and np.ndim(other) else self.multiply(other)

    def __rmul__(self, other: Operand) -> Matrix:
        if issparse(other):
            return SparseTensor.of(other) * self
        return (
            self.__rmatmul__(other) if self.is_matrix and np.ndim(other) else self.multiply(other)
        )

    def __truediv__(self, other: Operand) -> SparseTensor:
        return self._with(self.values / self._entries_of(other))

    def __matmul__(self, other: Operand) -> Matrix:
        other = SparseTensor.of(other) if issparse(other) else as_array(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ValueError(
                f"A sparse matrix of shape {self.shape} multiplies a vector or a matrix with "
                f"{self.shape[1]} rows, not the shape {other.shape}. For a number, use *."
            )
        if isinstance(other, SparseTensor):
            return self._times_sparse(other.tocsr())
        return product_op(self.values, other, self.pattern)

    def __rmatmul__(self, other: Operand) -> Matrix:
        return SparseTensor.of(other) @ self if issparse(other) else (self.T @ as_array(other).T).T

    def dot(self, other: Operand) -> Matrix:
        """Return `self @ other`, or the product with a number."""
        return self @ other if np.ndim(other) else self * other

    def _times_sparse(self, other: SparseTensor) -> SparseTensor:
        """Pair each entry (i, k) with all those in row k of `other`, and add up the products."""
        (rows, inner), starts = self.pattern.coords, other.indptr.astype(np.intp)
        counts = starts[inner + 1] - starts[inner]
        i = np.repeat(np.arange(len(rows)), counts)
        j = np.arange(len(i)) + (starts[inner + 1] - np.cumsum(counts))[i]
        shape = self.shape[0], other.shape[1]
        pairs = self._at(
            self.values[i] * other.values[j], rows[i], other.pattern.coords[1][j], shape
        )
        return pairs.asformat("csc" if self.format == "csc" else "csr")

    def _no_comparison(self, *_: object) -> NoReturn:
        raise TypeError("A sparse matrix that holds a tensor cannot be compared. Use its .data.")

    __eq__ = __ne__ = __bool__ = _no_comparison
    __hash__ = object.__hash__


def issparse(x: object) -> bool:
    """Tell whether `x` is a sparse array or matrix, of tensors or of plain values.

    >>> issparse(np.eye(2))
    False
    """
    return isinstance(x, SparseTensor) or sparse.issparse(x)


def rearranged(move: Callable[[list[Matrix]], Matrix], parts: list[SparseTensor]) -> Matrix:
    """Do what only moves or picks entries: SciPy does it to their numbers, counted from 1.

    No part may store an entry twice.
    """
    numbered, start = [], 1
    for part in parts:
        matrix = part.pattern.filled(np.arange(start, start := start + part.nnz)).copy()
        kind = "matrix" if part.is_matrix else "array"
        numbered.append(getattr(sparse, f"{matrix.format}_{kind}")(matrix))
    values = np.concatenate([np.zeros(1, parts[0].dtype), *[part.values for part in parts]])
    moved = move(numbered)
    if not sparse.issparse(moved):
        return values[np.asarray(moved)]
    result = SparseTensor.of(moved)
    result.values = values[result.values]
    return result


_OPERATORS = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.matmul: operator.matmul,
}


def operate(ufunc: np.ufunc, a: Operand, b: Operand) -> Matrix:
    """Do an operator between a tensor and one of SciPy's own matrices, on either side."""
    if ufunc not in _OPERATORS:
        raise TypeError(f"{ufunc.__name__} takes no sparse matrix and tensor. Use .toarray().")
    return _OPERATORS[ufunc](*[SparseTensor.of(x) if sparse.issparse(x) else x for x in (a, b)])
