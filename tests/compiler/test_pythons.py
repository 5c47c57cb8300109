"""The observer on each Python: its instructions, debuggers, and signals that interrupt it."""

import dataclasses
import dis
import signal
import sys
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import NotCompiledWarning
from minigrad.compiler.frontend import instructions
from tests.compiler.compare import assert_compiles, assert_same

x = np.arange(1.0, 4)


@pytest.mark.skipif(sys.version_info[:2] > instructions.NEWEST, reason="this Python is too new")
def test_each_instruction_of_this_python_is_in_the_table():
    real = {name for name, code in dis.opmap.items() if code < 256}  # The rest never run.
    assert {
        name for name in real - instructions.ACTIONS.keys() if "INSTRUMENTED" not in name
    } == set()


def test_an_unknown_instruction_leaves_a_function_uncompiled(monkeypatch):
    monkeypatch.delitem(instructions.ACTIONS, "UNARY_NEGATIVE")
    with pytest.warns(NotCompiledWarning, match="UNARY_NEGATIVE"):
        assert_same(mg.jit(lambda a: -a)(x), -x)


def test_a_newer_python_leaves_the_users_code_uncompiled(monkeypatch):
    monkeypatch.setattr(instructions, "NEWEST", (3, sys.version_info[1] - 1))
    with pytest.warns(NotCompiledWarning, match="upgrade minigrad"):
        assert_same(mg.jit(lambda a: a + 1)(x), x + 1)
    X, T = mg.datasets.xor()
    assert not mg.fit(mg.MLP([2, 3, 1], lambda a: np.sin(a), seed=0), X, T, epochs=2000).compiled
    assert mg.fit(mg.MLP([2, 3, 1], seed=0), X, T, epochs=2000).compiled


@dataclasses.dataclass(frozen=True)
class Settings:
    scale: float


def imports(a):
    import math
    from os import sep

    return a * math.pi * len(sep)


def replaces(a):
    return a * dataclasses.replace(Settings(1.0), scale=2.0).scale


def defines_a_class(a):
    class Local:
        scale = x[0]

    return a * Local.scale


def with_scipy(a):
    from scipy import interpolate, linalg, special

    factor = linalg.cho_factor(np.eye(3) + 1)
    constant = special.logsumexp(x) + special.softmax(x) + linalg.cho_solve(factor, x)
    return a * constant * interpolate.CubicSpline(x, x**2)(1.5)


@pytest.mark.parametrize("f", [imports, replaces, defines_a_class, with_scipy])
def test_everyday_python_compiles(f):
    f(x)  # A first use may fill a cache.
    assert_compiles(f, [x], [x + 1])


def test_only_the_item_that_is_read_is_guarded():
    state, row = {"scale": 2.0, "log": []}, SimpleNamespace(items=[3.0, []])
    f = mg.jit(lambda a: a * state["scale"] * row.items[0])
    for _ in range(5):
        state["log"].append(f(x))
        row.items[-1].append(0)
    assert f.cache_info().hits == 4


class Net(mg.Module):
    def __init__(self, noise):
        self.layer, self.noise = mg.Linear(2, 1, seed=0), noise

    def forward(self, x):
        return self.layer(x) + self.noise()


@pytest.mark.parametrize("is_pure", [True, False])
def test_fit_works_under_a_debugger_that_wraps_settrace(is_pure, monkeypatch):
    monkeypatch.setattr(sys, "settrace", lambda function, original=sys.settrace: original(function))
    net = Net(float if is_pure else np.random.default_rng(0).random)
    assert mg.fit(net, np.eye(2), [1.0, 2.0], epochs=3000).compiled == is_pure


class Alarm(Exception):
    pass


@pytest.fixture
def alarm():
    """Give a function that makes a signal raise `Alarm` after some seconds."""
    if not hasattr(signal, "setitimer"):
        pytest.skip("this system has no timer signal")

    def ring(*_):
        raise Alarm

    before = signal.signal(signal.SIGALRM, ring)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("delay", [0.001, 0.003, 0.006, 0.01, 0.015, 0.02, 0.03])
def test_a_signal_during_tracing_reaches_the_caller_and_the_function_still_compiles(delay, alarm):
    def f(a):
        for i in range(1500):
            a = np.sin(a) if isinstance(i, int) else a
        return a

    mg.jit(lambda a: a + 1)(x)  # So that no import is interrupted.
    fast = mg.jit(f)
    with warnings.catch_warnings():
        warnings.simplefilter("error", NotCompiledWarning)
        with pytest.raises(Alarm):
            alarm(delay)
            fast(x)
            time.sleep(1)  # If the call was quicker than that.
        assert_same([fast(x), fast(x)], [f(x)] * 2)
    assert fast.cache_info().hits


def test_a_signal_during_native_code_is_not_lost_in_a_call_back_to_numpy(alarm):
    def f(a):
        for _ in range(8):
            a = np.tanh(a @ a)
        return np.sort(a[0])

    fast, a = mg.jit(f), np.eye(300)
    fast(a)
    with pytest.raises(Alarm):
        alarm(0.001)
        for _ in range(200):
            fast(a)
    assert_same(fast(a), f(a))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in Python 3.15")
def test_a_lazy_import_is_seen_through():
    names = {"__name__": "script"}
    exec("lazy from math import pi\nlazy from secrets import randbits", names)
    assert_compiles(eval("lambda a: a * pi", names), [x], [x + 1])
    assert len(set(mg.vmap(eval("lambda a: a * randbits(40)", names))(np.ones(3)))) == 3
