"""Writing the LLVM IR of a region: the calls of its kernels, and the loops around them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from minigrad.compiler.ir.kernels import Buffer, Kernel, Passes, leaves
from minigrad.compiler.passes.layout import CACHE_LINE
from minigrad.compiler.target.llvm import INDEX, Builder, Reg

if TYPE_CHECKING:
    from minigrad.compiler.codegen.program import Executable

CALLBACK = CACHE_LINE  # Where an arena holds the function that calls NumPy.
_MAX_INLINED = 3_000  # The most lines of small kernels that are inlined into a region.
_MAX_INLINED_IN_A_LOOP = 20_000  # In the body of a loop, inlining pays more.


class EntryWriter:
    """Writes the body of a function of (%arena, %thread, %threads)."""

    def __init__(self, program: Executable, kernels: Sequence[Kernel]) -> None:
        self.program, self.writers, self.code = program, program.writers, Builder()
        self._thread = Reg(self.code, "%thread", INDEX)
        self._panel = self.code.offset(
            "%arena", program.panels + self._thread * program.panel_bytes
        )
        self._counters: dict[Kernel, Reg | int] = {}
        # On the stack, LLVM turns a buffer into registers. But other threads cannot reach it there.
        every = [kernel for kernel, _ in leaves(kernels)]
        shared = {b.memory for k in every if k in program.schedule.splits for b in k.buffers()}
        self._stack = {
            memory: self.code.scratch(memory.nbytes())
            for memory in dict.fromkeys(b.memory for k in every for b in k.buffers())
            if memory.private and memory not in shared
        }
        self._write(kernels, program.threads > 1, _MAX_INLINED)
        program.wait_for_all(self.code)

    def _address(self, buffer: Buffer) -> str:
        memory = buffer.memory
        if memory.row is None:
            return self._stack.get(memory) or self.program.address(self.code, memory)
        loop, rows, step, start = memory.row
        row = self._counters[loop] * step + int(start)
        if rows.shape[0] == 2:
            row %= rows.shape[0]
        return self.code.offset(self._address(rows), row * memory.nbytes())

    def _write(self, kernels: Sequence[Kernel], all_threads: bool, most_inlined: int) -> None:
        # Small kernels inlined side by side pass their values in registers.
        small = [self.writers[k] for k in kernels if k in self.writers and self.writers[k].straight]
        inline = sum(len(writer.code.lines) for writer in small) < most_inlined
        schedule = self.program.schedule
        phases = accumulate(kernel in schedule.waits for kernel in kernels)
        keys = dict(zip(kernels, zip(phases, map(schedule.is_shared, kernels))))
        for (_, shared), (first, *others) in groupby(kernels, keys.__getitem__):
            if first in schedule.waits:
                self.program.wait_for_all(self.code)
            alone = all_threads and not shared
            with self.code.when(self._thread.equals(0)) if alone else contextlib.nullcontext():
                for kernel in (first, *others):
                    if kernel.passes:
                        self._loop(kernel, kernel.passes, shared)
                    elif kernel.host:
                        self._call_host(kernel.host[0].number, kernel.host[1])
                    else:
                        self._call(kernel, inline)

    def _loop(self, kernel: Kernel, passes: Passes, all_threads: bool) -> None:
        for i in self.code.loop(0, passes.length):
            self._counters[kernel] = passes.length - 1 - i if passes.reverse else i
            self._write(passes.kernels, all_threads, _MAX_INLINED_IN_A_LOOP)

    def _call_host(self, number: int, buffers: Sequence[Buffer]) -> None:
        """Call Python with one array: the op's number, and then the address of each buffer."""
        code, words = self.code, self.code.scratch(8 + 8 * len(buffers))
        code.store(words, code.constant(number, INDEX))
        for i, buffer in enumerate(buffers, 1):
            code.lines.append(f"store ptr {self._address(buffer)}, ptr {code.offset(words, i, 8)}")
        callback = code.emit(f"load ptr, ptr {code.offset('%arena', CALLBACK)}")
        code.lines.append(f"call void {callback}(ptr {words})")

    def _call(self, kernel: Kernel, inline: bool) -> None:
        code, writer, definitions = self.code, self.writers[kernel], self.program.definitions
        pointers = "".join(f"ptr noalias %p{i}, " for i in range(len(writer.memories)))
        head = f"@kernel({pointers}ptr noalias %panel, i64 %thread, i64 %threads)"
        inlining = "alwaysinline" if inline and writer.straight else "noinline"
        text = f"define internal void {head} {inlining} #0 {writer.code.text()}"
        name = definitions.setdefault(text, f"@kernel{len(definitions)}")
        given = "".join(
            f"ptr {code.offset(self._address(memory), start)}, "
            for memory, start in writer.memories.items()
        )
        code.lines.append(f"call void {name}({given}ptr {self._panel}, i64 %thread, i64 %threads)")
