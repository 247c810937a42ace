import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.optim.functions.problems import Function
from minidl.optim.line_search.bfgs import hessian_update, inverse_update
from minidl.optim.line_search.lbfgs import two_loops
from minidl.optim.line_search.line import Point
from minidl.tasks import networks
from tests.optim.problems import START, path, positive_definite, quadratic, rosenbrock, rosenbrock_gradient

A = positive_definite(5)
PAIRS = [(s, A @ s) for s in np.random.default_rng(1).normal(size=(8, 5))]
METHODS = [lambda **k: optim.BFGS("inverse", **k), lambda **k: optim.BFGS("hessian", **k), optim.LBFGS]


def test_updates_keep_the_secant_equation_symmetry_and_definiteness_and_are_inverses():
    B, H = np.eye(5), np.eye(5)
    for s, y in PAIRS:
        B, H = hessian_update(B, s, y), inverse_update(H, s, y)
        np.testing.assert_allclose(B @ s, y)
        np.testing.assert_allclose(H @ y, s)
        np.testing.assert_allclose(B @ H, np.eye(5), atol=1e-10)
        for matrix in (B, H):
            np.testing.assert_allclose(matrix, matrix.T)
            assert np.linalg.eigvalsh(matrix).min() > 0


def test_eq_7_as_printed_is_no_update_of_the_inverse():
    s, y = PAIRS[0]
    printed = hessian_update(np.eye(5), s, y)
    assert np.linalg.norm(printed @ y - s) > 10 * np.linalg.norm(s)


def test_eq_10_as_printed_goes_uphill_even_with_the_true_hessian():
    problem, x = quadratic(A), np.ones(5)
    optimizer = optim.BFGS("hessian")
    optimizer.matrix = A
    printed = A.T @ (A @ x)
    assert all(problem.value(x + alpha * printed) > problem.value(x) for alpha in np.geomspace(1e-8, 1, 9))
    np.testing.assert_allclose(x + optimizer.direction(Point(problem, x)), 0, atol=1e-12)


def test_the_pairs_are_differences_of_points_and_of_gradients():
    optimizer = optim.LBFGS()
    points = [START, *path(optimizer, Function(rosenbrock, rosenbrock_gradient), START, 4)]
    s, y, _ = zip(*optimizer.pairs)
    np.testing.assert_allclose(s, np.diff(points, axis=0))
    np.testing.assert_allclose(y, np.diff([rosenbrock_gradient(x) for x in points], axis=0))


def test_lbfgs_with_full_memory_is_bfgs():
    H, g = 0.3 * np.eye(5), np.arange(5.0)
    for s, y in PAIRS:
        H = inverse_update(H, s, y)
    pairs = [(s, y, 1 / (s @ y)) for s, y in PAIRS]
    np.testing.assert_allclose(two_loops(dl.get_backend("numpy"), g, pairs, 0.3), -H @ g)


@pytest.mark.parametrize("method", METHODS)
def test_exact_steps_finish_n_dimensions_in_n(method):
    points = path(method(line_search="exact"), quadratic(A), np.ones(5), 5)
    assert abs(points[-2]).max() > 1e-3
    assert abs(points[-1]).max() < 1e-9


def test_both_forms_of_bfgs_follow_one_path():
    B, H = (path(method(), Function(rosenbrock, rosenbrock_gradient), START, 15) for method in METHODS[:2])
    np.testing.assert_allclose(B, H, atol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("y", [0.0, -1.0])
def test_a_pair_without_curvature_is_skipped(method, y):
    optimizer = method()
    optimizer.learn(np.ones(1), np.full(1, 2.0))
    with np.errstate(all="ignore"):
        optimizer.learn(np.ones(1), np.full(1, y))
    assert optimizer.direction(Point(quadratic(np.eye(1)), np.ones(1))) == pytest.approx(-0.5)


@pytest.mark.parametrize("form", ["inverse", "hessian"])
@pytest.mark.parametrize(
    ("settings", "h"), [({}, 2.5), ({"first_scale": 1}, 0.25), ({"first_scale": None}, 1)]
)
def test_the_first_matrix_by_hand(form, settings, h):
    bfgs = optim.BFGS(form, **settings)
    bfgs.learn(s=np.array([2.0, 0]), y=np.array([8.0, 0]))
    np.testing.assert_allclose(bfgs.inverse_hessian(), np.diag([0.25, h]))


def test_lbfgs_by_hand_keeps_its_newest_pairs():
    lbfgs = optim.LBFGS(memory=2)
    for s, curvature in zip(2 * np.eye(4), [5, 2, 4]):
        lbfgs.learn(s, curvature * s)
    np.testing.assert_allclose(lbfgs.inverse_hessian().todense(), np.diag([1 / 4, 1 / 2, 1 / 4, 1 / 4]))


@pytest.mark.parametrize("method", METHODS)
def test_a_fixed_step_is_learned_from_at_the_next_one(method):
    points = path(method(line_search="fixed", lr=0.25), quadratic(2 * np.eye(1)), [8], 3)
    np.testing.assert_allclose(points[:, 0], [4, 3, 2.25])


def test_dense_bfgs_on_a_large_network_is_refused_before_any_work():
    model = dl.Sequential(networks.layers("mnist"), backend="numpy")
    objective = dl.Objective(model, dl.CrossEntropy(), np.zeros((1, 1, 28, 28)), [0])
    with pytest.raises(MemoryError, match=r"743\.3 GB.*LBFGS"):
        optim.BFGS().step(objective, model.params)
    assert objective.counts.gradients == 0
