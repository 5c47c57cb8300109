import os
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from minigrad.compiler import machine


def blas_limits():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_the_users_blas_limit_comes_back_after_an_interrupt():
    with threadpool_limits(2):
        before = blas_limits()
        with pytest.raises(KeyboardInterrupt), machine.blas_at_rest(10**6):
            raise KeyboardInterrupt
        assert blas_limits() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_holds_blas_back_gets_the_users_limit():
    resting = threading.Event()

    def rest():
        with machine.blas_at_rest(10**6):
            resting.set()
            threading.Event().wait(0.2)

    with threadpool_limits(2):
        before, thread = blas_limits(), threading.Thread(target=rest)
        thread.start()
        resting.wait()
        if not (child := os.fork()):
            os._exit(blas_limits() != before or not machine._limiting.acquire(blocking=False))
        thread.join()
    assert os.waitpid(child, 0)[1] == 0
