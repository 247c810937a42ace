import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.problems import Function, Residuals
from tests.optim.problems import START, rosenbrock, rosenbrock_gradient, valley, valley_jacobian

HESSIAN = np.array([[1330.0, 480], [480, 200]])  # of Rosenbrock's function at START


@pytest.mark.parametrize(
    ("problem", "nhev"),
    [
        (Function(rosenbrock, hess=lambda x: HESSIAN), 1),
        (Function(rosenbrock, hessp=lambda x, v, k: k * HESSIAN @ v, args=1), None),
        (Function(rosenbrock, rosenbrock_gradient), 0),
        (Function(rosenbrock), 0),
        (Residuals(lambda x: 2**0.5 * valley(x), lambda x: 2**0.5 * valley_jacobian(x)), 0),
        (Residuals(lambda x: 2**0.5 * valley(x)), 0),
    ],
)
def test_the_hessian_from_every_source(problem, nhev):
    if problem.args:
        problem.fun = lambda x, k: k * rosenbrock(x)
    H, v = problem.hessian_operator(START), np.array([3e-9, -1e-9])
    np.testing.assert_allclose(H.dense(), HESSIAN, rtol=1e-4)
    np.testing.assert_allclose(H @ v, HESSIAN @ v, rtol=1e-4)
    np.testing.assert_array_equal(H @ np.zeros(2), 0)
    assert problem.nhev == (4 if nhev is None else nhev)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("jac", [None, rosenbrock_gradient])
def test_a_product_with_a_vector_that_is_not_finite_is_nan(jac, bad):
    assert np.isnan(Function(rosenbrock, jac).hvp(START, np.array([1, bad]))).all()


def test_differences_keep_up_with_a_function_that_grows():
    result = optim.minimize(lambda x: x[0] ** 2 - x[1] ** 2, [1, 0.1], method="trust-exact", max_iter=30)
    assert abs(result.x).max() > 1e8
    np.testing.assert_allclose([iterate.gain_ratio for iterate in result.history[1:]], 1, atol=0.01)


def test_a_rejected_trial_does_not_cost_a_second_call_at_the_iterate():
    class Timid:
        def step(self, objective, w):
            objective.value(w + 1)
            return optim.Step(objective.value(w), accepted=False)

    result = optim.minimize(rosenbrock, START, rosenbrock_gradient, Timid(), max_iter=1, gtol=0)
    assert (result.nfev, result.njev) == (2, 1)


def test_args_reach_the_function_and_its_derivative():
    result = optim.minimize(lambda x, a, b: a * (x - b) ** 2, 0, lambda x, a, b: 2 * a * (x - b), args=(2, 3))
    np.testing.assert_allclose(result.x, 3)
    np.testing.assert_allclose(
        optim.least_squares(lambda x, y: x - y, [0, 0], args=np.array([1, 2])).x, [1, 2]
    )
