"""Diagrams of neurons and links."""

import re

import numpy as np
import pytest

import minigrad as mg
from tests.view.pictures import AWKWARD_NAMES, node_named, parts


def partial_net():
    weights, links = [[[0.5, 0], [0.3, -0.7]], [[0.8, 1.6]]], [[[1, 0], [1, 1]], None]
    return mg.MLP.from_weights(weights, [[0.2, 0.1], None], output="tanh", links=links)


def labels(drawing):
    return sorted(float(text) for edge in parts(drawing, "edge") for text in edge)


def test_each_weight_and_bias_labels_a_link_and_absent_links_are_left_out():
    assert labels(mg.draw(partial_net())) == [-0.7, 0.1, 0.2, 0.3, 0.5, 0.8, 1.6]


def test_a_label_is_on_its_own_link():
    source = mg.draw(mg.MLP.from_weights([[[1, 2], [3, 4]]])).source
    found = re.findall(r"u0_(\d) -> u1_(\d) .*?> (\d) <", source)
    assert found == [("0", "0", "1"), ("1", "0", "2"), ("0", "1", "3"), ("1", "1", "4")]


def test_without_values_only_the_structure_is_drawn():
    assert parts(mg.draw(partial_net(), values=False), "edge") == [[]] * 7


def test_frozen_links_are_dashed():
    net = partial_net()
    net.layers[1].freeze(weight=[[0, 1]])
    assert re.findall(r"(\w+ -> \w+).*dashed", mg.draw(net).source) == ["u1_1 -> u2_0"]


def test_wide_layers_are_abbreviated_and_their_weights_become_widths():
    drawing = mg.draw(mg.MLP([784, 128, 10], seed=0))
    nodes = parts(drawing, "node")
    assert len(nodes) < 40 and nodes.count(["⋮"]) == 2
    assert ["x", "784"] in nodes and ["128 hidden units", "tanh"] in nodes
    assert labels(drawing) == []
    assert len(set(re.findall(r"->.*penwidth=([\d.]+)", drawing.source))) > 20


def test_a_larger_max_nodes_shows_a_wider_layer_whole():
    assert "⋮" not in mg.draw(mg.MLP([2, 20, 1]), max_nodes=500).source


def test_a_sequential_looks_like_the_same_mlp():
    net = mg.MLP([2, 3, 1], activation="relu", seed=0)
    chain = mg.Sequential(net.layers[0], "relu", mg.Dropout(0.1), mg.Sequential(net.layers[1]))
    assert mg.draw(chain).source == mg.draw(net).source


def test_an_rbf_network_shows_its_centers_and_widths():
    drawing = mg.draw(mg.RBF([[10, 20], [30, 40]], [0.5, 2], seed=0))
    assert labels(drawing)[-4:] == [10, 20, 30, 40]
    assert node_named(drawing, "σ = 2") == ["y", "2", "σ = 2"]


def test_an_explanation_adds_outputs_and_deltas():
    step = mg.explain(partial_net(), [[0, 0], [0.1, 0.9]], [0, 0.5], notation="error")
    output, delta = step.outputs[1][1, 0], step.deltas[1][1, 0]
    assert node_named(step.draw(pattern=1), "o") == ["o", "1", f"{output:.3g}", f"Δ = {delta:.3g}"]
    assert mg.draw(step).source == step.draw().source


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_the_name_of_an_activation_stays_text(name):
    def own(net):
        return net

    own.__name__ = name
    assert node_named(mg.draw(mg.MLP([1, 1], output=own)), "1 output") == ["1 output", name]


def test_weights_that_are_zero_or_not_finite_can_be_drawn():
    net = mg.MLP.from_weights([[[0, 0, 0]]])
    assert labels(mg.draw(net)) == [0, 0, 0]
    net.layers[0].weight.data = [[np.nan, np.inf, 0]]
    assert sorted(parts(mg.draw(net), "edge")) == [["0"], ["NaN"], ["inf"]]


def test_a_module_of_ones_own_is_pointed_to_its_graph():
    with pytest.raises(TypeError, match=r"mg.draw\(model\(x\)\)"):
        mg.draw(mg.Module())
