import gymnasium as gym
import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks.rl import DQN, DQNSettings, find
from minidl.tasks.rl.policy import Episodes


class OneStep(gym.Env):
    """Goes from 0 to 1 with a reward of 1, and ends there."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2, start=5)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in (5, 6)
        return np.ones(1, np.float32), 1.0, self.terminates, False, {}


@pytest.mark.parametrize(("terminates", "target"), [(False, 10.9), (True, 1.0)])
def test_the_target_looks_past_a_time_limit_but_not_past_a_termination(terminates, target, monkeypatch):
    spec = gym.envs.registration.EnvSpec("OneStep-v0", lambda: OneStep(terminates), max_episode_steps=1)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    model = dl.Sequential([dl.Dense(1, 2)], backend="numpy")
    model.params = [4, 10, 0, 0]  # max Q is 10 in the last state, and 0 in the state after a reset
    dqn = DQN(find(spec.id), model, optim.SGD(0.1), DQNSettings(gamma=0.99))
    for _ in range(5):
        dqn.step()

    batch = dqn.replay.sample(dqn.rng, 20)
    assert (batch.states == 0).all() and (batch.next_states == 1).all()
    np.testing.assert_allclose(dqn.objective(batch, dqn.future_values(batch)).y[:, 1], target, rtol=1e-6)


def test_updates_and_target_copies_keep_their_schedule():
    game = find("cartpole")
    settings = DQNSettings(steps=40, warmup=10, train_every=4, target_every=20, batch_size=8)
    dqn = DQN(game, dl.Sequential(game.layers(), backend="numpy"), optim.SGD(0.1), settings)
    updated, in_step = [], []
    for step in range(1, 41):
        if dqn.step():
            updated.append(step)
        if np.array_equal(dqn.target.params, dqn.model.params):
            in_step.append(step)
    assert updated == [14, 18, 22, 26, 30, 34, 38] and settings.updates == 7
    assert in_step == [*range(1, 14), 20, 21, 40]


def test_epsilon_is_one_in_the_warmup_then_falls_and_stays():
    settings = DQNSettings(steps=1000, warmup=10, epsilon_start=0.5, epsilon_end=0.1, exploration=0.2)
    assert [settings.epsilon(step) for step in (9, 100, 200, 999)] == pytest.approx([1, 0.3, 0.1, 0.1])


def test_training_evaluation_and_fresh_episodes_share_no_seed():
    seeds = {which.seed(run, episode) for which in Episodes for run in range(5) for episode in range(200)}
    assert len(seeds) == 3 * 5 * 200


@pytest.mark.parametrize(
    "wrong",
    [{"gamma": 1.5}, {"gamma": "high"}, {"n_step": 0}, {"buffer": 2.5}, {"buffer": None}, {"steps": 900}],
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        DQNSettings(**wrong)
