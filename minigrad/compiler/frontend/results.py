"""What a compiled function's results have beyond their numbers: a graph, logits, a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from minigrad.autodiff import Array, Node, Op, Tensor, grad_of, node_of, toposort, wrap
from minigrad.autodiff.backward import gradients_of
from minigrad.autodiff.op import identity
from minigrad.autodiff.writes.writelog import shadowed
from minigrad.compiler.errors import Uncompilable
from minigrad.ops.logits import Origin, Squashed, origin_of, squashed


class Results:
    """The results of one traced call, and the hidden ones that go with them.

    Args:
        results: The leaves of what the traced call returned.
        examples: The same of a plain call, whose types they are to have.
        existing: The ids of the tensors that were there before the call.

    Attributes:
        existing: The results that are such tensors, by position.
        with_graph: The positions of the others that need a gradient, but for repeats.
    """

    def __init__(self, results: list[Any], examples: Sequence[Any], existing: Any) -> None:
        tensors = {
            i: x
            for i, (x, example) in enumerate(zip(results, examples))
            if isinstance(x, Tensor) and isinstance(example, Tensor)
        }
        self.existing = {i: x for i, x in tensors.items() if id(x) in existing}
        made = {i: x for i, x in tensors.items() if i not in self.existing}
        self._axes = {i: found.axes for i, x in made.items() if (found := squashed(x.node))}
        self._with_grad = [i for i, x in made.items() if grad_of(x) is not None]
        origins = {i: origin_of(x) for i, x in made.items() if i not in self._axes}
        self._origins = {i: origin for i, origin in origins.items() if origin is not Origin.SCORES}
        self._count, self.whole = len(results), self.complete(results)
        made |= {i: self.whole[i] for i in range(self._count, self._count + len(self._axes))}

        nodes = {i: x.node for i, x in (made | self.existing).items() if x.requires_grad}
        reads = shadowed(toposort(nodes.values()))
        if any(len(reads.get(node.note("shadow"), ())) > 1 for node in nodes.values()):
            raise Uncompilable(
                "it returns a filled tensor that needs a gradient, and also something computed "
                "from a few of its entries; index the tensor outside, or return its .detach()"
            )
        # A result that several positions share is built at the first, after those it comes from.
        firsts: dict[Node, int] = {}
        for i in sorted(nodes, key=lambda i: (nodes[i].number, i not in self.existing)):
            firsts.setdefault(nodes[i], i)
        self._twins = {i: firsts[node] for i, node in nodes.items() if firsts[node] != i}
        linkable = {node: i for node, i in firsts.items() if i not in self.existing}
        self._links = {
            i: [linkable[each] for each in toposort([node])[:-1] if each in linkable]
            for node, i in linkable.items()
        }
        self._ops = {
            i: Op("jit", _unreachable, [partial(self._vjp, i)], variadic=True) for i in self._links
        }
        self.with_graph = list(self._links)
        self.are_plain = not (nodes or self._axes or self._with_grad or self._origins)

    def complete(self, results: list[Any]) -> list[Any]:
        """Add the hidden results to those of any call."""
        found = [squashed(results[i].node) for i in self._axes]
        logits = [None if each is None else wrap(each.logits) for each in found]
        return [*results, *logits, *[grad_of(results[i]) for i in self._with_grad]]

    def link(
        self, results: list[Any], sources: list[Node], call_again: Callable[[], list[Any]]
    ) -> None:
        """Give the results that need a gradient a graph, whose backward pass calls the function.

        Args:
            results: All of them, the hidden ones too.
            sources: The tensors that the function reads.
            call_again: Returns the results of a plain call. Machine code records no graph, so a
                backward pass needs one.
        """
        for i, linked in self._links.items():
            inputs = [*sources, *[node_of(results[k]) for k in linked]]
            args = [*[node.value for node in inputs], (sources, call_again)]
            results[i] = wrap(
                Node(node_of(results[i]).value, True, self._ops[i], [*inputs, None], args)
            )

    def finish(self, results: list[Any]) -> list[Any]:
        """Give results that are linked whatever else the plain call's would have."""
        for i, first in self._twins.items():
            results[i] = wrap(node_of(results[first]))
        hidden = iter(results[self._count :])
        for (i, axes), logits in zip(self._axes.items(), hidden):
            node = node_of(results[i])
            node.annotate(origin=Squashed(node.value, node_of(logits), axes))
        for i, grad in zip(self._with_grad, hidden):
            node_of(results[i]).grad = grad
        for i, origin in self._origins.items():
            node_of(results[i]).annotate(origin=origin)
        return results[: self._count]

    def _vjp(self, position: int, g: Array, out: Array, *args: Any) -> list[Any]:
        sources, call_again = args[-1]
        again = self.complete(call_again())
        # The other results pass on what reaches them themselves, so here the graph ends there.
        root, *ends = [again[k].node for k in (position, *self._links[position])]
        for node in ends:
            node.op, node.inputs, node.args = None, (), ()
        found = gradients_of({root: g}, [*sources, *ends], create_graph=isinstance(out, Tensor))
        if isinstance(out, Tensor):  # These gradients depend on the results that the caller holds.
            for node, result in zip([root, *ends], [out, *args[len(sources) :]]):
                node.op, node.inputs, node.args = identity, [result.node], [node.value]
        return found


def _unreachable(*args: Any) -> Any:
    raise RuntimeError("A result of mg.jit cannot be computed again. Call the function.")
