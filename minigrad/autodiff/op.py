"""What an op says about itself beyond its derivatives, for the transforms to use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from minigrad.autodiff.extension import extend
from minigrad.autodiff.foreign import refuse_own_arithmetic
from minigrad.autodiff.paths import FROM_WORKER
from minigrad.autodiff.snapshots import shared_snapshot
from minigrad.engine import tensor as engine
from minigrad.engine.graph import Array, Inputs, Node, next_number
from minigrad.engine.tensor import Function, Tensor, numeric, wrap

KINDS = ("elementwise", "linear", "bilinear", "reduction", None)
# The elementwise ops whose slope is finite wherever their value is. Any other may have a pole.
_GENTLE = {"add", "subtract", "multiply", "negative", "identity", "copy", "astype", "overwrite"}
_GENTLE |= {"exp", "tanh", "sin", "cos", "square", "absolute", "sigmoid", "softplus", "gelu"}
_GENTLE |= {"relu", "leaky_relu", "radbas", "logaddexp", "real", "imag", "conjugate", "complex"}
_new = object.__new__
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


class DescribedOp(engine.Op):
    """A function of arrays together with its derivatives.

    Args:
        name: A label.
        forward: Computes the value from plain arrays, which it must not change.
        vjps: For each array argument, `vjp(g, out, *args)`: the gradient with respect to it,
            given the gradient `g` with respect to `out`. `None` if it has none. Later arguments
            are settings, such as an axis. If no argument has a gradient, the result is plain.
            For complex numbers it is the transpose: Re Σ vjp(g) dx = Re Σ g d(out). So a
            holomorphic op needs no conjugate. A real argument takes the real part by itself.
        kind: What the other sweeps may assume. "elementwise" broadcasts its arguments. "linear"
            is linear in all of them together, and "bilinear" in each. The result of a
            "reduction" broadcasts against its argument, and each entry feeds one result.
            An elementwise VJP also gets tangents as `g`, so it has to be `g` times a slope, also
            for a complex `g` where `out` is real, or else `conj(g)`.
        batch: `batch(op, batched, *args)` does the op for a whole batch; see `batching`.
        selects: The op leaves entries out, and its VJPs pass them nothing of `g`, not even a NaN.
        overflow: `overflow(node)` names the nodes whose overflow may do no harm; see `overflow`.
        length: The op is the Euclidean length of its arguments, with a kink at 0; see `kinks`.
        variadic: Any number of arrays, then one setting. One VJP lists all the gradients.
        raises: Some values are an error, so a trace repeats the op even if its result is unused.

    Attributes:
        steep: Its slope may be infinite somewhere; see `constants`.
        on_unrecorded: If set, it is called with `(node, op, inputs, args)` for a result that keeps
            no graph, to note there what a later look at the graph would have shown.
    """

    def __init__(
        self,
        name: str,
        forward: Function,
        vjps: Sequence[Function | None],
        kind: str | None = None,
        batch: Function | None = None,
        selects: bool = False,
        variadic: bool = False,
        raises: bool = False,
        overflow: Callable[[Node], list[Node | None]] | None = None,
        length: bool = False,
    ) -> None:
        _init(self, name, forward, vjps)
        self.kind = kind
        self.batch = batch
        self.selects = selects
        self.overflow = overflow
        self.length = length
        self.variadic = variadic
        self.raises = raises
        self.steep = kind == "elementwise" and not selects and name not in _GENTLE
        self.on_unrecorded: Function | None = None
        self.plain = not any(vjps)
        self.arrays = -1 if variadic else len(vjps)
        self.unary = self.binary = False  # Set for built-in ops, which the sweep trusts.

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def record(self, value: Array, inputs: Inputs, args: Any, requires_grad: bool) -> Array:
        if self.plain:
            return value
        result = _record(self, value, inputs, args, requires_grad)
        return result if result._node.op else self.noted(result, inputs, args)

    def noted(self, result: Tensor, inputs: Inputs, args: Sequence[Array]) -> Tensor:
        """Return a result that keeps no graph, once `on_unrecorded` has seen it."""
        if self.on_unrecorded is not None:
            self.on_unrecorded(result._node, self, inputs, args)
        return result

    convert = staticmethod(as_array)
    snapshot = staticmethod(shared_snapshot)


_init, _record = engine.Op.__init__, engine.Op.record
extend(engine.Op, DescribedOp)
if TYPE_CHECKING:
    Op = DescribedOp
else:
    Op = engine.Op


def recorded(value: Any, op: Op, inputs: Any, args: Any) -> Array:
    """Return `wrap(Node(value, True, op, inputs, args))`, in half the time."""
    result, node = _new(Tensor), _new(Node)
    node.value, node.op, node.inputs = value, op, inputs
    node.args, node.requires_grad, node.number = args, True, next_number()
    node.grad = node.notes = result._alias = None
    result._node = node
    return result


def operand(node: Node | None, value: Any) -> Any:
    """Return a recorded argument as a tensor, with the value that it had when it was used."""
    if node is None:
        return value
    return wrap(node) if node.value is value else overwrite(wrap(node), value)


def _graph_stayed_behind(g: Array, out: Array, x: Array) -> NoReturn:
    raise RuntimeError(FROM_WORKER)


# The ops that the engine itself needs. All others are in `minigrad.ops`.
identity = Op("identity", lambda x: x, [lambda g, out, x: g], "elementwise")
detach = Op("detach", lambda x: x, [None], "elementwise")
from_worker = Op("another process", lambda x: x, [_graph_stayed_behind], "elementwise")
# What a change of `.data` leaves in a graph: the new value, with gradients passing to the old one.
overwrite = Op("overwrite", lambda old, new: new, [lambda g, out, old, new: g, None], "elementwise")
