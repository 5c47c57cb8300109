"""Machine code that minigrad makes for itself, and does without where a function has none."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import numpy as np

from minigrad.autodiff import Function, Tensor, current_mode
from minigrad.compiler.errors import Failed, Failure, Uncompilable
from minigrad.compiler.runtime.replay import Replay
from minigrad.compiler.runtime.steps import Steps
from minigrad.compiler.target.machine import one_blas_thread
from minigrad.forks import no_fork

_MOST_TRACES = 50  # A callback that changes the model more often than this is not worth following.


class Runnable(Protocol):
    """What is made from a trace."""

    steps: Steps

    @property
    def run(self) -> Callable[..., np.ndarray]: ...


class Attempts:
    """Keeps what was made from traces up to date, until something cannot be compiled.

    Args:
        insists: That is then an error.

    Attributes:
        failed: Python has taken over.
        has_run: Something that was made did run.
    """

    def __init__(self, insists: bool = False) -> None:
        self.insists, self.failed, self.has_run = insists, False, False
        self._made: dict[Hashable, Runnable] = {}
        self._traces, self._avoids = 0, Failure(0)

    def as_jit(self, epoch: int) -> bool | int | str:
        """Return the `jit` with which `fit` repeats these attempts, which began at this epoch."""
        if self.failed:  # Only "auto" can give up on the way.
            return self.has_run and "auto"
        return epoch or True

    def run(
        self, key: Hashable, make: Callable[[Failure], Runnable], *args: object
    ) -> np.ndarray | None:
        """Run what `make(failures to avoid)` gives, or return `None` for Python to do the work."""
        if self.failed:
            return None
        try:
            if key not in self._made or not self._made[key].steps.holds():
                if current_mode().anomaly:
                    raise Uncompilable("detect_anomaly has to see each op")
                self._traces += 1
                if self._traces > _MOST_TRACES and not self.insists:
                    raise Uncompilable("it changes all the time")
                with no_fork():
                    self._made[key] = make(self._avoids)
            result = self._made[key].run(*args)
            self.has_run = True
            return result
        except Failed as rare:
            self._avoids |= rare.failure
            del self._made[key]
            return self.run(key, make, *args)
        except Uncompilable as reason:
            if self.insists:
                raise Uncompilable(
                    f"The training step cannot be compiled: {reason}. "
                    'With jit="auto" it runs uncompiled.'
                ) from reason.__cause__
            self.failed = True
            return None

    def epochs(
        self,
        step: Function,
        arrays: Sequence[np.ndarray],
        size: int,
        orders: np.ndarray | int,
        rates: Sequence[float] | None,
        rate: Tensor,
        ignore: Sequence[object],
        native: bool,
    ) -> np.ndarray | None:
        """Do `run` for a loop over batches, by a `EpochLoop` if `native`, and else by a `Replay`."""
        scheduled, in_order = rates is not None, isinstance(orders, int)

        def make(avoids: Failure) -> Runnable:
            if not native:
                return Replay(Steps(step, arrays, size, ignore), rate if scheduled else None)
            from minigrad.compiler.runtime.loop import (
                EpochLoop,
            )  # With it comes the code generator.

            with one_blas_thread():
                steps = Steps(step, arrays, size, ignore, avoids)
            return EpochLoop(steps, rate, scheduled, in_order)

        return self.run((step, scheduled, in_order), make, orders, rates)

    def call(
        self,
        function: Function,
        arrays: Sequence[np.ndarray],
        ignore: Sequence[object] = (),
        scratch: Sequence[Tensor] = (),
        threads: bool = True,
    ) -> np.ndarray | None:
        """Do `run` for one call of a function of some rows, as `Call` describes it."""

        def make(avoids: Failure) -> Runnable:
            from minigrad.compiler.runtime.call import Call  # With it comes the code generator.

            with one_blas_thread():
                steps = Steps(function, arrays, len(arrays[0]), ignore, avoids)
            return Call(steps, scratch, threads)

        return self.run((function, len(arrays[0])), make, *arrays)
