"""The loss of a worked step: read as `fit` reads it, and written as the lectures write it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Tensor
from minigrad.nn import losses
from minigrad.nn.losses import ENTROPIES

Loss = Callable[[Tensor, Tensor], Tensor]


class LossFormula(NamedTuple):
    """A loss as `factor` Σ `term`, and its derivative by one output, whose error is `{e}`.

    That of a cross-entropy is by the logit.
    """

    factor: str
    term: str
    derivative: str


_SQUARES = LossFormula("½ ", "({t} − {z})²", "{e}")
FORMULAS = {
    "sse": _SQUARES,
    "perceptron": _SQUARES,
    "mse": LossFormula("", "({t} − {z})²", "2 × {e}"),
    "mae": LossFormula("", "abs({t} − {z})", "sign{e}"),
    "huber": LossFormula("", "huber({t} − {z})", "clip({e}, −1, 1)"),
    "cross_entropy": LossFormula("−", "{t} × ln({z})", "{e}"),
    "binary_cross_entropy": LossFormula("−", "({t} × ln({z}) + (1 − {t}) × ln(1 − {z}))", "{e}"),
}


class Criterion(NamedTuple):
    """One of `fit`'s losses by `name`, or else a user's `function`."""

    name: str | None
    function: Loss | None = None
    summed: bool = True  # Over the patterns, rather than their mean.

    def __call__(self, z: Tensor, t: Tensor) -> Tensor:
        if self.function:
            return self.function(z, t)
        loss = getattr(losses, "sse" if self.name == "perceptron" else str(self.name))
        return loss(z, t, logits=True) if self.name in ENTROPIES else loss(z, t)

    def divisor(self, output: np.ndarray) -> str:
        """Write the division that makes a built-in loss a mean, if it needs one."""
        count = 1 if self.summed else len(output) if self.name == "cross_entropy" else output.size
        return f" / {count}" if count > 1 else ""
