"""np.linalg at singular matrices and repeated values, where finite differences need care."""

import numpy as np
import pytest
from numpy import linalg
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.testing import check_op

rng = np.random.default_rng(0)
ROTATION = linalg.qr(rng.normal(size=(3, 3))).Q
WEIGHTS = rng.normal(size=(3, 3))


def with_eigenvalues(*values):
    return ROTATION * values @ ROTATION.T


def assert_slope(f, a):
    """Compare the Jacobian with a central difference, along WEIGHTS."""
    step = WEIGHTS[:, : a.shape[1]]
    expected = (f(a + 1e-6 * step) - f(a - 1e-6 * step)) / 2e-6
    assert_allclose((mg.jacobian(f)(a) * step).sum((-2, -1)), expected, atol=1e-7)


def leibniz(a):
    return a[0] @ np.cross(a[1], a[2])


@pytest.mark.parametrize("rank", range(4))
@pytest.mark.parametrize("derivative", [mg.grad, mg.hessian])
def test_det_has_exact_derivatives_at_every_rank(derivative, rank):
    for a in (WEIGHTS[:, :rank] @ ROTATION[:rank], np.diag(np.arange(3) < rank) * -2.0):
        assert_allclose(derivative(linalg.det)(a), derivative(leibniz)(a), atol=1e-12)


def test_the_third_derivative_of_det_is_right_or_at_a_singular_matrix_nan():
    third = mg.jacobian(mg.hessian(linalg.det))
    assert_allclose(third(WEIGHTS), mg.jacobian(mg.hessian(leibniz))(WEIGHTS), atol=1e-10)
    assert np.isnan(third(with_eigenvalues(0, 1, 2))).all()


def test_a_singular_matrix_in_a_stack_spoils_only_its_own_slogdet():
    stack = np.stack([2 * np.eye(2), np.ones((2, 2))])
    first, second = mg.jacobian(lambda a: linalg.slogdet(a).logabsdet)(stack)
    assert_array_equal(first, [np.eye(2) / 2, np.zeros((2, 2))])
    assert np.isnan(second[1]).all()


@pytest.mark.parametrize("f", [linalg.eigh, linalg.svd, linalg.qr, linalg.slogdet])
def test_results_are_numpys_named_tuples(f):
    assert type(f(mg.Tensor(WEIGHTS, requires_grad=True))) is type(f(WEIGHTS))


@pytest.mark.parametrize("a", [np.eye(3), with_eigenvalues(1, 1, 3), with_eigenvalues(0, 0, 3)])
@pytest.mark.parametrize(
    "values",
    [linalg.eigvalsh, lambda a: linalg.eigh(a)[0], linalg.svdvals, lambda a: linalg.svd(a).S],
)
def test_a_symmetric_function_of_repeated_values_has_its_gradient(values, a):
    assert_slope(lambda a: np.cos(values(a)).sum(), a)


def test_tied_values_share_their_gradient_equally():
    assert_allclose(mg.grad(lambda a: linalg.eigvalsh(a)[-1])(np.eye(2)), np.eye(2) / 2)
    assert_allclose(mg.grad(lambda a: linalg.norm(a, 2))(np.eye(2)), np.eye(2) / 2)


@pytest.mark.parametrize(
    "f, order",
    [
        (lambda a: linalg.eigvalsh(a)[-1], 2),
        (lambda a: linalg.norm(a, 2), 2),
        (lambda a: linalg.svd(a).S[0], 2),
        (lambda a: linalg.eigh(a).eigenvectors[:, -1] ** 2, 1),
        (lambda a: linalg.svd(a).Vh[0] ** 2, 1),
    ],
)
def test_a_simple_value_and_its_vector_ignore_ties_among_the_others(f, order):
    a = with_eigenvalues(0, 0, 3)
    assert_slope(f, a)
    if order == 2:
        assert_slope(mg.grad(f), a)
    assert_allclose(mg.jvp(f, (a,), (WEIGHTS,))[1], (mg.jacobian(f)(a) * WEIGHTS).sum((-2, -1)))


def test_the_null_vector_of_a_singular_matrix_has_a_gradient():
    assert_slope(lambda a: linalg.svd(a).Vh[-1] ** 2, WEIGHTS[:, :2] @ ROTATION[:2])


def logarithm(a):
    w, v = linalg.eigh(a)
    return v * np.log(w) @ v.T


@pytest.mark.parametrize(
    "f, a",
    [
        (logarithm, np.eye(3)),  # It is differentiable, but not by way of the eigenvectors.
        (logarithm, with_eigenvalues(1, 1, 3)),
        (lambda a: linalg.svd(a).U, with_eigenvalues(1, 1, 3)),
        (mg.grad(lambda a: (linalg.eigvalsh(a) ** 2).sum()), np.eye(3)),
        (mg.grad(lambda a: (linalg.svdvals(a) ** 2).sum()), with_eigenvalues(0, 1, 2)),
        (lambda a: linalg.qr(a).Q, np.ones((3, 3))),
        (lambda a: linalg.svd(a[:, :1]).U, WEIGHTS),
        (lambda a: linalg.cond(a, 1), np.ones((3, 3))),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_factor_with_no_derivative_gives_no_finite_gradient(f, a):
    assert not np.isfinite(mg.grad(lambda a: (f(a) * WEIGHTS).sum())(a)).all()
    assert not np.isfinite(mg.jvp(f, (a,), (WEIGHTS,))[1]).all()


def test_the_span_of_the_extra_columns_of_a_full_svd_has_a_gradient():
    def projector(a):
        rest = linalg.svd(a).U[:, 1:]
        return rest @ rest.T

    assert_slope(projector, ROTATION[:, :1])


def test_extra_columns_of_a_full_svd_that_are_not_used_spoil_no_second_derivative():
    a, step = np.vstack([WEIGHTS, ROTATION])[:, :2], np.ones((6, 2))
    full, thin = [mg.grad(lambda a, x=x: linalg.svd(a, x).S[0]) for x in (True, False)]
    assert_allclose(mg.jvp(full, (a,), (step,))[1], mg.jvp(thin, (a,), (step,))[1])


def test_pinv_is_differentiable_along_matrices_of_one_rank_and_at_the_identity():
    check_op(lambda a, b: linalg.pinv(a @ b), WEIGHTS[:, :2], ROTATION[:2])
    check_op(lambda a: linalg.pinv(a, 1e-3), np.eye(3))


@pytest.mark.parametrize("order", [None, 1, 2, 3, 0.5, -1, np.inf, "nuc"])
def test_every_norm_has_gradient_zero_at_zero(order):
    zero = np.zeros((2, 2) if order == "nuc" else 2)
    assert_array_equal(mg.grad(linalg.norm)(zero, order), zero)
    assert mg.jvp(lambda x: linalg.norm(x, order), (zero,), (zero + 1,)) == (0, 0)


def test_the_raw_mode_of_qr_is_refused():
    with pytest.raises(TypeError, match="'reduced', 'complete' or 'r'"):
        linalg.qr(mg.Tensor(WEIGHTS, requires_grad=True), "raw")


@pytest.mark.parametrize("triangle", [np.tril, np.triu, np.asarray])
@pytest.mark.parametrize("shape", [(101, 101), (2, 50, 50)])
def test_the_gradient_of_a_large_log_determinant_is_the_inverse(triangle, shape):
    a = triangle(np.random.default_rng(0).normal(size=shape)) + 12 * np.eye(shape[-1])
    gradient = mg.grad(lambda a: np.linalg.slogdet(a).logabsdet.sum())(a)
    np.testing.assert_allclose(gradient, np.linalg.inv(a).mT, rtol=0, atol=1e-14)


def test_a_large_cholesky_factor_has_the_gradient_of_the_determinant():
    root = np.random.default_rng(0).normal(size=(130, 200))
    a = root @ root.T
    found = mg.grad(lambda a: 2 * np.log(np.diag(np.linalg.cholesky((a + a.T) / 2))).sum())(a)
    np.testing.assert_allclose(found, np.linalg.inv(a), rtol=0, atol=1e-14)
