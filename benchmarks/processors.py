"""Saying which processor a table is from, and holding a run to AVX2 on one that has more."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from minigrad.compiler.target import machine

# Each library reads its setting when it is loaded, so the script has to start again.
_AVX2 = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def _hold_ynnpack():
    """JAX's matrix library has no such setting, so clear the higher bits of the features it found.

    The lowest seven, in its `arch.h`, go up to AVX2 and FMA. This needs Linux and `nm`.
    """
    import jaxlib.xla_client

    library = str(Path(jaxlib.__file__).with_name("libjax_common.so").resolve())
    symbols = subprocess.run(["nm", library], capture_output=True, text=True, check=True).stdout
    maps = Path("/proc/self/maps").read_text().splitlines()
    base = int(next(line for line in maps if line.endswith(library)).split("-")[0], 16)

    def address(symbol):
        return base + int(symbols[: symbols.index(f" {symbol}\n")].rsplit(maxsplit=2)[-2], 16)

    ctypes.CFUNCTYPE(ctypes.c_uint64)(address("_ZN3ynn24get_supported_arch_flagsEv"))()
    ctypes.c_uint64.from_address(
        address("_ZZN3ynn24get_supported_arch_flagsEvE5flags")
    ).value &= 0x7F


def parse(parser):
    """Return the options, after acting on `--avx2` and printing the processor."""
    parser.add_argument("--avx2", action="store_true", help="hold all contenders to AVX2")
    options = parser.parse_args()
    if options.avx2:
        if not _AVX2.items() <= os.environ.items():
            os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | _AVX2)
        _hold_ynnpack()
        machine.host = lambda: machine.Machine.with_features("haswell", "+sse2,+avx,+avx2,+fma")
    host = machine.host()
    print(f"{host.cpu}, {8 * host.vector_bytes}-bit vectors, {machine.thread_limit()} threads\n")
    return options
