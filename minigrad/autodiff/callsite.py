"""Finding out, for an error message, what a line of the user's is calling."""

from __future__ import annotations

import dis
import linecache
import sys
from itertools import takewhile
from types import FrameType, ModuleType
from typing import NamedTuple

import numpy as np

_DOT = np.empty(0).dot
_LIBRARIES = {"minigrad", "numpy", "scipy", "pandas", "sklearn", "matplotlib", "torch", "jax"}
_LIBRARIES |= {"contextlib", "copy", "fractions", "functools", "statistics"}
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_SYMBOLS = {"MATRIX_MULTIPLY": "@", "MULTIPLY": "*", "ADD": "+", "SUBTRACT": "-"}  # Python 3.10.


class CallSite(NamedTuple):
    """What the user's innermost line is doing.

    Attributes:
        line: Its file, number and text.
        callee: What it calls, if that can be told.
        symbol: The operator that it applies instead, such as "@"; "[]=" for a write.
        library: The package other than ours that the call went into, if that is in Python.
    """

    line: str
    callee: object
    symbol: str
    library: str


def package_of(item: object) -> str:
    """Return the package that a function, a class or a method's object comes from."""
    owner = getattr(item, "__self__", None)
    item = item if owner is None or isinstance(owner, ModuleType) else owner
    return str(getattr(item, "__module__", type(item).__module__)).partition(".")[0]


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_users_raise(error: BaseException) -> bool:
    """Tell whether an error comes from a `raise` of the user's own."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    if step is None or _package(step.tb_frame) in _LIBRARIES:
        return False
    return dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]] == "RAISE_VARARGS"


def call_site() -> CallSite:
    """Describe the user's innermost line."""
    frame, entry = sys._getframe(), None
    while frame.f_back and _package(frame) in _LIBRARIES:
        frame, entry = frame.f_back, entry if _package(frame) == "minigrad" else frame
    path, number = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(path, number, frame.f_globals).strip()
    steps = _steps_so_far(frame)
    callee = _callee(frame, steps) if steps[-1].opname.startswith("CALL") else None
    is_mirror = str(getattr(callee, "__module__", "")).startswith("minigrad.scipy")
    if entry and (
        callee is None or callee is _DOT or (package_of(callee) == "minigrad" and not is_mirror)
    ):
        callee = _running(entry)  # As for an operator, or for mg.grad(scipy.linalg.expm)(A).
    line = f"{path}, line {number}" + (f": {text}" if text else "")
    return CallSite(line, callee, _symbol(steps[-1]), _package(entry) if entry else "")


def _steps_so_far(frame: FrameType) -> list[dis.Instruction]:
    steps = list(dis.get_instructions(frame.f_code))
    count = sum(step.offset <= frame.f_lasti for step in steps)
    return steps[: count + (steps[count - 1].opname == "PRECALL")]


def _symbol(step: dis.Instruction) -> str:
    if step.opname in ("STORE_SUBSCR", "STORE_SLICE"):
        return "[]="
    if step.opname in ("BINARY_SUBSCR", "BINARY_SLICE"):
        return "[]"
    if step.opname in ("BINARY_OP", "COMPARE_OP"):
        return step.argrepr
    return _SYMBOLS.get(step.opname.partition("_")[2], "")


def _callee(frame: FrameType, steps: list[dis.Instruction]) -> object:
    """Return what the last step calls, if that is spelled as a name with attributes.

    A frame does not show its stack, and native code has no frame. But the call's expression starts
    where the stack was last as low as it will be under the result.
    """
    depths, at_targets = [0], dict[int, int]()
    for step in steps:
        depth = depths[-1] = at_targets.get(step.offset, depths[-1])
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            at_targets[step.argval] = depth + dis.stack_effect(step.opcode, step.arg, jump=True)
        depths.append(depth + dis.stack_effect(step.opcode, step.arg, jump=False))
    start = max((i for i in range(len(steps)) if depths[i] < depths[-1]), default=0)
    pairs = zip(steps[start:-1], depths[start + 1 :])
    parts = [pair for pair in pairs if pair[0].opname not in ("PUSH_NULL", "EXTENDED_ARG")]
    if not parts or not parts[0][0].opname.startswith(_VARIABLES):
        return _computed(steps, depths, start)
    path = [step.argval for step, _ in takewhile(lambda x: x[0].opname in _ATTRIBUTES, parts[1:])]
    if any(depth == depths[-1] and x.opname != "LOAD_CONST" for x, depth in parts[len(path) + 1 :]):
        return _computed(steps, depths, start)
    item = {**frame.f_builtins, **frame.f_globals, **frame.f_locals}.get(parts[0][0].argval)
    for name in path:
        if isinstance(getattr(type(item), name, None), property):  # That would run it again.
            return None
        item = getattr(item, name, None)
    return item if callable(item) else None


def _computed(steps: list[dis.Instruction], depths: list[int], start: int) -> object:
    """Guess the callee in `f(x).g(y)`. Of native methods, only an ndarray's `dot` is common."""
    pairs = zip(steps[start:], depths[start:])
    names = [x.argval for x, depth in pairs if x.opname in _ATTRIBUTES and depth == depths[-1]]
    return _DOT if names[-1:] == ["dot"] else None


def _running(frame: FrameType) -> object:
    """Return the function or the method that a frame runs, even from within its decorator."""
    name, variables = frame.f_code.co_name, frame.f_locals
    if "self" in variables and hasattr(type(variables["self"]), name):
        return getattr(variables["self"], name)
    wrapped = (variables.get(free) for free in frame.f_code.co_freevars)
    inner = next((x for x in wrapped if hasattr(x, "__code__")), None)
    module = sys.modules.get(getattr(inner, "__module__", ""))
    return frame.f_globals.get(name) or getattr(module, getattr(inner, "__name__", ""), None)
