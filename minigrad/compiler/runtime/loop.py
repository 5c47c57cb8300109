"""Running a step over batches of rows, epoch after epoch, without returning to Python."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import Tensor, assign
from minigrad.compiler.codegen.program import compile_function
from minigrad.compiler.errors import raise_if_failed
from minigrad.compiler.frontend.calls import TracedCall
from minigrad.compiler.frontend.tracing import Cell
from minigrad.compiler.ir.values import BatchLoop, IRFunction
from minigrad.compiler.passes.lowering import FLAGS, Lowering
from minigrad.compiler.runtime.instance import Instance
from minigrad.compiler.runtime.pacing import Pacer
from minigrad.compiler.runtime.steps import Steps
from minigrad.compiler.target.llvm import INDEX

_LARGE = 4096  # Entries. A larger batch is not copied, if its rows are in order.
_DOUBLE = np.dtype(np.float64)


class EpochLoop:
    """Runs the epochs of some `Steps` as machine code.

    Args:
        steps: What to run.
        rate: The learning rate.
        scheduled: Whether the rate is set anew for each epoch.
        in_order: The rows will never be shuffled, so large batches are read where they lie.
    """

    def __init__(self, steps: Steps, rate: Tensor, scheduled: bool, in_order: bool) -> None:
        self.steps = steps
        self._arrays = [np.require(x, requirements=["C", "A"]) for x in steps.arrays]
        lowering = Lowering(steps.avoids)
        graph = lowering.graph
        self._result, self._failed = graph.slot((), _DOUBLE), graph.slot((), FLAGS)
        self._control = graph.slot((7 + len(self._arrays),), INDEX)
        self._slots: dict[Cell, int] = {}
        self._loaded: dict[Cell, Any] = {}  # The value that each slot is known to hold.
        batches = tuple(tuple(map(lowering.slot, x.inputs.values())) for x in steps.traces)
        self._rate = Cell(rate, False)
        results = [self._assignments(lowering, trace) for trace in steps.traces]
        lowering.forget_nodes()
        rate_slot = self._slots.get(self._rate) if scheduled else None
        bodies = tuple(map(lowering.region, results, batches))
        loop = BatchLoop(bodies, self._control, self._result, rate_slot)
        rows = sum(batches, ()) if in_order and not lowering.hosts else ()
        in_place = tuple(x for x in rows if graph[x].size > _LARGE)
        program = compile_function(IRFunction(tuple(graph), loop, in_place))
        self._instance = Instance(program, lowering)
        self._function = program.code.function("run")
        guess = 1e-7 + 1e-9 * program.cycles[0] + 1e-3 * len(program.hosts)
        self._pacer = Pacer(guess, program.threads > 1)

    def _assignments(self, lowering: Lowering, step: TracedCall) -> list[tuple[int, int]]:
        """Lower one step. Return each slot that it changes, with the value that the slot gets."""
        writes = step.recording.writes
        for cell, node in step.recording.reads.items():
            assert node is not None  # Only a gradient can be missing, and `Steps` has none.
            if cell not in self._slots:
                self._slots[cell] = lowering.slot(node)
            lowering.values[node] = self._slots[cell]
            if cell == self._rate:
                lowering.graph.rates.add(self._slots[cell])
        total, *values = lowering.lower(step.recording.nodes, [*step.roots, *writes.values()])
        assignments = [(self._slots[cell], value) for cell, value in zip(writes, values)]
        total = lowering.graph.cast(lowering.graph.reshape(total, ()), _DOUBLE)
        if lowering.failures:
            lowering.failures.append(self._failed)
            assignments.append((self._failed, lowering.take_failure()))
        return [*assignments, (self._result, total)]

    def run(self, orders: np.ndarray | int, rates: Sequence[float] | None = None) -> np.ndarray:
        """Run some epochs, and return the sum of the steps' results in each.

        The tensors change only at the end, so an error or an interrupt leaves them as they were.

        Args:
            orders: For each epoch, the order of the rows; or a number of epochs in their own order.
            rates: The value of `rate` in each epoch.
        """
        instance, loaded = self._instance, self._loaded
        self._loaded = {}
        instance.refill(self._slots, loaded)
        if isinstance(orders, int):
            epochs, stride, orders = orders, 0, np.arange(self.steps.rows)
        else:
            epochs, stride = orders.shape
        totals = np.zeros(epochs)
        given = [np.ascontiguousarray(orders, INDEX), np.array(rates or 0.0, _DOUBLE), totals]
        addresses = [array.ctypes.data for array in (*given, *self._arrays)]

        done, steps = 0, epochs * self.steps.per_epoch
        while done < steps:
            count, together = self._pacer.plan()
            count, started = min(count, steps - done), time.perf_counter()
            instance.fill(self._control, [done, done + count, self.steps.rows, stride, *addresses])
            cycles = count * instance.program.cycles[0] if together else 0
            error = instance.run(self._function, cycles, (given, self._arrays))
            raise_if_failed(error, int(instance.arrays[self._failed]))
            done += count
            self._pacer.record(count, together, time.perf_counter() - started)

        for cell in self.steps.written:
            # Weights go back to C order, so that `w.reshape(-1)` is a view, as it was before.
            order: Any = "C" if cell.tensor.requires_grad else "K"
            loaded[cell] = instance.arrays[self._slots[cell]].copy(order)[()]
            assign(cell.tensor, loaded[cell])
        self._loaded = loaded
        return totals
