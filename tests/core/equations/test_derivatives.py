import numpy as np
import pytest

import minidl as dl
from tests.core.equations.systems import INSIDE, assert_close, differences, network, torch_derivatives


def test_derivatives_match_finite_differences(backend):
    reference, (u, du, d2u) = network(), network(backend).derivatives(INSIDE)
    assert_close(u, reference(INSIDE), 1e-14)
    assert_close(du, differences(reference, INSIDE))
    assert_close(d2u, differences(lambda x: reference.derivatives(x)[1], INSIDE))


def test_derivatives_match_pytorch(torch):
    model = network()
    expected = torch_derivatives(torch, model)(torch.tensor(model.params), torch.tensor(INSIDE))
    for ours, theirs in zip(model.derivatives(INSIDE), expected):
        assert_close(ours, theirs.numpy(), 1e-13)


def test_a_float32_model_has_derivatives_too_and_chunks_change_nothing(monkeypatch):
    model = dl.Sequential([dl.Dense(3, 5), dl.Tanh(), dl.Dense(5, 2)], backend="numpy")
    expected = model.to(dtype="float64").derivatives(INSIDE)
    monkeypatch.setattr(model.backend, "chunk_activations", 1000)
    for found, exact in zip(model.derivatives(INSIDE), expected):
        assert found.dtype == np.float32
        assert_close(found, exact, 1e-6)


class Sine(dl.Tanh):
    def forward(self, xp, w, x):
        return xp.sin(x), xp.cos(x)


class Frozen(dl.Dense):
    def weight_grads(self, xp, w, x, dy):
        return {name: 0 * a for name, a in w.items()}


class Wide(dl.Dense):
    def init(self, rng):
        return {name: 5 * a for name, a in super().init(rng).items()}


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (dl.ReLU(), r"layer 1 \(ReLU\) has no second derivative"),
        (dl.Residual([dl.Tanh(), dl.ReLU()]), r"layer 1.1 \(ReLU\)"),
        (dl.LayerNorm(3), r"layer 1 \(LayerNorm\)"),
        (Sine(), r"layer 1 \(Sine\) rewrites Tanh"),
        (Frozen(3, 3), r"layer 1 \(Frozen\) rewrites Dense"),
    ],
)
def test_other_layers_are_refused_by_name(layer, message):
    model = dl.Sequential([dl.Dense(3, 3), layer], dtype="float64", backend="numpy")
    with pytest.raises(ValueError, match=message):
        model.derivatives(INSIDE)
    with pytest.raises(ValueError, match=message):
        dl.Equations(model, [(INSIDE, lambda x, u, du, d2u: u)])


def test_a_subclass_may_choose_its_initial_weights():
    model = dl.Sequential([Wide(3, 2), dl.Tanh()], dtype="float64", backend="numpy")
    assert_close(model.derivatives(INSIDE)[1], differences(model, INSIDE))
