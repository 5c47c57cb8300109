"""Fixed costs, beside each one's natural peer: importing, one small call, scalars, `predict`.

pip install ".[all]" jax micrograd && python benchmarks/overheads.py [--avx2]
"""

import argparse
import gc
import os
import subprocess
import sys
import timeit
import warnings

import jax
import numpy as np
import processors
from micrograd.engine import Value
from sklearn.neural_network import MLPRegressor

import minigrad as mg

XOR = """
import minigrad as mg
X, T = mg.datasets.xor()
net = mg.MLP([2, 4, 1], seed=0)
mg.fit(net, X, T, optimizer="sgd", lr=0.1, batch_size=1, epochs=2000, shuffle=False)
assert (net.classify(X) == T.ravel()).all()
"""
XOR_IN_JAX = """
import jax, jax.numpy as jnp, numpy as np
X, T = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([[0], [1], [1], [0.0]])
rng = np.random.default_rng(0)
params = [rng.uniform(-1, 1, shape) for shape in ((2, 4), 4, (4, 1), 1)]
def output(p, x): return jnp.tanh(x @ p[0] + p[1]) @ p[2] + p[3]
def step(p, pair):
    grads = jax.grad(lambda p: 0.5 * ((output(p, pair[0]) - pair[1]) ** 2).sum())(p)
    return [w - 0.1 * g for w, g in zip(p, grads)], None
@jax.jit
def train(p):
    p = jax.lax.fori_loop(0, 2000, lambda _, p: jax.lax.scan(step, p, (X, T))[0], p)
    return output(p, X)
assert ((np.asarray(train(params)) > 0.5) == T).all()
"""


def process(source):
    # As after an install, Python may keep its compiled modules.
    env = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    return lambda: subprocess.run([sys.executable, "-c", source], check=True, env=env)


def small_call():
    def f(x, xp):
        return xp.sum(xp.tanh(x) ** 2 + 0.5 * x[::-1] * x)

    jax.config.update("jax_enable_x64", True)
    x = np.linspace(-1, 1, 10)
    on_device = jax.numpy.asarray(x)
    ours = mg.jit(mg.value_and_grad(lambda x: f(x, np)))
    theirs = jax.jit(jax.value_and_grad(lambda x: f(x, jax.numpy)))
    np.testing.assert_allclose(ours(x)[1], theirs(on_device)[1])
    return lambda: ours(x), lambda: theirs(on_device)[1].block_until_ready()


def scalars():
    def run(make):
        a, b = make(0.5), make(-1.5)
        y = a
        for _ in range(100):
            y = (y * a + b) * 0.5 + 1.0
        y.backward()
        return a.grad

    def ours():
        return run(lambda x: mg.Tensor(x, requires_grad=True))

    np.testing.assert_allclose(ours(), run(Value))
    return ours, lambda: run(Value)


def predict(rows):
    X = np.random.default_rng(0).normal(size=(rows, 64))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = MLPRegressor(hidden_layer_sizes=(100,), activation="tanh", max_iter=1).fit(
            X[:9], X[:9, :10]
        )
    ours = mg.MLP.from_weights([w.T for w in theirs.coefs_], theirs.intercepts_)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-12)
    return lambda: ours.predict(X), lambda: theirs.predict(X)


def best_seconds(*functions):
    """Time the functions in turn, with the cycle collector on as users have it."""
    gc.freeze()  # What the peers' imports left should not slow anyone's collections.
    timers = [timeit.Timer(function, gc.enable) for function in functions]
    counts = [timer.autorange()[0] for timer in timers]
    return np.min(
        [[timer.timeit(n) / n for timer, n in zip(timers, counts)] for _ in range(7)], axis=0
    )


def main():
    processors.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    print("| task | minigrad | peer | peer's time | peer over minigrad |\n|---|--:|---|--:|--:|")
    for task, peer, functions in [
        (
            "a process that only imports it",
            "NumPy",
            (process("import minigrad"), process("import numpy")),
        ),
        ("a process that trains XOR", "JAX", (process(XOR), process(XOR_IN_JAX))),
        ("400 scalar ops, forward and backward", "micrograd", scalars()),
        ("a call of `jit(value_and_grad(f))` on 10 numbers", "JAX", small_call()),
        ("`predict`, 64-100-10, one pattern", "scikit-learn", predict(1)),
        ("`predict`, 64-100-10, 100,000 patterns", "scikit-learn", predict(100_000)),
    ]:
        ours, theirs = best_seconds(*functions)
        unit, scale = ("µs", 1e6) if ours < 1e-3 else ("ms", 1e3)
        times = [f"{seconds * scale:.3g} {unit}" for seconds in (ours, theirs)]
        print(f"| {task} | {times[0]} | {peer} | {times[1]} | {theirs / ours:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
