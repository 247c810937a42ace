"""Gymnasium wrappers that stand between an environment and the agent."""

import math
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Env: TypeAlias = gym.Env[Any, Any]


class CheckedVectors(gym.Wrapper[Any, Any, Any, Any]):
    """A user's environment in one standard form.

    Each observation is a new, finite vector in the dtype of its space; a discrete one becomes one-hot.
    Each reward is a finite float, and the actions are numbered from 0.
    """

    def __init__(self, env: Env, name: str) -> None:
        super().__init__(env)
        actions: Any = env.action_space
        self.name, self.first_action = name, int(actions.start)
        self.action_space = gym.spaces.Discrete(actions.n)
        self.observation_space = gym.spaces.flatten_space(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.vector(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action + self.first_action)
        reward = as_number(reward, self.name)
        return self.vector(observation), reward, bool(terminated), bool(truncated), info

    def vector(self, observation: Any) -> NDArray[Any]:
        space = self.env.observation_space
        if not holds(space, observation):
            shown = " ".join(repr(observation).split())[:100]
            raise ValueError(
                f"{self.name} gave the observation {shown}, which is not finite or does not fit {space}"
            )
        return np.array(gym.spaces.flatten(space, observation), self.observation_space.dtype)


def as_number(reward: Any, name: str) -> float:
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "fiub" or not math.isfinite(array.item()):
        raise ValueError(f"{name} gave the reward {reward!r}, but a reward must be one finite number")
    return float(array.item())


def holds(space: gym.Space[Any], x: Any) -> bool:
    """Whether x is finite, and keeps its value when stored as the space says. A Box's bounds do not count."""
    if isinstance(space, gym.spaces.Dict):
        return all(key in x and holds(part, x[key]) for key, part in space.items())
    if isinstance(space, gym.spaces.Tuple):
        return len(x) == len(space) and all(map(holds, space, x))
    if space.shape is None:
        return x in space
    x = np.asarray(x)
    if x.dtype.kind not in "fiub" or x.size != math.prod(space.shape) or not np.isfinite(x).all():
        return False
    stored = x.astype(space.dtype, copy=False).reshape(space.shape)
    if stored.dtype.kind == "f":
        return stored.dtype == x.dtype or bool(np.isfinite(stored).all())
    is_unchanged = np.array_equal(stored.ravel(), x.ravel())
    return is_unchanged and (isinstance(space, gym.spaces.Box) or stored in space)


class ActThenWait(gym.Wrapper[Any, Any, Any, Any]):
    """One step is several frames: the chosen action on the first, and action 0 on the rest."""

    def __init__(self, env: Env, frames: int) -> None:
        super().__init__(env)
        self.frames = frames

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for frame in range(self.frames):
            observation, reward, terminated, truncated, info = self.env.step(0 if frame else action)
            total += float(reward)
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info
