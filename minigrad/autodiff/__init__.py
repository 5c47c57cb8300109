"""What plugs into the engine: writes and views, the rest of an array's methods, the transforms."""

# ruff: noqa: F401
from minigrad.autodiff import methods  # It extends Tensor.
from minigrad.autodiff.backward import gradients
from minigrad.autodiff.checkpoints import checkpoint
from minigrad.autodiff.checks import require
from minigrad.autodiff.custom import primitive
from minigrad.autodiff.errors.foreign import column_names
from minigrad.autodiff.interpreters import detect_anomaly
from minigrad.autodiff.mode import UntrackableError, current_mode, is_traced, no_grad, switch
from minigrad.autodiff.op import Op, as_array, conj, is_complex
from minigrad.autodiff.singular.overflow import may_hold
from minigrad.autodiff.tensor import Tensor, concrete, constant, is_tracked, node_of, value_of
from minigrad.autodiff.transforms.derivatives import (
    grad,
    hessian,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from minigrad.autodiff.transforms.loops import scan
from minigrad.autodiff.transforms.mapping import vmap
from minigrad.autodiff.types import Axis, DType, IndexLike, Seed, ShapeLike, Table, Tree
from minigrad.autodiff.writes.mutation import assign, assign_grad, grad_of, view
from minigrad.engine.graph import Array, Node, Shape, toposort
from minigrad.engine.tensor import RULES, Function, wrap
