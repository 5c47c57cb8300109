"""Checking the IR before machine code is made of it, where a wrong shape would corrupt memory."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from minigrad.autodiff import Shape
from minigrad.compiler.ir import values as ir
from minigrad.compiler.ir.values import Index, IRFunction, Value


class InvalidIR(AssertionError):
    """The compiler itself has made a mistake."""


def _stays_inside(index: Index, reader: Shape, array: Shape) -> bool:
    if len(index) != len(array) or any((axis or 0) >= max(len(reader), 1) for axis, _, _ in index):
        return False
    for (axis, step, start), length in zip(index, array):
        last = start if axis is None else start + step * (reader[axis] - 1)
        if not (0 <= start < length and 0 <= last < length or 0 in reader):
            return False
    return True


def _type(value: Value) -> tuple[Shape, object]:
    return value.shape, value.dtype


def _in_reals(value: Value, flat: bool = False) -> tuple[Shape, object]:
    shape, dtype = value.shape, value.dtype
    if dtype.kind == "c":
        shape, dtype = (*shape, 2), np.finfo(dtype).dtype
    return (math.prod(shape),) if flat else shape, dtype


def _fits_its_loop(loop: ir.Loop, inputs: Sequence[Value]) -> bool:
    body, rows = loop.values, inputs[len(loop.carries) :]
    verify(IRFunction(body, ir.Region(tuple(carry[:2] for carry in loop.carries))))
    types = list(map(_type, inputs))
    for i, ((_, step, start), x) in enumerate(zip(loop.rows, rows), len(loop.carries)):
        if not _stays_inside(((0, step, start),), (loop.length,), x.shape[:1]):
            return False
        types[i] = x.shape[1:], x.dtype
    slots = [*[each[0] for each in (*loop.carries, *loop.rows)], *loop.fixed]
    return types == [_type(body[x]) for x in slots]


def _is_well_typed(value: Value, inputs: Sequence[Value]) -> bool:
    match value.op, inputs:
        case ir.Slot(), []:
            return True
        case ir.Literal(bits), []:
            return value.shape == () and len(bits) == value.dtype.itemsize
        case ir.Reindex(index), [x]:
            return x.dtype == value.dtype and _stays_inside(index, value.shape, x.shape)
        case ir.Reshape(), [x]:
            return _in_reals(x, flat=True) == _in_reals(value, flat=True)
        case ir.Strided(steps), [x]:
            ends = [0] * len(x.shape)
            for (axis, step), length in zip(steps, value.shape, strict=True):
                ends[axis] += step * (length - 1)
            return x.dtype == value.dtype and all(map(int.__lt__, ends, x.shape))
        case ir.Map(), [_, *_]:
            return all(x.shape == value.shape for x in inputs)
        case ir.Reduce(_, axes), [x]:
            kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
            return (x.dtype, kept) == (value.dtype, value.shape)
        case ir.Gather(), [flat, positions]:
            is_flat = len(flat.shape) == 1 and flat.dtype == value.dtype
            return is_flat and (positions.shape, positions.dtype.kind) == (value.shape, "i")
        case ir.Eliminate(), [x]:
            return _type(x) == _type(value) and x.dtype.kind == "f" and x.shape[-2] <= x.shape[-1]
        case ir.Loop() as loop, _:
            return _fits_its_loop(loop, inputs)
        case ir.LoopResult(number), [Value(ir.Loop() as loop)]:
            return loop.result_types()[number] == _type(value)
        case ir.Scatter(), [flat, x, positions]:
            is_flat = _type(flat) == _type(value) == ((value.size,), x.dtype)
            return is_flat and (positions.shape, positions.dtype.kind) == (x.shape, "i")
        case ir.Assemble(parts), _:
            return len(parts) == len(inputs) and all(
                x.dtype == value.dtype and _stays_inside(index, x.shape, value.shape)
                for x, (index, _) in zip(inputs, parts)
            )
    return isinstance(value.op, ir.HostCall)


def verify(function: IRFunction) -> None:
    """Raise `InvalidIR` unless each value fits its inputs, and each result its slot."""
    values = function.values
    for x, value in enumerate(values):
        if not all(0 <= i < x for i in value.inputs):
            raise InvalidIR(f"%{x} is used before its inputs are computed: {value}")
        if not _is_well_typed(value, inputs := [values[i] for i in value.inputs]):
            raise InvalidIR(f"%{x} does not fit its inputs: {value} of {inputs}")
    for region in function.regions:
        written = [slot for slot, _ in region.results]
        if len(set(written)) < len(written):
            raise InvalidIR(f"A region writes a slot twice: {region}")
        for x in (*written, *region.arguments, *function.external):
            if not isinstance(values[x].op, ir.Slot):
                raise InvalidIR(f"%{x} is written, but is no slot: {values[x]}")
        for slot, x in region.results:
            if _type(values[x]) not in [_in_reals(values[slot], flat) for flat in (False, True)]:
                raise InvalidIR(f"%{x} does not fit its slot: {values[x]} into {values[slot]}")
