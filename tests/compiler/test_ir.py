"""The IR's builder, printer and verifier, and each pass by itself, on printed IR."""

import dataclasses

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.ir import values as ir
from minigrad.compiler.ir.printer import format_function, format_kernels
from minigrad.compiler.ir.verifier import InvalidIR, verify
from minigrad.compiler.passes.fusion import fuse_all
from minigrad.compiler.passes.layout import Arena, choose_orders
from minigrad.compiler.passes.loops import LoopBuilder
from minigrad.compiler.target.machine import Machine

F = np.dtype(np.float64)


def function_of(graph, *results):
    slots = [graph.slot(graph[x].shape, graph[x].dtype) for x in results]
    region = graph.region(list(zip(slots, results)))
    return ir.IRFunction(tuple(graph), region)


def kernels_of(function):
    verify(function)
    return format_kernels(fuse_all(function)[1][0]).splitlines()


def test_equal_values_are_stored_once_and_views_compose():
    graph = ir.Graph()
    x = graph.slot((2, 3), F)
    assert graph.map("exp", F, x) == graph.map("exp", F, x)
    assert graph.transpose(graph.transpose(x, (1, 0)), (1, 0)) == x


def test_a_map_is_computed_before_it_is_broadcast():
    graph = ir.Graph()
    result = graph.map("exp", F, graph.broadcast(graph.slot((3,), F), (4, 3)))
    assert "%3: f64[1, 3] = exp(%2)" in format_function(function_of(graph, result))


def test_a_reduction_takes_in_what_comes_before_and_after_it():
    graph = ir.Graph()
    a, b = graph.slot((4, 3), F), graph.slot((4, 3), F)
    result = graph.map("tanh", F, graph.reduce("add", graph.map("multiply", F, a, b), [1]))
    assert kernels_of(function_of(graph, result)) == [
        "kernel 0: for i0 in 4, i1 in 1: add over i2 in 3",
        "    r2 = multiply(%0[i0, i2], %1[i0, i2])",
        "  r3 = total(r2)",
        "  r4 = tanh(r3)",
        "  %5[i0, 0] = r4",
    ]


def test_a_value_that_two_kernels_read_is_computed_once():
    graph = ir.Graph()
    grown = graph.map("exp", F, graph.slot((4, 3), F))
    sums = graph.reduce("add", grown, [0]), graph.reduce("add", grown, [1])
    assert sum("exp(" in line for line in kernels_of(function_of(graph, *sums))) == 1


@pytest.mark.parametrize(("axes", "kernels"), [((0, 1), 1), ((1, 0), 2)])
def test_an_update_is_in_place_only_if_it_overwrites_nothing_still_to_be_read(axes, kernels):
    graph = ir.Graph()
    w = graph.slot((3, 3), F)
    region = graph.region([(w, graph.map("add", F, w, graph.transpose(w, axes)))])
    lines = kernels_of(ir.IRFunction(tuple(graph), region))
    assert sum(line.startswith("kernel") for line in lines) == kernels


def test_layout_leaves_given_arrays_in_c_order_and_reuses_dead_memory():
    graph = ir.Graph()
    x = given = graph.slot((64, 64), F)
    for _ in range(6):
        x = graph.map("add", F, x, graph.reduce("add", x, [0]))
    slots, (kernels,) = fuse_all(function_of(graph, x)._replace(external=(given,)))
    choose_orders(kernels, Machine.with_features("x86-64", "+sse2"))
    arena = Arena()
    for buffer in slots.values():
        buffer.place = 0
    arena.place_temporaries(kernels)
    assert slots[given].order == (0, 1) and arena.size < 3 * 64 * 64 * 8


@pytest.mark.parametrize(
    "value",
    [
        ir.Value(ir.Reindex(((0, 1, 1),)), (3,), F, (0,)),
        ir.Value(ir.Reindex(((1, 1, 0),)), (3,), F, (0,)),
        ir.Value(ir.Map("exp"), (4,), F, (0,)),
        ir.Value(ir.Map("exp"), (3,), F, (1,)),
        ir.Value(ir.Reshape(), (2, 2), F, (0,)),
        ir.Value(ir.Reduce("add", (0,)), (), F, (0,)),
        ir.Value(ir.Gather(), (3,), F, (0, 0)),
        ir.Value(ir.Assemble(((((0, 1, 1),), False),)), (3,), F, (0,)),
        ir.Value(ir.Literal(bytes(4)), (), F),
    ],
)
def test_the_verifier_refuses_a_value_that_does_not_fit_its_inputs(value):
    with pytest.raises(InvalidIR, match="%1"):
        verify(ir.IRFunction((ir.Value(ir.Slot(0), (3,), F), value), ir.Region(())))


@pytest.mark.parametrize("results", [((0, 1),), ((1, 1),), ((0, 0), (0, 0))])
def test_the_verifier_refuses_a_result_that_does_not_fit_its_slot(results):
    graph = ir.Graph()
    graph.reduce("add", graph.slot((3,), F), [0])
    with pytest.raises(InvalidIR):
        verify(ir.IRFunction(tuple(graph), ir.Region(results)))


def test_show_prints_what_suits_its_arguments_and_calls_only_when_it_has_to(capsys):
    pytest.importorskip("llvmlite")
    f = mg.jit(lambda x, i: np.sort(np.concatenate([x[::-1], x[i]])))
    for length in (3, 5, 3):
        f.show(np.ones(length), np.array([0, 1]))
        text = capsys.readouterr().out
        assert f"%0[{length - 1}-1*i0]" in text
        assert all(word in text for word in ("gather(", "assemble(", "host_call(", "kernel 0"))
    assert f.cache_info() == (0, 2)


@pytest.mark.filterwarnings("ignore::minigrad.compiler.NotCompiledWarning")
def test_show_says_when_nothing_was_compiled():
    with pytest.raises(ValueError, match="runs uncompiled"):
        mg.jit(lambda x: x + np.random.default_rng().normal()).show(np.ones(2))


def recurrence(length=6):
    """Return a graph of y ← y tanh(x) for each x, and the last y."""
    graph = ir.Graph()
    first, xs = graph.slot((), F), graph.slot((length,), F)
    builder = LoopBuilder(graph, length, reverse=False)
    y = builder.carry(first)
    following = graph.map("multiply", F, y, graph.map("tanh", F, builder.row(xs)))
    return graph, builder.finish({y: following}, [following], [])[0][0]


def test_what_needs_no_carry_leaves_a_loop():
    assert kernels_of(function_of(*recurrence()))[:7] == [
        "kernel 0: for i0 in 6",
        "  r1 = tanh(%1[i0])",
        "  %6[i0] = r1",
        "kernel 1: once",
        "  %1[] = %0[]",
        "kernel 2: 6 passes:",
        "  kernel 0: once",
    ]


def test_the_verifier_refuses_a_loop_that_reads_past_its_rows():
    graph, last = recurrence()
    (x,) = graph[last].inputs
    graph[x] = graph[x]._replace(op=dataclasses.replace(graph[x].op, length=7))
    with pytest.raises(InvalidIR, match=f"%{x}"):
        verify(function_of(graph, last))
