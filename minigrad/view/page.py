"""One self-contained web page that steps through a graph's forward and backward pass."""

from __future__ import annotations

import json
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from minigrad.engine.backward import Sums, pull_back, sweep
from minigrad.engine.graph import Node, history
from minigrad.view import formulas
from minigrad.view.boxes import Box
from minigrad.view.compute_graph import GRADIENT_COLOR, VALUE_COLOR, draw_boxes
from minigrad.view.folding import contents
from minigrad.view.numbers import grid, shape_text
from minigrad.view.render import Drawing

Step = dict[str, Any]


def page(drawing: Drawing, steps: list[Step]) -> str:
    """Return the HTML that shows a drawing, and steps through it if there are `steps`."""
    svg = drawing.pipe(format="svg", encoding="utf-8")
    template = Template(files("minigrad.view").joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        svg=svg[svg.index("<svg") :],
        steps=json.dumps(steps).replace("<", "\\u003c"),  # No name can close the script.
        value_color=VALUE_COLOR,
        gradient_color=GRADIENT_COLOR,
    )


def stepping_page(roots: list[Node], boxes: list[Box], values: bool, grads: bool) -> str:
    """Return the page for a graph. It does its own backward pass, so no `.grad` is touched."""
    seeds = {
        root: root.grad if root.op and root.grad is not None else np.ones_like(root.value)
        for root in roots
        if root.requires_grad and grads
    }
    sums: dict[Any, Any] = sweep(history(seeds), seeds)
    steps = []
    for i, box in enumerate(boxes):
        box.name = str(box.name or f"v{i + 1}")  # The formulas need a name for everything.
        steps.append({"pass": "forward", "id": f"n{i}", "rows": _forward(box, values)})
    for i, box in reversed(list(enumerate(boxes))):
        if box.node in sums:
            steps.append({"pass": "backward", "id": f"n{i}", "rows": _backward(box, sums)})
    return page(draw_boxes(boxes, values, sums), steps)


def _row(label: str, formula: str = "", array: Any = None) -> Step:
    shown = [] if array is None else grid(array, most=36, digits=4)
    return {"label": label, "formula": formula, "shape": shape_text(array), "numbers": shown}


def _operand_names(box: Box) -> dict[int, str]:
    return {
        position: "folded" if source.role == "fold" else str(source.name)
        for source, position in box.inputs
    }


def _forward(box: Box, values: bool) -> list[Step]:
    if box.role == "op":
        rule = formulas.forward_rule(box.call, _operand_names(box))
        rows = [_row("local rule", f"{box.name} = {rule}")]
    else:
        rows = [_row(box.role, "; ".join(contents(box)) if box.members else str(box.name))]
    return rows + [_row("value", array=box.value)] * values


def _backward(box: Box, sums: dict[Any, Any]) -> list[Step]:
    own = f"∇{box.name}"
    rows = [_row("gradient", own, sums[box.node])]
    if box.role != "op":
        return rows
    node, operands = box.call, _operand_names(box)
    with np.errstate(all="ignore"):
        for position, part in pull_back(node, sums[node], node.value, node.args, sums)[:6]:
            parent, share = node.inputs[position], Sums()
            share.add(parent, part)
            # A NaN that the whole gradient lacks belongs to an entry that was not selected.
            part = share.total(parent)
            part = np.where(np.isfinite(sums[parent]) & ~np.isfinite(part), 0, part)
            rule = formulas.backward_rule(node, position, own, str(box.name), operands)
            rows.append(_row("local rule", f"∇{operands[position]} += {rule}", part))
    return rows
