"""`fit`: its options, its data and its stopping rules."""

import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest

import minigrad as mg
from minigrad.train import optimizers

fit = partial(mg.fit, jit=False)
rng = np.random.default_rng(0)
X, T = rng.normal(size=(20, 2)), rng.uniform(size=(20, 3))
CLASSES = T.argmax(axis=1)
XOR = mg.datasets.xor()


def trained(X=X, T=T, output="linear", sizes=(2, 4, 3), dropout=0, **options):
    net = mg.MLP(sizes, output=output, dropout=dropout, seed=0)
    history = fit(net, X, T, **{"epochs": 3, "seed": 0} | options)
    return np.concatenate([p.data for p in net.parameters()], axis=None), history


def test_the_defaults_solve_xor_from_49_of_50_seeds():
    nets = [mg.MLP([2, 4, 1], seed=seed) for seed in range(50)]
    for net in nets:
        mg.fit(net, *XOR)
    assert sum((net.classify(XOR[0]) == XOR[1]).all() for net in nets) >= 49


@pytest.mark.parametrize("stretch, shift", [(1, 0), (1000, 1e5), (1e-3, 0)])
def test_the_defaults_fit_a_sine_in_any_units(stretch, shift):
    x, net = np.linspace(-np.pi, np.pi, 100), mg.MLP([1, 16, 1], seed=0)
    x, t = x * stretch + shift, np.sin(x) * stretch + shift
    assert mg.fit(net, x, t, seed=0).stopped.startswith("converged")
    assert np.sqrt(mg.mse(net.predict(x), t)) < 0.02 * stretch


@pytest.mark.parametrize("output", ["softmax", "linear"])
def test_the_defaults_reach_97_percent_on_raw_digits(output):
    images, digits = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    held = np.arange(len(digits)) % 4 == 0
    net = mg.MLP([64, 64, 10], output=output, seed=0)
    mg.fit(net, images[~held], digits[~held], seed=0)
    assert (net.classify(images[held]) == digits[held]).mean() >= 0.97


def test_weights_that_were_set_or_trained_are_the_starting_point_at_any_scale():
    net = mg.MLP.from_weights([[[2.0]]], [[100.0]])
    assert fit(net, [500, 600], [1100, 1300], epochs=1).loss == [0]


@pytest.mark.parametrize(
    "loss, output, target",
    [(name, "linear", T) for name in ("sse", "mse", "mae", "huber", "binary_cross_entropy")]
    + [("cross_entropy", "softmax", CLASSES), ("binary_cross_entropy", "sigmoid", T)],
)
def test_fit_takes_the_steps_of_a_loop_written_by_hand(loss, output, target):
    net, function, total = mg.MLP([2, 4, 3], output=output, seed=0), getattr(mg, loss), 0
    optimizer = mg.SGD(net.parameters(), 0.05, momentum=0.5)
    for rows in (slice(0, 8), slice(8, 16), slice(16, 20)):
        optimizer.zero_grad()
        value = function(net(X[rows]), target[rows])
        value.backward()
        optimizer.step()
        total += value.item() * (1 if loss == "sse" else len(X[rows]))
    options = {"optimizer": "sgd", "lr": 0.05, "momentum": 0.5, "batch_size": 8, "shuffle": False}
    for given in (loss.upper(), lambda z, t: function(z, t)):
        weights, history = trained(X, target, output, loss=given, epochs=1, **options)
        np.testing.assert_allclose(
            weights, np.concatenate([p.data for p in net.parameters()], None)
        )
        assert history.loss == pytest.approx([total / 20])


@pytest.mark.parametrize("loss", ["sse", "mse", lambda z, t: ((z - t) ** 4).mean()])
def test_a_sample_weight_counts_as_that_many_copies(loss):
    counts, options = np.arange(20) % 3, {"optimizer": "sgd", "lr": 0.01, "batch_size": None}
    weighted = trained(sample_weight=counts, loss=loss, **options)
    repeated = trained(X.repeat(counts, 0), T.repeat(counts, 0), loss=loss, **options)
    np.testing.assert_allclose(weighted[0], repeated[0])
    np.testing.assert_allclose(weighted[1].loss, repeated[1].loss)


def test_data_as_users_hold_it_gives_the_same_weights():
    pd = pytest.importorskip("pandas")
    bits, odd = XOR
    expected = trained(bits, odd[:, None] * 1.0, sizes=[2, 3, 1])[0]
    for x, t in [
        (bits.tolist(), odd.tolist()),
        (bits.astype(bool), odd.astype(bool)),
        (np.asfortranarray(bits, np.uint8), odd),
        (pd.DataFrame(bits).astype({0: "Int64", 1: bool}), pd.Series(odd, index=[3, 1, 2, 0])),
        (mg.Tensor(bits), mg.Tensor(odd)),
    ]:
        assert (trained(x, t, sizes=[2, 3, 1])[0] == expected).all()
    assert (trained(X[:, 0], sizes=[1, 3])[0] == trained(X[:, :1], sizes=[1, 3])[0]).all()


@pytest.mark.parametrize("output, low", [("sigmoid", 0), ("tanh", -1), ("softmax", 0)])
def test_a_class_number_stands_for_a_row_of_the_outputs_extremes(output, low):
    rows = np.where(np.eye(3)[CLASSES], 1, low)
    np.testing.assert_allclose(trained(X, CLASSES, output)[0], trained(X, rows, output)[0])


def test_the_result_does_not_depend_on_how_epochs_are_grouped():
    options = {"optimizer": "sgd", "batch_size": 5, "epochs": 400, "tol": 2e-3, "dropout": 0.01}
    options |= {"lr": lambda epoch: 0.05 / (1 + epoch), "T": X @ np.ones((2, 3))}
    (free, history), (watched, other) = trained(**options), trained(callback=id, **options)
    assert (free == watched).all() and history.loss == other.loss
    assert history.stopped.startswith("tol") and (np.abs(np.diff(history.loss[-4:])) < 2e-3).all()


def test_the_theta_rule_is_not_fooled_by_the_first_plateau():
    for seed in range(3):
        net = mg.MLP([2, 4, 1], "sigmoid", "sigmoid", seed=seed)
        history = mg.fit(net, *XOR, optimizer="sgd", lr=1, batch_size=1, tol=1e-4, seed=seed)
        assert history.stopped.startswith("tol") and (net.classify(XOR[0]) == XOR[1]).all()


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs", "lm"])
def test_validation_stops_early_and_keeps_the_best_weights(optimizer):
    net, held = mg.MLP([2, 16, 3], seed=0), (X[12:], T[12:])
    history = fit(net, X[:12], T[:12], optimizer=optimizer, validation=held, test=held, patience=4)
    best = history.best_epoch
    assert best == np.argmin(history.validation_loss) == history.epochs - 5
    assert history.validation_loss[best] == pytest.approx(mg.sse(net.predict(X[12:]), T[12:]) / 8)
    assert history.test_loss == history.validation_loss
    assert vars(pickle.loads(pickle.dumps(history))) == vars(history)


def test_a_validation_fraction_is_kept_out_of_training():
    split = trained(validation=0.25, shuffle=False)[1]
    given = trained(X[:15], T[:15], validation=(X[15:], T[15:]), shuffle=False)[1]
    assert (split.loss, split.validation_loss) == (given.loss, given.validation_loss)


def test_a_callback_sees_each_epoch_and_can_stop_the_run(capsys):
    history = trained(epochs=50, callback=lambda history: history.epochs == 7, progress=True)[1]
    assert history.epochs == 7 and history.stopped.startswith("callback")
    assert "7/50" in capsys.readouterr().err


def test_two_runs_with_one_optimizer_object_equal_one_long_run():
    net = mg.MLP([2, 4, 3], seed=0)
    optimizer = mg.Adam(net.parameters(), lr=0.01)
    fit(net, X, T, optimizer=optimizer, epochs=2)
    assert fit(net, X, T, optimizer=optimizer, epochs=1).loss == trained(lr=0.01)[1].loss[2:]


def spoiled(array, value):
    array = array.copy()
    array[7, 1] = value
    return array


@pytest.mark.parametrize(
    "build, x, t, options, message",
    [
        ({}, spoiled(X, np.nan), T, {}, "X has NaN in row 7, column 1"),
        ({}, X, spoiled(T, -np.inf), {}, "T has infinity.* in row 7, column 1"),
        ({}, X, T, {"test": (spoiled(X, np.nan), T)}, "test data: X has NaN in row 7"),
        ({}, X.T, T.T, {}, r"patterns are rows.*X\.T"),
        ({}, X, T.T, {}, r"T\.T"),
        ({}, X, T[:, :2], {}, "a target for each output"),
        ({}, X, CLASSES + 1, {}, "is 3, but class numbers"),
        ({}, X, ["a"] * 20, {}, "real numbers"),
        ({}, X[:0], T[:0], {}, "nothing to learn"),
        ({"output": "sigmoid"}, X, np.sign(T - 0.5), {}, "from -1 to 1.*sigmoid"),
        ({"output": "tanh"}, X, CLASSES, {"loss": "cross_entropy"}, "squashed twice"),
        ({"activation": "signum"}, X, T, {}, "derivative of signum is zero"),
        ({"output": "heaviside"}, X, T, {}, "derivative of heaviside is zero"),
        ({}, X, T, {"sample_weight": -np.ones(20)}, "negative"),
        ({}, X, T, {"optimizer": "adamm"}, "no optimizer"),
        ({}, X, T, {"optimizer": mg.SGD(mg.Linear(1, 1), 1)}, "none of this model's"),
        ({}, X, T, {"momentum": 0.9}, "no momentum"),
        ({}, X, T, {"batch_size": 0}, "batch_size"),
        ({}, X, T, {"validation": 20}, "fraction"),
        ({}, X, T, {"loss": lambda z, t: z - t}, "one number"),
    ],
)
def test_bad_input_is_named_before_any_weight_changes(build, x, t, options, message):
    net = mg.MLP([2, 4, 3], **build)
    before = net.state_dict()
    with pytest.raises(ValueError, match=message):
        fit(net, x, t, **options)
    np.testing.assert_equal(net.state_dict(), before)


def test_a_frozen_signum_layer_is_no_obstacle():
    net = mg.MLP.from_weights([np.ones((2, 2)), [[0, 0]]], [[-0.5, -1.5], [0]], "signum")
    net.layers[0].freeze()
    assert fit(net, *XOR).loss[-1] < 1e-5 and net.layers[0].weight.grad is None


def test_divergence_names_the_epoch_and_keeps_the_weights_before_it():
    net, options = mg.MLP([2, 4, 3], seed=0), {"optimizer": "sgd", "batch_size": 5, "seed": 0}
    with pytest.raises(FloatingPointError, match="epoch 41.*learning rate"):
        fit(net, X, T, lr=lambda epoch: 0.01 if epoch < 40 else 1e30, epochs=100, **options)
    weights = np.concatenate([p.data for p in net.parameters()], axis=None)
    assert (weights == trained(lr=0.01, epochs=40, **options)[0]).all()


def test_slow_divergence_is_not_called_convergence():
    with pytest.raises(FloatingPointError, match="diverged"):
        fit(mg.MLP.from_weights([[[0.0]]]), [1], [1], optimizer="sgd", lr=2.002)


def test_divergence_that_is_cut_short_by_the_epochs_warns():
    with pytest.warns(UserWarning, match="diverging.*epoch 8"):
        fit(mg.MLP.from_weights([[[0.0]]]), [1], [1], optimizer="sgd", lr=3, epochs=8)


def test_equal_weights_stay_equal_and_the_user_is_told_why():
    net = mg.MLP.from_weights([np.zeros((2, 2)), np.zeros((1, 2))])
    with pytest.warns(UserWarning, match="stay identical.*never move"):
        fit(net, *XOR, optimizer="sgd", epochs=5)
    assert not net.layers[0].weight.data.any()


def test_fit_uses_dropout_and_restores_the_mode():
    net = mg.MLP([2, 9, 3], dropout=0.5, seed=0).eval()
    with mg.no_grad():
        history = fit(net, X, T, lr=0, epochs=2, test=(X, T))
    assert history.loss[0] != history.loss[1] and not net.dropout.training
    assert history.test_loss[0] == history.test_loss[1]


def test_fit_does_not_copy_clean_data():
    big = rng.normal(size=(40_000, 50))
    tracemalloc.start()
    fit(mg.MLP([50, 4, 1]), big, big[:, 0], epochs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < big.nbytes / 4


@pytest.mark.parametrize("feature", [lambda x: x, lambda x: x[:, 0]])
def test_a_formula_gets_one_feature_in_the_shape_it_needs_and_converges_fully(feature):
    class Line(mg.Module):
        def __init__(self):
            self.p = mg.Tensor([0, 0], requires_grad=True)

        def forward(self, x):
            return self.p[0] * feature(x) + self.p[1]

    mg.fit(line := Line(), X[:, 0], 5 * X[:, 0] - 1)
    np.testing.assert_allclose(line.p.data, [5, -1], atol=1e-4)


def test_a_loss_that_indexes_by_class_gets_class_numbers():
    def loss(z, t):
        return -mg.log_softmax(z)[np.arange(len(t)), t].mean()

    expected = trained(X, CLASSES, loss="cross_entropy", test=(X, CLASSES))[1].test_loss
    assert trained(X, CLASSES, loss=loss, test=(X, CLASSES))[1].test_loss == pytest.approx(expected)


def test_a_run_that_ends_far_from_any_fit_warns():
    with pytest.warns(UserWarning, match="stalled"):
        mg.fit(mg.MLP([2, 4, 3], seed=0), X, T, lr=1e4, seed=0)


def test_an_interruption_in_the_middle_of_an_update_finishes_that_step(monkeypatch):
    assign, calls = optimizers.assign, iter(range(10**6))

    def interrupted(tensor, value):
        if next(calls) == 9:  # The second of four parameters, in the third step.
            raise KeyboardInterrupt
        assign(tensor, value)

    expected = trained(optimizer="sgd", lr=0.01)[0]
    monkeypatch.setattr(optimizers, "assign", interrupted)
    net = mg.MLP([2, 4, 3], seed=0)
    with pytest.raises(KeyboardInterrupt):
        fit(net, X, T, optimizer="sgd", lr=0.01)
    assert (np.concatenate([p.data for p in net.parameters()], axis=None) == expected).all()


@pytest.mark.parametrize(
    "errors", [lambda z, t: z - t, lambda z, t: z[:, 0] - t, lambda z, t: z.ravel() - t]
)
def test_a_users_loss_gets_targets_in_the_shape_that_it_was_written_for(errors):
    options = {"T": T[:, 0], "sizes": [2, 4, 1], "test": (X, T[:, 1])}
    own = trained(loss=lambda z, t: (errors(z, t) ** 2).mean(), **options)[1]
    assert own.test_loss == pytest.approx(trained(loss="mse", **options)[1].test_loss)


@pytest.mark.parametrize(
    "loss", [lambda z, t: np.sqrt(mg.mse(z, t)), lambda z, t: mg.sse(z, t) + 1]
)
def test_sample_weights_are_refused_for_a_loss_that_has_no_term_per_pattern(loss):
    with pytest.raises(ValueError, match="one term for each pattern"):
        trained(loss=loss, sample_weight=np.ones(20))


def test_held_out_columns_in_another_order_are_refused():
    table = pytest.importorskip("pandas").DataFrame(X, columns=["a", "b"])
    with pytest.raises(ValueError, match="same order"):
        trained(table, validation=(table[["b", "a"]], T))


def test_a_layer_that_a_callback_thaws_starts_to_learn():
    net, seen = mg.MLP([2, 4, 3], seed=0), []
    layer = net.layers[0].freeze()

    def thaw(history):
        seen.append(layer.freeze(weight=history.epochs < 2).weight.data.copy())

    mg.fit(net, X, T, epochs=100, batch_size=1, callback=thaw)
    assert (seen[0] == seen[1]).all() and (seen[1] != seen[2]).all()


def test_lbfgs_counts_a_penalty_in_a_users_loss_once_however_many_patterns():
    net, ones = mg.MLP.from_weights([[[0.0]]]), np.ones(5000)

    def loss(z, t):
        return mg.sse(z, t) + 2500 * (net.layers[0].weight ** 2).sum()

    fit(net, ones, ones, loss=loss, optimizer="lbfgs")
    assert net.layers[0].weight.item() == pytest.approx(0.5)


def test_a_history_prints_as_a_summary():
    history = mg.fit(mg.MLP([2, 1], seed=0), *mg.datasets.xor(), epochs=300, jit=False)
    assert repr(history).startswith("History(epochs=300, loss=") and len(repr(history)) < 120
