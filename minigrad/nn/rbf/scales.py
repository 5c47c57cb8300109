"""How much each feature counts in a distance.

A Gaussian network with a center on every pattern is the mean of a Gaussian process. The length
scales that make the targets most probable under that process are long for features that do not
matter, whatever their units (automatic relevance determination).
"""

from __future__ import annotations

from operator import itemgetter

import numpy as np

from minigrad.data import Patterns
from minigrad.nn.rbf.bases import RadialUnits
from minigrad.nn.rbf.output import cross_validated

_LEAST_NOISE = 1e-9  # As a share of the signal's variance. It keeps the covariance invertible.
_PRIOR = 1.5  # The standard deviation expected of one feature's log length about the common one.


def length_scales(patterns: Patterns, rng: np.random.Generator) -> np.ndarray:
    """Return, for each feature, the distance over which the targets change."""
    size, ranges = abs(patterns.X).max(axis=0), np.ptp(patterns.X, axis=0)
    varies = ranges > 1e-15 * size
    lengths = 1e9 * np.maximum(size, 1)  # A constant feature says nothing, so it must not count.
    if varies.any():
        X = (patterns.X - np.median(patterns.X, axis=0))[:, varies] / ranges[varies]
        lengths[varies] = ranges[varies] * _choose(patterns._replace(X=X), rng)
    return lengths


def _choose(patterns: Patterns, rng: np.random.Generator) -> np.ndarray:
    """Propose lengths on some of the patterns, and judge them on others where there are enough."""
    deviations, order = patterns.X.std(axis=0), rng.permutation(len(patterns.X))
    size = min(max(len(order) // 3, 300), 500)
    X, T, weight = patterns.rows(order[:size])
    # An output that the others imply, as one class's is, must not count as more evidence.
    parts, sizes, _ = np.linalg.svd(T - T.mean(axis=0), full_matrices=False)
    sample = Patterns(X, (parts * sizes)[:, sizes > 1e-12 * np.linalg.norm(T)], weight)
    # Equal variances suit most features, and equal ranges suit pixels and other sparse ones.
    spreads = [deviations * len(deviations) ** 0.5]
    if not sample.T.size:
        return spreads[0]
    if deviations.max() > 1.5 * deviations.min():
        spreads.append(np.full_like(deviations, np.linalg.norm(deviations)))
    bulk = np.ptp(np.quantile(X, [0.1, 0.9], axis=0), axis=0) / 2.56  # A Gaussian's deviation.
    bulk = np.where(bulk > 0, bulk, deviations)
    if np.any(bulk < deviations / 3):  # Outliers would squeeze all other patterns together.
        spreads.append(bulk * len(bulk) ** 0.5)
    proposals = _proposals(sample, spreads)
    if len(proposals) == 1:
        return proposals[0]
    judges = patterns.rows(order[-min(2 * size, 700) :])
    errors = [
        cross_validated(RadialUnits(judges.X, 1.0, each), judges, None, 0).error
        for each in proposals
    ]
    handicaps = [1] * len(spreads) + [1.1]  # A length per feature has to win clearly.
    return proposals[np.argmin([error * each for error, each in zip(errors, handicaps)])]


def _proposals(patterns: Patterns, spreads: list[np.ndarray]) -> list[np.ndarray]:
    """Return the most probable multiple of each spread and, if better, a length per feature."""
    d, found = patterns.X.shape[1], []
    few = patterns.rows(slice(300))  # These are enough to find two numbers.
    for spread in spreads:
        starts = []
        for width in 2.0 ** np.arange(1, -6, -1):
            kernel = _kernel(few.X / (spread * width))
            starts += [(_negative_log_likelihood(kernel, x, few), x, width) for x in (0.5, 0.01)]
        logs = np.log([*min(starts)[1:], *np.ones(d)])
        found.append((*_descend(few._replace(X=few.X / spread), logs, free=2, steps=7), spread))
    _, logs, spread = min(found, key=itemgetter(0))
    if d > 1:
        scaled = patterns._replace(X=patterns.X / spread)
        common = _descend(scaled, logs, free=2, steps=1)[0]
        nll, logs = _descend(scaled, logs, free=2 + d, steps=25)
        if nll < common - d:  # Akaike's price for each free length.
            found.append((nll, logs, spread))
    return [spread * np.exp(logs[1] + logs[2:]) for _, logs, spread in found]


def _kernel(Z: np.ndarray) -> np.ndarray:
    return RadialUnits(Z, 1.0).respond(Z)


def _covariance(kernel: np.ndarray, noise: float, weight: np.ndarray) -> np.ndarray:
    covariance = kernel + 1  # The constant stands for the bias.
    covariance.flat[:: len(kernel) + 1] += _LEAST_NOISE + noise * weight.mean() / weight
    return covariance


def _negative_log_likelihood(kernel: np.ndarray, noise: float, patterns: Patterns) -> float:
    """Return −log p(T), less a constant, at the most probable amplitude."""
    (n, c), T = patterns.T.shape, patterns.T / np.linalg.norm(patterns.T)
    # The Cholesky factor L of the covariance, bordered by T, has L⁻¹T in its last rows.
    covariance = _covariance(kernel, noise, patterns.weight)
    factor = np.linalg.cholesky(np.block([[covariance, T], [T.T, 1e30 * np.eye(c)]]))
    return c * (n / 2 * np.log(np.sum(factor[n:, :n] ** 2)) + np.log(factor.diagonal()[:n]).sum())


def _descend(
    patterns: Patterns, logs: np.ndarray, free: int, steps: int
) -> tuple[float, np.ndarray]:
    """Raise the likelihood by Rprop, in the first `free` logs of [noise, common, *own]."""
    X, T, weight = patterns
    size, previous = 0.3 * (np.arange(len(logs)) < free), np.zeros(len(logs))
    best, lows = logs, [np.inf]
    for _ in range(steps):
        Z, noise = X / np.exp(logs[1] + logs[2:]), np.exp(logs[0])
        kernel = _kernel(Z)
        nll = _negative_log_likelihood(kernel, noise, patterns) + np.sum(logs[2:] ** 2) / (
            2 * _PRIOR**2
        )
        best = logs if nll < lows[-1] else best
        lows.append(min(nll, lows[-1]))
        if len(lows) > 5 and lows[-5] - lows[-1] < 0.5:
            break
        # With C the covariance and A = C⁻¹T, the derivative by C is (c/2) (C⁻¹ − n AAᵀ / ΣTA).
        by_kernel = np.linalg.inv(_covariance(kernel, noise, weight))
        A = by_kernel @ T
        by_kernel -= A * (len(T) / np.sum(T * A)) @ A.T
        by_noise = by_kernel.diagonal() @ (1 / weight)
        by_kernel *= kernel
        np.fill_diagonal(by_kernel, 0)  # These terms cancel, but for an outlier's large rounding.
        by_length = T.shape[1] * (by_kernel.sum(axis=1) @ Z**2 - np.sum(by_kernel @ Z * Z, 0))
        slope = np.sign(np.r_[by_noise, by_length.sum(), by_length + logs[2:] / _PRIOR**2])
        turn = slope * previous
        size = np.minimum(size * np.select([turn > 0, turn < 0], [1.4, 0.5], 1), 1)
        logs, previous = logs - size * slope, np.where(turn < 0, 0, slope)
    return lows[-1], best
