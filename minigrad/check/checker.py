"""`gradcheck`: a gradient against finite differences, at any order."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from minigrad.check import handwritten, recorded
from minigrad.check.program import Function, Program
from minigrad.check.report import Report, delivered
from minigrad.check.trial import Graph
from minigrad.engine.backward import Piece, pull_back
from minigrad.engine.tensor import Tensor
from minigrad.nn import Module


def gradcheck(
    f: Function, *args: Any, grad: Function | None = None, order: int = 1, raises: bool = True
) -> Report:
    """Check the gradient of `f` at `args` against finite differences, and find what is wrong.

    There is no tolerance to set. It works in float64, and leaves `args` and their `.grad` alone.

    Args:
        f: A function or a `Module`. Its result may have any shape, and may be nested.
        *args: Numbers, arrays, tensors and Modules, also within lists, tuples and dicts. Integers
            are held fixed, unless there are no floats.
        grad: A hand-written gradient to judge in place of autograd's. `grad(*args)` returns one
            array, or a tuple with an entry for each argument; `None` leaves an argument out.
        order: 2 also checks the derivative of the gradient.
        raises: Whether a failed check raises `GradientError`.

    >>> mg.gradcheck(lambda x: np.sum(np.tanh(x) ** 2), [0.5, 1e-8]).ok
    True
    >>> cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * x**2)
    >>> report = mg.gradcheck(lambda x: np.sin(cube(x + 1)), 0.5, raises=False)
    >>> report.verdict, report.culprit
    ('wrong', 'cube')
    """
    if not callable(f) or not (grad is None or callable(grad)):
        raise TypeError(
            "gradcheck(f, *args, grad=) takes functions as f and grad, since it must call them at "
            "other points. Pass lambda x: ... in place of a result."
        )
    if not isinstance(order, (int, np.integer)) or order < 1:
        raise ValueError(f"order is {order!r}, but must be 1 for the gradient, or 2 or more.")
    if grad is not None and order > 1:
        raise ValueError(
            "grad= is a first derivative. To check a hand-written second derivative, call "
            "gradcheck(gradient, x, grad=hessian)."
        )
    if isinstance(f, Module) and grad is None:
        program = Program(lambda model, *inputs: model(*inputs), (f, *args))
    else:
        program = Program(f, args)
    with program.isolated():
        report = handwritten.judge(program, grad) if grad else judge_orders(program, order)
    return delivered(report, raises)


def judge_orders(program: Program, order: int, thorough: bool = True) -> Report:
    """Judge autograd's derivatives from the first up to `order`, and stop at one that fails."""
    report = recorded.judge(program, thorough)
    for reached in range(2, order + 1):
        if not report:
            break
        lower, program = program, program.derivative()
        higher = recorded.judge(program, thorough)
        if higher.verdict == "wrong" and not higher.culprit:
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
    graph, rng = Graph(program, program.point), np.random.default_rng(0)
    for node, g in graph.cotangents(rng.normal(size=graph.result.size)).items():
        if node.op and not recorded.judge(_rule_as_program(node, g), thorough=False):
            message = (
                f"The rule of {node.op.name} is right, but its own derivative is not. Write it in "
                "NumPy on g, out and the inputs, with no .data, .item() or .detach()."
            )
            return replace(report, culprit=node.op.name, message=message)
    return report


def _rule_as_program(node: Any, g: Any) -> Program:
    wanted = {parent for parent in node.inputs if parent and parent.requires_grad}
    varied = [i for i, parent in enumerate(node.inputs) if parent in wanted]

    def rule(g: Tensor, *xs: Tensor) -> list[Any]:
        given = dict(zip(varied, xs))
        args = [given.get(i, x) for i, x in enumerate(node.args)]
        parts = pull_back(node, g, node.op(*args), args, wanted)
        return [part.values if type(part) is Piece else part for _, part in parts]

    return Program(rule, [g, *(node.args[i] for i in varied)])
