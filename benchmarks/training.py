"""Time per training step: `mg.fit` beside JAX, PyTorch and hand-written NumPy, in one run.

pip install ".[jit]" jax torch && python benchmarks/training.py [--others] [--avx2] [ROW ...]
"""

import argparse
import time

import contenders
import numpy as np
import processors
from contenders import Problem

from minigrad.compiler.runtime.team import run_together
from minigrad.compiler.target import machine

TABLE = [
    Problem((2, 4, 1), 1, np.float64, "sgd"),
    Problem((4, 16, 3), 1, np.float64, "sgd"),
    Problem((64, 32, 10), 1, np.float64, "sgd"),
    Problem((64, 64, 10), 32, np.float32, "adam"),
    Problem((784, 128, 10), 64, np.float32, "adam"),
    Problem((784, 1024, 1024, 10), 256, np.float32, "adam"),
    Problem((8, 50, 1), 32, np.float64, "adam", "rbf"),
]
OTHERS = [
    Problem((3, 7, 5, 2), 1, np.float64, "sgd", shuffle=True),
    Problem((13, 27, 3), 8, np.float64, "adam", "relu", True),
    Problem((30, 50, 50, 50, 7), 20, np.float32, "adam", "relu", True),
    Problem((64, 100, 10), 200, np.float64, "adam", "relu", True),
    Problem((300, 213, 77, 10), 100, np.float32, "adam", "relu", True),
    Problem((500, 700, 700, 700, 13), 128, np.float32, "sgd", "relu", True),
    Problem((20, 133, 3), 50, np.float32, "adam", "rbf", True),
]
SECONDS, ROUNDS = 1.0, 3


def timed(function, *args):
    started = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - started, result


def measure(problem):
    """Return each contender's best µs per step, and the seconds that minigrad took to compile."""
    trainers = {
        "compiled": contenders.minigrad(problem),
        "uncompiled": contenders.minigrad(problem, jit=False),
        "scan": contenders.jax(problem),
        "torch": contenders.pytorch(problem),
    }
    if problem.batch > 1:
        trainers["steps"] = contenders.jax(problem, scan=False)
    if problem.kind == "tanh":
        trainers["numpy"] = contenders.by_hand(problem)

    first = {name: timed(train, 1) for name, train in trainers.items()}
    for name, (_, loss) in first.items():
        tolerance = 1e-9 if problem.dtype is np.float64 else 2e-3
        np.testing.assert_allclose(loss, first["torch"][1], tolerance, err_msg=f"{name} disagrees")
    compiling = first["compiled"][0] - timed(trainers["compiled"], 1)[0]

    epochs = dict.fromkeys(trainers, 1)
    for name, train in trainers.items():
        while (seconds := timed(train, epochs[name])[0]) < SECONDS / 4:
            epochs[name] *= 4
        epochs[name] = max(round(epochs[name] * SECONDS / seconds), 1)
    best = dict.fromkeys(trainers, np.inf)
    for _ in range(ROUNDS):
        for name, train in trainers.items():
            time.sleep(0.2)  # The last contender's threads go on spinning for a while.
            steps = epochs[name] * problem.rows // problem.batch
            best[name] = min(best[name], timed(train, epochs[name])[0] / steps * 1e6)
    return best, compiling


def peak_flops():
    """Measure the float32 rate of all cores on nothing but independent multiply-adds."""
    host, threads, passes = machine.host(), machine.thread_limit(), 10**8
    lanes, sums = host.vector_bytes // 4, range(12)
    vector, fma = f"<{lanes} x float>", f"@llvm.fmuladd.v{lanes}f32"
    lines = [f"declare {vector} {fma}({vector}, {vector}, {vector})"]
    lines += [
        f'define void @burn(ptr %p, i64, i64) "min-legal-vector-width"="{32 * lanes}" {{',
        "start:",
    ]
    lines += [f"%x{i} = load volatile {vector}, ptr %p, align 4" for i in (*sums, "")]
    lines += ["br label %loop", "loop:", "%n = phi i64 [0, %start], [%m, %loop]"]
    lines += [f"%a{i} = phi {vector} [%x{i}, %start], [%b{i}, %loop]" for i in sums]
    lines += [
        f"%b{i} = call {vector} {fma}({vector} %x, {vector} %x, {vector} %a{i})" for i in sums
    ]
    lines += ["%m = add i64 %n, 1", f"%more = icmp ult i64 %m, {passes}"]
    lines += ["br i1 %more, label %loop, label %end", "end:"]
    lines += [f"store volatile {vector} %b{i}, ptr %p, align 4" for i in sums]
    code, memory = machine.Code("\n".join([*lines, "ret void", "}"]), host), np.zeros(64)

    burn = code.function("burn"), memory.ctypes.data, threads
    seconds = min(timed(run_together, *burn)[0] for _ in range(ROUNDS))
    return 2 * lanes * len(sums) * passes * threads / seconds


def table(problems):
    peak = peak_flops()
    print(f"Peak: {peak / 1e9:.0f} GFLOPS in float32\n")
    print(
        "| network | batch | type, optimizer | compiled µs | JAX µs | against JAX | uncompiled µs "
        "| PyTorch µs | against PyTorch | NumPy by hand µs | compiling s | share of peak |"
    )
    print("|---|--:|---|" + "--:|" * 9)
    for problem in problems:
        best, compiling = measure(problem)
        jax = min(best["scan"], best.get("steps", np.inf))
        rate = problem.flops / best["compiled"] * 1e6 * np.dtype(problem.dtype).itemsize / 4
        cells = [
            {"rbf": "RBF ", "relu": "ReLU "}.get(problem.kind, "")
            + "-".join(map(str, problem.sizes)),
            problem.batch,
            f"{np.dtype(problem.dtype)} {'Adam' if problem.optimizer == 'adam' else 'SGD'}",
            *[_figure(best["compiled"]), _figure(jax), f"**{jax / best['compiled']:.2f}×**"],
            *[
                _figure(best["uncompiled"]),
                _figure(best["torch"]),
                f"**{best['torch'] / best['uncompiled']:.2f}×**",
            ],
            _figure(best["numpy"]) if "numpy" in best else "",
            f"{compiling:.2f}",
            f"{rate / peak:.0%}" if problem.weights > 50_000 else "",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def _figure(x):
    return f"{x:.3g}" if x < 1000 else f"{x:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", type=int, help="row numbers from 0; by default all")
    parser.add_argument("--others", action="store_true", help="odd, deep and shuffled networks")
    options = processors.parse(parser)
    problems = OTHERS if options.others else TABLE
    table([problems[i] for i in options.rows] or problems)


if __name__ == "__main__":
    main()
