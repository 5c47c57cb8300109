"""Complex elementwise work and products run as machine code, with NumPy's results."""

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.compare import assert_compiles, assert_same
from tests.compiler.test_loops import compiled, loops_of, plain_for, program_of

pytestmark = pytest.mark.filterwarnings("error::minigrad.compiler.NotCompiledWarning")
rng = np.random.default_rng(0)


def normal(*shape, dtype=complex):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def mixture(z, w, x):
    y = np.exp(1j * x) * (z @ w.conj().T) / (2 + z[:, :1] ** 2) - np.tanh(x * z[0, 0] / 3)
    y = np.where(x > 0, y, np.sqrt(y) * 0.5j)[::-1]
    return np.mean(abs(y) ** 2) + np.concatenate([y, x]).sum(0).imag @ y.real[0]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("rows", [1, 5, 300])
def test_a_gradient_needs_no_call_to_numpy(rows, dtype, processor):
    z, w = normal(rows, 7, dtype=dtype), normal(19, 7, dtype=dtype)
    x, f = normal(rows, 19, dtype=dtype).real.copy(), mg.value_and_grad(mixture, (0, 1, 2))
    fast = mg.jit(f)
    fast(z, w, x)
    assert_same(fast(-z, w, x), f(-z, w, x), 9 if dtype is np.complex128 else 3)
    assert fast.cache_info().hits == 1 and not program_of(fast).hosts


@pytest.mark.parametrize(
    "f",
    [abs, np.angle, np.exp, np.log, np.sqrt, np.tanh, np.sin, np.cos, np.sinh, np.cosh]
    + [np.reciprocal, lambda z: z / z[::-1], lambda z: z**-2, np.sign],
)
def test_a_function_keeps_its_digits_on_the_axes_and_far_out(f):
    parts = [0.0, -0.0, 1e-150, -1e-9, 1.0, -1.0, 1 + 1e-9, -30.0, 300.0]
    z = np.array([complex(a, b) for a in parts for b in parts if a or b])
    fast = mg.jit(f)
    fast(z)
    np.testing.assert_allclose(fast(z), f(z), 1e-14)


def test_no_square_overflows():
    z = np.array([3e200 + 4e200j, 3e-200 - 4e-200j, complex(np.inf, np.nan), 0])
    fast = mg.jit(lambda z: (abs(z), z / z[0]))
    with np.errstate(all="ignore"):
        fast(z)
        np.testing.assert_allclose(fast(z)[0], abs(z))
        np.testing.assert_allclose(fast(z)[1][[0, 1, 3]], [1, 0, 0])


def test_python_numbers_and_other_precisions():
    def f(z, k):
        return z * k, (z * z).sum().item(), z.astype(complex) + 1, z.real * 1j, z == z[0]

    assert_compiles(f, [normal(4, dtype=np.complex64), 2j], digits=5)


def test_a_transform_runs_between_native_stretches():
    def loss(phase, size, seen):
        return np.mean((abs(np.fft.fft2(size * np.exp(1j * phase))) - seen) ** 2)

    fast = compiled(mg.grad(loss), *rng.normal(size=(3, 48, 50)))
    assert len(program_of(fast).hosts) == 2


@pytest.mark.parametrize("scan", [mg.scan, plain_for])
def test_a_complex_loop_is_native(scan):
    def f(w, xs):
        h, ys = scan(lambda h, x: (np.tanh(w @ h / 3) * 0.9j + x, h[0]), xs[0], xs)
        return np.sum(abs(ys) ** 2) + h.sum().real

    assert len(loops_of(compiled(mg.grad(f, (0, 1)), normal(3, 3) / 3, normal(60, 3) / 3))) == 2


def test_a_complex_function_is_compiled_inside_a_gradient():
    args, fast = (normal(5, 7), normal(19, 7), normal(5, 19).real), mg.jit(mixture)
    for _ in range(3):
        assert_same(mg.grad(fast, (0, 1, 2))(*args), mg.grad(mixture, (0, 1, 2))(*args))
    assert fast.cache_info().hits == 2
