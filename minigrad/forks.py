"""Making `os.fork` wait while another thread imports, compiles or limits BLAS's threads.

A child gets a copy of each lock but none of the other threads, so it would wait for ever.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import time
from collections.abc import Iterator

_gate = _thread.RLock()  # A fork holds it, so that no further thread becomes busy.
_busy: list[int] = []  # The threads that are inside `no_fork`.


@contextlib.contextmanager
def no_fork() -> Iterator[None]:
    """Hold other threads' forks back during a block. Several threads may be in such blocks."""
    thread = _thread.get_ident()
    with contextlib.nullcontext() if thread in _busy else _gate:
        _busy.append(thread)
    try:
        yield
    finally:
        _busy.remove(thread)


def _wait_until_idle() -> None:
    _gate.acquire()
    while set(_busy) - {_thread.get_ident()}:
        time.sleep(0.005)
        if set(_busy) - {_thread.get_ident()}:  # It may be waiting for a thread at the gate.
            _gate.release()
            time.sleep(0.001)
            _gate.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_until_idle, after_in_parent=_gate.release, after_in_child=_gate.release
    )
