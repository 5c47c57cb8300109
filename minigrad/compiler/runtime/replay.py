"""Repeating a traced step in NumPy, with no graph. This needs no llvmlite.

On small arrays, recording and sweeping take twice as long as the arithmetic. So the step is written
out as a Python function that calls each op's forward function in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import RULES, Node, Tensor, assign
from minigrad.autodiff.op import detach, identity, overwrite
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend.calls import TracedCall
from minigrad.compiler.frontend.source import Source
from minigrad.compiler.frontend.tracing import Cell, leading_to
from minigrad.compiler.runtime.steps import Steps

_MOST_NODES = 30_000
_OPERATORS = [RULES[ufunc] for ufunc in (np.add, np.subtract, np.multiply, np.divide)]
_BYTES_AT_ONCE = 2**17  # Shuffled rows are gathered this many bytes at a time.


def _function(step: TracedCall, cells: Sequence[Cell]) -> Callable[..., Any]:
    """Return `run(batches, *state) -> (total, *state)`."""
    if step.recording.guards:
        raise Uncompilable("it branches on a value")
    if len(step.recording.nodes) > _MOST_NODES:
        raise Uncompilable("it is too long to write out")
    state = [f"s{i}" for i in range(len(cells))]
    reads, writes, (result,) = step.recording.reads, step.recording.writes, step.roots
    names: dict[Any, str] = {reads[cell]: s for cell, s in zip(cells, state) if cell in reads}
    names |= {node: f"b{i}" for i, node in step.inputs.items()}
    source = Source()

    def name(node: Node | None, value: Any) -> str:
        return names[node] if node in names else source.bind(value)

    lines: list[str] = []
    for node in leading_to(step.recording.nodes, [result, *writes.values()]):
        if node.op in (identity, detach, overwrite):
            names[node] = name(node.inputs[-1], node.args[-1])
        elif node.op is not None and node not in names:
            args = ", ".join(map(name, node.inputs, _as_arrays(node)))
            names[node] = f"v{len(lines)}"
            lines.append(f"{names[node]} = {name(None, node.op.forward)}({args})")
    lines.append(f"total += float({name(result, result.value)})")
    after = [
        name(last, last.value) if (last := writes.get(cell)) else s for cell, s in zip(cells, state)
    ]
    lines.append(f"[{', '.join(state)}] = [{', '.join(after)}]")
    head = f"for [{', '.join(names[node] for node in step.inputs.values())}] in batches:"
    source.lines += ["total = 0.0", head, *[f"    {line}" for line in lines]]
    source.lines.append(f"return [total, {', '.join(state)}]")
    return source.function("batches", *state)


def _as_arrays(node: Node) -> Sequence[Any]:
    """Turn an operator's Python numbers into arrays now, rather than in NumPy at every call."""
    if not (node.op in _OPERATORS and node.value.ndim):
        return node.args
    return [np.array(x, node.value.dtype) if type(x) in (int, float) else x for x in node.args]


class Replay:
    """Runs the epochs of some `Steps` in NumPy. `rate` is a tensor to set anew for each epoch."""

    def __init__(self, steps: Steps, rate: Tensor | None = None) -> None:
        self.steps = steps
        self._rate = next((i for i, cell in enumerate(steps.read) if cell.tensor is rate), None)
        self._functions = [_function(trace, steps.read) for trace in steps.traces]

    def _stretches(self, order: Any) -> Iterator[tuple[Callable[..., Any], Any]]:
        """Yield a function and its batches, for each stretch of an epoch."""
        steps, start = self.steps, 0
        for size, function in zip(steps.sizes, self._functions):
            most = size * (_BYTES_AT_ONCE // (size * steps.arrays[0][0].nbytes + 1) + 1)
            while count := min(most, (steps.rows - start) // size * size):
                rows = slice(start, start + count)
                parts = [x[rows] if order is None else x.take(order[rows], 0) for x in steps.arrays]
                yield function, zip(*[x.reshape(count // size, size, *x.shape[1:]) for x in parts])
                start += count

    def run(self, orders: np.ndarray | int, rates: Sequence[float] | None = None) -> np.ndarray:
        """Do what `EpochLoop.run` does."""
        state, totals = [cell.contents() for cell in self.steps.read], []
        for epoch, order in enumerate([None] * orders if isinstance(orders, int) else orders):
            if rates is not None and self._rate is not None:
                state[self._rate] = np.float64(rates[epoch])
            totals.append(0.0)
            for function, batches in self._stretches(order):
                total, *state = function(batches, *state)
                totals[-1] += total
        for cell, value in zip(self.steps.read, state):
            if cell in self.steps.written:
                assign(cell.tensor, value)
        return np.array(totals)
