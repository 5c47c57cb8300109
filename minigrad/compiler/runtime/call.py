"""Running a traced step once, for its result alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.compiler.codegen.program import compile_function
from minigrad.compiler.errors import Failure, Uncompilable, raise_if_failed
from minigrad.compiler.frontend.tracing import Cell
from minigrad.compiler.ir.values import IRFunction, ancestors
from minigrad.compiler.passes.lowering import FLAGS, Lowering
from minigrad.compiler.runtime.instance import Instance, given_by_address
from minigrad.compiler.runtime.steps import Steps


class Call:
    """The machine code for some `Steps` that have one batch. It changes no tensor.

    Args:
        steps: What to run.
        scratch: The tensors that the step may write into, for its own use.
        threads: Whether it may use several.
    """

    def __init__(self, steps: Steps, scratch: Sequence[Tensor], threads: bool) -> None:
        self.steps, (trace,) = steps, steps.traces
        if not {id(cell.tensor) for cell in steps.written} <= set(map(id, scratch)):
            raise Uncompilable("it changes a tensor")
        lowering = Lowering(steps.avoids or Failure(0))
        graph, self._batch = lowering.graph, list(map(lowering.slot, trace.batch))
        slots = {cell: lowering.slot(node) for cell, node in trace.reads.items()}
        values = [*lowering.lower(trace.recording.nodes, [trace.result]), lowering.take_failure()]
        lowering.forget_nodes()
        steps.traces.clear()
        self._type, needed = graph[values[0]][1:3], ancestors(graph, values, {})
        self._slots = {cell: slot for cell, slot in slots.items() if slot in needed}
        self._loaded: dict[Cell, object] = {}
        self._result, self._failed = graph.slot(*self._type), graph.slot((), FLAGS)
        region = lowering.region(list(zip((self._result, self._failed), values)))
        external = given_by_address(graph, [*self._batch, self._result])
        program = compile_function(IRFunction(tuple(graph), region, external), threads)
        self._instance, self._entry = Instance(program, lowering), program.code.function("entry0")

    def run(self, *arrays: np.ndarray) -> np.ndarray:
        """Return the step's result for these rows, with the tensors as they are now."""
        instance = self._instance
        instance.refill(self._slots, self._loaded)
        for slot, array in zip(self._batch, arrays):
            instance.fill(slot, array)
        if self._result not in instance.arrays:
            instance.fill(self._result, np.empty(*self._type))
        raise_if_failed(instance.run_paced(self._entry), int(instance.arrays[self._failed]))
        return instance.take(self._result)
