"""Functions defined by cases: clipping, rounding and choosing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad.autodiff import Array, Tensor, as_array
from minigrad.ops.calls.functions import check_casts, write_into
from minigrad.ops.elementwise.parts import by_parts
from minigrad.ops.elementwise.rules import as_mask, as_real, cast, masked, may_hold, zero_vjp
from minigrad.ops.registry import define, if_in_numpy, implements
from minigrad.ops.shapes.indexing import within

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def _clip(x: Array, low: Array, high: Array) -> Array:
    if type(x) is np.ndarray and x.size > 1000 and type(low) is type(high) is float:
        return x.clip(low, high)  # One pass in place of two.
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _below(a: Array, b: Array) -> Array:
    return np.True_ if a is None or b is None else np.less(a, b)


# At an edge the bound gets the gradient, and x none.
_clip_op = define(
    "clip",
    _clip,
    lambda g, out, x, low, high: masked(g, _below(low, x) & _below(x, high)),
    lambda g, out, x, low, high: masked(g, (x <= low) & _below(low, high)),
    lambda g, out, x, low, high: masked(g, out == high),
    kind="elementwise",
    selects=True,
)
_round = define("round", np.round, zero_vjp, kind="elementwise")


def common_dtype(values: Any) -> np.dtype:
    """Return the dtype that holds all of `values`. Python numbers adapt to the others."""
    return np.result_type(
        *[x if type(x) in (int, float, complex) else as_array(x).dtype for x in values]
    )


@implements(np.clip)
def clip(
    a: Array,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
    where: Array = True,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ValueError("np.clip takes its bounds as a_min and a_max or as min and max, not both.")
    a, low, high = as_array(a), a_min if min is None else min, a_max if max is None else max
    if dtype is not None or casting != "same_kind":
        dtype = check_casts(np.clip, (a, low, high), dtype=dtype, casting=casting).dtype
        a, low, high = (None if x is None else cast(x, dtype) for x in (a, low, high))
    result = _clip_op(a, low, high)
    return result if where is True else np.where(where, result, result.dtype.type(0))


@implements(np.round, np.around)
def round_(a: Array, decimals: int = 0) -> Array:
    return _round(a, decimals)


@implements(*if_in_numpy("fix"))
def fix(x: Array) -> Array:
    return np.trunc(x)


@implements(np.nan_to_num, view=True)
def nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    def replaced(part: Array) -> Array:
        result, limits = part, np.finfo(part.dtype)
        for found, value in (
            (np.isnan(part), nan),
            (part == np.inf, limits.max if posinf is None else posinf),
            (part == -np.inf, limits.min if neginf is None else neginf),
        ):
            result = np.where(found, cast(as_real(value), part.dtype), result)
        return result

    result = by_parts(replaced, x) if x.dtype.kind in "fc" and may_hold(~np.isfinite(x)) else x
    if copy:
        return x.copy("K") if result is x else result
    return write_into(x, result)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        raise ValueError(
            f"np.select has {len(condlist)} conditions but {len(choicelist)} choices. "
            "Give one choice for each condition."
        )
    dtype = common_dtype([*choicelist, default])
    result = cast(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        result = np.where(condition, cast(choice, dtype), result)
    return result


@implements(np.choose)
def choose(a: Array, choices: Any, mode: str = "raise") -> Array:
    dtype = common_dtype(choices)
    a, *choices = np.broadcast_arrays(as_array(a), *[cast(choice, dtype) for choice in choices])
    if mode == "raise":  # Unlike an index, a choice cannot be negative.
        a = np.where(a < 0, a - len(choices), a)
    return np.take_along_axis(np.stack(choices), within(a, len(choices), mode)[None], 0)[0]


@implements(np.piecewise)
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Array:
    x, conditions = as_array(x), as_mask(condlist)
    conditions = conditions[None] if conditions.ndim == x.ndim else conditions
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(
            f"np.piecewise has {len(conditions)} conditions, so it needs as many functions or one "
            f"more, not {len(funclist)}."
        )
    result = Tensor(np.zeros(x.shape, x.dtype))
    for condition, piece in zip([*conditions, ~conditions.any(0)], funclist):
        result[condition] = piece(x[condition], *args, **kwargs) if callable(piece) else piece
    return result
