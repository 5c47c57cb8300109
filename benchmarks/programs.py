"""`mg.jit(mg.value_and_grad(f))` beside JAX's, for programs in plain NumPy that are not MLPs.

    pip install ".[jit,scipy]" jax && python benchmarks/programs.py [--avx2] [WORD ...]

Each is written once, for either library. Before it is timed, the two have to agree.
"""

import argparse
import time
from functools import partial
from types import SimpleNamespace

import jax
import jax.scipy.linalg
import numpy
import processors
from loops import best, header, normal

import minigrad as mg
from minigrad.autodiff.trees import flatten
from minigrad.scipy import linalg

jax.config.update("jax_enable_x64", True)
single = partial(normal, dtype=numpy.float32)


def windows_in_jax(x, widths, axes):
    for width, axis in zip(widths, axes):
        count = x.shape[axis] - width + 1
        x = jax.numpy.stack(
            [jax.lax.slice_in_dim(x, i, i + count, 1, axis) for i in range(width)], -1
        )
    return x


OURS = SimpleNamespace(
    np=numpy, ad=mg, linalg=linalg, windows=numpy.lib.stride_tricks.sliding_window_view
)
THEIRS = SimpleNamespace(np=jax.numpy, ad=jax, linalg=jax.scipy.linalg, windows=windows_in_jax)


def logistic(rows=1000, features=10, groups=20):
    def loss(m, weights, X, group, y):
        z = X @ weights[0] + weights[1][group]
        return m.np.sum(m.np.logaddexp(0, z) - y * z) + m.np.sum(weights[1] ** 2) / 2

    group = numpy.random.default_rng(0).integers(0, groups, rows)
    return (
        loss,
        [normal(features), normal(groups)],
        normal(rows, features),
        group,
        1.0 * (normal(rows) > 0),
    )


def physics(points=1000, sizes=(2, 32, 32, 32, 1)):
    def loss(m, layers, X):
        def u(x):
            for w, b in layers[:-1]:
                x = m.np.tanh(w @ x + b)
            return (layers[-1][0] @ x + layers[-1][1])[0]

        curvature = m.ad.vmap(m.ad.hessian(u))(X)
        return m.np.mean((curvature[:, 0, 0] + curvature[:, 1, 1] + m.np.sin(X[:, 0])) ** 2)

    return (
        loss,
        [(normal(b, a, scale=a**-0.5), normal(b)) for a, b in zip(sizes, sizes[1:])],
        normal(points, 2),
    )


def convolutions(batch=128, side=8, channels=(1, 8, 16)):
    def loss(m, kernels, x):
        for kernel in kernels:
            x = m.np.einsum("ncyxij,ocij->noyx", m.windows(x, (3, 3), (2, 3)), kernel)
            x = m.np.maximum(x, 0)
        return m.np.mean(x**2)

    kernels = [single(b, a, 3, 3, scale=0.3) for a, b in zip(channels, channels[1:])]
    return loss, kernels, single(batch, channels[0], side, side)


def transformer(batch=16, tokens=64, width=64, heads=4, layers=2):
    def loss(m, blocks, x):
        def normalized(x):
            x = x - x.mean(-1, keepdims=True)
            return x / m.np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

        for attend, mix, up, down in blocks:
            q, k, v = (
                (normalized(x) @ attend)
                .reshape(batch, tokens, 3, heads, -1)
                .transpose(2, 0, 3, 1, 4)
            )
            scores = q @ k.swapaxes(-1, -2) / (width // heads) ** 0.5
            shares = m.np.exp(scores - scores.max(-1, keepdims=True))
            seen = (shares / shares.sum(-1, keepdims=True)) @ v
            x = x + seen.transpose(0, 2, 1, 3).reshape(x.shape) @ mix
            x = x + m.np.maximum(normalized(x) @ up, 0) @ down
        return m.np.mean(x**2)

    shapes = (width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)
    blocks = [
        [single(*shape, scale=(i + shape[0]) ** -0.5) for shape in shapes] for i in range(layers)
    ]
    return loss, blocks, single(batch, tokens, width)


def gaussian_process(points=500):
    def loss(m, logs, x, y):
        size, length, noise = m.np.exp(logs)
        K = size * m.np.exp(-(((x[:, None] - x) / length) ** 2) / 2) + noise * m.np.eye(points)
        factor = m.np.linalg.cholesky(K)
        z = m.linalg.solve_triangular(factor, y, lower=True)
        return z @ z / 2 + m.np.sum(m.np.log(m.np.diag(factor)))

    return loss, numpy.array([0.0, -0.5, -2.0]), normal(points), numpy.sin(3 * normal(points))


def embedding(words=20_000, width=64, picks=8192):
    def loss(m, table, ids):
        return m.np.sum(m.np.tanh(table[ids]))

    return loss, single(words, width), numpy.random.default_rng(0).integers(0, words, picks)


TABLE = {
    "Logistic regression with 20 group effects, 1,000 rows": logistic,
    "Physics-informed network 2-32-32-32-1, 1,000 points": physics,
    "Two 3 × 3 convolutions, 8 × 8 images, batch 128, float32": convolutions,
    "Transformer of two layers, width 64, 64 tokens, batch 16, float32": transformer,
    "Gaussian-process likelihood, 500 points": gaussian_process,
    "8,192 rows of an embedding of 20,000 × 64, float32": embedding,
}


def row(program):
    loss, *args = program()
    theirs, given = jax.jit(jax.value_and_grad(partial(loss, THEIRS))), jax.device_put(args)
    calls = {
        "JAX": lambda: jax.block_until_ready(theirs(*given)),
        "minigrad": partial(mg.jit(mg.value_and_grad(partial(loss, OURS))), *args),
    }
    first = []
    for call in calls.values():
        started = time.perf_counter()
        call()
        first.append(time.perf_counter() - started)
    for expected, found in zip(*[flatten(call())[0] for call in calls.values()], strict=True):
        tolerance = 1e-8 if expected.dtype == float else 1e-3
        numpy.testing.assert_allclose(found, expected, 0, tolerance * abs(expected).max())
    peers, ours = best(calls, seconds=0.1).values()
    return (
        f"{1e6 * peers:,.0f}",
        f"{1e6 * ours:,.0f}",
        f"{peers / ours:.2f}×",
        *[f"{x:.2f}" for x in first],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="only the programs whose title has one of these")
    words = processors.parse(parser).words or [""]
    (
        mg.jit(lambda x: numpy.sin(x))(numpy.ones(2)),
        jax.jit(jax.numpy.sin)(1.0),
    )  # Each library's own start.
    header("program", "JAX, µs", "minigrad, µs", "speedup", "first result, s: JAX", "minigrad")
    for title, program in TABLE.items():
        if any(word.lower() in title.lower() for word in words):
            print(f"| {title} | {' | '.join(row(program))} |", flush=True)


if __name__ == "__main__":
    main()
