"""Reading a tensor without losing its gradient, or what a trace has to know."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from minigrad.autodiff.errors.culprits import lost_tensor
from minigrad.autodiff.mode import UntrackableError, current_mode, is_traced
from minigrad.autodiff.op import detach
from minigrad.engine.graph import Array, Node
from minigrad.engine.mode import WATCHERS
from minigrad.engine.tensor import wrap

if TYPE_CHECKING:  # The same class, with the methods that it is given there.
    from minigrad.autodiff.methods import Tensor
else:
    from minigrad.engine.tensor import Tensor


# A tensor's node and alias as they are: nothing is brought up to date, and no trace hears of it.
node_of: Callable[[Tensor], Node] = attrgetter("_node")
alias_of: Callable[[Tensor], Any] = attrgetter("_alias")


def was_made(tensor: Tensor) -> bool:
    """Tell a tensor that was made from data, or is a copy of such a one, from a computed one."""
    return getattr(tensor, "_is_array", False)


def mark_as_made(tensor: Tensor) -> None:
    """Have a tensor with no axes act as an array does, and not as a scalar."""
    tensor._is_array = True


def is_leaf(node: Node) -> bool:
    """Tell whether a node was made and not computed. A change of its `.data` does not count."""
    return node.note("original", node).op is None


def is_tracked(x: Array) -> bool:
    """Tell whether `x` is a tensor whose uses are being recorded."""
    if not isinstance(x, Tensor):
        return False
    return (x.node.requires_grad and current_mode().grad) or is_traced(x._node)


def value_of(x: Array) -> Array:
    """Return the value of `x`, to read only. Under a trace it stays a tensor, with no gradient."""
    if not isinstance(x, Tensor):
        return x
    if x._alias is None and not WATCHERS:
        return x._node.value
    return detach(x) if is_traced(x.node) else x._node.value


def concrete(x: Array, use: str) -> Array:
    """Return the plain value of `x` for a `use` that has no gradient, if the traces allow it."""
    if not isinstance(x, Tensor):
        return x
    node = x.node
    for trace in reversed(current_mode().traces):
        if node in trace.nodes:
            trace.concretize(node, use)
    return node.value


def shown(tensor: Tensor) -> Any:
    """Return the plain value of a tensor to write it as text, if the traces allow it."""
    node = tensor.node
    for trace in current_mode().traces:
        if node in trace.nodes:
            trace.show(node)
    return node.value


def untracked(tensor: Tensor, use: str) -> Any:
    """Return the plain value of a tensor, unless that would drop its gradient."""
    if tensor.node.requires_grad and current_mode().grad:
        raise UntrackableError(lost_tensor(use))
    try:
        return concrete(tensor, use)
    except UntrackableError as error:  # The trace keeps this very error, in case it is caught.
        error.args = (lost_tensor(use, is_traced=True),)
        raise


def constant(array: Array) -> Tensor:
    """Return an array as a tensor without copying it. Nothing may write into it meanwhile."""
    return wrap(Node(array))
