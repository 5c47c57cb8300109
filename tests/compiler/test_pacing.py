"""The length of calls into machine code, and their use of threads."""

import pytest

from minigrad.compiler.runtime.pacing import Pacer


@pytest.mark.parametrize(("alone", "together"), [(1e-4, 6e-5), (1e-4, 5e-3), (0.01, 0.006)])
def test_calls_stay_short_and_mostly_take_the_faster_way(alone, together):
    pacer, steps, calls = Pacer(3 * alone, has_threads=True), 0, []
    for _ in range(200):
        count, shared = pacer.plan()
        calls.append(count * (together if shared else alone))
        pacer.record(count, shared, calls[-1])
        steps += count
    assert max(calls[1:]) < 0.2
    assert sum(calls) / steps < 1.15 * min(alone, together)


def test_threads_that_meet_other_work_are_given_up_at_once():
    pacer = Pacer(1e-3, has_threads=True)
    pacer.record(10, True, 0.006)
    assert pacer.plan()[1]
    pacer.record(10, True, 0.02)
    assert not pacer.plan()[1]
