"""The numbers of one forward pass and one learning step, found by the engine."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minigrad.engine.backward import gradients
from minigrad.engine.tensor import Tensor, value_of
from minigrad.nn import sse
from minigrad.view.layers import Layer, Notation


class Change(NamedTuple):
    """What the step does to one parameter."""

    gradient: np.ndarray
    new: np.ndarray


class Worked(NamedTuple):
    """What happened in one layer. Signals have a row per pattern."""

    layer: Layer
    input: Any
    net: Any
    output: Any
    blame: Any = None  # As the delta, but with respect to the output.
    slope: Any = None
    delta: Any = None
    weight: Any = None  # A Change, as is the bias.
    bias: Any = None


class Step(NamedTuple):
    """Everything that the working is written from."""

    layers: list[Worked]
    t: Any
    loss: Any
    lr: Any
    notation: Notation
    perceptron: bool


def work(layers: list[Layer], X: Any, T: Any, lr: float | None, notation: Notation) -> Step:
    """Do a forward pass; with `T`, a backward pass; and with `lr`, find the new weights."""
    passes, signal = [], Tensor(X)
    for layer in layers:
        weight = Tensor(layer.weight, requires_grad=True)
        bias = None if layer.bias is None else Tensor(layer.bias, requires_grad=True)
        net, output = layer.respond(signal, weight, bias)
        passes.append((signal, weight, bias, net, output))
        signal = output
    loss = descended = None if T is None else sse(output, T)
    perceptron = len(layers) == 1 and layers[0].activation.hard
    if perceptron and T is not None:  # The rule is descent on this criterion.
        descended = ((value_of(output) - T) * net).sum()

    worked = []
    for layer, (signal, weight, bias, net, output) in zip(layers, passes):
        each = Worked(layer, *(np.array(value_of(x)) for x in (signal, net, output)))
        if descended is not None:
            by_net, by_output = gradients(descended, [net, output])
            delta = notation.sign * (by_output * each.output if layer.radial else by_net)
            slope = _slope(net, output, by_net, by_output)
            each = each._replace(blame=notation.sign * by_output, slope=slope, delta=delta + 0.0)
        if lr is not None:
            each = each._replace(
                weight=_descend(weight, descended, lr, layer.frozen_weight),
                bias=None if bias is None else _descend(bias, descended, lr, layer.frozen_bias),
            )
        worked.append(each)
    return Step(worked, T, None if loss is None else loss.item(), lr, notation, perceptron)


def _slope(net: Tensor, output: Tensor, by_net: Any, by_output: Any) -> Any:
    """Return f′(net), or `None` if the units depend on each other, as in a softmax."""
    (slope,) = gradients(output.sum(), [net])
    return slope if np.allclose(slope * by_output, by_net, rtol=1e-4, atol=0) else None


def _descend(parameter: Tensor, loss: Any, lr: float, frozen: Any) -> Change:
    (gradient,), old = gradients(loss, [parameter]), value_of(parameter)
    return Change(gradient, np.where(frozen, old, old - lr * gradient))
