"""`out=`, `where=`, `dtype=` and `casting=` do with tensors what they do with ndarrays."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.testing import check_op

A = np.array([[1.5, 2.25, 100.75], [3.5, 0.0, 90.25]])
MASK = np.array([[True, False, True], [False, True, True]])
DTYPES = [{"dtype": dtype} for dtype in ("f4", "i8")]
CASTS = [{"casting": rule} for rule in ("no", "equiv", "unsafe")]
MASKS = [{"where": MASK}, {"where": MASK * 1}]
ALL = [*DTYPES, *CASTS, *MASKS, {"dtype": "i1", "casting": "unsafe"}]

CALLS = {
    "add": (lambda a, **k: np.add(a, a[0], **k), ALL),
    "number": (lambda a, **k: np.multiply(a, 1.5, **k), ALL),
    "numbers": (lambda a, **k: np.divide(1, 0, **k), DTYPES),
    "less": (lambda a, **k: np.less(a, 3, **k), ALL),
    "pair": (lambda a, out=None, **k: np.divmod(a, 2, out=(out, None), **k)[0], DTYPES + CASTS),
    "matmul": (lambda a, **k: np.matmul(a, A.T, **k), DTYPES + CASTS),
    "outer": (lambda a, **k: np.add.outer(a[:, 0], a[0], **k), ALL),
    "reduce": (lambda a, **k: np.subtract.reduce(a, 1, **k), DTYPES),
    "accumulate": (lambda a, **k: np.multiply.accumulate(a, 1, **k), DTYPES),
    "reduceat": (lambda a, **k: np.add.reduceat(a, [0, 1], 1, **k), DTYPES),
    "sum": (lambda a, out=None, **k: np.sum(a, 1, None, out, True, **k), MASKS),
    "prod": (lambda a, **k: a.prod(1, **k), DTYPES),
    "mean": (lambda a, **k: np.mean(a, 1, **k), DTYPES + MASKS),
    "var": (lambda a, **k: np.var(a, 1, **k), DTYPES),
    "ptp": (lambda a, **k: np.ptp(a - a[::-1, ::-1], 1, **k), []),
    "nanargmin": (lambda a, **k: np.nanargmin(a, 1, **k), []),
    "dot": (lambda a, out=None: np.dot(a, a.T, out), []),
    "take": (lambda a, **k: np.take(a, [0, 2], 1, **k), []),
    "concatenate": (lambda a, **k: np.concatenate([a, A], **k), DTYPES + CASTS[2:]),
    "einsum": (lambda a, **k: np.einsum("ij,ij->i", a, a, **k), CASTS),
    "clip": (lambda a, **k: np.clip(a, 2, 95, **k), ALL),
    "copyto": (lambda a, out=None, **k: a if out is None else np.copyto(out, 1.5, **k), CASTS),
}


def outcome(call, a, out, options):
    """Return the kind of error, or whether `out` came back and the arrays that are left."""
    try:
        with np.errstate(all="ignore"):
            result = call(a, **options) if out is None else call(a, out=out, **options)
    except (TypeError, ValueError) as error:
        return TypeError if isinstance(error, TypeError) else ValueError, []
    return result is out, [np.asarray(x) for x in (result, out) if x is not None]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.filterwarnings("ignore:Implicit casting of output")
def test_values_dtypes_returned_objects_and_errors_are_numpys(name):
    call, choices = CALLS[name]
    with np.errstate(all="ignore"):
        shape = call(A).shape
    outs = [np.full(shape, 7, dtype) for dtype in ("f8", "f4", "i8", "?")]
    outs += [np.zeros(5), np.zeros((2, *shape))]
    for dtype, out, options in product(("f8", "f4", "i1"), [None, *outs], [{}, *choices]):
        if out is None and "where" in options:  # NumPy may leave entries unset.
            continue
        a, copy = A.astype(dtype), lambda x: None if x is None else x.copy()
        verdict, arrays = outcome(call, a, copy(out), options)
        holders = [(mg.Tensor(a), copy(out))]
        if out is not None:
            holders += [(mg.Tensor(a), mg.Tensor(out)), (a, mg.Tensor(out))]
        for given, into in holders:
            found, results = outcome(call, given, into, options)
            assert found is verdict, (given, out, options)
            for x, y in zip(results, arrays):
                assert_allclose(x, y, 1e-6, strict=True, err_msg=repr((given, out, options)))


def _overlapping(x):
    y = x * 1
    np.multiply(y[:, :-1], y[:, 1:], out=y[:, 1:])
    return np.cumsum(y[::-1], 1, out=y)


@pytest.mark.parametrize(
    "f",
    [
        _overlapping,
        lambda x: np.multiply(x[0], 2, out=np.zeros_like(x)),
        lambda x: np.clip(x, 2, 95, out=x * x, where=MASK),
        lambda x: np.modf(x + 0.1, out=(np.zeros_like(x), None))[0],
        lambda x: np.dot(x, x.T, np.zeros((2, 2), x.dtype, like=x)),
        lambda x: np.add.reduce(x, 0, out=np.zeros(3, x.dtype, like=x)),
    ],
)
def test_a_gradient_passes_through_out(f):
    check_op(f, A)


def test_a_sum_into_a_wider_out_is_made_in_its_dtype():
    x = mg.Tensor(np.float32([1e8, 1, -1e8]), requires_grad=True)
    total = np.sum(x, out=np.zeros((), like=x))
    total.backward()
    assert total.item() == 1
    assert_array_equal(x.grad, np.ones(3, np.float32), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: np.add(x[0], 1, out=out, casting="unsafe"),
        lambda x, out: np.sum(x, 0, out=out),
    ],
)
def test_integers_cannot_take_a_gradient_and_stay_as_they_were(call):
    for out in (np.ones(3, int), mg.Tensor([1, 1, 1])):
        with pytest.raises(TypeError, match="gradient"):
            call(mg.Tensor(A, requires_grad=True), out)
        assert_array_equal(out, 1)


def test_a_function_with_no_rule_fills_a_tensor():
    out = mg.Tensor(np.zeros(3))
    assert np.fft.irfft(mg.Tensor([3.0, 0.0]), 3, out=out) is out
    assert_array_equal(out, 1)


def test_arctanh_is_silent_about_what_where_leaves_out():
    x = mg.Tensor([0.0, 1.0])
    with np.errstate(all="raise"):
        assert_array_equal(np.arctanh(x, out=np.zeros_like(x), where=x < 1), 0)
