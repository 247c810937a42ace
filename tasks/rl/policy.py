"""The greedy policy of a Q-network, and how well it plays."""

from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from minidl import Sequential
from minidl.tasks.rl.games import Game
from minidl.tasks.rl.wrappers import Env


class Episodes(IntEnum):
    """Three sets of episodes that share no seed, within a run or between runs."""

    TRAINING = 0
    EVALUATION = 1
    """These pick the checkpoint to keep."""
    FRESH = 2
    """These give the reported result."""

    def seed(self, run_seed: int, episode: int) -> int:
        return ((int(run_seed) << 32) + episode) * len(Episodes) + self


def q_values(model: Sequential, x: NDArray[Any]) -> NDArray[Any]:
    """Q(s, ·) for each state, on the host. `Game.require_fit` has already checked the shapes."""
    x = model.inputs(x) if model.network.exact_inputs else model.backend.asarray(x, model.dtype)
    q = model.network.infer(model.params, x)
    return np.asarray(model.backend.to_host(q))


@dataclass
class Episode:
    """An episode in progress, with its last few frames."""

    env: Env
    frames: list[NDArray[Any]]
    total_reward: float = 0.0
    steps: int = 0
    score: float | None = None
    """The game's own score, if it has one, such as the pipes passed in Flappy Bird."""
    over: bool = False

    @classmethod
    def begin(cls, env: Env, stack: int, seed: int) -> Self:
        return cls(env, [env.reset(seed=seed)[0]] * stack)

    def act(self, action: int) -> None:
        frame, reward, terminated, truncated, info = self.env.step(action)
        self.frames = [*self.frames[1:], frame]
        self.total_reward += float(reward)
        score = info.get("score")
        self.score = float(score) if isinstance(score, Real) else None
        self.steps += 1
        self.over = terminated or truncated


def evaluate(game: Game, model: Sequential, which: Episodes, run_seed: int, count: int) -> list[Episode]:
    """Play greedy episodes to their ends. They advance together, so each step needs one forward pass."""
    episodes = [Episode.begin(game.make(), game.stack, which.seed(run_seed, i)) for i in range(count)]
    while playing := [episode for episode in episodes if not episode.over]:
        x = game.inputs(np.array([episode.frames for episode in playing]))
        for episode, action in zip(playing, q_values(model, x).argmax(axis=1).tolist()):
            episode.act(action)
    for episode in episodes:
        episode.env.close()
    return episodes
