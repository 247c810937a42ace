import numpy as np
import pytest
from PIL import Image

import minidl as dl
from minidl.tasks.experiments.gradcheck import BUILT_IN, gradcheck, step_errors

NET = """
import minidl as dl

class Square(dl.Layer):
    def forward(self, xp, w, x):
        return x * x, x

    def backward(self, xp, w, x, dy):
        return {factor} * x * dy, {{}}

def make():
    return [dl.Dense(3, 4), Square(), dl.Dense(4, 1)]

def convolutional():
    return [dl.Conv2d(1, 2, 3), Square()]
"""


def net_file(folder, factor):
    path = folder / "net.py"
    path.write_text(NET.format(factor=factor))
    return path


def test_everything_we_ship_passes(backend, capsys):
    assert gradcheck(backend=backend)
    assert "25 of 25 checks passed" in capsys.readouterr().out
    exported = {each for each in vars(dl).values() if isinstance(each, type) and issubclass(each, dl.Layer)}
    assert {type(layer) for layers, _ in BUILT_IN for layer in layers} == exported - {dl.Layer}


def test_a_users_faulty_layer_is_named(tmp_path, capsys):
    assert not gradcheck(backend="numpy", model=f"{net_file(tmp_path, 1)}:make")
    printed = capsys.readouterr().out
    assert "1: Square: FAILED" in printed
    assert "0.5 times" in printed
    assert "2 of 3 checks passed" in printed


def test_a_convolutional_model_needs_a_fitting_input_shape(tmp_path):
    model = f"{net_file(tmp_path, 2)}:convolutional"
    assert gradcheck(backend="numpy", model=model, input_shape=(1, 4, 4))
    with pytest.raises(ValueError, match="--input-shape"):
        gradcheck(backend="numpy", model=model)
    with pytest.raises(ValueError, match=r"layer 0 \(Conv2d\)"):
        gradcheck(backend="numpy", model=model, input_shape=(3, 4, 4))


def test_the_plot_is_written(tmp_path):
    assert gradcheck(backend="numpy", model="sinc", plot=tmp_path / "new" / "steps.png")
    with Image.open(tmp_path / "new" / "steps.png") as picture:
        assert picture.format == "PNG"
    (tmp_path / "mine.png").write_text("my picture")
    with pytest.raises(FileExistsError):
        gradcheck(backend="numpy", model="sinc", plot=tmp_path / "mine.png")
    assert (tmp_path / "mine.png").read_text() == "my picture"


def test_the_plotted_errors_have_the_orders_that_their_labels_claim(backend):
    rng = np.random.default_rng(0)
    network = dl.Sequential([dl.Dense(2, 5), dl.Tanh(), dl.Dense(5, 2)], dtype="float64", backend=backend)
    steps, errors = step_errors(network, rng.normal(size=(3, 2)), rng)
    orders = [np.log(e[-4] / e[-5]) / np.log(steps[-4] / steps[-5]) for e in errors.values()]
    assert orders[:3] == pytest.approx([1, 2, 4], abs=0.1)
