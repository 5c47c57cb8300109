"""One function at one point: its result, its graph, and how it moves when a variable does."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Node, conj, is_complex, toposort
from minigrad.autodiff.backward import sweep
from minigrad.check.comparison import Comparison, Subject, guarded, lengths
from minigrad.check.differences import RTOL, Status
from minigrad.check.program import Program, Variable
from minigrad.check.report import Report, number, subscript
from minigrad.engine import graph as engine
from minigrad.engine.graph import GradAccumulator, Parts, pull_back
from minigrad.ops.vectors import Layout, joined, real_size, to_pairs

Sums = dict[Node, Array]  # A gradient for each node.
Edit = Callable[[Node, int, Array], Array]
WORK = 100_000  # Entries × ops that may be spent on moving one entry at a time.
VERDICTS = "ok", "ok", "kink", "wrong"  # For each Status.


def conjugated(flat: np.ndarray, values: Sequence[Array]) -> np.ndarray:
    """Flip the signs that stand where `joined(values)` has imaginary parts."""
    return joined(map(conj, Layout(values).split(flat)))


class RecordedProgram:
    """A recording of a program at one point."""

    def __init__(self, program: Program, point: Sequence[Any]) -> None:
        self.roots, self.leaves = program.record(point)
        self._precision = program.precision
        self.nodes = toposort(self.roots)
        self.result = joined([root.value for root in self.roots])

    def seeds(self, weights: np.ndarray) -> dict[Node, Array]:
        """Return what the sweep for `weights @ result` starts from."""
        seeds = GradAccumulator()
        for root, g in zip(self.roots, Layout([x.value for x in self.roots]).split(weights)):
            if root.requires_grad:
                seeds.add(root, conj(g))
        return seeds

    def cotangents(self, weights: Any) -> dict[Node, Any]:
        """Return the conjugate gradient of `weights @ result` for each node, oldest first."""
        sums = sweep(self.nodes, self.seeds(weights))
        return {node: sums[node] for node in self.nodes}

    def sweep(self, seeds: Sums, edit: Edit | None = None, values: Sums | None = None) -> Sums:
        """Sweep back from any nodes, with a change.

        Args:
            seeds: The gradients to start from.
            edit: `edit(node, position, part)` replaces what a node passes to an argument.
            values: What the rules are given in place of the values of these nodes.
        """

        def rule(node: Node, g: Array, out: Array, args: Array, wanted: set[Node]) -> Parts:
            args = list(map((values or {}).get, node.inputs, args))
            parts = pull_back(node, g, out, args, wanted)
            return [(i, edit(node, i, part)) for i, part in parts] if edit else parts

        return engine.sweep(toposort(seeds), seeds, rule)

    def gradient(self, cotangents: dict[Node, Any], i: int) -> Any:
        """Pick out the flat gradient of variable `i`."""
        leaf = self.leaves[i]
        if leaf not in cotangents:
            return np.zeros(real_size(leaf.value))
        return np.ravel(to_pairs(conj(cotangents[leaf])))

    def has_complex_values(self) -> bool:
        """Tell whether any value in the graph is complex."""
        return any(is_complex(node.value) for node in self.nodes)

    def _arrays(self) -> list[Any]:
        args = (x for node in self.nodes for x in (node.value, *node.args))
        return [x for x in args if isinstance(x, (np.ndarray, np.inexact))]

    def affordable(self) -> int:
        """Return how many entries there is time to move one by one."""
        return WORK // (15 + len(self.nodes) + sum(x.size for x in self._arrays()) // 2000)

    def precision(self) -> float:
        """Return the epsilon of the coarsest type in the graph."""
        types = {x.dtype for x in self._arrays() if x.dtype.kind in "fc"}
        return max([self._precision, *(np.finfo(each).eps for each in types)])

    def lengths(self) -> set[int]:
        """Return the first lengths and the sizes of the values, among which is the batch size."""
        return {
            n for node in self.nodes if node.op for n in (node.value.size, *node.value.shape[:1])
        }


def is_solver(node: Node) -> bool:
    """Tell whether a node comes from a solver, such as `solve_ivp`."""
    return hasattr(node.op, "precise")


def role(node: Node | None, depth: int = 2) -> object:
    """Describe a node by its op and the ops before it, which recur in each pass of a loop."""
    if not (node and node.op):
        return None
    return node.op.name, *(role(parent, depth - 1) for parent in node.inputs if depth)


def rounding(cotangents: dict[Node, Any]) -> float:
    """Estimate the rounding error of a result: that of each value, times the value's gradient."""
    errors = [np.ravel(g * node.value) * np.finfo(g.dtype).eps for node, g in cotangents.items()]
    errors = np.abs(joined([*errors, 0]))
    top = errors.max(where=np.isfinite(errors), initial=1e-300)
    return top * np.linalg.norm(errors[np.isfinite(errors)] / top)


class Trial:
    """A program, seen through `weights @ result`: a few outputs that stand for all of them.

    Args:
        program: What is checked.
        run: Returns its results, as arrays, for a point.
    """

    def __init__(self, program: Program, run: Callable[[Any], list[Any]]) -> None:
        self.program, self.run = program, run
        self.values = run(program.point)
        self.result = joined(self.values)
        self.noise = np.zeros_like(self.result)

    def results_at(self, point: Sequence[Any]) -> Any:
        """Return the results end to end, or NaN where the point is outside the domain."""
        return guarded(lambda: joined(self.run(point)), self.result.shape)()

    def nudged(self, chosen: Container[int], size: float) -> list[Any]:
        """Return a point at which the chosen variables have moved by about that share."""
        rng, point = np.random.default_rng(1), self.program.point
        steps = (lengths(x.ravel())[1].reshape(x.shape) * rng.normal(size=x.shape) for x in point)
        moves = enumerate(zip(point, steps))
        return [np.asarray(x + size * step) if i in chosen else x for i, (x, step) in moves]

    def depends_on(self, i: int, sizes: Sequence[float] = (1e-2,)) -> bool:
        """Tell whether moving a variable by any of these shares changes the result."""
        results = (self.results_at(self.nudged([i], size)) for size in sizes)
        return not all(np.array_equal(result, self.result) for result in results)

    def read_elsewhere(self) -> list[int]:
        """List the variables whose own arrays the function reads, as well as its arguments."""
        program = self.program

        def matters(chosen: Container[int]) -> bool:
            try:
                program.write(self.nudged(chosen, 1e-2))
                return not np.array_equal(self.results_at(program.point), self.result)
            finally:
                program.write([x.copy() for x in program.point])

        everything = program.varied
        return [i for i in everything if matters([i])] if matters(everything) else []

    def measure_noise(self) -> float:
        """Find the rounding error of each result from its values. Return it as a share of them.

        The type of a result does not show it: it may have been a float32, or rounded for print.
        Sixth differences of a smooth function fall steeply with the step. Those of noise stay.
        """
        everything, levels = self.program.varied, []
        for step in 1e-6 * 30.0 ** np.arange(4):
            values = [self.results_at(self.nudged(everything, step * k / 4)) for k in range(1, 10)]
            levels.append(np.median(np.abs(np.diff(values, 6, axis=0)), axis=0) / 10)
        size = np.fmax(np.abs(self.result), np.ptp(values, axis=0))
        for fine, coarse in pairwise(levels):
            level = np.fmax(fine, coarse)
            is_noise = (level < 10 * np.fmin(fine, coarse)) & (level < 1e-2 * size)
            self.noise = np.fmax(self.noise, np.where(is_noise, level, 0))
        return float(self.noise.max(initial=0) / (size.max(initial=0) or 1))

    def is_random(self, tries: int) -> bool:
        """Tell whether calling the function again gives another result."""
        results = (joined(self.run(self.program.point)) for _ in range(tries))
        return not all(
            again.shape == self.result.shape
            and np.allclose(again, self.result, rtol=1e-13, atol=0, equal_nan=True)
            for again in results
        )

    def subject(
        self, i: int, weights: Any, gradient: Any, claim: Any, noise: Any, precision: float
    ) -> Subject:
        """Return the program as a function of variable `i`. `gradient` takes a whole point."""
        program = self.program
        x = np.ravel(program.point[i])
        size = np.abs(weights) @ np.abs(self.result)
        epsilon = max(np.finfo(np.result_type(y, 1.0)).eps for y in self.values)
        return Subject(
            x,
            lambda y: weights @ (self.results_at(program.moved(i, y)) - self.result),
            guarded(lambda y: gradient(program.moved(i, y)), claim.shape),
            claim,
            size,
            np.fmax(noise, np.linalg.norm(weights * self.noise, axis=1)) + epsilon * size,
            precision,
            rtol=program.rtol or RTOL,
        )


RANDOM = Report(
    "random",
    "The function gives another result at each call, so it has no gradient to check. For dropout, "
    "call model.eval() first. Otherwise draw the random numbers outside it, or seed them inside.",
)


def entry_of(found: Comparison, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the index of the entry that fared worst, if single entries were compared."""
    if found.entries is None:
        return None
    return tuple(map(int, np.unravel_index(found.entries[found.worst()[0]], shape)))


def contrast(found: Comparison) -> str:
    """Say what was claimed and what was measured, where they differ most."""
    claim, value = (number(a[found.worst()]).strip() for a in (found.claim, found.slopes.value))
    return f"{claim}, but finite differences give {value}"


def summarize(
    compared: list[tuple[Variable, Comparison]], source: str, doubts: Mapping[str, str]
) -> Report:
    """Report on a gradient that came from `source`, given the `doubts` by the variables' names."""
    table = [("input", "checked", "shown", f" {source}", " finite differences", "error", "")]
    for variable, found in compared:
        at, entry = found.worst(), entry_of(found, variable.value.shape)
        count, size = len(found.claim), variable.value.size
        checked = f"{count} of {size}" if entry is not None else f"{size} together"
        shown = "a direction" if entry is None else subscript(entry, is_complex(variable.given))
        numbers = number(found.claim[at]), number(found.slopes.value[at])
        error = "unknown" if np.isnan(found.max_error) else f"{found.max_error:.1e}"
        verdict = "inconclusive" if doubts.get(variable.name) else VERDICTS[found.status]
        table.append((variable.name, checked, shown, *numbers, error, verdict))
    max_error = float(np.fmax.reduce([0, *(found.max_error for _, found in compared)]))
    failed = [pair for pair in compared if pair[1].status >= Status.KINK]
    if not failed and (name := next(filter(doubts.get, doubts), None)):
        message = f"The {source} gradient for {name} {doubts[name]}."
        return Report("inconclusive", message, None, name, None, max_error, table)
    if not failed:
        message = f"The {source} gradient agrees with finite differences."
        if any(found.unmeasured for _, found in compared):
            message += " Some entries are too small beside the result's rounding error to measure."
        return Report("ok", message, max_error=max_error, table=table)
    variable, found = max(failed, key=lambda pair: (pair[1].status, pair[1].max_error))
    entry = entry_of(found, variable.value.shape)
    paired = is_complex(variable.given)
    where = variable.name + subscript(entry, paired) + " along a random direction" * (entry is None)
    entry = entry[:-1] if entry and paired else entry
    if found.status == Status.KINK:
        message = (
            f"The function has a kink or a jump in {where}, so it has no gradient here. "
            "Check at a point nearby."
        )
    else:
        message = f"The {source} gradient for {where} is {contrast(found)}."
    return Report(VERDICTS[found.status], message, None, variable.name, entry, max_error, table)
