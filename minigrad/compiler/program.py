"""From a graph of values to one module of machine code."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from minigrad.compiler import machine as machines
from minigrad.compiler.fusion import fuse
from minigrad.compiler.ir import INDEX, Function, Reg
from minigrad.compiler.kernels import KernelWriter
from minigrad.compiler.layout import CACHE_LINE, Arena, choose_orders
from minigrad.compiler.nests import Nest
from minigrad.compiler.schedule import Buffer, Kernel
from minigrad.compiler.tracing import Uncompilable
from minigrad.compiler.values import Graph, Value

Assignments = tuple[tuple[int, int], ...]  # Pairs of a slot and the value that it is to get.
PARAMETERS = "ptr noalias align 64 %arena, i64 %thread, i64 %threads"
ARGUMENTS = "ptr %arena, i64 %thread, i64 %threads"
BARRIER, CALLBACK = 0, CACHE_LINE  # The first two lines of an arena.
GIVEN_UP = 1 << 62  # A barrier whose count is this high lets every thread through.

_CYCLES_PER_SHARED_KERNEL = 8_000  # Less work than this is not worth a barrier,
_CYCLES_PER_THREAD = 40_000  # nor this, in a whole entry, another thread.
_MAX_LINES = 150_000  # About five seconds in LLVM.
_MAX_INLINED = 3_000  # Lines of kernels, in one entry.


class Recipe(NamedTuple):
    """All that a program's code depends on.

    Attributes:
        entries: Each becomes a function `entry0`, `entry1`, … that does all its assignments.
        external: The slots that lie outside the arena, in C order, and are given by address.
        pinned: Other slots that have to be in C order.
        driver: Has `write(program)`, which returns the IR of functions that call the entries.
    """

    values: tuple[Value, ...]
    entries: tuple[Assignments, ...]
    external: tuple[int, ...]
    pinned: tuple[int, ...]
    driver: Any
    machine: machines.Machine
    threads: int


def assignable(graph: Graph, x: int) -> int:
    """Return `x` as a value that has memory of its own, apart from every slot's."""
    value = graph[x]
    if value.kind in ("slot", "reshape"):
        return graph.add("map", value.shape, value.dtype, x, detail="copy")
    return graph.stored(x)


class Program:
    """Machine code for a recipe. It holds no data, so any number of instances can share it."""

    def __init__(self, recipe: Recipe) -> None:
        graph, self.machine = Graph(), recipe.machine
        graph.extend(recipe.values)
        self.slots = {x: Buffer(v.shape, v.dtype) for x, v in enumerate(graph) if v.kind == "slot"}
        for x in (*recipe.external, *recipe.pinned):
            self.slots[x].pinned, self.slots[x].external = True, x in recipe.external
        entries = [fuse(graph, self.slots, assignments) for assignments in recipe.entries]
        choose_orders([kernel for kernels in entries for kernel in kernels], self.machine)

        self.arena = Arena(2 * CACHE_LINE)
        for buffer in self.slots.values():
            buffer.place = self.arena.take(8 if buffer.external else buffer.nbytes())
        for kernels in entries:
            self.arena.place_temporaries(kernels)
        self.hosts = {k.host[0]: k.host[1] for kernels in entries for k in kernels if k.host}
        nests = {k: Nest(k, self.machine) for kernels in entries for k in kernels if not k.host}
        self.cycles = [sum(nests[k].cycles for k in kernels if k in nests) for kernels in entries]
        # NumPy's own threads would compete with ours.
        most = 1 if self.hosts else int(self.cycles[0] // _CYCLES_PER_THREAD)
        self.threads = max(1, min(recipe.threads, most))

        self.declarations: set[str] = set()
        self._definitions: dict[str, str] = {}  # Kernels of the same text are compiled once.
        writers = {kernel: self._write(nest) for kernel, nest in nests.items()}
        self._panel_bytes = max([writer.panel_bytes for writer in writers.values()], default=0)
        self._panels = self.arena.take(self._panel_bytes * self.threads)
        parts = [self._entry(number, kernels, writers) for number, kernels in enumerate(entries)]
        parts += [recipe.driver.write(self)] if recipe.driver else []
        parts += [_barrier(self.machine)] * (self.threads > 1)
        parts += [text.replace("@kernel", name, 1) for text, name in self._definitions.items()]
        source = "\n".join([*parts, *sorted(self.declarations), _attributes(self.machine)])
        if source.count("\n") > _MAX_LINES:
            raise Uncompilable("its machine code would take too long to make")
        self.code = machines.Code(source, self.machine)
        self._definitions.clear()  # The cache is to keep the code, not its text.

    def _write(self, nest: Nest) -> KernelWriter:
        writer = KernelWriter(nest, self.threads if nest.cycles > _CYCLES_PER_SHARED_KERNEL else 1)
        self.declarations |= writer.code.declarations
        return writer

    def address(self, code: Function, buffer: Buffer) -> str:
        """Write the code that finds a buffer."""
        pointer = code.offset("%arena", buffer.place)
        return code.emit(f"load ptr, ptr {pointer}") if buffer.external else pointer

    def wait_for_all(self, code: Function) -> None:
        """Write a barrier, if there can be several threads."""
        if self.threads > 1:
            code.lines.append("call void @barrier(ptr %arena, i64 %threads)")

    def _entry(
        self, number: int, kernels: Sequence[Kernel], writers: dict[Kernel, KernelWriter]
    ) -> str:
        code = Function()
        thread = Reg(code, "%thread", INDEX)
        panel = code.offset("%arena", self._panels + thread * self._panel_bytes)
        # Small kernels inlined side by side pass their values in registers.
        inline = (
            sum(len(writers[k].code.lines) for k in kernels if k in writers and writers[k].straight)
            < _MAX_INLINED
        )

        def call(kernel: Kernel) -> None:
            if kernel.host:
                callback = code.emit(f"load ptr, ptr {code.offset('%arena', CALLBACK)}")
                code.lines.append(f"call void {callback}(i64 {kernel.host[0]})")
                return
            writer = writers[kernel]
            pointers = "".join(f"ptr noalias %p{i}, " for i in range(len(writer.memories)))
            head = f"@kernel({pointers}ptr noalias %panel, i64 %thread, i64 %threads)"
            inlining = "alwaysinline" if inline and writer.straight else "noinline"
            text = f"define internal void {head} {inlining} #0 {writer.code.text()}"
            name = self._definitions.setdefault(text, f"@kernel{len(self._definitions)}")
            given = "".join(
                f"ptr {code.offset(self.address(code, memory), start, memory.dtype.itemsize)}, "
                for memory, start in writer.memories.items()
            )
            code.lines.append(f"call void {name}({given}ptr {panel}, i64 %thread, i64 %threads)")

        for shared, run in groupby(
            kernels, lambda k: k in writers and writers[k].shared is not None
        ):
            if self.threads == 1 or shared:
                for kernel in run:
                    call(kernel)
                    self.wait_for_all(code)
            else:
                with code.when(thread.equals(0)):
                    for kernel in run:
                        call(kernel)
                self.wait_for_all(code)
        # The host's callback reaches the arena by another way than this pointer.
        parameters = ARGUMENTS if self.hosts or self.threads > 1 else PARAMETERS
        return f"define void @entry{number}({parameters}) #0 {code.text()}"


def _attributes(machine: machines.Machine) -> str:
    widths = [
        f'"{key}-vector-width"="{8 * machine.vector_bytes}"' for key in ("min-legal", "prefer")
    ]
    return f"attributes #0 = {{ nounwind {' '.join(widths)} }}"


def _barrier(machine: machines.Machine) -> str:
    """Return a function that spins until all threads have called it, yielding now and then."""
    give_way = "SwitchToThread" if os.name == "nt" else "sched_yield"
    pause = "call void @llvm.x86.sse2.pause()" if "+sse2" in machine.features.split(",") else ""
    return f"""
define internal void @barrier(ptr %count, i64 %threads) noinline #0 {{
entry:
  %before = atomicrmw add ptr %count, i64 1 acq_rel
  %early = urem i64 %before, %threads
  %round = sub i64 %before, %early
  %next = add i64 %round, %threads
  %goal = and i64 %next, {GIVEN_UP - 1}
  br label %look
look:
  %spins = phi i64 [0, %entry], [%more, %spin], [0, %yield]
  %now = load atomic i64, ptr %count acquire, align 8
  %all = icmp uge i64 %now, %goal
  br i1 %all, label %done, label %spin
spin:
  {pause}
  %more = add i64 %spins, 1
  %long = icmp ugt i64 %more, 100
  br i1 %long, label %yield, label %look
yield:
  call i32 @{give_way}()
  br label %look
done:
  ret void
}}
declare i32 @{give_way}()"""


_compiled = functools.lru_cache(maxsize=64)(Program)


def compile_graph(
    graph: Graph,
    entries: Sequence[Sequence[tuple[int, int]]],
    external: Sequence[int] = (),
    pinned: Sequence[int] = (),
    driver: Any = None,
) -> Program:
    """Return the program that does these assignments, from a bounded cache if it is there."""
    ready = tuple(
        tuple((slot, assignable(graph, x)) for slot, x in pairs if graph[slot].size)
        for pairs in entries
    )
    large = any(value.size > 4096 for value in graph)
    threads = machines.thread_limit() if large else 1
    return _compiled(
        Recipe(
            tuple(graph), ready, tuple(external), tuple(pinned), driver, machines.host(), threads
        )
    )
