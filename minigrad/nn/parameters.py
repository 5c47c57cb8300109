"""What a trainable tensor knows beyond its value: which of its entries never change."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minigrad.autodiff import Array, Tensor, assign, concrete, node_of, value_of
from minigrad.autodiff.writes.mutation import dropped_into


def as_mask(mask: Array, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Read `True`, `False` or a 0/1 array as booleans of the given shape."""
    mask = np.asarray(mask)
    if mask.ndim and mask.shape != shape:
        raise ValueError(f"The mask for {name} has shape {mask.shape}, but needs {shape}.")
    if not np.isin(mask, (0, 1)).all():
        raise ValueError(f"The mask for {name} may hold only 0 and 1, or False and True.")
    return np.broadcast_to(mask, shape).astype(bool)


def freeze(parameter: Tensor, mask: Array) -> None:
    """Say which entries no optimizer may change, in place of any that were named before."""
    mask = as_mask(mask, parameter.shape, parameter.name or "this tensor")
    node = parameter.node
    node.note("original", node).annotate(frozen=mask if mask.any() else None)


def frozen(parameter: Tensor) -> np.ndarray | None:
    """Return the mask of the entries that never change, or `None` if all may."""
    notes = node_of(parameter).notes
    if notes is None:
        return None
    return notes["original"].note("frozen") if "original" in notes else notes.get("frozen")


def checksums(tensors: Iterable[Tensor | None]) -> list[int]:
    """Return for each tensor a number by which to tell later whether its value has changed."""
    return [zlib.crc32(np.ascontiguousarray(value_of(t)).data) for t in tensors if t is not None]


def copies(tensors: Mapping[str, Tensor | np.ndarray | float]) -> dict[str, np.ndarray]:
    """Return a copy of each tensor's value."""
    return {
        name: np.array(concrete(tensor, "state_dict"), order="C")
        for name, tensor in tensors.items()
    }


def require_shape(name: str, value: np.ndarray, shape: tuple[int, ...]) -> None:
    """Refuse a state's value that has another shape."""
    if value.shape != shape:
        raise ValueError(f"{name} has shape {value.shape} in the state, but {shape} here.")


def fill(tensors: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
    """Undo `copies`: give all the tensors their value in `state`, or on an error none of them."""
    missing, extra = tensors.keys() - state.keys(), state.keys() - tensors.keys()
    if missing or extra:
        raise ValueError(
            f"This state is from something built differently. It lacks {sorted(missing)}, "
            f"and has no place for {sorted(extra)}."
        )
    for name, tensor in tensors.items():
        if np.iscomplexobj(value_of(state[name])) and tensor.dtype.kind != "c":
            raise ValueError(f"{name} is complex in the state, but {tensor.dtype} here.")
    values = {  # PyTorch's tensors warn if `np.array` asks them for a copy.
        name: np.asarray(
            concrete(dropped_into(tensor, state[name]), "load_state_dict"), tensor.dtype
        ).copy()
        for name, tensor in tensors.items()
    }
    for name, value in values.items():
        require_shape(name, value, tensors[name].shape)
    for name, value in values.items():
        assign(tensors[name], value[()] if value.ndim == 0 else value)
