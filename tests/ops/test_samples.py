"""Every function agrees with NumPy, with finite differences, with forward mode and with a loop."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings

import minigrad as mg
from minigrad.autodiff.op import Op
from minigrad.autodiff.trees import flatten
from minigrad.engine.tensor import RULES
from minigrad.ops.registry import OPS
from minigrad.testing import check_op
from tests.ops.sampling import examples, samples

each_sample = pytest.mark.parametrize("sample", samples(), ids=lambda sample: sample.name)


@each_sample
def test_a_function_is_right_on_ordinary_arguments(sample):
    check_op(sample.function, *sample.example(), **sample.options["checks"])


@each_sample
def test_a_function_is_right_on_drawn_shapes_and_dtypes(sample):
    @settings(max_examples=settings.default.max_examples // 6)
    @given(sample.drawn())
    def check(args):
        check_op(sample.function, *args, **sample.options["checks"])

    check()


def _takes(function, args):
    """Tell whether a function takes these plain arguments, without dropping an imaginary part."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            function(*[x.copy() if isinstance(x, np.ndarray) else x for x in args])
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            return False
    return True


@pytest.mark.parametrize(
    "sample", [each for each in samples() if each.options["complex"]], ids=lambda each: each.name
)
def test_a_function_is_right_on_complex_arguments_or_refuses_them_as_numpy_does(sample):
    for args in [*sample.complex_examples(), *sample.complex_examples(scalars=True)]:
        if _takes(sample.function, args):
            check_op(sample.function, *args, **sample.options["checks"])
        else:
            tensors = [
                mg.Tensor(x, x.dtype.kind in "fc") if isinstance(x, np.ndarray) else x for x in args
            ]
            assert not _takes(sample.function, [+x if _tracked([x]) else x for x in tensors])
    if np.float32 in sample.options["dtypes"]:
        for args in sample.complex_examples(np.complex64):
            if _takes(sample.function, args):
                check_op(sample.function, *args, order=0, vmap=False)


def _tracked(values):
    return [x for x in values if isinstance(x, mg.Tensor) and x.requires_grad]


def _differentiate_twice(function, args):
    args = [mg.Tensor(x, x.dtype.kind in "fc") if isinstance(x, np.ndarray) else x for x in args]
    inputs = _tracked(args)
    for result in _tracked(flatten(function(*[+x if _tracked([x]) else x for x in args]))[0]):
        for gradient in _tracked(mg.gradients(result.sum().real, inputs, create_graph=True)):
            gradient.sum().real.backward()


def test_every_op_and_every_function_has_a_sample(monkeypatch):
    rules = {key: rule for key, rule in RULES.items() if not isinstance(key, str)}
    used, running = set(), []

    def spy(rule):
        def call(*args, **kwargs):
            if not running:  # One rule that calls another is no sample of the other.
                used.add(rule)
            running.append(rule)
            try:
                return rule(*args, **kwargs)
            finally:
                running.pop()

        return call

    call_op = Op.__call__
    monkeypatch.setattr(Op, "__call__", lambda op, *args: used.add(op) or call_op(op, *args))
    for key, rule in rules.items():
        monkeypatch.setitem(RULES, key, spy(rule))
    for (_, function, args), sample in zip(examples(), samples()):
        _differentiate_twice(function, args)
        if sample.options["checks"].get("vmap", True):  # Some ops appear only under a trace.
            axes = tuple(0 if isinstance(x, np.ndarray) else None for x in args)
            mg.vmap(function, axes)(*[x if a is None else x[None] for x, a in zip(args, axes)])

    assert [name for name, op in OPS.items() if op not in used] == []
    assert [key for key, rule in rules.items() if rule not in used] == []
