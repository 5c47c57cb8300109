"""`mg.jit(mg.value_and_grad(f))` beside JAX's, for programs in plain NumPy that are not MLPs.

    pip install ".[jit,scipy]" jax && python benchmarks/programs.py [--others] [--avx2] [WORD ...]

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


def sinkhorn(sources=150, targets=220, rounds=15):
    def loss(m, x, y):
        cost = ((x[:, None] - y) ** 2).sum(-1)
        kernel, v = m.np.exp(-cost), m.np.ones(targets)
        for _ in range(rounds):
            u = 1 / (sources * (kernel @ v))
            v = 1 / (targets * (u @ kernel))
        return u @ (kernel * cost) @ v

    return loss, normal(sources, 3), normal(targets, 3)


def item_response(people=3000, items=120, answers=50_000):
    def loss(m, parameters, who, what, right):
        skill, sharpness, difficulty = parameters
        z = m.np.exp(sharpness[what]) * (skill[who] - difficulty[what])
        return m.np.sum(m.np.logaddexp(0, z) - right * z) + skill @ skill / 2

    who, what = numpy.random.default_rng(0).integers(0, (people, items), (answers, 2)).T.copy()
    parameters = [normal(people), normal(items, scale=0.2), normal(items)]
    return loss, parameters, who, what, 1.0 * (normal(answers) > 0)


def coupling_flow(batch=500, half=6, hidden=48, layers=4):
    def loss(m, blocks, x):
        a, b, log_volume = x[:, :half], x[:, half:], 0
        for first, second in blocks:
            both = m.np.tanh(a @ first) @ second
            stretch = m.np.tanh(both[:, :half])
            a, b = b * m.np.exp(stretch) + both[:, half:], a
            log_volume += stretch.sum()
        return ((a * a + b * b).sum() / 2 - log_volume) / batch

    shapes = (half, hidden), (hidden, 2 * half)
    blocks = [[single(*shape, scale=1 / (4 + i)) for shape in shapes] for i in range(layers)]
    return loss, blocks, single(batch, 2 * half)


def survival(patients=20_000, features=25):
    def loss(m, weights, X, died):
        risk = X @ weights
        return m.np.sum(died * (m.np.log(m.np.cumsum(m.np.exp(risk))) - risk))

    died = 1.0 * (normal(patients) > 0)
    return loss, normal(features, scale=0.1), normal(patients, features), died


def tensor_factors(shape=(40, 50, 60), rank=12):
    def loss(m, factors, seen):
        return m.np.sum((m.np.einsum("ir,jr,kr->ijk", *factors) - seen) ** 2)

    return loss, [normal(n, rank) for n in shape], normal(*shape)


def contrastive(batch=384, features=96, width=40):
    def loss(m, weights, x, y):
        a, b = (z / m.np.linalg.norm(z, axis=1, keepdims=True) for z in (x @ weights, y @ weights))
        scores = 5 * a @ b.T
        return m.np.mean(m.np.log(m.np.exp(scores).sum(1)) - m.np.diagonal(scores))

    return loss, single(features, width), *single(2, batch, features)


TABLE = {
    "Logistic regression with 20 group effects, 1,000 rows": logistic,
    "Physics-informed network 2-32-32-32-1, 1,000 points": physics,
    "Two 3 × 3 convolutions, 8 × 8 images, batch 128, float32": convolutions,
    "Transformer of two layers, width 64, 64 tokens, batch 16, float32": transformer,
    "Gaussian-process likelihood, 500 points": gaussian_process,
    "8,192 rows of an embedding of 20,000 × 64, float32": embedding,
}
OTHERS = {
    "Logistic regression with 300 group effects, 30,000 rows": partial(logistic, 30_000, 17, 300),
    "Physics-informed network 2-50-50-1, 300 points": partial(physics, 300, (2, 50, 50, 1)),
    "Three 3 × 3 convolutions, 14 × 14 images, batch 24, float32": partial(
        convolutions, 24, 14, (3, 12, 20, 20)
    ),
    "Transformer of one layer, width 96, 40 tokens, batch 6, float32": partial(
        transformer, 6, 40, 96, 3, 1
    ),
    "Gaussian-process likelihood, 180 points": partial(gaussian_process, 180),
    "30,000 rows of an embedding of 5,000 × 100, float32": partial(embedding, 5000, 100, 30_000),
    "Sinkhorn distance of 150 and 220 points, 15 rounds": sinkhorn,
    "Item-response model, 50,000 answers": item_response,
    "Coupling flow of four layers, batch 500, float32": coupling_flow,
    "Cox regression, 20,000 rows of 25": survival,
    "Rank-12 factors of a 40 × 50 × 60 tensor": tensor_factors,
    "Contrastive loss, batch 384, float32": contrastive,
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


def table(programs):
    mg.jit(lambda x: numpy.sin(x))(numpy.ones(2))  # Each library's own start is not timed.
    jax.jit(jax.numpy.sin)(1.0)
    header("program", "JAX, µs", "minigrad, µs", "speedup", "first result, s: JAX", "minigrad")
    for title, program in programs.items():
        print(f"| {title} | {' | '.join(row(program))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="only the programs whose title has one of these")
    parser.add_argument("--others", action="store_true", help="other sizes and other programs")
    options = processors.parse(parser)
    programs, words = OTHERS if options.others else TABLE, options.words or [""]
    table({k: v for k, v in programs.items() if any(w.lower() in k.lower() for w in words)})


if __name__ == "__main__":
    main()
