"""Tracing one call while its Python is observed, and holding the trace to a plain call."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import numpy as np

from minigrad.autodiff import Array, Function, Tensor, current_mode, trees, value_of
from minigrad.autodiff.strides import copy_like
from minigrad.autodiff.tensor import alias_of, mark_as_made
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend.observer import Observer
from minigrad.compiler.frontend.reads import GuardSet
from minigrad.compiler.frontend.results import Results
from minigrad.compiler.frontend.tracing import NOT_REPEATABLE, DryRun, Recording, agree
from minigrad.ops.logits import Origin


class Outcome(NamedTuple):
    """What a call gave, which instructions it ran, and which results are only guesses."""

    results: Sequence[Array]
    observer: Observer
    are_guesses: Iterable[bool] = repeat(False)

    def require_like(self, plain: Outcome, in_numbers: bool = True) -> None:
        """Refuse a trace that went another way than the plain call, or gave other results."""
        self.observer.require_same_path(plain.observer)
        these, those = [getattr(x, "value", x) for x in self.results], list(plain.results)
        for i, is_guess in zip(range(min(len(these), len(those))), self.are_guesses):
            if type(those[i]) in (float, complex) and np.asarray(these[i]).dtype.char in "fF":
                these[i] = np.asarray(these[i]).item()  # As `.item()` would have widened it.
            if (is_guess or not in_numbers) and these[i] is not None and those[i] is not None:
                these[i], those[i] = map(_type_of, (these[i], those[i]))
        if not agree(those, these):
            raise Uncompilable(NOT_REPEATABLE)


def _type_of(x: Array) -> np.ndarray:
    return np.array(repr((np.shape(x), np.asarray(x).dtype)).encode()).reshape(1).view(np.uint8)


class Looping(Protocol):
    """A way to treat the loops in a call."""

    @property
    def are_guesses(self) -> Iterable[bool]:
        """For each result of the latest run, whether it comes from a loop that was not run."""

    def run(self, tracer: Any, call: Callable[[], Sequence[Array]]) -> Sequence[Array]:
        """Do `tracer.run(call)`."""


def trace(
    tracer: Recording | DryRun,
    guards: GuardSet,
    call: Callable[[Observer], Sequence[Array]],
    loops: Looping | None,
    inputs: Iterable[object] = (),
) -> Outcome:
    """Run `call`, with no lasting effect. It calls the user's function through the observer."""
    observer = Observer(guards, stops=True, inputs=inputs)
    tracer.is_quiet = guards.is_complete or not guards.has_users_code
    with guards.refusing_changes():
        if loops is None:
            return Outcome(tracer.run(call, observer), observer)
        return Outcome(loops.run(tracer, lambda: call(observer)), observer, loops.are_guesses)


def _share_memory(results: Sequence[Array], given: Sequence[Array], older: Container[int]) -> bool:
    """Tell whether a write into one result would show in another, or in an older tensor."""
    made = [x for x in results if isinstance(x, Tensor) and id(x) not in older]
    bases = [id(getattr(alias_of(x), "base", x)) for x in made]
    return len({*bases} - {*map(id, given)}) < len(bases) or any(x in older for x in bases)


class PlainCall(NamedTuple):
    """A call that was just made uncompiled.

    Attributes:
        call: Calls the function, given the leaves of its arguments.
        leaves: Those of that call.
        result: What it returned.
        observer: What it ran and read.
        jit: Compiles the function's backward pass, if that is called for.
        short: What cut its scans short, if it was only such a rehearsal.
    """

    call: Callable[[Any], Any]
    leaves: Sequence[Any]
    result: Any
    observer: Observer
    jit: Callable[[Function], Function]
    short: Looping | None = None


class TracedCall:
    """A recording of the same call, with the leaves at `positions` as traced inputs."""

    def __init__(self, plain: PlainCall, positions: Sequence[int], loops: Looping) -> None:
        self.recording = recording = Recording()
        given, guards = list(plain.leaves), plain.observer.guards
        for i in positions:
            given[i] = recording.input(copy_like(np.asarray(value_of(x := given[i])))[()])
            if type(x) is np.ndarray and not x.ndim:  # Unlike a scalar, it changes in place.
                mark_as_made(given[i])
            if getattr(
                plain.leaves[i], "requires_grad", False
            ):  # Only its values can tell what it is.
                given[i].node.requires_grad = True
                given[i].node.annotate(origin=Origin.DATA)
        self.inputs = {i: given[i].node for i in positions}
        recording.numbers = {self.inputs[i] for i in positions if type(plain.leaves[i]) is float}
        examples, self.layout = trees.flatten(plain.result)

        def run(observer: Observer) -> list[Any]:
            results, layout = trees.flatten(observer.call(plain.call, given))
            if any(given[i].node is not node for i, node in self.inputs.items()):
                raise Uncompilable("it changes an argument in place; return the new value instead")
            if any(node.grad is not None for node in self.inputs.values()):
                raise Uncompilable("it calls backward() on what is computed from an argument")
            if current_mode().transforming and _share_memory(results, given, recording.existing):
                raise Uncompilable("its results share memory, which they would not as machine code")
            if layout != self.layout:
                raise Uncompilable(NOT_REPEATABLE)
            self.results = Results(results, examples, recording.existing)
            return [x.node if isinstance(x, Tensor) else x for x in self.results.whole]

        traced = trace(recording, guards, run, loops)
        self.roots = traced.results
        del self.results.whole  # It holds every array that the trace computed.
        self.examples = self.results.complete(examples)

        def rehearse(observer: Observer) -> list[Array]:
            results = trees.flatten(observer.call(plain.call, plain.leaves))[0]
            return list(map(value_of, self.results.complete(results)))

        if recording.writes and plain.short is None:  # The tensors have moved on since.
            expected = trace(DryRun(), guards, rehearse, None)
        else:
            expected = Outcome(list(map(value_of, self.examples)), plain.observer)
        traced.require_like(expected, in_numbers=plain.short in (None, loops))
