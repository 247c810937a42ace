"""Tabular Q-learning: one number for each state and action, moved toward the Bellman target.

    Q(s, a) ← Q(s, a) + α · (r + γ · max Q(s′, ·) − Q(s, a))

The maximum counts as 0 where the episode terminated, but not where a time limit cut it off.
Ozyildirim and Kiran (2020), §3.1.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from minidl.tasks.rl.wrappers import Env, as_number


def q_learning(
    env: Env, steps: int, *, gamma: float = 0.99, epsilon: float = 0.3, seed: int = 0
) -> NDArray[np.float64]:
    """Learn the (states, actions) table while acting at random with probability ε, and greedily otherwise.

    Row 0 is the first state and column 0 the first action, whatever numbers the environment gives them.
    """
    states, actions = env.observation_space, env.action_space
    if not (isinstance(states, gym.spaces.Discrete) and isinstance(actions, gym.spaces.Discrete)):
        raise ValueError(f"a Q-table needs states and actions that are Discrete, not {states} and {actions}")

    def row(state: Any) -> int:
        if state not in states:
            raise ValueError(f"the environment gave the state {state!r}, which is not in {states}")
        return int(state - states.start)

    Q = np.zeros((states.n, actions.n))
    visits = np.zeros_like(Q)
    rng = np.random.default_rng(seed)
    s = row(env.reset(seed=int(seed))[0])
    for _ in range(steps):
        explore = rng.random() < epsilon
        choices = np.flatnonzero(explore | (Q[s] == Q[s].max()))
        a = choices[rng.integers(len(choices))]
        state, reward, terminated, truncated, _ = env.step(int(a + actions.start))
        s_next, r = row(state), as_number(reward, "the environment")

        visits[s, a] += 1
        alpha = visits[s, a] ** -0.6  # Σα = ∞ and Σα² < ∞, as convergence requires
        future = 0.0 if terminated else Q[s_next].max()
        Q[s, a] += alpha * (r + gamma * future - Q[s, a])

        s = row(env.reset()[0]) if terminated or truncated else s_next
    return Q
