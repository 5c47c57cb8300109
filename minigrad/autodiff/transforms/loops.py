"""`scan`: a loop that carries a state along, and stacks what each pass gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import index

import numpy as np

from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.op import as_array
from minigrad.autodiff.reach.draws import Reach
from minigrad.autodiff.reach.trials import may_try, trial
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.trees import flatten, leaves_up_to, tree_map, unflatten
from minigrad.autodiff.types import Structure, Tree
from minigrad.engine.graph import Array, Node, Shape
from minigrad.engine.tensor import Function, wrap

Leaves = list[Array]
_ARRAYS = Tensor, np.ndarray, np.generic


def scan(
    f: Callable[[Tree, Tree], tuple[Tree, Tree]],
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Tree, Tree]:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`. Return the last carry and all `y`.

    Under `jit` and in `fit` it is one native loop, and `f` is traced for one pass only.

    Args:
        f: Its carry has to keep its nesting and its shapes.
        init: The first carry: an array or a number, or lists, tuples and dicts of them.
        xs: Arrays with one row for each pass, nested in any way; or `None`.
        length: The number of passes. It is needed only without `xs`.
        reverse: Go from the last row to the first. Each `y` still stands in its `x`'s row.

    >>> mg.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    leaves, structure = flatten(xs)
    arrays = list(map(as_array, leaves))
    count, (first, nesting) = _count(arrays, length), flatten(tree_map(_as_it_is_now, init))
    one_pass = Pass(f, nesting, structure)
    if count:
        carried, ys = (current_mode().loops or Unrolled()).scan(
            one_pass, first, arrays, count, reverse
        )
        return unflatten(nesting, carried), unflatten(one_pass.layout, map(_by_rows, ys))
    return unflatten(nesting, first), _no_rows(
        one_pass, flatten(tree_map(_as_it_is_now, init))[0], arrays
    )


def _by_rows(stack: Array) -> Array:
    """Lay a new stack out in C's order, so that it has the same views however the loop has run."""
    if not isinstance(stack, Tensor):
        return np.ascontiguousarray(stack)
    stack.node.value = np.ascontiguousarray(stack.node.value)
    return stack


def _no_rows(one_pass: Pass, carried: Leaves, arrays: Leaves) -> Tree:
    """Return the `ys` of no passes. Their shapes show in a trial pass, if that does no harm."""
    reach = Reach([one_pass.function])
    for fill in (np.ones, _identities, np.zeros) if may_try(reach) else ():
        with trial(reach):
            ys = one_pass(carried, [fill(a.shape[1:], a.dtype) for a in arrays])[1]
            return unflatten(one_pass.layout, [np.stack([y])[:0] for y in ys])
    return np.empty(0)


def _identities(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return np.ones(shape, dtype) * (np.eye(*shape[-2:], dtype=dtype) if len(shape) > 1 else 1)


class Pass:
    """The function of a scan, from the leaves of its arguments to those of its results.

    Attributes:
        layout: How `y` is nested, once the function has run.
    """

    def __init__(self, function: Function, carry: Structure, x: Structure) -> None:
        self.function, self._carry, self._x = function, carry, x
        self.layout: Structure = None
        self._has_run = False

    def __call__(self, carried: Leaves, rows: Leaves) -> tuple[Leaves, Leaves]:
        shapes = list(map(_shape, carried))
        result = self.function(unflatten(self._carry, carried), unflatten(self._x, rows))
        if not (isinstance(result, (tuple, list)) and len(result) == 2):
            raise TypeError("scan's function must return a pair (carry, y). y may be None.")
        # No two carries share memory. One that was changed in place is still its own.
        pairs = zip(carried, leaves_up_to(self._carry, result[0], "The carry"))
        carried = [new if new is old else _as_it_is_now(new) for old, new in pairs]
        if (found := list(map(_shape, carried))) != shapes:
            raise ValueError(f"The carry began with shapes {shapes}, but a pass gave {found}.")
        if not self._has_run:
            self.layout, self._has_run = flatten(result[1])[1], True
        ys = leaves_up_to(self.layout, result[1], "Each y")
        if any(y is None for y in ys):
            raise ValueError("Each y keeps its nesting, but one has None where it had a value.")
        return carried, list(map(_as_it_is_now, ys))


class Unrolled:
    """Loops as Python runs them. Seam: the compiler puts a subclass into the mode's `loops`."""

    def scan(
        self, one_pass: Pass, carried: Leaves, arrays: Leaves, count: int, reverse: bool
    ) -> tuple[Leaves, Leaves]:
        """Return the leaves of the last carry, and those of `ys`."""
        order, rows = slice(None, None, -1 if reverse else 1), []
        for i in range(count)[order]:
            carried, y = one_pass(carried, [a[i].copy() for a in arrays])
            rows.append(y)
        return carried, list(map(np.stack, zip(*rows[order])))

    def condense(
        self, roots: Sequence[Node], since: float | None, kept: Sequence[Node] = ()
    ) -> list[Node]:
        """Roll up the loops that are about to be swept or batched. Return what stands for `roots`.

        Args:
            roots: Where that starts.
            since: The nodes from this number on may go; by default those not yet swept.
            kept: Nodes whose gradient is wanted.
        """
        return list(roots)

    def are_among(self, nodes: Iterable[Node]) -> bool:
        """Tell whether any of these nodes stands for a whole loop."""
        return False

    def spares(self, node: Node) -> bool:
        """Tell whether a sweep may leave out a node's marks, and look for NaN at its end."""
        return False

    def spares_constants(self) -> bool:
        """Tell the same of the masks of constant entries."""
        return False


def _shape(x: Array) -> Shape | None:
    return x.shape if isinstance(x, _ARRAYS) else None if x is None else np.shape(x)


def _count(arrays: list[Array], length: int | None) -> int:
    if not all(a.ndim for a in arrays):
        raise ValueError(
            "xs needs a row for each pass, but holds a single number. A list counts as separate "
            "arrays, so pass np.array of it."
        )
    lengths = {len(a) for a in arrays} | (set() if length is None else {index(length)})
    if len(lengths) != 1 or min(lengths) < 0:
        raise ValueError(
            f"scan needs one number of passes from xs or length, not {sorted(lengths)}."
        )
    return lengths.pop()


def _as_it_is_now(x: Array) -> Array:
    """Return a value that a later write into `x` does not change, nor the other way round."""
    if isinstance(x, Tensor):
        return x.copy() if x.node.op is None else wrap(x.node)
    return x.copy() if isinstance(x, np.ndarray) else x
