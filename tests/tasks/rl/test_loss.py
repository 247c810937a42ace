import numpy as np
import pytest

import minidl as dl
from minidl.tasks.rl import TemporalDifference


@pytest.fixture
def objective(backend):
    rng = np.random.default_rng(0)
    model = dl.Sequential([dl.Dense(4, 5), dl.Tanh(), dl.Dense(5, 3)], dtype="float64", backend=backend)
    y = np.column_stack([rng.integers(3, size=7), rng.normal(size=7)])
    return dl.Objective(model, TemporalDifference(), rng.normal(size=(7, 4)), y)


def test_is_least_squares_on_the_actions_taken(objective):
    model, host = objective.model, objective.backend.to_host
    x, y = objective.x, host(objective.y)
    taken = np.arange(7), y[:, 0].astype(int)
    delta, J = host(model(x))[taken] - y[:, 1], host(model.jacobian(x))[taken]

    f, g = objective.value_and_grad(model.params)
    G = objective.gauss_newton(model.params)
    assert float(f) == pytest.approx(np.mean(delta**2))
    np.testing.assert_allclose(host(g), 2 * J.T @ delta / 7, atol=1e-14)
    np.testing.assert_allclose(host(G.gradient), host(g), atol=1e-14)
    np.testing.assert_allclose(host(G.dense()), 2 * J.T @ J / 7, atol=1e-14)


def test_has_one_residual_a_sample(objective):
    S, r = objective.loss.residuals(objective.backend.xp, objective.model(objective.x), objective.y)
    assert (S.shape, r.shape) == ((7, 1, 3), (7, 1))


@pytest.mark.parametrize("y", [[[3, 0.0]], [[-1, 0.0]], [[0.5, 0.0]], [0.0]])
def test_a_target_without_a_valid_action_is_refused(y):
    with pytest.raises(ValueError, match="actions from 0 to 2"):
        TemporalDifference().targets(y, (1, 3))
