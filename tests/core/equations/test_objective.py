import copy
from functools import cache

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.equations import jacobian as jacobian_module
from minidl.equations import parts as parts_module
from tests.core.equations.systems import (
    INSIDE,
    assert_close,
    differences,
    network,
    parts,
    residuals,
    system,
    torch_derivatives,
)

W = network().params
V = np.random.default_rng(1).normal(size=W.size)


def rho(w):
    return residuals(network(), parts(), w)


@cache
def jacobian():
    return differences(rho, W)


def rows_of(problem):
    G = problem.gauss_newton(problem.model.params)
    return problem.backend.xp.concatenate(list(G.J.rows()))


def test_the_value_is_the_sum_of_the_mean_squares(backend):
    problem = system(backend)
    expected = sum(np.mean(function(x, *network().derivatives(x)) ** 2) for x, function in parts())
    assert float(problem.value(W)) == pytest.approx(expected, rel=1e-13)
    assert problem.evaluate(W) == (pytest.approx(expected, rel=1e-13), None)


def test_derivatives_in_the_weights_match_finite_differences(backend):
    problem, J = system(backend), jacobian()
    G = problem.gauss_newton(W)
    assert_close(rows_of(problem), J)
    for gradient in problem.value_and_grad(W)[1], G.gradient, problem.per_sample_grads(W).mean(axis=0):
        assert_close(gradient, J.T @ rho(W))
    assert_close(G.dense(), J.T @ J)
    assert_close(G.diagonal(), (J * J).sum(axis=0))
    assert_close(G @ V, J.T @ (J @ V))
    along_v = differences(lambda t: system().value_and_grad(W + t * V)[1], np.zeros(1), 5e-4)
    assert_close(problem.hvp(W, V), along_v[:, 0])


def test_the_jacobian_and_the_hessian_match_pytorch(torch):
    derivatives, problem = torch_derivatives(torch, network()), system()

    def scaled(w):
        each = [f(torch.tensor(x), *derivatives(w, torch.tensor(x))) for x, f in parts(torch)]
        return torch.cat([(2 / r.numel()) ** 0.5 * r.t().ravel() for r in each])

    def f(w):
        return (scaled(w) ** 2).sum() / 2

    w = torch.tensor(W)
    assert_close(rows_of(problem), torch.func.jacrev(scaled)(w).numpy(), 1e-13)
    assert_close(problem.hessian(W), torch.func.jacrev(torch.func.grad(f))(w).numpy(), 1e-13)


@pytest.mark.parametrize("memory", [2**29, 1000])
@pytest.mark.parametrize("solver", ["sample", "parameter", "cg"])
def test_every_solver_gives_the_step_and_its_acceleration(solver, memory, backend, monkeypatch):
    monkeypatch.setattr(parts_module, "chunks", lambda _, x, __: [slice(0, 1), slice(1, None)])
    monkeypatch.setattr(jacobian_module, "DENSE_PIECE", 300)
    J, G = jacobian(), system(backend).gauss_newton(W, solver=solver, memory=memory)
    A = J.T @ J + 30 * np.eye(W.size)
    p = np.linalg.solve(A, -J.T @ rho(W))
    assert_close(G.solve(30.0), p, 1e-9)
    r_pp = (rho(W + 1e-3 * p) - 2 * rho(W) + rho(W - 1e-3 * p)) / 1e-6
    for length in 1.0, 1e-8:
        assert_close(G.acceleration(length * p, 30.0), length**2 * np.linalg.solve(A, -J.T @ r_pp), 2e-3)


def test_one_row_per_point_keeps_the_value_and_the_gradient(backend):
    problem = system(backend)
    G, (f, g) = problem.gauss_newton(W, one_row=True), system().value_and_grad(W)
    assert G.rows == len(problem) == 15
    assert float(G.value) == pytest.approx(f)
    assert_close(G.gradient, g)


def test_batches_keep_the_weight_of_each_part_and_the_data_of_each_point(backend):
    problem, order = system(backend), np.random.default_rng(0).permutation(15)
    batches = [problem.batch(problem.backend.asarray(rows)) for rows in order.reshape(5, 3)]
    assert_close(sum(batch.value_and_grad(W)[1] for batch in batches) / 5, system().value_and_grad(W)[1])
    each = system().per_sample_grads(W)
    assert_close(batches[2].per_sample_grads(W), each[order[6:9]])
    assert_close(batches[2].batch(slice(1, 2)).value_and_grad(W)[1], each[order[7]])


def decay(backend="numpy", width=4):
    """u′ = −u with u(0) = 1."""
    layers = [dl.Dense(1, width), dl.Tanh(), dl.Dense(width, 1)]
    model = dl.Sequential(layers, dtype="float64", backend=backend)
    t = np.linspace(0, 1, 23)[:, None]
    return dl.Equations(
        model, [(t, lambda t, u, du, d2u: du[:, 0] + u), ([[0]], lambda t, u, du, d2u: u - 1)]
    )


@pytest.mark.parametrize("batch_size", [None, 12])
@pytest.mark.parametrize("name", optim.NAMES)
def test_every_optimizer_descends_and_the_device_agrees(name, batch_size, cupy):
    host, device = decay(), decay("cupy")
    first = host.value(host.model.params)
    for problem in host, device:
        history = dl.descend(problem, optim.make(name), steps=6, batch_size=batch_size)
        assert history.status == "finished"
    assert host.value(host.model.params) < first
    assert float(device.value(device.model.params)) < first
    if name != "gauss-newton":  # its undamped system is singular, so rounding decides
        assert_close(device.model.params, host.model.params, 1e-5)


def test_lm_solves_an_equation_to_many_digits(backend):
    problem, t = decay(backend, 10), np.linspace(0, 1, 50)[:, None]
    dl.descend(problem, optim.LevenbergMarquardt(geodesic=True), steps=50)
    assert_close(problem.model(t), np.exp(-t), 1e-5)


def test_the_default_is_the_full_batch_and_a_copy_is_independent():
    problem = dl.Equations(decay().model, [(np.linspace(0, 1, 200)[:, None], lambda t, u, du, d2u: u - t)])
    twin, before = copy.deepcopy(problem), problem.value(problem.model.params)
    assert dl.descend(twin, optim.Adam(), steps=2).steps_per_epoch == 1
    assert twin.value(twin.model.params) < before == problem.value(problem.model.params)


def test_a_run_that_blows_up_has_diverged():
    assert dl.descend(decay(), optim.SGD(lr=3.0), steps=5, batch_size=None).status == "diverged"


def test_check_model_passes_and_finds_a_wrong_rule(backend, monkeypatch):
    report = dl.check_model(decay(backend))
    assert report.ok and not report.skipped
    monkeypatch.setattr(parts_module.Formula, "slopes", lambda *_: [{(0, ()): 1.0}])
    assert not dl.check_model(decay(backend)).ok


def value(x, u, du, d2u):
    return u


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dl.Equations(network(dtype="float32"), parts()), 'dtype="float64"'),
        (lambda: dl.Equations(network(), []), "parts is empty"),
        (lambda: dl.Equations(network(), (INSIDE, value)), "part 0 must be a pair"),
        (lambda: dl.Equations(network(), [(value, INSIDE)]), "part 0 must be a pair"),
        (lambda: dl.Equations(network(), [(INSIDE[0], value)]), r"part 0 \(value\): x must have shape"),
        (lambda: dl.Equations(network(), [(INSIDE[:0], value)]), "at least one point"),
        (lambda: dl.Equations(network(), [(INSIDE[:, :2], value)]), "cannot take x"),
        (lambda: dl.Equations(network(), [(INSIDE * np.nan, value)]), "not finite"),
        (lambda: dl.check_model(system(), dl.MSE()), "Equations alone"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
