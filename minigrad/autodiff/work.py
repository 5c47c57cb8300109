"""The one rule for whether compiling pays, and the estimates of time that it uses.

It never reads the clock, so equal calls run the same code, and give the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from minigrad.engine.graph import Node

_PRODUCTS = {"matmul", "dot", "affine"}


class Work(NamedTuple):
    """What one call of a function does.

    Attributes:
        ops: How many ops on tensors it runs.
        entries: How many numbers those calls write.
        products: How many multiplications its matrix products take.
        kernels: How many of its ops differ. A loop's body is compiled only once.
    """

    ops: float
    entries: float
    products: float
    kernels: int

    @classmethod
    def of(cls, nodes: Sequence[Node], rows: float = 1) -> Work:
        """Count the work of a graph and of its sweep, for `rows` times as many patterns."""
        computed = [node for node in nodes if node.op]
        weights = sum(node.value.size for node in nodes if not node.op)
        entries = rows * sum(node.value.size for node in computed if node.op.kind != "linear")
        # The factors and the result of a matrix product have n k, k m and n m entries.
        sizes = [(*x.args[:2], x.value) for x in computed if x.op.name in _PRODUCTS]
        products = rows * sum(math.sqrt(a.size * b.size * out.size) for a, b, out in sizes)
        kinds = {(node.op, node.value.shape) for node in computed}
        kernels = len(kinds) + len(nodes) - len(computed)
        return cls(3 * len(nodes), 3 * entries + weights, 3 * products, kernels)

    @property
    def seconds(self) -> float:
        """About how long a call takes uncompiled."""
        return 2e-6 * self.ops + 2e-9 * self.entries + 2e-11 * self.products

    @property
    def seconds_to_compile(self) -> float:
        """About how long compiling takes."""
        return 0.03 + 0.003 * self.kernels

    def calls_to_pay(self) -> int:
        """Return how many uncompiled calls take as long as compiling does. Then compiling pays."""
        return math.ceil(self.seconds_to_compile / self.seconds) + 3  # Tracing takes three more.
