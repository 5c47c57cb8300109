"""`jit` spends no more on a function than it gains, and stops following a long call safely."""

import sys
import time
import types
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import NotCompiledWarning
from tests.compiler.compare import assert_same

x, SETTINGS, rng = np.arange(3.0), types.SimpleNamespace(gain=2.0), np.random.default_rng(0)


def never_observed():
    """Fail if `jit` watches a function run, as it has to before it compiles a user's code."""
    return mock.patch.object(sys, "settrace", side_effect=AssertionError("it was observed"))


def newton(a):
    root = a
    while abs(root * root - a) > 1e-12 * a:
        root = (root + a / root) / 2
    return root


def test_a_loop_of_varying_length_is_compiled_once_and_then_given_up():
    fast, numbers = mg.jit(newton), np.geomspace(1e3, 1e12, 100)
    fast(numbers[0])
    with never_observed(), pytest.warns(NotCompiledWarning, match="keeps changing"):
        assert_same(list(map(fast, numbers)), list(map(newton, numbers)))


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
@pytest.mark.parametrize("f", [lambda x: x * (time.time() > 0), lambda x: x.view(np.int64)])
def test_a_refused_function_is_not_looked_at_again_soon(f):
    fast = mg.jit(f)
    fast(x)
    with never_observed():
        for _ in range(100):
            assert_same(fast(x), f(x))


def test_a_refusal_ends_when_its_cause_does():
    settings = types.SimpleNamespace(timed=True)
    fast = mg.jit(lambda x: x * (time.time() > 0) if settings.timed else x)
    with pytest.warns(NotCompiledWarning):
        fast(x)
    settings.timed = False
    fast(x), fast(x)
    assert fast.cache_info().hits == 1


def after_a_long_loop(then):
    def f(x):
        for _ in range(400):
            x = x + 0.001
        return then(x)

    return f


def test_what_is_read_after_a_long_loop_is_guarded(monkeypatch):
    fast = mg.jit(f := after_a_long_loop(lambda x: x * SETTINGS.gain))
    fast(x), fast(x)
    assert fast._latest.entries[0].guards.is_complete
    monkeypatch.setattr(SETTINGS, "gain", 3.0)
    assert_same(fast(x), f(x))


@pytest.mark.parametrize(
    "then",
    [
        lambda x: x + rng.normal(),
        lambda x: x + np.random.rand(),
        lambda x: x + time.time(),
        lambda x: x if isinstance(x, np.ndarray) else x + 0,
        lambda x: x + 0 * mg.MLP([1, 1]).layers[0].bias.data,
    ],
)
def test_what_is_impure_after_a_long_loop_is_refused(then):
    with pytest.warns(NotCompiledWarning):
        mg.jit(after_a_long_loop(then))(x)


def test_what_is_impure_but_not_run_after_a_long_loop_does_not_count():
    fast = mg.jit(after_a_long_loop(lambda x: x if SETTINGS.gain else time.time()))
    fast(x), fast(x)
    assert fast.cache_info().hits == 1
