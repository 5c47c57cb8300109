"""Levenberg-Marquardt beside SciPy's `least_squares` with finite differences.

Each fits a 1-20-1 tanh network to 500 points, from the same weights, and is stopped as soon as it
is below the same root mean square error. The faster of SciPy's methods is the one to beat.

    python benchmarks/least_squares.py [--quick] [--avx2]
"""

import argparse
import math
import time
from contextlib import suppress
from functools import partial

import numpy as np
import processors
from scipy.optimize import least_squares

import minigrad as mg

HIDDEN = 20
x = np.linspace(-1, 1, 500)
noise = np.random.default_rng(0).normal(0, 0.05, len(x))
PROBLEMS = {  # The targets, and the error to reach.
    "sin(2πx)": (np.sin(2 * np.pi * x), 1e-4),
    "Runge's function": (1 / (1 + 25 * x**2), 1e-4),
    "noisy chirp": (np.sin(8 * x**2) + noise, 0.05),
}


class Reached(Exception):
    """Ends SciPy's run from inside, since its "lm" takes no callback."""


def with_minigrad(net, t, goal):
    """Return the error reached and the number of Jacobians."""
    history = mg.fit(
        net, x, t, optimizer="lm", epochs=1000, callback=lambda h: 2 * h.loss[-1] < goal**2
    )
    return math.sqrt(2 * history.loss[-1]), history.epochs


def with_scipy(method, net, t, goal):
    """Return the error reached and the number of Jacobians, as judged from the evaluations."""
    start = np.concatenate([p.data for p in net.parameters()], axis=None)
    errors, budget = [], 1000 * (len(start) + 1)

    def residuals(p):
        w, b, v = p[:-1].reshape(3, HIDDEN)
        r = np.tanh(x[:, None] * w + b) @ v + p[-1] - t
        errors.append(math.sqrt(r @ r / len(r)))
        if errors[-1] < goal or len(errors) > budget:
            raise Reached
        return r

    with suppress(Reached):
        least_squares(residuals, start, method=method, ftol=1e-14, xtol=1e-14, gtol=1e-14)
    return min(errors), len(errors) // (len(start) + 1)


CONTENDERS = {
    "minigrad": with_minigrad,
    "SciPy trf": partial(with_scipy, "trf"),
    "SciPy lm": partial(with_scipy, "lm"),
}


def measure(contender, t, goal, seed):
    """Return the seconds to the goal, which are infinite for a miss, and the Jacobians taken."""
    net = mg.MLP([1, HIDDEN, 1], seed=seed)
    started = time.perf_counter()
    error, jacobians = contender(net, t, goal)
    return time.perf_counter() - started if error < goal else math.inf, jacobians


def long_runs(epochs):
    """Print what compiling gains. The first call of each method pays for it."""
    print("\n| method | epochs | `jit=False`, ms | first call, ms | later calls, ms | speed-up |")
    print("|---" + "|--:" * 5 + "|")

    t = PROBLEMS["noisy chirp"][0]

    def seconds(method, jit):
        net, started = mg.MLP([1, HIDDEN, 1], seed=0), time.perf_counter()
        history = mg.fit(net, x, t, optimizer=method, epochs=epochs, jit=jit)
        assert history.epochs == epochs
        return time.perf_counter() - started

    for method in "lm", "lbfgs":
        plain, auto = np.transpose(
            [[seconds(method, j) for j in (False, "auto")] for _ in range(5)]
        )
        cells = " | ".join(f"{1000 * t:,.0f}" for t in (plain.min(), auto[0], auto.min()))
        print(f'| `"{method}"` | {epochs:,} | {cells} | {plain.min() / auto.min():.2f}× |')


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one seed and a loose goal")
    quick = processors.parse(parser).quick
    seeds = range(1 if quick else 7)
    for contender in CONTENDERS.values():  # Imports and first calls are not timed.
        measure(contender, x, 0.1, 0)
    print(
        f"Medians of {len(seeds)} starts: milliseconds (Jacobians, starts that reached the goal)\n"
    )
    print(f"| problem | RMSE | {' | '.join(CONTENDERS)} | speed-up |\n{'|---' * 6}|")
    for name, (t, goal) in PROBLEMS.items():
        goal, cells, medians = 0.1 if quick else goal, [], []
        for contender in CONTENDERS.values():
            seconds, jacobians = np.transpose([measure(contender, t, goal, s) for s in seeds])
            medians.append(np.median(seconds))
            reached = np.isfinite(seconds).sum()
            cells.append(f"{1000 * medians[-1]:.0f} ({np.median(jacobians):.0f}, {reached})")
        print(f"| {name} | {goal:g} | {' | '.join(cells)} | {min(medians[1:]) / medians[0]:.1f}× |")
    long_runs(20 if quick else 2000)


if __name__ == "__main__":
    main()
