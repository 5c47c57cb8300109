"""Following, instruction by instruction, the Python code that a call really runs.

Python does not show its stack of values. So for each frame the top of that stack is worked out,
as far as it was built by plain look-ups. Any other instruction is taken to use all of it.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import resolve_name
from types import FrameType
from typing import Any, TypeVar

from minigrad.autodiff import custom, switch
from minigrad.autodiff.packages import is_standard, package_of
from minigrad.autodiff.transforms import loops
from minigrad.compiler.errors import Uncompilable
from minigrad.compiler.frontend import purity
from minigrad.compiler.frontend.guards import MISSING
from minigrad.compiler.frontend.instructions import Instruction, instructions, require_known_python
from minigrad.compiler.frontend.reads import UNKNOWN, GuardSet
from minigrad.compiler.frontend.static_analysis import guard_the_rest
from minigrad.extras import load
from minigrad.interruptions import handles_signal, raise_if_interruption

T = TypeVar("T")
_MAX_INSTRUCTIONS = 20_000_000
_LONG = 2_000  # After this many instructions, static analysis takes over if it can.
_TYPE_CHECKS = ("__instancecheck__", "__subclasscheck__")
_observed = switch(observed=True)
_pausing: list[int] = []  # The thread that has paused the garbage collector.


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """Pause the garbage collector. It would run finalizers, and go through a long trace often."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausing[:] = [_thread.get_ident()]
        gc.disable()
        yield
    finally:
        _pausing.clear()
        gc.enable()


def _collect_in_child() -> None:
    if _pausing and _pausing != [_thread.get_ident()]:  # That thread is not in the child.
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_collect_in_child)


def _set_trace(function: Callable[..., Any] | None) -> None:
    sys.settrace(function)  # VS Code's debugger prints a notice for each line that calls this.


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
        inputs: The arguments that traced tensors will replace.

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
        self.count, self._is_on = 0, False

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
                try:
                    _set_trace(enter := self._enter)
                    self._is_on = True
                    result = function(*args)
                finally:
                    # A debugger wraps `settrace` in Python code, which is no part of the call.
                    was_on, self._is_on = self._is_on, False
                    is_lost = was_on and sys.gettrace() is not enter
                    _set_trace(before)
        except _Stop:
            pass
        finally:
            del self._root
        if is_lost and self.refusal is None:  # Python stops tracing if an interruption hits us.
            self.refusal = Uncompilable("a debugger or a caught interruption hid a part of it")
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

    def stop_following(self) -> None:
        """Let the rest of the call run at full speed."""
        self._is_on = False
        _set_trace(None)

    def refuse(self, error: Exception) -> None:
        """Stop following the call, because of an error in doing so."""
        raise_if_interruption(error)
        known = isinstance(error, Uncompilable)
        self.refusal = error if known else Uncompilable(f"its code cannot be followed ({error!r})")  # type: ignore[assignment]
        self.stop_following()
        if self.stops:
            raise _Stop

    def _callers(self, frame: FrameType | None) -> Iterable[FrameType]:
        while frame is not None and frame is not self._root:
            yield frame
            frame = frame.f_back

    def _enter(self, frame: FrameType, event: str, argument: object) -> _Frame | None:
        if not self._is_on:
            return None
        code = frame.f_code
        try:
            if code.co_name not in _TYPE_CHECKS and self.guards.start(code):
                require_known_python()
                frame.f_trace = follower = _Frame(self, frame, self._path_of(frame))
                frame.f_trace_lines, frame.f_trace_opcodes = False, True
                return follower
            module = str(frame.f_globals.get("__name__"))
            known = purity.is_trusted(module) or is_standard(package_of(frame))
            known = known or module.startswith("namedtuple_")  # The constructor of one.
            if code.co_name in purity.SEEDING or not known:
                self._require_no_effect(frame)
        except Exception as error:
            self.refuse(error)
        return None

    def _require_no_effect(self, frame: FrameType) -> None:
        """Refuse unexpected code, unless it runs for an import, warning, type check or signal."""
        for each in self._callers(frame):
            module = str(each.f_globals.get("__name__"))
            if each.f_code.co_name in _TYPE_CHECKS or "importlib" in module or "warnings" in module:
                return
            if handles_signal(each):
                return
        if frame.f_code.co_name in purity.SEEDING:
            raise Uncompilable("it makes something random that has no seed; do that outside")
        name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        raise Uncompilable(f"it runs {name}, which is not known to be pure")

    def _path_of(self, frame: FrameType) -> Path:
        """Return where to note the instructions of a frame, for comparing two runs.

        Those of a primitive are dropped: they run more often under a trace, and are checked apart.
        """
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
        self.path = _Unordered() if is_standard(package_of(frame)) else path
        self.instructions = instructions(frame.f_code)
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
                self._step(frame, step.action, step.argument)
                if observer.count == _LONG and guard_the_rest(self.guards):
                    observer.stop_following()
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

    def _step(self, frame: FrameType, action: str, argument: Any) -> None:
        guards, stack = self.guards, self.stack
        if action == "variable":
            stack += [frame.f_locals.get(each, UNKNOWN) for each in argument]
        elif action == "store, then variable":
            stored = stack[-1] if stack else UNKNOWN
            self._use_all()
            is_same = argument[0] == argument[1]
            stack.append(stored if is_same else frame.f_locals.get(argument[1], UNKNOWN))
        elif action == "constant":
            stack.append(argument)
        elif action == "global":
            stack.append(self._global(frame, argument))
        elif action == "attribute":
            stack.append(guards.attribute(self._pop(), argument))
        elif action == "item":
            key = self._pop()
            stack.append(guards.item(self._pop(), key))
        elif action == "tuple" and len(stack) >= argument > 0 and self._are_classes(argument):
            stack[-argument:] = [_Classes(stack[-argument:])]
        elif action in ("format", "join") and self._spell(argument if action == "join" else 1):
            pass
        elif action == "is none":
            self._pop()
        elif action != "nothing":
            if action == "is":
                self._compare(self._pop(), self._pop())
            elif action == "call" and len(stack) > argument > 0:
                self._call(*stack[-argument - 1 :])
            elif action == "name":
                stack.append(self._global(frame, argument))
            elif action == "set global":
                self._global(frame, argument)
            elif action == "set attribute":
                guards.attribute(stack[-1] if stack else UNKNOWN, argument)
            elif action == "any attribute":
                guards.attribute(UNKNOWN, argument)
            elif action == "import":
                self._import("." * stack[-2] + argument, frame.f_globals.get("__package__"))
            elif action == "match class":
                guards.reflect()
            self._use_all()

    def _global(self, frame: FrameType, name: str) -> object:
        value = self.guards.entry(frame.f_globals, name)
        return self.guards.meet(frame.f_builtins.get(name, UNKNOWN)) if value is MISSING else value

    def _spell(self, count: int) -> bool:
        """Work out a piece of an f-string, since it may name an attribute. Tell if that worked."""
        pieces = self.stack[-count:]
        if len(pieces) != count or not {str, int}.issuperset(map(type, pieces)):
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
            self.guards.use_all(load(".".join(parts[: i + 1])) for i in range(len(parts)))


class _Classes(tuple[Any, ...]):
    """The second argument of `isinstance`, while it is on the stack."""
