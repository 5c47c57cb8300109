"""Complex values and gradients in drawings and on the stepping page."""

import json

import numpy as np
import pytest

import minigrad as mg
from minigrad.view.numbers import grid, number


def test_complex_numbers_are_written_as_python_reads_them():
    numbers = 1 / 3 - 2e-7j, np.complex64(2j), complex(-3, 0), complex(np.nan, 1)
    assert list(map(number, numbers)) == ["0.3333-2e-7j", "2j", "-3", "NaN+1j"]
    assert grid(np.arange(20) * (3 + 4j), most=8) == [["abs 0 … 95"]]


def test_the_page_shows_the_gradients_that_users_see(tmp_path):
    a, x = mg.Tensor(1 + 2j, True, name="a"), mg.Tensor(2.0, True, name="x")
    loss = abs((a * (x * 1j).named("b")).named("y") + (7 + 2j)).named("L")
    loss.backward()
    assert f"∇ {number(a.grad)}" in mg.draw(loss, tmp_path / "graph.html").source
    text = (tmp_path / "graph.html").read_text("utf-8")
    steps = json.JSONDecoder().raw_decode(text[text.index('[{"direction') :])[0]
    assert {line for step in steps for card in step["cards"] for line in card["lines"]} >= {
        "∇a += ∇y × conj(b)",
        "(0.6+0.8j) × (−2j) = 1.6−1.2j",
        "∇a = 1.6−1.2j",
        "∇x += real(∇b × (−1j))",
    }


def test_the_diagram_of_neurons_refuses_complex_weights():
    layer = mg.Linear(1, 1)
    layer.weight = mg.Tensor([[1j]], True)
    with pytest.raises(TypeError, match="weight is complex"):
        mg.draw(layer)


def test_a_plot_refuses_complex_values():
    pytest.importorskip("matplotlib")
    with pytest.raises(TypeError, match="these are complex"):
        mg.plot.function(lambda x: np.exp(1j * x))
