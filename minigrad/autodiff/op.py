"""What an op says about itself beyond its derivatives, for the transforms to use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from minigrad.autodiff.errors.foreign import refuse_own_arithmetic
from minigrad.autodiff.extension import extend
from minigrad.autodiff.mode import is_traced
from minigrad.autodiff.paths import FROM_WORKER
from minigrad.autodiff.snapshots import shared_snapshot
from minigrad.engine import tensor as engine
from minigrad.engine.graph import Array, Node
from minigrad.engine.tensor import RULES, Function, Tensor, numeric, wrap

KINDS = ("elementwise", "linear", "bilinear", "reduction", None)
_REAL = np.dtype(float)


def as_array(x: Array) -> Array:
    """Turn anything array-like into numbers: an ndarray, or a tensor if it holds any."""
    if isinstance(x, Tensor) or (type(x) is np.ndarray and x.dtype.kind in "fc"):
        return x
    if isinstance(x, (list, tuple)) and _holds_tensor(x):
        return np.stack([as_array(item) for item in x])
    if type(x) is not np.ndarray and hasattr(x, "mask") and isinstance(x, np.ndarray):
        refuse_own_arithmetic([type(x)])
    if hasattr(x, "toarray"):
        raise TypeError("This takes no sparse matrix. Write a product with @, or pass .toarray().")
    array = np.asarray(x)
    if array.dtype.kind == "O":  # Fractions, huge integers, mixed columns of a DataFrame.
        numbers = [item if is_complex(item) else float(item) for item in array.flat]
        array = np.array(numbers).reshape(array.shape)
    return numeric(array)


def is_complex(x: object) -> bool:
    """Tell whether a number, an array or a tensor is of a complex type."""
    return getattr(x, "dtype", _REAL).kind == "c" or type(x) is complex


def conj(x: Array) -> Array:
    """Return the complex conjugate. Anything real is returned as it is, and nothing is recorded."""
    return x.conjugate() if getattr(x, "dtype", _REAL).kind == "c" or type(x) is complex else x


def _holds_tensor(items: Sequence[Any]) -> bool:
    types = set(map(type, items))
    if any(issubclass(each, Tensor) for each in types):
        return True
    nested = list in types or tuple in types
    return nested and any(isinstance(x, (list, tuple)) and _holds_tensor(x) for x in items)


class Op(engine.Op):
    """What the library's other sweeps may assume of an op. `describe` sets these facts.

    A VJP of complex numbers is the transpose: Re Σ vjp(g) dx = Re Σ g d(out). So a holomorphic op
    needs no conjugate, and a real argument takes the real part by itself.

    Attributes:
        kind: "elementwise" broadcasts its arguments. "linear" is linear in all of them together,
            and "bilinear" in each. The result of a "reduction" broadcasts against its argument,
            and each entry feeds one result. An elementwise VJP also gets tangents as `g`, so it
            has to be `g` times a slope, also for a complex `g` where `out` is real, or else
            `conj(g)`.
        batch: `batch(op, batched, *args)` does the op for a whole batch; see `batching`.
        selects: The op leaves entries out, and its VJPs pass them nothing of `g`, not even a NaN.
        overflow: `overflow(node)` names the nodes whose overflow may do no harm; see `overflow`.
        length: The op is the Euclidean norm of its arguments, with a kink at 0; see `kinks`.
        raises: Some values are an error, so a trace repeats the op even if its result is unused.
    """

    kind: str | None = None
    batch: Function | None = None
    selects: bool = False
    overflow: Callable[[Node], list[Node | None]] | None = None
    length: bool = False
    raises: bool = False

    def describe(self, **facts: object) -> Op:
        """Set some of the facts, and return this op."""
        for name, fact in facts.items():
            getattr(Op, name)  # A misspelled fact would be ignored.
            setattr(self, name, fact)
        return self

    def __repr__(self) -> str:
        return f"<op {self.name}>"


extend(engine.Op, Op)
if not TYPE_CHECKING:  # For a type checker, it stays the class that has the additions.
    Op = engine.Op
RULES["array"], RULES["snapshot"] = as_array, shared_snapshot


def operand(node: Node | None, value: Any) -> Any:
    """Return a recorded argument as a tensor, with the value that it had when it was used."""
    if node is None:
        return value
    return wrap(node) if node.value is value else overwrite(wrap(node), value)


def operands(node: Node, differentiable: bool) -> tuple[Array, Sequence[Array]]:
    """Return a node's value and arguments: as tensors where their use has to be recorded."""
    if not ((differentiable and node.requires_grad) or is_traced(node)):
        return node.value, node.args
    return wrap(node), list(map(operand, node.inputs, node.args))


def _graph_stayed_behind(g: Array, out: Array, x: Array) -> NoReturn:
    raise RuntimeError(FROM_WORKER)


# The ops that the engine itself needs. All others are in `minigrad.ops`.
identity = Op("identity", lambda x: x, [lambda g, out, x: g])
from_worker = Op("another process", lambda x: x, [_graph_stayed_behind])
# What a change of `.data` leaves in a graph: the new value, with gradients passing to the old one.
overwrite = Op("overwrite", lambda old, new: new, [lambda g, out, old, new: g, None])
detach = cast(Op, engine.detach)
for _op in (identity, from_worker, overwrite, detach):
    _op.describe(kind="elementwise")
