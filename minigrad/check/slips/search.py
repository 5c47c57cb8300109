"""Finding the fewest slips that give a student's numbers, layer by layer from the output.

A slip changes no layer above its own, so each layer is explained with those above it settled.
Factors, the regularizer's share and a learning rate enter linearly, and are solved for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Node
from minigrad.check.rules import passed_back
from minigrad.check.slips import catalog
from minigrad.check.slips.catalog import Slip, VjpCall
from minigrad.check.slips.network import Network
from minigrad.check.slips.values import is_round, of_factor
from minigrad.check.trial import RecordedProgram, Sums
from minigrad.engine.graph import GradAccumulator, pull_back

Part = tuple[int, int]  # The entries of a variable that belong to a layer: (layer, variable).
Finding = tuple[str, int, int]  # What went wrong, in which layer, and a variable that it touches.
FORGOTTEN = "the regularizer is forgotten"
PLAIN = 50  # In a function with no layers, slips are tried in this many of the last ops.
TIES = 4  # The most accounts with the same numbers that are followed up.


class Account(NamedTuple):
    """Slips, and for each part that they reproduce, the factors of its loss and its regularizer."""

    slips: tuple[Slip, ...]
    factors: dict[Part, tuple[float, float]]

    def cost(self) -> float:
        """Count the slips. An odd factor could stand for any two, so it counts for more.

        A zero counts for nothing: too many slips give it for it to be evidence of any.
        """
        factors = {c for c, _ in self.factors.values()}
        shares = {r for c, r in self.factors.values() if r != c}
        odd = sum(x != 0 and not is_round(x) for x in factors | shares)
        return len(self.slips) + len(factors - {0, 1}) + len(shares - {1}) + 1.5 * odd


class Search:
    """Replays the backward sweep of a graph with slips in it, and compares it with the claims."""

    def __init__(self, graph: RecordedProgram, seeds: Sums, claims: dict[int, np.ndarray]) -> None:
        self.graph, self.claims, self.pairs = graph, claims, graph.affordable()
        self.seeds, cotangents = seeds, graph.sweep(seeds)
        self.network = network = Network(graph, claims)
        short = all(np.array_equal(g, g.astype(np.float32)) for g in claims.values())
        self.tolerance = 1e-4 if short or graph.precision() > 1e-10 else 1e-7
        self.parts = {
            (int(layer), i): network.owners[i] == layer
            for i in sorted(claims)
            for layer in np.unique(network.owners[i])
        }
        self.penalty: dict[Node, np.ndarray] = {}
        self.right: list[Slip] = []
        plain = self.replay([])
        self.sound = all(
            self._same(plain[part], graph.gradient(cotangents, part[1])[mask])
            for part, mask in self.parts.items()
        )
        units = [unit for layer in network.layers for unit in network.units(layer)]
        # The regularizer's gradient is what still arrives if no layer passes anything back.
        sums = self._sweep([Slip("", 0, {(u.net, None): catalog.nothing for u in units})])
        self.penalty = {x: sums[x] for x in graph.leaves if units and x in sums}
        self.regularizer = self._split(self.penalty)
        # By hand, relu's f′ is 0 at 0, where autograd may take ½.
        self.right = [
            catalog.sloped(0, [u for u in units if u.name == "relu"], "", lambda _, y: y > 0)
        ]

    def _sweep(self, slips: Sequence[Slip]) -> dict[Node, np.ndarray]:
        edits = defaultdict(list)
        for slip in (*self.right, *slips):
            for edge, edit in slip.edits.items():
                edits[edge].append(edit if slip.rate is None else partial(edit, rate=slip.rate))

        def edited(node: Node, position: int | None) -> VjpCall:
            rule = VjpCall(sums[node], node.args, sums)
            for edit in edits[node, position]:
                rule = edit(rule)
            return rule

        sums = GradAccumulator({leaf: -g for leaf, g in self.penalty.items()} | self.seeds)
        wanted = set(self.graph.nodes)
        for node in reversed(self.graph.nodes):
            sums.total(node)
            if (node, None) in edits:
                sums[node] = edited(node, None).g
            parts = pull_back(node, sums[node], node.value, node.args, wanted) if node.op else ()
            for position, part in parts:
                if (node, position) in edits:
                    g, args, _ = edited(node, position)
                    part = passed_back(node, position, g, node.value, args)
                sums.add(node.inputs[position], part)
        return sums

    def _split(self, sums: dict[Node, np.ndarray]) -> dict[Part, np.ndarray]:
        return {part: self.graph.gradient(sums, part[1])[m] for part, m in self.parts.items()}

    def replay(self, slips: Sequence[Slip]) -> dict[Part, np.ndarray]:
        """Return the gradients that come of `slips`, less those of the regularizer."""
        return self._split(self._sweep(slips))

    def _same(self, a: np.ndarray, b: np.ndarray) -> bool:
        return bool(np.linalg.norm(a - b) <= self.tolerance * np.linalg.norm(b) < np.inf)

    def _claim(self, part: Part) -> np.ndarray:
        return self.claims[part[1]].ravel()[self.parts[part]]

    def _solve(self, part: Part, *columns: np.ndarray) -> np.ndarray | None:
        """Write the claim as a mix of `columns` and the regularizer's gradient, if it is one."""
        basis, claim = np.stack([*columns, self.regularizer[part]], 1), self._claim(part)
        scales = np.linalg.norm(basis, axis=0).clip(1e-300)
        if not np.isfinite(scales).all():
            return None
        mix = np.linalg.lstsq(basis / scales, claim, rcond=1e-10)[0] / scales
        return mix if self._same(basis @ mix, claim) else None

    def _factors(self, part: Part, g: np.ndarray, known: list[float]) -> tuple[float, float] | None:
        """Find the plainest c and r for which the claim is c g + r (the regularizer's gradient)."""
        if (mix := self._solve(part, g)) is None:
            return None
        claim, penalty = self._claim(part), self.regularizer[part]
        spare = np.count_nonzero(claim) > 2  # Any factor fits one number.
        cs, rs = ([_rounded(x), x] if spare else [_rounded(x)] for x in mix)
        for c in (1, *known, 0, *cs):
            for r in (c, 1, 0, *rs):
                if self._same(c * g + r * penalty, claim):
                    return c, r
        return None

    def _extended(self, old: Account, new: Sequence[Slip], parts: list[Part]) -> Account | None:
        """Return `old` with the `new` slips, if that reproduces `parts`."""
        found = self.replay([*old.slips, *new])
        if rated := any(slip.rate is not None for slip in new):
            at_one = self.replay([*old.slips, *_at_rate(new, 1)])[part := parts[0]]
            if (mix := self._solve(part, found[part], at_one - found[part])) is None:
                return None
            new = _at_rate(new, mix[1] / mix[0])
            found = self.replay([*old.slips, *new])
        factors = dict(old.factors)
        for part in parts:
            known = [c for c, _ in factors.values()]
            pair = self._factors(part, found[part], known)
            # A free rate and a free factor together fit anything in a layer of two units.
            if pair is None or (rated and not (pair[0] and is_round(pair[0]))):
                return None
            factors[part] = pair
        return Account((*old.slips, *new), factors)

    def _explained(self, old: Account, slips: list[Slip], parts: list[Part]) -> list[Account]:
        found: list[Account] = []
        for count in range(3):
            choices = list(filter(_compatible, combinations(slips, count)))
            if count == 2:  # Pairs are many, so all layers share one budget.
                choices = choices[: self.pairs]
                self.pairs -= len(choices)
            found += filter(None, (self._extended(old, new, parts) for new in choices))
            if any(account.cost() <= old.cost() + 2 * count for account in found):
                break
        return found

    def _candidates(self, layer: int) -> Iterator[Slip]:
        network = self.network
        if layer + 1 in network.layers and layer:
            yield from catalog.of_way_back(network, layer + 1, self.claims)
        if layer in network.layers:
            yield from catalog.of_layer(network, layer)
        for node in () if network.layers else self.graph.nodes[-PLAIN:]:
            if (unit := network.unit(node)).out is not node:
                yield from catalog.of_units([unit], 0)

    def accounts(self) -> list[Account]:
        """Return the simplest accounts of the claims. Several give the same numbers."""
        best, slips = [Account((), {})], []
        for layer in range(max(self.network.layers, default=0), -1, -1):
            slips += [slip for slip in self._candidates(layer) if slip.edits]
            parts = [part for part in self.parts if part[0] == layer]
            if parts:  # Or else the slips wait for a layer that can show them.
                parts.sort(key=lambda part: -self.parts[part].sum())
                found = [new for old in best for new in self._explained(old, slips, parts)]
                least = min(map(Account.cost, found), default=0)
                best, slips = [a for a in found if a.cost() == least][:TIES] or best, []
        return best

    def findings(self, account: Account) -> list[Finding]:
        """List the slips of an account that reproduce all that they touch, and its factors."""
        found, whole, floor = [], self.replay(account.slips), -1
        for slip in account.slips:
            without = self.replay([other for other in account.slips if other is not slip])
            touched = [part for part in self.parts if not self._same(without[part], whole[part])]
            if not account.factors.keys() >= set(touched):
                floor = max(layer for layer, _ in touched)  # All below rests on this slip.
                break
            rate = "" if slip.rate is None else f", at a rate of {abs(slip.rate):.3g}"
            found += [(slip.text + rate, slip.layer, i) for _, i in touched]
        sizes = self.network.batch_sizes() or self.graph.lengths()
        for (layer, i), (c, r) in account.factors.items():
            if layer > floor and c != 1:
                aside = "" if r == c else "apart from the penalty term, "
                found.append((aside + (of_factor(c, sizes) if c else "it is zero"), layer, i))
            if layer > floor and r not in (c, 1):
                text = f"in the regularizer's term, {of_factor(r, sizes)}" if r else FORGOTTEN
                found.append((text, layer, i))
        return found


def _rounded(x: float) -> float:
    """Return the nearest whole number, or reciprocal of one, if `x` is not extreme."""
    near = np.round(x) if abs(x) >= 1 else 1 / np.round(1 / x)
    return float(near) if near and is_round(near) else 1.0


def _at_rate(slips: Sequence[Slip], rate: float) -> list[Slip]:
    return [slip if slip.rate is None else slip._replace(rate=rate) for slip in slips]


def _compatible(slips: Sequence[Slip]) -> bool:
    """Tell whether slips can be made together: one gradient cannot be replaced twice."""
    own = [edge for slip in slips for edge in slip.edits if edge[1] is None]
    return len(own) == len(set(own)) and sum(slip.rate is not None for slip in slips) < 2
