"""The core needs no extension, and the library leaves the rest of the process alone."""

import gc
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg

EXTENSIONS = "compiler numpy scipy sklearn storage nn/feedback view/feedback check/slips"
PROGRAM = """
import pathlib, numpy as np, minigrad as mg
assert pathlib.Path(mg.__file__).parent.parent == pathlib.Path.cwd()
X, T = mg.datasets.xor()
for net in mg.MLP([2, 4, 1], seed=0), mg.RBF.from_data(X, T, centers=4, seed=0):
    assert not mg.fit(net, X, T, epochs=2000, seed=0).compiled
    assert (net.classify(X) == T.ravel()).all() and net.predict(np.ones((300_000, 2))).size
    assert mg.gradcheck(lambda net: mg.sse(net(X + 0.1), T), net)
    assert mg.check_delta_rule(net, X + 0.1, T)
    assert "->" in mg.draw(net).source and "->" in mg.draw(mg.sse(net(X), T)).source
    assert str(mg.explain(net, X[0], T[0], lr=0.1, loss="sse"))
mg.fit(mg.MLP([2, 4, 1], seed=0), X, T, optimizer="lm")
assert mg.gradcheck(np.sin, 1.0, grad=np.sin, raises=False).verdict == "wrong"
assert mg.gradcheck(lambda x: x * x.detach(), mg.Tensor(1.0), raises=False).verdict == "wrong"
"""


def test_the_core_trains_checks_and_draws_with_the_extensions_deleted(tmp_path):
    shutil.copytree(Path(mg.__file__).parent, tmp_path / "minigrad")
    for folder in EXTENSIONS.split():
        shutil.rmtree(tmp_path / "minigrad" / folder)
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path.resolve(), check=True)


def test_drawing_a_graph_loads_neither_training_nor_an_extension():
    program = "import sys, minigrad as mg; mg.draw(mg.Tensor(1.0, True) * 2); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    unwanted = [f"minigrad.{name.replace('/', '.')}" for name in ("train", *EXTENSIONS.split())]
    assert "minigrad.view" in loaded and not set(unwanted) & set(loaded)


@pytest.mark.parametrize("thresholds", [(123,), (123, 4), (123, 4, 5)])
def test_grad_keeps_the_thresholds_that_the_user_sets_for_the_collector(thresholds):
    before = gc.get_threshold()
    try:
        gc.set_threshold(*thresholds)
        expected = gc.get_threshold()
        gc.set_threshold(*before)
        mg.grad(lambda x: gc.set_threshold(*thresholds) or x)(1.0)
        assert gc.get_threshold() == expected
    finally:
        gc.set_threshold(*before)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
def test_an_uncompiled_fit_leaves_the_threads_of_blas_alone(optimizer, monkeypatch):
    controller = pytest.importorskip("threadpoolctl").ThreadpoolController
    monkeypatch.setattr(controller, "limit", lambda *_, **__: pytest.fail("BLAS was limited"))
    X = np.random.default_rng(0).normal(size=(300, 100))
    mg.fit(mg.MLP([100, 100, 1], seed=0), X, X[:, 0], optimizer=optimizer, epochs=30, jit=False)
