"""Finite differences that choose their own step and know their own error.

A function is probed along straight lines, and along each there is a claimed slope. Most claims
match at once. Any other is measured on a whole ladder of steps, and is called wrong only if
neither rounding, nor a kink, nor detail finer than the step explains the gap.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

EPS = np.finfo(np.float64).eps
RTOL = 3e-7  # A smaller relative gap is no error, so constants may be rounded to float32.
UNDERFLOW = 1e-290  # A smaller gradient may have lost its digits.
RATIO = 5.2915  # Between steps. A round number would fall in time with periodic functions.
BATCHES = 0, 1, 8, 64, 256  # Doubtful lines are measured in these stretches, the worst first.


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
    slopes, puzzling = _glance(lines)
    doubtful = np.flatnonzero(slopes.status.any(axis=1))
    if doubtful.size:
        # Those that merely drown in noise come last, and only the few loudest are tried again.
        gaps = np.nan_to_num(np.abs(slopes.value - lines.claim) / slopes.error)
        loudness = np.nan_to_num(np.abs(lines.claim) * lines.coarse / lines.noise)
        rank = np.where(puzzling, gaps, -1 / loudness)
        rank = np.where(slopes.status, rank, -np.inf).max(axis=1)[doubtful]
        doubtful = doubtful[np.argsort(-rank, kind="stable")[: np.sum(rank >= 0) + 2]]
    for start, stop in pairwise(BATCHES):
        which = doubtful[start:stop]
        if not which.size or (slopes.status == Status.WRONG).any():
            break
        for field, found in zip(slopes, _Ladder(lines, which).slopes()):
            field[which] = found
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


def _glance(lines: Lines) -> tuple[Slopes, Any]:
    """Try two ordinary steps. Also tell where they leave a gap that noise does not explain."""
    steps = 1e-3 * np.array([lines.usual, lines.usual / RATIO])
    up, down = _probe(lines, steps, np.arange(len(lines.claim)))
    (value,), (bend,) = extrapolate(steps, up, down)
    noise = 4 * lines.noise / steps[1]
    gap = np.maximum(np.abs(value - lines.claim), np.abs(bend) / 30)
    explained = gap <= lines.slack + noise
    agrees = (gap <= lines.slack) | (explained & (noise <= 10 * lines.slack))
    still = np.flatnonzero((explained & (lines.claim == 0)).any(axis=1))
    if still.size:  # A slope can be too small to show at those steps.
        far = np.abs(lines.change(0.1 * lines.coarse[still, 0], still))
        flat = (far <= 4 * lines.noise[still]) & explained[still]
        for mask in (agrees, explained):
            mask[still] = np.where(lines.claim[still] == 0, flat, mask[still])
    truncation = np.abs(value - (up[1] - down[1]) / (2 * steps[1])) + np.abs(bend)
    error = np.where(agrees, np.maximum(gap, lines.slack), truncation + noise)
    status = np.where(agrees, Status.AGREES, Status.UNRESOLVED)
    return Slopes(value, error, steps[1], status), ~explained


class _Ladder:
    """Some lines, measured with steps from a fraction of `coarse` down to a few ulps of `fine`.

    Its arrays have a first axis for the rung, the largest step first.
    """

    def __init__(self, lines: Lines, which: Any) -> None:
        self.lines, self.which = lines, which
        self.claim, self.slack, self.size, self.rounding, self.fine, usual, self.coarse = (
            field[which] for field in lines[2:]
        )
        top, bottom = self.coarse / 8, np.maximum(self.fine * 3e-15, 1e-300)
        count = min(int((np.log(top) - np.log(bottom)).max() / np.log(RATIO)) + 2, 100)
        steps = np.geomspace(top, bottom, count)
        up, down = _probe(lines, steps, which)
        # On the edge of the domain, the side that exists stands in for the other.
        self.up = np.where(np.isfinite(up[-1]), up, -down)
        self.down = np.where(np.isfinite(down[-1]), down, -up)

        values, bends = extrapolate(steps, self.up, self.down)
        drift, self.bend_drift = np.abs(np.diff(values, axis=0)), np.abs(np.diff(bends, axis=0))
        self.values, self.bends, self.h = values[:-1], np.abs(bends[:-1]), steps[1:-1]
        scatter = (np.fmax(drift, self.bend_drift) * steps[2:])[-3:]  # Tiny steps show only noise.
        self.noise = np.fmax.reduce([*scatter, self.rounding, _grain(up, down, self.size)])
        angles = (self.bends - 2 * self.bend_drift).clip(0)  # Of kinks, as curvature would fade.
        self.errors = _infinite_if_nan(4 * (_remaining(drift) + self.noise / self.h) + angles)
        # Steps larger than x itself bring rounding errors of their own.
        self.errors += np.minimum(4 * self.noise / usual, 100 * EPS) * (self.h > usual)
        # Small steps are noisy but true. A larger one is trusted while it agrees with them all.
        low = np.fmax.accumulate((self.values - self.errors)[::-1])
        high = np.fmin.accumulate((self.values + self.errors)[::-1])
        self.trusted = np.where((low <= high)[::-1], self.errors, np.inf)

    def slopes(self) -> Slopes:
        best = self.trusted.argmin(axis=0)
        value, error, step = (_at(best, each) for each in (self.values, self.trusted, self.h))
        needed = 1e-4 * np.abs(self.claim) + (self.claim == 0) * 1e-9 * self.size / self.coarse
        agrees = (error <= needed) & (np.abs(value - self.claim) <= error + self.slack)
        status = np.where(agrees, Status.AGREES, Status.UNRESOLVED)
        status[self._wrong(value, error)] = Status.WRONG
        status[self._kinked() | self._jumps(self.up) | self._jumps(self.down)] = Status.KINK
        return Slopes(value, error, step, status)

    def _wrong(self, value: Any, error: Any) -> Any:
        """Tell where nothing but a wrong claim explains the gap."""
        gap, gaps = np.abs(value - self.claim), np.abs(self.values - self.claim)
        # Rounding inside f can make stairs, so that only larger steps show the slope.
        stairs = (gaps <= self.errors) & (self.errors < 0.1 * np.minimum(gap, np.abs(self.claim)))
        chaos = (np.abs(value) < 10 * error) & (self.noise > 1e-6 * self.size.clip(1e-6))
        suspects = (gap > error + self.slack) & ~stairs.any(axis=0) & ~chaos
        refuting = gaps > self.trusted + self.slack
        least_step = _at(refuting[::-1].argmax(axis=0), self.h[::-1])
        for i, j in np.argwhere(suspects)[np.argsort((error / gap)[suspects])[:8]]:
            at = self.lines, self.which[i], j
            if _roughness(*at, least_step[i, j]) + _cancellation(*at) < 0.1 * gap[i, j]:
                return suspects
            suspects[i, j] = False
        return np.zeros_like(suspects)

    def _kinked(self) -> Any:
        """Tell where an angle stays as the step shrinks, and no small step finds f straight."""
        steepness = (np.abs(self.up) + np.abs(self.down))[1:-1] / self.h
        doubt = 8 * (self.bend_drift + self.noise / self.h) + 1e-5 * steepness
        bent = (self.h <= 1e-3 * self.fine) & (self.bends > doubt)
        bend = np.where(bent[1:] & bent[:-1], self.bends[1:], 0).max(axis=0)
        straight = self.bends + 4 * self.rounding / self.h < 0.1 * bend
        return (bend > 0) & ~(straight[1:] & straight[:-1]).any(axis=0)

    def _jumps(self, change: Any) -> Any:
        """Tell where a change stays the same however small the step."""
        last = np.abs(change[-1])
        return (np.ptp(change[-5:], axis=0) < 1e-3 * last) & (last > 1e3 * self.rounding)


def _at(rungs: Any, ladder: Any) -> Any:
    return np.take_along_axis(ladder, rungs[None], axis=0)[0]


def _infinite_if_nan(x: Any) -> Any:
    return np.where(np.isnan(x), np.inf, x)


def _remaining(drift: Any) -> Any:
    """Add up the drift to come, as a geometric series: x ** 1.1 nears its slope at 0 slowly."""
    decay = drift[1:] / drift[:-1]
    decay = np.concatenate([decay, decay[-1:]])
    return drift / (1 - np.where(decay < 1, decay, 0))


def _grain(up: Any, down: Any, size: Any) -> Any:
    """Estimate the rounding of a function that tiny steps leave unchanged, as cos(x) − 1."""
    changes = np.abs(np.concatenate([up, down]))
    least = np.where(changes > 0, changes, np.inf).min(axis=0)
    return np.where((up[-1] == 0) | (down[-1] == 0), np.minimum(least, EPS * size.clip(1)), 0)


def _roughness(lines: Lines, line: int, output: int, step: float) -> float:
    """Return how far the claimed slope strays from a parabola within one step.

    A difference is the mean slope over its step, so it cannot refute a claim that wiggles there.
    """
    places = np.array([-1, -0.77, -0.43, -0.19, 0.13, 0.37, 0.71, 0.97])
    claims = np.array([lines.claim_at(t * step, line)[output] for t in places])
    if step > 1e-11 * lines.fine[line, output]:  # Else a lone value is a fault, not a peak.
        places, claims = np.append(places, 0), np.append(claims, lines.claim[line, output])
    places, claims = places[np.isfinite(claims)], claims[np.isfinite(claims)]
    basis = np.vander(places, 3)
    return np.abs(claims - basis @ np.linalg.lstsq(basis, claims)[0]).max(initial=0)


def _cancellation(lines: Lines, line: int, output: int) -> float:
    """Return the rounding error of a claim that is all but cancelled, as sigmoid(x) − 1 at 35.

    Such a claim is stuck on one value nearby, and shows the size of its terms far away.
    """
    at = line, output
    if lines.claim_at(1e-12 * lines.fine[at], line)[output] != lines.claim[at]:
        return 0
    far = np.abs([lines.claim_at(t * lines.coarse[at], line)[output] for t in (-2, -1, 1, 2)])
    return EPS * far.max(where=np.isfinite(far), initial=0)
