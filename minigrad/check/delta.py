"""`check_delta_rule`: a network's gradient by autograd, by hand and by finite differences."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from minigrad import textbook
from minigrad.autodiff import Table, value_of
from minigrad.check import recorded
from minigrad.check.comparison import along_entries
from minigrad.check.differences import EPS
from minigrad.check.program import Program
from minigrad.check.report import Report, delivered, number, subscript
from minigrad.check.trial import RecordedProgram, Trial, rounding
from minigrad.data import as_numbers, as_rows, read_targets, require_columns
from minigrad.nn import MLP, sse
from minigrad.nn.module import evaluate, require_real
from minigrad.nn.rbf import RBF

ROWS = 40  # A network with more weights than this shows one entry of each parameter.


def check_delta_rule(net: Any, x: Any, t: Any, raises: bool = True) -> Report:
    """Find the gradient of ½ Σ (t − z)² three ways, and show them side by side.

    The ways are autograd, the formulas of `mg.textbook`, and finite differences. All work in
    float64 with no dropout, and the network stays as it is.

    Args:
        net: An `MLP` or an `RBF`.
        x: One pattern, or rows of them.
        t: Their targets, or for several outputs their class numbers.
        raises: Whether a failed check raises `GradientError`.

    >>> mg.check_delta_rule(mg.MLP.from_weights([[[0, 0]]], output="sigmoid"), [1, 2], [1])
    ok: Autograd, the hand-derived formulas and finite differences agree.
    parameter              autograd   textbook   finite differences
    layers.0.weight[0, 0] -0.125     -0.125     -0.125
    layers.0.weight[0, 1] -0.25      -0.25      -0.25
    """
    if not isinstance(net, (MLP, RBF)):
        raise TypeError(
            f"There are hand-derived formulas for an MLP and an RBF, but not a {type(net).__name__}"
            ". Use mg.gradcheck(lambda net: mg.sse(net(x), t), net)."
        )
    if getattr(net, "degree", 0):
        raise TypeError("The hand-derived formulas have no polynomial term. Use mg.gradcheck.")
    require_real(net, "check_delta_rule")
    require_columns(x, net._input_columns, "x")
    require_columns(t, net._target_columns, "t")
    X = as_rows(as_numbers(x, "x"), net._n_in).reshape(-1, net._n_in)
    T = read_targets(t, "t", net.predict(X).astype(np.float64), net.output_range)
    program = Program(lambda net: sse(net(X), T), [net])
    program.variables = [v._replace(name=str(v.path[-1])) for v in program.variables]
    with program.isolated():
        return delivered(evaluate(_three_ways, program, net, X, T), raises)


def by_hand(net: Any, X: Table, T: Table) -> dict[str, Any]:
    """Return the textbook's gradient for each parameter, by name."""
    if isinstance(net, RBF):
        parameters = map(value_of, (net.centers, net.width, net.output.weight, net.output.bias))
        settings = net.basis, net.normalized, net.input_scale
        _, *gradients = textbook.rbf_gradients(*parameters, X, T, *settings)  # type: ignore[call-arg]
        return dict(zip(("centers", "width", "output.weight", "output.bias"), gradients))
    found = textbook.delta_rule(
        [value_of(layer.weight) for layer in net.layers],
        [value_of(layer.bias) for layer in net.layers],
        [activation.spec() for activation in net.activations],
        X,
        T,
        [layer.links for layer in net.layers],
    )
    return {
        f"layers.{i}.{kind}": gradient
        for i, pair in enumerate(zip(found.weights, found.biases))
        for kind, gradient in zip(("weight", "bias"), pair)
    }


def _has_formulas(net: Any) -> bool:
    layers = net.activations if isinstance(net, MLP) else []
    return all(unit.name for layer in layers for unit in layer.units or [layer])


def _formulas(program: Program, X: Table, T: Table) -> tuple[list[Any], list[Any]]:
    """Return the textbook's gradients, and how far rounding may move each."""

    def at(point: Any) -> list[Any]:
        with program.at(point):
            found = by_hand(program.args[0], X, T)
        return [np.ravel(found[variable.name]) for variable in program.variables]

    gradients, jitter = at(program.point), np.random.default_rng(0).normal
    nearby = [at([x * jitter(1, 1e-13, x.shape) for x in program.point]) for _ in range(3)]
    floor = 1e-13 * max(np.abs(x).max() for x in (*gradients, T))
    return gradients, [
        1e-10 * np.abs(g).max() + np.abs(g - others).max() + floor
        for g, *others in zip(gradients, *nearby)
    ]


def _three_ways(program: Program, net: Any, X: Table, T: Table) -> Report:
    report = recorded.judge(program)
    if report.verdict in ("random", "nonfinite"):
        return report
    graph, trial = RecordedProgram(program, program.point), Trial(program, program.evaluate)
    cotangents = graph.cotangents(np.ones(1))
    automatic = [graph.gradient(cotangents, i) for i in range(len(program.point))]
    if _has_formulas(net):
        formulas, tolerances = _formulas(program, X, T)
        agreement = "Autograd, the hand-derived formulas and finite differences agree."
    else:
        formulas, tolerances = [], []
        agreement = (
            "Autograd and finite differences agree. Your own activation has no formula here."
        )
    if report:
        report = replace(report, message=agreement)
    elif formulas and report.verdict == "inconclusive":  # The formulas decide.
        report = Report("ok", "Autograd and the hand-derived formulas agree, to within rounding.")

    table = [("parameter", " autograd", " textbook", " finite differences")]
    noise = rounding(cotangents)
    for i, (variable, g) in enumerate(zip(program.variables, automatic)):
        shape, shown = variable.value.shape, np.abs(g).argmax()
        if variable.name == report.argument and report.entry:
            shown = np.ravel_multi_index(report.entry, shape)
        if formulas and not (gaps := np.abs(g - formulas[i])).max() <= tolerances[i]:
            shown = gaps.argmax()
            error = float(gaps[shown] / max(abs(g[shown]), abs(formulas[i][shown])))
            entry = tuple(map(int, np.unravel_index(shown, shape)))
            message = f"Autograd and the textbook differ for {variable.name}{subscript(entry)}."
            report = report and Report("wrong", message, None, variable.name, entry, error)
        entries = np.arange(g.size) if sum(map(len, automatic)) <= ROWS else np.array([shown])
        subject = trial.subject(i, np.ones((1, 1)), lambda _, g=g: g, g[None], noise, EPS)
        for at, measured in zip(entries, along_entries(subject, entries).slopes.value[:, 0]):
            name = variable.name + subscript(tuple(map(int, np.unravel_index(at, shape))))
            formula = number(formulas[i][at]) if formulas else ""
            table.append((name, number(g[at]), formula, number(measured)))
    return replace(report, table=table)
