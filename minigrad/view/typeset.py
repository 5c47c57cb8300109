"""Setting lines of working as plain text or as LaTeX.

Formulas are written once, in Unicode, with subscripts as in `w_{21}`.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable
from typing import NamedTuple

_SYMBOLS = str.maketrans(
    {
        **{"δ": r"\delta ", "Δ": r"\Delta ", "η": r"\eta ", "λ": r"\lambda ", "σ": r"\sigma "},
        **{"Σ": r"\textstyle\sum", "∂": r"\partial ", "√": r"\surd ", "′": "'"},
        **{"×": r"\times ", "−": "-", "←": r"\leftarrow ", "…": r"\cdots ", "‖": r"\|"},
        **{"½": r"\tfrac{1}{2}", "²": "^2", "³": "^3", ";": r",\qquad "},
    }
)


class Line(NamedTuple):
    """Some words, a formula, or both. A heading has `depth` 0."""

    depth: int
    words: str = ""
    formula: str = ""


def as_text(lines: Iterable[Line]) -> str:
    """Set lines for a terminal."""
    result = []
    for depth, words, formula in lines:
        formula = re.sub(r"_\{(.*?)\}", r"_\1", formula).replace(";", ", ")
        text = f"{words}:  {formula}" if words and formula else formula or textwrap.fill(words, 90)
        result.append("\n" * (depth == 0) + textwrap.indent(text, "  " * depth))
    return "\n".join(result).strip()


def as_latex(lines: Iterable[Line]) -> str:
    """Set lines as one left-aligned array."""
    rows: list[str] = []
    for depth, words, formula in lines:
        indent = r"\quad " * depth
        if depth == 0:
            rows += [""] * bool(rows) + [rf"\textbf{{{words}}}"]
        elif formula:
            rows.append(indent + (rf"\text{{{words}:}}\quad " if words else "") + _math(formula))
        else:
            rows += [rf"{indent}\text{{{part}}}" for part in textwrap.wrap(words, 90)]
    return "\\begin{array}{l}\n" + " \\\\\n".join(rows) + "\n\\end{array}"


def _math(formula: str) -> str:
    formula = re.sub(r"(?<!\{)\b[A-Za-z]{2,}(?:_[a-z]+)?", _upright, formula)
    return re.sub(r"(?<=\d)e(-?\d+)", r"\\mathrm{e}{\1}", formula).translate(_SYMBOLS)


def _upright(word: re.Match[str]) -> str:
    return r"\mathrm{" + word[0].replace("_", r"\_") + "}"
