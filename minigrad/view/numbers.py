"""Numbers and arrays as short text."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigrad.autodiff import Array, is_complex


def number(x: Any, digits: int = 4) -> str:
    """Write a number to some significant digits, with no negative zero and a short exponent."""
    if is_complex(x):
        if not x.imag:
            return number(x.real, digits)
        real, imag = number(x.real, digits), number(x.imag, digits)
        return f"{real}{'' if imag.startswith('-') else '+'}{imag}j" if x.real else f"{imag}j"
    text = f"{float(x) + 0.0:.{digits}g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("nan", "NaN")


def grid(array: Array, most: int, digits: int = 3) -> list[list[str]]:
    """Write an array as rows of entries, or as its range if it has over `most` entries."""
    array = np.asarray(array)
    if array.size == 0:
        return [["empty"]]
    if array.size == 1:
        return [[number(array.item(), digits + 1)]]
    if array.size <= most and array.ndim <= 2 and max(array.shape) <= most // 2:
        return [[number(x, digits) for x in row] for row in np.atleast_2d(array)]
    known = array[array == array]
    if is_complex(array) and known.size:  # They have no order, so the range is that of their sizes.
        (text,), *rest = grid(np.abs(array).ravel(), 0, digits)
        return [[f"abs {text}"], *rest]
    ends = dict.fromkeys(number(end(known), digits - 1) for end in (np.min, np.max) if known.size)
    text = " … ".join(ends) if len(ends) == 2 else f"all {''.join(ends) or 'NaN'}"
    missing = array.size - known.size
    return [[text.replace("all", "rest")], [f"{missing:,} NaN"]] if missing and ends else [[text]]


def shape_text(array: Array) -> str:
    """Write a shape as 4×2, and that of a scalar as nothing."""
    shape = np.shape(array)
    return f"({shape[0]},)" if len(shape) == 1 else "×".join(map(str, shape))


def counted(count: int, noun: str) -> str:
    """Write "1 op" or "1,200 ops"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
