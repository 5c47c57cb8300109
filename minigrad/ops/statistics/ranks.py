"""Sorting, medians and quantiles: a recorded op finds the order, and entries are then picked."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, Axis, Op, concrete, require, value_of
from minigrad.ops.calls.piecewise import common_dtype
from minigrad.ops.elementwise.rules import as_floats, as_inexact, as_real, cast
from minigrad.ops.reductions import as_axes
from minigrad.ops.registry import axis_batch, define, implements
from minigrad.ops.shapes.indexing import pick
from minigrad.ops.shapes.reshaping import along, axes_last, one_axis
from minigrad.ops.statistics.moments import lined_up


def _descending(descending: bool | None) -> dict[str, bool]:
    """Pass this keyword on only if it is set, since NumPy has it only from 2.5 on."""
    return {"descending": True} if descending else {}


def _stable_order(x: Array, axis: int, descending: bool | None = None) -> Array:
    if x.size < 200 or descending:
        return x.argsort(axis, stable=True, **_descending(descending))
    ranked = np.sort(x, axis)  # A long stable sort is several times slower, and only ties need it.
    distinct = (ranked[along(axis, slice(-1))] < ranked[along(axis, slice(1, None))]).all()
    return np.argsort(x, axis, stable=not distinct)


def _partition_order(x: Array, axis: int, kth: Any, descending: bool | None) -> Array:
    """Find where `np.partition` takes each entry from. `np.argpartition` has another order."""
    order = np.empty(x.shape, np.intp)
    places = np.argsort(np.partition(x, kth, axis, **_descending(descending)), axis)  # type: ignore[call-overload]
    np.put_along_axis(order, places, _stable_order(x, axis), axis)
    return order


def _finder(name: str, forward: Any) -> Op:
    return define(name, forward, None, batch=axis_batch, raises=name.startswith("nan"))


stable_order = _finder("stable_order", _stable_order)
_partition = _finder("partition_order", _partition_order)
_argsort = _finder(
    "argsort",
    lambda x, axis, kind, stable, down: x.argsort(axis, kind, stable=stable, **_descending(down)),
)
_argpartition = _finder(
    "argpartition", lambda x, axis, kth, down: x.argpartition(kth, axis, **_descending(down))
)


def _positions(kth: Any) -> Any:
    return np.array(concrete(kth, "The kth of a partition"))


@implements(np.sort)
def sort(
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    a, axis = one_axis(a, axis)  # The order is stable, which suits every kind.
    return pick(a, stable_order(a, axis, descending), axis)


@implements(np.sort_complex)
def sort_complex(a: Array) -> Array:
    return cast(sort(a), np.sort_complex(np.empty(0, a.dtype)).dtype)


@implements(np.argsort)
def argsort(
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    return _argsort(*one_axis(a, axis), kind, stable, descending)


@implements(np.partition)
def partition(
    a: Array,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    *,
    descending: bool | None = None,
) -> Array:
    a, axis = one_axis(a, axis)
    return pick(a, _partition(a, axis, _positions(kth), descending), axis)


@implements(np.argpartition)
def argpartition(
    a: Array,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    *,
    descending: bool | None = None,
) -> Array:
    return _argpartition(*one_axis(a, axis), _positions(kth), descending)


def _register(function: Any) -> None:
    op = _finder(function.__name__, function)

    @implements(function)
    def place(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
        rows, i = one_axis(a, axis)
        found = op(rows, i)
        if not keepdims:
            return found
        return found.reshape(
            [1 if axis is None or j == i else length for j, length in enumerate(a.shape)]
        )


for _function in (np.argmax, np.argmin, np.nanargmax, np.nanargmin):
    _register(_function)


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # Without it NumPy promises no order, so the sorted one will do.
) -> Any:
    plain = concrete(ar, "np.unique")
    _, first, *rest = np.unique(
        plain, True, return_inverse, return_counts, axis, equal_nan=equal_nan
    )
    values, rest = np.take(ar, first, axis), [first] * return_index + rest
    return (values, *rest) if rest else values


def _plotting(alpha: float, beta: float) -> Any:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _halfway(low: Array, high: Array) -> Array:
    return (low + high) / 2


# The rank of quantile q among n entries, counted from 0. The methods are those of np.quantile.
_WHOLE_RANKS = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_RANKS = _WHOLE_RANKS | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _halfway(np.floor((n - 1) * q), np.ceil((n - 1) * q)),
    "averaged_inverted_cdf": lambda n, q: _halfway(np.ceil(n * q - 1), np.floor(n * q - 1) + 1),
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(1 / 2, 1 / 2),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}


class _Ranking:
    """The entries that go into each result, as rows, and their order. NaN ranks last."""

    def __init__(self, a: Array, axis: Axis, keepdims: bool, skips_nan: bool) -> None:
        self.axes = axes = as_axes(axis, a.ndim)
        lengths = [1 if i in axes else length for i, length in enumerate(a.shape)]
        self.shape = [length for i, length in enumerate(lengths) if keepdims or i not in axes]
        rows = axes_last(a, axes)
        self.rows = rows if rows.shape[-1] else np.mean(rows, -1, keepdims=True)  # NaN, if empty.
        self.axis = rows.ndim - 1
        self.order = stable_order(self.rows, self.axis)
        self.count = (~np.isnan(self.rows)).sum(-1, keepdims=True)
        self.spoiled = self.count < (1 if skips_nan else self.rows.shape[-1])

    def at(self, ranks: Any) -> Any:
        """Pick entries by rank. A row that is spoiled by NaN gives NaN."""
        ranks = np.minimum(np.maximum(ranks, 0), self.count - 1)
        ranks = np.where(self.spoiled, self.rows.shape[-1] - 1, ranks)
        return pick(self.rows, pick(self.order, ranks.astype(np.intp), self.axis), self.axis)

    def weighted_ranks(self, weights: Array, q: Array) -> Array:
        """Find the first entries at which the running share of the weights reaches each q."""
        require(weights >= 0, "The weights of a quantile cannot be negative or NaN.")
        weights = np.where(np.isnan(self.rows), 0, axes_last(weights, self.axes))
        running = np.cumsum(pick(weights, self.order, self.axis), -1, np.float64)
        total = running[..., -1:]
        require((total > 0) | self.spoiled, "The weights of a quantile cannot all be zero.")
        shares = cast(running / (total + (total == 0)), q.dtype)[..., None]
        return ((shares < q) | (shares == 0)).sum(-2)


def _register_median(function: Any, skips_nan: bool) -> None:
    @implements(function)
    def median(
        a: Array, axis: Axis = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        ranking = _Ranking(as_inexact(a), axis, keepdims, skips_nan)
        middle = ranking.at((ranking.count - [1, 0]) // 2)
        return (middle / 2).sum(-1).reshape(ranking.shape)


def _register_quantile(function: Any, whole: int, skips_nan: bool) -> None:
    @implements(function)
    def quantile(
        a: Array,
        q: Array,
        axis: Axis = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Array = None,
    ) -> Array:
        if method not in _RANKS:
            raise ValueError(f"{method!r} is no method of a quantile. Use one of {list(_RANKS)}.")
        if weights is not None and method != "inverted_cdf":
            raise ValueError("A quantile takes weights only with method='inverted_cdf'.")
        a = as_real(a)
        dtype = common_dtype([a, q, 1.0])
        q = as_floats(q) / whole
        require((q >= 0) & (q <= 1), f"np.{function.__name__} needs q from 0 to {whole}.")
        ranking = _Ranking(a, axis, keepdims, skips_nan)
        if weights is None:
            ranks = _RANKS[method](cast(ranking.count, q.dtype), q.ravel())
        else:
            weights = np.broadcast_to(value_of(lined_up(weights, a, axis)), a.shape)
            ranks = ranking.weighted_ranks(weights, value_of(q).ravel())
        if method in _WHOLE_RANKS:
            result = ranking.at(value_of(ranks))
        else:
            below = np.floor(value_of(ranks))
            low, high = ranking.at(below), ranking.at(below + 1)
            part, step = cast(ranks - below, dtype), high - low
            is_low = part < 0.5  # From the nearer end, as NumPy does.
            result = np.where(is_low, low, high) + step * (part - ~is_low)
        return np.moveaxis(result, -1, 0).reshape((*q.shape, *ranking.shape))


_register_median(np.median, skips_nan=False)
_register_median(np.nanmedian, skips_nan=True)
_register_quantile(np.quantile, 1, skips_nan=False)
_register_quantile(np.nanquantile, 1, skips_nan=True)
_register_quantile(np.percentile, 100, skips_nan=False)
_register_quantile(np.nanpercentile, 100, skips_nan=True)
