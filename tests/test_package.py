"""The package as a whole: its tour, its public names, and what it does without the extras."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import minigrad as mg

OPTIONAL = (
    "llvmlite",
    "threadpoolctl",
    "matplotlib",
    "sklearn",
    "scipy",
    "pygraphviz",
    "hypothesis",
)


def python(source, folder, without=()):
    """Run Python with no `dot` on the PATH, and with some packages hidden."""
    prelude = f"import os, sys; os.environ['PATH'] = ''; sys.path[:] = {sys.path!r}\n"
    prelude += f"sys.modules.update(dict.fromkeys({without!r}))\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + source], cwd=folder, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


TOUR = "import runpy; runpy.run_module('minigrad', run_name='__main__')"


def accuracies(output):
    return [float(x) for x in re.findall(r"test accuracy ([\d.]+)%", output)]


def test_the_tour_trains_checks_and_draws(tmp_path):
    (tmp_path / "minigrad-graph.png").write_text("mine")
    output = python(TOUR, tmp_path)
    assert "handwritten digits" in output and ", compiled" in output and "ok: " in output
    assert len(accuracies(output)) == 2 and min(accuracies(output)) >= 96
    assert (tmp_path / "minigrad-graph-2.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "minigrad-graph.png").read_text() == "mine"


def test_the_tour_runs_with_no_extras_and_says_so(tmp_path):
    output = python(TOUR, tmp_path, without=OPTIONAL)
    assert "generated patterns" in output and "uncompiled" in output and ".[render]" in output
    assert min(accuracies(output)) >= 96
    assert (tmp_path / "minigrad-graph.dot").exists()


def test_each_optional_feature_names_its_extra(tmp_path):
    source = """
import warnings
import minigrad as mg
warnings.simplefilter("error")
net, (X, T) = mg.MLP([2, 2, 1], seed=0), mg.datasets.xor()
for feature in (
    lambda: mg.fit(net, X, T, jit=True),
    lambda: mg.jit(abs)(1.0),
    lambda: mg.fit(net, X, T, epochs=1).plot(),
    lambda: mg.draw(net, "net.svg"),
    lambda: __import__("minigrad.sklearn"),
    lambda: __import__("minigrad.testing"),
):
    try:
        feature()
    except (ImportError, Warning) as error:
        print(error)
"""
    named = re.findall(r"\.\[(\w+)\]", python(source, tmp_path, without=OPTIONAL))
    assert named == ["jit", "jit", "plot", "render", "sklearn", "test"]


@pytest.mark.parametrize("error", ["ImportError", "OSError", "AttributeError"])
def test_a_dependency_that_fails_to_load_shows_its_own_error_every_time(error, tmp_path):
    for name in ("safetensors", "matplotlib", "graphviz"):
        (tmp_path / f"{name}.py").write_text(f"raise {error}('DLL load failed')")
    source = """
sys.path.insert(0, ".")
import minigrad as mg, minigrad.storage
net = mg.MLP([2, 1])
open("file", "w").close()
for feature in 2 * [
    lambda: mg.save(net, "file"),
    lambda: mg.load("file"),
    lambda: mg.plot.function(abs),
    lambda: mg.draw(net),
]:
    try:
        feature()
    except (ImportError, OSError) as error:
        print(error)
"""
    assert python(source, tmp_path).count("DLL load failed") == 8


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_everything_prints_where_output_is_not_unicode(encoding, tmp_path, monkeypatch):
    source = """
import numpy as np, minigrad as mg
X, T = mg.datasets.xor()
theta = mg.Tensor(1.0, True, "\u03b8")
W, som = np.array([0.3, -0.7]), mg.SOM.from_data(X, (2, 2), seed=0)
report = mg.gradcheck(lambda w: np.tanh(X @ w).sum(), W, grad=lambda w: X.sum(0), raises=False)
for thing in [
    *[mg.explain(mg.MLP([2, 3, 3, 1]), X, T, 0.5, style) for style in ("sensitivity", "error")],
    mg.explain(mg.RBF(X, 1.0), [1, 0], 1, 0.5),
    mg.explain(som, X, lr=0.5, radius=1),
    mg.explain(mg.Hopfield.from_data(X[1:]), [1, 1]),
    mg.explain(mg.ART.from_data(X[1:]), [1, 1]),
]:
    print(thing, thing.latex())
print(report, report.message, som, theta)
print(str(mg.draw(mg.MLP([2, 1]), labels="symbols")).encode().isascii() or "")
"""
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    output = python(source, tmp_path)
    assert output.isascii() and "?" not in output and not re.search(r"\\(u|x)[0-9a-f]{2}", output)
    assert "delta_1 = " in output and "f' is missing" in output and "name='theta'" in output


def test_no_result_depends_on_where_a_package_is_installed(tmp_path):
    """NumPy seems to lie in the user's folder, and the user's module in the installed packages."""
    (tmp_path / "coursework.py").write_text(
        "import numpy as np\nrng = np.random.default_rng(0)\n"
        "class Weights:\n    def __init__(self): self.w = np.ones(3)\n"
        "def noisy(x): return x + rng.normal()"
    )
    source = """
import sysconfig, numpy as np, minigrad as mg, coursework
np.__file__ = os.path.abspath("numpy/__init__.py")
coursework.__file__ = os.path.join(sysconfig.get_path("purelib"), "coursework.py")
cut_off = lambda b, w: b * b + np.sum(mg.Tensor(w).detach() ** 2)
print(mg.gradcheck(cut_off, 0.5, np.ones(3), raises=False).verdict)
print(mg.gradcheck(lambda b, p: cut_off(b, p.w), 0.5, coursework.Weights(), raises=False).verdict)
print(len(set(mg.vmap(lambda x: coursework.noisy(x))(np.zeros(3)))))
"""
    assert python("sys.path.append('.')" + source, tmp_path).split() == ["wrong", "wrong", "3"]


def test_only_the_compilers_table_reads_bytecode_and_nothing_counts_references():
    root = Path(mg.__file__).parent
    pattern = r"\bimport dis\b|\bco_code\b|getrefcount"
    found = [
        path.name for path in root.rglob("*.py") if re.search(pattern, path.read_text("utf-8"))
    ]
    assert found == ["instructions.py"]


def test_importing_loads_no_other_package_than_numpy(tmp_path):
    source = "import numpy; old = set(sys.modules); import minigrad; print(*set(sys.modules) - old)"
    packages = {name.partition(".")[0] for name in python(source, tmp_path).split()}
    assert packages - sys.stdlib_module_names <= {"minigrad", "numpy"}


@pytest.mark.parametrize("name", mg.__all__)
def test_each_public_name_has_an_example(name):
    assert any(test.examples for test in doctest.DocTestFinder().find(getattr(mg, name)))


def test_only_the_engine_and_autodiff_touch_a_tensors_private_fields():
    root = Path(mg.__file__).parent
    for path in root.rglob("*.py"):
        if path.relative_to(root).parts[0] not in ("engine", "autodiff"):
            assert not re.search(r"(?<!self)[.\"]_(node|alias|is_array)\b", path.read_text("utf-8"))
