import numpy as np
import pytest

import minidl as dl
from minidl.tasks.estimators.evidence import BayesianLM, effective_parameters
from minidl.tasks.estimators.weights import WeightedMSE


def linear_problem(samples, features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(samples, features))
    model = dl.Sequential([dl.Dense(features, 1)], dtype="float64", backend="numpy")
    return dl.Objective(model, dl.MSE(), x, x @ rng.normal(size=features) + rng.normal(size=samples), l2=0.3)


def gamma_of(objective):
    J = np.column_stack([objective.x, np.ones(len(objective))])
    eigenvalues = np.linalg.eigvalsh(2 * J.T @ J / len(J))
    return (eigenvalues / (eigenvalues + objective.l2)).sum()


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_gamma_in_parameter_space_and_in_sample_space(shape):
    objective = linear_problem(*shape)
    G = objective.gauss_newton(objective.model.params)
    assert effective_parameters(G) == pytest.approx(gamma_of(objective))


def test_the_penalty_settles_where_the_equations_hold():
    objective, n = linear_problem(60, 5), 60
    dl.descend(objective, BayesianLM(n), steps=60, batch_size=None)
    w, gamma = objective.model.params, gamma_of(objective)
    sigma2 = objective.evaluate(w)[0] / (1 - gamma / n) ** 8
    assert objective.l2 == pytest.approx(2 * sigma2 * gamma / (n * w @ w), rel=1e-4)


def test_a_weight_of_two_is_two_copies():
    plain = linear_problem(3, 2)
    weighted = dl.Objective(plain.model, WeightedMSE(), plain.x, np.c_[plain.y, [1.5, 0.75, 0.75]], l2=0.3)
    copies, w = plain.batch(np.array([0, 0, 1, 2])), plain.model.params
    assert weighted.value(w) == pytest.approx(copies.value(w))
    assert np.allclose(weighted.value_and_grad(w)[1], copies.value_and_grad(w)[1])
    assert np.allclose(weighted.gauss_newton(w).solve(0.1), copies.gauss_newton(w).solve(0.1))
