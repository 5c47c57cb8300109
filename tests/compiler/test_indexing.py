"""Reads and writes at positions that change from call to call, whole rows among them."""

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.compare import assert_compiles

INDICES = {
    "rows": lambda i: i,
    "a table of rows": lambda i: i.reshape(2, 3),
    "one row": lambda i: i[0],
    "no row": lambda i: i[:0],
    "columns": lambda i: (..., i),
    "rows of a middle axis": lambda i: (slice(None), i),
    "part of each row": lambda i: (i, 1, slice(1, None)),
    "reversed rows": lambda i: (i, None, ..., slice(None, None, -1)),
    "pairs": lambda i: (i, i[::-1]),
    "a grid": lambda i: (i[:, None], i[:4]),
    "axes apart": lambda i: (i[:, None], slice(None), np.arange(3)),
}
PICKS = np.array([[0, 1, 2, 3, 4, 5], [3, 3, -1, 0, 5, -6], [5, 5, 5, 5, 5, 5]])


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 16), (np.float32, 37)])
@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_a_read_and_its_gradient_are_numpys(processor, index, dtype, width):
    x = np.arange(6 * 7 * width, dtype=dtype).reshape(6, 7, width)
    read = mg.jit(lambda x, i: (x[index(i)], mg.grad(lambda x: np.sum(x[index(i)] ** 2))(x)))
    for picks in PICKS:
        expected = np.zeros_like(x)
        np.add.at(expected, index(picks), 2 * x[index(picks)])
        found, gradient = read(x, picks)
        np.testing.assert_array_equal(found, x[index(picks)], strict=True)
        np.testing.assert_array_equal(gradient, expected, strict=True)
    assert read.cache_info() == (2, 1)


@pytest.mark.parametrize("dtype", [np.float64, np.int32, bool])
@pytest.mark.parametrize("index", INDICES.values(), ids=INDICES)
def test_a_write_is_numpys(processor, index, dtype):
    def write(x, i):
        y = x.copy()
        y[index(i)] = x[index(i[::-1])]
        return y

    x = np.random.default_rng(0).integers(0, 3, (6, 7, 20)).astype(dtype)
    assert_compiles(write, *[(x, picks) for picks in PICKS])
