"""SciPy's constructors of sparse matrices, for values that are tensors too."""

from __future__ import annotations

import functools
from abc import ABCMeta
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from minigrad.autodiff import Array, DType, Function, ShapeLike, Tensor, as_array, trees
from minigrad.engine.tensor import Operand
from minigrad.scipy.sparse.rules import Matrix, Pattern
from minigrad.scipy.sparse.tensor import SparseTensor, plain_indices, rearranged


def needs_rule(*arguments: object) -> bool:
    """Tell whether there is a tensor among some arguments, be it dense or sparse."""
    kinds = set(map(type, trees.flatten(arguments)[0]))
    return any(issubclass(kind, (Tensor, SparseTensor)) for kind in kinds)


def _build(
    name: str, arg1: Operand, shape: ShapeLike = None, dtype: DType = None, copy: bool = False
) -> Matrix:
    original, (format, _, kind) = getattr(sparse, name), name.partition("_")
    if isinstance(arg1, tuple):
        values, layout = arg1[0], plain_indices(arg1[1:])
        if not needs_rule(values):
            return original((values, *layout), shape, dtype, copy)
        if (values := as_array(values)).ndim != 1:
            raise ValueError(f"The values must be a vector, not of shape {values.shape}.")
        maker = sparse.coo_array if len(layout) == 1 else original
        template = maker((np.ones(len(values), bool), *layout), plain_indices(shape), copy=True)
        if template.nnz < len(values):  # SciPy drops what lies past the end of `indptr`.
            values = values[: template.nnz]
        result = SparseTensor(values, Pattern(template), template.format, False)
    else:
        result = SparseTensor.of(arg1)
        if shape is not None and tuple(shape) != result.shape:
            raise ValueError(f"shape is {shape}, but the matrix has the shape {result.shape}.")
    result = (result if dtype is None else result.astype(dtype)).asformat(format, copy)
    return SparseTensor(result.values, result.pattern, format, kind == "matrix")


class _StandIn(ABCMeta):
    """The type of a class that makes SciPy's own objects or a `SparseTensor`, and counts both.

    A user's subclass of it is an ordinary subclass of SciPy's.
    """

    def __call__(cls, /, *args: Operand, **kwargs: Operand) -> Matrix:
        if "original" not in vars(cls):
            return super().__call__(*args, **kwargs)
        if needs_rule(args, kwargs):
            return _build(cls.__name__, *args, **kwargs)
        return vars(cls)["original"](*args, **kwargs)

    def __instancecheck__(cls, x: object) -> bool:
        if isinstance(x, SparseTensor):
            kind = "matrix" if x.is_matrix else "array"
            return issubclass(getattr(sparse, f"{x.format}_{kind}"), cls)
        return issubclass(type(x), cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        return vars(cls).get("original", cls) in kind.__mro__


def stand_in(original: type) -> type:
    """Make the class that takes the place of one of SciPy's."""
    doc = f"SciPy's `{original.__name__}`, or for values that are a tensor, a `SparseTensor`."
    names = {"original": original, "__doc__": doc, "__module__": __package__}
    return _StandIn(original.__name__, (original,), names)


def _like(original: Function, rule: Function) -> Function:
    """Make a function that calls `rule(original, ...)` where there are tensors."""

    @functools.wraps(original)
    def call(*args: Operand, **kwargs: Operand) -> Matrix:
        if needs_rule(args, kwargs):
            return rule(original, *args, **kwargs)
        return original(*args, **kwargs)

    return call


def _diagonals(
    original: Function,
    diagonals: Operand,
    offsets: int | Sequence[int] = 0,
    shape: ShapeLike = None,
    format: str | None = None,
    dtype: DType = None,
) -> SparseTensor:
    offsets = plain_indices(offsets)
    parts = list(diagonals) if np.ndim(offsets) else [diagonals]
    if not np.ndim(offsets) and np.ndim(as_array(diagonals)) > 1:
        raise ValueError("Different number of diagonals and offsets.")
    parts = [np.atleast_1d(as_array(part)) for part in parts]
    ends = np.cumsum([1, *map(len, parts)])
    numbers = [np.arange(start, end, dtype=float) for start, end in zip(ends, ends[1:])]
    numbered = original(numbers, offsets=np.atleast_1d(offsets), shape=plain_indices(shape)).tocoo()
    values = np.concatenate(parts)[numbered.data.astype(np.intp) - 1]
    result = SparseTensor(values, Pattern(numbered), "dia", sparse.isspmatrix(numbered))
    return (result if dtype is None else result.astype(dtype)).asformat(format)


def _rearrange(original: Function, blocks: Operand, *args: Operand, **kwargs: Operand) -> Matrix:
    """Do a function that moves the entries of its first argument: a matrix, or lists of them."""
    leaves, structure = trees.flatten(blocks)
    parts = [SparseTensor.of(leaf).tocoo().tocsr() for leaf in leaves]
    dtype = kwargs.pop("dtype", None)
    if len(args) > (2 if original in (sparse.tril, sparse.triu) else 1):
        raise TypeError(f"With tensors, pass dtype to {original.__name__} by its name.")
    result = rearranged(lambda x: original(trees.unflatten(structure, x), *args, **kwargs), parts)
    return result if dtype is None else result.astype(dtype)


def _kron(original: Function, A: Array, B: Array, format: str | None = None) -> SparseTensor:
    a, b = SparseTensor.of(A), SparseTensor.of(B)
    rows, columns = (
        np.add.outer(i * n, j).ravel()
        for i, j, n in zip(a.pattern.coords, b.pattern.coords, b.shape)
    )
    values, shape = np.outer(a.values, b.values).ravel(), np.multiply(a.shape, b.shape)
    kind = "matrix" if a.is_matrix and b.is_matrix else "array"
    entries = SparseTensor.of(getattr(sparse, f"coo_{kind}")((rows, (rows, columns)), tuple(shape)))
    entries.data = values
    return entries.asformat(format)


diags, diags_array = _like(sparse.diags, _diagonals), _like(sparse.diags_array, _diagonals)
hstack, vstack = _like(sparse.hstack, _rearrange), _like(sparse.vstack, _rearrange)
bmat, block_array = _like(sparse.bmat, _rearrange), _like(sparse.block_array, _rearrange)
tril, triu = _like(sparse.tril, _rearrange), _like(sparse.triu, _rearrange)
block_diag, kron = _like(sparse.block_diag, _rearrange), _like(sparse.kron, _kron)
