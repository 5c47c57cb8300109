"""The notebooks run, and are committed with their outputs."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", [])]


def pictures(notebook):
    kinds = [kind for output in outputs(notebook) for kind in output.get("data", ())]
    return [kind for kind in kinds if kind.startswith("image/")]


@each_notebook
def test_a_notebook_runs_and_makes_its_pictures(path, tmp_path, monkeypatch):
    for module in ("ipykernel", "matplotlib", "pygraphviz", "sklearn"):
        pytest.importorskip(module)
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.delenv("MPLBACKEND")  # The kernel then shows its plots inline.
    monkeypatch.setenv("PYTHONPATH", str(path.parents[1]))
    notebook = nbformat.read(path, as_version=4)
    committed = pictures(notebook)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    assert pictures(notebook) == committed != []


@each_notebook
def test_a_notebook_is_committed_as_one_clean_run(path):
    notebook = json.loads(path.read_text("utf-8"))
    counts = [cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "stderr" not in [output.get("name") for output in outputs(notebook)]
    printed = "".join("".join(output.get("text", "")) for output in outputs(notebook))
    assert not re.search(r"/(home|tmp|usr|Users)/", printed)
