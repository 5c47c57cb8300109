"""A model's loss as a function of two of its weights."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from minigrad.autodiff import Table, Tensor, no_grad, switch
from minigrad.autodiff.backward import gradients
from minigrad.data import as_numbers, read_targets
from minigrad.nn import Module, sse
from minigrad.nn.module import float_type, require_real
from minigrad.view.layers import NOTATIONS, read_layers


class Surface:
    """Works on its own copy of the model, with dropout off.

    Attributes:
        names: What the two weights are called: words, and any symbol of the lectures, as TeX.
    """

    def __init__(
        self, model: Module, X: Table, T: Table, weights: tuple[int, int], loss: Any
    ) -> None:
        require_real(model, "error_surface")
        self._model, self._loss = copy.deepcopy(model).eval(), loss or sse
        self._X = Tensor(self._model._read(X, float_type(model)))
        self._T = as_numbers(T, "T")
        if loss is None:
            output = np.atleast_1d(model.predict(self._X))
            self._T = read_targets(T, "T", output, model.output_range)
        parameters = self._model.named_parameters()
        starts = np.cumsum([0, *(parameter.size for _, parameter in parameters)])
        if len(weights) != 2 or len({w for w in weights if 0 <= w < starts[-1]}) != 2:
            raise ValueError(
                f"weights must be two different numbers below {starts[-1]}, which is how many "
                f"weights this model has; not {weights}."
            )
        self._entries, self.names = [], []
        for weight in weights:
            which = np.searchsorted(starts, weight, side="right") - 1
            name, parameter = parameters[which]
            index = tuple(map(int, np.unravel_index(weight - starts[which], parameter.shape)))
            self._entries.append((parameter, index))
            path = f"{name}{list(index)}" if parameter.size > 1 else name
            self.names.append(_lecture_name(self._model, parameter, index) or (path, ""))

    def _at(self, point: np.ndarray) -> Tensor:
        for (parameter, index), value in zip(self._entries, point):
            parameter.data[index] = value
        return self._loss(self._model(self._X), self._T)

    def height(self, point: np.ndarray) -> float:
        """Return the loss where the two weights are `point`."""
        with no_grad(), np.errstate(all="ignore"):
            return self._at(point).item()

    def descend(self, lr: float | None, steps: int) -> np.ndarray:
        """Return the path of steepest descent. Without `lr`, a step that overshoots is halved."""
        path = [np.array([parameter.data[index] for parameter, index in self._entries])]
        rate = 1.0 if lr is None else lr
        for _ in range(steps):
            with switch(grad=True):
                loss = self._at(path[-1])
                found = gradients(loss, [parameter for parameter, _ in self._entries])
            slope = np.array([g[index] for g, (_, index) in zip(found, self._entries)])
            while lr is None and rate:
                gain = loss.item() - self.height(path[-1] - rate * slope)
                if gain >= rate * (slope @ slope) / 2:
                    break
                rate /= 2
            if not np.isfinite(self.height(path[-1] - rate * slope)):
                break
            path.append(path[-1] - rate * slope)
        return np.array(path)


def _lecture_name(model: Module, p: Tensor, index: tuple[int, ...]) -> tuple[str, str] | None:
    """Name an entry of a network's parameter as `explain` does."""
    try:
        layers = read_layers(model)
    except TypeError:
        return None
    for layer, own in zip(layers, NOTATIONS["sensitivity"].symbols(layers)):
        weight, bias = layer.parameters
        if p is weight:
            return "center" if layer.radial else "weight", own.entry(*index)
        if p is bias and layer.radial:
            return "width", rf"\sigma_{{{index[0] + 1}}}" if p.size > 1 else r"\sigma"
        if p is bias:
            return "bias", own.entry(index[0], -1)
    return None
