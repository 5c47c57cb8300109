"""The registry holds the functions that it should, and the docs list them."""

import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from minigrad.engine.dispatch import RULES
from tests.ops.coverage_page import PAGE, page

REQUIRED = Path(__file__).parents[3] / "shared" / "numpy-functions.txt"


def test_the_docs_page_is_current():
    pytest.importorskip("scipy")
    assert PAGE.read_text(encoding="utf-8") == page(), "Run python -m tests.ops.coverage_page"


@pytest.mark.skipif(not REQUIRED.exists(), reason="../shared/numpy-functions.txt is absent")
def test_every_required_function_has_a_rule():
    lines = [line for line in REQUIRED.read_text().splitlines() if not line.startswith("#")]
    functions = {name: attrgetter(name)(np) for name in " ".join(lines).split()}
    assert len(functions) > 200
    # A method such as np.add.reduce works for every ufunc that has a rule.
    assert [name for name, f in functions.items() if getattr(f, "__self__", f) not in RULES] == []


def test_scipy_is_imported_by_the_user_alone():
    pytest.importorskip("scipy")
    program = (
        "import sys, minigrad as mg; assert 'scipy' not in sys.modules;"
        "from scipy.special import expit; assert mg.grad(expit)(0.0) == 0.25"
    )
    subprocess.run([sys.executable, "-c", program], check=True, cwd=PAGE.parents[1])
