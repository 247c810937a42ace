"""Weight decay, clipping, warm-up, early stopping and sharpness, for any optimizer."""

import numpy as np
import pytest

import minidl as dl
from minidl import optim

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 3))
Y = X @ [1.0, -2, 3] + 4


def trained(optimizer, backend="numpy", **options):
    model = dl.Sequential([dl.Dense(3, 1)], dtype="float64", backend=backend)
    start = model.backend.to_host(model.params).copy()
    dl.fit(model, dl.MSE(), optimizer, X, Y, **options)
    return model.backend.to_host(model.params) - start


def test_adam_with_weight_decay_is_adamw(backend):
    decayed = trained(optim.Adam(0.1), backend, steps=9, weight_decay=0.3)
    np.testing.assert_allclose(decayed, trained(optim.AdamW(0.1, weight_decay=0.3), steps=9))


def test_a_warm_up_is_that_of_the_schedule():
    warmed = trained(optim.AdamW(optim.Warmup(0.1, 4), weight_decay=0.3), steps=9)
    np.testing.assert_allclose(trained(optim.Adam(0.1), steps=9, warmup=4, weight_decay=0.3), warmed)


@pytest.mark.parametrize("name", ["momentum", "lbfgs", "lm", "stochastic-lm", "trust-ncg"])
def test_clipping_shortens_a_step_by_the_gradients_excess(name, backend):
    model = dl.Sequential([dl.Dense(3, 1)], dtype="float64", backend="numpy")
    length = np.linalg.norm(dl.Objective(model, dl.MSE(), X, Y).value_and_grad(model.params)[1])
    free = trained(optim.make(name), steps=1, batch_size=None)
    for fraction in (0.25, 4):
        clipped = trained(optim.make(name), backend, steps=1, batch_size=None, clip=fraction * length)
        np.testing.assert_allclose(clipped, min(fraction, 1) * free)


def test_weight_decay_asks_a_users_optimizer_for_its_rate():
    class Silent:
        def step(self, objective, w):
            f, g = objective.value_and_grad(w)
            w -= 0.1 * g
            return optim.Step(f)

    with pytest.raises(ValueError, match="needs the learning rate"):
        trained(Silent(), weight_decay=0.1)


@pytest.mark.parametrize("options", [{"clip": 0}, {"warmup": 0.1}, {"weight_decay": -1}, {"patience": 2}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        trained(optim.SGD(), **options)


@pytest.mark.parametrize(("epochs", "status"), [(500, "stopped"), (12, "finished")])
def test_early_stopping_leaves_the_best_weights(epochs, status):
    noisy, model = (
        Y + 2 * np.sin(np.arange(80) ** 2),
        dl.Sequential([dl.Dense(3, 30), dl.Tanh(), dl.Dense(30, 1)]),
    )
    held_out = X[40:], noisy[40:]
    history = dl.fit(
        model, dl.MSE(), optim.LBFGS(), X[:40], noisy[:40], epochs=epochs, validation=held_out, patience=15
    )
    losses = history.validation_loss
    assert history.status == status and np.argmin(losses) == history.best.step - 1 < len(losses) - 1
    assert len(losses) == min(epochs, history.best.step + 15)
    assert dl.Objective(model, dl.MSE(), *held_out).evaluate(model.params)[0] == min(losses)


def test_a_run_that_only_gets_worse_keeps_its_starting_weights():
    assert not trained(optim.SGD(0.1), epochs=9, validation=(X, -Y), patience=2).any()


def test_sharpness_is_the_hessians_largest_eigenvalue():
    model, A = dl.Sequential([dl.Dense(3, 1)], dtype="float64"), np.column_stack([X, np.ones(80)])
    history = dl.fit(model, dl.MSE(), optim.SGD(), X, Y, epochs=2, sharpness=True)
    np.testing.assert_allclose(history.sharpness, 2 * [np.linalg.eigvalsh(A.T @ A / 40)[-1]])
