"""Judging the gradient that autograd finds, and naming the op at fault."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff import Node, Seed, conj, is_complex, toposort
from minigrad.check import rules
from minigrad.check.comparison import compare, doubt
from minigrad.check.differences import Status
from minigrad.check.program import Program
from minigrad.check.report import Report, subscript
from minigrad.check.trial import (
    RANDOM,
    RecordedProgram,
    Trial,
    contrast,
    entry_of,
    is_solver,
    rounding,
    summarize,
)
from minigrad.extras import extension
from minigrad.ops.vectors import to_pairs

SEED = -0.5  # Not 1, so that a rule which forgets g is found out. Dividing by it is exact.


def judge(program: Program, thorough: bool = True) -> Report:
    """Compare autograd with finite differences; unless `thorough`, along one direction only."""
    rng = np.random.default_rng(0)
    graph = RecordedProgram(program, program.point)
    trial = Trial(program, lambda point: [root.value for root in program.record(point)[0]])
    if thorough and trial.is_random(2):
        return RANDOM
    mixed = rng.uniform(0.5, 1, trial.result.size) * rng.choice([-1, 1], trial.result.size)
    try:
        cotangents = graph.cotangents(mixed)
    except ValueError:
        if not (failure := rules.failure(graph.nodes)):
            raise
        culprit, error = failure
        return Report("wrong", f"The rule of {culprit} fails. {error}", culprit, max_error=np.inf)
    if broken := nonfinite(program, graph, cotangents):
        return broken[0]

    budget = graph.affordable() * thorough
    weights = _weights(trial.result, mixed, budget)
    claims, noise = _jacobians(graph, weights)

    def gradient(i: int, point: Any) -> Any:
        return _jacobians(RecordedProgram(program, point), weights)[0][i]

    compared, doubts, precision = [], {}, graph.precision()
    for i, limit in limits(program, budget, program.varied):
        subject = trial.subject(i, weights, partial(gradient, i), claims[i], noise, precision)
        compared.append((program.variables[i], found := compare(subject, limit, rng)))
        doubts[program.variables[i].name] = doubt(subject, found) if thorough else ""
    report = summarize(compared, "autograd", doubts)
    if not all(c.clean for _, c in compared) and trial.is_random(min(budget + 2, 30)):
        return RANDOM
    unused = [i for i, leaf in enumerate(graph.leaves) if leaf not in cotangents]
    if report and unused and (ignored := set(trial.read_elsewhere()).intersection(unused)):
        name = program.variables[min(ignored)].name
        message = f"f ignores {name}, and reads that array from elsewhere. Use the argument."
        return replace(report, verdict="inconclusive", message=message, argument=name)
    return _blame(report, program, graph, cotangents, rng) if thorough or not report else report


def limits(program: Program, budget: int, among: Iterable[int]) -> list[tuple[int, int]]:
    """Share a budget of entries among those variables that have any, the smallest first."""
    shares = {}
    sizes = {i: size for i in among if (size := program.point[i].size)}
    for i in sorted(sizes, key=sizes.__getitem__):
        shares[i] = max(budget, 1) if budget else 0
        budget = max(budget - sizes[i], 1) if sizes[i] <= budget else budget
    return sorted(shares.items())


def _weights(result: Any, mixed: Any, budget: int) -> Any:
    """Look at each output if they are few. Else mix them: as they are, and brought to one size."""
    if not budget or not result.size:
        return mixed[None]
    if result.size <= min(64, budget // 8 + 1):
        return np.eye(result.size)
    sizes = np.abs(result)
    floor = sizes[sizes > 0].min(initial=1).clip(1e-12 * sizes.max() + 1e-100)
    return np.array([mixed, mixed[::-1] * np.where(sizes > 0, floor / sizes.clip(floor), 0)])


def _jacobians(graph: RecordedProgram, weights: Any) -> tuple[list[Any], Any]:
    """Return, for each variable, the Jacobian of `weights @ result`; and the rounding errors."""
    rows, noise = [], []
    for row in weights:
        cotangents = graph.cotangents(SEED * row)
        rows.append([graph.gradient(cotangents, i) / SEED for i in range(len(graph.leaves))])
        noise.append(rounding(cotangents) / abs(SEED))
    return [np.array(jacobian) for jacobian in zip(*rows)], np.array(noise)


def nonfinite(
    program: Program, graph: RecordedProgram, cotangents: dict[Node, Any]
) -> list[Report]:
    """Report on a result or gradient that is NaN or infinite, if there is one."""
    names = {leaf: variable.name for leaf, variable in zip(graph.leaves, program.variables)}
    advice = "Check at a point well inside the function's domain."
    if not np.isfinite(graph.result).all():
        spoiled = (n for n, g in cotangents.items() if (~np.isfinite(n.value) & (g != 0)).any())
        source = next(spoiled, None)
        culprit = source.op.name if source and source.op else None
        origin = f", from {culprit or names.get(source, 'an input')} on" if source else ""
        message = f"The result is NaN or infinite{origin}. {advice}"
        return [Report("nonfinite", message, culprit, names.get(source))]  # type: ignore[arg-type]
    for leaf, name in names.items():
        if leaf in cotangents and not np.isfinite(cotangents[leaf]).all():
            entry = tuple(map(int, np.argwhere(~np.isfinite(cotangents[leaf]))[0]))
            culprit = _first_to_spoil(cotangents)
            message = (
                f"The gradient for {name}{subscript(entry)} is {conj(cotangents[leaf][entry])}, "
                f"from the rule of {culprit} on. {advice}"
            )
            return [Report("nonfinite", message, culprit, name, entry)]
    return []


def _first_to_spoil(cotangents: dict[Any, Any]) -> str | None:
    spoiled = {node for node, g in cotangents.items() if not np.isfinite(g).all()}
    for node, g in reversed(cotangents.items()):
        for position, parent in enumerate(node.inputs):
            if parent in spoiled:
                part = rules.passed_back(node, position, g, node.value, node.args)
                if not np.isfinite(part).all():
                    return node.op.name
    return None


def _blame(
    report: Report, program: Program, graph: RecordedProgram, cotangents: Any, rng: Seed
) -> Report:
    """Add to a report what checking the rules one by one shows."""
    kink, agrees = None, report.verdict in ("ok", "inconclusive")
    for fault in rules.faults(cotangents, not agrees, rng, program.rtol):
        if fault.found.status == Status.WRONG:
            return _wrong_rule(report, fault, program, graph)
        kink = kink or fault.node.op.name
    if agrees:
        return report
    if kink:
        message = f"{kink} stands at a kink or a jump, where it has no derivative. {report.message}"
        return replace(report, verdict="kink", culprit=kink, message=message)
    if report.verdict == "kink":
        return report
    message = (
        f"{report.message} The rule of every op is right, so part of the function is not recorded. "
        "Look in it for .data, .item(), .detach() or mg.no_grad()."
    )
    for name in {node.op.name for node in graph.nodes if is_solver(node)}:
        message += f" Check the function that is given to {name} by itself, too."
    return replace(report, message=message)


def _wrong_rule(
    report: Report, fault: rules.Fault, program: Program, graph: RecordedProgram
) -> Report:
    node, position, found, slip = fault
    paired = is_complex(x := node.args[position])
    entry = entry_of(found, np.shape(to_pairs(x)))
    slips = extension("minigrad.check.slips")
    slip = f": {slip}" if (slip := slip or (slips and slips.of_values(found))) else ""
    message = (
        f"The rule of {node.op.name} for its argument {position} is wrong{slip}. "
        f"{f'At entry {subscript(entry, paired)} it' if entry else 'It'} gives {contrast(found)}."
    )
    if report.verdict == "wrong":
        return replace(report, culprit=node.op.name, message=f"{message} {report.message}")
    parent, entry = node.inputs[position], entry[:-1] if entry and paired else entry
    reached = set(toposort([parent]))
    names = [v.name for v, leaf in zip(program.variables, graph.leaves) if leaf in reached]
    message += f" The result hides the error at this point, but it reaches {', '.join(names)}."
    return Report(
        "wrong",
        message,
        node.op.name,
        names[0],
        entry if parent.op is None else None,
        found.max_error,
        report.table,
    )
