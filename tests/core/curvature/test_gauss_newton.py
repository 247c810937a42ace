import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks import networks
from tests.core.user_layers import Gain
from tests.fuzz import allocating_under

SOLVERS = ["sample", "parameter", "cg"]
LAYERS = [dl.Conv2d(1, 2, 3), dl.Tanh(), Gain(), dl.Flatten(), dl.Dense(18, 5), dl.ReLU(), dl.Dense(5, 3)]


def problem(backend, loss, l2=0.0, layers=LAYERS, samples=9, shape=(1, 5, 5)):
    rng = np.random.default_rng(0)
    model = dl.Sequential(layers, dtype="float64", backend=backend)
    x, y = rng.normal(size=(samples, *shape)), rng.integers(3, size=samples)
    return dl.Objective(model, loss, x, y, l2), model.params, model.backend.to_host


def by_definition(objective):
    """Σ Jᵀ∇²ℓ J / N + l2·I, with ∇²ℓ from differences of the loss's gradient."""
    host, model = objective.backend.to_host, objective.model
    J, z, y = host(model.jacobian(objective.x)), host(model(objective.x)), host(objective.y)
    slopes = [[objective.loss.gradients(np, z + h * e, y) for e in np.eye(3)] for h in (1e-5, -1e-5)]
    H = (np.array(slopes[0]) - slopes[1]) / 2e-5
    return np.einsum("nip,inj,njq->pq", J, H, J, optimize=True) / len(z) + objective.l2 * np.eye(J.shape[2])


def assert_close(actual, expected, tolerance=1e-8):
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("loss", "l2"), [(dl.MSE(), 0), (dl.CrossEntropy(), 0.02), (dl.Hinge(), 0)], ids=str)
def test_every_solver_matches_the_definition(solver, loss, l2, backend):
    objective, w, host = problem(backend, loss, l2)
    G, expected = objective.gauss_newton(w, solver=solver, cg_iterations=500), by_definition(objective)
    f, g = objective.value_and_grad(w)
    c, D = host(w)[::-1].copy(), np.linspace(0.5, 2, w.size)
    assert float(G.value) == pytest.approx(float(f))
    assert_close(host(G.gradient), g := host(g))
    assert_close(host(G.dense()), expected)
    assert_close(host(G.diagonal()), np.diag(expected))
    assert_close(host(G @ c), expected @ c)
    damped = expected + 0.01 * np.eye(w.size)
    assert_close(host(G.solve(0.01)), np.linalg.solve(damped, -g))
    assert_close(host(G.solve(0.01, centre=c)), np.linalg.solve(damped, 0.01 * c - g))
    assert_close(host(G.solve(0.01, D, c)), np.linalg.solve(expected + np.diag(0.01 * D), 0.01 * D * c - g))


@pytest.mark.parametrize(("samples", "solver"), [(64, "sample"), (700, "parameter")])
def test_the_default_step_on_2000_parameters_matches_a_dense_solve(samples, solver):
    layers = [dl.Conv2d(2, 6, 3), dl.ReLU(), dl.MaxPool2d(2), dl.Flatten(), dl.Dense(54, 32), dl.Tanh()]
    objective, w, _ = problem("numba", dl.MSE(), 0, [*layers, dl.Dense(32, 3)], samples, (2, 8, 8))
    J = objective.model.to("numpy").jacobian(objective.x).reshape(-1, w.size)
    r = (objective.model(objective.x) - objective.y).ravel()
    expected = -np.linalg.solve(2 * J.T @ J / r.size + 1e-3 * np.eye(w.size), 2 * J.T @ r / r.size)
    G = objective.gauss_newton(w)
    assert (w.size, G.solver) == (1973, solver)
    assert_close(G.solve(1e-3), expected)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("memory", [6_000, 52_000])
def test_a_small_budget_changes_no_result(solver, memory, backend):
    objective, w, host = problem(backend, dl.CrossEntropy(), 0.01)
    whole, G = objective.gauss_newton(w), objective.gauss_newton(w, solver=solver, memory=memory)
    assert_close(host(G.solve(0.1, centre=w)), host(whole.solve(0.1, centre=w)))
    assert_close(host(G.diagonal()), host(whole.diagonal()))
    assert float(G.value) == pytest.approx(float(whole.value))
    assert float(G.residual_variance) == pytest.approx(float(whole.residual_variance))
    assert len(G.linear.chunks) > 1 and (G.budget.groups() > 1) == (memory == 6_000)


IMAGES = [dl.Conv2d(1, 8, 3), dl.ReLU(), dl.MaxPool2d(8), dl.Flatten(), dl.Dense(200, 3)]
WIDE = [dl.Conv2d(1, 64, 1), dl.Conv2d(64, 64, 3), dl.Flatten(), dl.Dense(64, 3)]


@pytest.mark.parametrize(
    ("layers", "shape", "samples", "one_row", "solver"),
    [
        ([dl.Dense(4, 3000)], (4,), 64, False, "cg"),
        ([dl.Dense(1, 200)], (1,), 16, False, "parameter"),
        (IMAGES, (1, 42, 42), 100, True, "sample"),
        (WIDE, (1, 3, 3), 60, True, "sample"),
    ],
    ids=["3,000 classes", "200 classes", "large images", "wide convolutions"],
)
def test_a_step_stays_within_its_memory(layers, shape, samples, one_row, solver):
    objective, w, _ = problem("numpy", dl.CrossEntropy(), 0, layers, samples, shape)
    objective.batch(slice(1)).gauss_newton(w, one_row=True).solve(1.0)  # imports SciPy
    with allocating_under(8e6 + 8 * w.nbytes):
        G = objective.gauss_newton(w, one_row=one_row, memory=8 * 10**6, cg_iterations=5)
        assert G.solve(1.0) @ G.gradient < 0
    assert G.solver == solver


def test_the_solver_follows_the_size_and_the_memory():
    model = dl.Sequential(networks.layers("cifar10"))
    objective = dl.Objective(model, dl.MSE(), np.zeros((1000, 3, 32, 32)), np.zeros(1000, int))
    assert objective.gauss_newton(model.params).solver == "cg"
    assert objective.gauss_newton(model.params, one_row=True).solver == "sample"
    assert objective.batch(slice(128)).gauss_newton(model.params).solver == "sample"
    assert objective.batch(slice(128)).gauss_newton(model.params, memory=10**6).solver == "cg"
    with pytest.raises(MemoryError, match=r"15\.4 GB.*G @ v"):
        objective.gauss_newton(model.params).dense()


def test_a_second_solve_reuses_the_gram_matrix(monkeypatch):
    objective, w, _ = problem("numpy", dl.MSE())
    expected, G = objective.gauss_newton(w).solve(10.0), objective.gauss_newton(w)
    G.solve(1.0)
    monkeypatch.setattr(objective.backend, "gram", None)
    monkeypatch.setattr(objective.model, "network", None)
    np.testing.assert_array_equal(G.solve(10.0), expected)


@pytest.mark.parametrize("loss", [dl.MSE(), dl.CrossEntropy(), dl.Hinge()], ids=str)
def test_one_row_a_sample_keeps_the_gradient(loss, backend):
    objective, w, host = problem(backend, loss)
    G = objective.gauss_newton(w, one_row=True)
    r, grads = host(G.r), host(objective.per_sample_grads(w))
    assert_close(host(G.gradient), grads.mean(axis=0))
    assert_close(host(G.dense()), (grads.T / r**2) @ grads / 9)
    assert float(G.residual_variance) == pytest.approx(np.mean(r**2) / 9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_diagonal_damping_by_hand(solver, backend):
    """The rows of J are (1, 2) and (0, 1), and r = (1, 1)."""
    model = dl.Sequential([Gain(), Sum()], dtype="float64", backend=backend)
    model.params = [0, 0]
    G = dl.Objective(model, dl.MSE(), [[1, 2], [0, 1]], [-1, -1]).gauss_newton(model.params, solver=solver)
    np.testing.assert_allclose(model.backend.to_host(G.solve(1.0, G.diagonal())), -0.25)


class Sum(dl.Layer):
    def forward(self, xp, w, x):
        return x.sum(axis=1, keepdims=True), x

    def backward(self, xp, w, x, dy):
        return dy * xp.ones_like(x), {}


def test_diagonal_damping_survives_a_dead_unit(backend):
    objective, w, _ = problem(backend, dl.MSE())
    objective.model.unflatten(w)["4.bias"][0] = -100
    assert optim.LevenbergMarquardt(scaling="diagonal").step(objective, w).accepted


def test_a_linear_models_hessian_is_its_gauss_newton_matrix(backend):
    objective, w, host = problem(backend, dl.CrossEntropy(), 0.1, [dl.Dense(4, 3)], shape=(4,))
    assert_close(host(objective.hessian(w)), host(objective.gauss_newton(w).dense()))


@pytest.mark.parametrize("optimizer", [optim.LevenbergMarquardt, optim.StochasticLM])
def test_a_hinge_without_curvature_is_refused(optimizer):
    objective, w, _ = problem("numpy", dl.Hinge(p=1))
    with pytest.raises(ValueError, match="no curvature"):
        optimizer().step(objective, w)


SMOOTH = [dl.Conv2d(1, 2, 3), dl.Tanh(), dl.Flatten(), dl.Dense(18, 5), dl.Sigmoid(), dl.Dense(5, 3)]


def acceleration_by_definition(objective, p, damping, D):
    """From second differences of the outputs, for a squared error."""
    model, w = objective.model.to("numpy"), objective.model.params
    J, z = model.jacobian(objective.x).reshape(-1, w.size), []
    for t in (-1e-3, 0, 1e-3):
        model.params = w + t * p / np.linalg.norm(p)
        z.append(model(objective.x).ravel())
    z_pp = (z[0] - 2 * z[1] + z[2]) / 1e-6 * (p @ p)
    return -np.linalg.solve(
        2 * J.T @ J / len(J) + np.diag(objective.l2 + damping * D), 2 * J.T @ z_pp / len(J)
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("dtype", "length", "tolerance"), [("float64", 0.01, 1e-5), ("float32", 0.01, 0.02)])
def test_the_acceleration_matches_its_definition(solver, dtype, length, tolerance, backend):
    reference, w, _ = problem("numpy", dl.MSE(), 0.01, SMOOTH)
    model = reference.model.to(backend, dtype)
    objective = dl.Objective(model, dl.MSE(), reference.x, reference.y, 0.01)
    G, host = objective.gauss_newton(model.params, solver=solver, memory=10**5), model.backend.to_host
    for scale in (None, np.linspace(0.5, 2, w.size)):
        p = host(G.solve(0.1, scale)).astype(float)
        p *= length / np.linalg.norm(p)
        expected = acceleration_by_definition(reference, p, 0.1, np.ones(w.size) if scale is None else scale)
        assert_close(host(G.acceleration(p, 0.1, scale)), expected, tolerance)


@pytest.mark.parametrize("solver", ["sample", "parameter"])
def test_the_acceleration_reuses_the_factor_only_for_the_same_damping(solver, monkeypatch):
    objective, w, _ = problem("numpy", dl.MSE(), 0, SMOOTH)
    G = objective.gauss_newton(w, solver=solver)
    p = G.solve(1.0)
    expected = G.acceleration(p, 0.1)
    G.solve(0.1)
    monkeypatch.setattr(objective.backend, "cholesky", None)
    np.testing.assert_array_equal(G.acceleration(p, 0.1), expected)
