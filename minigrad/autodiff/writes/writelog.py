"""Small writes that wait in a log, so that filling an array costs n and not n².

A write only keeps the node of its value, as a piece. A read of a few entries takes them from the
pieces, so the graph of a loop that fills an array is that of one that appends to a list. Any other
use of the tensor flushes the log: it joins the pieces into one array.

Such a read bypasses the nodes of the tensor and of the views that it was taken through. A `Shadow`
stands for each of those, so that their gradients are the same as without a log.
"""

from __future__ import annotations

import math
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from minigrad.autodiff.checkpoints import is_dropped
from minigrad.autodiff.interpreters import interpreting
from minigrad.autodiff.mode import current_mode
from minigrad.autodiff.op import identity
from minigrad.autodiff.tensor import Tensor
from minigrad.autodiff.writes.strides import copy_like, lie_alike
from minigrad.engine.graph import Array, Node, by_number, next_number, toposort
from minigrad.engine.tensor import RULES, Function, getitem, reshape, wrap

MIN_SIZE = 64  # A smaller array is cheaper to copy.
WRITE_RATIO = 8  # A write is logged if the array is at least this many times its size.
_READ_RATIO = 4  # The same for a read to be answered from the log.
_MAX_FILLS = 4  # The log holds at most this many times the array's entries.
_MAX_PIECES = 64  # A read may touch this many. For more it spends credit, which writes earn.
_CREDIT_PER_WRITE = 4

Takes = tuple[Function, ...]  # Indexings, reshapes and the like, to be applied in turn.


class Shadow(Node):
    """A node that writes without a log would have recorded: of the tensor, or of a part of it.

    Its `value` has only the right shape, dtype and memory order, and no sweep visits it. A node
    that holds the true entries names it in the note "shadow". `backward` leaves a list of
    `(takes, g)` in its `grad`, which is added up only if someone asks for it.

    Attributes:
        bypassed: The shadows that it is a part of, each with the way from there to here. The
            last is that of the whole tensor.
    """

    __slots__ = ("bypassed",)

    def __init__(self, like: Array, inputs: Any, take: Function | None = None) -> None:
        super().__init__(like, True, identity, inputs)
        self.bypassed: list[tuple[Shadow, Takes]] = []
        if take:  # It is this part of its one input.
            outer = [(inputs[0], ()), *inputs[0].bypassed]
            self.bypassed = [(x, (*takes, take)) for x, takes in outer]

    def total(self, parts: list[tuple[Takes, Array]]) -> Array:
        """Lay the gradients of parts into one array of this shape."""
        if not parts:
            return np.zeros_like(self.value)
        positions = _positions(self.value)
        where = [(np.asarray(reduce(lambda x, f: f(x), takes, positions)),) for takes, _ in parts]
        flat = RULES["scatter"](*[g for _, g in parts], ((positions.size,), tuple(where)))
        return reshape(flat, positions.shape)


class WriteLog:
    """The alias of a tensor with pending writes. Meanwhile its node is the one from before them.

    Attributes:
        pieces: The array before the writes, and then each value that was written.
        shadow: Stands for the array since the last write; `None` if it needs no gradient.
        flushed: The node that the flush made, and the value that it had then.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.pieces, self.traces = [frozen(tensor)], current_mode().traces
        self.shadow: Shadow | None = None
        self.flushed: tuple[Node, Array] | None = None
        self._size, self._entries, self._credit, self._last_write = tensor.size, 0, 0, 0
        self._first_index: Any = None

    @cached_property
    def _ids(self) -> np.ndarray:
        """For each entry, `piece * size + offset`. Laid out as the array, it has the same views."""
        ids = _positions(self.pieces[0].value)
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
        before = self.shadow or self.pieces[0]
        if before.requires_grad or piece.requires_grad:
            self.shadow = Shadow(before.value, (before, piece))
        self._entries += piece.value.size or 1
        self._credit += _CREDIT_PER_WRITE
        self._last_write, tensor._alias = next_number(), self
        if self._entries > _MAX_FILLS * self._size:
            self.refresh(tensor)
        return True

    def read(self, take: Function, like: Array) -> Node | None:
        """Return `take(tensor)`, which looks `like` this, or `None` if a flush would be cheaper."""
        if self.flushed or like.size * _READ_RATIO > self._size:
            return None
        start = next_number()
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
        return self._finish(part, like, start)

    def refresh(self, tensor: Tensor) -> None:
        """Flush the log, under the traces of the writes and as if right after the last of them."""
        start, base = next_number(), self.pieces[0]
        with interpreting(traces=self.traces, anomaly=False, grad=True):
            if len(self.pieces) == 2 and self._first_index is not None:
                whole = RULES["setitem"](wrap(base), self._first_index, wrap(self.pieces[1]))
            else:
                whole = self._join(self._ids, limited=False)
            node = self._finish(whole, base.value, start)
        # A trace or a transform that has started since must find these nodes older than itself.
        made = [node]
        for each in made:
            made += [parent for parent in each.inputs if parent and parent.number > start]
        after = max(self._last_write, *map(by_number, self.pieces))  # A trace may renumber them.
        for i, each in enumerate(sorted(made, key=by_number), 1):
            each.number = after + i / (len(made) + 1)  # type: ignore[assignment]
        if tensor.name is not None:
            node.annotate(name=tensor.name)
        if self.shadow:
            node.annotate(shadow=self.shadow)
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

    def _finish(self, result: Tensor, like: Array, start: int) -> Node:
        """Give a result the memory order and the `requires_grad` that eager writes would."""
        # A piece's node is not handed out, since its handle could rename it or change its value.
        node = (identity(result) if result._node.number < start else result)._node
        if like.ndim and not lie_alike(node.value, like):
            node.value = copy_like(node.value, like)
        if self.shadow and not node.requires_grad and current_mode().grad:
            if node.op is None:  # As a leaf it would count as a parameter.
                return Node(node.value, True, identity, [node], [node.value])
            node.requires_grad = True
        return node


def _positions(like: Array) -> np.ndarray:
    """Return the flat position of each entry, in the memory order of `like`."""
    positions = np.empty_like(like, np.int64)
    positions[...] = np.arange(like.size).reshape(like.shape)
    return positions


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


def shadowed(nodes: list[Node]) -> dict[Shadow, list[tuple[Takes, Node]]]:
    """Find, for each shadow, those of `nodes` whose gradients add up to its own."""
    parts: dict[Shadow, list[tuple[Takes, Node]]] = {}
    for node in nodes:
        if node.notes and (own := node.notes.get("shadow")):
            for shadow, takes in [(own, ()), *own.bypassed]:
                parts.setdefault(shadow, []).append((takes, node))
    return parts


def sweep_with_shadows(sweep: Function, nodes: list[Node], seeds: Any) -> dict[Node, Any]:
    """Call `sweep` for `backward`, and add what it would have reached without a log."""
    if not (parts := shadowed(nodes)):
        return sweep(nodes, seeds)
    for node in filter(is_dropped, nodes):
        if node.note("shadow"):
            node.value = node.value  # A checkpoint keeps a gradient only where it keeps the value.
    grads = sweep(nodes, seeds)
    seen, waiting = {None, *nodes}, list[Any](parts)
    while waiting:
        if (node := waiting.pop()) in seen or not node.requires_grad:
            continue
        seen.add(node)
        waiting += [*node.inputs, node.note("shadow")]
        for trace in current_mode().traces:
            trace.touch_grad(node, reading=node.op is None)
        if type(node) is Shadow:
            grads[node] = [(takes, grads[read]) for takes, read in parts.get(node, ())]
        elif not is_dropped(node):  # It was overwritten, or not read.
            grads[node] = np.zeros_like(node.value)
    return grads


def gradients_with_shadows(
    gradients_of: Function, seeds: dict[Node, Any], sources: list[Node], create_graph: bool
) -> list[Any]:
    """Call `gradients_of`, and count for each source the reads that bypassed it."""
    shadows = [node.note("shadow") for node in sources]
    if not any(shadows):
        return gradients_of(seeds, sources, create_graph)
    parts = shadowed(toposort(seeds))
    wanted = sources + [read for shadow in shadows for _, read in parts.get(shadow, ())]
    found = dict(zip(wanted, gradients_of(seeds, wanted, create_graph)))
    with interpreting(grad=create_graph, anomaly=False):
        return [
            x.total([(takes, found[read]) for takes, read in parts[x]])
            if x in parts
            else found[node]
            for node, x in zip(sources, shadows)
        ]
