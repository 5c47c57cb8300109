"""Functions that turn a NumPy function into its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.engine.backward import Sums, gradients_of, seed_for
from minigrad.engine.batching import is_watched, unshared, vmap
from minigrad.engine.forward import tangents_of
from minigrad.engine.graph import Node, between, history
from minigrad.engine.mode import current_mode, switch
from minigrad.engine.op import as_array, identity
from minigrad.engine.tensor import Tensor, value_of, wrap
from minigrad.engine.trees import flatten, leaves_up_to, unflatten

Function = Callable[..., Any]
Argnums = int | Sequence[int]
_recording = switch(grad=True, transforming=True)
_INTEGERS = int, np.integer
_LARGE = 2**15  # From this size on, a copy of an argument costs as much as a cheap function.
_BLOCK = 2**17  # A Jacobian is found in blocks of rows, with about this many numbers per node.


class _Call:
    """One call of `f`, with the graph from the chosen arguments to its results.

    Args:
        others: Further arguments of the transform, which may be tensors too.
        later: The graph is swept after the transform has returned.

    Attributes:
        watched: Results stay tensors, for an outer transform or a caller who passed tensors.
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
        leaves, self.inputs = flatten(_chosen(args, argnums))
        locked: list[np.ndarray] | None = None if self.watched or later else []
        try:
            with _recording:
                self.sources = [_variable(x, locked) for x in leaves]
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
                results, self.outputs = flatten(result)
                self.roots = [(x if isinstance(x, Tensor) else Tensor(x)).node for x in results]
        finally:
            for array in locked or ():
                array.flags.writeable = True
        self.nested = self.watched and _needs_other_gradients(self.roots, self.sources)

    def value(self) -> Any:
        """Return what `f` returned."""
        return unflatten(self.outputs, [self._released(root, self.nested) for root in self.roots])

    def aux(self) -> Any:
        """Return what `f` returned beside its value."""
        leaves, structure = flatten(self._aux)
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        nested = self.watched and _needs_other_gradients([x.node for x in tensors], self.sources)
        leaves = [self._released(x.node, nested) if isinstance(x, Tensor) else x for x in leaves]
        return unflatten(structure, leaves)

    def _released(self, node: Node, nested: bool) -> Any:
        if self.watched:
            return identity(wrap(node)) if nested else wrap(node).detach()
        return np.array(node.value) if node.value.ndim else node.value[()]

    def _records(self, seeds: Sequence[Any]) -> bool:
        tracked = self.nested or any(isinstance(x, Tensor) and x.requires_grad for x in seeds)
        return tracked and current_mode().grad

    def pull(self, cotangents: Sequence[Any], selected: bool = False) -> list[Any]:
        """Sweep backward. With `selected`, only entries with a nonzero cotangent take part."""
        seeds = Sums()
        for root, g in zip(self.roots, cotangents):
            if root.requires_grad:
                seeds.add(root, g)
        live = {root: g != 0 for root, g in seeds.items()} if selected else None
        return gradients_of(seeds, self.sources, self._records(cotangents), live)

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
        found = gradients_of(seeds, self.sources, self.nested and current_mode().grad)
        return unflatten(self.inputs, unshared(found, self.watched))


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


def _variable(x: Any, locked: list[np.ndarray] | None) -> Node:
    """Make a new node to differentiate by, so that nested derivatives are never confused.

    Rather than copy a large array, make it read-only and add it to `locked`, if that is given.
    """
    if type(x) is np.ndarray and x.ndim and x.dtype.kind == "f":
        if x.size < _LARGE or locked is None or not (x.flags.owndata and x.flags.writeable):
            return Node(x.copy("K"), True)
        x.flags.writeable = False
        locked.append(x)
        return Node(x, True)
    if not isinstance(x, Tensor):
        return Tensor(x, requires_grad=True)._node
    node = identity(x if x.dtype.kind == "f" else x.astype(np.float64))._node
    node.requires_grad = True
    return node


def _needs_other_gradients(roots: list[Node], sources: list[Node]) -> bool:
    """Tell whether a gradient can flow from `roots` to anything but `sources`."""
    start, own = sources[0].number if sources else 0, set(sources)
    for node in history([*sources, *roots], since=start):
        if node.number < start or (node.op is None and node not in own):
            return True
        if any(
            parent and parent.requires_grad and (parent.number < start or node in own)
            for parent in node.inputs
        ):
            return True
    return False


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the value of `f`, which is one number, and its gradient.

    Args:
        f: A function of numbers, arrays, or nested lists, tuples and dicts of them.
        argnums: The position of the argument to differentiate by, or several.
        has_aux: `f` returns `(value, aux)`, and the result is `((value, aux), gradient)`.

    >>> mg.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums, has_aux)
        return ((call.value(), call.aux()) if has_aux else call.value()), call.gradient()

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the gradient of `f`; with `has_aux`, `(gradient, aux)`.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums, has_aux)
        return (call.gradient(), call.aux()) if has_aux else call.gradient()

    return gradient


def vjp(f: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*args)` and its pullback, which maps `g` to a tuple of gᵀJ, one per argument.

    >>> value, pullback = mg.vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> pullback(1.0)
    (np.float64(3.0), np.float64(2.0))
    """
    call = _Call(f, args, {}, range(len(args)), has_aux, later=True)

    def pullback(g: Any) -> Any:
        given = [as_array(x) for x in leaves_up_to(call.outputs, g, "The pullback's argument")]
        found = call.pull([seed_for(root.value, x) for root, x in zip(call.roots, given)])
        return unflatten(call.inputs, unshared(found, call.watched or is_watched(given)))

    return (call.value(), pullback, call.aux()) if has_aux else (call.value(), pullback)


def jvp(
    f: Function, args: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Return `f(*args)` and its derivative along `tangents`, by a forward sweep.

    >>> mg.jvp(np.sin, (0.0,), (2.0,))
    (np.float64(0.0), np.float64(2.0))
    """
    if not isinstance(args, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes a tuple of arguments and one of tangents: jvp(f, (x,), (v,)).")
    call = _Call(f, args, {}, range(len(args)), has_aux, others=tangents)
    given = [as_array(t) for t in leaves_up_to(call.inputs, tangents, "tangents")]
    for source, tangent in zip(call.sources, given):
        if tangent.shape != source.value.shape:
            raise ValueError(
                f"A tangent has shape {tangent.shape}, but its argument {source.value.shape}."
            )
    found = call.push([t.astype(source.value.dtype) for source, t in zip(call.sources, given)])
    pair = call.value(), unflatten(call.outputs, unshared(found, call.watched))
    return (*pair, call.aux()) if has_aux else pair


def _each_unit(sweep: Function, values: Sequence[Any], rows: int) -> list[list[Any]]:
    """Sweep once per entry of `values`. Item [i][j] has the axes of value i, then of result j."""
    starts = np.cumsum([0] + [value.size for value in values]).tolist()
    blocks = []
    for row in range(0, starts[-1] or 1, rows):
        count = min(rows, starts[-1] - row)
        units = [
            np.eye(count, x.size, row - start, x.dtype).reshape(count, *x.shape)
            for x, start in zip(values, starts)
        ]
        blocks.append(vmap(sweep)(units))
    stacks = blocks[0] if len(blocks) == 1 else list(map(np.concatenate, zip(*blocks)))
    return [
        [stack[start : start + x.size].reshape(x.shape + stack.shape[1:]) for stack in stacks]
        for x, start in zip(values, starts)
    ]


def _partials(call: _Call) -> list[list[Any]]:
    """Return the derivative of each result (a row) with respect to each source."""
    ins, outs = [n.value for n in call.sources], [n.value for n in call.roots]
    if not ins or not outs:
        return [[] for _ in outs]
    wide, tall = sum(x.size for x in ins), sum(y.size for y in outs)
    exactly = functools.partial(call.pull, selected=True)
    if current_mode().traces:  # Nothing may depend on the values.
        return _each_unit(exactly, outs, tall or 1)
    largest = max((n.value.size for n in between(call.sources, call.roots)), default=0)
    rows = max(16, _BLOCK // (largest or 1))
    if tall > 2 * wide:
        found = [
            [
                np.moveaxis(d, range(x.ndim), range(-x.ndim, 0)).astype(x.dtype, copy=False)
                for d, x in zip(row, ins)
            ]
            for row in zip(*_each_unit(call.push, ins, rows))
        ]
    else:
        found = _each_unit(call.pull, outs, rows)
    # A NaN may be only 0 × infinity, from an entry that its row does not select.
    suspect = any(np.isnan(value_of(d)).any() for row in found for d in row)
    return _each_unit(exactly, outs, rows) if suspect else found


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns every partial derivative of `f`: output shape + input shape.

    A batched sweep finds them all, backward or, where `f` has far more outputs, forward.

    >>> mg.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @functools.wraps(f, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = _Call(f, args, kwargs, argnums, has_aux)
        if call.outputs is ... and not call.roots[0].value.shape:
            result = call.gradient()
        else:
            with switch(transforming=call.nested), np.errstate(all="ignore"):
                rows = _partials(call)
            rows = [unflatten(call.inputs, unshared(row, call.watched)) for row in rows]
            result = unflatten(call.outputs, rows)
        return (result, call.aux()) if has_aux else result

    return derivatives


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns every second partial derivative of `f`.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
