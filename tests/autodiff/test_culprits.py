"""The error for a lost tensor names the function, the line and one remedy."""

import math
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import minigrad as mg

pd = pytest.importorskip("pandas")
linalg, stats = pytest.importorskip("scipy.linalg"), pytest.importorskip("scipy.stats")
FRAME, ONES = pd.DataFrame(np.eye(2)), np.ones(2)
REMEDIES = ("from minigrad", "import minigrad.numpy", "mg.primitive", "to_numpy", "like=t", "Write")


@pytest.fixture(autouse=True)
def mirrors(monkeypatch):
    """Stand in for the mirrors, with rules for `norm.logpdf` and `expm` alone."""
    norm = SimpleNamespace(logpdf=lambda x: x, sf=stats.norm.sf)
    for name, rules in {"stats": {"norm": norm}, "linalg": {"expm": lambda x: x}}.items():
        mirror = ModuleType(f"minigrad.scipy.{name}")
        vars(mirror).update(rules)
        monkeypatch.setitem(sys.modules, mirror.__name__, mirror)


def write(t):
    np.zeros(2)[0] = t[0]


CASES = [
    (lambda t: stats.norm.logpdf(t), "scipy.stats.norm.logpdf", "from minigrad.scipy.stats import"),
    (lambda t: stats.norm(0, 1).logpdf(t), "stats.norm.logpdf", "from minigrad.scipy.stats import"),
    (
        lambda t: stats.norm.sf(t),
        "scipy.stats.norm.sf",
        "has no rule in minigrad; use mg.primitive",
    ),
    (lambda t: linalg.expm(np.diag(t)), "scipy.linalg.expm", "from minigrad.scipy.linalg import"),
    (lambda t: linalg.logm(np.diag(t)), "scipy.linalg.logm", "mg.primitive"),
    (lambda t: FRAME @ t, "@ of pandas.DataFrame", "to_numpy"),
    (lambda t: FRAME * t, "in *", "to_numpy"),
    (lambda t: abs(math.exp(t[0] if len(t) else 0)), "math.exp", "Write np.exp"),
    (lambda t: np.array([t, t]), "np.array", "import minigrad.numpy as np"),
    (lambda t: np.linalg.norm([t, t]), "np.linalg.norm", "import minigrad.numpy as np"),
    (lambda t: np.r_[t, 1], "np.r_", "import minigrad.numpy as np"),
    (lambda t: ONES.dot(t), "ndarray.dot", "Write A @ t"),
    (lambda t: (ONES + 1).dot(t), "ndarray.dot", "Write A @ t"),
]


@pytest.mark.parametrize("transform", [mg.grad, mg.vmap])
@pytest.mark.parametrize(("call", "culprit", "remedy"), CASES)
def test_the_error_names_the_culprit_and_one_remedy(transform, call, culprit, remedy):
    with pytest.raises(TypeError) as caught:
        transform(call)(ONES if transform is mg.grad else np.eye(2))
    message, line = str(caught.value).split(f"{__file__}, line ")
    assert culprit in message and remedy in message
    assert sum(each in message for each in REMEDIES) == 1
    assert line.startswith(f"{call.__code__.co_firstlineno}: ") and "lambda t" in line


def test_a_write_into_an_ndarray_asks_for_a_buffer():
    with pytest.raises(TypeError, match="like=t"):
        mg.grad(write)(ONES)


def test_an_error_that_scipy_wraps_is_brought_out():
    optimize = pytest.importorskip("scipy.optimize")
    with pytest.raises(TypeError, match="scipy.optimize.minimize would drop it"):
        mg.grad(lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0]))(1.0)


def test_a_function_that_is_handed_to_a_transform_is_named():
    with pytest.raises(TypeError, match="scipy.linalg.expm would drop it"):
        mg.grad(linalg.expm)(np.eye(2))


def test_code_with_no_source_is_read_too():
    with pytest.raises(TypeError, match="np.sqrt in place of math.sqrt"):
        mg.grad(eval("lambda x: math.sqrt(x)"))(1.0)


def test_an_array_indexed_by_a_mapped_integer_is_told_to_become_a_tensor():
    x, picks = np.arange(5.0), np.array([3, 1])
    with pytest.raises(TypeError, match=r"mg\.Tensor\(x\)\[i\]"):
        mg.vmap(lambda i: x[i])(picks)
    assert mg.vmap(lambda i: mg.Tensor(x)[i])(picks).tolist() == [3, 1]
