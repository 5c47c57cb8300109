"""Diagrams: a competing layer, a map's grid, and the ring of a Hopfield network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from minigrad.autodiff import value_of
from minigrad.nn.feedback import ART, SOM, Hopfield
from minigrad.nn.feedback.base import FeedbackNetwork
from minigrad.view import network, render
from minigrad.view.layers import NOTATIONS, Layer
from minigrad.view.network import Link, Neuron, Text
from minigrad.view.numbers import counted, number
from minigrad.view.render import Drawing
from minigrad.view.typeset import as_label

_UNIT = {"fillcolor": render.PALE_YELLOW, "penwidth": "1.4"}
_PLAIN = {"shape": "plain", "style": "", "fixedsize": "false"}
_MOST_IN_RING, _MOST_LABELLED = 16, 6
_MOST_WEIGHTS_INSIDE = 3


class _Competing(Layer):
    @property
    def function(self) -> str:
        return "the winner takes all"


def draw_feedback(
    net: FeedbackNetwork,
    values: bool,
    max_nodes: int,
    labels: str,
    signals: Sequence[np.ndarray] = (),
) -> Drawing:
    """Draw a network, with its input and its outputs if those `signals` are given."""
    network.require_labels(labels)
    outputs = signals[1] if signals and values else None
    if isinstance(net, SOM):
        return _grid(net, values and labels == "numbers", max_nodes, outputs)
    if isinstance(net, Hopfield):
        return _ring(net, values, max_nodes, labels, outputs)
    W = value_of(net.weight)
    layer = _Competing(W, None, np.ones(W.shape, bool), np.zeros(W.shape, bool), None, (W, None))
    notation = NOTATIONS["sensitivity"]._replace(output="y")
    drawing = network.draw_network([layer], values, max_nodes, labels, notation, signals)
    if isinstance(net, ART):
        notes = [f"a winner must pass the vigilance test, with ρ = {number(net.vigilance)}"]
        notes += ["the second half of the inputs is 1 − the first"] if net.fuzzy else []
        drawing.graph_attr["label"] = render.caption([], notes)
    return drawing


def _unit_text(letter: str, unit: int, outputs: np.ndarray | None) -> list[Text]:
    name = Text(f"<i>{letter}</i><sub>{unit + 1}</sub>", size=15)
    return [name] if outputs is None else [name, Text(f"<b>{number(outputs[unit], 3)}</b>")]


def _grid(som: SOM, numbers: bool, max_nodes: int, outputs: np.ndarray | None) -> Drawing:
    """Draw the units where they lie on the map, each joined to those beside it."""
    height, width = (1, *som.grid)[-2:]
    most = max(min(12, max_nodes // min(height, width, math.isqrt(max_nodes))), 3)
    rows, columns = network.shown(height, most), network.shown(width, most)
    inside = numbers and som.units.shape[1] <= _MOST_WEIGHTS_INSIDE
    texts = {}
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            if min(row, column) >= 0:
                texts[i, j] = _unit_text("y", unit := row * width + column, outputs)
                weights = ", ".join(number(w, 3) for w in som.units[unit, :_MOST_WEIGHTS_INSIDE])
                texts[i, j] += [Text(weights, render.GRAY, 11)] if inside else []
    radius, drawing = max(map(network.radius_for, texts.values())), network.canvas()
    neurons: dict[tuple[int, int], Neuron] = {}
    for i, j in np.ndindex(len(rows), len(columns)):
        here = neurons[i, j] = Neuron(f"u{i}_{j}", complex(j, -i) * (2 * radius + 24), radius)
        dots = [Text("⋮" if rows[i] < 0 else "…", size=22)]
        network.paint(drawing, here, texts.get((i, j), dots), _UNIT if (i, j) in texts else _PLAIN)
        for beside in filter(texts.__contains__, [(i - 1, j), (i, j - 1)]):
            if (i, j) in texts:
                network.connect(
                    drawing, Link(0, 0, {"dir": "none"}, None), neurons[beside], here, 0
                )
    sides = " × ".join(map(str, som.grid))
    notes = [
        f"{sides} units, each fed by {counted(som.units.shape[1], 'input')}",
        "lines join neighbors" + ("; a unit's weights are in gray" if inside else ""),
    ]
    drawing.graph_attr["label"] = render.caption([], notes)
    return drawing


def _ring(
    net: Hopfield, values: bool, max_nodes: int, labels: str, outputs: np.ndarray | None
) -> Drawing:
    """Draw the units in a circle, with one line for the two links between a pair."""
    W = value_of(net.weight)
    count = min(len(W), _MOST_IN_RING, max(max_nodes, 3))
    texts = [_unit_text("s", unit, outputs) for unit in range(count)]
    radius, few = max(map(network.radius_for, texts)), count <= _MOST_LABELLED
    places = 1j * np.exp(-2j * np.pi * np.arange(count) / count) * max(30 * count, 90)
    places *= 1 if few else 0.55
    neurons = [Neuron(f"u{i}", place, radius) for i, place in enumerate(places)]
    drawing, numbers = network.canvas(), values and labels == "numbers"
    for neuron, text in zip(neurons, texts):
        network.paint(drawing, neuron, text, _UNIT)
    largest = abs(W[:count, :count]).max() or 1
    for i, j in combinations(range(count), 2):
        look, label = {"dir": "none"}, None
        if numbers and not W[i, j]:
            continue
        if numbers:
            look["color"] = network.sign_color(W[i, j])
            look["penwidth"] = f"{0.3 + 2 * (W[i, j] / largest) ** 2:.2f}"
            label = Text(f" {number(W[i, j], 3)} ", look["color"])
        elif labels == "symbols":
            label = Text(f" {as_label(f'w_{{{i + 1}{j + 1}}}')} ", size=16)
        # In an even ring, another link crosses the middle of each one that is not a side.
        along = {(4, 2): 0.33, (6, 2): 0.2, (6, 3): 0.37, (6, 4): 0.8}.get((count, j - i), 0.5)
        spot = places[i] + along * (places[j] - places[i])
        link = Link(i, j, look, label if few else None)
        network.connect(drawing, link, neurons[i], neurons[j], spot)
    signs = {"━ positive": 1, "━ negative": -1} if numbers else {}
    keys = [f"<td>{render.font(key, network.sign_color(x), 12)}</td>" for key, x in signs.items()]
    part = f"the first {count} of " if count < len(W) else ""
    notes = [f"{part}{counted(len(W), 'unit')}; each link goes both ways"]
    drawing.graph_attr["label"] = render.caption(keys, notes)
    return drawing
