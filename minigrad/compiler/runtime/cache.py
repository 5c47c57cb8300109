"""One compiled form of a function, which holds for some arguments and some state."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import (
    Function,
    Tensor,
    assign,
    assign_grad,
    constant,
    current_mode,
    node_of,
    switch,
    trees,
)
from minigrad.autodiff.tensor import alias_of
from minigrad.autodiff.writes.mutation import DataAlias, View
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.calls import TracedCall
from minigrad.compiler.frontend.signatures import nested
from minigrad.compiler.frontend.source import Source
from minigrad.compiler.frontend.tracing import MISS
from minigrad.compiler.runtime.backward import CallOp
from minigrad.compiler.runtime.instance import Instance
from minigrad.compiler.runtime.ledger import Cost
from minigrad.compiler.runtime.routine import Routine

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


class CacheEntry(Routine):
    """Machine code for one trace of a `jit` function, with the guards that say when it is right.

    Args:
        trace: What to compile. The arguments that are not its inputs are baked into the code.
        avoids: The rare failures that the code must not risk.
        jit: Compiles the backward pass, for a call inside a transform.

    Attributes:
        failure: Why the code failed in its latest run. Whoever reads this clears it.
    """

    def __init__(
        self, trace: TracedCall, avoids: Failure, jit: Callable[[Function], Function]
    ) -> None:
        plain, recording, positions = trace.plain, trace.recording, trace.inputs
        self.call, self.guards, leaves = plain.call, plain.guards, plain.leaves
        self.failure, self.results, self.layout = Failure(0), trace.results, trace.layout
        # The cache knows these objects by their ids. Holding them keeps those from being reused.
        self.baked = [(i, x) for i, x in enumerate(leaves) if i not in positions]
        self.floats = [(i, x.hex()) for i, x in self.baked if type(x) is float]
        self.conversions = list(map(conversion, trace.examples))
        self.visible = len(trees.flatten(plain.result)[0])  # The rest are hidden results.
        if any(type(leaves[i]) is float for i in positions) and any(
            node.value.dtype.char in "fF" for node in recording.nodes
        ):
            raise Uncompilable("a Python float, as an input, would turn float32 into float64")

        self.tensors = [i for i in positions if isinstance(leaves[i], Tensor)]
        self.reads = list(recording.reads)
        self.cleared = [cell for cell, last in recording.writes.items() if last is None]
        self.writes = [cell for cell, last in recording.writes.items() if last is not None]
        self._call_op = None
        if current_mode().transforming:
            cells = [*recording.reads, *recording.writes]
            if any(x.grad or (x in recording.writes and x.tensor.requires_grad) for x in cells):
                raise Uncompilable("inside a transform, it uses .grad or updates a parameter")
            if ends := {i: trace.roots[i] for i in self.results.with_graph}:
                inputs = [*trace.inputs.values(), *filter(None, recording.reads.values())]
                self._call_op = CallOp(recording, inputs, ends, jit)
        super().__init__(trace, [*trace.roots, *map(recording.writes.get, self.writes)], avoids)
        self._loads = [(cell, cell.metadata(), self.cells.get(cell)) for cell in self.reads]
        self.cost = Cost.of(recording, self.program)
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
        """Return the failures that a call would meet. This changes no tensor."""
        if self.lowering.risks:
            self.run(leaves, dry=True)
        failure, self.failure = self.failure, Failure(0)
        return failure

    def _fail(self, instance: Instance) -> object:
        self.failure = Failure(self.flags(instance)) or Failure.GUARD
        instance.release()
        return MISS

    def _runner(self, instance: Instance) -> Callable[..., Any]:
        """Return a function that fills an instance, runs it and returns the results.

        It is written out as Python source, since a general loop would take longer than small
        machine code does.
        """
        source = Source()
        bind, lines, arrays = source.bind, source.lines, instance.arrays
        lines.append(f"if not {self.guards.test(source)}: return {bind(MISS)}")
        for i, slot in self.arguments.items():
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
        bind(instance)  # The function has to keep it alive, since it owns the memory.
        return source.function("leaves", "dry")

    def _load(self, instance: Instance, leaves: Sequence[Any]) -> bool:
        """Fill in the tensors that the function reads, and tell whether they suit the trace."""
        for cell, metadata, source in self._loads:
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
        """Give the results a graph with one node for the whole call."""
        assert self._call_op
        given = [leaves[i] for i in self.arguments] + [cell.tensor for cell in self.reads]
        operands = [x.node if isinstance(x, Tensor) else x for x in given]
        for i, cell in enumerate(self.reads, len(self.arguments)):
            if cell in self.writes:  # It is about to get another value.
                operands[i] = operands[i].value
        values = {i: node_of(results[i]).value for i in self.results.with_graph}
        for i, tensor in self._call_op.link(operands, values).items():
            results[i] = tensor
        return self.results.finish(results)

    def _finish(self, results: list[Any], leaves: Sequence[Any]) -> list[Any]:
        """Give the results a graph, whose backward pass calls the function again, uncompiled."""
        tensors = [cell.tensor for cell in self.reads if not cell.grad]
        nodes = [node_of(tensor) for tensor in tensors]
        values = [node.value for node in nodes]
        stateful = bool(self.writes or self.cleared)
        leaves = list(leaves)
        for i in self.arguments if self.results.with_graph and not stateful else ():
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
