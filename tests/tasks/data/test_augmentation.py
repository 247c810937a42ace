"""Flips and shifts, and how a run applies them."""

from dataclasses import replace

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks import data
from minidl.tasks.data.augmentation import flip_and_shift
from minidl.tasks.experiments import presets
from minidl.tasks.experiments.runner import Runner
from tests.tasks.runs.test_resume import assert_resumes_exactly

X = np.random.default_rng(0).normal(size=(24, 2, 6, 7))
Y = np.arange(24) % 3


def make_model(seed=0, backend="numpy"):
    return dl.Sequential([dl.Flatten(), dl.Dense(84, 3)], seed, "float64", backend)


def trained(backend="numpy", **options):
    model = make_model(backend=backend)
    dl.fit(model, dl.CrossEntropy(), optim.SGD(0.1), X, Y, **{"batch_size": 8, "epochs": 2} | options)
    return model.backend.to_host(model.params)


def test_each_image_is_one_of_the_fifty_flips_and_shifts_and_all_occur():
    padded = [np.pad(image, ((0, 0), (2, 2), (2, 2))) for image in (X[0], X[0, :, :, ::-1])]
    possible = {(p[:, i : i + 6, j : j + 7] + 0.0).tobytes() for p in padded for i, j in np.ndindex(5, 5)}
    changed = flip_and_shift(np.repeat(X[:1], 600, axis=0), np.random.default_rng(0))
    assert {(image + 0.0).tobytes() for image in changed} == possible


def test_every_backend_trains_on_the_same_images(backend):
    np.testing.assert_allclose(trained(backend, augment=flip_and_shift), trained(augment=flip_and_shift))
    assert not np.allclose(trained(augment=flip_and_shift), trained())


def test_each_step_has_its_own_random_numbers_and_the_data_stay_as_they_are():
    draws, before = [], X.copy()

    def erase(x, rng):
        draws.append(rng.random())
        x[...] = 0
        return x

    trained(augment=erase, validation=(X, Y))
    assert len(set(draws)) == len(draws) == 6 and (before == X).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"augment": flip_and_shift, "batch_size": None}, "needs mini-batches"),
        ({"augment": lambda x, rng: x[:1]}, "of the shape"),
        ({"augment": lambda x, rng: None}, "of the shape"),
    ],
)
def test_misuse_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        trained(**options)


def test_a_run_resumes_exactly_and_is_measured_on_the_plain_images(tmp_path):
    plain = data.from_arrays(X, Y, channels="first")
    runner = Runner(datasets={"a": replace(plain, augment=flip_and_shift), "b": plain}, make_model=make_model)
    settings = presets.settings_for(runner, "a", "adam", "defaults", {"steps": 14})
    whole, _ = assert_resumes_exactly(runner, settings, tmp_path, stops=(2, 7))
    other = runner.run(replace(settings, task="b"), None, lambda *_: None)
    assert whole.curves["test_loss"].value[0] == other.curves["test_loss"].value[0]
    assert whole.test_loss != other.test_loss
