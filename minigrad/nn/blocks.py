"""Predicting many patterns by blocks of rows, as machine code where that pays."""

from __future__ import annotations

from functools import partial

import numpy as np

from minigrad import compiling
from minigrad.autodiff import constant, current_mode, switch, value_of
from minigrad.nn.module import Module, is_all_builtin

_BLOCK = 2**18  # A block has as many rows as give a layer about this many values.


def in_blocks(
    model: Module,
    X: np.ndarray,
    width: int,
    fewest: int,
    products: int | None = None,
    is_apart: bool = False,
) -> np.ndarray:
    """Return a model's output by blocks of rows, so that memory is bounded and the cache is used.

    Args:
        model: If a row of its output may depend on other patterns, it gets them all at once.
        X: The patterns, or one.
        width: The values for each pattern in the widest layer.
        fewest: The rows in a block, at least.
        products: How many each pattern takes; by default one for each weight.
        is_apart: The caller has already found that no pattern affects another.
    """
    if X.ndim == 1:
        return in_blocks(model, X[None], width, fewest)[0]
    step = max(_BLOCK // width // 64 * 64 or _BLOCK // width, fewest)
    with switch(grad=False, evaluating=True):
        if len(X) > step and (is_apart or (is_all_builtin(model) and model._keeps_rows(X))):
            return _by_blocks(
                model, X, step, _pays_to_compile(model, len(X), step, width, products)
            )
        return _output(model, X)


def _output(model: Module, X: np.ndarray) -> np.ndarray:
    return value_of(model(constant(X)))


def _by_blocks(model: Module, X: np.ndarray, step: int, compiles: bool) -> np.ndarray:
    native = compiling.attempts() if compiles else None
    forward = partial(model)  # A model need not be hashable.
    for start in range(0, len(X), step):
        # Machine code is for one size, so its last block overlaps the one before.
        rows = slice(min(start, len(X) - step) if compiles else start, start + step)
        output = native.call(forward, [X[rows]]) if native else None
        output = _output(model, X[rows]) if output is None else output
        if not start:
            result = np.empty((len(X), *output.shape[1:]), output.dtype)
        result[rows] = output
    return result


def _pays_to_compile(model: Module, rows: int, step: int, width: int, products: int | None) -> bool:
    products, ops = products or sum(p.size for p in model.parameters()), len(model.modules())
    # A layer writes its values twice: as net inputs, and after the activation.
    block = compiling.Work(ops, 2 * step * width, step * products, ops)
    is_watched = (mode := current_mode()).transforming or mode.observed
    return rows / step >= block.calls_to_pay() and not is_watched and compiling.available()
