"""Random networks in the styles that students write, with slips planted in the backpropagation."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import minigrad as mg


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


# The ways to write each activation, and its derivative in terms of its output.
ACTIVATIONS = {
    "sigmoid": ([sigmoid, mg.sigmoid, lambda a: np.exp(a) / (1 + np.exp(a))], lambda y: y - y * y),
    "tanh": ([np.tanh, lambda a: 2 / (1 + np.exp(-2 * a)) - 1], lambda y: 1 - y * y),
    "relu": (
        [lambda a: np.maximum(0, a), lambda a: np.where(a > 0, a, 0), lambda a: a * (a > 0)],
        lambda y: 1.0 * (y > 0),
    ),
    "leaky relu": (
        [lambda a: np.where(a > 0, a, 0.1 * a), lambda a: np.maximum(0.1 * a, a)],
        lambda y: np.where(y > 0, 1, 0.1),
    ),
    "softplus": ([lambda a: np.log(1 + np.exp(a)), mg.softplus], lambda y: 1 - np.exp(-y)),
    "linear": ([lambda a: a], np.ones_like),
}
OUTPUTS = [
    *[(name, "squared error") for name in ("linear", "sigmoid", "tanh")],
    *[(name, "cross-entropy") for name in ("sigmoid", "softmax")],
]
# Each slip, and the words that name it.
SLIPS = {
    "sign": "sign is flipped",
    "factor": "factor of (?!7 )",
    "batch size": "batch size",
    "transpose": "it is transposed",
    "transpose on the way back": "way back is transposed",
    "missing sum": "sum is missing",
    "missing f′": "f′ is missing",
    "f′ at the output": "evaluated at the output",
    "f′ at the net input": "evaluated at the net input",
    "another f′": "'s f′ is used",
    "extra f′": "once too often",
    "net input for activation": "in place of the activation",
    "error for δ": "in place of δ",
    "early update": "updated before",
    "forgotten regularizer": "regularizer is forgotten",
}
PATTERNS = 7
FORMS = ["dict", "class", "float", "pair", "step"]


class Model:
    def __init__(self, arrays):
        vars(self).update(arrays, name="mine")


class Submission:
    """A loss, and its backpropagation with the `slips` that map each kind to its layers."""

    def __init__(self, rng, depth=None, width=None):
        def pick(options):
            return options[rng.integers(len(options))]

        self.depth = depth or pick([1, 2, 3, 4])
        self.form = pick(FORMS)
        self.layout = pick(["rows", "columns", "one at a time"])
        self.bias = pick(["none", "vector", "extra column"])
        self.out_in, self.dot, self.mean, self.by_output = rng.random(4) < 0.5
        self.penalty, self.rate = pick([None, "L2", "L1"]), rng.uniform(0.05, 1)
        output, self.cost = pick(OUTPUTS)
        self.names = [pick([*ACTIVATIONS][:-1])] * (self.depth - 1) + [output]
        self.functions = [pick(ACTIVATIONS[n][0]) if n != "softmax" else None for n in self.names]
        self.other = pick(["sigmoid", "tanh", "relu"])
        sizes = [width or pick([2, 3, 3, 4, 5]) for _ in range(self.depth)]
        sizes.append(pick([1, 2, 3][output == "softmax" :]))
        self.X = rng.normal(size=(PATTERNS, sizes[0]))
        self.T = np.eye(max(sizes[-1], 2))[rng.integers(max(sizes[-1], 2), size=PATTERNS)]
        self.T = self.T[:, : sizes[-1]]
        self.arrays, self.slips = {}, {}
        self.epsilon, self.edit = 0, dict  # What the loss adds in a log; and what is handed in.
        for k, (inputs, units) in enumerate(pairwise(sizes), 1):
            W = rng.normal(size=(inputs + (self.bias == "extra column"), units)) / inputs**0.5
            self.arrays[f"W{k}"] = W.T.copy() if self.out_in else W
            if self.bias == "vector":
                self.arrays[f"b{k}"] = rng.normal(size=units) / 2

    def __repr__(self):
        shown = {k: v for k, v in vars(self).items() if k not in ("X", "T", "arrays", "functions")}
        return f"Submission({shown}, {[x.shape for x in self.arrays.values()]})"

    def activate(self, k, net, axis):
        if self.names[k - 1] != "softmax":
            return self.functions[k - 1](net)
        e = np.exp(net - net.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)

    def error(self, p, y, t, axis):
        """Return the cost of patterns whose features run along `axis`."""
        for k in range(1, self.depth + 1):
            if self.bias == "extra column":
                y = np.concatenate([y, np.ones(np.sum(t, axis, keepdims=True).shape)], axis)
            W = p[f"W{k}"] if self.out_in == (axis == 0) else p[f"W{k}"].T
            a, b = (W, y) if axis == 0 else (y, W)
            net = a.dot(b) if self.dot else a @ b
            if self.bias == "vector":
                net = net + (p[f"b{k}"][:, None] if self.layout == "columns" else p[f"b{k}"])
            y = self.activate(k, net, axis)
        if self.cost == "squared error":
            return np.sum((t - y) ** 2) / 2
        if self.names[-1] == "softmax":
            return -np.sum(t * np.log(y + self.epsilon))
        return -np.sum(t * np.log(y + self.epsilon) + (1 - t) * np.log(1 - y + self.epsilon))

    def loss(self, p):
        if self.layout == "one at a time":
            total = sum(self.error(p, x, t, 0) for x, t in zip(self.X, self.T))
        elif self.layout == "columns":
            total = self.error(p, self.X.T, self.T.T, 0)
        else:
            total = self.error(p, self.X, self.T, 1)
        total = total / PATTERNS if self.mean else total
        for W in (p[f"W{k + 1}"] for k in range(self.depth) if self.penalty):
            total = total + 0.05 * np.sum(W**2 / 2 if self.penalty == "L2" else np.abs(W))
        return total

    def slope(self, k, net, y, made):
        name = self.names[k - 1]
        slope = ACTIVATIONS[name][1]
        if made("missing f′"):
            return 1
        if made("f′ at the output"):
            return slope(self.functions[k - 1](y))
        if made("f′ at the net input"):
            return slope(net)
        if made("another f′") and self.other != name:
            (f, *_), slope = ACTIVATIONS[self.other]
            return slope(y if self.by_output and self.other != "relu" else f(net))
        return slope(y)

    def gradients(self, p, slips):
        """Backpropagate, with patterns in rows whatever the loss does: only the numbers show."""

        def made(slip):
            return k in slips.get(slip, ())

        def extended(y):
            return np.hstack([y, np.ones((PATTERNS, 1))]) if self.bias == "extra column" else y

        weights, nets, ys, found = {}, [self.X], [self.X], {}
        for k in range(1, self.depth + 1):
            weights[k] = p[f"W{k}"].T if self.out_in else p[f"W{k}"]
            nets.append(extended(ys[-1]) @ weights[k] + p.get(f"b{k}", 0))
            ys.append(self.activate(k, nets[-1], 1))
        error = (ys[-1] - self.T) / (PATTERNS if self.mean else 1)
        for k, W in reversed(weights.items()):
            if k == self.depth and self.cost == "cross-entropy":
                delta = error * ys[k] * (1 - ys[k]) if made("extra f′") else error
            else:
                delta = error * self.slope(k, nets[k], ys[k], made)
            x = extended((nets if made("net input for activation") else ys)[k - 1])
            rows = slice(-1 if made("missing sum") else 0, None)
            scale = -1 if made("sign") else 1
            scale *= 2 if made("factor") else 1
            scale *= (PATTERNS if self.mean else 1 / PATTERNS) if made("batch size") else 1
            dW = scale * x[rows].T @ delta[rows]
            square = W.shape == W.T.shape
            dW = dW.T if square and made("transpose") else dW
            if self.penalty and not made("forgotten regularizer"):
                dW = dW + 0.05 * (W if self.penalty == "L2" else np.sign(W))
            found[f"W{k}"] = dW.T if self.out_in else dW
            if self.bias == "vector":
                found[f"b{k}"] = scale * delta[rows].sum(0)
            W = W - self.rate * dW if made("early update") else W
            W = W.T if square and made("transpose on the way back") else W
            error = ((error if made("error for δ") else delta) @ W.T)[:, : ys[k - 1].shape[1]]
        return found

    def plant(self, slips):
        """Make `slips`, and tell whether each changes the numbers in each of its layers."""
        self.slips, wrong = slips, self.gradients(self.arrays, slips)
        fewer = [slips | {kind: layers - {k}} for kind, layers in slips.items() for k in layers]
        others = (self.gradients(self.arrays, each) for each in [*fewer, {}])
        return all(any(not np.allclose(g[n], wrong[n], 1e-4, 1e-9) for n in g) for g in others)

    def check(self):
        """Hand it in, in its form, and return the checker's report."""

        def gradients(p):
            return self.edit(self.gradients(p, self.slips))

        def loss(net):
            return self.loss(vars(net))

        def grad(net):
            return {f"d{k}": g for k, g in gradients(vars(net)).items()}

        def step(net):
            for name, g in gradients(vars(net)).items():
                vars(net)[name] -= 0 if g is None else 0.1 * g

        net = Model({name: x.copy() for name, x in self.arrays.items()})
        f, argument, options = {
            "dict": (self.loss, self.arrays, {"grad": gradients}),
            "class": (loss, net, {"grad": grad}),
            "float": (lambda net: float(loss(net)), net, {"grad": grad}),
            "pair": (lambda net: (loss(net), grad(net)), net, {"grad": True}),
            "step": (loss, net, {"step": step, "lr": 0.1}),
        }[self.form]
        return mg.gradcheck(f, argument, raises=False, **options)


def submission(seed, kinds=()):
    """Draw a submission in which each of the `kinds` of slip is made in one layer or in all."""
    rng = np.random.default_rng(seed)
    for _ in range(300):
        work, slips = Submission(rng), {}
        for kind in kinds:
            layers = [k for k in range(1, work.depth + 1) if work.plant({kind: {k}})]
            slips[kind] = set(
                layers if rng.random() < 0.5 else rng.permutation(layers)[:1].tolist()
            )
        if all(slips.values()) and (work.plant(slips) or not kinds):
            return work
    return None  # One of these slips always hides the other.


def with_two_slips(seed):
    """Draw a submission with two kinds of slip."""
    rng = np.random.default_rng(seed)
    while not (work := submission(rng, rng.choice([*SLIPS], 2, replace=False).tolist())):
        pass
    return work


# Work that must not pass: what is handed in for the gradients `g`, with one of them chosen.
UNFINISHED = {
    "a stub that gives None for each": lambda g, name: dict.fromkeys(g),
    "a stub that gives nothing": lambda g, name: {},
    "a stub that gives zeros": lambda g, name: {k: 0 * x for k, x in g.items()},
    "one gradient is None": lambda g, name: g | {name: None},
    "one gradient is left out": lambda g, name: {k: x for k, x in g.items() if k != name},
}


def off_by_a_thousandth(g, name):
    return g | {name: 1.001 * g[name]}


def altered(seed, edit=lambda g, name: g, with_epsilon=False):
    """Draw right work, maybe with an ε in the logarithms of its loss only, and edit it."""
    rng = np.random.default_rng(seed)
    while True:
        work = Submission(rng)
        name = rng.choice([*work.arrays])
        is_live = work.gradients(work.arrays, {})[name].any()  # Or no edit of it is an error.
        if is_live and (work.cost == "cross-entropy" or not with_epsilon):
            work.epsilon = with_epsilon * rng.choice([1e-6, 1e-7, 1e-8, 1e-10])
            work.edit = lambda g, name=name: edit(g, name)
            return work


@dataclass
class Mark:
    """Named: an account is just the planted slips and layers. Misnamed: each holds another."""

    caught: bool
    named: bool
    misnamed: bool
    message: str


def mark(work):
    """Check a submission, and compare what the report says with what was planted."""
    report = work.check()
    planted = {(kind, k) for kind, layers in work.slips.items() for k in layers}
    sure, _, tied = report.message.partition("Either: ")
    accounts = [_said(sure + account) for account in tied.split("Or, with the same numbers: ")]
    misnamed = not any(account <= planted for account in accounts)
    return Mark(report.verdict == "wrong", planted in accounts, misnamed, report.message)


def _said(message):
    return {
        (kind, int(k))
        for sentence in message.split("For ")[1:]
        if "it is zero." not in sentence  # A fact, which names no slip.
        for kind in [k for k, words in SLIPS.items() if re.search(words, sentence)] or ["other"]
        for k in re.findall(r"layer (\d)", sentence) or [0]
    }
