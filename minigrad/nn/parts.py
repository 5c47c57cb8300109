"""Complex numbers as pairs of real ones, for the methods that work on real vectors."""

from __future__ import annotations

import numpy as np

from minigrad.autodiff import Array, is_complex
from minigrad.nn.module import Module
from minigrad.ops.elementwise.parts import complex_op


def to_pairs(z: Array) -> Array:
    """Set the real and the imaginary parts along a new last axis. What is real stays as it is."""
    return np.stack([z.real, z.imag], axis=-1) if is_complex(z) else z


def from_pairs(x: Array, like: Array) -> Array:
    """Undo `to_pairs(like)` for other numbers `x`, which may be flat."""
    if not is_complex(like):
        return x if x.shape == like.shape else x.reshape(like.shape)
    x = x.reshape(*like.shape, 2)
    return complex_op(x[..., 0], x[..., 1])


def real_size(z: Array) -> int:
    """Count the real numbers in an array."""
    return 2 * z.size if is_complex(z) else z.size


def require_real(model: Module, use: str) -> None:
    """Refuse a model with complex weights, for a `use` that follows the textbook."""
    for name, tensor in model.named_tensors().items():
        if is_complex(tensor):
            raise TypeError(
                f"{use} is for networks of real numbers, but {name} is complex. mg.gradcheck and "
                "mg.draw(loss) take complex ones."
            )
