"""minigrad.scipy.signal has SciPy's values, and gradients that are their exact transposes."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

pytest.importorskip("scipy")
signal = pytest.importorskip("minigrad.scipy.signal")

rng = np.random.default_rng(0)
MODES = ["full", "same", "valid"]
MATRICES = [
    ((5, 4), (2, 3)),
    ((2, 3), (5, 4)),
    ((2, 5), (4, 2)),
    ((1, 3), (4, 1)),
    ((2, 2), (7, 6)),
]
OTHERS = [((), ()), ((5,), (2,)), ((3,), (6,)), ((4,), (4,)), ((3, 4, 2), (2, 2, 1))]


def drawn(shape):
    return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape))


def assert_as_scipy(f, shapes, *options, is_bilinear=True):
    args = list(map(drawn, shapes))
    try:
        expected = f(*args, *options)
    except ValueError:
        with pytest.raises(ValueError):
            f(*map(mg.Tensor, args), *options)
        return
    value, pullback = mg.vjp(lambda a, b: f(a, b, *options), *args)
    assert_allclose(value, expected, atol=1e-12, strict=True)
    g = drawn(value.shape)
    for x, gradient in zip(args, pullback(g)) if is_bilinear else ():
        assert np.vdot(gradient, x).real == pytest.approx(np.vdot(g, value).real)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_any_shapes_modes_and_methods_agree(name):
    for shapes, *options in product(MATRICES + OTHERS, MODES, ["auto", "direct", "fft"]):
        assert_as_scipy(getattr(signal, name), shapes, *options)
    assert_as_scipy(getattr(signal, name), [(40, 50), (20, 11)], "same")


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_any_boundary_agrees(name):
    for shapes, mode in product(MATRICES, MODES):
        for boundary in ("fill", "wrap", "symm", "mirror"):
            assert_as_scipy(getattr(signal, name), shapes, mode, boundary)
        assert_as_scipy(getattr(signal, name), shapes, mode, "fill", 2 + 1j, is_bilinear=False)


def test_fftconvolve_broadcasts_along_the_other_axes():
    for shapes, *options in product([*MATRICES, ((3, 4), (3, 2))], MODES, [None, 0, [-1], (1, 0)]):
        assert_as_scipy(signal.fftconvolve, shapes, *options)


def test_lists_and_integers_keep_scipy_s_dtypes():
    for f in (signal.convolve, signal.correlate2d, signal.fftconvolve):
        found = f(mg.Tensor([[1, 2, 3]]), [[1, -1]]).data
        assert_allclose(found, f([[1, 2, 3]], [[1, -1]]), strict=True)


def test_bad_input_is_refused():
    x = mg.Tensor([1.0, 2.0], requires_grad=True)
    for args in [([[1.0]],), ([],), (x, "half"), (x, "full", "fast")]:
        with pytest.raises(ValueError):
            signal.convolve(x, *args)
    with pytest.raises(ValueError, match="matrices"):
        signal.convolve2d(x, x)
