"""An objective as a function of one vector, as the whole-batch methods see it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from minigrad.autodiff import (
    Array,
    Function,
    Tensor,
    assign,
    constant,
    gradients,
    is_complex,
    value_of,
)
from minigrad.data import row_blocks
from minigrad.nn.parameters import frozen
from minigrad.ops.vectors import Layout, joined, real_size
from minigrad.train.objective import Objective

if TYPE_CHECKING:
    from minigrad.compiling import Attempts


class FlatObjective:
    """Moves values between a model's parameters and a float64 vector of their free entries.

    A complex entry is two in the vector.

    Attributes:
        native: Runs functions of the vector as machine code, once it is set.
        work: That of one step of the method.
    """

    has_threads = True  # Whether compiled code may use several.

    def __init__(self, objective: Objective, weight_decay: float = 0) -> None:
        self.objective, self.parameters = objective, objective.parameters
        # The decay is meant for the loss of the whole set; here that is summed over the patterns.
        self.decay = weight_decay * (1 if objective.summed else len(objective.arrays[0]))
        self.layout = Layout(self.parameters)
        self._whole, self._point = joined(map(value_of, self.parameters)), Tensor(0.0)
        self.native: Attempts | None = None
        self._steps: dict[Function, Function] = {}
        self._with_gradient: dict[Function, Function] = {}
        self.work = objective.output.work(len(objective.arrays[0]))
        masks = [(p, frozen(p)) for p in self.parameters]
        fixed = joined(
            np.zeros(real_size(p)) if mask is None else mask.repeat(2 if is_complex(p) else 1)
            for p, mask in masks
        )
        self.free = np.flatnonzero(fixed == 0) if fixed.any() else slice(None)

    def read(self) -> np.ndarray:
        """Return the model's vector."""
        return joined(map(value_of, self.parameters))[self.free]

    def write(self, x: Array) -> None:
        """Give the model these values."""
        whole = x
        if len(x) < len(self._whole):
            whole = np.array(self._whole, like=x)
            whole[self.free] = x
        for p, value in zip(self.parameters, self.layout.unpack(whole.copy())):
            assign(p, value)

    def evaluate(self, x: np.ndarray, function: Function, *arrays: np.ndarray) -> np.ndarray:
        """Return `function(*arrays)`, where the arrays become tensors and the model is at `x`."""
        if self.native is not None:
            assign(self._point, x.copy())
            if function not in self._steps:
                self._steps[function] = partial(_at, self, self._point, self.objective, function)
            known = self, *self.objective.arrays
            found = self.native.call(
                self._steps[function], arrays, known, self.parameters, self.has_threads
            )
            if found is not None:
                return found
        self.write(x)
        return value_of(function(*map(constant, arrays)))

    def differentiate(
        self, x: np.ndarray, term: Function, blocks: Iterable[Sequence[np.ndarray]] = ((),)
    ) -> tuple[float, np.ndarray]:
        """Return the value and the gradient at `x` of the decay and the sum of `term(*block)`."""
        value, gradient = self.decay / 2 * (x @ x), self.decay * x
        if term not in self._with_gradient:
            self._with_gradient[term] = partial(_with_gradient, term, self.parameters)
        for block in blocks:
            both = self.evaluate(x, self._with_gradient[term], *block)
            value += both[0]
            gradient += both[1:][self.free]
        return value, gradient

    def value_and_gradient(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss summed over all patterns, with the decay, and its gradient."""
        arrays = self.objective.arrays
        # A user's loss gets all patterns at once, since it may not be the sum of its parts.
        blocks = row_blocks(len(arrays[0])) if self.objective.name else [slice(None)]
        batches = ([array[rows] for array in arrays] for rows in blocks)
        return self.differentiate(x, self._summed_loss, batches)

    def _summed_loss(self, *batch: Tensor) -> Tensor:
        loss = self.objective.loss(*batch)[0]
        return loss if self.objective.summed else loss * len(batch[0])


def _at(
    problem: FlatObjective, x: Tensor, _: Objective, function: Function, *batch: Tensor
) -> Array:
    """The step that is traced. The objective is an argument so that the trace watches it."""
    problem.write(value_of(x))
    return value_of(function(*batch))


def _with_gradient(term: Function, parameters: list[Tensor], *batch: Tensor) -> Array:
    result = term(*batch)
    return joined([value_of(result), *gradients(result, parameters)])
