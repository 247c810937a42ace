"""Where a run's settings come from: the defaults, then a preset, then what the user asked for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from minidl import optim
from minidl.optim.registry import FACTORIES
from minidl.tasks.data import NAMES, Dataset, is_file, refuse_table
from minidl.tasks.equations import running as equations
from minidl.tasks.equations.problems import PROBLEMS
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.runs import display, optimizers
from minidl.tasks.runs.results import REGULARIZERS, Settings, read_json

DEFAULT_OPTIMIZERS = ("sgd", "adam", "cg", "lbfgs", "lm", "stochastic-lm")
PAPER_OPTIMIZERS = ("sgd", "cg", "lbfgs", "lm")

PRESETS = ("defaults", "tuned", "paper")

TUNED = Path(__file__).with_name("tuned.json")
"""The output of the `minidl tune` command that it names."""

RACE_SECONDS = 5.0
"""A run's budget in a race on a large built-in set, where an epoch of LM costs about 30 of SGD's."""

_SMALL = 100_000  # values in the training inputs
BUDGETS = ("epochs", "steps", "seconds")
_BATCH_SIZES = {"bfgs": 512, "stochastic-lm": 256}
# For the two deep networks: the usual batch size, the epochs in `train`, and Adam's rate.
_DEEP = {"cifar10-resnet": (128, 5, 0.003), "shakespeare": (32, 5, 0.01)}


def settings_for_all(
    runner: Runner,
    tasks: Sequence[str] | None,
    options: Mapping[str, dict[str, Any]],
    preset: str | None,
    given: Mapping[str, Any],
) -> list[Settings]:
    """The setups of a race: on each task, each optimizer that `options` names."""
    return [
        settings_for(runner, task, name, preset, {**given, "options": own}, race=True)
        for task in dict.fromkeys(tasks or ["digits"])
        for name, own in options.items()
    ]


def settings_for(
    runner: Runner,
    task: str,
    optimizer: str,
    preset: str | None,
    given: Mapping[str, Any],
    *,
    race: bool = False,
) -> Settings:
    """`given` holds fields of Settings, with None for those not given. No preset means our tuned one."""
    refuse_table(task)
    given = {name: value for name, value in given.items() if value is not None}
    if given.get("batch_size") == "full":
        given["batch_size"] = None
    if problem := runner.problem(task):
        given.setdefault("dtype", "float64")
    if own := runner.user_model(given.get("model")):
        given.setdefault("dtype", own.original().dtype.name)
    factory, method = runner.factory(optimizer), runner.sources.get(optimizer, optimizer)
    dataset = runner.dataset(task, given.get("model"), given.get("dtype", "float32"))
    fields: dict[str, Any] = {"task": task, "optimizer": optimizer, "options": {}, "agent": {}}
    if dataset:
        fields |= _data_defaults(dataset, method, factory, race)
        if "patience" in given or (is_file(task) and not runner.make_model):
            fields["validation"] = default_validation(dataset)
    elif problem:
        fields |= equations.defaults(problem, method, factory, race)
    else:
        fields |= _game_defaults(task, method, given)
    if method != optimizer:
        fields["source"] = method
    if factory is FACTORIES["schedule-free"]:
        fields["schedule"] = "constant"
    if problem and preset == "paper":
        raise ValueError(f"the paper has no settings for {task}, which is an equation")
    name = method if preset in (None, *PRESETS) else optimizer  # A user's tuning has their display names.
    fields |= _preset(preset, task, name, not (dataset or problem), default_model=not given.get("model"))
    off_at_zero = ("weight_decay", "warmup", "validation", "sharpness")
    given |= {name: None for name in off_at_zero if given.get(name) == 0}
    unusable = () if dataset else ("validation", "patience") if problem else (*REGULARIZERS, "sharpness")
    if refused := [name for name in unusable if given.get(name) is not None]:
        raise ValueError(f"{task} is not a data set, and takes no --{refused[0].replace('_', '-')}")
    if any(budget in given for budget in BUDGETS):
        fields |= dict.fromkeys(BUDGETS)
    merged = {name: fields[name] | given.get(name, {}) for name in ("options", "agent")}
    settings = Settings(**fields | given | merged)
    if dataset and not (settings.epochs or settings.steps or settings.seconds):
        settings = replace(settings, steps=default_steps(dataset, settings.batch_size))
    if dataset and settings.agent:
        raise ValueError(f"agent settings are for games, and {task} is a data set")
    return with_decay(runner, settings)


def default_steps(dataset: Dataset, batch_size: int | None) -> int:
    """The budget for a user's data. It is counted in steps, so that more samples never get fewer."""
    if batch_size is None:
        return 100
    samples = len(dataset.x_train)
    enough = 128_000 if dataset.x_train.ndim > 2 else 640_000  # Images cost far more than vectors.
    visited = max(min(20 * samples, enough), 2 * samples)
    return max(math.ceil(visited / batch_size), 1000)


def default_validation(dataset: Dataset) -> float | None:
    """A fifth of a small data set, and a tenth or about 2,000 samples of a large one."""
    samples = len(dataset.x_train)
    return None if samples < 10 else 0.2 if samples < 500 else float(f"{min(0.1, 2000 / samples):.1g}")


def as_stored(settings: Settings, plan: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """`settings` with the budget and validation split of an earlier attempt, unless these are given."""
    stored = plan.get(f"{settings.optimizer} on {settings.task}", plan)
    if stored.get("task") != settings.task:
        return settings
    names = [] if any(given[name] is not None for name in BUDGETS) else list(BUDGETS)
    names += ["validation"] if given["validation"] is None and not settings.patience else []
    return replace(settings, **{name: stored.get(name) for name in names})


def with_decay(runner: Runner, settings: Settings) -> Settings:
    """On mini-batches of a data set, a learning rate falls linearly to 0 unless a schedule is named."""
    may_decay = "lr" in settings.options and settings.schedule is None and settings.batch_size
    factory = runner.factory(settings.optimizer)
    if may_decay and runner.dataset(settings.task) and optimizers.takes_a_schedule(factory):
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
    is_deep = dataset.built_in and dataset.name in _DEEP
    usual_batch, epochs, adam_rate = _DEEP[dataset.name] if is_deep else (64, 2, 0.003)
    # A sample of text holds 64 labels, so even the methods that want large batches need only a few.
    wanted = usual_batch if is_deep and dataset.y_train.ndim > 1 else _BATCH_SIZES.get(name, usual_batch)
    batch_size = min(wanted, max(samples // 4, 1))
    fields: dict[str, Any] = {"batch_size": None if name in optim.FULL_BATCH else batch_size}
    if lr := optimizers.first_lr(factory):
        # These optimizers' own rates are meant for runs far longer than ours, or for a constant rate.
        rates = {"gd": 0.1, "sgd": 0.1, "adam": adam_rate, "adamw": adam_rate}
        rates |= {"muon": 0.04, "shampoo": 0.04, "soap": 0.008, "kfac": 0.05}
        fields["options"] = {"lr": rates.get(name, lr) if factory is FACTORIES.get(name) else lr}
    is_small = dataset.x_train.size <= _SMALL
    fields["evaluations"] = 30 if is_small else 10 if race else 5
    if dataset.built_in:
        seconds = 3 * RACE_SECONDS if is_deep else RACE_SECONDS
        fields |= {"epochs": 20} if is_small else {"seconds": seconds} if race else {"epochs": epochs}
    return fields


def _game_defaults(task: str, optimizer: str, given: Mapping[str, Any]) -> dict[str, Any]:
    from minidl.tasks import rl  # Gymnasium is slow to import, and only games need it.

    try:
        fields = rl.defaults(task, optimizer)
    except ValueError as error:
        if not isinstance(error.__context__, Exception):  # The environment exists, but does not suit.
            raise
        tasks = ", ".join((*NAMES, *PROBLEMS, "cartpole", "flappy"))
        raise ValueError(f"{task!r} is not a task ({tasks}) or an .npz file, and {error}") from None
    if "epochs" in given or "seconds" in given:
        raise ValueError(f"{task} is a game, so give its budget in environment steps")
    return fields


def _preset(
    preset: str | None, task: str, optimizer: str, is_game: bool, default_model: bool
) -> dict[str, Any]:
    """What a preset says of this run, which may be nothing."""
    if preset in PRESETS and (Path(preset).is_file() or Path(preset, "tuned.json").exists()):
        raise ValueError(
            f"--preset {preset} could mean the built-in preset or your own tuning: "
            f"write ./{preset} for yours, or rename yours"
        )
    if preset == "defaults":
        return {}
    if preset == "paper":
        return table_1(task, optimizer, is_game)
    if preset is None or preset == "tuned":
        return _read_tuned(TUNED).get(task, {}).get(optimizer, {}) if default_model else {}
    if not Path(preset).exists():
        raise ValueError(f"unknown preset {preset!r}: choose tuned, paper, defaults, or what tune wrote")
    by_task = _read_tuned(Path(preset))
    if task not in by_task:
        raise ValueError(f"{preset} has settings for {', '.join(by_task)}, but not for {task}")
    if optimizer not in by_task[task]:
        display.say(f"{preset} has no settings for {optimizer} on {task}, so it keeps its defaults.")
    return by_task[task].get(optimizer, {})


def _read_tuned(path: Path) -> dict[str, dict[str, dict[str, Any]]]:
    """The chosen fields of Settings, by task and optimizer."""
    fields = ("options", "schedule", "batch_size")
    try:
        return {
            task: {optimizer: {name: chosen[name] for name in fields} for optimizer, chosen in found.items()}
            for task, found in read_json(path / "tuned.json" if path.is_dir() else path)["settings"].items()
        }
    except (KeyError, TypeError, AttributeError):
        raise ValueError(f"{path} is not a tuned.json that `minidl tune` wrote") from None
