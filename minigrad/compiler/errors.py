"""How any stage says that a function has to run uncompiled."""

import enum


class Uncompilable(RuntimeError):
    """A function cannot be compiled so that it keeps its meaning. The message says why."""


class Failure(enum.IntFlag):
    """Why the results of machine code do not hold. It reports the sum of these."""

    GUARD = 1  # Python would take another path, or raise.
    SWEEP = 2  # A gradient through a loop has met a NaN or a kink, which needs the marks.
    MATRIX = 4  # A matrix is nearly singular.


class Failed(Exception):
    """Machine code has met a rare case, and has changed nothing. Other code can handle it."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure
