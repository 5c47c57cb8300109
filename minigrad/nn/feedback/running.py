"""Running a network's steps through `scan`, as machine code where that pays."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minigrad import compiling
from minigrad.autodiff import Array, Function, Tree

# Steps in one call. So the code does not depend on how many there are, and Ctrl-C is seen.
STRETCH = 512
_OPS = 20  # About how many a step has.


def fastest(loop: Function, steps: int, size: int) -> Function:
    """Return `loop`, compiled if that pays for so many `steps` that each touch `size` numbers."""
    if steps < compiling.Work(_OPS, size, 0, _OPS).calls_to_pay() or not compiling.available():
        return loop

    def run(*args: Tree) -> Tree:
        with np.errstate(all="ignore"):  # Nothing is compiled where NumPy is set to raise.
            return compiling.jit(loop)(*args)

    return run


def stretches(loop: Function, steps: int, size: int) -> Iterator[tuple[Function, slice]]:
    """Cut the steps into stretches, each with the form of `loop` to run it. A short one is last."""
    whole = steps - steps % STRETCH
    fast = fastest(loop, whole, size)
    for start in range(0, whole, STRETCH):
        yield fast, slice(start, start + STRETCH)
    if whole < steps:
        yield fastest(loop, steps - whole, size), slice(whole, steps)


def first_least(values: Array) -> Array:
    """Return the place of the least value along the last axis, and of several the first.

    Values that differ only by rounding are a tie, so the order of a sum does not pick the winner.
    """
    least, count = values.min(axis=-1, keepdims=True), values.shape[-1]
    tied = values <= least + 32 * np.finfo(values.dtype).eps * abs(least)
    return np.where(tied, np.arange(count), count - 1).min(axis=-1)
