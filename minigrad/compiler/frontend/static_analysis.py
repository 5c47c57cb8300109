"""Finding from its bytecode all that a call could still read, without watching it run.

Watching a long loop costs several times what the loop does. So after a while the observer asks this
module, which assumes that every reachable instruction runs, on unknown operands. If it finds
anything that might be impure, it gives up, and the observer goes on watching.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from types import CodeType, FunctionType

import numpy as np

from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend import purity
from minigrad.compiler.frontend.guards import MISSING
from minigrad.compiler.frontend.instructions import instructions
from minigrad.compiler.frontend.reads import UNKNOWN, GuardSet

# With these, code can tell a tensor from its array, or make NumPy raise floating-point errors.
_TELLING = set(map(id, (isinstance, issubclass, type, getattr, hasattr, callable, id, np.isscalar)))
_TELLING |= {id(np.errstate)}
_SEEDS = {"seed", "rng", "random_state"}
_ATTRIBUTES = {"attribute", "set attribute", "any attribute"}


def guard_the_rest(guards: GuardSet) -> bool:
    """Guard all that the rest of a call could read. If that fails, change nothing, and say so."""
    trial, read = guards.fork(), set[tuple[int, int]]()
    try:
        while True:
            met = trial.use_all_met()
            unread = [x for x in trial.reachable() if (id(x[0]), id(x[1])) not in read]
            if not unread and len(met) == len(trial.use_all_met()):
                break
            for code, names in unread:
                read.add((id(code), id(names)))
                _read(trial, code, names)
    except Uncompilable:
        return False
    if any(id(x) in _TELLING or type(x) is np.errstate or _may_seed(x) for x in met):
        return False
    guards.take_over(trial)
    return True


def _may_seed(item: object) -> bool:
    """Tell whether one of the libraries' functions or classes may make something random."""
    members = vars(item).values() if issubclass(type(item), type) else [item]
    functions = [x.__func__ if type(x) is classmethod else x for x in members]
    return any(
        purity.is_trusted(f.__module__) and not _SEEDS.isdisjoint(f.__code__.co_varnames)
        for f in functions
        if type(f) is FunctionType
    )


def _read(guards: GuardSet, code: CodeType, names: Mapping[str, object]) -> None:
    guards.start(code)
    steps = list({step.offset: step for step in instructions(code).values()}.values())
    counts = Counter(step.action for step in steps)
    catches = counts["handle error"] > counts["leave with"]
    if catches or counts["import"] or counts["match"] or counts["match class"]:
        raise Uncompilable("only following it shows what it does")
    for before, step in pairwise([steps[0], *steps]):
        action, argument = step.action, step.argument
        if (action == "is" and before.action != "constant") or (
            action in _ATTRIBUTES and argument == "__class__"
        ):
            raise Uncompilable("only following it shows what it asks")
        if action in _ATTRIBUTES:
            guards.attribute(UNKNOWN, argument)
        elif action in ("global", "set global", "name"):
            builtins = names["__builtins__"]
            if guards.entry(names, argument) is MISSING:
                guards.meet((builtins if type(builtins) is dict else vars(builtins)).get(argument))
