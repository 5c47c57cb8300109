"""Holding compiled results to uncompiled ones."""

import numpy as np

import minigrad as mg
from minigrad.autodiff.trees import flatten


def assert_same(found, expected, digits=None):
    (found, layout), (expected, wanted_layout) = flatten(found), flatten(expected)
    assert layout == wanted_layout
    for a, b in zip(found, expected):
        assert type(a) is type(b)
        a, b = (np.asarray(x.data if isinstance(x, mg.Tensor) else x) for x in (a, b))
        if b.dtype.kind not in "fc":
            np.testing.assert_array_equal(a, b, strict=True)
            continue
        tolerance = 10.0 ** -(digits or (10 if b.dtype.char in "dD" else 4))
        scale = np.abs(b[np.isfinite(b)]).max(initial=1)
        np.testing.assert_allclose(a, b, tolerance, tolerance * scale, strict=True)


def assert_compiles(f, *calls, digits=None):
    """Compile `f` on the first call's arguments, then run every call as machine code."""
    fast = mg.jit(f)
    with np.errstate(all="ignore"):
        fast(*calls[0])
        for args in calls:
            assert_same(fast(*args), f(*args), digits)
    assert fast.cache_info() == (len(calls), 1)
    return fast
