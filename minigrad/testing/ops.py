"""Everything that must hold for an op, checked at one point."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from minigrad.autodiff import Function, Tensor, is_complex, jvp, value_of, vjp
from minigrad.autodiff.transforms import mapping
from minigrad.autodiff.trees import flatten, unflatten
from minigrad.check import recorded
from minigrad.check.checker import judge_orders
from minigrad.check.program import Program, in_double
from minigrad.check.report import delivered


def check_op(f: Function, *args: Any, order: int = 2, vmap: bool = True) -> None:
    """Assert that `f` is right at `args`: its value, its derivatives, forward mode and `vmap`.

    Args:
        f: A function that takes both plain arrays and tensors. Its result may be nested.
        *args: NumPy floats, real or complex, and arrays of them are varied, also within lists,
            tuples and dicts. Anything else is passed on as it is.
        order: The highest derivative to check.
        vmap: Whether to compare `vmap` with a loop.

    >>> from minigrad.testing import check_op
    >>> check_op(np.matmul, np.eye(2), np.array([3.0, 4.0]))
    """
    leaves, structure = flatten(args)
    places = [i for i, x in enumerate(leaves) if _is_float(x)]

    def results(*xs: Any) -> list[Any]:
        given = {i: x.copy() for i, x in zip(places, xs)}
        return flatten(f(*unflatten(structure, [given.get(i, x) for i, x in enumerate(leaves)])))[0]

    xs = [np.asarray(leaves[i]) for i in places]
    found = results(*[Tensor(x, requires_grad=True) for x in xs])
    _assert_same(found, results(*xs), "f on tensors differs from f on plain arrays")
    if not xs:
        return
    if vmap:
        _check_vmap(results, xs)
    finite = {i: np.isfinite(y) for i, y in enumerate(map(value_of, found)) if _is_float(y)}

    def vector(*xs: Any) -> Any:
        ys = results(*xs)
        return np.concatenate([ys[i][mask] for i, mask in finite.items()])

    if finite and order:
        xs = [in_double(x) for x in xs]
        _judge(Program(vector, xs), order)
        _check_forward_mode(vector, xs)


def _judge(program: Program, order: int) -> None:
    with program.isolated():
        judge = partial(recorded.judge, thorough=False)
        delivered(judge_orders(program, order, judge), raises=True)


def _is_float(x: Any) -> bool:
    return isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind in "fc"


def _assert_same(found: list[Any], expected: list[Any], problem: str) -> None:
    if len(found) != len(expected):
        raise AssertionError(f"{problem}: {len(found)} results in place of {len(expected)}")
    for a, b in zip(found, expected):
        a, b = np.asarray(value_of(a)), np.asarray(value_of(b))
        if b.dtype.kind in "fc":
            rtol = np.finfo(b.dtype).eps ** 0.7
            atol = rtol * np.abs(b[np.isfinite(b)]).max(initial=1)
            assert_allclose(a, b, rtol, atol, err_msg=problem, strict=True)
        else:
            np.testing.assert_array_equal(a, b, err_msg=problem, strict=True)


def _check_vmap(f: Function, xs: list[Any]) -> None:
    """Batch all arguments, then each alone. The second example is the first, a little smaller."""
    everything = range(len(xs))
    for chosen in [everything, *([i] for i in everything if len(xs) > 1)]:
        other = [np.asarray(x * 0.96875) if i in chosen else x for i, x in enumerate(xs)]
        batch = [np.stack([xs[i], other[i]]) if i in chosen else xs[i] for i in everything]
        found = mapping.vmap(f, tuple(0 if i in chosen else None for i in everything))(*batch)
        loop = [np.stack([*map(value_of, pair)]) for pair in zip(f(*xs), f(*other))]
        _assert_same(found, loop, f"vmap over the arrays {list(chosen)} differs from a loop")


def _check_forward_mode(f: Function, xs: list[Any]) -> None:
    rng = np.random.default_rng(0)

    def direction(x: Any) -> Any:
        v = rng.normal(size=x.shape)
        return v + 1j * rng.normal(size=x.shape) if is_complex(x) else v

    vs = list(map(direction, xs))
    value, pullback = vjp(f, *xs)
    g = direction(value)
    forward = (g.conj() * jvp(f, xs, vs)[1]).real
    backward = np.concatenate([np.ravel(d.conj() * v).real for d, v in zip(pullback(g), vs)])
    size = np.abs(forward).sum() + np.abs(backward).sum() + np.abs(g * value).sum() * 1e-3
    if not abs(forward.sum() - backward.sum()) <= np.finfo(value.dtype).eps ** 0.6 * (size + 1e-3):
        raise AssertionError(
            f"Forward mode gives <g, Jv> = {forward.sum()}, but backward mode {backward.sum()}. "
            "Is the op's kind right?"
        )
