"""`scipy.integrate`, with `odeint` and `solve_ivp` differentiable.

Gradients reach the start, the times, `args`, and tensors that the right-hand side closes over.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate as _integrate
from scipy.optimize import OptimizeResult

from minigrad.autodiff import Array, Function, Tensor, Tree, UntrackableError, as_array, is_traced
from minigrad.mirroring import holds_tensor
from minigrad.ops.vectors import Layout, from_pairs, joined, to_pairs
from minigrad.scipy.refusals import names_of
from minigrad.scipy.solvers.adjoint import Accuracy
from minigrad.scipy.solvers.callback import (
    Callback,
    Point,
    SolverOp,
    nearby,
    plain,
    with_plain_result,
)
from minigrad.scipy.solvers.equation import Equation, Values, as_vector
from minigrad.scipy.solvers.flow import Flow

__all__ = _integrate.__all__
__getattr__, __dir__ = names_of(_integrate)

_ODEINT_TOLERANCE = 1.49012e-8
_PRECISE = {"rtol": 1e-10, "atol": 1e-13}  # See `SolverOp.precise`.
_ODEINT_OPTIONS = (
    *("Dfun", "col_deriv", "full_output", "ml", "mu", "rtol", "atol", "tcrit", "h0", "hmax"),
    *("hmin", "ixpr", "mxstep", "mxhnil", "mxordn", "mxords", "printmessg", "tfirst"),
)


class _Solution(NamedTuple):
    """The states, with a row for each time; and why the solver gave up, if it did."""

    rows: np.ndarray
    failure: str | None


def _recorded(
    callback: Callback,
    point: Callable[[Array, Array], Point],
    y0: Array,
    times: Array,
    first: _Solution,
    solve: Callable[[Function, Tree, np.ndarray, np.ndarray], _Solution],
    accuracy: Accuracy,
) -> Tensor:
    """Return a solution as a tensor.

    Args:
        point: Turns the time and the state into the leading arguments of the user's function.
        times: The start, the end of the span, then the outputs.
        solve: `solve(f, args, y0, times)` is the user's call of SciPy, for vmap's other examples.
    """
    rows, y0 = first.rows, as_array(y0)
    state, n = Layout([np.zeros(y0.size, rows.dtype)]), y0.size
    start, last = plain(y0).ravel().astype(rows.dtype), plain(times)[-1]
    callback.keep(point(last, nearby(rows[-1] if len(rows) and not first.failure else start)))

    def rule(t: Array, y: Array, values: Values) -> Array:
        rate = as_array(callback(point(t, *state.unpack(y)), values))
        return as_vector(rate if rate.size == n else np.broadcast_to(rate, (n,)), rows)

    def value(z: np.ndarray, y0: np.ndarray, times: np.ndarray, values: Values) -> np.ndarray:
        found = first
        if not np.array_equal(z, given, equal_nan=True):
            found = callback.again(
                lambda f, args: solve(f, args, state.unpack(y0)[0], times), values
            )
        if found.failure and is_mapped:
            raise RuntimeError(f"{callback.solver} failed for an example of vmap: {found.failure}")
        return to_pairs(found.rows).reshape(len(found.rows), state.size)

    equation = Equation(rule, state.size, callback.tensors)
    z: Array = joined([as_vector(y0, rows), times, *callback.tensors])
    given, is_mapped = z.node.value, is_traced(z.node)
    timed = getattr(times, "requires_grad", False)
    flow = Flow(callback, equation, accuracy, len(times), timed, value)
    flow.failure = first.failure
    return from_pairs(flow.op(z, None), rows)


def odeint(
    func: Function, y0: Array, t: Array, args: Tree = (), *more: Tree, **options: Tree
) -> Array:
    """Solve dy/dt = `func(y, t, *args)`, with SciPy's options.

    >>> def height(k):
    ...     return odeint(lambda y, t: -k * y, 1.0, [0.0, 2.0])[-1, 0]
    >>> np.allclose(mg.grad(height)(0.5), -2 * np.exp(-1))
    True
    """
    if len(more) > len(_ODEINT_OPTIONS):
        raise TypeError("odeint got too many positional arguments.")
    options = dict(**dict(zip(_ODEINT_OPTIONS, more)), **options)
    callback, wants_info = Callback("odeint", func, args), options.pop("full_output", False)
    options["Dfun"] = with_plain_result(options.get("Dfun"))
    if SolverOp.precise.get():
        options |= _PRECISE | {"mxstep": 100_000}

    def run(f: Function, args: Tree, y0: Array, t: Array) -> tuple[_Solution, dict[str, Array]]:
        rows, info = _integrate.odeint(f, y0, t, args, full_output=True, **options)
        is_done = info["message"].startswith(("Integration successful", "Nothing was done"))
        return _Solution(rows, None if is_done else info["message"]), info

    start, outputs = plain(y0), plain(t)
    first, info = callback.watch(lambda f, args: run(f, args, start, outputs), y0, t)
    result: Array = first.rows
    if callback.is_tracked(y0, t):
        rtol, atol, tcrit, ml, mu = map(options.get, ("rtol", "atol", "tcrit", "ml", "mu"))
        rtol, atol = (_ODEINT_TOLERANCE if x is None else x for x in (rtol, atol))
        is_banded = max(-1 if x is None else x for x in (ml, mu)) >= 0
        accuracy = Accuracy(
            "LSODA",
            np.min(rtol),
            np.ravel(atol),
            options.get("hmax") or np.inf,
            [] if tcrit is None else np.ravel(tcrit).tolist(),
            {"lband": max(ml or 0, 0), "uband": max(mu or 0, 0)} if is_banded else {},
        )
        t, order = as_array(t).reshape(-1), 1 if options.get("tfirst") else -1
        result = _recorded(
            callback,
            lambda t, y: (t, y)[::order],
            y0,
            np.concatenate([t[:1], t[-1:], t]).astype(np.float64),
            first,
            lambda f, args, y0, times: run(f, args, y0, times[2:])[0],
            accuracy,
        )
        if wants_info and is_traced(result.node):
            raise UntrackableError("Under vmap, odeint has no full_output. Leave it out, or loop.")
    elif callback.tensors or holds_tensor(y0, t):
        result = Tensor(result)
    return (result, info) if wants_info else result


def solve_ivp(
    fun: Function,
    t_span: Array,
    y0: Array,
    method: str | type = "RK45",
    t_eval: Array = None,
    dense_output: bool = False,
    events: Tree = None,
    vectorized: bool = False,
    args: Tree = None,
    **options: Tree,
) -> OptimizeResult:
    """Solve dy/dt = `fun(t, y, *args)`, with SciPy's options. The result's `y` has the gradient.

    Without `t_eval`, the solver's own times count as fixed fractions of the span. Under vmap they
    are the first example's. `events` and `dense_output` are refused where a gradient is recorded.

    >>> def height(y0):
    ...     return solve_ivp(lambda t, y: -y, (0, 1), y0, rtol=1e-8, atol=1e-8).y[0, -1]
    >>> np.allclose(mg.grad(height)(np.ones(1)), np.exp(-1))
    True
    """
    args = tuple(args) if np.iterable(args) else args
    callback = Callback("solve_ivp", fun, args)
    if "jac" in options:
        options["jac"] = with_plain_result(plain(options["jac"]))
    if is_precise := SolverOp.precise.get():
        method, options = "DOP853" if method == "RK23" else method, options | _PRECISE

    def run(f: Function, args: Tree, span: Array, y0: Array, t_eval: Array) -> OptimizeResult:
        if is_precise and t_eval is None and events is None:
            t_eval = np.linspace(span[0], span[1], 11)  # Its own times move with the inputs.
        return _integrate.solve_ivp(
            f, span, y0, method, t_eval, dense_output, events, vectorized, args, **options
        )

    inputs = t_span, y0, t_eval
    given = [plain(x) for x in inputs]
    result = callback.watch(lambda f, args: run(f, args, *given), *inputs)
    if not callback.is_tracked(*inputs):
        if callback.tensors or holds_tensor(*inputs):
            result.y = Tensor(result.y)
        return result
    if dense_output or events is not None:
        raise UntrackableError(
            "solve_ivp has no gradient with events or dense_output. List the times in t_eval. For "
            "an event, find its time with optimize.brentq on a solve_ivp that ends there; or for "
            "the values alone, call this under mg.no_grad()."
        )

    def solution(result: OptimizeResult) -> _Solution:
        rows = np.reshape(result.y, (np.size(given[1]), len(result.t))).T
        return _Solution(rows, None if result.success else result.message)

    def solve(f: Function, args: Tree, y0: np.ndarray, times: np.ndarray) -> _Solution:
        outputs = times[2:] if t_eval is not None else np.clip(times[2:], *sorted(times[:2]))
        return solution(run(f, args, times[:2], y0, outputs))

    span = as_array(t_span).astype(np.float64)
    if holds_tensor(t_eval):
        result.t = as_array(t_eval)[: len(result.t)].copy()
    elif t_eval is None and isinstance(span, Tensor):
        (t0, t1), (a, b) = plain(span), span
        share = (result.t - t0) / (t1 - t0) if t1 != t0 else np.linspace(0, 1, len(result.t))
        result.t = result.t + (1 - share) * (a - t0) + share * (b - t1)
    accuracy = Accuracy(
        method,
        np.min(options.get("rtol", 1e-3)),
        np.ravel(options.get("atol", 1e-6)),
        options.get("max_step", np.inf),
        [],
        {key: options[key] for key in ("lband", "uband", "jac_sparsity") if key in options},
    )
    if np.iscomplexobj(result.y):  # The derivative's state is real, and twice as long.
        accuracy = accuracy._replace(atol=accuracy.atol.repeat(2), structure={})
    result.y = _recorded(
        callback,
        lambda t, y: (t, y[:, None] if vectorized else y),
        y0,
        np.concatenate([span, as_array(result.t)]),
        solution(result),
        solve,
        accuracy,
    ).T
    if is_traced(result.y.node):  # They differ between the examples.
        del result["nfev"], result["njev"], result["nlu"]
    return result
