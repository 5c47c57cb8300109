"""Functions that turn a NumPy function into its derivatives."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minigrad.engine.backward import Sums, gradients_of, seed_for
from minigrad.engine.batching import vmap
from minigrad.engine.forward import tangents_of
from minigrad.engine.mode import current_mode, switch
from minigrad.engine.op import as_array, identity
from minigrad.engine.tensor import Tensor, value_of
from minigrad.engine.trees import flatten, leaves_up_to, tree_map, unflatten

Function = Callable[..., Any]
Argnums = int | Sequence[int]


class _Recording:
    """One call of `f`, with the graph from the chosen arguments to its results."""

    def __init__(
        self, f: Function, args: Any, kwargs: Any, argnums: Argnums, has_aux: bool = False
    ) -> None:
        mode = current_mode()
        single = isinstance(argnums, int)
        positions: Any = [argnums] if single else argnums
        if not all(-len(args) <= i < len(args) for i in positions):
            raise TypeError(
                f"argnums is {argnums}, but there are {len(args)} positional arguments."
            )
        # Results stay tensors for an outer transform, or for a caller who passed tensors.
        self.watched = mode.transforming or any(isinstance(x, Tensor) for x in flatten(args)[0])
        self.create_graph = self.watched and mode.grad
        args = list(args)
        with switch(grad=True, transforming=True):
            for i in {i % len(args) for i in positions}:
                args[i] = tree_map(_variable, args[i])
            variables, self.inputs = flatten(
                args[argnums] if single else tuple(args[i] for i in positions)
            )
            self.sources = [x._node for x in variables]
            result = f(*args, **kwargs)
            if has_aux:
                if not isinstance(result, (tuple, list)) or len(result) != 2:
                    raise TypeError(
                        "With has_aux=True the function must return a pair (value, aux)."
                    )
                result, aux = result
            results, self.outputs = flatten(result)
            self.results = [x if isinstance(x, Tensor) else Tensor(x) for x in results]
            self.roots = [x.node for x in self.results]
        if has_aux:
            self.aux = tree_map(lambda x: self.hand_over(x) if isinstance(x, Tensor) else x, aux)

    def hand_over(self, x: Any) -> Any:
        """Return `x` as the caller gets it: a tensor if watched, else a NumPy value of its own."""
        if not (self.create_graph and isinstance(x, Tensor)):
            x = value_of(x)
        if isinstance(x, Tensor):
            return identity(x)
        return Tensor(x) if self.watched else np.array(x) if x.ndim else x[()]

    def value(self) -> Any:
        """Return what `f` returned."""
        return unflatten(self.outputs, map(self.hand_over, self.results))

    def pull(self, cotangents: Sequence[Any], selected: bool = False) -> list[Any]:
        """Sweep backward. With `selected`, only entries with a nonzero cotangent take part."""
        seeds = Sums()
        for root, g in zip(self.roots, cotangents):
            if root.requires_grad:
                seeds.add(root, g)
        live = {root: g != 0 for root, g in seeds.items()} if selected else None
        return gradients_of(seeds, self.sources, self.create_graph, live)

    def push(self, tangents: Sequence[Any]) -> list[Any]:
        """Sweep forward."""
        return tangents_of(dict(zip(self.sources, tangents)), self.roots, self.create_graph)


def _variable(x: Any) -> Tensor:
    """Make a new node to differentiate by, so that nested derivatives are never confused."""
    if not isinstance(x, Tensor):
        return Tensor(x, requires_grad=True)
    variable = identity(x if x.dtype.kind == "f" else x.astype(np.float64))
    variable._node.requires_grad = True
    return variable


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
        call = _Recording(f, args, kwargs, argnums, has_aux)
        if call.outputs is not ... or call.results[0].size != 1:
            found = f"shape {call.results[0].shape}" if call.outputs is ... else "no single array"
            raise ValueError(
                f"grad needs a function that returns one number, but this returns {found}. "
                "Sum the result, use mg.jacobian, or pass has_aux=True for a (value, aux) pair."
            )
        found = call.pull([seed_for(call.roots[0].value, None)])  # type: ignore[assignment]
        gradient = unflatten(call.inputs, map(call.hand_over, found))
        return ((call.value(), call.aux) if has_aux else call.value()), gradient

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the gradient of `f`; with `has_aux`, `(gradient, aux)`.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def vjp(f: Function, *args: Any) -> tuple[Any, Function]:
    """Return `f(*args)` and its pullback, which maps `g` to a tuple of gᵀJ, one per argument.

    >>> value, pullback = mg.vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> pullback(1.0)
    (np.float64(3.0), np.float64(2.0))
    """
    call = _Recording(f, args, {}, range(len(args)))
    watched = call.watched

    def pullback(g: Any) -> Any:
        given = leaves_up_to(call.outputs, g, "The pullback's argument")
        now = copy.copy(call)  # The pullback may be called under other transforms than f was.
        now.watched = watched or any(isinstance(x, Tensor) for x in given)
        now.create_graph = now.watched and current_mode().grad
        found = now.pull([seed_for(root.value, x) for root, x in zip(call.roots, given)])
        return unflatten(call.inputs, map(now.hand_over, found))

    return call.value(), pullback


def jvp(f: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return `f(*args)` and its derivative along `tangents`, by a forward sweep.

    >>> mg.jvp(np.sin, (0.0,), (2.0,))
    (np.float64(0.0), np.float64(2.0))
    """
    if not isinstance(args, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError(
            "jvp takes a tuple of arguments and a tuple of tangents: jvp(f, (x,), (v,))."
        )
    watched = any(isinstance(x, Tensor) for x in flatten(tangents)[0])
    with switch(transforming=watched or current_mode().transforming):
        call = _Recording(f, args, {}, range(len(args)))
    given = [as_array(t) for t in leaves_up_to(call.inputs, tangents, "tangents")]
    for source, tangent in zip(call.sources, given):
        if tangent.shape != source.value.shape:
            raise ValueError(
                f"A tangent has shape {tangent.shape}, but its argument {source.value.shape}."
            )
    found = call.push([t.astype(source.value.dtype) for source, t in zip(call.sources, given)])
    return call.value(), unflatten(call.outputs, map(call.hand_over, found))


def _bases(values: Sequence[Any]) -> list[np.ndarray]:
    """Split an identity matrix into a stack of unit arrays for each of `values`."""
    total, start, bases = sum(value.size for value in values), 0, []
    for value in values:
        bases.append(np.eye(total, value.size, -start, value.dtype).reshape(total, *value.shape))
        start += value.size
    return bases


def _split(stack: Any, values: Sequence[Any]) -> list[Any]:
    """Undo `_bases` on a result: the first axis becomes the shape of each of `values`."""
    start, parts = 0, []
    for value in values:
        parts.append(stack[start : start + value.size].reshape(value.shape + stack.shape[1:]))
        start += value.size
    return parts


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns every partial derivative of `f`: output shape + input shape.

    One batched sweep finds them all, backward or, where `f` has far more outputs, forward.

    >>> mg.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @functools.wraps(f, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = _Recording(f, args, kwargs, argnums, has_aux)
        ins, outs = [n.value for n in call.sources], [n.value for n in call.roots]

        def forward() -> list[list[Any]]:
            rows = [_split(stack, ins) for stack in vmap(call.push)(_bases(ins))]
            return [
                [np.moveaxis(d, range(x.ndim), range(-x.ndim, 0)) for d, x in zip(row, ins)]
                for row in rows
            ]

        def backward(selected: bool) -> list[Any]:
            stacks = vmap(lambda g: call.pull(g, selected))(_bases(outs))
            return [[_split(stack, outs)[i] for stack in stacks] for i in range(len(outs))]

        with switch(transforming=call.watched), np.errstate(all="ignore"):
            tall = sum(y.size for y in outs) > 2 * sum(x.size for x in ins) > 0
            if call.outputs is ... and outs[0].shape == ():
                rows = [list(map(call.hand_over, call.pull([seed_for(outs[0], None)])))]
            else:
                rows = backward(True) if call.watched else forward() if tall else backward(False)
            if not call.watched and any(np.isnan(d).any() for row in rows for d in row):
                rows = backward(True)  # 0 × infinity, from an entry that the row does not select.
        finish = call.hand_over if call.watched else lambda d: d if d.ndim else d[()]
        result = unflatten(call.outputs, (unflatten(call.inputs, map(finish, row)) for row in rows))
        return (result, call.aux) if has_aux else result

    return derivatives


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns every second partial derivative of `f`.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
