"""The values and slopes of a model, a function or an activation, for plotting."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from minigrad.autodiff import Array, is_complex, switch, value_of
from minigrad.autodiff.transforms.derivatives import jvp
from minigrad.nn.activations import Activation

Curve = Callable[[Array], Array]  # From rows of inputs to a result for each row.


def as_curve(f: Activation, points: np.ndarray) -> Curve:
    """Find how to call a function on `points`: with all of them at once, or with one at a time."""
    if f.units:
        return lambda X: f(X * np.ones(len(f.units)))
    f.check_width(points.shape[1])
    call = f.function if f.function and not f.constants else f
    ways: list[Curve] = [
        lambda X: call(*X.T.copy()),  # f(x) or f(x, y), which may write into them.
        call,
        lambda X: np.stack([call(*x) for x in X]),
        lambda X: np.stack([call(x) for x in X]),
    ]
    errors = []
    for way in ways:
        try:
            if np.shape(way(points))[:1] == (len(points),):
                return way
        except (TypeError, ValueError, IndexError) as error:  # As math.sin and `if x > 0` raise.
            errors.append(error)
    raise errors[0]


def values(curve: Curve, points: np.ndarray) -> np.ndarray:
    """Return a row of results for each point."""
    results = np.reshape(value_of(curve(points)), (len(points), -1))
    if is_complex(results):
        raise TypeError("A plot needs real values, but these are complex. Plot abs or .real.")
    return results


def slopes(curve: Curve, points: np.ndarray) -> np.ndarray:
    """Return the derivative by the one input, from differences if tensors cannot pass."""
    try:
        with switch(evaluating=True):
            return values(lambda X: jvp(curve, (X,), (np.ones_like(X),))[1], points)
    except TypeError:
        return np.gradient(values(curve, points) * 1.0, points[:, 0], axis=0, edge_order=2)
