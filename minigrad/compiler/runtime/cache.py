"""One compiled form of a function, which holds for some arguments and some state."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Tensor,
    assign,
    assign_grad,
    constant,
    current_mode,
    node_of,
    switch,
    trees,
)
from minigrad.autodiff.mutation import DataAlias, View
from minigrad.autodiff.tensor import alias_of
from minigrad.compiler.codegen.program import compile_function
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.calls import PlainCall, TracedCall
from minigrad.compiler.frontend.signatures import nested
from minigrad.compiler.frontend.source import Source
from minigrad.compiler.frontend.tracing import MISS
from minigrad.compiler.ir.values import IRFunction, Slot
from minigrad.compiler.passes.lowering import Lowering
from minigrad.compiler.runtime.backward import CallOp
from minigrad.compiler.runtime.instance import Instance, given_by_address
from minigrad.compiler.runtime.ledger import Cost

_NUMBERS = (bool, int, float, complex)
_TO_NUMBER = ("{}[()]", "{}.item()")  # The conversions that copy by themselves.


def _tensor(array: np.ndarray) -> Tensor:
    return constant(array[()])


def conversion(example: Any) -> str:
    """Return the code that turns an array, `{}`, into the type that the uncompiled call gave."""
    if isinstance(example, Tensor):
        return "tensor({})"
    if type(example) is np.ndarray:
        return "{}"
    if isinstance(example, np.generic):
        return "{}[()]"
    if type(example) in _NUMBERS:
        return "{}.item()"
    raise Uncompilable(
        f"it returns a {type(example).__name__}; return numbers, arrays or tensors, "
        "alone or in lists, tuples and dicts"
    )


class CacheEntry:
    """Machine code for one trace of a function.

    Args:
        plain: The call to compile.
        trace: A trace of it. The leaves of its arguments that are no inputs there are baked in.
        avoids: The rare failures that the code is not to risk.

    Attributes:
        failure: Why its code last failed, until someone has looked.
    """

    def __init__(self, plain: PlainCall, trace: TracedCall, avoids: Failure) -> None:
        self.avoids, self.failure, positions = avoids, Failure(0), trace.inputs
        self.call, self.guards, leaves = plain.call, plain.observer.guards, plain.leaves
        # Held so that no other object takes their ids, by which the cache knows them.
        self.baked = [(i, x) for i, x in enumerate(leaves) if i not in positions]
        self.floats = [(i, x.hex()) for i, x in self.baked if type(x) is float]
        self.conversions = list(map(conversion, trees.flatten(plain.result)[0]))
        self.visible = len(self.conversions)
        recording, self.results, self.layout = trace.recording, trace.results, trace.layout
        self.conversions += map(conversion, trace.examples[self.visible :])
        if any(type(leaves[i]) is float for i in positions) and any(
            node.value.dtype.char in "fF" for node in recording.nodes
        ):
            raise Uncompilable("a Python float, as an input, would turn float32 into float64")

        self.lowering = lowering = Lowering(avoids)
        graph = lowering.graph
        self.arguments = [(i, lowering.slot(node)) for i, node in trace.inputs.items()]
        self.tensors = [i for i in positions if isinstance(leaves[i], Tensor)]
        self.reads = [
            (cell, cell.metadata(), None if node is None else lowering.slot(node))
            for cell, node in recording.reads.items()
        ]
        self.cleared = [cell for cell, last in recording.writes.items() if last is None]
        self.writes = [cell for cell, last in recording.writes.items() if last is not None]
        roots = [*trace.roots, *[recording.writes[cell] for cell in self.writes]]
        self._call_op = None
        if current_mode().transforming:
            cells = [*recording.reads, *recording.writes]
            if any(x.grad or (x in recording.writes and x.tensor.requires_grad) for x in cells):
                raise Uncompilable("inside a transform, it uses .grad or updates a parameter")
            if ends := {i: trace.roots[i] for i in self.results.with_graph}:
                inputs = [*trace.inputs.values(), *filter(None, recording.reads.values())]
                self._call_op = CallOp(recording, inputs, ends, plain.jit)
        values = lowering.lower(recording.nodes, roots)
        lowering.forget_nodes()
        self.guarded = bool(lowering.failures)
        if self.guarded:
            values.append(lowering.take_failure())
        self.outputs = [graph.slot(graph[x].shape, graph[x].dtype) for x in values]
        slots = [x for x, value in enumerate(graph) if isinstance(value.op, Slot)]
        external = given_by_address(graph, [x for x in slots if x not in lowering.constants])
        self.fresh = [(x, graph[x].shape, graph[x].dtype) for x in self.outputs if x in external]
        region = lowering.region(list(zip(self.outputs, values)))
        self.program = compile_function(IRFunction(tuple(graph), region, external))
        self.entry = self.program.code.function("entry0")
        work = self.program.cycles[0], self.program.kernel_calls, len(self.program.hosts)
        self.cost = Cost.of(recording, len(graph), *work)
        self.idle: list[Callable[..., Any]] = []  # Each has memory of its own, for one caller.

    def suits(self, leaves: Sequence[Any]) -> bool:
        """Tell whether all that was baked in is still the same."""
        return self.guards.unchanged() and all(leaves[i].hex() == text for i, text in self.floats)

    def run(self, leaves: Sequence[Any], dry: bool = False) -> Any:
        """Return the result. If this entry does not hold, change nothing and return `MISS`."""
        if self.floats and any(leaves[i].hex() != text for i, text in self.floats):
            return MISS
        try:
            runner = self.idle.pop()
        except IndexError:
            runner = self._runner(Instance(self.program, self.lowering))
        result = runner(leaves, dry)
        self.idle.append(runner)
        return result

    def try_out(self, leaves: Sequence[Any]) -> Failure:
        """Return the failures that a call would meet."""
        if self.lowering.risks:
            self.run(leaves, dry=True)
        failure, self.failure = self.failure, Failure(0)
        return failure

    def _fail(self, instance: Instance) -> object:
        flags = int(instance.arrays[self.outputs[-1]]) if self.guarded else 0
        self.failure = Failure(flags) or Failure.GUARD
        instance.release()
        return MISS

    def _runner(self, instance: Instance) -> Callable[..., Any]:
        """Write out the function that fills an instance, runs it and returns the results."""
        source = Source()
        bind, lines, arrays = source.bind, source.lines, instance.arrays
        lines.append(f"if not {self.guards.test(source)}: return {bind(MISS)}")
        for i, slot in self.arguments:
            leaf = f"leaves[{i}]" + ".node.value" * (i in self.tensors)
            lines.append(
                f"{bind(arrays[slot])}[...] = {leaf}"
                if slot in arrays
                else f"{bind(instance.fill)}({slot}, {leaf})"
            )
        if self.reads or self.fresh:
            lines.append(
                f"if not {bind(self._load)}({bind(instance)}, leaves): return {bind(MISS)}"
            )
        fail = f"return {bind(self._fail)}({bind(instance)})"
        if self.program.hosts or self.program.threads > 1:
            lines.append(f"if {bind(instance.run_paced)}({bind(self.entry)}): {fail}")
        else:
            lines.append(f"{bind(self.entry)}({instance.address}, 0, 1)")
        if self.guarded:
            lines.append(f"if {bind(arrays[self.outputs[-1]])}: {fail}")
            lines.append(f"if dry: return {bind(instance.release)}()")
        for i, (code, slot) in enumerate(zip(self.conversions, self.outputs)):
            if slot not in arrays:
                array = f"{bind(instance.take)}({slot})"
            else:
                array = bind(arrays[slot]) + ("" if code in _TO_NUMBER else ".copy()")
            lines.append(f"r{i} = {code.replace('tensor', bind(_tensor)).format(array)}")
        lines += [f"r{i} = {bind(tensor)}" for i, tensor in self.results.existing.items()]
        names = [f"r{i}" for i in range(len(self.conversions))]
        if not self.results.are_plain:
            finish = self._finish if self._call_op is None else self._finish_in_a_transform
            found = f"{bind(finish)}([{', '.join(names)}], leaves)"
            lines.append(f"[{', '.join(names[: self.visible])}] = {found}")
        if self.writes or self.cleared:
            lines.append(f"{bind(self._store)}({bind(instance)})")
        if len(arrays) < len(self.program.slots):
            lines.append(f"{bind(instance.release)}()")
        lines.append(f"return {nested(source, self.layout, names)}")
        bind(instance)  # It owns the memory.
        return source.function("leaves", "dry")

    def _load(self, instance: Instance, leaves: Sequence[Any]) -> bool:
        """Fill in the tensors that the function reads, and tell whether they suit the trace."""
        for cell, metadata, source in self.reads:
            if cell.metadata() != metadata:
                return False
            if source is not None:
                instance.fill(source, cell.contents())
        for slot, shape, dtype in self.fresh:
            instance.fill(slot, np.empty(shape, dtype))
        return not (self.writes and self._shares_memory(leaves))

    def _store(self, instance: Instance) -> None:
        for cell, slot in zip(self.writes, self.outputs[len(self.conversions) :]):
            (assign_grad if cell.grad else assign)(cell.tensor, instance.take(slot)[()])
        for cell in self.cleared:
            assign_grad(cell.tensor, None)

    def _shares_memory(self, leaves: Sequence[Any]) -> bool:
        """Tell whether a write of the function's might show in one of its arguments."""
        written = [cell.tensor for cell in self.writes]
        given = [leaves[i] for i in self.tensors]
        bases = [alias_of(x).base if type(alias_of(x)) is View else x for x in given]
        shared = not set(map(id, written)).isdisjoint(map(id, bases))
        return shared or any(type(alias_of(x)) is DataAlias for x in written)

    def _finish_in_a_transform(self, results: list[Any], leaves: Sequence[Any]) -> list[Any]:
        assert self._call_op
        given = [leaves[i] for i, _ in self.arguments] + [cell.tensor for cell, _, _ in self.reads]
        operands = [x.node if isinstance(x, Tensor) else x for x in given]
        for i, (cell, _, _) in enumerate(self.reads, len(self.arguments)):
            if cell in self.writes:  # It is about to get another value.
                operands[i] = operands[i].value
        values = {i: node_of(results[i]).value for i in self.results.with_graph}
        for i, tensor in self._call_op.link(operands, values).items():
            results[i] = tensor
        return self.results.finish(results)

    def _finish(self, results: list[Any], leaves: Sequence[Any]) -> list[Any]:
        """Give the results their graph, with the way to call the function again for it."""
        tensors = [cell.tensor for cell, _, _ in self.reads if not cell.grad]
        nodes = [node_of(tensor) for tensor in tensors]
        values = [node.value for node in nodes]
        stateful = bool(self.writes or self.cleared)
        leaves = list(leaves)
        for i, _ in self.arguments if self.results.with_graph and not stateful else ():
            leaves[i] = copy.copy(leaves[i])

        def call_again() -> list[Any]:
            moved = any(tensor.node.value is not value for tensor, value in zip(tensors, values))
            if stateful or moved or not self.guards.unchanged():
                raise RuntimeError(
                    "This tensor came from mg.jit, and what it was computed from has changed "
                    "since. Call backward() inside the compiled function, or before the change."
                )
            with switch(grad=True, observed=True, evaluating=evaluating):
                return trees.flatten(self.call(leaves))[0]

        evaluating = current_mode().evaluating
        self.results.link(results, nodes, call_again)
        return self.results.finish(results)
