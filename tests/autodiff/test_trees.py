"""Dataclasses are containers in every transform, and strings and `None` pass through."""

import math
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.autodiff.trees import flatten

W = np.array([1.0, 2.0])


@dataclass
class Plain:
    w: object
    name: str = "plain"
    nothing: object = None

    def norm(self):
        return (self.w**2).sum()


@dataclass(frozen=True, slots=True)
class Frozen:
    w: object
    name: str = "frozen"

    def norm(self):
        return (self.w**2).sum()


@dataclass(frozen=True)
class Checked:
    w: object
    name: str = field(init=False, default="checked")
    unset: object = field(init=False)

    def __post_init__(self):
        assert self.w.ndim == 1

    def norm(self):
        return (self.w**2).sum()


@dataclass
class Outer:
    inner: Frozen
    rest: dict


kinds = pytest.mark.parametrize("kind", [Plain, Frozen, Checked])


@pytest.fixture
def compiles():
    pytest.importorskip("llvmlite")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@kinds
def test_derivatives_come_in_the_same_class(kind):
    p = kind(W)
    gradient = mg.grad(kind.norm)(p)
    assert type(gradient) is kind and gradient.name == p.name
    assert_array_equal(gradient.w, 2 * W)
    assert_array_equal(mg.hessian(kind.norm)(p).w.w, 2 * np.eye(2))
    assert mg.jvp(kind.norm, (p,), (p,))[1] == 10
    assert_array_equal(mg.vjp(lambda w: kind(w * w), W)[1](p)[0], 2 * W * W)
    assert mg.gradcheck(kind.norm, p)


@kinds
def test_vmap_and_scan_take_and_give_them(kind):
    batch = mg.vmap(lambda w: kind(2 * w))(np.eye(2))
    assert_array_equal(mg.vmap(kind.norm)(batch), [4, 4])
    last, ys = mg.scan(lambda p, x: (kind(p.w + x.w), p), kind(W), batch)
    assert_array_equal(last.w, W + 2)
    assert_array_equal(ys.w, [W, W + [2, 0]])


def test_nested_strings_and_none_pass_through():
    p = Outer(Frozen(W), {"a": 3.0, "act": "tanh", "b": None})
    gradient = mg.grad(lambda p: p.inner.norm() * p.rest["a"] * len(p.rest["act"]))(p)
    assert gradient.rest == {"a": 20, "act": "tanh", "b": None}
    assert mg.grad(lambda x: (x, "note"), has_aux=True)(1.0) == (1, "note")
    assert mg.vmap(lambda x, s: (x, s))(W, "s")[1] == "s"
    assert mg.gradcheck(lambda s, p: p["w"].sum(), "s", {"s": "s", "w": W})


def test_in_axes_may_be_a_dataclass():
    axes = Outer(None, {"a": 0})
    found = mg.vmap(lambda p: p.inner.norm() * p.rest["a"], (axes,))(Outer(Frozen(W), {"a": W}))
    assert_array_equal(found, 5 * W)


def test_a_carry_cannot_change_its_string_or_its_class():
    with pytest.raises(ValueError, match="must keep the string 'plain'"):
        mg.scan(lambda p, _: (replace(p, name="other"), None), Plain(W), length=2)
    with pytest.raises(ValueError, match="a Plain with the fields"):
        mg.scan(lambda p, _: (Frozen(p.w), None), Plain(W), length=2)


def test_a_cached_property_is_computed_again():
    @dataclass
    class Cached(Plain):
        total = cached_property(Plain.norm)

    p = Cached(W)
    assert p.total == 5
    assert_array_equal(mg.grad(lambda p: p.total)(p).w, 2 * W)


def test_a_module_and_a_cycle_are_leaves():
    @dataclass(eq=False)
    class Model(mg.Module):
        w: object

    loop = Plain(W)
    loop.nothing = loop
    for x in (Model(W), loop, Plain):
        assert flatten([x])[0][0] is x


def test_vmap_notices_a_draw_in_a_method():
    @dataclass
    class Noisy:
        w: object

        def noisy(self):
            return self.w + np.random.rand()

    assert len(set(mg.vmap(lambda p: p.noisy())(Noisy(np.zeros(3))))) == 3


@kinds
@pytest.mark.parametrize("make", [lambda p, w: type(p)(w), lambda p, w: replace(p, w=w)])
def test_jit_hits_its_cache_with_a_fresh_instance(compiles, kind, make):
    step = mg.jit(lambda p: make(p, p.w - 0.25 * mg.grad(lambda p: p.norm())(p).w))
    for w in (W, W + 1, W + 2):
        found = step(kind(w))
        assert type(found) is kind and found.name == kind(w).name
        assert_allclose(found.w, w / 2, strict=True)
    assert step.cache_info() == (2, 1)


def test_jit_tells_strings_apart(compiles):
    f = mg.jit(lambda p: (p.w * len(p.name), p.name))
    for name in ("a", "bb", "a", "bb"):
        w, same = f(Plain(W, name))
        assert same == name and w[0] == len(name)
    assert f.cache_info() == (2, 2)


@pytest.mark.parametrize("passes", [0, 1000])
def test_jit_watches_what_a_method_reads(compiles, passes):
    scale = [1.0]

    @dataclass
    class Scaled:
        w: object

        def __call__(self):
            return self.w * scale[0]

    @mg.jit
    def f(p):
        for _ in range(passes):
            pass
        return p()

    for scale[0] in (1.0, 1.0, 2.0):
        assert_array_equal(f(Scaled(W)), W * scale[0])
    assert f.cache_info().hits == 1


def test_jit_keeps_a_change_of_a_field():
    def count(p):
        p.w = p.w + 1

    p, fast = Plain(W), mg.jit(count)
    with pytest.warns(UserWarning, match="uncompiled"):
        for _ in range(4):
            fast(p)
    assert_array_equal(p.w, W + 4)


@dataclass
class Spring:
    length: float
    inverse: float = field(init=False)

    def __post_init__(self):
        self.inverse, self.more = 1 / self.length, {"double": [2 * self.length]}


@pytest.mark.parametrize("transform", [mg.grad, mg.jacobian, lambda f: lambda x: mg.vjp(f, x)])
@pytest.mark.parametrize(
    ("use", "name"), [(lambda s: s.inverse, "inverse"), (lambda s: s.more["double"][0], "more")]
)
def test_what_a_dataclass_derives_is_refused_by_name_if_the_result_depends_on_it(
    transform, use, name
):
    with pytest.raises(TypeError, match=f"Spring.{name} is set when"):
        transform(lambda tree: tree[0] * use(tree[1]["s"]))((1.0, {"s": Spring(2.0)}))
    assert mg.grad(lambda s: s.length**2)(Spring(2.0)).length == 4
    assert mg.grad(lambda length: use(Spring(length)))(1.0) in (-1, 2)


@dataclass
class Filled:
    length: float
    weights: np.ndarray
    double: float = 0.0
    root: float | None = None
    start: np.ndarray | None = None

    def __post_init__(self):
        self.weights, self.double = np.array(self.weights, float), 2 * self.length
        self.root = math.sqrt(self.length) if self.root is None else self.root
        self.start = np.ones(2) if self.start is None else self.start
        self.count, self.grid = len(self.weights), np.linspace(0, 1, len(self.weights))


@pytest.mark.parametrize("transform", [mg.grad, lambda f: mg.jit(mg.grad(f))])
def test_a_field_that_post_init_computes_is_refused_too(transform):
    for name in ("double", "root"):
        with pytest.raises(TypeError, match=f"Filled.{name} is set when"):
            transform(lambda s, name=name: 1.0 * getattr(s, name))(Filled(4.0, [1, 2]))
    assert transform(lambda s: 3 * s.root)(Filled(4.0, [1, 2], root=7.0)).root == 3


def test_what_post_init_sets_from_no_other_number_may_be_used():
    slope = mg.jit(mg.grad(lambda s: s.weights @ (s.grid + s.start) / s.count))
    for _ in range(3):
        assert_array_equal(slope(Filled(4.0, [1, 2])).weights, [0.5, 1])
    assert slope.cache_info().hits


def test_a_field_that_a_talkative_post_init_fills_in_is_refused():
    @dataclass
    class Talkative:
        w: object
        double: object = None

        def __post_init__(self):
            print("made")
            self.double = 2 * self.w

    with pytest.raises(TypeError, match="double"):
        mg.grad(lambda p: p.double.sum())(Talkative(W))
    assert_array_equal(mg.grad(lambda p: p.w.sum())(Talkative(W)).w, [1, 1])


TRANSFORMS = [mg.grad, mg.jit, mg.vmap, lambda f: lambda p: mg.scan(lambda p, _: (p, f(p)), p, W)]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("items", [{0: W}, [W], (W,)])
def test_an_attribute_that_a_container_would_lose_is_refused(transform, items):
    class Scaled(type(items)):
        scale = 1.0

    given, f = Scaled(items), transform(lambda p: np.sum(p[0] * p.scale))
    f(given), f(given)
    given.scale = 3.0
    with pytest.raises(TypeError, match="new Scaled from the items"):
        f(given)


def test_a_container_that_changes_its_items_is_refused():
    class Halved(list):
        def __init__(self, items):
            super().__init__(x / 2 for x in items)

    with pytest.raises(TypeError, match="new Halved from the items"):
        mg.grad(lambda p: np.sum(p[0] ** 2))(Halved([W]))


class Attributes(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


class Tripled(dict):
    def __init__(self, items):
        super().__init__(items)
        self.w = 3 * self["w"]


@pytest.mark.parametrize(
    ("kind", "read", "slope"),
    [(Attributes, lambda p: p.w, 1), (Tripled, lambda p: p.w, 3), (Counter, lambda p: p["w"], 1)],
)
def test_a_container_that_its_items_determine_is_made_anew(kind, read, slope):
    given = kind({"w": W})
    assert_array_equal(mg.grad(lambda p: read(p).sum())(given)["w"], [slope, slope])
    assert_array_equal(mg.vmap(read)(given), slope * W)


def test_compiled_code_follows_the_class_of_a_container():
    class Scaled(dict):
        scale = 1.0

    fast = mg.jit(lambda p: p["w"] * p.scale)
    fast(Scaled(w=W)), fast(Scaled(w=W))
    Scaled.scale = 3.0
    assert_array_equal(fast(Scaled(w=W)), 3 * W)


def test_each_of_nested_containers_is_tried_once():
    made = []

    class Counted(dict):
        def __init__(self, items):
            super().__init__(items)
            made.append(self)

    tree = W
    for _ in range(6):
        tree = Counted({"inner": tree})
    made.clear()
    assert flatten(tree)[0][0] is W
    assert len(made) == 6
