"""Tracing one call, and checking the trace against an ordinary call. `jit` and `fit` share this."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.autodiff import Array, Tensor, current_mode, trees, value_of
from minigrad.autodiff.tensor import alias_of, mark_as_made
from minigrad.autodiff.writes.strides import copy_like
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend.observer import Observer
from minigrad.compiler.frontend.reads import GuardSet
from minigrad.compiler.frontend.results import Results
from minigrad.compiler.frontend.tracing import NOT_REPEATABLE, DryRun, Recording, agree
from minigrad.ops.logits import Origin

if TYPE_CHECKING:
    from minigrad.compiler.loops.control import Loops, Shortened


class Outcome(NamedTuple):
    """What one run of a function gave.

    Attributes:
        results: Its results.
        observer: Knows which instructions it ran.
        are_guesses: For each result, whether it comes from a loop that was traced but not run.
            Only the shape and dtype of such a result are right.
    """

    results: Sequence[Array]
    observer: Observer
    are_guesses: Iterable[bool] = repeat(False)

    def require_like(self, plain: Outcome, in_numbers: bool = True) -> None:
        """Refuse a trace that took another path than the plain call, or gave other results.

        Unless `in_numbers`, only the results' shapes and dtypes are compared.
        """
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


def trace(
    tracer: Any,
    guards: GuardSet,
    call: Callable[[Observer], Sequence[Array]],
    loops: Loops | Shortened | None,
    inputs: Iterable[object] = (),
) -> Outcome:
    """Run `call` under a `Recording` or a `DryRun`, so that it has no lasting effect.

    `call` gets an observer, through which it has to call the user's function.
    """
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
    """An uncompiled call of a function, which a trace has to agree with.

    `jit` has just made that call. `fit` has not, and gives only the first three attributes.

    Attributes:
        call: Calls the function, given the leaves of its arguments.
        leaves: The arguments, as a flat list.
        guards: Notes the Python state that the function reads.
        result: What it returned. Until it is called, one number stands for that.
        observer: Knows which instructions it ran; `None` if it has not been called.
        short: What cut its scans short, if the call was only a dry run.
    """

    call: Callable[[Any], Any]
    leaves: Sequence[Any]
    guards: GuardSet
    result: Any = 0.0
    observer: Observer | None = None
    short: Shortened | None = None


def _traced_input(recording: Recording, x: Any) -> Tensor:
    """Return the tensor that stands for an argument in a trace."""
    tensor = recording.input(copy_like(np.asarray(value_of(x)))[()])
    if type(x) is np.ndarray and not x.ndim:  # Unlike a NumPy scalar, `+=` changes it in place.
        mark_as_made(tensor)
    if type(x) is float:
        recording.numbers.add(tensor.node)
    if getattr(x, "requires_grad", False):
        # The trace cannot see its graph, so only its values can show if it holds probabilities.
        tensor.node.requires_grad = True
        tensor.node.annotate(origin=Origin.DATA)
    return tensor


class TracedCall:
    """A recording of a call. Making it has no lasting effect.

    Args:
        plain: The call.
        positions: The leaves that become inputs of the code. The others are baked into it.
        loops: How loops are traced. With `None` they are unrolled.
        kind: The class of the recording.

    Attributes:
        inputs: The node for each of `positions`.
        roots: The nodes of the results, followed by the hidden results that `Results` adds.
    """

    def __init__(
        self,
        plain: PlainCall,
        positions: Sequence[int],
        loops: Loops | Shortened | None,
        kind: type[Recording] = Recording,
    ) -> None:
        self.plain, self.recording, given = plain, kind(), list(plain.leaves)
        for i in positions:
            given[i] = _traced_input(self.recording, given[i])
        self.inputs = {i: given[i].node for i in positions}
        examples, self.layout = trees.flatten(plain.result)

        def run(observer: Observer) -> list[Any]:
            results, layout = trees.flatten(observer.call(plain.call, given))
            if plain.observer is not None:  # In `fit`, nobody sees the arguments afterwards.
                self._require_no_effect_on(given, results)
            if layout != self.layout:
                raise Uncompilable(NOT_REPEATABLE)
            self.results = Results(results, examples, self.recording.existing)
            return [x.node if isinstance(x, Tensor) else x for x in self.results.whole]

        self._outcome = trace(self.recording, plain.guards, run, loops)
        self.roots = self._outcome.results
        del self.results.whole  # It holds every array that the trace computed.
        self.examples = self.results.complete(examples)

    def _require_no_effect_on(self, given: Sequence[Any], results: Sequence[Any]) -> None:
        """Refuse the effects on its arguments that machine code would not have."""
        if any(given[i].node is not node for i, node in self.inputs.items()):
            raise Uncompilable("it changes an argument in place; return the new value instead")
        if any(node.grad is not None for node in self.inputs.values()):
            raise Uncompilable("it calls backward() on what is computed from an argument")
        if current_mode().transforming and _share_memory(results, given, self.recording.existing):
            raise Uncompilable("its results share memory, which they would not as machine code")

    def verify(self, short: Shortened | None) -> None:
        """Refuse this trace unless it runs the same instructions and gives the same results.

        With `short`, the plain call runs only the first passes of each scan. Its numbers are then
        compared with those of a second trace, which is cut short in the same way.
        """
        plain = self.plain

        def call(observer: Observer) -> list[Array]:
            results = trees.flatten(observer.call(plain.call, plain.leaves))[0]
            return list(map(value_of, self.results.complete(results)))

        # A call that updated tensors cannot be compared: the trace started from their new values.
        if plain.observer is None or (self.recording.writes and plain.short is None):
            expected = trace(DryRun(), plain.guards, call, short)
        else:
            expected = Outcome(list(map(value_of, self.examples)), plain.observer)
        is_cut_short = short is not None and short.used
        self._outcome.require_like(expected, in_numbers=not is_cut_short)
        if is_cut_short:
            TracedCall(plain, list(self.inputs), short)._outcome.require_like(expected)
