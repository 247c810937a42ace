"""One run of DQN on a game: train, evaluate along the way, keep the best network, and report on it."""

import math
from contextlib import closing
from dataclasses import asdict, dataclass, field, fields, replace
from statistics import fmean
from typing import Any

import numpy as np

from minidl import Rescale, Sequential
from minidl.interfaces import Array, Stepper
from minidl.io import archive
from minidl.status import moved
from minidl.tasks.rl import games
from minidl.tasks.rl.dqn import DQN, DQNSettings, Update
from minidl.tasks.rl.policy import Episode, Episodes, evaluate, q_values
from minidl.tasks.rl.presets import preset
from minidl.tasks.runs.checkpoint import Checkpoint, peak_memory
from minidl.tasks.runs.results import Curve, Progress, RunResult, Settings

CURVE_POINTS = 200
UPDATE_CURVES = ("train_loss", "q_value", "update_seconds")  # in the order of Update's fields


@dataclass
class Log:
    """The curves of a run so far."""

    seconds: float = 0.0
    optimizer_seconds: float = 0.0
    diverged: bool = False
    curves: dict[str, Curve] = field(default_factory=lambda: {c: Curve() for c in (*UPDATE_CURVES, "return")})
    window: list[Update] = field(default_factory=list)
    """The latest updates. Their mean will be the next point of the curves."""

    def record(self, dqn: DQN, update: Update) -> None:
        self.optimizer_seconds += update.seconds
        self.diverged = not math.isfinite(update.loss)
        self.window.append(update)
        updates = dqn.settings.updates
        if len(self.window) * CURVE_POINTS >= updates or dqn.counters.updates == updates:
            for name, mean in zip(UPDATE_CURVES, np.mean(self.window, axis=0)):
                self.curves[name].add(dqn.counters.steps, self.seconds, mean)
            self.window.clear()


def defaults(task: str, optimizer: str) -> dict[str, Any]:
    """The fields of `Settings` that suit this game and optimizer."""
    own = preset(games.find(task))
    rate = own.rates.get(optimizer)
    return {
        "steps": own.agent.steps,
        "batch_size": own.agent.batch_size,
        "evaluations": own.evaluations,
        "options": {"lr": rate} if rate else {},
        "schedule": "linear" if rate else None,
    }


def run(
    settings: Settings,
    optimizer: Stepper,
    model: Sequential | None = None,
    checkpoint: Checkpoint | None = None,
    progress: Progress = lambda fraction, words: None,
) -> RunResult:
    """Train, or go on from `checkpoint`. Its model is the best so far, and takes raw observations."""
    game = games.find(settings.task)
    model = model or Sequential(game.layers(), settings.seed, settings.dtype, settings.backend)
    game = _scaled_for(game, model, checkpoint)
    dqn = DQN(game, model, optimizer, _dqn_settings(settings, preset(game).agent), settings.seed)
    best, log, w_start = game.on_observations(model), Log(), model.params.copy()
    state: dict[str, Any] = dqn.state() | {"best": best.params, "log": log}
    if checkpoint and checkpoint.restore(model.backend, **state):
        dqn.resume()

    counters, total, returns = dqn.counters, dqn.settings.steps, log.curves["return"]
    evaluation_steps = {total * (i + 1) // settings.evaluations for i in range(settings.evaluations)}
    # An overflow shows as the status "diverged".
    with closing(dqn.env), model.backend.training(), np.errstate(all="ignore"):
        while counters.steps < total and not log.diverged:
            start = dqn.clock()
            update = dqn.step()
            log.seconds += dqn.clock() - start
            if update:
                log.record(dqn, update)
                progress(counters.steps / total, f"return {returns.value[-1]:.0f}" if returns.value else "")
            if counters.steps in evaluation_steps and not log.diverged:
                _evaluate(dqn, best, returns, log.seconds)
            # The save after the first update shows at once whether the optimizer's state can be saved.
            if checkpoint and (checkpoint.due() or (update and counters.updates == 1)):
                checkpoint.save(best, last=False, **state)
        if checkpoint:
            checkpoint.save(best, **state)
        return _result(settings, dqn, best, log, *_status(dqn, log, w_start))


def _scaled_for(game: games.Game, model: Sequential, checkpoint: Checkpoint | None) -> games.Game:
    """The game with the scaling that the weights were trained on, if they have been trained before."""
    if checkpoint and checkpoint.path.exists():
        first, *others = archive.read(checkpoint.path)[0]["model"]["layers"]  # from Game.on_observations
        unit = others[-1]["settings"]["scale"][0] if len(others) > len(model.layers) else 1.0
        rescale = Rescale(**first["settings"])
        return replace(game, scale=rescale.scale, centre=rescale.centre, reward_unit=unit)
    return game.unscaled() if isinstance(model.layers[0], Rescale) else game


def _dqn_settings(settings: Settings, own: DQNSettings) -> DQNSettings:
    if settings.batch_size is None:
        raise ValueError("a game has no full batch: give a batch size")
    if settings.loss is not None:
        raise ValueError(f"a game is trained on its temporal-difference loss, not on {settings.loss}")
    budget = {"steps": settings.steps or own.steps, "batch_size": settings.batch_size}
    known = [f.name for f in fields(DQNSettings) if f.name not in budget]
    if unknown := [name for name in settings.agent if name not in known]:
        raise ValueError(f"unknown agent setting {unknown[0]!r}; choose from {', '.join(known)}")
    return DQNSettings(**asdict(own) | budget | settings.agent)


def _evaluate(dqn: DQN, best: Sequential, returns: Curve, seconds: float) -> None:
    """Play the evaluation episodes, and keep the weights unless earlier ones did better."""
    episodes = evaluate(dqn.game, dqn.model, Episodes.EVALUATION, dqn.seed, dqn.settings.evaluation_episodes)
    returns.add(dqn.counters.steps, seconds, fmean(episode.total_reward for episode in episodes))
    if returns.value[-1] == max(returns.value):
        best.params = dqn.model.params


def _status(dqn: DQN, log: Log, w_start: Array) -> tuple[str, str]:
    """How the run ended, and why. A rising loss is no sign of trouble here, since the targets rise too."""
    backend, w = dqn.model.backend, dqn.model.params
    q_value = float(q_values(dqn.model, dqn.game.inputs(dqn.replay.state)).max())
    if log.diverged or not (backend.all_finite(w) and dqn.is_plausible(q_value)):
        return "diverged", f"the Q-values had grown beyond any possible return by step {dqn.counters.steps:,}"
    if not moved(backend, w_start, w):
        return "stalled", f"the weights have not moved in {dqn.counters.updates:,} updates"
    return "finished", ""


def _result(settings: Settings, dqn: DQN, best: Sequential, log: Log, status: str, reason: str) -> RunResult:
    model, counters = dqn.model, dqn.counters
    result = RunResult(
        settings,
        status,
        reason,
        seconds=log.seconds,
        steps=counters.updates,
        seconds_per_step=log.optimizer_seconds / max(counters.updates, 1),
        env_steps=counters.steps,
        parameters=model.params.size,
        counts=asdict(counters.evaluations),
        curves=log.curves,
    )
    if status == "diverged":
        return result

    model.params = best.params
    # The score is that of the very model that is saved.
    episodes = evaluate(dqn.game.unscaled(), best, Episodes.FRESH, dqn.seed, dqn.settings.fresh_episodes)
    result.mean_return = fmean(episode.total_reward for episode in episodes)
    result.message = reason or _remarks(episodes, dqn.game.time_limit)
    result.train_loss = log.curves["train_loss"].value[-1]
    batch = dqn.replay.sample(dqn.rng, dqn.settings.batch_size)
    objective = dqn.objective(batch, dqn.future_values(batch))
    result.peak_memory = peak_memory(dqn.optimizer, objective, model.params)
    return result


def _remarks(episodes: list[Episode], time_limit: int | None) -> str:
    remarks = []
    if scores := [episode.score for episode in episodes if episode.score is not None]:
        remarks.append(f"mean score {fmean(scores):.1f} over {len(scores)} fresh episodes")
    if cut := sum(episode.steps == time_limit for episode in episodes):
        remarks.append(
            f"{cut} of {len(episodes)} episodes ran to the limit of {time_limit:,} steps "
            "(max_episode_steps in gym.register sets another)"
        )
    return "; ".join(remarks)
