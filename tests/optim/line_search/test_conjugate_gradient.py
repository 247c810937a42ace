import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.problems import Function
from minidl.optim.line_search import conjugate_gradient as cg
from tests.optim.problems import START, path, positive_definite, quadratic, rosenbrock, rosenbrock_gradient


@pytest.mark.parametrize(
    ("name", "beta"), [("fr", 5 / 10), ("pr", -2 / 10), ("pr+", 0), ("hs", -2 / 6), ("dy", 5 / 6)]
)
def test_each_beta_by_hand(name, beta):
    g, g0, d = np.array([2.0, 1]), np.array([3.0, 1]), np.array([-6.0, 5])
    assert cg.BETAS[name](g, g0, g - g0, d) == pytest.approx(beta)


@pytest.mark.parametrize("beta", cg.BETAS)
def test_exact_steps_are_conjugate_and_finish_n_dimensions_in_n(beta):
    A, x0 = positive_definite(6), np.ones(6)
    points = path(optim.ConjugateGradient(beta, "exact"), quadratic(A), x0, 6)
    steps = np.diff([x0, *points], axis=0)
    products = steps @ A @ steps.T
    np.testing.assert_allclose(products, np.diag(np.diag(products)), atol=1e-9)
    assert abs(points[-2]).max() > 1e-3
    assert abs(points[-1]).max() < 1e-9


@pytest.mark.parametrize("beta", cg.BETAS)
def test_two_steps_by_hand(beta):
    problem, x = quadratic(np.diag([1.0, 10])), np.array([10.0, 1])
    optimizer, g0 = optim.ConjugateGradient(beta, "exact"), np.array([10.0, 10])
    assert optimizer.step(problem, x).step_size == pytest.approx(2 / 11)
    g = problem.derivative(x)
    optimizer.step(problem, x)
    np.testing.assert_allclose(optimizer.d, -g - 81 / 121 * g0)
    np.testing.assert_allclose(x, 0, atol=1e-12)


@pytest.mark.parametrize("beta", cg.BETAS)
@pytest.mark.parametrize("g1", [-2.0, 1.0])
@pytest.mark.parametrize("powell", [0.2, None])
def test_an_uphill_or_undefined_direction_is_never_taken(beta, g1, powell):
    optimizer, x = optim.ConjugateGradient(beta, "fixed", lr=1.0, restart=powell), np.zeros(1)
    optimizer.step(Function(np.sum, lambda x: [1.0]), x)
    step = optimizer.step(Function(lambda x: g1 * x[0], lambda x: [g1]), x)
    assert step.accepted
    assert -np.inf < g1 * optimizer.d[0] < 0
    if powell or beta == "pr":
        assert optimizer.d[0] == -g1


@pytest.mark.parametrize("method", ["cg", "cg-fr", "cg-pr", "cg-hs", "cg-dy"])
def test_crosses_rosenbrocks_valley(method):
    result = optim.minimize(rosenbrock, START, rosenbrock_gradient, method)
    assert result.success
    assert result.nit < 100
    np.testing.assert_allclose(result.x, 1, atol=1e-5)
