"""The textbook picture of a network: neurons in columns, joined by their links.

Everything is placed here, in points. Graphviz only paints it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.view import render
from minigrad.view.layers import NOTATIONS, Layer, Notation
from minigrad.view.numbers import counted, number
from minigrad.view.render import Drawing, escape, font, table

_MOST_LABELS = 20  # A layer with more links than this shows its weights as line widths.
_BIAS, _GAP = -1, -2  # In a column's list of units: the bias unit, and the units left out.


class Neuron(NamedTuple):
    """A circle. Its place is x + iy."""

    key: str
    place: complex
    radius: float


def draw_network(
    layers: list[Layer],
    values: bool,
    max_nodes: int,
    notation: Notation = NOTATIONS["sensitivity"],
    signals: Sequence[Any] = (),
    deltas: Sequence[Any] = (),
) -> Drawing:
    """Draw layers, with each column's `signals` and each layer's `deltas` if they are given."""
    sizes = [layers[0].weight.shape[1], *(len(layer.weight) for layer in layers)]
    most = max(min(12, max_nodes // len(sizes) - 1), max_nodes // 25, 3)
    columns = [_shown(size, most) for size in sizes]
    for units, layer in zip(columns, layers):
        if layer.bias is not None and not layer.radial:
            units.insert(0, _BIAS)
    texts = [
        {unit: _text(layers, c, unit, values, notation, signals, deltas) for unit in units}
        for c, units in enumerate(columns)
    ]
    tallest = max(map(len, columns))
    radii = [12 + 9 * max(map(len, column.values())) for column in texts]
    radius = max(radii)
    pitch = max(2 * radius + 14, 86) if tallest <= 6 else 2 * radius + 8
    stride = 2 * radius + max(min(60 * tallest, 320), 1.25 * tallest * pitch / len(layers))

    drawing = render.new_drawing(layout="nop2", outputorder="edgesfirst")
    drawing.engine = "neato"
    drawing.node_attr.update(shape="circle", style="filled", fixedsize="shape", margin="0")
    neurons: list[dict[int, Neuron]] = []
    for c, units in enumerate(columns):
        neurons.append({})
        for row, unit in enumerate(units):
            place = complex(c * stride, ((len(units) - 1) / 2 - row) * pitch)
            neuron = Neuron(f"u{c}_{row}", place, 15 if unit == _BIAS else radii[c])
            _paint(drawing, neuron, texts[c][unit], _look(unit, c))
            if unit != _GAP:
                neurons[c][unit] = neuron
        foot = Neuron(f"title{c}", complex(c * stride, -(tallest - 1) / 2 * pitch - radius - 30), 1)
        _paint(drawing, foot, _title(layers, c, sizes[c]), _look(_GAP, c))
    styles = {
        _connect(drawing, layer, before, after, values)
        for layer, before, after in zip(layers, neurons, neurons[1:])
    }
    legend = _legend(layers, values, "widths" in styles)
    middle = complex(len(layers) * stride / 2, foot.place.imag - 52)
    drawing.node("legend", legend, pos=_point(middle), shape="plain", style="", fixedsize="false")
    return drawing


def _shown(size: int, most: int) -> list[int]:
    if size <= most:
        return list(range(size))
    head = max(most // 3, 1)
    return [*range(head), _GAP, *range(size - max(head - 1, 1), size)]


def _text(
    layers: list[Layer],
    column: int,
    unit: int,
    values: bool,
    notation: Notation,
    signals: Sequence[Any],
    deltas: Sequence[Any],
) -> list[str]:
    """List the lines inside a neuron."""
    if unit < 0:
        return [font("1") if unit == _BIAS else font("⋮", size=22)]
    symbol = notation.signal(column, len(layers) + 1)
    lines = [font(f"<i>{symbol}</i><sub>{unit + 1}</sub>", size=15)]
    layer = layers[column - 1]
    if column and layer.activation.units:
        lines.append(font(escape(layer.unit(unit)), render.GRAY, 10))
    if column and layer.radial and values:
        lines.append(font(f"σ = {number(layer.width(unit), 3)}", render.GRAY, 11))
    if signals and values:
        lines.append(font(f"<b>{number(signals[column][unit], 3)}</b>"))
    if deltas and column:
        symbol = "a" if layer.radial else notation.delta
        lines.append(font(f"{symbol} = {number(deltas[column - 1][unit], 3)}", render.RUST, 11))
    return lines


def _title(layers: list[Layer], column: int, size: int) -> list[str]:
    kind = "input" if column == 0 else "output" if column == len(layers) else "hidden unit"
    function = layers[column - 1].function if column else ""
    return [font(f"<b>{counted(size, kind)}</b>"), font(escape(function), render.GRAY)]


def _look(unit: int, column: int) -> dict[str, str]:
    if unit == _GAP:
        return {"shape": "plain", "style": "", "fixedsize": "false"}
    if unit == _BIAS or column == 0:
        return {"fillcolor": render.PALE_GRAY if unit >= 0 else "white", "color": render.GRAY}
    return {"fillcolor": render.PALE_YELLOW, "penwidth": "1.4"}


def _paint(drawing: Drawing, neuron: Neuron, lines: list[str], look: dict[str, str]) -> None:
    label = f"<{table([f'<td>{line}</td>' for line in lines], padding=0)}>"
    drawing.node(
        neuron.key, label, pos=_point(neuron.place), width=f"{neuron.radius / 36:.3f}", **look
    )


def _point(place: complex) -> str:
    return f"{place.real:.1f},{place.imag:.1f}"


def _connect(
    drawing: Drawing,
    layer: Layer,
    before: dict[int, Neuron],
    after: dict[int, Neuron],
    values: bool,
) -> str:
    """Draw a layer's links, and say whether their weights became "labels" or "widths"."""
    links = [
        (before[i], after[j], layer.bias[j], layer.frozen_bias[j])
        if i == _BIAS
        else (before[i], after[j], layer.weight[j, i], layer.frozen_weight[j, i])
        for j in after
        for i in before
        if j != _BIAS and (i == _BIAS or layer.links[j, i])
    ]
    labelled = len(links) <= _MOST_LABELS
    largest = max([abs(link[2]) for link in links if np.isfinite(link[2])], default=0) or 1
    # At this share of the way, the links are evenly spaced, and none crosses another.
    tails, heads = len(before), len(after) - (_BIAS in after)
    along = tails / (tails + 1) if tails <= heads else 1 / (heads + 1)
    for tail, head, weight, fixed in links:
        look = {"color": render.RULE if layer.radial or not values else _sign_color(weight)}
        if values and not layer.radial:
            share = min(1, abs(weight) / largest)
            look["penwidth"] = f"{1 + 1.2 * share if labelled else 0.2 + 2.8 * share**2:.2f}"
        if labelled and values:
            color = render.INK if layer.radial else render.RUST if weight < 0 else render.BLUE
            words = font(f" {number(weight, 3)} ", color)
            words = table([f"<td>{words}</td>"], padding=0, attributes=' bgcolor="white"')
            look |= {
                "label": f"<{words}>",
                "lp": _point(tail.place + along * (head.place - tail.place)),
            }
        if fixed and labelled:
            look["style"] = "dashed"
        drawing.edge(tail.key, head.key, pos=_line(tail, head, labelled), **look)
    return "labels" if labelled or layer.radial else "widths"


def _sign_color(weight: float) -> str:
    return render.BLUE if weight > 0 else render.ORANGE if weight < 0 else render.RULE


def _line(tail: Neuron, head: Neuron, arrow: bool) -> str:
    """Write a straight link from rim to rim, as Graphviz's spline."""
    direction = (head.place - tail.place) / abs(head.place - tail.place)
    start, tip = tail.place + direction * tail.radius, head.place - direction * head.radius
    end = tip - direction * 8 * arrow
    return f"e,{_point(tip)} " * arrow + " ".join(map(_point, (start, start, end, end)))


def _legend(layers: list[Layer], values: bool, widths: bool) -> str:
    keys = [font("━ positive", render.BLUE, 12), font("━ negative", render.RUST, 12)] * values
    keys += [font("a wider line is a larger weight", render.GRAY, 12)] * (values and widths)
    fixed = [(x.frozen_weight & x.links).any() or np.any(x.frozen_bias) for x in layers]
    keys += [font("╍ frozen", render.GRAY, 12)] * any(fixed)
    radial = values and any(layer.radial for layer in layers)
    keys += [font("━ a center's coordinate", render.GRAY, 12)] * radial
    return render.caption([f"<td>{key}</td>" for key in keys], [])
