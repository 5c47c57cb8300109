"""The derivative tables, by family. Importing this package fills the dispatch table."""

# ruff: noqa: F401
from minigrad.ops import fourier, logits, reductions, signal
from minigrad.ops.calls import functions, piecewise, queries, ufuncs, writing
from minigrad.ops.elementwise import parts, rules
from minigrad.ops.linalg import eigen, factors, norms, products, solving
from minigrad.ops.neural import activations, distance, fused
from minigrad.ops.shapes import indexing, rearranging, reshaping
from minigrad.ops.statistics import moments, ranks

logits.leave_notes()
