"""Remembering a model's state, so that training can go back to an earlier epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from minigrad.autodiff import Tensor, assign, value_of
from minigrad.autodiff.reach.objects import Backup, everything_in
from minigrad.nn.module import Module, is_builtin


class Snapshot:
    """The values of some tensors, and all that the `forward` of a `model` could change in it.

    Only ndarrays are copied, since a tensor's value is never written into.
    """

    def __init__(self, tensors: Iterable[Tensor], model: Module | None = None) -> None:
        parts = [] if model is None else everything_in([model])
        self._backup = Backup(parts)
        found = [x for x in parts if isinstance(x, Tensor) and x.node.op is None]
        self.values = [(tensor, value_of(tensor)) for tensor in (*tensors, *found)]

    def restore(self) -> None:
        """Put everything back."""
        self._backup.restore()
        for tensor, value in self.values:
            assign(tensor, value)


def snapshots(model: Module, others: Iterable[Tensor] = ()) -> Callable[[], Snapshot]:
    """Return a function that takes a snapshot of all that training may change."""
    tensors = [*(t for t in model.named_tensors().values() if t.node.op is None), *others]
    return partial(Snapshot, tensors, None if all(map(is_builtin, model.modules())) else model)
