"""`vmap`."""

import logging
import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.autodiff.op import Op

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
    with mg.no_grad():
        batched = mg.vmap(gradients)(inputs, targets)
    for found, expected in zip(batched, looped, strict=True):
        assert type(found) is np.ndarray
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
    with pytest.raises(TypeError, match="np.where|under vmap"):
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


def test_a_view_follows_a_later_write_to_its_base():
    def f(x):
        y = np.zeros_like(x)
        head = y[:2]
        y += x
        return head

    assert_array_equal(mg.vmap(f)(X), X[:, :2])


def test_dropout_gives_each_example_the_mask_that_it_has_in_a_batch():
    ones = np.ones((3, 4, 16))
    expected = mg.Dropout(0.5, seed=0)(ones)
    assert_array_equal(mg.vmap(mg.Dropout(0.5, seed=0))(ones), expected)
    assert_array_equal(mg.vmap(mg.vmap(mg.Dropout(0.5, seed=0)))(ones), expected)


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: x + rng.integers(2)",
        "draw = rng.normal; f = lambda x: x + draw()",
        "noise = lambda c={'g': [rng]}: c['g'][0].random(); f = mg.grad(lambda x: x * noise())",
        "f = lambda x: x + np.random.rand()",
        "from numpy.random import rand; f = lambda x: x + rand()",
        "f = lambda x: x + random.random()",
        "class P:\n def __init__(s): s.v = rng.random()\nf = lambda x: x + P().v",
        "class P:\n v = property(lambda s: rng.random())\np = P(); f = lambda x: x + p.v",
        "def f(x):\n from numpy.random import uniform\n return x + uniform()",
        "from sklearn.utils import shuffle; f = lambda x: x + shuffle([0, 1, 2, 3])[0]",
        "pool = list(range(9)); f = lambda x: x + pool.pop()",
        "f = lambda x: x**2 if np.isscalar(x) else 0 * x",
        "from scipy import stats; f = lambda x: x + stats.norm.rvs()",
        "class M(mg.Module):\n def forward(s, x): return x * s.g.random()\nf = M(); f.g = rng",
        "import functools; g = functools.cache(lambda: rng); f = lambda x: x + g().random()",
        "import threading; t = threading.local(); t.g = rng; f = lambda x: x + t.g.random()",
        "import collections; d = collections.deque([rng]); f = lambda x: x + d[0].normal()",
        "import collections; d = collections.deque(range(9)); f = lambda x: x + d.popleft()",
        "import collections; d = collections.ChainMap({0: rng}); f = lambda x: x + d[0].normal()",
        "import contextvars as c\nv=c.ContextVar('', default=rng); f = lambda x: v.get().random()",
        "import queue; q = queue.Queue(); list(map(q.put, range(9))); f = lambda x: x + q.get()",
        "import weakref\nclass P: pass\np = P(); p.g = rng; r = weakref.ref(p)\n"
        "f = lambda x: x + r().g.normal()",
        "many = [*[[] for _ in range(1000)], rng]; f = lambda x: x + many[-1].normal()",
        "held = np.array([rng]); f = lambda x: x + held[0].normal()",
        "held = {rng}; f = lambda x: x + sum(g.normal() for g in held)",
        "g = (rng.normal() for _ in range(9)); f = lambda x: x + g.send(None)",
        "def f(x): return x + f.g.normal()\nf.g = rng",
        "class P: __slots__ = 'g'\np = P(); p.g = rng; f = lambda x: x + p.g.normal()",
        "class P: pass\np = P(); p.g1 = rng; f = lambda x: x + getattr(p, f'g{1}').normal()",
        "bits = np.random.PCG64(0); f = lambda x: x + bits.random_raw() % 99",
        "f = lambda x: x + rng.spawn(1)[0].normal()",
        "import pandas as pd; s = pd.Series([rng]); f = lambda x: x + s[0].normal()",
    ],
)
def test_each_example_makes_its_own_random_draw(source):
    def run(transform):
        names = {"np": np, "mg": mg, "random": random, "rng": np.random.default_rng(0)}
        names["__name__"] = "script"
        np.random.seed(0), random.seed(0)
        exec(source, names)
        return transform(names["f"])(np.arange(1.0, 9))

    assert_array_equal(run(mg.vmap), run(lambda f: lambda xs: [f(x) for x in xs]))


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda x: x + np.random.default_rng().random()",
        "import secrets; f = lambda x: x + secrets.randbits(40)",
        "from uuid import uuid4; f = lambda x: x + uuid4().int % 2**40",
        "def f(x):\n from secrets import randbits\n return x + randbits(40)",
        "g = random.SystemRandom(); f = lambda x: x + g.random()",
    ],
)
def test_a_draw_with_no_seed_differs_by_example(source):
    exec(source, names := {"np": np, "random": random, "__name__": "script"})
    assert len(set(mg.vmap(names["f"])(np.zeros(4)))) == 4


def test_a_loop_over_many_examples_is_announced_with_its_reason():
    def f(x, noisy=False):
        return x + np.random.default_rng().normal() if noisy else x

    with pytest.warns(UserWarning, match="calls f for each example.*default_rng") as caught:
        mg.vmap(f)(np.zeros(1000))
    assert [each.filename for each in caught] == [__file__]


def test_what_a_model_holds_or_once_did_and_does_not_use_costs_no_loop():
    class Net(mg.Module):
        def __init__(self):
            self.layer = mg.Linear(3, 1, seed=np.random.default_rng(0))
            self.time, self.batches, self.log = 2.0, iter([]), logging.getLogger("net")

        def forward(self, x):
            calls.append(self.log.debug("called"))
            return self.layer(x) * self.time * math.sqrt(2)

    calls = []
    mg.vmap(Net())(X)
    assert len(calls) == 1


@pytest.mark.parametrize("scales", [[-1, 4, 9], [4, -1, 9], [1, 4, 9]])
def test_each_example_takes_its_own_except_branch(scales):
    def is_positive(A):
        try:
            np.linalg.cholesky(A)
        except np.linalg.LinAlgError:
            return 0.0
        return 1.0

    found = mg.vmap(is_positive)(np.multiply.outer(scales, np.eye(2)))
    assert_array_equal(found, np.greater(scales, 0))


def caught(x):
    try:
        return float(x)
    except TypeError:
        return 0.0


@pytest.mark.parametrize("f", [lambda k: {0: 1.0}.get(k, 0.0), caught])
def test_a_key_or_a_caught_refusal_does_not_stand_for_all_examples(f):
    with pytest.raises(TypeError, match="one for each example"):
        mg.vmap(f)(np.array([0, 10]))


def test_each_example_has_its_own_text_whoever_asks_for_it(capsys):
    lengths = mg.vmap(lambda x: print(f"x is {x:.1f}") or len(f"{x:.0f}"))(np.array([1.0, 20.0]))
    assert capsys.readouterr().out == "x is 1.0\nx is 20.0\n"
    assert lengths.tolist() == [1, 2]


@pytest.mark.parametrize(
    "f",
    [
        lambda q: np.quantile(mg.Tensor(X), q),
        lambda q: mg.binary_cross_entropy(-1.0, q),
        lambda q: np.geomspace(q - 2, q, 3),
    ],
)
@np.errstate(invalid="ignore")
def test_values_are_checked_for_every_example(f):
    with pytest.raises(ValueError):
        mg.vmap(f)(np.array([0.5, 2.0]))
