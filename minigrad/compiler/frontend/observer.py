"""Following, instruction by instruction, the Python code that a call really runs.

Python does not show its stack of values. So for each frame the top of that stack is worked out,
as far as it was built by plain look-ups. Any other instruction is taken to use all of it.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from importlib.util import resolve_name
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

from minigrad.autodiff import custom, loops, switch
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend import purity
from minigrad.compiler.frontend.foresight import foresee
from minigrad.compiler.frontend.guards import MISSING
from minigrad.compiler.frontend.reads import UNKNOWN, GuardSet

T = TypeVar("T")
_MAX_INSTRUCTIONS = 20_000_000
_LONG = 2_000  # After so many instructions, the rest of a call is foreseen if it can be.
_IDLE = {"NOP", "RESUME", "PUSH_NULL", "KW_NAMES", "NOT_TAKEN"}
_NONE_TESTS = {
    f"POP_JUMP{way}_IF{no}_NONE" for way in ("", "_FORWARD", "_BACKWARD") for no in ("", "_NOT")
}
_TEXTS = {"FORMAT_VALUE", "FORMAT_SIMPLE", "BUILD_STRING"}
_TYPE_CHECKS = ("__instancecheck__", "__subclasscheck__")
_observed = switch(observed=True)


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """Pause the garbage collector. It would run finalizers, and go through a long trace often."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


class Instruction(NamedTuple):
    """One instruction, and where it stands."""

    name: str
    argument: Any
    function: str
    line: int | None
    offset: int


@functools.lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> dict[int, Instruction]:
    """Return each instruction by its offset, and by those of the prefixes that lengthen it."""
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    table: dict[int, Instruction] = {}
    offsets = []
    for each in dis.get_instructions(code):
        offsets.append(each.offset)
        if each.opname != "EXTENDED_ARG":
            line = lines.get(each.offset)
            step = Instruction(each.opname, each.argval, code.co_name, line, each.offset)
            table |= dict.fromkeys(offsets, step)
            offsets = []
    return table


class _Unordered(set[object]):
    append = set.add


Path = list[object] | _Unordered


class _Stop(BaseException):
    """Ends an observed call, past any `except Exception` of its own."""


class Observer:
    """Runs one call, and tells a `GuardSet` what it reads.

    Args:
        guards: Hears of each read.
        stops: End the call before it does anything that is not known to be pure. Otherwise it goes
            on unobserved.
        inputs: The arguments that other objects will stand in for.

    Attributes:
        refusal: Why the call cannot be compiled, if it cannot.
        path: Each instruction of the user's code that ran, and each answer about a type.
        passes: The same within a `scan`, in no order, since a trace runs only some of its passes.
    """

    def __init__(self, guards: GuardSet, stops: bool, inputs: Iterable[object] = ()) -> None:
        self.guards, self.stops, self.inputs = guards, stops, set(map(id, inputs))
        self.refusal: Uncompilable | None = None
        self.path: list[object] = []
        self.passes = _Unordered()
        self.count = 0

    @no_collections()
    def call(self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`, where `function` is one of ours."""
        if self.guards.is_complete or not self.guards.has_users_code:
            with _observed:
                return function(*args)
        self._root, before = sys._getframe(), sys.gettrace()
        self._root.f_trace_opcodes = True  # Python 3.12 reports none unless some frame asks first.
        try:
            with _observed:
                sys.settrace(self._enter)
                result = function(*args)
        except _Stop:
            pass
        finally:
            sys.settrace(before)
            del self._root
        if self.stops and self.refusal is not None:
            raise self.refusal
        return result

    def require_same_path(self, plain: Observer) -> None:
        """Refuse a trace that went another way than the `plain` call on the same values."""
        if self.guards.is_complete or (self.path, self.passes) == (plain.path, plain.passes):
            return
        shared = next((i for i, (a, b) in enumerate(zip(self.path, plain.path)) if a != b), None)
        last = next((x for x in self.path[:shared][::-1] if isinstance(x, Instruction)), None)
        raise Uncompilable(
            "it goes another way with tensors in place of its ndarrays and numbers"
            + (f", after line {last.line} of {last.function}" if last else "")
            + "; do not ask for their types, or catch what only a tensor raises"
        )

    def refuse(self, error: Exception) -> None:
        """Stop following the call."""
        known = isinstance(error, Uncompilable)
        self.refusal = error if known else Uncompilable(f"its code cannot be followed ({error!r})")  # type: ignore[assignment]
        sys.settrace(None)
        if self.stops:
            raise _Stop

    def _callers(self, frame: FrameType | None) -> Iterable[FrameType]:
        while frame is not None and frame is not self._root:
            yield frame
            frame = frame.f_back

    def _enter(self, frame: FrameType, event: str, argument: object) -> _Frame | None:
        code = frame.f_code
        try:
            if code.co_name not in _TYPE_CHECKS and self.guards.start(code):
                frame.f_trace = follower = _Frame(self, frame, self._path_of(frame))
                frame.f_trace_lines, frame.f_trace_opcodes = False, True
                return follower
            module = str(frame.f_globals.get("__name__"))
            known = purity.is_trusted(module) or purity.is_standard(code)
            known = known or module.startswith("namedtuple_")  # The constructor of one.
            if code.co_name in purity.SEEDING or not known:
                self._require_no_effect(frame)
        except Exception as error:
            self.refuse(error)
        return None

    def _require_no_effect(self, frame: FrameType) -> None:
        """Refuse code that nothing was seen to lead to, unless Python ran it for its own ends."""
        for each in self._callers(frame):
            module = str(each.f_globals.get("__name__"))
            if each.f_code.co_name in _TYPE_CHECKS or "importlib" in module or "warnings" in module:
                return
        if frame.f_code.co_name in purity.SEEDING:
            raise Uncompilable("it makes something random that has no seed; do that outside")
        name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        raise Uncompilable(f"it runs {name}, which is not known to be pure")

    def _path_of(self, frame: FrameType) -> Path:
        """The parts of a primitive run more often under a trace, and are checked by themselves."""
        in_a_scan = False
        for each in self._callers(frame.f_back):
            if isinstance(each.f_trace, _Frame):
                path = each.f_trace.inner_path
                return self.passes if in_a_scan and path is self.path else path
            if each.f_globals is vars(custom):
                return _Unordered()
            in_a_scan = in_a_scan or each.f_globals is vars(loops)
        return self.passes if in_a_scan else self.path


class _Frame:
    """Follows one frame. Python calls it before each instruction."""

    def __init__(self, observer: Observer, frame: FrameType, path: Path) -> None:
        self.observer, self.guards, self.inner_path = observer, observer.guards, path
        # Our own code calls the standard library too, and not as often under a trace.
        self.path = _Unordered() if purity.is_standard(frame.f_code) else path
        self.instructions = _instructions(frame.f_code)
        self.stack: list[Any] = []
        self.last: Instruction | None = None

    def __call__(self, frame: FrameType, event: str, argument: object) -> _Frame | None:
        observer = self.observer
        try:
            if observer.refusal is not None:
                return None
            if event == "opcode" and (step := self.instructions[frame.f_lasti]) is not self.last:
                self.last = step
                self.path.append(step)
                observer.count += 1
                if observer.count > _MAX_INSTRUCTIONS:
                    raise Uncompilable(f"it runs over {_MAX_INSTRUCTIONS:,} Python instructions")
                self._step(frame, step.name, step.argument)
                if observer.count == _LONG and foresee(self.guards):
                    sys.settrace(None)
            elif event == "return" and self.last is None and argument is not None:
                raise Uncompilable("this Python does not report its instructions")
        except Exception as error:
            observer.refuse(error)
        return self

    def _pop(self) -> Any:
        top = self.stack.pop() if self.stack else UNKNOWN
        if type(top) is not _Classes:
            return top
        list(map(self.guards.use, top))
        return UNKNOWN

    def _use_all(self) -> None:
        while self.stack:
            self.guards.use(self._pop())

    def _step(self, frame: FrameType, name: str, argument: Any) -> None:
        guards, stack = self.guards, self.stack
        if name.startswith("LOAD_FAST") or name == "LOAD_DEREF":
            names = argument if type(argument) is tuple else (argument,)
            stack += [frame.f_locals.get(each, UNKNOWN) for each in names]
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            stack.append(argument)
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            stack.append(guards.attribute(self._pop(), argument))
        elif name == "BINARY_SUBSCR":
            key = self._pop()
            stack.append(guards.item(self._pop(), key))
        elif name == "BUILD_TUPLE" and len(stack) >= argument > 0 and self._are_classes(argument):
            stack[-argument:] = [_Classes(stack[-argument:])]
        elif name in _TEXTS and self._spell(argument if name == "BUILD_STRING" else 1, argument):
            pass
        elif name in _NONE_TESTS:
            self._pop()
        elif name not in _IDLE:
            if name == "IS_OP":
                self._compare(self._pop(), self._pop())
            elif name in ("PRECALL", "CALL", "CALL_FUNCTION") and len(stack) > argument > 0:
                self._call(*stack[-argument - 1 :])
            elif name.endswith(("_GLOBAL", "_GLOBALS")) or name == "LOAD_NAME":
                value = guards.entry(frame.f_globals, argument)
                if value is MISSING:
                    value = guards.meet(frame.f_builtins.get(argument, UNKNOWN))
                stack += [value] if name.startswith("LOAD") else []
                if name == "LOAD_GLOBAL":
                    return
            elif name in ("STORE_ATTR", "DELETE_ATTR"):
                guards.attribute(stack[-1] if stack else UNKNOWN, argument)
            elif name in ("IMPORT_FROM", "LOAD_SUPER_ATTR"):
                guards.attribute(UNKNOWN, argument)
            elif name == "IMPORT_NAME":
                self._import("." * stack[-2] + argument, frame.f_globals.get("__package__"))
            elif name == "MATCH_CLASS":
                guards.reflect()
            self._use_all()

    def _spell(self, count: int, argument: object) -> bool:
        """Work out a piece of an f-string, since it may name an attribute. Tell if that worked."""
        pieces = self.stack[-count:]
        is_plain = argument in (count, None, (None, False)) and len(pieces) == count
        if not (is_plain and {str, int}.issuperset(map(type, pieces))):
            return False
        self.stack[-count:] = ["".join(map(str, pieces))]
        return True

    def _are_classes(self, count: int) -> bool:
        below = self.stack[-count - 2 : -count - 1]
        return below != [] and below[0] is isinstance

    def _compare(self, a: object, b: object) -> None:
        arrays = all(x is UNKNOWN or hasattr(type(x), "dtype") for x in (a, b))
        if arrays and not self.observer.inputs.isdisjoint((id(a), id(b))):
            raise Uncompilable("it asks whether an argument `is` another object; compare values")

    def _call(self, function: object, first: Any, *rest: Any) -> None:
        """Look closer at a call that asks about its argument, and does not use it."""
        if function is isinstance and len(rest) == 1:
            kinds = rest[0] if type(rest[0]) in (tuple, _Classes) else rest
            if first is not UNKNOWN and all(type(kind) is type for kind in kinds):
                self.path.append(issubclass(type(first), tuple(kinds)))
            del self.stack[-3:]
        elif function is type and not rest:
            self.path.append(type(first))
            self.guards.use_all([type(first)] if first is not UNKNOWN else [])
        elif (function is getattr or function is hasattr) and rest and type(rest[0]) is str:
            value = self.guards.attribute(first, rest[0])
            self.stack[-len(rest) - 2 :] = [value, *rest[1:]] if function is getattr else []

    def _import(self, name: str, package: str | None) -> None:
        with contextlib.suppress(ImportError):  # The instruction itself will raise it.
            parts = resolve_name(name, package).split(".")
            self.guards.use_all(import_module(".".join(parts[: i + 1])) for i in range(len(parts)))


class _Classes(tuple[Any, ...]):
    """The second argument of `isinstance`, while it is on the stack."""
