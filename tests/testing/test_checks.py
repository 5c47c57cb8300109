"""The op checks fail on each kind of fault, and the strategies draw what they promise."""

import numpy as np
import pytest
from hypothesis import given

import minigrad as mg
from minigrad.testing import arrays, check_op, check_primitive, expressions

x = np.array([0.5, -1.0, 2.0])


def _is_tensor(x):
    return isinstance(x, mg.Tensor)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x + _is_tensor(x), "differs from f on plain arrays"),
        (lambda x: x[None] if _is_tensor(x) else x, "differs from f on plain arrays"),
        (lambda x: x.astype("f" if _is_tensor(x) else "d"), "differs from f on plain arrays"),
        (mg.primitive("p", np.sin, lambda g, y, x: g * np.sin(x)), "rule of p"),
        (mg.primitive("p", np.exp, lambda g, y, x: g * mg.Tensor(y).detach().data), "order 2"),
        (mg.primitive("p", np.exp, lambda g, y, x: g * y, kind="linear"), "Forward mode"),
        (mg.primitive("p", lambda x: x[::-1], lambda g, y, x: g[::-1], kind="elementwise"), "vmap"),
    ],
)
def test_check_op_finds_a_wrong_value_shape_dtype_rule_or_kind(f, message):
    with pytest.raises(AssertionError, match=message):
        check_op(f, x)


def test_check_op_takes_nested_arguments_settings_and_results():
    check_op(lambda xs, axis: {"all": np.stack(xs, axis), "mask": xs[0] > 0}, [x, 2 * x], 1)


def test_check_primitive_shrinks_to_a_smallest_counter_example():
    seen = []

    def forward(x):
        seen.append(x)
        return x**3

    with pytest.raises(mg.GradientError, match="sign is flipped") as caught:
        check_primitive(mg.primitive("cube", forward, lambda g, y, x: 3 * g * x * abs(x)))
    assert caught.value.report.entry == () and seen[-1] == pytest.approx(-1, abs=0.2)


def test_check_primitive_skips_kinks_and_points_outside_the_domain():
    check_primitive(lambda x, n: np.sqrt(x + 1) * mg.relu(x - n), arrays(()), 0)


@given(expressions(smooth=False))
def test_an_expression_gives_the_same_on_arrays_and_tensors_and_leaves_its_inputs(f):
    before = [x.copy() for x in f.args]
    found = f(*[mg.Tensor(x, requires_grad=True) for x in f.args])
    np.testing.assert_allclose(found.data, f(*f.args), rtol=1e-12, atol=1e-12)
    np.testing.assert_equal(list(f.args), before)


@given(expressions())
def test_a_random_program_is_right_in_every_mode(f):
    check_op(f, *f.args)
