"""Making tensors, getting values out of them, copying and pickling them."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg


def test_a_tensor_copies_its_data():
    source = np.ones(2)
    t = mg.Tensor(source)
    source[0] = 5
    assert_array_equal(t.data, [1, 1])


@pytest.mark.parametrize("data", [3, [1, 2], np.arange(3), True])
def test_integers_become_float64_only_when_a_gradient_is_asked_for(data):
    assert mg.Tensor(data).dtype == np.asarray(data).dtype
    assert mg.Tensor(data, requires_grad=True).dtype == np.float64


@pytest.mark.parametrize("data", [1.5, [1.5], np.float32(1.5)])
def test_data_and_grad_are_ndarrays(data):
    t = mg.Tensor(data, requires_grad=True)
    assert t.grad is None
    (t * t).backward()
    assert type(t.data) is type(t.grad) is np.ndarray
    assert t.grad.shape == t.shape and t.grad.dtype == t.dtype


def test_what_is_no_number_is_refused():
    with pytest.raises(TypeError, match="holds numbers"):
        mg.Tensor(["one"])


@pytest.mark.parametrize(
    "drop",
    [np.asarray, float, math.exp, lambda t: np.array([t, t]), lambda t: np.sum([t, t])]
    + [lambda t: np.full(3, t), lambda t: np.ones(()).dot(t)],
)
def test_dropping_a_gradient_raises(drop):
    t = mg.Tensor(2.0, requires_grad=True)
    with pytest.raises(TypeError, match="would drop it"):
        drop(t)
    drop(t.detach())


def test_a_function_with_no_rule_raises_only_for_a_tracked_tensor():
    t = mg.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(TypeError, match="mg.primitive"):
        np.roots(t)
    assert_array_equal(np.roots(t.detach()), [-2])


def test_a_tracked_tensor_prints_and_formats():
    t = mg.Tensor(2.0, requires_grad=True, name="t")
    assert f"{t:.2f} {t}" == "2.00 Tensor(2., requires_grad=True, name='t')"


def test_a_comparison_gives_a_plain_array():
    assert type(mg.Tensor([1.0, 2.0], requires_grad=True) > 1) is np.ndarray


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))]
)
def test_a_duplicate_of_a_leaf_is_equal_and_independent(duplicate):
    t = mg.Tensor([1, 2], requires_grad=True, name="t", dtype=np.float32)
    (t * t).sum().backward()
    twin = duplicate(t)
    assert repr(twin) == repr(t)
    twin.sum().backward()
    twin.data[0] = 9
    assert_array_equal(twin.grad, [3, 5])
    assert_array_equal(t.grad, [2, 4])
    assert_array_equal(t.data, [1, 2])


def test_a_deep_copy_keeps_tied_tensors_tied():
    t = mg.Tensor(1.0, requires_grad=True)
    first, second = copy.deepcopy([t, t])
    assert first is second is not t


def test_a_deep_copy_inside_a_differentiated_function_keeps_the_gradient():
    assert mg.grad(lambda p: copy.deepcopy(p)["x"] * p["x"])({"x": 3.0}) == {"x": 6.0}


@pytest.mark.parametrize("whole", [round, math.floor, math.ceil, math.trunc])
def test_pythons_rounding_gives_an_int(whole):
    found = whole(mg.Tensor(-2.6, requires_grad=True))
    assert type(found) is int
    assert found == whole(-2.6)


def test_pickling_under_a_transform_refuses_to_drop_the_gradient():
    with pytest.raises(TypeError, match="Pickling would drop it"):
        mg.grad(lambda x: x * pickle.loads(pickle.dumps(x)))(2.0)


def test_a_number_is_a_key_by_its_value_and_a_parameter_by_its_identity():
    labels, p = mg.Tensor([2, 0]), mg.Tensor(1.0, requires_grad=True)
    assert [{0: "a", 2: "c"}.get(label) for label in labels] == ["c", "a"]
    assert len({p, mg.Tensor(1.0, requires_grad=True), p.detach(), p.detach(), p}) == 4
