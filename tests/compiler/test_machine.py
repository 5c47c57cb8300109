import os
import subprocess
import sys
import threading

import llvmlite.binding as llvm
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import minigrad as mg
from minigrad.compiler.codegen import program
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.jit import NotCompiledWarning
from minigrad.compiler.target import arithmetic, llvm15, machine
from tests.compiler.compare import assert_compiles, assert_same


def blas_limits():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_the_users_blas_limit_comes_back_after_an_interrupt():
    with threadpool_limits(2):
        before = blas_limits()
        with pytest.raises(KeyboardInterrupt), machine.one_blas_thread():
            raise KeyboardInterrupt
        assert blas_limits() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_another_thread_holds_blas_back_gets_the_users_limit():
    resting = threading.Event()

    def rest():
        with machine.one_blas_thread():
            resting.set()
            threading.Event().wait(0.2)

    with threadpool_limits(2):
        before, thread = blas_limits(), threading.Thread(target=rest)
        thread.start()
        assert resting.wait(60)
        if not (child := os.fork()):
            os._exit(blas_limits() != before or not machine._limiting.acquire(blocking=False))
        thread.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_child_forked_while_another_thread_imports_or_compiles_can_compile():
    source = """
import gc, os, signal, threading, numpy as np, minigrad as mg

def use(n):
    f = mg.jit(mg.grad(lambda x: np.tanh(x * x).sum()))
    f(np.ones(n)), f(np.ones(n))
    return f.cache_info().hits == 1 and gc.isenabled()

worker, children = threading.Thread(target=lambda: [use(n) for n in range(2, 25)]), []
worker.start()
for i in range(8):
    worker.join(0.03)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(not use(100 + i))
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 8
"""
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_function_that_the_c_library_lacks_is_left_to_numpy(monkeypatch):
    monkeypatch.setitem(arithmetic._C_LIBRARY, "fmod", "absent_fmod")
    program._compiled.cache_clear()
    x = np.float32([3, 5, np.inf])
    assert_compiles(lambda a, b: np.fmod(a, b) + 1, (x, x + 1), (x + 2, x))


def test_the_c_library_is_found_before_anything_has_been_compiled():
    source = "from minigrad.compiler.target.machine import has_symbol; assert has_symbol('sin')"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_code_with_an_unresolved_symbol_is_refused():
    source = "declare void @absent()\ndefine void @f() {\ncall void @absent()\nret void\n}"
    with pytest.raises(Uncompilable, match="lacks absent"):
        machine.Code(source, machine.host())


def test_a_missing_function_behind_an_intrinsic_leaves_the_call_uncompiled(monkeypatch):
    if "+sse2" not in machine.host().features.split(","):
        pytest.skip("this processor has an instruction for floor")
    monkeypatch.setattr(machine, "host", lambda: machine.Machine.with_features("x86-64", "+sse2"))
    monkeypatch.setattr(machine, "has_symbol", lambda name: name != "floorf")
    program._compiled.cache_clear()
    fast, x = mg.jit(lambda a: np.floor(a)), np.float32([1.5, -2.5])
    with pytest.warns(NotCompiledWarning, match="lacks floorf"):
        for a in (x, x + 1):
            assert_same(fast(a), np.floor(a))


@pytest.mark.parametrize(
    ("triple", "unseen"),
    [
        ("x86_64-unknown-linux-gnu", {"floorf"}),
        ("x86_64-pc-windows-msvc-elf", {"floorf", "__chkstk"}),
        ("aarch64-unknown-linux-gnu", set()),
        ("arm64-apple-darwin", set()),
    ],
)
def test_external_symbols_include_those_that_the_ir_does_not_name(triple, unseen):
    source = """
    declare float @hypotf(float, float)
    declare float @llvm.floor.f32(float)
    define float @f(float %x) {
      %frame = alloca [65536 x i8]
      store volatile i8 0, ptr %frame
      %whole = call float @llvm.floor.f32(float %x)
      %length = call float @hypotf(float %whole, float %x)
      ret float %length
    }"""
    source = llvm15.rewritten(source) if llvm.llvm_version_info[0] < 16 else source
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        target = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    except RuntimeError:
        pytest.skip(f"this LLVM makes no code for {triple}")
    image = target.emit_object(llvm.parse_assembly(source))
    assert machine.external_symbols(image) == {"hypotf", *unseen}


def _unknown_features():
    raise RuntimeError("failed to get host cpu features")


@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
@pytest.mark.parametrize("features", [llvm.FeatureMap, _unknown_features])
def test_any_aarch64_has_32_vector_registers(monkeypatch, triple, features):
    machine.host()  # LLVM has to be set up for the real processor.
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_features", features)
    found = machine.host.__wrapped__()
    assert (found.registers, found.vector_bytes) == (32, 16)
