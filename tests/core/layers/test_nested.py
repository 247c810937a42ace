"""Residual networks and transformers against three oracles: differences, the reference and PyTorch."""

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.curvature.jacobian import Outer
from minidl.io import archive
from minidl.layers.composite import nested
from tests.core.cases import TOLERANCES, distance, nested_case
from tests.core.oracle import flat, torch_network, torch_objective
from tests.core.user_layers import Dropout, Gain

CASES = [nested_case(seed) for seed in range(12)]
RNG = np.random.default_rng(0)
IDS = RNG.integers(5, size=(12, 4))
TRANSFORMER = [
    *(dl.Embedding(5, 4), dl.Positions(4, 4)),
    *(dl.Residual([dl.LayerNorm(4), dl.SelfAttention(4, 2, causal=True)]), dl.SiLU(), dl.Dense(4, 5)),
]


def derivatives(case, backend, dtype):
    objective, rng = case.objective(backend, dtype), np.random.default_rng(0)
    model, w = objective.model, objective.model.params
    z = model(case.x)
    products = model.jvp(case.x, rng.normal(size=w.shape)), model.vjp(case.x, rng.normal(size=z.shape))
    results = z, *objective.value_and_grad(w), objective.per_sample_grads(w), *products
    assert all(result.dtype == dtype for result in results)
    return [model.backend.to_host(result) for result in results]


def test_the_cases_cover_what_they_should():
    layers = [layer for case in CASES for layer in nested(case.layers)]
    new = {dl.Residual, dl.LayerNorm, dl.GroupNorm, dl.SiLU, dl.Embedding, dl.Positions, dl.SelfAttention}
    assert new <= set(map(type, layers))
    assert any(dl.Residual in map(type, each.layers) for each in layers if type(each) is dl.Residual)
    assert {type(case.loss) for case in CASES if case.y.shape[:2] == case.x.shape[:2]} >= {dl.MSE, dl.Hinge}


@pytest.mark.parametrize("case", CASES)
def test_derivatives_match_differences(case):
    objective, h = case.objective("numpy"), 1e-7
    w, infer, x = objective.model.params, objective.model.network.infer, objective.x
    v = np.random.default_rng(0).normal(size=w.size)
    _, _, g, rows, Jv, _ = derivatives(case, "numpy", "float64")
    assert g @ v == pytest.approx(
        (objective.value(w + h * v) - objective.value(w - h * v)) / (2 * h), rel=1e-5
    )
    assert distance(Jv, (infer(w + h * v, x) - infer(w - h * v, x)) / (2 * h)) < 1e-6
    alone = [objective.batch(slice(n, n + 1)).value_and_grad(w)[1] for n in range(len(rows))[:3]]
    assert distance(rows[:3], alone) < 1e-10


@pytest.mark.parametrize("case", CASES)
def test_derivatives_match_the_reference(case, backend):
    expected = derivatives(case, "numpy", "float64")
    for dtype, tolerance in TOLERANCES.items():
        assert max(map(distance, derivatives(case, backend, dtype), expected)) < tolerance


@pytest.mark.parametrize("case", CASES)
def test_derivatives_match_pytorch(case, torch):
    z, f, g, _, Jv, Jtu = derivatives(case, "numpy", "float64")
    value, weights = torch_objective(torch, case)
    assert f == pytest.approx(value.item(), rel=1e-10)
    assert distance(g, flat(torch, torch.autograd.grad(value, weights)).numpy()) < 1e-10

    twin, x, rng = torch_network(torch, case), torch.from_numpy(case.x), np.random.default_rng(0)
    v, u = (
        torch.from_numpy(rng.normal(size=g.size)),
        torch.tensor(rng.normal(size=z.shape), requires_grad=True),
    )
    outputs = twin(x.double() if x.is_floating_point() else x)
    pulled = flat(torch, torch.autograd.grad(outputs, list(twin.parameters()), u, create_graph=True))
    assert distance(Jtu, pulled.detach().numpy()) < 1e-10
    assert distance(Jv, torch.autograd.grad(pulled @ v, u)[0].numpy()) < 1e-10


def test_weights_come_from_pytorch_under_its_keys(torch):
    twin, model = torch_network(torch, CASES[0]), dl.Sequential(CASES[0].layers, seed=1, dtype="float64")
    model.load_state_dict(twin.state_dict())
    assert distance(model(CASES[0].x), twin(torch.from_numpy(CASES[0].x)).detach().numpy()) < 1e-10


@pytest.mark.parametrize("solver", ["sample", "parameter", "cg"])
def test_gauss_newton_on_tokens(solver, backend):
    model = dl.Sequential(TRANSFORMER, dtype="float64", backend=backend)
    objective, w, host = (
        dl.Objective(model, dl.CrossEntropy(), IDS[:3], IDS[3:6]),
        model.params,
        model.backend.to_host,
    )
    g, rows = host(objective.value_and_grad(w)[1]), host(objective.per_sample_grads(w))
    J, e = host(model.jacobian(IDS[:3])).reshape(12, 5, -1), np.exp(host(model(IDS[:3]))).reshape(12, 5)
    p = e / e.sum(axis=1, keepdims=True)
    squares = ((p - np.eye(5)[IDS[3:6].ravel()]) ** 2).reshape(3, -1).sum(axis=1) / 4
    exact = sum(J_t.T @ (np.diag(p_t) - np.outer(p_t, p_t)) @ J_t for J_t, p_t in zip(J, p)) / 12
    for one_row, G in ((False, exact), (True, (rows.T / squares) @ rows / 3)):
        step = objective.gauss_newton(w, solver=solver, one_row=one_row, cg_iterations=200).solve(0.1)
        assert distance(host(step), np.linalg.solve(G + 0.1 * np.eye(w.size), -g)) < 1e-8


def test_dense_layers_in_a_residual_stay_factored(backend):
    block = dl.Residual([dl.Dense(4, 30), dl.SiLU(), dl.Residual([dl.Dense(30, 30)]), dl.Dense(30, 4)])
    model = dl.Sequential([block], backend=backend)
    G = dl.Objective(model, dl.MSE(), IDS, IDS).gauss_newton(model.params)
    assert [type(block) for block in G.J.blocks] == [Outer] * 3 and G.budget.row_size == 34 + 60 + 34


def test_a_residuals_own_methods_agree_with_its_stage():
    class Own(dl.Residual):
        pass

    def results(kind):
        block = kind([dl.Dense(2, 2), dl.Tanh(), kind([Gain(), dl.SiLU()])])
        model = dl.Sequential([dl.Dense(4, 2), block], dtype="float64")
        objective, w = dl.Objective(model, dl.MSE(), IDS, IDS[:, :2]), model.params
        return objective.value_and_grad(w)[1], objective.per_sample_grads(w), objective.hvp(w, w)

    assert max(map(distance, results(Own), results(dl.Residual))) < 1e-8


@pytest.mark.parametrize("name", optim.NAMES)
def test_every_optimizer_trains_a_transformer(name):
    model = dl.Sequential(TRANSFORMER, backend="numpy")
    objective = dl.Objective(model, dl.CrossEntropy(), IDS, IDS)
    before = objective.value(model.params)
    dl.descend(objective, optim.make(name), steps=3, batch_size=None)
    assert objective.value(model.params) < before


def test_accuracy_counts_tokens(backend):
    model = dl.Sequential(TRANSFORMER, backend=backend)
    y = model.backend.to_host(model(IDS)).argmax(axis=2)
    y[:, 0] = (y[:, 0] + 1) % 5
    assert dl.Objective(model, dl.CrossEntropy(), IDS, y).evaluate(model.params)[1] == 0.75


def test_a_causal_model_gives_a_prefix_the_same_outputs(backend):
    model = dl.Sequential(TRANSFORMER, dtype="float64", backend=backend)
    assert distance(*(model.backend.to_host(model(x))[:, :2] for x in (IDS, IDS[:, :2]))) < 1e-12


@pytest.mark.parametrize("case", CASES[:3])
def test_a_nested_model_is_saved_whole(case, tmp_path):
    model = case.objective("numpy").model
    model.save(tmp_path / "model")
    loaded = dl.load(tmp_path / "model", "numpy")
    assert loaded.layers == model.layers and (loaded(case.x) == model(case.x)).all()


@pytest.mark.parametrize("layer", [dl.Residual([dl.LayerNorm(10**12)]), dl.SelfAttention(10**6, 1)])
def test_a_file_cannot_claim_more_weights_than_it_holds(layer, tmp_path):
    description = {"layers": [dl.io.saving.describe_layer(layer)], "dtype": "float32", "classes": None}
    archive.write(tmp_path / "model", {"model": description}, {"params": np.zeros(3)})
    with pytest.raises(ValueError, match="more weights than it holds"):
        dl.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([[0, 1, 5]], [[0, 0, 0]], r"0 to 4, but x\[0, 2\] is 5"),
        ([[0, -1]], [[0, 0]], "is -1"),
        ([[1 + 1e-9]], [[0]], "whole numbers"),
        ([[np.nan]], [[0]], "not finite"),
        (np.zeros((2, 5)), np.zeros((2, 5)), r"\(Positions\).*up to 4 tokens"),
        (np.zeros((2, 4, 1)), np.zeros((2, 4)), r"\(Embedding\).*one row of token ids"),
        (IDS, IDS[:, 0], "a target for each token"),
        (IDS, IDS.T, "a target for each token"),
        (IDS, IDS + 1, "label 5 .* out of range"),
    ],
)
def test_bad_tokens_are_refused_before_any_layer_runs(x, y, cause, backend):
    model = dl.Sequential(TRANSFORMER, backend=backend)
    model.network.infer = model.network.forward = None
    with pytest.raises(ValueError, match=cause):
        dl.Objective(model, dl.CrossEntropy(), x, y)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (lambda: [dl.Residual([dl.Dense(4, 1)])], r"keep the shape \(4,\), but they give \(1,\)"),
        (lambda: [dl.Residual([dl.ReLU(), Dropout()])], r"layer 0 \(Residual\): layer 1 \(Dropout\).*random"),
        (lambda: [dl.Residual([])], "at least one layer"),
        (lambda: [dl.Residual(dl.ReLU())], "list of layers"),
        (lambda: [dl.Residual([dl.Embedding(5, 4)])], "first layer"),
        (lambda: [dl.ReLU(), dl.Embedding(5, 4)], "first layer"),
        (lambda: [dl.SelfAttention(4, 3)], "split into 3 heads"),
        (lambda: [dl.SelfAttention(4, 2)], "takes sequences"),
        (lambda: [dl.GroupNorm(3, 4)], "split into 3 groups"),
        (lambda: [dl.GroupNorm(1, 3)], "takes 3 channels"),
        (lambda: [dl.LayerNorm(3)], "takes 3 features"),
    ],
)
def test_a_bad_model_is_named(layers, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        dl.Sequential(layers())(IDS)
