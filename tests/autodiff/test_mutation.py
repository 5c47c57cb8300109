"""Writes give NumPy's values, and never change the gradient of a graph that was recorded before."""

import operator
import random
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.testing import check_op

PROGRAMS = """
x[0][1] = y
x.T[2] = y
x[:, 1:] *= y
x[0] += x[1] * y
x[0], x[1] = x[1], x[0]
x[1:] = x[:-1]
x[[0, 0], [1, 1]] += y
x[x > 2] = y
x.reshape(-1)[::2] = y
x.T.reshape(-1)[0] = y
x[[0]][0] = y
x.copy()[0] = y
row = x[0]; row *= y
row = x[0]; x *= y; x = row
row = x[0]; row = row * y
entry = x[0, 0]; x *= y; x = entry
entry = x[0, 0]; entry += y
total = before = x.sum(); total += y; x = total * before
total = x.sum(); total += x * y; x = total
t = x[0, 0]; ts = [t]; t *= y; ts.append(t); x = np.stack(ts)
entry = x[0, 0, ...]; entry += y
total = alias = np.zeros_like(x[0, 0]); total += y; x = alias
line = x.T.diagonal(); x *= y; x = line
w = np.lib.stride_tricks.sliding_window_view(x, 2, 1); x *= y; x = w
w = np.lib.stride_tricks.sliding_window_view(x, (2, 2)).reshape(-1, 4); x *= y; w += 1; x = w
x.conj()[0] = y
a, b = x[:, :2], x[:, 1:]; a *= y; x = b
alias = x; alias += y
for row in x: row -= y
np.einsum("ii->i", x[:, :2])[:] += y
np.multiply(x, y, out=x)
"""


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_a_write_does_what_it_does_to_an_ndarray(program):
    def run(x, y):
        names = {"x": x * 1, "y": y, "np": np}
        exec(program, names)
        return names["x"] ** 2

    check_op(run, np.array([[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]), np.array(0.7))


def test_a_constant_that_changes_later_counts_as_it_was():
    x, c = mg.Tensor([1.0], requires_grad=True), np.array([2.0])
    y = x * c
    c[0] = 5
    y.backward()
    assert x.grad == 2


def test_an_index_that_changes_later_counts_as_it_was():
    x, index = mg.Tensor([1.0, 2.0], requires_grad=True), np.array([0])
    y = x[index]
    index[0] = 1
    y.backward()
    assert_array_equal(x.grad, [1, 0])


def test_a_slice_end_that_changes_later_counts_as_it_was():
    x, start = mg.Tensor([1.0, 2.0, 3.0], requires_grad=True), np.array(1)
    y = x[start:].sum()
    start += 1
    y.backward()
    assert_array_equal(x.grad, [0, 1, 1])


def test_a_write_to_data_takes_effect_and_leaves_the_old_graph_intact():
    x = mg.Tensor([3.0], requires_grad=True)
    y = x * x
    x.data[0] = 9
    y.backward()
    assert x.grad == 6 and (x + 0).item() == 9


def test_data_that_is_held_stays_the_tensors_data():
    x = mg.Tensor([3.0], requires_grad=True)
    held = x.data
    y = x * x
    held += 1
    (y + x * x).backward()
    assert x.grad == 6 + 8


def test_an_update_of_a_result_keeps_what_its_gradient_needs():
    x = mg.Tensor([1.0, 2.0], requires_grad=True)
    y = np.exp(x)
    y += 1
    y.sum().backward()
    assert_allclose(x.grad, np.exp([1, 2]))


def test_each_leaf_owns_a_writable_gradient():
    a, b = mg.Tensor([1.0, 2.0], requires_grad=True), mg.Tensor([3.0, 4.0], requires_grad=True)
    (a + b).sum().backward()
    a.grad *= 0
    assert_array_equal([a.grad, b.grad], [[0, 0], [1, 1]])


def through_data(w):
    w.data -= 0.25 * w.grad
    w.grad = None
    return w


def without_grad(w):
    with mg.no_grad():
        w -= 0.25 * w.grad
    w.grad = None
    return w


@pytest.mark.parametrize("step", [through_data, without_grad, lambda w: w - 0.25 * w.grad])
def test_each_spelling_of_a_descent_step_gives_the_same_weights(step):
    w = mg.Tensor([8.0, 16.0], requires_grad=True)
    for _ in range(3):
        (w * w).sum().backward()
        w = step(w)
    assert_array_equal(w.data, [1, 2])


def test_a_write_that_could_not_take_effect_raises():
    x = mg.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ValueError, match="read-only"):
        np.broadcast_to(x, (2, 2))[0, 0] = 1
    with pytest.raises(TypeError, match="like=t"):
        np.zeros(2)[:] = x
    with pytest.raises(TypeError, match="dtype=float"):
        mg.Tensor([0, 0])[:] = x


def test_a_scalar_parameter_and_its_copies_change_in_place():
    p = mg.Tensor(2.0, requires_grad=True)
    tensors = [p, p.detach(), p.detach().copy()]
    with mg.no_grad():
        for tensor in tensors:
            tensor -= 0.5
    assert [tensor.item() for tensor in tensors] == [1.5, 1.5, 1.5]


def test_overlapping_windows_are_read_only():
    windows = np.lib.stride_tricks.sliding_window_view(mg.Tensor([1.0, 2.0, 3.0]), 2)
    with pytest.raises(ValueError, match="read-only"):
        windows[0] = 0


STEPS = """
d = p.data; d -= 0.1 * p.grad
p.data[...] -= 0.1 * p.grad
p.data[p.data > 1.5] = 1.25; p.data *= 1.3
p.data.reshape(-1)[:1] *= 0.5
p.reshape(-1)[:1].data *= 0.5
np.clip(p.data, 0, p.data * 0.9, out=p.data)
d = p.data; p.data -= 0.1; p.data = d * 0.9
d = p.data; p.data = d * 0.5; d += 1; p.data = p.data + d
d = p.data; d *= 0.5; q.data += p.data; d *= 0.5
g = p.grad; g *= 0.5; p.data -= 0.1 * p.grad; q.data -= 0.1 * q.grad
"""


@pytest.mark.parametrize("start", [2.0, [1.0, 2.0]])
@pytest.mark.parametrize("update", STEPS.strip().splitlines())
def test_a_write_through_data_or_grad_does_the_same_when_compiled(update, start):
    pytest.importorskip("llvmlite")

    def run(compiler):
        p, q = (mg.Tensor(start, requires_grad=True) for _ in range(2))
        names = {"p": p, "q": q, "np": np}
        first = "p.grad = q.grad = None; ((p + q) ** 2).sum().backward()"
        exec(f"def step(): {first}; {update}", names)
        step = compiler(names["step"])
        for _ in range(3):
            step()
        return step, [p.data, q.data]

    step, found = run(mg.jit)
    assert step.cache_info().hits == 2
    assert_allclose(found, run(lambda f: f)[1])


@pytest.mark.parametrize(
    "program",
    [
        "y = b; y += x",
        "y = b[:2]; y *= 2",
        "b[0] += 1",
        "b[:] = b * x",
        "np.sin(b, out=b)",
        "b.sort()",
    ],
)
def test_computing_into_a_parameter_is_refused(program):
    b = mg.Tensor([3.0, 2.0, 1.0], requires_grad=True)
    with pytest.raises(RuntimeError, match="no_grad"):
        exec(program, {"b": b, "x": np.ones(3), "np": np})
    assert_array_equal(b.data, [3, 2, 1])
    mg.grad(lambda b: exec(program, {"b": b, "x": np.ones(3), "np": np}) or b.sum())(b)
    assert_array_equal(b.data, [3, 2, 1])


def test_predict_does_not_let_a_forward_pass_overwrite_a_parameter():
    class Neuron(mg.Module):
        def __init__(self):
            self.b = mg.Tensor([0.5], requires_grad=True)

        def forward(self, x):
            with mg.no_grad():
                self.b *= 2
            net = self.b
            net += x
            return net

    with pytest.raises(RuntimeError, match="overwrite b"):
        (neuron := Neuron()).predict([1.0])
    assert neuron.b.item() == 1


def test_a_parameter_that_is_given_plain_numbers_stays_one():
    layer = mg.Linear(2, 1, seed=0)
    layer.weight[0][1] = 5
    assert layer.weight.data[0, 1] == 5 and len(layer.parameters()) == 2


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("shape", [(7,), (7, 2), (7, 2, 3), (70, 4)])
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_shuffle_moves_numbers_but_refuses_rows_and_leaves_them_as_they_were(generator, shape):
    order, values = list(range(shape[0])), np.arange(np.prod(shape), dtype=float).reshape(shape)
    if len(shape) == 1:
        generator(0).shuffle(order)
    x = mg.Tensor(values, requires_grad=True)
    for table in (mg.Tensor(values), (x * 1)[:]):
        with pytest.raises(TypeError, match="permutation") if shape[1:] else nullcontext():
            generator(0).shuffle(table)
        assert_array_equal(table.data, values[order])
    (table * values[order]).sum().backward()
    assert_array_equal(x.grad, values)


@pytest.mark.parametrize("put", [operator.setitem, lambda x, i, row: x.__setitem__(i, row)])
@pytest.mark.parametrize("rows", [2, 70])
def test_a_write_that_is_spelled_as_a_call_means_the_same(put, rows):
    def program(x):
        first, second = x[0], x[1]
        put(x, 0, second)
        put(x, 1, first)
        first = x[0]
        x[0] = 9.0
        put(x, 1, first)
        return x

    values = np.arange(2.0 * rows).reshape(rows, 2)
    assert_array_equal(program(mg.Tensor(values)).data, program(values.copy()))


def test_a_write_through_a_part_of_data_arrives_when_nothing_else_holds_the_array():
    x = mg.Tensor([1.0, 2.0])
    part = x.data[1:]
    assert x.sum().item() == 3
    part += 1
    del part
    assert x.sum().item() == 4


@pytest.mark.parametrize(
    "pick",
    [lambda k: k[0], lambda k: k[0, ...], lambda k: np.where(k[0] > 0, k[0], 0), np.squeeze],
)
def test_a_traced_index_gives_a_view_only_where_numpy_has_an_integer(pick):
    def f(H, k):
        H = H.copy()
        row = H[pick(k)]
        row *= 10
        return H.sum()

    H, ks = np.arange(6.0).reshape(3, 2), np.array([[1], [2]])
    expected, fast = [f(H, k) for k in ks], mg.jit(f)
    assert mg.vmap(f, (None, 0))(H, ks).tolist() == [fast(H, k) for k in ks] == expected
