import numpy as np
import pytest

from minidl import optim
from tests.optim.problems import START, rosenbrock, rosenbrock_gradient, valley


def test_the_history_prints_as_an_iteration_table():
    history = optim.minimize(rosenbrock, START, rosenbrock_gradient, "bfgs", max_iter=3).history
    lines = [line.split() for line in str(history).splitlines()]
    assert lines[0] == ["k", "x[0]", "x[1]", "f", "grad_norm", "step_size", "nfev"]
    assert lines[1] == ["0", "-1.2", "1", "24.2", "216", "1"]
    assert len(lines) == history._repr_html_().count("<tr>") == 5
    np.testing.assert_array_equal(history[2].grad, rosenbrock_gradient(history[2].x))
    assert "damping" in str(optim.least_squares(valley, START).history)


def test_a_long_history_prints_both_ends():
    result = optim.minimize(rosenbrock, START, rosenbrock_gradient, "adam", max_iter=200)
    first_column = [line.split()[0] for line in str(result.history).splitlines()]
    assert first_column[30:33] == ["29", "...", "171"] and first_column[-1] == "200"
    assert str(result).startswith("max_iter: ") and "nit = 200" in str(result)


def test_the_history_of_a_large_problem_keeps_no_vectors():
    last = optim.minimize(lambda x: x @ x, np.ones(1001), lambda x: 2 * x).history[-1]
    assert last.x is last.grad is last.direction is None


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B"])
@pytest.mark.parametrize("units", [np.ones(2), np.array([1e-12, 1e9])])
def test_hess_inv_outlives_the_last_steps_which_are_all_rounding(method, units):
    H = optim.minimize(lambda x: 1e3 + rosenbrock(x / units), [-1.2, 0.5] * units, method=method).hess_inv
    dense = H if method == "BFGS" else H.todense()
    np.testing.assert_allclose(dense / np.outer(units, units), [[0.5, 1], [1, 2.005]], rtol=0.2)
    np.testing.assert_allclose(H @ (1 / units), dense @ (1 / units))
