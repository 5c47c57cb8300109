"""Making the entry for one call of a `jit` function, in the quickest way that works."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

from minigrad.autodiff import Function, Tensor, trees
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.calls import PlainCall, TracedCall, trace
from minigrad.compiler.frontend.observer import no_collections
from minigrad.compiler.frontend.reads import GuardSet
from minigrad.compiler.frontend.signatures import is_input
from minigrad.compiler.frontend.tracing import DryRun
from minigrad.compiler.loops.control import Loops, Shortened
from minigrad.compiler.runtime.cache import CacheEntry, conversion
from minigrad.forks import no_fork


@no_fork()
@no_collections()
def build(plain: PlainCall, avoids: Failure) -> CacheEntry:
    """Compile a call, so that the code holds for that call itself."""
    for loops in Loops.attempts(Failure.SWEEP in avoids):
        try:
            entry = _build(plain, loops, avoids)
        except Uncompilable as error:
            reason = error
            continue
        failure = entry.try_out(plain.leaves)
        if rare := failure & ~Failure.GUARD:
            return build(plain, avoids | rare)
        if failure and loops.used and not entry.writes:  # As when an integer outgrows 64 bits.
            return build(plain, avoids | Failure.SWEEP)
        return entry
    raise reason


@no_fork()
def build_ahead(
    call: Callable[[Any], Any],
    leaves: Sequence[Any],
    guards: GuardSet,
    jit: Callable[[Function], Function],
) -> CacheEntry:
    """Compile a function that scans without calling it, which would take a time per pass.

    A rehearsal with each scan cut short stands in for the plain call.
    """
    short = Shortened()
    leaves = [
        (x.copy() if isinstance(x, Tensor) else copy.copy(x)) if is_input(x) else x for x in leaves
    ]
    inputs = list(filter(is_input, leaves))
    outcome = trace(DryRun(), guards, lambda seen: [seen.call(call, leaves)], short, inputs)
    if not short.used:
        raise Uncompilable("it has no long scan")
    plain = PlainCall(call, leaves, outcome.results[0], outcome.observer, jit, short)
    return _build(plain, Loops(), Failure(0))


def _build(plain: PlainCall, loops: Loops, avoids: Failure) -> CacheEntry:
    """Compile with Python floats as inputs, or failing that, with their values baked in."""
    list(map(conversion, trees.flatten(plain.result)[0]))  # It may refuse them at once.
    arrays = [i for i, x in enumerate(plain.leaves) if is_input(x)]
    floats = [i for i, x in enumerate(plain.leaves) if type(x) is float]

    def attempt(positions: list[int]) -> CacheEntry:
        if plain.short is not None:  # Only a trace that is as short can have the same numbers.
            TracedCall(plain, positions, plain.short)
        return CacheEntry(plain, TracedCall(plain, positions, loops), avoids)

    try:
        return attempt(arrays + floats)
    except Uncompilable:
        if not floats:
            raise
    return attempt(arrays)
