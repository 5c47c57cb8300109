"""Hypothesis strategies for shapes, arrays and networks."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from minigrad import textbook
from minigrad.autodiff import DType, Seed, ShapeLike
from minigrad.nn import MLP, activation
from minigrad.nn.rbf import RBF

SMOOTH = ("tanh", "sigmoid", "linear", "radbas", "softplus", "gelu")
_seeds = st.integers(0, 2**32 - 1)


class Problem(NamedTuple):
    """A network, with patterns and their targets as rows."""

    net: Any
    X: np.ndarray
    T: np.ndarray


def shapes(
    min_dims: int = 0, max_dims: int = 3, min_side: int = 1, max_side: int = 3
) -> st.SearchStrategy[tuple[int, ...]]:
    """Draw the shape of a small array.

    >>> from hypothesis import find
    >>> from minigrad.testing import shapes
    >>> find(shapes(), lambda shape: len(shape) == 2)
    (1, 1)
    """
    return hnp.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


def arrays(
    shape: ShapeLike = None, low: float = -3, high: float = 3, dtype: DType = np.float64
) -> st.SearchStrategy[np.ndarray]:
    """Draw an array of floats from `low` to `high`. Round numbers, zeros and ties are frequent.

    Args:
        shape: A shape or a strategy for one; by default `shapes()`.
        low: The least value.
        high: The greatest.
        dtype: A float type.

    >>> from hypothesis import find
    >>> from minigrad.testing import arrays
    >>> find(arrays((2,)), lambda x: x[1] >= 1)
    array([0., 1.])
    """
    # Nearer to zero than this, products underflow and no derivative can be measured.
    tiny = 1e-12 * max(abs(low), abs(high))
    floats = st.floats(low, high).map(lambda x: 0.0 if abs(x) < tiny and low <= 0 <= high else x)
    drawn = hnp.arrays(
        np.float64, shapes() if shape is None else shape, elements=floats, fill=st.nothing()
    )
    return drawn.map(lambda x: x.astype(dtype))


def broadcastable_arrays(count: int, **options: Any) -> st.SearchStrategy[tuple[np.ndarray, ...]]:
    """Draw a tuple of arrays that broadcast together. `options` are those of `arrays`.

    >>> from hypothesis import find
    >>> from minigrad.testing import broadcastable_arrays
    >>> find(broadcastable_arrays(2), lambda pair: pair[1].size > 1)
    (array(0.), array([0., 0.]))
    """
    drawn = hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=3, max_side=3)
    return drawn.flatmap(
        lambda each: st.tuples(*(arrays(shape, **options) for shape in each.input_shapes))
    )


@st.composite
def _activations(draw: Any, width: int, names: tuple[str, ...]) -> Any:
    betas: Any = st.sampled_from([{}, {"beta": 2}, {"beta": 0.3}])
    one = st.builds(lambda name, beta: activation(name, **beta), st.sampled_from(names), betas)
    per_unit = st.lists(one, min_size=width, max_size=width).map(activation)
    softmax = betas.map(lambda beta: activation("softmax", **beta))
    return draw(st.one_of(one, per_unit, *[softmax] * (width > 1)))


def _problem(draw: Any, rng: Seed, net: Any, n_in: int, n_out: int) -> Problem:
    count = draw(st.integers(1, 4))
    return Problem(net, rng.normal(size=(count, n_in)), rng.normal(size=(count, n_out)))


@st.composite
def mlps(
    draw: Any, max_layers: int = 4, max_width: int = 4, activations: tuple[str, ...] = SMOOTH
) -> Problem:
    """Draw `(net, X, T)` for an MLP, with β, softmax, per-unit activations and absent links.

    >>> from hypothesis import find
    >>> from minigrad.testing import mlps
    >>> net, X, T = find(mlps(), lambda problem: len(problem.net.layers) == 2)
    >>> len(net.sizes), net(X).shape == T.shape
    (3, True)
    """
    sizes = draw(st.lists(st.integers(1, max_width), min_size=2, max_size=max_layers + 1))
    *hidden, output = [draw(_activations(width, activations)) for width in sizes[1:]]
    rng = np.random.default_rng(draw(_seeds))
    weights = [rng.normal(size=shape) for shape in zip(sizes[1:], sizes)]
    biases = [rng.normal(size=len(w)) if draw(st.booleans()) else None for w in weights]
    links = [rng.random(w.shape) < 0.7 if draw(st.booleans()) else None for w in weights]
    net = MLP.from_weights(weights, biases, hidden, output, links)
    return _problem(draw, rng, net, sizes[0], sizes[-1])


@st.composite
def rbfs(draw: Any, max_width: int = 4) -> Problem:
    """Draw `(net, X, T)` for an RBF network of any basis. A pattern may lie on a center.

    >>> from hypothesis import find
    >>> from minigrad.testing import rbfs
    >>> find(rbfs(), lambda problem: problem.net.normalized).net
    <RBF 1-1-1, normalized gaussian>
    """
    n_in, units, n_out = (draw(st.integers(1, max_width)) for _ in range(3))
    basis, normalized = draw(st.sampled_from(list(textbook.BASES))), draw(st.booleans())
    rng = np.random.default_rng(draw(_seeds))
    centers = rng.normal(size=(units, n_in))
    width = rng.uniform(0.5, 2, units if draw(st.booleans()) else None)
    net = RBF(centers, width, n_out, basis, normalized, seed=rng)
    if draw(st.booleans()):
        net.input_scale = rng.uniform(0.5, 2, n_in)
    problem = _problem(draw, rng, net, n_in, n_out)
    # One thin plate alone would be normalized by 0, and the linear basis has a kink there.
    if units > 1 and basis != "linear" and draw(st.booleans()):
        problem.X[0] = centers[0]
    return problem


def networks() -> st.SearchStrategy[Problem]:
    """Draw `(net, X, T)` from `mlps` or from `rbfs`.

    >>> from hypothesis import find
    >>> from minigrad.testing import networks
    >>> mg.check_delta_rule(*find(networks(), lambda problem: len(problem.X) > 1)).ok
    True
    """
    return st.one_of(mlps(), rbfs())
