"""`vmap`: a function of one example as a function of a batch."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np

from minigrad.autodiff.backward import NotRecordedError
from minigrad.autodiff.errors.foreign import column_names, require_plain
from minigrad.autodiff.mode import UntrackableError, current_mode, switch
from minigrad.autodiff.op import as_array
from minigrad.autodiff.paths import paths
from minigrad.autodiff.reach.draws import Reach
from minigrad.autodiff.tensor import Tensor, value_of
from minigrad.autodiff.transforms.batching import Example, example, is_watched, replay, unshared
from minigrad.autodiff.trees import classes_in, flatten, leaves_up_to, unflatten
from minigrad.engine.graph import Array
from minigrad.engine.tensor import Function, wrap
from minigrad.interruptions import raise_if_interruption

Batch = Tensor | np.ndarray
_MANY = 100  # From so many examples on, a loop takes tens of times as long as a replay.
_transforming = switch(transforming=True)


class _Mapping:
    """One call of a mapped function.

    Attributes:
        mapped: For each leaf of the arguments that is mapped, its batch.
        watched: Results are tensors.
        looped: The function was called for each example.
        layout: How the results are nested, once the function has run.
    """

    def __init__(self, f: Function, args: Any, kwargs: Any, in_axes: Any) -> None:
        leaves, self.structure = flatten(args)
        axes = leaves_up_to(self.structure, in_axes, "in_axes", spread=True)
        named, self.keywords = flatten(kwargs)
        axes += [0 if getattr(x, "ndim", 0) else None for x in named]
        leaves += named
        self.f, self.watched, self.layout = f, is_watched(leaves), None
        self.looped = False
        require_plain([x for x, axis in zip(leaves, axes) if axis is not None], f)
        self.mapped = {
            i: _examples_first(leaves[i], axis) for i, axis in enumerate(axes) if axis is not None
        }
        self._columns = {i: column_names(leaves[i]) for i in self.mapped if axes[i] == 0}
        self.shared = [None if i in self.mapped else _indexable(x) for i, x in enumerate(leaves)]
        sizes = {len(x) for x in self.mapped.values()}
        if len(sizes) != 1:
            raise ValueError(
                f"vmap needs arguments with one number of examples, but found {sorted(sizes)}. "
                "Check in_axes; None marks an argument that all examples share."
            )
        (self.size,) = sizes

    def results(self, keep_graph: bool) -> list[tuple[Batch, bool]]:
        """Return each result, and whether it has the batch axis.

        Args:
            keep_graph: Results that depend on a tensor that needs a gradient stay tensors.
        """
        classes = classes_in(self.structure) + classes_in(self.keywords)
        reach, trace = Reach([self.f, *self.shared, *classes]), Example(self.size)
        runs: list[list[Batch]] = []

        def settle(results: list[Batch]) -> None:
            roots = [x._node for x in results if isinstance(x, Tensor)]
            self.watched = self.watched or (keep_graph and paths((), roots, trace.start)[1])

        plain = reach.asks_for_types() and not self.watched  # It could tell a tensor from an array.
        reason = "it asks whether a value is an ndarray or a scalar" if plain else None
        try:
            if not ((plain or current_mode().anomaly) and self.size):  # A replay knows no line.
                self._trace(trace, runs)
                reasons = (x.change() or x.obstacle() for x in (reach, *trace.called_once.values()))
                reason = next(filter(None, reasons), trace.differs)
                if not (self.size and reason):
                    settle(runs[0])
                    return self._replayed(trace, runs[0])
        except Exception as error:
            raise_if_interruption(error)
            if isinstance(error, UntrackableError) or not (reach.may_catch() and self.size):
                raise
            reason = f"it may catch the {type(error).__name__} that some examples raise"
        self.looped = True
        trace.check_alone()
        for n in range(len(runs), self.size):
            pairs = self.mapped.items()
            runs.append(self._call({i: x[n].copy() if plain else example(x, n) for i, x in pairs}))
        if reason and self.size >= _MANY:
            name = getattr(self.f, "__name__", type(self.f).__name__)
            warnings.warn(
                f"vmap calls {name} for each example in turn, which is slow, because {reason}. "
                "Do that outside, and pass the result in.",
                stacklevel=4,
            )
        settle([x for results in runs for x in results])
        return [(np.stack(list(map(self._kept, parts))), True) for parts in zip(*runs)]

    def _call(self, examples: dict[int, Tensor]) -> list[Batch]:
        for i, columns in self._columns.items():
            if columns and isinstance(examples[i], Tensor):
                examples[i]._node.annotate(columns=columns)
        given = iter([examples.get(i, x) for i, x in enumerate(self.shared)])
        with _transforming:
            result = self.f(*unflatten(self.structure, given), **unflatten(self.keywords, given))
        results, layout = flatten(result)
        if self.layout not in (None, layout):
            raise ValueError("vmap needs results that are nested alike for all examples.")
        self.layout = layout
        # A view is read now, while a change of its base can still be traced.
        return [wrap(x.node) if isinstance(x, Tensor) else as_array(x).copy() for x in results]

    def _trace(self, trace: Example, runs: list[list[Batch]]) -> None:
        """Add the first example's results to `runs`. They hold even if the trace has a fault."""
        first = {i: trace.input(x) for i, x in self.mapped.items()}
        try:
            trace.follow(lambda: runs.append(self._call(first)))
        finally:
            leaked = trace.undo_leaks()
        if leaked:
            raise UntrackableError(
                "Under vmap, a function cannot write into a tensor that all examples share. "
                "Write into its .copy(), and return that."
            )

    def _replayed(self, trace: Example, results: list[Batch]) -> list[tuple[Batch, bool]]:
        nodes = [x._node if isinstance(x, Tensor) else None for x in results]
        if (loops := current_mode().loops) is not None:
            found = iter(
                loops.condense(list(filter(None, nodes)), trace.start, list(trace.batches))
            )
            nodes = [node and next(found) for node in nodes]
        batches = replay(trace, list(filter(None, nodes)), self.watched)
        return [
            (batches[node], True) if node in batches else (self._kept(x), False)
            for node, x in zip(nodes, results)
        ]

    def _kept(self, result: Batch) -> Batch:
        return result if self.watched else np.asarray(value_of(result))

    def placed(self, result: Any, is_batch: bool, axis: int | None) -> Batch:
        """Give a result the batch axis where it is wanted."""
        if axis is None:
            if is_batch and not (self.looped and (result == result[0]).all()):
                raise ValueError("out_axes is None for a result that differs between examples.")
            return (result[0] if is_batch else result).copy()
        if not is_batch:
            result = np.broadcast_to(result, (self.size, *result.shape))
        return np.moveaxis(result, 0, axis) if axis else result


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """Turn a function of one example into a function of a batch, evaluated all at once.

    Args:
        f: A function of arrays, or of nested lists, tuples and dicts of them. One that draws
            random numbers from a generator is called for each example in turn.
        in_axes: The axis that holds the examples: one for all arguments, or one for each.
            `None` marks an argument that all examples share. Arrays that are passed by keyword
            are mapped over their first axis.
        out_axes: Where the examples go in the results.

    >>> mg.vmap(np.matmul, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """

    @functools.wraps(f, updated=())
    def batched(*args: Any, **kwargs: Any) -> Any:
        return _map(f, args, kwargs, in_axes, out_axes)

    return batched


def _map(f: Function, args: Any, kwargs: Any, in_axes: Any, out_axes: Any) -> Any:
    call = _Mapping(f, args, kwargs, in_axes)
    try:
        found = call.results(keep_graph=current_mode().grad)
    except NotRecordedError:
        if current_mode().grad:
            raise
        with switch(grad=True):  # `f` asks for gradients, as mg.grad may under no_grad too.
            found = call.results(keep_graph=False)
    axes = leaves_up_to(call.layout, out_axes, "out_axes", spread=True)
    results = [call.placed(*pair, axis) for pair, axis in zip(found, axes)]
    return unflatten(call.layout, unshared(results, call.watched, call.mapped.values()))


def _examples_first(x: Array, axis: int) -> Array:
    x = as_array(x)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map over axis {axis} of an argument of shape {x.shape}. Pass a batch as "
            "one array (a list counts as separate arguments), or set its in_axes to None."
        )
    return np.moveaxis(x, axis, 0) if axis else x


def _indexable(x: Array) -> Array:
    """Make a shared array a tensor, since an ndarray cannot be indexed by a mapped one."""
    return Tensor(x) if type(x) is np.ndarray and x.dtype.kind in "fciub" else x
