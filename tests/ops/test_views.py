"""Each function gives a view exactly where NumPy does, however its arguments lie in memory."""

import re

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.trees import flatten
from tests.ops.sampling import samples

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T.copy().T,
    "strided": lambda x: np.stack([x, x], -1)[..., 0],
    "cut": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "reversed": lambda x: x[::-1].copy()[::-1],
}


def sharing(function, args):
    """Return the arguments that are arrays, and for each result whether it is a view of each."""
    arrays = [x for x in args if isinstance(x, (np.ndarray, mg.Tensor)) and x.ndim]
    results = [y for y in flatten(function(*args))[0] if isinstance(y, (np.ndarray, mg.Tensor))]
    results = [y for y in results if y.ndim]
    return arrays, results, [[bool(np.shares_memory(x, y)) for x in arrays] for y in results]


# Calls that leave an array as it is, where NumPy may or may not skip the copy.
IDLE = """
np.diff(x, 0); np.tile(x, 1); np.repeat(x, 1); np.roll(x, 0); np.rot90(x, 0); np.rot90(x, 4)
np.pad(x, 0); np.flip(x, ()); np.sum(x, ()); np.max(x, ()); np.mean(x, ()); np.prod(x, ())
np.einsum("ij", x); np.einsum("ij->ji", x); np.einsum("ij->ij", x, optimize=True); np.diag(x)
np.concatenate([x]); np.stack([x]); np.block([x]); np.block(x); np.append(x, x[:0], 0)
np.real(x); np.imag(x); np.conj(x); x.conj(); np.real_if_close(x); +x; np.clip(x, None, None)
x.astype(float); x.astype(float, copy=False); np.astype(x, float, copy=False); np.copy(x)
np.nan_to_num(x); np.nan_to_num(x, copy=False); np.round(x); np.round(x.astype(int, copy=False))
np.meshgrid(x[0]); np.meshgrid(x[0], x[1], copy=False); np.meshgrid(x[0], x[1], sparse=True)
np.ravel(x); np.ravel(x, "F"); np.ravel(x, "A"); np.ravel(x, "K"); x.flatten(); x[:, 0].ravel()
x.reshape(-1); x.reshape(-1, order="F"); x.reshape(-1, order="A"); x.reshape(3, 3, copy=True)
x[:1].ravel(); x[:, :1].ravel(); x[::-1, 0].ravel(); x.T.ravel("F"); np.resize(x, (3, 3))
np.take(x, 0, 0); np.delete(x, [], 0); np.compress([1, 1, 1], x, 0); np.insert(x, [], 0, 0)
np.split(x, 1); np.unstack(x); np.trim_zeros(x[0]); np.broadcast_arrays(x, x[0]); np.squeeze(x)
np.linalg.matrix_power(x, 1); np.linalg.diagonal(x); np.fft.fftn(x, axes=())
np.apply_over_axes(np.sum, x, ()); np.apply_along_axis(lambda row: row, 0, x); np.where(True, x, 0)
np.polyder(x[0], 0); np.polyint(x[0], 0); np.ediff1d(x); np.cumsum(x[:1], 0); np.sort(x[:, :1])
np.add.reduce(x[:1]); np.add.accumulate(x[:1]); np.select([True], [x]); np.triu(x, -5); x[...]
""".strip()
CALLS = {sample.name: (sample.function, sample.example) for sample in samples()} | {
    text: (eval(f"lambda x: {text}"), lambda: [np.arange(1.0, 10).reshape(3, 3)])
    for text in re.split("; |\n", IDLE)
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", CALLS)
def test_a_result_follows_its_argument_where_numpys_does(call):
    function, example = CALLS[call]
    for name, lay in LAYOUTS.items():
        plain, tensors = (
            [lay(make(x)) if isinstance(x, np.ndarray) and x.ndim else x for x in example()]
            for make in (np.array, mg.Tensor)
        )
        expected = sharing(function, plain)[2]
        arrays, results, found = sharing(function, tensors)
        assert found == expected, name
        for i, x in enumerate(arrays):
            before = [np.array(y) for y in results]
            x[...] = ~x if x.dtype == bool else x + 7
            moved = [not np.array_equal(a, b, equal_nan=True) for a, b in zip(before, results)]
            assert moved == [row[i] for row in expected], name


def scaled_through(take):
    def f(x):
        part = take(x)
        part *= 10
        return (x * x).sum()

    return f


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "take", [np.ravel, lambda x: x.reshape(-1), lambda x: x[0].ravel(), lambda x: x.ravel("K")]
)
def test_a_transforms_argument_has_the_views_of_the_array_that_was_passed(take, layout):
    f, make = scaled_through(take), lambda: LAYOUTS[layout](np.arange(6.0).reshape(2, 3))
    fast = mg.jit(f)
    found = [
        mg.value_and_grad(f)(make())[0],
        mg.vmap(f)(make()[None])[0],
        fast(make()),
        fast(make()),
    ]
    assert found == [f(make())] * 4


@pytest.mark.parametrize(
    "take",
    [
        lambda H, k: H[k],
        lambda H, k: H[:, k],
        lambda H, k: H[k, 1:],
        lambda H, k: H.T[k][::-1],
        lambda H, k: H[k, k, ...],
        lambda H, k: H[k, k],
        lambda H, k: H[:, k].ravel(),
        lambda H, k: H[:, k].reshape(1, -1),
        lambda H, k: H[k, [0, 2]],
        lambda H, k: np.take(H, k, 0),
    ],
)
def test_a_traced_integer_picks_a_view_where_a_plain_one_does(take):
    def f(x, k):
        H = x * 1.0
        part = take(H, k)
        part *= x[0, 0]
        H[:2] += 1
        return np.sum(H * H) + np.sum(part)

    xs, ks = np.random.default_rng(0).normal(size=(3, 3, 3)), np.array([0, 2, -2])
    both = mg.value_and_grad(f)
    values, gradients = zip(*map(both, xs, ks))
    np.testing.assert_allclose(values, list(map(f, xs, ks)))
    fast = mg.jit(both)
    for found in mg.vmap(both)(xs, ks), list(zip(*map(fast, xs, ks))):
        np.testing.assert_allclose(found[0], values)
        np.testing.assert_allclose(found[1], gradients)
    assert fast.cache_info().hits == 2


def test_an_index_that_is_an_array_with_no_axes_picks_a_copy():
    f = scaled_through(lambda x: x)

    def g(x, k):
        H = x * 1.0
        return f(H[k]) + H.sum()

    fast, args = mg.jit(g), (np.ones((2, 2)), np.array(1))
    assert [fast(*args), fast(*args)] == [g(*args)] * 2


@pytest.mark.parametrize(
    "make",
    [
        lambda a: np.linalg.eigh(a).eigenvectors,
        lambda a: np.linalg.svd(a).U,
        lambda a: np.linalg.qr(a).R,
        lambda a: np.take(a, [2, 0, 1], 1),
    ],
)
def test_a_write_through_ravel_reaches_a_result_that_numpy_makes_contiguous(make):
    def f(a):
        result = make(a)
        result.ravel()[::4] += 1
        return result

    a = np.eye(3) + np.arange(9).reshape(3, 3) / 9
    np.testing.assert_allclose(f(mg.Tensor(a)).data, f(a), atol=1e-12)
