"""Whether compiling still pays for a function whose path depends on its values.

The times are estimates and not measurements, so that the same calls always run the same code.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_OPENING = 12  # Within so many calls, each new path is compiled at once.
_TRIAL = 32  # After so many, a function that has lost time is given up.
_INVESTED = 0.05  # The share of the time in Python that may go into compiling.


class Cost(NamedTuple):
    """Seconds: for a call in Python, for one as machine code, and for making that."""

    plain: float
    native: float
    compiling: float

    @classmethod
    def of(cls, ops: int, on_numbers: int, values: int, cycles: float, hosts: int) -> Cost:
        """Estimate from the ops of a trace, those on Python's numbers, and its program's size."""
        arithmetic = 3e-10 * cycles
        plain = 5e-7 * (ops - on_numbers) + 5e-8 * on_numbers + arithmetic
        return cls(plain, 1.5e-6 + arithmetic + 5e-6 * hosts, 0.02 + 5e-4 * values)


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
        if (len(tried) == self.misses == 1) or self.hits + self.misses < _OPENING:
            return True
        if self.balance < tried[0].compiling:
            return False
        self.balance -= tried[0].compiling
        return True

    def is_losing(self, paths: int) -> bool:
        """Tell whether the function would be faster in Python. An `if` alone never makes it so."""
        is_erratic = paths > 2 or self.misses > self.hits
        return is_erratic and self.balance < 0 and self.hits + self.misses > _TRIAL
