"""`draw`: choosing the picture for a thing, and writing it to a file."""

from __future__ import annotations

import os
from typing import Any

from minigrad.engine.tensor import Tensor, value_of
from minigrad.nn import Module
from minigrad.view.boxes import read_graph
from minigrad.view.compute_graph import draw_boxes
from minigrad.view.explanation import Explanation
from minigrad.view.folding import MAX_NODES, fold, node_limit
from minigrad.view.layers import read_layers
from minigrad.view.network import draw_network
from minigrad.view.page import stepping_page
from minigrad.view.render import Drawing
from minigrad.view.saving import save


def draw(
    thing: Any,
    path: str | os.PathLike[str] | None = None,
    values: bool = True,
    grads: bool = True,
    max_nodes: int = MAX_NODES,
) -> Drawing:
    """Draw a tensor's compute graph, or a network's neurons and links.

    Args:
        thing: A tensor or a list of them; an `MLP`, `RBF`, `Linear` or `Sequential`; or what
            `explain` returned.
        path: A file to write, ending in .svg, .png, .pdf, .dot or .html. For a tensor, the .html
            page steps through the forward and the backward pass.
        values: Whether to show values, or a network's weights.
        grads: Whether to show the gradients that `backward` has found.
        max_nodes: A larger picture has its loops and layers folded, or its layers abbreviated.

    Returns:
        A `graphviz.Digraph`, which shows inline in Jupyter.

    >>> x = mg.Tensor(3.0, requires_grad=True, name="x")
    >>> y = (x * x).named("y")
    >>> y.backward()
    >>> mg.draw(y).source.count("->")
    2
    """
    max_nodes = node_limit(max_nodes)
    tensors = list(thing) if isinstance(thing, (list, tuple)) else [thing]
    if tensors and all(isinstance(x, Tensor) for x in tensors):
        roots = [tensor.node for tensor in tensors]
        boxes = fold(read_graph(roots), max_nodes)
        shown = [x.node for box in boxes for x in box.members or [box] if grads and x.node]
        found: dict[Any, Any] = {
            node: value_of(node.grad) for node in shown if node.grad is not None
        }
        drawing = draw_boxes(boxes, values, found)
        return save(drawing, path, lambda: stepping_page(roots, boxes, values, grads))
    if isinstance(thing, Explanation):
        return thing.draw(path, values, grads, max_nodes)
    if isinstance(thing, Module):
        return save(draw_network(read_layers(thing), values, max_nodes), path)
    raise TypeError(
        f"Cannot draw a {type(thing).__name__}: it takes a tensor or a network. To record a graph, "
        "compute with mg.Tensor(data, requires_grad=True). For an estimator, pass its .module_."
    )
