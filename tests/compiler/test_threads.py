"""Threads share the work without races, and without changing a bit of the result."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import minigrad as mg
from minigrad.compiler.codegen import program
from minigrad.compiler.passes import threads as scheduling
from minigrad.compiler.runtime import instance, team
from minigrad.compiler.target import machine
from tests.compiler.compare import assert_same

rng = np.random.default_rng(0)


class Turns:
    """Runs one thread at a time, each up to its next barrier.

    Where a barrier is missing, a read then comes too early or too late in one of the two orders.
    """

    def __init__(self, patch, threads):
        self.backward, self.calls, self.barriers = False, 0, 0
        self._local, self._callback = threading.local(), ctypes.CFUNCTYPE(None)(self._wait)
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        barrier = f"define void @barrier(ptr, i64) {{\n%f = inttoptr i64 {address} to ptr"
        patch.setattr(program, "_barrier", lambda _: barrier + "\ncall void %f()\nret void\n}")
        patch.setattr(program, "_compiled", program.Executable)
        patch.setattr(program, "_CYCLES_PER_THREAD", 1)
        patch.setattr(instance, "run_together", self._run)
        patch.setattr(instance.Pacer, "plan", lambda _: (10**6, True))
        patch.setattr(machine, "thread_limit", lambda: threads)
        for module in (instance, program):
            patch.setattr(module, "CYCLES_PER_TEAM", 0)
        for name in ("_SMALLEST", "_BARRIER"):
            patch.setattr(scheduling, name, 20)

    def _wait(self):
        if not hasattr(self._local, "place"):  # A call on one thread.
            return
        self.barriers += self._local.place == 0
        self._turns[(self._local.place + 1) % len(self._turns)].release()
        self._turns[self._local.place].acquire()

    def _run(self, function, arena, threads, held):
        def work(place):
            self._local.place = place
            self._turns[place].acquire()
            function(arena, threads - 1 - place if self.backward else place, threads)
            self._turns[(place + 1) % threads].release()

        self.calls += 1
        self._turns = [threading.Semaphore(place == 0) for place in range(threads)]
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))


def assert_no_race(run, threads):
    """`run(seed)` has to give the same bits on one thread as on several, in either order."""
    with pytest.MonkeyPatch.context() as patch:
        turns, found = Turns(patch, threads), []
        run(0)
        for turns.backward in (False, True):
            found.append(run(1 + turns.backward))
        assert turns.calls
        patch.setattr(machine, "thread_limit", lambda: 1)
        np.testing.assert_equal(found, [run(1), run(2)])


def calling(f, *shapes):
    fast = mg.jit(mg.value_and_grad(f, range(len(shapes))))

    def run(seed):
        rng = np.random.default_rng(seed)
        args = [rng.normal(size=shape) / 4 for shape in shapes]
        assert_same(result := fast(*args), mg.value_and_grad(f, range(len(shapes)))(*args), 8)
        return result

    return run


STEPS = [
    lambda x, w: np.tanh(x @ w),
    lambda x, w: x - x.mean(0),
    lambda x, w: mg.softmax(x) * x,
    lambda x, w: x[::-1] + x,
    lambda x, w: np.roll(x, 1, 0) * np.roll(x, 3, 1),
    lambda x, w: x @ (x.T @ x) / len(x),
    lambda x, w: np.sin(x.reshape(-1, len(x))).T,
    lambda x, w: np.exp(x.reshape(-1)).reshape(x.shape),
    lambda x, w: x[np.arange(len(x)) ** 2 % len(x)] * 2,
    lambda x, w: np.concatenate([x[:, 5:] ** 2, x[:, :5]], 1),
    lambda x, w: np.arctan(x.astype(np.float64)) + np.cumsum(x, 0) / 50,
    lambda x, w: mg.scan(lambda h, _: (np.tanh(h @ w + x), None), x, length=5)[0],
    lambda x, w: mg.scan(lambda h, c: (np.sin(h[::-1] + c), h), x, w[:4])[1].mean(0),
]


@settings(max_examples=25)
@given(
    steps=st.lists(st.sampled_from(STEPS), min_size=2, max_size=4),
    rows=st.sampled_from([64, 75, 128, 300]),
    columns=st.sampled_from([32, 49, 64]),
    threads=st.integers(2, 5),
)
def test_random_programs_have_no_race(processor, steps, rows, columns, threads):
    def f(x, w):
        for step in steps:
            x = step(x, w)
        return np.sum(np.sin(x @ w))

    assert_no_race(calling(f, (rows, columns), (columns, columns)), threads)


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("sizes", [(64, 64, 10), (130, 50, 70, 3)])
def test_training_has_no_race(processor, sizes, shuffle, threads):
    X, T = rng.normal(size=(150, sizes[0])), rng.normal(size=(150, sizes[-1]))

    def run(seed):
        net = mg.MLP(sizes, seed=seed)
        mg.fit(
            net, X, T, optimizer="adam", epochs=1, batch_size=64, shuffle=shuffle, seed=0, jit=True
        )
        return net.state_dict()

    assert_no_race(run, threads)


def test_taking_turns_shows_a_missing_barrier(monkeypatch):
    monkeypatch.setattr(scheduling._Phase, "races", lambda *_: False)
    with pytest.raises(AssertionError, match="Not equal"):
        assert_no_race(calling(lambda x: np.sum(np.exp(x) * np.exp(x)[::-1]), (300, 64)), 2)


def test_threads_that_keep_to_their_rows_do_not_wait_in_a_loop(monkeypatch):
    turns = Turns(monkeypatch, 2)
    w, x = rng.normal(size=(16, 16)), rng.normal(size=(512, 16))
    fast = mg.jit(lambda x: mg.scan(lambda h, _: (np.tanh(h @ w), None), x, length=100)[0])
    fast(x), fast(x)
    assert 0 < turns.barriers < 10 * turns.calls


@pytest.fixture
def shared(monkeypatch):
    """A function that runs on three real threads, with an argument and its result."""
    monkeypatch.setattr(machine, "thread_limit", lambda: 3)
    monkeypatch.setattr(instance.Pacer, "plan", lambda _: (10**6, True))
    fast, x = mg.jit(lambda x: np.tanh(x @ x).sum(0)), rng.normal(size=(200, 200))
    fast(x)
    return fast, x, fast(x)


def helpers():
    return sum(each._memory.view(np.int64)[:: team._BOX // 8].sum() for each in team._free)


def test_helpers_leave_soon_after_a_call_and_come_back_for_the_next(shared):
    fast, x, expected = shared
    for pause in np.linspace(0, 0.002, 60):
        time.sleep(pause)
        assert np.array_equal(fast(x), expected)
    deadline = time.monotonic() + 30
    while helpers() and time.monotonic() < deadline:
        time.sleep(0.001)
    assert team._free and not helpers()


def test_several_callers_each_get_a_team(shared):
    fast, x, expected = shared
    with ThreadPoolExecutor(3) as pool:
        assert all(np.array_equal(found, expected) for found in pool.map(fast, [x] * 30))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_right_after_a_call_starts_helpers_of_its_own(shared):
    fast, x, expected = shared
    fast(x)
    if not (child := os.fork()):
        os._exit(not np.array_equal(fast(x), expected))
    assert os.waitpid(child, 0)[1] == 0


def test_a_helper_that_cannot_start_is_an_error_and_no_deadlock(shared, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    fast, x, expected = shared
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
        patch.setattr(team, "_free", [])
        patch.setattr(team._thread, "start_new_thread", refuse)
        fast(x)
    assert np.array_equal(fast(x), expected)


def test_a_factorization_does_not_depend_on_the_threads_of_blas():
    a = rng.normal(size=(300, 300))
    fast = mg.jit(mg.grad(lambda a: np.linalg.slogdet(np.linalg.cholesky(a @ a.T))[1]))
    fast(a)
    with threadpool_limits(1):
        alone = fast(a)
    assert np.array_equal(fast(a), alone)


def test_an_op_in_numpy_that_factorizes_nothing_leaves_the_threads_of_blas_alone(monkeypatch):
    monkeypatch.setattr(machine, "thread_limit", lambda: 2)
    fast, x = mg.jit(lambda x: np.sort(np.tanh(x @ x), 0)), rng.normal(size=(200, 200))
    fast(x)
    monkeypatch.setattr(machine, "one_blas_thread", lambda: pytest.fail("BLAS was limited"))
    assert_same(fast(x), np.sort(np.tanh(x @ x), 0), 8)
    assert fast.cache_info().hits == 1
