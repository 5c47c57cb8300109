"""From a traced call to machine code, with a slot in memory for each input and each result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigrad.compiler.codegen.program import compile_function
from minigrad.compiler.errors import Failure
from minigrad.compiler.frontend.calls import TracedCall
from minigrad.compiler.ir.values import IRFunction, Slot
from minigrad.compiler.passes.lowering import Lowering
from minigrad.compiler.runtime.instance import Instance

_LARGE = 16_384  # Bytes. From here on, passing an array's address is cheaper than copying it.


class Routine:
    """The machine code for one traced call. It keeps none of the trace's arrays.

    Args:
        trace: What to compile.
        roots: The nodes to compute.
        avoids: The rare failures that the code must not risk.
        keeps_tensors: Copy even large tensors into the code's own memory. That pays if they change
            rarely, since the compiler may then choose their layout.
        threads: Whether the code may use several.

    Attributes:
        arguments: The slot of each argument that is an input, by its position.
        cells: The slot of each tensor or gradient that the function reads.
        outputs: The slot of each root, then one for the failures if the code is `guarded`.
        fresh: The slot, shape and dtype of each large output, which needs a new array in each run.
    """

    def __init__(
        self,
        trace: TracedCall,
        roots: Sequence[Any],
        avoids: Failure,
        keeps_tensors: bool = False,
        threads: bool = True,
    ) -> None:
        self.lowering = lowering = Lowering(avoids)
        graph, reads = lowering.graph, trace.recording.reads
        self.arguments = {i: lowering.slot(node) for i, node in trace.inputs.items()}
        self.cells = {cell: lowering.slot(x) for cell, x in reads.items() if x is not None}
        values = lowering.lower(trace.recording.nodes, roots)
        lowering.forget_nodes()
        self.guarded = bool(lowering.failures)
        if self.guarded:
            values.append(lowering.take_failure())
        self.outputs = [graph.slot(graph[x].shape, graph[x].dtype) for x in values]
        kept = {*lowering.constants, *(self.cells.values() if keeps_tensors else ())}
        slots = [x for x, value in enumerate(graph) if isinstance(value.op, Slot) and x not in kept]
        external = tuple(x for x in slots if graph[x].nbytes >= _LARGE)
        self.fresh = [(x, graph[x].shape, graph[x].dtype) for x in self.outputs if x in external]
        region = lowering.region(list(zip(self.outputs, values)))
        self.program = compile_function(IRFunction(tuple(graph), region, external), threads)
        self.entry = self.program.code.function("entry0")

    def flags(self, instance: Instance) -> int:
        """Return the sum of the `Failure`s in an instance's latest run."""
        return int(instance.arrays[self.outputs[-1]]) if self.guarded else 0
