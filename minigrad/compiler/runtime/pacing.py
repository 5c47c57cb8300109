"""How many steps each call into machine code runs, and on how many threads."""

from __future__ import annotations

_SECONDS_PER_CALL = 0.1  # Python sees Ctrl-C only between calls.
_SECONDS_PER_TRIAL = 0.003
_TRIALS_APART = 50  # The wait before the next trial, as a multiple of the last trial's time.
_SETBACK = 1.5  # If the threads slow down by this factor, other work probably shares their cores.


class Pacer:
    """Times the calls, and chooses between one thread and all. Now and then it tries the other.

    Threads that share their cores with other work, or that lie far apart, can be slower than one.
    """

    def __init__(self, seconds_per_step: float, has_threads: bool) -> None:
        self._has_threads = self._together = has_threads
        self._seconds_per_step = seconds_per_step
        self._until_trial = _TRIALS_APART * seconds_per_step + 10 * _SECONDS_PER_TRIAL

    def plan(self) -> tuple[int, bool]:
        """Return the most steps for the next call, and whether it uses the threads."""
        trial = self._has_threads and self._until_trial <= 0
        steps = (_SECONDS_PER_TRIAL if trial else _SECONDS_PER_CALL) / self._seconds_per_step
        return int(steps) + 1, self._together != trial

    def record(self, steps: int, together: bool, seconds: float) -> None:
        """Take note of a call."""
        pace = (seconds + 1e-9) / steps
        self._until_trial -= seconds
        if together != self._together:
            self._until_trial = _TRIALS_APART * seconds
            if pace > self._seconds_per_step:
                return
        elif together and pace > _SETBACK * self._seconds_per_step:
            self._until_trial = 0
        self._together, self._seconds_per_step = together, pace
