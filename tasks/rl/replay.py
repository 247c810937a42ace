"""The replay buffer: each frame stored once, and transitions that point at frames.

A transition from step t spans up to n steps, and ends early with its episode:

    return = rₜ + γ rₜ₊₁ + … + γᵏ⁻¹ rₜ₊ₖ₋₁        discount = γᵏ, or 0 if the episode terminated

A time limit is not a termination: the game would have gone on, so the last state keeps its value.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Batch(NamedTuple):
    states: NDArray[Any]
    """(N, stack, *frame shape), oldest frame first."""
    actions: NDArray[np.int64]
    returns: NDArray[np.float64]
    discounts: NDArray[np.float64]
    next_states: NDArray[Any]


class ReplayBuffer:
    """Keeps the last `capacity` frames, in their own dtype, and every transition among them.

    Frames and transitions are numbered from the start of the run; number i is stored in row i % capacity.
    """

    def __init__(
        self, capacity: int, frame: NDArray[Any], *, stack: int = 1, gamma: float = 0.99, n_step: int = 1
    ) -> None:
        """`frame` is an example, for its shape and dtype. A state is the last `stack` frames."""
        if capacity < stack + n_step:
            raise ValueError(f"a replay buffer of {capacity} frames cannot hold one whole transition")
        self.capacity, self.stack, self.gamma, self.n_step = capacity, stack, gamma, n_step
        self.frames = np.zeros((capacity, *frame.shape), frame.dtype)
        self.states, self.next_states = np.zeros((2, capacity, stack), np.int64)  # rows of `frames`
        self.returns, self.discounts = np.zeros((2, capacity))
        self.actions = np.zeros(capacity, np.int64)
        self.frames_seen = 0
        self.largest_reward = 0.0  # in absolute value
        self.oldest = self.end = 0  # the stored transitions are range(oldest, end)
        self.episode_start = 0  # the first transition of the current episode
        self.current: list[int] = []  # the rows of the present state

    def __len__(self) -> int:
        return self.end - self.oldest

    @property
    def state(self) -> NDArray[Any]:
        """The present state, as a batch of one."""
        return self.frames.take([self.current], axis=0)

    def begin(self, frame: NDArray[Any]) -> None:
        """Start an episode. Its first frame fills the whole stack."""
        self.current = [self._store(frame)] * self.stack
        self.episode_start = self.end

    def add(self, action: int, reward: float, frame: NDArray[Any], terminated: bool) -> None:
        """Start a transition from the present state, and add this step to each that has fewer than n."""
        following = [*self.current[1:], self._store(frame)]
        row = self.end % self.capacity
        self.states[row], self.actions[row] = self.current, action
        self.returns[row], self.discounts[row] = 0.0, 1.0
        self.end += 1
        self.largest_reward = max(self.largest_reward, abs(reward))
        for transition in range(max(self.episode_start, self.end - self.n_step), self.end):
            row = transition % self.capacity
            self.returns[row] += self.discounts[row] * reward
            self.discounts[row] *= 0.0 if terminated else self.gamma
            self.next_states[row] = following
        self.current = following

    def sample(self, rng: np.random.Generator, size: int) -> Batch:
        """Draw transitions uniformly, with replacement."""
        rows = rng.integers(self.oldest, self.end, size) % self.capacity
        return Batch(
            self.frames.take(self.states.take(rows, axis=0), axis=0),
            self.actions[rows],
            self.returns[rows],
            self.discounts[rows],
            self.frames.take(self.next_states.take(rows, axis=0), axis=0),
        )

    def _store(self, frame: NDArray[Any]) -> int:
        """Write a frame over the oldest one, and forget the transitions that began with that frame."""
        row = self.frames_seen % self.capacity
        while len(self) and self.states[self.oldest % self.capacity, 0] == row:
            self.oldest += 1
        self.frames[row] = frame
        self.frames_seen += 1
        return row
