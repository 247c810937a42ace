"""Where a run's settings come from: the defaults, then a preset, then what the user asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from minidl import optim
from minidl.optim.registry import FACTORIES
from minidl.tasks.data import Dataset
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.runs import optimizers
from minidl.tasks.runs.results import Settings, read_json

DEFAULT_OPTIMIZERS = ("sgd", "adam", "cg", "lbfgs", "lm", "stochastic-lm")
PAPER_OPTIMIZERS = ("sgd", "cg", "lbfgs", "lm")

TUNED = Path(__file__).with_name("tuned.json")
"""The output of the `minidl tune` command that it names."""

RACE_SECONDS = 5.0
"""A run's budget in a race on large data, where an epoch of LM costs some 30 of SGD's."""

_SMALL = 100_000  # values in the training inputs
_BUDGETS = ("epochs", "steps", "seconds")
_BATCH_SIZES = {"bfgs": 512, "stochastic-lm": 256}
# These optimizers' own rates are meant for runs far longer than ours.
_LEARNING_RATES = {"gd": 0.1, "sgd": 0.1, "adam": 0.003, "adamw": 0.003}


def settings_for_all(
    runner: Runner,
    tasks: Sequence[str] | None,
    options: Mapping[str, dict[str, Any]],
    preset: str,
    given: Mapping[str, Any],
) -> list[Settings]:
    """The field of a race: on each task, each optimizer that `options` names."""
    return [
        settings_for(runner, task, name, preset, {**given, "options": own}, race=True)
        for task in dict.fromkeys(tasks or ["digits"])
        for name, own in options.items()
    ]


def settings_for(
    runner: Runner, task: str, optimizer: str, preset: str, given: Mapping[str, Any], *, race: bool = False
) -> Settings:
    """`given` holds fields of Settings, where None means that the user left it open."""
    given = {name: value for name, value in given.items() if value is not None}
    if given.get("batch_size") == "full":
        given["batch_size"] = None
    factory, dataset = runner.factory(optimizer), runner.dataset(task)
    fields: dict[str, Any] = {"task": task, "optimizer": optimizer, "options": {}, "agent": {}}
    if dataset:
        fields |= _data_defaults(dataset, optimizer, factory, race)
    else:
        fields |= _game_defaults(task, optimizer, given)
    fields |= _preset(preset, task, optimizer, is_game=dataset is None, own_model=not given.get("model"))
    if any(budget in given for budget in _BUDGETS):
        fields |= dict.fromkeys(_BUDGETS)
    merged = {name: fields[name] | given.get(name, {}) for name in ("options", "agent")}
    settings = Settings(**fields | given | merged)
    if dataset and settings.agent:
        raise ValueError(f"agent settings are for games, and {task} is a data set")
    return with_decay(runner, settings)


def with_decay(runner: Runner, settings: Settings) -> Settings:
    """On mini-batches of a data set, a learning rate falls linearly to 0 unless a schedule is named."""
    open_to_it = "lr" in settings.options and settings.schedule is None and settings.batch_size
    factory = runner.factory(settings.optimizer)
    if open_to_it and runner.dataset(settings.task) and optimizers.takes_a_schedule(factory):
        return replace(settings, schedule="linear")
    return settings


def table_1(task: str, optimizer: str, is_game: bool) -> dict[str, Any]:
    """The paper's settings. Other data sets take MNIST's row, and other games CartPole's."""
    lr = 1e-6 if is_game else 1e-3
    batch_size = 32 if is_game else 1000 if task == "cifar10" else 64
    iterations = 20 if task == "flappy" else 10
    options = {
        "sgd": {"lr": lr},
        "cg": {"lr": lr, "line_search": "fixed"},
        "lbfgs": {"lr": 1e-6, "line_search": "fixed", "iterations": iterations},
        "lm": {"lr": 1.0, "damping": lr, "floor": 0.0},
    }
    if optimizer not in options:
        return {}
    row = {"options": options[optimizer], "schedule": "constant", "batch_size": batch_size}
    return row | {"batch_size": 1000, "loss": "mse"} if optimizer == "lm" and not is_game else row


def _data_defaults(dataset: Dataset, name: str, factory: optimizers.Factory, race: bool) -> dict[str, Any]:
    samples = len(dataset.x_train)
    batch_size = min(_BATCH_SIZES.get(name, 64), max(samples // 4, 1))
    fields: dict[str, Any] = {"batch_size": None if name in optim.FULL_BATCH else batch_size}
    if lr := optimizers.first_lr(factory):
        fields["options"] = {"lr": _LEARNING_RATES.get(name, lr) if factory is FACTORIES.get(name) else lr}
    if dataset.x_train.size <= _SMALL:
        return fields | {"epochs": 20 if samples >= 1000 else 100, "evaluations": 30}
    return fields | ({"seconds": RACE_SECONDS} if race else {"epochs": 2, "evaluations": 5})


def _game_defaults(task: str, optimizer: str, given: Mapping[str, Any]) -> dict[str, Any]:
    from minidl.tasks import data, rl

    try:
        fields = rl.defaults(task, optimizer)
    except ValueError as error:
        if not isinstance(error.__context__, Exception):  # The environment exists, but does not suit.
            raise
        tasks = ", ".join((*data.NAMES, "cartpole", "flappy"))
        raise ValueError(f"{task!r} is not a task ({tasks}) or an .npz file, and {error}") from None
    if "epochs" in given or "seconds" in given:
        raise ValueError(f"{task} is a game, so give its budget in environment steps")
    return fields


def _preset(preset: str, task: str, optimizer: str, is_game: bool, own_model: bool) -> dict[str, Any]:
    """What a preset says of this run, which may be nothing."""
    if preset == "defaults" or (preset == "tuned" and not own_model):
        return {}
    if preset == "paper":
        return table_1(task, optimizer, is_game)
    path = TUNED if preset == "tuned" else Path(preset)
    if not path.exists():
        raise ValueError(f"unknown preset {preset!r}: choose tuned, paper, defaults, or what tune wrote")
    try:
        by_task = read_json(path / "tuned.json" if path.is_dir() else path)["settings"]
        if preset != "tuned" and task not in by_task:
            raise ValueError(f"{preset} has settings for {', '.join(by_task)}, but not for {task}")
        chosen = by_task.get(task, {}).get(optimizer)
        return {name: chosen[name] for name in ("options", "schedule", "batch_size")} if chosen else {}
    except (KeyError, TypeError, AttributeError):
        raise ValueError(f"{preset} is not a tuned.json that `minidl tune` wrote") from None
