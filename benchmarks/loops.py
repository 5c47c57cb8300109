"""Value and gradient of programs that are loops: `mg.scan` and a plain `for`, beside `lax.scan`.

    pip install ".[jit]" jax && python benchmarks/loops.py [--others] [--growth] [--avx2] [WORD ...]

Each program is written once, for any `np` and any `scan`. Before it is timed, its value and its
gradient have to agree with JAX's.
"""

import argparse
import multiprocessing
import resource
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy
import processors

import minigrad as mg
from minigrad.autodiff.trees import flatten
from minigrad.compiler import NotCompiledWarning

warnings.simplefilter("error", NotCompiledWarning)


def normal(*shape, scale=1.0, dtype=float):
    return (scale * numpy.random.default_rng(shape).normal(size=shape)).astype(dtype)


def runge_kutta(steps=1000):
    def loss(np, scan, rates, seen):
        a, b, c, d = rates

        def slope(x, y):
            return a * x - b * x * y, d * x * y - c * y

        def step(state, target, h=10 / steps):
            x, y = state
            k1 = slope(x, y)
            k2 = slope(x + h / 2 * k1[0], y + h / 2 * k1[1])
            k3 = slope(x + h / 2 * k2[0], y + h / 2 * k2[1])
            k4 = slope(x + h * k3[0], y + h * k3[1])
            x, y = (
                z + h / 6 * (p + 2 * q + 2 * r + s) for z, p, q, r, s in zip(state, k1, k2, k3, k4)
            )
            return (x, y), (x - target) ** 2

        return np.mean(scan(step, (1.0, 0.5), seen)[1])

    return loss, numpy.array([1.1, 0.4, 0.9, 0.3]), normal(steps)


def kalman(steps=500, states=4, observed=2):
    def loss(np, scan, model, seen):
        F, H, q, r = model
        Q, R = np.diag(np.exp(q)), np.diag(np.exp(r))

        def step(belief, z):
            x, P = belief
            x, P = F @ x, F @ P @ F.T + Q
            S, error = H @ P @ H.T + R, z - H @ x
            inverse = np.linalg.inv(S)
            K = P @ H.T @ inverse
            surprise = error @ inverse @ error + np.log(np.linalg.det(S))
            return (x + K @ error, P - K @ H @ P), surprise / 2

        return np.sum(scan(step, (np.zeros(states), np.eye(states)), seen)[1])

    F = 0.8 * numpy.eye(states) + normal(states, states, scale=0.05)
    return (
        loss,
        (F, normal(observed, states), normal(states), normal(observed)),
        normal(steps, observed),
    )


def recurrence(steps=2000):
    def loss(np, scan, constants, xs):
        a, b = constants

        def step(y, x):
            y = a * y + np.tanh(b * x)
            return y, y

        return np.sum(scan(step, 0.0, xs)[1] ** 2)

    return loss, numpy.array([0.9, 0.5]), normal(steps)


def heat(steps=200, side=64):
    def loss(np, scan, unknown, target):
        def step(u, _):
            around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
            return u + unknown["rate"] * (around - 4 * u), None

        return np.mean((scan(step, unknown["start"], None, steps)[0] - target) ** 2)

    return (
        loss,
        {"rate": numpy.float64(0.1), "start": normal(side, side)},
        normal(side, side).T.copy(),
    )


def plate(steps=150, rows=50, columns=90):
    def loss(np, scan, unknown, target):
        def step(u, _):
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            inside = u[1:-1, 1:-1] + unknown["rate"] * (around - 4 * u[1:-1, 1:-1])
            if np is not numpy:
                return u.at[1:-1, 1:-1].set(inside), None
            u = u.copy()
            u[1:-1, 1:-1] = inside
            return u, None

        return np.mean((scan(step, unknown["start"], None, steps)[0] - target) ** 2)

    return loss, {"rate": numpy.float64(0.1), "start": normal(rows, columns)}, normal(columns)


def rnn(steps=50, units=128, batch=32, features=32, dtype=numpy.float32):
    def loss(np, scan, weights, xs):
        W, U, b = weights

        def step(h, x):
            h = np.tanh(h @ W + x @ U + b)
            return h, h

        return np.mean(scan(step, np.zeros((batch, units), dtype), xs)[1] ** 2)

    shapes = (units, units), (features, units), (units,)
    weights = [normal(*shape, scale=0.5 / units**0.5, dtype=dtype) for shape in shapes]
    return loss, weights, normal(steps, batch, features, dtype=dtype)


def pendulum(steps=300, units=16):
    def loss(np, scan, weights, start):
        W, b, v = weights

        def step(state, _, dt=0.02):
            angle, speed = state
            seen = np.stack([np.sin(angle), np.cos(angle), speed])
            torque = np.clip(v @ np.tanh(W @ seen + b), -2, 2)
            speed = speed + dt * (torque - np.sin(angle) - 0.1 * speed)
            return (angle + dt * speed, speed), angle**2 + 0.1 * speed**2 + 0.01 * torque**2

        return np.mean(scan(step, (start[0], start[1]), None, steps)[1])

    return (
        loss,
        (normal(units, 3), normal(units), normal(units, scale=0.3)),
        numpy.array([2.0, 0.0]),
    )


def garch(steps=3000):
    def loss(np, scan, constants, returns):
        def step(variance, r):
            surprise = np.log(variance) + r * r / variance
            return constants[0] + constants[1] * r * r + constants[2] * variance, surprise

        return np.sum(scan(step, 1.0, returns)[1])

    return loss, numpy.array([0.1, 0.1, 0.8]), normal(steps)


def hidden_markov(steps=1000, states=10):
    def loss(np, scan, model, seen):
        scores, means = model
        moves = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)

        def step(belief, x):
            joint = (belief @ moves) * np.exp(-((x - means) ** 2) / 2)
            return joint / joint.sum(), np.log(joint.sum())

        return -np.sum(scan(step, np.ones(states) / states, seen)[1])

    return loss, (normal(states, states), normal(states)), normal(steps)


def wave(steps=400, points=500):
    def loss(np, scan, speeds, start):
        def step(pair, _):
            u, before = pair
            inside = 2 * u[1:-1] - before[1:-1] + speeds * (u[2:] - 2 * u[1:-1] + u[:-2])
            return (np.concatenate([np.zeros(1), inside, np.zeros(1)]), u), u[points // 3]

        return np.sum(scan(step, (start, start), None, steps)[1] ** 2)

    return loss, numpy.full(points - 2, 0.3), normal(points)


def gru(steps=80, units=48, batch=16, features=8, dtype=numpy.float32):
    def loss(np, scan, weights, xs):
        W, U = weights

        def step(h, x):
            a, b = np.split(x @ U, 3, axis=1), np.split(h @ W, 3, axis=1)
            reset, keep = (1 / (1 + np.exp(-(a[i] + b[i]))) for i in range(2))
            return keep * h + (1 - keep) * np.tanh(a[2] + reset * b[2]), None

        return np.mean(scan(step, np.zeros((batch, units), dtype), xs)[0] ** 2)

    weights = [normal(n, 3 * units, scale=n**-0.5, dtype=dtype) for n in (units, features)]
    return loss, weights, normal(steps, batch, features, dtype=dtype)


TABLE = {
    "Runge-Kutta on two equations, 1,000 steps": runge_kutta,
    "Kalman likelihood, 4 states, 2 observed, 500 steps": kalman,
    "y ← a y + tanh(b x), 2,000 steps": recurrence,
    "Heat equation on 64 × 64, 200 steps": heat,
    "RNN of 128 units, batch 32, 50 steps, float32": rnn,
}
OTHERS = {
    "A network of 16 units controls a pendulum, 300 steps": pendulum,
    "GARCH likelihood, 3,000 steps": garch,
    "Hidden Markov model of 10 states, 1,000 steps": hidden_markov,
    "Wave equation on 500 points, 400 steps": wave,
    "Heat in a plate of 50 × 90 with fixed edges, 150 steps": plate,
    "GRU of 48 units, batch 16, 80 steps, float32": gru,
    "Kalman likelihood, 9 states, 5 observed, 300 steps": partial(kalman, 300, 9, 5),
}


def plain_for(step, carry, xs, length=None):
    """Do what `scan` does, as a user would without it."""
    ys = []
    for i in range(length or len(xs)):
        carry, y = step(carry, None if xs is None else xs[i])
        ys.append(y)
    return carry, None if ys[0] is None else numpy.stack(ys)


def contender(name, loss):
    if name == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.jit(jax.numpy.sin)(1.0)  # Each library's own start is no part of a first result.
        compiled = jax.jit(jax.value_and_grad(partial(loss, jax.numpy, jax.lax.scan)))
        return lambda *args: jax.block_until_ready(compiled(*args)), jax.device_put
    mg.jit(lambda x: numpy.sin(x))(numpy.ones(2))
    f = mg.value_and_grad(partial(loss, numpy, mg.scan if name == "scan" else plain_for))
    return f if name == "uncompiled" else mg.jit(f), lambda args: args


def start(name, program):
    """Return a call, its first result, and the seconds until that."""
    loss, *args = program()
    function, place = contender(name, loss)
    call, started = partial(function, *place(args)), time.perf_counter()
    return call, flatten(call())[0], time.perf_counter() - started


def best(calls, rounds=7, seconds=0.05):
    """Return the least time of each call. They take turns, so that all meet the same noise."""
    counts = {
        name: int(seconds / timeit.timeit(call, number=1)) + 1 for name, call in calls.items()
    }
    times = [
        {name: timeit.timeit(calls[name], number=n) / n for name, n in counts.items()}
        for _ in range(rounds)
    ]
    return {name: min(each[name] for each in times) for name in calls}


def header(*titles):
    print(f"| {' | '.join(titles)} |\n|---{'|--:' * (len(titles) - 1)}|")


def row(program):
    calls, results, first = {}, {}, {}
    for name in ("jax", "scan", "for", "uncompiled"):
        calls[name], results[name], first[name] = start(name, program)
        for found, expected in zip(flatten(calls[name]())[0], results["jax"], strict=True):
            tolerance = 1e-9 if expected.dtype == float else 1e-4
            numpy.testing.assert_allclose(found, expected, 0, tolerance * abs(expected).max())
    seconds = best({"uncompiled": calls.pop("uncompiled")}, 3) | best(calls)
    allowed = 3 * seconds["uncompiled"] + first["jax"]
    return [
        *[f"{1e6 * seconds[name]:,.0f}" for name in ("jax", "scan")],
        f"{seconds['jax'] / seconds['scan']:.1f}×",
        f"{seconds['for'] / seconds['scan']:.2f}",
        *[f"{first[name]:.2f}" for name in ("jax", "scan", "for")],
        f"{allowed:.2f}",
    ]


def footprint(name, program):
    """Return the seconds per call, and the megabytes by which the calls raise the peak memory."""
    contender(name, program()[0])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call, _, first = start(name, program)
    seconds = best({name: call}, 3)[name]
    return first, seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def growth():
    header("program", "steps", "with", "first result, s", "per call, ms", "memory, MB")
    cases = [
        (f, n * times)
        for f, n in ((runge_kutta, 1000), (kalman, 500), (heat, 200), (rnn, 50))
        for times in (1, 10)
    ]
    cases = [(f.__name__, f, n, name) for name in ("scan", "for") for f, n in cases]
    cases += [("heat, 256 × 256", partial(heat, side=256), 500, name) for name in ("scan", "jax")]
    for title, program, steps, name in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            first, seconds, memory = pool.submit(footprint, name, partial(program, steps)).result()
        print(
            f"| {title} | {steps:,} | {name} | {first:.2f} | {1e3 * seconds:.3f} | {memory:.0f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="only the programs whose title has one of these")
    parser.add_argument("--others", action="store_true", help="further programs")
    parser.add_argument("--growth", action="store_true", help="time and memory at other lengths")
    options = processors.parse(parser)
    if options.growth:
        return growth()
    firsts = "first result, s: JAX", "`scan`", "`for`", "3 plain calls + JAX's"
    header("program", "JAX, µs", "`scan`, µs", "speedup", "`for` / `scan`", *firsts)
    for title, program in (TABLE | OTHERS if options.others else TABLE).items():
        if not options.words or any(word.lower() in title.lower() for word in options.words):
            print(f"| {title} | {' | '.join(row(program))} |", flush=True)
    return None


if __name__ == "__main__":
    main()
