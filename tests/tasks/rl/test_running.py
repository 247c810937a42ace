from dataclasses import replace

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.io import archive
from minidl.tasks import rl
from minidl.tasks.rl.policy import Episodes, evaluate
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.results import Settings

BRIEF = {"warmup": 40, "buffer": 150, "target_every": 50, "evaluation_episodes": 2, "fresh_episodes": 2}


def settings_for(task, optimizer, **changes):
    return Settings(task, optimizer, **rl.defaults(task, optimizer) | changes)


def run(settings, *arguments, **keywords):
    optimizer = optim.make(settings.optimizer, schedule=settings.schedule, **settings.options)
    return rl.run(settings, optimizer, *arguments, **keywords)


@pytest.mark.parametrize("optimizer", ["adam", "momentum", "cg", "lbfgs", "lm", "stochastic-lm"])
def test_every_family_learns_cartpole(optimizer):
    agent = {"evaluation_episodes": 3, "fresh_episodes": 5}
    result = run(settings_for("cartpole", optimizer, steps=6000, evaluations=4, agent=agent))
    assert result.mean_return > 100  # random play gets 22
    assert (result.status, result.env_steps, result.steps) == ("finished", 6000, 1250)
    assert result.curves["return"].step == [1500, 3000, 4500, 6000]
    assert result.curves["q_value"].value[-1] > 20
    assert result.curves["train_loss"].step[-1] == result.curves["update_seconds"].step[-1] == 6000
    assert 0 < result.steps * result.seconds_per_step < result.seconds


@pytest.mark.parametrize("optimizer", ["sgd", "cg", "lbfgs", "lm"])
def test_the_papers_optimizers_train_its_network_on_pixels(optimizer):
    agent = BRIEF | {"evaluation_episodes": 1, "fresh_episodes": 1, "train_every": 2}
    model = dl.Sequential(rl.find("flappy").layers())
    before = model.params.copy()
    result = run(settings_for("flappy", optimizer, steps=46, batch_size=8, evaluations=1, agent=agent), model)
    assert (result.status, result.steps, result.parameters) == ("finished", 3, 1_685_154)
    assert np.isfinite(model.params).all() and not np.array_equal(model.params, before)
    assert "mean score" in result.message


def test_the_best_network_is_saved_and_reported_on_fresh_episodes(tmp_path):
    class Forgetful(optim.Adam):
        def step(self, objective, w):
            step = super().step(objective, w)
            w *= self.t < self.total_steps
            return step

    settings = settings_for(
        "cartpole", "adam", steps=1500, evaluations=5, agent=BRIEF | {"fresh_episodes": 7}
    )
    result = rl.run(settings, Forgetful(0.01), None, Checkpoint(tmp_path / "run.npz"))
    returns = result.curves["return"].value
    assert returns[-1] < 12 < max(returns)

    saved, unscaled = dl.load(tmp_path / "run.npz"), replace(rl.find("cartpole"), scale=1.0)
    for which, count, expected in (
        (Episodes.EVALUATION, 2, max(returns)),
        (Episodes.FRESH, 7, result.mean_return),
    ):
        played = evaluate(unscaled, saved, which, settings.seed, count)
        assert np.mean([episode.total_reward for episode in played]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("task", "optimizer"),
    [
        *(("cartpole", name) for name in ("adam", "cg", "lbfgs", "lm", "stochastic-lm")),
        ("FrozenLake-v1", "momentum"),  # its steps are random too
        ("flappy", "adam"),
    ],
)
def test_a_run_broken_again_and_again_ends_as_an_unbroken_one(task, optimizer, tmp_path):
    settings = settings_for(task, optimizer, steps=300, batch_size=8, evaluations=3, agent=BRIEF)

    def model():
        small = [dl.Conv2d(4, 2, 7, stride=7), dl.ReLU(), dl.Flatten(), dl.Dense(288, 2)]
        return dl.Sequential(small) if task == "flappy" else None

    whole = run(settings, model(), Checkpoint(tmp_path / "whole.npz"))
    for stop in (0.2, 0.45, 0.8):
        checkpoint = Checkpoint(tmp_path / "broken.npz")

        def interrupt(fraction, _, checkpoint=checkpoint, stop=stop):
            assert fraction > stop - 0.36, "it started over"
            checkpoint.interrupted = fraction >= stop

        with pytest.raises(KeyboardInterrupt):
            run(settings, model(), checkpoint, interrupt)
    broken = run(settings, model(), Checkpoint(tmp_path / "broken.npz"))

    assert (broken.mean_return, broken.counts) == (whole.mean_return, whole.counts)
    for name in ("train_loss", "q_value", "return"):
        assert broken.curves[name].value == whole.curves[name].value
    (_, expected), (_, arrays) = archive.read(tmp_path / "whole.npz"), archive.read(tmp_path / "broken.npz")
    assert {name: a.tobytes() for name, a in arrays.items()} == {n: a.tobytes() for n, a in expected.items()}


def test_q_values_that_no_reward_could_explain_have_diverged():
    model = dl.Sequential(rl.find("cartpole").layers())
    model.params[-2:] = 2e4  # twice the limit, with rewards of 1 and γ = 0.99
    result = run(settings_for("cartpole", "adam", steps=200, agent=BRIEF), model)
    assert (result.status, result.steps) == ("diverged", 0)


def test_a_diverging_optimizer_is_a_status():
    result = run(settings_for("cartpole", "sgd", steps=2000, agent=BRIEF, options={"lr": 1e3}))
    assert result.status == "diverged" and result.mean_return is None and result.env_steps < 2000


@pytest.mark.parametrize(("last_factor", "status"), [(1, "stalled"), (1e9, "diverged"), (np.nan, "diverged")])
def test_a_run_that_never_moves_or_blows_up_at_its_last_step_has_not_finished(last_factor, status):
    class Idle(optim.Optimizer):
        def step(self, objective, w):
            self.next_lr()
            w *= last_factor if self.t == self.total_steps else 1
            return optim.Step(1.0)

    result = rl.run(settings_for("cartpole", "adam", steps=60, evaluations=1, agent=BRIEF), Idle(0.1))
    assert result.status == status and result.message and not result.ok


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"agent": {"gama": 0.9}}, "'gama'; choose from gamma"), ({"batch_size": None}, "full")],
)
def test_settings_that_a_game_does_not_have_are_refused(changes, cause):
    with pytest.raises(ValueError, match=cause):
        run(settings_for("cartpole", "adam", **changes))
