"""The body of a loop: a small graph of its own, which can be applied to other inputs.

One run of the body is a *pass*. A body has three kinds of input. A *carry* is handed on from pass
to pass, a *row* is row i of an array in pass i, and a *fixed* input is the same in every pass.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Array, Node, Tensor, as_array, constant, current_mode, node_of
from minigrad.autodiff.op import operand
from minigrad.autodiff.tensor import alias_of
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend.tracing import Recording, leading_to


def hashable(setting: object) -> Hashable:
    """Return a key that is equal only for equal settings or constants."""
    if isinstance(setting, (np.ndarray, np.generic)):
        return setting.shape, setting.dtype, setting.tobytes()
    if isinstance(setting, (tuple, list)):
        return type(setting), *map(hashable, setting)
    if isinstance(setting, slice):
        return slice, setting.start, setting.stop, setting.step
    if isinstance(setting, (float, complex)):
        return repr(setting)
    return (type(setting), setting) if isinstance(setting, Hashable) else id(setting)


def repeat(node: Node, operands: Sequence[Array]) -> Array:
    """Apply a node's op to other operands. The result needs a gradient only if the node does."""
    result = node.op(*operands)
    if isinstance(result, Tensor):
        node_of(result).requires_grad &= node.requires_grad
        if node.note("recomputed"):
            node_of(result).annotate(recomputed=True)
    return result


class Body:
    """The nodes of one pass, each known by its position. Their values are only examples.

    Attributes:
        nodes: The carries, the rows, the inputs that stay fixed, and then the steps.
        nexts: For each carry, the node that gives its next value.
        rows, inputs: The positions of the rows, and of all the inputs.
        sources: For each node, the position of each argument, or `None` for a constant.
    """

    def __init__(self, nodes: list[Node], nexts: list[int], rows: int, inputs: int) -> None:
        self.nodes, self.nexts = nodes, nexts
        self.rows, self.inputs = range(len(nexts), len(nexts) + rows), range(inputs)
        places = {node: i for i, node in enumerate(nodes)}
        self.sources = [list(map(places.get, node.inputs)) for node in nodes]

    def key(self) -> Hashable:
        """Return what is equal for two bodies that compute the same."""
        return (*self.nexts, self.rows), *[
            (node.op, node.value.shape, node.value.dtype, node.requires_grad)
            + tuple((hashable(x),) if i is None else i for i, x in zip(sources, node.args))
            for node, sources in zip(self.nodes, self.sources)
        ]

    def apply(self, inputs: Sequence[Array], only: Container[int] | None = None) -> list[Array]:
        """Return the value of each node, or of `only` some, for these inputs."""
        values = list(inputs)
        for position in range(len(inputs), len(self.nodes)):
            node = self.nodes[position]
            given = [
                x if i is None else values[i] for i, x in zip(self.sources[position], node.args)
            ]
            values.append(repeat(node, given) if only is None or position in only else None)
        return values

    def reached(self, inputs: Iterable[int], within: Container[int] | None = None) -> set[int]:
        """Return the nodes that depend on some inputs, in any pass, by a path `within` a set."""
        found, size = {i for i in inputs if within is None or i in within}, -1
        while size < (size := len(found)):
            for i, sources in enumerate(self._edges()):
                if not found.isdisjoint(sources) and (within is None or i in within):
                    found.add(i)
        return found

    def reaching(self, ends: Iterable[int], within: Container[int]) -> set[int]:
        """Return the nodes that some others depend on, in any pass, by a path `within` a set."""
        found, edges = set(queue := [i for i in ends if i in within]), self._edges()
        for i in queue:
            fresh = {each for each in edges[i] if each is not None and each in within} - found
            found |= fresh
            queue += fresh
        return found

    def differentiable(self, inputs: Sequence[Array]) -> set[int]:
        """Return the nodes that need a gradient, given the loop's inputs."""
        needy = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad]
        return self.reached(needy, {i for i, node in enumerate(self.nodes) if node.requires_grad})

    def _edges(self) -> list[Sequence[int | None]]:
        return [*[[i] for i in self.nexts], *self.sources[len(self.nexts) :]]


class Traced(NamedTuple):
    """A body, what its loop takes for each input, and the position of each exposed value."""

    body: Body
    operands: list[Array]
    exposed: list[int]


class BodyTrace(Recording):
    """Records one pass. What depends on none of its inputs is left to the traces around it.

    Attributes:
        carries, rows, fixed: For each input, what the loop is to take for it.
        nexts: The next value of each carry.
    """

    def __init__(self) -> None:
        super().__init__()
        self.carries: dict[Node, Array] = {}
        self.rows: dict[Node, Array] = {}
        self.fixed: dict[Node, Array] = {}
        self.nexts: dict[Node, Array] = {}
        self._around = current_mode().traces

    def take(self, kind: dict[Node, Array], given: Array, example: Array) -> Tensor:
        """Make an input of one of the three kinds."""
        tensor = self.input(example)
        node_of(tensor).requires_grad = example.dtype.kind in "fc"
        kind[node_of(tensor)] = given
        return tensor

    def touch(self, tensor: Tensor) -> None:
        node = node_of(tensor)
        if node.number < self._start:
            self.existing.setdefault(id(tensor), (tensor, node, alias_of(tensor)))

    def touch_grad(self, node: Node, reading: bool) -> None:
        self.refuse("a loop's body uses .grad")

    def concretize(self, node: Node, use: str) -> None:
        self.refuse(f"{use} needs a value that differs between the passes of a loop")

    def _note_writes(self) -> None:
        if any(
            node_of(x) is not node and alias is None for x, node, alias in self.existing.values()
        ):
            raise Uncompilable("a loop's body writes into a tensor that outlives the pass")

    def leave(self) -> None:
        """Take the body's nodes out of the traces around it, which saw some of them."""
        for trace in self._around:
            for node in self.nodes:
                trace.nodes.pop(node, None)

    def body(
        self,
        exposed: Sequence[Array],
        saved: Mapping[Node, object] = {},
        idle: Container[Node] = (),
    ) -> Traced:
        """Return what the carries and the `exposed` values need.

        Args:
            exposed: Values whose positions are wanted.
            saved: Steps that become rows, if they are needed. Each has a function that gives those.
            idle: Steps whose errors some other loop raises.
        """
        self.leave()
        ends = [_node(x) for x in (*map(self.nexts.__getitem__, self.carries), *exposed)]
        inputs = {*self.carries, *self.rows, *self.fixed, *saved}
        steps = leading_to([node for node in self.nodes if node not in inputs], ends, idle)
        used = {*ends}.union(*[node.inputs for node in steps])
        rows = {node: x for node, x in self.rows.items() if node in used}
        rows |= {node: find() for node, find in saved.items() if node in used}  # type: ignore[operator]
        given = self.carries | rows | {node: x for node, x in self.fixed.items() if node in used}
        copies = {node: Node(node.value, node.requires_grad) for node in given}
        captured: dict[tuple[Node, int], Node] = {}
        operands = list(given.values())

        def copy_of(node: Node | None, value: Array) -> Node | None:
            if node is None or node in copies:
                return node and copies[node]
            if (node, id(value)) not in captured:
                captured[node, id(value)] = Node(value, node.requires_grad)
                operands.append(operand(node, value))
            return captured[node, id(value)]

        for node in steps:
            parents = list(map(copy_of, node.inputs, node.args))
            copies[node] = Node(node.value, node.requires_grad, node.op, parents, node.args)
            copies[node].notes = {"recomputed": True} if node.note("recomputed") else None
        found = [copy_of(node, node.value) for node in ends]
        nodes = [
            *map(copies.__getitem__, given),
            *captured.values(),
            *map(copies.__getitem__, steps),
        ]
        places = list(map({node: i for i, node in enumerate(nodes)}.__getitem__, found))  # type: ignore[arg-type]
        body = Body(nodes, places[: len(self.carries)], len(rows), len(operands))
        return Traced(body, operands, places[len(self.carries) :])


def _node(x: Array) -> Node:
    return (
        x
        if isinstance(x, Node)
        else node_of(x if isinstance(x, Tensor) else constant(as_array(x)[()]))
    )


def example_of(x: Array) -> Array:
    """Return the numbers of a tensor or an array, whatever traces it."""
    return x.node.value if isinstance(x, Tensor) else x
