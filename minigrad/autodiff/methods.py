"""A tensor's methods that heed traces, views and writes. Importing this gives them to `Tensor`."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np

from minigrad.autodiff import mutation, op
from minigrad.autodiff.arraylike import ArrayLike
from minigrad.autodiff.backward import sweep_into_grads
from minigrad.autodiff.extension import extend
from minigrad.autodiff.foreign import FAMILIAR, column_names
from minigrad.autodiff.mode import current_mode, is_traced
from minigrad.autodiff.swaps import set_items_unless_shuffling
from minigrad.autodiff.tensor import Tensor, concrete, is_leaf, is_tracked, shown, untracked
from minigrad.autodiff.types import DType, IndexLike
from minigrad.engine.graph import Node
from minigrad.engine.tensor import RULES, wrap
from minigrad.printing import printable

_init = Tensor.__init__


class TensorMethods(ArrayLike):
    """An array that records what is computed from it, so that gradients can flow back.

    Args:
        data: Anything array-like. It is copied.
        requires_grad: Whether to find gradients with respect to it. Integers become float64.
        name: A label for drawings and reports.
        dtype: The element type, if not that of `data`.

    >>> x = mg.Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * np.log(x)).sum().backward()
    >>> x.grad
    array([1.        , 1.69314718])
    """

    __slots__ = ()
    _is_array: bool  # Set on a tensor that was made, not computed; see `_augmented`.

    def __init__(
        self, data: Any, requires_grad: bool = False, name: str | None = None, dtype: DType = None
    ) -> None:
        self._alias, self._is_array = None, True
        columns = () if type(data) in FAMILIAR else column_names(data)
        if type(data) is float and dtype is None:
            self._node = Node(np.float64(data), requires_grad)
        elif isinstance(data := op.as_array(data), Tensor) and is_tracked(data):
            self._node = np.astype(data, dtype or data.dtype)._node  # type: ignore[call-overload]
        else:
            _init(
                self, data if dtype is None else op.as_array(np.array(data, dtype)), requires_grad
            )
        if requires_grad:
            self._node.requires_grad = True
        if name is not None:
            self.name = name
        if columns:  # So that a model can tell whether they are in its order.
            self._node.annotate(columns=columns)

    @property
    def data(self) -> Any:
        """The value, as an ndarray. Changing it leaves graphs that used the old value intact."""
        return mutation.lend(self)

    @data.setter
    def data(self, value: Any) -> None:
        mutation.assign(self, mutation.fitted(value, self, "data"))

    @property
    def grad(self) -> Any:
        """The gradient that `backward` found, as an ndarray, or `None`."""
        return mutation.lend_grad(self)

    @grad.setter
    def grad(self, value: Any) -> None:
        mutation.assign_grad(self, None if value is None else mutation.fitted(value, self, "grad"))

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back to this tensor."""
        return self.node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self.requires_grad:
            fresh = Tensor(self.detach(), wanted, self.name)
            fresh._node.notes = self._node.notes if self._node.op is None else fresh._node.notes
            self._node, self._alias, self._is_array = fresh._node, None, True

    @property
    def name(self) -> str | None:
        """The label in drawings and reports."""
        return self._node.note("name")

    @name.setter
    def name(self, name: str | None) -> None:
        mutation.own_node(self).annotate(name=name)

    def named(self, name: str) -> Tensor:
        """Set the name, and return this tensor.

        >>> (mg.Tensor(1.0) + 1).named("two").name
        'two'
        """
        self.name = name
        return self

    _sweep = staticmethod(sweep_into_grads)

    def detach(self) -> Tensor:
        """Return the same value with no gradient flowing back.

        >>> mg.Tensor(1.0, requires_grad=True).detach()
        Tensor(1.)
        """
        node = self.node
        if is_traced(node):
            twin = op.detach(self)
        else:
            twin = op.detach.noted(wrap(Node(node.value)), [node], [node.value])
        twin._is_array = getattr(self, "_is_array", False)
        return twin

    def copy(self, order: str = "C") -> Any:
        """Call `np.copy` on this tensor."""
        twin = RULES[np.copy](self, order)
        twin._is_array = getattr(self, "_is_array", False)
        return twin

    def item(self, *index: Any) -> Any:
        """Return one element as a Python number.

        >>> mg.Tensor([3.0], requires_grad=True).item()
        3.0
        """
        if is_traced(self.node) and self.size == 1:
            number = self.reshape(()).detach()  # jit hands it back as a Python number.
            number._node.annotate(item=True)
            return number
        return concrete(self, ".item()").item(*index)

    def __setitem__(self, index: IndexLike, value: Any) -> None:
        set_items_unless_shuffling(self, index, value)

    def _update(self, result: Any) -> Tensor:
        mutation.write(self, result)
        return self

    def _augmented(self, result: Any) -> Any:
        """Finish `t += x`. A computed number is never changed, like a NumPy scalar or a float."""
        if self.shape or getattr(self, "_is_array", False) or hasattr(self._alias, "base"):
            return self._update(result)
        return result if self.name is None else result.named(self.name)

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> np.ndarray:
        is_whole = dtype is not None and np.dtype(dtype).kind in "iu"  # It has no gradient to drop.
        value = untracked(self.detach() if is_whole else self, "Turning it into an ndarray")
        array = np.array(value, dtype=dtype)
        array.flags.writeable = bool(copy)  # A write to np.asarray(t) would never reach t.
        return array

    def __float__(self) -> float:
        return float(untracked(self, "float()").item())

    def __complex__(self) -> complex:
        return complex(untracked(self, "complex()").item())

    def __int__(self) -> int:
        whole = self.astype(np.int64) if is_traced(self.node) else self
        return int(concrete(whole, "int()").item())

    def __index__(self) -> int:
        return concrete(self, "Using it as a size or position").__index__()

    def __bool__(self) -> bool:
        truth = self != 0 if self.dtype.kind != "b" and is_traced(self.node) else self
        return bool(concrete(truth, "A Python branch"))

    def __hash__(self) -> int:
        """A number is found as its value is. Arrays, and what training changes, by identity."""
        node = self._node
        is_state = node.value.dtype.kind in "fc" and getattr(self, "_is_array", False)
        if node.value.ndim or node.requires_grad or is_state:
            return object.__hash__(self)
        return hash(concrete(self, "Using it as a key"))

    def __format__(self, spec: str) -> str:
        return format(shown(self), spec) if spec else repr(self)

    def __repr__(self) -> str:
        value = np.asarray(shown(self))
        parts = [np.array2string(value, separator=", ", prefix="Tensor(")]
        if value.dtype != np.float64:
            parts.append(f"dtype={value.dtype}")
        if self._node.requires_grad:
            parts.append("requires_grad=True")
        if self.name is not None:
            parts.append(printable(f"name={self.name!r}"))
        return f"Tensor({', '.join(parts)})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the value, the name and the gradient, but not the graph."""
        if current_mode().transforming:  # As when work is sent to another process.
            untracked(self, "Pickling")
        node, state = self.node, {"grad": self.grad}
        workers = sys.modules.get("multiprocessing")
        if node.requires_grad and not is_leaf(node) and workers and workers.parent_process():
            state = {"_computed_by": os.getpid(), **state}
        return Tensor, (concrete(self, "Pickling"), self.requires_grad, self.name), (None, state)

    def _lose_graph(self, process: int) -> None:
        """Make a worker's result refuse a backward pass, which could not reach what was sent."""
        if process != os.getpid():
            leaf = self._node
            self._node = Node(leaf.value, True, op.from_worker, [leaf], [leaf.value])
            self._node.annotate(name=leaf.note("name"), from_worker=True)

    _computed_by = property(fset=_lose_graph)

    def __deepcopy__(self, memo: Any = None) -> Tensor:
        if is_tracked(self) and (self.node.op is not None or current_mode().transforming):
            return self.copy()  # In the middle of a computation, a copy passes gradients on.
        twin = Tensor(self.detach(), self.requires_grad, self.name)
        twin.grad = self.grad
        return twin

    __copy__ = __deepcopy__


extend(Tensor, ArrayLike, TensorMethods)
