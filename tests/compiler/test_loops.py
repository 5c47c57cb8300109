"""A `scan` and a plain `for` become one native loop, and give what the Python loop gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad.compiler import NotCompiledWarning
from minigrad.compiler.frontend import tracing
from minigrad.compiler.ir import values as ir
from tests.compiler.compare import assert_same

pytestmark = pytest.mark.filterwarnings("error::minigrad.compiler.NotCompiledWarning")
rng = np.random.default_rng(0)
W, XS, DATA = rng.normal(size=(3, 3)) / 2, rng.normal(size=(9, 3)), rng.normal(size=2000)


def plain_for(f, carry, xs, length=None, reverse=False):
    order, ys = slice(None, None, -1 if reverse else 1), []
    for i in range(len(xs))[order]:
        carry, y = f(carry, xs[i])
        ys.append(y)
    return carry, np.stack(ys[order])


def program_of(fast):
    return fast._latest.entries[-1].program


def size_of(values):
    """Count the values that a program has, with those in its loops."""
    return len(values) + sum(size_of(x.op.values) for x in values if isinstance(x.op, ir.Loop))


def loops_of(fast):
    values, region, _ = program_of(fast).function
    used = sorted(ir.ancestors(values, [x for _, x in region.results], {}))
    return [values[x].op for x in used if isinstance(values[x].op, ir.Loop)]


def compiled(f, *args, digits=9):
    """Return `jit(f)`, having seen that its first call and its machine code give what `f` does."""
    fast = mg.jit(f)
    with np.errstate(all="ignore"):
        assert_same(fast(*args), f(*args), digits)
        moved = [x * 0.99 if getattr(x, "dtype", int) in (float, np.float32) else x for x in args]
        assert_same(fast(*moved), f(*moved), digits)
    assert fast.cache_info() == (1, 1)
    return fast


# Each takes two vectors, a matrix and the pass's number, and keeps within -2 and 2 or near it.
STEPS = [
    lambda a, b, w, i: np.tanh(w @ a + b),
    lambda a, b, w, i: 0.5 * a - 0.3 * b,
    lambda a, b, w, i: np.sin(a * b),
    lambda a, b, w, i: np.roll(a, 1) * 0.9,
    lambda a, b, w, i: b,
    lambda a, b, w, i: np.where(a > b, 0.5 * a, b / (2 + a * a)),
    lambda a, b, w, i: np.full_like(a, 0.3) * np.cos(a.sum() + b[0]),
    lambda a, b, w, i: np.concatenate([a[1:], b[:1]]),
    lambda a, b, w, i: a * np.cos(i * 0.3),
    lambda a, b, w, i: 0.3 * a + 0.3 * w[i % len(w)],
    lambda a, b, w, i: np.linalg.solve(w @ w.T + np.eye(len(w)) + np.outer(a, a), b),
    lambda a, b, w, i: np.log1p(np.exp(-a * a)) + np.maximum(b, 0) / 3,
    lambda a, b, w, i: np.ones(len(a)),
    lambda a, b, w, i: np.tanh(np.outer(a, b) * w).mean(0),
]


@st.composite
def random_loops(draw):
    """Draw `loss(scan, w, start, xs)`, and arguments for it."""
    carries, size = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 5, 20, 70]))
    picks = st.integers(0, 20)
    steps = draw(st.lists(st.tuples(st.sampled_from(STEPS), picks, picks), min_size=1, max_size=5))
    *nexts, output = draw(st.lists(picks, min_size=carries + 1, max_size=carries + 1))
    reverse, uses = draw(st.booleans()), draw(st.sampled_from(["both", "carry", "rows"]))

    def loss(scan, w, start, xs):
        def one_pass(carry, x):
            values = [x, *carry["state"]]
            for step, a, b in steps:
                values.append(
                    step(values[~a % len(values)], values[b % len(values)], w, carry["i"])
                )
            state = [values[~k % len(values)] for k in nexts]
            return {"state": state, "i": carry["i"] + 1}, values[~output % len(values)]

        carry, ys = scan(one_pass, {"state": list(start), "i": 0}, xs, None, reverse)
        rows = np.sum(np.sin(ys[1:]) * DATA[: len(ys) - 1, None]) if uses != "carry" else 0
        return rows + (np.sum(np.cos(carry["state"][0])) if uses != "rows" else 0) + np.sum(w) / 9

    numbers = np.random.default_rng(draw(picks))
    shapes = (size, size), (carries, size), (draw(st.sampled_from([3, 7, 40, 120])), size)
    w, start, xs = (numbers.normal(size=shape) for shape in shapes)
    return loss, (w / (2 * size**0.5), start, xs)


TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: mg.value_and_grad(f, (0, 1, 2)),
    "jvp": lambda f: lambda *args: mg.jvp(f, args, args),
    "second": lambda f: mg.grad(lambda *args: np.sum(mg.grad(f)(*args) ** 2), (0, 2)),
    "vmap": lambda f: (
        lambda w, start, xs: mg.vmap(mg.grad(f), (None, 0, None))(w, np.stack([start, -start]), xs)
    ),
    "grad of vmap": lambda f: mg.grad(
        lambda w, start, xs: mg.vmap(f, (0, None, 1))(
            np.stack([w, w.T]), start, np.stack([xs, xs**2], 1)
        ).sum()
    ),
}


@settings(max_examples=settings.default.max_examples // 2)
@given(random_loops(), st.sampled_from(list(TRANSFORMS)))
def test_a_random_loop_is_the_same_as_a_scan_as_a_for_and_uncompiled(loop, transform):
    loss, args = loop
    by_scan, by_for = (
        TRANSFORMS[transform](lambda *args, scan=scan: loss(scan, *args))
        for scan in (mg.scan, plain_for)
    )
    assert_same(by_scan(*args), by_for(*args))
    compiled(by_scan, *args, digits=7)
    compiled(by_for, *args, digits=7)


def recurrent(w, xs, scan=mg.scan, wrap=lambda f: f):
    def step(h, x):
        h = np.tanh(w @ h + x)
        return h, np.sum(h * x)

    h, ys = scan(wrap(step), np.zeros(len(w), w.dtype), xs)
    return h @ h + np.sum(ys**2)


@pytest.mark.parametrize(
    "transform",
    [
        mg.grad,
        mg.hessian,
        lambda f: mg.grad(lambda w, xs: np.sum(mg.hessian(f)(w, xs) ** 2)),
        lambda f: lambda w, xs: mg.jacobian(lambda w: f(w, xs) * w[0])(w),
        lambda f: lambda w, xs: mg.vjp(f, w, xs)[1](2.0),
        lambda f: (
            lambda w, xs: mg.vmap(mg.vmap(f, (None, 0)), (0, None))(
                np.stack([w, w.T]), np.stack([xs, -xs, xs * xs])
            )
        ),
    ],
)
def test_a_scan_is_the_same_program_at_any_length(transform, processor):
    sizes = []
    for xs in (np.tile(XS, (2, 1)), np.tile(XS, (5, 1))):
        sizes.append(size_of(program_of(compiled(transform(recurrent), W, xs)).function.values))
    assert sizes[0] == sizes[1]


def test_the_function_of_a_long_scan_is_traced_for_a_few_passes():
    def total(a):  # Unrolled, this would be over the limit of five million operations.
        return mg.scan(lambda y, _: (y + a * a, None), 0.0, length=10**7)[0]

    assert_same(mg.jit(mg.value_and_grad(total))(0.5), (np.float64(2.5e6), np.float64(1e7)))


def nested(w, xs, wrap=lambda f: f):
    def outer(h, x):
        h, ys = mg.scan(lambda h, a: (np.sin(w @ h + a * x), h[0]), h, np.arange(5.0))
        return h, ys

    h, ys = mg.scan(wrap(outer), xs[0], xs, reverse=True)
    return h.sum() + np.sum(ys**2)


def counting(w, xs):
    def step(carry, x):
        i, seed, seen = carry
        seen = seen.copy()
        seen[i % 4] = w[seed % 3] @ x / (i + 1)
        return (i + 1, (seed * 1103515245 + 12345) % 2**31, seen), seen[(i - 1) % 4] * (i // 2)

    (count, _, seen), ys = mg.scan(step, (0, 7, np.zeros(4, like=w)), xs)
    return (seen.sum() + np.sum(ys**2)) / count


def lagging(w, xs):
    (a, b), ys = mg.scan(lambda c, x: ((c[1], w[0] @ x * c[0] + 1), c[0]), (0, 0.0), xs)
    return a * b + ys.sum()


def with_a_gradient_inside(w, xs):
    energy = mg.grad(lambda q: np.sum(np.cos(w @ q)))
    return mg.scan(lambda q, x: (q - 0.1 * energy(q + x), None), xs[0], xs)[0].sum()


def with_a_for_inside(w, xs):
    def step(h, x):
        for k in range(100):
            h = h + 0.01 * np.sin(w @ h + DATA[k] * x)
        return h, None

    return mg.scan(step, xs[0], xs)[0].sum()


def with_a_hidden_nan(w, xs):
    def step(h, x):
        return np.where(x > 0, np.sqrt(x * (h * h + 1)), w @ h), None

    return mg.scan(step, xs[0], xs)[0].sum()


def with_numpy_inside(w, xs):
    return np.sum(mg.scan(lambda h, x: (np.sort(w @ h + x), np.cumprod(h)), xs[0], xs)[1])


def with_a_branch_after(w, xs):
    total = recurrent(w, xs)
    return total**2 if total > 1 else -total


@pytest.mark.parametrize(
    "f",
    [
        nested,
        lambda w, xs: nested(w, xs, mg.checkpoint),
        lambda w, xs: recurrent(w, xs, wrap=mg.checkpoint),
        counting,
        lagging,
        with_a_gradient_inside,
        with_a_for_inside,
        with_a_hidden_nan,
        with_numpy_inside,
        with_a_branch_after,
    ],
)
def test_a_scan_is_one_loop_each_way(f):
    loops = loops_of(compiled(mg.value_and_grad(f, (0, 1)), W, XS))
    assert [loop.length for loop in loops] == [len(XS)] * 2


def test_python_numbers_in_the_carry_leave_float32_as_it_is():
    def f(w, xs):
        return mg.scan(lambda c, x: ((c[0] + 0.1, c[1] * c[0] + w @ x), c[1]), (0.0, 0 * xs[0]), xs)

    assert loops_of(compiled(f, W.astype(np.float32), XS.astype(np.float32), digits=4))


def test_integers_that_outgrow_64_bits_are_pythons():
    def f(x, n):
        return mg.scan(lambda k, x: (k * 1000, x * (k % 7)), 1, x[:n])[1]

    for n in (5, 9):
        fast = mg.jit(f)
        assert_same([fast(XS, n), fast(XS, n)], [f(XS, n)] * 2)


def test_a_checkpointed_body_keeps_only_its_carry():
    def f(wrap):
        def block(h, _):
            for _ in range(6):
                h = np.tanh(h)
            return h, None

        return mg.grad(lambda h: mg.scan(wrap(block), h, length=100)[0].sum())

    lean, plain = (
        program_of(compiled(f(x), DATA)).arena.size for x in (mg.checkpoint, lambda f: f)
    )
    assert lean < 120 * DATA.nbytes < plain / 4


def test_a_stencil_keeps_one_array_for_each_pass():
    def f(rate, u):
        return mg.scan(lambda u, _: (u + rate * (np.roll(u, 1) - u), None), u, length=100)[0].var()

    assert program_of(compiled(mg.grad(f, (0, 1)), 0.1, DATA)).arena.size < 112 * DATA.nbytes


def appending(w, xs):
    seen = []
    mg.scan(lambda h, x: (seen.append(h) or w @ h + x, None), xs[0], xs)
    return np.sum(np.stack(seen)) * len(seen)


def accumulating(w, xs):
    total = np.zeros(3, like=w)

    def step(h, x):
        total[:] += h
        return w @ h + x, None

    mg.scan(step, xs[0], xs)
    return total @ total


def branching(w, xs):
    return mg.scan(lambda h, x: (w @ h if x[0] > 0 else h * x, None), xs[0], xs)[0].sum()


def from_a_plain_array(w, xs):
    return mg.scan(lambda c, x: ((c[0] + 1, w @ c[1] + DATA[c[0]]), None), (0, xs[0]), xs)[0][
        1
    ].sum()


def with_an_unselected_pole(w, xs):
    return mg.scan(lambda h, x: (h + (w @ x) ** 2, np.sqrt(h)), 0 * w[0], xs)[1][1:].sum()


@pytest.mark.parametrize(
    "f", [appending, accumulating, branching, from_a_plain_array, with_an_unselected_pole]
)
def test_a_scan_for_which_one_pass_cannot_stand_is_right_all_the_same(f):
    found = compiled(mg.grad(f), W, XS)(W, XS)
    assert np.isfinite(found).all()


def test_the_curvature_at_a_kink_inside_a_scan_is_kept():
    def f(x):
        return np.sum(mg.scan(lambda h, _: (0.5 * h, np.linalg.norm(h)), x, length=5)[1] ** 2)

    fast = compiled(mg.hessian(f), XS[0])
    assert_same([fast(np.zeros(3)), fast(np.zeros(3))], [mg.hessian(f)(np.zeros(3))] * 2)


def test_a_nan_that_is_true_compiles_nothing_more():
    fast = compiled(mg.grad(recurrent), W, XS)
    assert np.isnan(fast(W * np.nan, XS)).all() and len(fast._latest.entries) == 1


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda h, x: (np.linalg.inv(np.diag(x)) @ h, None), np.linalg.LinAlgError),
        (lambda h, x: (h + h[(x[0] == 0) * 3], None), IndexError),
    ],
)
def test_an_error_in_one_pass_is_raised(step, error):
    fast, bad = compiled(lambda xs: mg.scan(step, xs[0], xs)[0], XS), XS.copy()
    bad[5] = 0
    for f in (fast, mg.jit(fast.__wrapped__)):
        with pytest.raises(error):
            f(bad)


def test_a_scan_that_could_tell_a_tensor_is_not_compiled():
    def f(xs):
        return mg.scan(lambda h, x: (h + x if isinstance(x, np.ndarray) else h, None), xs[0], xs)[0]

    with pytest.warns(NotCompiledWarning, match="another way"):
        assert_same(mg.jit(f)(XS), f(XS))


def test_a_first_call_that_scans_has_its_effects_once():
    def run(wrap):
        w = mg.Tensor(W, requires_grad=True)
        optimizer = mg.Adam([w], lr=0.05)

        @wrap
        def step(xs):
            optimizer.zero_grad()
            loss = recurrent(w, xs)
            loss.backward()
            optimizer.step()
            return loss.item()

        return [step(XS) for _ in range(3)], w, w.grad

    assert_same(run(mg.jit), run(lambda f: f))


class Recurrent(mg.Module):
    def __init__(self, scan):
        self.cell, self.scan = mg.MLP([5, 4], output="tanh", seed=0), scan
        self.dropout = mg.Dropout(0.2, seed=0) if scan is plain_for else None

    def forward(self, x):
        def step(h, column):
            h = self.cell(np.concatenate([h, column[:, None]], 1))
            return h if self.dropout is None else self.dropout(h), h[:, 0]

        return self.scan(step, np.zeros((len(x), 4)), x.T)[1][-2:].T


@pytest.mark.parametrize("scan", [mg.scan, plain_for])
@pytest.mark.filterwarnings("ignore:After 3 epochs")
def test_fit_compiles_a_loop(scan):
    X, T = DATA[:600].reshape(10, 60), DATA[-20:].reshape(10, 2)
    runs = [
        mg.fit(Recurrent(scan), X, T, epochs=3, batch_size=4, seed=0, jit=x) for x in (True, False)
    ]
    np.testing.assert_allclose(runs[0].loss, runs[1].loss, 1e-9)


def filling(a, x, n):
    y = np.zeros(n, like=a)
    for i in range(1, n):
        y[i] = a[0] * y[i - 1] + np.tanh(a[1] * x[i])
    return np.sum(y**2)


def filling_rows(a, x, n):
    u = np.zeros((n, 12), like=a)
    u[0] = x[:12]
    for t in range(n - 1):
        u[t + 1, 1:-1] = u[t, 1:-1] + a[1] * (u[t, 2:] - 2 * u[t, 1:-1] + u[t, :-2])
    return np.sum(u**2)


def constants(a, x, n):
    y = 0.0
    for i in range(n):
        y = a[0] * y + np.sin(0.1 * i) * a[1] + DATA[i] * x[(7 * i) % 50] + i / n + (i % 3 == 0)
    return y


def windows(a, x, n):
    return sum((a @ x[i : i + 3] - x[i + 3]) ** 2 for i in range(n))


def reading_back(lag):
    def f(a, x, n):
        ys = [x[0], a[2]]
        for i in range(2, n):
            ys.append(a[0] * ys[-1] - a[1] * np.sin(ys[lag(i)]) + x[i])
        return np.sum(np.stack(ys) ** 2)

    return f


def inner_and_outer(a, x, n):
    y, total = a, 0
    for i in range(n // 10):
        for j in range(70):
            y = y + 0.01 * np.sin(y * x[j] + i)
        y, total = y / (1 + y @ y), total + y[0] * x[i]
    return total


def table(a, x, n):
    row = [a[2] * j for j in range(50)]
    for i in range(n // 10):
        new = [a[2] * i]
        for j in range(1, 50):
            new.append(
                np.minimum(np.minimum(row[j], new[-1]) + a[0], row[j - 1] + (x[i] - x[-j]) ** 2)
            )
        row = new
    return row[-1]


def odd_passes(a, x, n):
    y = a
    for i in range(n):
        y = np.tanh(y * a + x[i])
        if i in (0, 57, n - 3):
            y = y[::-1] * 2
    return y.sum()


def every_tenth(a, x, n):
    y, kept = a, []
    for i in range(n):
        y = np.tanh(y * a + x[i])
        if i % 10 == 0:
            kept.append(y * y)
    return np.stack(kept).sum()


def taking_turns(a, x, n):
    y, weights = a, [np.outer(a, a), np.diag(a)]
    for i in range(n):
        y = np.tanh(weights[i % 2] @ y + 1)
    return y.sum()


def a_small_buffer(a, x, n):
    ring = a * 1
    for i in range(n):
        ring[i % 3] = np.sin(ring.sum() * a[0] + x[i])
    return ring @ ring


def guarded(a, x, n):
    y = a[0]
    for i in range(n):
        if y > 100:
            break
        y = a[1] * y + x[i]
    return y


def descending(a, x, n):
    y = x[:3]
    for _ in range(n):
        y = y - 0.01 * mg.grad(lambda y: np.sum(np.cos(a * y)))(y)
    return y.sum()


def backward_in_time(a, x, n):
    ys, y, total = [], 0.0, 0.0
    for value in x[:n]:
        ys.append(y := a[0] * y + value)
    for y in reversed(ys):
        total = a[1] * total + y * y
    return total


@pytest.mark.parametrize(
    "f",
    [
        filling,
        filling_rows,
        constants,
        windows,
        *map(
            reading_back,
            [lambda i: -2, lambda i: max(i - 30, 0), lambda i: i // 2, lambda i: 5 % i],
        ),
        inner_and_outer,
        table,
        odd_passes,
        every_tenth,
        taking_turns,
        a_small_buffer,
        guarded,
        descending,
        backward_in_time,
    ],
)
def test_a_plain_for_makes_a_program_that_does_not_grow_with_it(f):
    a, sizes = np.array([0.6, 0.2, -0.4]), []
    for n in (480, 720):
        fast = compiled(mg.value_and_grad(f, (0, 1)), a, DATA[:800], n)
        sizes.append(size_of(program_of(fast).function.values))
    assert sizes[1] < 1.1 * sizes[0]


@pytest.mark.parametrize("shape", [(4, 5), (4, 6)])
def test_a_small_state_that_is_joined_from_pieces(shape):
    def f(u):
        for _ in range(100):
            u = u - (np.roll(u, 2, 1) * u).mean() * 0.1
        return np.sum(u**2)

    compiled(mg.grad(f), rng.normal(size=shape) / 9)


def test_two_carries_are_never_one_array():
    def step(carry, x):
        state, last = carry
        state += x
        return (state / 2 + last / 2,) * 2, None

    compiled(lambda xs: mg.scan(step, (xs[0], xs[0]), xs)[0], XS)


def test_a_table_rounds_no_integer():
    def f(h):
        return sum(h > (2**53 + i if i % 7 else 0.5) for i in range(300))

    fast, h = compiled(f, np.full(4, 2**53 + 1000)), 2**53 + np.arange(1, 5)
    assert_same(fast(h), f(h))


def test_an_empty_slice_may_move():
    compiled(mg.grad(lambda x: sum(x[i : i + 0].sum() + x[i] ** 2 for i in range(99))), DATA)


def test_a_counter_that_only_python_can_compute_with_is_unrolled():
    compiled(lambda xs: mg.scan(lambda i, x: (i + 1, x * 2**-i), 0, xs)[1], XS)


def test_a_branch_that_changes_in_one_pass_is_followed():
    fast, x = compiled(guarded, W[0], DATA[:500], 300), DATA[:500].copy()
    x[200] = 1000
    assert_same(fast(W[0], x, 300), guarded(W[0], x, 300))


@pytest.mark.parametrize("how", ["grad", "gradients"])
def test_a_tensor_inside_a_rolled_loop_has_its_gradient(how):
    w = mg.Tensor(W, requires_grad=True)

    def f(h):
        states = [h := np.tanh(w @ h + 0.5) for _ in range(100)]
        if how == "gradients":
            mg.gradients(h.sum(), [w])
            return mg.gradients(h.sum(), [states[95]])
        w.grad = None
        h.sum().backward()
        return states[95].grad

    compiled(f, XS[0])


def test_a_trace_that_is_too_long_runs_as_it_is(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_NODES", 500)
    with pytest.warns(NotCompiledWarning, match="more than 500 operations"):
        assert_same(mg.jit(windows)(W[0], DATA, 300), windows(W[0], DATA, 300))
