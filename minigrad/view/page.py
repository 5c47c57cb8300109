"""One self-contained web page that steps through a graph's forward and backward pass."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Node, conj, toposort
from minigrad.autodiff.backward import sweep
from minigrad.view import formulas
from minigrad.view.arithmetic import added, worked
from minigrad.view.boxes import Box
from minigrad.view.compute_graph import GRADIENT_COLOR, ROLES, VALUE_COLOR, draw_boxes
from minigrad.view.folding import contents
from minigrad.view.numbers import grid, shape_text
from minigrad.view.render import Drawing
from minigrad.view.shares import Share, find_shares

_MOST_SHARES = 6  # In the panel at one step.

Grid = list[list[str]]


@dataclass
class Card:
    """A part of the panel: lines of formulas, then arrays under their captions."""

    label: str
    lines: list[str]
    tables: dict[str, Grid] = field(default_factory=dict)

    def add_array(self, caption: str, array: Array) -> None:
        rows = [[x.replace("-", "−") for x in row] for row in grid(array, most=36, digits=4)]
        self.tables[f"{caption}, {shape_text(array)}"] = rows


@dataclass
class Arrival:
    """What one step adds to a box's gradient: a tag, and the sum so far unless it is complete."""

    tag: str
    so_far: Grid | None


@dataclass
class Frame:
    """One box's turn in the "forward" or the "backward" pass. Boxes go by their ids in the SVG."""

    direction: str
    id: str
    role: str
    cards: list[Card]
    arrivals: dict[str, Arrival] = field(default_factory=dict)


def page(drawing: Drawing, steps: list[Frame]) -> str:
    """Return the HTML that shows a drawing, and steps through it if there are `steps`."""
    svg = drawing.pipe(format="svg", encoding="utf-8")
    template = Template(files("minigrad.view").joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        svg=svg[svg.index("<svg") :],
        # No name can close the script.
        steps=json.dumps([asdict(step) for step in steps]).replace("<", "\\u003c"),
        roles=json.dumps(ROLES),
        value_color=VALUE_COLOR,
        gradient_color=GRADIENT_COLOR,
    )


@np.errstate(all="ignore")
def stepping_page(roots: list[Node], boxes: list[Box], values: bool, grads: bool) -> str:
    """Return the page for a graph. It does its own backward pass, so no `.grad` is touched."""
    seeds = {
        root: root.grad if root.op and root.grad is not None else np.ones_like(root.value)
        for root in roots
        if root.requires_grad and grads
    }
    swept = sweep(toposort(seeds), {root: conj(g) for root, g in seeds.items()})
    sums: dict[Any, Array] = {node: conj(g) for node, g in swept.items()}
    ids = {box: f"n{i}" for i, box in enumerate(boxes)}
    for i, box in enumerate(boxes):
        box.name = str(box.name or f"v{i + 1}")  # The formulas need a name for everything.
    steps = [Frame("forward", ids[box], box.role, [_forward(box, values)]) for box in boxes]
    passed = find_shares(boxes, seeds, sums)
    counts = {share.to: share.count for shares in passed.values() for share in shares}
    for box, shares in passed.items():
        arriving: dict[Box, list[Share]] = {}
        for share in shares:
            if share.to:
                arriving.setdefault(share.to, []).append(share)
        arrivals = {ids[to]: _arrival(each, counts[to]) for to, each in arriving.items()}
        cards = _backward(box, shares, counts, sums, values)
        steps.append(Frame("backward", ids[box], box.role, cards, arrivals))
    return page(draw_boxes(boxes, values, sums), steps)


def _scalar(array: Array) -> str:
    return formulas.literal(array.item())[0]


def _name(box: Box) -> str:
    return f"[{box.name}]" if box.members else str(box.name)


def _has_one_value(box: Box) -> bool:
    """Tell whether a box is anything but a fold of leaves."""
    return not box.members or box.members[-1].role == "op"


def _operand_names(box: Box) -> dict[int, str]:
    return {position: _name(source) for source, position in box.inputs}


def _stating(card: Card, name: str, caption: str, array: Array) -> Card:
    """Add an array to a card: as an equation if it is one number, and else as a table."""
    if np.size(array) == 1:
        card.lines.append(f"{name} = {_scalar(array)}")
    else:
        card.add_array(caption, array)
    return card


def _forward(box: Box, values: bool) -> Card:
    card, name = Card(box.role, []), _name(box)
    if box.role == "op":
        card = Card(
            "local rule", [f"{name} = {formulas.forward_rule(box.call, _operand_names(box))}"]
        )
        if values and (numbers := worked([box.call], box.value)):
            card.lines.append(numbers)
            if box.value.size == 1:
                return card
    elif box.members:
        card.lines += [str(box.name), "; ".join(contents(box))]
        values = values and _has_one_value(box)
    elif not values or box.value.size != 1:
        card.lines.append(name)
    return _stating(card, name, "value", box.value) if values else card


def _backward(
    box: Box,
    shares: list[Share],
    counts: Mapping[Box | None, int],
    sums: Mapping[Node | None, Array],
    values: bool,
) -> list[Card]:
    own, count = f"∇{_name(box)}", counts.get(box, 1)
    card = Card("gradient" if count == 1 else f"gradient, the sum of {count} shares", [])
    if box.node in sums and _has_one_value(box):
        _stating(card, own, own, sums[box.node])
    else:
        card.lines += contents(box)
    cards = [card]
    for share in shares[:_MOST_SHARES]:
        cards.append(_share(box, share, counts[share.to], sums.get(box.call), values))
    if len(shares) > _MOST_SHARES:
        cards.append(Card(f"and {len(shares) - _MOST_SHARES:,} more", []))
    return cards


def _share(box: Box, share: Share, count: int, g: Array, values: bool) -> Card:
    """Show a share's rule, the rule in numbers, and the total that it brings the gradient to."""
    if share.position is None:
        name, rule = _name(share.to or box), formulas.Rule("the shares of the folded ops")
    else:
        names: dict[int | str, str] = {"g": f"∇{box.name}", "out": str(box.name)}
        names.update(_operand_names(box).items())
        name, rule = (
            names[share.position],
            formulas.backward_rule(box.call, share.position, g, names),
        )
    label = "local rule" if count == 1 else f"local rule, share {share.count} of {count}"
    card = Card(label, [f"∇{name} += {rule.text}"])
    if values and (numbers := worked(rule.steps, share.value)):
        card.lines.append(numbers)
    if share.value.size != 1 or len(card.lines) == 1:
        _stating(card, "share", "share", share.value)
    if count > 1:
        total = f"∇{name} in all" if share.count == count else f"∇{name} so far"
        if share.before is not None and share.value.size == 1:
            card.lines.append(f"{total} = {added(share.before, share.value, share.total)}")
        elif share.before is not None or share.value.size == 1:
            _stating(card, total, total, share.total)
    return card


def _arrival(shares: list[Share], count: int) -> Arrival:
    last = shares[-1]
    if count == 1:
        return Arrival("", None)
    tag = f"{last.count} of {count} shares"
    if last.value.size == 1 and len(shares) <= 3:
        terms = [shares[0].before, *(share.value for share in shares)]
        text = " + ".join(_scalar(x) for x in terms if x is not None).replace("+ −", "− ")
        tag = tag if last.count == 1 else text
    return Arrival(tag, None if last.count == count else grid(last.total, most=8))
