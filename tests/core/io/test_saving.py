"""A saved model predicts what it did before, or is refused."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import minidl as dl
from minidl.io import archive

X = np.random.default_rng(0).normal(size=(5, 4))


class Keeps(dl.Layer):
    def __init__(self, value):
        self.value = value


class Apply(Keeps):
    def forward(self, xp, w, x):
        return self.value(x), None


@dataclass(slots=True)
class Slotted(dl.Layer):
    factor: float = 1.0

    def forward(self, xp, w, x):
        return self.factor * x, None


def reloaded(layers, path, own=()):
    dl.Sequential(layers).save(path / "model")
    return dl.load(path / "model", layers=own)


@pytest.mark.parametrize(
    "value",
    [
        np.tanh,
        [0, 2],
        (0, 2),
        {"a": [1], 2: None},
        slice(1, None),
        np.float32(0.1),
        np.eye(2, dtype=int),
        -np.inf,
    ],
    ids=repr,
)
def test_an_attribute_comes_back_with_its_type(value, tmp_path):
    assert repr(reloaded([Keeps(value)], tmp_path, [Keeps]).layers[0].value) == repr(value)


def test_slots_and_inner_layers_come_back(tmp_path):
    (layer,) = reloaded([Keeps([Slotted(3.0), dl.Dense(2, 3)])], tmp_path, [Keeps, Slotted]).layers
    assert layer.value == [Slotted(3.0), dl.Dense(2, 3)]


@pytest.mark.parametrize("value", [lambda x: x, {1}, np.ma.masked_equal([1, 2], 1), np.array([1j]), np])
def test_what_cannot_be_saved_is_refused_before_training(value):
    with pytest.raises(ValueError, match=r"Keeps\.value holds a \w+, which cannot be saved"):
        dl.Sequential([Keeps(value)]).describe()


def test_a_users_layer_is_never_mistaken_for_a_built_in_one(tmp_path):
    own = type("Tanh", (Apply,), {})
    with pytest.raises(ValueError, match=r"layers=\[Tanh\]"):
        reloaded([own(np.sin), dl.Tanh()], tmp_path)
    model = reloaded([own(np.sin), dl.Tanh()], tmp_path, [own])
    np.testing.assert_allclose(model(X), np.tanh(np.sin(X)), atol=1e-6)


def test_a_class_that_now_computes_something_else_is_refused(tmp_path):
    def leaky(slope):
        return type(
            "Leaky", (dl.Layer,), {"forward": lambda self, xp, w, x: (xp.maximum(x, slope * x), None)}
        )

    model = dl.Sequential([dl.Dense(4, 4), leaky(0.1)()])
    z = model(X)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(dl.load(tmp_path / "model", layers=[leaky(0.1)])(X), z)
    with pytest.raises(ValueError, match="do not compute what they did"):
        dl.load(tmp_path / "model", layers=[leaky(0.2)])


def test_a_description_of_version_0_1_still_loads(tmp_path):
    layers = [{"type": "Rescale", "settings": {"scale": [2], "shift": [1]}}, {"type": "Tanh", "settings": {}}]
    description = {"layers": layers, "dtype": "float32", "classes": None}
    archive.write(tmp_path / "model", {"model": description}, {"params": np.zeros(0)})
    np.testing.assert_allclose(dl.load(tmp_path / "model")(X), np.tanh(2 * X + 1), atol=1e-6)
    own = type("Tanh", (dl.Layer,), {})
    assert type(dl.load(tmp_path / "model", layers=[own]).layers[1]) is own


class Named(dl.Sequential):
    def __init__(self, name, backend):
        super().__init__([dl.Dense(4, 2)], seed=3, backend=backend)
        self.name = name


class OwnBackend(dl.Backend):
    def __init__(self, setting):
        self.setting = setting


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_keeps_the_users_classes(duplicate):
    model = Named("mine", OwnBackend(7))
    other = duplicate(model)
    assert (type(other), other.name, other.backend.setting) == (Named, "mine", 7)
    assert (other(X) == model(X)).all() and not np.shares_memory(other.params, model.params)
