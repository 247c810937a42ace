import gymnasium as gym
import numpy as np
import pytest

from minidl.tasks.rl.tabular import q_learning


def value_iteration(env, gamma):
    """The exact Q, from the environment's own table of (probability, next state, reward, terminated)."""
    Q = np.zeros((env.observation_space.n, env.action_space.n))
    for _ in range(300):
        V = Q.max(axis=1)
        for s, a in np.ndindex(Q.shape):
            outcomes = env.unwrapped.P[s][a]
            Q[s, a] = sum(p * (r + gamma * V[s_next] * (not done)) for p, s_next, r, done in outcomes)
    return Q


# The limit of 6 steps cuts many episodes short, which must not lower any value.
@pytest.mark.parametrize(("slippery", "tolerance"), [(False, 1e-3), (True, 0.05)])
def test_agrees_with_value_iteration(slippery, tolerance):
    env = gym.make("FrozenLake-v1", desc=["SFF", "FHG"], is_slippery=slippery, max_episode_steps=6)
    exact = value_iteration(env, gamma=0.9)
    assert exact[0].max() > 4 * tolerance
    assert np.abs(q_learning(env, 40_000, gamma=0.9, epsilon=0.7) - exact).max() < tolerance


def test_continuous_states_are_refused():
    with pytest.raises(ValueError, match="Q-table needs states"):
        q_learning(gym.make("CartPole-v1"), 10)


def test_states_and_actions_may_start_at_any_number():
    plain, shifted = (gym.make("FrozenLake-v1", desc=["SF", "HG"]) for _ in range(2))
    shifted = gym.wrappers.TransformObservation(shifted, lambda s: s - 2, gym.spaces.Discrete(4, start=-2))
    shifted = gym.wrappers.TransformAction(shifted, lambda a: a - 7, gym.spaces.Discrete(4, start=7))
    expected = q_learning(plain, 300, seed=1)
    assert expected.any() and np.array_equal(q_learning(shifted, 300, seed=np.int64(1)), expected)
