"""The shortcuts give the engine's own results, and without them the library runs on the engine."""

import contextlib
import sys

import numpy as np
import pytest
from hypothesis import given

import minigrad as mg
from minigrad import engine
from minigrad.autodiff import shortcuts
from minigrad.autodiff.trees import flatten
from minigrad.testing import expressions


@contextlib.contextmanager
def engine_alone():
    shortcuts.enable(False)
    try:
        yield
    finally:
        shortcuts.enable()


def derivatives(f):
    everything = range(len(f.args))
    value, gradient = mg.value_and_grad(lambda *xs: np.sum(f(*xs)), everything)(*f.args)
    tangent = mg.jvp(f, f.args, f.args)[1]
    with mg.no_grad():
        plain = f(*[mg.Tensor(x, requires_grad=True) for x in f.args])
    return value, *gradient, tangent, plain.data, plain.requires_grad


@given(expressions())
def test_the_shortcuts_change_no_result(f):
    quick = derivatives(f)
    with engine_alone():
        plain = derivatives(f)
    for a, b in zip(quick, plain):
        np.testing.assert_array_equal(a, b, strict=True)


def test_the_library_runs_on_the_engine():
    a, b, ran = mg.Tensor(2.0, True), mg.Tensor(3.0, True), set()

    def note(frame, event, argument):
        if frame.f_globals["__name__"].startswith("minigrad.engine"):
            ran.add(frame.f_code.co_name)

    with engine_alone():
        sys.setprofile(note)
        try:
            (a * b + a).backward()
        finally:
            sys.setprofile(None)
    assert mg.Tensor is engine.Tensor and (a.grad, b.grad) == (4, 2)
    assert ran >= {"__mul__", "__call__", "record", "backward", "toposort", "sweep", "pull_back"}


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
    def found():
        with np.errstate(all="ignore"):
            leaves, structure = flatten(
                mg.value_and_grad(f, argnums)(np.array([1.0, 2.0]), np.arange(2), 0.5)
            )
        return structure, list(map(repr, leaves))

    quick = found()
    with engine_alone():
        assert quick == found()


def test_an_error_in_a_plain_call_leaves_the_mode_and_the_argument_as_they_were():
    x = np.ones(100_000)
    with pytest.raises(ZeroDivisionError):
        mg.grad(lambda x: 1 // 0)(x)
    assert x.flags.writeable and not mg.autodiff.current_mode().transforming
