"""`primitive`: an op from users' own functions, which are checked rather than trusted."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from minigrad.autodiff.interpreters import Trace
from minigrad.autodiff.mode import UntrackableError, current_mode
from minigrad.autodiff.op import KINDS, Op, as_array, is_complex
from minigrad.autodiff.tensor import Tensor, is_tracked, value_of
from minigrad.autodiff.transforms.buffers import call_without_buffers
from minigrad.engine.graph import Array, Node
from minigrad.engine.tensor import Function
from minigrad.interruptions import raise_if_interruption


class Primitive(Op):
    """A user's op. It also takes settings by keyword."""

    def __init__(self, name: str, forward: Function, vjps: Any, kind: str | None) -> None:
        self.given = forward, vjps
        checked = [vjp and _Derivative(name, kind, i, vjps) for i, vjp in enumerate(vjps)]
        super().__init__(name, partial(_value, name, kind, forward, any(vjps)), checked)
        self.describe(kind=kind, raises=True)
        self.plain = False  # A missing VJP is an error in the sweep, not a silent zero.

    def __call__(self, *operands: Any, **settings: Any) -> Any:
        if not settings:
            for trace in current_mode().traces:
                trace.see_primitive(self, self.given[0], operands)
            arrays = len(self.vjps)
            return super().__call__(*operands[:arrays], *map(_own, operands[arrays:]))
        if any(isinstance(x, Tensor) for x in settings.values()):
            raise TypeError(f"Pass tensors to {self.name} by position; keywords are for settings.")
        forward, vjps = self.given
        settings = {key: _own(x) for key, x in settings.items()}
        vjps = [vjp and partial(vjp, **settings) for vjp in vjps]
        # An array among the settings would not be broadcast along with a batch.
        kind = None if np.ndarray in map(type, settings.values()) else self.kind
        return Primitive(self.name, partial(forward, **settings), vjps, kind)(*operands)


def _own(x: Array) -> Array:
    """Copy an argument, so that code which writes into it harms no graph."""
    return x.copy() if isinstance(x, (np.ndarray, Tensor, list, dict)) else x


def _value(name: str, kind: str | None, forward: Function, smooth: bool, *args: Any) -> Any:
    result = call_without_buffers(forward, *map(_own, args))
    if result is None or isinstance(result, tuple):
        raise TypeError(f"The forward function of {name} must return one array, not {result!r}.")
    result = as_array(result)
    if isinstance(result, Tensor) and Tensor not in map(type, args):
        if is_tracked(result):
            raise TypeError(f"The forward function of {name} uses a tensor. Make that an argument.")
        result = value_of(result)
    if kind == "elementwise":
        shape = np.broadcast_shapes(*[getattr(x, "shape", ()) for x in args])
        if result.shape != shape:
            raise ValueError(
                f"{name} is called elementwise, but turned shape {shape} into {result.shape}. "
                "Leave kind out."
            )
    # Integers would end the graph, and lose the gradient of a straight-through step.
    dtype = (
        np.result_type(*filter(_is_float, args), 1.0) if smooth and not _is_float(result) else None
    )
    return result.astype(dtype or result.dtype)


def _is_float(x: Array) -> bool:
    return hasattr(x, "dtype") and x.dtype.kind in "fc"


class _Attempt(Trace):
    """Watches a user's VJP run on tensors, to stop it where it would lose track of them."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self.nodes = dict.fromkeys(x.node for x in tensors)
        self.outer = current_mode().traces

    def concretize(self, node: Node, use: str) -> None:
        if node.requires_grad or any(node in trace.nodes for trace in self.outer):
            raise UntrackableError(f"{use} needs a plain value")

    def took_an_item(self) -> bool:
        """Tell whether `.item()` cut a number off from its gradient."""
        items = (node for node in self.nodes if node.note("item"))
        return any(node.inputs[0].requires_grad for node in items)


class _Derivative:
    """One of a user's VJPs. Given tensors it is recorded: step by step, or else as one op."""

    def __init__(self, name: str, kind: str | None, position: int, vjps: Any) -> None:
        self.name, self.kind, self.position = name, kind, position
        self.vjp, self.arrays = vjps[position], len(vjps)

    def __call__(self, *given: Any) -> Any:
        if Tensor not in map(type, given):
            return value_of(self._checked(*map(_own, given)))
        expected = self._plain(*[x.node.value if isinstance(x, Tensor) else x for x in given])
        try:
            result = self._recorded(given)
            found = result.node.value if isinstance(result, Tensor) else result
            size = np.abs(expected).astype(float).max(initial=0, where=np.isfinite(expected))
            if np.allclose(found, expected, 1e-4, 1e-4 * size, equal_nan=True):
                return result
            reason = "it gives other numbers for tensors than for arrays"
        except Exception as error:  # It ran on arrays, so it is the tensors that it cannot take.
            raise_if_interruption(error)
            reason = f"{type(error).__name__}: {error}"
        return self._opaque(reason, *given)

    def _checked(self, g: Array, out: Array, *args: Any) -> Array:
        shape, whole = np.shape(args[self.position]), np.shape(out)
        result = self.vjp(g, out, *args)
        if result is None:
            raise TypeError(f"The vjp of {self.name} returned None for argument {self.position}.")
        result = as_array(result)
        broadcast = len(shape) <= len(whole) and all(
            n in (1, m) for n, m in zip(shape[::-1], whole[::-1])
        )
        if result.shape != shape and not (broadcast and result.shape == whole):
            raise ValueError(
                f"The vjp of {self.name} returned shape {result.shape} for argument "
                f"{self.position}, which has shape {shape}. The two must agree."
            )
        return result.copy()

    def _plain(self, *given: Any) -> Any:
        result = self._checked(*map(_own, given))
        return result.node.value if isinstance(result, Tensor) else result

    def _recorded(self, given: Any) -> Any:
        # All float arrays become tensors, so that np.zeros_like(x) can take in g.
        args = [Tensor(x) if type(x) is np.ndarray and _is_float(x) else _own(x) for x in given]
        attempt = _Attempt([x for x in args if isinstance(x, Tensor)])
        result = attempt.follow(self._checked, *args)
        if attempt.took_an_item():
            raise UntrackableError(".item() drops a gradient")
        return result

    def _opaque(self, reason: str, g: Array, *rest: Any) -> Array:
        """Record the VJP as one op, of which we know only that it is linear in `g`."""

        def refuse(*_: Any) -> Any:
            raise UntrackableError(
                f"{self.name} has no higher derivatives, because its vjp does not run on tensors "
                f"({reason}). Write the vjp with NumPy functions of its arguments, or make the "
                "part that cannot be written so a primitive of its own."
            )

        def entry_by_entry(*given: Any) -> Any:
            shape = np.broadcast_shapes(*[getattr(x, "shape", ()) for x in given])
            return self._plain(*[np.broadcast_to(x, shape) if _is_float(x) else x for x in given])

        def transposed(tangent: Array, out: Array, *args: Any) -> Array:
            def along(unit: Array) -> Array:
                return np.sum(self._plain(unit, out, *args) * tangent).real

            units = (np.eye(1, out.size, i, out.dtype).reshape(out.shape) for i in range(out.size))
            entries = [along(u) - 1j * along(1j * u) if is_complex(u) else along(u) for u in units]
            return np.array(entries, out.dtype).reshape(out.shape)

        name, others = f"the vjp of {self.name}", [refuse] * (1 + self.arrays)
        pull: Op
        if self.kind == "elementwise" and not any(map(is_complex, rest)):
            pull = Op(name, entry_by_entry, [lambda h, _, g, *x: pull(h, *x), *others])
            pull.describe(kind=self.kind)
        else:
            pull = Op(name, self._plain, [lambda h, _, g, *x: push(h, *x), *others])
            push = Op(name, transposed, [lambda h, _, t, *x: pull(h, *x), *others])
        return pull(g, *(map(value_of, rest) if self.kind == "linear" else rest))


def primitive(name: str, forward: Function, *vjps: Function | None, kind: str | None = None) -> Op:
    """Define a new op by its value and its derivatives.

    Args:
        name: A label for drawings and reports. It may repeat.
        forward: Computes the value from plain arrays.
        *vjps: One `vjp(g, out, *inputs)` per input: the gradient with respect to that input, given
            the gradient `g` with respect to the result `out`. Forward mode follows from these, and
            so do higher derivatives if they are written with NumPy functions of their arguments.
            With complex numbers, a vjp takes and gives the conjugates of the gradients. So for a
            holomorphic function it is `g * derivative`, as for real numbers, and for `abs` it is
            `g * conj(x) / out`.
        kind: "elementwise", "linear", "bilinear" or "reduction", if it is one. `vmap` does an
            elementwise op all at once, and loops over any other.

    >>> cube = mg.primitive("cube", lambda x: x**3, lambda g, out, x: g * 3 * x**2)
    >>> mg.grad(cube)(2.0), mg.grad(mg.grad(cube))(2.0)
    (np.float64(12.0), np.float64(12.0))
    """
    if not isinstance(name, str) or not all(map(callable, [forward, *filter(None, vjps)])):
        raise TypeError("Call mg.primitive(name, forward, *vjps): a string, then functions.")
    kind = None if kind is None or kind.lower() == "other" else kind.lower()
    if kind not in KINDS:
        raise ValueError(f"kind is {kind!r}, but must be one of {KINDS}.")
    return Primitive(name, forward, vjps, kind)
