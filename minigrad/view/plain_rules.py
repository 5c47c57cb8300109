"""Derivatives as a textbook writes them, for the ops whose own VJP guards against rare cases.

They are only shown, and only where they give the same numbers as the op's own.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad.autodiff import Array, Function, Op
from minigrad.ops.neural.activations import sigmoid, softmax
from minigrad.ops.registry import OPS


def _power_base(g: Array, out: Array, x: Array, n: Array) -> Array:
    is_square = isinstance(n, (int, float)) and n == 2
    return g * n * (x if is_square else x ** (n - 1))


def _gelu(g: Array, out: Array, x: Array) -> Array:
    scale, cubic = math.sqrt(8 / math.pi), 0.044715
    on = sigmoid(scale * (x + cubic * x**3))
    return g * (on + out * (1 - on) * scale * (1 + 3 * cubic * x**2))


_LARGER = [lambda g, out, a, b: g * (a > b), lambda g, out, a, b: g * (b > a)]
_SMALLER = _LARGER[::-1]
_BY_NAME: dict[str, list[Function]] = {
    "power": [_power_base, lambda g, out, x, n: g * out * np.log(x)],
    "arcsin": [lambda g, out, x: g / np.sqrt(1 - x**2)],
    "arccos": [lambda g, out, x: -g / np.sqrt(1 - x**2)],
    "arctan": [lambda g, out, x: g / (1 + x**2)],
    "arcsinh": [lambda g, out, x: g / np.sqrt(x**2 + 1)],
    "arccosh": [lambda g, out, x: g / np.sqrt(x**2 - 1)],
    "arctanh": [lambda g, out, x: g / (1 - x**2)],
    "arctan2": [
        lambda g, out, a, b: g * b / (a**2 + b**2),
        lambda g, out, a, b: -g * a / (a**2 + b**2),
    ],
    "hypot": [lambda g, out, a, b: g * a / out, lambda g, out, a, b: g * b / out],
    "logaddexp": [
        lambda g, out, a, b: g * np.exp(a - out),
        lambda g, out, a, b: g * np.exp(b - out),
    ],
    "logaddexp2": [
        lambda g, out, a, b: g * 2 ** (a - out),
        lambda g, out, a, b: g * 2 ** (b - out),
    ],
    **dict.fromkeys(["maximum", "fmax"], _LARGER),
    **dict.fromkeys(["minimum", "fmin"], _SMALLER),
    **dict.fromkeys(["max", "min"], [lambda g, out, x, axes: g * (x == out)]),
    "prod": [lambda g, out, x, axes: g * out / x],
    "norm": [lambda g, out, x, axes: g * x / out],
    "gelu": [_gelu],
    "radbas": [lambda g, out, x: -g * 2 * x * out],
    "logsumexp": [lambda g, out, x, axes: g * np.exp(x - out)],
    "cross_entropy": [lambda g, out, z, t, w, axes: g * w * (softmax(z) - t)],
}
PLAIN_RULES: dict[Op, list[Function]] = {OPS[name]: rules for name, rules in _BY_NAME.items()}
COMPLEX_RULES: dict[Op, list[Function]] = PLAIN_RULES | {
    OPS["absolute"]: [lambda g, out, z: g * z.conj() / out],
    OPS["angle"]: [lambda g, out, z: g * -1j / z],
}
