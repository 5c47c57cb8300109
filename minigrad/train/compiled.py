"""The loop over epochs and batches, from a trace of one step: as machine code, or replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff import Function, Tensor
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.runtime.attempts import Attempts, Runnable, require_compiler
from minigrad.compiler.runtime.replay import Replay
from minigrad.compiler.runtime.steps import Steps
from minigrad.compiler.target.machine import available, blas_at_rest
from minigrad.nn.module import evaluate
from minigrad.train.epochs import Epochs
from minigrad.train.optimizers import Optimizer

_EVALUATED_AT_ONCE = 256
_REUSE = 10  # About how much more such a step takes, beside the time to compile it.
_FEWEST_REPLAYED = 100  # Tracing takes as long as some 50 steps.
_MOST_WEIGHTS_REPLAYED = 30_000  # Past this the time is NumPy's, and updates in blocks are faster.


def fastest(
    loop: Epochs, epochs: int, parameters: Sequence[Tensor], jit: int | str, reuses: bool = False
) -> Epochs:
    """Return the loop that will be fastest for this many epochs. `jit` is as for `fit`.

    A model that `reuses` its weights along an image or a sequence is slower than their number says.
    """
    if not isinstance(loop.optimizer, Optimizer):
        if jit is True:
            raise Uncompilable("Only a subclass of mg.Optimizer is compiled. Leave out jit=True.")
        return loop
    if isinstance(loop, TracedEpochs) and loop.native:
        return loop
    if jit is True:
        require_compiler()
    steps = epochs * math.ceil(len(loop.arrays[0]) / loop.batch_size)
    weights = sum(p.size for p in parameters)
    seconds_in_numpy = steps * (40e-6 + weights * (3e-9 + loop.batch_size * 1e-10))
    if reuses:
        seconds_in_numpy *= _REUSE
    if jit is True or (jit and seconds_in_numpy > 0.04 and steps > 20 and available()):
        return TracedEpochs(loop, native=True, insists=jit is True)
    replay_pays = steps >= _FEWEST_REPLAYED and weights <= _MOST_WEIGHTS_REPLAYED
    if replay_pays and not isinstance(loop, TracedEpochs):
        return TracedEpochs(loop, native=False)
    return loop


class TracedEpochs(Epochs):
    """Does what `loop` does, from a trace. Where that fails it calls the step, unless it `insists`.

    Unless it is `native` it traces only minigrad's own code, so users' code runs at every step.
    """

    def __init__(self, loop: Epochs, native: bool, insists: bool = False) -> None:
        super().__init__(loop.step, loop.arrays, loop.batch_size, loop.optimizer)
        self.native, self.compiled, self.attempts = native, native, Attempts(insists)

    def _traced(
        self, step: Function, arrays: Any, size: int, orders: Any, rates: Any = None
    ) -> np.ndarray | None:
        """Run a traced loop, which is made anew whenever it is out of date; or return `None`."""
        rate, scheduled, in_order = self.optimizer._lr, rates is not None, isinstance(orders, int)

        def make(avoids: Failure) -> Runnable:
            if not self.native:
                return Replay(Steps(step, arrays, size, self.arrays), rate if scheduled else None)
            from minigrad.compiler.runtime.loop import Loop  # With it comes the code generator.

            with blas_at_rest(sum(p.size for p in self.optimizer.params)):
                steps = Steps(step, arrays, size, self.arrays, avoids)
            return Loop(steps, rate, scheduled, in_order)

        totals = self.attempts.run((step, scheduled, in_order), make, orders, rates)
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
