"""Only what is known to be pure is compiled, and what is merely within reach does not count."""

import pickle
import sys
import types
import warnings

import numpy as np
import pytest
from joblib import Parallel, delayed

import minigrad as mg
from minigrad.compiler import NotCompiledWarning
from tests.compiler.compare import assert_compiles, assert_same

PRELUDE = """
import collections, configparser, contextlib, copy, dataclasses, datetime, decimal, enum, fractions
import functools, io, itertools, logging, math, operator, os, pathlib, queue, random, sys, threading
import time, types
import numpy as np, pandas as pd, minigrad as mg
from scipy import interpolate, linalg, sparse, special, stats
"""
x = np.arange(1.0, 4)


def script(source, **names):
    module = types.ModuleType("script")
    vars(module).update(names)
    exec(PRELUDE + source, vars(module))
    return vars(module)


# Each row: the set-up, a factor that is 2, and a change after which it is 3.
FOLLOWED = [
    ("c = types.SimpleNamespace(k1=2); n = 1", "getattr(c, f'k{n}')", "c.k1 = 3"),
    ("c = types.SimpleNamespace(k=2)", "operator.attrgetter('k')(c)", "c.k = 3"),
    ("cs = [types.SimpleNamespace(k=2)]", "sum(c.k for c in cs)", "cs[0].k = 3"),
    ("cs = {'a': types.SimpleNamespace(k=2)}", "cs.get('a').k", "cs['a'].k = 3"),
    ("d = {'a': {'k': 2}}", "d['a']['k']", "d['a']['k'] = 3"),
    ("d = {}", "d.get('k', 2)", "d['k'] = 3"),
    ("d = collections.ChainMap({'k': 2})", "d['k']", "d.maps[0]['k'] = 3"),
    ("A = dataclasses.make_dataclass('A', ['k'], slots=True); a = A(2)", "a.k", "a.k = 3"),
    ("A = dataclasses.make_dataclass('A', ['k']); a = A(2)", "a.__dict__['k']", "a.k = 3"),
    ("a = collections.namedtuple('A', 'k')([2])", "a.k[0]", "a.k[0] = 3"),
    ("class A:\n k = property(lambda s: s.j)\na = A(); a.j = 2", "a.k", "a.j = 3"),
    ("class A:\n __getattr__ = lambda s, n: D[n]\na = A(); D = {'k': 2}", "a.k", "D['k'] = 3"),
    ("class A:\n def __init__(s): s.k = K\nK = 2", "A().k", "K = 3"),
    (
        "class A:\n def k(s): return s.j\nclass B(A):\n def k(s): return super().k()\n"
        "b = B(); b.j = 2",
        "b.k()",
        "A.k = lambda s: 3",
    ),
    ("class F(float): pass\na = F(0); a.k = 2", "a.k", "a.k = 3"),
    ("class P(mg.Tensor): pass\np = P(1.0); p.k = 2", "p.k", "p.k = 3"),
    ("net = mg.MLP([1, 1]); net.k = 2", "net.modules()[0].k", "net.k = 3"),
    ("def make():\n k = [2]\n return k, lambda: k[0]\nk, g = make()", "g()", "k[0] = 3"),
    ("K = 2; g = functools.partial(lambda a: a * K, 1)", "g()", "K = 3"),
    ("K = 2; g = mg.jit(lambda a: a * K)", "g(1)", "K = 3"),
    ("K = 2; g = mg.no_grad(lambda: K)", "g()", "K = 3"),
    ("K = 2; g = np.vectorize(lambda a: K)", "g(1)", "K = 3"),
    ("K = 2\ndef g():\n yield K", "next(g())", "K = 3"),
    ("a = fractions.Fraction(2)", "float(a)", "a = fractions.Fraction(3)"),
    ("os.environ['MG_K'] = '2'", "int(os.getenv('MG_K'))", "os.environ['MG_K'] = '3'"),
    ("S = sparse.csr_array([[2.0]])", "S.toarray()[0, 0]", "S.data[0] = 3"),
    ("r = np.array([(2.0,)], [('k', float)])[0]", "r['k']", "r['k'] = 3"),
    ("s = interpolate.PPoly([[2.0]], [0, 1])", "s(0.5)", "s.c = s.c + 1"),
    ("c = types.SimpleNamespace(k=2)", "int('{0.k}'.format(c))", "c.k = 3"),
    ("A = np.array([[2.0]])", "linalg.det(A)", "A[0, 0] = 3"),
    ("sys.modules['mg_k'] = m = types.ModuleType('mg_k'); m.k = 2\n"
     "def g():\n from mg_k import k\n return k", "g()", "m.k = 3"),
    ("K = 2;" + ";".join(f"k{i} = 0" for i in range(300)),
     "(" + "+".join(f"k{i}" for i in range(300)) + "+K)", "K = 3"),
]  # fmt: skip
UNFOLLOWED = [
    ("path.write_text('2')", "int(path.read_text())", "path.write_text('3')"),
    ("path.write_text('2')", "np.loadtxt(path)", "path.write_text('3')"),
    ("path.write_text('2')", "np.fromfile(str(path), sep=' ')[0]", "path.write_text('3')"),
    ("path.write_text('22')", "os.path.getsize(path)", "path.write_text('333')"),
    ("path.write_text('2')", "int(io.FileIO(str(path)).read())", "path.write_text('3')"),
    ("text = io.StringIO('2')", "int(text.getvalue())", "text.write('3')"),
    ("d = {'k': pd.Series([2])}", "d['k'].sum()", "d['k'].iloc[0] = 3"),
    ("local = threading.local(); local.k = 2", "local.k", "local.k = 3"),
    ("q = queue.Queue(); q.put(0); q.put(0)", "q.qsize()", "q.put(0)"),
    ("K = 2; g = functools.cache(lambda: K)", "g()", "K = 3; g.cache_clear()"),
    ("K = 2", "globals()['K']", "K = 3"),
    ("K = 2", "eval('K')", "K = 3"),
    ("k = [2]; g = np.frompyfunc(k.__getitem__, 1, 1)", "g(0)", "k[0] = 3"),
    ("a = bytearray([2]); view = memoryview(a)", "view[0]", "a[0] = 3"),
]


@pytest.mark.parametrize(("setup", "factor", "change"), FOLLOWED + UNFOLLOWED)
def test_a_change_outside_takes_effect(setup, factor, change, tmp_path, monkeypatch):
    monkeypatch.setenv("MG_K", "")
    monkeypatch.setitem(sys.modules, "mg_k", None)
    names = script(f"{setup}\ndef f(x): return x * {factor}", path=tmp_path / "k")
    fast, is_followed = mg.jit(names["f"]), (setup, factor, change) in FOLLOWED
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NotCompiledWarning)
        assert_same([fast(x) for _ in range(3)], [x * 2] * 3)
        exec(change, names)
        assert_same([fast(x), fast(x)], [x * 3] * 2)
    reasons = [str(each.message) for each in caught if each.category is NotCompiledWarning]
    assert (not reasons, fast.cache_info().hits > 0) == (is_followed, is_followed), reasons


DRAWS = [
    ("", "rng.normal()"),
    ("draws = [rng.normal]", "sum(draw() for draw in draws)"),
    ("draw = functools.partial(rng.integers, 2)", "draw()"),
    ("", "getattr(rng, 'nor' + 'mal'.lower())()"),
    ("np.random.seed(0)", "np.random.rand()"),
    ("np.random.seed(0)", "stats.bernoulli.rvs(0.5)"),
    ("np.random.seed(0)", "sparse.random(1, 1, 1).toarray()[0, 0]"),
    ("random.seed(0)", "random.choice([0, 1])"),
    ("counter = itertools.count()", "next(counter) % 2"),
    ("stream = iter(range(10**6))", "[i % 2 for i, _ in zip(stream, [0])][0]"),
    ("log = []", "(log.append(0) or len(log) % 2)"),
    ("p = mg.primitive('p', lambda: np.array(rng.random()))", "p.forward()"),
]


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
@pytest.mark.parametrize(("setup", "draw"), DRAWS)
def test_jit_and_fit_draw_just_the_numbers_that_plain_calls_do(setup, draw):
    def run(jit):
        model = f"class M(mg.Module):\n def forward(self, x): return self.net(x + {draw})"
        names = script(f"{setup}\n{model}", rng=np.random.default_rng(0))
        (module := names["M"]()).net = mg.MLP([1, 2, 1], seed=0)
        predict = mg.jit(module) if jit else module
        before = [predict(x) for _ in range(4)]
        history = mg.fit(module, x, x, epochs=20, batch_size=1, seed=0, jit=jit and "auto")
        long = mg.fit(module, x, x, epochs=400, batch_size=1, seed=0, jit=jit and "auto")
        assert not long.compiled
        return before, history.loss, long.loss

    assert_same(run(True), run(False))


@pytest.mark.parametrize(
    ("factor", "reason"),
    [
        ("(time.monotonic() > 0)", "monotonic"),
        ("(datetime.date.today().year > 0)", "datetime"),
        ("(np.datetime64('now') is not None)", "datetime64"),
        ("(print(end='') is None)", "print"),
        ("mg.Dropout(1e-9)(1.0)", "no seed"),
        ("(1 if isinstance(x, np.ndarray) else 1.0)", "another way"),
        ("(1 + 0 * isinstance(x, mg.Tensor))", "another way"),
        ("(1 if np.isscalar(x[0]) else 1.0)", "another way"),
        ("(1 if hasattr(x, 'grad') else 1.0)", "another way"),
        ("(x is not ONE)", "`is`"),
        ("len(f'{x[0]:.0f}')", "text"),
        ("(len(str(x)) > 0)", "text"),
        ("{1.0: 1}.get(x[0], 0)", "key"),
        ("quietly(float, x[0])", "float"),
        ("strictly(np.sign, x)", "floating-point"),
    ],
)
def test_a_refusal_gives_its_reason(factor, reason):
    names = script(
        f"ONE = np.ones(1)\ndef f(x): return x * {factor}\n"
        "def quietly(g, x):\n try: return g(x)\n except TypeError: return 1.0\n"
        "def strictly(g, x):\n with np.errstate(all='raise'): return g(x)"
    )
    with pytest.warns(NotCompiledWarning, match=reason):
        np.testing.assert_allclose(mg.jit(names["f"])(x), x)


@pytest.mark.parametrize(
    "body",
    [
        "x * time.time() if VERBOSE else x",
        "x * 2 if things['rng'] is None else x * things['k']",
        "x.numpy() if isinstance(x, (decimal.Decimal, io.FileIO)) else x",
        "backends['numpy'].sqrt(x)",
        "holder(x) * holder.k * getattr(holder, 'j', 1)",
        "x * math.sqrt(2) * Color.RED.value * special.gamma(3.0)",
        "functools.reduce(operator.mul, itertools.chain([x], copy.deepcopy([2.0])))",
        "x * getattr(holder, f'{things[0]}{2}') + sys.float_info.epsilon if x is not False else x",
        "log.debug('%s', x) or x",
    ],
)
def test_what_is_within_reach_but_not_used_does_not_count(body):
    names = script(
        "VERBOSE, rng = False, np.random.default_rng(0)\n"
        "things = {0: 'k', 'rng': rng, 'k': 2, 'stream': sys.stdout}\n"
        "backends = {'numpy': np, 'decimal': decimal, 'time': time}\n"
        "Color = enum.Enum('Color', 'RED')\n"
        "(log := logging.Logger('quiet', logging.ERROR)).debug('')\n"
        "class Holder(mg.Module):\n def forward(self, x): return x\n"
        "holder = Holder(); holder.k, holder.rng, holder.clock = 2, rng, time.time\n"
        "holder.table, holder.batches, holder.k2 = pd.DataFrame([1]), iter([]), 3\n"
        f"def f(x): return {body}"
    )
    assert_compiles(names["f"], [x], [x + 1])


@pytest.mark.parametrize(("framework", "kind"), [("torch", "Tensor"), ("jax.numpy", "ndarray")])
def test_a_function_that_could_use_another_framework_is_compiled(framework, kind):
    other = pytest.importorskip(framework)
    backends, theirs = {"numpy": np, "other": other}, getattr(other, kind)

    def f(x, backend="numpy"):
        return other.tanh(x) if isinstance(x, theirs) else backends[backend].tanh(x)

    assert_compiles(f, [x], [x + 1])


def test_a_users_forward_is_not_compiled_if_it_could_tell():
    class Gate(mg.Linear):
        def forward(self, x):
            return super().forward(x) * (1.0 if isinstance(x > 0, np.ndarray) else 1 + 1e-9)

    with pytest.raises(RuntimeError, match="another way"):
        mg.fit(Gate(1, 1, seed=0), x, x, epochs=1, jit=True)


def test_the_debugger_is_put_back():
    def debugger(frame, event, argument):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        mg.jit(lambda x: x + 1)(x)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)


def is_positive(A):
    try:
        np.linalg.cholesky(A)
    except np.linalg.LinAlgError:
        return 0.0
    return 1.0


def inverse(a):
    try:
        return 1 / a
    except ZeroDivisionError:
        return 0.0


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
@pytest.mark.parametrize("scales", [[-1, 4, 9, -1, 0], [4, 0, -1, 9, 0]])
@pytest.mark.parametrize(
    ("f", "make"),
    [
        (is_positive, lambda k: k * np.eye(2)),
        (inverse, float),
        (lambda x: inverse(x.item()), np.float64),
        (lambda a: a**0.5 * 1j if a < 0 else ((a > 1) + (a > 5)) * a, float),
        (lambda k: {0: 1.0, 4: 5.0}.get(k, 0.0), np.int64),
    ],
)
def test_each_call_goes_its_own_way(f, make, scales):
    fast = mg.jit(f)
    assert [fast(make(k)) for k in scales] == [f(make(k)) for k in scales]


@pytest.mark.parametrize(
    ("f", "good", "bad"),
    [
        (lambda t: mg.binary_cross_entropy(-x, t), x / 3, x),
        (lambda p: mg.binary_cross_entropy(p, 1), x, x / 3),
        (lambda p: mg.cross_entropy(p, 1, logits=False), x / 6, x),
        (lambda q: np.quantile(x, q), x / 3, x),
        (lambda w: np.average(x, weights=w), x, x - 2),
        (lambda x: (np.linalg.inv(np.diag(x)), x)[1], x, x - 2),
    ],
)
def test_compiled_code_refuses_the_values_that_plain_code_does(f, good, bad):
    fast = mg.jit(f)
    assert_same([fast(good), fast(good)], [f(good)] * 2)
    assert fast.cache_info().hits == 1
    with pytest.raises((ValueError, ZeroDivisionError)):
        fast(bad)


@mg.jit
def doubled(x):
    return 2 * x


class Scaler:
    factor = 2

    @mg.jit
    def apply(self, x):
        return self.factor * x


def test_a_compiled_function_can_be_sent_to_a_worker():
    named = [doubled, mg.jit(doubled), Scaler().apply, mg.jit(Scaler().apply)]
    functions = [*named, mg.jit(mg.grad(lambda x: x @ x))]
    for f in functions:
        assert_same([f(x), f(x)], [2 * x] * 2)
    assert_same([pickle.loads(pickle.dumps(f))(x) for f in named], [2 * x] * 4)
    assert_same(Parallel(2)(delayed(f)(x) for f in functions), [2 * x] * 5)


@pytest.mark.parametrize(
    "change",
    [
        "Layer.forward = triple",
        "Layer.__call__ = triple",
        "Base.forward = triple",
        "layer.forward = lambda x: triple(None, x)",
        "layer.__class__ = Other",
        "Layer.__bases__ = (Other,)",
        "monkeypatch.setattr(mg.Linear, 'forward', triple)",
        "monkeypatch.setattr(mg.Module, '__call__', triple)",
        "holder.__class__ = type('New', (), {'k': 0, 'apply': lambda s, f, x: 3 * x.sum()})",
        "type(holder).k = property(lambda self: 3 / 2)",
    ],
)
def test_compiled_code_follows_a_class_that_changes(change, monkeypatch):
    names = script(
        "class Base(mg.Linear): pass\nclass Layer(Base): pass\n"
        "triple = lambda self, x: mg.Tensor(K * x)\nK = 3\n"
        "class Other(mg.Linear): forward = triple\n"
        "layer = Layer(3, 3); layer.weight.data = 2 * np.eye(3); layer.bias.data *= 0\n"
        "class Holder:\n def apply(self, f, x): return self.k * f(x).sum().item()\n"
        "holder = Holder(); holder.k = 1\n"
        "def f(x): return holder.apply(layer, x)",
        monkeypatch=monkeypatch,
    )
    fast = mg.jit(names["f"])
    assert [fast(x) for _ in range(3)] == [12] * 3 and fast.cache_info().hits == 2
    exec(change, names)
    assert [fast(x) for _ in range(3)] == [18] * 3
    names["K"] = 4
    assert fast(x) == names["f"](x)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_compiled_backward_pass_follows_what_a_primitives_rule_reads(in_a_loop):
    settings = types.SimpleNamespace(strength=1.0)
    reverse = mg.primitive("reverse", lambda z: z * 1, lambda g, out, z: -settings.strength * g)

    def f(x):
        y = mg.scan(lambda c, z: (c, reverse(z)), 0.0, x)[1] if in_a_loop else reverse(x)
        return np.sum(y + 0 * np.sin(x) ** 2 * np.cos(x) * np.tanh(x))

    slope = mg.grad(fast := mg.jit(f))
    assert_same([slope(x) for _ in range(4)], [-np.ones(3)] * 4)
    settings.strength = 5.0
    assert_same([slope(x) for _ in range(3)], [-5 * np.ones(3)] * 3)
    assert fast.cache_info().hits
