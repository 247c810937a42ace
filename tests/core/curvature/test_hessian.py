import numpy as np
import pytest

import minidl as dl
from minidl.curvature.lanczos import largest_eigenvalues
from minidl.stages import LayerStage
from minidl.tasks.rl.loss import TemporalDifference
from tests.core.cases import TOLERANCES, distance, nested_case, random_case
from tests.core.oracle import flat, torch_objective
from tests.core.user_layers import Gain

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(9, 2)), RNG.integers(3, size=9)
CASES = [random_case(seed) for seed in range(12)] + [nested_case(seed) for seed in range(12)]


def product(case, v, backend="numpy", dtype="float64"):
    objective = case.objective(backend, dtype)
    Hv = objective.hvp(objective.model.params, v)
    assert Hv.dtype == dtype
    return objective.backend.to_host(Hv)


def direction(case, seed=0):
    return np.random.default_rng(seed).normal(size=case.objective("numpy").model.params.size)


def small(layers=None, loss=None, y=Y, backend="numpy", dtype="float64"):
    layers = layers or [dl.Dense(2, 12), dl.Tanh(), dl.Dense(12, 3)]
    model = dl.Sequential(layers, dtype=dtype, backend=backend)
    return dl.Objective(model, loss or dl.CrossEntropy(), X, y, l2=0.01), model.params


def by_differences(objective, w, v, h=1e-6):
    return (objective.value_and_grad(w + h * v)[1] - objective.value_and_grad(w - h * v)[1]) / (2 * h)


@pytest.mark.parametrize("case", CASES)
def test_products_are_symmetric_and_match_differences(case):
    objective, u, v = case.objective("numpy"), direction(case, 1), direction(case)
    Hv = product(case, v)
    assert u @ Hv == pytest.approx(v @ product(case, u), rel=1e-9)
    assert distance(Hv, by_differences(objective, objective.model.params, v, 1e-8)) < 1e-5


@pytest.mark.parametrize("case", CASES)
def test_products_match_the_reference(case, backend):
    v = direction(case)
    for dtype, tolerance in TOLERANCES.items():
        assert distance(product(case, v, backend, dtype), product(case, v)) < tolerance


@pytest.mark.parametrize("case", CASES)
def test_products_match_pytorchs_double_backward(case, torch):
    (f, weights), v = torch_objective(torch, case), direction(case)
    g = flat(torch, torch.autograd.grad(f, weights, create_graph=True))
    Hv = flat(torch, torch.autograd.grad(g @ torch.from_numpy(v), weights))
    assert distance(product(case, v), Hv.numpy()) < 1e-10


def test_a_users_layer_and_loss_get_a_default(backend):
    y = np.stack([Y, X[:, 0]], axis=1)
    layers = [dl.Rescale(2), Gain(), dl.Dense(2, 2), dl.Tanh(), Gain(), dl.Dense(2, 3), dl.Rescale(3)]
    objective, w = small(layers, TemporalDifference(), y, backend)
    host = objective.backend.to_host
    assert distance(host(objective.hvp(w, w)), host(by_differences(objective, w, w))) < 1e-8


def test_the_default_ignores_a_jump_in_the_gradient():
    x = np.array([[1e-8, -1e-8, 1.0]])
    hx, _ = dl.Layer.hvp(dl.ReLU(), np, {}, x, None, np.ones((1, 3)), {}, np.ones((1, 3)))
    assert not hx.any()


def test_a_rewritten_layer_does_not_inherit_the_old_second_derivative():
    class Sine(dl.ReLU):
        def forward(self, xp, w, x):
            return xp.sin(x), xp.cos(x)

    objective, w = small([dl.Dense(2, 3), Sine()])
    assert distance(objective.hvp(w, w), by_differences(objective, w, w)) < 1e-8


def test_a_users_backend_need_not_know_of_products():
    class FirstOrder:
        def __init__(self, stage):
            self.size, self.forward = stage.size, stage.forward

        infer = None

    class Own(dl.Backend):
        def stages(self, layers):
            return [FirstOrder(stage) for stage in super().stages(layers)]

    (own, w), (reference, _) = small(backend=Own()), small()
    np.testing.assert_array_equal(own.hvp(w, w), reference.hvp(w, w))


@pytest.mark.parametrize(("memory", "chunks", "kept"), [(10**6, 1, 1), (4000, 5, 2), (1, 9, 0)])
def test_an_operator_reuses_the_passes_that_fit_in_its_memory(memory, chunks, kept, monkeypatch):
    objective, w = small()
    expected, H = objective.hvp(w, w), objective.hessian_operator(w, memory=memory)
    v, calls, forward = w.copy(), [], LayerStage.forward
    w += 1  # the operator stays at its own point
    H @ w
    monkeypatch.setattr(LayerStage, "forward", lambda *arguments: calls.append(1) or forward(*arguments))
    assert distance(H @ v, expected) < 1e-12
    assert len(calls) == 3 * (chunks - kept)


@pytest.mark.parametrize("k", [1, 4, 75])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-5)])
def test_eigenvalues_match_the_dense_hessians(k, dtype, tolerance, backend):
    reference, w = small()
    expected = np.linalg.eigvalsh(reference.hessian(w))[::-1]
    objective, w = small(backend=backend, dtype=dtype)
    np.testing.assert_allclose(objective.eigenvalues(w, k), expected[:k], atol=tolerance * expected[0])


@pytest.mark.parametrize(
    "spectrum",
    [
        [5, 5, 5, 4, 4, *np.linspace(0, 3, 295)],
        [1e-3, *np.linspace(-100, 0, 299)],
        [1.001, *np.ones(299)],
        np.zeros(300),
        1e-30 * np.arange(300),
        -np.arange(1, 301),
    ],
    ids=["repeated", "mostly negative", "nearly equal", "zero", "tiny", "negative"],
)
@pytest.mark.parametrize("k", [1, 6])
def test_lanczos_on_hard_spectra(spectrum, k):
    d = np.array(spectrum, float)
    found = largest_eigenvalues(dl.get_backend("numpy"), lambda v: d * v, d, k)
    np.testing.assert_allclose(found, np.sort(d)[::-1][:k], rtol=0, atol=1e-10 * abs(d).max())


def test_eigenvalues_refuse_a_bad_count_and_report_trouble_as_nan():
    objective, w = small()
    for k in (0, 1.5, 76):
        with pytest.raises(ValueError, match="k must be"):
            objective.eigenvalues(w, k)
    assert np.isnan(objective.eigenvalues(w * np.nan, 2)).all()
