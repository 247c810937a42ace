"""Default settings for each game, chosen on evaluation episodes. Other environments use CartPole's."""

from dataclasses import dataclass

from minidl.tasks.rl.dqn import DQNSettings
from minidl.tasks.rl.games import FLAPPY, Game


@dataclass(frozen=True)
class GamePreset:
    agent: DQNSettings
    evaluations: int
    rates: dict[str, float]
    """Learning rates, which fall linearly to 0. An optimizer that is not named keeps its own defaults."""


CARTPOLE_PRESET = GamePreset(
    DQNSettings(),
    evaluations=20,
    rates={
        **{"sgd": 0.01, "momentum": 0.002, "nesterov": 0.002},
        **{"adagrad": 0.1, "rmsprop": 0.003, "adam": 0.01, "adamw": 0.01},
    },
)

FLAPPY_PRESET = GamePreset(
    DQNSettings(
        steps=60_000,
        batch_size=32,
        gamma=0.95,
        n_step=4,
        buffer=30_000,
        train_every=2,
        epsilon_start=0.2,
        epsilon_end=0.01,
        exploration=0.5,
        evaluation_episodes=10,
        fresh_episodes=20,
    ),
    evaluations=10,
    rates={
        **{"sgd": 0.02, "momentum": 0.003, "nesterov": 0.003},
        **{"adagrad": 0.005, "rmsprop": 2e-4, "adam": 4e-4, "adamw": 4e-4},
    },
)


def preset(game: Game) -> GamePreset:
    return FLAPPY_PRESET if game.name == FLAPPY.name else CARTPOLE_PRESET
