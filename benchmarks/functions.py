"""Time value and gradient of NumPy functions in minigrad, HIPS autograd and PyTorch.

    python benchmarks/functions.py [--quick] [--avx2] [--only WORD]

Each function is summed to one number and differentiated by every argument. Before it is timed,
minigrad has to agree with PyTorch; where autograd cannot do it, or does it wrong, that is marked.
A speedup is the other library's time over minigrad's, so above 1 minigrad is faster.
"""

import argparse
import gc
import platform
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import autograd
import autograd.numpy as anp
import autograd.scipy.special
import numpy as np
import processors
import scipy.special
import torch

import minigrad as mg

# The length of a vector (v), a kernel (k) and the side of a matrix (n).
SIZES = {"small": {"v": 12, "k": 3, "n": 4}, "large": {"v": 250_000, "k": 32, "n": 400}}
SPECIAL = {np: scipy.special, anp: autograd.scipy.special, torch: torch.special}


class Case(NamedTuple):
    """`function(np, *args)`, with a word of size letters per argument, and PyTorch's spelling."""

    shapes: str
    function: Callable
    in_torch: Callable | None = None


def same(name, shapes, *settings, in_torch=None):
    """Make the case of a function that every library has under this name."""

    def function(library, *args):
        module = library.linalg if name.startswith("linalg.") else library
        return getattr(module, name.removeprefix("linalg."))(*args, *settings)

    return {name: Case(shapes, function, in_torch)}


def definite(np, a):
    return a @ a.T + len(a) * np.eye(len(a), dtype=a.dtype)


def torch_interp(x, fp):
    position = x * (len(fp) - 1) / 2
    start = position.detach().long()
    return torch.lerp(fp[start], fp[start + 1], position - start)


def shuffled(x):
    return np.arange(len(x)) * 7 % (len(x) - 1)


def assigned(np, x):
    y = np.zeros_like(x)
    y[::2] = x[1::2]
    return y


FAMILIES = {
    "Elementwise": {
        **same("add", "v v"),
        **same("multiply", "nn n"),
        **same("exp", "v"),
        **same("tanh", "v"),
        **same("power", "v v", in_torch=torch.pow),
        **same("maximum", "v v"),
        **same("logaddexp", "v v"),
        **same("sinc", "v"),
        **same("clip", "v", 0.8, 1.2),
        "where": Case("v v", lambda np, x, y: np.where(x > 1, x, y)),
    },
    "Reductions and statistics": {
        **same("sum", "nn", 0),
        **same("mean", "nn", 1),
        **same("max", "nn", 1, in_torch=lambda x: x.amax(1)),
        **same("prod", "nn", 1),
        **same("var", "v", in_torch=lambda x: x.var(correction=0)),
        **same("std", "nn", 0, in_torch=lambda x: x.std(0, correction=0)),
        **same("cumsum", "v", 0),
        **same("sort", "v", in_torch=lambda x: x.sort().values),
        **same("quantile", "v", 0.3),
        **same("cov", "nn"),
    },
    "Shapes and indexing": {
        **same("reshape", "nn", (-1, 2)),
        **same("transpose", "nn", in_torch=torch.t),
        "concatenate": Case("nn nn", lambda np, a, b: np.concatenate([a, b], 1)),
        "stack": Case("v v", lambda np, a, b: np.stack([a, b])),
        **same("tile", "v", (2,)),
        **same("repeat", "nn", 2, 0, in_torch=lambda x: x.repeat_interleave(2, 0)),
        **same("roll", "v", 3),
        **same("pad", "nn", 1, "constant", in_torch=lambda x: torch.nn.functional.pad(x, [1] * 4)),
        **same("tril", "nn"),
        **same("diag", "nn"),
        "slice": Case("v", lambda np, x: x[1:-1]),
        "integer index": Case("v", lambda np, x: x[shuffled(x)]),
        "assignment": Case("v", assigned),
    },
    "Products": {
        **same("matmul", "nn nn"),
        **same("dot", "nn n", in_torch=torch.mv),
        **same("inner", "v v"),
        **same("outer", "n n"),
        **same("tensordot", "knn nk", 1),
        "einsum": Case("kn nn kn", lambda np, *args: np.einsum("bi,ij,bj->b", *args)),
        **same("kron", "kk kk"),
        **same("cross", "v3 v3", in_torch=torch.linalg.cross),
    },
    "Calculus and signals": {
        **same("diff", "v"),
        **same("gradient", "v", in_torch=lambda x: torch.gradient(x)[0]),
        **same("trapezoid", "v v"),
        **same("vander", "n", 5, in_torch=lambda x: torch.linalg.vander(x, N=5).flip(1)),
        "interp": Case(
            "v n", lambda np, x, fp: np.interp(x, np.linspace(0, 2, len(fp)), fp), torch_interp
        ),
        **same("correlate", "v k", in_torch=lambda a, v: torch.conv1d(a[None], v[None, None])),
    },
    "Linear algebra": {
        **same("linalg.solve", "nn n"),
        **same("linalg.inv", "nn"),
        **same("linalg.pinv", "nk"),
        **same("linalg.det", "kk"),
        "linalg.slogdet": Case("nn", lambda np, a: np.linalg.slogdet(a)[1]),
        "linalg.cholesky": Case("nn", lambda np, a: np.linalg.cholesky(definite(np, a))),
        "linalg.eigh": Case("nn", lambda np, a: np.linalg.eigh(a + a.T)[1]),
        "linalg.qr": Case("nn", lambda np, a: np.linalg.qr(a)[1]),
        "linalg.svd": Case("nn", lambda np, a: np.linalg.svd(a, full_matrices=False)[0]),
        **same("linalg.norm", "v"),
    },
    "SciPy": {
        name: Case("v", lambda np, x, name=name: getattr(SPECIAL[np], name)(x))
        for name in ("erf", "expit", "gammaln")
    },
}


def torch_value_and_grad(loss, *args):
    tensors = [torch.from_numpy(x).requires_grad_() for x in args]
    value = loss(*tensors)
    return value.detach(), torch.autograd.grad(value, tensors)


def function_contenders(case, sizes, reduce):
    """Return each library's call of value and gradient of `reduce(library, result)`."""
    rng = np.random.default_rng(0)
    shapes = [[sizes.get(x) or int(x) for x in word] for word in case.shapes.split()]
    args = [rng.uniform(0.5, 1.5, shape) for shape in shapes]
    argnums = tuple(range(len(args)))
    in_torch = case.in_torch or partial(case.function, torch)

    def loss(library):
        return lambda *xs: reduce(library, case.function(library, *xs))

    return {
        "minigrad": partial(mg.value_and_grad(loss(np), argnums), *args),
        "autograd": partial(autograd.value_and_grad(loss(anp), argnums), *args),
        "PyTorch": partial(torch_value_and_grad, lambda *xs: reduce(torch, in_torch(*xs)), *args),
    }


def rosenbrock(np, x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def network_loss(np, weights, x, t):
    return np.sum((np.tanh(x @ weights[0].T) @ weights[1].T - t) ** 2) / 2


def hessian_contenders(f, x):
    return {
        "minigrad": partial(mg.hessian(partial(f, np)), x),
        "autograd": partial(autograd.hessian(partial(f, anp)), x),
        "PyTorch": partial(torch.func.hessian(partial(f, torch)), torch.from_numpy(x)),
    }


def rosenbrock_hessian(n):
    return hessian_contenders(rosenbrock, np.linspace(-1, 2, n))


def logistic_hessian(patterns, n):
    X = np.random.default_rng(0).normal(size=(patterns, n))
    data = {np: X, anp: X, torch: torch.from_numpy(X)}
    return hessian_contenders(
        lambda np, w: np.sum(np.log1p(np.exp(data[np] @ w))), np.linspace(-0.1, 0.1, n)
    )


def per_pattern(patterns, n_in, hidden, n_out):
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) / 4 for shape in [(hidden, n_in), (n_out, hidden)]]
    X, T = rng.normal(size=(patterns, n_in)), rng.normal(size=(patterns, n_out))
    one = autograd.grad(partial(network_loss, anp))  # It has no vmap, so it has to loop.
    tensors = list(map(torch.from_numpy, weights)), torch.from_numpy(X), torch.from_numpy(T)
    in_torch = torch.func.vmap(torch.func.grad(partial(network_loss, torch)), (None, 0, 0))
    return {
        "minigrad": partial(
            mg.vmap(mg.grad(partial(network_loss, np)), (None, 0, 0)), weights, X, T
        ),
        "autograd": lambda: list(map(np.stack, zip(*map(partial(one, weights), X, T)))),
        "PyTorch": partial(in_torch, *tensors),
    }


TRANSFORMS = {
    "hessian, Rosenbrock of 10": partial(rosenbrock_hessian, 10),
    "hessian, Rosenbrock of 100": partial(rosenbrock_hessian, 100),
    "hessian, Rosenbrock of 500": partial(rosenbrock_hessian, 500),
    "hessian, logistic loss, 200 × 50": partial(logistic_hessian, 200, 50),
    "per-pattern gradients, 4-16-3, 32 patterns": partial(per_pattern, 32, 4, 16, 3),
    "per-pattern gradients, 64-32-10, 256 patterns": partial(per_pattern, 256, 64, 32, 10),
}


def numbers(result):
    if isinstance(result, (tuple, list)):
        return [x for part in result for x in numbers(part)]
    return [np.ravel(np.asarray(result))]


def faults(contenders):
    """Say what is the matter with HIPS autograd, if anything. minigrad has to be right."""

    def agrees(name):
        pairs = zip(numbers(contenders[name]()), expected, strict=True)
        return all(a.shape == b.shape and abs(a - b).max() <= 1e-6 * abs(b).max() for a, b in pairs)

    expected = numbers(contenders["PyTorch"]())
    if not agrees("minigrad"):
        raise AssertionError("minigrad and PyTorch disagree")
    try:
        return {} if agrees("autograd") else {"autograd": "wrong"}
    except Exception:  # It refuses in many ways.
        return {"autograd": "cannot"}


def best_times(contenders, quick):
    """Take turns, so that a slow spell of the machine hits all alike, and keep each one's best."""
    timers = {name: timeit.Timer(f, gc.enable) for name, f in contenders.items()}
    best = {name: timer.timeit(1) for name, timer in timers.items()}
    for _ in range(0 if quick else 7):
        for name, timer in timers.items():
            calls = max(1, int(0.02 / best[name]))
            best[name] = min(best[name], timer.timeit(calls) / calls)
    return best


def table(title, rows, quick):
    """Print a table. Each row is a label, the calls to check and the calls to time."""
    rivals = "autograd", "PyTorch"
    print(f"\n### {title}\n")
    print("| function | minigrad, µs | autograd, µs | PyTorch, µs | × autograd | × PyTorch |")
    print("|---|--:|--:|--:|--:|--:|")
    speedups = {rival: {} for rival in rivals}
    for label, checked, timed in rows:
        out = faults(checked)
        times = best_times({name: f for name, f in timed.items() if name not in out}, quick)
        for rival in times.keys() & rivals:
            speedups[rival][label] = times[rival] / times["minigrad"]
        cells = [out.get(name) or f"{times[name] * 1e6:,.0f}" for name in timed]
        cells += ["" if rival in out else f"{speedups[rival][label]:.2f}" for rival in rivals]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)
    print()
    for rival, found in speedups.items():
        if found:
            worst = min(found, key=found.get)
            print(
                f"- Over {rival}, on {len(found)} rows: geometric mean "
                f"{geometric_mean(found.values()):.2f}, worst {found[worst]:.2f} ({worst})."
            )


def function_rows(sizes, only):
    for family, cases in FAMILIES.items():
        for name, case in cases.items():
            if only in (label := f"{family}: {name}"):
                # A plain sum would hide a misplaced gradient, and depends on the sign of a factor.
                checked = function_contenders(case, sizes, lambda np, y: np.sum(y**4))
                yield label, checked, function_contenders(case, sizes, lambda np, y: np.sum(y))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="check the results; time one call")
    parser.add_argument("--only", default="", help="only the rows whose label has this word")
    options = processors.parse(parser)
    warnings.simplefilter("ignore")
    print(
        f"{platform.machine()}, Python {platform.python_version()}, NumPy {np.__version__}, "
        f"PyTorch {torch.__version__} on {torch.get_num_threads()} threads, float64."
    )
    for size, sizes in SIZES.items():
        title = f"Value and gradient, {size}: vectors of {sizes['v']:,}, matrices of {sizes['n']}²"
        table(title, function_rows(sizes, options.only), options.quick)
    rows = [(label, make()) for label, make in TRANSFORMS.items() if options.only in label]
    table("Transforms", [(label, calls, calls) for label, calls in rows], options.quick)


if __name__ == "__main__":
    main()
