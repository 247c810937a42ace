from itertools import pairwise

import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.problems import Function
from minidl.optim.line_search.newton import modified_newton_step
from minidl.optim.line_search.newton_cg import conjugate_steps
from tests.optim.problems import path, positive_definite, quadratic

A = positive_definite(5)


def exponential_bowl():
    """Σ exp(xᵢ) − xᵢ + ½ xᵀAx, with its minimum at 0."""
    return Function(
        lambda x: (np.exp(x) - x).sum() + x @ A @ x / 2,
        lambda x: np.expm1(x) + A @ x,
        hess=lambda x: np.diag(np.exp(x)) + A,
    )


def test_steepest_descent_zigzags_at_kantorovichs_rate():
    problem = quadratic(np.diag([1.0, 9]))
    points = path(optim.SteepestDescent("exact"), problem, [9, 1], 4)
    np.testing.assert_allclose(points, [[9 * 0.8**k, (-0.8) ** k] for k in range(1, 5)])


@pytest.mark.parametrize("method", ["newton", "dogleg", "trust-exact"])
def test_newtons_error_is_squared_at_each_step(method):
    errors = np.linalg.norm(path(optim.make(method), exponential_bowl(), np.full(5, 0.4), 3), axis=1)
    assert 0 < errors[-1] < 1e-7
    assert (errors[1:] < errors[:-1] ** 2 / 2).all()


@pytest.mark.parametrize("method", ["newton-cg", "trust-ncg"])
def test_inexact_newton_steps_converge_superlinearly(method):
    problem = exponential_bowl()
    norms = [
        np.linalg.norm(problem.value_and_grad(x)[1]) for x in path(optim.make(method), problem, np.ones(5), 7)
    ]
    near = [(a, b) for a, b in pairwise(norms) if 1e-10 < a < 1e-2]
    assert near and all(b < 1.1 * a**1.5 for a, b in near)


def test_newtons_step_by_hand():
    quartic = Function(lambda x: x[0] ** 4, lambda x: 4 * x**3, hess=lambda x: [[12 * x[0] ** 2]])
    np.testing.assert_allclose(path(optim.Newton(), quartic, [9], 2), [[6], [4]])


def test_an_indefinite_hessian_is_shifted_until_the_step_goes_downhill():
    g = np.array([3.0, 5])
    np.testing.assert_allclose(modified_newton_step(np.diag([-1.0, 3]), g), [-3, -1])  # τ = 2
    np.testing.assert_allclose(modified_newton_step(np.zeros((2, 2)), g), -g)
    B = np.array([[1.0, 4], [4, 1]])  # its eigenvalues are −3 and 5
    d = modified_newton_step(B, g)
    tau = (-g - B @ d) / d
    assert tau[0] == pytest.approx(tau[1]) and 3 < tau[0] <= 6 and g @ d < 0


def test_conjugate_steps_are_conjugate_and_solve_n_dimensions_in_n():
    g = np.arange(1.0, 6)
    steps = np.array([alpha * d for d, alpha in conjugate_steps(A, g, 0, 5)])
    products = steps @ A @ steps.T
    np.testing.assert_allclose(products, np.diag(np.diag(products)), atol=1e-9)
    np.testing.assert_allclose(A @ steps.sum(axis=0), -g)


@pytest.mark.parametrize(("size", "tolerance"), [(100, 0.3), (1e-2, 0.1)])
def test_conjugate_steps_stop_at_the_forcing_tolerance(size, tolerance):
    B, g = positive_definite(40), np.full(40, size / 40**0.5)
    points = np.cumsum([alpha * d for d, alpha in conjugate_steps(B, g, 0.3, 99)], axis=0)
    residuals = np.linalg.norm(points @ B + g, axis=1) / size
    assert residuals[-1] <= tolerance < residuals[:-1].min()


@pytest.mark.parametrize(("g", "expected"), [([1.0, 2], [-1, -2]), ([2.0, 1], [-10 / 3, -5 / 3])])
def test_newton_cg_stops_before_negative_curvature(g, expected):
    B = np.diag([1.0, -1])
    saddle = Function(lambda x: g @ x + x @ B @ x / 2, lambda x: g + B @ x, hess=lambda x: B)
    np.testing.assert_allclose(path(optim.NewtonCG("fixed"), saddle, [0, 0], 1)[0], expected)


@pytest.mark.parametrize("form", ["inverse", "hessian"])
def test_dfp_by_hand(form):
    dfp = optim.DFP(form, first_scale=None)
    dfp.learn(s=np.array([1.0, 0]), y=np.array([2.0, 1]))
    np.testing.assert_allclose(dfp.inverse_hessian(), [[0.7, -0.4], [-0.4, 0.8]])


def test_with_exact_steps_dfp_follows_bfgs_and_learns_the_inverse():
    dfp, bfgs = optim.DFP(line_search="exact"), optim.BFGS(line_search="exact")
    np.testing.assert_allclose(*(path(m, quadratic(A), np.ones(5), 5) for m in (dfp, bfgs)), atol=1e-8)
    np.testing.assert_allclose(dfp.matrix @ A, np.eye(5), atol=1e-7)


@pytest.mark.parametrize("size", [1e-320, 1e308])
@pytest.mark.parametrize("B", [[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[1, 0], [0, -1]]])
def test_the_modified_step_is_the_same_at_the_ends_of_the_floating_point_range(B, size):
    B, g = np.array(B, dtype=float), np.array([1.0, 0.5])
    assert modified_newton_step(size * B, size * g) == pytest.approx(modified_newton_step(B, g))
