"""Arrays that are shifted, padded or written in part give the same numbers piece by piece."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad.compiler.passes import pieces
from tests.compiler.compare import assert_compiles


def written(u, axis, n):
    v, inside = u.copy(), (slice(None),) * axis + (slice(n, None),)
    v[inside] += np.flip(u, axis)[inside] ** 2
    return v


MOVES = [
    lambda u, axis, n: np.roll(u, n, axis),
    lambda u, axis, n: np.diff(u, axis=axis, prepend=0.5),
    lambda u, axis, n: np.pad(u, 1)[(slice(n, None if n == 2 else n - 2),) * u.ndim],
    lambda u, axis, n: np.stack([np.sin(u), u], axis).take(n % 2, axis),
    lambda u, axis, n: u * u.sum(axis, keepdims=True) / 9,
    written,
]


@given(
    st.lists(st.integers(3, 9), min_size=1, max_size=3),
    st.lists(
        st.tuples(st.sampled_from(MOVES), st.integers(0, 2), st.integers(0, 2)),
        min_size=1,
        max_size=4,
    ),
)
def test_a_stencil_and_its_gradient_are_unchanged(shape, moves):
    def step(u, _):
        return np.tanh(sum(move(u, axis % u.ndim, n) for move, axis, n in moves) * 0.3), None

    def f(u):
        return np.max(step(u, None)[0]) + np.sum(mg.scan(step, u, length=3)[0] ** 2)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("_SMALLEST", "_SMALLEST_IN_A_LOOP"):
            patch.setattr(pieces, name, 1)
        assert_compiles(mg.value_and_grad(f), [np.random.default_rng(0).normal(size=shape)])


def test_a_shifted_array_is_not_built(capsys):
    mg.jit(lambda u: np.roll(u, 1) + u).show(np.ones(5000))
    kernels = [line for line in capsys.readouterr().out.splitlines() if line.startswith("kernel")]
    assert kernels == ["kernel 0: for i0 in 1", "kernel 1: for i0 in 4999"]
