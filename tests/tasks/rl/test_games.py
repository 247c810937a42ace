import gymnasium as gym
import numpy as np
import pytest

import minidl as dl
from minidl.tasks.rl import find
from minidl.tasks.rl.policy import Episodes, evaluate


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Nonesuch-v0", "doesn't exist"),
        ("CartPole-v9", "v9"),
        ("not an id", "Malformed"),
        ("no_such_module:Game-v0", "no_such_module"),
        ("Pendulum-v1", "continuous actions"),
    ],
)
def test_an_environment_that_cannot_be_played_gets_one_line(name, cause):
    with pytest.raises(ValueError, match=cause) as error:
        find(name)
    assert name in str(error.value) and "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "inputs", "actions"), [("Acrobot-v1", 6, 3), ("CliffWalking-v1", 48, 4), ("Blackjack-v1", 45, 2)]
)
def test_any_discrete_environment_gives_scaled_vectors_and_episodes_that_end(name, inputs, actions):
    game = find(name)
    assert (game.input_shape, game.actions) == ((inputs,), actions)
    (episode,) = evaluate(game, dl.Sequential(game.layers(), backend="numpy"), Episodes.FRESH, 0, 1)
    assert 0 < np.abs(game.inputs(np.array([episode.frames]))).max() <= 1


def test_an_agents_step_in_flappy_bird_is_one_action_and_two_glides():
    game = find("flappy")
    agents, plain = game.make(), gym.make(game.env_id)
    agents.reset(seed=1), plain.reset(seed=1)
    frames = [plain.step(action) for action in (1, 0, 0)]
    observation, reward, *_ = agents.step(1)
    assert np.array_equal(observation, frames[-1][0]) and reward == pytest.approx(0.3)


def test_a_model_of_the_wrong_shape_is_refused():
    for layer in (dl.Dense(3, 2), dl.Dense(4, 3)):
        with pytest.raises(ValueError, match=r"cartpole needs a model from inputs of shape \(4,\) to 2"):
            find("cartpole").require_fit(dl.Sequential([layer], backend="numpy"))
