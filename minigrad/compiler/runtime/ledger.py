"""Whether compiling still pays for a function whose path depends on its values.

Each path needs machine code of its own, and a call tries those in turn. So a ledger adds up the
time that compiled calls save and the time that failed tries waste. A new path is compiled only out
of the savings. All times are estimates from `Work`, so equal calls always run the same code.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from minigrad.autodiff import Node
from minigrad.autodiff.checks import guard
from minigrad.autodiff.op import detach, identity
from minigrad.autodiff.work import Work
from minigrad.compiler.frontend.tracing import Recording

if TYPE_CHECKING:
    from minigrad.compiler.codegen.program import Executable

_OPENING = 12  # During this many calls, each new path is compiled at once.
_TRIAL = 32  # After this many calls, a function that has lost time runs uncompiled for good.
_INVESTED = 0.05  # This share of an uncompiled call's time counts as saved, so that savings start.
_MARGIN = 3  # A path is compiled once the savings are this many times the time to compile it.
_FEW_BRANCHES = 3  # More branches on values suggest a loop that runs until it has converged.
_SAMPLE = 1000  # The most nodes that are looked at, to estimate the time of a long trace.


class Cost(NamedTuple):
    """What one path of a function costs.

    Attributes:
        plain: The seconds for a call in Python.
        native: The seconds for a call of the machine code.
        compiling: The seconds for making that code.
        iterates: Whether it branches on so many values that the next path will likely differ.
    """

    plain: float
    native: float
    compiling: float
    iterates: bool

    @classmethod
    def of(cls, trace: Recording, program: Executable) -> Cost:
        """Estimate the cost from a trace and its program. Both ways do the same arithmetic."""
        sample = list(islice(trace.nodes, 0, None, len(trace.nodes) // _SAMPLE + 1))
        ops = sum(map(_as_tensor_ops, sample)) * len(trace.nodes) / len(sample)
        # A scan's passes are not in the trace, but show in how often kernels run. And six of the
        # program's values take about as long to compile as one op of a network does.
        plain = Work(max(ops, program.kernel_calls / 100), 0, 0, len(program.function.values) // 6)
        native = Work(1 + 2.5 * len(program.hosts), 0, 0, 0)  # Only the calls in and out.
        times = plain.seconds + program.seconds, native.seconds + program.seconds
        return cls(*times, plain.seconds_to_compile, trace.branches > _FEW_BRANCHES)


def _as_tensor_ops(node: Node) -> float:
    """Return a node's uncompiled time, in ops on tensors. Plain arrays and scalars are quicker."""
    if node.op in (None, identity, detach, guard):
        return 0
    return 0.4 * node.requires_grad + (0.2 if node.value.ndim else 0.015)


class Ledger:
    """The seconds that one kind of call has saved by machine code, less those it has wasted."""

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
