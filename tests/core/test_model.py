import copy
import pickle

import numpy as np
import pytest

import minidl as dl
from minidl.backends.numba.program import Program
from tests.core.user_layers import BatchNorm, Dropout, Gain

LAYERS = [dl.Conv2d(1, 2, 3), dl.ReLU(), dl.MaxPool2d(2), dl.Flatten(), dl.Dense(8, 10)]
X, Y = np.random.default_rng(0).normal(size=(5, 1, 6, 6)), np.arange(5)


def test_params_are_the_state_dict_joined_in_order(backend):
    model = dl.Sequential(LAYERS, backend=backend)
    state = model.state_dict()
    shapes = {"0.weight": (2, 1, 3, 3), "0.bias": (2,), "4.weight": (10, 8), "4.bias": (10,)}
    assert {key: a.shape for key, a in state.items()} == shapes
    joined = np.concatenate([a.ravel() for a in state.values()])
    np.testing.assert_array_equal(model.backend.to_host(model.params), joined)
    model.unflatten(model.params)["4.bias"][...] = 7
    assert (model.state_dict()["4.bias"] == 7).all() and not (state["4.bias"] == 7).any()


def test_initial_weights_fill_pytorchs_range():
    for a in dl.Sequential([dl.Conv2d(4, 900, 5)]).state_dict().values():
        assert (a.min(), a.max()) == pytest.approx((-0.1, 0.1), abs=2e-3)


def test_evaluating_changes_neither_the_model_nor_an_earlier_gradient(backend):
    model = dl.Sequential([dl.Flatten(), dl.Dense(36, 2000), dl.Dense(2000, 10)], backend=backend)
    objective, w = dl.Objective(model, dl.CrossEntropy(), X, Y), model.params.copy()
    g = objective.value_and_grad(2 * w)[1][:]
    before = g.copy()
    objective.value_and_grad(3 * w), objective.gauss_newton(3 * w).solve(1.0)
    assert (g == before).all() and (model.params == w).all()


def test_no_samples_give_no_outputs_and_no_objective(backend):
    model = dl.Sequential(LAYERS, backend=backend)
    assert model(X[:0]).shape == (0, 10)
    with pytest.raises(ValueError, match="no samples"):
        dl.Objective(model, dl.CrossEntropy(), X[:0], Y[:0])


def test_copies_are_equal_and_independent():
    model = dl.Sequential(LAYERS, seed=3)
    for other in (model.to("numpy", "float64"), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other(X), model(X), atol=1e-6)
        assert not np.shares_memory(other.params, model.params)


def test_a_saved_model_comes_back_whole(tmp_path, backend):
    model = dl.Sequential([dl.Rescale(2, 1), LAYERS[0], Gain(), *LAYERS[1:]], 3, "float64", backend)
    model.classes = tuple("abcdefghij")
    model.save(tmp_path / "net")
    with pytest.raises(ValueError, match=r"layers=\[Gain\]"):
        dl.load(tmp_path / "net")
    loaded = dl.load(tmp_path / "net", backend, layers=[Gain])
    assert (loaded(X) == model(X)).all()
    assert (loaded.dtype, loaded.classes) == (model.dtype, model.classes)


def test_a_state_that_does_not_fit_changes_nothing():
    model = dl.Sequential(LAYERS)
    w, state = model.params.copy(), dl.Sequential(LAYERS, seed=1).state_dict()
    with pytest.raises(ValueError, match=r"4\.bias must have shape \(10,\)"):
        model.load_state_dict(state | {"4.bias": np.zeros(3)})
    with pytest.raises(ValueError, match="unexpected keys"):
        model.load_state_dict(state | {"5.bias": np.zeros(3)})
    np.testing.assert_array_equal(model.params, w)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (X[:, 0], Y, r"layer 0 \(Conv2d\).*images"),
        (X.transpose(0, 2, 3, 1), Y, r"layer 0 \(Conv2d\)"),
        (np.zeros((5, 1, 8, 8)), Y, r"layer 4 \(Dense\).*takes 8 features"),
        (np.where(X[2, 0, 1, 3] == X, np.nan, X), Y, r"not finite.*\[2, 0, 1, 3\]"),
        (X.astype(str), Y, "real numbers"),
        (X, Y[:4], "one label for each of the 5"),
        (X, [0, 1, 2, 10, 3], "label 10 of sample 3 is out of range"),
        (X, [0, -1, 2, 1, 3], "label -1 of sample 1 is out of range"),
        (X, Y + 0.5, "whole numbers"),
    ],
)
def test_bad_data_is_named_in_one_line_before_any_kernel_runs(x, y, cause, backend, monkeypatch):
    monkeypatch.setattr(Program, "__call__", None)
    with pytest.raises(ValueError, match=cause) as caught:
        dl.Objective(dl.Sequential(LAYERS, backend=backend), dl.CrossEntropy(), x, y)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: dl.Dense(0, 3), "in_features"),
        (lambda: dl.Conv2d(1, 2, 2.5), "kernel_size"),
        (lambda: dl.MaxPool2d(2, stride=0), "stride"),
        (lambda: dl.Sequential([dl.ReLU]), "instance of minidl.Layer"),
        (lambda: dl.Sequential(LAYERS, dtype="float16"), "float32 or float64"),
        (lambda: dl.Sequential(LAYERS, backend="torch"), "unknown backend"),
        (lambda: dl.Sequential([Dropout()])(X), r"\(Dropout\).*random"),
        (lambda: dl.Sequential([dl.ReLU(), BatchNorm()])(X), r"layer 1 \(BatchNorm\).*mixes samples"),
    ],
)
def test_a_bad_model_is_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()


def test_a_subclass_of_a_built_in_layer_runs_its_own_code():
    class Doubled(dl.Dense):
        def forward(self, xp, w, x):
            return 2 * super().forward(xp, w, x)[0], x

        def backward(self, xp, w, x, dy):
            return super().backward(xp, w, x, 2 * dy)

    x = X.reshape(5, -1)
    plain, doubled = (dl.Sequential([kind(36, 3)], dtype="float64") for kind in (dl.Dense, Doubled))
    np.testing.assert_allclose(doubled(x), 2 * plain(x))
    np.testing.assert_allclose(doubled.jacobian(x), 2 * plain.jacobian(x))
