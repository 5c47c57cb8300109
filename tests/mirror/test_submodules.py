"""`import` reaches every submodule of NumPy and SciPy through the mirrors."""

from importlib import import_module

import numpy as np
import pytest

import minigrad as mg


@pytest.mark.parametrize(
    "name",
    [
        "numpy.polynomial",
        "numpy.lib.stride_tricks",
        "numpy.random",
        "numpy.random.mtrand",
        "scipy.interpolate",
        "scipy.spatial.distance",
        "scipy.linalg.lapack",
        "scipy.signal.windows",
        "scipy.sparse.csgraph",
        "scipy.stats.qmc",
    ],
)
def test_a_submodule_with_no_mirror_is_the_original(name):
    original = pytest.importorskip(name)
    assert import_module(f"minigrad.{name}") is original
    assert original.__name__ == original.__spec__.name == name


@pytest.mark.parametrize("name", ["numpy.linalg", "scipy.special", "scipy.sparse.linalg"])
def test_a_mirror_comes_before_the_original(name):
    pytest.importorskip(name)
    assert import_module(f"minigrad.{name}").__name__ == f"minigrad.{name}"


@pytest.mark.parametrize("name", ["numpy.absent", "numpy.lib.absent", "scipy.solvers.absent"])
def test_a_submodule_that_neither_has_is_not_found(name):
    pytest.importorskip(name.partition(".")[0])
    with pytest.raises(ModuleNotFoundError, match=f"minigrad.{name}"):
        import_module(f"minigrad.{name}")


def test_a_function_with_no_rule_still_refuses_a_tensor():
    pytest.importorskip("scipy")
    from minigrad.scipy.spatial.distance import cdist

    with pytest.raises(TypeError, match="cdist"):
        mg.grad(lambda x: cdist(x, x).sum())(np.eye(2))
