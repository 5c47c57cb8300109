"""The derivatives of SciPy's ufuncs. This is imported when a tensor first meets one of them."""

# ruff: noqa: F401
from minigrad.ops.elementwise.scipy import basic, bessel, incomplete
from minigrad.ops.logits import leave_notes

leave_notes()
