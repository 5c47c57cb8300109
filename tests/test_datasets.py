"""The generated data sets."""

import numpy as np
import pytest

import minigrad as mg


def test_parity_lists_every_pattern_once():
    X, T = mg.datasets.parity(4)
    assert (np.arange(16) == X @ [8, 4, 2, 1]).all() and (X.sum(axis=1) % 2 == T).all()
    with pytest.raises(ValueError, match="from 1 to"):
        mg.datasets.parity(64)


def test_the_spirals_mirror_each_other():
    X, T = mg.datasets.spirals()
    assert (X[T == 0] == -X[T == 1]).all()
    np.testing.assert_allclose(X[-2], [0, 0.5], atol=1e-12)


def test_mackey_glass_obeys_its_equation():
    X, T = mg.datasets.mackey_glass(300, horizon=1)
    x = X[:, 3]
    assert (T[:-1] == x[1:]).all() and (X[6:, 2] == x[:-6]).all()
    delayed = x[1:-18]
    slope = 0.2 * delayed / (1 + delayed**10) - 0.1 * x[18:-1]
    np.testing.assert_allclose((x[19:] - x[17:-2]) / 2, slope, atol=3e-3)
