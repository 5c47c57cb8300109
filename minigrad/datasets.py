"""Classic problems, generated on the spot. Each is `(X, T)`, with one target per row of `X`."""

from __future__ import annotations

import numpy as np

Data = tuple[np.ndarray, np.ndarray]


def parity(n: int) -> Data:
    """Return all patterns of `n` bits, in counting order, with 1 for an odd number of ones.

    >>> mg.datasets.parity(3)[1]
    array([0, 1, 1, 0, 1, 0, 0, 1])
    """
    if not (isinstance(n, (int, np.integer)) and 1 <= n <= 22):
        raise ValueError(f"parity lists all 2**n patterns, so n is from 1 to 22, not {n!r}.")
    bits = np.indices((2,) * n, np.uint8).reshape(n, -1).T
    return bits.astype(np.float64, order="C"), bits.sum(axis=1, dtype=np.int64) % 2


def xor() -> Data:
    """Return the four patterns of exclusive or.

    >>> mg.datasets.xor()[1]
    array([0, 1, 1, 0])
    """
    return parity(2)


def spirals() -> Data:
    """Return the two spirals of the CMU benchmark: 194 points in classes 1 and 0, in three turns.

    >>> X, T = mg.datasets.spirals()
    >>> X.shape, X[0]
    ((194, 2), array([0. , 6.5]))
    """
    i = np.arange(97)
    angle, radius = i * np.pi / 16, 6.5 * (104 - i) / 104
    arm = radius[:, None] * np.column_stack([np.sin(angle), np.cos(angle)])
    return np.stack([arm, -arm], axis=1).reshape(-1, 2), np.tile([1, 0], 97)


def mackey_glass(n: int = 1000, horizon: int = 6, tau: int = 17) -> Data:
    """Return a chaotic series to forecast: x(t + horizon) from x at t − 18, t − 12, t − 6 and t.

    The series solves x′(t) = 0.2 x(t − τ) / (1 + x(t − τ)¹⁰) − 0.1 x(t), from x(0) = 1.2 and
    x = 0 before. The `n` patterns are in order of time, from t = 118 on.

    >>> X, T = mg.datasets.mackey_glass()
    >>> X.shape, T.shape
    ((1000, 4), (1000,))
    """
    if not all(isinstance(k, (int, np.integer)) and k > 0 for k in (n, horizon, tau)):
        raise ValueError(f"n, horizon and tau are whole numbers from 1 up, not {n, horizon, tau}.")
    per_unit, start = 10, 118
    h, delay = 1 / per_unit, tau * per_unit
    x = [1.2]
    for i in range((start + n + horizon) * per_unit):  # The trapezoidal rule.
        past = x[i - delay : i - delay + 2] if i >= delay else []
        growth = sum(0.2 * value / (1 + value**10) for value in past) / 2
        x.append((x[i] * (1 - 0.05 * h) + h * growth) / (1 + 0.05 * h))
    series, t = np.array(x[::per_unit]), start + np.arange(n)
    return np.column_stack([series[t - lag] for lag in (18, 12, 6, 0)]), series[t + horizon]
