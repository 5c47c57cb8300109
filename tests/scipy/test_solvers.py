"""ODEs and roots have SciPy's values, and gradients as accurate as the tolerances."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.compiler import NotCompiledWarning

scipy = pytest.importorskip("scipy")
from minigrad.scipy import integrate, optimize  # noqa: E402
from minigrad.scipy.integrate import odeint, solve_ivp  # noqa: E402
from minigrad.scipy.solvers import adjoint  # noqa: E402

T, TIGHT = np.array([0.0, 0.3, 0.3, 1.0]), {"rtol": 1e-9, "atol": 1e-11}


def swing(y, t, k):
    return [y[1], -k * np.sin(y[0])]


def test_plain_arrays_give_scipys_results():
    assert_array_equal(
        odeint(swing, [1, 0], T, (2,)), scipy.integrate.odeint(swing, [1, 0], T, (2,))
    )
    found = [
        m.solve_ivp(lambda t, y: -y, (0, 1), [1], dense_output=True)
        for m in (integrate, scipy.integrate)
    ]
    assert_array_equal(found[0].y, found[1].y)
    assert type(found[0].y) is np.ndarray
    assert optimize.brentq(math.cos, 0, 2) == scipy.optimize.brentq(math.cos, 0, 2)
    assert type(optimize.root(np.cos, 1).x) is np.ndarray
    assert optimize.minimize_scalar(abs).x == scipy.optimize.minimize_scalar(abs).x


@pytest.mark.parametrize("direction", [1, -1])
def test_the_start_the_times_and_nested_args_have_two_derivatives(direction):
    def solved(z):
        args = ({"rate": [z[1]], "name": "decay"},)
        f = lambda t, y, p: -p["rate"][0] * t * y  # noqa: E731
        return np.sum(odeint(f, z[0], direction * z[2:], args, tfirst=True) ** 2)

    def exact(z):
        return np.sum((z[0] * np.exp(-z[1] * (z[2:] ** 2 - z[2] ** 2) / 2)) ** 2)

    z = np.array([1.5, 0.7, 0.2, 0.5, 1.0])
    assert_allclose(mg.grad(solved)(z), mg.grad(exact)(z), 2e-7)
    assert_allclose(mg.hessian(solved)(z), mg.hessian(exact)(z), 1e-6, 1e-7)


@pytest.mark.parametrize("method", ["RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_each_method_has_gradients_by_the_span_and_t_eval(method):
    def solved(z):
        found = solve_ivp(
            lambda t, y: -z[1] * y, z[2:4], z[:1], method, z[4:], rtol=1e-6, atol=1e-9
        )
        return found.y[0] @ found.t

    def exact(z):
        return z[0] * np.exp(-z[1] * (z[4:] - z[2])) @ z[4:]

    z = np.array([1.5, 0.7, 2.0, 0.0, 1.5, 0.5])
    assert_allclose(mg.grad(solved)(z), mg.grad(exact)(z), 1e-5, 1e-5)


@pytest.mark.parametrize("largest", [2000, 0])
@pytest.mark.parametrize("k", [3.0, 1e6])
def test_a_stiff_system_has_an_accurate_gradient(k, largest, monkeypatch):
    monkeypatch.setattr(adjoint, "_LARGEST", largest)

    def solved(p):
        return odeint(
            lambda y, t, p: p[0] * (p[1] * np.cos(t) - y), 0.0, [0, 20], (p,), mxstep=9999
        )[1, 0]

    def exact(p):
        return p[1] * p[0] * (p[0] * np.cos(20) + np.sin(20)) / (p[0] ** 2 + 1)

    p = np.array([k, 2.0])
    assert_allclose(mg.grad(solved)(p) * p, mg.grad(exact)(p) * p, atol=2e-7)


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_the_scale_of_the_loss_and_of_the_state_cost_no_accuracy(size):
    def solved(k):
        return odeint(lambda y, t: -k * y, size, [0, 5], atol=size * 1e-20)[1, 0] * 1e-20

    assert_allclose(mg.grad(solved)(4.0), -5e-20 * size * np.exp(-20), 1e-6)


def test_a_short_pulse_is_not_stepped_over():
    def dose(a):
        rate = lambda y, t: a + 0 * y if 5 < t < 5.01 else 0 * y  # noqa: E731
        return odeint(rate, 0.0, [0, 5.005, 10], tcrit=[5.005, 10])[-1, 0]

    assert_allclose(
        [dose(2.0), mg.grad(dose)(2.0), mg.jvp(dose, (2.0,), (1.0,))[1]], [0.02, 0.01, 0.01], 1e-4
    )


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y, p: np.where(t < p, 1.0, -y),
        lambda t, y, p: p + y if y[0] < 0.5 else -0.1 * y + 1,
    ],
)
def test_a_jump_that_moves_with_the_state_or_a_parameter_raises(rate, method):
    with pytest.raises(RuntimeError, match="jumps at t = 0"):
        mg.grad(lambda p: solve_ivp(rate, (0, 2), [0.0], method, args=(p,)).y[0, -1])(0.7)


def test_a_module_that_is_closed_over_gets_gradients_even_after_its_weights_move_on():
    net, y0 = mg.MLP([2, 3, 2], seed=0), np.array([1.0, -1.0])
    y = y0
    for _ in range(50):  # The classical Runge-Kutta method.
        a = net(y)
        b = net(y + a / 100)
        c = net(y + b / 100)
        y = y + (a + 2 * b + 2 * c + net(y + c / 50)) / 300
    expected = mg.gradients(y.sum(), net.parameters())
    loss = solve_ivp(lambda t, y: net(y), (0, 1), y0, **TIGHT).y[:, -1].sum()
    for p in net.parameters():
        p.data += 1
    loss.backward()
    for p, gradient in zip(net.parameters(), expected):
        assert_allclose(p.grad, gradient, atol=1e-7)


def test_views_buffers_and_tensors_of_a_late_branch_are_found():
    def solved(p):
        p = p.copy()
        stale, late = p[:1], p[1] * 1
        p *= 2

        def rate(y, t):
            return stale + 0 * y if t < 0.5 else [late * math.cos(t)]

        return odeint(rate, 0.0, [0, 1])[1, 0]

    assert_allclose(mg.grad(solved)(np.ones(2)), [1, math.sin(1) - math.sin(0.5)], 1e-5)


def test_a_buffer_like_the_state_takes_a_tensor_that_is_closed_over():
    k = mg.Tensor(2.0, requires_grad=True)

    def rate(y, t):
        dy = np.zeros_like(y)
        dy[0] = -k * y[0]
        return dy

    odeint(rate, 1.0, [0, 1])[1, 0].backward()
    assert_allclose(k.grad, -np.exp(-2), 1e-7)


def test_a_loop_variable_and_an_array_in_args_keep_their_values():
    def total(ks):
        result, c = 0, np.ones(1)
        for k in ks:
            result += odeint(lambda y, t, c: -k * c * y, 1.0, [0, 1], (c,))[1, 0]  # noqa: B023
        c *= 5
        return result

    assert_allclose(mg.grad(total)(np.array([1.0, 1, 2])), -np.exp([-1.0, -1, -2]), 1e-6)


@pytest.mark.parametrize("change", [lambda k: 2.0, lambda k: k.item(), lambda k: k * 1])
def test_other_changed_state_raises(change):
    k = mg.Tensor(1.0, requires_grad=True)
    state = {"k": k}
    results = [
        odeint(lambda y, t: -state["k"] * y, mg.Tensor(0.0, requires_grad=True), [0, 1])[1, 0],
        optimize.brentq(lambda x: state["k"] * x, -1, 1),
    ]
    state["k"] = change(k)
    for result in results:
        with pytest.raises(RuntimeError, match="no longer computes"):
            result.backward()


def test_vmap_solves_each_example_with_its_own_branches():
    def solved(k, y0):
        return solve_ivp(lambda t, y: -k * y if y[0] > 0 else k * y, (0, 1), y0, **TIGHT).y[0, -1]

    k, y0 = np.array([0.5, 2.0]), np.array([[1.0], [-1.0]])
    exact = y0[:, 0] * np.exp(-k * y0[:, 0])
    assert_allclose(mg.vmap(solved)(k, y0), exact, 1e-7)
    assert_allclose(mg.vmap(mg.grad(solved))(k, y0), -exact * y0[:, 0], 1e-7)
    assert_allclose(mg.grad(lambda k: mg.vmap(solved)(k, y0).sum())(k), -exact * y0[:, 0], 1e-7)
    slopes = mg.vmap(mg.grad(lambda c: optimize.brentq(lambda x: x * x - c, 0, 9)))(k)
    assert_allclose(slopes, 0.5 / np.sqrt(k))


def test_a_complex_state_has_gradients():
    def solved(w, y0):
        y = solve_ivp(lambda t, y: 1j * w * y, (0, 1), y0, vectorized=True, **TIGHT).y[0, -1]
        return np.abs(y - 2) ** 2

    args = 0.7, np.array([1 + 2j])
    expected = mg.grad(lambda w, y0: np.abs(y0[0] * np.exp(1j * w) - 2) ** 2, (0, 1))(*args)
    for found, each in zip(mg.grad(solved, (0, 1))(*args), expected):
        assert_allclose(found, each, 1e-7)


def test_a_failed_solve_is_reported_as_in_scipy_and_has_no_gradient():
    y0 = mg.Tensor([1.0], requires_grad=True)
    found = solve_ivp(lambda t, y: y * y, (0, 2), y0, t_eval=[0.5, 1.5])
    assert (found.success, found.y.shape) == (False, (1, 1))
    with pytest.warns(integrate.ODEintWarning):
        rows = odeint(lambda y, t: -y, y0, [0, 9], mxstep=2)
    for y in found.y, rows, optimize.root(lambda x: x * x + y0, [1.0]).x:
        with pytest.raises(RuntimeError, match="no derivative"):
            y[0].sum().backward()


@pytest.mark.parametrize("option", [{"dense_output": True}, {"events": lambda t, y: y[0] - 0.5}])
def test_events_and_dense_output_are_refused_with_a_gradient(option):
    y0 = mg.Tensor([1.0], requires_grad=True)
    with pytest.raises(TypeError, match="t_eval"):
        solve_ivp(lambda t, y: -y, (0, 1), y0, **option)
    with mg.no_grad():
        assert solve_ivp(lambda t, y: -y, (0, 1), y0, **option).success


@pytest.mark.parametrize(
    "f",
    [
        lambda k: odeint(lambda y, t: -k * y, 1.0, [0, 1])[1, 0],
        lambda k: odeint(swing, [1, 0], [0, 1], (k,))[1, 0],
        lambda k: optimize.brentq(lambda x: x * x - k, 0, 9),
    ],
)
def test_jit_never_freezes_a_result(f):
    for g in f, mg.grad(f):
        fast = mg.jit(g)
        with pytest.warns(NotCompiledWarning):
            found = [fast(np.float64(k)) for k in (1, 2, 3)]
        assert_allclose(found, [g(np.float64(k)) for k in (1, 2, 3)])


def test_fit_trains_a_module_that_solves_an_ode():
    class Decay(mg.Module):
        def __init__(self):
            super().__init__()
            self.k = mg.Tensor(0.5, requires_grad=True)

        def forward(self, x):
            return odeint(lambda y, t: -self.k * y, x[:, 0], [0, 1], rtol=1e-4)[1][:, None]

    model, X = Decay(), np.array([[1.0], [2.0]])
    mg.fit(model, X, X / np.e, epochs=20, lr=1.0, optimizer="sgd", standardize=False)
    assert_allclose(model.k.data, 1, 1e-2)


@pytest.mark.parametrize("method", ["hybr", "lm", "broyden1", "krylov"])
def test_a_root_has_gradients_whatever_finds_it(method):
    def solved(c):
        f = lambda x, p: [x[0] ** 2 - p["c"], x[1] - x[0] * c]  # noqa: E731
        return optimize.root(f, [1.5, 3], ({"c": c},), method, tol=1e-10).x[1]

    assert_allclose(mg.grad(solved)(2.0), 1.5 * 2**0.5, 1e-7)


def test_a_root_has_a_third_derivative_and_takes_a_jacobian():
    def solved(c):
        return optimize.root(lambda x: (np.exp(x) - c, np.diag(np.exp(x))), [1.0], jac=True).x[0]

    assert_allclose(mg.grad(mg.grad(mg.grad(solved)))(2.0), 0.25)


@pytest.mark.parametrize(
    "solve",
    [
        lambda c: optimize.root(lambda x: (x - 1) ** 2 - c, [3.0], method="lm").x[0],
        lambda c: optimize.root(lambda x: [x[0] + x[1] - c, 3 * (x[0] + x[1])], [0, 0]).x[0],
        lambda c: optimize.brentq(lambda x: (x - 1) ** 3 - c, 0, 3, maxiter=500),
        lambda c: optimize.brentq(lambda x: 1 / (x - c - 0.1), -1, 2),
        lambda c: optimize.brentq(lambda x: x + np.sign(x - c - 0.1), -1, 2),
        lambda c: optimize.fixed_point(lambda x: x + c, 1.0),
    ],
)
def test_a_singular_root_a_pole_or_a_jump_has_no_gradient(solve):
    with pytest.raises(np.linalg.LinAlgError, match="no derivative"):
        mg.grad(solve)(0.0)


def test_a_large_fixed_point_needs_no_dense_jacobian():
    def total(c):
        return optimize.fixed_point(
            lambda x: np.roll(x, 1) / 2 + c, 0 * c, method="iteration"
        ).sum()

    assert_allclose(mg.grad(total)(np.linspace(1, 2, 20_000)), 2)


def test_float32_stays_so_where_scipy_keeps_it():
    c = mg.Tensor(np.ones(2, np.float32), requires_grad=True)
    x = optimize.fixed_point(lambda x: c + np.cos(x) / 3, c, xtol=1e-6, method="iteration")
    x.sum().backward()
    assert x.dtype == c.grad.dtype == np.float32
    assert_allclose(c.grad, 1 / (1 + np.sin(x.data) / 3), 1e-5)


def test_solvers_nest_as_in_shooting():
    def slope(k):  # y'' = k y from y(0) = 0 to y(1) = 1.
        def miss(v):
            return odeint(lambda y, t: [y[1], k * y[0]], [0.0, v], [0, 1])[1, 0] - 1

        return optimize.brentq(miss, 0, 3, xtol=1e-9)

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = mg.grad(slope)(2.0)
    assert_allclose(found, mg.grad(lambda k: k**0.5 / np.sinh(k**0.5))(2.0), 1e-6)


def test_brentq_refuses_a_complex_function():
    with pytest.raises(TypeError, match="brentq needs a real function"):
        mg.grad(lambda c: optimize.brentq(lambda x: x - c * (1 + 1j), -2, 2))(1.0)
