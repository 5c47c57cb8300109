"""`vmap` repeats no random draw, and loops only where it cannot rule one out."""

import datetime
import functools
import pathlib
import warnings
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg

rng = np.random.default_rng(0)


class Noise:
    def __init__(self):
        self.value = rng.normal()


noise, by_key, ufunc = Noise(), {rng: 1}, np.frompyfunc(lambda _: rng.normal(), 1, 1)
weak = weakref.ref(maker := functools.partial(rng.normal))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + type(noise)().value,
        lambda x: x + mg.Linear(1, 1)(np.ones(1))[0],
        lambda x: x + np.random.PCG64().random_raw(),
        lambda x: x + [*by_key][0].normal(),
        lambda x: x + ufunc(0),
        lambda x: x + eval("rng.normal()"),
        lambda x: x + weak()(),
    ],
)
def test_each_example_gets_its_own_draw(f):
    assert len({x.item() for x in mg.vmap(f)(np.zeros(5))}) == 5


@dataclass
class Settings:
    scale: float
    other: object = None


@functools.singledispatch
def doubled(x):
    return 2 * x


@pytest.mark.parametrize(
    "other", [None, pathlib.Path("runs"), datetime.date(2020, 1, 1), doubled, "table"]
)
def test_a_setting_that_brings_nothing_in_does_not_make_it_loop(other):
    if other == "table":
        other = pytest.importorskip("pandas").DataFrame({"a": [1.0]})
    a, b, c = Settings(2, other), SimpleNamespace(input=2, other=other), {"k": 2, "other": other}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert mg.vmap(lambda x: x * a.scale * b.input * c["k"])(np.ones(200)).sum() == 1600


def test_a_date_that_is_asked_for_the_time_makes_it_loop():
    start = datetime.datetime(2020, 1, 1)
    with pytest.warns(UserWarning, match="now"):
        mg.vmap(lambda x: x + start.now().microsecond)(np.ones(200))


@pytest.mark.parametrize("draw", [lambda: rng.normal(), lambda: np.random.default_rng().normal()])
@pytest.mark.parametrize("shared", [0.0, mg.Tensor(0.0)])
def test_a_primitive_draws_for_each_example_even_from_shared_values(draw, shared):
    noisy = mg.primitive("noisy", lambda w: w + draw(), lambda g, out, w: g)
    assert len({x.item() for x in mg.vmap(lambda x: x + noisy(shared))(np.zeros(5))}) == 5


def test_a_pure_primitive_of_shared_values_is_called_once():
    calls = []
    double = mg.primitive("double", lambda w: calls.append(1) or 2 * w, lambda g, out, w: 2 * g)
    assert mg.vmap(lambda x: x + double(1.0))(np.zeros(5)).sum() == 10
    assert len(calls) == 1
