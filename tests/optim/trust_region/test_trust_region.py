import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.problems import Function
from minidl.optim.trust_region.dogleg import cauchy_point, dogleg
from minidl.optim.trust_region.exact import exact_step
from minidl.optim.trust_region.method import SUBPROBLEMS
from minidl.optim.trust_region.sr1 import sr1_update
from minidl.optim.trust_region.steihaug import steihaug
from tests.optim.problems import START, path, positive_definite, quadratic, rosenbrock, rosenbrock_gradient

norm = np.linalg.norm


def models():
    """Definite, indefinite and singular models, and ones in or near the hard case."""
    rng = np.random.default_rng(0)
    for i in range(200):
        n = rng.integers(1, 7)
        Q = np.linalg.qr(rng.normal(size=(n, n)))[0] if i % 2 else np.eye(n)
        sigma = np.sort(rng.normal(size=n) + rng.choice([0, 3]))
        sigma[: rng.integers(3)] = rng.choice([sigma[0], 0])
        c = rng.normal(size=n)
        if n > 2:
            c[:2] *= rng.choice([1, 1e-10, 0])
        yield Q * sigma @ Q.T, Q @ c, 10 ** rng.uniform(-2, 2)


def decrease(B, g, p):
    return -(g @ p + p @ B @ p / 2)


@pytest.mark.parametrize("name", SUBPROBLEMS)
def test_every_step_stays_inside_and_has_the_cauchy_decrease(name):
    for B, g, radius in models():
        p = SUBPROBLEMS[name](B, g, radius)
        along_gradient = max(decrease(B, g, -t * g / norm(g)) for t in np.linspace(0, radius, 20))
        assert norm(p) <= radius * (1 + 1e-9)
        assert decrease(B, g, p) >= along_gradient * (1 - 1e-9)
        assert decrease(B, g, p) >= norm(g) / 2 * min(radius, norm(g) / (norm(B, 2) + 1e-99)) * (1 - 1e-9)


def test_the_exact_step_meets_the_optimality_conditions():
    for B, g, radius in models():
        p = exact_step(B, g, radius)
        damping, tolerance = -(B @ p + g) @ p / (p @ p), 1e-9 * (norm(g) + norm(B) * radius)
        assert norm(B @ p + damping * p + g) <= tolerance
        assert damping * radius >= -tolerance and abs(damping * (radius - norm(p))) <= tolerance
        assert (np.linalg.eigvalsh(B)[0] + damping) * radius >= -tolerance


def test_the_hard_case_by_hand():
    p = exact_step(np.diag([-2.0, 1]), np.array([0, 9.0]), 5.0)
    np.testing.assert_allclose(abs(p), [4, 3])


def test_a_fall_that_f_cannot_show_is_trusted():
    offset = Function(lambda x: 1 + x @ x / 2, lambda x: x, hess=lambda x: [[1]])
    step = optim.TrustRegion("dogleg").step(offset, x := np.array([1e-12]))
    assert step.gain_ratio == pytest.approx(1) and x[0] == 0
    assert (step.trials, step.step_size) == (1, 1)


def test_the_exact_step_leaves_a_saddle_along_which_the_gradient_never_points():
    f = Function(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        lambda x: [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)],
        hess=lambda x: np.diag([2, 12 * x[1] ** 2 - 4]),
    )
    for start in ([1, 0], [0, 0]):
        np.testing.assert_allclose(abs(path(optim.TrustRegion("exact"), f, start, 9)[-1]), [0, 1], atol=1e-9)
    np.testing.assert_allclose(path(optim.Newton(), f, [1, 0], 50)[-1], 0, atol=1e-3)


@pytest.mark.parametrize("solve", [dogleg, steihaug])
def test_the_dogleg_by_hand(solve):
    """In two dimensions, conjugate gradients follow the same path."""
    B, g = np.diag([1.0, 3]), np.array([6.0, 6])
    np.testing.assert_allclose(cauchy_point(B, g, 9), [-3, -3])
    np.testing.assert_allclose(solve(B, g, 2**0.5), [-1, -1])
    np.testing.assert_allclose(solve(B, g, norm([4.5, 2.5])), [-4.5, -2.5])
    np.testing.assert_allclose(solve(B, g, 9), [-6, -2])


def test_with_an_indefinite_hessian_the_dogleg_is_kept_if_it_beats_the_cauchy_point():
    B, g = np.diag([-1.0, 1]), np.array([1.0, 6])
    np.testing.assert_allclose(dogleg(B, g, 9), cauchy_point(B, g, 9))
    B, g = np.diag([-1.0, 2]), np.array([1.0, 2])
    np.testing.assert_allclose(dogleg(B, g, 9), [-1, -0.5])  # Newton's step with τ = 2


def test_steihaug_follows_negative_curvature_to_the_boundary():
    np.testing.assert_allclose(steihaug(-np.eye(2), np.array([3.0, 4]), 10), [-6, -8])


@pytest.mark.parametrize(
    ("gain", "accepted", "radius"),
    [
        (0.76, True, 4),
        (0.74, True, 2),
        (0.26, True, 2),
        (0.24, True, 0.5),
        (0.09, False, 0.5),
        (np.nan, False, 0.5),
    ],
)
def test_the_radius_follows_the_gain_ratio(gain, accepted, radius):
    # From 0, the model −10p + p²/2 promises a fall of 18 at the boundary p = 2.
    f = Function(lambda x: -9 * gain * x[0] if x[0] else 0.0, lambda x: [-10], hess=lambda x: [[1]])
    method, x = optim.TrustRegion("dogleg", radius=2, max_tries=1), np.zeros(1)
    step = method.step(f, x)
    assert step.gain_ratio == pytest.approx(gain, nan_ok=True) and step.radius == 2
    assert (step.accepted, method.radius, x[0]) == (accepted, radius, 2 * accepted)
    np.testing.assert_allclose(step.direction if accepted else step.rejected[0], [2])


def test_a_good_step_inside_the_region_leaves_the_radius():
    method = optim.TrustRegion("dogleg", radius=5)
    np.testing.assert_allclose(path(method, quadratic(np.eye(2)), [1, 1], 1), 0, atol=1e-9)
    assert method.radius == 5


def test_sr1_recovers_an_indefinite_hessian_from_any_n_steps():
    A, B = positive_definite(5) - 4 * np.eye(5), np.eye(5)
    for s in np.random.default_rng(0).normal(size=(5, 5)):
        assert abs(B - A).max() > 1e-3
        B = sr1_update(B, s, A @ s)
    np.testing.assert_allclose(B, A, atol=1e-9)
    assert sr1_update(np.eye(2), np.array([1.0, 0]), np.array([1.0, 5])).tolist() == [[1, 0], [0, 1]]


def test_the_sr1_method_learns_a_quadratic_and_then_solves_it():
    A, method = positive_definite(4), optim.SR1(radius=0.1)
    points = path(method, quadratic(A), np.arange(1.0, 5), 8)
    np.testing.assert_allclose(method.matrix, A, atol=1e-6)
    assert abs(points[-1]).max() < 1e-8


@pytest.mark.parametrize(
    "method", ["newton", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "sr1", "dfp"]
)
def test_crosses_rosenbrocks_valley(method):
    result = optim.minimize(rosenbrock, START, rosenbrock_gradient, method, gtol=1e-8)
    assert result.success and result.nit < 70
    np.testing.assert_allclose(result.x, 1, atol=1e-6)


@pytest.mark.parametrize("method", ["dogleg", "trust-ncg", "trust-exact", "sr1"])
def test_a_function_with_no_minimum_ends_with_a_status(method):
    result = optim.minimize(lambda x: x[0] + x[1] ** 2, [0, 1], lambda x: [1, 2 * x[1]], method, max_iter=600)
    assert not result.success and result.fun < -1e6
