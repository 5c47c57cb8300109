"""One copy for all uses of an unchanged array, so that `x = A @ x` in a loop keeps `A` once."""

from __future__ import annotations

import weakref
from collections.abc import Hashable

import numpy as np

from minigrad.engine.tensor import Operand, snapshot

_SMALL = 2048  # Bytes. Such a copy weighs about as much as the nodes of one pass.
_MOST = 4096  # Arrays to remember. A WeakValueDictionary needs no bound, but takes microseconds.
_latest: dict[Hashable, weakref.ref[np.ndarray]] = {}


def shared_snapshot(x: Operand) -> Operand:
    """Return the engine's snapshot of `x`, or an equal one that a graph holds already."""
    if type(x) is not np.ndarray or x.nbytes <= _SMALL:
        return snapshot(x)
    key = (id(x) if x.base is None else x.ctypes.data, x.shape, x.strides, x.dtype)
    known = _latest.get(key)
    if known is not None and (kept := known()) is not None and _same_bits(kept, x):
        return kept
    if (kept := snapshot(x)) is not x:
        if len(_latest) >= _MOST:
            _latest.clear()
        _latest[key] = weakref.ref(kept)
    return kept


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """As floats, NaN would differ from itself, and -0.0 would equal 0.0."""
    if a.dtype.kind == "c":
        return _same_bits(a.real, b.real) and _same_bits(a.imag, b.imag)
    if a.dtype.kind not in "fiub" or a.itemsize > 8:
        return False
    bits = f"u{a.itemsize}"
    return bool((a.view(bits) == b.view(bits)).all())
