"""The compiler: from a traced function to machine code, through llvmlite.

`tracing` records a call, `lowering` turns the record into `values`, `fusion` groups those into a
`schedule` of kernels, `layout` and `nests` plan their memory and loops, `kernels` writes their LLVM
IR, and `program` compiles it. `jit` and `loop` are the two ways in; `replay` is a loop in NumPy.
"""

from minigrad.compiler.jit import NotCompiledWarning, jit

__all__ = ["NotCompiledWarning", "jit"]
