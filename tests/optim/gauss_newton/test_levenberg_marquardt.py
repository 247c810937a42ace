import tracemalloc

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.optim.functions.problems import Residuals
from tests.optim.problems import START, linear_fit, path, valley, valley_jacobian

rng = np.random.default_rng(0)
J, r = rng.normal(size=(7, 3)), rng.normal(size=7)
BEST_FIT = -np.linalg.lstsq(J, r)[0]
J2, r2 = np.array([[1.0, 2], [0, 1]]), np.ones(2)


def first_step(optimizer, J, r):
    return path(optimizer, linear_fit(J, r), np.zeros(np.shape(J)[1]), 1)[0]


def test_the_gradient_of_a_sum_of_squares_is_j_transpose_r():
    problem = Residuals(valley, valley_jacobian)
    assert dl.check_gradient(problem.value, lambda x: problem.value_and_grad(x)[1], START)
    np.testing.assert_allclose(first_step(optim.SGD(0.1), J, r), -0.1 * J.T @ r)


def test_gauss_newton_solves_a_linear_fit_in_one_step():
    np.testing.assert_allclose(first_step(optim.GaussNewton(), J, r), BEST_FIT)


def test_lm_goes_from_gauss_newton_to_gradient_descent():
    np.testing.assert_allclose(first_step(optim.LevenbergMarquardt(1e-12), J, r), BEST_FIT)
    np.testing.assert_allclose(first_step(optim.LevenbergMarquardt(1e8), J, r), -J.T @ r / 1e8, rtol=1e-6)


def test_eq_14_as_printed_misses_the_fit():
    printed = -np.linalg.solve(J2 @ J2.T, J2.T @ r2)
    assert np.linalg.norm(r2 + J2 @ printed) > np.linalg.norm(r2)
    np.testing.assert_allclose(r2 + J2 @ first_step(optim.GaussNewton(), J2, r2), 0, atol=1e-12)


def test_eq_15_as_printed_raises_the_loss():
    printed = -np.linalg.solve(J2 @ J2.T + np.eye(2), J2.T @ r2)
    np.testing.assert_allclose(printed, [0.5, -2])
    assert np.linalg.norm(r2 + J2 @ printed) > np.linalg.norm(r2)
    np.testing.assert_allclose(first_step(optim.LevenbergMarquardt(1.0), J2, r2), [0, -0.5], atol=1e-12)


def test_diagonal_damping_by_hand_and_blind_to_units():
    for units in ([1, 1], [1e3, 1e-2]):
        step = first_step(optim.LevenbergMarquardt(1.0, scaling="diagonal"), J2 * units, r2)
        np.testing.assert_allclose(step * units, -0.25)


def test_the_papers_rule_multiplies_by_ten_until_the_loss_falls_and_then_divides():
    optimizer, x = optim.LevenbergMarquardt(1e-3), START.copy()
    problem = Residuals(valley, valley_jacobian)
    step = optimizer.step(problem, x)
    assert step.trials > 1
    assert step.damping == pytest.approx(1e-3 * 10 ** (step.trials - 1))
    assert optimizer.damping == pytest.approx(step.damping / 10)
    assert problem.value(x) < step.loss
    assert problem.njev == 1


def test_a_perfect_gain_ratio_divides_by_three():
    optimizer = optim.LevenbergMarquardt(0.9, rule="gain-ratio")
    first_step(optimizer, J, r)
    assert optimizer.damping == pytest.approx(0.3)


def test_one_long_row_takes_no_square_matrix():
    tracemalloc.start()
    step = first_step(optim.LevenbergMarquardt(1.0), np.ones((1, 100_000)), np.ones(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(step, -1 / 100_001)
    assert peak < 30 * step.nbytes


@pytest.mark.parametrize("name", ["lm", "stochastic-lm", "gauss-newton", "cg", "bfgs", "lbfgs"])
def test_a_rejected_step_leaves_the_weights_bit_for_bit(name, backend):
    class Cliff(dl.Objective):
        """Everywhere but at the start, f is huge."""

        def value(self, w):
            return super().value(w) + 1e30 * (w != start).any()

        def value_and_grad(self, w):
            return self.value(w), super().value_and_grad(w)[1]

    model = dl.Sequential([dl.Dense(1, 1)], backend=backend)
    model.params = [1e-3, 1e-3]
    start = model.params.copy()
    optimizer = optim.make(name, **{"max_tries" if name.endswith("lm") else "max_trials": 2})
    step = optimizer.step(Cliff(model, dl.MSE(), [[1.0]], [2e5]), model.params)
    assert step.valid
    assert not step.accepted
    assert (model.params == start).all()


def test_stochastic_lm_minimizes_the_fit_plus_the_distance_from_its_last_step():
    optimizer, x, m = optim.StochasticLM(lr=0.5, momentum=0.7, damping=3.0), np.zeros(3), np.zeros(3)
    for rows in (slice(0, 2), slice(2, 7), slice(1, 3)):
        now = r[rows] + J[rows] @ x
        sigma = np.sqrt(np.mean(now**2))
        stacked = np.vstack([J[rows] / sigma, np.sqrt(3) * np.eye(3)])
        m = np.linalg.lstsq(stacked, np.concatenate([-now / sigma, np.sqrt(3) * 0.7 * m]))[0]
        expected = x + 0.5 * m
        assert optimizer.step(linear_fit(J[rows], r[rows]), x).trials == 1
        np.testing.assert_allclose(x, expected)


def test_stochastic_lm_drops_momentum_that_raises_the_loss():
    optimizer = optim.StochasticLM(damping=1e3)
    optimizer.m = 100 * J.T @ r
    step = optimizer.step(linear_fit(J, r), x := np.zeros(3))
    assert (step.trials, step.damping) == (2, pytest.approx(1e4 * np.mean(r**2)))
    np.testing.assert_allclose(x, -np.linalg.solve(J.T @ J + step.damping * np.eye(3), J.T @ r))


def test_a_geodesic_step_by_hand():
    x, damping = np.array([0.8, 0.64]), 0.5
    J = valley_jacobian(x)
    damped = J.T @ J + damping * np.eye(2)
    p = -np.linalg.solve(damped, J.T @ valley(x))
    a = -np.linalg.solve(damped, J.T @ [-20 * p[0] ** 2, 0])
    optimizer = optim.LevenbergMarquardt(damping, geodesic=True)
    np.testing.assert_allclose(path(optimizer, Residuals(valley, valley_jacobian), x, 1)[0], x + p + a / 2)


def test_a_step_that_bends_too_much_is_rejected_though_it_would_reach_the_minimum():
    # Rosenbrock's residuals are quadratic, so the undamped p + a/2 is exact. But ‖a‖ is larger than ‖p‖.
    optimizer, x = optim.LevenbergMarquardt(1e-12, max_tries=1, geodesic=True), START.copy()
    step = optimizer.step(Residuals(valley, valley_jacobian), x)
    assert (step.accepted, step.gain_ratio, len(step.rejected)) == (False, None, 1)
    assert optimizer.damping > 1e-12


def test_acceleration_follows_a_narrow_curved_valley_in_far_fewer_steps():
    plain, geodesic = (
        optim.least_squares(lambda x: valley(x) * [100, 1], START, method=optimizer)
        for optimizer in (
            optim.LevenbergMarquardt(rule="gain-ratio"),
            optim.LevenbergMarquardt(geodesic=True),
        )
    )
    assert plain.success and geodesic.success
    assert geodesic.nit < plain.nit / 2


def test_a_geodesic_step_on_a_network_is_that_of_its_residuals():
    x = np.linspace(-2, 2, 12)[:, None]
    model, twin = (
        dl.Sequential([dl.Dense(1, 3), dl.Tanh(), dl.Dense(3, 1)], dtype="float64", backend="numpy")
        for _ in range(2)
    )

    def residuals(w):
        twin.params = w
        return np.sqrt(2 / len(x)) * (twin(x) - np.sin(x))

    start = twin.params.copy()
    model.params = start
    expected, straight = (
        path(optim.LevenbergMarquardt(1.0, geodesic=geodesic), Residuals(residuals), start, 1)[0]
        for geodesic in (True, False)
    )
    optim.LevenbergMarquardt(1.0, geodesic=True).step(
        dl.Objective(model, dl.MSE(), x, np.sin(x)), model.params
    )
    assert abs(model.params - expected).max() < 0.05 * abs(expected - straight).max()


def test_the_damping_does_not_cycle_where_f_cannot_show_a_fall():
    T = np.linspace(290, 350, 12)  # Arrhenius's law: the first variable only moves once λ is below 1e-25
    rates = 1e13 * np.exp(-9600 / T) * (1 + 0.01 * np.sin(T))

    def residuals(x):
        return x[0] * np.exp(-x[1] / T) - rates

    fit = optim.least_squares(residuals, [5e12, 9000], method=optim.LevenbergMarquardt(), max_iter=200)
    assert fit.success and fit.cost == pytest.approx(optim.least_squares(residuals, [5e12, 9000]).cost)
