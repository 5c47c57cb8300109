"""Built-in layers, alone or in a `Sequential`, come back from a file with no code at hand."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.storage import files

rng = np.random.default_rng(0)
IMAGES, WORDS = rng.normal(size=(6, 2, 8, 8)), rng.integers(7, size=(6, 5))


def for_images():
    pool = mg.MaxPool2d(2, ceil_mode=True)
    return mg.Sequential(
        mg.Sequential(mg.Conv2d(2, 4, (3, 2), 1, "same", 2, 2, False, "reflect"), pool),
        mg.BatchNorm2d(4, momentum=None, affine=False),
        mg.activation("leaky_relu", slope=0.3),
        pool,
        mg.AvgPool2d(2, 1, 1, count_include_pad=False),
        mg.Flatten(2),
        mg.Conv1d(4, 2, 3, stride=2, dtype=np.float32),
        mg.BatchNorm1d(2, track_running_stats=False),
        mg.Flatten(),
        mg.Dropout(0.3),
        mg.MLP([8, 4, 3], output="softmax"),
    )


def for_words():
    table, output = mg.Embedding(7, 4, padding_idx=0), mg.Linear(4, 7, bias=False)
    output.weight = table.weight
    return mg.Sequential(
        table,
        mg.GRU(4, 3, 2, dropout=0.2, bidirectional=True),
        mg.RNN(6, 3, nonlinearity="relu", bias=False),
        mg.LayerNorm((5, 3), bias=False),
        mg.LSTM(3, 4, last=True),
        np.tanh,
        output,
    )


@pytest.mark.filterwarnings("ignore:After .* epochs")
@pytest.mark.parametrize(("build", "X"), [(for_images, IMAGES), (for_words, WORDS)])
def test_a_trained_chain_comes_back_whole_and_trains_on_alike(build, X, tmp_path):
    model, T = build(), np.arange(6) % 3
    mg.fit(model, X, T, epochs=2)
    mg.save(model, tmp_path / "model")
    twin = mg.load(tmp_path / "model")
    assert repr(twin) == repr(model)
    for each in (model, twin):
        mg.fit(each, X, T, epochs=2, lr=0.01)
    np.testing.assert_equal(twin.state_dict(), model.state_dict())
    np.testing.assert_array_equal(twin.predict(X), model.predict(X), strict=True)


def test_a_layer_alone_comes_back_with_its_type_and_mode(tmp_path):
    mg.save(mg.BatchNorm1d(3, 0.1, dtype=np.float32).eval(), tmp_path / "model")
    twin = mg.load(tmp_path / "model")
    assert (twin.eps, twin.running_var.dtype, twin.training) == (0.1, np.float32, False)


class Doubled(mg.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("own", [np.sin, Doubled(2), mg.MLP([2, 2], output=np.sin)])
def test_a_chain_with_code_of_the_users_needs_into(own, tmp_path):
    mg.save(mg.Sequential(mg.Linear(2, 2), own), tmp_path / "model")
    with pytest.raises(ValueError, match="into="):
        mg.load(tmp_path / "model")


def test_a_size_that_the_tensors_do_not_bear_out_is_refused(tmp_path):
    mg.save(mg.Sequential(mg.LSTM(2, 3)), path := tmp_path / "model")
    description, arrays = files.read(path)
    description["architecture"]["layers"][0]["settings"]["hidden_size"] = 30
    files.write(path, description, arrays)
    with pytest.raises(ValueError, match=r"claims a tensor layers\.0\.weight_ih_l0"):
        mg.load(path)


def test_a_recurrent_layer_needs_the_weights_of_every_layer_that_it_claims(tmp_path):
    mg.save(mg.GRU(2, 3), path := tmp_path / "model")
    description, arrays = files.read(path)
    description["architecture"]["settings"]["num_layers"] = 1000
    files.write(path, description, arrays | {"weight_hh_l999": arrays["weight_hh_l0"]})
    with pytest.raises(ValueError, match="claims a tensor weight_hh_l1 "):
        mg.load(path)
