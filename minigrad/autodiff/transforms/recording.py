"""What every derivative starts from: one call of the function, recorded as a graph."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from minigrad.autodiff.backward import gradients_of
from minigrad.autodiff.errors.culprits import unwrapped
from minigrad.autodiff.errors.foreign import require_plain
from minigrad.autodiff.forward import tangents_of
from minigrad.autodiff.inlining import CALLS
from minigrad.autodiff.mode import current_mode, switch
from minigrad.autodiff.op import conj, identity
from minigrad.autodiff.paths import paths
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.transforms.batching import PLAIN, is_watched, unshared
from minigrad.autodiff.transforms.derived import refuse_derived_values
from minigrad.autodiff.trees import classes_in, flatten, unflatten
from minigrad.autodiff.types import Tree
from minigrad.autodiff.writes.strides import copy_like
from minigrad.engine.graph import Array, GradAccumulator, Node, next_number, toposort
from minigrad.engine.mode import DEFAULT_MODE, set_mode
from minigrad.engine.tensor import Function, seed_for, wrap

_recording = switch(grad=True, transforming=True)
with _recording:
    _TRANSFORMING = current_mode()
_SCALARS = {kind: kind(1) for kind in (np.float64, np.float32)}
_NEVER = 2**30
_INTEGERS = int, np.integer
_LARGE = 2**15  # From this size on, a copy of an argument costs as much as a cheap function.

# A graph is freed all at once. glibc then hands its memory back, and the next call pays ten times
# its arithmetic in page faults, until the process has freed one large block. This is that block.
np.empty(30 * 2**20, np.uint8)


class YoungCollectionsOnly:
    """Puts off the garbage collector's full passes until after a block.

    A graph has no cycles, yet as it grows they go through all of it, and double the time.
    """

    def __enter__(self) -> None:
        young, middle, self._old = gc.get_threshold()
        if self._old != _NEVER:
            gc.set_threshold(young, middle, _NEVER)

    def __exit__(self, *error: object) -> None:
        young, middle, old = gc.get_threshold()  # The user may have set these meanwhile.
        if old == _NEVER != self._old:
            gc.set_threshold(young, middle, self._old)


class RecordedCall:
    """One call of `f`, with the graph from the chosen arguments to its results.

    Args:
        others: Further arguments of the transform, which may be tensors too.
        later: The graph is swept after the transform has returned.

    Attributes:
        watched: Results stay tensors: for an outer transform, for a caller who passed tensors, or
            since they depend on a tensor that needs a gradient.
        nested: That caller may differentiate them, so the sweeps have to be recorded too.
    """

    def __init__(
        self,
        f: Function,
        args: Any,
        kwargs: Any,
        argnums: Any,
        has_aux: bool,
        others: Any = (),
        later: bool = False,
    ) -> None:
        self.watched = is_watched((*args, *kwargs.values(), *others))
        args = list(args)
        leaves, self.inputs = flatten(chosen := _chosen(args, argnums))
        require_plain(leaves, f)
        locked: list[np.ndarray] | None = None if self.watched or later else []
        running = [self]  # The note on each variable. It is emptied when `f` returns.
        self._start, self._locked, notes = next_number(), locked, {"variable": running}
        try:
            with _recording:
                self.sources = list(map(_variable, leaves, repeat(locked)))
                for source in self.sources:
                    source.notes = notes if source.notes is None else source.notes | notes
                variables = unflatten(self.inputs, map(wrap, self.sources))
                if isinstance(argnums, _INTEGERS):
                    args[argnums] = variables
                else:
                    for i, x in zip(argnums, variables):
                        args[i] = x
                result = f(*args, **kwargs)
                if has_aux:
                    if not isinstance(result, (tuple, list)) or len(result) != 2:
                        raise TypeError("With has_aux=True, f must return a pair (value, aux).")
                    result, self._aux = result
                self._take_roots(result)
        except (ValueError, SystemError) as error:
            raise unwrapped(error)  # noqa: B904  (`from` would replace the cause of any other error)
        finally:
            _end(running, locked)
        self._find_path()
        if classes_in(self.inputs):
            refuse_derived_values(chosen, self.sources, self.path)

    def _take_roots(self, result: Tree) -> None:
        if type(result) is Tensor:
            self.roots, self.outputs = [result.node], ...
        else:
            results, self.outputs = flatten(result)
            self.roots = [(x if isinstance(x, Tensor) else Tensor(x)).node for x in results]
        if (loops := current_mode().loops) is not None:
            self.roots = loops.condense(self.roots, self._start, self.sources)

    def _find_path(self) -> None:
        self.path, reaches_others = paths(self.sources, self.roots, self._start)
        self._given_tensors = self.watched
        self.nested = reaches_others and self._keeps_graph(self.roots)
        self.watched = self.watched or self.nested

    def _keeps_graph(self, roots: list[Node]) -> bool:
        """Tell whether results through which other tensors need gradients keep their graph."""
        keeps = self._given_tensors or current_mode().grad
        if keeps and self._locked:
            _copy_out(self._locked, roots, self._start)
        return keeps

    def value(self) -> Any:
        """Return what `f` returned."""
        if self.outputs is ...:
            return self._released(self.roots[0], self.nested)
        return unflatten(self.outputs, [self._released(root, self.nested) for root in self.roots])

    def aux(self) -> Any:
        """Return what `f` returned beside its value."""
        leaves, structure = flatten(self._aux)
        roots = [x.node for x in leaves if isinstance(x, Tensor)]
        nested = paths(self.sources, roots, self._start)[1] and self._keeps_graph(roots)
        leaves = [self._released(x.node, nested) if isinstance(x, Tensor) else x for x in leaves]
        return unflatten(structure, leaves)

    def _released(self, node: Node, nested: bool) -> Any:
        if nested or self._given_tensors:
            return identity(wrap(node)) if nested else wrap(node).detach()
        return np.array(node.value) if node.value.ndim else node.value[()]

    def _records(self, seeds: Sequence[Any]) -> bool:
        tracked = self.nested or any(isinstance(x, Tensor) and x.requires_grad for x in seeds)
        return tracked and current_mode().grad

    def pull(self, cotangents: Sequence[Any], selected: bool = False) -> list[Any]:
        """Sweep backward, from seeds as `seed_for` gives them to gradients as users get them.

        With `selected`, only entries with a nonzero cotangent take part.
        """
        seeds = GradAccumulator()
        for root, g in zip(self.roots, cotangents):
            if root.requires_grad:
                seeds.add(root, g)
        live = {root: g != 0 for root, g in seeds.items()} if selected else None
        is_stale = CALLS and any(node.note("inlined") for node in self.path)  # By an earlier sweep.
        path = None if is_stale else self.path
        found = gradients_of(seeds, self.sources, self._records(cotangents), live, path)
        return list(map(conj, found))

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        """Sweep forward."""
        return tangents_of(dict(zip(self.sources, tangents)), self.roots, self._records(tangents))

    def gradient(self) -> Any:
        """Return the gradient of a result that is one number."""
        if self.outputs is not ... or self.roots[0].value.size != 1:
            what = (
                f"shape {self.roots[0].value.shape}" if self.outputs is ... else "no single array"
            )
            raise ValueError(
                f"grad needs a function that returns one number, but this returns {what}. "
                "Sum the result, use mg.jacobian, or pass has_aux=True for a (value, aux) pair."
            )
        seeds = {self.roots[0]: seed_for(self.roots[0].value, None)}
        records = self.nested and current_mode().grad
        found = gradients_of(seeds, self.sources, records, None, self.path)
        return unflatten(self.inputs, unshared(map(conj, found), self.watched))


def plain_places(argnums: object) -> tuple[int, ...]:
    """Return the positions that `argnums` names, if `plain_call` can take them; or none."""
    given = list(argnums) if isinstance(argnums, (tuple, range)) else [argnums]
    places = sorted({i for i in given if type(i) is int and i >= 0})
    return tuple(places) if places == given else ()


def plain_call(
    f: Function, args: Sequence[Tree], argnums: object, places: tuple[int, ...]
) -> tuple[Array, Tree] | None:
    """A shortcut to the value and the gradient, for numbers and arrays outside any transform.

    There it needs no trees, which on small arrays would take a third of the time.
    """
    is_plain = current_mode() is DEFAULT_MODE and PLAIN.issuperset(map(type, args))
    if not (is_plain and places[-1] < len(args)):
        return None
    given, sources, start = list(args), [], next_number()
    locked: list[np.ndarray] = []
    notes = {"variable": (running := [f])}
    with YoungCollectionsOnly():
        set_mode(_TRANSFORMING)
        try:
            for i in places:
                sources.append(source := _variable(args[i], locked))
                source.notes, given[i] = notes, wrap(source)
            result = f(*given)
            root = result.node if type(result) is Tensor else None
        except (ValueError, SystemError) as error:
            raise unwrapped(error)  # noqa: B904
        finally:
            set_mode(DEFAULT_MODE)
            _end(running, locked)
        if root and type(root.value) in _SCALARS:
            path, reaches_others = paths(sources, (root,), start)
            if not reaches_others:
                found = gradients_of({root: _SCALARS[type(root.value)]}, sources, False, None, path)
                found = unshared(map(conj, found), False)
                return root.value, found[0] if type(argnums) is int else tuple(found)
        call = RecordedCall.__new__(RecordedCall)
        call.inputs = flatten(0 if type(argnums) is int else places)[1]
        call.watched, call.sources, call._start, call._locked = False, sources, start, locked
        call._take_roots(result)
        call._find_path()
        return call.value(), call.gradient()


def _end(running: list[Any], locked: list[np.ndarray] | None) -> None:
    """Tell the variables that their function has returned, and give the arguments back."""
    running.clear()
    for array in locked or ():
        array.flags.writeable = True


def _chosen(args: list[Any], argnums: Any) -> Any:
    try:
        if isinstance(argnums, _INTEGERS):
            return args[argnums]
        chosen = tuple(map(args.__getitem__, argnums))
    except IndexError:
        raise TypeError(
            f"argnums is {argnums}, but there are {len(args)} positional arguments."
        ) from None
    if len(chosen) > 1 and len({i % len(args) for i in argnums}) < len(chosen):
        raise ValueError(f"argnums names an argument twice: {argnums}.")
    return chosen


def _variable(x: Array, locked: list[np.ndarray] | None) -> Node:
    """Make a new node to differentiate by, so that nested derivatives are never confused.

    Rather than copy a large array, make it read-only and add it to `locked`, if that is given.
    """
    if type(x) is np.ndarray and x.ndim and x.dtype.kind in "fc":
        if x.size < _LARGE or locked is None or not (x.flags.owndata and x.flags.writeable):
            return Node(copy_like(x), True)
        x.flags.writeable = False
        locked.append(x)
        return Node(x, True)
    if callable(x):
        raise TypeError(
            f"Cannot differentiate by a {type(x).__name__}, only by numbers and arrays. For a "
            "network, use mg.gradients(loss, net.parameters())."
        )
    if not isinstance(x, Tensor):
        return Tensor(x, requires_grad=True)._node
    node = identity(x if x.dtype.kind in "fc" else x.astype(np.float64))._node
    node.requires_grad = True
    return node


def _copy_out(arrays: list[np.ndarray], roots: list[Node], since: int) -> None:
    """Give a graph that outlives the call its own copy of these arrays and of their views."""
    copies: dict[int, tuple[Any, Any]] = {}

    def own(x: Array) -> Array:
        if type(x) is not np.ndarray or not any(np.may_share_memory(x, a) for a in arrays):
            return x
        if id(x) not in copies:
            copies[id(x)] = x, x.copy("K")
        return copies[id(x)][1]

    for node in {*roots, *[node for node in toposort(roots, since) if node.number >= since]}:
        node.value, node.args = own(node.value), list(map(own, node.args))
