"""How NumPy calls reach tensors: refusals, `out=`, views and copies."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad.ops.shapes.indexing import positions_of


@pytest.fixture
def x():
    return mg.Tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (np.histogram, "no derivative for np.histogram"),
        (lambda x: np.sort(x, order="age"), "np.sort with these arguments"),
        (lambda x: np.add(x, x, signature="dd->d"), "np.add with signature="),
        (lambda x: np.pad(x, 1, print), "np.concatenate"),
        (lambda x: np.arange(x[0, 0], like=x), "no derivative for np.arange"),
        (lambda x: np.exp(x, out=np.zeros((2, 2))), "like=t"),
        (lambda x: np.add.at(np.zeros(3), [0, 1], x[0]), "like=t"),
        (lambda x: np.copyto(np.zeros((2, 2)), x), "like=t"),
        (lambda x: np.full_like(np.zeros(2), x[0, 0]), "like=t"),
        (lambda x: np.zeros(2, int, like=x).fill(x[0, 0]), "dtype=float"),
    ],
)
def test_what_would_lose_a_gradient_is_refused_with_the_way_out(x, call, words):
    with pytest.raises(TypeError, match=words):
        call(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.quantile(x, 1.5),
        lambda x: np.quantile(x, 0.5, method="mode"),
        lambda x: np.average(x, 0, [1, -1]),
        lambda x: np.average(x, 0, [1, 2, 3]),
        lambda x: np.max(x, where=x > 1),
        lambda x: np.take(x, 4),
        lambda x: np.choose([-1, 0], x),
        lambda x: np.split(x, 3),
        lambda x: np.pad(x, -1),
        lambda x: np.pad(x, 1, "edge", constant_values=1),
        lambda x: np.subtract.reduce(x, axis=None),
        lambda x: x.__setitem__(np.array([True]), 0),
    ],
)
def test_what_numpy_refuses_is_refused(x, call):
    for array in (x.data.copy(), x):
        with pytest.raises((ValueError, IndexError, ZeroDivisionError)):
            call(array)


def test_a_write_into_an_ndarray_entry_names_the_way_out_in_its_traceback(x):
    with pytest.raises((TypeError, ValueError)) as caught:
        np.zeros(2)[0] = x[0, 0]
    assert "like=t" in str(caught.value.__cause__ or caught.value)


def test_a_function_with_no_rule_works_where_no_gradient_is_lost(x):
    assert_array_equal(np.histogram(x.detach(), 2)[0], [2, 2])


def test_questions_have_plain_answers(x):
    assert type(np.argsort(x)) is type(np.isclose(x, 1)) is type(x > 1) is np.ndarray
    assert np.allclose(x, x) is True


def test_out_is_filled_whether_named_or_positional(x):
    first, second = np.zeros(2, like=x), np.zeros(2, like=x)
    assert np.sum(x, 0, None, first) is first
    assert np.max(x, 1, out=second) is second
    (first + second).sum().backward()
    assert_array_equal(x.grad, [[1, 2], [1, 2]])


def test_entries_that_where_leaves_out_raise_no_warning(x):
    with np.errstate(all="raise"):
        np.divide(1, x - 1, out=np.zeros_like(x), where=x != 1).sum().backward()
    assert_array_equal(x.grad, [[0, -1], [-1 / 4, -1 / 9]])


@pytest.mark.parametrize(
    "f",
    [
        *(np.ravel, np.transpose, np.flip, np.rot90, np.squeeze, np.atleast_3d, np.real, np.copy),
        *(np.sort, np.triu, np.block, np.nan_to_num, np.positive),
        lambda a: a.flatten(),
        lambda a: a.T.reshape(-1),
        lambda a: a[[0, 1]],
        lambda a: a[:, ::-1],
        lambda a: a.astype(float, copy=False),
        lambda a: np.split(a, 2)[1],
        lambda a: np.take(a, 0, 0),
        lambda a: np.tile(a, 1),
        lambda a: np.pad(a, 0, "edge"),
        lambda a: np.roll(a, 0),
        lambda a: np.clip(a, None, None),
        lambda a: np.meshgrid(a)[0],
    ],
)
def test_a_write_reaches_the_base_just_where_it_does_in_numpy(x, f):
    plain = x.data.copy()
    for base in (plain, x):
        f(base)[-1] = 9
    assert_array_equal(x.data, plain)


def test_flat_reads_and_writes_in_row_order_whatever_the_layout(x):
    y = (x * 1).T
    y.flat[::3] += [10, 20]
    assert_array_equal(y.data, [[11, 3], [2, 24]])
    assert [entry.item() for entry in y.flat] == [11, 3, 2, 24]


def test_only_the_last_write_to_an_entry_counts():
    def written(v):
        y = np.zeros(2, like=v)
        y[[0, 0]] = v
        return y.sum()

    assert_array_equal(mg.grad(written)(np.ones(2)), [0, 1])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "grid",
    [np.linspace(-2, 3, 51), np.linspace(1, 2, 900) ** 1.005, np.zeros(20), np.arange(20.0) ** 2],
)
def test_many_values_find_their_places_in_a_grid_as_in_numpy(grid, side):
    near = [np.nextafter(grid, end) for end in (-np.inf, np.inf)]
    values = np.concatenate(
        [np.linspace(-9, 9, 5000), grid, *near, [np.nan, np.inf, -np.inf, 1e308]]
    )
    found = np.searchsorted(grid, mg.Tensor(values), side)
    np.testing.assert_array_equal(found, np.searchsorted(grid, values, side), strict=True)


@pytest.mark.filterwarnings("ignore:Cannot convert float")
@pytest.mark.parametrize("k", [1, 1.0, np.int64(1), np.array(1)])
def test_a_triangle_takes_its_offset_in_any_form(k):
    gradient = mg.grad(lambda a: np.tril(a, k).sum())(np.ones((3, 3)))
    np.testing.assert_array_equal(gradient, np.tri(3, k=1))


@pytest.mark.parametrize(
    "index",
    [
        (np.array([3, -1, 3]),),
        (slice(None, None, -20), np.array([[0], [-2]]), np.array([1, 5])),
        (np.array([1, 2]), None, slice(3), -1),
        (..., np.arange(50) == 7),
        (4, -5, 6),
        (np.zeros(0, int),),
    ],
)
def test_a_few_positions_in_a_large_array_are_those_of_its_numbering(index):
    shape = 60, 40, 50
    expected = np.arange(120_000).reshape(shape)[index]
    np.testing.assert_array_equal(positions_of(shape, index), expected, strict=True)
