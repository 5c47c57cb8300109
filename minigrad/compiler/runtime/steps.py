"""Tracing one step of a loop over batches, for each size of batch that an epoch has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Function, Node, Tensor
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.calls import Looping, Outcome, trace
from minigrad.compiler.frontend.reads import GuardSet
from minigrad.compiler.frontend.tracing import (
    Cell,
    DryRun,
    Recording,
    Sketch,
)
from minigrad.compiler.loops.control import Loops, Shortened


class StepTrace(NamedTuple):
    """One trace: the nodes of the batch, of the tensors before and after, and of the result."""

    size: int
    recording: Recording
    batch: list[Node]
    reads: dict[Cell, Node]
    writes: dict[Cell, Node]
    result: Node


class Steps:
    """`step(*batch)`, traced for a whole batch and for the short last one, if there is one.

    Args:
        step: Takes a tensor of rows for each array, may update tensors, and returns one number.
        arrays: They have the same number of rows.
        batch_size: The rows in each step. The last step of an epoch takes what is left.
        ignore: Large arrays that `step` can reach but does not read.
        avoids: The failures that machine code is not to risk. `None` if there is to be no such
            code; `step` may then call only minigrad's functions, and its loops unroll.

    Raises:
        Uncompilable: Repeating the trace might do something else than calling `step`.
    """

    def __init__(
        self,
        step: Function,
        arrays: Sequence[np.ndarray],
        batch_size: int,
        ignore: Sequence[Any] = (),
        avoids: Failure | None = None,
    ) -> None:
        self.arrays, self.rows, self.avoids = arrays, len(arrays[0]), avoids
        self._guards = GuardSet([step], [*arrays, *ignore])
        if self._guards.has_users_code and avoids is None:
            raise Uncompilable("it calls functions of the user's")
        size = min(batch_size, self.rows)
        self.per_epoch = math.ceil(self.rows / size)
        self.traces = [self._trace(step, n) for n in (size, self.rows % size) if n]
        self.read = list({cell: None for each in self.traces for cell in each.reads})
        self.written = list({cell: None for each in self.traces for cell in each.writes})
        self._metadata = [cell.metadata() for cell in self.read]

    def _run(
        self,
        step: Function,
        batch: list[Tensor],
        tracer: Recording | DryRun,
        loops: Looping | None,
    ) -> Outcome:
        return trace(
            tracer, self._guards, lambda seen: [Tensor(seen.call(step, *batch)).node], loops
        )

    def _trace(self, step: Function, size: int) -> StepTrace:
        for loops in (
            [None] if self.avoids is None else Loops.attempts(Failure.SWEEP in self.avoids)
        ):
            try:
                return self._attempt(step, size, loops, sketch=not self._guards.has_users_code)
            except Uncompilable as error:
                reason = error
        raise reason

    def _require_faithful(self, step: Function, size: int, traced: Outcome, guessed: bool) -> None:
        """Hold a trace to a rehearsal. If its scans were not run, both are made with short ones."""
        rows, short = [x[:size] for x in self.arrays], Shortened()
        plain = self._run(step, list(map(Tensor, rows)), DryRun(), short if guessed else None)
        plain = plain._replace(results=[plain.results[0].value])
        traced.require_like(plain, in_numbers=not short.used)
        if short.used:
            recording = Recording()
            self._run(step, list(map(recording.input, rows)), recording, short).require_like(plain)

    def _attempt(self, step: Function, size: int, loops: Loops | None, sketch: bool) -> StepTrace:
        recording = Sketch() if sketch else Recording()
        batch = [recording.input(array[:size]) for array in self.arrays]
        inputs, traced = [x.node for x in batch], self._run(step, batch, recording, loops)
        if sketch and recording.guards:  # They saw zeros, not the true values.
            return self._attempt(step, size, loops, sketch=False)
        if self._guards.has_users_code:
            self._require_faithful(step, size, traced, loops is not None and not loops.exact)
        reads: Any = {cell: node for cell, node in recording.reads.items() if not cell.grad}
        for cell, node in recording.reads.items():
            if cell.grad and (node is not None or recording.writes.get(cell) is not None):
                raise Uncompilable("it adds to a gradient that is left from an earlier step")
        writes = {cell: last for cell, last in recording.writes.items() if not cell.grad}
        return StepTrace(size, recording, inputs, reads, writes, traced.results[0])

    def holds(self) -> bool:
        """Tell whether all that the traces took for granted is still so."""
        return self._guards.unchanged() and self._metadata == [
            cell.metadata() for cell in self.read
        ]
