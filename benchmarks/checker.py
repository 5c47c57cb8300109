"""How often gradient checkers catch a planted fault, and how often they accuse a correct program.

Both checkers judge the same gradients, minigrad's, with their default settings: PyTorch's sees each
function as a `torch.autograd.Function`. Then minigrad's marks generated submissions of
hand-written backpropagation: with slips, unfinished, and right but for an ε.
Run from a clone: `python benchmarks/checker.py [--quick]`.
"""

import argparse
import sys
import time
import timeit
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import minigrad as mg
from minigrad.autodiff.trees import flatten

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.check.submissions import (
    SLIPS,
    UNFINISHED,
    Submission,
    altered,
    mark,
    off_by_a_thousandth,
    submission,
    with_two_slips,
)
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


def rules(stride):
    warnings.simplefilter("ignore")  # PyTorch warns at each float32 input.
    rows, verdicts = {}, Counter()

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
        verdict = mg.gradcheck(f, *f.args, raises=False).verdict
        verdicts[verdict] += 1
        rows.setdefault(f"false alarms: {f.args[0].dtype}", Counter()).update(
            cases=1,
            minigrad=verdict not in ("ok", "inconclusive"),
            torch=not torch_passes(f, f.args),
            widened=not torch_passes(f, f.args, np.float64),
        )

    print("| | cases | minigrad | PyTorch | PyTorch, inputs cast to float64 |")
    print("|---|---|---|---|---|")
    for name, counts in rows.items():
        shares = (counts[key] / counts["cases"] for key in ("minigrad", "torch", "widened"))
        print(f"| {name} | {counts['cases']} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    print(f"\nminigrad's verdicts on the correct programs: {dict(verdicts)}")
    print("For minigrad, a fault counts as caught only if the report names the op.")
    print("PyTorch's default rtol is 1e-3, so it lets a 0.1% error pass by design.")


def submissions(stride):
    seeds = range(10_000, 10_400, stride)  # The tests use seeds from 0.
    groups = {
        kind: [submission([seed, number], [kind]) for seed in seeds[::10]]
        for number, kind in enumerate(SLIPS)
    }
    groups["two slips at once"] = map(with_two_slips, seeds[::2])
    marks = {name: list(map(mark, works)) for name, works in groups.items()}
    marks["all"] = sum(marks.values(), [])
    print("\n| slip | submissions | caught | named | misnamed |\n|---|---|---|---|---|")
    for name, found in marks.items():
        shares = np.mean([(m.caught, m.named, m.misnamed) for m in found], axis=0)
        print(f"| {name} | {len(found)} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    verdicts = Counter(submission(seed).check().verdict for seed in seeds[::2])
    alarms = verdicts.total() - verdicts["ok"]
    print(f"\nFalse alarms on right submissions: {alarms} of {verdicts.total()} {dict(verdicts)}")


def marking(stride):
    groups = {name: {"edit": edit} for name, edit in UNFINISHED.items()} | {
        "one gradient is off by 0.1%": {"edit": off_by_a_thousandth},
        "the same, with an ε in the loss": {"edit": off_by_a_thousandth, "with_epsilon": True},
        "right, with an ε in the loss": {"with_epsilon": True},
    }
    verdicts = "ok", "inconclusive", "wrong"
    print(f"\n| work | submissions | {' | '.join(verdicts)} |\n|---|---|---|---|---|")
    for name, options in groups.items():
        seeds = range(20_000, 20_200, stride)
        found = Counter(altered(seed, **options).check().verdict for seed in seeds)
        print(f"| {name} | {found.total()} | {' | '.join(str(found[v]) for v in verdicts)} |")


def scaling():
    print("\n| parameters | right (s) | with two slips (s) |\n|---|---|---|")
    for width in (70, 223):
        work, times = Submission(np.random.default_rng(0), depth=3, width=width), []
        for slips in ({}, {"sign": {1, 2, 3}, "missing f′": {1}}):
            work.plant(slips)
            times.append(min(timeit.repeat(work.check, timer=time.process_time, number=1)))
        count = sum(x.size for x in work.arrays.values())
        print(f"| {count:,} | {' | '.join(f'{seconds:.2f}' for seconds in times)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="try a small sample")
    parser.add_argument("--only", choices=["rules", "submissions"], help="run one part")
    options = parser.parse_args()
    stride = 20 if options.quick else 1
    if options.only != "submissions":
        rules(stride)
    if options.only != "rules":
        submissions(stride)
        marking(stride)
        scaling()


if __name__ == "__main__":
    main()
