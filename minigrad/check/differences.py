"""Finite differences that choose their own step and know their own error.

A function is probed along straight lines, and along each there is a claimed slope. Most claims
match at once. Any other is measured on a whole ladder of steps, and is called wrong only if
neither rounding, nor a kink, nor detail finer than the step explains the gap.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

EPS = np.finfo(np.float64).eps
RTOL = 3e-7  # A smaller relative gap is no error, so constants may be rounded to float32.
RATIO = 5.2915  # Between steps. A round number would fall in time with periodic functions.
BATCH, BATCHES = 32, 8  # How many doubtful lines are measured at a time, and how often at most.


class Status(IntEnum):
    """What became of a claim, from best to worst."""

    AGREES = 0
    UNRESOLVED = 1
    KINK = 2
    WRONG = 3


class Lines(NamedTuple):
    """Lines through one point. The arrays broadcast to (lines, outputs).

    Attributes:
        change: `change(t, which)` is f(t) − f(0) on the lines `which`, each with its own t.
        claim_at: `claim_at(t, line)` is the claimed slope at t.
        claim: The claimed slope at 0.
        slack: How far a claim may be off and still be right.
        size: The size of f(0).
        noise: The rounding error to expect in f.
        fine: The smallest length on which f may vary.
        usual: The likely one.
        coarse: The largest.
    """

    change: Callable[[Any, Any], Any]
    claim_at: Callable[[float, int], Any]
    claim: Any
    slack: Any
    size: Any
    noise: Any
    fine: Any
    usual: Any
    coarse: Any


class Slopes(NamedTuple):
    """Measured slopes, their uncertainty, the step used and the `Status`: (lines, outputs) each."""

    value: Any
    error: Any
    step: Any
    status: Any


def measure(lines: Lines) -> Slopes:
    """Judge the claims. Once one is found wrong, the rest may be left unresolved."""
    lines = Lines(*lines[:2], *np.broadcast_arrays(*lines[2:]))  # type: ignore[call-arg]
    slopes = _glance(lines)
    doubtful = np.flatnonzero(slopes.status.any(axis=1))
    if doubtful.size:
        suspicion = np.nan_to_num(np.abs(slopes.value - lines.claim) / slopes.error)
        doubtful = doubtful[np.argsort(-suspicion[doubtful].max(axis=1), kind="stable")]
    for start in range(0, min(doubtful.size, BATCH * BATCHES), BATCH):
        which = doubtful[start : start + BATCH]
        for field, found in zip(slopes, _climb(lines, which)):
            field[which] = found
        if (slopes.status == Status.WRONG).any():
            break
    return slopes


def extrapolate(steps: Any, up: Any, down: Any) -> tuple[Any, Any]:
    """Return the slope, and the right slope less the left one, from each two steps in a row.

    Richardson's rule removes the leading error: h² from the first, and h from the second.
    """
    central, bend = (up - down) / (2 * steps), (up + down) / steps
    ratio = steps[:-1] / steps[1:]
    return (
        central[1:] + (central[1:] - central[:-1]) / (ratio**2 - 1),
        bend[1:] + (bend[1:] - bend[:-1]) / (ratio - 1),
    )


def _probe(lines: Lines, steps: Any, which: Any) -> Any:
    return [np.array([lines.change(sign * h[:, 0], which) for h in steps]) for sign in (1, -1)]


def _glance(lines: Lines) -> Slopes:
    """Try two ordinary steps. A match to seven digits is no accident."""
    steps = 1e-3 * np.array([lines.usual, lines.usual / RATIO])
    up, down = _probe(lines, steps, np.arange(len(lines.claim)))
    (value,), (bend,) = extrapolate(steps, up, down)
    error = np.abs(value - (up[1] - down[1]) / (2 * steps[1])) + np.abs(bend)
    error += 4 * lines.noise / steps[1]
    agrees = (np.abs(value - lines.claim) <= lines.slack) & (np.abs(bend) <= 30 * lines.slack)
    still = np.flatnonzero((agrees & (lines.claim == 0)).any(axis=1))
    if still.size:  # A slope can be too small to show at those steps.
        far = lines.change(0.1 * lines.coarse[still, 0], still)
        agrees[still] &= (far == 0) | (lines.claim[still] != 0)
    error = np.where(agrees, lines.slack, error)
    return Slopes(value, error, steps[1], np.where(agrees, Status.AGREES, Status.UNRESOLVED))


def _climb(lines: Lines, which: Any) -> Slopes:
    """Measure some lines with steps from a fraction of `coarse` down to a few ulps of `fine`."""
    claim, slack, size, rounding, fine, _, coarse = (field[which] for field in lines[2:])
    top, bottom = coarse / 8, np.maximum(fine * 3e-15, 1e-300)
    count = min(int((np.log(top) - np.log(bottom)).max() / np.log(RATIO)) + 2, 100)
    steps = np.geomspace(top, bottom, count)
    up, down = _probe(lines, steps, which)
    # On the edge of the domain, the side that exists stands in for the other.
    up = np.where(np.isfinite(up[-1]), up, -down)
    down = np.where(np.isfinite(down[-1]), down, -up)

    values, bends = extrapolate(steps, up, down)
    drift, bend_drift = np.abs(np.diff(values, axis=0)), np.abs(np.diff(bends, axis=0))
    values, bends, h = values[:-1], np.abs(bends[:-1]), steps[1:-1]
    scatter = (np.fmax(drift, bend_drift) * steps[2:])[-3:]  # Tiny steps show nothing but noise.
    noise = np.fmax(np.fmax.reduce(scatter), np.fmax(rounding, _grain(up, down, size)))
    errors = _infinite_if_nan(4 * (drift + noise / h) + bends)

    # Small steps tell the truth but are noisy. A larger one counts while it agrees with them all.
    low, high = np.fmax.accumulate((values - errors)[::-1]), (values + errors)[::-1]
    counted = np.where((low <= np.fmin.accumulate(high))[::-1], errors, np.inf)
    value, error, step = (_at(counted.argmin(axis=0), a) for a in (values, counted, h))
    gap, gaps = np.abs(value - claim), np.abs(values - claim)
    sharp = error <= np.where(claim == 0, 1e-9 * size / coarse + 1e-13, 1e-4 * np.abs(claim))
    status = np.where(sharp, Status.AGREES, Status.UNRESOLVED)

    # Rounding inside f can make stairs, so that only larger steps show the slope.
    stairs = ((gaps <= errors) & (errors < 0.1 * np.minimum(gap, np.abs(claim)))).any(axis=0)
    chaos = (np.abs(value) < 10 * error) & (noise > 1e-6 * size.clip(1e-6))
    refuted = gap > error + slack
    status[refuted] = Status.UNRESOLVED
    first = _at(len(h) - 1 - (gaps > counted + slack)[::-1].argmax(axis=0), h)
    suspects = refuted & ~stairs & ~chaos
    for i, j in np.argwhere(suspects)[np.argsort((error / gap)[suspects])[:8]]:
        if _roughness(lines, which[i], j, first[i, j]) < 0.1 * gap[i, j]:
            status[suspects] = Status.WRONG
            break
        suspects[i, j] = False

    near = h <= 1e-4 * fine
    bend = np.where(near & (bends > 8 * (bend_drift + noise / h)), bends, 0).max(axis=0)
    straight = _infinite_if_nan(bends + 4 * rounding / h) < 0.1 * bend
    kink = (bend > 30 * slack) & ~(straight[1:] & straight[:-1]).any(axis=0)
    status[kink | _jumps(up, rounding) | _jumps(down, rounding)] = Status.KINK
    return Slopes(value, error, step, status)


def _at(rungs: Any, ladder: Any) -> Any:
    return np.take_along_axis(ladder, rungs[None], axis=0)[0]


def _infinite_if_nan(x: Any) -> Any:
    return np.where(np.isnan(x), np.inf, x)


def _grain(up: Any, down: Any, size: Any) -> Any:
    """Estimate the rounding of a function that tiny steps leave unchanged, as cos(x) − 1."""
    changes = np.abs(np.concatenate([up, down]))
    least = np.where(changes > 0, changes, np.inf).min(axis=0)
    return np.where((up[-1] == 0) | (down[-1] == 0), np.minimum(least, EPS * size.clip(1)), 0)


def _jumps(change: Any, rounding: Any) -> Any:
    """Tell where a change stays the same however small the step."""
    last = np.abs(change[-1])
    return (np.ptp(change[-5:], axis=0) < 1e-3 * last) & (last > 1e3 * rounding)


def _roughness(lines: Lines, line: int, output: int, step: float) -> float:
    """Return how far the claimed slope strays from a parabola within one step.

    A difference is the mean slope over its step, so it cannot refute a claim that wiggles there.
    """
    places = np.array([-1, -0.77, -0.43, -0.19, 0.13, 0.37, 0.71, 0.97])
    if step > 1e-8 * lines.fine[line, output]:  # Else a lone value at 0 is a fault, not a peak.
        places = np.append(places, 0)
    claims = np.array([lines.claim_at(t * step, line)[output] for t in places])
    places, claims = places[np.isfinite(claims)], claims[np.isfinite(claims)]
    basis = np.vander(places, 3)
    return np.abs(claims - basis @ np.linalg.lstsq(basis, claims)[0]).max(initial=0)
