"""Making, reshaping, joining, padding, indexing and assigning."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.sampling import booleans, integers, positive, real, sample


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


for f in (
    np.ravel,
    np.transpose,
    np.squeeze,
    np.atleast_1d,
    np.atleast_2d,
    np.atleast_3d,
    np.flip,
    np.diagflat,
    np.zeros_like,
    np.ones_like,
):
    sample(f, real())
for f in (
    *(np.matrix_transpose, np.flipud, np.fliplr, np.rot90, np.tril, np.triu, np.diagonal, np.trace),
    *(np.linalg.diagonal, np.linalg.trace, np.fft.fftshift, np.fft.ifftshift, np.unstack),
):
    sample(f, real("... m n"))
sample(
    lambda x: (
        x.reshape(-1, 2),
        np.reshape(x, (2, -1), order="F"),
        x.T.ravel("K"),
        x.T.flatten("A"),
    ),
    real("2 n"),
    shortest=1,
)
sample(
    lambda x: (x.transpose(0, -1, 1), x.swapaxes(0, -1), np.moveaxis(x, 0, -1), np.rollaxis(x, 2)),
    real("k m n"),
)
sample(lambda x: np.expand_dims(x, (0, -1)), real())
sample(lambda x: np.broadcast_to(x, (2, 3, 2)), real("3 1"))
sample(np.broadcast_arrays, real(), real())
sample(lambda x, y: np.concatenate([x, y, x], -1, dtype=float), real("m n"), real("m k"))
sample(lambda x, y: np.stack([x, y], -1), real("*"), real("*"))
for f in (np.vstack, np.hstack, np.dstack, np.column_stack):
    sample(lambda x, y, f=f: f([x, y, np.ones(x.shape)]), real("*"), real("*"))
sample(np.append, real(), real())
sample(lambda x, y: np.block([[x, y], [y.T, 1.0]]), real("n n"), real("n 1"))
sample(
    lambda x: (
        np.split(x, 2),
        np.array_split(x, 3, -1),
        np.vsplit(x, [3, 1]),
        np.hsplit(x, [1]),
        np.dsplit(x, 1),
    ),
    real("4 m n"),
)
sample(lambda x: np.apply_along_axis(lambda row: row[:, None] * row, 0, x), real("m n"), shortest=1)
sample(lambda x: np.apply_over_axes(np.sum, x, [0, -1]), real("k m n"))
sample(
    lambda x: (np.tile(x, 2), np.tile(x, (2, 1, 2)), np.repeat(x, 2), np.resize(x, (2, 4))), real()
)
sample(lambda x: (np.repeat(x, 2, axis=-1), x.repeat([2, 0, 1], 0)), real("3 n"))
sample(
    lambda x: (np.roll(x, 2), np.roll(x, (1, -4), (0, -1)), np.rot90(x, -1), np.rot90(x, 2)),
    real("m n"),
)
sample(
    lambda x: (np.diag(x, 1), np.diag(x, -5), np.diag(x.ravel(), -1), np.triu(x, 1)), real("m n")
)
sample(lambda x: (x.diagonal(-1, 2, 0), x.trace(1, -1, 1)), real("k m n"))
sample(np.meshgrid, real("m"), real("n"), real(""))
sample(lambda x: (sliding_window_view(x, (2, 3)), sliding_window_view(x, 2, -1)), real("2 4"))
for mode in (
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
    "maximum",
    "minimum",
    "mean",
    "median",
):
    sample(lambda x, mode=mode: np.pad(x, ((1, 4), (2, 0)), mode), real("m n"), shortest=1)
for mode in ("reflect", "symmetric"):
    sample(lambda x, mode=mode: np.pad(x, (7, 2), mode, reflect_type="odd"), real("n"), shortest=1)
sample(lambda x, c: np.pad(x, 1, constant_values=c), real("m n"), real("2"))
sample(lambda x: np.pad(x, 2, "mean", stat_length=(1, 2)), real("m n"), shortest=1)

sample(
    lambda x, i, y: assigned(x, (i, slice(1, None)), y), real("3 3"), integers(-3, 3, ""), real("2")
)
for index in (
    -1,
    np.s_[::-1, None, 1:],
    np.s_[..., 0],
    [0, 0, 2],
    np.s_[[0, 2], :, [1, 1]],
    np.s_[:, [[0], [1]], [0, 1]],
    np.array([True, False, True]),
    True,
    [],
):
    sample(lambda x, i=index: x[i], real("3 2 2"))
    sample(lambda x, y, i=index: assigned(x, i, y), real("3 2 2"), real(""))
sample(lambda x: x[x > 0], real(), vmap=False)
sample(lambda x, y: assigned(x, x > 0, y), real(), real(""))
sample(lambda x, y: assigned(x, [0, 0, 1], y), real("3 n"), real("3 n"))
sample(lambda x, y: assigned(x, (slice(None), np.argmax(y)), y), real("n n"), real("n"), shortest=1)
sample(lambda x: (x.flat[1::2], x.flat[-1]), real("m n"), shortest=1)
sample(
    lambda x, i: (np.take(x, i), x.take(i * 5, 1, mode="wrap"), x.take(i * 5, 0, mode="clip")),
    real("2 3"),
    integers(-6, 6),
)
sample(lambda x, i: np.take_along_axis(x, i, 0), real("3 n"), integers(-3, 3, "m 1"))
sample(
    lambda x: (np.compress([1, 0, 1], x, 0), np.delete(x, [0, -1], 0), np.delete(x, np.s_[::2])),
    real("3 n"),
)
sample(lambda x: (np.extract(x > 0, x), np.trim_zeros(x * [0, 1, 0, 1, 0])), real("5"), vmap=False)
sample(
    lambda x, y: (np.insert(x, 1, y, 0), np.insert(x, [0, 0], y[:, None], 0), np.insert(x, 3, y)),
    real("3 2"),
    real("2"),
)
sample(lambda x, y: np.put(x, [0, -1, 0], y) or x, real("2 2"), real("2"))
sample(
    lambda x, i, y: np.put_along_axis(x, i, y, 1) or x,
    real("m 3"),
    integers(0, 3, "m 2"),
    real("m 1"),
)
sample(lambda x, y: np.fill_diagonal(x, y) or x, real("m n"), real("2"))
sample(lambda x, y, w: np.copyto(x, y, where=w) or x, real("m n"), real("n"), booleans("m n"))
sample(lambda x, y: np.putmask(x, x > 0, y) or x, real("m n"), real("2"))
sample(lambda x, y: np.place(x, x > 0, y) or x, real("m n"), real("2"), vmap=False)

for f in (np.zeros, np.ones, np.eye, np.identity, np.tri, np.arange):
    sample(lambda x, f=f: f(3, like=x) * x, real("3"))
sample(
    lambda x: (assigned(np.empty(2, like=x), ..., x), assigned(np.empty_like(x), ..., x)), real("2")
)
sample(lambda x, y: (np.full((2, 3), x, like=x), np.full_like(y, x)), real("3"), real("m 3"))
sample(
    lambda x: (np.array([x, 2 * x], ndmin=3, like=x), np.asarray([[x[0], 1.0]], like=x)), real("2")
)
sample(
    lambda a, b: (np.linspace(a, b, 4, retstep=True), np.linspace(a, 1, 3, False, axis=-1)),
    real(),
    real(),
)
sample(lambda a, b, base: np.logspace(a, b, 3, base=base), real(), real(), positive())
sample(lambda a, b: np.geomspace(-a, -b, 4), positive(), positive())
