"""One step of a feedback network, written out. The results are those of the network's own step."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Table, value_of
from minigrad.nn.feedback import ART, SOM, Hopfield, art, competitive, hopfield, som
from minigrad.nn.feedback.base import FeedbackNetwork
from minigrad.nn.feedback.prototypes import Prototypes
from minigrad.nn.feedback.som import EXERCISE_RADIUS
from minigrad.options import read_amount
from minigrad.view.feedback.diagrams import draw_feedback
from minigrad.view.folding import MAX_NODES, node_limit
from minigrad.view.layers import Notation
from minigrad.view.numbers import number
from minigrad.view.render import Drawing
from minigrad.view.saving import save
from minigrad.view.typeset import Line, Working
from minigrad.view.writers import MOST, factor, joined

_CUT = (
    f"At most {MOST} patterns, units and terms are shown, with winners and flips first. "
    "The attributes hold them all."
)


class _Turn(NamedTuple):
    """What one pattern did. `network` is as the pattern found it, and `after` as it left it."""

    network: FeedbackNetwork
    after: FeedbackNetwork
    x: np.ndarray
    net: np.ndarray
    output: np.ndarray
    winner: int | None
    lines: list[Line]


class WorkedStep(Working):
    """A feedback network's step. It prints as text, and shows as LaTeX in a notebook.

    As in an `Explanation`, each list has an ndarray for the one layer, with a row per pattern where
    `x` has rows.

    Attributes:
        net: The distances from the pattern, ART's scores, or the field that each Hopfield unit met
            in its turn. A category that is not yet made has the score NaN.
        outputs: 1 for the winner, a map's neighborhood h, or a Hopfield state after one sweep.
        winner: As `classify` counts, from 0. `None` for a Hopfield network.
        new_weights: The weights after the last step. `None` where nothing is learned.
    """

    def __init__(self, turns: list[_Turn], rows: int | slice, learns: bool) -> None:
        self._turns, last = turns, turns[-1]
        width = len(last.output)

        def stacked(vectors: Iterable[np.ndarray], fill: float) -> list[np.ndarray]:
            padded = [np.pad(x, (0, width - len(x)), constant_values=fill) for x in vectors]
            return [np.stack(padded)[rows]]

        self.net = stacked((turn.net for turn in turns), np.nan)
        self.outputs = stacked((turn.output for turn in turns), 0)
        self.winner = None if last.winner is None else np.array([x.winner for x in turns])[rows]
        self.new_weights = [value_of(last.after.weight).copy()] if learns else None

    def _lines(self) -> list[Line]:
        lines = []
        for n, turn in enumerate(self._turns[:MOST], 1):
            which = f", pattern {n}" if len(self._turns) > 1 else ""
            lines += [x if x.depth else Line(0, x.words + which) for x in turn.lines]
        last = self._turns[-1]
        if max(len(self._turns), len(last.x), len(last.output)) > MOST:
            lines += [Line(0, "Note"), Line(1, _CUT)]
        return lines

    def draw(
        self,
        path: str | os.PathLike[str] | None = None,
        values: bool = True,
        grads: bool = True,
        max_nodes: int = MAX_NODES,
        pattern: int = 0,
        labels: str = "numbers",
    ) -> Drawing:
        """Draw the network as `mg.draw` does, with each unit's output for one pattern."""
        self._require_pattern(pattern, len(self._turns))
        turn = self._turns[pattern]
        net = turn.after if len(turn.output) > len(turn.net) else turn.network  # A new category.
        signals = turn.x, turn.output
        return save(draw_feedback(net, values, node_limit(max_nodes), labels, signals), path)


def work_feedback(
    net: FeedbackNetwork, x: Table, lr: float | None, radius: float | None, notation: Notation
) -> WorkedStep:
    """Work through each row of `x` in turn, on copies of the network."""
    given = net.read(x, "x")
    if given.ndim > 2 or not given.size:
        raise ValueError(f"x has shape {given.shape}, but must be one pattern or rows of them.")
    if lr is not None and not isinstance(net, Prototypes):
        raise ValueError(f"{net!r} has no learning rate. Leave out lr.")
    if lr is not None and not 0 < lr <= 1:
        raise ValueError(f"lr must be above 0 and at most 1, not {lr}.")
    turns, rows = [], np.array(given, ndmin=2)
    if isinstance(net, Hopfield):
        spins, off = net.spins(rows, "x")
        own = Hopfield(value_of(net.weight))
        turns = [_recall(own, state, off) for state in spins]
    elif isinstance(net, ART):
        for row in rows:
            turns.append(_resonate(turns[-1].after if turns else net, row))  # type: ignore[arg-type]
    elif isinstance(net, Prototypes):
        sigma = EXERCISE_RADIUS if radius is None else read_amount("radius", radius)
        weights, rate = value_of(net.weight), None if lr is None else float(lr)
        for row in rows:
            turns.append(_compete(_like(net, weights), row, rate, sigma, notation.rate))
            weights = value_of(turns[-1].after.weight)
    learns = lr is not None or isinstance(net, ART)
    return WorkedStep(turns, 0 if given.ndim == 1 else slice(None), learns)


def _like(net: Prototypes, weights: np.ndarray) -> Prototypes:
    kind = SOM if isinstance(net, SOM) else competitive.Competitive
    return kind(weights.reshape(net.weight.shape))


def _vector(values: np.ndarray) -> str:
    return f"({joined(map(number, values), ', ')})"


def _first(priority: np.ndarray) -> list[int]:
    """List the units to show, in their own order: those with the lowest `priority`."""
    return sorted(np.argsort(priority, kind="stable")[:MOST].tolist())


def _compete(net: Prototypes, x: np.ndarray, lr: float | None, radius: float, eta: str) -> _Turn:
    W, winner = net.units, int(net.classify(x))
    distances = np.linalg.norm(x - W, axis=1)
    lines = [Line(0, "Competition"), Line(1, "Input", f"x = {_vector(x)}")]
    lines.append(Line(1, "Distances", "d_j = ‖x − w_j‖"))
    for j in _first(distances):
        terms = joined(f"({number(a)} − {factor(w)})²" for a, w in zip(x, W[j]))
        lines.append(Line(2, formula=f"d_{{{j + 1}}} = √({terms}) = {number(distances[j])}"))
    lines.append(Line(1, f"Unit {winner + 1} is nearest, and wins."))
    h = (np.arange(len(W)) == winner).astype(W.dtype)
    new = competitive.step(W, x, W.dtype.type(lr or 0))
    if is_map := isinstance(net, SOM):
        places, sigma = net.places.T.astype(W.dtype), W.dtype.type(radius)
        h = som.neighborhood(places, winner, sigma)
        new = som.step(W, places, x, W.dtype.type(lr or 0), sigma)
        lines += _neighborhood(((places.T - places[:, winner]) ** 2).sum(axis=1), radius, h)
    if lr is not None:
        rule = f"w_j ← w_j + {eta} {'h_j ' if is_map else ''}(x − w_j); {eta} = {number(lr)}"
        lines += [Line(0, "Update"), Line(1, "Each unit" if is_map else "The winner alone", rule)]
        for j in filter(h.__getitem__, _first(-h)):
            rate = f"{factor(lr)} × {factor(h[j])}" if is_map else factor(lr)
            change = f"{_vector(W[j])} + {rate} × {_vector(x - W[j])}"
            lines.append(Line(2, formula=f"w_{{{j + 1}}} ← {change} = {_vector(new[j])}"))
    return _Turn(net, _like(net, new), x, distances, h, winner, lines)


def _neighborhood(squares: np.ndarray, radius: float, h: np.ndarray) -> list[Line]:
    if not radius:
        return [Line(1, "The radius is 0, so h is 1 for the winner and 0 for the others.")]
    rule = f"h_j = exp(−g_j² / (2 σ²)); σ = {number(radius)}"
    lines = [Line(0, "Neighborhood"), Line(1, "At a distance g from the winner on the grid", rule)]
    for j in _first(-h):
        value = f"exp(−{number(squares[j])} / (2 × {factor(radius)}²)) = {number(h[j])}"
        lines.append(Line(2, formula=f"h_{{{j + 1}}} = {value}"))
    return lines


def _recall(net: Hopfield, s: np.ndarray, off: int) -> _Turn:
    W = value_of(net.weight)
    after, fields = (x.ravel() for x in hopfield.sweep(s[None].astype(float), *net.turns()))
    fields = np.where(abs(fields) > net.turns()[2], fields, 0).astype(s.dtype)
    energies = float(net.energy(s)) - np.cumsum([0, *((after - s) * fields)])
    lines = [
        Line(0, "One sweep"),
        Line(1, "State" if off else "With -1 for 0", f"s = {_vector(s)}"),
    ]
    lines.append(Line(1, "Energy", f"E = −½ Σ w_{{ij}} s_i s_j = {number(energies[0])}"))
    lines.append(Line(1, "Each unit in turn takes the sign of its field", "h_i = Σ w_{ij} s_j"))
    for i in _first(after == s):
        now = np.concatenate([after[:i], s[i:]])
        terms = joined(f"{factor(W[i, j])} × {factor(now[j])}" for j in range(len(s)) if j != i)
        result = f"s_{{{i + 1}}} = {number(s[i])}"
        if after[i] != s[i]:
            result = f"s_{{{i + 1}}} ← {number(after[i])}; E = {number(energies[i + 1])}"
        lines.append(Line(2, formula=f"h_{{{i + 1}}} = {terms} = {number(fields[i])}; {result}"))
    is_settled = np.array_equal(hopfield.sweep(after[None], *net.turns())[0][0], after)
    output = np.maximum(after, off).astype(s.dtype)
    lines += [Line(0, "Result"), Line(1, formula=f"{_vector(output)}; E = {number(energies[-1])}")]
    lines.append(
        Line(1, "This state is stable." if is_settled else "Another sweep will change it.")
    )
    return _Turn(net, net, s, fields, output, None, lines)


def _resonate(given: ART, row: np.ndarray) -> _Turn:
    net, after = (
        ART(value_of(given.weight), given.vigilance, given.fuzzy, given.choice) for _ in range(2)
    )
    W, x, rho = value_of(net.weight), net.coded(row), number(net.vigilance)
    new = value_of(after.learn(row, epochs=1).weight)
    found, overlaps = int(net.classify(row)), np.minimum(x, W).sum(axis=1)
    winner, (scores, passes) = (
        len(W) if found < 0 else found,
        art.search(W, x, net.vigilance, net.choice),
    )
    name = "Input, and its complement" if net.fuzzy else "Input"
    lines = [Line(0, "Choice"), Line(1, name, f"x = {_vector(x)}; |x| = {number(x.sum())}")]
    lines.append(Line(1, "Scores", f"T_j = |x ∧ w_j| / (α + |w_j|); α = {number(net.choice)}"))
    for j in _first(-scores):
        share = f"{number(overlaps[j])} / ({number(net.choice)} + {number(W[j].sum())})"
        lines.append(Line(2, formula=f"T_{{{j + 1}}} = {share} = {number(scores[j])}"))
    lines += [
        Line(0, "Vigilance test"),
        Line(1, "From the highest score down", "|x ∧ w_j| / |x| ≥ ρ"),
    ]
    ranked = np.argsort(-scores, kind="stable")
    reset = ranked[~np.logical_or.accumulate(passes[ranked])][: MOST - 1].tolist()
    if not x.any():
        lines.append(Line(2, "A pattern of zeros matches only a category of zeros."))
    for j in reset + ([] if found < 0 else [found]) if x.any() else []:
        verdict, sign = ("resonates", "≥") if j == found else ("is reset", "<")
        match = f"{number(overlaps[j])} / {number(x.sum())} = {number(overlaps[j] / x.sum())}"
        lines.append(Line(2, f"Category {j + 1} {verdict}", f"{match} {sign} {rho}"))
    own, result = f"w_{{{winner + 1}}}", _vector(new[winner])
    lines.append(Line(0, "Update"))
    if found < 0:
        lines.append(Line(1, "None matches, so a category is added", f"{own} = x = {result}"))
    else:
        lines.append(Line(1, formula=f"{own} ← x ∧ {own} = x ∧ {_vector(W[found])} = {result}"))
    output = (np.arange(len(new)) == winner).astype(W.dtype)
    return _Turn(net, after, x, scores.astype(W.dtype), output, winner, lines)
