"""How any stage says that a function has to run uncompiled."""

import enum


class Uncompilable(RuntimeError):
    """A function cannot be compiled so that it keeps its meaning. The message says why."""


class Failure(enum.IntFlag):
    """Why the results of a run of machine code must be thrown away. The code reports their sum."""

    GUARD = 1  # Python would take another path, or raise.
    SWEEP = 2  # A gradient has met a NaN or a kink, and the code has no NaN masks.
    MATRIX = 4  # A matrix is nearly singular.


class Failed(Exception):
    """Machine code has met a rare case and changed nothing. More careful code can handle it."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def raise_if_failed(error: Exception | None, flags: int) -> None:
    """Raise for a run of machine code in which a call to NumPy, or a guard, has failed."""
    if error is not None:
        raise Uncompilable(f"an op failed in it with {error!r}") from error
    if flags and (rare := Failure(flags) & ~Failure.GUARD):
        raise Failed(rare)
    if flags:
        raise Uncompilable(
            "a Python branch or an index on a tensor's value changed between steps; "
            "write a branch with np.where"
        )
