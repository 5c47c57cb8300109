"""The engine: reverse-mode differentiation on NumPy. This folder also runs alone, copied anywhere.

>>> a, b = Tensor(2.0, requires_grad=True), Tensor(3.0, requires_grad=True)
>>> (a * b + a).backward()
>>> float(a.grad), float(b.grad)
(4.0, 2.0)

Read `tensor.py`, then `graph.py`, then `mode.py`. A "Seam" marks a place where the rest of minigrad
plugs in, and you can pass over it on a first reading.
"""

from .mode import RULES, no_grad
from .tensor import Op, Tensor

__all__ = ["RULES", "Op", "Tensor", "no_grad"]
