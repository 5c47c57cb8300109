"""Calling a user's function on made-up input, in a way that leaves no trace."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from types import FunctionType

import numpy as np

from minigrad.autodiff.mode import switch
from minigrad.autodiff.packages import is_library, is_users_function, package_of
from minigrad.autodiff.reach.draws import Reach, resume, state_of
from minigrad.autodiff.reach.objects import Backup
from minigrad.interruptions import tolerating_errors

# Code that uses one of these names has an effect that cannot be undone.
_EFFECTS = {"print", "open", "write", "tofile", "to_csv", "dump", "backward"}
_EFFECTS |= {"save", "savez", "savetxt", "savez_compressed"}
_LEARNING = ("minigrad.train", "minigrad.view", "minigrad.sklearn", "minigrad.nn.feedback")


def may_try(reach: Reach) -> bool:
    """Tell whether `trial` can undo all that a call might do."""
    modules = {str(getattr(x, "__module__", "")) for x in reach.found.values()}
    trains = any(name.startswith(_LEARNING) for name in modules)
    trains = trains or ("fit" in reach.names and any("minigrad" in name for name in modules))
    return not (trains or reach.names & _EFFECTS or reach.obstacle())


@contextlib.contextmanager
def trial(reach: Reach) -> Iterator[None]:
    """Ignore a block's errors and warnings, and then undo its draws and its writes in `reach`."""
    with contextlib.ExitStack() as stack:
        for generator in reach.generators:
            stack.callback(resume, generator, state_of(generator))
        objects = list(reach.found.values())
        for x in reach.found.values():
            if is_users_function(x) or not is_library(package_of(type(x))):
                objects.append(getattr(x, "__dict__", None))  # A function has attributes too.
            if isinstance(x, FunctionType) and is_users_function(x):
                named = {name: x.__globals__[name] for name in reach.names & x.__globals__.keys()}
                stack.callback(x.__globals__.update, named)
                for cell in x.__closure__ or ():
                    with contextlib.suppress(ValueError):  # The variable has no value yet.
                        stack.callback(setattr, cell, "cell_contents", cell.cell_contents)
        stack.callback(Backup(objects).restore)
        with tolerating_errors(), switch(evaluating=True), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with np.errstate(all="ignore"):
                yield
