"""`vmap`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.engine.op import Op

X = np.arange(6.0).reshape(2, 3)


def test_axes_may_be_negative_nested_or_none():
    def f(p, scale):
        return p["x"] * p["y"] * scale, scale

    columns, scale = mg.vmap(f, ({"x": -1, "y": None}, None), (1, None))({"x": X, "y": 2.0}, 3)
    assert_array_equal(columns, 6 * X)
    assert scale == 3


def test_arrays_passed_by_keyword_are_mapped_and_settings_are_not():
    assert_array_equal(mg.vmap(lambda x, y, n: x @ y * n)(X, y=X, n=2), [10, 100])


def test_vmaps_nest_and_close_over_each_other():
    found = mg.vmap(lambda a: mg.vmap(lambda b: a @ b)(X))(X)
    assert_array_equal(found, X @ X.T)


def test_masks_and_indices_follow_their_example():
    assert_array_equal(mg.vmap(lambda x: np.where(x > 1, x, -1))(X), np.where(X > 1, X, -1))
    assert_array_equal(mg.vmap(lambda table, i: table[i], (None, 0))(X, np.array([1, 0])), X[::-1])


def test_a_constant_result_is_repeated_and_results_own_their_memory():
    same, constant = mg.vmap(lambda x: (x, 7))(X)
    constant[0] = 0
    assert_array_equal(constant, [0, 7])
    assert not np.shares_memory(same, X)


def test_an_empty_batch_gives_an_empty_result():
    assert mg.vmap(lambda x: np.outer(x, x))(X[:0]).shape == (0, 3, 3)


def test_the_gradient_of_a_shared_argument_sums_over_the_batch():
    assert_array_equal(mg.grad(lambda w: mg.vmap(lambda x: x @ w)(X).sum())(np.ones(3)), X.sum(0))


def test_per_pattern_gradients_come_from_one_batched_sweep(monkeypatch):
    net, rng = mg.MLP([3, 4, 2], seed=0), np.random.default_rng(0)
    inputs, targets = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))

    def gradients(x, t):
        return mg.gradients(mg.sse(net(x), t), net.parameters())

    looped = map(np.stack, zip(*map(gradients, inputs, targets)))
    for found, expected in zip(mg.vmap(gradients)(inputs, targets), looped, strict=True):
        assert_allclose(found, expected)

    calls, call = [], Op.__call__
    monkeypatch.setattr(Op, "__call__", lambda op, *args: calls.append(op) or call(op, *args))
    mg.vmap(gradients)(inputs[:2], targets[:2])
    for_two = len(calls)
    mg.vmap(gradients)(inputs, targets)
    assert len(calls) == 2 * for_two


@pytest.mark.parametrize(
    "f", [lambda x: x if x[0] > 0 else -x, lambda x: float(x[0]), np.asarray, lambda x: x[x > 1]]
)
def test_what_would_see_only_the_first_example_is_refused(f):
    with pytest.raises(TypeError, match="np.where"):
        mg.vmap(f)(X)


def test_a_write_to_what_all_examples_share_is_refused_and_undone():
    total = mg.Tensor([1.0, 1.0, 1.0], requires_grad=True)
    with pytest.raises(TypeError, match=r"\.copy\(\)"):
        mg.vmap(lambda x: total.__setitem__(0, x[1] + 1))(X)
    with pytest.raises(TypeError, match="mg.gradients"):
        mg.vmap(lambda x: (total @ x).backward())(X)
    assert_array_equal(total.data, [1, 1, 1])
    assert total.grad is None


@pytest.mark.parametrize(
    "in_axes, message",
    [((0, 1), r"\[2, 3\]"), (2, "axis 2"), (None, "in_axes"), ((0,), "2 entries")],
)
def test_axes_that_do_not_fit_are_refused(in_axes, message):
    with pytest.raises(ValueError, match=message):
        mg.vmap(np.add, in_axes)(X, X)
