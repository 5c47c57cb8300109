"""The ways in which a gradient can be given: whole, as a backward pass, or as a descent step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Function, conj, is_complex, switch
from minigrad.autodiff.trees import tree_map
from minigrad.check import matching
from minigrad.check.arguments import follow
from minigrad.check.differences import EPS
from minigrad.check.matching import Gradients
from minigrad.check.program import Point, in_double
from minigrad.check.trial import Trial
from minigrad.ops.vectors import Layout, to_pairs

FAR = (0.01, 1, -1, 100, np.nan)  # If none of these moves changes the result, nothing does.


class Formula:
    """A claimed gradient of `weights @ result`: of the sum, unless Jacobians are returned.

    Attributes:
        weights: A row for each mix of the results that is judged.
        precision: The epsilon of the type that it is computed in.
        used: The variables that the result depends on.
    """

    source = "hand-written"

    def __init__(self, trial: Trial, function: Function) -> None:
        self.trial, self.program, self.function = trial, trial.program, function
        self.used = [i for i in range(len(self.program.point)) if self._is_used(i)]
        self.weights, self.precision = self._weights(np.random.default_rng(0)), EPS
        self.first = self.at(self.program.point)

    def _weights(self, rng: np.random.Generator) -> np.ndarray:
        if any(map(is_complex, self.trial.values)):
            raise TypeError(
                "A gradient needs a real result, but that of f is complex. Take .real or abs, or "
                "check a backward pass with vjp=."
            )
        trial, given = self.trial, self._given(self.program.point, np.ones(0))
        outputs, variables = trial.values[0].shape, self.program.variables
        self.jacobians = 1 < trial.result.size == trial.values[0].size and all(
            g.shape == outputs + variables[i].shape for i, g in given.items()
        )
        return rng.uniform(0.5, 1.5, (1, trial.result.size)) ** self.jacobians

    def _is_used(self, i: int) -> bool:
        # What is held fixed is not moved, except to tell an object's weights from its caches.
        is_fixed = i not in self.program.varied and not self.program.variables[i].inside
        return is_fixed or self.trial.depends_on(i, FAR)

    def _call(self, given: Sequence[Any], mix: np.ndarray) -> Gradients:
        args, _ = self._forward(given)
        return self._read(self.function(*args), args)

    def _forward(self, given: Sequence[Any]) -> tuple[Sequence[Any], Any]:
        """Call `f` first, since a backward pass may read what that left in an object."""
        program = self.program
        args = program.arguments([x.copy() if self._is_lent(x) else x for x in given])
        result = program.f(*args)
        fresh = program.arguments(given)
        return [new if hasattr(old, "shape") else old for old, new in zip(args, fresh)], result

    def _is_lent(self, x: object) -> bool:
        return type(x) is np.ndarray and not self.program.in_place

    def _read(self, result: Any, args: Sequence[Any]) -> Gradients:
        program = self.program
        found = matching.left_in(program, args, self.used)
        found |= matching.matched(program, result, self.used, found)
        return {i: self._theirs(program.numbers(g)) for i, g in found.items() if g is not None}

    def _theirs(self, g: Array) -> Array:
        """Convert a gradient to or from the convention of the arguments' framework."""
        framework = self.program.framework
        return conj(g) if framework and framework.conjugates else g

    def _given(self, point: Point, mix: np.ndarray) -> dict[int, np.ndarray]:
        self.program.surroundings.restore()  # A backward pass may add to what an earlier one left.
        with self.program.at(point) as (given, _), switch(grad=True):
            found = self._call(given, mix)
            varied = self.program.varied
            return {i: self.program.numbers(found[i]).copy() for i in varied if i in found}

    def at(self, point: Point) -> list[dict[int, np.ndarray]]:
        """Return, for each row of `weights`, the gradient of each variable that has one."""
        return [self.along(point, mix) for mix in self.weights]

    def along(self, point: Point, mix: np.ndarray) -> dict[int, np.ndarray]:
        """Return the gradients of `mix @ result`. That of a complex variable comes in pairs."""
        given, variables = self._given(point, mix), self.program.variables
        types = [np.finfo(np.result_type(g, 1.0)).eps for g in given.values()]
        self.precision = max(self.precision, *types, EPS)
        if self.jacobians:
            shaped = mix.reshape(self.trial.values[0].shape)
            given = {i: np.tensordot(shaped, g, shaped.ndim) for i, g in given.items()}
        return {
            i: to_pairs(g.astype(complex)) if is_complex(variables[i].given) else in_double(g)
            for i, g in given.items()
        }

    def jacobian(self, i: int, point: Point) -> np.ndarray:
        """Return the claim for one variable, with a row for each of `weights`."""
        return np.array([row[i].ravel() for row in self.at(point)])

    def blur(self, i: int) -> float:
        """Return the error that comes from the way in which the gradient is read."""
        return 0.0


class Backward(Formula):
    """A layer's `backward(g, *args)`, tried on random `g` of both signs."""

    jacobians = False

    def _weights(self, rng: np.random.Generator) -> np.ndarray:
        size = self.trial.result.size
        signs = rng.choice([-1, 1], size)
        return rng.uniform(0.5, 1.5, (2, size)) * [signs, -signs]

    def _pieces(self, mix: np.ndarray) -> Function:
        """Return a function that deals out `mix`, to each result in turn."""
        pieces = iter(Layout(self.trial.values).split(mix.copy()))
        return lambda y: next(pieces).reshape(np.shape(y))[()]

    def _call(self, given: Sequence[Any], mix: np.ndarray) -> Gradients:
        (args, result), piece = self._forward(given), self._pieces(mix)
        framework = self.program.framework

        def like(y: Any) -> Any:
            g: Any = None if isinstance(y, str) else self._theirs(piece(y))
            return framework.constant(g, y) if framework and framework.owns(y) else g

        return self._read(self.function(tree_map(like, result), *args), args)


class Theirs(Backward):
    """What PyTorch or JAX finds."""

    @property
    def source(self) -> str:  # type: ignore[override]
        return self.program.framework.name  # type: ignore[union-attr]

    def _call(self, given: Sequence[Any], mix: np.ndarray) -> Gradients:
        program = self.program
        return dict(enumerate(program.their_gradient(program.order, given, self._pieces(mix))))


class StepFormula(Formula):
    """An `update(*args)` that descends: the gradient is the change over minus the rate."""

    def __init__(self, trial: Trial, function: Function, lr: float) -> None:
        self.lr = lr
        super().__init__(trial, function)
        # A variable that stands still is not updated at all, unless it is plainly a parameter.
        for i, g in list(self.first[0].items()):
            if not (g.any() or matching.is_parameter(self.program, self.program.variables[i])):
                del self.first[0][i]

    def _call(self, given: Sequence[Any], mix: np.ndarray) -> Gradients:
        program = self.program
        before = [in_double(program.numbers(x)) for x in given]
        args, _ = self._forward(given)
        result = self.function(*args)
        after = [program.numbers(self._found(args, i)) for i in range(len(given))]
        if result is not None and all(map(np.array_equal, before, after)):
            new = matching.matched(program, result, self.used, ())
            after = [
                x if new.get(i) is None else program.numbers(new[i]) for i, x in enumerate(after)
            ]
        # A parameter that has changed its shape gives a gradient of that shape, to be reported.
        before = [x.reshape(y.shape) if x.size == y.size else y for x, y in zip(before, after)]
        return {i: (x - y) / self.lr for i, (x, y) in enumerate(zip(before, after))}

    def _found(self, args: Sequence[Any], i: int) -> Any:
        variable = self.program.variables[i]
        if hasattr(variable.source, "requires_grad"):
            return variable.source
        return follow(args, variable.path)

    def blur(self, i: int) -> float:
        source = self.program.variables[i].source
        eps = np.finfo(source.dtype).eps if self.program.in_place and np.ndim(source) else EPS
        return 4 * eps * np.abs(self.program.point[i]).max(initial=0) / self.lr
