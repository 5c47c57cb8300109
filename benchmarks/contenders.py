"""One training problem, written for minigrad and, at their best, for each peer.

Each contender is a function of the problem that returns `train(epochs)`. That starts from the
problem's weights, and returns the loss per pattern in the last epoch.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

import minigrad as mg

BETAS, EPS = (0.9, 0.999), 1e-8


class Problem(NamedTuple):
    """A network with tanh or radial units and ½ Σ (t − z)², or with ReLU and cross-entropy."""

    sizes: tuple[int, ...]
    batch: int
    dtype: type
    optimizer: str
    kind: str = "tanh"
    shuffle: bool = False

    @property
    def rows(self):
        return self.batch * (4096 if self.batch == 1 else 128 if self.weights < 10**6 else 16)

    @property
    def weights(self):
        return sum(a * b for a, b in pairwise(self.sizes))

    @property
    def lr(self):
        return 1e-3 if self.optimizer == "adam" else 0.01

    @property
    def flops(self):
        """The arithmetic in the matrix products of one step. The input needs no gradient."""
        return 2 * self.batch * (3 * self.weights - self.sizes[0] * self.sizes[1])

    def data(self):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.rows, self.sizes[0]))
        T = np.tanh(X @ rng.normal(size=(self.sizes[0], self.sizes[-1])) / self.sizes[0] ** 0.5)
        if self.kind == "relu":
            T = np.eye(self.sizes[-1])[T.argmax(1)]
        return X.astype(self.dtype), T.astype(self.dtype)

    def model(self):
        if self.kind == "rbf":
            n_in, units, n_out = self.sizes
            centers = np.random.default_rng(1).normal(size=(units, n_in))
            return mg.RBF(centers, np.full(units, 2.0), n_out, seed=0, dtype=self.dtype)
        output = "softmax" if self.kind == "relu" else "linear"
        return mg.MLP(self.sizes, self.kind, output, seed=0, dtype=self.dtype)

    def start(self):
        """Return the first weights, with each matrix as in × out."""
        model = self.model()
        radial = [model.centers.data, model.width.data] if self.kind == "rbf" else []
        layers = [model.output] if self.kind == "rbf" else model.layers
        return radial + [
            x for layer in layers for x in (layer.weight.data.T.copy(), layer.bias.data)
        ]

    def orders(self, epochs):
        """Yield the order of the rows in each epoch, as `fit` draws it from seed 0."""
        rng = np.random.default_rng(0)
        for _ in range(epochs):
            yield rng.permutation(self.rows) if self.shuffle else None


def minigrad(problem, jit=True):
    X, T = problem.data()
    model = problem.model()
    start = model.state_dict()
    T = T.argmax(1) if problem.kind == "relu" else T

    def train(epochs):
        model.load_state_dict(start)
        history = mg.fit(
            model, X, T, optimizer=problem.optimizer, lr=problem.lr, batch_size=problem.batch,
            epochs=epochs, shuffle=problem.shuffle, seed=0, jit=jit,
        )  # fmt: skip
        assert history.compiled == jit
        return history.loss[-1]

    return train


def jax(problem, scan=True):
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def loss(params, x, t):
        if problem.kind == "rbf":
            centers, width, *params = params
            x = jnp.exp(((x[:, None] - centers) ** 2).sum(-1) * (-0.5 / width**2))
        for i in range(0, len(params), 2):
            x = (jax.nn.relu(x) if problem.kind == "relu" else jnp.tanh(x)) if i else x
            x = x @ params[i] + params[i + 1]
        if problem.kind == "relu":
            return -(t * jax.nn.log_softmax(x)).sum() / len(x)
        return 0.5 * ((x - t) ** 2).sum()

    def step(state, batch):
        value, grads = jax.value_and_grad(loss)(state[0], *batch)
        if problem.optimizer == "sgd":
            return ([p - problem.lr * g for p, g in zip(state[0], grads)],), value
        params, m, v, count = state
        m = [BETAS[0] * a + (1 - BETAS[0]) * g for a, g in zip(m, grads)]
        v = [BETAS[1] * a + (1 - BETAS[1]) * g * g for a, g in zip(v, grads)]
        root = jnp.sqrt(1 - BETAS[1] ** (count + 1))
        rate = problem.lr * root / (1 - BETAS[0] ** (count + 1))
        params = [p - rate * a / (jnp.sqrt(b) + EPS * root) for p, a, b in zip(params, m, v)]
        return (params, m, v, count + 1), value

    def epoch(state, data, order):
        data = data if order is None else [x[order] for x in data]
        return jax.lax.scan(step, state, [x.reshape(-1, problem.batch, x.shape[1]) for x in data])

    one_step, one_epoch = jax.jit(step, donate_argnums=0), jax.jit(epoch, donate_argnums=0)
    data, start = [jnp.asarray(x) for x in problem.data()], problem.start()

    def batches(order):
        rows = problem.rows // problem.batch
        return list(zip(*[jnp.split(x if order is None else x[order], rows) for x in data]))

    in_order = None if scan or problem.shuffle else batches(None)

    def train(epochs):
        state = ([jnp.array(p) for p in start],)
        if problem.optimizer == "adam":
            moments = [[jnp.zeros_like(p) for p in state[0]] for _ in BETAS]
            state += (*moments, jnp.zeros((), problem.dtype))
        for order in problem.orders(epochs):
            if scan:
                state, values = one_epoch(state, data, order)
            else:
                values = []
                for batch in in_order or batches(order):
                    state, value = one_step(state, batch)
                    values.append(value)
        return _per_pattern(problem, np.sum(jax.device_get(values), dtype=np.float64))

    return train


def pytorch(problem):
    import torch

    X, T = (torch.from_numpy(x) for x in problem.data())
    T, start = T.argmax(1) if problem.kind == "relu" else T, problem.start()
    activation = torch.relu if problem.kind == "relu" else torch.tanh

    def loss(params, x, t):
        if problem.kind == "rbf":
            centers, width, *params = params
            x = torch.exp(((x[:, None] - centers) ** 2).sum(-1) * (-0.5 / width**2))
        for i in range(0, len(params), 2):
            x = torch.addmm(params[i + 1], activation(x) if i else x, params[i])
        if problem.kind == "relu":
            return torch.nn.functional.cross_entropy(x, t)
        return 0.5 * torch.nn.functional.mse_loss(x, t, reduction="sum")

    def train(epochs):
        params = [torch.tensor(p, requires_grad=True) for p in start]
        kind = torch.optim.Adam if problem.optimizer == "adam" else torch.optim.SGD
        optimizer = kind(params, lr=problem.lr)
        for order in problem.orders(epochs):
            total, data = 0.0, (X, T) if order is None else (X[order], T[order])
            for i in range(0, problem.rows, problem.batch):
                optimizer.zero_grad()
                value = loss(params, data[0][i : i + problem.batch], data[1][i : i + problem.batch])
                value.backward()
                optimizer.step()
                total += value.item()
        return _per_pattern(problem, total)

    return train


def by_hand(problem):
    """Backpropagation in plain NumPy, for the tanh networks."""
    (X, T), start = problem.data(), problem.start()

    def train(epochs):
        params, count = [p.copy() for p in start], 0
        moments = [(np.zeros_like(p), np.zeros_like(p)) for p in start]
        for order in problem.orders(epochs):
            total, data = 0.0, (X, T) if order is None else (X[order], T[order])
            for i in range(0, problem.rows, problem.batch):
                layers = [data[0][i : i + problem.batch]]
                for j in range(0, len(params) - 2, 2):
                    layers.append(np.tanh(layers[-1] @ params[j] + params[j + 1]))
                delta = layers[-1] @ params[-2] + params[-1] - data[1][i : i + problem.batch]
                total, count, grads = total + 0.5 * float(np.vdot(delta, delta)), count + 1, []
                for j in reversed(range(len(layers))):
                    grads[:0] = layers[j].T @ delta, delta.sum(0)
                    delta = delta @ params[2 * j].T * (1 - layers[j] ** 2) if j else None
                for p, g, (m, v) in zip(params, grads, moments):
                    if problem.optimizer == "adam":
                        m += (1 - BETAS[0]) * (g - m)
                        v += (1 - BETAS[1]) * (g * g - v)
                        g = (
                            m
                            / (np.sqrt(v / (1 - BETAS[1] ** count)) + EPS)
                            / (1 - BETAS[0] ** count)
                        )
                    p -= problem.lr * g
        return _per_pattern(problem, total)

    return train


def _per_pattern(problem, total):
    return float(total) * (problem.batch if problem.kind == "relu" else 1) / problem.rows
