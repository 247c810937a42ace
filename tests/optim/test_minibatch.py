import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.optim.functions.problems import Function
from minidl.units import output_unit
from tests.optim.problems import linear_fit, path, positive_definite, quadratic

X = np.random.default_rng(0).normal(size=(600, 2))
CURVE = np.sin(X[:, 0]) + X[:, 0] * X[:, 1] / 2


def on_mini_batches(optimizer, steps=10):
    optimizer.prepare(steps, 2)
    return optimizer


def network(*ending, activation=dl.Tanh, backend="numpy"):
    return dl.Sequential([dl.Dense(2, 16), activation(), dl.Dense(16, 1), *ending], backend=backend)


def r_squared(model, y):
    return 1 - np.mean((model.backend.to_host(model(X))[:, 0] - y) ** 2) / y.var()


@pytest.mark.parametrize("search", ["fixed", "armijo", "exact"])
def test_lr_is_the_factor_on_the_proposed_step(search):
    step = path(optim.GaussNewton(search, lr=0.25), linear_fit([[2.0]], [-8.0]), [0], 1)
    np.testing.assert_allclose(step, 1)


def test_fixed_steps_are_relaxed_one_by_one():
    step = path(optim.SteepestDescent("fixed", lr=0.25, iterations=3), quadratic(2 * np.eye(1)), [8], 1)
    np.testing.assert_allclose(step, 1)


@pytest.mark.parametrize(("make", "first"), [(optim.LBFGS, 1), (optim.ConjugateGradient, 1.8)])
def test_the_default_factor_falls_linearly_on_mini_batches(make, first):
    optimizer = on_mini_batches(make(line_search="exact"), steps=4)
    points = [path(optimizer, quadratic(np.eye(1)), [0.01], 1).item() for _ in range(5)]
    np.testing.assert_allclose(1 - np.array(points) / 0.01, [*first * np.array([1, 0.75, 0.5, 0.25]), 0.25])


@pytest.mark.parametrize("name", ["lbfgs", "trust-exact"])
@pytest.mark.parametrize(("steps_per_epoch", "length"), [(1, 500), (2, 0.03 * 50)])
def test_only_on_mini_batches_is_a_leap_cut_short(name, steps_per_epoch, length):
    optimizer = optim.make(name, **{"line_search": "exact"} if name == "lbfgs" else {"radius": 999})
    optimizer.prepare(10, steps_per_epoch)
    far = np.array([30.0, 540])
    bowl = Function(lambda x: (x - far) @ (x - far), lambda x: 2 * (x - far), hess=lambda x: 2 * np.eye(2))
    np.testing.assert_allclose(path(optimizer, bowl, [30, 40], 1)[0], [30, 40 + length])


def test_on_mini_batches_each_pair_comes_from_one_batch_and_gamma_is_the_longer_one():
    optimizer, x = on_mini_batches(optim.LBFGS()), np.ones(5)
    matrices = [positive_definite(5, seed) for seed in range(4)]
    for matrix in matrices:
        optimizer.step(quadratic(matrix), x)
    assert len(optimizer.pairs) == 4
    for matrix, (s, y, _) in zip(matrices, optimizer.pairs):
        np.testing.assert_allclose(y, matrix @ s)
    assert optimizer.gamma == pytest.approx((s @ s) / (s @ y))


def test_in_a_users_own_loop_a_new_objective_is_a_new_batch():
    optimizer, same = optim.LBFGS(line_search="exact"), quadratic(np.eye(1))
    problems = same, same, quadratic(np.eye(1))
    np.testing.assert_allclose(
        [path(optimizer, p, [0.04], 1).item() for p in problems], [0, 0, 0.03], atol=1e-12
    )


def test_only_on_mini_batches_has_the_damping_a_floor():
    problem = linear_fit([[1.0]], [4.0])
    assert optim.LevenbergMarquardt(0.01, floor=3).step(problem, np.zeros(1)).damping == 0.01
    assert on_mini_batches(optim.LevenbergMarquardt(floor=3)).step(problem, np.zeros(1)).damping == 3 * 8


@pytest.mark.parametrize("name", ["lm", "stochastic-lm", "lbfgs"])
@pytest.mark.parametrize("activation", [dl.Tanh, dl.ReLU])
@pytest.mark.parametrize(("mean", "spread"), [(2e4, 5e3), (0, 300), (-3e7, 1e7)])
def test_row_40_large_targets_freeze_no_method(name, activation, mean, spread):
    model, y = network(activation=activation), mean + spread * CURVE
    history = dl.fit(model, dl.MSE(), optim.make(name), X, y, epochs=15)
    assert history.status == "finished" and r_squared(model, y) > (0.85 if name == "lbfgs" else 0.95)
    assert history.loss[0] == pytest.approx(np.mean(y**2), rel=0.5)  # in the user's units


@pytest.mark.parametrize("ending", [(), (dl.ReLU(),), (dl.Rescale(5e3, 2e4),)], ids=str)
def test_large_targets_on_a_full_batch_and_behind_other_layers(ending, backend):
    model, y = network(*ending, backend=backend), 2e4 + 5e3 * CURVE
    model.params[-1:] += 1  # so that the ReLU starts switched on
    dl.fit(model, dl.MSE(), optim.StochasticLM(), X, y, steps=20, batch_size=None)
    assert r_squared(model, y) > 0.95


@pytest.mark.parametrize("name", ["lm", "lbfgs", "cg"])
def test_large_targets_do_not_saturate_a_full_batch_method(name):
    model, y = network(), 1e4 * CURVE
    dl.fit(model, dl.MSE(), optim.make(name), X, y, steps=60, batch_size=None)
    assert r_squared(model, y) > 0.95


def test_the_unit_changes_only_where_that_leaves_the_problem_as_it_was():
    def unit(y, *ending, **options):
        model = network(*ending)
        return output_unit(dl.Objective(model, dl.MSE(), X, y, **options), model.params)

    assert unit(CURVE) == unit(1e-6 * CURVE) == unit(1e4 * CURVE, dl.Tanh()) == unit(30 * CURVE, l2=1e-3) == 1
    assert 2**12 <= unit(1e4 * CURVE) <= 2**16
    with pytest.raises(ValueError, match=r"times as large as the outputs.*standardized"):
        unit(1e4 * CURVE, l2=1e-3)
