"""Finding the user's line that is running, and what it calls, for an error message."""

from __future__ import annotations

import linecache
import re
import sys
from itertools import pairwise
from types import FrameType, ModuleType
from typing import NamedTuple

from minigrad.autodiff.packages import is_library, package_of


class CallSite(NamedTuple):
    """The user's innermost line.

    Attributes:
        place: Its file, number and text.
        frame: The frame that runs it.
        entry: The outermost frame of another library that it has called, if there is one.
    """

    place: str
    text: str
    frame: FrameType
    entry: FrameType | None

    def callees(self) -> list[tuple[object, bool]]:
        """List what the line calls by name, and for each whether a list or tuple is passed."""
        frame, found = self.frame, []
        names = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}
        # Code that was typed at a prompt has no text, but still has its names.
        text = self.text or " ".join(
            f"{a}.{b}( {a}(" for a, b in pairwise([*frame.f_code.co_names, ""])
        )
        for dotted, bracket in re.findall(r"(?<![\w.])([^\W\d][\w.]*)[(\[](?=\s*([(\[]?))", text):
            first, *rest = dotted.split(".")
            item = names.get(first)
            for name in rest:  # An attribute of the user's own object might run code.
                item = getattr(item, name, None) if _is_librarys(item) else None
            found += [(item, bool(bracket))] if _is_librarys(item) else []
        return found

    def running(self) -> object:
        """Return the function or method that `entry` runs, even from within its decorator."""
        if (frame := self.entry) is None:
            return None
        name, variables = frame.f_code.co_name, frame.f_locals
        wrapped = (variables.get(free) for free in frame.f_code.co_freevars)
        inner = next((x for x in wrapped if hasattr(x, "__code__")), None)
        for method in (name, getattr(inner, "__name__", "")) if "self" in variables else ():
            if hasattr(type(variables["self"]), method):
                return getattr(variables["self"], method)
        module = sys.modules.get(getattr(inner, "__module__", ""))
        return frame.f_globals.get(name) or getattr(module, getattr(inner, "__name__", ""), None)


def _is_librarys(item: object) -> bool:
    is_code = isinstance(item, ModuleType) or callable(item)
    return item is not None and is_library(package_of(item if is_code else type(item)))


def call_site() -> CallSite:
    """Describe the user's innermost line."""
    frame, entry = sys._getframe(), None
    while frame.f_back and is_library(package := package_of(frame)):
        frame, entry = frame.f_back, entry if package == "minigrad" else frame
    path, number = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(path, number, frame.f_globals).strip()
    return CallSite(f"{path}, line {number}" + (f": {text}" if text else ""), text, frame, entry)
