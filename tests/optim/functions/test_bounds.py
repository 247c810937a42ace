import numpy as np
import pytest
from scipy.optimize import Bounds, curve_fit, lsq_linear

from minidl import optim

T = np.linspace(0, 4, 50)
Y = 2.5 * np.exp(-1.3 * T) + 0.5 + 0.1 * np.random.default_rng(0).normal(size=50)


def decay(t, a, b, c):
    return a * np.exp(-b * t) + c


@pytest.mark.parametrize("method", ["lm", optim.LevenbergMarquardt(geodesic=True)])
@pytest.mark.parametrize(
    "bounds", [(-np.inf, np.inf), (0, [3, 1, 0.5]), ([0, 0.5, 0.3], [2, 0.9, 0.4]), ([1, 0, 0], [9, 9, 0.3])]
)
def test_fits_and_standard_errors_agree_with_curve_fit(bounds, method):
    def residuals(x):
        assert np.all((bounds[0] <= x) & (x <= bounds[1]))
        return decay(T, *x) - Y

    found = optim.least_squares(residuals, [1, 0.5, 0.3], method=method, bounds=bounds)
    x, covariance = curve_fit(decay, T, Y, [1, 0.5, 0.3], bounds=bounds, ftol=1e-14, xtol=1e-14, gtol=1e-14)
    assert found.success
    np.testing.assert_allclose(found.x, x, rtol=1e-6)
    np.testing.assert_allclose(found.covariance, covariance, rtol=1e-4)
    np.testing.assert_allclose(found.stderr, np.sqrt(np.diag(covariance)), rtol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_bounded_linear_fits_agree_with_an_exact_solver(seed):
    rng = np.random.default_rng(seed)
    A, y, bounds = rng.normal(size=(12, 6)) + 1, 3 * rng.normal(size=12), Bounds(0, rng.uniform(0.1, 1, 6))
    found = optim.least_squares(
        lambda x: A @ x - y, np.zeros(6), (lambda x: A) if seed % 2 else None, bounds=bounds
    )
    assert found.success
    np.testing.assert_allclose(found.x, lsq_linear(A, y, bounds, method="bvls").x, atol=1e-7)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bounds": (2, 3)}, r"x0\[0\] = 1 is outside"),
        ({"bounds": (1, 1)}, "not below"),
        ({"bounds": [(0, 1), (0, 1), (0, 1)]}, r"must be \(lower, upper\)"),
        ({"bounds": ([0, None, 0], 2)}, "np.inf for no bound"),
        ({"bounds": (0, 2), "method": "bfgs"}, "only Levenberg-Marquardt"),
    ],
)
def test_bad_bounds_are_refused(settings, cause):
    with pytest.raises(ValueError, match=cause):
        optim.least_squares(lambda x: x, [1, 1, 1], **settings)
