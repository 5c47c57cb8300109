"""Time per step of `mg.fit` for a LeNet and an LSTM, beside JAX and PyTorch, in float32.

    pip install ".[jit]" jax torch && python benchmarks/layers.py [--others] [--avx2]

All three start from the same weights and take Adam steps on a cross-entropy. Their losses over the
first epoch have to agree before any is timed.
"""

import argparse
import time
from functools import partial

import jax
import numpy as np
import processors
import torch
from jax import numpy as jnp

import minigrad as mg

STEPS, RATE = 40, 1e-3


def lenet(batch=64, side=28, channels=(1, 6, 16), kernel=5):
    flat = channels[2] * (((side - kernel + 1) // 2 - kernel + 1) // 2) ** 2

    def layers(nn, relu, **options):
        found = []
        for pair in zip(channels, channels[1:]):
            found += [nn.Conv2d(*pair, kernel, **options), relu, nn.MaxPool2d(2)]
        found.append(nn.Flatten())
        for pair in ((flat, 120), (120, 84), (84, 10)):
            found += [nn.Linear(*pair, **options), relu]
        return found[:-1]

    def in_jax(weights, x):
        x = x.transpose(0, 2, 3, 1)  # XLA prefers the channels last.
        for w, b in zip(weights[:4:2], weights[1:4:2]):
            order = "NHWC", "OIHW", "NHWC"
            x = jax.nn.relu(
                jax.lax.conv_general_dilated(x, w, (1, 1), "VALID", dimension_numbers=order) + b
            )
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        for w, b in zip(weights[4:-2:2], weights[5:-2:2]):
            x = jax.nn.relu(x @ w.T + b)
        return x @ weights[-2].T + weights[-1]

    ours = mg.Sequential(*layers(mg, mg.relu, seed=0, dtype=np.float32))
    return (
        ours,
        torch.nn.Sequential(*layers(torch.nn, torch.nn.ReLU())),
        in_jax,
        (batch, channels[0], side, side),
    )


class LastOutput(torch.nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0][:, -1]


def lstm(batch=32, steps=50, units=64, features=16):
    def in_jax(weights, x):
        w, u, b, c, v, d = weights

        def step(state, given):
            i, f, g, o = jnp.split(given + state[0] @ u.T, 4, axis=1)
            cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

        zeros = jnp.zeros((len(x), units), x.dtype)
        return jax.lax.scan(step, (zeros, zeros), x.swapaxes(0, 1) @ w.T + b + c)[0][0] @ v.T + d

    options = {"seed": 0, "dtype": np.float32}
    ours = mg.Sequential(
        mg.LSTM(features, units, last=True, **options), mg.Linear(units, 10, **options)
    )
    theirs = torch.nn.Sequential(
        LastOutput(features, units, batch_first=True), torch.nn.Linear(units, 10)
    )
    return ours, theirs, in_jax, (batch, steps, features)


TABLE = {"LeNet, 28 × 28, batch 64": lenet, "LSTM of 64 units, 50 steps, batch 32": lstm}
OTHERS = {
    "3 × 3 filters, 3-24-40 channels, 22 × 22, batch 20": partial(lenet, 20, 22, (3, 24, 40), 3),
    "LSTM of 100 units, 30 steps, batch 10": partial(lstm, 10, 30, 100, 5),
}


def in_minigrad(net, X, labels, batch):
    optimizer = mg.Adam(net.parameters(), lr=RATE)
    options = {"loss": "cross_entropy", "batch_size": batch, "shuffle": False, "standardize": False}
    return lambda epochs: mg.fit(
        net, X, labels, optimizer=optimizer, epochs=epochs, jit=True, **options
    ).loss[-1]


def in_torch(net, weights, X, labels, batch):
    for parameter, value in zip(net.parameters(), weights, strict=True):
        parameter.data = torch.tensor(value)
    optimizer, batches = (
        torch.optim.Adam(net.parameters(), RATE),
        [torch.tensor(x).split(batch) for x in (X, labels)],
    )

    def step(x, t):
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(net(x), t)).backward()
        optimizer.step()
        return loss.item()

    return lambda epochs: [np.mean(list(map(step, *batches))) for _ in range(epochs)][-1]


def with_jax(forward, weights, X, labels, batch):
    def loss(weights, x, t):
        return -jnp.take_along_axis(jax.nn.log_softmax(forward(weights, x)), t[:, None], 1).mean()

    @partial(jax.jit, donate_argnums=0)
    def step(state, x, t):
        count, (value, grads) = state[0] + 1, jax.value_and_grad(loss)(state[1], x, t)
        means = [0.9 * m + 0.1 * g for m, g in zip(state[2], grads)]
        squares = [0.999 * v + 0.001 * g * g for v, g in zip(state[3], grads)]
        weights = [
            w - RATE * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
            for w, m, v in zip(state[1], means, squares)
        ]
        return (count, weights, means, squares), value

    states = [(jnp.float32(0), *[[jnp.array(w * k) for w in weights] for k in (1, 0, 0)])]
    batches = [jax.device_put(np.split(x, len(x) // batch)) for x in (X, labels)]

    def train(epochs):
        for _ in range(epochs):
            losses = []
            for x, t in zip(*batches):
                states[0], value = step(states[0], x, t)
                losses.append(value)
        return np.mean(losses)

    return train


def row(make):
    ours, theirs, forward, (batch, *shape) = make()
    rng, weights = np.random.default_rng(0), [p.data.copy() for p in ours.parameters()]
    data = (
        rng.normal(size=(STEPS * batch, *shape)).astype(np.float32),
        np.arange(STEPS * batch) % 10,
        batch,
    )
    trainers = [
        in_minigrad(ours, *data),
        with_jax(forward, weights, *data),
        in_torch(theirs, weights, *data),
    ]

    def timed(train, epochs):
        started = time.perf_counter()
        return train(epochs), time.perf_counter() - started

    (loss, first), *others = (timed(train, 1) for train in trainers)
    np.testing.assert_allclose([each[0] for each in others], loss, 1e-3)
    rounds = [[timed(train, 10)[1] / (10 * STEPS) for train in trainers] for _ in range(3)]
    own, *peers = np.min(rounds, axis=0)
    return *[f"{1e6 * x:,.0f}" for x in (own, *peers)], f"{min(peers) / own:.2f}×", f"{first:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--others", action="store_true", help="further sizes")
    table = TABLE | OTHERS if processors.parse(parser).others else TABLE
    print(
        "| network | minigrad, µs | JAX, µs | PyTorch, µs | against the faster | first epoch, s |"
    )
    print("|---" + "|--:" * 5 + "|")
    for title, make in table.items():
        print(f"| {title} | {' | '.join(row(make))} |", flush=True)


if __name__ == "__main__":
    main()
