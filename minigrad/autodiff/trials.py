"""Calling a user's function on made-up input, in a way that leaves no trace."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections import deque
from collections.abc import Iterator
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from minigrad.autodiff.draws import Reach, resume, state_of
from minigrad.autodiff.mode import switch
from minigrad.autodiff.packages import is_library, package_of
from minigrad.interruptions import tolerating_errors

# What code with these names does cannot be taken back.
_EFFECTS = {"print", "open", "write", "tofile", "to_csv", "dump", "backward"}
_EFFECTS |= {"save", "savez", "savetxt", "savez_compressed"}
_LEARNING = ("minigrad.train", "minigrad.view", "minigrad.sklearn", "minigrad.nn.feedback")


def may_try(reach: Reach) -> bool:
    """Tell whether `trial` can take back all that a call might do."""
    modules = {str(getattr(x, "__module__", "")) for x in reach.found.values()}
    trains = any(name.startswith(_LEARNING) for name in modules)
    trains = trains or ("fit" in reach.names and any("minigrad" in name for name in modules))
    return not (trains or reach.names & _EFFECTS or reach.obstacle())


@contextlib.contextmanager
def trial(reach: Reach) -> Iterator[None]:
    """Ignore a block's errors and warnings, and undo its draws and what it stores within reach."""
    with contextlib.ExitStack() as stack:
        for generator in reach.generators:
            stack.callback(resume, generator, state_of(generator))
        for x in reach.found.values():
            is_users = not is_library(package_of(x if type(x) is FunctionType else type(x)))
            if type(x) is FunctionType and is_users:
                named = {name: x.__globals__[name] for name in reach.names & x.__globals__.keys()}
                stack.callback(x.__globals__.update, named)
                for cell in x.__closure__ or ():
                    with contextlib.suppress(ValueError):  # It is still empty.
                        stack.callback(setattr, cell, "cell_contents", cell.cell_contents)
            holder = getattr(x, "__dict__", None) if is_users or _is_namespace(x) else x
            if isinstance(holder, (dict, list, set, deque, np.ndarray)):
                stack.callback(_put_back, holder, copy.copy(holder))
        with tolerating_errors(), switch(evaluating=True), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with np.errstate(all="ignore"):
                yield


def _is_namespace(x: object) -> bool:
    return type(x).__name__.endswith("Namespace")


def _put_back(holder: Any, before: Any) -> None:
    if isinstance(holder, np.ndarray):
        if holder.flags.writeable and holder.tobytes() != before.tobytes():
            holder[...] = before
        return
    now, then = ([*x, *x.values()] if isinstance(x, dict) else [*x] for x in (holder, before))
    if len(now) != len(then) or not all(map(is_, now, then)):
        holder.clear()
        (holder.update if isinstance(holder, (dict, set)) else holder.extend)(before)
