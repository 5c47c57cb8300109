"""How often gradient checkers catch a planted fault, and how often they accuse a correct program.

Both checkers judge the same gradients, minigrad's, with their default settings: PyTorch's sees each
function as a `torch.autograd.Function`. Run from a clone: `python benchmarks/checker.py [--quick]`.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import minigrad as mg
from minigrad.engine.trees import flatten

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.check.trials import FAULTS, RULES, correct_program, planted


def torch_passes(f, args, dtype=None):
    """Run `torch.autograd.gradcheck` on a NumPy function with minigrad's backward pass."""

    def joined(*xs):
        return np.concatenate([y.reshape(-1) for y in flatten(f(*xs))[0]])

    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *xs):
            value, ctx.pullback = mg.vjp(joined, *(x.detach().numpy() for x in xs))
            return torch.tensor(value)

        @staticmethod
        def backward(ctx, g):
            return tuple(map(torch.tensor, ctx.pullback(g.numpy())))

    inputs = [torch.tensor(np.array(x, dtype), requires_grad=True) for x in args]
    return torch.autograd.gradcheck(Wrapped.apply, inputs, raise_exception=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="try a small sample")
    stride = 20 if parser.parse_args().quick else 1
    warnings.simplefilter("ignore")  # PyTorch warns at each float32 input.
    rows = {}

    for fault in FAULTS:
        counts = rows[f"caught: {fault}"] = Counter()
        for rule in RULES[::stride]:
            with planted(rule, fault) as host:
                report = mg.gradcheck(host.function, *host.args, raises=False)
                counts.update(
                    cases=1,
                    minigrad=report.verdict == "wrong" and report.culprit == rule[0],
                    torch=not torch_passes(host.function, host.args),
                    widened=not torch_passes(host.function, host.args, np.float64),
                )
    for seed in range(1000 // stride):
        f = correct_program(seed)
        rows.setdefault(f"false alarms: {f.args[0].dtype}", Counter()).update(
            cases=1,
            minigrad=not mg.gradcheck(f, *f.args, raises=False),
            torch=not torch_passes(f, f.args),
            widened=not torch_passes(f, f.args, np.float64),
        )

    print("| | cases | minigrad | PyTorch | PyTorch, inputs cast to float64 |")
    print("|---|---|---|---|---|")
    for name, counts in rows.items():
        shares = (counts[key] / counts["cases"] for key in ("minigrad", "torch", "widened"))
        print(f"| {name} | {counts['cases']} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    print("\nFor minigrad, a fault counts as caught only if the report names the op.")
    print("PyTorch's default rtol is 1e-3, so it lets a 0.1% error pass by design.")


if __name__ == "__main__":
    main()
