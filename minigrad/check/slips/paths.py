"""The slips that lose or bend some paths through a graph, whatever layers it is made of."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import combinations, islice, product

import numpy as np

from minigrad.autodiff import Array, Node
from minigrad.check.rules import passed_back
from minigrad.check.slips.network import name_of, rearrangements
from minigrad.check.slips.values import MISSING_SUM, OVERWRITTEN
from minigrad.check.trial import RecordedProgram, Sums, role
from minigrad.engine.graph import GradAccumulator

Variants = Iterator[tuple[str, Sums]]  # The words for a slip, and the gradients that come of it.
Edge = tuple[Node, int]  # What a node passes to its argument at a position.
_TIME = "the path back through time is"
_STATISTICS = {"sum": "mean (or sum)", "sum_of_squares": "variance", "norm": "norm (or std)"}


class Paths:
    """Repeats the backward sweep of a graph with one kind of slip in it at a time."""

    def __init__(self, graph: RecordedProgram, seeds: Sums) -> None:
        self.graph, self.seeds, self.origins = graph, seeds, rearrangements(graph.nodes)
        self.truth = truth = graph.sweep(seeds)
        self.edges = [(n, p) for n in graph.nodes for p, x in enumerate(n.inputs) if x in truth]

    def findings(self, claims: dict[int, np.ndarray], wrong: set[int]) -> dict[int, str]:
        """Name the slips that give every gradient that they change, for the `wrong` variables."""
        graph, norm = self.graph, np.linalg.norm
        # Zeros are no evidence for a slip or against it: too many slips give them.
        given = {i: g.ravel() for i, g in claims.items() if g.any()}
        truth = {i: graph.gradient(self.truth, i) for i in given}
        floor = 1e-9 * max(map(norm, truth.values()), default=0)
        found: dict[int, str] = {}
        for kind in (self.constants, self.shortcuts_in_time, self.overwrites, self.flips):
            # If only the last step has a loss, = for += gives the numbers of a path left out.
            left = wrong - {i for i in found if kind != self.overwrites or _TIME not in found[i]}
            for text, sums in islice(kind(), max(graph.affordable(), 30) if left else 0):
                made = {i: graph.gradient(sums, i) for i in given}
                gaps = {i: gap for i in given if not (gap := norm(made[i] - truth[i])) <= floor}
                room = {i: 1e-4 * min(10 * gaps[i], norm(given[i])) for i in gaps}
                if all(norm(made[i] - given[i]) <= room[i] for i in gaps):
                    for i in left & gaps.keys():
                        found[i] = f"{found[i]}; or else {text}" if i in found else text
                    left -= gaps.keys()
        return found

    def _cut(self, edges: Container[Edge], seeds: Sums) -> tuple[Sums, Sums]:
        """Pass nothing along `edges`. Return the gradients, and what was held back."""
        held = GradAccumulator()

        def edit(node: Node, position: int, part: Array) -> Array:
            if (node, position) not in edges:
                return part
            held.add(node.inputs[position], part)
            return np.zeros_like(node.inputs[position].value)

        sums = self.graph.sweep(seeds, edit)
        return sums, {node: held.total(node) for node in [*held, *held.sparse]}

    def constants(self) -> Variants:
        """Take for a constant a statistic that is spread over many entries again, as a mean is."""
        widest: Counter[Node] = Counter()  # The largest value that is computed from each node.
        for node, position in reversed(self.edges):
            parent = node.inputs[position]
            widest[parent] = max(widest[parent], widest[node], node.value.size)
        groups = defaultdict(set)
        for node, position in self.edges:
            is_statistic = name_of(node) == "sum" or node.op.kind == "reduction"
            if is_statistic and widest[node] > node.value.size:
                below = node.inputs[0]
                is_squared = name_of(below) in ("power", "square")
                is_squared |= name_of(below) == "multiply" and len({*below.inputs}) == 1
                name = _STATISTICS.get(name_of(node), name_of(node))
                name = "variance (or sum of squares)" if is_squared else name
                for key in (node, role(node), name):  # Here alone, or wherever it recurs.
                    groups[name, key].add((node, position))
        distinct = {frozenset(edges): name for (name, _), edges in groups.items()}
        largest = sorted(distinct, key=len, reverse=True)[:12]
        for chosen in (*combinations(largest, 1), *combinations(largest, 2)):
            names = " and the ".join(sorted({distinct[edges] for edges in chosen}))
            text = f"the {names} must be differentiated too, not taken for a constant"
            yield text, self._cut(frozenset.union(*chosen), self.seeds)[0]

    def overwrites(self) -> Variants:
        """Write = for += where an entry is read twice: by windows, by indices, or over time."""
        reads = defaultdict(list)
        for node, position in self.edges:
            if self.origins[node][0] is node:
                base, index = self.origins[node.inputs[position]]
                part = passed_back(node, position, self.truth[node], node.value, node.args)
                reads[base].append((index, part))
        for root, g in self.seeds.items():
            reads[self.origins[root][0]].append((self.origins[root][1], g))
        for base, uses in reads.items():
            # Beside windows or indices, a use of the whole array is a term of its own.
            uses = [x for x in uses if not np.array_equal(x[0], self.origins[base][1])] or uses
            index, parts = (np.concatenate(each, None) for each in zip(*uses))
            if np.unique(index).size == index.size:
                continue
            for kept, (word, step) in product((..., parts != 0), (("last", -1), ("first", 1))):
                entries, winners = np.unique(index[kept][::step], return_index=True)
                lost = np.bincount(index, parts, base.value.size)
                lost[entries] -= parts[kept][::step][winners]
                sums = self.graph.sweep({base: -lost.reshape(base.value.shape)})
                text = f"{MISSING_SUM}, and only the {word} use of a value counts{OVERWRITTEN}"
                yield text, {x: g + sums.get(x, 0) for x, g in self.truth.items() if not x.op}

    def carries(self) -> list[dict[Edge, int]]:
        """Find the edges that carry a state into the next step: for each role, with that step.

        A node's step is the most times that one path to it reads the same variable.
        """
        counts: dict[Node, Counter[Node]] = defaultdict(Counter)
        for node, position in self.edges:
            parent = node.inputs[position]
            base = self.origins[parent][0]
            counts[node] |= counts[parent]
            if not base.op and self.origins[node][0] is node:
                counts[node][base] = 1 + max(counts[x][base] for x in node.inputs)
        steps = {node: max(counts[node].values(), default=0) for node in self.graph.nodes}
        groups: dict[object, dict[Edge, int]] = defaultdict(dict)
        for node, position in self.edges:
            parent, step = node.inputs[position], steps[node]
            is_total = name_of(node) == "add" and node.value.size == 1  # Of the steps' losses.
            if step == steps[parent] + 1 > 1 and not is_total:
                edges = [(node, position)]
                if name_of(parent) == "concatenate":  # Of the new input, and the state.
                    state = max(parent.inputs, key=lambda x: counts[x].total())
                    edges = [(parent, parent.inputs.index(state))]
                groups[role(node, 1), position] |= dict.fromkeys(edges, step)
        most = max((len({*group.values()}) for group in groups.values()), default=0)
        # A carry recurs at every step. One alone, as in λ w @ w, shows no recurrence.
        return [group for group in groups.values() if len({*group.values()}) == most > 1]

    def shortcuts_in_time(self) -> Variants:
        """Pass no gradient back to the step before, or follow it for a few steps only."""
        groups = self.carries()
        steps = {edge: step for group in groups for edge, step in group.items()}
        total, seeds = GradAccumulator(), self.seeds
        for count in range(len({*steps.values()})):  # Each sweep goes one step further back.
            sums, seeds = self._cut(steps, seeds)
            for leaf in sums.keys() & self.graph.leaves:
                total.add(leaf, sums[leaf])
            yield f"{_TIME} {f'truncated to {count + 1} steps' if count else 'left out'}", total
        for length in range(2, max(steps.values(), default=0)):
            edges = {edge for edge, step in steps.items() if step % length == 1}
            yield f"{_TIME} truncated after every {length} steps", self._cut(edges, self.seeds)[0]
        for some in (x for count in range(1, len(groups)) for x in combinations(groups, count)):
            edges = {edge for group in some for edge in group}
            yield f"{_TIME} left out for a part of the state", self._cut(edges, self.seeds)[0]

    def flips(self) -> Variants:
        """Reverse neighboring axes of a variable: in its own gradient, or on the way back."""
        for leaf in (x for x in self.graph.leaves if x in self.truth):
            for start, stop in combinations(range(leaf.value.ndim + 1), 2):
                flipped = np.flip(leaf.value, axes := tuple(range(start, stop))).ravel()
                swapped = {x: flipped[i] for x, (base, i) in self.origins.items() if base is leaf}
                text = "it is flipped, as when a convolution and a correlation are mixed up"
                yield text, self.truth | {leaf: np.flip(self.truth[leaf], axes)}
                text = "a kernel is flipped on the way back, or a flip that it needs is missing"
                yield text, self.graph.sweep(self.seeds, values=swapped)
