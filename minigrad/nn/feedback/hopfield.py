"""Hopfield's associative memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minigrad.autodiff import Array, Seed, Table, Tensor, constant, scan, value_of
from minigrad.data import as_numbers, as_rows
from minigrad.nn.feedback.base import FeedbackNetwork, float_type_of, read_rows, require_entries
from minigrad.nn.feedback.running import fastest
from minigrad.options import read_name

_PROBES_AT_ONCE, _USUAL_SWEEPS = 32, 4


def hebb(S: np.ndarray) -> np.ndarray:
    """W = Σ s sᵀ / n."""
    return S.T @ S / S.shape[1]


def storkey(S: np.ndarray) -> np.ndarray:
    """Hebb's rule, one pattern at a time, less what the weights already say about that pattern."""
    n = S.shape[1]
    return fastest(_storkey, len(S), 3 * n * n)(S, 1 - np.eye(n))


def _storkey(S: Array, links: Array) -> Array:
    def store(W: Array, s: Array) -> tuple[Array, None]:
        # The rule's h_ij is unit i's field less j's part, w_ij s_j. Those parts add up to 2 W.
        field, column = W @ s, s[:, None]
        change = column * s - (column * field + field[:, None] * s) + 2 * W
        return (W + change / len(s)) * links, None

    return scan(store, 0 * links, S)[0]


def pseudoinverse(S: np.ndarray) -> np.ndarray:
    """W = S⁺ S, the projection onto the patterns' span."""
    W = np.linalg.pinv(S, rtol=max(S.shape) * np.finfo(float).eps) @ S
    W[abs(W) < 1e-12] = 0  # A unit whose links are all rounding errors would follow those.
    return (W + W.T) / 2


RULES = {"hebb": hebb, "storkey": storkey, "pseudoinverse": pseudoinverse}


def sweep(states: Array, rows: Array, order: Array, slack: Array) -> tuple[Array, Array]:
    """Update each unit in turn, for rows of ±1. Return the new states, and each turn's fields.

    A unit flips if its field is against it by more than `slack`, which is the rounding error.
    """

    def turn(states: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        weights, unit, least = row
        field, own = states @ weights, states[:, unit]
        states[:, unit] = np.where(own * field < -least, -own, own)
        return states, field

    return scan(turn, states, (rows, order, slack))


class Recall(NamedTuple):
    """The way from one probe to a memory.

    Attributes:
        states: The probe, and the state after each flip.
        energies: The energy of each of those.
        flipped: The unit that flipped each time.
    """

    states: np.ndarray
    energies: np.ndarray
    flipped: np.ndarray


class Hopfield(FeedbackNetwork):
    """Units of ±1 that are all linked, and settle from a probe into a stored pattern.

    States may be ±1 or 0/1, and are answered in kind. A 0 stands for −1.

    Args:
        weights: A symmetric matrix with a zero diagonal.

    Attributes:
        weights: An ndarray of shape (units, units). `weight` is the tensor.
        off: −1 or 0, as in the stored patterns. A probe of all ones is answered with it.

    >>> net = mg.Hopfield([[0, 1, -1], [1, 0, -1], [-1, -1, 0]])
    >>> net.predict([-1, 1, -1]), net.energy([[-1, 1, -1], [1, 1, -1]])
    (array([ 1.,  1., -1.]), array([ 1., -3.]))
    """

    off = -1

    def __init__(self, weights: Table) -> None:
        W = read_rows(weights, "weights")
        _require_lawful(W)
        super().__init__(W, len(W), learns_by_descent=False)

    @classmethod
    def from_data(cls, patterns: Table, rule: str = "hebb") -> Hopfield:
        """Store patterns. Float32 ones give a float32 network.

        Args:
            patterns: One pattern or rows of them, all of ±1 or all of 0/1.
            rule: "hebb", "storkey" or "pseudoinverse". Each holds more than the one before.

        >>> net = mg.Hopfield.from_data([[1, 1, 1, 0, 0, 0], [1, 0, 1, 0, 1, 0]])
        >>> net.predict([0, 1, 1, 0, 0, 0])
        array([1., 1., 1., 0., 0., 0.])
        """
        store = RULES[read_name("rule", rule, RULES)]
        given = as_numbers(patterns, "patterns")
        rows = read_rows(given[None] if given.ndim == 1 else given, "patterns")
        off = _off_in(rows, "patterns", -1)
        W = store(np.where(rows > 0, 1.0, -1.0))
        np.fill_diagonal(W, 0)
        net = cls(W.astype(float_type_of(patterns)))
        net.off = off
        net._named_after(patterns)
        return net

    def spins(self, states: Table, name: str = "states") -> tuple[np.ndarray, int]:
        """Return states as ±1, and what stood for −1 in them."""
        states = self.read(states, name)
        return 2 * (states > 0).astype(states.dtype) - 1, _off_in(states, name, self.off)

    def energy(self, states: Table) -> Array:
        """Return E = −½ sᵀ W s for one state or rows of them, with s as ±1.

        A tensor gives a tensor, and may hold any numbers, so that E can be differentiated. Unless
        they are plainly of the other kind, they are on the scale of the stored patterns.
        """
        if isinstance(states, Tensor):
            s, W = as_rows(states, self._n_in), self.weight
            # The kind must not change close to a state, or E would have a jump there.
            zeros, ones = abs(s) < 0.01, abs(s - 1) < 0.01
            is_bits = zeros.any() & (zeros | ones).all() if self.off else (s > -0.5).all()
            s = np.where(is_bits, 2 * s - 1, s)
        else:
            s, W = self.spins(states)[0], value_of(self.weight)
        return -0.5 * ((s @ W) * s).sum(axis=-1)

    def predict(self, probes: Table, seed: Seed = None) -> np.ndarray:
        """Update one unit at a time until none changes, and return the states.

        A unit takes the sign of its field W s, and stays as it is where that is 0.

        Args:
            probes: One state, or rows of them.
            seed: Take the units in a random order, the same in each sweep. Otherwise 0, 1, 2, ….
        """
        spins, off = self.spins(probes, "probes")
        states, turns = spins.reshape(-1, self._n_in).astype(float), self.turns(seed)
        size = min(len(states), _PROBES_AT_ONCE) or 1
        steps = _USUAL_SWEEPS * self._n_in * len(states) // size
        run, moving = fastest(sweep, steps, size * self._n_in // 8), np.arange(len(states))
        while len(moving):
            before = states[moving]
            for start in range(0, len(moving), size):
                block = np.resize(moving[start : start + size], size)  # Always the same shape.
                states[block] = run(states[block], *turns)[0]
            moving = moving[(states[moving] != before).any(axis=1)]
        return np.maximum(states, off).astype(spins.dtype).reshape(spins.shape)

    def recall(self, probe: Table, seed: Seed = None) -> Recall:
        """Do `predict` for one probe, and return each state on the way with its energy.

        >>> mg.Hopfield.from_data([1, 1, 1, -1, -1]).recall([-1, 1, 1, -1, -1]).energies
        array([-0.4, -2. ])
        """
        spins, off = self.spins(probe, "probe")
        if spins.size != self._n_in:
            raise ValueError(f"recall follows one probe, but this has shape {spins.shape}.")
        state, turns = spins.reshape(1, -1).astype(float), self.turns(seed)
        order, flipped = turns[1], [np.empty(0, np.intp)]
        while ((after := sweep(state, *turns)[0]) != state).any():
            flipped.append(order[(after != state)[0, order]])
            state = after
        units = np.concatenate(flipped)
        signs = np.ones((len(units) + 1, self._n_in), spins.dtype)
        signs[np.arange(len(units)) + 1, units] = -1
        states = spins.ravel() * signs.cumprod(axis=0)
        return Recall(np.maximum(states, off), self.energy(states), units)

    def turns(self, seed: Seed = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return what `sweep` takes after the states."""
        W, n = value_of(self.weight), self._n_in
        _require_lawful(W)  # They may have been written to, and then recall might never end.
        order = np.arange(n) if seed is None else np.random.default_rng(seed).permutation(n)
        rows = W[order].astype(float, copy=False)
        return rows, order, max(np.finfo(W.dtype).eps, 1e-13) * abs(rows).sum(axis=1)

    def forward(self, x: Array) -> Array:
        """Do `predict`. The result is made of signs, so it has no gradient."""
        return constant(self.predict(x))

    def classify(self, X: Table) -> np.ndarray:  # type: ignore[override]
        """Refuse: the network keeps no list of its patterns."""
        raise TypeError("A Hopfield network has no classes. Compare predict(X) with the patterns.")

    def __repr__(self) -> str:
        return f"<Hopfield {self._n_in}>"


def _off_in(states: np.ndarray, name: str, usual: int) -> int:
    """Return −1 or 0, whichever the states hold beside 1."""
    off = -1 if (states == -1).any() else 0 if (states == 0).any() else usual
    rule = "states are all -1/1 or all 0/1. Make them so, as with np.where(x > threshold, 1, -1)."
    require_entries(states, (states == 1) | (states == off), name, rule)
    return off


def _require_lawful(W: np.ndarray) -> None:
    if not np.array_equal(W, W.T) or W.diagonal().any():
        raise ValueError(
            "weights must be a symmetric matrix with a zero diagonal, or the energy could rise. "
            "Take (W + W.T) / 2 and np.fill_diagonal(W, 0). To store patterns, call "
            "Hopfield.from_data(patterns)."
        )
