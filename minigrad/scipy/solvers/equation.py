"""A function of a real vector and of parameters, and its linearization at a point."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from minigrad.autodiff import Array, Tensor, as_array, is_complex, jvp, switch, vjp, vmap
from minigrad.autodiff.transforms.recording import RecordedCall
from minigrad.data import row_blocks
from minigrad.ops.vectors import Layout, joined

Values = Sequence[Array]
Rule = Callable[[Array, Array, Values], Array]
_FEW = 6  # Up to so many sweeps are quicker one by one than batched.
_unrecorded = switch(grad=False)


class Equation:
    """The right-hand side of an ODE, or the residual whose root is sought.

    Args:
        rule: `rule(t, x, values)` gives a vector as long as `x`. A residual ignores `t`.
        size: The length of `x`.
        examples: An array or a tensor like each parameter.
        free: Which parameters need a gradient; by default, as the examples do.

    Attributes:
        layout: That of the parameters in one vector.
        positions: The places of the free ones among those.
    """

    def __init__(
        self, rule: Rule, size: int, examples: Values, free: list[int] | None = None
    ) -> None:
        if free is None:
            free = [i for i, x in enumerate(examples) if x.requires_grad]
        self.rule, self.size, self.examples, self.free = rule, size, list(examples), free
        self.layout = Layout(examples)
        self.positions = np.r_[(slice(0), *(self.layout.spans[i] for i in free))]

    def varied(self, t: Array, values: Values) -> tuple[Callable[..., Array], list[Array]]:
        """Return the rule as a function of `x` and the free parameters, and their values."""

        def function(x: Array, *free: Array) -> Array:
            given = list(values)
            for i, value in zip(self.free, free):
                given[i] = value
            return self.rule(t, x, given)

        return function, [values[i] for i in self.free]

    def tangent(self) -> Equation:
        """Return the ODE for (x, dx), whose parameters are these and the free ones' tangents."""
        n, count = self.size, len(self.examples)

        def rule(t: Array, both: Array, values: Values) -> Array:
            function, free = self.varied(t, values[:count])
            return np.concatenate(jvp(function, (both[:n], *free), (both[n:], *values[count:])))

        examples = self.examples + [self.examples[i] for i in self.free]
        return Equation(rule, 2 * n, examples, [*self.free, *range(count, len(examples))])

    def transposed(self) -> Equation:
        """Return the residual Jᵀ u - g of u, whose parameters are g, x and these."""

        def rule(t: Array, u: Array, values: Values) -> Array:
            g, x, *rest = values
            return vjp(lambda x: self.rule(t, x, rest), x)[1](u)[0] - g

        vector = np.zeros(self.size)
        free = [0, 1, *[i + 2 for i in self.free]]
        return Equation(rule, self.size, [vector, vector, *self.examples], free)


class Linearization:
    """An equation's value and derivatives at one point, all in plain arrays."""

    def __init__(self, equation: Equation, t: Array, x: np.ndarray, values: Values) -> None:
        function, free = equation.varied(t, values)
        self._equation, self._free = equation, free
        self._call = RecordedCall(function, (x, *free), {}, range(1 + len(free)), False, later=True)
        self.value: np.ndarray = self._call.roots[0].value

    def pull(self, u: np.ndarray) -> np.ndarray:
        """Return uᵀ ∂f/∂x, followed by uᵀ ∂f/∂p for the free parameters."""
        with _unrecorded:
            return joined(self._call.pull([u]))

    def push(self, v: np.ndarray) -> np.ndarray:
        """Return ∂f/∂x v."""
        with _unrecorded:
            return self._call.push([v, *map(np.zeros_like, self._free)])[0]

    def matrix(self, rows: int | None = None) -> np.ndarray:
        """Return the matrix that `pull` multiplies by, or its first rows."""
        n = self._equation.size
        if n <= _FEW:
            return np.array([self.pull(u)[:rows] for u in np.eye(n)]).reshape(n, -1).T
        # In blocks, since each sweep of a batch holds a gradient for every parameter.
        parts = [range(n)[block] for block in row_blocks(n, n + len(self._equation.positions))]
        blocks = (np.eye(len(part), n, part.start) for part in parts)
        return np.concatenate([vmap(lambda u: self.pull(u)[:rows])(x) for x in blocks]).T


def as_vector(result: Array, state: np.ndarray) -> Array:
    """Return what the user's function gave as a real vector, laid out as the state is."""
    result = as_array(result)
    if is_complex(result) and not is_complex(state):
        raise TypeError(
            "The function gives complex values for a real state. Start from a complex one."
        )
    result = result + 0j if is_complex(state) else result
    return result if result.ndim == 1 and result.dtype == np.float64 else joined([result])


def has_tensor(*values: Array) -> bool:
    """Tell whether a VJP is being recorded."""
    return Tensor in map(type, values)
