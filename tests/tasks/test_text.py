import numpy as np
import pytest

import minidl as dl
from minidl import tasks
from tests.tasks.helpers import minidl


def bigrams(probabilities):
    """A model of the characters "ab\\n" in which row i holds the probabilities of what follows the i-th."""
    model = dl.Sequential([dl.Embedding(3, 3), dl.Positions(4, 3)], backend="numpy")
    model.params = np.concatenate([np.log(probabilities).ravel(), np.zeros(12)])
    model.classes = ("a", "b", "\n")
    return model


def test_at_temperature_zero_the_likeliest_character_follows_beyond_the_context():
    model = bigrams([[0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.8, 0.1, 0.1]])
    assert tasks.sample(model, "bbbbba", length=6, temperature=0) == "bbbbbab\nab\na"


@pytest.mark.parametrize(("temperature", "expected"), [(1, 0.6), (0.5, 0.36 / 0.46)])
def test_characters_are_drawn_from_the_softmax(temperature, expected):
    text = tasks.sample(bigrams([[0.6, 0.3, 0.1]] * 3), length=1500, temperature=temperature)
    assert text.count("a") / 1500 == pytest.approx(expected, abs=0.04)


def test_the_command_writes_what_the_saved_model_does(tmp_path):
    model = bigrams([[0.4, 0.3, 0.3]] * 3)
    model.save(tmp_path / "checkpoint.npz")
    written = minidl("sample", tmp_path, "--prompt", "ab", "--length", 30, "--seed", 1).out
    assert written == tasks.sample(model, "ab", length=30, seed=1) + "\n"
    assert written != tasks.sample(model, "ab", length=30, seed=2) + "\n"
    assert "holds 'é'" in minidl("sample", tmp_path, "--prompt", "aé").error
    dl.Sequential([dl.Dense(2, 2)]).save(tmp_path / "other.npz")
    assert "not a model of text" in minidl("sample", tmp_path / "other.npz").error
