"""The slips that only complex numbers allow: a conjugate too few or too many."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minigrad.autodiff import Node, conj, is_complex
from minigrad.check.comparison import Comparison
from minigrad.check.formulas import Formula
from minigrad.check.trial import RecordedProgram, Sums, conjugated
from minigrad.engine.graph import pull_back

_MOST_TRIED = 60  # Ops, each with a sweep of its own.
_FORGOTTEN = "a conjugate is missing or one too many"


def diagnose(
    formula: Formula, row: int, wrong: dict[int, Comparison], graph: RecordedProgram | None
) -> list[str]:
    """Return a sentence for each variable whose `wrong` gradient a conjugate explains."""
    found: dict[int, str] = {}
    for text, i in _explanations(formula, row, wrong, graph):
        found.setdefault(i, text)
    names = [variable.name for variable in formula.program.variables]
    return [
        f"For {', '.join(names[i] for i in found if found[i] == text)}: {text}."
        for text in dict.fromkeys(found.values())
    ]


def _explanations(
    formula: Formula, row: int, wrong: dict[int, Comparison], graph: RecordedProgram | None
) -> Iterator[tuple[str, int]]:
    program, mix, claims = formula.program, formula.weights[row], formula.first[row]
    mirrored = formula.along(program.point, conjugated(mix, formula.trial.values))
    for i, found in wrong.items():
        if found.entries is None:
            continue
        for text, claim in (
            ("it is the conjugate of the right one", claims[i]),
            ("it is half the conjugate of the right one, as ∂f/∂z is", 2 * claims[i]),
            (f"{_FORGOTTEN}, on the slope that multiplies g", mirrored[i]),
        ):
            if found.confirms(conjugated(claim.ravel(), [program.variables[i].given])):
                yield text, i
    if graph is None:
        return
    nodes = [n for n in graph.nodes if n.op and any(map(is_complex, (n.value, *n.args)))]
    for node in nodes[-_MOST_TRIED:]:
        cotangents = _with_conjugate_slope(graph, mix, node)
        for i in wrong:
            made, claim = graph.gradient(cotangents, i), claims[i].ravel()
            if np.allclose(made, claim, 1e-5, 1e-7 * np.abs(claim).max()):
                yield f"{_FORGOTTEN}, on the way back through {node.op.name}", i  # type: ignore[union-attr]


def _with_conjugate_slope(graph: RecordedProgram, mix: np.ndarray, at: Node) -> Sums:
    g, out, args = graph.cotangents(mix)[at], conj(at.value), list(map(conj, at.args))
    parts = dict(pull_back(at, g, out, args, set(graph.nodes)))
    return graph.sweep(graph.seeds(mix), lambda node, i, part: parts[i] if node is at else part)
