"""`vmap`: trace a function on one example, then replay its graph on the whole batch.

An op's rule is `batch(op, batched, *args)`. The arguments flagged in `batched` have the batch as an
extra first axis, and so has the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.engine.graph import Node
from minigrad.engine.mode import Trace, current_mode, switch
from minigrad.engine.op import Op, as_array, identity, operand
from minigrad.engine.tensor import Tensor, UntrackableError, value_of
from minigrad.engine.trees import flatten, leaves_up_to, unflatten


class _Example(Trace):
    def concretize(self, node: Node, use: str) -> None:
        raise UntrackableError(
            f"{use} needs one value, but under vmap this tensor has one for each example. "
            "Choose between values with np.where(condition, a, b), and join tensors with np.stack."
        )

    def touch_grad(self, node: Node, reading: bool) -> None:
        if node in self.nodes:
            raise UntrackableError(
                "Under vmap, use mg.grad or mg.gradients in place of .backward()."
            )


def elementwise_batch(op: Op, batched: Sequence[bool], *args: Any) -> Any:
    """Batch an op that broadcasts: give the batched arguments the same rank as the result."""
    rank = max(getattr(x, "ndim", 0) - flag for flag, x in zip(batched, args))
    return op(*[with_rank(x, rank) if flag else x for flag, x in zip(batched, args)])


def with_rank(x: Any, rank: int) -> Any:
    """Insert axes of length 1 after the batch axis until each example has `rank` axes."""
    missing = rank + 1 - x.ndim
    return x.reshape(x.shape[:1] + (1,) * missing + x.shape[1:]) if missing else x


def batch_size(batched: Sequence[bool], args: Sequence[Any]) -> int:
    """Return the number of examples."""
    return len(args[batched.index(True)])


def loop_batch(op: Op, batched: Sequence[bool], *args: Any) -> Any:
    """Batch an op of which nothing is known: call it once per example."""
    examples = range(batch_size(batched, args))
    return np.stack(
        [op(*[x[i] if flag else x for flag, x in zip(batched, args)]) for i in examples]
    )


def _replay(
    trace: Trace, batches: dict[Node, Any], roots: list[Node], size: int, watched: bool
) -> None:
    """Add to `batches` the value, for the whole batch, of each traced root."""
    last_use: dict[Node | None, Node | None] = dict.fromkeys(roots)
    for node in reversed(trace.nodes):
        if node in last_use and node not in batches:
            for parent in node.inputs:
                last_use.setdefault(parent, node)
    for node in trace.nodes:
        if node in batches or node not in last_use:
            continue
        op: Op = node.op  # type: ignore[assignment]
        batched = [parent in batches for parent in node.inputs]
        args = [
            batches[parent] if flag else operand(parent, arg) if watched else arg
            for flag, parent, arg in zip(batched, node.inputs, node.args)
        ]
        if watched and not node.requires_grad:
            args = [value_of(arg) for arg in args]
        rule = op.batch or (elementwise_batch if op.kind == "elementwise" else loop_batch)
        shape = (size, *node.value.shape)
        result = rule(op, batched, *args) if size else np.zeros(shape, node.value.dtype)
        if result.shape != shape:  # A rule may leave axes of length 1 in, or the batch axis out.
            whole = result.size == size * node.value.size
            result = result.reshape(shape) if whole else np.broadcast_to(result, shape)
        batches[node] = result
        for parent in node.inputs:
            if last_use[parent] is node:
                batches.pop(parent, None)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Turn a function of one example into a function of a batch, evaluated all at once.

    Args:
        f: A function of arrays, or of nested lists, tuples and dicts of them.
        in_axes: The axis that holds the examples: one for all arguments, or one for each.
            `None` marks an argument that all examples share.
        out_axes: Where the examples go in the results.

    >>> mg.vmap(np.matmul, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    @functools.wraps(f, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        axes = leaves_up_to(structure, in_axes, "in_axes", spread=True)
        mapped = {
            i: _examples_first(as_array(leaves[i]), axis)
            for i, axis in enumerate(axes)
            if axis is not None
        }
        sizes = {len(x) for x in mapped.values()}
        if len(sizes) != 1:
            raise ValueError(
                f"vmap needs arguments with one number of examples, but found {sorted(sizes)}. "
                "Check in_axes; None marks an argument that all examples share."
            )
        (size,) = sizes
        mode = current_mode()
        watched = mode.transforming or any(isinstance(x, Tensor) for x in leaves)
        trace, batches = _Example(), {}
        for i, x in mapped.items():
            first = x[0] if size else np.ones(x.shape[1:], x.dtype)
            leaves[i] = identity(first) if isinstance(first, Tensor) else Tensor(first)
            trace.nodes[leaves[i].node] = None
            batches[leaves[i].node] = x
        with switch(transforming=True, traces=(*mode.traces, trace)):
            results, layout = flatten(f(*unflatten(structure, leaves), **kwargs))
        results = [as_array(result) for result in results]
        roots = [result.node for result in results if isinstance(result, Tensor)]
        _replay(trace, batches, roots, size, watched)

        def finish(result: Any, axis: int) -> Any:
            if isinstance(result, Tensor) and result.node in batches:
                result = batches[result.node]
            else:
                result = np.broadcast_to(
                    result if watched else value_of(result), (size, *result.shape)
                )
            result = np.moveaxis(result, 0, axis) if axis else result
            fresh = type(result) is np.ndarray and result.base is None and len(results) == 1
            return (
                result if fresh and not any(result is x for x in mapped.values()) else result.copy()
            )

        places = leaves_up_to(layout, out_axes, "out_axes", spread=True)
        return unflatten(layout, map(finish, results, places))

    return batched


def _examples_first(x: Any, axis: int) -> Any:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument of shape {x.shape}. Pass a batch as "
            "one array (a list counts as separate arguments), or set its in_axes to None."
        )
    return np.moveaxis(x, axis, 0) if axis else x
