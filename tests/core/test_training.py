import tracemalloc

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks import data, networks

X = np.random.default_rng(0).normal(size=(50, 3))
Y = X @ [1.0, -2, 3] + 4


def linear():
    return dl.Sequential([dl.Dense(3, 1)], dtype="float64")


class Recorder:
    def __init__(self):
        self.batches = []

    def step(self, objective, w):
        self.batches.append(objective.y[:, 0].tolist())
        return optim.Step(0.0)


@pytest.mark.parametrize(
    ("batch_size", "sizes"), [(20, [20, 20, 10]), (1, [1] * 50), (None, [50]), (99, [50])]
)
def test_each_epoch_sees_each_sample_once(batch_size, sizes):
    recorder = Recorder()
    dl.fit(linear(), dl.MSE(), recorder, X, Y, epochs=2, batch_size=batch_size)
    assert list(map(len, recorder.batches)) == 2 * sizes
    first, second = np.concatenate(recorder.batches).reshape(2, 50)
    assert sorted(first) == sorted(second) == sorted(Y)
    assert (first == second).all() == (len(sizes) == 1)


def test_a_run_converges_to_the_fit_and_validates_each_epoch():
    model = linear()
    history = dl.fit(model, dl.MSE(), optim.SGD(0.1), X, Y, epochs=999, tol=1e-9, validation=(X[:5], Y[:5]))
    assert history.status == "converged"
    assert len(history.validation_loss) == len(history.loss) == len(history.seconds) == history.step < 999
    np.testing.assert_allclose(model.params, [1, -2, 3, 4], atol=1e-6)


def test_the_penalty_gives_ridge_regression():
    model, A = linear(), np.column_stack([X, np.ones(50)])
    dl.fit(model, dl.MSE(), optim.GaussNewton(), X, Y, batch_size=None, l2=0.3)
    np.testing.assert_allclose(model.params, np.linalg.solve(A.T @ A / 25 + 0.3 * np.eye(4), A.T @ Y / 25))


def test_a_callback_stops_a_run_and_an_overflow_ends_one():
    stopped = dl.fit(linear(), dl.MSE(), optim.SGD(), X, Y, epochs=9, callback=lambda h: h.step == 4)
    assert (stopped.status, stopped.step) == ("stopped", 4)
    assert dl.fit(linear(), dl.MSE(), optim.SGD(1e6), X, Y, epochs=999).status == "diverged"


def test_memory_grows_by_the_history_alone():
    used = {}

    def watch(history):
        if history.step in (500, 3000):
            used[history.step] = tracemalloc.get_traced_memory()[0]

    model = linear()
    dl.fit(model, dl.MSE(), optim.Adam(), X, Y, batch_size=16)
    tracemalloc.start()
    dl.fit(model, dl.MSE(), optim.Adam(), X, Y, steps=3000, batch_size=16, callback=watch)
    tracemalloc.stop()
    assert used[3000] - used[500] < 2500 * 24


@pytest.mark.parametrize("loss", [dl.CrossEntropy(), dl.MSE(), dl.Hinge()], ids=str)
@pytest.mark.parametrize("name", ["cg", "lbfgs", "lm", "stochastic-lm"])
def test_defaults_learn_digits_on_mini_batches(name, loss):
    digits, model = data.load("digits"), dl.Sequential(networks.layers("digits"))
    history = dl.fit(model, loss, optim.make(name), digits.x_train, digits.y_train, epochs=5)
    assert history.status == "finished"
    assert dl.Objective(model, loss, digits.x_test, digits.y_test).evaluate(model.params)[1] > 0.85


@pytest.mark.parametrize("scale", [1e-3, 1])
def test_stochastic_lm_beats_adam_on_a_regression_with_no_tuning(scale):
    x = np.random.default_rng(1).normal(size=(2000, 4))
    y = scale * (np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2])

    def final_loss(optimizer):
        model = dl.Sequential(networks.default_layers((4,), 1))
        return dl.fit(model, dl.MSE(), optimizer, x, y, epochs=8, validation=(x, y)).validation_loss[-1]

    assert final_loss(optim.StochasticLM()) < final_loss(optim.Adam()) / 10
