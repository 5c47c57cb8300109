"""Small writes wait in a log. That changes what they cost, and nothing else."""

import copy
import gc
import pickle
import random
import tracemalloc
from collections import Counter
from functools import partial, reduce
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.autodiff import UntrackableError, toposort
from minigrad.autodiff.interpreters import Trace
from minigrad.autodiff.tensor import alias_of
from minigrad.autodiff.transforms.batching import Example
from minigrad.autodiff.writes import writelog
from minigrad.compiler.frontend.tracing import DryRun, Recording
from minigrad.engine.graph import next_number

X = np.linspace(0.3, 1.4, 12)

# Y is 12 × 12, and v is a view of it with 12 entries. Whatever is read is added to s.
STATEMENTS = """
Y[i, j] = x[k] * s
Y[i, j] = 0.5
Y[i, j] += np.sin(Y[j, k])
Y[i][j] = Y[k][j] * x[i]
Y[i] = x * Y[j, k]
Y[i] = Y[j]
Y[i] *= np.cos(Y[:, j])
Y[:, j] = np.sin(Y[:, k]) + x
Y[i, 1:-1] = Y[j, 2:] * np.cos(Y[j, :-2])
Y[i, ::-2] = x[k]
Y[i:i + 2, j:j + 3] = x[k] * x[i]
Y[i, j:k] = 2
Y[i], Y[j] = Y[j], Y[i]
Y[i, j], Y[j, k] = Y[j, k], Y[i, j]
Y[[i, j, i], [k, k, k]] = x[:3] ** 2
Y[[i, j], k] += x[:2]
Y.T[i][j:] = x[j:]
Y.reshape(-1)[5 * i + j] = x[k]
Y[:, :6].reshape(-1)[i] = x[k]
Y[::2] = Y[1::2] * x
Y *= x[k]
np.add.at(Y, ([i, i, j], k), x[:3])
np.multiply.at(Y, i, x)
v = Y[i]
v = Y[:, j]
v = Y.T[::-1][k]
v = v[::-1]
v[i] = x[j] * v[k]
v[i:i + 2] *= x[k]
s = s + np.sin(v @ x)
s = s + np.sin(v[i])
e = Y[i, j]; Y[i, j] = x[k]; s = s + np.sin(e)
e = Y[i, j, ...]; Y[i, j] = x[k]; s = s + np.sin(e)
s = s + np.sin(Y[i, j:k] @ x[j:k])
s = s + np.sin(np.cumsum(Y[i:i + 3, j::4]).sum())
s = s + np.sin(np.cumsum(Y[[i, k, i], ::-1]).mean())
s = s + np.sin(np.ravel(Y.T[i:i + 2, :3], "K").cumsum().sum())
s = s + np.sin(Y.diagonal() @ x)
s = s + np.sin(Y.sum())
""".strip().splitlines()
STARTS = ["np.zeros_like(x, shape=(12, 12))", "np.outer(x, x)", "np.outer(x, x + 1).T.copy('K')"]
place = st.integers(0, 11)
programs = st.tuples(
    st.sampled_from(STARTS),
    st.lists(st.tuples(st.sampled_from(STATEMENTS), place, place, place), min_size=6, max_size=24),
)


def as_function(program):
    start, steps = program
    lines = [f"Y = {start}; v = Y[3]; s = x[0] * 1"]
    lines += [f"i, j, k = {i}, {j}, {k}; {statement}" for statement, i, j, k in steps]
    lines.append("return np.concatenate([v * s, Y.ravel()])")
    exec("def f(x):\n    " + "\n    ".join(lines), names := {"np": np})
    return names["f"]


def loss_of(f):
    return lambda x: np.sin(f(x) + np.arange(156)).sum()


@settings(phases=[Phase.generate])  # Shrinking a program takes minutes.
@given(programs)
def test_any_writes_and_reads_give_numpys_values_and_derivatives(program):
    f, direction = as_function(program), np.cos(np.arange(12.0))
    loss = loss_of(f)
    assert_allclose(f(mg.Tensor(X)).data, f(X), atol=1e-12)
    assert_allclose(mg.vmap(f)(np.stack([X, X[::-1]])), [f(X), f(X[::-1].copy())], atol=1e-12)
    # NumPy's own arrays can hold a complex step, whose derivative has no rounding error.
    jacobian = np.stack([f(X + 1e-30j * unit).imag * 1e30 for unit in np.eye(12)], 1)
    assert_allclose(mg.jvp(f, (X,), (direction,))[1], jacobian @ direction, atol=1e-9)
    gradient = np.cos(f(X) + np.arange(156)) @ jacobian
    assert_allclose(mg.grad(loss)(X), gradient, atol=1e-9)
    assert_allclose(mg.vmap(mg.grad(loss))(np.stack([X / 2, X]))[1], gradient, atol=1e-9)
    curvature = mg.grad(lambda x: mg.grad(loss)(x) @ direction)(X) @ direction
    slope = mg.jvp(mg.grad(loss), (X,), (direction,))[1] @ direction
    ahead, behind = (mg.grad(loss)(X + h * direction) @ direction for h in (1e-6, -1e-6))
    assert_allclose([curvature, slope], (ahead - behind) / 2e-6, 1e-4, 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_compiled_writes_and_reads_give_the_same_gradient(seed):
    pytest.importorskip("llvmlite")
    rng = random.Random(seed)
    steps = [(line, *rng.choices(range(12), k=3)) for line in rng.sample(STATEMENTS, 12)]
    f = mg.value_and_grad(loss_of(as_function((STARTS[seed % 3], steps))))
    compiled = mg.jit(f)
    for x in (X, X / 2, X[::-1].copy()):
        assert_allclose(np.hstack(compiled(x)), np.hstack(f(x)), atol=1e-9)
    assert compiled.cache_info().hits == 2


def recurrence(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]
    return y


def increments(x):
    y = x * x
    for i in range(len(x)):
        y[i] += x[i]
    return y


def windows(x):
    y = x * x
    for i in range(3, len(x)):
        y[i] = y[i - 3 : i].mean()
    return y


def rows(x):
    Y = np.ones((len(x), 6), like=x)
    for t in range(len(x) - 1):
        Y[t + 1, 1:-1] = (Y[t, 2:] + Y[t, :-2]) / 2 + x[t]
    return Y


def columns(x):
    Y = np.ones((4, len(x)), like=x)
    for t in range(1, len(x)):
        Y[:, t] = np.sin(Y[:, t - 1]) * x[t]
    return Y


def table(x):
    D = np.zeros((2, len(x)), like=x)
    for j in range(1, len(x)):
        D[1][j] = np.minimum(D[0][j], D[1][j - 1]) - x[j]
    return D


def counts(x):
    y = x * x
    for i in range(len(x)):
        np.add.at(y, [i, i // 2], x[i])
    return y


def peak(function, *args):
    gc.collect()
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


TRANSFORMS = {
    "grad": mg.grad,
    "second order": lambda f: mg.grad(lambda x: (mg.grad(f)(x) ** 2).sum()),
    "jvp": lambda f: lambda x: mg.jvp(f, (x,), (x,)),
    "vmap": lambda f: lambda x: mg.vmap(mg.grad(f))(np.stack([x, x])),
}


@pytest.mark.parametrize(
    ("fill", "transform"),
    [(fill, "grad") for fill in (increments, windows, rows, columns, table, counts)]
    + [(recurrence, name) for name in TRANSFORMS],
)
def test_the_memory_of_a_fill_grows_as_its_length(fill, transform):
    f = TRANSFORMS[transform](lambda x: (fill(x) ** 2).sum())
    f(np.ones(70))
    short, long = (peak(f, np.linspace(0, 1, n)) for n in (150, 600))
    assert long < 4.7 * short


def test_a_tensor_that_is_overwritten_for_ever_holds_bounded_memory():
    def overwrite(times):
        y = mg.Tensor(np.zeros(64))
        for i in range(times):
            y[i % 64] += 1

    # The peak doubles before it levels off. Without a bound it would grow fivefold.
    assert peak(overwrite, 3000) < 2.5 * peak(overwrite, 600)


def test_a_written_slice_does_not_keep_its_array_alive():
    def fill():
        y = mg.Tensor(np.zeros(200))
        for i in range(100):
            y[i : i + 2] = mg.Tensor(np.ones(10_000))[:2]

    assert peak(fill) < 800_000


def ops_of(y):
    return Counter(node.op.name for node in toposort([y.node]) if node.op)


def test_a_fill_records_what_appending_to_a_list_does():
    x = mg.Tensor(np.ones(100), requires_grad=True)
    found = ops_of(recurrence(x))
    assert found.keys() == {"getitem", "multiply", "add", "identity", "reshape", "concatenate"}
    assert found["concatenate"] == 1 and found["identity"] == 98


def test_one_small_write_or_a_large_one_is_one_op():
    for index in (3, slice(50)):
        y = mg.Tensor(np.ones(100), requires_grad=True) * 2
        y[index] = 0
        assert ops_of(y) == {"multiply": 1, "setitem": 1}


def test_a_growing_window_records_a_bounded_number_of_ops_per_pass():
    def count(n):
        y = mg.Tensor(np.ones(n), requires_grad=True) * 1
        for i in range(1, n):
            y[i] = y[:i] @ np.ones(i) / i
        return ops_of(y).total()

    assert count(1600) < 2.5 * count(800)


def test_a_row_of_many_written_entries_is_read_without_a_flush():
    D = mg.Tensor(np.zeros((8, 100)))
    for i in range(1, 8):
        total = D[i - 1].sum()
        assert i == 1 or type(alias_of(D)) is writelog.WriteLog
        for j in range(100):
            D[i, j] = total / 100 + 1
    assert_allclose(D.data[:, 0], np.arange(8))


def assert_same_without_a_log(outcome):
    with mock.patch.object(writelog, "MIN_SIZE", np.inf):
        expected = outcome()
    np.testing.assert_equal(outcome(), expected)


def filled(grad=True):
    """Return x, and y with pending writes: y[1] = 2 x[0], y[2] = 3 x[1], Y[3] = 7."""
    x = mg.Tensor([1.0, 2.0], requires_grad=grad, name="x")
    y = mg.Tensor(np.zeros(64), name="y")
    y[1], y[2], y[3] = 2 * x[0], 3 * x[1], 7
    return x, y


def written_leaf_is_changed(x, y):
    v, a = mg.Tensor(5.0, requires_grad=True), np.array([1.0, 2.0])
    y[4], y[5:7] = v, a
    v.data, a[0] = 6.0, 9.0
    y[4].data = 8.0
    y[1].name = "entry"
    return y


def data_is_set(x, y):
    before = y[:4] * 1
    y.data = np.ones(64)
    return y[:4] + before


def data_is_held(x, y):
    data = y.data
    data[0] = 4
    y[5] = x[0]
    return y


def written_without_grad(x, y):
    with mg.no_grad():
        y[1] = 9
    return y


def flushed_without_grad(x, y):
    with mg.no_grad():
        y.sum()
    return y


def read_without_grad(x, y):
    with mg.no_grad():
        entry, part = y[1], y[:4]
    y[0] = x[1]
    return entry + part + part[2] + part[1:][0]


def used_in_transforms(x, y):
    part = y[:4]
    slope = mg.grad(lambda a: a * a * y[1] + a * part.sum())(x[0])
    y[0] = slope
    return mg.vmap(lambda a: a * y[:4] + part)(x)


def shuffled(x, y):
    Y = y.reshape(16, 4)
    random.Random(0).shuffle(Y[3])
    for rows in Y, Y[4:8]:
        with pytest.raises(TypeError, match="shuffle"):
            random.Random(0).shuffle(rows)
    return y


def unselected_nan(x, y):
    with np.errstate(invalid="ignore"):
        y[4:6] = np.sqrt(x - 1.5)
        y[6] = np.sqrt(-x[0])
    y[6] = 1
    entry = y[5]
    y[4] = 0
    return y + entry


def with_errors(x, y):
    for index, value, error in [(64, 1, IndexError), (slice(2), [1, 2, 3], ValueError)]:
        with pytest.raises(error):
            y[index] = value
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(y, (2, 64))[0, 1] = 5
    return y


USES = [
    written_leaf_is_changed,
    data_is_set,
    data_is_held,
    written_without_grad,
    flushed_without_grad,
    read_without_grad,
    used_in_transforms,
    shuffled,
    unselected_nan,
    with_errors,
    lambda x, y: y.copy(),
    lambda x, y: copy.deepcopy(y),
    lambda x, y: copy.copy(y[:4]),
    lambda x, y: pickle.loads(pickle.dumps(y)),
    lambda x, y: y[3] + 0 * x[0],
    lambda x, y: y[3],
    lambda x, y: y[:4].named("part"),
    lambda x, y: y.named("other"),
    lambda x, y: mg.checkpoint(lambda: np.sin(y[1:3]) * y.sum())(),
]


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("use", USES)
def test_a_use_of_pending_writes_gives_what_it_does_after_eager_ones(use, grad):
    def outcome():
        x, y = filled(grad)
        result = use(x, y)
        if result.requires_grad:
            (result**2).sum().backward()
        return result.name, y.name, result.requires_grad, result.data, x.grad, y.grad

    assert_same_without_a_log(outcome)


def test_a_logged_value_is_cast_at_the_write():
    y = mg.Tensor(np.zeros(64, int))
    y[0], y[1] = 2.7, mg.Tensor(1.5)
    assert y[0].dtype == y[:3].dtype == int and y[:3].tolist() == [2, 1, 0]
    with pytest.raises(TypeError, match="cannot hold a gradient"):
        y[0] = mg.Tensor(1.0, requires_grad=True)


def test_a_flush_leaves_a_view_its_node():
    _, y = filled()
    part = y[:4]
    loss = (part**2).sum() + y.sum()
    assert_array_equal(mg.gradients(loss, [part])[0], [0, 4, 12, 14])
    part[::2].reshape(2, 1)[1] = 5
    assert y[2].item() == 5


# Each gives a loss. Y is 8 × 8, and its row h has not been used yet.
READS = [
    "loss = y[3] * y[5]",
    "loss = y[3] * y[5] + y.sum() + y[3]",
    "loss = y[[3, 3, 5]].sum() * y[2:6].sum()",
    "loss = sum(y[i % 7] for i in range(1100))",
    "loss = y[3] * y[5]; y[4] = x[0]; loss = loss * y[5]",
    "loss = y[3] * y[5]; y.data = np.ones(64); loss = loss * y[5]",
    "y[3].backward(); loss = y[5] ** 2",
    "y[3].backward(); y.grad = None; loss = x.sum()",
    "loss = mg.checkpoint(lambda: y[3] * y[5] * 2)()",
    "loss = h[3] * h[5]",
    "loss = h[3] * h[5] + (h**2).sum() + h[3] * y[3]",
    "loss = h[3] * h[5]; y[40] = 1",
    "y[5] = x[0]; loss = h[3] * h[5]",
    "part = h[2:6][::-1]; loss = h[3] + y.sum() + (part**2).sum() + part[0]",
    "loss = h.sum() * y.sum(); loss = loss + h[1:][2] ** 2",
    "loss = Y.T[3][0] * Y[0][5]",
    "h *= x[1]; loss = y[3] * y[5]",
    "loss = reduce(lambda rest, _: rest[1:], range(20), y[::-1])[-4]",
]


def after_reads(reads):
    x, y = filled()
    y[5] = x[0] * x[1]
    Y = y.reshape(8, 8)
    exec(reads, names := {"x": x, "y": y, "Y": Y, "h": Y[0], "reduce": reduce, "np": np, "mg": mg})
    return names["loss"], [names[name] for name in "xyYh"]


@pytest.mark.parametrize("reads", READS)
def test_the_grad_of_a_tensor_and_of_its_views_counts_the_reads_from_a_log(reads):
    def outcome():
        loss, tensors = after_reads(reads)
        loss.backward()
        return [t.grad for t in tensors]

    assert_same_without_a_log(outcome)


def test_gradients_by_a_tensor_and_by_its_views_count_the_reads_from_a_log():
    def outcome(reads):
        loss, tensors = after_reads(reads)
        slopes = mg.gradients(loss**2, tensors, create_graph=True)
        curvatures = mg.gradients(sum((g**2).sum() for g in slopes), tensors)
        return mg.gradients(loss, tensors), [g.data for g in slopes], curvatures

    def slope(x):
        y = recurrence(x)
        return mg.gradients(y[3] * y[5], [y])[0]

    for reads in READS:
        assert_same_without_a_log(partial(outcome, reads))
    assert_same_without_a_log(lambda: mg.vmap(slope)(mg.Tensor(np.ones((2, 64)), True)).data)


def test_compiled_code_finds_the_grad_of_a_filled_tensor():
    pytest.importorskip("llvmlite")
    w, unread = (mg.Tensor(2.0, requires_grad=True) for _ in range(2))

    @mg.jit
    def slope(a):
        y = np.zeros(64, like=w)
        y[0], y[1], y[2] = unread, a * w, w
        w.grad = unread.grad = None
        (y[1] * y[2]).backward()
        return y.grad[:3]

    for a in (1.0, 2.0, 3.0):
        assert slope(np.array(a)).tolist() == [0, 2, 2 * a] and unread.grad == 0
    assert slope.cache_info().hits == 2


@pytest.mark.filterwarnings("ignore:.*returns a filled tensor")
def test_a_filled_result_of_jit_gets_the_gradient_of_another_result():
    w = mg.Tensor(2.0, requires_grad=True)

    @mg.jit
    def f():
        y = np.zeros(64, like=w)
        y[1], y[2] = w, w * w
        return y[1] * y[2], y

    for _ in range(3):
        loss, y = f()
        loss.backward()
        assert y.grad[:3].tolist() == [0, 4, 2]


def test_a_view_that_was_just_written_into_refuses_its_grad():
    x, y = filled()
    part = y[:4]
    part[0] = x[0]
    y.sum().backward()
    with pytest.raises(RuntimeError, match="grad of its base"):
        _ = part.grad
    assert pickle.loads(pickle.dumps(part)).data.tolist() == [1, 2, 6, 7]
    part.sum().backward()
    assert part.grad.tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("read", [np.sum, lambda y: y[9], lambda y: y[8:10].sum()])
def test_what_was_overwritten_or_not_read_gets_a_grad_of_zeros(read):
    def outcome():
        first, lost, kept = (mg.Tensor(x, True) for x in (np.ones(64), -1.0, 2.0))
        y, z = first * 2, np.zeros(64, like=first)
        with np.errstate(invalid="ignore"):
            z[0], z[1] = np.sqrt(lost), 1
        y[0] = entry = z[1]
        for i in range(0, 64, 8):
            y[i : i + 8] = kept if i else 0
        read(y).backward()
        return first.grad, lost.grad, kept.grad, entry.grad, z.grad

    assert_same_without_a_log(outcome)


def test_empty_writes_leave_the_node_from_before_them_alone():
    y = mg.Tensor(np.ones(64), requires_grad=True) * 2
    before = y.sum()
    y[:0], y[:0] = 1, 2
    before.backward()
    assert y.grad is None


@pytest.mark.parametrize("size", [4, 12])
def test_a_write_through_a_view_keeps_fortran_order(size):
    def f(Y):
        Y[1][2] = 5
        Y.reshape(-1)[0] = 7  # This is a copy.
        return Y

    ones = np.ones((size, size), order="F")
    assert_array_equal(f(mg.Tensor(ones)).data, f(ones))


def test_a_flush_is_numbered_after_pieces_that_were_renumbered():
    _, y = filled()
    for node in toposort(alias_of(y).pieces):
        node.number = next_number()
    later = next_number()
    nodes = toposort([y.node])
    assert all(x.number < node.number < later for node in nodes for x in node.inputs if x)


@pytest.mark.parametrize("trace", [Trace, partial(Example, 1), Recording, DryRun])
def test_a_trace_logs_writes_only_into_tensors_that_it_knows_to_be_its_own(trace):
    def is_logged(y):
        y[0] = 1
        return type(alias_of(y)) is writelog.WriteLog

    older = mg.Tensor(np.zeros(64))
    assert not trace().follow(is_logged, older)
    assert trace().follow(lambda: is_logged(mg.Tensor(np.zeros(64)))) == (trace is not Trace)


@pytest.mark.parametrize("fill", [recurrence, increments, windows, rows, columns, table])
def test_every_pass_of_a_fill_records_the_same_ops(fill):
    a, b, c = (ops_of(fill(mg.Tensor(np.ones(n), True))) for n in (100, 101, 150))
    assert c - a == Counter({name: 50 * count for name, count in (b - a).items()})


def test_pending_writes_keep_no_array_that_was_lent_to_a_transform():
    x, y = np.ones(2**15), mg.Tensor(np.zeros(64))

    def f(x):
        y[:2] = x[:2]
        return x.sum()

    mg.grad(f)(x)
    x[:] = 5
    assert y.data.sum() == 2


def test_an_anomaly_is_found_at_the_write():
    _, y = filled()
    with mg.detect_anomaly(), pytest.raises(FloatingPointError, match="setitem"):
        y[0] = np.nan


def test_vmap_refuses_and_undoes_writes_into_a_shared_tensor():
    _, y = filled(grad=False)

    def f(a):
        y[0], y[1], y[2] = 1, a, a
        return a

    with pytest.raises(UntrackableError, match="all examples share"):
        mg.vmap(f)(np.ones(3))
    assert y[:4].tolist() == [0, 2, 6, 7]


def test_compiled_code_reads_and_writes_a_tensor_with_pending_writes():
    pytest.importorskip("llvmlite")
    y = mg.Tensor(np.zeros(64))

    @mg.jit
    def step(a):
        y[0] += a
        y[1] += y[2]
        return y[:3].sum()

    for n in range(1, 5):
        y[2], y[3] = n, n
        assert step(np.array(1.0)).item() == 2 * n + n * (n + 1) / 2
    assert step.cache_info().hits
