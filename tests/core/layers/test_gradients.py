"""Random architectures against three oracles: finite differences, the reference backend and PyTorch."""

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from tests.core.cases import BATCHES, TOLERANCES, distance, random_case
from tests.core.oracle import flat, torch_objective

SEEDS = range(24)


def torch_value_and_grad(torch, case):
    f, weights = torch_objective(torch, case)
    return f.item(), flat(torch, torch.autograd.grad(f, weights)).numpy()


def test_the_random_cases_cover_what_they_should():
    cases = [random_case(seed) for seed in SEEDS]
    layers = [layer for case in cases for layer in case.layers]
    assert len({type(layer) for layer in layers}) == 8
    assert {len(case.x) for case in cases} == set(BATCHES)
    assert any(each.stride > 1 and each.padding for each in layers if isinstance(each, dl.Conv2d))
    for pool in (dl.MaxPool2d, dl.AvgPool2d):
        gaps = {np.sign(each.step - each.kernel_size) for each in layers if isinstance(each, pool)}
        assert gaps == {-1, 0, 1}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_gradients_match_finite_differences(seed, name):
    case = random_case(seed)
    model = case.objective(name).model
    dl.check_model(model, case.loss, case.x[:3], case.y[:3], l2=case.l2, seed=seed).assert_ok()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_gradients_match_the_reference(seed, dtype, backend):
    case = random_case(seed)
    for ours, reference in zip(case.value_and_grad(backend, dtype), case.value_and_grad("numpy")):
        assert distance(ours, reference) < TOLERANCES[dtype]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_gradients_match_pytorch(seed, dtype, backend, torch):
    case = random_case(seed)
    for ours, theirs in zip(case.value_and_grad(backend, dtype), torch_value_and_grad(torch, case)):
        assert distance(ours, theirs) < TOLERANCES[dtype]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_jacobian_and_its_two_products_agree(seed, backend):
    case, rng = random_case(seed), np.random.default_rng(seed)
    model = case.objective(backend).model
    host = model.backend.to_host
    J = host(model.jacobian(case.x))
    u, v = rng.normal(size=J.shape[:2]), rng.normal(size=J.shape[2])
    assert distance(host(model.jvp(case.x, v)), J @ v) < 1e-10
    assert distance(host(model.vjp(case.x, u)), np.tensordot(u, J)) < 1e-10


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_per_sample_gradients_are_those_of_single_samples(seed, dtype, backend):
    case = random_case(seed)
    objective, reference = case.objective(backend, dtype), case.objective("numpy")
    rows = objective.backend.to_host(objective.per_sample_grads(objective.model.params))
    chosen = [0, len(rows) // 2, len(rows) - 1]
    alone = [reference.batch(slice(n, n + 1)).value_and_grad(reference.model.params)[1] for n in chosen]
    assert distance(rows[chosen], alone) < TOLERANCES[dtype]
    assert distance(rows.mean(axis=0), case.value_and_grad("numpy")[1]) < TOLERANCES[dtype]


LAYERS = [
    (dl.Dense(5, 3), (4, 5)),
    (dl.Conv2d(2, 3, 3), (2, 2, 5, 6)),
    (dl.Conv2d(2, 3, 3, stride=2, padding=1), (3, 2, 7, 6)),
    (dl.Conv2d(1, 2, 2, stride=3, padding=2), (1, 1, 5, 7)),
    (dl.MaxPool2d(2), (2, 2, 5, 7)),
    (dl.MaxPool2d(3, stride=1), (2, 2, 5, 4)),
    (dl.AvgPool2d(2), (2, 2, 5, 7)),
    (dl.AvgPool2d(3, stride=2), (2, 2, 7, 6)),
    (dl.Flatten(), (3, 2, 3, 5)),
    (dl.ReLU(), (3, 2, 3, 5)),
    (dl.Tanh(), (3, 7)),
    (dl.Sigmoid(), (3, 7)),
    (dl.Rescale((2.0, -0.5), 1.0), (3, 2, 3, 3)),
]


@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=str)
def test_each_layers_jvp_is_the_adjoint_of_its_backward(layer, shape, backend):
    report = dl.check_layer(layer, shape, backend=backend)
    report.assert_ok()
    assert report.errors["jvp"] < 1e-12


@pytest.mark.parametrize(("layer", "shape"), LAYERS[:4], ids=str)
def test_each_layers_per_sample_gradients_match_the_default_loop(layer, shape):
    rng = np.random.default_rng(0)
    w, x = layer.init(rng), rng.normal(size=shape)
    y, cache = layer.forward(np, w, x)
    arguments = np, w, x, cache, rng.normal(size=y.shape)
    fast, slow = layer.per_sample_grads(*arguments), dl.Layer.per_sample_grads(layer, *arguments)
    assert all(distance(fast[name], slow[name]) < 1e-12 for name in w)


def test_strided_padded_convolution_sends_its_gradient_to_the_right_places(backend):
    """A 3×3 kernel on one padded row of four: only the kernel's middle row meets the data."""
    layers = [dl.Conv2d(4, 1, 1), dl.Conv2d(1, 1, 3, stride=2, padding=1), dl.Flatten()]
    model = dl.Sequential(layers, backend=backend)
    model.params = np.ones(model.params.size)
    # Channel c is 1 at place c alone, so the first layer's weight gradient is the second's input gradient.
    gradient = model.backend.to_host(model.vjp(np.eye(4).reshape(1, 4, 1, 4), np.ones((1, 2))))
    assert gradient[:4].tolist() == [1, 2, 1, 1]


@pytest.mark.parametrize("name", ["adam", "lbfgs", "lm"])
def test_the_same_seed_gives_the_same_run(name, backend):
    case = random_case(10)

    def run(model_seed, order_seed):
        model = dl.Sequential(case.layers, seed=model_seed, backend=backend)
        dl.fit(model, case.loss, optim.make(name), case.x, case.y, epochs=2, batch_size=24, seed=order_seed)
        return model.backend.to_host(model.params)

    assert np.array_equal(run(1, 1), run(1, 1))
    assert not np.array_equal(run(1, 1), run(1, 2))
    assert not np.array_equal(run(1, 1), run(2, 1))
