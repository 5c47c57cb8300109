"""gradcheck on autograd's gradients: its verdicts, its culprits, and what it leaves alone."""

import pickle
import re

import numpy as np
import pytest

import minigrad as mg

rng = np.random.default_rng(0)
x5 = rng.normal(size=5)
skewed = mg.primitive("skewed", np.sin, lambda g, out, x: 1.001 * g * np.cos(x))


def check(f, *args, **options):
    return mg.gradcheck(f, *args, raises=False, **options)


RIGHT = {
    "float32": (lambda x: np.exp(x).sum(), x5.astype(np.float32)),
    "float32 inside": (lambda x: np.sin(x.astype(np.float32)), x5),
    "near 1e8": (np.sin, 1e8),
    "near 1e-8": (np.log, 1e-8),
    "a zero gradient": (lambda x: mg.softmax(x).sum() - 1, x5),
    "a kink nearby": (lambda x: mg.relu(x - 1), 1 + 1e-9),
    "a jump nearby": (np.floor, 1 - 1e-9),
    "a domain edge nearby": (lambda x: np.sqrt(1 - x), 1 - 1e-9),
    "on a domain edge": (lambda x: x**1.125, 0.0),
    "kinks that cancel": (lambda x: np.maximum(x, x), 1.0),
    "stairs from rounding": (lambda x: (x + 1e8) - 1e8, 1e-8),
    "cancellation in the gradient": (lambda x: x / x, 1e-8),
    "a NaN that is not selected": (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1.0, 4.0]),
    "tied eigenvalues": (lambda a: np.exp(np.linalg.eigvalsh(a)).sum(), np.eye(3)),
    "ties that are not selected": (lambda a: np.linalg.eigvalsh(a)[-1], np.diag([0.0, 0, 3])),
    "a gradient of rounding errors": (np.linalg.det, np.outer(x5[:3], x5[2:])),
    "a zero gradient near 1e8": (lambda x: mg.softmax(x + 9e7).sum(), x5),
    "a zero gradient near 1e-8": (lambda x: (x - x.mean()).sum(), [38e-9, 32e-9, -36e-9, -19e-8]),
    "an empty input": (lambda x: 2 * x, np.zeros((0, 3))),
    "an empty result": (lambda x: x[:0], x5),
    "an integer": (lambda x: x**2, 3),
    "a careless value": (
        mg.primitive("log1p", lambda x: np.log(1 + x), lambda g, out, x: g / (1 + x)),
        1e-20,
    ),
    "a careless rule": (
        mg.primitive("softplus", mg.softplus, lambda g, out, x: g * (1 - np.exp(-out))),
        -35.0,
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_gradient_passes_despite(case):
    report = mg.gradcheck(*RIGHT[case])
    assert report and report.ok and report.culprit is None


@pytest.mark.parametrize("x", [0.5, x5, x5 + 1j])
def test_a_rule_that_forgets_g_is_told_so(x):
    forgetful = mg.primitive("forgetful", np.sin, lambda g, out, x: np.cos(x))
    zero = mg.primitive("zero", np.sin, lambda g, out, x: 0 * x)
    assert "multiply it by g" in check(forgetful, x).message
    assert all("multiply it by g" not in check(f, x).message for f in (skewed, zero))


@pytest.mark.parametrize(
    ("f", "x", "order", "reason"),
    [
        (lambda x: x * x + np.sin(x * x), 1e8, 1, "too rough"),
        (lambda x: np.sin(x * x) / x**2 + np.log(x), 1e8, 2, "too rough|rounding error"),
        (lambda x: 1e20 + x * x.detach(), 1.0, 1, "rounding error"),
        (lambda x: np.sum(x5**2), x5, 1, "elsewhere"),
    ],
)
def test_a_check_that_could_not_have_failed_is_inconclusive(f, x, order, reason):
    report = check(f, x, order=order)
    assert report.verdict == "inconclusive" and re.search(reason, report.message)


def _deep(x):
    for i in range(200):
        x = (skewed if i == 100 else np.sin)(x) + x / 10
    return x


WRONG = {
    "near 1e8": (skewed, 1e8),
    "near 1e-8": (skewed, 1e-8),
    "in float32": (skewed, np.float32(3)),
    "tiny": (lambda x: 1e-30 * skewed(x), x5),
    "tiny beside other terms": (lambda x: (x * x + 1e-20 * skewed(x)).sum(), x5),
    "tiny beside other entries": (
        lambda x: mg.primitive("skewed", np.square, lambda g, y, x: g * x * [2, 1])(x).sum(),
        [1e8, 1e-8],
    ),
    "deep in a program": (_deep, 1.0),
    "beside a kink": (lambda x: skewed(x) + np.abs(x - 1), 1.0),
    "only at zero": (mg.primitive("skewed", np.sin, lambda g, y, x: g * np.cos(x) * (x != 0)), 0.0),
    "forgetful of g": (mg.primitive("skewed", np.sin, lambda g, y, x: np.cos(x)), 1.0),
    "cancelled in a sum": (
        lambda x: mg.primitive("skewed", mg.softmax, lambda g, y, x: y * (g @ y - g))(x).sum(),
        x5,
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_rule_is_named_when_it_is(case):
    report = check(*WRONG[case])
    assert (bool(report), report.verdict, report.culprit) == (False, "wrong", "skewed")
    assert report.max_error > 9e-4


@pytest.mark.parametrize("size", [10, 50_000])
def test_a_fault_in_one_entry_is_traced_to_its_input_and_entry(size):
    factors = np.ones((2, size))
    factors[1, 7] = 1.001
    once = mg.primitive("once", np.exp, lambda g, out, x: g * out * factors)
    weights = np.random.default_rng(0).normal(size=(2, size))
    report = check(lambda scale, weights: scale * once(weights).sum(), 2.0, weights)
    assert (report.culprit, report.argument, report.entry) == ("once", "weights", (1, 7))
    assert "weights[1, 7]" in str(report)


def test_a_million_weights_take_few_calls():
    net, calls = mg.MLP([1000, 1000, 1], seed=0), []

    def loss(net):
        calls.append(1)
        return mg.sse(net(np.ones(1000)), [0])

    assert mg.gradcheck(loss, net).max_error < 1e-6
    assert len(calls) < 400


def test_a_rule_may_rely_on_a_symmetry_that_the_program_guarantees():
    total = mg.primitive(
        "total", lambda a: 2 * np.tril(a).sum() - np.trace(a), lambda g, y, a: g * np.ones(a.shape)
    )
    a = np.outer(x5, x5**2)
    assert check(lambda a: total(a @ a.T), a).ok
    assert check(total, a).culprit == "total"


@pytest.mark.parametrize("f", [lambda x: x * x.detach(), lambda x: x.item() ** 2])
def test_a_dropped_gradient_is_wrong_and_the_usual_causes_are_listed(f):
    report = check(f, 1.5)
    assert (report.verdict, report.culprit) == ("wrong", None) and ".detach()" in report.message


@pytest.mark.parametrize(
    ("f", "x", "verdict", "culprit"),
    [
        (mg.relu, [0.0, 1.0], "kink", "relu"),
        (np.max, [1.0, 1.0], "kink", "max"),
        (np.floor, 2.0, "kink", "floor"),
        (lambda x: mg.relu(x) - mg.relu(-x), 0.0, "kink", "relu"),
        (lambda x: np.where(x > 0, x, 0), 0.0, "kink", None),
        (lambda x: 2 * np.sqrt(x), -1.0, "nonfinite", "sqrt"),
        (lambda x: np.sqrt(2 * x), 0.0, "nonfinite", "sqrt"),
        (np.sin, np.nan, "nonfinite", None),
        (lambda x: x * rng.random(), 1.0, "random", None),
        (lambda x: x * (rng.random() < 0.8), 1.0, "random", None),
    ],
)
def test_a_point_with_no_gradient_is_told_from_a_wrong_one(f, x, verdict, culprit):
    report = check(f, x)
    assert (bool(report), report.verdict, report.culprit) == (False, verdict, culprit)


def test_second_order_names_a_rule_that_is_not_recorded():
    opaque = mg.primitive("opaque", np.sin, lambda g, y, x: g * np.cos(mg.Tensor(x).detach().data))
    assert check(lambda x: np.exp(opaque(x)), x5).ok
    assert check(lambda x: np.exp(opaque(x)), x5, order=2).culprit == "opaque"
    assert check(lambda x, y: np.exp(np.sin(x)) @ y, x5, x5, order=2).ok


def test_nested_arguments_are_named_and_labels_are_held_fixed():
    def f(p, labels, how):
        return {how: (p["w"] @ p["b"][0])[labels], "other": (skewed(p["b"][1]), labels)}

    report = check(f, {"w": [[1.0, 2], [3, 4]], "b": (x5[:2], 0.5)}, [1, 0], "picked")
    assert [row[0] for row in report.table[1:]] == ["p['w']", "p['b'][0]", "p['b'][1]"]
    assert report.argument == "p['b'][1]"


def test_arguments_and_their_gradients_stay_as_they_were():
    tensor, array = mg.Tensor(x5, requires_grad=True, dtype=np.float32), x5.copy()
    tensor.grad = np.ones(5)

    def f(t, a):
        (t * t).sum().backward()
        a *= 2
        return t * a

    assert check(f, tensor, array).ok
    np.testing.assert_array_equal(tensor.data, x5.astype(np.float32), strict=True)
    assert (tensor.grad == 1).all() and (array == x5).all()


def test_dropout_is_random_and_its_sequence_is_not_disturbed():
    net, twin = (mg.MLP([5, 8, 2], dropout=0.5, seed=0, dtype=np.float32) for _ in range(2))
    report = check(net, x5)
    assert report.verdict == "random" and "eval()" in report.message
    np.testing.assert_array_equal(net(x5).data, twin(x5).data, strict=True)
    assert check(net.eval(), x5).max_error < 1e-8


def test_parameters_may_be_reached_through_a_closure():
    net = mg.MLP([5, 2, 1], activation=skewed, seed=0)
    with mg.no_grad():
        assert check(lambda *_: net(x5), *net.parameters()).culprit == "skewed"


def test_a_failure_raises_an_assertion_error_that_carries_the_report():
    with pytest.raises(AssertionError, match="skewed") as caught:
        mg.gradcheck(skewed, 1.0)
    assert pickle.loads(pickle.dumps(caught.value)).report.culprit == "skewed"


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((np.sin,), {}, "nothing to differentiate"),
        ((mg.Tensor(1.0), 1.0), {}, "takes functions"),
        ((lambda x: None, 1.0), {}, "returns numbers"),
        ((np.sin, 1j), {"grad": np.cos}, "complex"),
        ((np.sin, 1.0), {"order": 0}, "order is 0"),
        ((np.sin, 1.0), {"order": 2, "grad": np.cos}, "grad=hessian"),
    ],
)
def test_a_misuse_is_explained(args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.gradcheck(*args, **options)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("slip", [np.abs, lambda g: -np.abs(g), lambda g: np.maximum(g, 0)])
def test_a_rule_that_is_right_for_one_sign_of_g_is_named(slip, sign):
    op = mg.primitive("one_sided", np.exp, lambda g, out, x: slip(g) * out)
    report = check(lambda x: sign * op(x).sum(), x5)
    assert (report.verdict, report.culprit) == ("wrong", "one_sided")


@pytest.mark.parametrize("rule", [lambda g, out, x: g, lambda g, out, x: g * x])
def test_a_rule_whose_shapes_do_not_fit_is_named(rule):
    flip = mg.primitive("flip", np.transpose, rule)
    report = check(lambda x: skewed(flip(np.sin(x))), np.ones((2, 3)))
    assert (report.verdict, report.culprit) == ("wrong", "flip")
    assert "shape" in report.message


def test_an_inner_transform_is_judged_as_the_user_would_differentiate_it():
    def f(x):
        return x + mg.grad(lambda y: np.sin(x * y))(2.0)

    assert check(f, 1.0)
    assert check(f, mg.Tensor(1.0, requires_grad=True))
