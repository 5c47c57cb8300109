"""Each of SciPy's functions in a mirror has a derivative, or raises and names itself."""

import functools
import inspect
import pickle
from importlib import import_module

import numpy as np
import pytest

import minigrad as mg
from tests.ops.coverage_page import MIRRORS

scipy = pytest.importorskip("scipy")
from minigrad.scipy import integrate, optimize, sparse, special, stats  # noqa: E402


def without_rule(module):
    mirror, original = import_module(f"minigrad.scipy.{module}"), import_module(f"scipy.{module}")
    names = [name for name in original.__all__ if name not in vars(mirror)]
    return [(mirror, name) for name in names if inspect.isroutine(vars(original).get(name))]


@pytest.mark.parametrize("module", MIRRORS)
def test_every_function_with_no_rule_names_itself(module):
    tensor = mg.Tensor(np.eye(2), requires_grad=True)
    assert len(functions := without_rule(module)) > 5
    for mirror, name in functions:
        for args in [tensor], [1.0, (2, {"a": tensor})], [sparse.csr_array(tensor)]:
            with pytest.raises(TypeError, match=rf"scipy\.{module}\.{name} has no rule"):
                getattr(mirror, name)(*args)


SOLVERS = {
    "newton": lambda f: optimize.newton(f, 2.0),
    "golden": lambda f: optimize.golden(lambda z: f(z) ** 2, brack=(1, 3)),
    "brent": lambda f: optimize.brent(lambda z: f(z) ** 2, brack=(1, 3)),
    "bisect": lambda f: optimize.bisect(f, 0, 3),
    "toms748": lambda f: optimize.toms748(f, 0, 3),
    "fsolve": lambda f: optimize.fsolve(f, 1.0)[0],
    "fminbound": lambda f: optimize.fminbound(lambda z: f(z) ** 2, 0, 3),
    "root_scalar": lambda f: optimize.root_scalar(f=f, x0=2.0, x1=3.0).root,
    "minimize_scalar": lambda f: optimize.minimize_scalar(lambda z: f(z) ** 2, (1, 3)).x,
    "least_squares": lambda f: optimize.least_squares(f, 1.0).x[0],
    "quad": lambda f: integrate.quad(f, 0, 1)[0] + 17 / 3,
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_solver_is_not_differentiated_through_its_iterations(name):
    def solve(a):
        return SOLVERS[name](lambda z: z * z - a)

    for transform, a in (mg.grad, 4.0), (mg.vmap, np.array([4.0, 9.0])):
        with pytest.raises(TypeError, match=f"{name} has no rule"):
            transform(solve)(a)
    assert abs(solve(4.0)) == pytest.approx(2, abs=1e-4)


def test_a_solver_takes_a_function_that_uses_tensors_and_gives_plain_numbers():
    net = mg.MLP.from_weights([[[2.0]]], [[-1.0]])
    assert optimize.newton(lambda z: net.predict([z])[0], 0.0) == pytest.approx(0.5)
    with mg.no_grad():
        assert optimize.fsolve(net, 0.0) == pytest.approx(0.5)


def test_scipy_still_sees_what_it_looks_for_in_a_function():
    class Doubling(scipy.sparse.linalg.LinearOperator):
        def _matvec(self, x):
            return 2 * x

    steps = []
    assert sparse.linalg.cg(Doubling(float, (2, 2)), np.ones(2))[0].tolist() == [0.5, 0.5]
    assert optimize.curve_fit(lambda x, a, b: a * x + b, [0, 1, 2], [1, 3, 5.1])[0].shape == (2,)
    optimize.minimize(
        optimize.rosen,
        [0, 0],
        callback=lambda intermediate_result: steps.append(intermediate_result),
    )
    assert steps[-1].fun < 1e-6
    assert pickle.loads(pickle.dumps(optimize.minimize)) is optimize.minimize


def test_scipy_still_recognizes_and_changes_what_it_is_given():
    class Step:
        stepsize = 0.5

        def __call__(self, x):
            return x + self.stepsize

    optimize.basinhopping(lambda x: x[0] ** 2, [1.0], 6, take_step=(step := Step()), interval=2)
    assert step.stepsize != 0.5
    x = np.random.default_rng(0).gamma(2, size=50)
    assert 1 < stats.ppcc_max(x, (1, 3), dist=stats.gamma) < 5


def test_a_cached_function_is_watched_too():
    with pytest.raises(TypeError, match="golden has no rule"):
        mg.grad(lambda a: optimize.golden(functools.cache(lambda z: np.exp(z) - a * z)))(1.7)


def test_sinc_and_softplus_have_derivatives():
    assert mg.grad(special.sinc)(1.0) == pytest.approx(-1)
    assert mg.grad(special.softplus)(0.0) == 0.5
