"""Users' optimizers that wrap ours, or keep state of their own."""

import random
from types import SimpleNamespace

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks.runs.checkpoint import Checkpoint
from tests.core.test_status import X, Y, fit, small


class Bare:
    def __init__(self, inner):
        self._held = {"first": [inner]}

    def step(self, objective, w):
        return self._held["first"][0].step(objective, w)


class Wrapper(optim.Optimizer):
    def __init__(self, inner):
        super().__init__(1.0)
        self.inner = inner

    def step(self, objective, w):
        return self.inner.step(objective, w)


class Named(Wrapper):
    STATE = []


class Averaged(optim.Optimizer):
    STATE = ["gradients"]
    gradients = []

    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        self.gradients.append(g)
        w -= self.next_lr() * np.mean(self.gradients, axis=0)
        return optim.Step(f)


class Noisy(optim.Optimizer):
    def __init__(self):
        super().__init__(0.01)
        self.kept = SimpleNamespace(m=0, xp=np, rngs=(np.random.RandomState(0), random.Random(0)))

    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        self.kept.m = self.kept.m / 2 + g * sum(rng.random() for rng in self.kept.rngs)
        w -= self.next_lr() * self.kept.m
        return optim.Step(f)


class ByLayer(optim.Optimizer):
    m = None

    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        if self.m is None:
            self.m = np.zeros_like(w)
            self.layers = [
                (a.T, m.T) for a, m in zip(*(objective.unflatten(v).values() for v in (w, self.m)))
            ]
        self.m += g - self.m / 2
        for a, m in self.layers:
            a -= 0.01 * m
        return optim.Step(f)


def linked():
    outer = Wrapper(optim.Adam(0.1))
    outer.inner._outer, outer.notes = outer, SimpleNamespace(_owner=outer)
    return outer


OWN = {
    "wrapper": lambda: Wrapper(optim.Adam(0.1)),
    "named": lambda: Named(optim.LBFGS()),
    "nested": lambda: Named(Bare(optim.Adam(0.1))),
    "list": lambda: Averaged(0.01),
    "object": Noisy,
}


@pytest.mark.parametrize("wrap", [Bare, Wrapper, lambda inner: Named(Bare(inner))])
@pytest.mark.parametrize("name", ["adam", "lbfgs", "lm", "stochastic-lm"])
@pytest.mark.parametrize("clip", [None, 0.5])
def test_a_wrapped_optimizer_trains_as_it_does_alone(wrap, name, clip):
    alone, wrapped, settings = small(), small(), {"schedule": "linear"} if name == "adam" else {}
    fit(alone, optim.make(name, **settings), epochs=3, clip=clip)
    fit(wrapped, wrap(optim.make(name, **settings)), epochs=3, clip=clip)
    np.testing.assert_array_equal(alone.params, wrapped.params)


def test_a_wrappers_own_prepare_has_the_last_word():
    class Twice(Bare):
        def prepare(self, total_steps, steps_per_epoch):
            adam.prepare(2 * total_steps, steps_per_epoch)

    fit(small(), Twice(adam := optim.Adam()), steps=3)
    assert adam.total_steps == 6


@pytest.mark.parametrize("kind", ["named", "nested", "list"])
def test_on_another_model_nothing_of_the_first_is_left(kind):
    first, second, third, used = small(), small(), small(), OWN[kind]()
    for model, optimizer in ((first, used), (second, used), (third, OWN[kind]())):
        fit(model, optimizer, epochs=2)
    np.testing.assert_array_equal([second.params, third.params], [first.params] * 2)


@pytest.mark.parametrize("make", [*OWN.values(), optim.Adam])
def test_a_state_dict_is_a_copy_that_the_next_fit_goes_on_from(make):
    model, first, second = small(), make(), make()
    fit(model, first)
    fit(small(1), second)
    state, copy = first.state_dict(), model.to()
    fit(model, first)
    second.load_state_dict(state)
    fit(copy, second)
    np.testing.assert_array_equal(copy.params, model.params)


@pytest.mark.parametrize("make", [*OWN.values(), linked, lambda: Bare(optim.Adam()), lambda: ByLayer(1.0)])
def test_a_checkpoint_holds_wrapped_optimizers_and_views(make, tmp_path):
    model, resumed, first, second, checkpoint = small(), small(1), make(), make(), Checkpoint(tmp_path / "c")
    fit(model, first)
    checkpoint.save(model, w=model.params, optimizer=first)
    checkpoint.restore(model.backend, w=resumed.params, optimizer=second)
    fit(model, first)
    fit(resumed, second)
    np.testing.assert_array_equal(resumed.params, model.params)


def test_a_clip_that_would_do_nothing_is_refused():
    class Damped:
        def step(self, objective, w):
            G = objective.gauss_newton(w)
            f = G.value
            w += G.solve(1.0)
            return optim.Step(f)

    with pytest.raises(ValueError, match="tests_steps = True"):
        fit(small(), Damped(), clip=1e-3)
    Damped.tests_steps = True
    fit(model := small(), Damped(), clip=1e-3)
    assert 0 < np.linalg.norm(model.params - small().params) < 2e-3


@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1}, {"warmup": 3}])
def test_a_step_that_returns_nothing_is_named(options):
    with pytest.raises(TypeError, match=r"must return optim\.Step"):
        dl.fit(small(), dl.MSE(), SimpleNamespace(step=lambda objective, w: None), X, Y, **options)
