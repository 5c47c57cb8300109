"""Random programs with views, writes and outside state mean the same however they are run."""

import os
import random
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.compiler import NotCompiledWarning

SEEDS = range(3000) if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else [*range(120), 978]
# a, b and c are arrays of shape (3, 3), and u and v of shape (3,). Any may be a view of another.
# n is an integer among the arguments, and so is traced.
# NumPy itself can go wrong where a row is set to a column that crosses it, hence the + 0.
STATEMENTS = """
{a} = {b}.T
{a} = {b}[::-1]
{a} = {b}.copy()
{a} = np.zeros_like({b})
{a} = np.tanh({b}) * {k} + {u}
{a} = {b}.copy().reshape(-1)[::-1].reshape(3, 3)
{a} = np.where({b} > 0, {c}, {k})
{a} = {b} @ {c} / 3
{u} = {a}[{i}]
{u} = {a}[:, {i}]
{u} = np.einsum("ii->i", {a})
{u} = {a}[[2, 0, 0], {i}]
{u} = {v}[::-1]
{u} = {a}.mean(0) * {k}
{a} += {b}
{a} *= {k}
{u} -= {v} * {k}
{u}[{i}] = {k}
{u}[1:] = {v}[:2]
{a}[{i}] = {u} + 0
{a}[{i}][1:] += {k}
{a}[0], {a}[{i}] = {a}[{i}], {a}[0]
{a}[{b} > 0.5] = {k}
np.multiply({b}, {k}, out={a})
np.add.at({u}, [0, 0], {k})
{a} = {b} * TABLE
{u} = {v} + TABLE[{i}]
{u} = {a}[n]
{u} = {a}[:, n]
{a}[n] = {u} + 0
{a}[n, 1:] *= {k}
{u}[n] += {k}
{u} = {a}[:, {i}].ravel()
{u} = {a}.ravel()[::4]
{u} = {a}.reshape(-1)[1:4]
operator.setitem({a}, {i}, {a}[0])
held = {{"rows": [{a}, None], "pair": Pair({u}, {k})}}; {b}, {v} = held["rows"][0], held["pair"].u
{u} = mg.scan(lambda p, row: (Pair(p.u * p.k + row, p.k), None), Pair({v}, 0.5), {a})[0].u
{a} = mg.scan(lambda s, row: ({{"u": s["u"] + row}}, [s["u"] * {k}]), {{"u": {u}}}, {b})[1][0]
""".strip().splitlines()
RARE = """
{a} = {b} if {u}.sum() > 0 else {c} * 2
{a} = {b} * {{0: 2.0, 1: 3.0}}.get({u}.argmax(), 0.5)
{a} = {b} + rng.integers(2)
{a} = {b} + next(stream)
{a} = {b} * float(path.read_text())
{a} = {b} * root({c})
""".strip().splitlines()
NUMBERS = [
    "0.5",
    "K",
    "box.k",
    "book['k']",
    "sum(book.values())",
    "helper()",
    "TABLE[1, 1]",
    "u[0]",
]
SET_UP = """
import dataclasses, operator, minigrad as mg
Pair = dataclasses.make_dataclass("Pair", ["u", "k"])
def helper(): return K * box.k
def root(c):
    try: return np.linalg.cholesky(c + 1.5 * np.eye(3))[0, 0]
    except np.linalg.LinAlgError: return -1.0
"""
CHANGES = ["K += 1", "box.k -= 1", "book['k'] *= 2", "book['j'] = 1", "TABLE[1] += 1", "pass"]
LAYOUTS = [np.asarray, lambda xs: xs.mT, lambda xs: xs.repeat(2, -1)[:, ::-1, ::2]]


def write_program(seed):
    choose = random.Random(seed)
    lines = [
        "x, n = given['x'], given['n']",
        "a, b, c, u, v = x + 0, x * x, np.sin(x), x.sum(0), x.sum(1)",
    ]
    for _ in range(choose.randint(3, 10)):
        names = {name: choose.choice("abc") for name in "abc"}
        names |= {name: choose.choice("uv") for name in "uv"}
        statement = choose.choice(RARE if choose.random() < 0.06 else STATEMENTS)
        lines.append(statement.format(**names, i=choose.randrange(3), k=choose.choice(NUMBERS)))
    body = "\n    ".join(["def f(given):", *lines, "return a, b, c, u, v"])
    return SET_UP + body, [choose.choice(CHANGES) for _ in range(3)]


def run(source, changes, on_batch, path):
    """Return the results for four batches, with the outside changing in between."""
    names = {"__name__": "program", "np": np, "path": path, "rng": np.random.default_rng(0)}
    names |= {"K": 0.7, "box": types.SimpleNamespace(k=1.2), "book": {"k": -0.4}}
    names |= {"TABLE": np.arange(9.0).reshape(3, 3) / 9, "stream": iter(range(1000))}
    exec(source, names)
    f, results = on_batch(names["f"]), []
    for n, change in enumerate(["pass", *changes]):
        exec(change, names)
        path.write_text(str(n + 1))
        xs = np.random.default_rng(n).normal(size=(3, 3, 3))
        parts = f({"x": LAYOUTS[len(source) % len(LAYOUTS)](xs), "n": np.roll([0, 2, -2], n)})
        results.append(np.concatenate([np.asarray(x).reshape(3, -1) for x in parts], 1))
    return results


def one_by_one(f, make=np.asarray):
    def on_batch(given):
        results = (f({"x": make(x), "n": n}) for x, n in zip(given["x"], given["n"]))
        rows = [[np.array(mg.Tensor(y).data) for y in result] for result in results]
        return list(map(np.stack, zip(*rows)))

    return on_batch


WAYS = {
    "tensors": lambda f: one_by_one(f, lambda x: mg.Tensor(x, requires_grad=True)),
    "jit": lambda f: one_by_one(mg.jit(f)),
    "vmap": mg.vmap,
    "jit of vmap": lambda f: mg.jit(mg.vmap(f)),
}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_gives_numpys_results_or_is_refused(seed, tmp_path):
    source, changes = write_program(seed)
    expected = run(source, changes, one_by_one, tmp_path / "k")
    for name, way in WAYS.items():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NotCompiledWarning)
                found = run(source, changes, way, tmp_path / "k")
        except TypeError as error:
            branches = "vmap" in name and (" if " in source or ".get(" in source)
            assert branches and "one for each example" in str(error), f"{name}: {error}\n{source}"
        else:
            assert_allclose(found, expected, 1e-9, 1e-9, err_msg=f"{name}\n{source}")


def test_most_of_those_programs_do_run_as_machine_code(tmp_path):
    compiled = []
    for seed in SEEDS[:20]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            way = lambda f: compiled.append(mg.jit(f)) or one_by_one(compiled[-1])  # noqa: E731
            run(*write_program(seed), way, tmp_path / "k")
    assert sum(f.cache_info().hits > 4 for f in compiled) >= 15
