"""`scan` is the loop that it stands for, and `checkpoint` changes nothing but memory."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given

import minigrad as mg
from minigrad.testing import check_op, expressions

rng = np.random.default_rng(0)
W, XS = rng.normal(size=(2, 2)), rng.normal(size=(4, 2))


def by_scan(w, xs, wrap=lambda f: f, reverse=False):
    def step(carry, x):
        h = np.tanh(w @ carry["h"] + x[0]) * (carry["count"] + 1)
        return {"h": h, "count": carry["count"] + 1}, (h.sum(), None)

    carry, (sums, _) = mg.scan(wrap(step), {"h": np.zeros(2), "count": 0}, (xs,), reverse=reverse)
    return carry["h"] @ sums[:2] + sums[-1]


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_gives_what_its_loop_does(reverse):
    h, sums = np.zeros(2), np.zeros(4)
    for count, i in enumerate(range(4)[:: -1 if reverse else 1], 1):
        h = np.tanh(W @ h + XS[i]) * count
        sums[i] = h.sum()
    assert by_scan(W, XS, reverse=reverse) == h @ sums[:2] + sums[-1]


@pytest.mark.parametrize("wrap", [lambda f: f, mg.checkpoint], ids=["plain", "checkpoint"])
def test_scan_is_right_in_every_transform(wrap):
    check_op(lambda w, xs: by_scan(w, xs, wrap), W, XS)


def test_a_compiled_scan_gives_the_same_gradient():
    pytest.importorskip("llvmlite")
    plain = mg.grad(lambda w, xs: by_scan(w, xs, mg.checkpoint))
    fast = mg.jit(plain)
    for w in (W, W.T.copy()):
        np.testing.assert_allclose(fast(w, XS), plain(w, XS))
    assert fast.cache_info().hits == 1


@pytest.mark.parametrize("kind", [np.array, mg.Tensor, lambda x: mg.Tensor(x, True)])
def test_a_body_that_works_in_place_changes_neither_its_inputs_nor_earlier_rows(kind):
    def step(carry, x):
        x *= 2
        carry += x
        return carry, carry

    init, xs = kind([0.0]), kind([[1.0], [2.0]])
    ys = mg.scan(step, init, xs)[1]
    assert (ys == [[2], [6]]).all() and init == 0 and xs.sum() == 3


def test_no_passes_give_the_first_carry_and_empty_rows():
    carry, ys = mg.scan(lambda c, x: (c + x, np.outer(c, x)), np.zeros(2), XS[:0])
    assert carry.tolist() == [0, 0] and ys.shape == (0, 2, 2)


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (lambda c, x: (c, x), {}, "one number of passes"),
        (lambda c, x: (c, x), {"xs": XS, "length": 3}, "one number of passes"),
        (lambda c, x: (c, x), {"xs": [1.0, 2.0]}, "np.array"),
        (lambda c, x: (c + x, x), {"xs": XS}, "began with shapes"),
        (lambda c, x: c, {"length": 2}, "a pair"),
    ],
)
def test_a_bad_scan_is_refused(f, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mg.scan(f, 0.0, **options)


@given(expressions())
def test_checkpoints_change_no_derivative(f):
    def twice(g):
        slope = mg.grad(lambda *xs: np.sum(np.sin(g(*xs))), tuple(range(len(f.args))))
        return *slope(*f.args), *mg.jvp(slope, f.args, f.args)[1]

    nested = mg.checkpoint(lambda *xs: mg.checkpoint(f)(*[x * 1 for x in xs]) * 1)
    for a, b in zip(twice(nested), twice(lambda *xs: f(*[x * 1 for x in xs]) * 1)):
        np.testing.assert_allclose(a, b, 1e-5, 1e-12)


def test_a_checkpointed_network_keeps_its_masks_its_logits_and_its_old_weights():
    found = []
    for wrap in (lambda f: f, mg.checkpoint):
        net = mg.MLP([2, 5, 3], output="softmax", dropout=0.5, seed=0)
        loss = mg.cross_entropy(wrap(net)(XS), [0, 1, 2, 0])
        net.layers[0].weight.data = np.zeros((5, 2))
        loss.backward()
        found.append([p.grad for p in net.parameters()])
    np.testing.assert_equal(*found)


def test_a_checkpoint_keeps_one_array_for_each_block():
    def block(x):
        for _ in range(20):
            x = np.sin(x)
        return x

    def peak(step):
        tracemalloc.start()
        y = mg.Tensor(np.ones(10_000), requires_grad=True)
        for _ in range(20):
            y = step(y)
        y.sum().backward()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(mg.checkpoint(block)) < peak(block) / 5


def test_writes_after_a_checkpoint_do_not_reach_its_backward_pass():
    scale, w = np.array([1.0, 2.0]), mg.Tensor([0.1, 0.2], requires_grad=True)
    expected = np.exp(np.sin(w.data * scale)) * np.cos(w.data * scale) * scale
    loss = mg.checkpoint(lambda x: np.exp(np.sin(x * scale)))(w).sum()
    scale[:], w.data[:] = 7, 5
    loss.backward()
    np.testing.assert_allclose(w.grad, expected)


@pytest.mark.parametrize("first", [0.0, np.nan])
def test_a_loop_keeps_an_unchanged_matrix_once(first):
    A, x = np.eye(40), mg.Tensor(np.ones(40), requires_grad=True)
    A[0, 1] = first
    products = [x := A.T @ x for _ in range(5)]
    assert len({id(y.node.args[0]) for y in products}) == 1


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, np.longdouble])
def test_each_pass_keeps_the_matrix_as_it_was_then(dtype):
    def f(x, use):
        A = np.eye(40, dtype=dtype)
        for i in range(6):
            A[i // 2, -1] = 3
            x = use(A[::-1]) @ x
        A[:] = 0
        return x.sum()

    expected = [f(row, np.copy) for row in np.eye(40)]
    for gradient in (mg.grad, lambda g: mg.jit(mg.grad(g))):
        np.testing.assert_array_equal(gradient(lambda x: f(x, lambda A: A))(np.ones(40)), expected)


def test_a_zero_that_changes_its_sign_counts_as_changed():
    x, zeros = mg.Tensor(1.0, requires_grad=True), np.zeros(1000)
    first = x * zeros
    zeros *= -1
    assert np.signbit((x * zeros).data).all() and not np.signbit(first.data).any()


@pytest.mark.parametrize(
    ("body", "init"),
    [
        (lambda c, x: (x if c is None else c + x, x), None),
        (lambda c, x: ((c[0] + x, x), x), (0.0, None)),
        (lambda c, x: ({"state": None}, x), {"state": 0.0}),
        (lambda c, x: (c + 1, x if c else None), 0),
    ],
)
def test_a_part_of_the_carry_or_of_y_is_never_dropped(body, init):
    with pytest.raises(ValueError, match="carry"):
        mg.scan(body, init, np.arange(4.0))


def test_a_scan_of_no_passes_neither_raises_nor_draws():
    def solve(total, A):
        return total + np.linalg.inv(A), np.linalg.cholesky(A)[0]

    carry, ys = mg.scan(solve, np.ones((2, 2)), np.zeros((0, 2, 2)))
    assert carry.tolist() == [[1, 1], [1, 1]] and ys.shape == (0, 2)
    assert mg.scan(lambda c, i: (c, np.ones((1, 3))[i]), 0, np.zeros(0, int))[1].shape == (0, 3)
    assert mg.scan(lambda c, x: (c, {}[x]), 5, np.zeros(0))[0] == 5
    rng = np.random.default_rng(0)
    assert not len(mg.scan(lambda c, x: (c, rng.normal()), 0, length=0)[1])
    assert rng.normal() == np.random.default_rng(0).normal()


def test_no_passes_give_the_nesting_of_ys_and_leave_a_generator_alone():
    rng, step = np.random.default_rng(0), SimpleNamespace(step=0.1)
    _, ys = mg.scan(lambda c, x: (c, {"a": x * step.step + rng.normal()}), 0.0, np.zeros((0, 3)))
    assert ys["a"].shape == (0, 3) and rng.random() == np.random.default_rng(0).random()


def test_a_y_that_becomes_none_is_refused():
    ys = iter([1.0, None])
    with pytest.raises(ValueError, match="has None"):
        mg.scan(lambda c, x: (c, next(ys)), 0.0, np.ones(2))
