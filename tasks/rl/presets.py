"""Default settings for each game, chosen on evaluation episodes. Other environments start from CartPole's."""

from __future__ import annotations

from typing import Any

from minidl.tasks.rl.dqn import DQNSettings

FLAPPY = DQNSettings(steps=60_000, batch_size=32, gamma=0.95, evaluation_episodes=10, fresh_episodes=20)
OPTIMIZERS: dict[str, dict[str, dict[str, Any]]] = {"cartpole": {}, "flappy": {}}


def dqn_settings(game: str) -> DQNSettings:
    return FLAPPY if game == "flappy" else DQNSettings()


def evaluations(game: str) -> int:
    return 10 if game == "flappy" else 20


def optimizer_settings(game: str, optimizer: str) -> dict[str, Any]:
    options = dict(OPTIMIZERS.get(game, OPTIMIZERS["cartpole"]).get(optimizer, {}))
    return {"schedule": options.pop("schedule", None), "options": options}
