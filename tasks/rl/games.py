"""A Gymnasium environment as an agent meets it: numbered actions, stacked frames and scaled inputs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from minidl import Dense, Layer, ReLU, Rescale, Sequential
from minidl.interfaces import Shape
from minidl.tasks import networks
from minidl.tasks.rl.flappy import FLAPPY_BIRD

Env: TypeAlias = gym.Env[Any, Any]

LONGEST_EPISODE = 1000
"""Steps, for an environment with no time limit of its own: a greedy agent may walk in circles."""


@dataclass(frozen=True)
class Game:
    name: str
    env_id: str
    input_shape: Shape
    actions: int
    scale: float | tuple[float, ...] = 1.0
    """Observations times this are the network's inputs."""
    stack: int = 1
    """Frames in a state."""
    frames_per_step: int = 1
    exploration: tuple[float, ...] | None = None
    """How often a random move picks each action. None is uniform."""

    def make(self) -> Env:
        return self.adapt(gym.make(self.env_id))

    def adapt(self, env: Env) -> Env:
        if env.spec is None or env.spec.max_episode_steps is None:
            env = gym.wrappers.TimeLimit(env, LONGEST_EPISODE)
        if self.stack == 1 and env.observation_space.shape != self.input_shape:
            env = gym.wrappers.FlattenObservation(env)  # a discrete state becomes one-hot
        if first := getattr(env.action_space, "start", 0):
            env = gym.wrappers.TransformAction(env, lambda a: a + first, gym.spaces.Discrete(self.actions))
        return ActThenWait(env, self.frames_per_step) if self.frames_per_step > 1 else env

    def inputs(self, states: NDArray[Any]) -> NDArray[np.float32]:
        """Stacked observations, (N, stack, *frame shape), as the network takes them."""
        return np.asarray(states.reshape(-1, *self.input_shape) * self._factors, np.float32)

    @cached_property
    def _factors(self) -> NDArray[np.float32]:
        return np.array(self.scale, np.float32)

    def random_action(self, rng: np.random.Generator) -> int:
        if self.exploration is None:
            return int(rng.random() * self.actions)
        return int(rng.choice(self.actions, p=self.exploration))

    def layers(self) -> list[Layer]:
        """The paper's network for its two games, and one like CartPole's for any other."""
        if self in (CARTPOLE, FLAPPY):
            return networks.layers(self.name)
        return [Dense(self.input_shape[0], 128), ReLU(), Dense(128, self.actions)]

    def require_fit(self, model: Sequential) -> None:
        need = f"{self.name} needs a model from inputs of shape {self.input_shape} to {self.actions} Q-values"
        try:
            outputs = model(np.zeros((1, *self.input_shape))).shape[1:]
        except ValueError as error:
            raise ValueError(f"{need}, but {error}") from None
        if outputs != (self.actions,):
            raise ValueError(f"{need}, but this one has outputs of shape {outputs}")

    def on_observations(self, model: Sequential) -> Sequential:
        """A copy of the model that does its own scaling, for saving."""
        copy = Sequential([Rescale(self.scale, 0.0), *model.layers], dtype=model.dtype, backend=model.backend)
        copy.params = model.params
        return copy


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


# The cart's position and the pole's angle are scaled by the limits that end an episode.
CARTPOLE = Game("cartpole", "CartPole-v1", (4,), 2, scale=(1 / 2.4, 1 / 2, 1 / 0.21, 1 / 2))

# Level flight takes a flap in 19 frames. A bird that flaps at every other step sees only the ceiling.
FLAPPY = Game(
    "flappy", FLAPPY_BIRD, (4, 84, 84), 2, scale=1 / 64, stack=4, frames_per_step=3, exploration=(0.8, 0.2)
)


def find(name: str) -> Game:
    """`cartpole`, `flappy`, or the id of any Gymnasium environment with discrete actions."""
    for game in (CARTPOLE, FLAPPY):
        if name in (game.name, game.env_id):
            return game
    try:
        env = gym.make(name)
    except (gym.error.Error, ImportError) as error:
        raise ValueError(f"cannot make the environment {name!r}: {' '.join(str(error).split())}") from None
    with env:
        actions, observations = env.action_space, env.observation_space
    if not isinstance(actions, gym.spaces.Discrete):
        kind = "continuous" if isinstance(actions, gym.spaces.Box) else type(actions).__name__
        raise ValueError(f"{name} has {kind} actions, but Q-learning picks one of a discrete set")
    if not observations.is_np_flattenable:
        raise ValueError(f"{name} has observations of no fixed size, which a network cannot take")
    flat: Any = gym.spaces.flatten_space(observations)
    reach = np.maximum(np.abs(flat.low.astype(float)), np.abs(flat.high.astype(float)))
    bounded = (reach > 0) & (reach < 1e6)  # a larger bound is a way of saying that there is none
    scale = 1 / np.where(bounded, reach, 1)
    return Game(name, name, flat.shape, int(actions.n), tuple(scale.tolist()))
