"""How one trace treats its loops. `scan` and the backward sweep find this as `mode.loops`.

The quickest trace takes two shortcuts. It does not run a loop, so the loop's results are guesses
that have only the right shapes and dtypes. And its backward pass carries no NaN masks from one
pass to the next. Where a shortcut does not work, the function is traced again without it.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import repeat
from typing import TypeVar

import numpy as np

from minigrad.autodiff import Array, Node, Tensor, current_mode, switch
from minigrad.autodiff.checks import expect
from minigrad.autodiff.transforms.loops import Leaves, Pass, Unrolled
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.tracing import DryRun, Recording
from minigrad.compiler.loops.bodies import BodyTrace
from minigrad.compiler.loops.op import Bundle, LoopOp
from minigrad.compiler.loops.rolling import Roller
from minigrad.compiler.loops.scanning import trace_scan
from minigrad.engine.graph import next_number

T = TypeVar("T")
_FEW_PASSES = 2  # A scan that is no longer than this is unrolled.
_LARGE = 4096  # Entries. On fewer, a NaN mask costs less than the risk of compiling twice.


class Loops(Unrolled):
    """Keeps loops rolled up in a trace.

    Args:
        exact: Run each loop in NumPy, since Python looks at what it gives.
        careful: Let all loops and their sweeps unroll, and roll them up only at the end.

    Attributes:
        used: Whether the trace took a shortcut, so that a slower way might work if it fails.
        are_guesses: For each result of the latest trace, whether it comes from an unrun loop.
        anchor: A traced number. Every loop takes it, so that none is mistaken for a constant.
    """

    def __init__(self, exact: bool = False, careful: bool = False) -> None:
        self.exact, self.careful, self.used = exact, careful, False

    def run(self, recording: Recording, call: Callable[[], Sequence[Array]]) -> list[Array]:
        """Do `recording.run(call)`, whose results are nodes or arrays, and roll up what is left."""
        self.anchor, self.are_guesses = recording.constant(np.float64(0)), []
        self._ops: dict[Hashable, LoopOp] = {}
        self._rollers: dict[Recording, Roller] = {}
        self._swept: float = 0
        self._true: set[Node | None] = {None}  # Nodes that are known to hold no guess.
        self._first_guess, self._has_ended = math.inf, False
        recording.is_guess = self.is_guess
        try:
            with switch(loops=self):
                results = [*recording.run(call), *recording.writes.values()]
                self.are_guesses = [isinstance(x, Node) and self.is_guess(x) for x in results]
                self._has_ended, nodes = True, [x for x in results if isinstance(x, Node)]
                with np.errstate(all="ignore"):
                    twins = iter(recording.follow(lambda: self._roller().roll(nodes, 0, False)))
        finally:
            del self._ops, self._rollers, self._true, self.anchor
            recording.gone = ()
        results = [next(twins) if isinstance(x, Node) else x for x in results]
        count = len(results) - len(recording.writes)
        recording.writes = dict(zip(recording.writes, results[count:]))
        return results[:count]

    def _roller(self) -> Roller:
        trace = next(x for x in current_mode().traces[::-1] if isinstance(x, Recording))
        if trace not in self._rollers:
            trace.gone = self._rollers[trace] = Roller(trace)
        return self._rollers[trace]

    def _is_on(self) -> bool:
        mode = current_mode()
        return bool(mode.traces) and not (self.careful or mode.anomaly)

    def scan(
        self, one_pass: Pass, carried: Leaves, arrays: Leaves, count: int, reverse: bool
    ) -> tuple[Leaves, Leaves]:
        if count > _FEW_PASSES and self._is_on():
            with contextlib.suppress(Uncompilable):
                return trace_scan(one_pass, carried, arrays, count, reverse)
        return super().scan(one_pass, carried, arrays, count, reverse)

    def condense(
        self, roots: Sequence[Node], since: float | None, kept: Sequence[Node] = ()
    ) -> list[Node]:
        if not self._is_on():
            return list(roots)
        roller = self._roller()
        found = roller.roll(roots, self._swept if since is None else since, True)
        self._swept = next_number() if since is None else self._swept
        if any(node in roller for node in kept):
            roller.trace.refuse("it differentiates by a tensor inside a loop")
        return found

    def are_among(self, nodes: Iterable[Node]) -> bool:
        return self.used and any(isinstance(node.op, LoopOp) for node in nodes)

    def spares(self, node: Node) -> bool:
        is_spared = node.value.size >= _LARGE and self._is_on()
        self.used |= is_spared
        return is_spared

    def spares_constants(self) -> bool:
        self.used |= self._is_on()
        return self._is_on()

    def interned(self, op: LoopOp) -> LoopOp:
        """Return one op for all equal loops, so that an outer loop finds them alike."""
        self.used |= not self._has_ended
        if self.guesses():
            self._first_guess = min(self._first_guess, next_number())
        return self._ops.setdefault((op.body.key(), op.passes, op.reverse), op)

    def guesses(self) -> bool:
        """Tell whether a loop that is recorded now is to be left unrun."""
        in_a_body = any(isinstance(x, BodyTrace) for x in current_mode().traces)
        return in_a_body or self._has_ended or not self.exact

    def is_guess(self, node: Node) -> bool:
        """Tell whether a node's value comes from a loop that was not run."""
        queue, seen = [node], set()
        for each in queue:
            if each not in self._true and each not in seen and each.number > self._first_guess:
                seen.add(each)
                if isinstance(each.value, Bundle) and each.value.is_guess:
                    return True
                queue += each.note("valued_as", each.inputs)
        self._true |= seen
        return False

    def expect(self, condition: Array) -> None:
        """Make compiled code check this. If it fails, the function is traced again, `careful`."""
        expect(condition if isinstance(condition, Tensor) else (self.anchor == 0) & condition)


def quickest(attempt: Callable[[Loops], T], avoids: Failure) -> T:
    """Return `attempt(loops)` for the quickest way of tracing loops that does not fail."""
    for loops in () if Failure.SWEEP in avoids else (Loops(), Loops(exact=True)):
        try:
            return attempt(loops)
        except Uncompilable:
            if not loops.used:  # The loops are not to blame, so a slower way would fail too.
                raise
    return attempt(Loops(exact=True, careful=True))


class Shortened(Unrolled):
    """Runs only the first passes of each scan. The results have the right shapes and dtypes."""

    used, are_guesses = False, repeat(False)

    def run(
        self, tracer: Recording | DryRun, call: Callable[[], Sequence[Array]]
    ) -> Sequence[Array]:
        """Do `tracer.run(call)`."""
        with switch(loops=self):
            return tracer.run(call)

    def scan(
        self, one_pass: Pass, carried: Leaves, arrays: Leaves, count: int, reverse: bool
    ) -> tuple[Leaves, Leaves]:
        if count <= _FEW_PASSES:
            return super().scan(one_pass, carried, arrays, count, reverse)
        self.used = True
        few = min(count, max(_FEW_PASSES, len(carried)))  # A type may go from carry to carry.
        firsts = [x[-few:] if reverse else x[:few] for x in arrays]
        carried, ys = super().scan(one_pass, carried, firsts, few, reverse)
        rest = [np.broadcast_to(y[-1], (count - few, *y.shape[1:])) for y in ys]
        return carried, list(map(np.concatenate, zip(ys, rest)))
