"""The loop over epochs and batches, from a trace of one step: as machine code, or replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from minigrad import compiling
from minigrad.autodiff import Function
from minigrad.nn.module import evaluate
from minigrad.train.epochs import Epochs
from minigrad.train.optimizers import Optimizer

if TYPE_CHECKING:
    from minigrad.compiling import Attempts

_EVALUATED_AT_ONCE = 256
_FEWEST_REPLAYED = 100  # Tracing takes as long as some 50 steps.
_MOST_WEIGHTS_REPLAYED = 30_000  # Past this the time is NumPy's, and updates in blocks are faster.


def fastest(
    loop: Epochs, epochs: int, work: compiling.Work, weights: int, jit: int | str
) -> Epochs:
    """Return the loop that will be fastest for this many epochs. `jit` is as for `fit`."""
    if not isinstance(loop.optimizer, Optimizer):
        if jit is True:
            raise RuntimeError("Only a subclass of mg.Optimizer is compiled. Leave out jit=True.")
        return loop
    if isinstance(loop, TracedEpochs) and loop.native:
        return loop
    if jit is True:
        compiling.require_compiler()
    steps = epochs * math.ceil(len(loop.arrays[0]) / loop.batch_size)
    native = jit is True or bool(jit and steps >= work.calls_to_pay() and compiling.available())
    replays = steps >= _FEWEST_REPLAYED and weights <= _MOST_WEIGHTS_REPLAYED
    is_new = native or (replays and not isinstance(loop, TracedEpochs))
    attempts = compiling.attempts(insists=jit is True) if is_new else None
    return loop if attempts is None else TracedEpochs(loop, native, attempts)


class TracedEpochs(Epochs):
    """Runs the same epochs as `loop`, but from a trace. If tracing fails, it calls the step.

    If `native`, the trace becomes machine code. Otherwise it is replayed in NumPy, and only if the
    step is all minigrad's own code, so that a user's code still runs at every step.
    """

    def __init__(self, loop: Epochs, native: bool, attempts: Attempts) -> None:
        super().__init__(loop.step, loop.arrays, loop.batch_size, loop.optimizer)
        self.native, self.compiled, self.attempts = native, native, attempts

    def _traced(
        self, step: Function, arrays: Any, size: int, orders: Any, rates: Any = None
    ) -> np.ndarray | None:
        """Run a traced loop, which is made anew whenever it is out of date; or return `None`."""
        rate, known = self.optimizer._lr, self.arrays
        totals = self.attempts.epochs(step, arrays, size, orders, rates, rate, known, self.native)
        self.compiled = self.compiled and totals is not None
        return totals

    def run(self, orders: np.ndarray | int, rates: Sequence[float] | None) -> np.ndarray:
        totals = self._traced(self.step, self.arrays, self.batch_size, orders, rates)
        if totals is None:
            return super().run(orders, rates)
        if rates is not None:
            self.optimizer.lr = rates[-1]
        return totals

    def evaluator(  # type: ignore[override]
        self, loss: Function, arrays: Sequence[np.ndarray]
    ) -> Callable[[], float]:
        in_numpy, step = super().evaluator(loss, arrays), partial(evaluate, loss)

        def total() -> float:
            totals = self._traced(step, arrays, _EVALUATED_AT_ONCE, 1)
            return in_numpy() if totals is None else float(totals[0])

        return total if self.native else in_numpy
