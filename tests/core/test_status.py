"""One rule says how a run ended, and a second run does what a user expects."""

import copy

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import minidl as dl
from minidl import optim
from minidl.tasks import data

X = np.random.default_rng(0).normal(size=(128, 3))
Y = X @ [1.0, -2, 3] + 4


def small(seed=0, activation=dl.Tanh, dtype="float64"):
    return dl.Sequential([dl.Dense(3, 8), activation(), dl.Dense(8, 1)], seed, dtype, "numpy")


def linear(dtype="float64"):
    return dl.Sequential([dl.Dense(3, 1)], dtype=dtype, backend="numpy")


def fit(model, optimizer, **options):
    return dl.fit(model, dl.MSE(), optimizer, X, Y, **options)


def error(model):
    return np.mean((model(X)[:, 0] - Y) ** 2)


class Descent:
    """A user's optimizer, with no base class."""

    def __init__(self, lr):
        self.lr, self.m = lr, 0

    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        self.m = self.m / 2 + g
        w -= self.lr * self.m
        return optim.Step(f)


@pytest.mark.parametrize(
    "schedule", [optim.Linear(0.05), optim.Cosine(0.05), optim.Warmup(optim.Linear(0.05), 3)]
)
@pytest.mark.parametrize("how", ["callback", "ctrl-c"])
def test_row_26_a_run_after_an_interrupted_one_trains(schedule, how):
    def stop(history):
        if history.step == 230 and how == "ctrl-c":
            raise KeyboardInterrupt
        return history.step == 230

    model, adam, rates = linear(), optim.Adam(schedule), []
    try:
        fit(model, adam, steps=2300, callback=stop)
    except KeyboardInterrupt:
        assert how == "ctrl-c"
    model.params = np.zeros(4)
    history = fit(model, adam, epochs=60, callback=lambda h: rates.append(h.last.step_size))
    assert history.status == "finished" and error(model) < history.loss[0] / 2
    assert max(rates) == pytest.approx(0.05) and rates[-1] < 1e-3


@pytest.mark.parametrize("name", optim.NAMES)
@pytest.mark.parametrize("batch_size", [32, None])
def test_row_27_on_another_model_an_optimizer_is_as_new(name, batch_size):
    used = optim.make(name)
    fit(small(1), used, steps=5, batch_size=batch_size)
    for make in (small, linear):  # one of the same size, and one of another
        first, second = make(), make()
        fit(first, used, steps=5, batch_size=batch_size)
        fit(second, optim.make(name), steps=5, batch_size=batch_size)
        assert first.params.tobytes() == second.params.tobytes()


@pytest.mark.parametrize("name", ["cg", "bfgs", "lbfgs", "lm", "stochastic-lm"])
@pytest.mark.parametrize("batch_size", [32, None])
def test_an_optimizer_that_has_converged_trains_the_same_model_from_reloaded_weights(name, batch_size):
    model, optimizer = small(), optim.make(name)
    start, errors = model.state_dict(), []
    for _ in range(3):
        model.load_state_dict(start)
        fit(model, optimizer, steps=150, batch_size=batch_size)
        errors.append(error(model))
    assert max(errors) < max(5 * errors[0], Y.var() / 100)


def test_a_users_optimizer_is_refused_on_another_model_but_goes_on_with_its_own():
    class Slow(optim.Adam):
        def __init__(self):
            super().__init__()
            self.slow = None

    for optimizer in (Descent(0.01), Slow()):
        model = small()
        fit(model, optimizer)
        assert fit(model, optimizer).status == "finished"
        assert fit(*copy.deepcopy((model, optimizer))).status == "finished"
        with pytest.raises(ValueError, match="make a new optimizer for each"):
            fit(small(), optimizer)


@pytest.mark.parametrize("name", ["adam", "lbfgs", "cg", "lm"])
def test_two_short_runs_on_one_model_are_one_long_run(name):
    whole, pieces, optimizer = small(), small(), optim.make(name)
    fit(whole, optim.make(name), steps=6, batch_size=None)
    for _ in range(2):
        fit(pieces, optimizer, steps=3, batch_size=None)
    assert whole.params.tobytes() == pieces.params.tobytes()


def test_row_43_a_finite_blow_up_has_diverged():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    model = dl.Sequential([dl.Dense(10, 32), dl.ReLU(), dl.Dense(32, 1)], dtype="float64")
    history = dl.fit(model, dl.MSE(), optim.SGD(), x, y, steps=2)
    assert np.isfinite(history.loss).all() and history.status == "diverged" and "rose" in history.message


@pytest.mark.parametrize(
    "options", [{"steps": 1}, {"steps": 3, "batch_size": 1}, {"callback": lambda h: True}]
)
def test_a_blow_up_in_the_last_step_counts(options):
    assert fit(linear(), Descent(30.0), **options).status == "diverged"


@pytest.mark.parametrize("lr", [1e3, 1e30])
def test_a_classifier_with_huge_weights_has_diverged(lr):
    model = dl.Sequential([dl.Dense(3, 8), dl.Tanh(), dl.Dense(8, 2)], backend="numpy")
    assert (
        dl.fit(model, dl.CrossEntropy(), optim.SGD(lr), X, X[:, 0] > X[:, 1] ** 2, steps=2).status
        == "diverged"
    )


def test_a_network_that_blew_up_and_died_has_diverged():
    class Leap(optim.SGD):
        def step(self, objective, w):
            record = super().step(objective, w)
            if self.t == 1:  # every ReLU is switched off for good
                objective.unflatten(w)["0.bias"][...], w[-1] = -1e3, 1e4
            return record

    model = small(activation=dl.ReLU)
    history = fit(model, Leap(0.1), epochs=100)
    assert error(model) < history.loss[0]
    assert history.status == "diverged" and "never recovered" in history.message


def test_noise_and_a_rise_from_almost_nothing_are_no_blow_up():
    model = linear()
    assert fit(model, optim.SGD(1e-5), batch_size=1).status == "finished"
    model.params = [1.0, -2, 3, 4 + 1e-5]
    history = fit(model, optim.Adam(0.01), epochs=3)
    assert error(model) > 100 * history.loss[0] and history.status == "finished"


def test_row_44_a_rejected_step_is_no_convergence():
    lm, records = optim.LevenbergMarquardt(1e-9, max_tries=1), []
    history = fit(small(), lm, steps=40, batch_size=None, tol=1e-9, callback=lambda h: records.append(h.last))
    assert not records[0].accepted
    assert history.loss[-1] < history.loss[0] / 100


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tol", [None, 1e-6])
@pytest.mark.parametrize("lr", [0.0, 1e-13, lambda t: 0.0])
def test_a_run_that_goes_nowhere_has_stalled(lr, tol, dtype):
    history = fit(small(dtype=dtype), optim.SGD(lr), epochs=3, tol=tol)
    assert (history.status, history.step) == ("stalled", 6)


def test_a_schedule_that_has_run_out_stalls_the_next_run_only():
    model, adam = small(), optim.Adam(optim.Linear(0.01, length=4))
    assert [fit(model, adam, steps=40).status for _ in range(2)] == ["finished", "stalled"]


def test_a_search_that_a_wrong_gradient_defeats_has_stalled():
    class Wrong(dl.MSE):
        def gradients(self, xp, z, y):
            return 2 * (z - y) + 5

    assert dl.fit(linear(), Wrong(), optim.LBFGS(), X, Y, steps=60, batch_size=None).status == "stalled"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["lbfgs", "cg", "lm", "gauss-newton"])
def test_standing_at_the_minimum_is_not_a_stall(name, dtype):
    model, noisy = linear(dtype), Y + np.sin(np.arange(128))
    for tol, status in ((None, "finished"), (None, "finished"), (1e-6, "converged")):
        history = dl.fit(model, dl.MSE(), optim.make(name), X, noisy, steps=60, batch_size=None, tol=tol)
        assert history.status == status


def test_a_classifier_that_fits_every_sample_has_finished():
    digits = data.load("digits")
    model = dl.Sequential([dl.Flatten(), dl.Dense(64, 10)])
    x, y = digits.x_train[:200], digits.y_train[:200]
    assert (
        dl.fit(model, dl.CrossEntropy(), optim.LBFGS(), x, y, steps=300, batch_size=None).status == "finished"
    )


@pytest.mark.parametrize("name", ["sgd", "steepest"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_floor_of_a_narrow_valley_is_no_minimum(name, dtype):
    x, model = X * [1, 1, 1e-3], linear(dtype)
    history = dl.fit(model, dl.MSE(), optim.make(name), x, Y, steps=500, batch_size=None, tol=1e-3)
    assert history.loss[-1] > 5  # the minimum is 0
    assert history.status != "converged"


def test_a_few_huge_weights_do_not_make_every_point_near():
    history = dl.fit(small(dtype="float32"), dl.MSE(), optim.TrustRegion(), X, Y + 1e4, steps=40, tol=1e-3)
    assert history.status == "finished"
