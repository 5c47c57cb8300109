"""`fit` on images, sequences and integers: compiled or not, and with running statistics."""

import copy

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.reach.draws import Reach
from minigrad.compiler.target.machine import available

pytestmark = pytest.mark.filterwarnings("ignore:After .* epochs")
needs_llvm = pytest.mark.skipif(not available(), reason="needs llvmlite")
each_way = pytest.mark.parametrize("jit", [False, pytest.param(True, marks=needs_llvm)])

rng = np.random.default_rng(0)
IMAGES, SEQUENCES = rng.normal(size=(12, 2, 4, 4)), rng.normal(size=(12, 5, 2))
WORDS, CLASSES = rng.integers(7, size=(12, 5)), np.arange(12) % 3
ROWS, VALUES = rng.normal(3, 2, (41, 2)), rng.normal(size=41)


def for_images(dtype=float):
    return mg.Sequential(
        mg.Conv2d(2, 3, 3, padding=1, bias=False, seed=0, dtype=dtype),
        mg.BatchNorm2d(3, momentum=None, dtype=dtype),
        "relu",
        mg.MaxPool2d(2),
        mg.Flatten(),
        mg.Linear(12, 3, seed=0, dtype=dtype),
    )


def for_sequences(dtype=float):
    memory = mg.LSTM(2, 4, last=True, seed=0, dtype=dtype)
    return mg.Sequential(memory, mg.LayerNorm(4, dtype=dtype), mg.Linear(4, 3, seed=0, dtype=dtype))


def for_words(dtype=float):
    table, memory = mg.Embedding(7, 2, 0, seed=0, dtype=dtype), mg.GRU(2, 3, seed=0, dtype=dtype)
    return mg.Sequential(table, memory, mg.Flatten(), mg.Linear(15, 3, seed=0, dtype=dtype))


each_model = pytest.mark.parametrize(
    ("build", "X"),
    [(for_images, IMAGES), (for_sequences, SEQUENCES), (for_words, WORDS)],
    ids=["images", "sequences", "words"],
)


def normalized():
    return mg.Sequential(mg.Linear(2, 3, False, seed=0), mg.BatchNorm1d(3), mg.Linear(3, 1, seed=0))


def assert_same_state(first, second):
    for name, value in second.state_dict().items():
        np.testing.assert_allclose(first.state_dict()[name], value, 1e-9, 1e-11, strict=True)


@needs_llvm
@each_model
def test_the_compiled_steps_are_the_same_and_never_call_numpy(build, X, monkeypatch):
    from minigrad.compiler.runtime import loop

    programs, compile_function = [], loop.compile_function
    monkeypatch.setattr(
        loop, "compile_function", lambda f: programs.append(compile_function(f)) or programs[-1]
    )
    options = {"loss": "cross_entropy", "epochs": 3, "batch_size": 4, "seed": 0}
    compiled, plain = build(), build()
    assert mg.fit(compiled, X, CLASSES, jit=True, **options).compiled
    mg.fit(plain, X, CLASSES, jit=False, **options)
    assert_same_state(compiled, plain)
    assert [len(program.hosts) for program in programs] == [0]


@needs_llvm
def test_the_trace_of_a_step_does_not_grow_with_the_sequence(monkeypatch):
    from minigrad.compiler.runtime import loop

    traced, make = [], loop.EpochLoop
    monkeypatch.setattr(
        loop, "EpochLoop", lambda steps, *a: traced.append(steps) or make(steps, *a)
    )
    for X in (SEQUENCES, SEQUENCES.repeat(20, axis=1)):
        mg.fit(for_sequences(), X, CLASSES, epochs=1, jit=True)
    short, long = (len(steps.traces[0].recording.nodes) for steps in traced)
    assert short == long


@each_model
def test_float32_stays_float32(build, X):
    model = build(np.float32)
    mg.fit(model, X, CLASSES, loss="cross_entropy", epochs=2, jit=False)
    floats = [x for x in model.state_dict().values() if x.dtype.kind == "f"]
    assert {x.dtype for x in (*floats, model.predict(X), model(X))} == {np.dtype(np.float32)}


@each_way
@pytest.mark.parametrize("n", [39, 41], ids=["short last batch", "one left over"])
def test_running_statistics_are_those_of_a_loop_by_hand(n, jit):
    fitted, by_hand, X, T = normalized(), normalized(), ROWS[:n], VALUES[:n]
    options = {"optimizer": "sgd", "lr": 0.01, "batch_size": 10, "epochs": 3, "shuffle": False}
    mg.fit(fitted.eval(), X, T, test=(X, T), jit=jit, **options)
    optimizer = mg.SGD(by_hand.parameters(), 0.01)
    for start in [*range(0, n, 10)] * 3:
        x, t = X[start : start + 10], T[start : start + 10]
        optimizer.zero_grad()
        mg.sse(by_hand.train(len(x) > 1)(x), t).backward()
        optimizer.step()
    assert_same_state(fitted, by_hand)
    assert not fitted[1].training


@each_way
def test_trial_steps_and_rehearsals_leave_no_trace_in_the_statistics(jit):
    class Own(mg.Module):
        def __init__(self):
            self.inner = normalized()

        def forward(self, x):
            return self.inner(x)

    model, T = Own(), ROWS[:40].sum(axis=1)
    mg.fit(model, ROWS[:40], T, lr=0.1, epochs=20, batch_size=20, jit=False, seed=0)
    mg.fit(model, ROWS[:40], T, epochs=5, batch_size=20, jit=jit, seed=0)
    model.predict(ROWS)
    assert model.inner[1].num_batches_tracked.item() == 2 * (20 + 5)


def test_validation_keeps_the_statistics_of_the_best_epoch():
    model, held_out = normalized(), (ROWS[30:], VALUES[30:])
    history = mg.fit(model, ROWS[:30], VALUES[:30], validation=held_out, patience=2, jit=False)
    assert model[1].num_batches_tracked.item() == history.best_epoch + 1 < history.epochs
    loss = mg.sse(model.predict(held_out[0]), held_out[1]) / 11
    assert loss == pytest.approx(min(history.validation_loss))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 1}, "two or more values"),
        ({"optimizer": "lm"}, "batch normalization"),
        ({"optimizer": "lbfgs"}, "batch normalization"),
    ],
)
def test_what_would_spoil_batch_normalization_is_refused(options, message):
    model = normalized()
    with pytest.raises(ValueError, match=message):
        mg.fit(model, ROWS, VALUES, epochs=2, **options)
    assert_same_state(model, normalized())


def test_an_integer_without_a_row_is_refused_before_training():
    X, model = np.tile(WORDS, (30, 1)), for_words()
    X[-1, 2] = 7
    with pytest.raises(IndexError, match="from 0 to 6"):
        mg.fit(model, X, np.tile(CLASSES, 30), epochs=1, shuffle=False)
    assert_same_state(model, for_words())


def test_pixels_may_be_bytes():
    X = np.random.default_rng(0).integers(256, size=IMAGES.shape, dtype=np.uint8)
    first, second = for_images(), for_images()
    mg.fit(first, X, CLASSES, epochs=2)
    mg.fit(second, X.astype(float), CLASSES, epochs=2)
    assert_same_state(first, second)


def test_held_out_images_with_their_channels_last_are_refused():
    with pytest.raises(ValueError, match="validation data"):
        mg.fit(for_images(), IMAGES, CLASSES, validation=(np.moveaxis(IMAGES, 1, -1), CLASSES))


def test_each_step_of_a_sequence_may_have_a_class():
    model, T = mg.Sequential(mg.RNN(2, 4, seed=0), mg.Linear(4, 7, seed=0), "softmax"), WORDS
    history = mg.fit(model, SEQUENCES, T, epochs=3, accuracy=True)
    assert history.accuracy[-1] == np.mean(model.classify(SEQUENCES) == T) > 0


def test_rows_are_not_taken_for_the_steps_of_one_sequence():
    with pytest.raises(ValueError, match=r"X\[None\] for one sequence"):
        mg.fit(mg.Sequential(mg.GRU(2, 3), mg.Linear(3, 1)), ROWS, VALUES)


def test_a_model_that_returns_a_state_too_is_told_the_way_out():
    with pytest.raises(ValueError, match="last=True"):
        mg.fit(mg.LSTM(2, 3), SEQUENCES, CLASSES)


@needs_llvm
def test_two_hundred_steps_through_a_sequence_are_worth_compiling():
    assert mg.fit(for_sequences(), SEQUENCES, CLASSES, epochs=67, batch_size=4).compiled


@needs_llvm
def test_jit_compiles_a_recurrent_layer_ahead_as_it_does_a_scan(monkeypatch):
    from minigrad.compiler.runtime import building

    model, built, build_ahead = for_sequences(), [], building.build_ahead
    monkeypatch.setattr(
        building, "build_ahead", lambda *args: built.append(build_ahead(*args)) or built[-1]
    )
    slope = mg.grad(lambda x: (model(x) ** 2).sum())
    with mg.no_grad():
        np.testing.assert_allclose(mg.jit(slope)(SEQUENCES), slope(SEQUENCES), 1e-9, 1e-12)
    assert len(built) == 1 and not Reach([for_images()]).may_scan()


@each_model
def test_gradcheck_passes_and_leaves_the_model_as_it_was(build, X):
    model, X = build(), X[:3] % 6 + 1 if X is WORDS else X[:3]
    before = copy.deepcopy(model)
    assert mg.gradcheck(lambda m: mg.cross_entropy(m(X), CLASSES[:3]), model).verdict == "ok"
    assert_same_state(model, before)


@pytest.mark.parametrize(
    ("first", "X", "advice"),
    [
        (
            mg.Embedding(50, 4, seed=0),
            np.arange(30, 50)[:, None],
            "; scale T to a size of about 1, or",
        ),
        (
            mg.RNN(1, 4, seed=0),
            np.linspace(30, 50, 20)[:, None, None],
            r"X and T to a size of about 1\.$",
        ),
    ],
)
def test_a_failed_fit_gives_only_advice_that_the_model_can_follow(first, X, advice):
    model = mg.Sequential(first, mg.Flatten(), mg.Linear(4, 1, seed=0))
    with pytest.warns(UserWarning, match=advice):
        mg.fit(model, X, np.arange(20) % 2 + 5.5, epochs=3, lr=1e-6, seed=0)


def test_a_lone_row_without_running_statistics_names_the_way_out():
    model = mg.Sequential(mg.BatchNorm1d(2, track_running_stats=False), mg.Linear(2, 1, seed=0))
    X = np.random.default_rng(0).normal(size=(9, 2))
    with pytest.raises(ValueError, match=r"no row alone.*track_running_stats=True"):
        mg.fit(model, X, X[:, 0], batch_size=4, epochs=1)


@pytest.mark.parametrize("whole_too", [False, True])
def test_fit_leaves_a_part_in_eval_and_lifts_the_whole_models(whole_too):
    X = np.random.default_rng(0).normal(5, 1, (64, 2))
    frozen, free = mg.Sequential(mg.BatchNorm1d(2, affine=False)).eval(), mg.BatchNorm1d(2)
    model = mg.Sequential(frozen, free, mg.Linear(2, 1, seed=0))
    mg.fit(model.eval() if whole_too else model, X, X[:, :1], epochs=50, seed=0)
    assert frozen[0].running_mean.data.tolist() == [0, 0] and free.running_mean.data.min() > 3
    assert (free.training, frozen.training) == (not whole_too, False)
    frozen.train()
    mg.fit(model.eval(), X, X[:, :1], epochs=50, seed=0)
    assert frozen[0].running_mean.data.min() > 3


@pytest.mark.parametrize("options", [{}, {"batch_size": 8}, {"validation": 0.2}, {"loss": "mse"}])
def test_patterns_of_weight_zero_are_as_good_as_absent(options):
    def fitted(X, weights):
        model = mg.Sequential(mg.BatchNorm1d(1), mg.Linear(1, 1, seed=0))
        mg.fit(model, X, X[:, 0], sample_weight=weights, epochs=50, seed=0, **options)
        return model.state_dict()

    X, weights = np.random.default_rng(0).normal(size=(40, 1)), np.arange(40) % 4
    X[weights == 0] += 1000
    np.testing.assert_equal(fitted(X, weights), fitted(X[weights > 0], weights[weights > 0]))
