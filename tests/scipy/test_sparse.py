"""Sparse matrices with tensors give SciPy's values, and the gradients of the dense formulas."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

original = pytest.importorskip("scipy.sparse")
from minigrad.scipy import sparse  # noqa: E402
from minigrad.scipy.sparse import linalg  # noqa: E402

AT = [0, 2, 1, 0, 2, 0, 1], [0, 2, 1, 2, 0, 0, 2]
VALUES, X = np.array([1.0, 4, 3, -1, 0.5, 2, 0]), np.array([1.0, -2, 3])
DENSE = np.array([[3.0, 0, 1], [0, 2, 0], [-1, 0, 4]])
KINDS = [f"{form}_{kind}" for form in ("csr", "csc", "coo") for kind in ("array", "matrix")]


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


@pytest.mark.parametrize("kind", [*KINDS, "dia_array", "lil_matrix", "dok_array", "bsr_array"])
def test_scipys_own_matrices_multiply_a_tensor_on_either_side(kind):
    A = getattr(original, kind)(DENSE)
    for f in (lambda x: A @ x, A.dot, lambda x: x @ A.T):
        assert_allclose(mg.jacobian(f)(X), DENSE)
    for f in (lambda c: A * c, lambda c: c * A, lambda c: A / (1 / c)):
        assert_allclose(mg.jacobian(lambda c, f=f: f(c) @ X)(2.0), DENSE @ X)
    assert_allclose(mg.jacobian(lambda x: dense(A * x))(X) @ X, dense(A * X))
    assert_allclose(mg.jacobian(lambda x: dense(x * A))(X) @ X, dense(X * A))


def test_a_method_of_scipys_that_cannot_give_way_raises():
    with pytest.raises(TypeError):
        mg.grad(lambda x: original.csr_array(DENSE).multiply(x).sum())(X)


EXPRESSIONS = [
    *(
        "A",
        "A.T",
        "-A",
        "abs(A)",
        "A + B",
        "B + A",
        "A - B",
        "B - A",
        "A + D",
        "D - A",
        "sum([A, A])",
    ),
    *("2 * A", "A / 3", "A * B", "B * A", "A * X", "X * A", "A @ A", "B @ A", "A @ D", "X @ A"),
    *("A.multiply(X[:, None])", "A.multiply(A.T)", "A.dot(X)", "A.power(2)", "A.tocsc().data"),
    *("A.sum()", "A.sum(0)", "A.sum(axis=-1)", "A.mean(1)", "A.diagonal(2)", "A.diagonal(-1)"),
    *("A.trace()", "A.tocsr()[1:, :-1]", "A.tocsr()[[2, 0, 0]][:, X > 0]", "A.tocsr()[0, 0]"),
    *("A.tocsc()[np.ix_([0, 2], [0, 1])]", "A.tocsr()[[0, 1], [2, 0]]", "A.tocsr()[1, 0]"),
    *(
        "sparse.vstack([A, B])",
        "sparse.bmat([[A, None], [B, A.T]], format='csc')",
        "sparse.triu(A, 1)",
    ),
    *("sparse.block_diag([A, B])", "sparse.kron(A, B[:2])", "sparse.csc_array(A)", "A.tocsr()[:0]"),
    *("sparse.diags([v[:3], v[3:5], -1.0], [0, 1, -2])", "sparse.diags_array(v, format='csr')"),
    *("sparse.diags([v[0], 2.0], [0, 1], shape=(3, 4))", "sparse.diags(v[:3]) * A"),
    *("sparse.csr_array(v[:6].reshape(2, 3))", "linalg.spsolve(A.tocsr(), D[:, :1])"),
]


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array"])
def test_expressions_have_scipys_values_and_slopes(kind):
    for expression in EXPRESSIONS:

        def f(v, expression=expression):
            A, B = getattr(sparse, kind)((v, AT), shape=(3, 3)), original.csr_array(DENSE)
            return dense(eval(expression, globals() | {"A": A, "B": B, "D": DENSE, "v": v}))

        v, h = VALUES + 0.25, np.sin(np.arange(7))
        value, slope = mg.jvp(f, (v,), (h,))
        assert_allclose(value, np.asarray(f(v)), err_msg=expression, strict=True)
        expected = (f(v + 1e-6 * h) - f(v - 1e-6 * h)) / 2e-6
        assert_allclose(slope, expected, atol=1e-7, err_msg=expression)


@pytest.mark.parametrize("kind", KINDS)
def test_the_classes_make_scipys_objects_and_count_both_sorts(kind):
    ours, theirs = getattr(sparse, kind), getattr(original, kind)
    assert type(ours((VALUES, AT))) is theirs
    for A in ours((VALUES, AT)), ours((mg.Tensor(VALUES), AT)):
        assert [name for name in KINDS if isinstance(A, getattr(sparse, name))] == [kind]
        assert sparse.issparse(A)
        assert sparse.isspmatrix(A) == isinstance(A, sparse.spmatrix) == kind.endswith("matrix")
    assert type(A.detach()) is theirs
    assert isinstance(type("Mine", (ours,), {})(DENSE), theirs)


def test_every_name_is_there():
    assert all(hasattr(sparse, name) for name in original.__all__)
    assert all(hasattr(linalg, name) for name in original.linalg.__all__)


@pytest.mark.parametrize("kind", ["csr_array", "coo_array"])
def test_a_later_change_of_a_constant_matrix_leaves_the_gradient(kind):
    A, x = getattr(original, kind)(DENSE), mg.Tensor(X, requires_grad=True)
    y = (A @ x).sum() + linalg.spsolve(A, x).sum()
    A.data[:] = 7
    (A.indices if kind == "csr_array" else A.col)[:] = 0
    y.backward()
    assert_allclose(x.grad, DENSE.sum(0) + np.linalg.inv(DENSE).sum(0))


def test_a_large_solve_is_factored_once_and_never_dense(monkeypatch):
    calls, splu, n = [], original.linalg.splu, 100_000
    monkeypatch.setattr(original.linalg, "splu", lambda *args: calls.append(1) or splu(*args))

    def total(d):
        A = sparse.diags([d, -1.0, -1.0], [0, 1, -1], (n, n), "csr")
        return linalg.spsolve(A[1:, 1:], np.ones(n - 1)).sum()

    assert_allclose(mg.grad(total)(np.full(n, 4.0))[n // 2], -0.25)
    assert calls == [1]


def test_a_singular_matrix_warns_and_gives_nan_as_in_scipy():
    with pytest.warns(linalg.MatrixRankWarning):
        assert np.isnan(linalg.spsolve(sparse.diags(mg.Tensor([1.0, 0])), np.ones(2)).data).all()


def test_complex_values_have_the_dense_gradient():
    def loss(v, solve, convert):
        A = convert(sparse.csr_array((v, AT)))
        return np.sum(np.abs(solve(A, X + 1j) + A @ X) ** 2)

    v = VALUES + 1j * VALUES[::-1]
    found = mg.grad(loss)(v, linalg.spsolve, lambda A: A)
    assert_allclose(found, mg.grad(loss)(v, np.linalg.solve, dense))


def test_compiled_code_follows_the_values_and_the_matrix():
    pytest.importorskip("llvmlite")
    B = original.csr_array(DENSE)

    def loss(v):
        return np.sum(B @ linalg.spsolve(sparse.csr_array((v, AT)) + B, X) ** 2)

    fast = mg.jit(mg.grad(loss))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for i in range(4):
            B.data[0] += i == 2
            assert_allclose(fast(VALUES + i), mg.grad(loss)(VALUES + i))
    assert fast.cache_info().hits == 2


def test_what_is_not_supported_says_so():
    A = sparse.csr_array((mg.Tensor(VALUES), AT))
    with pytest.raises(TypeError, match="boundary conditions"):
        A[0, 0] = 1
    with pytest.raises(AttributeError, match="has no tolil"):
        A.tolil()
    with pytest.raises(ValueError, match="3 rows"):
        A @ np.ones(2)
    with pytest.raises((ValueError, NotImplementedError), match="two axes|1D sparse slices"):
        A[0]
