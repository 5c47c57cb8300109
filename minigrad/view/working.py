"""Writing out a whole step as a student would, with remarks on what will go wrong."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from minigrad.view.layers import Layer
from minigrad.view.numbers import number
from minigrad.view.step import Step
from minigrad.view.typeset import Line
from minigrad.view.writers import MOST, RadialWriter, Writer, factor, joined, total


def working(step: Step) -> Iterator[Line]:
    """Yield the lines of the forward pass, the deltas and the update, as far as they are known."""
    writers = [
        (RadialWriter if each.layer.radial else Writer)(step, i)
        for i, each in enumerate(step.layers)
    ]
    X = step.layers[0].input
    for p in range(min(len(X), MOST)):
        which = f", pattern {p + 1}" * (len(X) > 1)
        yield Line(0, f"Forward pass{which}")
        yield Line(1, "Input", f"x = ({joined(map(number, X[p]), ', ')})")
        for writer in writers:
            yield from writer.forward(p)
        if step.t is not None:
            yield Line(0, f"Backward pass{which}")
            for writer in reversed(writers):
                yield from writer.backward(p)
    if step.t is not None:
        yield from _loss(step)
    if step.lr is not None:
        yield Line(0, "Update, with the changes of all patterns added" if len(X) > 1 else "Update")
        for writer in reversed(writers):
            yield from writer.update()
    if remarks := list(_remarks(step)):
        yield Line(0, "Note")
        yield from (Line(1, remark) for remark in remarks)


def _loss(step: Step) -> Iterator[Line]:
    s, pairs = step.notation, zip(step.t.flat, step.layers[-1].output.flat)
    squares = total(f"({number(t)} − {factor(z)})²" for t, z in pairs)
    yield Line(0, "Loss")
    rule = f"{s.loss} = ½ Σ ({s.target} − {s.output})²"
    yield Line(1, formula=f"{rule} = ½ × {squares} = {number(step.loss)}")


def _remarks(step: Step) -> Iterator[str]:
    for n, (worked, above) in enumerate(pairwise(step.layers), 1):
        for twins in _identical_units(worked.layer, above.layer):
            named = ", ".join(map(str, twins[:MOST])) + " and others" * (len(twins) > MOST)
            yield (
                f"Units {named} of hidden layer {n} are identical: they have the same weights in "
                "and out, so every step changes them alike and they can never part. Start from "
                "random weights."
            )
        into = worked.layer
        if not any(map(np.any, (into.weight, into.bias, worked.output, above.layer.weight))):
            yield (
                f"Hidden layer {n} has only zero weights, in and out. No error passes back through "
                "those out, and they learn from outputs of zero, so none of them will ever move."
            )
    hard = any(each.layer.activation.hard for each in step.layers)
    if hard and step.t is not None and not step.perceptron:
        yield "A hard limit has derivative zero, so no error passes back through it."
    if any(max(*each.layer.weight.shape, len(each.net)) > MOST for each in step.layers):
        yield f"At most {MOST} patterns, units and terms are shown. The attributes hold them all."


def _identical_units(layer: Layer, above: Layer) -> list[list[int]]:
    """Group the units that nothing tells apart, numbered from 1."""
    own = [layer.weight, layer.links, layer.frozen_weight]
    own += [above.weight.T, above.links.T, above.frozen_weight.T]
    if layer.bias is not None:
        own += [np.broadcast_to(x, len(layer.weight)) for x in (layer.bias, layer.frozen_bias)]
    groups: dict[Any, list[int]] = {}
    for unit, row in enumerate(np.column_stack(own) + 0.0):
        groups.setdefault((row.tobytes(), layer.unit(unit)), []).append(unit + 1)
    return [units for units in groups.values() if len(units) > 1]
