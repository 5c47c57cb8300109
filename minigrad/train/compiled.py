"""The loop over epochs and batches, as machine code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from minigrad.compiler.loop import Loop
from minigrad.compiler.machine import available
from minigrad.compiler.tracing import Uncompilable
from minigrad.engine.mode import current_mode
from minigrad.nn.module import evaluate
from minigrad.train.epochs import Epochs
from minigrad.train.optimizers import Optimizer

_MOST_TRACES = 50  # A callback that changes the model more often than this is not worth following.
_EVALUATED_AT_ONCE = 256


def pays(steps: float, weights: int, batch_size: int) -> bool:
    """Tell whether this many steps would take longer in NumPy than compiling them does."""
    seconds_per_step = 40e-6 + weights * (3e-9 + batch_size * 1e-10)
    return steps * seconds_per_step > 0.04 and steps > 20 and available()


class CompiledEpochs(Epochs):
    """`Epochs` in machine code. Where that fails it runs in Python, unless it `insists`."""

    def __init__(
        self,
        step: Callable[..., Any],
        arrays: Sequence[np.ndarray],
        batch_size: int,
        optimizer: Any,
        insists: bool,
    ) -> None:
        super().__init__(step, arrays, batch_size, optimizer)
        self.insists, self.compiled = insists, True
        self._loops: dict[Any, Loop] = {}
        self._traces = 0

    def _natively(self, key: Any, make: Callable[[], Loop], *args: Any) -> np.ndarray | None:
        """Run a loop, which is made anew whenever its trace is out of date."""
        try:
            if self.compiled and not (key in self._loops and self._loops[key].holds()):
                if current_mode().anomaly:
                    raise Uncompilable("detect_anomaly has to see each op")
                self._traces += 1
                if self._traces > _MOST_TRACES and not self.insists:
                    raise Uncompilable("it changes all the time")
                self._loops[key] = make()
            return self._loops[key].run(*args) if self.compiled else None
        except Uncompilable as reason:
            if self.insists:
                raise Uncompilable(
                    f"The training step cannot be compiled: {reason}. "
                    'With jit="auto" it runs uncompiled.'
                ) from reason.__cause__
            self.compiled = False
            return None

    def run(self, orders: np.ndarray | int, rates: Sequence[float] | None) -> np.ndarray:
        def make() -> Loop:
            if rates is None:
                return Loop(self.step, self.arrays, self.batch_size)
            if not isinstance(self.optimizer, Optimizer):
                raise Uncompilable("a schedule needs one of minigrad's optimizers")
            return Loop(self.step, self.arrays, self.batch_size, self.optimizer._lr)

        totals = self._natively("training", make, orders, rates)
        if totals is None:
            return super().run(orders, rates)
        if rates is not None:
            self.optimizer.lr = rates[-1]
        return totals

    def evaluator(  # type: ignore[override]
        self, loss: Callable[..., Any], arrays: Sequence[np.ndarray]
    ) -> Callable[[], float]:
        in_numpy = super().evaluator(loss, arrays)
        make = partial(
            Loop, partial(evaluate, loss), arrays, _EVALUATED_AT_ONCE, ignore=self.arrays
        )

        def total() -> float:
            totals = self._natively(make, make, 1)
            return in_numpy() if totals is None else float(totals[0])

        return total
