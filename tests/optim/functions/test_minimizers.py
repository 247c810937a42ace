import numpy as np
import pytest

from minidl import optim
from minidl.bench.harness.suite import Options
from minidl.bench.suites import mgh
from minidl.bench.suites.mgh_problems import PROBLEMS
from minidl.optim.functions.differences import Accuracy
from minidl.optim.functions.problems import Residuals
from tests.optim.functions import nist
from tests.optim.problems import START, path, rosenbrock, rosenbrock_gradient, valley, valley_jacobian

SEARCHERS = ["cg", "bfgs", "lbfgs"]


@pytest.mark.parametrize("name", optim.NAMES)
def test_finite_differences_give_the_same_path(name):
    t = np.linspace(0, 2, 9)

    def residuals(x):
        return x[0] * np.exp(-x[1] * t) + x[2] * t - np.cos(2 * t)

    def jacobian(x):
        return np.column_stack([np.exp(-x[1] * t), -x[0] * t * np.exp(-x[1] * t), t])

    x0, steps = [0.5, 0.5, 0.5], 4 if name in ("lm", "gauss-newton") else 8
    forward, central = Residuals(residuals), Residuals(residuals)
    central.refine(np.array(x0), Accuracy.CENTRAL)
    exact = path(optim.make(name), Residuals(residuals, jacobian), x0, steps)
    assert abs(exact[-1] - x0).max() > 1e-3
    np.testing.assert_allclose(path(optim.make(name), forward, x0, steps), exact, rtol=0, atol=2e-3)
    # A Hessian is a difference of differences, and SOAP's first eigenvectors are ill-determined.
    tolerance = 1e-5 if name in mgh.NEED_HESSIAN else 1e-3 if name == "soap" else 1e-7
    np.testing.assert_allclose(path(optim.make(name), central, x0, steps), exact, rtol=0, atol=tolerance)


@pytest.mark.parametrize("method", SEARCHERS)
@pytest.mark.parametrize("jac", [rosenbrock_gradient, None, True])
def test_the_result_and_its_history_tell_what_happened(method, jac):
    calls, seen = [], []

    def fun(x):
        calls.append(x)
        return (rosenbrock(x), rosenbrock_gradient(x)) if jac is True else rosenbrock(x)

    result = optim.minimize(fun, START, jac, method, callback=seen.append)
    assert (result.success, result.status, result.nfev) == (True, "converged", len(calls))
    assert len(seen) == result.nit == len(result.history) - 1
    assert result.fun == rosenbrock(result.x) == result.history[-1].fun
    assert abs(result.jac).max() <= 1e-6
    assert np.all(np.diff([entry.fun for entry in result.history]) <= 0)
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


@pytest.mark.parametrize("method", [*SEARCHERS, "adam"])
@pytest.mark.parametrize("jac", [rosenbrock_gradient, None])
def test_a_budget_of_three_evaluations(method, jac):
    calls = []
    result = optim.minimize(lambda x: calls.append(x) or rosenbrock(x), START, jac, method, max_evals=3)
    assert (result.status, result.success) == ("max_evals", False)
    assert result.nfev == len(calls) == 3


def test_the_other_ways_to_stop():
    def status(jac=rosenbrock_gradient, **settings):
        result = optim.minimize(rosenbrock, START, jac, **settings)
        return result.status, result.success

    assert status(max_iter=2) == ("max_iter", False)
    assert status(callback=lambda _: True) == ("stopped", False)
    assert status(lambda x: -rosenbrock_gradient(x)) == ("stalled", False)


@pytest.mark.parametrize("name", optim.NAMES)
@pytest.mark.parametrize("x0", [0.0, 1e-6])
def test_two_steps_at_or_beside_the_minimum(name, x0):
    assert np.isfinite(path(optim.make(name), Residuals(lambda x: x, lambda x: [1.0]), [x0], 2)).all()


@pytest.mark.parametrize("name", optim.NAMES)
def test_an_objective_that_is_always_nan(name):
    result = optim.least_squares(lambda x: x * np.nan, [1.0], method=name)
    assert (result.success, result.status, result.x) == (False, "not_finite", [1])
    assert "NaN" in result.message


@pytest.mark.parametrize("method", SEARCHERS)
@pytest.mark.parametrize("scale", [1, 1e-12, 1e12])
def test_the_scale_of_f_does_not_matter(method, scale):
    a = scale * np.array([1, 10])
    result = optim.minimize(lambda x: a @ x**2 / 2, [10, 1], lambda x: a * x, method, gtol=0, max_iter=20)
    assert abs(result.x).max() < 1e-12


@pytest.mark.parametrize("residuals", [lambda x: [x[0] - 1, x[0] + 1], lambda x: x])
def test_least_squares_stops_at_once_at_a_minimum(residuals):
    result = optim.least_squares(residuals, [0.0])
    assert (result.status, result.nit, result.x) == ("converged", 0, [0])


def test_least_squares_has_scipys_fields():
    result = optim.least_squares(valley, START, valley_jacobian, max_iter=3)
    r, J = valley(result.x), valley_jacobian(result.x)
    for field, expected in {"fun": r, "jac": J, "cost": r @ r / 2, "grad": J.T @ r}.items():
        np.testing.assert_allclose(getattr(result, field), expected)
    assert not optim.least_squares(valley, START, lambda x: -valley_jacobian(x)).success


@pytest.mark.parametrize("name", nist.MODELS)
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("with_jacobian", [True, False])
def test_nist_to_four_digits(name, start, with_jacobian, data_dir):
    problem, certified, stderr = nist.load(data_dir, name, start)
    result = optim.least_squares(problem.r, problem.start, problem.jacobian if with_jacobian else None)
    assert result.success
    np.testing.assert_allclose(result.x, certified, rtol=1e-4)
    assert 2 * result.cost == pytest.approx(problem.minimum, rel=1e-6, abs=1e-20)
    # Lanczos1's residuals are all rounding, so its noise cannot be estimated in float64.
    assert name == "Lanczos1" or result.stderr == pytest.approx(stderr, rel=1e-4)


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_benchmarks_problems_have_their_published_minima(name):
    problem = PROBLEMS[name]
    result = optim.minimize(problem.value_and_grad, problem.start, True, "bfgs", gtol=1e-9)
    assert result.fun == pytest.approx(problem.minimum, rel=1e-5, abs=1e-12)


def test_fits_take_at_most_twice_scipys_calls():
    rows = mgh.fits(Options()).rows
    assert rows["solved"]["minidl"] == 18
    assert rows["geometric mean"]["minidl"] < 2 * rows["geometric mean"]["SciPy trf"]


@pytest.mark.parametrize("solve", [optim.minimize, optim.least_squares])
def test_every_budget_is_kept_through_restarts_and_checks(solve):
    def fun(x):
        r = (
            np.array([x[0] * x[1] - 1, x[0] * x[1] - 2])
            if solve is optim.least_squares
            else valley(x / [1e-9, 1e9])
        )
        return r if solve is optim.least_squares else r @ r

    needed = solve(fun, [2e-9, 1e9]).nfev
    for budget in range(1, needed, needed // 15):
        result = solve(fun, [2e-9, 1e9], max_evals=budget)
        assert result.nfev == budget and result.status in ("max_evals", "converged")
        np.testing.assert_array_equal(result.fun, fun(result.x))
        assert str(result)


def test_the_benchmark_counts_a_miss_as_a_failure():
    assert mgh.evaluations(PROBLEMS["Rosenbrock"], "bfgs", scipy=False)["fun"] > 20
    assert mgh.evaluations(PROBLEMS["Meyer"], "bfgs", scipy=False, gtol=1e-30) is None


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((valley, START), ValueError, "one number"),
        ((rosenbrock, [np.nan, 1]), ValueError, "x0 must be finite"),
        ((rosenbrock, np.ones((2, 2))), ValueError, "x0 must be a vector"),
        ((rosenbrock, START, valley_jacobian), ValueError, "jac must return shape"),
        ((rosenbrock, START, None, "lm"), TypeError, "least_squares"),
    ],
)
def test_misuse_names_its_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        optim.minimize(*arguments)


def test_a_callback_may_treat_its_argument_as_x():
    seen = []
    result = optim.minimize(lambda x: x @ x, [3, 4], callback=lambda xk: seen.append(np.copy(xk)))
    assert np.array_equal(seen, [iterate.x for iterate in result.history[1:]])


def test_a_hessian_that_is_an_operator_is_refused_by_name():
    from scipy.sparse.linalg import aslinearoperator

    with pytest.raises(TypeError, match="hessp"):
        optim.minimize(
            lambda x: x @ x, [3, 4], method="newton", hess=lambda x: aslinearoperator(2 * np.eye(2))
        )


@pytest.mark.parametrize("seed", range(3))
def test_a_poor_fit_that_has_drifted_down_an_endless_valley_is_no_success(seed):
    def potential(p):  # Lennard-Jones
        ratio = p[1] / np.linspace(3.2e-10, 8e-10, 30)
        return 4 * p[0] * (ratio**12 - ratio**6)

    y = potential([1.65e-21, 3.4e-10]) + 2e-23 * np.random.default_rng(seed).normal(size=30)
    fit = optim.least_squares(lambda p: potential(p) - y, [1, 1e-10], jac="2-point")
    assert fit.success == (fit.cost < 30 * 2e-23**2)
