"""A Gymnasium environment as the agent sees it: numbered actions, stacked frames and scaled inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from minidl import Layer, ReLU, Rescale, Sequential
from minidl.interfaces import Shape
from minidl.tasks import networks
from minidl.tasks.rl.flappy import FLAPPY_BIRD
from minidl.tasks.rl.random_play import RandomPlay
from minidl.tasks.rl.wrappers import ActThenWait, CheckedVectors, Env

TIME_LIMIT = 1000
"""Steps per episode where the environment sets no limit, because a greedy agent may walk in circles."""


@dataclass(frozen=True)
class Game:
    name: str
    env_id: str
    input_shape: Shape
    actions: int
    scale: float | Sequence[float] = 1.0
    centre: float | Sequence[float] = 0.0
    """The network's inputs are scale · (observation − centre)."""
    reward_unit: float = 1.0
    """The network's outputs are Q-values divided by this."""
    time_limit: int | None = None
    """The steps after which we end an episode. None leaves that to the environment."""
    stack: int = 1
    """The number of frames that form one state."""
    frames_per_step: int = 1
    exploration: tuple[float, ...] | None = None
    """The probability of each action in a random move. None means equal probabilities."""

    @property
    def is_built_in(self) -> bool:
        return self.name in (CARTPOLE.name, FLAPPY.name)

    def describe(self) -> str:
        """What we took the environment to be."""
        words = f"Q-learning, {'×'.join(map(str, self.input_shape))} inputs, {self.actions} actions"
        if self.reward_unit != 1:
            words += f", rewards of typical size {self.reward_unit:.3g}"
        return words + (f", episodes cut off at {self.time_limit:,} steps" if self.time_limit else "")

    def make(self) -> Env:
        return self.adapt(gym.make(self.env_id))

    def adapt(self, env: Env) -> Env:
        if self.time_limit:
            env = gym.wrappers.TimeLimit(env, self.time_limit)
        if not self.is_built_in:
            env = CheckedVectors(env, self.name)
        return ActThenWait(env, self.frames_per_step) if self.frames_per_step > 1 else env

    def inputs(self, states: NDArray[Any]) -> NDArray[Any]:
        """Stacked observations, (N, stack, *frame shape), as the network takes them."""
        scale, centre = self._scale_and_centre
        x = states.reshape(-1, *self.input_shape)
        return np.asarray((x if centre is None else x - centre) * scale)

    @cached_property
    def _scale_and_centre(self) -> tuple[NDArray[Any], NDArray[Any] | None]:
        return np.array(self.scale, np.float32), np.array(self.centre) if np.any(self.centre) else None

    def random_action(self, rng: np.random.Generator) -> int:
        if self.exploration is None:
            return int(rng.random() * self.actions)
        return int(rng.choice(self.actions, p=self.exploration))

    def layers(self) -> list[Layer]:
        """The paper's network for its two games, and one like CartPole's for any other."""
        if self.is_built_in:
            return networks.layers(self.name)
        return networks.perceptron((self.input_shape[0], 128, self.actions), ReLU())

    def require_fit(self, model: Sequential) -> None:
        need = f"{self.name} needs a model from inputs of shape {self.input_shape} to {self.actions} Q-values"
        try:
            outputs = model(np.zeros((1, *self.input_shape))).shape[1:]
        except ValueError as error:
            raise ValueError(f"{need}, but {error}") from None
        if outputs != (self.actions,):
            raise ValueError(f"{need}, but this one has outputs of shape {outputs}")

    def on_observations(self, model: Sequential) -> Sequential:
        """A copy of the model for saving. It takes raw observations, and gives Q in the game's own units."""
        last = [Rescale(self.reward_unit)] if self.reward_unit != 1 else []
        layers = [Rescale(self.scale, centre=self.centre), *model.layers, *last]
        copy = Sequential(layers, dtype=model.dtype, backend=model.backend)
        copy.params = model.params
        return copy

    def unscaled(self) -> Self:
        """This game for a model that does its own scaling, as a saved one does."""
        return replace(self, scale=1.0, centre=0.0, reward_unit=1.0)


# The cart's position and the pole's angle are scaled by the limits that end an episode.
CARTPOLE = Game("cartpole", "CartPole-v1", (4,), 2, scale=(1 / 2.4, 1 / 2, 1 / 0.21, 1 / 2))

# Level flight needs one flap per 19 frames. A bird that flaps in half its steps stays at the ceiling.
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
        _require_playable(name, env)
        play = RandomPlay(CheckedVectors(env, name))
    scale, centre = play.scale_and_centre()
    has_limit = env.spec is not None and env.spec.max_episode_steps is not None
    return Game(
        name,
        name,
        scale.shape,
        gym.spaces.flatdim(env.action_space),
        tuple(scale.tolist()),
        tuple(centre.tolist()),
        play.reward_unit(),
        time_limit=None if has_limit else max(TIME_LIMIT, play.horizon()),
    )


def _require_playable(name: str, env: Env) -> None:
    actions = env.action_space
    if not isinstance(actions, gym.spaces.Discrete):
        kind = "continuous" if isinstance(actions, gym.spaces.Box) else type(actions).__name__
        raise ValueError(f"{name} has {kind} actions, but Q-learning picks one of a discrete set")
    if not env.observation_space.is_np_flattenable:
        raise ValueError(f"{name} has observations of no fixed size, which a network cannot take")
    with gym.make(name) as second:
        if second.unwrapped is env.unwrapped:
            raise ValueError(f"{name} must make a new environment each time, as several are played at once")
