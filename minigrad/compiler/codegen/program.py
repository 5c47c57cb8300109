"""From a function in the IR to one module of machine code."""

from __future__ import annotations

import functools
import math

from minigrad.compiler.codegen.elimination import EliminationWriter
from minigrad.compiler.codegen.entries import CALLBACK, EntryWriter
from minigrad.compiler.codegen.kernels import KernelWriter
from minigrad.compiler.codegen.loops import ARGUMENTS, write_loop
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.ir.kernels import Buffer, Kernel, leaves
from minigrad.compiler.ir.values import BatchLoop, IRFunction, Loop
from minigrad.compiler.ir.verifier import verify
from minigrad.compiler.passes.fusion import fuse_all
from minigrad.compiler.passes.layout import CACHE_LINE, Arena, choose_orders
from minigrad.compiler.passes.threads import ThreadPlan, tiny_first
from minigrad.compiler.passes.tiling import Nest
from minigrad.compiler.target import machine as machines
from minigrad.compiler.target.llvm import Builder

PARAMETERS = "ptr noalias align 64 %arena, i64 %thread, i64 %threads"
BARRIER = 0  # Its place is the first cache line of an arena. The second holds the callback.
GIVEN_UP = 1 << 62  # A barrier whose count is this high lets every thread through.

CYCLES_PER_TEAM = 150_000  # A call with less work than this is not worth starting threads for.
_CYCLES_PER_THREAD = 6_000  # What each thread adds to a region, in barriers and traffic.
_LAPACK_WAKES = 5e4  # With more cycles of work than this, LAPACK starts its threads.
_LAPACK_LEADS = 2e8  # With more than this, those threads may have the cores instead of ours.
_MAX_LINES = 150_000  # About five seconds in LLVM.


class Executable:
    """Machine code for a function: `entry0`, `entry1`, … for its regions, and `run` for a loop.

    It holds no data, so any number of instances can share it.
    """

    def __init__(self, function: IRFunction, machine: machines.Machine, threads: int) -> None:
        verify(function)
        self.function, self.machine = function, machine
        self.slots, entries = fuse_all(function)
        choose_orders([kernel for kernels in entries for kernel in kernels], self.machine)

        runs = [dict(leaves(kernels)) for kernels in entries]
        self.hosts = {k.host[0].number: k.host[1] for each in runs for k in each if k.host}
        nests = {k: Nest(k, self.machine) for each in runs for k in each if k.epilogue}
        self.cycles = [sum(nests[k].cycles * each[k] for k in each if k in nests) for each in runs]
        self.seconds = 3e-10 * self.cycles[0]  # About how long one run takes.
        self.kernel_calls = sum(runs[0].values())
        # Our threads and LAPACK's would compete. LAPACK gets the cores only if it has most work.
        in_lapack = sum(kernel.host[0].cycles * n for kernel, n in runs[0].items() if kernel.host)
        yields_cores = in_lapack > max(self.cycles[0], _LAPACK_LEADS)
        pays = isinstance(function.body, BatchLoop) or self.cycles[0] > CYCLES_PER_TEAM
        most = (
            math.isqrt(int(self.cycles[0] // _CYCLES_PER_THREAD))
            if pays and not yields_cores
            else 1
        )
        if (threads := min(threads, most)) > 1:
            entries = [tiny_first(kernels, nests) for kernels in entries]

        self.arena = Arena(CALLBACK + CACHE_LINE)
        for buffer in self.slots.values():
            buffer.place = self.arena.take(8 if buffer.external else buffer.nbytes())
        for kernels in entries:
            self.arena.place_temporaries(kernels)
        self.schedule = ThreadPlan(entries, nests, threads)
        self.threads = threads if self.schedule.splits else 1
        self.quiets_blas = in_lapack > _LAPACK_WAKES and not yields_cores

        self.declarations: set[str] = set()
        self.definitions: dict[str, str] = {}  # Kernels of the same text are compiled once.
        self.writers: dict[Kernel, KernelWriter | EliminationWriter] = {
            kernel: KernelWriter(nest, self.schedule.splits.get(kernel))
            for kernel, nest in nests.items()
        }
        self.writers |= {k: EliminationWriter(k) for each in runs for k in each if k.elimination}
        self.declarations.update(*[writer.code.declarations for writer in self.writers.values()])
        self.panel_bytes = max([writer.panel_bytes for writer in self.writers.values()], default=0)
        self.panels = self.arena.take(self.panel_bytes * self.threads)
        # The host's callback reaches the arena by another way than this pointer.
        parameters = ARGUMENTS if self.hosts or self.threads > 1 else PARAMETERS
        parts = [
            f"define void @entry{number}({parameters}) #0 {EntryWriter(self, kernels).code.text()}"
            for number, kernels in enumerate(entries)
        ]
        if isinstance(function.body, BatchLoop):
            parts.append(write_loop(function.body, self))
        if self.threads > 1:
            parts.append(_barrier(self.machine))
        parts += [text.replace("@kernel", name, 1) for text, name in self.definitions.items()]
        source = "\n".join([*parts, *sorted(self.declarations), _attributes(self.machine)])
        if source.count("\n") > _MAX_LINES:
            raise Uncompilable("its machine code would take too long to make")
        self.code = machines.Code(source, self.machine)
        del self.definitions, self.writers, self.schedule  # The cache is to keep only the code.

    def address(self, code: Builder, buffer: Buffer) -> str:
        """Write the code that finds a buffer."""
        pointer = code.offset("%arena", buffer.place)
        return code.emit(f"load ptr, ptr {pointer}") if buffer.external else pointer

    def wait_for_all(self, code: Builder) -> None:
        """Write a barrier, if there can be several threads."""
        if self.threads > 1:
            code.lines.append("call void @barrier(ptr %arena, i64 %threads)")


def _attributes(machine: machines.Machine) -> str:
    widths = [
        f'"{key}-vector-width"="{8 * machine.vector_bytes}"' for key in ("min-legal", "prefer")
    ]
    return f"attributes #0 = {{ nounwind {' '.join(widths)} }}"


def _barrier(machine: machines.Machine) -> str:
    """Return a function that spins until all threads have called it, yielding now and then."""
    pause = "void @llvm.x86.sse2.pause()" if "+sse2" in machine.features.split(",") else ""
    return f"""
{pause and f"declare {pause}"}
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
  {pause and f"call {pause}"}
  %more = add i64 %spins, 1
  %long = icmp ugt i64 %more, 100
  br i1 %long, label %yield, label %look
yield:
  call i32 @{machines.GIVE_WAY}()
  br label %look
done:
  ret void
}}
declare i32 @{machines.GIVE_WAY}()"""


_compiled = functools.lru_cache(maxsize=64)(Executable)


def compile_function(function: IRFunction, threads: bool = True) -> Executable:
    """Return the program for a function, from a bounded cache if it is there."""
    large = any(value.size > 4096 or isinstance(value.op, Loop) for value in function.values)
    return _compiled(function, machines.host(), machines.thread_limit() if large and threads else 1)
