"""How much each feature counts in a distance.

A Gaussian network with a center on every pattern is the mean of a Gaussian process. The length
scales that make the targets most probable under that process are long for features that do not
matter, whatever their units (automatic relevance determination).
"""

from __future__ import annotations

from itertools import product

import numpy as np

from minigrad.nn.rbf.bases import Units
from minigrad.nn.rbf.patterns import Patterns

_LEAST_NOISE = 1e-9  # As a share of the signal's variance. It keeps the covariance invertible.
_PRIOR = 1.5  # The standard deviation expected of one feature's log length about the common one.


def length_scales(patterns: Patterns, rng: np.random.Generator) -> np.ndarray:
    """Return, for each feature, the distance over which the targets change."""
    X, size = patterns.X, abs(patterns.X).max(axis=0)
    ranges = np.ptp(X, axis=0)
    varies = ranges > 1e-15 * size
    lengths = 1e9 * np.maximum(size, 1)  # A constant feature says nothing, so it must not count.
    if varies.any():
        deviations = (X / np.where(varies, ranges, 1)).std(axis=0) * ranges
        X, T, weight = patterns.sample(min(max(len(X) // 3, 300), 700), rng)
        sample = Patterns((X - X.mean(axis=0))[:, varies], T - T.mean(axis=0), weight)
        # Equal ranges suit pixels and other sparse features, and equal variances most others.
        spreads = [each[varies] for each in (deviations, ranges)]
        spreads = [each * np.linalg.norm(deviations[varies] / each) for each in spreads]
        lengths[varies] = _most_probable(sample, spreads) if np.ptp(T, 0).any() else spreads[0]
    return lengths


def _most_probable(patterns: Patterns, spreads: list[np.ndarray]) -> np.ndarray:
    """Start from the best of a coarse grid, and tune one common length, then one per feature."""
    X, T, weight = patterns
    starts = []
    for spread, width in product(spreads[: X.shape[1]], 2.0 ** np.arange(1, -6, -1)):
        kernel = _kernel(X / (spread * width))
        for noise in (0.5, 0.01):
            starts.append((_surprise(kernel, noise, patterns), noise, spread * width))
    _, noise, lengths = min(starts, key=lambda start: start[0])

    scaled, d = Patterns(X / lengths, T, weight), X.shape[1]
    common, logs = _descend(scaled, np.r_[np.log(noise), np.zeros(1 + d)], free=2, steps=8)
    separate, own = _descend(scaled, logs, free=2 + d, steps=25 * (d > 1))
    # Each free length gains about half a unit by chance alone.
    logs = own if separate < common - d / 2 else logs
    return lengths * np.exp(logs[1] + logs[2:])


def _kernel(Z: np.ndarray) -> np.ndarray:
    return Units(Z, 1.0).respond(Z)


def _covariance(kernel: np.ndarray, noise: float, weight: np.ndarray) -> np.ndarray:
    covariance = kernel + 1  # The constant stands for the bias.
    covariance.flat[:: len(kernel) + 1] += _LEAST_NOISE + noise * weight.mean() / weight
    return covariance


def _surprise(kernel: np.ndarray, noise: float, patterns: Patterns) -> float:
    """Return −log p(T), less a constant, at the most probable amplitude."""
    (n, c), T = patterns.T.shape, patterns.T / np.linalg.norm(patterns.T)
    # The Cholesky factor L of the covariance, bordered by T, has L⁻¹T in its last rows.
    covariance = _covariance(kernel, noise, patterns.weight)
    factor = np.linalg.cholesky(np.block([[covariance, T], [T.T, 1e30 * np.eye(c)]]))
    return c * (n / 2 * np.log(np.sum(factor[n:, :n] ** 2)) + np.log(factor.diagonal()[:n]).sum())


def _descend(
    patterns: Patterns, logs: np.ndarray, free: int, steps: int
) -> tuple[float, np.ndarray]:
    """Lower the surprise by Rprop, in the first `free` of the logs of [noise, common, *own]."""
    X, T, weight = patterns
    size, previous = 0.3 * (np.arange(len(logs)) < free), np.zeros(len(logs))
    best, lows = logs, [np.inf]
    for _ in range(steps):
        Z, noise = X / np.exp(logs[1] + logs[2:]), np.exp(logs[0])
        kernel = _kernel(Z)
        surprise = _surprise(kernel, noise, patterns) + np.sum(logs[2:] ** 2) / (2 * _PRIOR**2)
        best = logs if surprise < lows[-1] else best
        lows.append(min(surprise, lows[-1]))
        if len(lows) > 5 and lows[-5] - lows[-1] < 0.5:
            break
        # With C the covariance and A = C⁻¹T, the derivative by C is (c/2) (C⁻¹ − n AAᵀ / ΣTA).
        by_kernel = np.linalg.inv(_covariance(kernel, noise, weight))
        A = by_kernel @ T
        by_kernel -= A * (len(T) / np.sum(T * A)) @ A.T
        by_noise = by_kernel.diagonal() @ (1 / weight)
        by_kernel *= kernel
        by_length = T.shape[1] * np.vecdot(Z, by_kernel.sum(1)[:, None] * Z - by_kernel @ Z, axis=0)
        slope = np.sign(np.r_[by_noise, by_length.sum(), by_length + logs[2:] / _PRIOR**2])
        turn = slope * previous
        size = np.minimum(size * np.select([turn > 0, turn < 0], [1.4, 0.5], 1), 1)
        logs, previous = logs - size * slope, np.where(turn < 0, 0, slope)
    return lows[-1], best
