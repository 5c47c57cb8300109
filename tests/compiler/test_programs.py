"""Whole programs give the same results compiled and uncompiled."""

import contextlib
import tracemalloc
import warnings
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.exceptions import ComplexWarning

import minigrad as mg
from minigrad.compiler.target import machine
from minigrad.testing import expressions
from tests.compiler.compare import assert_compiles, assert_same
from tests.ops.sampling import samples

rng = np.random.default_rng(0)


def with_gradient(f):
    def both(*args):
        floats = [i for i, x in enumerate(args) if getattr(x, "dtype", np.dtype(int)).kind == "f"]
        return f(*args), mg.grad(lambda *args: np.sum(np.sin(f(*args))), floats)(*args)

    return both


@given(f=expressions(smooth=False), seed=st.integers(0, 1000))
def test_random_programs_give_the_same_results_compiled(processor, f, seed):
    rng = np.random.default_rng(seed)
    special = [
        np.where(rng.random(x.shape) < 0.2, rng.choice([np.nan, np.inf, -np.inf, 0], x.shape), x)
        for x in f.args
    ]
    both = with_gradient(f)
    with np.errstate(all="ignore"):
        expected = both(*special)
        if any(np.isnan(g).any() for g in expected[1]):
            # Such a call may be left to NumPy, which looks for constant entries.
            fast = assert_compiles(both, f.args, digits=8)
            for _ in range(2):
                assert_same(fast(*special), expected, digits=8)
        else:
            assert_compiles(both, f.args, special, digits=8)


def test_a_true_nan_beside_a_constant_entry_is_the_same_compiled():
    def f(x, y):
        zero = y - y
        return zero / (1 + zero * zero) + x

    both = with_gradient(f)
    fast = mg.jit(both)
    with np.errstate(all="ignore"):
        for args in np.array([[1.0, 2.0], [np.inf, np.nan], [1.0, 3.0]]):
            assert_same(fast(*args), both(*args))
    assert fast.cache_info().hits >= 1


@given(
    sizes=st.tuples(*[st.sampled_from([1, 2, 3, 7, 10, 16, 33, 70, 129])] * 3),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_products_of_any_size_are_right(processor, sizes, dtype):
    m, k, n = sizes
    args = [rng.normal(size=shape).astype(dtype) / k**0.5 for shape in ((m, k), (n, k), (n,))]
    assert_compiles(with_gradient(lambda x, w, b: mg.log_softmax(np.tanh(x @ w.T + b))), args)


@pytest.mark.parametrize("shape", [(), (1,), (37,), (5, 7), (3, 4, 19), (130, 67), (0, 3)])
def test_reductions_of_any_shape_are_right(shape, processor):
    def reductions(x):
        axes = [None, *range(x.ndim), tuple(range(0, x.ndim, 2))]
        functions = [np.sum, np.max, np.min] if x.size else [np.sum]
        return [
            [f(x, axis) for f in functions] + [np.any(x > 1, axis), np.sum(x > 0, axis)]
            for axis in axes
        ]

    x = rng.normal(size=shape)
    assert_compiles(reductions, [x], [np.where(x > 1.5, np.nan, x)])


@pytest.mark.parametrize("rows", [40_000, 33_001])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_reductions_in_pieces_miss_no_term(rows, dtype, processor):
    def totals(x, y, picks):
        products = x.T @ y, x[::-2].T @ x[::2], (x[picks] * x).sum(0), x[:, picks[:2] % 3].sum(0)
        return products, x.sum(), y.max(), y.min(0), np.any(x > 8), np.sum(x > 0)

    # Sums of small whole numbers are exact in any order.
    x, y = (rng.integers(-3, 4, (rows, width)).astype(dtype) for width in (3, 19))
    x[-1, 0], y[-1, 0], y[0, 1] = 9, 9, -9
    assert_compiles(totals, [x, y, rng.integers(0, rows, rows)], digits=15)


@pytest.mark.parametrize("shape", [(65_537,), (40_961,), (2561, 32), (7681, 8)])
def test_a_long_reduction_may_leave_one_term_over(shape):
    x = rng.integers(-3, 4, shape).astype(float)
    x[-1] = 9
    assert_compiles(lambda x: (x.sum(0), x.max(0), x.T @ x), [x], digits=15)


@pytest.mark.parametrize("column", [50, 100_000, 4_500_000, -4_500_000])
def test_an_index_far_out_of_range_in_a_long_reduction_is_the_usual_error(column):
    fast, x = mg.jit(lambda x, j: x[:, j].sum()), np.ones((100_003, 50))
    assert [fast(x, np.array([j])) for j in (3, 49)] == [len(x)] * 2
    with pytest.raises(IndexError):
        fast(x, np.array([column]))


@pytest.mark.parametrize("shape", [(1,), (300,), (7, 33), (5, 1, 130), (40, 3, 20)])
def test_running_sums_and_products_are_native_along_any_axis(shape, processor, capsys):
    def running(x):
        return [
            [np.cumsum(x, i), np.cumprod(x[::-1], i), np.cumsum(x > 1, i)] for i in range(x.ndim)
        ]

    x = rng.uniform(0.9, 1.1, shape)
    assert_compiles(running, [x], [np.where(x > 1.09, np.nan, x)], [-0.0 * x])
    assert_compiles(with_gradient(lambda x: np.cumsum(x, -1)), [x])
    mg.jit(running).show(x)
    assert "host_call" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x[..., i],
        lambda x, i: x[i, :, i[::-1]],
        lambda x, i: x[i, ::-1, 1::3],
        lambda x, i: x[i.reshape(2, -1), None, ::2],
        lambda x, i: x[[3, 3, 0, -1]],
        lambda x, i: x.ravel()[np.arange(30)[:, None] + np.arange(17)],
        lambda x, i: np.take_along_axis(x, i[None, :, None], 1),
        lambda x, i: mg.vmap(lambda row: row[i])(x),
        lambda x, i: mg.scan(lambda h, j: (np.tanh(h + x[j]), x[j, j]), x[0], i)[0],
    ],
)
@pytest.mark.parametrize("width", [6, 37, 5000])
def test_whole_rows_are_picked_and_their_gradients_added(pick, width, processor):
    x = rng.normal(size=(9, 11, width)).astype(np.float32 if width == 37 else float)
    assert_compiles(with_gradient(pick), *[[x, rng.integers(-6, 6, 20)] for _ in range(2)])


def test_large_stacked_and_transposed_products_are_right(processor):
    a, b = (
        rng.normal(size=(2, 100, 512)).astype(np.float32),
        rng.normal(size=(512, 256)).astype(np.float32),
    )
    assert_compiles(with_gradient(lambda a, b: (a @ b) / 50), [a, b])


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
@pytest.mark.parametrize("sample", samples(), ids=lambda sample: sample.name)
def test_every_function_gives_the_same_results_under_jit(sample):
    def f(*args):
        result, pullback = mg.vjp(
            lambda *xs: sample.function(
                *[dict(zip(floats, xs)).get(i, x) for i, x in enumerate(args)]
            ),
            *[args[i] for i in floats],
        )
        return result, pullback(result)

    floats = [
        i
        for i, x in enumerate(sample.example())
        if isinstance(x, np.ndarray) and x.dtype.kind == "f"
    ]
    fast = mg.jit(f)
    for seed in (0, 1):
        assert_same(fast(*sample.example(seed)), f(*sample.example(seed)), digits=8)
    for args in islice(sample.complex_examples(), sample.options["complex"]):
        expected = None  # It stays so where the function takes no complex numbers.
        with warnings.catch_warnings(), contextlib.suppress(TypeError, ValueError, ComplexWarning):
            warnings.simplefilter("error", ComplexWarning)
            expected = f(*args)
        if expected is not None:
            fast(*args)
            assert_same(fast(*args), expected, digits=8)


def test_transforms_compile():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    x, y = rng.normal(size=(2, 9))
    for transform in (mg.grad, mg.value_and_grad, mg.hessian):
        assert_compiles(transform(rosenbrock), [x], [y])
    assert_compiles(mg.vmap(mg.grad(rosenbrock)), [rng.normal(size=(5, 4))])
    assert_compiles(lambda x, v: mg.jvp(rosenbrock, (x,), (v,)), [x, y], [y, x])


def test_an_op_with_no_native_form_runs_between_native_stretches():
    running_max = mg.primitive("running_max", lambda x: np.maximum.accumulate(np.asarray(x)), None)
    assert_compiles(lambda x: np.tanh(running_max(x.T * 2)) + 1, *rng.normal(size=(2, 1, 4, 3)))


def test_a_users_primitive_becomes_native_through_its_forward(capsys):
    cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    f, x = mg.value_and_grad(lambda x: cube(x).sum()), rng.normal(size=5)
    assert_compiles(f, [x])
    mg.jit(f).show(x)
    assert "host_call" not in capsys.readouterr().out


def test_a_long_graph_with_no_regular_loop_runs_as_it_is():
    def shrinking(h):
        while len(h) > 1:  # Each pass has 16 ops, and a shape of its own.
            h = h[1:] + h[:-1]
            for f in (np.tanh, np.sin, np.cos, np.exp, np.sqrt, np.log1p, np.arctan):
                h = f(h)
            h = np.square(np.abs(-np.cosh(np.sinh(h)))) / 9
        return h

    x = np.ones(2000)
    with pytest.warns(UserWarning, match="more than 30,000 of its operations"):
        assert_same(mg.jit(shrinking)(x), shrinking(x))


def test_steps_that_read_different_slices_share_their_kernels(monkeypatch):
    def recurrence(w, u, xs):
        h = np.zeros((4, 16))
        for x in xs:
            h = np.tanh(h @ w + x @ u)
        return np.sum(h * h)

    kernels, compile_ = [], machine.Code
    monkeypatch.setattr(
        machine,
        "Code",
        lambda text, cpu: kernels.append(text.count("define")) or compile_(text, cpu),
    )
    for steps in (6, 12):  # Too few to be rolled up into a loop.
        args = [rng.normal(size=shape) / 4 for shape in ((16, 16), (3, 16), (steps, 4, 3))]
        assert_compiles(mg.grad(recurrence, (0, 1, 2)), args)
    assert kernels[0] == kernels[1]


def test_a_compiled_function_keeps_none_of_the_arrays_of_its_trace():
    x, fast = rng.normal(size=200_000), mg.jit(mg.grad(lambda x: np.tanh(np.tanh(x * 2)).sum()))
    fast(x[:5])  # Loads the compiler.
    tracemalloc.start()
    fast(x)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < x.nbytes


@pytest.mark.parametrize("hidden", [False, True])
def test_a_nan_in_unselected_rows_of_a_large_product_stays_out(hidden):
    x, w = rng.normal(size=(100, 3)), rng.normal(size=(3, 50))
    holed = np.where(x[:, :1] > 1, np.nan, x)
    f = mg.grad(lambda w, x: np.sum(1 / (1 + np.exp(np.where(x[:, :1] <= 1, x @ w * 900, 0)))))
    fast = mg.jit(f)
    with np.errstate(all="ignore"):
        for each in (holed if hidden else x / 1e3, holed, holed, x):
            assert_same(fast(w, each), f(w, each))
    assert fast.cache_info().hits >= 2
