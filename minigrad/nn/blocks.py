"""Predicting many patterns by blocks of rows, as machine code where that pays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from minigrad.autodiff import constant, current_mode, switch, value_of
from minigrad.compiler.runtime.attempts import Attempts
from minigrad.compiler.target.machine import available
from minigrad.nn.module import Module

_BLOCK = 2**18  # A block has as many rows as give a layer about this many values.
_LONG = 0.008  # Seconds in NumPy for each module, which takes about as long to compile.


def in_blocks(
    model: Module, X: np.ndarray, width: int, fewest: int, products: int | None = None
) -> np.ndarray:
    """Return a model's output by blocks of rows, so that memory is bounded and the cache is used.

    Args:
        model: No row of its output depends on another row of the input.
        X: The patterns, or one.
        width: The values for each pattern in the widest layer.
        fewest: The rows in a block, at least.
        products: How many each pattern takes; by default one for each weight.
    """
    if X.ndim == 1:
        return in_blocks(model, X[None], width, fewest)[0]
    step = max(_BLOCK // width // 64 * 64 or _BLOCK // width, fewest)
    with switch(grad=False, evaluating=True):
        if len(X) <= step:
            return value_of(model(constant(X)))
        outputs = _outputs(model, X, step, _pays_to_compile(model, len(X), width, products))
        for start, output in zip(range(0, len(X), step), outputs):
            if not start:
                result = np.empty((len(X), *output.shape[1:]), output.dtype)
            if len(output) != len(result[start : start + step]):  # As a subclass's may be.
                return np.concatenate([result[:start], output, *outputs])
            result[start : start + step] = output
    return result


def _outputs(model: Module, X: np.ndarray, step: int, compiles: bool) -> Iterator[np.ndarray]:
    native, forward = Attempts(), partial(model)  # A model need not be hashable.
    for start in range(0, len(X), step):
        # Machine code is for one size, so its last block overlaps the one before.
        first = min(start, len(X) - step)
        found = native.call(forward, [X[first : first + step]]) if compiles else None
        if found is not None and len(found) == step:
            yield found[start - first :]
        else:
            compiles = False
            yield value_of(model(constant(X[start : start + step])))


def _pays_to_compile(model: Module, rows: int, width: int, products: int | None) -> bool:
    """Estimate the time in NumPy. No clock and no earlier call counts, so equal calls are equal."""
    seconds = rows * (2e-9 * width + 2e-11 * (products or sum(p.size for p in model.parameters())))
    is_watched = (mode := current_mode()).transforming or mode.observed
    return seconds > _LONG * len(model.modules()) and not is_watched and available()
