"""Making the entry for one call of a `jit` function, in the quickest way that works."""

from __future__ import annotations

import contextlib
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
from minigrad.compiler.loops.control import Loops, Shortened, quickest
from minigrad.compiler.runtime.cache import CacheEntry, conversion
from minigrad.forks import no_fork

Jit = Callable[[Function], Function]


@no_fork()
@no_collections()
def build(plain: PlainCall, avoids: Failure, jit: Jit) -> CacheEntry:
    """Compile a call. If the code fails on that very call, compile it again more carefully."""
    entry, loops = quickest(lambda loops: (_build(plain, loops, avoids, jit), loops), avoids)
    failure = entry.try_out(plain.leaves)
    if rare := failure & ~Failure.GUARD:
        return build(plain, avoids | rare, jit)
    if failure and loops.used and not entry.writes:  # As when an integer outgrows 64 bits.
        return build(plain, avoids | Failure.SWEEP, jit)
    return entry


@no_fork()
def build_ahead(
    call: Callable[[Any], Any], leaves: Sequence[Any], guards: GuardSet, jit: Jit
) -> CacheEntry:
    """Compile a function with a long scan, without first running all its passes in Python.

    A dry run with each scan cut short takes the place of the plain call.
    """
    short = Shortened()
    leaves = [
        (x.copy() if isinstance(x, Tensor) else copy.copy(x)) if is_input(x) else x for x in leaves
    ]
    inputs = list(filter(is_input, leaves))
    outcome = trace(DryRun(), guards, lambda seen: [seen.call(call, leaves)], short, inputs)
    if not short.used:
        raise Uncompilable("it has no long scan")
    plain = PlainCall(call, leaves, guards, outcome.results[0], outcome.observer, short)
    return _build(plain, Loops(), Failure(0), jit)


def _build(plain: PlainCall, loops: Loops, avoids: Failure, jit: Jit) -> CacheEntry:
    """Compile with Python floats as inputs, or failing that, with their values baked in."""
    list(map(conversion, trees.flatten(plain.result)[0]))  # Refuse a wrong type before tracing.
    arrays = [i for i, x in enumerate(plain.leaves) if is_input(x)]
    floats = [i for i, x in enumerate(plain.leaves) if type(x) is float]

    def attempt(positions: list[int]) -> CacheEntry:
        traced = TracedCall(plain, positions, loops)
        traced.verify(plain.short)
        return CacheEntry(traced, avoids, jit)

    if floats:
        with contextlib.suppress(Uncompilable):
            return attempt(arrays + floats)
    return attempt(arrays)
