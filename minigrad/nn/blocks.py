"""Predicting many patterns by blocks of rows, as machine code where that pays."""

from __future__ import annotations

from functools import partial

import numpy as np

from minigrad import compiling
from minigrad.autodiff import constant, current_mode, switch, value_of
from minigrad.data import row_blocks
from minigrad.nn.module import Module, is_all_builtin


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
        width: The number of values that one pattern has in the widest layer.
        fewest: The least number of rows in a block.
        products: The multiplications that one pattern takes; by default one for each weight.
        is_apart: The caller has already found that no pattern affects another.
    """
    if X.ndim == 1:
        return in_blocks(model, X[None], width, fewest)[0]
    blocks = row_blocks(len(X), 4 * width, fewest)  # A layer holds about four arrays at once.
    with switch(grad=False, evaluating=True):
        if len(blocks) == 1 or not (is_apart or (is_all_builtin(model) and model._keeps_rows(X))):
            return _output(model, X)
        size, native = blocks[0].stop, None
        if _pays_to_compile(model, blocks, width, products):
            native = compiling.attempts()
            blocks[-1] = slice(-size, None)  # The code is for one size, so the last block overlaps.
        forward = partial(model)  # A model need not be hashable.
        for rows in blocks:
            output = native.call(forward, [X[rows]]) if native else None
            output = _output(model, X[rows]) if output is None else output
            if rows is blocks[0]:
                result = np.empty((len(X), *output.shape[1:]), output.dtype)
            result[rows] = output
        return result


def _output(model: Module, X: np.ndarray) -> np.ndarray:
    return value_of(model(constant(X)))


def _pays_to_compile(model: Module, blocks: list[slice], width: int, products: int | None) -> bool:
    products, ops = products or sum(p.size for p in model.parameters()), len(model.modules())
    # A layer writes its values twice: as net inputs, and after the activation.
    block = compiling.Work(ops, 2 * blocks[0].stop * width, blocks[0].stop * products, ops)
    is_watched = (mode := current_mode()).transforming or mode.observed
    return len(blocks) >= block.calls_to_pay() and not is_watched and compiling.available()
