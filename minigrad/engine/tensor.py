"""`Tensor`, the ops that record what is computed from it, and their derivatives."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .graph import Array, Inputs, Node, gradients, toposort
from .mode import WATCHERS, current_mode

Function = Callable[..., Any]
Operand = Any  # A tensor, an array, a number or a list of numbers.
Axes = int | tuple[int, ...] | None


def _reflected(ufunc: np.ufunc) -> Function:
    """Make the method that Python calls for `2 - t` and the like."""
    return lambda self, other: RULES[ufunc](other, self)


class Tensor:
    """An array that records what is computed from it. It is a handle on one `Node` of a graph."""

    __slots__ = ("__weakref__", "_alias", "_is_array", "_node")  # `_is_array` is the library's.
    _alias: Any

    def __init__(self, data: Operand, requires_grad: bool = False, *, dtype: Any = None) -> None:
        value = numeric(np.array(data, dtype))
        if requires_grad and value.dtype.kind not in "fc":
            value = value.astype(np.float64)
        self._node, self._alias = Node(value if value.ndim else value[()], requires_grad), None

    def __add__(self, other: Operand) -> Array:
        return add(self, other)

    def __sub__(self, other: Operand) -> Array:
        return subtract(self, other)

    def __mul__(self, other: Operand) -> Array:
        return multiply(self, other)

    def __truediv__(self, other: Operand) -> Array:
        return divide(self, other)

    def __pow__(self, other: Operand) -> Array:
        return power(self, other)

    def __neg__(self) -> Array:
        return negative(self)

    def __matmul__(self, other: Operand) -> Array:
        return RULES[np.matmul](self, other)

    def __getitem__(self, index: Any) -> Array:
        return RULES[operator.getitem](self, index)

    __radd__, __rsub__, __rmul__ = map(_reflected, (np.add, np.subtract, np.multiply))
    __rtruediv__, __rpow__, __rmatmul__ = map(_reflected, (np.divide, np.power, np.matmul))

    def backward(self, grad: Operand = None) -> None:
        """Fill `.grad` throughout the graph. Leaves accumulate; the others hold this pass.

        Args:
            grad: The gradient with respect to this tensor. Needed unless it has one element.

        >>> x = Tensor([1.0, 2.0], requires_grad=True)
        >>> (x * x).backward([1.0, 10.0])
        >>> x.grad
        array([ 2., 40.])
        """
        root = self.node
        if not root.requires_grad:
            raise RuntimeError(
                "This tensor does not depend on any that needs a gradient. Make its inputs with "
                "requires_grad=True, and compute it outside no_grad()."
            )
        for node, g in self._sweep(toposort([root]), {root: seed_for(root.value, grad)}).items():
            node.grad = g if node.grad is None or node.op is not None else node.grad + g

    _sweep: Function = staticmethod(gradients)  # Seam: the library passes its own rule.

    @property
    def node(self) -> Node:
        """The node that holds this tensor's value now."""
        if self._alias is not None:  # Something through which the value may have been changed.
            self._alias.refresh(self)
        if WATCHERS:  # Seam.
            for watcher in WATCHERS[:]:
                watcher.see(self)
        return self._node

    @property
    def data(self) -> Array:
        """The value, to read or to change, as in a step of descent: `w.data -= lr * w.grad`."""
        value = self.node.value
        self._alias = self._alias or DataAlias(value)
        return self._alias.array

    @data.setter
    def data(self, value: Operand) -> None:
        np.copyto(self.data, value)

    @property
    def grad(self) -> Array:
        """The gradient that `backward` found. Set it to `None` before the next step."""
        return self.node.own_grad()

    @grad.setter
    def grad(self, value: Array) -> None:
        self.node.grad = value

    requires_grad = property(lambda self: self.node.requires_grad)
    shape = property(operator.attrgetter("_node.value.shape"), doc="The length of each axis.")
    ndim = property(operator.attrgetter("_node.value.ndim"), doc="The number of axes.")
    size = property(operator.attrgetter("_node.value.size"), doc="The number of elements.")
    dtype = property(operator.attrgetter("_node.value.dtype"), doc="The element type.")
    T = property(lambda self: transpose(self, tuple(range(self.ndim))[::-1]))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Array:
        """Add up all entries, or those along `axis`."""
        if axis is None and not keepdims:
            return sum_op(self, None)
        result = sum_op(self, tuple(range(self.ndim)) if axis is None else axis)
        return result if keepdims else reshape(result, result.data.squeeze(axis).shape)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Array:
        """Average all entries, or those along `axis`. Made of other ops, it needs no vjp."""
        result = self.sum(axis, keepdims)
        return result * (result.size / self.size)

    def reshape(self, *shape: Any) -> Array:
        """Give the entries another shape."""
        return reshape(self, shape[0] if len(shape) == 1 else shape)

    def detach(self) -> Array:
        """Return the same value with no gradient flowing back."""
        return wrap(Node(self.node.value))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Array:
        """NumPy calls this for `np.tanh(t)`, and for an operator with an ndarray on its left."""
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), args, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Array:
        """NumPy calls this for its other functions, such as `np.sum(t)`."""
        if function not in RULES:
            raise TypeError(f"{function.__name__} has no op. Add one to RULES, or pass .data.")
        return RULES[function](*args, **kwargs)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length.")
        return self.shape[0]

    def _use_data(self, *_: object, **__: object) -> Any:
        raise TypeError("That would leave the graph. To compare or convert, use .data.")

    # Python's and NumPy's defaults for these would give wrong answers in silence.
    __array__: Function = _use_data
    __bool__: Function = _use_data
    __float__: Function = _use_data
    __eq__ = _use_data

    def __isub__(self, other: Operand) -> Array:
        """`w -= step` under `no_grad` updates `w` itself. Otherwise it makes a new tensor."""
        if current_mode().grad:
            return self - other
        self.data = (self - other).data
        return self

    def __iadd__(self, other: Operand) -> Array:
        return self.__isub__(-other)

    def __repr__(self) -> str:
        return f"Tensor({self._node.value})"


class DataAlias:
    """The copy of a value that `.data` hands out. Seam: in the library, a view is an alias too."""

    def __init__(self, value: Array) -> None:
        self.array = np.array(value, order="C")

    def refresh(self, tensor: Any) -> None:
        """Take over what has been written into the copy. Old graphs keep the old value."""
        if self.array.tobytes() != tensor._node.value.tobytes():
            if tensor._node.op is not None:
                raise RuntimeError("This tensor was computed. Only the data of a leaf can change.")
            tensor._node.value = self.array.copy()


def wrap(node: Node) -> Array:
    """Make a tensor that is a handle on `node`."""
    tensor = object.__new__(Tensor)
    tensor._node, tensor._alias = node, None
    return tensor


class Op:
    """A function of arrays together with its derivatives. Calling it on a tensor records a node.

    Args:
        name: A label.
        forward: Computes the value from plain arrays, which it must not change.
        vjps: For each array argument, its vector-Jacobian product `vjp(g, out, *args)`. Given
            `g`, the gradient of the loss with respect to the result `out`, it returns that with
            respect to this argument. `None` if there is none. Any further arguments of the op
            are settings, such as an axis.

    To add an op, write its value and its vjps. To have NumPy's name for it work, enter it in
    `RULES` too, as in `RULES[np.sin] = Op("sin", np.sin, [lambda g, out, x: g * np.cos(x)])`.

    >>> cube = Op("cube", lambda x: x**3, [lambda g, out, x: g * 3 * x**2])
    >>> x = Tensor(2.0, requires_grad=True)
    >>> cube(x).backward()
    >>> float(x.grad)
    12.0
    """

    def __init__(self, name: str, forward: Function, vjps: Sequence[Function | None]) -> None:
        self.name, self.forward = name, forward
        self.vjps: Any = tuple(vjps)
        self.arrays = len(vjps)  # How many of the arguments are arrays.

    def __call__(self, *operands: Operand) -> Array:
        arrays = operands[: self.arrays]
        given = [typed(x, arrays) if type(x) is complex else x for x in arrays]
        given = [x if type(x) in READY else self.convert(x) for x in given]
        given += operands[self.arrays :]
        inputs = [x.node if isinstance(x, Tensor) else None for x in given]
        if not any(inputs):
            return self.forward(*given)  # With no tensor, there is nothing to record.
        mode = current_mode()
        requires_grad = mode.grad and any(node.requires_grad for node in inputs if node)
        if requires_grad or mode.interpreters:
            given = list(map(self.snapshot, given))
        args = [node.value if node else x for node, x in zip(inputs, given)]
        if mode.interpreters:  # Seam.
            return mode.interpreters[-1].apply(self, inputs, args, requires_grad)
        return self.record(self.forward(*args), inputs, args, requires_grad)

    def record(self, value: Array, inputs: Inputs, args: Any, requires_grad: bool) -> Array:
        """Return a result as a tensor, which points at its inputs if it needs a gradient."""
        if numeric(value).dtype.kind in "fc" and requires_grad:
            return wrap(Node(value, True, self, inputs, args))
        return wrap(Node(value))

    @staticmethod
    def snapshot(x: Operand) -> Operand:
        """Copy an array that its owner could change before the backward pass reads it."""
        changeable = type(x) is np.ndarray and (x.flags.writeable or x.base is not None)
        return x.copy("K") if changeable else x

    @staticmethod
    def convert(x: Operand) -> Operand:
        """Turn anything but a tensor into an array."""
        return x if isinstance(x, Tensor) else numeric(np.asarray(x))


# Operands of these types are not converted. As an array, 2.0 would widen float32 to float64.
READY = frozenset({Tensor, np.ndarray, float, int, bool, str, type(None), np.float64, np.float32})


def typed(x: complex, operands: Sequence[Operand]) -> Array:
    """Give `x` the type that it takes among `operands`, or Python would do `1j * np.float64(2)`."""
    return np.result_type(x, *[y.dtype for y in operands if hasattr(y, "dtype")]).type(x)


def numeric(array: Array) -> Array:
    """Return an array, unless it holds something other than numbers."""
    if array.dtype.kind not in "fciub":
        raise TypeError(f"A tensor holds numbers, not {array.dtype}. Convert the data first.")
    return array


def seed_for(value: Array, grad: Operand) -> Array:
    """Return the gradient that a sweep starts from: by default d loss / d loss, which is 1."""
    if grad is None:
        if value.dtype.kind == "c":
            raise TypeError("A gradient needs a real result, not a complex one. Take .real or abs.")
        if value.size != 1:
            raise ValueError(
                f"A gradient needs a result with one element, but this has shape {value.shape}. "
                "Reduce it first, as with .sum(), or pass the gradient of each element."
            )
        return np.ones(value.shape, value.dtype) if value.ndim else value.dtype.type(1)
    grad = Op.convert(grad)
    if grad.shape != value.shape:
        raise ValueError(
            f"The gradient has shape {grad.shape}, but the result has shape {value.shape}."
        )
    if grad.dtype.kind == "c" and value.dtype.kind != "c":
        raise TypeError("The gradient is complex, but the result is real. Pass its .real.")
    return (grad.conj() if grad.dtype.kind == "c" else grad).astype(value.dtype)  # See `sweep`.


# The table of derivatives. In each vjp, `g` is the gradient of the result `out`.
add = Op("add", operator.add, [lambda g, out, a, b: g, lambda g, out, a, b: g])
subtract = Op("subtract", operator.sub, [lambda g, out, a, b: g, lambda g, out, a, b: -g])
# The product rule: d(a b) = b da + a db.
multiply = Op("multiply", operator.mul, [lambda g, out, a, b: g * b, lambda g, out, a, b: g * a])
divide = Op(
    "divide", operator.truediv, [lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b]
)
power = Op(
    "power",
    operator.pow,
    [lambda g, out, x, y: g * y * x ** (y - (y != 0)), lambda g, out, x, y: g * out * np.log(x)],
)
negative = Op("negative", operator.neg, [lambda g, out, x: -g])
exp = Op("exp", np.exp, [lambda g, out, x: g * out])
log = Op("log", np.log, [lambda g, out, x: g / x])
sqrt = Op("sqrt", np.sqrt, [lambda g, out, x: g / (2 * out)])
tanh = Op("tanh", np.tanh, [lambda g, out, x: g * (1 - out * out)])
matmul: Op = Op(  # Of matrices, or stacks of them. `.mT` swaps the last two axes.
    "matmul",
    operator.matmul,
    [lambda g, out, a, b: matmul(g, b.mT), lambda g, out, a, b: matmul(a.mT, g)],
)
sum_op = Op(  # Summed axes keep length 1, so that `g` broadcasts back to the shape of `x`.
    "sum",
    lambda x, axes: np.add.reduce(x, axis=axes, keepdims=axes is not None),  # type: ignore[call-overload]
    [lambda g, out, x, axes: np.broadcast_to(g, x.shape)],
)
reshape = Op(
    "reshape", lambda x, shape: x.reshape(shape), [lambda g, out, x, shape: g.reshape(x.shape)]
)
transpose: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    [lambda g, out, x, axes: g.transpose([axes.index(axis) for axis in range(len(axes))])],
)


def _scatter_add(g: Array, out: Array, x: Array, index: Any) -> Array:
    gradient = np.zeros_like(x)
    np.add.at(gradient, index, g)  # An entry that is picked twice gets both gradients.
    return gradient


getitem = Op("getitem", operator.getitem, [_scatter_add])


def _matmul(a: Operand, b: Operand) -> Array:
    """Do `a @ b`, where a vector counts as a row on the left and as a column on the right."""
    a, b = Op.convert(a), Op.convert(b)
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    return matmul(a[None], b)[..., 0, :] if a.ndim == 1 else matmul(a, b)


# Seam: what NumPy's functions do with tensors. `minigrad.ops` adds the rest of NumPy.
RULES: dict[object, Function] = {
    np.add: add,
    np.subtract: subtract,
    np.multiply: multiply,
    np.divide: divide,
    np.power: power,
    np.negative: negative,
    np.exp: exp,
    np.log: log,
    np.sqrt: sqrt,
    np.tanh: tanh,
    np.matmul: _matmul,
    np.sum: Tensor.sum,
    np.mean: Tensor.mean,
    # A list or an array in the index could be changed before the backward pass reads it.
    operator.getitem: lambda x, index: getitem(x, copy.deepcopy(index)),
}
