"""The library adds to the engine, and the engine is the code that runs."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad import engine
from minigrad.autodiff.trees import flatten

FOLDER = Path(engine.__file__).parent
COMPARE = """
import importlib, sys, types
package = sys.modules["minigrad"] = types.ModuleType("minigrad")
package.__path__ = [sys.argv[1]]
from minigrad.engine import RULES, Op, Tensor, graph, tensor

def state():
    ops = {name: x for name, x in vars(tensor).items() if type(x) is Op}
    holders = {"Tensor": Tensor, "Op": Op, "Node": graph.Node, "graph": graph, "tensor": tensor}
    found = {(name, key): x for name, o in (holders | ops).items() for key, x in vars(o).items()}
    return found | {("RULES", key): x for key, x in RULES.items()}

before = state()
del sys.modules["minigrad"]
import minigrad
[getattr(minigrad, name) for name in minigrad.__all__]
after = state()
replaced = [key for key, x in before.items() if after[key] is not x and x is not None]
assert minigrad.Tensor is Tensor and len(after) > len(before) and not replaced, replaced
"""


def test_the_library_replaces_nothing_of_the_engine():
    subprocess.run([sys.executable, "-c", COMPARE, str(FOLDER.parent)], check=True)


def steps(name=None):
    """Return the file and the function of each line that a debugger stops at."""
    a, b, seen = mg.Tensor(2.0, True, name), mg.Tensor(3.0, True), []

    def note(frame, event, argument):
        if event == "line":
            seen.append((Path(frame.f_code.co_filename), frame.f_code.co_name))
        return note

    before = sys.gettrace()
    sys.settrace(note)
    try:
        (a * b + a).backward()
    finally:
        sys.settrace(before)
    assert (a.grad, b.grad) == (4, 2)
    return seen


@pytest.mark.parametrize("name", [None, "a"])
def test_a_backward_pass_stays_in_the_engine(name):
    folders = [path.parent for path, _ in steps(name)]
    assert folders.count(FOLDER) > 0.9 * len(folders)  # The rest is NumPy's.
    assert {folder for folder in folders if FOLDER.parent in folder.parents} == {FOLDER}


def test_the_walk_in_the_manual_is_what_runs():
    page = (Path(__file__).parents[2] / "docs/design.md").read_text("utf-8")
    walk = re.findall(r"^\| \d \| `(?:\w+\.)?(\w+)` in `(\w+\.py)`", page, re.MULTILINE)
    ran = list(dict.fromkeys((function, path.name) for path, function in steps()))
    assert len(walk) >= 5 and [step for step in ran if step in walk] == walk


def test_the_engine_can_be_read_in_one_sitting():
    assert sum(len(path.read_bytes().splitlines()) for path in FOLDER.glob("*.py")) <= 750


def test_an_op_written_for_the_engine_works_in_every_transform():
    cube = engine.Op("cube", lambda x: x**3, [lambda g, out, x: g * 3 * x**2])
    assert mg.vmap(mg.grad(mg.grad(cube)))(np.array([1.0, 2.0])).tolist() == [6, 12]
    assert mg.jvp(cube, (2.0,), (1.0,)) == (8, 12)


W = mg.Tensor([2.0, 3.0], requires_grad=True)


@pytest.mark.parametrize("argnums", [0, 1, (0,), (0, 2), range(3), (2, 0), -1, [0, 1]])
@pytest.mark.parametrize(
    "f",
    [
        lambda a, b, c: np.sum(a * b) * c,
        lambda a, b, c: (a + b).sum(keepdims=True) * c,
        lambda a, b, c: 3.0,
        lambda a, b, c: mg.Tensor(c).detach(),
        lambda a, b, c: np.sum(a * W) * c + b[0],
        lambda a, b, c: np.sum(np.where(a > 1, np.log(a - 1), b)).astype(np.float32),
        lambda a, b, c: mg.grad(lambda d: np.sum(a * b) * d * d)(c),
    ],
)
def test_a_call_on_plain_arguments_is_the_general_one(f, argnums):
    def found(**keywords):
        with np.errstate(all="ignore"):
            leaves, structure = flatten(
                mg.value_and_grad(lambda *x, **_: f(*x), argnums)(
                    np.array([1.0, 2.0]), np.arange(2), 0.5, **keywords
                )
            )
        return structure, list(map(repr, leaves))

    assert found() == found(keyword=1)


def test_an_error_in_a_plain_call_leaves_the_mode_and_the_argument_as_they_were():
    x = np.ones(100_000)
    with pytest.raises(ZeroDivisionError):
        mg.grad(lambda x: 1 // 0)(x)
    assert x.flags.writeable and not mg.autodiff.current_mode().transforming


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_backward_takes_only_the_value_of_a_tensor_as_its_seed(needs_gradient):
    x = mg.Tensor([1.0, 2.0], requires_grad=True)
    (x * x).backward(mg.Tensor([1.0, 3.0], needs_gradient))
    np.testing.assert_array_equal(x.grad, np.array([2.0, 12.0]), strict=True)
    assert type(x.grad) is np.ndarray


def test_a_setting_that_needs_a_gradient_is_refused():
    scale = engine.Op("scale", lambda x, k: x * k, [lambda g, out, x, k: g * k])
    with pytest.raises(TypeError, match="no derivative for its argument 1"):
        scale(x := mg.Tensor(2.0, requires_grad=True), x).backward()
