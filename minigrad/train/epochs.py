"""The loop over epochs and batches, in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import Function, Tensor, constant, value_of
from minigrad.data import row_blocks
from minigrad.nn.module import evaluate


class Epochs:
    """Calls `step(*batch)`, which returns the loss summed over the batch, for all of `arrays`."""

    compiled = False

    def __init__(
        self,
        step: Function,
        arrays: Sequence[np.ndarray],
        batch_size: int,
        optimizer: Any,
    ) -> None:
        self.step, self.arrays = step, arrays
        self.batch_size, self.optimizer = batch_size, optimizer

    def run(self, orders: np.ndarray | int, rates: Sequence[float] | None) -> np.ndarray:
        """Run some epochs, and return the summed loss of each.

        Args:
            orders: For each epoch a row with the order of the patterns; or, to take them as they
                come, the number of epochs.
            rates: The learning rate of each epoch, or `None` to leave it as it is.
        """
        step, totals = self.step, []
        for epoch, order in enumerate([None] * orders if isinstance(orders, int) else orders):
            if rates is not None:
                self.optimizer.lr = rates[epoch]
            total = 0.0
            for batch in batches(self.arrays, self.batch_size, order):
                total += float(step(*batch))
            totals.append(total)
        return np.array(totals)

    @staticmethod
    def evaluator(loss: Function, arrays: Sequence[np.ndarray]) -> Callable[[], float]:
        """Make a function that sums `loss(*batch)` over `arrays`, with no gradient or dropout."""
        return lambda: sum(
            float(value_of(evaluate(loss, *[constant(array[rows]) for array in arrays])))
            for rows in row_blocks(len(arrays[0]))
        )


def batches(arrays: Sequence[np.ndarray], size: int, order: Any = None) -> Iterator[list[Tensor]]:
    """Yield the rows of the arrays as tensors, `size` at a time. In their own order, no copies."""
    if order is not None and size > 1:
        for start in range(0, len(order), size):
            rows = order[start : start + size]
            yield [constant(array.take(rows, 0)) for array in arrays]
    else:
        for start in range(0, len(arrays[0]), size) if order is None else order:
            yield [constant(array[start : start + size]) for array in arrays]
