"""What the checker is tried on: a fault in each built-in rule, and random correct programs."""

from contextlib import contextmanager
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple
from unittest import mock

import numpy as np

import minigrad as mg
from minigrad.autodiff.tensor import value_of
from minigrad.autodiff.trees import flatten
from minigrad.check.program import Program, in_double
from minigrad.check.rules import passed_back
from minigrad.check.trial import RecordedProgram
from minigrad.engine.graph import SparseGrad
from minigrad.ops.registry import OPS
from minigrad.testing import programs
from tests.ops.sampling import samples

FAULTS = ("flipped sign", "0.1% scale", "dropped term")
RULES = [(name, i) for name, op in OPS.items() for i, vjp in enumerate(op.vjps) if vjp]
SCALES = (1e-8, 1e-6, 1e-4, 1e-2, 1, 1, 1e2, 1e4, 1e6, 1e8)


def correct_program(seed):
    """Return a random program of built-in ops. Every fourth is in float32."""
    rng = np.random.default_rng(seed)
    return programs.build(
        lambda options: options[rng.integers(len(options))],
        rng,
        programs.SMOOTH_STEPS + programs.KINKED_STEPS,
        rng.integers(3, 13),
        SCALES,
        np.float32 if seed % 4 == 3 else np.float64,
    )


class Host(NamedTuple):
    """A function of float arrays that uses a rule, which there may pass back only zeros."""

    function: object
    args: list
    zero: bool


def _is_float(x):
    return getattr(x, "dtype", np.dtype(int)).kind == "f"


def _variants(sample):
    """Yield a sample, itself under vmap, and their gradients: some ops appear only there."""
    args = sample.example()
    places = [i for i, x in enumerate(args) if _is_float(x)]
    axes = tuple(0 if isinstance(x, np.ndarray) else None for x in args)

    def plain(*xs, function=sample.function):
        given = dict(zip(places, (x.copy() for x in xs)))
        results = flatten(function(*[given.get(i, x) for i, x in enumerate(args)]))[0]
        return [y for y in results if _is_float(y)]

    def stacked(*args):
        batch = [x if axis is None else x[None] for x, axis in zip(args, axes)]
        return mg.vmap(sample.function, axes)(*batch)

    def gradient(f, *xs):
        return mg.grad(lambda xs: sum(np.sin(y).sum() for y in f(*xs)))(xs)

    xs = [args[i] for i in places]
    ys = plain(*xs)
    if xs and ys and all(np.isfinite(value_of(y)).all() for y in (*xs, *ys)):
        both = [plain, partial(plain, function=stacked)]
        both = both[: 1 + sample.options["checks"].get("vmap", True)]
        yield from ((rank, f, xs) for rank, f in enumerate(both))
        if sample.options["checks"].get("order", 2) > 1:
            yield from ((2, partial(gradient, f), xs) for f in both)
            yield 3, partial(gradient, partial(gradient, plain)), xs


def _alone(node, position, x):
    return node.op(*node.args[:position], x, *node.args[position + 1 :])


def _candidates(rank, function, xs):
    """Yield (rule, cost, host). Where a sample holds an argument fixed, the op is called alone."""
    program = Program(function, xs)
    graph = RecordedProgram(program, program.point)
    found = graph.cotangents(np.random.default_rng(0).normal(size=graph.result.size))
    for node, g in found.items():
        for i, (parent, arg) in enumerate(zip(node.inputs, node.args)):
            rule = node.op.name, 0 if node.op.variadic else i
            if parent in found and g.any():
                zero = not passed_back(node, i, g, node.value, node.args).any()
                yield rule, (zero, rank, len(found)), Host(function, xs, zero)
            elif parent not in found and rule in RULES and not node.op.variadic:
                host = Host(partial(_alone, node, i), [in_double(np.asarray(arg))], False)
                yield rule, (True, 9, -np.size(arg)), host


@cache
def hosts():
    """Find, for each rule, the smallest sample that depends on it."""
    variants = [variant for sample in samples() for variant in _variants(sample)]
    variants.append((0, OPS["complex"], [np.arange(3.0), np.ones(3)]))  # It has no name in NumPy.
    with np.errstate(all="ignore"):
        candidates = [each for variant in variants for each in _candidates(*variant)]
    return {rule: host for rule, _, host in sorted(candidates, key=itemgetter(1), reverse=True)}


def _each(change, result):
    if type(result) is SparseGrad:
        return SparseGrad(result.where, change(result.values))
    return [_each(change, part) for part in result] if type(result) is list else change(result)


def _without_largest_entry(part):
    sizes = np.abs(value_of(part))
    return part * (sizes < sizes.max(initial=0))


def _dropped_term(vjp, *args):
    """Leave the second term out of the rule's sums. If it has none, leave out one entry."""
    right = vjp(*args)

    def first(a, b):
        return a + 0 * b

    tensors = [mg.Tensor(x) if _is_float(x) and not isinstance(x, mg.Tensor) else x for x in args]
    add, subtract = (mock.patch.object(OPS[name], "forward", first) for name in ("add", "subtract"))
    with add, subtract:
        wrong = _each(value_of, vjp(*tensors))
    if isinstance(wrong, (SparseGrad, list)) or np.allclose(wrong, value_of(right)):
        return _each(_without_largest_entry, right)
    return wrong if np.isfinite(wrong).all() else _without_largest_entry(right)


@contextmanager
def planted(rule, fault):
    """Put a fault into a rule for a while, and give the function that shows it."""
    (name, position), host = rule, hosts()[rule]
    vjps = list(OPS[name].vjps)
    vjp, factor = vjps[position], {"flipped sign": -1, "0.1% scale": 1.001}.get(fault, 0)

    def faulty(g, *args):
        if host.zero:  # A zero has no sign or terms, so the fault is a slope that is not there.
            return (factor - 1) * g
        return (
            _each(lambda part: factor * part, vjp(g, *args))
            if factor
            else _dropped_term(vjp, g, *args)
        )

    vjps[position] = faulty
    with mock.patch.object(OPS[name], "vjps", tuple(vjps)):
        yield host
