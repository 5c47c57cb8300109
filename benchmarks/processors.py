"""Saying which processor a table is from, and holding a run to AVX2 on one that has more."""

import os
import sys

from minigrad.compiler.target import machine

# Each library reads its setting when it is loaded, so the script has to start again.
_AVX2 = {
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def parse(parser):
    """Return the options, after acting on `--avx2` and printing the processor."""
    parser.add_argument("--avx2", action="store_true", help="hold all contenders to AVX2")
    options = parser.parse_args()
    if options.avx2:
        if not _AVX2.items() <= os.environ.items():
            os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | _AVX2)
        machine.host = lambda: machine.Machine.with_features("haswell", "+sse2,+avx,+avx2,+fma")
    host = machine.host()
    print(f"{host.cpu}, {8 * host.vector_bytes}-bit vectors, {machine.thread_limit()} threads\n")
    return options
