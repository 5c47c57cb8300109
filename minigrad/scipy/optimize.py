"""`scipy.optimize`, with `root`, `brentq` and `fixed_point` differentiable.

Gradients reach `args`, and tensors that the function closes over. A guess or a bracket gets 0.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import optimize as _optimize

from minigrad.autodiff import (
    Array,
    Function,
    Tensor,
    Tree,
    UntrackableError,
    as_array,
    is_complex,
    is_traced,
)
from minigrad.mirroring import holds_tensor
from minigrad.ops.vectors import Layout, joined
from minigrad.scipy.refusals import names_of
from minigrad.scipy.solvers.callback import Callback, nearby, plain, with_plain_result
from minigrad.scipy.solvers.equation import Equation, Values, as_vector
from minigrad.scipy.solvers.implicit import Root

__all__ = _optimize.__all__
__getattr__, __dir__ = names_of(_optimize)

Outcome = tuple[Array, "str | None", Tree]  # The root, why it is none, and all that SciPy gave.


def _solved(
    callback: Callback,
    guesses: list[Array],
    solve: Callable[..., Outcome],
    residual: Callable[[Array, Tree], Array] = lambda x, result: result,
) -> tuple[Array, Tree]:
    """Return the root, as a tensor if there is any among the inputs, and all that SciPy gave.

    Args:
        solve: `solve(f, args, *guesses)` is the user's call of SciPy.
        residual: Turns x and what the user's function returns there into what has to be 0.
    """
    plain_guesses = plain(guesses)
    x, failure, whole = callback.watch(lambda *f: solve(*f, *plain_guesses), guesses)
    if not callback.is_tracked(guesses):
        return Tensor(x) if callback.tensors or holds_tensor(guesses) else x, whole
    x, guesses = np.array(x), list(map(as_array, guesses))
    state, starts = Layout([x]), Layout(guesses)
    callback.keep((nearby(x),))

    def rule(t: None, vector: Array, values: Values) -> Array:
        (x,) = state.unpack(vector)
        found = as_vector(residual(x, callback((x.copy(),), values)), x)
        if found.size != state.size:
            raise ValueError(
                f"The derivative of {callback.solver} needs as many equations as unknowns, not "
                f"{found.size} for {state.size}. For least squares, find the root of the gradient."
            )
        return found

    def value(z: np.ndarray) -> np.ndarray:
        found, why, count = x, failure, equation.layout.size
        if not np.array_equal(z, given, equal_nan=True):
            values, guesses = equation.layout.unpack(z[:count]), starts.unpack(z[count:].copy())
            found, why, _ = callback.again(lambda *f: solve(*f, *guesses), values)
        if why and is_mapped:
            raise RuntimeError(f"{callback.solver} failed for an example of vmap: {why}")
        return as_vector(np.array(found), x)

    equation = Equation(rule, state.size, callback.tensors)
    z: Array = joined([*callback.tensors, *guesses])
    given, is_mapped = z.node.value, is_traced(z.node)
    solution = Root(callback, equation, value)
    solution.failure = failure
    return state.unpack(solution.op(z))[0], whole


def _is_mapped(x: Array) -> bool:
    return isinstance(x, Tensor) and is_traced(x.node)


def root(
    fun: Function,
    x0: Array,
    args: Tree = (),
    method: str = "hybr",
    jac: Function | bool | None = None,
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Tree] | None = None,
) -> _optimize.OptimizeResult:
    """Solve `fun(x, *args) = 0`. The result's `x` has the gradient.

    >>> mg.grad(lambda a: root(lambda x: x**2 - a, [1.0]).x[0])(4.0).round(6)
    np.float64(0.25)
    """

    def solve(f: Function, args: Tree, x0: Array) -> Outcome:
        found = _optimize.root(f, x0, args, method, with_plain_result(jac), tol, callback, options)
        failure = f"it did not converge. {found.message} Try another x0 or method."
        return found.x, None if found.success else failure, found

    gives_pair = jac and not callable(jac) and method.lower() in ("hybr", "lm")
    watched = Callback("root", fun, args if isinstance(args, tuple) else (args,))
    x, result = _solved(watched, [x0], solve, lambda x, y: y[0] if gives_pair else y)
    if _is_mapped(x):  # The rest differs between the examples.
        return _optimize.OptimizeResult(x=x, success=True)
    result.x = x
    return result


def brentq(
    f: Function,
    a: Array,
    b: Array,
    args: Tree = (),
    xtol: float = 2e-12,
    rtol: float = 4 * np.finfo(float).eps,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Array:
    """Find the number between `a` and `b` for which `f(x, *args) = 0`.

    >>> mg.grad(lambda c: brentq(lambda x: x**3 - c, 0, 3))(1.0).round(6)
    np.float64(0.333333)
    """

    def solve(f: Function, args: Tree, a: float, b: float) -> Outcome:
        def real(*point: Array) -> Array:
            if is_complex(y := f(*point)):  # SciPy would drop the imaginary part, or crash.
                raise TypeError("brentq needs a real function, not a complex one. Take its .real.")
            return y

        x, found = _optimize.brentq(real, a, b, args, xtol, rtol, maxiter, True, disp)
        return x, None if found.converged else "it did not converge. Raise maxiter.", found

    watched = Callback("brentq", f, args if isinstance(args, tuple) else (args,))
    x, result = _solved(watched, [a, b], solve)
    if full_output and _is_mapped(x):
        raise UntrackableError("Under vmap, brentq has no full_output. Leave it out, or loop.")
    result.root = x
    return (x, result) if full_output else x


def fixed_point(
    func: Function,
    x0: Array,
    args: Tree = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Array:
    """Find an x for which `func(x, *args) = x`.

    >>> mg.grad(lambda c: fixed_point(lambda x: x / 2 + c, 1.0))(3.0)
    np.float64(2.0)
    """

    def solve(f: Function, args: Tree, x0: Array) -> Outcome:
        return _optimize.fixed_point(f, x0, args, xtol, maxiter, method), None, None

    watched = Callback("fixed_point", func, tuple(args))
    return _solved(watched, [x0], solve, lambda x, y: as_array(y) - x)[0]
