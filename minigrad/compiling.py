"""The door to the compiler: all that the core asks of it. The core also works with no compiler.

The one rule for whether compiling pays is here too. It uses estimates and never the clock, so
equal calls run the same code, and give the same bits.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from minigrad.autodiff import Function, Node
from minigrad.extras import extension, load

if TYPE_CHECKING:
    from minigrad.compiler.runtime.attempts import Attempts

_MACHINE = "minigrad.compiler.target.machine"
_ATTEMPTS = "minigrad.compiler.runtime.attempts"
_PRODUCTS = {"matmul", "dot", "affine"}


class Work(NamedTuple):
    """What one call of a function does.

    Attributes:
        ops: How many times it calls NumPy.
        entries: How many numbers those calls write.
        products: How many multiplications its matrix products take.
        kernels: How many of its ops differ. A loop's body is compiled only once.
    """

    ops: float
    entries: float
    products: float
    kernels: int

    @classmethod
    def of(cls, nodes: Sequence[Node], rows: float = 1) -> Work:
        """Count the work of a graph and of its sweep, for `rows` times as many patterns."""
        computed = [node for node in nodes if node.op]
        weights = sum(node.value.size for node in nodes if not node.op)
        entries = rows * sum(node.value.size for node in computed if node.op.kind != "linear")
        # The factors and the result of a matrix product have n k, k m and n m entries.
        sizes = [(*x.args[:2], x.value) for x in computed if x.op.name in _PRODUCTS]
        products = rows * sum(math.sqrt(a.size * b.size * out.size) for a, b, out in sizes)
        kinds = {(node.op, node.value.shape) for node in computed}
        kernels = len(kinds) + len(nodes) - len(computed)
        return cls(3 * len(nodes), 3 * entries + weights, 3 * products, kernels)

    @property
    def seconds(self) -> float:
        """About how long a call takes uncompiled."""
        return 2e-6 * self.ops + 2e-9 * self.entries + 2e-11 * self.products

    def calls_to_pay(self) -> int:
        """Return how many uncompiled calls take as long as compiling does. Then compiling pays."""
        return math.ceil((0.03 + 0.003 * self.kernels) / self.seconds) + 3  # Tracing takes three.


def _has_compiler() -> bool:
    return extension("minigrad.compiler") is not None


def available() -> bool:
    """Tell whether the compiler is there, with the packages that it needs."""
    return _has_compiler() and load(_MACHINE).available()


def require_compiler() -> None:
    """Raise the error for `jit=True` where nothing can be compiled."""
    if not available():
        reason = load(_MACHINE).UNAVAILABLE if _has_compiler() else "its folder is missing"
        raise ImportError(f"jit=True cannot compile: {reason}")


def attempts(insists: bool = False) -> Attempts | None:
    """Return what traces functions and runs them; or `None` if the compiler's folder is gone."""
    return load(_ATTEMPTS).Attempts(insists) if _has_compiler() else None


@functools.cache
def jit(function: Function) -> Function:
    """Return `mg.jit(function)`, the same one each time."""
    return load("minigrad.compiler").jit(function)


def thread_limit() -> int:
    """Return how many threads compiled code may use."""
    return load(_MACHINE).thread_limit() if available() else 1


def blas_at_rest(weights: int) -> contextlib.AbstractContextManager[None]:
    """Let no product with this many weights wake BLAS's threads, which compete with ours."""
    is_needed = weights >= 2_000 and available()
    return load(_MACHINE).one_blas_thread() if is_needed else contextlib.nullcontext()
