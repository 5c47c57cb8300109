"""`vmap`: trace a function on one example, then replay its graph on the whole batch.

An op's rule is `batch(op, batched, *args)`. The arguments flagged in `batched` have the batch as an
extra first axis, and so has the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from minigrad.engine.graph import Node, next_number
from minigrad.engine.mode import Trace, current_mode, switch
from minigrad.engine.op import Op, as_array, identity, operand
from minigrad.engine.tensor import Tensor, UntrackableError, value_of
from minigrad.engine.trees import flatten, leaves_up_to, unflatten

_PLAIN = frozenset({np.ndarray, float, int, np.float64})


class _Example(Trace):
    """The trace of one example, whose values stand for those of all the others."""

    def __init__(self) -> None:
        super().__init__()
        self.start = next_number()
        self.shared: dict[Tensor, Node] = {}

    def touch(self, tensor: Tensor) -> None:
        if tensor._node.number < self.start:
            self.shared.setdefault(tensor, tensor._node)

    def touch_grad(self, node: Node, reading: bool) -> None:
        raise UntrackableError(
            "Under vmap, use mg.grad or mg.gradients in place of .backward() and .grad."
        )

    def concretize(self, node: Node, use: str) -> None:
        raise UntrackableError(
            f"{use} needs one value, but under vmap this tensor has one for each example. "
            "Choose between values with np.where(condition, a, b), join tensors with np.stack, and "
            "pass an array that it indexes as an argument whose in_axes is None."
        )

    def refuse_leaks(self) -> None:
        """Undo and refuse any write of one example's values into what all examples share."""
        leaks = [tensor for tensor in self.shared if tensor._node in self.nodes]
        for tensor in leaks:
            tensor._node = self.shared[tensor]
        if leaks:
            raise UntrackableError(
                "Under vmap, a function cannot write into a tensor that all examples share. "
                "Write into its .copy(), and return that."
            )


def holds(condition: Any) -> bool:
    """Decide a condition that almost always holds. Under vmap, where nobody can, assume so."""
    try:
        return bool(condition)
    except UntrackableError:
        return True


def is_watched(arguments: Sequence[Any]) -> bool:
    """Tell whether a transform that is called with these arguments has to return tensors."""
    mode = current_mode()
    if mode.transforming or mode.traces:
        return True
    return not _PLAIN.issuperset(map(type, arguments)) and Tensor in map(
        type, flatten(arguments)[0]
    )


def _owner(x: Any) -> Any:
    return x if x.base is None else x.base


def unshared(results: Iterable[Any], watched: bool, others: Iterable[Any] = ()) -> list[Any]:
    """Make new results fit to hand out: none shares memory with another, or with `others`."""
    if watched:
        return [identity(x) if isinstance(x, Tensor) else Tensor(x) for x in results]
    taken, own = set(map(id, map(_owner, others))), []
    for x in results:
        owner = _owner(x)
        if not x.ndim:
            x = x[()]
        elif id(owner) in taken or not x.flags.writeable or x.size != getattr(owner, "size", 0):
            x = np.array(x)
        taken.add(id(owner))
        own.append(x)
    return own


def elementwise_batch(op: Op, batched: Sequence[bool], *args: Any) -> Any:
    """Batch an op that broadcasts: give the batched arguments the same rank as the result."""
    ranks = [getattr(x, "ndim", 0) - flag for flag, x in zip(batched, args)]
    rank = max(ranks)
    if min(compress(ranks, batched)) == rank:
        return op(*args)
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


@np.errstate(all="ignore")  # The sweeps, and any np.errstate in the function, are replayed too.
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
            `None` marks an argument that all examples share. Arrays that are passed by keyword
            are mapped over their first axis.
        out_axes: Where the examples go in the results.

    >>> mg.vmap(np.matmul, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    @functools.wraps(f, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        axes = leaves_up_to(structure, in_axes, "in_axes", spread=True)
        named, keywords = flatten(kwargs)
        axes += [0 if getattr(x, "ndim", 0) else None for x in named]
        leaves += named
        watched = is_watched(leaves)
        mapped = {i: _examples_first(leaves[i], at) for i, at in enumerate(axes) if at is not None}
        sizes = {len(x) for x in mapped.values()}
        if len(sizes) != 1:
            raise ValueError(
                f"vmap needs arguments with one number of examples, but found {sorted(sizes)}. "
                "Check in_axes; None marks an argument that all examples share."
            )
        (size,) = sizes

        def call(examples: dict[int, Tensor], *traces: Trace) -> Any:
            given = iter([examples.get(i, x) for i, x in enumerate(shared)])
            with switch(transforming=True, traces=(*current_mode().traces, *traces)):
                return f(*unflatten(structure, given), **unflatten(keywords, given))

        shared = [None if i in mapped else _indexable(x) for i, x in enumerate(leaves)]
        for n in range(size if current_mode().anomaly else 0):  # A replay knows no user's line.
            call({i: _example(x, n) for i, x in mapped.items()})
        trace = _Example()
        first = {i: _example(x, 0) for i, x in mapped.items()}
        batches = {first[i].node: x for i, x in mapped.items()}
        trace.nodes.update(dict.fromkeys(batches))
        results, layout = flatten(call(first, trace))
        trace.refuse_leaks()
        results = [as_array(result) for result in results]
        _replay(trace, batches, [x.node for x in results if isinstance(x, Tensor)], size, watched)

        def whole(result: Any, axis: int | None) -> Any:
            if isinstance(result, Tensor) and result.node in batches:
                if axis is None:
                    raise ValueError("out_axes is None for a result that differs between examples.")
                result = batches[result.node]
            else:
                result = result if watched else np.asarray(value_of(result))
                if axis is None:
                    return result.copy()
                result = np.broadcast_to(result, (size, *result.shape))
            return np.moveaxis(result, 0, axis) if axis else result

        results = list(map(whole, results, leaves_up_to(layout, out_axes, "out_axes", spread=True)))
        return unflatten(layout, unshared(results, watched, mapped.values()))

    return batched


def _examples_first(x: Any, axis: int) -> Any:
    x = as_array(x)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument of shape {x.shape}. Pass a batch as "
            "one array (a list counts as separate arguments), or set its in_axes to None."
        )
    return np.moveaxis(x, axis, 0) if axis else x


def _example(batch: Any, n: int) -> Tensor:
    x = batch[n] if len(batch) else np.ones(batch.shape[1:], batch.dtype)
    return identity(x) if isinstance(x, Tensor) else Tensor(x)


def _indexable(x: Any) -> Any:
    """Make a shared array a tensor, since an ndarray cannot be indexed by a mapped one."""
    return Tensor(x) if type(x) is np.ndarray and x.dtype.kind in "fiub" else x
