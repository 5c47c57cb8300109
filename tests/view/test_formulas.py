"""Derivative rules, as the stepping page writes them."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.view.formulas import backward_rule, title

cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
opaque = mg.primitive("opaque", np.sin, lambda g, out, x: g * np.cos(np.asarray(x)))


@pytest.mark.parametrize(
    "function, rules",
    [
        (lambda a, b: a / b, ["g / b", "−g × y / b"]),
        (lambda a, b: a @ b, ["g @ bᵀ", "aᵀ @ g"]),
        (lambda a, b: a + b[0], ["g", "g, summed over copies"]),
        (lambda a, b: mg.relu(a), ["g × (y > 0)"]),
        (lambda a, b: a[1:], ["g at [1:], and 0 elsewhere"]),
        (lambda a, b: np.floor(a), ["0"]),
        (lambda a, b: cube(a), ["g × 3 × a ** 2"]),
        (lambda a, b: opaque(a), ["the vjp of opaque(g, y, a)"]),
        (lambda a, b: a @ b[0], ["outer(g, b)", "einsum[ij,i→j](a, g)"]),
    ],
)
def test_a_rule_is_read_off_the_ops_own_vjp(function, rules):
    node = function(*[mg.Tensor(np.ones((2, 2)), requires_grad=True) for _ in "ab"]).node
    names = dict(enumerate("ab"[: len(rules)]))
    assert [backward_rule(node, i, "g", "y", names) for i in names] == rules


@pytest.mark.parametrize(
    "loss", [mg.sse, mg.mse, mg.mae, mg.huber, mg.cross_entropy, mg.binary_cross_entropy]
)
def test_a_loss_shows_no_number_that_the_user_did_not_write(loss):
    node = loss(mg.Tensor([[0.2, 0.7]], requires_grad=True), [[0.0, 1.0]]).node
    assert title(node) == (node.op.name, "")
