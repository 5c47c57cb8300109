"""Judging a gradient that minigrad did not find: one worked out by hand, or by another library."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product, zip_longest
from typing import Any

import numpy as np

from minigrad.autodiff import Seed, is_complex
from minigrad.check import epsilon, recorded, rules
from minigrad.check.comparison import Comparison, compare, doubt
from minigrad.check.differences import EPS, Status
from minigrad.check.formulas import Formula
from minigrad.check.matching import is_data
from minigrad.check.program import Program
from minigrad.check.report import Report, subscript
from minigrad.check.trial import RANDOM, WORK, RecordedProgram, Trial, rounding, summarize
from minigrad.extras import extension
from minigrad.interruptions import raise_if_interruption, tolerating_errors

_SINGLE = float(np.finfo(np.float32).eps)
_EPSILON = (
    "The gradient agrees with finite differences but for an ε (epsilon) of at most 1e-6 in a "
    "logarithm, a root or a denominator. Set rtol= to count that as an error."
)
_CONSTANT_SUM = (
    "is that of the sum of the outputs, which is constant, so any stub would pass. Check the "
    "backward pass with vjp=, or return the Jacobian"
)


def judge(program: Program, make_formula: Callable[[Trial], Formula]) -> Report:
    """Compare a claimed gradient with finite differences, in the arrays that `f` really reads."""
    trial = Trial(program, program.evaluate)
    if trial.is_random(2):
        return RANDOM
    if not np.isfinite(trial.result).all():
        return Report("nonfinite", "The result is NaN or infinite. Check at another point.")
    if not (elsewhere := trial.read_elsewhere()):
        return _judge(trial, make_formula)
    # Where `f` uses its argument as well, the other array may be meant as a constant.
    report = _judge(trial, make_formula) if all(map(trial.depends_on, elsewhere)) else None
    if not report:
        program.in_place = True
        in_place = _judge(Trial(program, program.evaluate), make_formula)
        report = in_place if in_place or report is None else report
    return report


def _judge(trial: Trial, make_formula: Callable[[Trial], Formula]) -> Report:
    program, rng, formula = trial.program, np.random.default_rng(0), make_formula(trial)
    for claims in formula.first:
        if unusable := _unusable(program, claims):
            return unusable[0]

    weights, graph = formula.weights, _graph(program, trial)
    noise = np.array([rounding(graph.cotangents(mix)) if graph else 0 for mix in weights])
    budget = graph.affordable() if graph else WORK // (50 + sum(map(np.size, program.point)) // 500)
    precision = max(formula.precision, graph.precision() if graph else EPS)
    if trial.measure_noise() > _SINGLE / 1000 or _is_rounded_to_float32(formula):
        precision = max(precision, _SINGLE)
    compared, doubts = {}, {}
    for i, limit in recorded.limits(program, budget, formula.first[0]):
        claim = np.array([row[i].ravel() for row in formula.first])
        subject = trial.subject(i, weights, partial(formula.jacobian, i), claim, noise, precision)
        subject = subject._replace(blur=formula.blur(i))
        compared[i] = found = compare(subject, limit, rng)
        doubts[program.variables[i].name] = doubt(subject, found)
        if found.status < Status.KINK and _only_the_sum_is_constant(formula, i):
            doubts[program.variables[i].name] = _CONSTANT_SUM
    unresolved = [i for i, found in compared.items() if found.is_unresolved_or_zero]
    if graph and unresolved and precision == EPS:
        compared |= _against_autograd(formula, unresolved, graph.cotangents(weights[0]), rng)
    pairs = [(program.variables[i], found) for i, found in compared.items()]
    report = summarize(pairs, formula.source, doubts)
    if not all(c.clean for c in compared.values()) and trial.is_random(min(budget + 2, 30)):
        return RANDOM
    if report.verdict == "wrong":
        sums = graph.cotangents(weights[0]) if graph else {}
        if graph and not all(c.confirms(graph.gradient(sums, i)) for i, c in compared.items()):
            graph = None  # Part of the function was not recorded.
        if program.rtol or not (graph and epsilon.explains(formula, graph, precision)):
            return _explained(report, formula, compared, graph)
        table = [[*row[:-1], row[-1].replace("wrong", "ok")] for row in report.table]
        report = Report("ok", _EPSILON, max_error=report.max_error, table=table)
    return _with_omissions(report, formula)


def _explained(
    report: Report, formula: Formula, compared: dict[int, Comparison], graph: RecordedProgram | None
) -> Report:
    """Add to the report on a wrong gradient what went wrong."""
    program, trial = formula.program, formula.trial
    wrong = [i for i, found in compared.items() if found.status == Status.WRONG]
    if set(wrong).isdisjoint(formula.used):
        message = (
            f"f does not use {report.argument}, though a gradient is given for it. If f reads that "
            "array from elsewhere, pass the very array: a writable ndarray of floats, not a copy."
        )
        return replace(report, verdict="inconclusive", message=message)
    if (slips := extension("minigrad.check.slips")) is None:
        return report
    row = compared[wrong[0]].worst()[1]
    compared = {i: found.of_output(row) for i, found in compared.items()}
    diagnose = partial(slips.diagnose, program, formula.first[row], compared, formula.weights[row])
    values = [*(variable.given for variable in program.variables), *trial.values]
    if any(map(is_complex, values)) or (graph and graph.has_complex_values()):
        notes = slips.conjugates.diagnose(formula, row, {i: compared[i] for i in wrong}, graph)
        notes = notes or diagnose(None)
        if any(map(is_complex, values)):
            sign = "−" if program.framework and program.framework.conjugates else "+"
            notes.append(f"The gradient by x + i y is taken to be ∂f/∂x {sign} i ∂f/∂y.")
    else:
        # A slip may come on top of an ε that is left out.
        notes = diagnose(graph) or diagnose(graph and epsilon.recomputed(graph, True, {}))
    if not (graph or program.framework):
        notes.append("More slips can be tried if f runs on tensors: no .item(), and no math.exp.")
    if not graph and report.max_error < 1e-2:
        notes.append("If f has an ε or a solver that makes it this inexact, set rtol=.")
    return replace(report, message=" ".join([report.message, *notes]))


def _with_omissions(report: Report, formula: Formula) -> Report:
    """Name the variables that have no gradient. Only data and settings may go without."""
    program, given = formula.program, formula.first[0]
    absent = {i: program.variables[i] for i in program.varied if i not in given}
    needed = {i for i in formula.used if i in absent and not is_data(program, absent[i])}
    # Data needs no gradient, but a check of nothing is no pass.
    missing = [v.name for i, v in absent.items() if i in needed | program.required]
    missing = missing or [v.name for v in absent.values() if not given]
    names = missing or [v.name for v in absent.values() if not v.inside]
    note = f"No gradient was given for {', '.join(names)}."
    if report and missing:
        others = " The others agree." if given else ""
        message = f"{note}{others} If not all are asked for, list those that are in wrt=."
        return replace(report, verdict="inconclusive", message=message, argument=names[0])
    if report and given.keys().isdisjoint(formula.used) and not program.order:
        message = "The result of f does not depend on what is checked, so any stub would pass."
        return replace(report, verdict="inconclusive", message=message)
    return replace(report, message=f"{report.message} {note}") if names else report


def _is_rounded_to_float32(formula: Formula) -> bool:
    """Tell whether a gradient of float64 has only the digits of a float32, but needs those."""
    claims = np.concatenate([np.zeros(0), *map(np.ravel, formula.first[0].values())])
    mantissas = np.frexp(claims)[0]
    return not (mantissas * 2**24 % 1).any() and bool((mantissas * 2**16 % 1).any())


def _only_the_sum_is_constant(formula: Formula, i: int) -> bool:
    trial = formula.trial
    if trial.result.size == 1 or (formula.weights != 1).any():
        return False
    changes = [trial.results_at(trial.nudged([i], size)) - trial.result for size in (0.1, -0.03)]
    noise = 10 * np.linalg.norm(trial.noise)
    return all(abs(c.sum()) < 1e-9 * abs(c).sum() + noise < abs(c).sum() / 100 for c in changes)


def _unusable(program: Program, claims: dict[int, Any]) -> list[Report]:
    """Report on the gradients that have the wrong shape or are not finite."""
    reports = []
    for i, claim in claims.items():
        name, x = program.variables[i].name, program.variables[i].given
        if is_complex(x):
            claim = claim[..., 0] + 1j * claim[..., 1]
        if is_complex(claim) and not is_complex(x):
            message = f"The gradient for {name} is complex, but {name} is real. Take its .real."
            reports.append(Report("wrong", message, argument=name, max_error=np.inf))
        elif problem := _of_shape(claim.shape, x.shape):
            message = f"The gradient for {name} cannot be right: {problem}."
            reports.append(Report("wrong", message, argument=name, max_error=np.inf))
        elif not np.isfinite(claim).all():
            entry = tuple(map(int, np.argwhere(~np.isfinite(claim.reshape(x.shape)))[0]))
            message = f"The hand-written gradient for {name}{subscript(entry)} is NaN or infinite."
            reports.append(Report("nonfinite", message, argument=name, entry=entry))
    return reports


def _graph(program: Program, trial: Trial) -> RecordedProgram | None:
    """Record the function, if it takes tensors. It need not: the graph only sharpens the check."""
    # Slips are easier to name if the graph also shows what is held fixed.
    ways = product((True, False), (program.in_place, True))
    for records_fixed, lifts in () if program.framework else ways:
        program.records_fixed, program.lifts = records_fixed, lifts
        with tolerating_errors():
            graph = RecordedProgram(program, program.point)
            graph.cotangents(np.ones(trial.result.size))
            if graph.nodes and np.allclose(graph.result, trial.result, 1e-5, 0):
                return graph
        program.surroundings.restore()
    return None


def _against_autograd(
    formula: Formula, chosen: list[int], cotangents: Any, rng: Seed
) -> dict[int, Comparison]:
    """Find entries, too small to measure, that are a constant multiple of autograd's.

    Rounding errors would not keep one ratio as the point moves.
    """
    program = formula.program
    pairs: dict[int, list[Any]] = {i: [] for i in chosen}
    for spread in (0, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3):
        point = program.shrunk(spread, rng)
        try:
            graph, claims = RecordedProgram(program, point), formula.at(point)[0]
        except Exception as error:  # The point has left the domain.
            raise_if_interruption(error)
            return {}
        found = graph.cotangents(formula.weights[0])
        for i in chosen:
            pairs[i].append([claims[i].ravel(), graph.gradient(found, i)])
    compared, rtol = {}, max(program.rtol or 0, 1e-5)
    for i, values in pairs.items():
        claim, truth = np.swapaxes(values, 0, 1)
        ratio = claim / truth
        steady = np.ptp(ratio, axis=0) <= 1e-9 * np.abs(ratio[0])
        clean = np.ptp(truth, axis=0) < 0.2 * np.abs(truth[0])
        apart = np.abs(claim[0] - truth[0]) > rtol * np.abs(truth[0]) + formula.blur(i)
        entries = np.flatnonzero(steady & clean & apart)
        if entries.size:
            compared[i] = Comparison.refuted(entries, claim[0, entries], truth[0, entries])
    return {} if compared and any(rules.faults(cotangents, False, rng, program.rtol)) else compared


def _of_shape(found: tuple[int, ...], expected: tuple[int, ...]) -> str:
    """Explain a gradient of the wrong shape. Return "" if a step with it would do no harm."""
    problem = f"it has shape {found}, not {expected}"
    if [n for n in found if n != 1] == [n for n in expected if n != 1]:
        if all(a == b for a, b in zip_longest(found[::-1], expected[::-1], fillvalue=1)):
            return ""
        return (
            f"{problem}, so a step with it would broadcast the parameter to another shape, or "
            "fail. Reshape it, or sum with keepdims=True"
        )
    if found == expected[::-1]:
        return f"{problem}, so it is transposed"
    return f"{problem}, so a sum is missing" if np.prod(found) > np.prod(expected) else problem
