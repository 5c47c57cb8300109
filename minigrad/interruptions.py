"""Telling an error that interrupts the program, such as a timeout, from one that code raises.

minigrad sometimes tries a user's function and goes another way if that fails. An interruption is
no such failure: trying again would not raise it, so it has to reach the caller at once.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import FrameType


def handles_signal(frame: FrameType) -> bool:
    """Tell whether a frame is a signal handler's. Only that gets a number and its caller."""
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest or "")
    given = [*map(values.get, names), *(extra if type(extra) is tuple else ())]
    pairs = pairwise(given) if frame.f_back else ()
    return any(type(number) is int and x is frame.f_back for number, x in pairs)


def raise_if_interruption(error: BaseException) -> None:
    """Raise an error again if it is Ctrl-C, a timeout, or anything that a signal handler raised."""
    step = error.__traceback__
    while step and not handles_signal(step.tb_frame):
        step = step.tb_next
    if step or isinstance(error, TimeoutError) or not isinstance(error, Exception):
        raise error


@contextlib.contextmanager
def tolerating_errors() -> Iterator[None]:
    """Leave a block quietly at any error but an interruption."""
    try:
        yield
    except Exception as error:
        raise_if_interruption(error)
