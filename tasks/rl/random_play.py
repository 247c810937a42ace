"""What random play shows about a user's environment: the size of its numbers, and of its episodes.

A network learns best from inputs and rewards of size 1. The declared bounds of an observation are often
far wider than any value that occurs, and rewards have no declared bounds, so we measure both.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from minidl.tasks.rl.wrappers import Env

STEPS = 2000
"""Random play goes on for this many steps, and until two episodes have ended."""
LONGEST_EPISODE = 10_000
"""Random play stops here if the episodes do not end."""
HEADROOM = 2
"""A trained agent reaches states that random play does not, so we allow this many times the range seen."""
NO_BOUND = 1e6
"""A bound of this size or more is a way to say that there is none."""


class RandomPlay:
    """Plays with a fixed seed, so that every run on the environment gets the same scaling."""

    def __init__(self, env: Env) -> None:
        self.space: Any = env.observation_space
        self.low: NDArray[Any] = np.full(gym.spaces.flatdim(self.space), np.inf)
        self.high = -self.low
        self.rewards: list[float] = []
        self.lengths: list[int] = []
        """The steps in each episode that ended."""
        env.action_space.seed(0)
        while len(self.rewards) < STEPS or len(self.lengths) < 2:
            self._record(env.reset(seed=len(self.lengths))[0])
            for step in range(1, LONGEST_EPISODE + 1):
                observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
                self._record(observation)
                self.rewards.append(float(reward))
                if terminated or truncated:
                    self.lengths.append(step)
                    break
            else:
                return

    def _record(self, observation: NDArray[Any]) -> None:
        self.low, self.high = np.minimum(self.low, observation), np.maximum(self.high, observation)

    def scale_and_centre(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each feature x, the numbers that bring scale · (x − centre) between −1 and 1."""
        low, high, dtype = self.low, self.high, self.space.dtype
        centre = np.where((low <= 0) & (high >= 0), 0.0, (low + high) / 2)  # one-hot stays 0 and 1
        seen = np.maximum(high - centre, centre - low)
        declared = np.maximum(self.space.high - centre, centre - self.space.low)
        declared[(declared < seen) | (declared <= 0)] = np.inf  # the environment leaves its own bounds
        # A feature that has changed only by rounding tells nothing of its range.
        constant = seen <= (4 * np.finfo(dtype).eps if dtype.kind == "f" else 0) * np.abs(centre)
        guessed = np.where(declared < NO_BOUND, declared, np.maximum(np.abs(centre), 1))
        radius = np.where(constant, guessed, np.minimum(HEADROOM * seen, declared))
        return 1 / radius, centre

    def reward_unit(self) -> float:
        """1, unless all the rewards are smaller than that, or most of those that are not 0 are larger."""
        sizes = [abs(reward) for reward in self.rewards if reward]
        return float(np.clip(1, np.median(sizes), max(sizes))) if sizes else 1.0

    def horizon(self) -> int:
        """The length of the episodes if they all have the same one, and otherwise 0."""
        return self.lengths[0] if len(self.lengths) > 1 and len(set(self.lengths)) == 1 else 0
