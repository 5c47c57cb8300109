"""Every Fourier transform has its library's value, and a gradient that is its exact transpose."""

from importlib import import_module
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg

rng = np.random.default_rng(0)
NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
NORMS = [None, "ortho", "forward"]


@pytest.fixture(params=["numpy", "scipy"])
def library(request):
    if request.param == "numpy":
        return np.fft
    pytest.importorskip("scipy")
    return import_module("minigrad.scipy.fft")


def drawn(shape, is_complex):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def assert_right(name, transform, *options):
    for is_complex in (False,) if name in ("rfft", "ihfft") else (False, True):
        x = drawn((3, 4, 5), is_complex)
        value, pullback = mg.vjp(lambda x: transform(x, *options), x)
        assert_allclose(value, transform(x, *options), atol=1e-12, strict=True)
        g = drawn(value.shape, np.iscomplexobj(value))
        assert np.vdot(pullback(g)[0], x).real == pytest.approx(np.vdot(g, value).real)


@pytest.mark.parametrize("name", NAMES)
def test_a_transform_along_one_axis_pads_and_crops(library, name):
    for options in product([None, 1, 2, 3, 8, 11], [0, -2], NORMS):
        assert_right(name, getattr(library, name), *options)


@pytest.mark.parametrize("name", NAMES)
def test_a_transform_along_several_axes_pads_and_crops(library, name):
    if not hasattr(library, f"{name}n"):
        pytest.skip("NumPy has no such function")
    for options in product([None, (2, 7), (6, 2), (-1, -1)], [(0, 1), (2, 0)], NORMS):
        assert_right(name, getattr(library, f"{name}n"), *options)
    assert_right(name, getattr(library, f"{name}n"))
    assert_right(name, getattr(library, f"{name}2"))


@pytest.mark.parametrize("name", NAMES[:4])
def test_numpy_lets_axes_repeat(name):
    if name == "rfft" and np.lib.NumpyVersion(np.__version__) < "2.1.3":
        pytest.skip("this NumPy's rfftn takes repeated axes in another order than its fftn")
    for options in product([None, (7, 2, 3), (2, 5, 6)], [(0, 0, 1), (1, 2, -2)], NORMS):
        assert_right(name, getattr(np.fft, f"{name}n"), *options)


def test_single_precision_stays_and_integers_become_double(library):
    x = mg.Tensor(np.ones((2, 4), np.float32), requires_grad=True)
    y = library.irfft2(library.rfft2(x))
    y.sum().backward()
    assert y.dtype == x.grad.dtype == np.float32
    assert library.fft(mg.Tensor([1, 2])).dtype == np.complex128


def test_a_bad_length_or_norm_is_refused(library):
    x = mg.Tensor(np.ones((2, 4)), requires_grad=True)
    for options in [(0,), (-1,), (4, 0, "unit"), (4, 2)]:
        with pytest.raises(ValueError):
            library.fft(x, *options)
    with pytest.raises(ValueError, match="one length for each"):
        library.fftn(x, (2,), (0, 1))


def test_out_receives_the_result_with_its_gradient():
    def f(x):
        out = np.zeros(4, complex, like=x)
        np.fft.fft(x, None, -1, None, out)
        return out[1].real

    assert_allclose(mg.grad(f)(np.zeros(4)), [1, 0, -1, 0], atol=1e-15)


def test_scipy_s_own_options_work_or_are_refused():
    pytest.importorskip("scipy")
    from minigrad.scipy import fft

    x = mg.Tensor(np.ones((2, 4)), requires_grad=True)
    assert_allclose(fft.fftn(x, 3, 0, None, True, 2).data, fft.fftn(np.ones((2, 4)), 3, 0))
    assert (x.data == 1).all()
    with pytest.raises(ValueError, match="each axis once"):
        fft.fft2(x, axes=(0, 0))
    with pytest.raises(NotImplementedError, match="plan"):
        fft.fft(x, plan=object())
