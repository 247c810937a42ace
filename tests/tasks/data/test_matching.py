"""A user's own model gets data that it can fit, and a trained one keeps what it has learned."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import minidl as dl
from minidl import optim, tasks
from minidl.tasks import data
from minidl.tasks.data.arrays import Arrays
from minidl.tasks.data.matching import for_model
from tests.tasks.helpers import blobs, minidl, read

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
SHARE = 1 / (1 + np.exp(-X[:, 0]))
QUICK = {"seeds": 1, "trials": 0, "progress": False}


def model_of(*layers, **settings):
    return dl.Sequential(layers, backend="numpy", **settings)


def prepared(model, loss, x, y, trained=False):
    return for_model(Arrays.checked(x, y, x, y), model, loss, trained)


class Lookup(dl.Layer):
    """The first column holds ids. The others pass through."""

    def init(self, rng):
        return {"table": rng.normal(size=(7, 3))}

    def forward(self, xp, w, x):
        ids = x[:, 0].astype(int)
        return xp.concatenate([w["table"][ids], x[:, 1:]], axis=1), ids

    def backward(self, xp, w, ids, dy):
        table = xp.zeros_like(w["table"])
        xp.add.at(table, ids, dy[:, :3])
        return xp.concatenate([0 * dy[:, :1], dy[:, 3:]], axis=1), {"table": table}


class Log(dl.Layer):
    def forward(self, xp, w, x):
        return xp.log(x), x

    def backward(self, xp, w, x, dy):
        return dy / x, {}


class Poisson(dl.Loss):
    def losses(self, xp, z, y):
        return xp.exp(z[:, 0]) - y * z[:, 0]


class Absolute(dl.Loss):
    def losses(self, xp, z, y):
        return abs(z - y).sum(axis=1)


def test_token_ids_are_learned():
    ids = RNG.integers(7, size=(200, 1))
    race = tasks.compare(
        lambda: model_of(Lookup(), dl.Dense(3, 2)),
        dl.CrossEntropy(),
        (ids, ids % 2),
        ["lbfgs"],
        steps=40,
        **QUICK,
    )
    assert race.results[0].test_accuracy == 1


def test_an_embedding_learns_a_label_for_each_token():
    ids = RNG.integers(9, size=(100, 4))
    make = partial(model_of, dl.Embedding(9, 4), dl.Dense(4, 3))
    race = tasks.compare(make, dl.CrossEntropy(), (ids, ids % 3), ["lm"], steps=40, **QUICK)
    assert race.results[0].test_accuracy == 1
    assert prepared(make(), None, ids, ids % 3).x_train.dtype == ids.dtype


def test_the_features_of_a_sequence_are_standardized_one_by_one():
    x = X.reshape(50, 4, 2) * [1e-3, 1e3] + [0, 1.7e9]
    model = model_of(dl.Dense(2, 2))
    dataset = prepared(model, dl.MSE(), x, x)
    np.testing.assert_allclose(
        [dataset.x_train.std(axis=(0, 1)), dataset.y_train.std(axis=(0, 1))], 1, rtol=1e-5
    )
    model.load_state_dict({"0.weight": np.eye(2), "0.bias": np.zeros(2)})
    assert (abs(dataset.in_user_units(model)(x) - x) < [1e-8, 1e-2]).all()


def test_only_the_columns_that_are_looked_up_stay_as_they_are():
    x = np.column_stack([np.arange(200) % 7, np.arange(200) * 1000])
    dataset = prepared(model_of(Lookup(), dl.Dense(4, 1)), dl.MSE(), x, SHARE)
    assert (dataset.x_train[:, 0] == x[:, 0]).all() and dataset.x_train[:, 1].std() == pytest.approx(1)


def test_integer_pixels_are_standardized_but_not_what_a_layer_needs_positive():
    pixels = RNG.integers(1, 256, (200, 4, 4))
    plain, logs = model_of(dl.Flatten(), dl.Dense(16, 1)), model_of(Log(), dl.Flatten(), dl.Dense(16, 1))
    assert prepared(plain, dl.MSE(), pixels, SHARE).x_train.std() == pytest.approx(1)
    assert (prepared(logs, dl.MSE(), pixels, SHARE).x_train == pixels).all()


@pytest.mark.parametrize(
    "last, y",
    [
        (dl.Sigmoid(), SHARE),
        (dl.Sigmoid(), 2e4 + 100 * SHARE),
        (dl.Tanh(), 50 * SHARE),
        (dl.ReLU(), 900 * SHARE),
    ],
)
def test_a_bounded_output_can_reach_its_targets(tmp_path, last, y):
    layers = [dl.Dense(2, 8), dl.Tanh(), dl.Dense(8, 1), last]
    options = {"steps": 25, "batch_size": "full", "out": tmp_path}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tasks.Comparison, "write", lambda *_: None)  # Drawing the report takes a second.
        tasks.compare(lambda: model_of(*layers), dl.MSE(), (X, y), ["lm"], **options, **QUICK)
    errors = dl.load(tmp_path / "data/lm/seed-0/checkpoint.npz", "numpy")(X)[:, 0] - y
    assert np.sqrt(np.mean(errors**2)) < 0.1 * y.std()


def test_targets_are_rescaled_only_for_a_loss_of_the_errors():
    counts, model = RNG.poisson(5, 200), model_of(dl.Dense(2, 1))
    np.testing.assert_array_equal(prepared(model, Poisson(), X, counts).y_train, counts, strict=True)
    assert prepared(model, Absolute(), X, counts).y_train.std() == pytest.approx(1)


def test_the_model_settles_what_the_targets_are():
    letters = 65 + np.arange(200) % 26
    assert prepared(model_of(dl.Dense(2, 26)), None, X, letters).classes[0] == "65"
    assert prepared(model_of(dl.Dense(2, 1)), None, X, letters).classes is None


def test_labels_keep_the_places_that_the_model_has_for_them():
    model, some = model_of(dl.Dense(2, 10)), np.array([3, 8])[np.arange(200) % 2]
    assert (prepared(model, None, X, some).y_train == some).all()
    model = model_of(dl.Dense(2, 3))
    model.classes = ("dog", "eel", "cat")
    assert prepared(model, None, X, ["cat", "dog"] * 100).y_train[:2].tolist() == [2, 0]
    with pytest.raises(ValueError, match="'fox' is not among the model's classes"):
        prepared(model, None, X, ["cat", "fox"] * 100)


@pytest.mark.parametrize("trained_on", ["raw arrays", "standard units", "a saved model's units"])
def test_a_trained_model_starts_from_its_weights_in_the_units_that_it_knows(trained_on):
    x, y = 40 + 3 * X, 20 + 4 * X[:, 0] - X[:, 1]
    dataset, model = data.from_arrays(x, y), model_of(dl.Dense(2, 1), dtype="float64")
    arrays = (x, y) if trained_on == "raw arrays" else (dataset.x_train, dataset.y_train)
    dl.fit(model, dl.MSE(), optim.LevenbergMarquardt(), *arrays, epochs=20, batch_size=None)
    model = dataset.in_user_units(model) if trained_on == "a saved model's units" else model
    before = model.params.copy()
    race = tasks.compare(lambda: model, dl.MSE(), (x, y), ["adam"], steps=1, **QUICK | {"seeds": 2})
    assert all(run.curves["test_loss"].value[0] < 1e-6 for run in race.results)
    assert race.results[0].settings.dtype == "float64" and (model.params == before).all()


def test_a_fresh_model_is_drawn_again_for_each_seed_and_the_reading_is_printed(capsys):
    make = lambda: model_of(dl.Dense(5, 3), seed=7)  # noqa: E731
    race = tasks.compare(make, dl.CrossEntropy(), blobs(), ["sgd"], steps=1, **QUICK | {"seeds": 2})
    assert len({run.curves["train_loss"].value[0] for run in race.results}) == 2
    assert "classification, 3 classes" in capsys.readouterr().out


def test_the_command_line_keeps_a_trained_models_weights_dtype_and_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digits, model = data.load("digits"), model_of(dl.Flatten(), dl.Dense(64, 10), dtype="float64")
    dl.fit(model, dl.CrossEntropy(), optim.Adam(0.03), digits.x_train, digits.y_train, epochs=3)
    model.classes = tuple("abcdefghij")
    model.save("trained.npz")
    Path("net.py").write_text("import minidl as dl\ndef make():\n    return dl.load('trained.npz')\n")
    outcome = minidl(
        "train", "digits", "--model", "net.py:make", "--steps", 2, "--backend", "numpy", "--out", "o"
    )
    result, saved = read(Path("o/result.json")), dl.load("o/checkpoint.npz", "numpy")
    assert result["curves"]["test_accuracy"]["value"][0] > 0.9 and "weights of its own" in outcome.out
    assert (saved.dtype, saved.classes) == (np.float64, model.classes)
    assert np.mean(saved(digits.x_test).argmax(axis=1) == digits.y_test) == result["test_accuracy"]
