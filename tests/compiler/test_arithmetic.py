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


def of_all_sizes(dtype):
    noise = np.random.default_rng(0).normal(size=(8, 4001))
    x = noise * np.array([1e-12, 1e-3, 0.3, 1, 3, 20, 300, 1e20])[:, None]
    return np.concatenate([x.ravel(), 1 + noise[0] * 1e-4]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_their_relatives_are_within_five_ulp(dtype, processor):
    names = "exp2 log2 log10 tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh"
    ufuncs = [getattr(np, name) for name in [*names.split(), "hypot", "arctan2"]]

    def every(*args):
        return [f(*args[: f.nin]) for f in ufuncs]

    x = of_all_sizes(dtype)
    args = x, np.random.default_rng(1).permutation(x)
    with np.errstate(all="ignore"):
        exact = np.array(every(*np.array(args, np.longdouble))).astype(dtype)
    for found, expected in zip(native(every, *args), exact):
        assert np.array_equal(np.isnan(found), is_nan := np.isnan(expected))
        np.testing.assert_array_max_ulp(found[~is_nan], expected[~is_nan], 5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_whole_powers_and_whole_hypotenuses_are_exact(dtype, processor):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    assert np.array_equal(native(np.exp2, n), np.ldexp(dtype(1), n.astype(int)))
    assert np.array_equal(native(np.log2, np.exp2(n)), n)
    k = np.arange(-37, 38)
    assert np.array_equal(native(np.log10, np.array([f"1e{i}" for i in k]).astype(dtype)), k)
    a, b, c = np.array([[3, 5, 8, 20], [4, 12, 15, 21], [5, 13, 17, 29]], dtype)
    for scale in np.array([1, info.smallest_subnormal, 2.0 ** (info.maxexp - 6)], dtype):
        assert np.array_equal(native(np.hypot, a * scale, b * scale), c * scale)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("exponent", [-7.5, -1.5, -0.5, 1, 1.5, 2.5, -3, 8])
def test_powers_with_a_root_give_numpys_results(exponent, dtype, capsys):
    x = np.tile([0, -0.0, 1, -1, 0.3, 7, 900, np.inf, -np.inf, np.nan], 30).astype(dtype)
    with np.errstate(all="ignore"):
        found, expected = native(lambda x: x**exponent, x), np.power(x, np.full_like(x, exponent))
        mg.jit(lambda x: x**exponent).show(x)
    np.testing.assert_allclose(found, expected, 4 * np.finfo(dtype).eps, strict=True)
    assert "host_call" not in capsys.readouterr().out


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ["expit", "log_expit", "erf", "erfc", "erfcx", "ndtr", "log_ndtr"])
def test_special_functions_are_as_exact_as_their_argument_allows(name, dtype, processor, capsys):
    f, info = getattr(pytest.importorskip("scipy.special"), name), np.finfo(dtype)
    with np.errstate(all="ignore"):
        x = np.concatenate([of_all_sizes(dtype), np.array([*SPECIAL, info.max]).astype(dtype)])
        # A last bit of x changes exp(-x²) by x² of its own.
        tolerance = info.eps * (12 + 2 * np.fmin(x * x, 2000))
        assert np.isclose(native(f, x), f(x), tolerance, 4 * info.tiny, equal_nan=True).all()

    slope = mg.grad(lambda x: f(x).sum())
    assert_compiles(slope, [np.linspace(-8, 8, 999, dtype=dtype)])
    mg.jit(slope).show(x[:999])
    assert ("host_call" in capsys.readouterr().out) == (name == "erfcx")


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
