"""The loop over epochs and batches, from a trace of one step: as machine code, or replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff import Function, Tensor, current_mode
from minigrad.compiler.errors import Failed, Failure, Uncompilable
from minigrad.compiler.runtime.replay import Replay
from minigrad.compiler.runtime.steps import Steps
from minigrad.compiler.target.machine import UNAVAILABLE, available, blas_at_rest
from minigrad.nn.module import evaluate
from minigrad.train.epochs import Epochs
from minigrad.train.optimizers import Optimizer

_MOST_TRACES = 50  # A callback that changes the model more often than this is not worth following.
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
    if jit is True and not available():
        raise ImportError(f"jit=True cannot compile: {UNAVAILABLE}")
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
        self.native, self.insists, self.compiled = native, insists, native
        self._loops: dict[Any, Any] = {}
        self._traces, self._failed, self._avoids = 0, False, Failure(0)

    def _loop(self, step: Function, arrays: Any, size: int, scheduled: bool, in_order: bool) -> Any:
        if current_mode().anomaly:
            raise Uncompilable("detect_anomaly has to see each op")
        self._traces += 1
        if self._traces > _MOST_TRACES and not self.insists:
            raise Uncompilable("it changes all the time")
        rate = self.optimizer._lr
        if not self.native:
            return Replay(Steps(step, arrays, size, self.arrays), rate if scheduled else None)
        from minigrad.compiler.runtime.loop import Loop  # With it comes the whole code generator.

        with blas_at_rest(sum(p.size for p in self.optimizer.params)):
            steps = Steps(step, arrays, size, self.arrays, self._avoids)
        return Loop(steps, rate, scheduled, in_order)

    def _traced(
        self, step: Function, arrays: Any, size: int, orders: Any, rates: Any = None
    ) -> np.ndarray | None:
        """Run a traced loop, which is made anew whenever it is out of date; or return `None`."""
        if self._failed:
            return None
        try:
            key = step, rates is None, (in_order := isinstance(orders, int))
            if key not in self._loops or not self._loops[key].steps.holds():
                self._loops[key] = self._loop(step, arrays, size, rates is not None, in_order)
            return self._loops[key].run(orders, rates)
        except Failed as rare:
            self._avoids |= rare.failure
            del self._loops[key]
            return self._traced(step, arrays, size, orders, rates)
        except Uncompilable as reason:
            if self.insists:
                raise Uncompilable(
                    f"The training step cannot be compiled: {reason}. "
                    'With jit="auto" it runs uncompiled.'
                ) from reason.__cause__
            self._failed, self.compiled = True, False
            return None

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
