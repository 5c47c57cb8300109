"""A user's function that a solver calls, as a function of all the tensors that it depends on.

Those are the tensors in `args`, and any older ones that it is seen to use while SciPy runs. To
call it with other values for the latter, their handles point at other nodes for a moment.
"""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType
from typing import TypeVar

import numpy as np

from minigrad.autodiff import (
    Array,
    Function,
    Node,
    Op,
    Tensor,
    Tree,
    UntrackableError,
    current_mode,
    is_tracked,
    node_of,
    switch,
    toposort,
    trees,
    wrap,
)
from minigrad.autodiff.interpreters import interpreting
from minigrad.autodiff.snapshots import shared_snapshot
from minigrad.autodiff.tensor import alias_of
from minigrad.autodiff.transforms.batching import Example
from minigrad.autodiff.writes.mutation import View, restoring
from minigrad.engine.graph import next_number
from minigrad.engine.mode import WATCHERS
from minigrad.interruptions import tolerating_errors

T = TypeVar("T")
Point = tuple[Array, ...]  # The arguments that the solver supplies, such as the time and the state.
_SAMPLES = 64  # Between half as many and so many of the solver's calls are kept, evenly spaced.
_BARE = frozenset({np.ndarray, float, np.float64})
_swapping = threading.RLock()
_CHANGED = (
    "The function that was given to {} no longer computes what it did then, and the derivative "
    "has to call it again. Pass whatever changes in args, or bind it as in `lambda y, t, k=k: ...`;"
    " and draw no random numbers in it."
)
# For an op's own work on plain arrays, of which no trace or transform has to know.
apart = interpreting(traces=(), anomaly=False, transforming=False, grad=True, loops=None)


class SolverOp(Op):
    """An op that calls a user's function. As a subclass, it is not repeated by a checkpoint.

    Attributes:
        tolerance: The relative error that the user allowed the solver, where that is known.
        precise: While this is set, solvers ignore the user's tolerances and work to about ten
            digits, which finite differences need. A root is refined only where it is recorded.
    """

    tolerance = 0.0
    precise = ContextVar("precise", default=False)


def plain(tree: Tree) -> Tree:
    """Replace tensors by their values. Under vmap, those are the first example's."""
    if type(tree) in _BARE:
        return tree
    return trees.tree_map(lambda x: x.node.value.copy() if isinstance(x, Tensor) else x, tree)


def with_plain_result(function: T) -> T:
    """Wrap a helper, such as a Jacobian, that may return tensors."""
    return (lambda *args: plain(function(*args))) if callable(function) else function  # type: ignore[return-value]


class _Uses:
    """Collects, for a `with` block, the tensors that this thread uses and that it has not made."""

    def __init__(self, swapped: Sequence[Tensor] = ()) -> None:
        self.found: dict[int, tuple[Tensor, Node]] = {}
        self.start, self._thread = next_number(), threading.get_ident()
        self._swapped = set(map(id, swapped))

    def __enter__(self) -> _Uses:
        WATCHERS.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        WATCHERS.remove(self)

    def see(self, tensor: Tensor) -> None:
        node, key = node_of(tensor), id(tensor)
        if threading.get_ident() != self._thread:
            if key in self._swapped:
                raise RuntimeError(
                    "Another thread is differentiating a solver whose function closes over this "
                    "tensor. Pass the tensor in the solver's args, or give each thread its own."
                )
        elif key in self._swapped or node.note("original", node).number < self.start:
            self.found.setdefault(key, (tensor, node))
        elif type(alias := alias_of(tensor)) is View and alias.log is not None:
            alias.base.node  # noqa: B018  (It was read from pending writes, not from its base.)


def _names_in(code: CodeType) -> set[str]:
    inner = [_names_in(each) for each in code.co_consts if type(each) is CodeType]
    return set(code.co_names).union(*inner)


def _as_bound_now(function: Function) -> Function:
    """Copy a function, so that its outer variables keep their objects when a loop moves on."""
    if type(function) is not FunctionType:
        return function
    cells = []
    for cell in function.__closure__ or ():
        try:
            cells.append(CellType(cell.cell_contents))
        except ValueError:  # It has no value yet.
            cells.append(cell)
    # With all the globals, each pass of a training loop would keep the last one's graph alive.
    wanted = _names_in(function.__code__) | {"__builtins__", "__name__", "__package__"}
    names = {name: function.__globals__[name] for name in wanted if name in function.__globals__}
    twin = FunctionType(function.__code__, names, None, function.__defaults__, tuple(cells))
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def _own_handle(x: Array) -> Array:
    return wrap(x.node) if type(x) is Tensor else x


def _numbers(result: Tree) -> np.ndarray:
    return np.concatenate([np.zeros(0, bool), *map(np.ravel, trees.flatten(plain(result))[0])])


class Callback:
    """A function `f(*point, *args)` that a solver calls.

    Args:
        solver: The solver's name, for messages.

    Attributes:
        tensors: Those in `args`, and after `watch` those that `f` closes over, as they were then.
    """

    def __init__(self, solver: str, function: Function, args: Tree) -> None:
        self.solver, self._function, self._args = solver, function, args
        self._leaves, self._structure = trees.flatten(args)
        self._places = [i for i, x in enumerate(self._leaves) if isinstance(x, Tensor)]
        self.tensors: list[Tensor] = [wrap(self._leaves[i].node) for i in self._places]
        self._closed: list[Tensor] = []  # The user's own handles.
        self._slots: list[int] = []  # The place of each in `tensors`.
        self._samples: list[tuple[Point, Tree]] = []
        self._calls, self._stride, self._records = 0, 1, True

    def watch(self, solve: Callable[[Function, Tree], T], *others: Tree) -> T:
        """Return `solve(f, args)` on plain values. `others` are the solver's further inputs."""
        args = plain(self._args) if self._places else self._args
        self._refuse_compilers([*self.tensors, *trees.flatten(others)[0]])
        with switch(transforming=bool(current_mode().traces)), _Uses() as self._uses:
            result = solve(self._sampled, args)
        slots: dict[Node, int] = {}
        # A transform in `f` makes passing handles on old nodes. Those die as we let go of them.
        used = [(weakref.ref(tensor), node) for tensor, node in self._uses.found.values()]
        self._uses.found.clear()
        for handle, node in used:
            slots.setdefault(node, len(self.tensors) + len(slots))
            if (tensor := handle()) is not None:
                self._closed.append(tensor)
                self._slots.append(slots[node])
        self.tensors += map(wrap, slots)
        self._refuse_compilers(self.tensors)
        return result

    def _refuse_compilers(self, inputs: Sequence[object]) -> None:
        for trace in current_mode().traces:
            if not isinstance(trace, Example) and any(
                isinstance(x, Tensor) and x.node in trace.nodes for x in inputs
            ):
                trace.refuse(f"{self.solver} calls back into Python as often as its values need")

    def _sampled(self, *args: Tree) -> Tree:
        """Do one of the solver's calls."""
        is_kept, self._calls = self._calls % self._stride == 0, self._calls + 1
        count = len(args) - len(self._args or ())
        point = tuple(map(copy.copy, args[:count])) if is_kept else ()
        if self._records:
            try:
                result = self._function(*args)
            except (UntrackableError, ValueError):
                # An ndarray as a buffer takes a tensor only if that records nothing.
                if not self._uses.found:
                    raise
                self._records = False
        if not self._records:
            with switch(grad=False):
                result = self._function(*args)
        if type(result) not in _BARE:
            given, result = result, plain(result)
            if is_kept and not self._uses.found:
                self._require_no_older_graph(given)
        if is_kept:
            self._samples.append((point, trees.tree_map(copy.copy, result)))
            if len(self._samples) == _SAMPLES:
                self._samples, self._stride = self._samples[::2], 2 * self._stride
        return result

    def _require_no_older_graph(self, result: Tree) -> None:
        roots = [node_of(x) for x in trees.flatten(result)[0] if isinstance(x, Tensor)]
        if any(node.number < self._uses.start for node in toposort(roots, self._uses.start)):
            raise UntrackableError(
                f"{self.solver} cannot follow a tensor into another thread. Pass it in args."
            )

    def keep(self, point: Point) -> None:
        """Prepare for later calls.

        Args:
            point: One near the solution but not on it, where a change of `f` cannot hide behind 0.
        """
        self._function = _as_bound_now(self._function)
        self._leaves = [shared_snapshot(x) for x in self._leaves]
        self._values = [node_of(x).value for x in self.tensors]
        self._probe = point
        self._expected = self._at_probe()

    def _numbers_at(self, point: Point, args: Tree) -> np.ndarray:
        return _numbers(self._function(*map(copy.copy, point), *args))

    def _at_probe(self) -> tuple[np.ndarray, set[int]]:
        with apart, np.errstate(all="ignore"), self._bound(self._values) as args:
            with _Uses(self._closed) as uses, tolerating_errors():
                return self._numbers_at(self._probe, args), uses.found.keys() & map(
                    id, self._closed
                )
            return np.zeros(0, bool), set()  # The point is outside its domain.

    def verify(self) -> None:
        """Raise unless `f` still gives what it gave."""
        now, used = self._at_probe()
        with apart, np.errstate(all="ignore"), self._bound(self._values) as args:
            found = [self._numbers_at(point, args) for point, _ in self._samples]
        expected = [_numbers(result) for _, result in self._samples]
        if now.size or self._expected[0].size:
            found.append(now)
            expected.append(self._expected[0])
        if used != self._expected[1] or not self._agree(found, expected):
            raise RuntimeError(_CHANGED.format(self.solver))

    def _agree(self, found: list[np.ndarray], expected: list[np.ndarray]) -> bool:
        if [x.shape for x in found] != [x.shape for x in expected]:
            return False
        a, b = np.array(found), np.array(expected)
        if np.array_equal(a, b):
            return True
        # A copy that lies otherwise in memory may round otherwise.
        eps = max(np.finfo(np.result_type(x, 1.0)).eps for x in (b, *self._values))
        sizes = np.abs(b * 1.0).max(0, where=np.isfinite(b), initial=0)
        return np.allclose(a, b, 0, eps**0.75 * sizes + 10 * eps * sizes.max(), equal_nan=True)

    @contextlib.contextmanager
    def _bound(self, values: Sequence[Array], is_plain: bool = True) -> Iterator[Tree]:
        """Give the `args` for a block, with these values in the place of `tensors`."""
        leaves = list(self._leaves)
        for i, value in zip(self._places, values):
            leaves[i] = wrap(value.node) if isinstance(value, Tensor) else value.copy()
        args = trees.unflatten(self._structure, leaves) or ()
        if not (self._closed or is_plain):
            yield args  # A watcher slows each op, and the plain calls have had one.
            return
        with _swapping if self._closed else contextlib.nullcontext(), _Uses(self._closed) as uses:
            given = map(values.__getitem__, self._slots)
            with restoring(self._closed, [x.node if type(x) is Tensor else Node(x) for x in given]):
                yield args
        if is_plain and uses.found.keys() - map(id, self._closed):
            raise RuntimeError(_CHANGED.format(self.solver))

    def again(self, solve: Callable[[Function, Tree], T], values: Sequence[Array]) -> T:
        """Return `solve(f, args)`, with these plain values in the place of `tensors`."""
        with apart, self._bound(values) as args:
            return solve(with_plain_result(self._function), args)

    def __call__(self, point: Point, values: Sequence[Array]) -> Tree:
        """Return `f` at a point. The result holds tensors only if the arguments do."""
        is_plain = Tensor not in map(type, (*point, *values))
        with self._bound(values, is_plain) as args:
            result = self._function(*map(_own_handle, point), *args)
            if is_plain:
                return plain(result)
            # A view, or a tensor that `f` closes over, is read before the handles go back.
            return trees.tree_map(_own_handle, result)

    def is_tracked(self, *others: Tree) -> bool:
        """Tell whether anything is being recorded for `tensors`, or for the solver's `others`."""
        return any(map(is_tracked, [*self.tensors, *trees.flatten(others)[0]]))


def nearby(x: Array) -> Array:
    """Return a point close to `x` that is in no way special."""
    wiggle = np.sin(np.arange(1, x.size + 1)).reshape(x.shape) ** 2
    return (x + 1e-3 * wiggle * (np.abs(x) + 1e-3)).astype(x.dtype)[()]
