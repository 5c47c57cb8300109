"""Complex arguments far from the real axis, on branch cuts, and where a phase is free."""

import numpy as np
import pytest
from numpy import linalg
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.testing import check_op


def drawn(*shape):
    rng = np.random.default_rng(0)
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


WITH_CUTS = [
    *(np.sqrt, np.log, np.log1p, np.log2, np.arcsin, np.arccos, np.arctan),
    *(np.arcsinh, np.arccosh, np.arctanh, lambda z: z**0.3, lambda z: z ** (0.3 - 1j)),
]


@pytest.mark.parametrize("f", [*WITH_CUTS, np.sign, np.sinc, np.tan, np.sort, np.max])
def test_a_function_is_right_in_every_quadrant(f):
    check_op(f, 1.5 * drawn(12))


@pytest.mark.parametrize("f", WITH_CUTS)
@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_on_a_branch_cut_the_slope_is_that_of_numpys_side(f, zero):
    def on_the_axes(x):
        return np.array([*[complex(a, zero) for a in x], *[complex(zero, a) for a in x]])

    x, step = np.array([-2.5, -0.4, 0.4, 2.5]), 1e-6
    slope = mg.jvp(f, (on_the_axes(x),), (np.repeat([1, 1j], 4),))[1]
    assert_allclose(slope, (f(on_the_axes(x + step)) - f(on_the_axes(x - step))) / (2 * step), 1e-7)


@pytest.mark.parametrize("f", [abs, np.angle, linalg.norm])
def test_at_zero_a_size_and_an_angle_have_the_gradient_zero(f):
    assert mg.grad(f)(0j) == 0


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (4, 3), (3, 4), (9, 2), (2, 9)])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: linalg.svd(a, False),
        linalg.qr,
        lambda a: linalg.qr(a, "complete"),
        linalg.pinv,
        lambda a: linalg.pinv(a, 0.6),
        lambda a: linalg.eigh(a[: min(a.shape), : min(a.shape)], "L"),
        lambda a: linalg.eigh(a[: min(a.shape), : min(a.shape)], "U"),
    ],
)
def test_the_factors_have_the_derivatives_of_lapacks_own_phases(f, shape):
    check_op(f, drawn(*shape), vmap=False)


@pytest.mark.parametrize("coupling", [0, 1e-12, 1e-5])
def test_a_phase_that_jumps_does_no_harm_where_it_does_not_matter(coupling):
    a, weights = np.diag([1, 2, 4]) + coupling * drawn(3, 3), drawn(3, 3)
    a = a + a.conj().T

    def square(a):
        w, v = linalg.eigh(a + a.conj().T)
        return (v * w**2) @ v.conj().T

    def product(a):
        u, s, vh = linalg.svd(a)
        return (u * s) @ vh

    for f, same in ((square, lambda a: (a + a.conj().T) @ (a + a.conj().T)), (product, np.copy)):
        assert_allclose(mg.vjp(f, a)[1](weights), mg.vjp(same, a)[1](weights), 1e-9)
        assert_allclose(mg.jvp(f, (a,), (weights,))[1], mg.jvp(same, (a,), (weights,))[1], 1e-9)


def test_a_phase_that_jumps_gives_nan_where_it_matters():
    a = np.diag([1, 2]) + 0j
    assert np.isnan(mg.grad(lambda a: linalg.eigh(a)[1][1, 1].imag)(a)).any()


def test_repeated_eigenvalues_and_singular_values_have_a_sum():
    a = np.eye(3) + 0j
    assert_allclose(mg.grad(lambda a: linalg.eigh(a)[0].sum())(a), a)
    assert_allclose(mg.grad(lambda a: linalg.svd(a)[1].sum())(1j * a), 1j * a)


def test_the_determinant_has_derivatives_at_a_singular_matrix():
    a = drawn(3, 3)
    a[:, 2] = 0
    check_op(linalg.det, a)
    check_op(linalg.det, drawn(3, 3), order=3)


def test_a_value_is_real_if_close_to_it():
    check_op(lambda x: np.real_if_close(x + 1e-17j), np.array([1.0, 2.0]), vmap=False)


def test_under_vmap_each_entry_is_asked_whether_it_is_real():
    assert mg.vmap(np.isreal)(np.array([1, 1j])).tolist() == [True, False]
