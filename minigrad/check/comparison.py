"""Comparing one array's claimed gradient with finite differences, by entries or by directions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Function, Seed
from minigrad.check.differences import (
    EPS,
    RATIO,
    RTOL,
    UNDERFLOW,
    Lines,
    Slopes,
    Status,
    extrapolate,
    measure,
)
from minigrad.interruptions import raise_if_interruption

NEGLIGIBLE = 1e-12  # A slope that cannot be measured counts as 0 below this.
SAMPLE = 12  # The entries of a large array that are measured to show the pattern of an error.


class Subject(NamedTuple):
    """A function of one flat float64 array, with a few outputs.

    Attributes:
        x: The point.
        change: `change(y)` is f(y) − f(x).
        gradient: `gradient(y)` is the claimed Jacobian at y, of shape (outputs, entries).
        claim: `gradient(x)`.
        size: The size of each output.
        noise: The rounding error to expect in each.
        precision: The epsilon of the coarsest type that the claim was computed in.
        blur: The error of each entry of the claim, whatever its size.
        rtol: The relative error that is let pass.
    """

    x: Any
    change: Callable[[Any], Any]
    gradient: Callable[[Any], Any]
    claim: Any
    size: Any
    noise: Any
    precision: float = EPS
    blur: float = 0
    rtol: float = RTOL


class Comparison(NamedTuple):
    """Claims and measurements, along `entries` or, if that is `None`, along random directions."""

    entries: Any
    claim: Any
    slopes: Slopes

    @classmethod
    def refuted(cls, entries: Any, claim: Any, truth: Any) -> Comparison:
        """Make the comparison of entries whose true slopes are known by other means."""
        zeros = np.zeros((entries.size, 1))
        return cls(
            entries, claim[:, None], Slopes(truth[:, None], zeros, zeros, zeros + Status.WRONG)
        )

    def of_output(self, row: int) -> Comparison:
        """Keep one output."""
        column = slice(row, row + 1) if row < self.claim.shape[1] else slice(1)
        slopes = Slopes(*[field[:, column] for field in self.slopes])
        return Comparison(self.entries, self.claim[:, column], slopes)

    def confirms(self, gradient: np.ndarray) -> bool:
        """Tell whether the measured entries of the first output bear out another flat gradient."""
        if self.entries is None:
            return True
        value, error = self.slopes.value[:, 0], self.slopes.error[:, 0]
        gaps = np.abs(gradient[self.entries] - value)
        return not (gaps > 10 * error + 1e-4 * np.abs(value).max()).any()

    @property
    def status(self) -> Status:
        """The worst that was found."""
        return Status(self.slopes.status.max(initial=0))

    def errors(self) -> Any:
        """Return each gap: relative to the entry if it is at fault, else to the largest entry.

        It is NaN where the measurement is too coarse to tell.
        """
        sizes = np.fmax(np.abs(self.claim), np.abs(self.slopes.value))
        largest = np.abs(self.claim).max(initial=0)
        failed = self.slopes.status >= Status.KINK
        gaps = np.abs(self.claim - self.slopes.value)
        resolved = self.slopes.error <= 1e-6 * largest
        resolved |= (gaps == 0) & (self.slopes.status == Status.AGREES)
        return np.where(
            failed | resolved,
            gaps / np.fmax(sizes, np.where(failed, 1e-300, largest + 1e-300)),
            np.nan,
        )

    @property
    def unmeasured(self) -> bool:
        """Whether noise hides some entry, even on the scale of the largest."""
        return bool(np.isnan(self.errors()[self.slopes.status == Status.UNRESOLVED]).any())

    @property
    def is_unresolved_or_zero(self) -> bool:
        """Whether it passed, but maybe only because some slope was too small to show."""
        is_zero = self.status == Status.AGREES and not self.claim.any()
        return is_zero or self.status == Status.UNRESOLVED

    @property
    def clean(self) -> bool:
        """Whether everything was measured, and passed."""
        return self.status < Status.KINK and not self.unmeasured

    @property
    def max_error(self) -> float:
        """The largest of `errors`, if any is known."""
        return float(np.fmax.reduce(self.errors(), axis=None))

    def worst(self) -> tuple[int, int]:
        """Return the line and output that fared worst or, if all passed, with the largest slope."""
        rank = np.abs(self.claim)
        if self.status >= Status.KINK:
            rank = np.where(self.slopes.status == self.status, np.fmax(self.errors(), 0), -1)
        line, output = np.unravel_index(rank.argmax(), rank.shape)
        return int(line), int(output)


def doubt(subject: Subject, found: Comparison) -> str:
    """Say why a comparison that found nothing wrong proves nothing, if that is so.

    It counts if it would have caught a zero or doubled gradient, or if both sides are zero.
    """
    if found.status >= Status.KINK:
        return ""
    claim, (value, error, _, status) = np.abs(found.claim), found.slopes
    margin = error + slack(claim, claim.max(axis=0), subject.precision, subject.rtol) + subject.blur
    # A gap that was put down to noise is no agreement, unless it is small beside the whole.
    gaps = np.where(status == Status.AGREES, 0, np.abs(found.claim - value))
    apart = (gaps > margin) & (gaps > max(1e-3 * np.fmax(claim, np.abs(value)).max(), NEGLIGIBLE))
    if apart.any():
        at = np.unravel_index(np.where(apart, gaps, 0).argmax(), apart.shape)
        return (
            f"is {found.claim[at]:.6g} where finite differences give {value[at]:.6g}, but the "
            "function is too rough or too coarsely rounded for them here. Check at another point"
        )
    if (2 * margin < claim).any() or _is_zero(subject):
        return ""
    return (
        "moves the result by less than its rounding error, so a zero or doubled one would pass "
        "too. Check at another point"
    )


def _is_zero(subject: Subject) -> bool:
    """Tell whether a claim is 0, far too small to matter, or nothing but rounding errors."""
    claim, (fine, _, coarse) = subject.claim, lengths(subject.x)
    if np.abs(claim * coarse).max() < NEGLIGIBLE:
        return True
    if (np.abs(claim * fine).max(axis=1) > 1000 * subject.noise).any():
        return False
    shifts = 100 * subject.precision * np.random.default_rng(0).uniform(-1, 1, (4, len(fine)))
    nearby = (subject.gradient(subject.x * (1 + shift)) for shift in shifts)
    return any(np.abs(other - claim).max() > np.abs(claim).max() / 4 for other in nearby)


def guarded(f: Function, shape: tuple[int, ...]) -> Function:
    """Make `f` give NaN where a step leaves its domain, however it shows that."""

    def call(*args: Any) -> Any:
        try:
            return np.reshape(f(*args), shape)
        except Exception as error:
            raise_if_interruption(error)
            return np.full(shape, np.nan)

    return call


def lengths(x: Any) -> tuple[Any, Any, Any]:
    """Guess, for each entry, the fine, usual and coarse lengths on which a function varies."""
    sizes = np.where(np.isfinite(x), np.abs(x), 0)
    known = sizes[sizes > 0]
    typical = (
        np.sort(known[:: known.size // 999 + 1])[min(known.size, 999) // 4] if known.size else 1
    )
    usual = np.maximum(sizes, typical)
    return np.where(sizes > 0, sizes, min(typical, 1)), usual, np.maximum(usual, 1)


def slack(claim: Any, largest: Any, precision: float, rtol: float) -> Any:
    """Return how far claims may be off. In float32, cancellation blurs even the small ones."""
    return rtol * np.abs(claim) + UNDERFLOW + (100 * precision * largest if precision > EPS else 0)


def compare(subject: Subject, limit: int, rng: Seed) -> Comparison:
    """Check every entry if there are at most `limit`. Else check directions, and track a fault."""
    x, claim = subject.x, subject.claim
    if x.size <= limit:
        return along_entries(subject, np.arange(x.size))
    direction = lengths(x)[1] * rng.uniform(0.5, 1, x.size) * rng.choice([-1, 1], x.size)
    directions = [direction]
    effects = np.abs(claim * direction).max(axis=0)
    if limit and (effects > 0).any():  # Once more, with the weak entries as loud as the strong.
        weak = np.quantile(effects[effects > 0], 0.05)
        volume = np.fmax(weak / effects.clip(weak), 1e-9)
        directions.append(direction * volume * rng.uniform(0.5, 1, x.size))
    found = along_directions(subject, np.array(directions))
    if found.status == Status.AGREES or (found.status == Status.UNRESOLVED and not limit):
        return found
    line, output = found.worst()
    suspect = _bisect(subject, directions[line], output, found.slopes.step[line, output])
    entries = np.union1d(rng.choice(x.size, min(SAMPLE, x.size), replace=False), [suspect])
    closer = along_entries(subject, entries)
    if subject.rtol > RTOL and found.status == Status.WRONG:
        return closer  # Errors that each are let pass can add up along a direction.
    return closer if closer.status >= max(found.status, Status.KINK) else found


def along_entries(subject: Subject, entries: Any) -> Comparison:
    """Move one entry at a time."""

    def moved(t: float, line: int) -> Any:
        y = subject.x.copy()
        y[entries[line]] += t
        return y

    claim = subject.claim[:, entries].T
    sizes = [length[entries, None] for length in lengths(subject.x)]
    lines = Lines(
        lambda ts, which: np.array([subject.change(moved(*at)) for at in zip(ts, which)]),
        lambda t, line: subject.gradient(_shaken(moved(t, line), t))[:, entries[line]],
        claim,
        slack(claim, np.abs(subject.claim).max(axis=1), subject.precision, subject.rtol)
        + subject.blur,
        subject.size,
        subject.noise + EPS * np.abs(claim) * sizes[0],
        *sizes,
    )
    return Comparison(entries, claim, measure(lines))


def along_directions(subject: Subject, directions: Any) -> Comparison:
    """Move all entries at once, along each row of `directions`."""
    x, (fine, _, coarse) = subject.x, lengths(subject.x)
    effects = np.array([np.abs(subject.claim * v) for v in directions])
    claim = directions @ subject.claim.T
    lines = Lines(
        lambda ts, which: np.array(
            [subject.change(x + t * v) for t, v in zip(ts, directions[which])]
        ),
        lambda t, line: subject.gradient(_shaken(x + t * directions[line], t)) @ directions[line],
        claim,
        slack(effects.max(axis=2), np.linalg.norm(effects, axis=2), subject.precision, subject.rtol)
        + subject.blur * np.linalg.norm(directions, axis=1, keepdims=True),
        subject.size,
        subject.noise + EPS * np.linalg.norm(subject.claim * fine, axis=1),
        (fine / np.abs(directions)).min(axis=1, keepdims=True),
        1 / (np.abs(directions) / lengths(x)[1]).max(axis=1, keepdims=True),
        (coarse / np.abs(directions)).min(axis=1, keepdims=True),
    )
    return Comparison(None, claim, measure(lines))


def _shaken(x: Any, seed: float) -> Any:
    """Change the last bits of every entry, so that a gradient made of rounding errors shows it."""
    return x * (1 + 8 * EPS * np.random.default_rng(abs(hash(seed))).uniform(-1, 1, x.size))


def _bisect(subject: Subject, direction: Any, output: int, step: float) -> int:
    """Find an entry that is to blame for the gap along `direction`, by halving."""
    steps = np.array([step * RATIO, step])

    def gap(start: int, stop: int) -> Any:
        v = np.zeros_like(direction)
        v[start:stop] = direction[start:stop]
        up, down = np.array(
            [[subject.change(subject.x + t * v)[output] for t in ts] for ts in (steps, -steps)]
        )
        (slope,), (bend,) = extrapolate(steps, up, down)
        return np.array([slope - subject.claim[output] @ v, bend])

    start, stop = 0, direction.size
    whole = gap(start, stop)
    while stop - start > 1:
        middle = (start + stop) // 2
        left = gap(start, middle)
        if np.abs(left).sum() >= np.abs(whole - left).sum():
            stop, whole = middle, left
        else:
            start, whole = middle, whole - left
    return start
