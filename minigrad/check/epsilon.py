"""Telling whether a gradient differs from that of `f` only by a small ε, as in log(a + 1e-7).

The graph of `f` is computed again with its ε taken out, or with one put in. A gradient is excused
only if that gives its numbers, and at several points, since at one an ε could mimic a factor.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from itertools import product

import numpy as np

from minigrad.autodiff import Array, Node
from minigrad.check.comparison import slack
from minigrad.check.differences import RTOL
from minigrad.check.formulas import Formula
from minigrad.check.trial import RecordedProgram, role
from minigrad.interruptions import tolerating_errors
from minigrad.ops.vectors import joined

LARGEST = 1.001e-6  # A constant above 1e-6 is part of the function, and no mere guard against 0.
# The ops that need such a guard, and the position of the argument that gets it.
GUARDED = dict.fromkeys(("log", "log2", "log10", "sqrt", "norm", "power"), 0) | {"divide": 1}
# An ε is added to that argument, or under its root as in √(σ² + ε), or on the way back only.
WAYS = "added", "under the root", "on the way back"
Shifts = Mapping[tuple[object, str], float]  # An ε for each role of an op, and each way.


def _place(node: Node) -> object:
    """Return the role of an op that may hold an ε, or `None`. A loop's passes share one ε."""
    if (position := GUARDED.get(node.op and node.op.name)) is None:
        return None
    # Beside one constant number, an ε could not be told from a wrong factor.
    varies = node.inputs[position] or np.unique(node.args[position]).size > 1
    is_polynomial = node.op.name == "power" and np.all(node.args[1] >= 1)
    return role(node) if varies and not is_polynomial else None


def _rounded(x: Array) -> Array:
    """Take the ε out of a constant or a setting, such as 1e-7 or 1 − 1e-7."""
    return np.round(x) if x is not None and np.all(abs(x - np.round(x)) < LARGEST) else x


def recomputed(graph: RecordedProgram, bare: bool, shifts: Shifts) -> RecordedProgram:
    """Compute a graph again with `shifts` added, and if `bare`, without its own ε."""
    guards = {parent for node in graph.nodes if bare and _place(node) for parent in node.inputs}
    new = {node: node for node in graph.nodes}
    for node in (node for node in graph.nodes if node.op):
        args = [new[p].value if p in new else x for p, x in zip(node.inputs, node.args)]
        if node in guards and node.op.name in ("add", "subtract", "maximum", "clip"):
            args = [
                x if p in new and (p.op or x.ndim) else _rounded(x)
                for p, x in zip(node.inputs, args)
            ]
        if shift := shifts.get((_place(node), "added")):
            args[GUARDED[node.op.name]] = args[GUARDED[node.op.name]] + shift
        if (shift := shifts.get((_place(node), "under the root"))) and node.op.name == "divide":
            args[1] = args[1] * np.sqrt(1 + shift / args[1] ** 2)
        inputs = [new.get(parent, parent) for parent in node.inputs]
        new[node] = Node(node.op.forward(*args), True, node.op, inputs, args)
    result = copy.copy(graph)
    result.nodes, result.roots = list(new.values()), [new.get(x, x) for x in graph.roots]
    return result


def _gradient(formula: Formula, graph: RecordedProgram, bare: bool, shifts: Shifts) -> np.ndarray:
    """Return, end to end, the numbers that `formula` should give if it has these ε."""
    graph = recomputed(graph, bare, shifts)

    def edit(node: Node, position: int, part: Array) -> Array:
        shift = shifts.get((_place(node), "under the root"))
        if shift and (node.op.name, position) == ("divide", 1):
            part = part * np.sqrt(1 - shift / node.args[1] ** 2)  # The slope of √(σ² + ε).
        if not (shift := shifts.get((_place(node), "on the way back"))):
            return part
        # The rule of a root divides by the result. The others divide by their argument.
        is_root = node.op.name in ("sqrt", "norm", "power")
        below = node.value if is_root else node.args[GUARDED[node.op.name]]
        return part * below / (below + shift)

    sums = [graph.sweep(graph.seeds(mix), edit) for mix in formula.weights]
    return joined([graph.gradient(each, i) for each in sums for i in formula.first[0]])


def explains(formula: Formula, graph: RecordedProgram, precision: float) -> bool:
    """Tell whether an ε in a logarithm, a root or a denominator is all that is amiss."""
    program, rng = formula.program, np.random.default_rng(0)
    roles = dict.fromkeys(filter(None, map(_place, graph.nodes)))
    if not (places := list(product(roles, WAYS))):
        return False
    graphs, rows = [graph], list(formula.first)
    for _ in range(3):
        with tolerating_errors():  # The point may be outside the domain.
            point = program.shrunk(0.1, rng)
            graphs, rows = [*graphs, RecordedProgram(program, point)], rows + formula.at(point)
    claims = [(i, row[i].ravel()) for row in rows for i in formula.first[0]]
    claim = joined([g for _, g in claims])
    largest = joined([np.full(g.size, np.abs(g).max(initial=0)) for _, g in claims])
    blur = joined([np.full(g.size, formula.blur(i)) for i, g in claims])
    room = slack(claim, largest, precision, RTOL) + 1e-9 * largest + 1e-13 * largest.max() + blur

    def gaps(bare: bool, sizes: np.ndarray) -> np.ndarray:
        """Return how far the claims are from the gradient with these ε, in units of `room`."""
        shifts = dict(zip(places, sizes))
        return (joined([_gradient(formula, each, bare, shifts) for each in graphs]) - claim) / room

    none = np.zeros(len(places))
    with_own, without = gaps(False, none), gaps(True, none)
    # A backward pass may keep the ε in some terms only. The gap is then about as large as all that
    # the ε does. This is let pass only where that is far less than an error worth marking.
    effect = np.abs((with_own - without) * room / largest)
    effect = 4 * effect.max(where=largest > 1e-9 * largest.max(), initial=0) * largest
    extra = np.fmin(effect, 1e-4 * np.abs(claim) + 1e-5 * largest)
    if (abs(with_own) <= 1 + extra / room).all() and abs(with_own * room).max() < effect.max():
        return True
    # Fit an ε to each place by Gauss–Newton. It must close the gap, however small that was.
    sizes, gap, goal = none, without, min(1, np.abs(with_own).max() / 10)
    while np.abs(gap).max() >= goal:
        slopes = np.array([gaps(True, sizes + step) - gap for step in 1e-9 * np.eye(len(places))])
        if not np.isfinite(slopes).all():
            return False
        # The last rows prefer small sizes, where several places do the same.
        matrix = np.vstack([slopes.T / 1e-9, np.eye(len(places)) / LARGEST / 100])
        sizes = sizes - np.linalg.lstsq(matrix, np.append(gap, none))[0]
        before, gap = gap, gaps(True, sizes := sizes.clip(-LARGEST, LARGEST))
        if not np.linalg.norm(gap) < 0.7 * np.linalg.norm(before):
            return False
    return bool(np.isfinite(gap).all())
