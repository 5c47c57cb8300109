"""A complex gradient is ∂L/∂x + i ∂L/∂y, in `.grad` and in every transform."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.testing import check_op

Z, V = np.array([1 + 2j, -0.5 + 0.3j]), np.array([0.7 - 1j, 2 + 0.1j])


def power(z):
    return np.sum(abs(z) ** 2)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_every_way_to_a_gradient_gives_the_same(dtype):
    z = Z.astype(dtype)
    t = mg.Tensor(z, requires_grad=True)
    for _ in range(2):
        power(between := t * 1j).backward()
    found = [
        t.grad / 2,
        between.grad / 1j,
        mg.gradients(power(t), [t])[0],
        mg.gradients(power(t), [t], create_graph=True)[0].data,
        mg.grad(power)(z),
        mg.grad(mg.checkpoint(power))(z),
        mg.vjp(power, z)[1](1.0)[0],
        mg.jacobian(lambda z: power(z)[None])(z)[0],
        mg.vmap(mg.grad(power))(z),
    ]
    for gradient in found:
        assert_allclose(gradient, 2 * z, 1e-6, strict=True)


def test_python_numbers_are_arguments_and_do_not_widen():
    assert mg.grad(lambda z: z.real + 3 * z.imag)(1 + 1j) == 1 + 3j
    assert (1j * mg.Tensor(np.float32([1]))).dtype == np.complex64
    assert complex(mg.Tensor(1 + 2j)) == 1 + 2j
    with pytest.raises(TypeError, match="would drop it"):
        complex(mg.Tensor(1j, requires_grad=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_a_python_number_may_stand_on_either_side_of_a_scalar(dtype):
    def f(x):
        c = 0.1 + 2j
        ufuncs = np.add, np.subtract, np.multiply, np.divide, np.power
        return [(u(c, x), u(x, c)) for u in ufuncs], c + x, c - x, c * x, c / x, c**x, x**c

    check_op(f, dtype(0.7))


def test_a_real_argument_gets_a_real_gradient():
    x = np.float32([0.5, 2])
    assert_allclose(mg.grad(lambda x: np.exp(1j * x).imag.sum())(x), np.cos(x), 1e-6, strict=True)


def test_a_cotangent_is_a_gradient_and_a_tangent_a_direction():
    assert_allclose(mg.vjp(np.sin, Z)[1](V)[0], V * np.cos(Z).conj())
    np.sin(t := mg.Tensor(Z, requires_grad=True)).backward(V)
    assert_allclose(t.grad, V * np.cos(Z).conj())
    assert_allclose(mg.jvp(np.sin, (Z,), (V,))[1], V * np.cos(Z))


@pytest.mark.parametrize(
    "call",
    [
        lambda: mg.grad(np.sin)(1j),
        lambda: mg.grad(lambda x: x * 1j)(1.0),
        lambda: mg.Tensor(1j, requires_grad=True).backward(),
        lambda: mg.gradients((t := mg.Tensor(1j, requires_grad=True)) * 2, [t]),
        lambda: mg.vjp(np.sin, 1.0)[1](1j),
        lambda: mg.jvp(np.sin, (1.0,), (1j,)),
        lambda: setattr(mg.Tensor(1.0), "data", 1j),
        lambda: mg.Tensor([1.0]).__iadd__(1j),
        lambda: mg.softplus(Z),
        lambda: mg.squared_distance(Z, V),
    ],
)
def test_no_imaginary_part_is_dropped_in_silence(call):
    with pytest.raises(TypeError, match="complex"):
        call()


@pytest.mark.parametrize("copies", [1, 300], ids=["backward", "forward"])
def test_a_jacobian_by_real_numbers_is_the_ordinary_derivative(copies):
    x = np.array([0.5, 2])
    wave, square = mg.jacobian(lambda x: (np.tile(np.exp(1j * x), copies), x * x))(x)
    assert_allclose(wave, np.tile(np.diag(1j * np.exp(1j * x)), (copies, 1)))
    assert_allclose(square, np.diag(2 * x), strict=True)
    assert_allclose(mg.jacobian(lambda x: np.exp(1j * x))(0.0), 1j)
    assert_allclose(mg.hessian(lambda x: np.exp(1j * x))(0.0), -1)


def test_a_jacobian_by_complex_numbers_holds_the_gradients_of_the_real_parts():
    assert_allclose(mg.jacobian(np.sin)(Z), np.diag(np.cos(Z).conj()))
    assert_allclose(mg.jacobian(np.sin)(1j), np.cos(1j).conj())
    assert_allclose(mg.hessian(lambda z: z.real**2 * z.imag)(1 + 3j), 6 + 2j)


@pytest.mark.parametrize("f", [power, lambda z: np.linalg.norm(z) ** 2])
@pytest.mark.parametrize("z", [Z, 0 * Z])
def test_a_squared_length_has_its_curvature_also_at_zero(f, z):
    assert_allclose(mg.jvp(mg.grad(f), (z,), (V,))[1], 2 * V)
    assert_allclose(mg.grad(lambda z: np.vdot(V, mg.grad(f)(z)).real)(z), 2 * V)


def test_what_was_not_selected_leaks_no_nan():
    gradient = mg.grad(lambda z: np.where(z != 0, 1 / z, 0).imag.sum())
    with np.errstate(all="ignore"):
        assert_allclose(gradient(np.array([0, 1j])), [0, 1j])


@pytest.mark.parametrize("kind", [None, "elementwise"])
@pytest.mark.parametrize(
    ("forward", "vjp"),
    [
        (np.sin, lambda g, out, z: g * np.cos(z)),
        (abs, lambda g, out, z: g * z.conj() / out),
        (lambda z: z * z * z.conj(), lambda g, out, z: 2 * g * abs(z) ** 2 + (g * z * z).conj()),
    ],
)
def test_a_users_vjp_is_the_transpose(forward, vjp, kind):
    check_op(mg.primitive("f", forward, vjp, kind=kind), Z)
    on_arrays = mg.primitive("f", forward, lambda *x: vjp(*map(np.asarray, x)), kind=kind)
    check_op(on_arrays, Z, order=1, vmap=False)


def test_check_op_finds_a_conjugate_too_many():
    with pytest.raises(mg.check.GradientError):
        check_op(mg.primitive("f", np.sin, lambda g, out, z: g * np.cos(z).conj()), Z)


def test_the_parts_are_views():
    def f(z, x):
        re, im = z.real, z[::-1].imag
        re[0] = x[1]
        z.imag *= x
        z[1] = z[1] * 1j
        re[1:] += 1
        z.real = z.real**2
        return z, re, im

    check_op(lambda z, x: f(z + 0, x), Z, V.real)
    t = mg.Tensor(Z, requires_grad=True)
    t.imag.data[0] = 7
    with mg.no_grad():
        t.real -= 1
    assert_array_equal(t.data, [7j, -1.5 + 0.3j])


def test_many_small_writes_keep_their_gradients():
    def f(z):
        buffer = np.zeros(20_000, complex, like=z)
        re = buffer.real
        for i in range(1, 5):
            buffer[i] = buffer[i - 1] * z[0] + z[1] + re[i - 1]
        buffer.imag[2] = z[0].real
        return buffer[:5], re[:5]

    check_op(f, Z)


def test_scan_carries_complex_numbers():
    check_op(lambda z, v: mg.scan(lambda c, x: (c * x.conj(), abs(c)), z, v), Z[0], V)


def test_a_copy_keeps_the_value_and_the_gradient():
    power(t := mg.Tensor(Z, requires_grad=True)).backward()
    for twin in (copy.deepcopy(t), pickle.loads(pickle.dumps(t))):
        assert_allclose([twin.data, twin.grad], [Z, 2 * Z])
