"""Naming the slips in a wrong gradient. One is named only if making it gives the same numbers."""

from __future__ import annotations

import numpy as np

from minigrad.check.comparison import Comparison
from minigrad.check.differences import Status
from minigrad.check.program import Program
from minigrad.check.slips import conjugates
from minigrad.check.slips.paths import Paths
from minigrad.check.slips.search import Finding, Search
from minigrad.check.slips.values import of_function, of_values
from minigrad.check.trial import RecordedProgram

__all__ = ["conjugates", "diagnose", "of_shape", "of_values"]


@np.errstate(all="ignore")
def diagnose(
    program: Program,
    claims: dict[int, np.ndarray],
    compared: dict[int, Comparison],
    mix: np.ndarray,
    graph: RecordedProgram | None,
) -> list[str]:
    """Return a sentence for each slip that is found in a gradient that is wrong.

    Args:
        program: The function, with its variables.
        claims: The hand-written gradient, by the number of the variable. Some may be missing.
        compared: How each of them fared against finite differences.
        mix: The claims are gradients of `mix @ result`.
        graph: A recording of the function, if it could be made.
    """
    names = [variable.name for variable in program.variables]
    accounts: list[list[Finding]] = [[]]
    layers: dict[int, list[str]] = {}
    if graph and (search := Search(graph, graph.seeds(mix), claims)).sound:
        accounts = [search.findings(account) for account in search.accounts()]
        for name, owners in zip(names, search.network.owners):
            for layer in np.unique(owners[owners > 0]):
                layers.setdefault(layer, []).append(name)

    sizes = graph.lengths() if graph else {n for x in program.point for n in x.shape[:1]}
    named, plain = {i for findings in accounts for *_, i in findings}, []
    wrong = {i for i, found in compared.items() if found.status == Status.WRONG}
    texts, paths = {}, graph and Paths(graph, graph.seeds(mix))
    # Layers describe a recurrent network badly, and what they leave open casts doubt on the rest.
    if paths and (wrong - named or paths.carries()):
        texts = paths.findings(claims, wrong)
        accounts = [[each for each in findings if each[2] not in texts] for findings in accounts]
    for i in sorted(wrong - named | texts.keys()):
        text = texts.get(i) or of_function(compared[i], program.point[i])
        text = text or of_values(compared[i], claims[i], sizes)
        plain += [(text, 0, i)] if text else []

    told = [_sentences(findings + plain, names, layers) for findings in accounts]
    sure = [sentence for sentence in told[0] if all(sentence in each for each in told)]
    rest = dict.fromkeys(" ".join(s for s in each if s not in sure) for each in told)
    if all(rest):  # An account with nothing more to say is the safest.
        sure.append("Either: " + " Or, with the same numbers: ".join(rest))
    return sure


def _sentences(
    findings: list[Finding], names: list[str], layers: dict[int, list[str]]
) -> list[str]:
    """Say each slip once, with all the variables that it touches and the layers that it is in."""
    sentences = []
    for text in dict.fromkeys(text for text, *_ in findings):
        numbers, variables = (sorted({*x}) for x in zip(*(f[1:] for f in findings if f[0] == text)))
        places = " and ".join(f"layer {n} ({', '.join(layers[n])})" for n in numbers if n in layers)
        sentence = f"For {', '.join(names[i] for i in variables)}: {text}."
        sentences.append(f"{sentence} Look at {places}." if places else sentence)
    return sentences
