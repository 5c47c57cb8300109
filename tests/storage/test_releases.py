"""What each release stored still opens, predicts the same, and goes on training in the same way."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from tests.fixtures import release

MODELS = release.NETWORKS | release.FEEDBACK
RELEASES = [path.parent for path in Path(release.__file__).parent.glob("*/objects.pickle")]
pytestmark = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


def stored(folder, name="objects"):
    return pickle.loads((folder / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", MODELS)
def test_a_file_and_a_pickle_predict_what_they_did(folder, name):
    build, inputs = MODELS[name]
    pickled, _, _, outputs = pickle.loads(stored(folder)["cases"][name])
    into = build() if name in release.NEED_INTO else None
    for model in pickled, mg.load(folder / f"{name}.safetensors", into):
        np.testing.assert_allclose(model.predict(inputs), outputs, atol=1e-12)


@pytest.mark.filterwarnings("ignore:.*no better than")
@pytest.mark.parametrize("name", release.NETWORKS)
def test_a_checkpoint_and_a_pickled_optimizer_resume_training(folder, name):
    (build, inputs), objects = MODELS[name], stored(folder)
    *pickled, history, _ = pickle.loads(objects["cases"][name])
    assert history.epochs == 3
    loaded = (model := build()), release.optimizer_for(name, model)
    mg.load(folder / f"{name}.safetensors", *loaded)
    for model, optimizer in pickled, loaded:
        release.train(model, inputs, optimizer)
    np.testing.assert_equal(loaded[0].state_dict(), pickled[0].state_dict())
    # A bias before a batch normalization follows rounding errors, its only gradient.
    if not name.startswith("conv"):
        np.testing.assert_allclose(model.predict(inputs), objects["next_outputs"][name], atol=1e-9)


def test_a_pickled_tensor_keeps_its_name_and_gradient(folder):
    tensor = stored(folder)["tensor"]
    assert (tensor.name, tensor.data.tolist(), tensor.grad.tolist()) == ("w", [1, 2], [2, 4])


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_a_pickled_estimator_predicts_the_same_and_goes_on_training(folder):
    pytest.importorskip("sklearn")
    for estimator, y, answers in stored(folder, "estimators"):
        assert list(estimator.predict(release.ROWS)) == pytest.approx(list(answers))
        if hasattr(estimator, "partial_fit"):
            epochs = len(estimator.loss_curve_)
            assert len(estimator.partial_fit(release.ROWS, y).loss_curve_) == epochs + 1
