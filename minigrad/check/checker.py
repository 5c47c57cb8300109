"""`gradcheck`: a gradient against finite differences, at any order."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Function, Tensor
from minigrad.autodiff.reach.objects import is_plain_object
from minigrad.check import handwritten, recorded
from minigrad.check.arguments import walk
from minigrad.check.formulas import Backward, Formula, StepFormula, Theirs
from minigrad.check.program import Program
from minigrad.check.report import Report, delivered
from minigrad.check.surroundings import runs_code_of
from minigrad.check.trial import RecordedProgram, Trial, is_solver
from minigrad.engine.graph import SparseGrad, pull_back
from minigrad.interruptions import raise_if_interruption, tolerating_errors

SOLVED = 1e-7  # The relative error that is allowed for a solver with tight tolerances.


def gradcheck(
    f: Function,
    *args: Any,
    grad: Function | bool | None = None,
    vjp: Function | None = None,
    step: Function | None = None,
    lr: float | None = None,
    wrt: Sequence[int | str] | None = None,
    rtol: float | None = None,
    order: int = 1,
    raises: bool = True,
) -> Report:
    """Check the gradient of `f` at `args` against finite differences, and find what is wrong.

    It needs no tolerance. It works in float64, and leaves `args` and their `.grad` alone.
    The verdict is "ok" only if a zero or doubled gradient would have been caught.

    The two parts of a complex x + i y are varied apart. A hand-written gradient by it is
    ∂f/∂x + i ∂f/∂y, or with JAX's arrays the conjugate, as JAX has it.

    Args:
        f: A function or a `Module`. Its result may have any shape, and may be nested.
        *args: Numbers, arrays, tensors, Modules and objects with array attributes, also within
            lists, tuples and dicts. Integers are held fixed, unless there are no floats. Given
            PyTorch's or JAX's arrays, it judges that framework's gradient.
        grad: A hand-written gradient to judge in place of autograd's. `grad(*args)` returns one
            array, a dict by name, or a tuple with an entry for each argument. One that is `None`
            is missing. `True` means that `f` returns `(value, gradient)`.
        vjp: A layer's `backward(g, *args)` to judge, on random gradients `g` of the result.
        step: An `update(*args)` to judge, which takes one descent step in place.
        lr: The learning rate of that step.
        wrt: The arguments, by position or name, whose gradients are required. The others are held
            fixed. A name may also be a key or an attribute within an argument. By default all are
            required but data and settings with usual names, such as `X`, `y` and `lr`.
        rtol: The largest relative error to accept. By default it is 3e-7, and a hand-written
            gradient may also differ by an ε of up to 1e-6 in a logarithm or a denominator.
        order: 2 also checks the derivative of the gradient.
        raises: Whether a failed check raises `GradientError`.

    >>> mg.gradcheck(lambda x: np.sum(np.tanh(x) ** 2), [0.5, 1e-8]).ok
    True
    >>> cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * x**2)
    >>> report = mg.gradcheck(lambda x: np.sin(cube(x + 1)), 0.5, raises=False)
    >>> report.verdict, report.culprit
    ('wrong', 'cube')
    """
    ways = {"grad": grad or None, "vjp": vjp, "step": step}
    ways = {name: way for name, way in ways.items() if way is not None}
    _require_sound_options(f, ways, lr, order)
    wrt = None if wrt is None else [wrt] if isinstance(wrt, (int, str)) else list(wrt)
    if wrt == []:
        raise ValueError("wrt is empty, so nothing would be checked. Name at least one argument.")
    if rtol is not None and not 0 < rtol < 1:
        raise ValueError(f"rtol is {rtol!r}, but must lie between 0 and 1, as 1e-4 does.")
    if grad is True:
        f, ways["grad"] = _part_of(f, 0), _part_of(f, 1)
    if hasattr(f, "named_parameters") and not ways:
        f, args = lambda model, *inputs: model(*inputs), (f, *args)
        wrt = wrt and [key if isinstance(key, str) or key < 0 else key + 1 for key in wrt]
    program = Program(f, args, list(ways.values()), wrt, rtol)
    if not (ways or program.framework):
        with program.isolated():
            _require_no_pytorch(program)
            return delivered(_judge_with_solvers(program, order, recorded.judge), raises)

    formulas: dict[str, Function] = {
        "grad": Formula,
        "vjp": Backward,
        "step": partial(StepFormula, lr=lr or 0),
    }
    formula = partial(Theirs, function=f)
    for name, way in ways.items():
        formula = partial(formulas[name], function=way)
    if program.framework is not None:
        program.framework.wide = _runs_in_float64(program)
    with program.isolated():
        judge = partial(handwritten.judge, make_formula=formula)
        report = _judge_with_solvers(program, order, judge)
    if report and vjp and not (wrt or program.framework):
        report = _with_own_gradients(report, f, vjp, program)
    return delivered(report, raises)


def _with_own_gradients(report: Report, f: Function, vjp: Function, program: Program) -> Report:
    """Given two methods of one layer, also look for a fault in the gradients that it keeps."""
    layer: Any = getattr(f, "__self__", f)
    has_arrays = is_plain_object(layer) and any(type(x) is np.ndarray for _, x in walk(layer))
    if not (has_arrays and inspect.ismethod(vjp) and vjp.__self__ is layer):
        return report

    def forward(self: Any) -> object:
        return getattr(f, "__func__", type(self).__call__)(self, *copy.deepcopy(program.args))

    def backward(g: Array, self: object) -> None:
        vjp.__func__(self, g, *copy.deepcopy(program.args))

    own = gradcheck(forward, layer, vjp=backward, rtol=program.rtol, raises=False)
    return own if own.verdict == "wrong" else report


def _require_sound_options(f: object, ways: dict[str, Any], lr: float | None, order: int) -> None:
    functions = [f, *[way for name, way in ways.items() if not (name == "grad" and way is True)]]
    if not all(map(callable, functions)):
        raise TypeError(
            "gradcheck takes functions as f, grad, vjp and step, since it must call them at other "
            "points. Pass lambda x: ... in place of a result."
        )
    if len(ways) > 1:
        raise ValueError(f"Give one gradient to judge, not {' and '.join(ways)}.")
    if ("step" in ways) != (lr is not None) or not (lr is None or 0 < lr < np.inf):
        raise ValueError(f"step= goes with lr=, the positive rate that it uses; but lr is {lr}.")
    if not isinstance(order, (int, np.integer)) or order < 1:
        raise ValueError(f"order is {order!r}, but must be 1 for the gradient, or 2 or more.")
    if ways and order > 1:
        raise ValueError(
            f"{min(ways)}= is a first derivative. To check a hand-written second derivative, call "
            "gradcheck(gradient, x, grad=hessian)."
        )


def _part_of(f: Function, index: int) -> Function:
    """Return the value or the gradient of a function that gives both."""

    def part(*args: Any) -> Any:
        if not isinstance(pair := f(*args), (tuple, list)) or len(pair) < 2:
            raise TypeError("With grad=True, f must return a pair (value, gradient).")
        return pair[index] if len(pair) == 2 or not index else tuple(pair[1:])

    part.__wrapped__ = f  # type: ignore[attr-defined]
    with suppress(ValueError):  # A native function has no signature.
        part.__signature__ = inspect.signature(f)  # type: ignore[attr-defined]
    return part


def _require_no_pytorch(program: Program) -> None:
    home = "torch.autograd.function"
    if home in sys.modules and runs_code_of(home, partial(program.record, program.point)):
        raise TypeError(
            "f calls a torch.autograd.Function, whose backward would not be used on these "
            "arguments. Pass torch tensors, and PyTorch's own gradient is judged."
        )


def _runs_in_float64(program: Program) -> bool:
    """A function may hold or make float32 arrays that its framework will not mix with others."""
    try:
        with program.isolated():
            Theirs(Trial(program, program.evaluate), program.f)
    except Exception as error:  # If the type is not to blame, it is raised again in float32.
        raise_if_interruption(error)
        return False
    return True


def _judge_with_solvers(program: Program, order: int, judge: Callable[[Program], Report]) -> Report:
    """Judge, and if that fails, once more with any solvers made precise.

    Finite differences magnify a solver's error, so at its usual tolerances they prove nothing.
    """
    report, ops = judge_orders(program, order, judge), []
    if report.verdict in ("wrong", "kink", "inconclusive") and not program.framework:
        with tolerating_errors():  # With a hand-written gradient, f need not run on tensors.
            ops = [n.op for n in RecordedProgram(program, program.point).nodes if is_solver(n)]
    if not ops:
        return report
    context, program.precision = copy_context(), SOLVED
    context.run(ops[0].precise.set, True)
    report = context.run(judge_orders, program, order, judge)
    note = f"Here {ops[0].name} was run with tight tolerances."
    if report.verdict == "wrong" and judge is not recorded.judge:
        # The hand-written gradient may come from SciPy's own solver, with the same tolerances.
        program.precision = max(SOLVED, *(op.tolerance / 10 for op in ops))
        if context.run(judge_orders, program, order, judge).verdict != "wrong":
            note += " Those that f sets could explain the gap. Tighten them, or set rtol=."
            report = replace(report, verdict="inconclusive")
    return replace(report, message=f"{report.message} {note}")


def judge_orders(
    program: Program, order: int, judge: Callable[[Program], Report] = recorded.judge
) -> Report:
    """Judge the derivatives from the first up to `order`, and stop at one that fails."""
    report = judge(program)
    for reached in range(2, order + 1):
        if not report:
            break
        lower, program = program, program.derivative()
        higher = judge(program)
        if higher.verdict == "wrong" and not (higher.culprit or program.framework):
            higher = _blame_unrecorded_rule(higher, lower)
        rows = higher.table[1:]
        report = replace(
            higher,
            message=f"At order {reached}: {higher.message}",
            max_error=float(np.maximum(higher.max_error, report.max_error)),
            table=[*report.table, *([f"{name} (order {reached})", *rest] for name, *rest in rows)],
        )
    return report


def _blame_unrecorded_rule(report: Report, program: Program) -> Report:
    """Find a rule that gives the right numbers, but cannot be differentiated in turn."""
    graph, rng = RecordedProgram(program, program.point), np.random.default_rng(0)
    for node, g in graph.cotangents(rng.normal(size=graph.result.size)).items():
        if node.op and not recorded.judge(_rule_as_program(node, g), thorough=False):
            message = (
                f"The rule of {node.op.name} is right, but its own derivative is not. Write it in "
                "NumPy on g, out and the inputs, with no .data, .item() or .detach()."
            )
            return replace(report, culprit=node.op.name, message=message)
    return report


def _rule_as_program(node: Any, g: Array) -> Program:
    wanted = {parent for parent in node.inputs if parent and parent.requires_grad}
    varied = [i for i, parent in enumerate(node.inputs) if parent in wanted]

    def rule(g: Tensor, *xs: Tensor) -> list[Any]:
        given = dict(zip(varied, xs))
        args = [given.get(i, x) for i, x in enumerate(node.args)]
        parts = pull_back(node, g, node.op(*args), args, wanted)
        return [part.values if type(part) is SparseGrad else part for _, part in parts]

    return Program(rule, [g, *(node.args[i] for i in varied)])
