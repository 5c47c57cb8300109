"""`minigrad.numpy` is NumPy, but for lists of tensors and buffers."""

import pickle
import warnings

import minigrad.numpy.random as npr
import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
import minigrad.numpy as np
from minigrad.mirroring import holds_tensor

X = numpy.array([1.0, 2.0, 3.0])
CREATORS = [
    *(lambda: np.zeros(3), lambda: np.ones(3), lambda: np.empty(3), lambda: np.full(3, 2.0)),
    *(lambda: np.eye(3)[0], lambda: np.identity(3)[1], lambda: np.zeros_like(X)),
    *(lambda: np.ones_like([1.0] * 3), lambda: np.empty_like(X), lambda: np.full_like(X, 2)),
]


def squares(x):
    buffer = np.zeros(len(x))
    for i in range(len(x)):
        buffer[i] = x[i] ** 2
    return buffer


@pytest.mark.parametrize("name", ["numpy", "numpy.linalg", "numpy.fft", "numpy.random"])
def test_a_star_import_gives_every_name(name):
    ours, theirs = {}, {}
    exec(f"from minigrad.{name} import *", ours)
    exec(f"from {name} import *", theirs)
    assert ours.keys() == theirs.keys()


def test_a_ufunc_passes_for_numpys():
    class Holder:
        activation = np.tanh

    assert isinstance(np.add, np.ufunc) and np.add == numpy.add and np.add.nin == 2
    assert Holder().activation(0.0) == 0
    assert mg.MLP([1, 1, 1], np.tanh, seed=0)(X[:1]).shape == (1,)


@pytest.mark.parametrize("name", ["exp", "sum", "abs", "concat", "array", "zeros", "full", "r_"])
def test_functions_can_be_pickled(name):
    assert pickle.loads(pickle.dumps(getattr(np, name))) is getattr(np, name)


@pytest.mark.parametrize("make", CREATORS)
def test_a_new_array_takes_tensors_inside_a_transform_or_a_module_only(make):
    def f(x):
        buffer = make()
        buffer[:] = x * x
        return buffer.sum()

    class Model(mg.Module):
        def forward(self, x):
            return f(x)

    assert_array_equal(mg.grad(f)(X), 2 * X)
    assert Model()(mg.Tensor(X, requires_grad=True)).requires_grad
    assert type(make()) is numpy.ndarray


def test_masks_and_indices_stay_plain_unless_they_may_be_traced():
    def f(x):
        assert type(np.zeros(2, int)) is type(np.ones(2, bool)) is numpy.ndarray
        return x * X[np.ones(3) > 0][np.ones(1).astype(int)].sum()

    def best(x):
        found = np.zeros(1, int)
        found[0] = np.argmax(x)
        return found

    assert mg.grad(f)(1.0) == 2
    assert_array_equal(mg.vmap(best)(numpy.eye(2)), [[0], [1]])


def test_a_constant_buffer_goes_into_scipy_and_a_generator():
    linalg = pytest.importorskip("scipy.linalg")

    def f(x):
        npr.default_rng(0).multivariate_normal(np.zeros(2), np.eye(2))
        return x * linalg.solve(2 * np.eye(2), np.ones(2)).sum()

    assert mg.grad(f)(1.0) == 1


@pytest.mark.parametrize(
    "key",
    [
        lambda x: (x, 1.0, slice(1, 3), slice(0, 1, 3j)),
        lambda x: (slice(x[0], x[1], 3j), x),
        lambda x: (x.astype("f4"), 1.0, 2),
        *(lambda x: ("0,2", x, x), lambda x: ("1,2,0", x, x), lambda x: ("0,3,-2", x, x)),
        *(lambda x: ("-1", x[None], x[None]), lambda x: x),
    ],
)
def test_joining_gives_numpys_result(key):
    expected = numpy.r_[key(X)]
    assert_array_equal(np.r_[key(mg.Tensor(X, requires_grad=True))].data, expected, strict=True)


def test_array_takes_numpys_options():
    t = mg.Tensor(2.0, requires_grad=True)
    found = np.array([[t, 1], [3, t]], "f4", ndmin=3, order="F")
    assert_array_equal(found.data, numpy.array([[[2, 1], [3, 2]]], "f4"), strict=True)
    assert found.requires_grad and np.asarray(found) is found
    with pytest.raises(ValueError, match="one shape"):
        np.array([t, [t, t]])


def test_a_plain_first_argument_takes_tensors_in_the_others():
    assert mg.grad(lambda c: np.pad(X, 1, constant_values=c).sum())(0.0) == 2
    assert_array_equal(mg.vmap(lambda i: np.take(X, i))(numpy.array([2, 0])), [3, 1])


def test_a_cast_to_integers_has_no_gradient_to_lose():
    assert_array_equal(mg.grad(lambda x: x[np.int64(x[:2])].sum())(X), [0, 1, 1])


def test_a_tensor_is_found_after_many_numbers():
    numbers = [[0.0] * 100] * 20
    assert not holds_tensor(numbers, {"a": "b"})
    assert holds_tensor([*numbers, [*numbers[0], {"a": mg.Tensor(0.0)}]])


def test_vmap_notices_draws():
    from minigrad.numpy.random import rand

    for f in (lambda x: x + np.random.rand(), lambda x: x + npr.rand(), lambda x: x + rand()):
        assert len(set(mg.vmap(f)(numpy.zeros(4)))) == 4


def test_vmap_notices_a_normal_number_that_was_made_with_the_last():
    npr.seed(0)
    npr.randn()
    assert len(set(mg.vmap(lambda x: x + npr.randn())(numpy.zeros(4)))) == 4


class TestUnderJit:
    @pytest.fixture(autouse=True)
    def strict(self):
        pytest.importorskip("llvmlite")
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            yield

    def test_a_buffer_compiles_and_gives_an_ndarray(self):
        fast = mg.jit(lambda x: squares(np.exp([x[0], x[1]])) + np.add.reduce(np.r_[x, 1]))
        for x in (X, X + 1):
            assert_allclose(fast(x), numpy.exp(2 * x[:2]) + x.sum() + 1, strict=True)
        assert fast.cache_info().hits == 1 and type(mg.jit(squares)(X)) is numpy.ndarray

    def test_a_buffer_takes_a_parameter(self):
        w = mg.Tensor(X, requires_grad=True)

        @mg.jit
        def step(x):
            w.grad = None
            squares(w * x).sum().backward()

        for x in (X, X + 1, X + 2):
            step(x)
            assert_allclose(w.grad, 2 * X * x * x)
        assert step.cache_info().hits

    @pytest.mark.parametrize("passes", [0, 1000])
    @pytest.mark.parametrize(
        "effect",
        [
            lambda path: np.random.rand(),
            lambda path: npr.default_rng().normal(),
            lambda path: np.load(path)[0],
            lambda path: np.fromfile(path, "u1")[0],
            lambda path: np.save(path, X) or 0,
        ],
    )
    def test_effects_are_refused(self, effect, passes, tmp_path):
        numpy.save(path := str(tmp_path / "x.npy"), X)

        def f(x):
            for _ in range(passes):
                x = x + 1
            return x + effect(path)

        with pytest.warns(UserWarning, match="uncompiled"):
            mg.jit(f)(X)


def test_a_primitive_gets_ndarrays():
    def forward(x):
        out = np.zeros(x.shape)
        memoryview(out)[0] = x[0]
        return out

    first = mg.primitive("first", forward, lambda g, out, x: g * np.eye(len(x))[0])
    assert_array_equal(mg.grad(lambda x: first(x).sum())(X), [1, 0, 0])
