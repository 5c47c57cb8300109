"""The native form of each elementwise function, against NumPy."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.target import arithmetic
from tests.compiler.compare import assert_compiles

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3,
    1e-40,
    1e-310,
    90,
    -110,
    710,
    -800,
    np.inf,
    -np.inf,
    np.nan,
]
NAMES = [
    name for name in (*arithmetic._FORMS, *arithmetic._C_LIBRARY) if name not in ("copy", "where")
]
UFUNCS = [getattr(np, name) for name in NAMES if hasattr(np, name)]


def native(f, *args):
    fast = mg.jit(f)
    with np.errstate(all="ignore"):
        fast(*args)
        result = fast(*args)
    assert fast.cache_info().hits == 1
    return result


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, np.int8, np.uint32, bool])
def test_each_form_gives_numpys_result_on_special_values(dtype, processor):
    numbers = (
        SPECIAL if np.dtype(dtype).kind == "f" else [0, 1, -1, 2, 7, -128, 127, 31, 32, 64, 100]
    )
    x = np.array(numbers).astype(dtype)
    a, b = np.repeat(x, len(x)), np.tile(x, len(x))
    ufuncs = [f for f in UFUNCS if arithmetic.has_form(f.__name__, x.dtype, a.size)]

    def every(a, b):
        return [f(*(a, b)[: f.nin]) for f in ufuncs]

    with np.errstate(all="ignore"):
        expected = every(a, b)
    for f, found, wanted in zip(ufuncs, native(every, a, b), expected):
        if wanted.dtype.kind == "f":
            info = np.finfo(dtype)
            np.testing.assert_allclose(
                found, wanted, 4 * info.eps, info.smallest_subnormal, err_msg=str(f), strict=True
            )
        else:
            np.testing.assert_array_equal(found, wanted, str(f), strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("f", [np.exp, np.tanh, np.log, np.log1p, np.expm1, np.sin, np.cos])
def test_polynomials_are_within_four_ulp(f, dtype, processor):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(size=9001) * scale for scale in (1e-12, 1e-3, 0.3, 3, 20)])
    x = {np.log: np.exp(x / 2), np.log1p: np.expm1(x / 8)}.get(f, x).astype(dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_max_ulp(native(f, x), f(x.astype(np.longdouble)).astype(dtype), 4)


@pytest.mark.parametrize("f", [np.sin, np.cos])
def test_sines_keep_their_digits_near_their_zeros_and_far_out(f, processor):
    x = np.concatenate([np.arange(0, 700_000, 37) * (np.pi / 2), np.geomspace(1, 1e300, 999)])
    np.testing.assert_array_max_ulp(native(f, x), f(x), 4)


def test_casts_and_mixed_dtypes_follow_numpy():
    types = (np.float64, np.float32, np.int64, np.int32, np.uint8, np.uint64, bool)
    args = [np.array([0, 1, 2.5, 100, 7]).astype(dtype) for dtype in types]
    assert_compiles(lambda *xs: [[(x.astype(y.dtype), x + y, x < y) for x in xs] for y in xs], args)
    assert_compiles(lambda x: (x * 2.5, x**3, x**-2, x**0.5, x**0, 2**x, x < 1000), args[1:2])
    assert_compiles(lambda x: (x * 2.5, x**3, x // 2, x < 1000, np.exp(x)), args[2:3])


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    assert_compiles(np.sum, [np.full(3_000_001, 0.1, np.float32)], digits=6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_logaddexp_keeps_the_digits_of_a_small_result(dtype, processor):
    x = (
        np.random.default_rng(0).normal(size=(5, 4001)) * [[1e-6], [0.3], [2], [20], [300]]
    ).astype(dtype)
    softplus = lambda x: np.logaddexp(0, x)  # noqa: E731
    with np.errstate(all="ignore"):
        np.testing.assert_array_max_ulp(
            native(softplus, x), softplus(x.astype(np.longdouble)).astype(dtype), 4
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_tanh_is_odd_and_never_above_one(dtype, processor):
    x = np.linspace(0, 25, 200_001, dtype=dtype)
    y = native(np.tanh, x)
    assert y.max() == 1 and np.array_equal(native(np.tanh, -x), -y)
