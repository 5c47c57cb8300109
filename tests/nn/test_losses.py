"""The losses: their values, and the targets that they take."""

import numpy as np
import pytest

import minigrad as mg

rng = np.random.default_rng(0)
Z, CLASSES = rng.normal(size=(5, 3)) * 2, np.array([0, 2, 1, 1, 0])
P = np.exp(Z) / np.exp(Z).sum(axis=1, keepdims=True)
ENTROPY = -np.log(P[range(5), CLASSES]).mean()


def test_the_error_losses_follow_their_formulas():
    T, size = np.zeros_like(Z), np.abs(Z)
    assert mg.sse(Z, T) == pytest.approx((Z**2).sum() / 2)
    assert mg.mse(Z, T) == pytest.approx((Z**2).mean())
    assert mg.mae(Z, T) == pytest.approx(size.mean())
    assert mg.huber(Z, T, 2) == pytest.approx(np.where(size < 2, Z**2 / 2, 2 * size - 2).mean())


@pytest.mark.parametrize("target", [CLASSES, CLASSES * 1.0, CLASSES[:, None], np.eye(3)[CLASSES]])
def test_cross_entropy_takes_classes_or_rows(target):
    assert mg.cross_entropy(Z, target) == pytest.approx(ENTROPY)
    assert mg.cross_entropy(P, target, logits=False) == pytest.approx(ENTROPY)


def test_cross_entropy_is_exact_for_extreme_logits():
    value, slope = mg.value_and_grad(mg.cross_entropy)(np.array([[1000.0, 0.0]]), [1])
    assert value == 1000 and slope.tolist() == [[1, -1]]
    assert mg.cross_entropy([[-np.inf, 0.0]], [1]) == 0
    assert mg.binary_cross_entropy([1000.0, -1000.0], [0, 0]) == 500


@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_output_is_never_squashed_twice(requires_grad):
    z, bits = mg.Tensor(Z, requires_grad), Z > 1
    p = 1 / (1 + np.exp(-2 * Z))
    expected = -np.log(np.where(bits, p, 1 - p)).mean()
    assert mg.cross_entropy(mg.softmax(z), CLASSES).item() == pytest.approx(ENTROPY)
    assert mg.binary_cross_entropy(mg.sigmoid(z, 2), bits).item() == pytest.approx(expected)
    assert mg.binary_cross_entropy(p, bits, logits=False) == pytest.approx(expected)


def test_remembered_logits_keep_the_grad_mode_and_value_of_their_time():
    z = mg.Tensor(Z, requires_grad=True)
    with mg.no_grad():
        probabilities = mg.softmax(z)
    z.data = Z * 0
    loss = mg.cross_entropy(probabilities, CLASSES)
    assert loss.item() == pytest.approx(ENTROPY) and not loss.requires_grad


def test_a_column_and_a_flat_array_are_matched_up():
    assert mg.sse(Z[:, :1], Z[:, 0]) == 0 == mg.mse(Z[:, 0], Z[:, :1])


def test_float32_stays_float32_beside_float64_targets():
    z = mg.Tensor(Z, True, dtype=np.float32)
    for loss in (mg.sse, mg.mse, mg.mae, mg.huber, mg.cross_entropy, mg.binary_cross_entropy):
        assert loss(z, P).dtype == np.float32
    assert mg.cross_entropy(z, CLASSES).dtype == np.float32


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mg.sse(Z, Z.T), "target.T"),
        (lambda: mg.mse(Z, Z[0]), "one target for each output"),
        (lambda: mg.cross_entropy(Z, CLASSES + 1), "row 1 is 3"),
        (lambda: mg.cross_entropy(Z, CLASSES - 1), "row 0 is -1"),
        (lambda: mg.cross_entropy(Z[:, :1], CLASSES * 0), "binary_cross_entropy"),
        (lambda: mg.binary_cross_entropy(Z, np.sign(Z)), "from -1 to 1"),
        (lambda: mg.cross_entropy(Z, CLASSES, logits=False), "probabilities"),
    ],
)
def test_targets_that_do_not_fit_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_class_out_of_range_is_refused_under_vmap_too():
    with pytest.raises(IndexError):
        mg.vmap(mg.cross_entropy)(Z, np.array([0, 1, -1, 0, 0]))
