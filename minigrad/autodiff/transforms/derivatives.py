"""Functions that turn a NumPy function into its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff.mode import current_mode, switch
from minigrad.autodiff.op import as_array, is_complex
from minigrad.autodiff.tensor import value_of
from minigrad.autodiff.transforms.batching import is_watched, unshared
from minigrad.autodiff.transforms.mapping import vmap
from minigrad.autodiff.transforms.recording import (
    RecordedCall,
    YoungCollectionsOnly,
    plain_call,
    plain_places,
)
from minigrad.autodiff.trees import leaves_up_to, unflatten
from minigrad.engine.graph import Array
from minigrad.engine.tensor import Function, seed_for

Argnums = int | Sequence[int]
_BLOCK = 2**17  # A Jacobian is found in blocks of rows, with about this many numbers per node.


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the value of `f`, which is one number, and its gradient.

    The value has to be real. The gradient by a complex x + i y is ∂f/∂x + i ∂f/∂y.

    Args:
        f: A function of numbers, arrays, or nested lists, tuples and dicts of them.
        argnums: The position of the argument to differentiate by, or several.
        has_aux: `f` returns `(value, aux)`, and the result is `((value, aux), gradient)`.

    >>> mg.value_and_grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    (np.float64(5.0), array([2., 4.]))
    """

    places = () if has_aux else plain_places(argnums)

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        if places and not kwargs and (found := plain_call(f, args, argnums, places)):
            return found
        with YoungCollectionsOnly():
            call = RecordedCall(f, args, kwargs, argnums, has_aux)
            return ((call.value(), call.aux()) if has_aux else call.value()), call.gradient()

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns the gradient of `f`; with `has_aux`, `(gradient, aux)`.

    >>> mg.grad(mg.grad(lambda x: x**3))(2.0)
    np.float64(12.0)
    """

    places = () if has_aux else plain_places(argnums)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        if places and not kwargs and (found := plain_call(f, args, argnums, places)):
            return found[1]
        with YoungCollectionsOnly():
            call = RecordedCall(f, args, kwargs, argnums, has_aux)
            return (call.gradient(), call.aux()) if has_aux else call.gradient()

    return gradient


def vjp(f: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*args)` and its pullback, which maps `g` to a tuple of gᵀJ, one per argument.

    With complex numbers, that is the gradient of Re Σ conj(g) f.

    >>> value, pullback = mg.vjp(lambda a, b: a * b, 2.0, 3.0)
    >>> pullback(1.0)
    (np.float64(3.0), np.float64(2.0))
    """
    call = RecordedCall(f, args, {}, range(len(args)), has_aux, later=True)

    def pullback(g: Array) -> Array:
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
    call = RecordedCall(f, args, {}, range(len(args)), has_aux, others=tangents)
    given = [as_array(t) for t in leaves_up_to(call.inputs, tangents, "tangents")]
    for source, tangent in zip(call.sources, given):
        if tangent.shape != source.value.shape:
            raise ValueError(
                f"A tangent has shape {tangent.shape}, but its argument {source.value.shape}."
            )
        if is_complex(tangent) and not is_complex(source.value):
            raise TypeError("A tangent is complex, but its argument is real. Pass it as x + 0j.")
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


def _by_rows(call: RecordedCall, selected: bool, rows: int) -> list[list[Any]]:
    """Do `_partials` by backward sweeps."""
    ins, outs = [n.value for n in call.sources], [n.value for n in call.roots]
    found = _each_unit(lambda units: call.pull(units, selected), outs, rows)
    if all(map(is_complex, ins)) or not any(map(is_complex, outs)):
        return found

    def imaginary_parts(units: list[Array]) -> list[Array]:
        return call.pull([g * (-1j if is_complex(g) else 0) for g in units], selected)

    return [
        [a + 1j * b if is_complex(y) and not is_complex(x) else a for x, a, b in zip(ins, *parts)]
        for y, *parts in zip(outs, found, _each_unit(imaginary_parts, outs, rows))
    ]


def _in_precision_of(x: Array, derivative: Array) -> Array:
    dtype = np.result_type(x.dtype, 1j) if is_complex(derivative) else x.dtype
    return derivative.astype(dtype, copy=False)


def _partials(call: RecordedCall) -> list[list[Any]]:
    """Return the derivative of each result (a row) with respect to each source."""
    ins, outs = [n.value for n in call.sources], [n.value for n in call.roots]
    if not ins or not outs:
        return [[] for _ in outs]
    wide, tall = sum(x.size for x in ins), sum(y.size for y in outs)
    # A selected sweep never mistakes 0 × infinity for a NaN, but is slow for a very tall Jacobian.
    affordable = tall <= max(2 * wide, 256)
    traced = bool(current_mode().traces)  # Then nothing may depend on the values.
    if traced and affordable:
        return _by_rows(call, True, tall or 1)
    largest = max((n.value.size for n in call.path), default=0)
    rows = max(16, wide if traced else _BLOCK // (largest or 1))
    if tall > 2 * wide and not any(map(is_complex, ins)):
        found = [
            [
                _in_precision_of(x, np.moveaxis(d, range(x.ndim), range(-x.ndim, 0)))
                for d, x in zip(row, ins)
            ]
            for row in zip(*_each_unit(call.push, ins, rows))
        ]
    else:
        found = _by_rows(call, False, rows)
    suspect = affordable and any(np.isnan(value_of(d)).any() for row in found for d in row)
    return _by_rows(call, True, rows) if suspect else found


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make a function that returns every partial derivative of `f`: output shape + input shape.

    A batched sweep finds them all, backward or, where `f` has far more outputs, forward.

    By a real argument, an entry is the ordinary derivative. By a complex one it is the gradient of
    the result's real part, as in PyTorch: for a holomorphic `f`, the conjugate of its derivative.
    For any other complex result, have `f` return `(y.real, y.imag)` to get both parts.

    >>> mg.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """

    @functools.wraps(f, updated=())
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        call = RecordedCall(f, args, kwargs, argnums, has_aux)
        if call.outputs is ... and not ((y := call.roots[0].value).shape or is_complex(y)):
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

    By a complex z = x + i y it is the Jacobian of the gradient, ∂²f/∂x∂x + i ∂²f/∂x∂y. For all four
    blocks take x and y as two arguments; for a product with a vector, use `jvp` of `grad`.

    >>> mg.hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
