"""Small writes that wait in a log, so that filling an array costs n and not n².

A write only keeps the node of its value, as a piece. A read of a few entries takes them from the
pieces, so the graph of a loop that fills an array is that of one that appends to a list. Any other
use of the tensor flushes the log: it joins the pieces into one array.
"""

from __future__ import annotations

import math
from collections import deque
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from minigrad.autodiff.interpreters import Trace, interpreting
from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.op import identity
from minigrad.autodiff.tensor import Tensor
from minigrad.engine.graph import Array, Node, by_number, next_number
from minigrad.engine.tensor import RULES, Function, getitem, reshape, wrap

MIN_SIZE = 64  # A smaller array is cheaper to copy.
WRITE_RATIO = 8  # A write is logged if the array is at least this many times its size.
_READ_RATIO = 4  # The same for a read to be answered from the log.
_MAX_FILLS = 4  # The log holds at most this many times the array's entries.
_MAX_PIECES = 64  # A read may touch this many. For more it spends credit, which writes earn.
_CREDIT_PER_WRITE = 4


class WriteLog:
    """The alias of a tensor with pending writes. Meanwhile its node is the one from before them.

    Attributes:
        pieces: The array before the writes, and then each value that was written.
        requires_grad: Whether the array needs a gradient, with all that was written into it.
        flushed: The node that the flush made, and the value that it had then.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.pieces, self.traces = [frozen(tensor)], current_mode().traces
        self.requires_grad = self.pieces[0].requires_grad
        self.flushed: tuple[Node, Array] | None = None
        self._size, self._entries, self._credit, self._last_write = tensor.size, 0, 0, 0
        self._first_index: Any = None
        self._reads: deque[int] = deque(maxlen=1024)  # Their numbers, since the last write.

    @cached_property
    def _ids(self) -> np.ndarray:
        """For each entry, `piece * size + offset`. Laid out as the array, it has the same views."""
        base = self.pieces[0].value
        ids = np.empty_like(base, np.int64)
        ids[...] = np.arange(self._size).reshape(base.shape)
        if self._first_index is not None:
            ids[self._first_index] = self._ids_of(1, self.pieces[1].value)
        return ids

    def _ids_of(self, piece: int, value: Array) -> Any:
        start = piece * self._size
        return np.arange(start, start + value.size).reshape(value.shape) if value.ndim else start

    def append(self, tensor: Tensor, take: Function | None, index: Any, piece: Node) -> bool:
        """Log `take(tensor)[index] = piece`, or tell that this view cannot be written into."""
        if take is None and len(self.pieces) == 1:
            self._first_index = index  # If no more writes come, the ids are never built.
        else:
            ids = self._ids if take is None else take(self._ids)
            if take and not (ids.flags.writeable and np.may_share_memory(ids, self._ids)):
                return False
            ids[index] = self._ids_of(len(self.pieces), piece.value)
        self.pieces.append(piece)
        self.requires_grad = self.requires_grad or piece.requires_grad
        self._entries += piece.value.size or 1
        self._credit += _CREDIT_PER_WRITE
        self._reads.clear()
        self._last_write, tensor._alias = next_number(), self
        if self._entries > _MAX_FILLS * self._size:
            self.refresh(tensor)
        return True

    def read(self, take: Function, like: Array) -> Node | None:
        """Return `take(tensor)`, which looks `like` this, or `None` if a flush would be cheaper."""
        if self.flushed or like.size * _READ_RATIO > self._size:
            return None
        if not like.size:
            part = take(wrap(self.pieces[0]))
        elif like.ndim:
            if (part := self._join(take(self._ids), limited=True)) is None:
                return None
        else:
            number, offset = divmod(int(take(self._ids)), self._size)
            part = wrap(self.pieces[number])
            if part.ndim:
                part = getitem(part, tuple(map(int, np.unravel_index(offset, part.shape))))
        # A piece's node is not handed out, since its handle could rename it or change its value.
        node = self._finish(identity(part) if part._node.number < self._last_write else part, like)
        if node.requires_grad:
            self._reads.append(node.number)
        return node

    def refresh(self, tensor: Tensor) -> None:
        """Flush the log, under the traces of the writes and as if right after the last of them."""
        start, base = next_number(), self.pieces[0]
        with interpreting(traces=self.traces, anomaly=False, grad=True):
            if len(self.pieces) == 2 and self._first_index is not None:
                whole = RULES["setitem"](wrap(base), self._first_index, wrap(self.pieces[1]))
            else:
                whole = self._join(self._ids, limited=False)
            node = self._finish(whole, base.value)
        # A trace or a transform that has started since must find these nodes older than itself.
        made = [node]
        for each in made:
            made += [parent for parent in each.inputs if parent and parent.number > start]
        for i, each in enumerate(sorted(made, key=by_number), 1):
            each.number = self._last_write + i / (len(made) + 1)  # type: ignore[assignment]
        if tensor.name is not None:
            node.annotate(name=tensor.name)
        if self._reads:  # Their gradients do not pass through this node; see `gradients`.
            node.annotate(bypassed_by=tuple(self._reads))
        self.flushed, tensor._node, tensor._alias = (node, node.value), node, None

    def _join(self, ids: np.ndarray, limited: bool) -> Any:
        """Return the entries with these ids, or if `limited` maybe `None` for too many pieces."""
        flat, order = ids.ravel(), None
        numbers = flat // self._size
        ends = np.diff(numbers) != 0
        count = len({*numbers[:-1][ends].tolist(), int(numbers[-1])})
        if limited and count > _MAX_PIECES:
            if count > self._credit:
                return None
            self._credit -= count
        # Slices will do if each piece is read once and forward. One may lie at both ends.
        if np.count_nonzero(ends) > count or not (ends | (np.diff(flat) > 0)).all():
            flat, order = np.unique(flat, return_inverse=True)
        numbers, offsets = np.divmod(flat, self._size)
        cuts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(flat)]
        parts, places, length = [], np.empty_like(flat), 0
        for a, b in pairwise(cuts):
            part = wrap(self.pieces[numbers[a]])
            whole = part.size <= (b - a) * (1 if order is None else _READ_RATIO)
            if order is not None:  # The gather then leaves out the rest of a whole piece.
                places[a:b] = length + (offsets[a:b] if whole else np.arange(b - a))
            parts.append(part if whole else _pick(part, offsets[a:b]))
            length += parts[-1].size
        if len(parts) > 1 or order is not None:
            parts = [x if x.ndim == 1 else reshape(x, (x.size,)) for x in parts]
        joined = RULES[np.concatenate](parts) if len(parts) > 1 else parts[0]
        if order is not None:
            return RULES["gather"](joined, places[order].reshape(ids.shape))
        return joined if joined.shape == ids.shape else reshape(joined, ids.shape)

    def _finish(self, result: Tensor, like: Array) -> Node:
        """Give a new result the memory order and the `requires_grad` that eager writes would."""
        node = result._node
        if like.ndim > 1 and not (like.flags.c_contiguous and node.value.flags.c_contiguous):
            value, node.value = node.value, np.empty_like(like)
            node.value[...] = value
        if self.requires_grad and not node.requires_grad and current_mode().grad:
            if node.op is None:  # As a leaf it would count as a parameter.
                return Node(node.value, True, identity, [node], [node.value])
            node.requires_grad = True
        return node


def _pick(piece: Tensor, offsets: np.ndarray) -> Tensor:
    """Index a piece at ascending flat offsets: by slices if they form a box. The VJP is sparse."""
    axes = np.unravel_index(offsets, piece.shape)
    box = [range(x.min(), x.max() + 1, np.gcd.reduce(x - x[0]) or 1) for x in axes]
    if math.prod(map(len, box)) != len(offsets):
        return getitem(piece, axes)
    index = [slice(x.start, x.stop, x.step) if len(x) > 1 else x.start for x in box]
    if len(offsets) == 1:
        index[-1] = slice(box[-1].start, box[-1].stop, 1)  # It saves a reshape.
    return getitem(piece, tuple(index))


def frozen(x: Array) -> Node:
    """Return a node for `x` whose value nobody can change, and which holds on to no other array."""
    if not isinstance(x, Tensor):
        return Node(np.array(x) if x.ndim else x[()])
    node = x.node
    value = node.value
    # A read-only array may be the caller's own, which a transform has locked only while it runs.
    owned = isinstance(value, np.generic) or (
        value.ndim and value.flags.owndata and value.flags.writeable
    )
    if owned and node.op is not None and (current_mode().grad or not node.requires_grad):
        return node
    node = identity(x)._node
    if not owned:
        node.value = np.array(value) if value.ndim else value[()]
    return node


def open_log(tensor: Tensor) -> WriteLog | None:
    """Return a tensor's log, if it has one that this mode may use. Any other is flushed."""
    log = tensor._alias
    if type(log) is not WriteLog:
        return None
    mode = current_mode()
    if mode.traces == log.traces and not mode.anomaly:
        return log
    log.refresh(tensor)
    return None


def was_made_under(trace: Trace, tensor: Tensor) -> bool:
    """Tell that a tensor, which `trace` has seen, is not one whose writes it has to take back.

    Each such trace keeps the older tensors by their ids. Under any other, nothing is logged.
    """
    for name in ("shared", "existing", "_tensors"):
        if (older := getattr(trace, name, None)) is not None:
            return id(tensor) not in older
    return False
