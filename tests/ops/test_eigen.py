"""np.linalg.eig where eigenvalues repeat, and where its dtype depends on the values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.testing import check_op

rng = np.random.default_rng(0)
REAL, ROTATING = np.array([[2.0, 1.0], [0.5, -1.0]]), np.array([[1.0, -4.0], [1.0, 1.5]])
BASIS = rng.normal(size=(3, 3))


def squares(a):
    return (np.linalg.eigvals(a) ** 2).sum().real


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_vectors_follow_numpy_s_length_and_phase(imaginary):
    a, b = np.random.default_rng(1).normal(size=(2, 4, 4))
    check_op(np.linalg.eig, a + imaginary * b, vmap=False)


@pytest.mark.parametrize("a", [np.eye(3), BASIS @ np.diag([1, 1, 3]) @ np.linalg.inv(BASIS)])
def test_repeated_eigenvalues_have_a_gradient_and_their_vectors_have_none(a):
    assert_allclose(mg.grad(squares)(a), 2 * a.T, atol=1e-10)
    assert np.isnan(mg.grad(lambda a: np.linalg.eig(a).eigenvectors.real.sum())(a)).any()


def test_the_vector_of_a_single_eigenvalue_has_a_gradient_beside_repeated_ones():
    gradient = mg.grad(lambda a: np.linalg.eig(a)[1][0, 2].real)(np.diag([1.0, 1.0, 3.0]))
    assert_allclose(gradient, [[0, 0, 0.5], [0, 0, 0], [0, 0, 0]])


def test_a_phase_that_jumps_gives_nan_only_where_it_matters():
    def entry(a):
        return np.linalg.eig(a).eigenvectors[0, 0]

    quarter_turn = np.array([[0.0, -1.0], [1.0, 0.0]])
    assert np.isnan(mg.grad(lambda a: entry(a).real + entry(a).imag)(quarter_turn)).all()
    check_op(lambda a: abs(entry(a)), quarter_turn, order=1)


def test_a_jordan_block_gives_the_right_gradient_or_nan():
    block = np.array([[1.0, 1.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 3.0]])
    for basis in [np.eye(3), *rng.normal(size=(30, 3, 3))]:
        a = basis @ block @ np.linalg.inv(basis)
        gradient = mg.grad(squares)(a)
        assert np.isnan(gradient).any() or np.allclose(gradient, 2 * a.T, atol=1e-5)


@pytest.mark.skipif(np.linalg.eigvals(REAL).dtype == complex, reason="they are always complex")
def test_vmap_refuses_complex_results_after_a_real_one():
    with pytest.raises(TypeError, match=r"astype\(complex\)"):
        mg.vmap(np.linalg.eigvals)(np.stack([REAL, ROTATING]))


def test_vmap_takes_a_real_result_after_a_complex_one():
    batch = np.stack([ROTATING, REAL])
    assert_allclose(mg.vmap(mg.grad(squares))(batch), 2 * batch.mT)


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
@pytest.mark.parametrize("order", [(REAL, ROTATING), (ROTATING, REAL)])
def test_jit_follows_a_change_of_dtype(order):
    fast = mg.jit(lambda a: 2 * np.linalg.eigvals(a))
    for a in (order[0], *order, *order):
        assert_allclose(fast(a), 2 * np.linalg.eigvals(a), strict=True)
