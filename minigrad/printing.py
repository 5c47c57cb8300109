"""Spelling symbols out where `print` could not write them, as into a pipe on Windows."""

from __future__ import annotations

import re
import sys
import unicodedata

_SPELLED = str.maketrans(
    {"−": "-", "×": "*", "·": "*", "±": "+/-", "½": "1/2", "²": "^2", "³": "^3", "ᵀ": "^T"}
    | {"′": "'", "∂": "d", "∇": "grad ", "√": "sqrt", "Σ": "sum", "Δ": "Delta ", "λ": "lambda"}
    | {"≤": "<=", "≥": ">=", "≠": "!=", "∧": "&", "‖": "||", "←": "<-", "→": "->", "…": "..."}
    | {"⋮": ":"}
)


def printable(text: str) -> str:
    """Return `text`, in plain letters if standard output does not take all of Unicode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    if text.isascii() or encoding.lower().startswith("utf"):
        return text
    text = re.sub("⁽.*?⁾", lambda raised: unicodedata.normalize("NFKC", raised[0]), text)
    text = re.sub("[α-ω]", _greek, text.translate(_SPELLED))
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _greek(letter: re.Match[str]) -> str:
    return unicodedata.name(letter[0]).split()[-1].lower()
