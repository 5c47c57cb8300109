"""Value and gradient of SciPy's functions, the FFT and complex arithmetic, beside HIPS autograd.

    pip install ".[scipy,jit]" autograd jax torch && python benchmarks/scientific.py [WORD ...]

Each program is written once, for either library's modules, and the two have to agree. Where
autograd has no such function, the table gives the time of SciPy's value alone. The last line is a
compiled phase retrieval beside JAX's.
"""

import argparse
import warnings
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import autograd
import numpy
from functions import best_times, numbers

import minigrad as mg

# The length of a vector (v), the side of a matrix (n), a kernel (k), and the states of an ODE (s).
SIZES = {
    "small": {"v": 12, "n": 4, "k": 3, "s": 2},
    "large": {"v": 65_536, "n": 256, "k": 9, "s": 60},
}
MODULES = "special", "stats", "linalg", "signal", "integrate"


def library(package, *more):
    modules = {name: import_module(f"{package}.scipy.{name}") for name in (*MODULES, *more)}
    return SimpleNamespace(np=import_module(f"{package}.numpy"), **modules)


def definite(m, a):
    return a @ a.T / len(a) + m.np.eye(len(a))


def spectrum(m, transform, x):
    return m.np.abs(getattr(m.np.fft, transform)(x))


def bands(m, x):
    return m.linalg.solve_banded((1, 1), m.np.stack([x, x + 4, x[::-1]]), x)


def decay(m, rates, start):
    def slope(y, t, rates):
        return m.np.tanh(rates @ y / len(start)) - y

    return m.integrate.odeint(slope, start, numpy.linspace(0, 2, 10), make_tuple(m, rates))


def make_tuple(m, *items):
    return items if m.np.__name__.startswith("minigrad") else autograd.builtins.tuple(items)


def chain(m, x):
    return m.sparse.diags_array([-x[1:], x + 3, -x[1:]], offsets=[-1, 0, 1], format="csc")


CASES = {
    "complex: exp and abs": ("v v", lambda m, x, y: m.np.abs(m.np.exp(1j * x) + y)),
    "complex: product": ("nn nn", lambda m, a, b: m.np.real((a + 1j * b) @ (b - 1j * a))),
    "complex: eig": ("nn", lambda m, a: m.np.abs(m.np.linalg.eig(a + 1j * a.T**2)[0])),
    "fft: fft": ("v", lambda m, x: spectrum(m, "fft", x)),
    "fft: rfft": ("v", lambda m, x: spectrum(m, "rfft", x)),
    "fft: fft2": ("nn", lambda m, x: spectrum(m, "fft2", x)),
    "fft: irfft2": ("nn", lambda m, x: m.np.fft.irfft2(m.np.fft.rfft2(x) ** 2)),
    "numpy: array of a list": ("v v", lambda m, x, y: m.np.array([x, y, x * y])),
    "special: logsumexp": ("nn", lambda m, x: m.special.logsumexp(x, axis=1)),
    "special: gammaln": ("v", lambda m, x: m.special.gammaln(x)),
    "special: beta": ("v v", lambda m, a, b: m.special.beta(a, b)),
    "special: gammainc": ("v", lambda m, x: m.special.gammainc(2.5, x)),
    "special: betainc": ("v", lambda m, x: m.special.betainc(2.5, 1.5, x / 2)),
    "special: polygamma": ("v", lambda m, x: m.special.polygamma(1, x)),
    "special: j1": ("v", lambda m, x: m.special.j1(x)),
    "special: iv": ("v", lambda m, x: m.special.iv(2, x)),
    "stats: norm.logpdf": ("v v v", lambda m, x, a, b: m.stats.norm.logpdf(x, a, b)),
    "stats: norm.cdf": ("v", lambda m, x: m.stats.norm.cdf(x)),
    "stats: t.logpdf": ("v v", lambda m, x, df: m.stats.t.logpdf(x, df, 0.5, 2.0)),
    "stats: gamma.logpdf": ("v v", lambda m, x, a: m.stats.gamma.logpdf(x, a)),
    "stats: beta.pdf": ("v v v", lambda m, x, a, b: m.stats.beta.pdf(x / 2, a, b)),
    "stats: poisson.logpmf": ("v", lambda m, mu: m.stats.poisson.logpmf(3, mu)),
    "stats: dirichlet.logpdf": (
        "v v",
        lambda m, x, a: m.stats.dirichlet.logpdf(x / m.np.sum(x), a),
    ),
    "stats: multivariate_normal.logpdf": (
        "nn n nn",
        lambda m, x, mean, a: m.stats.multivariate_normal.logpdf(x, mean, definite(m, a)),
    ),
    "linalg: solve": ("nn n", lambda m, a, b: m.linalg.solve(definite(m, a), b)),
    "linalg: solve_triangular": (
        "nn nn",
        lambda m, a, b: m.linalg.solve_triangular(a / len(a) + m.np.eye(len(a)), b),
    ),
    "linalg: solve_banded": ("v", bands),
    "linalg: solve_sylvester": (
        "nn nn",
        lambda m, a, q: m.linalg.solve_sylvester(definite(m, a), definite(m, q), q),
    ),
    "linalg: sqrtm": ("nn", lambda m, a: m.linalg.sqrtm(definite(m, a))),
    "linalg: expm": ("nn", lambda m, a: m.linalg.expm(a / len(a))),
    "signal: convolve": ("v k", lambda m, x, k: m.signal.convolve(x, k)),
    "signal: convolve in 2-D": ("nn kk", lambda m, x, k: m.signal.convolve(x, k, mode="valid")),
    "integrate: odeint": ("ss s", decay),
    "sparse: product": ("v v", lambda m, x, y: chain(m, x) @ y),
    "sparse: spsolve": ("v v", lambda m, x, y: m.sparse.linalg.spsolve(chain(m, x), y)),
    "optimize: root": (
        "ss s",
        lambda m, a, b: m.optimize.root(lambda x: x + m.np.tanh(a @ x) / len(b) - b, b * 0).x,
    ),
}


def row(case, sizes, ours, theirs):
    """Return our seconds, the peer's, and what the peer is."""
    rng, (shapes, function) = numpy.random.default_rng(0), case
    args = [rng.uniform(0.5, 1.5, [sizes[x] for x in word]) for word in shapes.split()]

    def call(value_and_grad, m):
        gradient = value_and_grad(
            lambda *xs: m.np.sum(function(m, *xs) ** 2), tuple(range(len(args)))
        )
        return partial(gradient, *args)

    calls = {
        "minigrad": call(mg.value_and_grad, ours),
        "autograd": call(autograd.value_and_grad, theirs),
    }
    found = numbers(calls["minigrad"]())
    try:
        expected = numbers(calls["autograd"]())
    except (AttributeError, NotImplementedError):
        calls = {"minigrad": calls["minigrad"], "SciPy's value": partial(function, ours, *args)}
    else:
        for a, b in zip(found, expected, strict=True):
            numpy.testing.assert_allclose(a, b, 0, 1e-5 * abs(b).max())
    return *best_times(calls, quick=False).values(), list(calls)[1]


def phase_retrieval(side=256):
    import jax

    jax.config.update("jax_enable_x64", True)

    def loss(np, phase, size, seen):
        return np.mean((np.abs(np.fft.fft2(size * np.exp(1j * phase))) - seen) ** 2)

    args = numpy.random.default_rng(0).uniform(0, 3, (3, side, side))
    theirs, given = jax.jit(jax.grad(partial(loss, jax.numpy))), jax.device_put(list(args))
    calls = {
        "minigrad": partial(mg.jit(mg.grad(partial(loss, numpy))), *args),
        "JAX": lambda: theirs(*given).block_until_ready(),
    }
    for _ in range(2):
        numpy.testing.assert_allclose(calls["minigrad"](), calls["JAX"](), 0, 1e-10)
    ours, peers = best_times(calls, quick=False).values()
    print(
        f"\nPhase retrieval, compiled: {1e6 * ours:,.0f} µs, {peers / ours:.2f} times JAX's speed"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="only the rows whose label has one of these")
    words = parser.parse_args().words or [""]
    warnings.simplefilter("ignore")
    ours, theirs = library("minigrad", "sparse", "optimize"), library("autograd")
    import_module("minigrad.scipy.sparse.linalg")
    print("| function | small, µs | speedup | large, µs | speedup | against |")
    print("|---|--:|--:|--:|--:|---|")
    for label, case in CASES.items():
        if any(word in label for word in words):
            found = [row(case, sizes, ours, theirs) for sizes in SIZES.values()]
            cells = [f"{1e6 * own:,.0f} | {peers / own:.2f}" for own, peers, _ in found]
            print(f"| {label} | {' | '.join(cells)} | {found[0][2]} |", flush=True)
    if any(word in "phase retrieval" for word in words):
        phase_retrieval()


if __name__ == "__main__":
    main()
