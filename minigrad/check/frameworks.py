"""PyTorch and JAX, for the checker to judge. Neither is imported unless its arrays were given."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

import numpy as np

Foreign = Any  # A `torch.Tensor` or a `jax.Array`.
Total = Callable[[Sequence[Foreign]], Foreign]


class Framework:
    """Another library's arrays, and its gradient.

    Attributes:
        wide: Work in float64. Otherwise each array keeps its type.
        conjugates: Its gradient by x + i y is ∂f/∂x − i ∂f/∂y, the conjugate of minigrad's.
    """

    name, wide, conjugates = "", True, False

    def is_complex(self, x: object) -> bool:
        """Tell whether `x` is one of its arrays, of a complex type."""
        raise NotImplementedError

    def owns(self, x: object) -> bool:
        """Tell whether `x` is one of its arrays."""
        raise NotImplementedError

    def numbers(self, x: Foreign) -> np.ndarray:
        """Return the value of an array, in its own precision if NumPy has that."""
        raise NotImplementedError

    def constant(self, value: np.ndarray, like: Foreign) -> Foreign:
        """Make an array of the same type as another."""
        raise NotImplementedError

    def variable(self, value: np.ndarray, original: Foreign) -> Foreign:
        """Return what stands for `original` at another value."""
        raise NotImplementedError

    def gradient(self, total: Total, xs: Sequence[Foreign], again: bool) -> Sequence[Foreign]:
        """Return the gradient of one number by each of `xs`, maybe to be differentiated `again`.

        That by a complex number is in minigrad's convention.
        """
        raise NotImplementedError

    def isolated(self, reached: Iterable[object]) -> AbstractContextManager[object]:
        """Get ready to compute in float64, and leave no trace on what is `reached`."""
        raise NotImplementedError


class PyTorch(Framework):
    """A tensor is given other data for a while, so a function may also reach it by a closure."""

    name = "PyTorch"

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def owns(self, x: object) -> bool:
        return isinstance(x, self.torch.Tensor)

    def is_complex(self, x: object) -> bool:
        return self.owns(x) and self.torch.is_complex(x)

    def numbers(self, x: Foreign) -> np.ndarray:
        return np.array((x.float() if x.dtype == self.torch.bfloat16 else x).numpy(force=True))

    def constant(self, value: np.ndarray, like: Foreign) -> Foreign:
        return self.torch.tensor(value, dtype=like.dtype, device=like.device)

    def variable(self, value: np.ndarray, original: Foreign) -> Foreign:
        tensor = original if original.is_leaf else original.detach()
        tensor.data, tensor.grad = self.constant(value, self._widened(tensor)), None
        return tensor.requires_grad_()

    def _widened(self, x: Foreign) -> Foreign:
        if self.wide and x.is_complex():
            return x.detach().cdouble()
        return x.detach().double() if self.wide and x.is_floating_point() else x.detach()

    def gradient(self, total: Total, xs: Sequence[Foreign], again: bool) -> Sequence[Foreign]:
        if not (y := total(xs)).requires_grad:
            return list(map(self.torch.zeros_like, xs))
        return self.torch.autograd.grad(y, xs, create_graph=again, materialize_grads=True)

    @contextmanager
    def isolated(self, reached: Iterable[object]) -> Iterator[None]:
        held: list[Foreign] = []
        for x in reached:
            held += [*x.parameters(), *x.buffers()] if isinstance(x, self.torch.nn.Module) else [x]
        leaves = {id(x): x for x in held if self.owns(x) and x.is_leaf}
        saved = [(x, x.data, x.grad, x.requires_grad) for x in leaves.values()]
        try:
            for x, *_ in saved:
                x.grad, x.data = None, self._widened(x).clone()
            with self.torch.enable_grad():
                yield
        finally:
            for x, data, grad, requires_grad in saved:
                x.grad, x.data = None, data
                x.requires_grad_(requires_grad).grad = grad


class JAX(Framework):
    """Its arrays never change, so there is nothing to put back."""

    name, conjugates = "JAX", True

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]

    def owns(self, x: object) -> bool:
        return isinstance(x, self.jax.Array)

    def is_complex(self, x: object) -> bool:
        return self.owns(x) and self.jax.numpy.iscomplexobj(x)

    def numbers(self, x: Foreign) -> np.ndarray:
        if self.jax.dtypes.issubdtype(x.dtype, self.jax.dtypes.prng_key):
            return np.zeros((), bool)
        return np.array(x, np.float32 if x.dtype == self.jax.numpy.bfloat16 else None)

    def constant(self, value: np.ndarray, like: Foreign) -> Foreign:
        return self.jax.numpy.asarray(value, like.dtype)

    def variable(self, value: np.ndarray, original: Foreign) -> Foreign:
        return self.jax.numpy.asarray(value, value.dtype if self.wide else original.dtype)

    def gradient(self, total: Total, xs: Sequence[Foreign], again: bool) -> Sequence[Foreign]:
        return [g.conj() for g in self.jax.grad(total)(list(xs))]

    def isolated(self, reached: Iterable[object]) -> AbstractContextManager[object]:
        if not self.wide:
            return nullcontext()
        home = self.jax if hasattr(self.jax, "enable_x64") else import_module("jax.experimental")
        return home.enable_x64(True)


def framework_of(leaves: Sequence[object]) -> Framework | None:
    """Return the framework that any of these belongs to."""
    loaded = [kind() for name, kind in (("torch", PyTorch), ("jax", JAX)) if name in sys.modules]
    return next((each for each in loaded if any(map(each.owns, leaves))), None)
