"""Corners of the signal and polynomial functions that drawn samples do not reach."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad.testing import check_op


@pytest.mark.parametrize("xp", [[0.0, 1, 1, 2], [0.0, 0, 2, 2], [1.0, 1, 1, 1]])
def test_interp_is_numpys_at_repeated_knots_and_far_outside(xp):
    x = np.array([-np.inf, 0, 0.5, 1, 2, np.inf])
    check_op(lambda fp: np.interp(x, xp, fp), np.array([1.0, 3, 7, 8]))


def test_interp_at_a_knot_has_the_slope_of_the_segment_that_starts_there_or_else_ends():
    slopes = mg.vmap(mg.grad(lambda x: np.interp(x, [0, 1, 2], [0, 1, 4])))(np.arange(3.0))
    assert_array_equal(slopes, [1, 3, 3])


def test_unwrap_leaves_a_step_of_half_a_period():
    p = np.array([0.0, 2, 0, 6, 0, 7])
    assert_array_equal(np.unwrap(mg.Tensor(p), period=4).data, np.unwrap(p, period=4))


def test_evenly_spaced_coordinates_have_a_gradient():
    check_op(lambda x: np.gradient(np.array([1.0, 4, 2, 8]), x, edge_order=2), np.arange(4.0))


def test_a_leading_zero_keeps_its_gradient_through_polymul():
    gradient = mg.grad(lambda p: np.polyval(np.polymul(p, [0, 1, 1]), 2.0))(np.array([0.0, 1.0]))
    assert_array_equal(gradient, [6, 3])


def test_vander_is_smooth_at_zero():
    check_op(np.vander, np.array([0.0, -1.0]), 4)


def test_under_vmap_bincount_refuses_a_bin_beyond_minlength():
    count = mg.vmap(lambda bins: np.bincount(bins, minlength=2))
    assert_array_equal(count(np.array([[0, 0], [1, 0]])), [[2, 0], [1, 1]])
    with pytest.raises(IndexError, match="out of bounds"):
        count(np.array([[0, 0], [2, 0]]))
