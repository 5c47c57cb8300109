"""The IR as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from minigrad.compiler.ir import values as ir
from minigrad.compiler.ir.kernels import Kernel, KernelOp
from minigrad.compiler.ir.values import Index, IRFunction, Region, Value


def _names(numbers: Sequence[int]) -> str:
    return ", ".join(f"%{x}" for x in numbers)


def _index(index: Index) -> str:
    """Write each position in terms of the reader's own: i0, i1, …"""
    parts = []
    for axis, step, start in index:
        moving = f"i{axis}" if step == 1 else f"{step}*i{axis}"
        parts.append(str(start) if axis is None else f"{start}+{moving}" if start else moving)
    return f"[{', '.join(parts)}]".replace("+-", "-")


def _expression(value: Value) -> str:
    inputs = _names(value.inputs)
    match value.op:
        case ir.Slot():
            return "slot"
        case ir.Literal(bits):
            return str(np.frombuffer(bits, value.dtype)[0])
        case ir.Reindex(index):
            return inputs + _index(index)
        case ir.Map(function):
            return f"{function}({inputs})"
        case ir.Reduce(function, axes):
            return f"reduce_{function}({inputs}, axes={axes})"
        case ir.Assemble(parts):
            writes = (
                f"{_index(index)} {'+=' if added else '='} %{x}"
                for x, (index, added) in zip(value.inputs, parts)
            )
            return f"assemble({', '.join(writes)})"
        case ir.HostCall(name=name):
            return f"host_call({name!r}, {inputs})"
        case ir.Gather(strides) | ir.Scatter(_, strides):
            name = type(value.op).__name__.lower() + (
                "_add" if getattr(value.op, "added", 0) else ""
            )
            return f"{name}({inputs}, {strides=})" if strides else f"{name}({inputs})"
        case ir.LoopResult(number):
            return f"{inputs}.{number}"
    return f"{type(value.op).__name__.lower()}({inputs})"


def _passes(length: int, reverse: bool) -> str:
    return f"{length} passes{', last first' if reverse else ''}"


def _loop(loop: ir.Loop, inputs: Sequence[int]) -> Iterator[str]:
    """Write a body. Its values have numbers of their own, and `^%n` is a value around it."""
    how = {carry.slot: "carry from ^%{}" for carry in loop.carries}
    how |= {x: "^%{}" + _index(((0, a, b),)).replace("i0", "pass") for x, a, b in loop.rows}
    how |= dict.fromkeys(loop.fixed, "^%{}")
    for (x, text), given in zip(how.items(), inputs):
        yield _line(x, loop.values[x]).replace("slot", text.format(given))
    region = Region(tuple(carry[:2] for carry in loop.carries))
    yield from _region(loop.values, region, set(how), loop.outputs)
    if loop.outputs:
        yield f"stack {_names(loop.outputs)}"


def _line(x: int, value: Value) -> str:
    if isinstance(loop := value.op, ir.Loop):
        body = "".join(f"\n{line}" for line in _loop(loop, value.inputs))
        return f"%{x} = loop of {_passes(loop.length, loop.reverse)}:" + body.replace("\n", "\n  ")
    dtype = "bool" if value.dtype == bool else f"{value.dtype.kind}{8 * value.dtype.itemsize}"
    return f"%{x}: {dtype}{list(value.shape)} = {_expression(value)}"


def _region(
    values: Sequence[Value], region: Region, shown: set[int], others: Sequence[int] = ()
) -> Iterator[str]:
    needed = ir.ancestors(values, [*others, *[x for pair in region.results for x in pair]], {})
    yield from (_line(x, values[x]) for x in sorted(needed - shown))
    slots, results = zip(*region.results) if region.results else ((), ())
    yield f"{_names(slots)} <- {_names(results)}"


def format_function(function: IRFunction) -> str:
    """Write the values that are used, a line each. `<-` puts a region's results into slots."""
    (region,) = function.regions
    return "\n".join(_region(function.values, region, set()))


def _advance(step: KernelOp) -> str:
    return "".join(f" + {_index((entry,))[1:-1]}" for entry in step.index)


def _kernel(kernel: Kernel) -> Iterator[str]:
    if kernel.host:
        result, *inputs = (buffer.number for buffer in kernel.host[1])
        yield f"%{result} = host_call({_names(inputs)})"
        return
    if kernel.elimination:
        yield f"eliminate %{kernel.buffers()[0].number}"
        return
    if kernel.passes:
        yield f"{_passes(*kernel.passes[:2])}:"
        yield from (f"  {line}" for line in format_kernels(kernel.passes.kernels).splitlines())
        return
    loops = [f"i{loop} in {size}" for loop, size in enumerate(kernel.sizes)]
    outer, inner = ", ".join(loops[: kernel.outer]), ", ".join(loops[kernel.outer :])
    head = f"for {outer}" if outer else "once"
    yield f"{head}: {kernel.function} over {inner}" if kernel.function else head
    names: dict[object, str] = {}
    for position, step in enumerate((*kernel.body, *kernel.epilogue)):
        args, indent = [names[key] for key in step.operands], "  " * (position < len(kernel.body))
        if step.op == "literal":
            names[step.key] = str(np.frombuffer(step.index, step.dtype)[0])
        elif step.op == "load":
            names[step.key] = f"%{step.buffer.number}{_index(step.index)}"
        elif step.op == "gather":
            names[step.key] = f"%{step.buffer.number}[{args[0]}{_advance(step)}]"
        elif step.op == "store":
            yield f"  %{step.buffer.number}{_index(step.index)} = {args[0]}"
        elif step.op in ("scatter", "scatter_add"):
            sign = "=" if step.op == "scatter" else "+="
            yield f"  %{step.buffer.number}[{args[1]}{_advance(step)}] {sign} {args[0]}"
        else:
            names[step.key] = f"r{position}"
            operands = names[kernel.term] if step.op == "total" else ", ".join(args)
            yield f"  {indent}r{position} = {step.op}({operands})"


def format_kernels(kernels: Sequence[Kernel]) -> str:
    """Write each kernel's loops and instructions. `%n` is memory, and `rn` a register."""
    return "\n".join(f"kernel {i}: " + "\n".join(_kernel(each)) for i, each in enumerate(kernels))
