"""Running a traced function once for its result, as `predict` and the whole-batch methods do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.compiler.errors import Uncompilable, raise_if_failed
from minigrad.compiler.frontend.tracing import Cell
from minigrad.compiler.ir.values import ancestors
from minigrad.compiler.runtime.instance import Instance
from minigrad.compiler.runtime.routine import Routine
from minigrad.compiler.runtime.steps import Steps


class Call(Routine):
    """The machine code for some `Steps` that have one batch. It changes no tensor.

    Args:
        steps: What to run.
        scratch: The tensors that the step may write into, for its own use.
        threads: Whether it may use several.
    """

    def __init__(self, steps: Steps, scratch: Sequence[Tensor], threads: bool) -> None:
        if not {id(cell.tensor) for cell in steps.written} <= set(map(id, scratch)):
            raise Uncompilable("it changes a tensor")
        trace = steps.traces.pop()
        super().__init__(trace, trace.roots, steps.avoids, keeps_tensors=True, threads=threads)
        values, (region,) = self.program.function.values, self.program.function.regions
        needed = ancestors(values, [x for _, x in region.results], {})
        self.cells = {cell: slot for cell, slot in self.cells.items() if slot in needed}
        self._instance, self._loaded = Instance(self.program, self.lowering), dict[Cell, object]()

    def run(self, *arrays: np.ndarray) -> np.ndarray:
        """Return the step's result for these rows, with the tensors as they are now."""
        instance = self._instance
        instance.refill(self.cells, self._loaded)
        for slot, array in zip(self.arguments.values(), arrays):
            instance.fill(slot, array)
        for slot, shape, dtype in self.fresh:
            instance.fill(slot, np.empty(shape, dtype))
        raise_if_failed(instance.run_paced(self.entry), self.flags(instance))
        return instance.take(self.outputs[0])
