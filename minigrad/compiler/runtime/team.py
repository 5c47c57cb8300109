"""The threads that help with a call. They stay for a moment after it, in case another follows.

So a loop of calls starts them once, and a program at rest has none. A forked child starts its own.
"""

from __future__ import annotations

import _thread
import ctypes
import functools
import os

import numpy as np

from minigrad.compiler.target import machine

# A helper's box holds its state, then the function, the arena and the number of threads.
_GONE, _IDLE, _BUSY = 0, 1, 2
_BOX = 128  # Bytes, so that no two share a cache line.
_PATIENCE = 1000  # A helper leaves after giving way so often, which takes under a millisecond.
_SOURCE = f"""
define i64 @post(ptr %box, ptr %function, ptr %arena, i64 %threads) {{
  %job = getelementptr i64, ptr %box, i64 1
  %a = insertvalue {{ptr, ptr, i64}} poison, ptr %function, 0
  %b = insertvalue {{ptr, ptr, i64}} %a, ptr %arena, 1
  %c = insertvalue {{ptr, ptr, i64}} %b, i64 %threads, 2
  store {{ptr, ptr, i64}} %c, ptr %job
  %before = atomicrmw xchg ptr %box, i64 {_BUSY} acq_rel
  ret i64 %before
}}
define void @serve(ptr %box, i64 %thread, i64) {{
start:
  br label %look
look:
  %waits = phi i64 [0, %start], [0, %work], [%more, %wait], [0, %leave]
  %state = load atomic i64, ptr %box acquire, align 8
  %asked = icmp eq i64 %state, {_BUSY}
  br i1 %asked, label %work, label %wait
work:
  %place = getelementptr i64, ptr %box, i64 1
  %job = load {{ptr, ptr, i64}}, ptr %place
  %function = extractvalue {{ptr, ptr, i64}} %job, 0
  %arena = extractvalue {{ptr, ptr, i64}} %job, 1
  %threads = extractvalue {{ptr, ptr, i64}} %job, 2
  call void %function(ptr %arena, i64 %thread, i64 %threads)
  store atomic i64 {_IDLE}, ptr %box release, align 8
  br label %look
wait:
  call i32 @{machine.GIVE_WAY}()
  %more = add i64 %waits, 1
  %tired = icmp ugt i64 %more, {_PATIENCE}
  br i1 %tired, label %leave, label %look
leave:
  %swap = cmpxchg ptr %box, i64 {_IDLE}, i64 {_GONE} acq_rel acquire
  %left = extractvalue {{i64, i1}} %swap, 1
  br i1 %left, label %done, label %look
done:
  ret void
}}
define void @finish(ptr %box, i64, i64) {{
start:
  br label %look
look:
  %state = load atomic i64, ptr %box acquire, align 8
  %busy = icmp eq i64 %state, {_BUSY}
  br i1 %busy, label %wait, label %done
wait:
  call i32 @{machine.GIVE_WAY}()
  br label %look
done:
  ret void
}}
declare i32 @{machine.GIVE_WAY}()"""
_Post = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, ctypes.c_int64)


@functools.cache
def _code() -> machine.Code:
    return machine.Code(_SOURCE, machine.host())


class _Team:
    """Helpers for one call at a time. Each holds on to the team, and so to what that has `held`."""

    def __init__(self, size: int) -> None:
        self.size, self.code, self._memory = size, _code(), np.zeros(size * _BOX, np.uint8)
        self.held: object = None
        self._first = self._memory.ctypes.data
        self._post = self.code.function("post", _Post)
        self._finish, self._serve = map(self.code.function, ("finish", "serve"))

    def run(self, function: machine.NativeFunction, arena: int, threads: int) -> None:
        boxes = range(self._first + _BOX, self._first + threads * _BOX, _BOX)
        for number, box in enumerate(boxes, 1):
            if self._post(box, function, arena, threads) == _GONE:
                # `threading.Thread.start` would wait for it, and the two would often share a core.
                _thread.start_new_thread(self._help, (box, number))
        function(arena, 0, threads)
        for box in boxes:
            self._finish(box, 0, 0)

    def _help(self, box: int, number: int) -> None:
        self._serve(box, number, 0)


_free: list[_Team] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free.clear)


def run_together(
    function: machine.NativeFunction, arena: int, threads: int, held: object = None
) -> None:
    """Call `function(arena, number, threads)` for each number at once, 0 on this thread.

    Should that be interrupted, `held` lives for as long as a helper does.
    """
    try:
        team = _free.pop()
    except IndexError:
        team = _Team(threads)
    team = team if team.size >= threads else _Team(threads)
    team.held = held
    team.run(function, arena, threads)
    team.held = None
    _free.append(team)
