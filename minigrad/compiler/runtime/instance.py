"""The memory that a program runs in, and the calls into and back out of its machine code."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Function
from minigrad.compiler.codegen.entries import CALLBACK
from minigrad.compiler.codegen.program import BARRIER, CYCLES_PER_TEAM, GIVEN_UP, Executable
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend.tracing import Cell
from minigrad.compiler.ir.kernels import Buffer
from minigrad.compiler.passes.layout import CACHE_LINE
from minigrad.compiler.passes.lowering import Lowering
from minigrad.compiler.runtime.pacing import Pacer
from minigrad.compiler.runtime.team import run_together
from minigrad.compiler.target import machine as machines
from minigrad.interruptions import raise_if_interruption

_Callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64))
_SECONDS_PER_LOOK = 0.01  # The pacer hears of short calls only in groups that take this long.


class Instance:
    """A program with memory of its own, for one caller at a time.

    Attributes:
        arrays: Each slot inside the arena, as an array to fill or read.
    """

    def __init__(self, program: Executable, lowering: Lowering) -> None:
        self.program = program
        block = np.zeros(program.arena.size + CACHE_LINE, np.uint8)
        self.memory = block[-block.ctypes.data % CACHE_LINE :][: program.arena.size]
        self.address = self.memory.ctypes.data
        self._words = self.memory.view(np.uint64)
        self._outside: dict[Buffer, np.ndarray] = {}
        self.arrays = {
            x: _array(b, self.memory[b.place :]) for x, b in program.slots.items() if not b.external
        }
        for slot, constant in lowering.constants.items():
            self.fill(slot, constant)
        self._pacer = Pacer(program.seconds + 1e-7, program.threads > 1)
        self._calls, self._seconds = 0, 0.0  # Those that the pacer has not heard of yet.
        self._errors: list[BaseException] = []
        if program.hosts:
            next(hosts := _call_host(program, lowering.hosts, self._errors))
            self._callback = _Callback(hosts.send)
            self._words[CALLBACK // 8] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def fill(self, slot: int, array: Array) -> None:
        """Copy an array into a slot, or point an external slot at it."""
        if slot in self.arrays:
            self.arrays[slot][...] = array
        else:
            buffer = self.program.slots[slot]
            self._outside[buffer] = array = np.asarray(array, buffer.dtype, "C")
            if not array.flags.aligned:
                self._outside[buffer] = array = array.copy()
            self._words[buffer.place // 8] = array.ctypes.data

    def refill(self, slots: Mapping[Cell, int], loaded: dict[Cell, object]) -> None:
        """Fill each tensor's slot, unless `loaded` says that it holds that very value."""
        for cell, slot in slots.items():
            if (value := cell.contents()) is not loaded.get(cell):
                self.fill(slot, value)
                loaded[cell] = value

    def take(self, slot: int) -> np.ndarray:
        """Return a slot's contents as an array that no later run will write into."""
        return (
            self.arrays[slot].copy()
            if slot in self.arrays
            else self._outside.pop(self.program.slots[slot])
        )

    def release(self) -> None:
        """Let go of the arrays behind the external slots."""
        self._outside.clear()

    def run_paced(self, function: machines.NativeFunction) -> Exception | None:
        """Do `run` for a whole call, on all threads or on one, whichever has been faster."""
        if self.program.threads == 1:
            return self.run(function, 0)
        (planned, together), started = self._pacer.plan(), time.perf_counter()
        error = self.run(function, self.program.cycles[0] * together)
        self._calls, self._seconds = self._calls + 1, self._seconds + time.perf_counter() - started
        if self._calls >= planned or (self._seconds > _SECONDS_PER_LOOK and self._calls > 1):
            self._pacer.record(self._calls, together, self._seconds)
            self._calls, self._seconds = 0, 0.0
        return error

    def run(
        self, function: machines.NativeFunction, cycles: float, held: Any = None
    ) -> Exception | None:
        """Call one of the program's functions, which will take about `cycles`.

        If one of its calls to NumPy fails, return the error: the results are then void.
        """
        is_large = self.program.threads > 1 and cycles > CYCLES_PER_TEAM
        threads = min(self.program.threads, machines.thread_limit()) if is_large else 1
        with machines.one_blas_thread() if self.program.quiets_blas else contextlib.nullcontext():
            if threads > 1:
                self._run_together(function, threads, held)
            else:
                function(self.address, 0, 1)
        if not self._errors:
            return None
        errors, self._errors[:] = self._errors[:], []
        for error in errors:
            raise_if_interruption(error)
        return errors[0]  # type: ignore[return-value]

    def _run_together(self, function: machines.NativeFunction, threads: int, held: Any) -> None:
        self._words[BARRIER] = 0
        try:
            run_together(function, self.address, threads, (self, dict(self._outside), held))
        except BaseException:
            self._words[BARRIER] = GIVEN_UP  # No thread is left waiting for one that never came.
            raise


def _array(buffer: Buffer, memory: Any) -> np.ndarray:
    strides = [stride * buffer.dtype.itemsize for stride in buffer.strides()]
    return np.ndarray(buffer.shape, buffer.dtype, memory, 0, strides)


def _call_host(
    program: Executable, functions: Mapping[int, Function], errors: list[BaseException]
) -> Generator[None, Sequence[int], None]:
    """Run in NumPy each op that machine code asks for, and keep any exception in `errors`.

    An exception cannot pass through machine code, so none may escape. A signal such as Ctrl-C is
    raised as soon as Python runs again. In a function that would be before its `try` begins.
    This is a generator because a generator resumes inside its `try`.
    """
    while True:
        try:
            words = yield
            if not errors:
                out, *inputs = [
                    _array(buffer, (ctypes.c_char * buffer.nbytes()).from_address(words[i]))
                    for i, buffer in enumerate(program.hosts[words[0]], 1)
                ]
                with np.errstate(all="ignore"):
                    result = functions[words[0]](*inputs)
                if (result.shape, result.dtype) != (out.shape, out.dtype):
                    raise Uncompilable("the shape of an op's result depends on the values")
                out[...] = result
                del out, inputs, result
        except GeneratorExit:
            return
        except BaseException as error:
            errors.append(error)
