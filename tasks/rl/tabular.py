"""Tabular Q-learning: one number for each state and action, moved toward the Bellman target.

    Q(s, a) ← Q(s, a) + α · (r + γ · max Q(s′, ·) − Q(s, a))

The maximum counts as 0 where the episode terminated, but not where a time limit cut it off.
Ozyildirim and Kiran (2020), §3.1.
"""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray


def q_learning(
    env: gym.Env[Any, Any], steps: int, *, gamma: float = 0.99, epsilon: float = 0.3, seed: int = 0
) -> NDArray[np.float64]:
    """Learn the (states, actions) table while acting at random with probability ε, and greedily otherwise."""
    Q = np.zeros((_count(env.observation_space), _count(env.action_space)))
    visits = np.zeros_like(Q)
    rng = np.random.default_rng(seed)
    s, _ = env.reset(seed=seed)
    for _ in range(steps):
        explore = rng.random() < epsilon
        choices = np.flatnonzero(explore | (Q[s] == Q[s].max()))
        a = int(choices[rng.integers(len(choices))])
        s_next, r, terminated, truncated, _ = env.step(a)

        visits[s, a] += 1
        alpha = visits[s, a] ** -0.6  # Σα = ∞ and Σα² < ∞, as convergence requires
        future = 0.0 if terminated else Q[s_next].max()
        Q[s, a] += alpha * (float(r) + gamma * future - Q[s, a])

        s = env.reset()[0] if terminated or truncated else s_next
    return Q


def _count(space: gym.Space[Any]) -> int:
    if not isinstance(space, gym.spaces.Discrete) or space.start != 0:
        raise ValueError(f"a Q-table needs states and actions numbered from 0, not {space}")
    return int(space.n)
