"""Where the units sit: at the means of clusters, or as orthogonal least squares picks them."""

from __future__ import annotations

import numpy as np

from minigrad.data import Patterns
from minigrad.nn.rbf.bases import RadialUnits
from minigrad.nn.rbf.output import design
from minigrad.ops.neural.distance import squared_distance


def kmeans(patterns: Patterns, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the means of `count` clusters of distinct patterns, by Lloyd's iteration."""
    X, _, weight = patterns.sample(max(5000, 10 * count), rng)
    centers, before = spread_out(X, weight, count, rng), np.inf
    for _step in range(100):
        distances = squared_distance(X, centers)
        nearest = distances.argmin(axis=1)
        mass, sums = np.bincount(nearest, weight, count)[:, None], np.zeros_like(centers)
        np.add.at(sums, nearest, X * weight[:, None])
        np.divide(sums, mass, out=centers, where=mass > 0)
        scatter = weight @ distances[np.arange(len(X)), nearest]
        if scatter >= before * (1 - 1e-5 * count):  # The more centers, the less each matters.
            break
        before = scatter
    return centers


def spread_out(
    X: np.ndarray, weight: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Start as greedy k-means++ does: draw a few far patterns, and keep the most useful one."""
    mean = X.mean(axis=0)
    U = X - mean
    lengths = np.vecdot(U, U)
    chosen, gaps = [], np.full(len(X), 4 * lengths.max())
    for _ in range(count):
        odds = np.cumsum(weight * gaps)
        drawn = np.searchsorted(odds, rng.random(4) * odds[-1])
        trials = np.clip(lengths - 2 * U[drawn] @ U.T + lengths[drawn, None], 0, gaps)
        best = (trials @ weight).argmin()
        chosen.append(drawn[best])
        gaps = trials[best]
    return X[chosen]


def grow(
    candidates: RadialUnits, patterns: Patterns, most: int, goal: float = 0.0
) -> tuple[list[int], list[float]]:
    """Pick units one at a time, each the one that lowers the squared error most.

    It ends at `most` units, at a mean squared error of `goal`, or when no candidate adds anything.

    Returns:
        The numbers of the chosen candidates, and the mean squared error after each.
    """
    rows, k = design(candidates, patterns), len(candidates.centers)
    terms = rows.shape[1] - k - patterns.T.shape[1]
    directions = np.empty((most + terms, len(rows)))  # Orthonormal: the trend, then each unit.
    directions[:terms] = trend = np.linalg.qr(rows[:, :terms])[0].T
    rest = rows[:, terms:] - trend.T @ (trend @ rows[:, terms:])
    columns, residual = rest[:, :k].T.copy(), rest[:, k:].copy()
    floor = 1e-18 * np.sum(rows[:, terms : terms + k] ** 2, axis=0)
    lengths = exact = np.vecdot(columns, columns)
    chosen: list[int] = []
    errors: list[float] = []
    while len(chosen) < most and not (errors and errors[-1] <= goal):
        found = directions[: len(chosen) + terms]
        if np.any(
            (lengths < 1e-8 * exact) & (floor < exact)
        ):  # The running lengths have cancelled.
            columns -= columns @ found.T @ found
            lengths = exact = np.vecdot(columns, columns)
        usable = lengths > floor
        if not usable.any():
            break
        gains = np.sum((columns @ residual) ** 2, axis=1) / np.where(usable, lengths, np.inf)
        best = int(np.where(usable, gains, -1).argmax())
        direction = columns[best] - found @ columns[best] @ found
        direction -= found @ direction @ found  # Twice is enough for Gram-Schmidt.
        direction /= np.linalg.norm(direction)
        chosen.append(best)
        directions[len(chosen) + terms - 1], floor[best] = direction, np.inf
        lengths = lengths - (columns @ direction) ** 2
        residual -= np.outer(direction, direction @ residual)
        errors.append(np.sum(residual**2) / (patterns.weight.sum() * residual.shape[1]))
    return chosen, errors
