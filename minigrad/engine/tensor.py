"""`Tensor`, the ops that record what is computed from it, and their derivatives."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .graph import FLOAT, Array, Inputs, Node, SparseGrad, gradients, toposort
from .mode import RULES, WATCHERS, Function, current_mode, extended

Self = TypeVar("Self", bound="Tensor")
Operand = Any  # A tensor, an array, a number or a list of numbers.
Axes = int | tuple[int, ...] | None


def _reflected(ufunc: np.ufunc) -> Function:
    """Make the method that Python calls for `2 - t` and the like."""
    return lambda b, a: RULES[ufunc](a, b) if type(a) in PLAIN else _mixed(ufunc, a, b)


def _mixed(ufunc: np.ufunc, a: Operand, b: Operand) -> Array:
    """Do an operator with an operand of another type. Seam: that may have its own arithmetic."""
    return RULES["operator"](ufunc, a, b) if "operator" in RULES else RULES[ufunc](a, b)


def _view(op: Op, x: Tensor, setting: object) -> Array:
    return RULES.get("view", Op.__call__)(op, x, setting)  # Seam: it may follow writes into `x`.


def _in_place(tensor: Tensor, result: Tensor) -> Tensor:
    """`w -= step` under `no_grad` updates `w` itself. Otherwise it makes a new tensor."""
    if not current_mode().grad:
        tensor.data, result = result.data, tensor
    return result


def _from_rules(key: object) -> Function:
    """Make a method that only the library has. Python's default for it would be silently wrong."""
    return lambda *args, **options: RULES.get(key, _refuse)(*args, **options)


def _refuse(*_: object, **__: object) -> None:
    raise TypeError("The engine alone has no rule for this. Add one to RULES, or use .data.")


class Tensor:
    """An array that records what is computed from it, so that gradients can flow back.

    Args:
        data: Anything array-like. It is copied.
        requires_grad: Whether to find gradients with respect to it. Integers become float64.
        name: A label for drawings and reports.
        dtype: The element type, if not that of `data`.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * np.log(x)).sum().backward()
    >>> x.grad
    array([1.        , 1.69314718])
    """

    # A tensor is a handle on a `Node`. Its alias, if any, is another way to write into its value.
    __slots__ = ("__weakref__", "_alias", "_is_array", "_node")

    def __init__(
        self, data: Operand, requires_grad: bool = False, name: str | None = None, dtype: Any = None
    ) -> None:
        make = leaf if type(data) is float else extended(leaf)
        self._node: Node = make(data, requires_grad, dtype)
        self._alias: Any = None
        self._is_array = True  # It was made from data, and not computed.
        if name is not None:
            self._node.annotate(name=name)

    def __add__(self: Self, other: Operand) -> Self:
        return add.on_pair(self, other)

    def __sub__(self: Self, other: Operand) -> Self:
        return subtract.on_pair(self, other)

    def __mul__(self: Self, other: Operand) -> Self:
        return multiply.on_pair(self, other)

    def __truediv__(self: Self, other: Operand) -> Self:
        return divide.on_pair(self, other)

    def __pow__(self: Self, other: Operand) -> Self:
        return power.on_pair(self, other)

    def __matmul__(self: Self, other: Operand) -> Self:
        return product(self, other) if type(other) in PLAIN else _mixed(np.matmul, self, other)

    def __neg__(self: Self) -> Self:
        return negative(self)

    def __getitem__(self: Self, index: Any) -> Self:
        if operator.getitem in RULES:  # Seam: views, and an index that is itself a tensor.
            return RULES[operator.getitem](self, index)
        return getitem(self, copy.deepcopy(index))  # Its owner could change a list in it.

    def __iadd__(self: Self, other: Operand) -> Self:
        return RULES.get("in place", _in_place)(self, self.__add__(other))

    def __isub__(self: Self, other: Operand) -> Self:
        return RULES.get("in place", _in_place)(self, self.__sub__(other))

    __radd__, __rsub__, __rmul__ = map(_reflected, (np.add, np.subtract, np.multiply))
    __rtruediv__, __rpow__, __rmatmul__ = map(_reflected, (np.divide, np.power, np.matmul))
    __eq__, __hash__, __bool__ = map(_from_rules, ("==", "hash", "bool"))
    __float__, __array__ = map(_from_rules, ("float", "ndarray"))

    def backward(self, grad: Operand = None) -> None:
        """Fill `.grad` throughout the graph. Leaves accumulate; the others hold this pass.

        `grad` is the gradient of this tensor itself. It is needed unless that is one number.
        """
        root = self.node
        if not root.requires_grad:
            raise RuntimeError(
                "This tensor does not depend on any that needs a gradient. Make its inputs with "
                "requires_grad=True, and compute it outside no_grad()."
            )
        seed = seed_for(root.value, grad.data if isinstance(grad, Tensor) else grad)
        for node, g in gradients(toposort([root]), {root: seed}).items():
            node.grad = g if node.grad is None or node.op is not None else node.grad + g

    @property
    def node(self) -> Node:
        """The node that holds this tensor's value now."""
        if self._alias is not None:
            self._alias.refresh(self)
        if WATCHERS:
            for watcher in WATCHERS[:]:
                watcher.see(self)
        return self._node

    @property
    def data(self) -> np.ndarray:
        """The value, to read or to change, as in a step of descent: `w.data -= lr * w.grad`."""
        if ".data" in RULES:  # Seam, as in the next three: views, and traces.
            return RULES[".data"](self)
        self._alias = self._alias or DataAlias(self._node.value)
        return self._alias.array

    @data.setter
    def data(self, value: Operand) -> None:
        RULES[".data ="](self, value) if ".data =" in RULES else np.copyto(self.data, value)

    @property
    def grad(self) -> Array:
        """The gradient that `backward` found, or `None`. Set it to `None` before the next step."""
        return RULES[".grad"](self) if ".grad" in RULES else self.node.own_grad()

    @grad.setter
    def grad(self, value: Array) -> None:
        RULES[".grad ="](self, value) if ".grad =" in RULES else setattr(self.node, "grad", value)

    requires_grad = property(lambda self: self.node.requires_grad, _from_rules("requires_grad ="))
    shape = property(operator.attrgetter("_node.value.shape"), doc="The length of each axis.")
    ndim = property(operator.attrgetter("_node.value.ndim"), doc="The number of axes.")
    size = property(operator.attrgetter("_node.value.size"), doc="The number of elements.")
    dtype = property(operator.attrgetter("_node.value.dtype"), doc="The element type.")
    T = property(lambda self: _view(transpose, self, tuple(range(self.ndim))[::-1]))

    def sum(self: Self, axis: Axes = None, *more: Any, **options: Any) -> Self:
        """Add up all entries, or those along `axis`. With `keepdims=True`, those axes stay."""
        if more or (options and options.keys() != {"keepdims"}):
            return _from_rules("function")(np.sum, (self, axis, *more), options)
        return reduce(sum_op, self, axis, options.get("keepdims", False))

    def mean(self: Self, axis: Axes = None, *more: Any, **options: Any) -> Self:
        """Average all entries, or those along `axis`. Made of other ops, it needs no vjp."""
        if more or options.keys() - {"keepdims"} or self.dtype.char not in "df":
            return _from_rules("function")(np.mean, (self, axis, *more), options)
        return (total := self.sum(axis, **options)) / (self.size // (total.size or 1))

    def reshape(self: Self, *shape: Any, **options: Any) -> Self:
        """Give the entries another shape."""
        given = shape[0] if len(shape) == 1 else shape
        lengths = given if type(given) is tuple else shape
        if options or not {int}.issuperset(map(type, lengths)):
            return _from_rules("function")(np.reshape, (self, given), options)
        return _view(reshape, self, lengths)

    def detach(self: Self) -> Self:
        """Return the same value with no gradient flowing back."""
        twin = detach(self)
        if not isinstance(twin, Tensor):
            twin = detach.constant(twin, [self._node], [twin])
        twin._is_array = getattr(self, "_is_array", False)
        return twin

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Array:
        """NumPy calls this for `np.tanh(t)`, and for an operator with an ndarray on its left."""
        is_plain = PLAIN.issuperset(map(type, args)) or "ufunc" not in RULES
        if is_plain and method == "__call__" and not kwargs and ufunc in RULES:
            return RULES[ufunc](*args)
        return RULES.get("ufunc", _refuse)(ufunc, method, args, kwargs)

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Array:
        """NumPy calls this for its other functions, such as `np.sum(t)`."""
        if "function" in RULES:  # Seam: `out=`, and arrays of other types.
            return RULES["function"](function, args, kwargs, types)
        method = {np.sum: Tensor.sum, np.mean: Tensor.mean}.get(function, _refuse)
        return RULES.get(function, method)(*args, **kwargs)

    def __iter__(self: Self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length.")
        return self.shape[0]

    def __repr__(self) -> str:
        return RULES["repr"](self) if "repr" in RULES else f"Tensor({self._node.value})"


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
        variadic: It takes any number of arrays, then one setting. One vjp lists all the gradients.

    To add an op, write its value and its vjps. To have NumPy's name for it work, enter it in
    `RULES` too, as in `RULES[np.sin] = Op("sin", np.sin, [lambda g, out, x: g * np.cos(x)])`.

    >>> cube = Op("cube", lambda x: x**3, [lambda g, out, x: g * 3 * x**2])
    >>> x = Tensor(2.0, requires_grad=True)
    >>> cube(x).backward()
    >>> float(x.grad)
    12.0
    """

    on_constant: Function | None = None  # Seam: it hears of each result that keeps no graph.

    def __init__(
        self, name: str, forward: Function, vjps: Sequence[Function | None], variadic: bool = False
    ) -> None:
        self.name, self.forward, self.variadic = name, forward, variadic
        self.vjps: Any = tuple(vjps)
        self.arrays = -1 if variadic else len(vjps)  # The arrays are `operands[:arrays]`.
        self.unary, self.binary = (self.arrays == n and all(vjps) for n in (1, 2))
        self.plain = not any(vjps)  # With no derivative, as for `<`, the result is no tensor.

    def on_pair(self, a: Tensor, b: Operand) -> Array:
        """Do an operator, as in `a * b`. With two tensors or a number, that takes few steps."""
        mode, x = current_mode(), a._node
        if x.requires_grad and mode.grad and not (a._alias or mode.interpreters or WATCHERS):
            if type(b) is Tensor and not b._alias:
                y = b._node
                return self.record(self.forward(x.value, y.value), (x, y), (x.value, y.value))
            if type(b) is float or type(b) is int:
                return self.record(self.forward(x.value, b), (x, None), (x.value, b))
        return self(a, b) if type(b) in PLAIN else _mixed(getattr(np, self.name), a, b)

    def __call__(self, *operands: Operand) -> Array:
        inputs: list[Node | None] = [None] * len(operands)
        args, requires_grad, has_ndarray = [*operands], False, False
        for i, a in enumerate(operands):
            if type(a) not in READY and i < (len(args) - 1 if self.variadic else self.arrays):
                args[i] = a = typed(a, args[: self.arrays]) if type(a) is complex else as_array(a)
            if isinstance(a, Tensor):
                inputs[i] = node = a.node if a._alias or WATCHERS else a._node
                args[i], requires_grad = node.value, requires_grad or node.requires_grad
            elif type(a) is np.ndarray:
                has_ndarray = True
        if not (requires_grad or any(inputs)):
            return self.forward(*args)  # With no tensor, there is nothing to record.
        mode = current_mode()
        requires_grad = requires_grad and mode.grad and not self.plain
        if has_ndarray and (requires_grad or mode.interpreters):
            args = [a if node else extended(snapshot)(a) for node, a in zip(inputs, args)]
        if mode.interpreters:  # Seam.
            return mode.interpreters[-1].apply(self, inputs, args, requires_grad)
        return self.record(self.forward(*args), inputs, args, requires_grad)

    def record(self, value: Array, inputs: Inputs, args: Any, requires_grad: bool = True) -> Array:
        """Return a result as a tensor, which points at its inputs if it needs a gradient."""
        if requires_grad and (type(value) is FLOAT or value.dtype.kind in "fc"):
            return wrap(Node(value, True, self, inputs, args))
        return value if self.plain else self.constant(value, inputs, args)

    def constant(self, value: Array, inputs: Inputs, args: Sequence[Array]) -> Array:
        """Return a result as a tensor that keeps no graph."""
        node = Node(numeric(value))
        if self.on_constant is not None:
            self.on_constant(node, self, inputs, args)
        return wrap(node)


PLAIN = frozenset({Tensor, np.ndarray, float, int, bool, np.float64, np.float32})
# Operands of these types are not converted. As an array, 2.0 would widen float32 to float64.
READY = PLAIN | {str, type(None)}


class DataAlias:
    """The copy of a value that `.data` hands out."""

    def __init__(self, value: Array) -> None:
        self.array = np.array(value, order="C")

    def refresh(self, tensor: Any) -> None:
        """Take over what has been written into the copy. Old graphs keep the old value."""
        if self.array.tobytes() != tensor._node.value.tobytes():
            if tensor._node.op is not None:
                raise RuntimeError("This tensor was computed. Only the data of a leaf can change.")
            tensor._node.value = self.array.copy()


def leaf(data: Operand, requires_grad: bool, dtype: np.dtype | None) -> Node:
    """Make the node of a new tensor, with its own copy of `data`."""
    value = numeric(np.array(data, dtype))
    if requires_grad and value.dtype.kind not in "fc":
        value = value.astype(np.float64)
    return Node(value if value.ndim else value[()], bool(requires_grad))


def numeric(array: Array) -> Array:
    """Return an array, unless it holds something other than numbers."""
    if array.dtype.kind not in "fciub":
        raise TypeError(f"A tensor holds numbers, not {array.dtype}. Convert the data first.")
    return array


def as_array(x: Operand) -> Array:
    """Turn anything but a tensor into an array. Seam: a list may hold tensors."""
    return x if isinstance(x, Tensor) else numeric(RULES.get("array", np.asarray)(x))


def typed(x: complex, operands: Sequence[Operand]) -> Array:
    """Give `x` the type that it takes among `operands`, or Python would do `1j * np.float64(2)`."""
    return np.result_type(x, *[y.dtype for y in operands if hasattr(y, "dtype")]).type(x)


def snapshot(x: Operand) -> Operand:
    """Copy an array that its owner could change before the backward pass reads it."""
    changeable = type(x) is np.ndarray and (x.flags.writeable or x.base is not None)
    return x.copy("K") if changeable else x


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
    grad = as_array(grad)
    if grad.shape != value.shape:
        raise ValueError(
            f"The gradient has shape {grad.shape}, but the result has shape {value.shape}."
        )
    if grad.dtype.kind == "c" and value.dtype.kind != "c":
        raise TypeError("The gradient is complex, but the result is real. Pass its .real.")
    return (grad.conj() if grad.dtype.kind == "c" else grad).astype(value.dtype)  # See `sweep`.


def reduce(op: Op, x: Operand, axis: Axes, keepdims: bool) -> Array:
    """Apply an op such as `sum_op`, with NumPy's `axis` and `keepdims`."""
    if axis is None and not keepdims:
        return op(x, None)
    axes = as_axes(axis, x.ndim)
    if keepdims:
        return op(x, axes)
    shape = tuple([length for i, length in enumerate(x.shape) if i not in axes])
    return reshape(op(x, axes), shape) if shape else op(x, None)


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Read NumPy's `axis` as a tuple of axes from 0 up."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    is_one = type(axis) is int and -ndim <= axis < ndim
    return (axis % ndim,) if is_one else np.lib.array_utils.normalize_axis_tuple(axis, ndim)


def product(a: Operand, b: Operand) -> Array:
    """Do `a @ b`."""
    a, b = as_array(a), as_array(b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(
            f"Cannot multiply shapes {a.shape} and {b.shape} with @: the columns of the first must "
            "match the rows of the second. Is one of them transposed?"
        )
    return matmul(a, b) if a.ndim > 1 and b.ndim > 1 else extended(vector_product)(a, b)


def vector_product(a: Operand, b: Operand) -> Array:
    """A vector counts as a column on the right, and as a row on the left."""
    return product(a, b[:, None])[..., 0] if b.ndim == 1 else matmul(a[None], b)[..., 0, :]


def matrix_product(a: Array, b: Array) -> Array:
    """Multiply arrays. `@` is slow on outer products, and on a matrix that is broadcast."""
    a = a.copy() if type(a) is np.ndarray and 0 in a.strides[-2:] else a
    b = b.copy() if type(b) is np.ndarray and 0 in b.strides[-2:] else b
    return a * b if a.shape[-1] == 1 else a @ b


def by_base(g: Array, out: Array, x: Array, y: Array) -> Array:
    """The power rule. Seam: the library adds care where y is 0 or less."""
    return g * (2 * x) if type(y) in (int, float) and y == 2 else g * y * x ** (y - (y != 0))


def _by_exponent(g: Array, out: Array, x: Array, y: Array) -> Array:
    x = np.astype(as_array(x), out.dtype) if getattr(x, "dtype", None) != out.dtype else x
    return g * out * np.log(np.where(x == 0, 1, x))  # 0 ** y is constant.


def _spread(g: Array, out: Array, x: Array, axes: Axes) -> Array:
    if isinstance(g, Tensor) or x.size >= 1000:
        return np.broadcast_to(g, x.shape)
    (filled := np.empty(x.shape, g.dtype))[...] = g  # For a small array, this is quicker.
    return filled


# The table of derivatives. In each vjp, `g` is the gradient of the result `out`.
add = Op("add", operator.add, [lambda g, out, a, b: g, lambda g, out, a, b: g])
subtract = Op("subtract", operator.sub, [lambda g, out, a, b: g, lambda g, out, a, b: -g])
# The product rule: d(a b) = b da + a db.
multiply = Op("multiply", operator.mul, [lambda g, out, a, b: g * b, lambda g, out, a, b: g * a])
divide = Op(
    "divide", operator.truediv, [lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b]
)
power = Op("power", operator.pow, [lambda *x: extended(by_base)(*x), _by_exponent])
negative = Op("negative", operator.neg, [lambda g, out, x: -g])
exp = Op("exp", np.exp, [lambda g, out, x: g * out])
log = Op("log", np.log, [lambda g, out, x: g / x])
sqrt = Op("sqrt", np.sqrt, [lambda g, out, x: g / (2 * out)])
tanh = Op("tanh", np.tanh, [lambda g, out, x: g * (1 - out * out)])
matmul: Op = Op(  # Of matrices, or stacks of them. `.mT` swaps the last two axes.
    "matmul",
    matrix_product,
    [lambda g, out, a, b: matmul(g, b.mT), lambda g, out, a, b: matmul(a.mT, g)],
)
# Summed axes keep length 1, so that `g` broadcasts back to the shape of `x`.
sum_op = Op("sum", lambda x, axes: np.add.reduce(x, axes, keepdims=axes is not None), [_spread])  # type: ignore[call-overload]
reshape = Op(
    "reshape", lambda x, shape: x.reshape(shape), [lambda g, out, x, shape: g.reshape(x.shape)]
)
transpose: Op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    [lambda g, out, x, axes: g.transpose([axes.index(axis) for axis in range(len(axes))])],
)
getitem = Op("getitem", operator.getitem, [lambda g, out, x, index: SparseGrad(index, g)])
detach = Op("detach", lambda x: x, [None])

_ufuncs = add, subtract, multiply, divide, power, negative, exp, log, sqrt, tanh
RULES.update({getattr(np, op.name): op for op in _ufuncs} | {np.matmul: product})
