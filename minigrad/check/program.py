"""The function under test, with its arguments taken apart into named float64 variables."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from types import ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from minigrad.autodiff import (
    Array,
    Function,
    Node,
    Shape,
    Tensor,
    as_array,
    is_complex,
    node_of,
    switch,
    value_of,
    wrap,
)
from minigrad.autodiff.backward import gradients_of
from minigrad.autodiff.interpreters import interpreting
from minigrad.autodiff.trees import flatten, unflatten
from minigrad.autodiff.writes.mutation import rebind, restoring
from minigrad.check.arguments import (
    Attribute,
    Key,
    Path,
    argument_names,
    as_arrays,
    follow,
    is_nested,
    is_numbers,
    spelled,
    walk,
)
from minigrad.check.differences import EPS
from minigrad.check.frameworks import Foreign, framework_of
from minigrad.check.surroundings import Surroundings
from minigrad.engine.graph import GradAccumulator
from minigrad.nn import Module
from minigrad.ops.vectors import from_pairs, to_pairs

Point = Sequence[np.ndarray]  # A real value for each variable: see `Variable.value`.
_SCALARS = int, float, complex


class Variable(NamedTuple):
    """An array to differentiate by.

    Attributes:
        name: As the user would write it.
        path: The keys that lead to it from the tuple of arguments.
        place: Its index in `Program.leaves`, or that of the object that holds it.
        given: Its value, in float64 or complex128.
        value: The same in real numbers. For a complex value, a last axis holds the two parts.
        source: What the user gave.
        inside: The last keys of `path`, which lead through an object or a module.
    """

    name: str
    path: Path
    place: int
    given: np.ndarray
    value: np.ndarray
    source: Any
    inside: Path

    @property
    def shape(self) -> Shape:
        """The shape that the user sees."""
        return self.given.shape


def widened(x: Any) -> Any:
    """Return short floats as float64 or complex128, and anything else as it is."""
    short = isinstance(x, (np.ndarray, np.inexact)) and x.dtype.char in "efF"
    return in_double(x) if short else x


def in_double(x: Array) -> Array:
    """Return a copy in float64 or complex128."""
    return x.astype(np.complex128 if is_complex(x) else np.float64)


def _mix(rng: np.random.Generator, shape: Shape, complex_valued: bool) -> np.ndarray:
    """Draw a weight for each entry of a result."""
    weights = rng.uniform(0.5, 1.5, shape)
    return weights + 1j * rng.uniform(0.5, 1.5, shape) if complex_valued else weights


class Program:
    """Calls a function at other values of its variables, and leaves no trace on the arguments.

    Args:
        f: The function.
        args: Its arguments.
        others: Further functions of the user's that will be called with them.
        wrt: The positions or names of what is to be varied. By default, everything is.
        rtol: The largest relative error to accept, if the user has set one.

    Attributes:
        varied: The numbers of the variables that are checked. The others are held fixed.
        required: Those that `wrt` names, so that they need a gradient whatever they are called.
        precision: The relative error of `f`'s results: float64's epsilon, or more with a solver.
        records_fixed: Record `f` with gradients for the fixed variables too.
        in_place: Write each point into the user's own arrays, since `f` reads them there.
        lifts: While recording `f`, turn the arrays in its globals and closures into tensors too.
    """

    def __init__(
        self,
        f: Function,
        args: Sequence[Any],
        others: Sequence[object] = (),
        wrt: Sequence[Key] | None = None,
        rtol: float | None = None,
    ) -> None:
        self.f, self.rtol, self.precision = f, rtol, float(EPS)
        self.order = 0  # How often the result is differentiated.
        self.in_place = self.lifts = self.records_fixed = False
        self.args = as_arrays(tuple(args))
        self.leaves, self.structure = flatten(self.args, records=False)
        self.names = argument_names(f, len(args))
        self._given, self._others = args, others
        self._parts = [list(walk(leaf)) for leaf in self.leaves]
        self.framework = framework_of([x for parts in self._parts for _, x in parts])
        found = self._find()
        floats = [v for v in found if self._value(v.source).dtype.kind in "fc"]
        # Integers are labels or sizes, unless there is nothing else to vary.
        everything = floats or ([] if self.framework else found)
        asked = [v for key in wrt or () for v in self._called(key, floats, found)]
        paths = {v.path for v in (*floats, *(asked or everything))}
        self.variables = [v for v in found if v.path in paths]
        if not self.variables:
            raise ValueError(
                "gradcheck found nothing to differentiate by. Call it as gradcheck(f, *args), with "
                "numbers, arrays, tensors, or an object or Module that holds some, among the args."
            )
        self.point = [variable.value for variable in self.variables]
        numbers = {v.path: i for i, v in enumerate(self.variables)}
        self.varied = list(dict.fromkeys(numbers[v.path] for v in asked or everything))
        # An object also holds data and settings, so naming it in `wrt` requires none of its arrays.
        named = (v for v in asked if not v.inside or {v.name, v.path[-1]} & {*(wrt or ())})
        self.required = {numbers[v.path] for v in named}

    def _called(self, key: Key, floats: list[Variable], found: list[Variable]) -> list[Variable]:
        """Find what one entry of `wrt` stands for: an argument, or else an array within one."""
        places = [i for i, name in enumerate(self.names) if key in (name, i, i - len(self.names))]
        for among in (floats, found):
            within = [v for v in among if isinstance(key, str) and key in (v.name, *v.path)]
            if chosen := [v for v in among if v.path[0] in places] or within:
                return chosen
        names = ", ".join(v.name for v in found)
        raise ValueError(f"wrt has {key!r}. Give a position, or a name from among: {names}.")

    def _find(self) -> list[Variable]:
        found: dict[object, Variable] = {}
        # These are the paths of `self.leaves`, since `flatten` leaves out `None` and strings.
        paths = [path for path, x in walk(self.args, is_nested) if type(x) not in (NoneType, str)]
        for place, (path, parts) in enumerate(zip(paths, self._parts)):
            for inside, x in parts:
                if (value := self._value(x)) is None or value.dtype.kind not in "fciu":
                    continue
                name = self.names[int(path[0])] + spelled((*path[1:], *inside))
                name = (isinstance(x, Tensor) and not inside and x.name) or name
                value = in_double(as_array(value))
                # A tensor is one variable wherever it stands, and so is an array within an object.
                shared = hasattr(x, "requires_grad") or (inside and type(x) is np.ndarray)
                variable = Variable(
                    name, (*path, *inside), place, value, to_pairs(value), x, inside
                )
                found.setdefault(id(x) if shared else variable.path, variable)
        return list(found.values())

    def _value(self, x: Any) -> Any:
        if self.framework is not None:
            return self.framework.numbers(x) if self.framework.owns(x) else None
        if type(x) in (int, float, complex) or is_numbers(x):
            return np.array(x)
        return value_of(x) if isinstance(x, (np.ndarray, np.number, Tensor)) else None

    def numbers(self, x: Any) -> Any:
        """Return a result or a gradient as a NumPy array."""
        if self.framework is not None and self.framework.owns(x):
            return self.framework.numbers(x)
        return as_array(value_of(x))

    def derivative(self) -> Program:
        """Return the program that gives the gradient of a weighted sum of this one's results."""
        program = copy.copy(self)
        program.order += 1
        return program

    def moved(self, i: int, x: np.ndarray) -> list[np.ndarray]:
        """Return the point with variable `i` at the flat array `x`."""
        return [*self.point[:i], x.reshape(self.point[i].shape), *self.point[i + 1 :]]

    def shrunk(self, share: float, rng: np.random.Generator) -> list[np.ndarray]:
        """Return a point at which each varied entry is smaller, by up to that share."""
        moved = (np.asarray(x * (1 - share * rng.random(x.shape))) for x in self.point)
        return [x if i in self.varied else self.point[i] for i, x in enumerate(moved)]

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Run on float64 copies of all that the modules hold, such as the state of dropout."""
        sources = [v.source for v in self.variables]
        self.surroundings = Surroundings([self.f, *self._others, *self._given, *sources])
        held = [t for x in self.leaves if isinstance(x, Module) for t in x.named_tensors().values()]
        # A model that `f` closes over is not widened, but its statistics are put back too.
        around = [x for x in self.surroundings.found.values() if isinstance(x, Module)]
        states = [t for x in around for t in x.named_tensors().values() if not t.requires_grad]
        kept = [Tensor(value_of(t), name=t.name) for t in states]
        copies = [Tensor(widened(value_of(t)), t.requires_grad, t.name) for t in held]
        with (
            ExitStack() as stack,
            restoring(states, map(node_of, kept)),
            restoring(held, map(node_of, copies)),
            np.errstate(all="ignore"),
            interpreting(anomaly=False),
        ):
            stack.callback(self.surroundings.restore)
            if self.framework is not None:
                stack.enter_context(self.framework.isolated(self.surroundings.values()))
            yield

    @contextmanager
    def at(self, point: Point, tensors: bool = False) -> Iterator[tuple[list[Any], list[Node]]]:
        """Yield the object to pass to `f` for each variable, and a new node for each.

        A tensor is pointed at its new node for a while, so `f` may also reach it by a closure.
        """
        free = range(len(point)) if self.records_fixed or not tensors else set(self.varied)
        values = (from_pairs(x, v.given)[()] for v, x in zip(self.variables, point))
        nodes = [Node(value, i in free) for i, value in enumerate(values)]
        own = [v.source for v in self.variables if isinstance(v.source, Tensor)]
        try:
            with restoring(own):
                if self.in_place and not tensors:
                    self.write(point)
                yield [self._stand_in(*pair, tensors) for pair in zip(self.variables, nodes)], nodes
        finally:
            if self.in_place:
                self.surroundings.restore()

    def write(self, point: Point) -> None:
        """Write a point into those of the user's arrays that can take it."""
        for v, value in zip(self.variables, point):
            if _is_writable(v.source) and value is not v.value:  # Some may be views of others.
                v.source[...] = from_pairs(value, v.given)

    def _stand_in(self, variable: Variable, node: Node, tensors: bool) -> Any:
        x = variable.source
        node.annotate(name=x.name if isinstance(x, Tensor) else None, variable=True)
        if self.framework is not None:
            return self.framework.variable(np.asarray(node.value), x)
        if isinstance(x, Tensor):
            rebind(x, node)
            return x
        if tensors and (node.requires_grad or self.lifts):
            return wrap(node)
        if self.in_place and _is_writable(x):
            return x
        return node.value.tolist() if type(x) is list else node.value.copy()

    def arguments(self, given: Sequence[Any]) -> tuple[Any, ...]:
        """Return the arguments with these in the variables' places. Objects are copies."""
        leaves = [x.copy() if type(x) is np.ndarray else x for x in self.leaves]
        placed: dict[int, list[tuple[Variable, Any]]] = {}
        for v, x in zip(self.variables, given):
            if not v.inside:
                leaves[v.place] = x
            elif x is not v.source:
                placed.setdefault(v.place, []).append((v, x))
        for place, pairs in placed.items():
            kept = [x for _, x in self._parts[place] if isinstance(x, (ModuleType, Tensor))]
            memo = {id(x): x for x in kept}
            memo |= {id(v.source): x for v, x in pairs if not isinstance(v.source, _SCALARS)}
            leaves[place] = copy.deepcopy(leaves[place], memo)
            for v, x in pairs:
                if isinstance(v.source, _SCALARS):
                    _put(follow(leaves[place], v.inside[:-1]), v.inside[-1], x)
        args = unflatten(self.structure, leaves)
        if not self.in_place:
            return args
        moved = {v.path[0] for v, x in zip(self.variables, given) if not _is_unmoved(v, x)}
        return tuple(
            new if i in moved else old for i, (old, new) in enumerate(zip(self._given, args))
        )

    def record(self, point: Point) -> tuple[list[Node], list[Node]]:
        """Call `f` on tensors. Return the nodes of its results, and those of the variables."""
        # Plain arguments are differentiated as mg.grad would, and tensors as `backward` would.
        plain = not any(isinstance(v.source, Tensor) for v in self.variables)
        with self.at(point, tensors=True) as (given, nodes), switch(grad=True, transforming=plain):
            args = self.arguments(given)
            own = {id(v.source): x for v, x in zip(self.variables, given) if self.in_place}
            with Surroundings([self.f, *args]).lifted(own) if self.lifts else nullcontext():
                roots = [_node(as_array(x)) for x in results_in(self.f(*args))]
            for order in range(self.order):
                seeds, rng = GradAccumulator(), np.random.default_rng(order)
                for root in roots:
                    if root.requires_grad:
                        seeds.add(root, _mix(rng, root.value.shape, is_complex(root.value)))
                varied = [nodes[i] for i in self.varied]
                roots = list(map(_node, gradients_of(seeds, varied, create_graph=True)))
        return roots, nodes

    def evaluate(self, point: Point) -> list[np.ndarray]:
        """Call `f` on the kind of arguments that it was given, and return its results."""
        if self.precision > EPS:  # A root can be made precise only where it is recorded.
            return [root.value for root in self.record(point)[0]]
        with self.at(point) as (given, _), switch(grad=False):
            return list(map(self.numbers, self._results(self.order, given)))

    def _results(self, order: int, given: Sequence[Foreign]) -> Sequence[Foreign]:
        if not order:
            return results_in(self.f(*self.arguments(given)))
        rng, framework = np.random.default_rng(order), self.framework

        def mix(y: Foreign) -> np.ndarray:
            return _mix(rng, np.shape(y), bool(framework and framework.is_complex(y)))

        return self.their_gradient(order - 1, given, mix, again=True)

    def their_gradient(
        self, order: int, given: Sequence[Foreign], weights: Function, again: bool = False
    ) -> Sequence[Foreign]:
        """Have PyTorch or JAX differentiate the sum of `weights(y) * y` over the results y."""
        framework = self.framework
        assert framework is not None

        def total(xs: Sequence[Foreign]) -> Foreign:
            pairs = [(y, weights(y)) for y in self._results(order, xs)]
            terms = [y * framework.constant(np.conj(w), y) for y, w in pairs if framework.owns(y)]
            return sum((term.real.sum() for term in terms), xs[0].real.sum() * 0)

        return framework.gradient(total, given, again)


def _is_writable(x: object) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "fc" and x.flags.writeable


def _is_unmoved(variable: Variable, x: object) -> bool:
    is_attribute = bool(variable.inside) and isinstance(x, (float, complex))
    return x is variable.source or (is_attribute and x == variable.given)


def _put(holder: Any, key: Any, value: object) -> None:
    if type(key) is Attribute and not isinstance(holder, tuple):
        object.__setattr__(holder, key, value)  # A dataclass may be frozen.
    elif not isinstance(holder, tuple):
        holder[key] = value


def _node(x: Any) -> Node:
    return x.node if isinstance(x, Tensor) else Node(x)


def results_in(result: Any) -> list[Any]:
    """List the numbers and arrays that a function returned."""
    results = [x for x in flatten(result)[0] if not isinstance(x, str)]
    if not results:
        raise TypeError(f"gradcheck needs a function that returns numbers, but got {result!r}.")
    return results
