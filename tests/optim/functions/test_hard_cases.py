"""Fits and minimizations on which optimizers often report a false success. All use the defaults."""

import math

import numpy as np
import pytest
from numpy import exp, float32

from minidl import optim
from minidl.bench.suites import curves
from tests.optim.problems import START, rosenbrock, rosenbrock_gradient

T = np.linspace(0, 5, 80)
DATES = 2460000 + np.linspace(0, 0.6, 200)


def decay(t, a, b, c):
    return a * exp(-b * t) + c


def peak(t, a, centre, width):
    return a * exp(-(((t - centre) / width) ** 2))


def spot(t, x, y):
    return peak(t[0], 1, x, 3) * peak(t[1], 1, y, 3)


def fit(model, t, truth, x0, noise, **settings):
    y = model(t, *truth)
    y = y + noise * np.random.default_rng(0).normal(size=y.shape)
    return optim.least_squares(lambda x: model(t, *x) - y, x0, **settings)


FITS = {
    "picofarads": (lambda t, V, C: V * exp(-t / (1e6 * C)), 4e-6 * T, (5, 4.7e-12), (4, 3e-12), 0.01),
    "timestamps": (lambda t, a, b: a + b * t, 1.7e9 + np.arange(60), (-0.85e9, 0.5), (1, 1), 0.1),
    "a narrow dip": (lambda t, c: -exp(-(((t - c) / 0.05) ** 2)), DATES, (2460000.3,), (2460000.26,), 0.01),
    "a decay from ones": (decay, T, (300, 0.7, 1000), (1, 1, 1), 2),
    "a decay from zeros": (decay, T, (3, 0.7, 1), (0, 0, 0), 0.02),
    "the edge of a domain": (lambda t, a, t0: a * (t + t0) ** (4 / 3), T, (2, 0.5), (1, 0), 0.02),
    "math's domain error": (np.vectorize(lambda t, a, t0: a * math.sqrt(t + t0)), T, (2, 0.5), (1, 0), 0.02),
    "complex": (lambda omega, R, L: R + 1j * omega * L, 200 * T, (50, 0.2), (1, 1), 0.1),
    "float32": (lambda *given: decay(*map(float32, given)), T, (300, 0.7, 1000), (1, 1, 1), 2),
    "four decimals": (lambda *given: decay(*given).round(4), T, (3, 0.7, 1), (1, 1, 1), 0.01),
    "an image": (spot, np.mgrid[:16, :16], (7, 9), (8, 8), 0.01),
    "a column": (decay, T[:, None], (3, 0.7, 1), (1, 1, 1), 0.02),
    "a tiny amplitude": (lambda t, a, b: a * exp(-b * t), T, (6e-23, 0.7), (1, 1), 1e-25),
    "a huge amplitude": (lambda t, a, b: a * exp(-b * t), T, (6e23, 0.7), (1, 1), 1e21),
    "a start on a saddle": (lambda t, a, b: a * (1 - exp(-b * t)), T, (3, 0.7), (0, 0), 0.02),
    "a start on a plateau": (peak, 400 + 60 * T, (3, 550, 20), (1, 1, 1), 0.05),
    "large residuals": (decay, T, (3, 0.7, 1), (1, 1, 1), 0.5),
}


@pytest.mark.parametrize("name", FITS)
def test_the_truth_is_found_to_within_its_standard_errors(name):
    found, truth = fit(*FITS[name]), np.array(FITS[name][2])
    assert found.success
    assert np.all(abs(abs(found.x) - abs(truth)) < 4 * found.stderr)
    assert found.cost <= fit(*FITS[name][:3], truth, FITS[name][4], max_iter=0).cost
    assert np.all(found.stderr < 0.4 * abs(truth))


@pytest.mark.parametrize("seed", range(20))
def test_a_fit_does_not_depend_on_the_units_of_x_or_r(seed):
    rng = np.random.default_rng(seed)
    family, start = list(curves.FAMILIES)[seed % 5], ("ones", "rough")[seed % 2]
    residuals, x0, _ = next(curves.fits(family, start, 1000 + seed))
    x_units, r_unit = 10 ** rng.uniform(-15, 15, x0.size), 10 ** rng.uniform(-15, 15)
    plain = optim.least_squares(residuals, x0)
    scaled = optim.least_squares(lambda x: r_unit * residuals(x / x_units), x0 * x_units)
    assert plain.success and scaled.success
    np.testing.assert_allclose(scaled.x / x_units, plain.x, rtol=1e-6)
    np.testing.assert_allclose(scaled.stderr / x_units, plain.stderr, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_a_minimum_does_not_depend_on_the_units_of_x_or_f(seed):
    rng = np.random.default_rng(seed)
    units, unit, floor = 10 ** rng.uniform(-15, 15, 2), 10 ** rng.uniform(-15, 15), seed % 2
    jac = (lambda x: unit * rosenbrock_gradient(x / units) / units) if seed % 4 < 2 else None
    method = ("lbfgs", "bfgs", "cg")[seed % 3]
    found = optim.minimize(lambda x: unit * (floor + rosenbrock(x / units)), [-1.2, 0.5] * units, jac, method)
    assert found.success
    np.testing.assert_allclose(found.x / units, 1, rtol=1e-6)


def test_many_variables_in_different_units():
    rng = np.random.default_rng(0)
    A, y, units = rng.normal(size=(200, 60)), rng.normal(size=200), 10 ** rng.uniform(-8, 8, 60)
    J = A / units
    found = optim.minimize(lambda x: np.sum((J @ x - y) ** 2), units, lambda x: 2 * J.T @ (J @ x - y))
    assert found.success
    np.testing.assert_allclose(found.x / units, np.linalg.lstsq(A, y)[0], atol=1e-6)


def test_residuals_whose_squares_underflow_are_no_exact_fit():
    assert not optim.least_squares(lambda x: 1e-170 * (x - 3), [0]).success


@pytest.mark.parametrize("method", ["lbfgs", "BFGS"])
def test_nanoamperes(method):
    readings = 3e-9 + 1e-10 * np.random.default_rng(0).normal(size=20)
    found = optim.minimize(lambda x: np.sum((1e-9 * x - readings) ** 2), [2], method=method)
    assert found.success
    np.testing.assert_allclose(1e-9 * found.x, readings.mean(), rtol=1e-7)


@pytest.mark.parametrize("gtol", [None, 1e-2])
def test_a_function_in_float32_whose_short_differences_are_zero(gtol):
    points = (np.random.default_rng(0).normal(size=(100, 2)) + np.array([300, -200])).astype(float32)
    found = optim.minimize(lambda x: 0.3 * float(np.mean((points - float32(x)) ** 2)), [0, 0], gtol=gtol)
    assert found.success
    np.testing.assert_allclose(found.x, points.mean(axis=0), atol=0.05 if gtol else 0.005)


MINIMA = {
    "at zero": (lambda x: x @ x, [1, 2, 3], 0),
    "a start at zero": (lambda x: x @ x, [0, 0], 0),
    "a start at the minimum": (lambda x: np.cos(x), [np.pi], np.pi),
    "a flat bottom": (lambda x: np.sum(x**4), [1, 2], 0),
    "cancellation": (lambda x: 1 - np.cos(x), [1], 0),
    "an unused variable": (lambda x: (x[0] - 2) ** 2 + 1, [1, 5], [2, 5]),
    "a start on a maximum": (lambda x: (x**2 - 1) ** 2 + 0 * np.sqrt(x + 0.5), [0], 1),
    "a start high on a wall": (lambda x: np.cosh(x[0]) + (x[1] - 1) ** 2, [100, 0], [0, 1]),
    "Planck's constant": (lambda x: (x / 6.6e-34 - 1) ** 2, [0], 6.6e-34),
}


@pytest.mark.parametrize("name", MINIMA)
def test_ordinary_minima_end_as_converged(name):
    fun, x0, expected = MINIMA[name]
    found = optim.minimize(fun, x0)
    assert found.success
    np.testing.assert_allclose(abs(found.x), expected, rtol=1e-6, atol=0 if np.all(expected) else 1e-6)


@pytest.mark.parametrize(
    ("fun", "x0", "jac", "cause"),
    [
        (lambda x: x[0] ** 2 - x[1] ** 2, [1, 0], lambda x: 2 * x * [1, -1], "saddle"),
        (lambda x: x[0] * x[1] + x[0] ** 2 / 9 + x[1] ** 2 / 9, [0, 0], None, "saddle"),
        (lambda x: -exp(-((x - 100) ** 2)), [0], None, "does not change"),
        (lambda x: x[0] ** 2 + 1 + exp(-x[1]), [1, 100], None, "flat"),
        (lambda x: abs(x[0] - x[1]) + abs(x[0] + x[1]), [0, 0], None, "corner"),
        (rosenbrock, START, lambda x: 0 * x, "jac"),
        (lambda x: (x - 1) @ (x - 1) + 0.1 * x @ x, [0, 0], lambda x: 2 * (x - 0.5), "jac"),
    ],
)
def test_a_stationary_point_is_not_enough(fun, x0, jac, cause):
    found = optim.minimize(fun, x0, jac, optim.BFGS(), max_iter=100)
    assert not found.success
    assert cause in found.message
    assert ("jac" in found.message) == (cause == "jac")


def test_a_jacobian_that_is_nearly_right_is_no_success():
    def jac(x):
        return np.column_stack([exp(-x[1] * T), -x[0] * T**1.1 * exp(-x[1] * T), np.ones_like(T)])

    found = fit(decay, T, (3, 0.7, 1), (1, 1, 1), 0.1, jac=jac)
    assert found.status == "stalled" and "check that jac" in found.message


def test_a_fit_that_no_derivative_can_guide_is_no_success():
    found = fit(lambda t, a, edge: a * (t > edge), T, (2, 3), (1, 2), 0.05)
    assert found.status == "stalled"
    assert "do not determine x[1]" in found.message and "jac" not in found.message


def test_a_fit_that_drifts_to_infinity_is_no_success():
    found = optim.least_squares(
        lambda x: decay(T, *x) - 2 * T - np.sin(40 * T), [-1, 1, 1], bounds=([-np.inf, 0, 0], np.inf)
    )
    line = np.polyfit(T, 2 * T + np.sin(40 * T), 1, full=True)[1][0] / 2
    assert found.cost < line * (1 + 1e-6)
    assert not found.success or found.cost < line * (1 - 1e-6)


def test_everyday_curves_from_seeds_that_the_benchmark_does_not_use():
    for family in ("decay", "saturation", "rise", "logistic"):
        for residuals, x0, truth in curves.fits(family, "ones", seed=7, count=5):
            found = optim.least_squares(residuals, x0)
            assert found.success and 2 * found.cost <= np.sum(residuals(truth) ** 2)


@pytest.mark.parametrize("method", ["newton", "dfp", "dogleg"])
def test_a_function_that_falls_for_ever_towards_zero_has_no_minimum(method):
    result = optim.minimize(lambda x: np.exp(-x[0]) + x[1] ** 2, [0, 1], method=method, max_iter=260)
    assert not result.success and result.x[0] > 90


@pytest.mark.parametrize("factor", [1, 1.3, 2])
@pytest.mark.parametrize("bounds", [None, (-5, 5)])
def test_a_wrong_factor_in_one_column_of_jac_does_not_give_wrong_standard_errors(factor, bounds):
    t = np.linspace(0, 1, 9)
    J = np.stack([factor * t, np.ones(9)], axis=1)
    fit = optim.least_squares(lambda x: x[0] * t + x[1] - t**2, [1, -7 / 48], lambda x: J, bounds=bounds)
    assert fit.success == (factor == 1) and ("check that jac" in fit.message) == (factor != 1)


def test_a_jacobian_whose_square_overflows_is_a_status():
    t = np.linspace(0, 5, 30)  # a spare exponential has drifted off, to fit the last point alone
    fit = optim.least_squares(lambda x: x[0] + x[1] * np.exp(x[2] * t) - np.cos(t), [1, 1e-156, 71])
    assert fit.status == "not_finite"
