"""The slips of normalization, convolution, embeddings and recurrence are named from the graph."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import minigrad as mg

normal = np.random.default_rng(0).normal
X, IMAGE, KERNEL = normal(size=(5, 4)), normal(size=(5, 5)), normal(size=(3, 3))
CORNERS = [(i, j) for i in range(3) for j in range(3)]


def diagnosis(f, *args, vjp):
    """Return what is said of a slip, having made sure that other numbers get no such name."""

    def spoiled(*args):
        return [g * np.linspace(1, 1.01, g.size).reshape(g.shape) for g in vjp(*args)]

    assert "For " not in mg.gradcheck(f, *args, vjp=spoiled, raises=False).message
    report = mg.gradcheck(f, *args, vjp=vjp, raises=False)
    assert report.verdict == "wrong"
    return report.message


def by_methods(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def by_sums(x, axis):
    centered = x - x.sum(axis, keepdims=True) / x.shape[axis]
    return centered * (np.mean(centered * centered, axis, keepdims=True) + 1e-5) ** -0.5


@pytest.mark.parametrize("normalize", [by_methods, by_sums])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kept", [(), ("mean",), ("variance",)])
def test_a_statistic_that_is_taken_for_a_constant_is_named(normalize, axis, kept):
    def backward(g, x, gamma):
        y, dy = normalize(x, axis), g * gamma
        dx = dy - ("mean" in kept) * dy.mean(axis, keepdims=True)
        dx -= ("variance" in kept) * y * (dy * y).mean(axis, keepdims=True)
        return dx / np.sqrt(x.var(axis, keepdims=True) + 1e-5), (g * y).sum(0)

    message = diagnosis(lambda x, gamma: gamma * normalize(x, axis), X, X[0], vjp=backward)
    assert "For x:" in message and "constant" in message
    assert all((name in message) != (name in kept) for name in ("mean", "variance"))


CONVOLUTIONS = {
    "windows": lambda x, k: np.einsum("ijab,ab->ij", sliding_window_view(x, (3, 3)), k),
    "loop": lambda x, k: np.stack([np.sum(x[i : i + 3, j : j + 3] * k) for i, j in CORNERS]),
    "shifts": lambda x, k: sum(k[i, j] * x[i : i + 3, j : j + 3] for i, j in CORNERS),
}


@pytest.mark.parametrize("style", CONVOLUTIONS)
@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ("=", "For x: a sum is missing"),
        ("flip", "For x: a kernel is flipped"),
        ("flipped dk", "For k: it is flipped"),
    ],
)
def test_a_slip_in_a_convolution_is_named(style, slip, words):
    def backward(g, x, k):
        dx, dk = np.zeros_like(x), np.zeros_like(k)
        for (i, j), each in zip(CORNERS, g.flat):
            window = dx[i : i + 3, j : j + 3]
            window[...] = window * (slip != "=") + each * (np.flip(k) if slip == "flip" else k)
            dk += each * x[i : i + 3, j : j + 3]
        return dx, np.flip(dk) if slip == "flipped dk" else dk

    assert words in diagnosis(CONVOLUTIONS[style], IMAGE, KERNEL, vjp=backward)


@pytest.mark.parametrize("whole_window", [True, False])
def test_overlapping_pooling_windows_that_overwrite_each_other_are_named(whole_window):
    def backward(g, x):
        dx = np.zeros_like(x)
        for i, j in CORNERS:
            window = np.s_[i : i + 3, j : j + 3]
            mask = x[window] == x[window].max()
            np.copyto(dx[window], mask * g[i, j], where=mask | whole_window)
        return [dx]

    message = diagnosis(lambda x: sliding_window_view(x, (3, 3)).max((2, 3)), IMAGE, vjp=backward)
    assert "= in place of +=" in message


@pytest.mark.parametrize("words", [[0, 2, 0, 1, 2], [[0, 1, 0], [3, 3, 4]]])
def test_a_repeated_index_that_overwrites_is_named(words):
    def backward(g, E, words):
        dE = np.zeros_like(E)
        dE[words] += g
        return [dE]

    message = diagnosis(lambda E, words: E[words], X, np.array(words), vjp=backward)
    assert "only the last use" in message and "+=" in message


def states(A, b, joined=False):
    hs = [np.zeros(3)]
    for x in X:
        net = np.hstack([hs[-1], x]) @ A if joined else hs[-1] @ A[:3] + x @ A[3:]
        hs.append(np.tanh(net + b))
    return hs


def through_time(g, A, b, reach=5, assign=False):
    hs, dA, db = states(A, b), np.zeros_like(A), np.zeros_like(b)
    for end, dh in enumerate(g):
        for t in range(end, max(end - reach, -1), -1):
            delta = dh * (1 - hs[t + 1] ** 2)
            db, dh = db + delta, A[:3] @ delta
            dA += np.outer(np.hstack([hs[t], X[t]]), delta) * (t == 4 or not assign)
    return dA, db


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize(
    ("slip", "words"),
    [
        ({"reach": 1}, "For A, b: the path back through time is left out"),
        ({"reach": 3}, "For A, b: the path back through time is truncated to 3 steps"),
        ({"assign": True}, "+="),
    ],
)
def test_a_slip_in_a_recurrent_network_is_named(joined, slip, words):
    assert words in diagnosis(
        lambda A, b: np.stack(states(A, b, joined)[1:]),
        np.vstack([KERNEL, IMAGE[:4, :3]]) / 2,
        X[0, :3],
        vjp=lambda *args: through_time(*args, **slip),
    )


def test_with_a_loss_at_the_last_step_only_two_slips_give_the_same_numbers():
    message = diagnosis(
        lambda A, b: states(A, b, joined=True)[-1],
        np.vstack([KERNEL, IMAGE[:4, :3]]) / 2,
        X[0, :3],
        vjp=lambda g, A, b: through_time([0 * g] * 4 + [g], A, b, reach=1),
    )
    assert "through time is left out; or else a sum is missing" in message


@pytest.mark.parametrize("cut", ["c", "h", "ch"])
def test_a_state_of_an_lstm_that_is_not_followed_back_is_named(cut):
    def lstm(W, b, cut=""):
        h, c, total = mg.Tensor(np.zeros(2)), mg.Tensor(np.zeros(2)), 0
        for x in X:
            h, c = (s.detach() if name in cut else s for name, s in zip("hc", (h, c)))
            i, f, o, new = np.split(np.concatenate([x, h]) @ W + b, 4)
            c = mg.sigmoid(f) * c + mg.sigmoid(i) * np.tanh(new)
            h = mg.sigmoid(o) * np.tanh(c)
            total = total + np.sum((h - x[:2]) ** 2)
        return total

    def backward(g, W, b):
        return mg.grad(lambda p: g * lstm(*p, cut))((W, b))

    rng = np.random.default_rng(1)
    message = diagnosis(lstm, rng.normal(size=(6, 8)), rng.normal(size=8), vjp=backward)
    assert "through time is left out" in message and ("a part" in message) == (len(cut) == 1)
