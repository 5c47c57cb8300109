"""Checking each derivative rule of a graph on its own, at the values that it met there.

This names the op at fault, and finds errors that are too small to show in the final result.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import Array, Node, Seed, conj, is_complex
from minigrad.autodiff.forward import tangents_of
from minigrad.autodiff.op import overwrite
from minigrad.check import comparison
from minigrad.check.comparison import Comparison, Subject, guarded
from minigrad.check.differences import EPS, RTOL, UNDERFLOW, Lines, Status, measure
from minigrad.check.program import in_double, widened
from minigrad.check.trial import is_solver
from minigrad.engine.graph import GradAccumulator, SparseGrad, pull_back
from minigrad.ops.registry import OPS
from minigrad.ops.vectors import from_pairs, to_pairs

USES = 3  # Of each built-in op, checked even when the final gradient looks right.
# Whether to conjugate a wrong rule's g and its result, and what it means if that makes it right.
_CONJUGATES = {
    (True, True): "a conjugate is missing or one too many. A rule multiplies g by the plain "
    "derivative, unlike PyTorch's: by 2z for z², and by 2 conj(z) for |z|²",
    (False, True): "the conjugate of its result is right",
    (True, False): "it is right for the conjugate of g",
}


class Fault(NamedTuple):
    """A rule that failed: that of `node` for its argument `position`, maybe by a known `slip`."""

    node: Any
    position: int
    found: Comparison
    slip: str


def faults(
    cotangents: dict[Node, Any], suspicious: bool, rng: Seed, rtol: float | None
) -> Iterator[Fault]:
    """Yield the rules that are wrong or stand at a kink, from the result backward.

    Args:
        cotangents: The gradient of each node, oldest first.
        suspicious: Whether the final gradient is known to be off.
        rng: Draws the directions.
        rtol: The relative error that is let pass, if the user has set one.
    """
    uses: Counter[Any] = Counter()
    first: list[tuple[Node, int]] = []
    rest: list[tuple[Node, int]] = []
    for node, g in reversed(cotangents.items()):
        # A solver's rule is that of the exact solution, which its own result only comes near.
        for position, parent in enumerate(() if is_solver(node) else node.inputs):
            if parent in cotangents and parent.value.size and node.op is not overwrite and g.any():
                uses[node.op, position] += _is_built_in(node)
                (first if uses[node.op, position] <= USES else rest).append((node, position))
    for node, position in first + rest * suspicious:
        for g in _probes(node, cotangents[node], rng):
            rule = _Rule(node, position, g, rtol or RTOL)
            found = rule.check(1 if _is_built_in(node) else 32, rng)
            if found.status == Status.KINK or (
                found.status == Status.WRONG and rule.matters(found, cotangents, rng)
            ):
                yield Fault(node, position, found, rule.slip(rng))
                break


def failure(nodes: Sequence[Any]) -> tuple[str, ValueError] | None:
    """Find a user's rule that gives no gradient at all, as when its shapes do not fit."""
    wanted = set(nodes)
    for node in reversed(nodes):
        if node.op and not _is_built_in(node):
            try:
                pull_back(node, np.ones_like(node.value), node.value, node.args, wanted)
            except ValueError as error:
                return node.op.name, error
    return None


def _probes(node: Node, g: Array, rng: Seed) -> list[Any]:
    """List the gradients to try a rule on.

    An even g can hide a fault, as the sum of a softmax does. So can a g of one sign.
    """
    if _is_built_in(node):
        return [g]
    uneven = g * rng.uniform(0.5, 1.5, g.shape)
    if is_complex(g):  # And a real g hides a conjugate.
        uneven = uneven * np.exp(1j * rng.uniform(0.5, 1, g.shape))
    return [uneven, -uneven]


def _is_built_in(node: Any) -> bool:
    return OPS.get(node.op.name) is node.op


def passed_back(node: Node, position: int, g: Array, out: Array, args: Sequence[Any]) -> Any:
    """Return what `node` passes to one argument, in the shape that argument has in `args`."""
    parts = dict(pull_back(node, g, out, args, {node.inputs[position]}))
    part, sums = parts[position], GradAccumulator()
    target = Node(
        np.empty(np.shape(args[position]), complex if is_complex(args[position]) else float)
    )
    sums.add(target, part if type(part) is SparseGrad else in_double(part))
    return sums.total(target)


class _Rule:
    """One node as a function of one of its arguments, in float64.

    Complex numbers are pairs of real ones in `x`, `out` and the gradient.
    """

    def __init__(self, node: Any, position: int, g: Array, rtol: float) -> None:
        self.node, self.position, self.g, self.rtol = node, position, widened(g), rtol
        if (top := np.abs(self.g).max()) < 1e-100:  # A vanishing gradient would underflow.
            self.g = self.g / top
        self.args = list(map(widened, node.args))
        self.x = to_pairs(self.args[position])
        self.out = to_pairs(node.op.forward(*self.args))
        self.is_real = not (is_complex(self.args[position]) or is_complex(g))
        self.conjugates = False, False
        self.precision = np.finfo(self.out.dtype).eps
        self.diagonal = (
            self.is_real
            and self.x.shape == self.out.shape
            and (
                node.op.kind == "elementwise"
                or (not _is_built_in(node) and self._acts_entry_by_entry())
            )
        )

    def _with(self, x: Any) -> list[Any]:
        x = from_pairs(x, self.args[self.position])[()]
        return [*self.args[: self.position], x, *self.args[self.position + 1 :]]

    def value(self, x: Any) -> Any:
        return to_pairs(self.node.op.forward(*self._with(x)))

    def gradient(self, x: Any) -> Any:
        (before, after), args = self.conjugates, self._with(x)
        g = conj(self.g) if before else self.g
        part = passed_back(self.node, self.position, g, self.node.op.forward(*args), args)
        return to_pairs(part if after else conj(part))

    def slip(self, rng: Seed) -> str:
        """Name a forgotten g, or the conjugates that would make the rule right, or return ""."""
        doubled = copy.copy(self)
        doubled.g = 2 * self.g
        once, twice = (guarded(rule.gradient, (self.x.size,))(self.x) for rule in (self, doubled))
        if once.any() and np.array_equal(once, twice):
            return "its result does not change with g, so multiply it by g"
        for conjugates, text in () if self.is_real else _CONJUGATES.items():
            mended = copy.copy(self)
            mended.conjugates = conjugates
            if mended.check(32, rng).clean:
                return text
        return ""

    def _acts_entry_by_entry(self) -> bool:
        """Spoil half the entries and watch the others. The halves part every pair at least once."""
        x, out = np.ravel(self.x), np.ravel(self.out)
        value, numbers = guarded(self.value, x.shape), np.arange(x.size)
        halves = (
            (numbers >> bit) & 1 == side for bit in range(x.size.bit_length()) for side in (0, 1)
        )
        spoilers = np.nan, x + comparison.lengths(x)[2]
        return all(
            np.array_equal(value(np.where(half, spoiled, x))[~half], out[~half])
            for half in halves
            for spoiled in spoilers
        )

    def check(self, limit: int, rng: Seed) -> Comparison:
        if self.diagonal:
            return self._check_all_entries_at_once()
        return comparison.compare(self._subject(), limit, rng)

    def matters(self, found: Comparison, cotangents: dict[Node, Any], rng: Seed) -> bool:
        """Tell whether the rule also fails in a direction in which the inputs can move it.

        A rule may rely on a structure, such as symmetry, that the program guarantees.
        """
        parent = self.node.inputs[self.position]
        if self.diagonal or parent.op is None:
            return True
        leaves = (n for n in cotangents if n.op is None)
        seeds = {n: from_pairs(rng.normal(size=to_pairs(n.value).shape), n.value) for n in leaves}
        try:
            direction = np.ravel(to_pairs(tangents_of(seeds, [parent], False)[0]))
        except TypeError:  # An earlier rule takes no tensors, so there is no forward mode.
            return True
        if not (direction.any() and np.isfinite(direction).all()):
            return True
        along = comparison.along_directions(self._subject(), direction[None])
        if along.status != Status.AGREES or found.entries is None:
            return along.status != Status.AGREES
        at = found.worst()
        effect = (found.claim - found.slopes.value)[at] * direction[found.entries[at[0]]]
        return 0 < abs(effect) < 100 * along.slopes.error.item()  # Too small to have shown.

    def _subject(self) -> Subject:
        weights = np.asarray(to_pairs(conj(self.g)))
        live = (weights != 0) & np.isfinite(self.out)
        g, out = weights[live], np.asarray(self.out, np.float64)[live]
        size = np.linalg.norm(g * out)
        gradient = guarded(self.gradient, (1, self.x.size))
        claim = gradient(self.x)
        return Subject(
            np.ravel(self.x),
            guarded(lambda x: g @ (np.asarray(self.value(x))[live] - out), (1,)),
            gradient,
            np.where(np.isfinite(claim), claim, np.nan),  # What is not finite is not judged.
            size,
            2 * self.precision * size,
            self.precision,
            rtol=self.rtol,
        )

    def _check_all_entries_at_once(self) -> Comparison:
        x, g, out = np.ravel(self.x), np.ravel(self.g), np.ravel(self.out).astype(np.float64)
        value, gradient = guarded(self.value, x.shape), guarded(self.gradient, x.shape)
        slopes = gradient(x) / g
        entries = np.flatnonzero(np.isfinite(slopes + out))

        def moved(t: Any, which: Any) -> Any:
            y = x.copy()
            y[entries[which]] += t
            return y

        claim, size = slopes[entries, None], np.abs(out[entries, None])
        lengths = [length[entries, None] for length in comparison.lengths(x)]
        lines = Lines(
            lambda t, which: (value(moved(t, which)) - out)[entries[which], None],
            lambda t, line: (gradient(moved(t, line)) / g)[entries[line], None],
            claim,
            comparison.slack(claim, np.abs(claim), self.precision, self.rtol)
            + UNDERFLOW / abs(g[entries, None]),
            size,
            self.precision * size + EPS * np.abs(claim) * lengths[0],
            *lengths,
        )
        found = measure(lines)
        # Where floor(x) is this large, its stairs are finer than any step.
        stairs = (claim == 0) & (size > 1e9) & (size % 1 == 0)
        found.status[stairs & (found.status == Status.WRONG)] = Status.KINK
        return Comparison(entries, claim, found)
