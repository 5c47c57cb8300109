"""Changing a tensor without changing any graph that has used it.

No recorded value is ever written into. A change points the handle at a new value instead. Three
kinds of alias hold changes that a tensor has yet to take over, and are looked at whenever it is
used: the array that `.data` lent out, the tensor that it is a view of, and a log of small writes.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff.interpreters import interpreting
from minigrad.autodiff.mode import UntrackableError, current_mode, is_traced, switch
from minigrad.autodiff.op import as_array, identity, overwrite
from minigrad.autodiff.tensor import Tensor, constant, is_leaf, value_of
from minigrad.autodiff.types import IndexLike
from minigrad.autodiff.writes import writelog
from minigrad.autodiff.writes.strides import copy_like, lie_alike
from minigrad.autodiff.writes.writelog import Shadow, WriteLog, open_log
from minigrad.engine import tensor as engine
from minigrad.engine.graph import Array, Node
from minigrad.engine.tensor import RULES, Function, wrap

_MAX_DEPTH = 8  # A read from a log costs a step for each view that it was taken through.


class DataAlias(engine.DataAlias):
    """The engine's alias, for any tensor. It ends when the user lets go of the array."""

    array: Any

    def __init__(self, value: Array) -> None:
        self.array = np.array(value, order="C")
        self.lent = weakref.ref(self.array)

    def refresh(self, tensor: Tensor) -> None:
        """Take over what was written, and end the alias once nobody holds the array."""
        tensor._alias, array = None, self.lent()
        if array is not None and array.tobytes() != tensor._node.value.tobytes():
            with interpreting(traces=()):  # The write came before any trace, and has to outlast it.
                assign(tensor, array.copy())
        self.array = array = None  # Now only the user can keep it alive.
        self.array = self.lent()
        if self.array is not None:
            tensor._alias = self


class TracedDataAlias:
    """A `DataAlias` under a trace: `twin` stands for the array, and its writes reach `owner`."""

    __slots__ = ("owner", "twin")

    def __init__(self, owner: Tensor) -> None:
        self.owner, self.twin = owner, value_of(owner)
        self.twin._alias, self.twin._is_array = self, True

    def refresh(self, tensor: Tensor) -> None:
        """Do nothing: `write` passes each change on at once."""

    def pass_on(self) -> None:
        """Give the owner the twin's new value, unless the owner has been given another since."""
        if self.owner._alias is self:
            assign(self.owner, value_of(self.twin))
            self.owner._alias = self.twin._alias = self


class View:
    """Says that a tensor is a view of `base`, made by a linked list of `steps`.

    Attributes:
        grad: Whether it passes gradients to the base, unlike a view taken under `no_grad`.
        node: The base's node when the view was last taken from it; `value` was that node's.
        log: The base's log, if the view was last read from that, or is yet to be read.
        pieces: How many the log had at that read. Until then it is 0, and the tensor's node has
            only the right shape and dtype.
        written: Its last use was a logged write, so the gradient of its old value is not known.
    """

    __slots__ = ("base", "grad", "log", "node", "pieces", "steps", "value", "written")

    def __init__(
        self, base: Tensor, steps: Any, grad: bool = True, log: WriteLog | None = None
    ) -> None:
        self.base, self.steps, self.grad, self.log, self.pieces = base, steps, grad, log, 0
        self.node, self.value = None if log else base._node, base._node.value
        self.written = False

    def of(self, x: Array) -> Array:
        """Take the same view of `x`."""
        return _take(self.steps, x)

    def refresh(self, tensor: Tensor) -> None:
        """Take the view again if the base has changed."""
        base, self.written = self.base, False
        if base._alias and (log := open_log(base)) and self._read(log, tensor):
            return
        node = base.node if base._alias or current_mode().traces else base._node
        if (log := self.log) and log.flushed and self.pieces == len(log.pieces):
            (self.node, self.value), self.pieces = log.flushed, -1  # A flush changes no entry.
        if node is not self.node or node.value is not self.value:
            shadow = _shadow_of(tensor, node.note("shadow")) if log else None
            with switch(grad=self.grad):
                tensor._node = self.of(self.base)._node
            if shadow:
                shadow.bypassed.pop()  # This node does pass its gradient to the base.
                tensor._node.annotate(shadow=shadow)
            self.node, self.value, self.log = node, node.value, None
            self.grad = self.grad or not node.requires_grad

    def _read(self, log: WriteLog, tensor: Tensor) -> bool:
        """Bring the view up to date from the base's log, or tell that this takes a flush."""
        if self.log is not log or self.pieces != len(log.pieces):
            with switch(grad=self.grad):
                node = log.read(self.of, tensor._node.value)
            if node is None:
                return False
            if shadow := self.follow(log, tensor):
                node.annotate(shadow=shadow)
            tensor._node, self.node, self.log, self.pieces = node, None, log, len(log.pieces)
        return True

    def follow(self, log: WriteLog, tensor: Tensor) -> Shadow | None:
        """Move on to the log's last write without reading it. Return the view's shadow, if any."""
        self.grad, self.written = self.grad or not log.shadow, False
        if not (log.shadow and self.grad):
            return None
        if not (shadow := _shadow_of(tensor, log.shadow)):
            shadow = Shadow(self.of(log.shadow.value), [log.shadow], partial(_take, self.steps))
            tensor._node, self.node, self.log, self.pieces = Node(shadow.value), None, log, 0
            tensor._node.annotate(shadow=shadow)
        return shadow


class Part:
    """Says that a tensor is a view of `base` that ops can only copy: `.real`, or a traced row.

    Attributes:
        take: The op that gives this part.
        join: `join(z, part)` gives `z` with another such part.
    """

    __slots__ = ("base", "grad", "join", "node", "take", "value")

    def __init__(self, base: Tensor, take: Function, join: Function, grad: bool) -> None:
        self.base, self.take, self.join, self.grad = base, take, join, grad
        self.node, self.value = base._node, base._node.value

    @classmethod
    def of(cls, z: Array, take: Function, join: Function) -> Array:
        """Return `take(z)`, tied to `z`."""
        part = take(z)
        if isinstance(z, Tensor):
            part._alias = cls(z, take, join, part._node.requires_grad or not z._node.requires_grad)
        return part

    def refresh(self, tensor: Tensor) -> None:
        """Take the part again if the base has changed."""
        node = self.base.node
        if node is not self.node or node.value is not self.value:
            with switch(grad=self.grad):
                tensor._node = self.take(self.base)._node
            self.node, self.value = node, node.value


def _take(link: Any, x: Array) -> Array:
    steps = []
    while link:
        link, *step = link
        steps.append(step)
    for op, setting in reversed(steps):
        x = op(x, setting)
    return x


def _shadow_of(view: Tensor, whole: Shadow | None) -> Shadow | None:
    """Return a view's shadow, if that is a part of `whole` and not of an earlier one."""
    shadow = view._node.note("shadow")
    return shadow if shadow and shadow.bypassed and shadow.bypassed[-1][0] is whole else None


def view(op: Function, x: Array, setting: Any) -> Array:
    """Return `op(x, setting)`, tied to `x` wherever NumPy's result is a view."""
    if not isinstance(x, Tensor):
        return op(x, setting)
    alias = x._alias
    base, steps = (alias.base, alias.steps) if type(alias) is View else (x, None)
    if alias and (log := open_log(base)):
        if (result := _logged_view(log, op, x, setting)) is not None:
            return result
        own_node(base)
    result = op(x, setting)
    value, source = result._node.value, x._node.value
    if log := alias.log if type(alias) is View else None:  # Read from that, x shares no memory.
        value = op(source := alias.of(log.pieces[0].value), setting)
    if _shares(value, source):
        grad = result._node.requires_grad or not base._node.requires_grad
        result._alias = tie = View(base, (steps, op, setting), grad)
        tie.log, tie.pieces = log, -1
    return result


def _shares(value: Array, source: Array) -> bool:
    return value.base is source or (value.base is not None and np.may_share_memory(value, source))


def _logged_view(log: WriteLog, op: Function, x: Tensor, setting: Any) -> Tensor | None:
    """Do `view` for pending writes. A view is read only when used, so `D[i][j]` reads no row."""
    if type(outer := x._alias) is View:
        shadow = outer.follow(log, x)
    else:
        outer, shadow = View(x, None), log.shadow
    if shadow and len(shadow.bypassed) >= _MAX_DEPTH:
        return None
    grad = (outer.grad and current_mode().grad) or not log.shadow
    alias = View(outer.base, (outer.steps, op, setting), grad, log)
    source = outer.of(log.pieces[0].value)  # Its entries are old, but it lies as NumPy's would.
    if _shares(value := op(source, setting), source):
        result = constant(value)
        result._alias = alias
    elif outer.grad and (node := log.read(alias.of, value)):
        result = wrap(node)
    else:
        return op(x, setting)
    if shadow and grad:
        result._node.annotate(shadow=Shadow(value, [shadow], partial(_take, (None, op, setting))))
    return result


def _is_unread(alias: Any) -> bool:
    return type(alias) is View and alias.log is not None and not alias.pieces


def own_node(tensor: Tensor) -> Node:
    """Return a tensor's node without a look at `.data` or a base, but after any pending writes."""
    alias = tensor._alias
    return tensor.node if type(alias) is WriteLog or _is_unread(alias) else tensor._node


def strided_view(function: Function, compose: Function, x: Tensor, *settings: Any) -> Any:
    """Return NumPy's view `function(x, *settings)`, whose entries `compose` can only copy."""

    def take(x: Array, settings: Any) -> Array:
        if not isinstance(x, Tensor):
            return function(x, *settings)
        result = identity(compose(x, *settings))
        result._node.value = function(x._node.value, *settings)  # Equal, but sharing x's memory.
        return result

    return view(take, x, settings)


def lend(tensor: Tensor) -> Any:
    """Return the array behind `.data`, or under a trace the tensor that stands for it."""
    traced, alias = is_traced(tensor.node), tensor._alias
    if type(alias) is View:
        part = alias.of(whole := lend(alias.base))
        if isinstance(part, Tensor):
            part._alias = View(whole, alias.steps)
        return part
    if type(alias) is Part:
        return Part.of(lend(alias.base), alias.take, alias.join)
    if traced:
        if type(alias) is not TracedDataAlias:
            tensor._alias = TracedDataAlias(tensor)
        return tensor._alias.twin
    if type(alias) is not DataAlias or (array := alias.lent()) is None:
        tensor._alias = alias = DataAlias(tensor._node.value)
        array = alias.array
    return array


def dropped_into(tensor: Tensor, value: Any) -> Any:
    """Return the value that a tensor is to be set to, unless a transform waits for its gradient."""
    mode = current_mode()
    if mode.transforming and mode.grad and _needs_gradient(value) and _is_parameter(tensor.node):
        raise UntrackableError(
            "Setting a parameter's data drops the gradient that this transform is to find. Use "
            "mg.gradients(loss, model.parameters()), or set it to the value's .detach()."
        )
    return value_of(value)


def fitted(value: Any, tensor: Tensor, attribute: str) -> Any:
    """Copy what is assigned to `.data` or `.grad`, in the tensor's shape and dtype."""
    value = as_array(value)
    value = dropped_into(tensor, value) if attribute == "data" else value_of(value)
    if value.shape != tensor.shape:
        raise ValueError(
            f"Cannot set .{attribute} of a tensor of shape {tensor.shape} to an array of shape "
            f"{value.shape}. Reshape the array, or make a new tensor."
        )
    if value.dtype.kind == "c" and tensor.dtype.kind != "c":
        raise TypeError(
            f"Cannot set .{attribute} of a real tensor to complex numbers. Pass their .real, or "
            "make the tensor with dtype=complex."
        )
    if value.dtype.kind == "f" and tensor.dtype.kind not in "fc":
        return value.copy()
    return value.astype(tensor.dtype)


def assign(tensor: Tensor, value: Any) -> None:
    """Give a tensor a new value that nobody else will write into. No gradient is recorded."""
    if type(tensor._alias) is View or type(tensor._alias) is Part:
        with switch(grad=False):
            return write(tensor, value)
    if type(tensor._alias) is WriteLog:
        tensor._alias.refresh(tensor)  # Its node is still the one that older graphs hold.
    tensor._alias, traces = None, current_mode().traces
    node = tensor.node if traces else tensor._node
    if node.op is None and type(value) is not Tensor and not (traces and is_traced(node)):
        node.value = value
        return None
    with switch(grad=True):
        tensor._node = overwrite(tensor, value)._node
    tensor._node.annotate(name=node.note("name"), original=node.note("original", node))
    return None


def _is_parameter(node: Node) -> bool:
    """Tell whether a node is a leaf that needs a gradient, other than a transform's argument."""
    return node.requires_grad and is_leaf(node) and node.note("variable") is None


def _needs_gradient(value: Any) -> bool:
    return getattr(as_array(value), "requires_grad", False)


def _updates_allowed() -> bool:
    """Tell whether gradients are off, and not only because `predict` has switched them off."""
    mode = current_mode()
    return not mode.grad and (not mode.evaluating or mode.outer.evaluating)


def _laid_like(result: Array, old: np.ndarray) -> Array:
    """Give a tensor's next value the layout of its last, which a write in place would keep."""
    if not isinstance(result, Tensor):
        return result if lie_alike(result, old) else constant(copy_like(result, old))
    if not lie_alike(result.node.value, old):
        result = identity(result)
        result._node.value = copy_like(result._node.value, old)
    return result


def write(tensor: Tensor, result: Any) -> None:
    """Finish `tensor += x` and the like: make `result` the tensor's value."""
    if result.shape != tensor.shape:
        raise ValueError(
            f"A result of shape {result.shape} does not fit in place into a tensor of shape "
            f"{tensor.shape}. Write t = t + x in place of t += x."
        )
    if result.dtype != tensor.dtype:
        if not np.can_cast(result.dtype, tensor.dtype, "same_kind"):
            raise TypeError(
                f"A {result.dtype} result does not fit in place into a tensor of {tensor.dtype}. "
                "Make it from floats or complex numbers, or write t = t + x in place of t += x."
            )
        result = result.astype(tensor.dtype)
    node, alias = tensor.node, tensor._alias
    if node.value.ndim and not hasattr(alias, "base"):
        result = _laid_like(result, node.value)
    if type(alias) is View:
        set_items(tensor, ..., result)
        alias.written = False  # All its entries are replaced, so the write passes it no gradient.
    elif type(alias) is Part:
        write(alias.base, alias.join(alias.base, result))
    elif _is_parameter(node) and not _updates_allowed():
        raise RuntimeError(
            f"This would overwrite {tensor.name or 'a tensor'}, which was made with "
            "requires_grad=True. To compute with it, write y = y + x in place of y += x, or start "
            "from its .copy(). To update it, use `with mg.no_grad():` or its .data."
        )
    elif node.requires_grad and not current_mode().grad:
        assign(tensor, value_of(result))
    else:
        name = tensor.name
        tensor._node, tensor._alias = (
            (result if isinstance(result, Tensor) else Tensor(result)).node,
            None,
        )
        if name is not None:
            tensor.name = name
        if type(alias) is TracedDataAlias and tensor is alias.twin:
            alias.pass_on()


def set_items(tensor: Tensor, index: IndexLike, value: Any) -> None:
    """Do `tensor[index] = value`. A write to a view goes to its base."""
    alias = tensor._alias
    base = alias.base if type(alias) is View else tensor
    if base.size >= writelog.MIN_SIZE and _log_write(base, tensor, index, value):
        return None
    if _is_parameter(base.node) and current_mode().grad and not _needs_gradient(value):
        with switch(grad=False):  # Given plain numbers, it stays a parameter.
            return set_items(tensor, index, value)
    if base is tensor:
        return write(tensor, RULES["setitem"](tensor, index, value))
    places = alias.of(np.arange(base.size).reshape(base.shape))
    updated = RULES["setitem"](tensor, index, value)
    if np.bincount(places.ravel()).max(initial=0) > 1:
        raise ValueError("A broadcast tensor or a sliding window is read-only. Write to a .copy().")
    whole = RULES["setitem"](base.reshape(-1), places, updated).reshape(base.shape)
    return write(base, wrap(whole.node))


def _may_log(tensor: Tensor) -> bool:
    """Tell whether a small write into a tensor that is not a view may wait in a log."""
    mode, log = current_mode(), open_log(tensor)
    if log is not None:
        return mode.grad or not log.shadow
    node = tensor.node
    if tensor._alias or mode.anomaly or _is_parameter(node):
        return False
    local = not any(trace.is_older(tensor) for trace in mode.traces)
    return local and (mode.grad or not node.requires_grad)


def _log_write(base: Tensor, tensor: Tensor, index: IndexLike, value: Any) -> bool:
    """Do `set_items` by the base's log, or tell that it cannot be done so."""
    alias = None if tensor is base else tensor._alias
    if not _may_log(base) or (alias and not alias.grad):
        return False
    small = RULES["small write"](tensor, index, value, base.size // writelog.WRITE_RATIO)
    if small is None:
        return False
    piece = writelog.frozen(small[1])  # This may read the base, and so flush its log.
    log = open_log(base) or WriteLog(base)
    if alias:
        alias.written = (log.shadow or log.pieces[0]).requires_grad
    return log.append(base, alias and alias.of, small[0], piece)


def _grad_holder(tensor: Tensor, reading: bool) -> Node:
    traces, alias = current_mode().traces, tensor._alias
    node = tensor.node if traces or type(alias) is WriteLog else tensor._node
    if type(alias) is View and alias.written:
        if reading:
            raise RuntimeError(
                "This view was written into and not used since, so it has no gradient of its own. "
                "Index the .grad of its base, or use mg.gradients(loss, [base])."
            )
        alias.written = False
    if node.op is overwrite:
        node = node.note("original", node)
    if node.notes:
        node = node.notes.get("shadow", node)
    for trace in traces:
        trace.touch_grad(node, reading)
    if reading and type(node) is Shadow and type(node.grad) is list:
        node.grad = node.total(node.grad)
    return node


def grad_of(tensor: Tensor) -> Any:
    """Return a tensor's gradient, to read only, or `None`. Under a trace it is a tensor."""
    return _grad_holder(tensor, reading=True).grad


def lend_grad(tensor: Tensor) -> Any:
    """Return the array behind `.grad`. A sweep shares arrays among nodes, so it is a copy."""
    node = _grad_holder(tensor, reading=True)
    if not isinstance(node.grad, Tensor):
        return node.own_grad()
    if not getattr(node.grad, "_is_array", False):
        node.grad = wrap(node.grad.node)
        node.grad._is_array = True
    return node.grad


def assign_grad(tensor: Tensor, value: Any) -> None:
    """Set a tensor's gradient."""
    _grad_holder(tensor, reading=False).grad = value


def rebind(tensor: Tensor, node: Node, alias: object = None) -> None:
    """Point a handle at a node. No trace hears of it, and no view or graph follows."""
    tensor._node, tensor._alias = node, alias


@contextmanager
def restoring(tensors: Iterable[Tensor], nodes: Iterable[Node] = ()) -> Iterator[None]:
    """Put the tensors back as they are now after a block, in which they stand for `nodes`."""
    before = [(tensor, own_node(tensor), tensor._alias) for tensor in tensors]
    try:
        for (tensor, _, _), node in zip(before, nodes):
            rebind(tensor, node)
        yield
    finally:
        for state in before:
            rebind(*state)
