"""A solver's own error is not held against a gradient, and hides no wrong one."""

import numpy as np
import pytest

import minigrad as mg

pytest.importorskip("scipy")
from scipy import integrate

from minigrad.scipy.integrate import odeint, solve_ivp
from minigrad.scipy.optimize import brentq, fixed_point, root


def check(*args, **options):
    return mg.gradcheck(*args, raises=False, **options)


def decay(method):
    return lambda k: solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], method).y[0, -1]


# Each is exp(−2k), as a solver finds it.
SOLVERS = {method: decay(method) for method in ("RK45", "RK23", "BDF", "LSODA")} | {
    "odeint": lambda k: odeint(lambda y, t: -k * y, 1.0, [0, 2], rtol=1e-4)[-1, 0],
    "brentq": lambda k: brentq(lambda x: np.log(x) + 2 * k, 0.01, 1, xtol=1e-3),
    "root": lambda k: root(lambda x: np.log(x) + 2 * k, [0.3], method="broyden1", tol=1e-3).x[0],
    "fixed_point": lambda k: fixed_point(
        lambda x: np.sqrt(x) * np.exp(-k), 0.5, xtol=1e-4, method="iteration"
    ),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_right_gradient_through_a_solver_passes_and_a_wrong_one_does_not(name):
    f = SOLVERS[name]
    assert (report := check(f, 0.7)).ok, report
    assert (report := check(f, 0.7, grad=lambda k: -2 * np.exp(-2 * k))).ok, report
    assert check(f, 0.7, grad=lambda k: -2.1 * np.exp(-2 * k)).verdict == "wrong"
    assert not check(f, 0.7, grad=lambda k: -2.002 * np.exp(-2 * k))


def test_a_wrong_rule_beside_or_within_a_solver_is_caught():
    same = mg.primitive("same", lambda x: x + 0.0, lambda g, out, x: 1.001 * g)
    assert check(lambda k: same(decay("RK45")(k)), 0.7).culprit == "same"
    report = check(lambda k: odeint(lambda y, t: -same(k) * y, 1.0, [0, 2])[-1], 0.7)
    assert (report.verdict, report.culprit) == ("wrong", None) and "to odeint" in report.message


def test_a_gradient_that_is_as_rough_as_its_own_solver_is_not_called_wrong():
    def sensitivity(k):
        found = integrate.solve_ivp(lambda t, z: [-k * z[0], -z[0] - k * z[1]], (0, 2), [1.0, 0])
        return found.y[1, -1]

    report = check(decay("RK45"), 0.7, grad=sensitivity)
    assert report.verdict == "inconclusive" and "Tighten" in report.message


def test_a_solver_may_be_within_another_or_choose_its_own_times():
    def miss(speed, k):
        return solve_ivp(lambda t, y: [y[1], -k * y[0]], (0, 1), [0, speed]).y[0, -1] - 1

    assert check(lambda k: brentq(miss, 0, 5, (k,)), 0.7).ok
    assert check(lambda k: solve_ivp(lambda t, y: -k * y, (0, 2), [1.0]).y.sum(), 0.7).ok


def test_a_check_leaves_the_solvers_as_they_were():
    before = mg.value_and_grad(decay("RK45"))(0.7)
    assert check(decay("RK45"), 0.7).ok
    assert mg.value_and_grad(decay("RK45"))(0.7) == before
