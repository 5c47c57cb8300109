"""Calculus on samples, interpolation, convolution and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from minigrad.autodiff import (
    Array,
    Axis,
    Op,
    as_array,
    concrete,
    conj,
    is_complex,
    is_tracked,
    may_hold,
    require,
    value_of,
)
from minigrad.autodiff.transforms.batching import elementwise_batch, holds
from minigrad.ops.elementwise.rules import as_inexact, as_real, in_double
from minigrad.ops.registry import axis_batch, define, implements
from minigrad.ops.shapes.indexing import checked_index, gather_op, scatter_add_op


def _cut(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _difference(x: Array, axis: int) -> Array:
    later, earlier = _cut(x, axis, 1, None), _cut(x, axis, None, -1)
    return later != earlier if x.dtype == bool else later - earlier


def _difference_gradient(g: Array, out: Array, x: Array, axis: int) -> Array:
    if not g.shape[axis]:
        return np.zeros(x.shape, g.dtype)
    between = _cut(g, axis, None, -1) - _cut(g, axis, 1, None)
    return np.concatenate([-_cut(g, axis, None, 1), between, _cut(g, axis, -1, None)], axis)


_diff = define("diff", _difference, _difference_gradient, kind="linear", batch=axis_batch)


@implements(np.diff, view=True)
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    if n < 0:
        raise ValueError(f"np.diff needs an order of 0 or more, not {n}.")
    if n == 0:
        return a
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        parts = [as_array(x) for x in (prepend, a, append) if x is not None]
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        a = _diff(a, axis)
    return a


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: Any = None, to_begin: Any = None) -> Array:
    steps = _diff(as_array(ary).ravel(), 0)
    parts = [as_array(x).ravel() for x in (to_begin, steps, to_end) if x is not None]
    if not all(np.can_cast(x.dtype, steps.dtype, "same_kind") for x in parts):
        raise TypeError(f"to_begin and to_end must fit the dtype of the array, {steps.dtype}.")
    return np.concatenate(parts).astype(steps.dtype) if len(parts) > 1 else steps


def _along(x: Array, axis: int, rank: int) -> Array:
    return x.reshape((len(x),) + (1,) * (rank - 1 - axis))


def _central_differences(f: Any, axis: int) -> Any:
    ends = [_difference(_cut(f, axis, *end), axis) for end in [(None, 2), (-2, None)]]
    inside = _cut(f, axis, 2, None) - _cut(f, axis, None, -2)
    inside *= 0.5
    return np.concatenate([ends[0], inside, ends[1]], axis)


def _central_gradient(g: Array, out: Array, f: Any, axis: int) -> Array:
    weights = np.full(f.shape[axis], 0.5, g.dtype)
    weights[0] = weights[-1] = 1
    g = g * _along(weights, axis, f.ndim)
    first, last = [_cut(g, axis, *end).sum(axis, keepdims=True) for end in [(None, 2), (-2, None)]]
    return np.concatenate([-first, _cut(g, axis, None, -2) - _cut(g, axis, 2, None), last], axis)


# What np.gradient does by default, in one step.
_central = define(
    "gradient", _central_differences, _central_gradient, kind="linear", batch=axis_batch
)


def _slopes(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """Do `np.gradient` along one axis."""
    if f.shape[axis] <= edge_order:
        raise ValueError(f"np.gradient needs {edge_order + 1} or more samples along each axis.")
    if np.ndim(spacing):
        if np.shape(spacing) != (f.shape[axis],):
            raise ValueError("np.gradient needs a number, or one coordinate for each sample.")
        steps = _along(_diff(as_array(spacing) + 0.0, 0), axis, f.ndim)
        chords, before, after = _diff(f, axis) / steps, steps[:-1], steps[1:]
        share = before / (before + after)
        first, last = share[:1], 1 - share[-1:]
    elif edge_order == 1:
        slopes = _central(f, axis)
        unit = isinstance(spacing, float) and spacing == 1
        return slopes if unit else (slopes / spacing).astype(f.dtype, copy=False)
    else:
        chords, share, first, last = _diff(f, axis) / spacing, 0.5, 0.5, 0.5
    # The slopes of the parabola through three samples lie on the line through its chords' slopes.
    start, end = _cut(chords, axis, None, 1), _cut(chords, axis, -1, None)
    if edge_order == 2:
        bend = _diff(chords, axis)
        start, end = (
            start - first * _cut(bend, axis, None, 1),
            end + last * _cut(bend, axis, -1, None),
        )
    inside = (1 - share) * _cut(chords, axis, None, -1) + share * _cut(chords, axis, 1, None)
    return np.concatenate([start, inside, end], axis).astype(f.dtype, copy=False)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Axis = None, edge_order: int = 1) -> Any:
    f = as_inexact(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if not varargs or (len(varargs) == 1 and not np.ndim(varargs[0])):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError(f"np.gradient needs one spacing, or one for each of {len(axes)} axes.")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order is 1 or 2, not {edge_order}.")
    found = tuple(_slopes(f, spacing, i, edge_order) for spacing, i in zip(varargs, axes))
    return found[0] if len(found) == 1 else found


@implements(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    i = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        dx = _along(_diff(x, 0), i, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (_cut(y, i, 1, None) + _cut(y, i, None, -1))).sum(axis) / 2.0


@implements(np.unwrap)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    p = as_real(p)
    axis = normalize_axis_index(axis, p.ndim)
    steps, length = _diff(value_of(p), axis), value_of(period)
    # A whole number of periods is taken out of each large step; half a period stays as it is.
    turns = np.sign(steps) * np.ceil(abs(steps) / length - 0.5)
    if discont is not None:
        turns = np.where(abs(steps) < discont, 0, turns)
    turns = np.cumulative_sum(turns, axis=axis, include_initial=bool(p.shape[axis]))
    return (p - turns * period).astype(np.result_type(p, period))


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp, fp = map(in_double, (as_real(x), as_real(xp), fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}.")
    if not is_complex(fp):
        left, right = [end if end is None else as_real(end) for end in (left, right)]
    if period is not None:
        require(period != 0, "The period of np.interp must not be zero.")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = np.argsort(xp)
        xp, fp = gather_op(xp, order), gather_op(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    start = np.maximum(np.searchsorted(xp[:-1], x, side="right") - 1, 0)
    end = np.minimum(start + 1, len(xp) - 1)
    x0, x1, f0, f1 = [gather_op(y, i) for y in (xp, fp) for i in (start, end)]
    # A segment of no width is the last one, and has the last value.
    empty, outside = x0 == x1, (x < xp[0]) | (x > xp[-1])
    if left is None and right is None and not may_hold(empty | outside):
        return f0 + (f1 - f0) / (x1 - x0) * (x - x0)
    slope = (f1 - f0) / np.where(empty, 1, x1 - x0)
    inside = np.where(empty, f1, f0 + slope * (np.where(outside, x0, x) - x0))
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)


def _convolve(a: Array, v: Array, start: int, length: int) -> Array:
    """Return `length` entries of the full convolution from `start` on, along the last axis."""
    a, v = (a, v) if a.shape[-1] >= v.shape[-1] else (v, a)
    first, stop = start - v.shape[-1] + 1, start + length
    before, after = [
        np.zeros((*a.shape[:-1], max(n, 0)), a.dtype) for n in (-first, stop - a.shape[-1])
    ]
    a = a[..., max(first, 0) : stop]
    a = np.concatenate([before, a, after], -1) if before.size or after.size else a
    if a.ndim == v.ndim == 1:
        return np.convolve(a, v, "valid")
    return np.einsum("...tj,...j->...t", sliding_window_view(a, v.shape[-1], -1), v[..., ::-1])


def _convolve_gradient(g: Array, other: Any, start: int, length: int) -> Array:
    return _convolve_op(g, other[..., ::-1], other.shape[-1] - 1 - start, length)


_convolve_op: Op = define(
    "convolve",
    _convolve,
    lambda g, out, a, v, start, length: _convolve_gradient(g, v, start, a.shape[-1]),
    lambda g, out, a, v, start, length: _convolve_gradient(g, a, start, v.shape[-1]),
    kind="bilinear",
    batch=elementwise_batch,
)


def _signal(x: Array) -> Array:
    x = as_array(x)
    if x.ndim > 1 or not x.size:
        raise ValueError(f"A signal is a vector with at least one sample, not shape {x.shape}.")
    return x if x.ndim else x.reshape(1)


def _window(a: Array, v: Array, mode: str, round_up: bool) -> Array:
    short, long = sorted([len(a), len(v)])
    windows = {
        "full": (0, long + short - 1),
        "same": ((short - 1 + round_up) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in windows:
        raise ValueError(f"mode is 'full', 'same' or 'valid', not {mode!r}.")
    return _convolve_op(a, v, *windows[mode])


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    return _window(_signal(a), _signal(v), mode, round_up=False)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = _signal(a), _signal(v)
    return _window(a, conj(v)[::-1], mode, round_up=len(v) > len(a))


@implements(np.bincount)
def bincount(x: Array, weights: Array = None, minlength: int = 0) -> Array:
    x = as_array(x)
    if not is_tracked(x):  # NumPy checks the bins, and says how many there are.
        length = len(np.bincount(concrete(x, "np.bincount"), minlength=minlength))
    elif x.dtype.kind in "fc" or x.ndim != 1:
        raise TypeError("np.bincount needs a vector of integers. Use .astype(int).")
    else:
        length = minlength if minlength and holds((x < minlength).all()) else int(x.max()) + 1
    dtype = np.intp if weights is None or not x.size else np.float64  # NumPy's choice.
    weights = np.ones(x.shape, dtype) if weights is None else as_real(weights).astype(dtype)
    if weights.shape != x.shape:
        raise ValueError(
            f"np.bincount needs {x.shape} weights, one for each entry, not {weights.shape}."
        )
    return scatter_add_op(
        weights, checked_index(np.where(x < 0, length, x.astype(np.intp)), length), length
    )


def _coefficients(p: Array) -> Array:
    p = as_array(p)
    return p if p.ndim else p.reshape(1)


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    x = as_array(x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in as_array(p):
        y = y * x + coefficient
    return y


@implements(np.vander)
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    if x.ndim != 1 or (N is not None and N < 0):
        raise ValueError(f"np.vander needs a vector and N >= 0, not shape {x.shape} and N={N}.")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


def _aligned(*polynomials: Any) -> list[Any]:
    given = [_coefficients(p) for p in polynomials]
    length = max(map(len, given))
    return [
        p if len(p) == length else np.concatenate([np.zeros(length - len(p), p.dtype), p])
        for p in given
    ]


@implements(np.polyadd)
def polyadd(a1: Array, a2: Array) -> Array:
    return np.add(*_aligned(a1, a2))


@implements(np.polysub)
def polysub(a1: Array, a2: Array) -> Array:
    return np.subtract(*_aligned(a1, a2))


def _trimmed(p: Array) -> Array:
    """Drop leading zeros as NumPy does, but not those of a tracked tensor: they have a gradient."""
    p = _coefficients(p)
    if p.shape == (0,):
        return np.zeros(1, p.dtype)
    return p if is_tracked(p) else np.poly1d(value_of(p)).coeffs


@implements(np.polymul)
def polymul(a1: Array, a2: Array) -> Array:
    return np.convolve(_trimmed(a1), _trimmed(a2))


@implements(np.polyder, view=True)
def polyder(p: Array, m: int = 1) -> Array:
    if m < 0:
        raise ValueError(f"np.polyder needs an order of 0 or more, not {m}. See np.polyint.")
    for _ in range(int(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint, view=True)
def polyint(p: Array, m: int = 1, k: Any = None) -> Array:
    if m < 0:
        raise ValueError(f"np.polyint needs an order of 0 or more, not {m}. See np.polyder.")
    p, constants = as_array(p), _coefficients(0.0 if k is None else k)
    if len(constants) == 1:
        constants = np.broadcast_to(constants, int(m))
    if len(constants) < m:
        raise ValueError(f"np.polyint needs one constant k, or {m}, not {len(constants)}.")
    for i in range(int(m)):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[i : i + 1]])
    return p
