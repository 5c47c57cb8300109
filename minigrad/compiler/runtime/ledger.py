"""Whether compiling still pays for a function whose path depends on its values.

The times are estimates and not measurements, so that the same calls always run the same code.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from minigrad.autodiff import Node
from minigrad.autodiff.checks import guard
from minigrad.autodiff.op import detach, identity
from minigrad.compiler.frontend.tracing import Recording

_OPENING = 12  # Within so many calls, each new path is compiled at once.
_TRIAL = 32  # After so many, a function that has lost time is given up.
_INVESTED = 0.05  # The share of the time in Python that counts as gained, to start from.
_MARGIN = 3  # Another path is compiled once this many times its cost has been gained.
_FEW_BRANCHES, _SAMPLE = 3, 1000


class Cost(NamedTuple):
    """Seconds: for a call in Python, for one as machine code, and for making that."""

    plain: float
    native: float
    compiling: float
    iterates: bool  # Python looked at many values, as it does in a loop that runs until it is done.

    @classmethod
    def of(cls, trace: Recording, values: int, cycles: float, kernels: int, hosts: int) -> Cost:
        """Estimate from a trace, and from its program: its size, and the work of one run."""
        sample = list(islice(trace.nodes, 0, None, len(trace.nodes) // _SAMPLE + 1))
        ops = sum(map(_seconds, sample)) * len(trace.nodes) / len(sample)
        arithmetic = 3e-10 * cycles
        plain, native = max(ops, 2e-8 * kernels) + arithmetic, 2e-6 + arithmetic + 5e-6 * hosts
        return cls(plain, native, 0.02 + 5e-4 * values, trace.branches > _FEW_BRANCHES)


def _seconds(node: Node) -> float:
    if node.op in (None, identity, detach, guard):
        return 0
    return 8e-7 * node.requires_grad + (4e-7 if node.value.ndim else 3e-8)


class Ledger:
    """The time that one kind of call has gained from its entries, and lost by trying them."""

    def __init__(self) -> None:
        self.balance = 0.0
        self.hits = self.misses = 0

    def hit(self, cost: Cost, times: int = 1, tried: Sequence[Cost] = ()) -> None:
        """Note calls that ran as machine code, maybe after other entries had failed."""
        self.balance += times * (cost.plain - cost.native) - sum(each.native for each in tried)
        self.hits += times

    def miss(self, tried: Sequence[Cost]) -> bool:
        """Note a call for which all entries failed. Tell whether to compile its path too."""
        self.balance += _INVESTED * tried[0].plain - sum(each.native for each in tried)
        self.misses += 1
        is_early = len(tried) == self.misses == 1 or self.hits + self.misses < _OPENING
        if is_early and not tried[0].iterates:
            return True
        if self.balance < _MARGIN * tried[0].compiling:
            return False
        self.balance -= tried[0].compiling
        return True

    def is_losing(self, paths: int) -> bool:
        """Tell whether the function would be faster in Python. An `if` alone never makes it so."""
        is_erratic = paths > 2 or self.misses > self.hits
        return is_erratic and self.balance < 0 and self.hits + self.misses > _TRIAL
