"""What a check found, as an object and as a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from minigrad.printing import printable


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `gradcheck` or `check_delta_rule`. `bool(report)` is the same as `report.ok`.

    Attributes:
        verdict: "ok", "wrong", "inconclusive", "kink", "random" or "nonfinite".
        message: The finding in words, with the likely cause.
        culprit: The name of the op at fault, if one is.
        argument: The name of the input or parameter at fault, if one is.
        entry: The index in it of the worst entry, if that is known.
        max_error: The largest gap from finite differences: relative to the entry itself where that
            is at fault, and else to the largest entry of the same gradient.
        table: The headings, then a row of texts for each input.

    >>> report = mg.gradcheck(np.abs, 0.0, raises=False)
    >>> report.ok, report.verdict, report.culprit
    (False, 'kink', 'absolute')
    """

    verdict: str
    message: str
    culprit: str | None = None
    argument: str | None = None
    entry: tuple[int, ...] | None = None
    max_error: float = float("nan")
    table: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", printable(self.message))

    @property
    def ok(self) -> bool:
        """Whether the gradient passed."""
        return self.verdict == "ok"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        table = [list(map(printable, row)) for row in self.table]
        widths = [max(map(len, column)) for column in zip(*table)]
        rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([f"{self.verdict}: {printable(self.message)}", *rows])


class GradientError(AssertionError):
    """A gradient check failed. `.report` says how.

    >>> mg.gradcheck(np.sin, 1.0, grad=np.sin)
    Traceback (most recent call last):
    minigrad.check.report.GradientError: wrong: ...
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def delivered(report: Report, raises: bool) -> Report:
    """Return the report, or raise it if it failed and the caller wants that."""
    if raises and not report:
        raise GradientError(report)
    return report


def number(x: Any) -> str:
    """Write a number for a column, with room for its sign."""
    return f"{x + 0.0: .8g}"


def subscript(index: Sequence[int] | None, paired: bool = False) -> str:
    """Write an index as it follows a name. If `paired`, its last number is a complex part's."""
    if paired and index:
        return subscript(index[:-1]) + (".real", ".imag")[index[-1]]
    return str(list(index)) if index else ""
