"""Writing LLVM IR as text, with Python's operators for arithmetic."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigrad.autodiff import DType

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)
_INTEGER_OPS = {"div": "udiv", "rem": "urem"}  # Only positions and counts are ever divided.


def type_of(dtype: np.dtype, lanes: int = 1) -> str:
    """Return the IR type of a scalar or vector in a register."""
    if dtype.kind == "f":
        name = "double" if dtype.itemsize == 8 else "float"
    else:
        name = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _binary(op: str) -> tuple[Any, Any]:
    return lambda a, b: a.code.binary(op, a, b), lambda a, b: a.code.binary(op, b, a)


def _comparison(predicate: str) -> Any:
    return lambda a, b: a.code.compare(predicate, a, b)


class Reg:
    """A scalar or a vector, in a register or constant."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: Builder, name: str, dtype: np.dtype, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = __floordiv__, __rfloordiv__ = _binary("div")
    __mod__, __rmod__ = _binary("rem")
    __and__, __rand__ = _binary("and")
    __or__, __ror__ = _binary("or")
    __xor__, __rxor__ = _binary("xor")
    __lshift__, __rlshift__ = _binary("shl")
    __rshift__, __rrshift__ = _binary("shr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("lt", "le", "gt", "ge"))
    equals, differs = map(_comparison, ("eq", "ne"))

    def __neg__(self) -> Reg:
        return self.code.value(f"fneg {self}", self) if self.dtype.kind == "f" else 0 - self

    def viewed(self, dtype: DType) -> Reg:
        """Read the same bits as another dtype."""
        dtype = np.dtype(dtype)
        return self.code.value(f"bitcast {self} to {type_of(dtype, self.lanes)}", self, dtype)

    def cast(self, dtype: DType) -> Reg:
        """Convert as `astype` does."""
        old, new = self.dtype, np.dtype(dtype)
        if new.kind == "b":
            return self.differs(0)
        if old.kind == "f" and new.kind != "f":  # Out of range is undefined in NumPy too.
            wide = np.dtype(
                np.uint64 if new == np.uint64 else np.int64 if new != np.int32 else np.int32
            )
            text = f"fpto{'u' if wide.kind == 'u' else 's'}i {self} to {type_of(wide, self.lanes)}"
            return self.code.value(f"freeze {self.code.value(text, self, wide)}", self, wide).cast(
                new
            )
        if new.kind == "f" and old.kind != "f":
            op = "sitofp" if old.kind == "i" else "uitofp"
        elif type_of(old) == type_of(new):
            return Reg(self.code, self.name, new, self.lanes)
        elif new.itemsize < old.itemsize:
            op = "fptrunc" if new.kind == "f" else "trunc"
        else:
            op = {"f": "fpext", "i": "sext"}.get(old.kind, "zext")
        return self.code.value(f"{op} {self} to {type_of(new, self.lanes)}", self, new)


class Builder:
    """The body of one IR function, in the making."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self._allocas: list[str] = []
        self._count = 0

    def text(self) -> str:
        return "\n".join(["{", *self._allocas, *self.lines, "ret void", "}"])

    def emit(self, text: str) -> str:
        """Add an instruction, and return the name of its result."""
        self._count += 1
        self.lines.append(f"%v{self._count} = {text}")
        return f"%v{self._count}"

    def value(self, text: str, like: Reg, dtype: DType = None, lanes: int = 0) -> Reg:
        return Reg(self, self.emit(text), dtype or like.dtype, lanes or like.lanes)

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Reg:
        if dtype.kind == "f":
            name = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        else:
            name = str(bool(number)).lower() if dtype.kind == "b" else str(int(number))
        return Reg(self, name if lanes == 1 else f"splat ({type_of(dtype)} {name})", dtype, lanes)

    def widened(self, x: Reg, lanes: int) -> Reg:
        """Repeat a scalar in each lane."""
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return Reg(self, f"splat ({x})", x.dtype, lanes)
        return self.shuffle(self.vector([x, x]), [0] * lanes)

    def alike(self, *operands: Any) -> list[Reg]:
        """Bring registers and Python numbers to one type."""
        dtype = next(x.dtype for x in operands if isinstance(x, Reg))
        lanes = max(x.lanes for x in operands if isinstance(x, Reg))
        return [
            self.widened(x, lanes) if isinstance(x, Reg) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    def binary(self, op: str, a: Any, b: Any) -> Reg:
        a, b = self.alike(a, b)
        if a.dtype.kind == "f":
            op = "f" + op
        elif op == "shr":
            op = "ashr" if a.dtype.kind == "i" else "lshr"
        return self.value(f"{_INTEGER_OPS.get(op, op)} {a}, {b.name}", a)

    def compare(self, predicate: str, a: Any, b: Any) -> Reg:
        a, b = self.alike(a, b)
        if a.dtype.kind == "f":
            op = "fcmp une" if predicate == "ne" else f"fcmp o{predicate}"
        else:
            sign = "" if predicate in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
            op = f"icmp {sign}{predicate}"
        return self.value(f"{op} {a}, {b.name}", a, BOOL)

    def where(self, condition: Reg, a: Any, b: Any) -> Reg:
        like = a if isinstance(a, Reg) else b
        lanes = max(x.lanes for x in (condition, a, b) if isinstance(x, Reg))
        _, a, b = self.alike(Reg(self, "poison", like.dtype, lanes), a, b)
        return self.value(f"select {self.widened(condition, lanes)}, {a}, {b}", a)

    def call(self, name: str, *operands: Any) -> Reg:
        """Call a function whose arguments and result have one type."""
        args = self.alike(*operands)
        first = args[0]
        if name.startswith("llvm."):
            vector = f"v{first.lanes}" if first.lanes > 1 else ""
            name += f".{vector}{'f' if first.dtype.kind == 'f' else 'i'}{8 * first.dtype.itemsize}"
        types = ", ".join(x.type for x in args)
        self.declarations.add(f"declare {first.type} @{name}({types}) nounwind memory(none)")
        return self.value(f"call {first.type} @{name}({', '.join(map(str, args))})", first)

    def any(self, x: Reg) -> Reg:
        """Tell whether a boolean is true in some lane."""
        if x.lanes == 1:
            return x
        bits = self.emit(f"bitcast {x} to i{x.lanes}")
        return self.value(f"icmp ne i{x.lanes} {bits}, 0", x, lanes=1)

    def lane(self, x: Reg, number: int) -> Reg:
        return x if x.lanes == 1 else self.value(f"extractelement {x}, i32 {number}", x, lanes=1)

    def vector(self, scalars: Sequence[Reg]) -> Reg:
        if len(scalars) == 1:
            return scalars[0]
        result = Reg(self, "poison", scalars[0].dtype, len(scalars))
        for number, x in enumerate(scalars):
            result = self.value(f"insertelement {result}, {x}, i32 {number}", result)
        return result

    def shuffle(self, a: Reg, picks: Sequence[int], b: Reg | None = None) -> Reg:
        """Pick lanes from `a` followed by `b`, which is zeros unless given."""
        if len(picks) == 1:
            return self.lane(a, picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        other = b or f"{a.type} zeroinitializer"
        return self.value(f"shufflevector {a}, {other}, {mask}", a, lanes=len(picks))

    def scratch(self, nbytes: int) -> str:
        """Return a pointer to memory on the stack."""
        self._allocas.append(f"%s{len(self._allocas)} = alloca [{nbytes} x i8], align 64")
        return f"%s{len(self._allocas) - 1}"

    def offset(self, pointer: str, count: Any, itemsize: int = 1) -> str:
        if isinstance(count, int) and not count:
            return pointer
        count = count if isinstance(count, Reg) else f"i64 {count}"
        return self.emit(f"getelementptr i{8 * itemsize}, ptr {pointer}, {count}")

    def load(self, pointer: str, dtype: np.dtype, lanes: int = 1) -> Reg:
        stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype
        name = self.emit(f"load {type_of(stored, lanes)}, ptr {pointer}, align {dtype.itemsize}")
        return Reg(self, name, stored, lanes).cast(dtype)

    def store(self, pointer: str, x: Reg) -> None:
        x = x.cast(np.uint8) if x.dtype.kind == "b" else x
        self.lines.append(f"store {x}, ptr {pointer}, align {x.dtype.itemsize}")

    def copy(self, target: str, source: str, nbytes: int) -> None:
        self.declarations.add("declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)")
        self.lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {nbytes}, i1 0)"
        )

    def prefetch(self, pointer: str, soon: bool = False) -> None:
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(
            f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {2 + soon}, i32 1)"
        )

    def free_registers(self) -> None:
        """Call a function that does nothing, across which no vector stays in a register."""
        body = 'call void asm sideeffect "", ""()\nret void'
        self.declarations.add(f"define internal void @nothing() noinline nounwind {{\n{body}\n}}")
        self.lines.append("call void @nothing()")

    def _label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    @contextlib.contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        """Make the code written in the block conditional."""
        then, done = self._label(), self._label()
        self.lines += [f"br {condition}, label %{then}, label %{done}", f"{then}:"]
        yield
        self.lines += [f"br label %{done}", f"{done}:"]

    def loop(self, start: Any, stop: Any) -> Iterator[Any]:
        """Yield the counter once; the code written meanwhile becomes the body of a loop."""
        known = isinstance(start, int) and isinstance(stop, int)
        if known and stop - start <= 1:
            yield from range(start, stop)
            return
        start = self.constant(start, INDEX) if isinstance(start, int) else start
        with contextlib.nullcontext() if known else self.when(start < stop):
            before, body, latch, done = (self._label() for _ in range(4))
            self.lines += [f"br label %{before}", f"{before}:", f"br label %{body}", f"{body}:"]
            counter = self.value(
                f"phi i64 [{start.name}, %{before}], [%{latch}.next, %{latch}]", start
            )
            yield counter
            self.lines += [
                f"br label %{latch}",
                f"{latch}:",
                f"%{latch}.next = add nsw {counter}, 1",
            ]
            again = Reg(self, f"%{latch}.next", INDEX) < stop
            self.lines += [f"br {again}, label %{body}, label %{done}", f"{done}:"]
