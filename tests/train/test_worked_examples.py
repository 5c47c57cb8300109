"""The published examples in ../shared/data, reproduced through the public interface."""

import json
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

FILE = Path(__file__).parents[3] / "shared" / "data" / "worked_examples.json"


def examples(kind):
    if not FILE.exists():
        skip = pytest.mark.skip(reason="../shared/data is absent")
        return pytest.mark.parametrize("example", [pytest.param(None, marks=skip)])
    found = [each for each in json.loads(FILE.read_text())["examples"] if each["kind"] == kind]
    return pytest.mark.parametrize("example", found, ids=lambda example: example["id"])


def compare(example, found):
    for key, expected in example["expected"].items():
        pairs = zip(found[key], expected, strict=True) if type(expected) is list else None
        for ours, theirs in pairs or [(found[key], expected)]:
            np.testing.assert_allclose(ours, theirs, 0, example["tolerance"], err_msg=key)


@examples("mlp")
def test_a_network_gives_the_published_numbers(example):
    *hidden, output = example["activations"]
    weights, biases, x = example["weights"], example["biases"], example["x"]
    net = mg.MLP.from_weights(weights, biases, hidden, output, example.get("links"))
    nets, outputs = zip(*net.signals(x))
    found = {"outputs": net.predict(x), "hidden": [y.data for y in outputs[:-1]]}
    if t := example.get("t"):
        loss = mg.sse(outputs[-1], t)
        found |= {"loss": loss.item(), "deltas": [-g for g in mg.gradients(loss, nets)]}
        for layer, mask in zip(net.layers, example.get("frozen_weights", [])):
            layer.freeze(weight=mask)
        for layer, mask in zip(net.layers, example.get("frozen_biases", [])):
            layer.freeze(bias=mask)
        options = {"lr": example["lr"], "epochs": example["epochs"], "shuffle": False}
        size = 1 if example["mode"] == "online" else None
        mg.fit(net, x, t, optimizer="sgd", batch_size=size, **options)
        found["new_weights"] = [layer.weight.data for layer in net.layers]
        found["new_biases"] = biases and [layer.bias.data for layer in net.layers]
        found |= {"new_outputs": net.predict(x), "new_loss": mg.sse(net.predict(x), t)}
    compare(example, found)


@examples("perceptron")
def test_a_perceptron_reaches_the_published_weights(example):
    net = mg.MLP.from_weights([[example["weights"]]], [[example["bias"]]], output="heaviside")
    mg.fit(
        net, example["x"], example["t"], lr=example["lr"], epochs=example["epochs"], shuffle=False
    )
    compare(example, {"weights": net.layers[0].weight.data[0], "bias": net.layers[0].bias.item()})


@examples("expression")
def test_an_expression_has_the_published_gradient(example):
    def formula(at):
        return eval(example["formula"], {"np": np, **at})

    value, gradient = mg.value_and_grad(formula)(example["at"])
    assert value == pytest.approx(example["expected"]["value"], abs=example["tolerance"])
    assert gradient == pytest.approx(example["expected"]["gradient"], abs=example["tolerance"])
