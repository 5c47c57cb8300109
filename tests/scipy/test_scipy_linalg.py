"""minigrad.scipy.linalg has SciPy's values, and gradients for just the entries that SciPy reads."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.testing import check_op

scipy = pytest.importorskip("scipy")
linalg = pytest.importorskip("minigrad.scipy.linalg")
needs_recent_scipy = pytest.mark.skipif(
    np.lib.NumpyVersion(scipy.__version__) < "1.17.0",
    reason="It needs options that came later",
)

rng = np.random.default_rng(0)
A, B = rng.normal(size=(4, 4)) / 2 + 4 * np.eye(4), rng.normal(size=(4, 2))
Z = A + 0.5j * rng.normal(size=(4, 4))
STRUCTURES = [None, "gen", "sym", "her", "pos", "diagonal", "tridiagonal", "banded"]
STRUCTURES += ["lower triangular", "upper triangular"]


def assert_as_scipy(f, *args):
    """Compare the value, and the derivative along one direction, with those of SciPy's function."""
    steps = [x * rng.normal(size=x.shape) * np.exp(1j if np.iscomplexobj(x) else 0) for x in args]
    value, slope = mg.jvp(f, args, steps)
    ahead, behind = [f(*[x + h * step for x, step in zip(args, steps)]) for h in (1e-6, -1e-6)]
    assert_allclose(value, f(*args), atol=1e-13, strict=True)
    assert_allclose(slope, (ahead - behind) / 2e-6, atol=1e-7)


@needs_recent_scipy
@pytest.mark.parametrize(("assume_a", "lower"), list(product(STRUCTURES, [False, True])))
def test_solve_and_inv_read_what_scipy_reads(assume_a, lower):
    options = {"assume_a": assume_a, "lower": lower}
    assert_as_scipy(lambda a, b: linalg.solve(a, b, **options), Z, B[:, 0])
    assert_as_scipy(lambda a, b: linalg.solve(a, b, **options), A, B)
    assert_as_scipy(lambda a, b: linalg.solve(a, b, transposed=True, **options), A, B)
    # SciPy's inv lacks two of these, and for "diagonal" copies the unread entries into its result.
    if assume_a not in ("diagonal", "tridiagonal", "banded"):
        assert_as_scipy(lambda a: linalg.inv(a, **options), A)


@pytest.mark.parametrize("options", list(product([0, "T", 2], [False, True], [False, True])))
def test_solve_triangular_reads_what_scipy_reads(options):
    assert_as_scipy(lambda a, b: linalg.solve_triangular(a, b, *options), Z, B)


@pytest.mark.parametrize("lower", [False, True])
def test_the_cholesky_functions_read_one_triangle(lower):
    assert_as_scipy(lambda a: linalg.cholesky(a, lower), Z)
    assert_as_scipy(lambda c, b: linalg.cho_solve((c, lower), b), Z, B)


@pytest.mark.parametrize("widths", [(0, 0), (1, 1), (0, 2), (3, 1), (5, 0)])
def test_solve_banded_skips_the_corners(widths):
    ab = rng.normal(size=(sum(widths) + 1, 4))
    ab[widths[1]] += 5
    assert_as_scipy(lambda ab, b: linalg.solve_banded(widths, ab, b), ab, B)


@needs_recent_scipy
def test_stacks_broadcast():
    stack = np.stack([A, A.T, 2 * A])
    assert_as_scipy(linalg.solve, stack, B[:, 0])
    assert_as_scipy(linalg.solve_triangular, A, stack)
    assert_as_scipy(lambda c, b: linalg.cho_solve((c, True), b), stack, B[:, 0])
    assert_as_scipy(linalg.solve_sylvester, stack, A, A)
    assert_as_scipy(linalg.sqrtm, stack)
    assert_as_scipy(linalg.block_diag, stack, B)


@pytest.mark.parametrize("name", ["expm", "sqrtm"])
@pytest.mark.parametrize("a", [np.eye(2), np.array([[1.0, 1.0], [0.0, 1.0]])])
def test_a_matrix_function_is_right_at_repeated_eigenvalues_to_third_order(name, a):
    check_op(getattr(linalg, name), a, order=3)


def test_the_size_of_a_gradient_costs_expm_no_digits():
    def curvature(scale):
        return mg.hessian(lambda a: scale * linalg.expm(a)[0, 1])(A / 4) / scale

    assert_allclose(curvature(1e30), curvature(1.0), rtol=1e-11)


def test_the_root_of_a_real_matrix_may_be_complex():
    a = A - np.diag([8.0, 0, 0, 0])
    check_op(linalg.sqrtm, a)
    with pytest.raises(TypeError, match=r"astype\(complex\)"):
        mg.vmap(linalg.sqrtm)(np.stack([A @ A.T, a]))


def test_sylvester_s_equation_may_mix_real_and_complex():
    a = np.array([[1.0, -2.0], [2.0, 1.0]])
    x = linalg.solve_sylvester(mg.Tensor(a), Z, B.T).data
    assert_allclose(a @ x + x @ Z, B.T, atol=1e-13)


@pytest.mark.parametrize("name", ["solve", "solve_triangular", "expm", "sqrtm"])
def test_a_nan_in_a_gradient_is_passed_on(name):
    rest = [B] if name.startswith("solve") else []
    pullback = mg.vjp(lambda a: getattr(linalg, name)(a, *rest), A)[1]
    assert np.isnan(pullback(np.full((4, 2 if rest else 4), np.nan))[0][0, 0])


def test_lists_and_integers_work_and_nothing_is_overwritten():
    b = mg.Tensor([2.0, 4.0], requires_grad=True)
    x = linalg.solve([[2, 0], [0, 4]], [b[0], 4], overwrite_a=True, overwrite_b=True)
    assert x.data.tolist() == [1, 1] and b.data.tolist() == [2, 4]
    assert linalg.expm(mg.Tensor([[0]])).dtype == np.float64


def test_bad_input_is_refused():
    a = mg.Tensor(A, requires_grad=True)
    for f in (linalg.cholesky, linalg.det, lambda a: linalg.solve(a, B)):
        with pytest.raises(ValueError, match="infs or NaNs"):
            f(a * np.nan)
    for f in (linalg.cholesky, lambda a: linalg.solve(a, B, assume_a="pos")):
        with pytest.raises(np.linalg.LinAlgError):
            f(-a)
    with pytest.raises(ValueError, match="4 rows"):
        linalg.solve_triangular(a, B.T)
    with pytest.raises(ValueError, match="assume_a"):
        linalg.solve(a, B, assume_a="sparse")
    with pytest.raises(TypeError, match="disp"):
        linalg.sqrtm(a, disp=False)


@pytest.mark.parametrize("module", ["linalg", "signal", "fft"])
def test_a_mirror_has_every_name(module):
    ours, theirs = {}, {}
    exec(f"from minigrad.scipy.{module} import *", ours)
    exec(f"from scipy.{module} import *", theirs)
    assert ours.keys() == theirs.keys()
