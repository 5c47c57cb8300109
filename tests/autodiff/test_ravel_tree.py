"""`ravel_tree`: nested arrays as one vector."""

from dataclasses import dataclass

import numpy as np
import pytest

import minigrad as mg


@dataclass
class Layer:
    w: object
    name: str = "first"


def tree():
    return {"layer": Layer(np.float32([[1, 2], [3, 4]]).T), "rest": [5, (None, np.array([6 + 7j]))]}


def test_the_round_trip_keeps_nesting_shapes_and_float_types():
    vector, unravel = mg.ravel_tree(tree())
    np.testing.assert_array_equal(vector, np.array([1.0, 3, 2, 4, 5, 6, 7]), strict=True)
    back = unravel(vector + 0.5)
    assert back["layer"].name == "first" and back["rest"][0] == 5.5
    np.testing.assert_array_equal(back["layer"].w, tree()["layer"].w + 0.5, strict=True)
    assert back["rest"][1] == (None, [6.5 + 7.5j])


def test_neither_direction_shares_memory():
    vector, unravel = mg.ravel_tree(given := np.ones(3))
    assert not np.shares_memory(vector, given) and not np.shares_memory(vector, unravel(vector))


@pytest.mark.parametrize("transform", [lambda f: f, mg.jit])
def test_both_directions_are_differentiable(transform):
    vector, unravel = mg.ravel_tree(tree())
    gradient = transform(mg.grad(lambda v: (mg.ravel_tree(unravel(v))[0] ** 2).sum()))
    for _ in range(2):
        np.testing.assert_allclose(gradient(vector), 2 * vector)


def test_scipy_minimizes_a_function_of_nested_parameters():
    optimize = pytest.importorskip("scipy.optimize")
    start, unravel = mg.ravel_tree({"w": np.zeros(2), "b": 0})

    def loss(p):
        return np.sum((p["w"] - [1, 2]) ** 2) + (p["b"] - 3) ** 2

    found = optimize.minimize(mg.value_and_grad(lambda v: loss(unravel(v))), start, jac=True)
    assert loss(unravel(found.x)) < 1e-12


def test_an_empty_tree_gives_an_empty_vector():
    vector, unravel = mg.ravel_tree({"a": []})
    assert vector.shape == (0,) and unravel(vector) == {"a": []}


def test_a_vector_of_another_length_is_refused():
    with pytest.raises(ValueError, match="3 real numbers"):
        mg.ravel_tree([1.0, np.ones(2)])[1](np.ones(4))
