"""Rewriting our LLVM IR for LLVM 15, which llvmlite 0.44 has. Google Colab's numba needs that one.

There each pointer has a type. So every `ptr` becomes `i8*`, and is cast where it is used. llvmlite
can switch to untyped pointers, but only for the whole process, which would change numba too.
"""

from __future__ import annotations

import re
from itertools import count

PASSES = {"simplify_cfg": "cfg_simplification", "instruction_combine": "instruction_combining"}
_TYPE = r"(?P<type><[^>]*>|\{[^}]*\}|\w+)"
_POINTER = r"ptr (?P<pointer>%[\w.]+)"
_ACCESSES = (
    rf"(?:load(?: atomic)?|getelementptr) {_TYPE}, {_POINTER}",
    rf"store(?: atomic| volatile)? {_TYPE} .*, {_POINTER}",
    rf"(?:atomicrmw \w+|cmpxchg) {_POINTER}, {_TYPE}",
)
_ACCESS = [re.compile(pattern) for pattern in _ACCESSES]
_ADDRESS = re.compile(r"(%[\w.]+) = ((?:getelementptr|alloca) (\[[^]]*\]|\w+).*)")
_INDIRECT_CALL = re.compile(r"call void (%[\w.]+)\((.*)\)")
_SPLAT = re.compile(r"splat \(([^)]*)\)")


def rewritten(source: str) -> str:
    """Return the same module in the syntax of LLVM 15."""
    lines, names = [], (f"%typed{i}" for i in count())
    for line in source.replace("memory(none)", "readnone").replace(".p0", ".p0i8").splitlines():
        line, cast_back = _without_splats(line) if "splat" in line else line, []
        if found := _ADDRESS.search(line):
            line = f"{(typed := next(names))} = {found[2]}"
            cast_back = [f"{found[1]} = bitcast {found[3]}* {typed} to ptr"]
        if "ptr" in line and (found := next(filter(None, (x.search(line) for x in _ACCESS)), None)):
            kind, pointer = found["type"], found["pointer"]
            lines.append(f"{(typed := next(names))} = bitcast ptr {pointer} to {kind}*")
            start, end = found.span("pointer")
            line = f"{line[: start - len('ptr ')]}{kind}* {typed}{line[end:]}"
        elif found := _INDIRECT_CALL.search(line):
            kinds = ", ".join(re.findall(r"(?:^|, )(\w+)", found[2]))
            lines.append(f"{(typed := next(names))} = bitcast ptr {found[1]} to void ({kinds})*")
            line = f"call void {typed}({found[2]})"
        lines += [line, *cast_back]
    return re.sub(r"\bptr\b", "i8*", "\n".join(lines))


def _without_splats(line: str) -> str:
    """Write out each lane of a constant vector. Its type is the last one before it in the line."""

    def lanes(splat: re.Match[str]) -> str:
        length = int(re.findall(r"<(\d+) x ", line[: splat.start()])[-1])
        return f"<{', '.join([splat[1]] * length)}>"

    return _SPLAT.sub(lanes, line)
