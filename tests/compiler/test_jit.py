"""`mg.jit` follows every change of state, or says why it does not compile."""

import copy
import math
import multiprocessing
import os
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import NotCompiledWarning
from minigrad.compiler.codegen import program
from minigrad.compiler.target import machine
from tests.compiler.compare import assert_compiles, assert_same

pytestmark = pytest.mark.filterwarnings("error::minigrad.compiler.NotCompiledWarning")
rng = np.random.default_rng(0)
X, T = rng.normal(size=(6, 3)), rng.normal(size=(6, 2))
SCALE = 2.0
x = np.arange(3.0)


def warmed(f, *args):
    fast = mg.jit(f)
    fast(*args), fast(*args)
    assert fast.cache_info().hits == 1
    return fast


def scaled(x):
    return x * SCALE


def test_a_changed_global_takes_effect_even_in_a_helper(monkeypatch):
    fast = warmed(lambda x: scaled(x) + 1, x)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert_same(fast(x), x * 3 + 1)


@pytest.mark.parametrize(("module", "name"), [(mg, "relu"), (np, "sin"), (np.linalg, "norm")])
def test_a_patched_function_of_a_library_takes_effect(monkeypatch, module, name):
    def f(x):
        return mg.relu(x) + np.sin(x) + np.linalg.norm(x)

    fast = warmed(f, x)
    monkeypatch.setattr(module, name, lambda x: 5 * x)
    assert_same(fast(x), f(x))


def test_changed_closures_containers_attributes_and_arrays_take_effect():
    class Settings:
        gain = 1.0

        def apply(self, x):
            return x * self.gain

    number, array, table = 1.0, np.ones(3), {"k": [1.0]}
    space, settings, module = types.SimpleNamespace(k=1.0), Settings(), types.ModuleType("config")
    module.k = 1.0

    def f(x):
        return settings.apply(x) * number * array * table["k"][0] * space.k * module.k

    def rebind():
        nonlocal number
        number = 2.0

    fast = warmed(f, x)
    for change in (
        rebind,
        lambda: array.fill(3),
        lambda: table["k"].insert(0, 5.0),
        lambda: setattr(space, "k", 7.0),
        lambda: setattr(Settings, "gain", 11.0),
        lambda: setattr(settings, "gain", 13.0),
        lambda: setattr(module, "k", 17.0),
    ):
        change()
        assert_same([fast(x), fast(x)], [f(x), f(x)])
    assert fast.cache_info() == (8, 8)


@pytest.mark.parametrize(
    ("setup", "factor", "change"),
    [
        ("c = types.SimpleNamespace(k=2)", "sum(vars(c).values())", "c.k = 3"),
        ("c = types.SimpleNamespace()", "getattr(c, 'k', 2)", "c.k = 3"),
        ("B = type('B', (), {'k': 2}); A = type('A', (B,), {})", "A.k", "A.k = 3"),
        ("k = 2; a = type('A', (), {'__neg__': lambda self: k})()", "-a", "k = 3"),
        ("h = lambda k=2: k", "h()", "h.__defaults__ = (3,)"),
        ("d = {'k': 2}; view = d.values()", "sum(view)", "d['k'] = 3"),
        ("a = np.ma.array([2, 1], mask=[0, 1])", "a.sum()", "a.mask[1] = False"),
        ("a = bytearray([2])", "a[0]", "a[0] = 3"),
        ("", "abs(-2)", "abs = lambda x: 3"),
        ("t = mg.Tensor(2.0); held = t.data", "t.data", "held[...] = 3"),
    ],
)
def test_a_change_that_is_hard_to_see_takes_effect(setup, factor, change):
    names = {"types": types, "np": np, "mg": mg, "__name__": "script"}
    exec(f"{setup}\ndef f(x): return x * {factor}", names)
    fast = warmed(names["f"], x)
    exec(change, names)
    assert_same([fast(x), fast(x)], [x * 3, x * 3])


def test_a_refused_trace_loses_no_write_to_data():
    w = mg.Tensor([5.0], requires_grad=True)
    with pytest.warns(NotCompiledWarning):
        mg.jit(lambda: np.clip(w.data, 0, 2, out=w.data) * math.exp(w.data[0]))()
    assert w.item() == 2


def test_other_shapes_dtypes_layouts_and_python_arguments_take_effect():
    def f(x, n=1, *, how="sum"):
        return getattr(x * n, how)(0)

    fast = mg.jit(f)
    square = rng.normal(size=(70, 70))
    calls = [
        (X,),
        (X[:2],),
        (X.astype(np.float32),),
        (square,),
        (square.T,),
        (X, 2),
        (X, 2.5),
        (X > 0, True),
    ]
    for args in calls * 2:
        assert_same(fast(*args), f(*args))
    assert_same(fast(X, how="max"), f(X, how="max"))


def test_python_floats_are_inputs_unless_that_would_widen_float32():
    assert_compiles(mg.grad(lambda a: a**3), [1.0], [2.0], [-3.5])
    fast = mg.jit(lambda x, a: x * a)
    for a in (0.1, 0.1, 0.2, 0.2):
        assert_same(fast(x.astype(np.float32), a), x.astype(np.float32) * a)


def test_results_have_the_types_of_the_uncompiled_ones_and_their_own_memory():
    def f(tree):
        y = tree["a"] * tree["b"][0]
        return {
            "same": tree["a"],
            "twice": (y, y),
            "sum": y.sum(),
            "item": y.sum().item(),
            "tensor": mg.Tensor(y),
            "n": 3,
            "none": None,
        }

    for size in (3, 5000):
        first, second = ({"a": rng.normal(size=size), "b": [2.0]} for _ in range(2))
        fast = warmed(f, first)
        kept = fast(first)
        fast(second)["same"][:] = 0
        assert_same(kept, f(first))
        assert second["a"].all()


def test_a_python_branch_is_followed():
    def f(x):
        return np.sqrt(x) if x.sum() > 0 else x[x < -1] * int(x[0])

    fast = mg.jit(f)
    for y in (x, -x, x + 1, -x - 2, -x, x):
        assert_same(fast(y), f(y))
    assert fast.cache_info().hits == 3


def test_errors_are_those_of_the_uncompiled_function():
    fast = warmed(lambda x, i: x[i] * 2, x, np.array([0, -1]))
    assert_same(fast(x, np.array([2, 1])), np.array([4.0, 2.0]))
    with pytest.raises(IndexError):
        fast(x, np.array([0, 3]))
    with pytest.raises(np.linalg.LinAlgError):
        warmed(np.linalg.inv, np.eye(2))(np.zeros((2, 2)))


def in_place(x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (lambda x: math.exp(x[1]), "np.exp"),
        (lambda x: np.array([x[0], x[1]]), "np.stack"),
        (in_place, "in place"),
        (lambda x: x.view(np.int64), "no attribute 'view'"),
        (lambda x: f"{x[0]}", "as text"),
        (lambda x: x.astype(np.float16), "float16"),
        (lambda x: x * (time.time() > 0), "time"),
        (lambda x: np.abs(x) if isinstance(x, np.ndarray) else x, "ndarray"),
    ],
)
def test_what_cannot_be_compiled_runs_as_it_is_with_the_reason(f, reason):
    fast = mg.jit(f)
    for y in (x, x + 1):
        with pytest.warns(NotCompiledWarning, match=reason):
            assert_same(fast(y.copy()), f(y.copy()))


def test_random_numbers_and_side_effects_are_never_frozen():
    generator, log = np.random.default_rng(1), []
    for f in (
        lambda x: x + generator.normal(),
        lambda x: x + np.random.rand(),
        lambda x: x + np.random.default_rng().normal(),
        lambda x: x + (log.append(1) or len(log)),
    ):
        fast = mg.jit(f)
        with pytest.warns(NotCompiledWarning):
            assert len({fast(x)[0] for _ in range(5)}) == 5
    assert len(log) == 5


def trainer(optimizer=None, clear=True, **options):
    net = mg.MLP([3, 5, 2], seed=0, **options)
    optimizer = (optimizer or mg.Adam)(net.parameters(), lr=0.05)

    def step(x, t):
        if clear:
            optimizer.zero_grad()
        loss = mg.mse(net(x), t)
        loss.backward()
        optimizer.step()
        return loss

    return net, optimizer, step


@pytest.mark.parametrize("clear", [True, False])
@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "RMSprop", "Rprop"])
def test_a_whole_training_step_follows_every_change_of_state(optimizer, clear):
    def run(wrap):
        net, descent, step = trainer(getattr(mg, optimizer), clear, dropout=0.3)
        step, start, seen = wrap(step), copy.deepcopy(net.state_dict()), []
        held = net.layers[1].bias

        def write_into_data():
            held.data[0] = 4

        for change in (
            lambda: None,
            lambda: setattr(descent, "lr", 0.01),
            lambda: net.load_state_dict(start),
            lambda: setattr(net.layers[0].weight, "data", np.ones((5, 3))),
            write_into_data,
            net.eval,
            net.train,
        ):
            change()
            seen += [step(X, T), step(X, T), step(X[:2], T[:2])]
            seen += [[p.data.copy(), p.grad.copy()] for p in net.parameters()]
        return seen, step

    (found, step), (expected, _) = run(mg.jit), run(lambda f: f)
    assert_same(found, expected, digits=8)
    assert step.cache_info().hits >= 14


def test_a_hand_written_update_compiles():
    def run(wrap):
        w, b = mg.Tensor(np.ones((3, 2)), True), mg.Tensor(np.zeros(2), True)

        @wrap
        def step(x, t):
            loss = ((x @ w + b - t) ** 2).mean()
            loss.backward()
            w.data -= 0.1 * w.grad
            with mg.no_grad():
                b[:] -= 0.1 * b.grad
            w.grad = b.grad = None
            return loss.item()

        return ([step(X, T) for _ in range(4)], w, b, w.grad), step

    (found, step), (expected, _) = run(mg.jit), run(lambda f: f)
    assert_same(found, expected)
    assert step.cache_info() == (3, 1)


def test_gradients_flow_through_a_compiled_function():
    net = mg.MLP([3, 5, 2], seed=0)
    fast = warmed(net, X)
    assert_same(
        mg.gradients(fast(X).sum(), net.parameters()), mg.gradients(net(X).sum(), net.parameters())
    )
    assert_same(mg.grad(mg.jit(np.tanh))(0.0), np.float64(1))
    stale = fast(X).sum()
    net.layers[0].weight.data += 1
    with pytest.raises(RuntimeError, match="has changed since"):
        stale.backward()


def test_the_cache_is_bounded_and_code_is_shared():
    program._compiled.cache_clear()
    for scale in (np.arange(3.0), np.arange(3.0) + 1):
        assert_compiles(lambda x, scale=scale: x * scale, [x])
    assert program._compiled.cache_info()[:3] == (1, 1, 64)


def product(a):
    return np.tanh(a @ a.T).sum(0)


def test_threads_and_forked_children_get_the_same_bits(monkeypatch):
    a = rng.normal(size=(300, 400))
    results = []
    for limit in (1, 3):
        monkeypatch.setattr(machine, "thread_limit", lambda limit=limit: limit)
        fast = warmed(product, a)
        results.append(fast(a))
    assert_same(results[0], product(a))
    with ThreadPoolExecutor(3) as pool:
        results += pool.map(fast, [a] * 6)
    if hasattr(os, "fork"):
        context = multiprocessing.get_context("fork")
        queue = context.SimpleQueue()
        child = context.Process(target=lambda: queue.put(fast(a)))
        child.start()
        child.join(60)
        assert child.exitcode == 0
        results.append(queue.get())
    assert all(np.array_equal(result, results[0]) for result in results)


def test_the_thread_limit_is_the_users(monkeypatch):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    with threadpoolctl.threadpool_limits(1):
        assert machine.thread_limit() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert machine.thread_limit() == 1
