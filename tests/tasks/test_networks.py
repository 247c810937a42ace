import sys

import numpy as np
import pytest

import minidl as dl
from minidl.tasks import networks
from minidl.tasks.runs import plugins


@pytest.mark.parametrize(
    ("name", "parameters", "outputs"),
    [
        ("mnist", 431_080, 10),
        ("fashion-mnist", 431_080, 10),
        ("mnist-small", 21_840, 10),
        ("cifar10", 62_006, 10),
        ("cifar10-resnet", 80_426, 10),
        ("digits", 2_410, 10),
        ("sinc", 61, 1),
        ("cartpole", 898, 2),
        ("flappy", 1_685_154, 2),
    ],
)
def test_named_networks(name, parameters, outputs):
    model = dl.Sequential(networks.layers(name), backend="numpy")
    assert model.params.size == parameters
    assert model(np.zeros((2, *networks.INPUT_SHAPES[name]))).shape == (2, outputs)


def test_the_language_model_scores_each_token_from_the_earlier_ones_alone():
    model = dl.Sequential(networks.layers("shakespeare"), backend="numpy")
    x = np.zeros((2, *networks.INPUT_SHAPES["shakespeare"]), int)
    x[1, 40] = 64
    z = model(x)
    assert model.params.size == 112_577 and z.shape == (2, 64, 65)
    assert list(np.flatnonzero(abs(z[0] - z[1]).max(axis=1) > 1e-5)) == list(range(40, 64))


@pytest.mark.parametrize("shape", [(1,), (300,), (1, 1, 1), (3, 9, 31), (1, 100, 3), (3, 224, 224)])
def test_the_default_network_fits_any_shape_and_stays_small(shape):
    model = dl.Sequential(networks.default_layers(shape, 7), backend="numpy")
    assert model(np.zeros((1, *shape))).shape == (1, 7)
    assert model.params.size < 400_000


def test_a_plugin_runs_once_imports_its_neighbours_and_shadows_nothing(tmp_path, monkeypatch):
    import random

    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "my_widths.py").write_text("WIDTH = 3")
    (tmp_path / "random.py").write_text(
        "import minidl as dl\nfrom my_widths import WIDTH\n"
        "def as_list(): return [dl.Dense(2, WIDTH)]\n"
        "def as_model(): return dl.Sequential(as_list(), backend='numpy')\n"
    )
    file = tmp_path / "random.py"
    assert plugins.layers(f"{file}:as_list") == plugins.layers(f"{file}:as_model") == [dl.Dense(2, 3)]
    assert plugins.load(f"{file}:as_list") is plugins.load(f"{file}:as_list")
    assert __import__("random") is random


@pytest.mark.parametrize(
    ("source", "spec", "cause"),
    [
        ("", "net.py", "expected file.py:name"),
        ("", "other.py:make", "no file"),
        ("", "net.py:make", "defines no 'make'"),
        ("\n1 / 0", "net.py:make", "line 2: ZeroDivisionError"),
        ("def make(:", "net.py:make", "SyntaxError.*line 1"),
        ("make = 3", "net.py:make", "must be a function"),
        ("def make(): pass", "net.py:make", "returned a NoneType"),
    ],
)
def test_plugin_mistakes_are_named(tmp_path, monkeypatch, source, spec, cause):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "net.py").write_text(source)
    with pytest.raises((OSError, TypeError, ValueError), match=cause):
        plugins.layers(str(tmp_path / spec))
