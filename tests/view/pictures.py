"""Reading a rendered drawing back, and graphs that several tests draw."""

from xml.etree import ElementTree

import numpy as np
import pytest

import minigrad as mg

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = [
    "<b>&amp;</b>",
    'say "hi"',
    r"\N \G \l ends in \ ".strip(),
    "{a|b}:c",
    "вес 重み δ",
    "</script><script>document.title='run'</script>",
    "$svg ]]> -->",
]


def parts(drawing, kind):
    """Return the lines of text in each "node", "edge" or "cluster" of the rendered picture."""
    pytest.importorskip("pygraphviz")
    groups = ElementTree.fromstring(drawing.pipe("svg")).iter(f"{SVG}g")
    return [
        [text.text.replace("\xa0", " ").strip() for text in group.iter(f"{SVG}text")]
        for group in groups
        if kind in group.get("class", "").split()
    ]


def node_named(drawing, name):
    (lines,) = [lines for lines in parts(drawing, "node") if name in lines]
    return lines


def rnn_loss(steps):
    rng = np.random.default_rng(0)
    W, U = (mg.Tensor(0.2 * rng.normal(size=(8, 8)), True, name) for name in "WU")
    h = np.zeros(8)
    for x in rng.normal(size=(steps, 8)):
        h = np.tanh(W @ h + U @ x)
    loss = (h**2).sum().named("loss")
    loss.backward()
    return loss
