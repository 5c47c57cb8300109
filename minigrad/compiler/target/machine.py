"""The processor that code is made for, and the way from LLVM IR to functions that run on it."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import os
import re
import struct
import sys
import weakref
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.target import llvm15
from minigrad.extras import require
from minigrad.forks import no_fork

_OLDEST_LLVMLITE = (0, 44)
UNAVAILABLE = (
    "llvmlite is missing or too old, or threadpoolctl is missing; "
    'in your clone, run: pip install ".[jit]"'
)
_MADE_BY_THE_LINKER = {"", "_GLOBAL_OFFSET_TABLE_", ".TOC."}
GIVE_WAY = "SwitchToThread" if os.name == "nt" else "sched_yield"
NativeFunction = Callable[..., int | None]
Native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_limiting = _thread.RLock()  # With one limit at a time, the user's own is the one put back.


class Machine(NamedTuple):
    """What the code generator has to know about a processor."""

    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cache_bytes: int  # In the largest cache that each core has to itself.

    @classmethod
    def with_features(cls, cpu: str, features: str) -> Machine:
        """Describe a processor by LLVM's names for it and its features, such as "+avx,-fma"."""
        has = features.split(",")
        vector_bytes = 64 if "+avx512f" in has else 32 if "+avx" in has else 16
        registers = 32 if "+avx512f" in has or "+neon" in has else 16
        return cls(cpu, features, vector_bytes, registers, _second_cache())


def _second_cache() -> int:
    """Ask Linux. Elsewhere, take a size that nearly all processors have."""
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.rstrip("K\n")) * 1024
    except (OSError, ValueError):
        return 2**19


def available() -> bool:
    """Tell whether the `jit` extra is there, without the cost of loading LLVM.

    Numba brings llvmlite too, but maybe an older one, and no threadpoolctl.
    """
    return all(map(find_spec, ("llvmlite", "threadpoolctl"))) and _is_recent()


def _is_recent() -> bool:
    numbers = re.findall(r"\d+", require("llvmlite", "jit").__version__)
    return tuple(map(int, numbers)) >= _OLDEST_LLVMLITE


@functools.cache
def _llvm() -> Any:
    llvm = require("llvmlite.binding", "jit")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # LLVM sees none of the process's symbols until it has made an engine.
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    llvm.create_mcjit_compiler(llvm.parse_assembly(""), target).close()
    return llvm


@functools.cache
@no_fork()
def host() -> Machine:
    """Describe this processor."""
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        features = llvm.FeatureMap()
    if llvm.get_process_triple().startswith(("aarch64", "arm64")):
        features["neon"] = True  # All of them have it, but on some systems LLVM lists nothing.
    return Machine.with_features(llvm.get_host_cpu_name(), features.flatten())


@no_fork()
def has_symbol(name: str) -> bool:
    """Tell whether machine code can call this function of the C library or the system."""
    return bool(_llvm().address_of_symbol(name))


def _name_at(image: bytes, start: int) -> str:
    return image[start : image.index(0, start)].decode()


def _undefined_in_elf(image: bytes) -> Iterator[str]:
    table, stride, count = struct.unpack_from("<Q10xHH", image, 40)
    sections = [struct.unpack_from("<4xI16xQQI", image, table + i * stride) for i in range(count)]
    for kind, start, size, link in sections:
        if kind == 2:  # SHT_SYMTAB, whose link is the section that holds the names.
            for name, section in struct.iter_unpack("<I2xH16x", image[start : start + size]):
                if section == 0:  # SHN_UNDEF
                    yield _name_at(image, sections[link][1] + name)


def _undefined_in_mach_o(image: bytes) -> Iterator[str]:
    (commands,), place = struct.unpack_from("<I", image, 16), 32
    for _ in range(commands):
        command, size = struct.unpack_from("<II", image, place)
        if command == 2:  # LC_SYMTAB
            start, count, names = struct.unpack_from("<III", image, place + 8)
            for name, kind in struct.iter_unpack("<IB11x", image[start : start + 16 * count]):
                if kind & 0x0E == 0:  # N_UNDF
                    yield _name_at(image, names + name).removeprefix("_")
        place += size


def external_symbols(image: bytes) -> set[str]:
    """Return the C names that an object file uses and does not define.

    The IR does not show them all: LLVM turns `llvm.floor` into `floorf` on some processors, a sine
    and a cosine into `sincos`, and a large stack frame into `__chkstk`.
    """
    if image.startswith(b"\x7fELF\x02\x01"):  # llvmlite asks for ELF on Windows too.
        return set(_undefined_in_elf(image)) - _MADE_BY_THE_LINKER
    if image.startswith(b"\xcf\xfa\xed\xfe"):
        return set(_undefined_in_mach_o(image))
    raise Uncompilable("this system's machine code is not 64-bit little-endian ELF or Mach-O")


@no_fork()
def _close_in_turn(*resources: Any) -> None:
    for resource in resources:
        resource.close()


def _tidied(source: str, context: Any, target: Any) -> Any:
    """Parse a module. It is vectorized and tiled already, and these few passes only tidy it."""
    llvm = _llvm()
    is_old = llvm.llvm_version_info[0] < 16
    source = llvm15.rewritten(source) if is_old else source

    def run(module: Any, *names: str) -> Any:
        passes = (llvm.ModulePassManager if is_old else llvm.create_new_module_pass_manager)()
        for name in names:
            getattr(passes, f"add_{llvm15.PASSES.get(name, name) if is_old else name}_pass")()
        if is_old:
            passes.run(module)
        else:
            tuning = llvm.create_pipeline_tuning_options(1)
            passes.run(module, llvm.create_pass_builder(target, tuning))
        return module

    def inlined() -> Any:
        module = llvm.parse_assembly(source, context)
        module.data_layout = str(target.target_data)
        return run(module, "always_inliner")

    module = run(inlined(), "sroa")
    try:
        module.verify()
    except RuntimeError:  # LLVM 22 can misplace a value that it joins from several stores.
        module.close()
        module = inlined()
    return run(module, "simplify_cfg", "instruction_combine")


class Code:
    """Machine code, which lives as long as this object."""

    @no_fork()
    def __init__(self, source: str, machine: Machine) -> None:
        llvm = _llvm()
        target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            machine.cpu, machine.features, opt=1, jit=True
        )
        context = llvm.create_context()  # The global one would keep every constant for ever.
        module = _tidied(source, context, target)
        image = target.emit_object(module)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", context), target)
        weakref.finalize(self, _close_in_turn, self._engine, module, context).atexit = False
        # LLVM reports no unresolved symbol: the process would crash.
        if missing := sorted(name for name in external_symbols(image) if not has_symbol(name)):
            raise Uncompilable(f"this system's C library lacks {', '.join(missing)}")
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(image))
        self._engine.finalize_object()

    @no_fork()
    def function(self, name: str, signature: type = Native) -> NativeFunction:
        """Return a function, by default of (arena, this thread's number, number of threads)."""
        return signature(self._engine.get_function_address(name))


@functools.cache
@no_fork()
def _thread_pools(with_scipy: bool = False) -> Any:
    """Find the BLAS libraries that are loaded. SciPy brings one of its own."""
    return require("threadpoolctl", "jit").ThreadpoolController().select(user_api="blas")


def thread_limit() -> int:
    """Return how many threads NumPy's BLAS may use now, which is where users set their limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [pool.num_threads for pool in _thread_pools().lib_controllers]
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min([cores or 1, *limits, *([int(asked)] if asked.isdecimal() else [])]))


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Let BLAS wake no threads, which would go on spinning on the cores that our code needs."""
    with no_fork(), _limiting, _thread_pools("scipy.linalg" in sys.modules).limit(limits=1):
        yield
