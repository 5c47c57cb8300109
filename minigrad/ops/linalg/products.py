"""Products summed over labelled axes: two ops, and all of NumPy's products made of them."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache
from itertools import combinations
from string import ascii_letters
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from minigrad.autodiff import Array, Axis, DType, Op, Shape, as_array, conj, view
from minigrad.autodiff.transforms.batching import elementwise_batch
from minigrad.engine import tensor as engine
from minigrad.engine.graph import SparseGrad
from minigrad.ops.registry import adopt, define, if_in_numpy, implements

Labels = tuple[Any, ...]  # One for each axis: a letter or a number.
_NEXT = np.array([1, 2, 0])


def adjoint(x: Array) -> Array:
    """Return the conjugate transpose of each matrix."""
    return x.conj().mT if x.dtype.kind == "c" else x.mT


def _matmul_batch(op: Op, batched: Any, a: Array, b: Array) -> Array:
    if not batched[1] and b.ndim == 2:  # One large product is faster than a stack of small ones.
        return op(a.reshape(-1, a.shape[-1]), b) if a.size else op(a, b)
    if not batched[0] and a.ndim == 2 and b.shape[-1] == 1 and b.size:
        return op(b.reshape(-1, b.shape[-2]), a.T)
    return elementwise_batch(op, batched, a, b)


# Both arguments have at least two axes.
matmul_op = adopt(engine.matmul, kind="bilinear", batch=_matmul_batch)


@lru_cache(maxsize=1024)
def _as_matrices(spec: tuple[Labels, ...], shape_a: Shape, shape_b: Shape) -> Any:
    """Find the transposes and shapes that turn a contraction into one matrix product."""
    a, b, out = spec
    lengths = dict(zip(a + b, shape_a + shape_b))
    stack = [label for label in out if label in a and label in b]
    rows, columns = [x for x in out if x not in b], [x for x in out if x not in a]
    summed = [label for label in a if label not in out]

    def arrange(labels: Labels, *groups: list[Any]) -> Any:
        order = [labels.index(label) for group in (stack, *groups) for label in group]
        merged = [math.prod(lengths[label] for label in group) for group in groups]
        return order, [lengths[label] for label in stack] + merged

    found = stack + rows + columns
    result = [lengths[label] for label in found], [found.index(label) for label in out]
    return *arrange(a, rows, summed), *arrange(b, summed, columns), *result


def _dot(a: Array, b: Array, spec: tuple[Labels, ...]) -> Array:
    order_a, shape_a, order_b, shape_b, shape, order = _as_matrices(spec, a.shape, b.shape)
    product = engine.matrix_product(
        a.transpose(order_a).reshape(shape_a), b.transpose(order_b).reshape(shape_b)
    )
    return product.reshape(shape).transpose(order) if shape else product[0, 0]


def _dot_batch(op: Op, batched: Any, a: Array, b: Array, spec: tuple[Labels, ...]) -> Array:
    new = (sum(map(len, spec)),)  # No other label is such a tuple, at any depth of batching.
    flags = *batched[:2], True
    return op(a, b, tuple((new, *x) if flag else x for flag, x in zip(flags, spec)))


# `spec` labels the axes of a, b and the result. Each label is in two or three of them, once.
dot_op: Op = define(
    "dot",
    _dot,
    lambda g, out, a, b, spec: dot_op(g, b, spec[::-1]),
    lambda g, out, a, b, spec: dot_op(a, g, (spec[0], spec[2], spec[1])),
    kind="bilinear",
    batch=_dot_batch,
)


def _diagonals_gradient(g: Array, out: Array, x: Array, axes: tuple[int, ...]) -> SparseGrad:
    grid = np.indices(out.shape, sparse=True)
    return SparseGrad(tuple(grid[axis] for axis in axes), g)


# Axis i of x runs along axis axes[i] of the result, which is a view that can be written into.
_diagonals = define(
    "einsum_diagonal",
    lambda x, axes: np.einsum(x, list(axes), list(range(max(axes) + 1))),
    _diagonals_gradient,
    kind="linear",
    selects=True,
    batch=lambda op, batched, x, axes: op(x, (0, *[axis + 1 for axis in axes])),
)


@lru_cache(maxsize=1024)
def _plan(terms: tuple[Labels, ...], out: Labels, shapes: tuple[Shape, ...]) -> Any:
    """List the axes that each operand sums alone, then the pairs to multiply, smallest first."""
    lengths: dict[Any, int] = {}
    for label, length in zip(sum(terms, ()), sum(shapes, ())):
        if lengths.setdefault(label, length) == 1:
            lengths[label] = length
        elif length not in (1, lengths[label]):
            raise ValueError(
                f"Cannot multiply shapes {' and '.join(map(str, shapes))}: an axis of length "
                f"{lengths[label]} is paired with one of length {length}."
            )
    # To sum over an axis of length 1 drops it, which is all that broadcasting asks here.
    kept = [[x for x, n in zip(*pair) if n == lengths[x]] for pair in zip(terms, shapes)]
    uses = Counter(sum(kept, list(out)))
    left = [tuple(x for x in labels if uses[x] > 1) for labels in kept]
    sums = [tuple(i for i, x in enumerate(old) if x not in new) for old, new in zip(terms, left)]

    def result(pair: tuple[int, int]) -> Labels:
        both = Counter(left[pair[0]] + left[pair[1]])
        return out if len(left) == 2 else tuple(x for x in both if uses[x] > both[x])

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        return set(left[pair[0]]).isdisjoint(left[pair[1]]), math.prod(map(size, result(pair)))

    steps, size = [], lengths.__getitem__
    while len(left) > 1:
        i, j = min(combinations(range(len(left)), 2), key=cost)
        spec = left[i], left[j], result((i, j))
        steps.append((i, j, spec))
        left[i] = spec[2]
        del left[j]
        uses = Counter(sum(left, out))
    return sums, steps, tuple(left[0].index(label) for label in out)


def contract(arrays: Any, terms: tuple[Labels, ...], out: Labels) -> Any:
    """Multiply `arrays`, whose axes are labelled by `terms`, and sum over labels not in `out`."""
    sums, steps, order = _plan(terms, out, tuple([x.shape for x in arrays]))
    arrays = [x.sum(axes, x.dtype) if axes else x for x, axes in zip(arrays, sums)]
    for i, j, spec in steps:
        arrays[i] = dot_op(arrays[i], arrays.pop(j), spec)
    return arrays[0] if steps or len(order) < 2 else arrays[0].transpose(order)


@lru_cache(maxsize=1024)
def _parsed(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """Label every axis. Those under an ellipsis are numbered from its end."""
    # NumPy judges the subscripts, on stand-ins with the same number of axes.
    np.einsum(subscripts, *[np.ones((1,) * len(shape)) for shape in shapes])

    def spelled(term: str, rank: int) -> Labels:
        before, dots, after = term.partition("...")
        return (*before, *range(len(before + after) - rank if dots else 0, 0), *after)

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = tuple(spelled(term, len(shape)) for term, shape in zip(inputs.split(","), shapes))
    if not arrow:
        output = "..." + "".join(sorted(x for x in inputs if x.isalpha() and inputs.count(x) == 1))
    hidden = len({label for term in terms for label in term if type(label) is int})
    return terms, spelled(output, len(output.replace("...", "")) + hidden)


def _letters(sublist: Any) -> str:
    return "".join("..." if x is ... else ascii_letters.swapcase()[x] for x in sublist)


@implements(np.einsum, view=True)
def einsum(
    *operands: Any, dtype: DType = None, casting: Any = "safe", optimize: Any = False
) -> Any:
    # The order of the products is always chosen here, whatever `optimize` says.
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:
        subscripts, given = ",".join(map(_letters, operands[1::2])), operands[:-1:2]
        subscripts += "->" + _letters(operands[-1]) if len(operands) % 2 else ""
    arrays = [as_array(x) for x in given]
    terms, out = _parsed(subscripts, tuple([x.shape for x in arrays]))
    dtype = dtype or np.result_type(*[x.dtype for x in arrays])
    distinct = tuple([tuple(dict.fromkeys(term)) for term in terms])
    for i, (x, term, labels) in enumerate(zip(arrays, terms, distinct)):
        x = x if x.dtype == dtype else x.astype(dtype, casting=casting)
        arrays[i] = x if term == labels else view(_diagonals, x, tuple(map(labels.index, term)))
    return contract(arrays, distinct, out)


@lru_cache(maxsize=1024)
def _pairing(shape_a: Shape, shape_b: Shape, axes_a: Any, axes_b: Any) -> tuple[Labels, ...]:
    if [shape_a[i] for i in axes_a] != [shape_b[j] for j in axes_b]:
        raise ValueError(
            f"Cannot multiply shapes {shape_a} and {shape_b}: axes {axes_a} of the first must "
            f"match axes {axes_b} of the second. Is one of them transposed?"
        )
    left, right = range(len(shape_a)), list(range(-len(shape_b), 0))
    for i, j in zip(axes_a, axes_b):
        right[j] = left[i]
    out = [x for x in left if x not in right] + [x for x in right if x not in left]
    return tuple(left), tuple(right), tuple(out)


def _summed(a: Array, b: Array, axes_a: tuple[int, ...], axes_b: tuple[int, ...]) -> Array:
    """Multiply, summing over each pair of axes. The other axes of a come first, then those of b."""
    return dot_op(a, b, _pairing(a.shape, b.shape, axes_a, axes_b))


matmul = implements(np.linalg.matmul)(engine.product)


@implements("vector_product")
def _vector_product(a: Array, b: Array) -> Array:
    """Record one op, where the engine's own would record three."""
    return _summed(a, b, (-1,), (-2 if b.ndim > 1 else 0,))


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else _summed(a, b, (-1,), (-2,))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    return _summed(a, b, (-1,), (-1,)) if a.ndim and b.ndim else a * b


def _flat(x: Array) -> Array:
    x = as_array(x)
    return x if x.ndim == 1 else x.ravel()


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    return _summed(_flat(a), _flat(b), (), ())


@implements(np.linalg.outer)
def outer_of_vectors(x1: Array, x2: Array) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError("np.linalg.outer takes two vectors. np.outer flattens other arrays.")
    return outer(x1, x2)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return _summed(conj(_flat(a)), _flat(b), (0,), (0,))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Axis = 2) -> Array:
    a, b = as_array(a), as_array(b)
    axes_a, axes_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    return _summed(a, b, normalize_axis_tuple(axes_a, a.ndim), normalize_axis_tuple(axes_b, b.ndim))


def _stacked(a: Array, b: Array, core_a: str, core_b: str, core: str) -> Array:
    """Sum over the last axes labelled "k", and broadcast the axes before the labelled ones."""
    a, b = as_array(a), as_array(b)
    left, right = (
        (*range(len(core_a) - a.ndim, 0), *core_a),
        (*range(len(core_b) - b.ndim, 0), *core_b),
    )
    fits = len(left) == a.ndim and len(right) == b.ndim
    if not fits or a.shape[left.index("k")] != b.shape[right.index("k")]:
        raise ValueError(f"Cannot multiply shapes {a.shape} and {b.shape}: the summed axes differ.")
    stack = range(min(len(core_a) - a.ndim, len(core_b) - b.ndim), 0)
    return contract((a, b), (left, right), (*stack, *core))


def _axis_last(x: Array, axis: int) -> Array:
    return as_array(x) if axis == -1 else np.moveaxis(as_array(x), axis, -1)


@implements(np.vecdot, (np.vecdot, "__call__"), np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, axis: int = -1, keepdims: bool = False) -> Array:
    result = _stacked(conj(_axis_last(x1, axis)), _axis_last(x2, axis), "k", "k", "")
    return np.expand_dims(result, axis).copy() if keepdims else result


@implements(*if_in_numpy("matvec"))
def matvec(x1: Array, x2: Array) -> Array:
    return _stacked(x1, x2, "ik", "k", "i")


@implements(*if_in_numpy("vecmat"))
def vecmat(x1: Array, x2: Array) -> Array:
    return _stacked(conj(as_array(x1)), x2, "k", "kj", "j")


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    arrays = [as_array(x) for x in arrays]
    if len(arrays) == 2:
        return dot(*arrays)
    ranks, shapes = [x.ndim for x in arrays], [x.shape for x in arrays]
    matrices = set(ranks[1:-1]) == {2} and {ranks[0], ranks[-1]} <= {1, 2}
    if not matrices or any(a[-1] != b[0] for a, b in zip(shapes, shapes[1:])):
        raise ValueError(f"multi_dot needs two or more matrices that chain, not shapes {shapes}.")
    terms: list[Any] = [(i, i + 1) for i in range(len(arrays))]
    terms[0], terms[-1] = terms[0][-ranks[0] :], terms[-1][: ranks[-1]]
    return contract(arrays, tuple(terms), terms[0][:-1] + terms[-1][1:])


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = as_array(a), as_array(b)
    left, right = (
        tuple((i, "a") for i in range(-a.ndim, 0)),
        tuple((i, "b") for i in range(-b.ndim, 0)),
    )
    product = dot_op(a, b, (left, right, tuple(sorted(left + right))))
    rank = max(a.ndim, b.ndim)
    padded = [(1,) * (rank - x.ndim) + x.shape for x in (a, b)]
    return product.reshape([m * n for m, n in zip(*padded)])


def _cross(a: Array, b: Array) -> Array:
    if type(a) is type(b) is np.ndarray and a.size + b.size < 1000:  # Fewer calls, but more copies.
        return (a * b.take(_NEXT, -1) - a.take(_NEXT, -1) * b).take(_NEXT, -1)
    pairs = (1, 2), (2, 0), (0, 1)
    return np.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


_cross_op: Any = define(
    "cross",
    _cross,
    lambda g, out, a, b: _cross_op(b, g),
    lambda g, out, a, b: _cross_op(g, a),
    kind="bilinear",
    batch=elementwise_batch,
)


def _spatial(x: Array) -> Array:
    return x if x.shape[-1] == 3 else np.concatenate([x, np.zeros((*x.shape[:-1], 1), x.dtype)], -1)


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _axis_last(a, axisa), _axis_last(b, axisb)
    if not {a.shape[-1:], b.shape[-1:]} <= {(2,), (3,)}:
        raise ValueError(f"A cross product needs 2 or 3 components, not {a.shape} and {b.shape}.")
    result = _cross_op(_spatial(a), _spatial(b))
    if a.shape[-1] == b.shape[-1] == 2:
        return result[..., 2]
    return result if axisc == -1 else np.moveaxis(result, -1, axisc)


@implements(np.linalg.cross)
def spatial_cross(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("np.linalg.cross needs vectors of 3 components.")
    return cross(x1, x2, axis=axis)
