"""Taking a long reduction in pieces, which fit the cache and which threads can share.

The pieces depend on the shapes alone, so the result does not depend on the number of threads.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence

from minigrad.compiler.ir.kernels import LOOKUPS, Buffer, Kernel, KernelOp
from minigrad.compiler.ir.values import Map, Value, whole

_WORK, _TERMS, _LENGTH = 8192, 512, 16  # The least in a piece: in all, per result, in its loop.
_FEWEST = 4
_SHORTEST = 256  # A shorter loop is left whole, to fill the lanes of vectors.


def in_pieces(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Replace each long reduction by one over each piece, and one over their results."""
    return [each for kernel in kernels for each in (_split(kernel) if kernel.body else [kernel])]


def _split(kernel: Kernel) -> Iterator[Kernel]:
    shape, (size, *inside) = kernel.sizes[: kernel.outer], kernel.sizes[kernel.outer :]
    results = math.prod(shape)
    # The last bound keeps the pieces' results small beside the operands of a product.
    terms = max(_TERMS, _WORK // results, 4 * results // max(shape, default=1))
    least = max(_LENGTH, terms // math.prod(inside))
    if size < max(_FEWEST * least, _SHORTEST):
        yield kernel
        return
    length = next((n for n in range(least, 2 * least) if size % n == 0), least)
    (count, rest), dtype = divmod(size, length), kernel.term_step().dtype
    if rest == 1:  # A piece of one term would have no loop to reduce.
        count, rest = count - 1, length + 1
    partial = Buffer(kernel.term[0], Value(Map("copy"), (count + bool(rest), *shape), dtype))
    yield _pieces(kernel, partial, 0, count, length, length)
    if rest:
        yield _pieces(kernel, partial, count, 1, length, rest)
    at = ((kernel.outer, 1, 0), *whole(tuple(shape)))
    kernel.sizes[kernel.outer :] = partial.shape[:1]
    kernel.body, kernel.term = [KernelOp("piece", "load", dtype, (), partial, at)], "piece"
    yield kernel


def _pieces(
    kernel: Kernel, partial: Buffer, first: int, count: int, apart: int, length: int
) -> Kernel:
    """Return the kernel for `count` pieces, whose loop comes before all others."""
    cut, pieces = kernel.outer, Kernel((count, *kernel.sizes[: kernel.outer]))
    pieces.sizes += [length, *kernel.sizes[cut + 1 :]]
    pieces.function, pieces.term = kernel.function, kernel.term
    for step in kernel.body:
        if step.buffer is not None:
            index = [
                (
                    None if loop is None else loop + 1,
                    move,
                    start + move * first * apart * (loop == cut),
                )
                for loop, move, start in step.index
            ]
            moves = [
                (axis, move * apart)
                for axis, (loop, move, _) in enumerate(step.index)
                if loop == cut
            ]
            if step.op in LOOKUPS:
                index += [(0, move, 0) for _, move in moves]
            elif moves:
                index += [(0, 1, 0)] * len(moves)
                step = step._replace(buffer=_with_axes(step.buffer, moves))
            step = step._replace(index=tuple(index))
        pieces.body.append(step)
    at = (
        (0, 1, first),
        *[
            (None if loop is None else loop + 1, move, 0)
            for loop, move, _ in whole(tuple(kernel.sizes[:cut]))
        ],
    )
    pieces.epilogue = [
        KernelOp("total", "total", partial.dtype),
        KernelOp(None, "store", partial.dtype, ("total",), partial, at),
    ]
    return pieces


def _with_axes(buffer: Buffer, steps: Sequence[tuple[int, int]]) -> Buffer:
    """Return the same memory with more axes, which step along those that it has."""
    view = copy.copy(buffer)
    view.base, view.steps = buffer, (*[(axis, 1) for axis in range(len(buffer.shape))], *steps)
    return view
