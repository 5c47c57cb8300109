"""Keeping NaN out of a gradient when it arises only in entries that were not selected.

`where(x > 0, sqrt(x), 0)` sends a zero into `sqrt` at x = -1, and 0 × NaN is NaN. So beside each
gradient travel marks: NaN on the entries that reach the result, and 0 on the others. An op that
only moves or picks entries moves the marks with its own VJP, and no sum can cancel them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.op import Op
from minigrad.autodiff.singular.overflow import spreads_over
from minigrad.autodiff.tensor import Tensor, value_of
from minigrad.engine.graph import Array, GradAccumulator, Node, pull_back, unbroadcast
from minigrad.engine.tensor import Function

_MASKED: dict[Op, Function | None] = {}


def masked_vjp(op: Op, feeds: Function | None = None) -> Op:
    """Have the VJP of `op` called with `used=`, a mask, where only some entries are selected.

    `feeds(used, *settings)` gives the mask of the input's entries that reach those; by default all.
    """
    _MASKED[op] = feeds
    return op


class Selection:
    """Which entries of each node reach the roots of a sweep: of a product that it `spares`, all."""

    def __init__(
        self,
        wanted: set[Node],
        roots: Iterable[Node],
        live: dict[Node, Any],
        spares: Callable[[Node], bool],
    ) -> None:
        self.wanted, self.spares = wanted, spares
        self.whole = {root for root in roots if root not in live}  # All their entries do.
        self.marks = GradAccumulator()
        for root, mask in live.items():
            self.marks.add(root, np.where(mask, np.nan, 0.0))

    def pull_back(self, node: Node, g: Array, out: Array, args: Sequence[Any]) -> Any:
        """Do `backward.pull_back`, with nothing passed on from entries that were not selected."""
        op: Op = node.op
        marks: Any = None if node in self.whole else self.marks.total(node)
        self.marks.pop(node, None)
        if marks is not None and not isinstance(marks, Tensor) and np.isnan(marks).all():
            marks = None
        if marks is not None and op in _MASKED:
            used = np.isnan(marks)
            if feeds := _MASKED[op]:
                self._mark(node, [(0, np.where(feeds(used, *args[1:]), np.nan, 0.0))])
            else:
                self.whole.update(node.inputs)
            return [(0, op.vjps[0](g, out, *args, used=used))]

        if marks is not None and op.kind == "bilinear" and self.spares(node):
            marks = None  # Marks would triple its work.
        if (marks is None and not op.selects) or not _follows_entries(node):
            self.whole.update(node.inputs)
            return pull_back(node, g, out, args, self.wanted)

        if op.selects or op.kind == "linear":
            if marks is None:
                marks = np.full(node.value.shape, np.nan, node.value.dtype)
            # A leaf has no inputs to pass its marks to.
            inner = {parent for parent in node.inputs if parent in self.wanted and parent.op}
            if inner:
                values = [value_of(arg) for arg in args]
                self._mark(node, pull_back(node, marks, value_of(out), values, inner))
            return pull_back(node, g, out, args, self.wanted)

        if op.kind == "bilinear":
            ones = [np.ones(np.shape(arg), node.value.dtype) for arg in node.args[: len(op.vjps)]]
            settings = args[len(ones) :]
            used = [vjp(marks, out, *ones, *settings) for vjp in op.vjps]
            self._mark(node, enumerate(used))
            cleared = [_cleared(arg, used_arg) for arg, used_arg in zip(args, used)]
            return pull_back(node, g, out, [*cleared, *settings], self.wanted)

        parts, unused = [], None
        for i, part in pull_back(node, g, out, args, self.wanted):
            if not spreads_over(marks.shape, part.shape):  # A user's VJP summed it already.
                self.whole.add(node.inputs[i])  # type: ignore[arg-type]
            else:
                same = marks.shape == part.shape
                self._mark(node, [(i, marks if same else np.broadcast_to(marks, part.shape))])
                if part is not g:
                    unused = marks == 0 if unused is None else unused
                    part = np.where(unused, 0, part)
            parts.append((i, part))
        return parts

    def _mark(self, node: Node, marks: Iterable[tuple[int, Any]]) -> None:
        for position, part in marks:
            parent = node.inputs[position]
            if parent in self.wanted and parent.op and parent not in self.whole:
                self.marks.add(parent, part)


def _follows_entries(node: Node) -> bool:
    """Tell whether the op's kind says which entries of the inputs feed which of the result."""
    kind = node.op.kind
    if kind == "reduction":
        return node.value.ndim in (0, np.ndim(node.args[0]))
    return kind is not None


def _cleared(factor: Any, marks: Any) -> Any:
    if marks.shape != np.shape(factor):
        marks = unbroadcast(marks, np.shape(factor))
    return np.where(np.isnan(marks), factor, 0)
