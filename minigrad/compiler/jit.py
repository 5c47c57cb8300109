"""`jit`: finding the machine code for each call of a function, or making it.

Calls with the same shapes, dtypes and Python arguments are of one *kind*. A kind has an *entry*
for each path through the function that has been compiled. A call that no entry suits is a *miss*.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import filterfalse
from operator import is_
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minigrad.autodiff import Tensor, current_mode, trees, value_of
from minigrad.autodiff.reach.draws import Reach
from minigrad.autodiff.transforms.buffers import call_with_buffers
from minigrad.autodiff.work import Work
from minigrad.compiler.errors import Failure, Uncompilable
from minigrad.compiler.frontend.calls import PlainCall
from minigrad.compiler.frontend.observer import Observer
from minigrad.compiler.frontend.reads import GuardSet
from minigrad.compiler.frontend.signatures import is_input, matcher, signature
from minigrad.compiler.frontend.tracing import CHANGES_STATE, MISS
from minigrad.compiler.runtime.ledger import Ledger
from minigrad.compiler.target.machine import UNAVAILABLE, available
from minigrad.extras import load

if TYPE_CHECKING:
    from minigrad.compiler.runtime.cache import CacheEntry

_MAX_SIGNATURES = 32
_MAX_ENTRIES = 8  # For each signature: branches taken, or Python states such as train and eval.
_PATIENCE = 8  # After this many misses close together, only the 16th, the 32nd, … is compiled.
# Inside a transform, a function of fewer ops is differentiated faster than its compiled call.
_WORTH_A_NODE = Work(ops=3, entries=0, products=0, kernels=0).seconds
_REFUSED_FOR = 256  # After this many calls, a function that was refused is looked at again.
_ERRATIC = (
    "its path keeps changing, as when the values decide how often a loop runs, and trying each "
    "compiled path takes longer than Python does; make a fixed number of passes"
)


class NotCompiledWarning(UserWarning):
    """`mg.jit` runs a function as it is, for the reason given. The results are still right."""


class CacheInfo(NamedTuple):
    """How many calls ran as machine code, and how many in Python."""

    hits: int
    misses: int


class _Kind:
    """All that is known about one kind of call.

    Attributes:
        switches: The mode's `grad`, `evaluating` and `transforming` in such calls.
        match: Gives the leaves of a call's arguments, if it is of this kind.
        entries: The compiled paths. It is a tuple, so that other threads can read it safely.
        refusal: Why such calls run uncompiled, if they do.
    """

    def __init__(self, switches: tuple[bool, ...] | None, match: Callable[..., Any]) -> None:
        self.switches, self.match, self.ledger = switches, match, Ledger()
        self.entries: tuple[CacheEntry, ...] = ()
        self.refusal: _Refusal | None = None
        self.quick_hits = 0  # Hits of the first entry that are not in the ledger yet.


class _Refusal:
    """Remembers why a function was not compiled, so that not every call tries again.

    During the first few calls, a change to what the function reads ends the refusal. Later, to
    save that check, it simply lasts for `_REFUSED_FOR` calls; or for ever if it `is_final`.
    """

    def __init__(self, reason: object, guards: GuardSet | None, is_final: bool = False) -> None:
        self.reason, self.is_final, self.calls = str(reason), is_final, 0
        self.guards = guards if guards and guards.same_objects() else None

    def holds(self) -> bool:
        self.calls += 1
        if self.calls < _PATIENCE:
            return self.guards is None or self.guards.same_objects()
        return self.is_final or self.calls < _REFUSED_FOR


class Compiled:
    """What `jit` returns: a function with its entries, by the signature of the call."""

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__ = f
        self._kinds: dict[Any, _Kind] = {}
        self._latest = _Kind(None, lambda args, kwargs: None)
        self._hits = self._misses = self._streak = self._hits_before = 0
        self._has_changed_state = False
        # One that is made inside a transform is made anew at each call, and never used twice.
        self._is_temporary = current_mode().transforming

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        mode = current_mode()
        # An enclosing `vmap`, `jit` or `detect_anomaly` has to see each op.
        if mode.interpreters or mode.observed or (mode.transforming and self._is_temporary):
            return call_with_buffers(self.__wrapped__, *args, **kwargs)
        kind, switches = self._latest, (mode.grad, mode.evaluating, mode.transforming)
        if kind.switches != switches or (leaves := kind.match(args, kwargs)) is None:
            leaves, found = self._look_up(args, kwargs, switches)
            if found is None:
                return self._miss(args, kwargs, switches, Failure(0))
            kind = found
        if (entries := kind.entries) and (result := entries[0].run(leaves)) is not MISS:
            self._hits += 1
            kind.quick_hits += 1
            return result
        if (result := self._try_others(kind, entries, leaves) if entries else MISS) is not MISS:
            self._hits += 1
            return result
        if kind.refusal is not None and kind.refusal.holds():
            if kind.refusal.calls < _PATIENCE:
                _warn(self.__wrapped__, kind.refusal.reason, 3)
        elif (avoids := self._worth_compiling(kind, entries)) is not None:
            return self._miss(args, kwargs, switches, avoids)
        self._misses += 1
        return call_with_buffers(self.__wrapped__, *args, **kwargs)

    def _try_others(self, kind: _Kind, entries: Sequence[CacheEntry], leaves: Sequence[Any]) -> Any:
        """Run the other entries after the first has failed, and bring the ledger up to date."""
        kind.ledger.hit(entries[0].cost, kind.quick_hits)
        kind.quick_hits, result = 0, MISS
        for entry in entries[1:]:
            if (result := entry.run(leaves)) is not MISS:
                kind.ledger.hit(entry.cost, 1, [each.cost for each in _failed(entries)])
                break
        if kind.ledger.is_losing(len(entries)):
            kind.entries, kind.refusal = (), _Refusal(_ERRATIC, None, is_final=True)
        return result

    def _worth_compiling(self, kind: _Kind, entries: Sequence[CacheEntry]) -> Failure | None:
        """Return the rare failures that a new entry has to avoid, or `None` to make none."""
        avoids = Failure(0)
        for entry in entries:
            avoids |= entry.failure & ~Failure.GUARD
        costs = [
            each.cost._replace(iterates=False) if avoids else each.cost for each in _failed(entries)
        ]
        return avoids if not costs or kind.ledger.miss(costs) else None

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Send the function alone. Machine code is made anew where it arrives."""
        f = self.__wrapped__
        if isinstance(f, FunctionType):
            home, names = sys.modules.get(f.__module__), f.__qualname__.split(".")
            if functools.reduce(lambda x, name: getattr(x, name, None), names, home) is self:
                f.__qualname__ += ".__wrapped__"  # As a decorator, this has taken its name.
        return jit, (f,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"

    def cache_info(self) -> CacheInfo:
        """Return how many calls ran as machine code, and how many in Python."""
        return CacheInfo(self._hits, self._misses)

    def show(self, /, *args: Any, **kwargs: Any) -> None:
        """Print the IR and the kernels that a call with these arguments runs.

        If no such call has been compiled yet, this makes one, with all its effects.

        >>> mg.jit(lambda x: np.sum(x * x)).show(np.ones(3))
        %0: f64[3] = slot
        %1: f64[3] = multiply(%0, %0)
        %2: f64[1] = reduce_add(%1, axes=(0,))
        ...
        kernel 0: once: add over i0 in 3
        ...
        """
        from minigrad.compiler.ir.printer import format_function, format_kernels
        from minigrad.compiler.passes.fusion import fuse_all

        def find() -> CacheEntry | None:
            leaves, found = self._look_up(args, kwargs, switches)
            return next((x for x in found.entries if x.suits(leaves)), None) if found else None

        mode = current_mode()
        switches = mode.grad, mode.evaluating, mode.transforming
        if find() is None:
            self._streak = 0  # Compile now, however many misses there have been.
            self._miss(args, kwargs, switches, Failure(0))
        if (entry := find()) is None:
            raise ValueError(f"This call of {self!r} runs uncompiled, so it has no IR to show.")
        function = entry.program.function
        print(format_function(function), *map(format_kernels, fuse_all(function)[1]), sep="\n\n")

    def _look_up(self, args: Any, kwargs: Any, switches: Any) -> tuple[Any, _Kind | None]:
        """Return the leaves of a call that is unlike the latest, and its kind, if that is known."""
        leaves, structure = trees.flatten((args, kwargs))
        kind = self._kinds.get((switches, structure, *map(signature, leaves)))
        self._latest = kind or self._latest
        return leaves, kind

    def _kind(self, switches: Any, structure: Any, leaves: Sequence[Any]) -> _Kind:
        """Return the kind of a call, and keep it in place of the oldest if there are too many."""
        key = switches, structure, *map(signature, leaves)
        self._latest = kind = self._kinds.get(key) or _Kind(switches, matcher(structure, leaves))
        # Replaced whole, so that other threads can read it meanwhile.
        others = [item for item in self._kinds.items() if item[0] != key][1 - _MAX_SIGNATURES :]
        self._kinds = dict([*others, (key, kind)])
        return kind

    def _miss(self, args: Any, kwargs: Any, switches: Any, avoids: Failure) -> Any:
        """Call the function, and compile it for the next call of this kind."""
        f = self.__wrapped__
        self._streak = 1 if self._hits - self._hits_before > 2 * _PATIENCE else self._streak + 1
        self._misses, self._hits_before = self._misses + 1, self._hits
        leaves, structure = trees.flatten((args, kwargs))
        in_a_graph = any(isinstance(x, Tensor) and not is_input(x) and x.node.op for x in leaves)
        if in_a_graph or (self._streak > _PATIENCE and self._streak & (self._streak - 1)):
            return call_with_buffers(f, *args, **kwargs)
        kind = self._kind(switches, structure, leaves)
        roots = [f, *filterfalse(is_input, leaves), *trees.classes_in(structure)]

        def call(leaves: Sequence[Any]) -> Any:
            args, kwargs = trees.unflatten(structure, leaves)
            return call_with_buffers(f, *args, **kwargs)

        def refuse(reason: object, guards: GuardSet | None) -> None:
            kind.refusal = _Refusal(reason, guards)
            _warn(f, reason, 5)

        def keep(entry: CacheEntry) -> None:
            if current_mode().transforming and entry.cost.plain < _WORTH_A_NODE:
                kind.refusal = _Refusal("", None, is_final=True)
                return
            older = kind.entries[: _MAX_ENTRIES - 1]  # One for a rare case is tried last.
            kind.entries, kind.refusal = (*older, entry) if avoids else (entry, *older), None

        try:
            if not available():
                raise Uncompilable(UNAVAILABLE)
            guards = GuardSet(roots)
        except Uncompilable as reason:
            refuse(reason, None)
            return call_with_buffers(f, *args, **kwargs)
        building = load("minigrad.compiler.runtime.building")  # It loads the code generator.
        if not (avoids or current_mode().transforming) and Reach(roots).may_scan():
            with contextlib.suppress(Uncompilable):
                entry = building.build_ahead(call, leaves, GuardSet(roots), Compiled)
                if (result := entry.run(leaves)) is not MISS:
                    keep(entry)
                    return result

        observer = Observer(guards, stops=False, inputs=filter(is_input, leaves))
        result = observer.call(lambda: call_with_buffers(f, *args, **kwargs))
        after, new_structure = trees.flatten((args, kwargs))
        if observer.refusal is not None:
            refuse(observer.refusal, guards)
        elif not (
            guards.unchanged() and new_structure == structure and all(map(is_, after, leaves))
        ):
            if self._has_changed_state:  # The first change may only set something up.
                refuse(CHANGES_STATE, None)
            self._has_changed_state = True
        elif Failure.SWEEP not in avoids or not _holds_nan(result):  # No mask removes a true NaN.
            try:
                plain = PlainCall(call, leaves, guards, result, observer)
                keep(building.build(plain, avoids, Compiled))
            except Uncompilable as reason:
                refuse(reason, guards)
        return result


def _failed(entries: Sequence[CacheEntry]) -> list[CacheEntry]:
    """List the entries whose code has run and failed, and clear their `failure`."""
    failed = [entry for entry in entries if entry.failure]
    for entry in failed:
        entry.failure = Failure(0)
    return failed


def _holds_nan(result: Any) -> bool:
    return any(np.any(value_of(x) != value_of(x)) for x in trees.flatten(result)[0])


def _warn(f: Callable[..., Any], reason: object, level: int) -> None:
    if current_mode().transforming:  # The manual promises no machine code there.
        return
    name = getattr(f, "__name__", type(f).__name__)
    warnings.warn(f"mg.jit runs {name} uncompiled: {reason}.", NotCompiledWarning, stacklevel=level)


def jit(f: Callable[..., Any]) -> Compiled:
    """Make a function that gives the same results as `f`, from machine code.

    `f` may be a pure function, a transform such as `mg.grad(g)`, or a whole training step that
    calls `backward()` and `optimizer.step()`. The first call runs `f` itself and compiles it. So
    does a call with other shapes, dtypes or Python arguments, one after a change to a global or
    closed-over value, and one that takes another Python branch. Where `f` cannot be compiled, it
    runs as it is, and a warning gives the reason.

    >>> fast = mg.jit(mg.grad(lambda x: np.sum(np.tanh(x) ** 2)))
    >>> [fast(np.full(2, x)).round(3) for x in (0.0, 1.0)]
    [array([0., 0.]), array([0.64, 0.64])]
    >>> fast.cache_info()
    CacheInfo(hits=1, misses=1)
    """
    return Compiled(f)
