"""From the engine's nodes to the compiler's values.

An op with no rule in `lowering_rules` is taken apart by tracing its forward function. If that
fails, it stays a call to NumPy.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from minigrad.autodiff import Array, DType, Node, Op, Tensor, node_of
from minigrad.autodiff.checks import check, expect, guard
from minigrad.autodiff.op import detach, identity, overwrite
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.tracing import Recording, Sketch, agree, leading_to
from minigrad.compiler.ir.values import Graph, HostCall, Region
from minigrad.compiler.loops.bodies import Body
from minigrad.compiler.loops.op import Key, LoopOp, part_op
from minigrad.compiler.passes.complexes import Parts, holds_numbers, rule_for
from minigrad.compiler.passes.loops import LoopBuilder
from minigrad.compiler.passes.lowering_rules import lower_by_rule
from minigrad.compiler.passes.pieces import split_into_pieces
from minigrad.compiler.target.arithmetic import supports
from minigrad.ops.registry import OPS

FLAGS = np.dtype(np.uint8)
_MOST_NODES = 30_000  # Each takes about a millisecond.


class Lowering:
    """Builds one graph of values from one or more recordings.

    Args:
        avoids: The failures that earlier code has met, and that this code must not risk.

    Attributes:
        constants: The array that fills each constant slot.
        hosts: For each call to NumPy, the function from its inputs' arrays to its own.
        risks: All that the code may fail with.
        failures: Bytes, each 0 or a sum of `Failure`s.
    """

    def __init__(self, avoids: Failure) -> None:
        self.avoids, self.risks = avoids, Failure(0)
        self.graph: Graph = Graph()
        self.values: dict[Node, int] = {}
        self.constants: dict[int, np.ndarray] = {}
        self.hosts: dict[int, Callable[..., Any]] = {}
        self.failures: list[int] = []
        self._expanding: list[Op] = []
        self._parts: dict[Node, dict[Key, int]] = defaultdict(dict)

    def slot(self, node: Node) -> int:
        """Make `node` an input."""
        self.values[node] = self.graph.slot(node.value.shape, _supported(node.value.dtype))
        return self.values[node]

    def lower(self, nodes: Iterable[Node], roots: Iterable[Any]) -> list[int]:
        """Return the value of each root, which is one of some nodes or an array.

        The nodes are in order, and the inputs among them have their values already.
        """
        roots = list(roots)
        needed = leading_to(nodes, ends := [root for root in roots if isinstance(root, Node)])
        if len(needed) > _MOST_NODES:
            raise Uncompilable(
                f"more than {_MOST_NODES:,} of its operations are in no regular loop"
            )
        for node in needed:
            if node.op is part_op:
                self._parts[node.inputs[0]][node.args[1]] = -1
        for node in needed:
            if node not in self.values:
                self.values[node] = self._node(node)
        used = set(ends).union(*[node.inputs for node in needed])
        for node in needed:
            # An unused call to NumPy may still raise. A check of its value keeps it in the code.
            if node not in used and isinstance(self.graph[value := self.values[node]].op, HostCall):
                value = self.graph.side_by_side(value)
                self.fail_if(self.graph.map("not_equal", bool, value, value))
        return [
            self.operand(root, root.value) if isinstance(root, Node) else self.constant(root)
            for root in roots
        ]

    def forget_nodes(self) -> None:
        """Let go of the traces, which hold every array that they computed."""
        self.values.clear()
        self._parts.clear()

    def region(self, results: Sequence[tuple[int, int]], arguments: Sequence[int] = ()) -> Region:
        """Return the region that gives each slot in `results` its value."""
        values = split_into_pieces(self.graph, [x for _, x in results])
        return self.graph.region([(slot, x) for (slot, _), x in zip(results, values)], arguments)

    def fail_if(self, mask: int, failure: Failure = Failure.GUARD) -> None:
        graph, self.risks = self.graph, self.risks | failure
        if graph[mask].size:
            failed = graph.reshape(
                graph.reduce("bitwise_or", mask, range(len(graph[mask].shape))), ()
            )
            flags = graph.literal(failure, FLAGS), graph.literal(0, FLAGS)
            self.failures.append(graph.map("where", FLAGS, failed, *flags))

    def take_failure(self) -> int:
        """Return one byte for all failures so far, and start a new list."""
        failed = self.graph.literal(0, FLAGS)
        while self.failures:
            failed = self.graph.map("bitwise_or", FLAGS, failed, self.failures.pop())
        return failed

    def constant(self, array: Array, dtype: DType = None) -> int:
        array = np.asarray(array, dtype)
        if array.dtype.kind == "c":
            return self.graph.joined([self.constant(array.real), self.constant(array.imag)])
        core = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
        _supported(array.dtype)
        if array.size and (bits := np.asarray(core).view(f"u{array.itemsize}")).min() == bits.max():
            return self.graph.literal(core.flat[0], array.dtype, array.shape)
        slot = self.graph.slot(core.shape, core.dtype)
        self.constants[slot] = core
        return self.graph.broadcast(slot, array.shape)

    def operand(self, node: Node | None, value: Any, dtype: DType = None) -> int:
        if node not in self.values:
            return self.constant(value, dtype)
        return self.values[node] if dtype is None else self.graph.cast(self.values[node], dtype)

    def _node(self, node: Node) -> int:
        op: Any = node.op
        _supported(node.value.dtype)
        if not node.value.size:
            return self.constant(node.value)
        if op in (check, expect, guard):
            return self._check(node)
        if isinstance(op, LoopOp):
            return self._loop(node, op.body, self._parts[node])
        if op is part_op:
            return self._parts[node.inputs[0]][node.args[1]]
        if op in (identity, detach, overwrite):
            return self.operand(node.inputs[-1], node.args[-1])
        result = None
        if any(map(_is_complex, (node.value, *node.args))):
            result = self._in_parts(node)
        elif op in OPS.values() and all(getattr(arg, "size", 1) for arg in node.args):
            result = lower_by_rule(self, op.name, node)
        if result is None:
            result = self._expand(node)
        return self._host(node) if result is None else result

    def _check(self, node: Node) -> int:
        graph = self.graph
        if node.op is guard:
            condition = graph.map("equal", bool, *self.operands(node, 2, node.args[0].dtype))
        else:
            (condition,) = self.operands(node, 1, bool)
        if node.op is check and node.args[1] is np.any:
            condition = graph.reduce("bitwise_or", condition, range(len(graph[condition].shape)))
        failure = Failure.SWEEP if node.op is expect else Failure.GUARD
        self.fail_if(graph.map("logical_not", bool, condition), failure)
        return self.constant(node.value)

    def _loop(self, node: Node, body: Body, parts: dict[Key, int]) -> int:
        """Lower a loop, and enter the value of each of these parts of its bundle."""
        graph, given = self.graph, self.operands(node, len(body.inputs))
        builder = LoopBuilder(graph, node.op.passes, node.op.reverse)
        for i, (each, x) in enumerate(zip(body.nodes, given)):
            if i < body.rows.stop and not each.value.size:
                x = self.constant(each.value)
            elif i < body.rows.stop:
                x = graph.joined(
                    [*map(builder.row if i in body.rows else builder.carry, graph.parts(x))]
                )
            self.values[each] = x

        outer, self.failures = self.failures, []
        carries = [j for j in range(body.rows.start) if body.nodes[j].value.size]
        keys = [key for key in parts if body.nodes[key.position].value.size]
        ends = [*[body.nexts[j] for j in carries], *[key.position for key in keys]]
        values = list(map(graph.parts, self.lower(body.nodes, [body.nodes[i] for i in ends])))
        slots = [x for j in carries for x in graph.parts(self.values[body.nodes[j]])]
        nexts = dict(zip(slots, chain(*values)))
        wanted, flags = dict(zip(keys, values[len(carries) :])), []
        if self.failures:
            self.failures.append(failed := builder.carry(graph.literal(0, FLAGS)))
            flags = [nexts.setdefault(failed, self.take_failure())]
        lasts, stacks = (
            [x for key in keys if key.stacked is i for x in wanted[key]] for i in (False, True)
        )
        found = list(map(iter, builder.finish(nexts, lasts + flags, stacks)))
        parts |= {
            key: graph.joined([next(found[key.stacked]) for _ in wanted[key]]) for key in keys
        }
        self.failures = [*outer, *found[0]]
        for each in body.nodes:  # Another loop may have the same body.
            self.values.pop(each, None)
            self._parts.pop(each, None)
        return graph.literal(0, node.value.dtype)

    def _in_parts(self, node: Node) -> int | None:
        """Lower the real form of an op on complex numbers, if it has one."""
        if (rule := rule_for(node.op)) is None:
            return None
        inner, graph, args = Sketch(), self.graph, list(node.args)
        numbers = [i for i in range(len(args)) if holds_numbers(node.op, i, len(args))]
        common = np.result_type(*map(args.__getitem__, numbers), 1j)
        dtype = np.finfo(node.value.dtype if _is_complex(node.value) else common).dtype

        def traced(x: int) -> Tensor:
            tensor = inner.input(np.zeros(graph[x].shape, graph[x].dtype)[()])
            self.values[node_of(tensor)] = x
            return tensor

        for i, (parent, arg) in enumerate(zip(node.inputs, node.args)):
            if i not in numbers:
                args[i] = traced(self.values[parent]) if parent in self.values else arg
            elif parent in self.values:
                args[i] = Parts(
                    *[traced(graph.cast(x, dtype)) for x in graph.parts(self.values[parent])]
                )
            else:
                parts = [np.real(arg), np.imag(arg)] if _is_complex(arg) else [arg]
                args[i] = Parts(*[np.asarray(x, dtype)[()] for x in parts])
        if (result := inner.run(rule, *args)) is None:
            return None
        roots = [
            node_of(x) if isinstance(x, Tensor) else x
            for x in (result if type(result) is Parts else [result])
        ]
        dtype = dtype if _is_complex(node.value) else node.value.dtype
        found = [graph.cast(x, dtype) for x in self.lower(inner.nodes, roots)]
        return graph.joined([graph.broadcast(x, node.value.shape) for x in found])

    def _expand(self, node: Node) -> int | None:
        """Lower the ops that this op's forward function is made of, if they all are native."""
        op: Any = node.op
        if op in self._expanding or isinstance(op.forward, np.ufunc):
            return None
        inner, args = Sketch() if op in OPS.values() else Recording(), list(node.args)
        for i, parent in enumerate(node.inputs):
            if parent in self.values:
                args[i] = inner.input(args[i])
                self.values[node_of(args[i])] = self.values[parent]
        try:
            result = inner.run(op.forward, *args)
        except Uncompilable:
            return None
        if not isinstance(result, Tensor) or inner.guards or inner.reads:
            return None
        traced = node_of(result).value
        if (traced.shape, traced.dtype) != (node.value.shape, node.value.dtype):
            return None
        if type(inner) is Recording and not agree([node.value], [traced]):
            return None
        hosts, failures = len(self.hosts), len(self.failures)
        self._expanding.append(op)
        (value,) = self.lower(inner.nodes, [node_of(result)])
        self._expanding.pop()
        if len(self.hosts) == hosts:
            return value
        del self.failures[failures:]
        return None

    def _host(self, node: Node) -> int:
        forward = node.op.forward
        traced = [i for i, parent in enumerate(node.inputs) if parent in self.values]
        args = [None if i in traced else arg for i, arg in enumerate(node.args)]
        inputs = [self.graph.stored(self.values[node.inputs[i]]) for i in traced]
        is_lapack = "linalg" in str(getattr(forward, "__module__", ""))
        shapes = [np.shape(node.args[i]) for i in traced if is_lapack]
        cycles = max(
            [math.prod(shape) * min(shape[-2:], default=0) / 8 for shape in shapes], default=0
        )
        op = HostCall(len(self.hosts), node.op.name, cycles)
        value = self.graph.add(op, node.value.shape, node.value.dtype, *inputs)

        def call(*arrays: np.ndarray) -> Any:
            given = dict(zip(traced, arrays))
            return forward(*[given[i][()] if i in given else arg for i, arg in enumerate(args)])

        self.hosts[op.number] = call
        return value

    def operands(self, node: Node, count: int, dtype: DType = None) -> list[int]:
        return [self.operand(*pair, dtype) for pair in zip(node.inputs[:count], node.args)]


def _is_complex(x: object) -> bool:
    return type(x) is complex or getattr(getattr(x, "dtype", None), "kind", "") == "c"


def _supported(dtype: np.dtype) -> np.dtype:
    if not supports(np.finfo(dtype).dtype if dtype.kind == "c" and dtype.isnative else dtype):
        raise Uncompilable(f"it computes with {dtype}, which has no native form")
    return dtype
