"""Search each optimizer's settings with the same number of trials, judged on a validation split.

The first trial is the optimizer's defaults. About half of the rest cover its ranges evenly (a Latin
hypercube, in logarithms); the others do the same within a third of each range, around the best so far.
"""

import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from minidl.optim.base import SearchSpace
from minidl.tasks.equations import running as equations
from minidl.tasks.experiments import presets
from minidl.tasks.experiments.runner import Runner, folder_of
from minidl.tasks.reports import summary
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs import metrics, optimizers
from minidl.tasks.runs.results import RunResult, Settings
from minidl.tasks.runs.search_spaces import BATCH_SIZES
from minidl.validation import require_whole

HOLDOUT = 0.15
GAME_BATCH = 256  # the largest to try
PAPER_SPACE: SearchSpace = {
    "lr": (1e-8, 1e-3),
    "batch_size": list(range(32, 1001, 32)),
    "max_trials": (1, 10),
}


@dataclass
class Tuning:
    """Every trial of a search, and the space that each (task, optimizer) had."""

    trials: list[RunResult]
    spaces: dict[tuple[str, str], SearchSpace]

    def best(self, task: str, optimizer: str) -> RunResult:
        return max(self.trials_of(task, optimizer), key=merit)

    def trials_of(self, task: str, optimizer: str) -> list[RunResult]:
        return [t for t in self.trials if (t.settings.task, t.settings.optimizer) == (task, optimizer)]

    def chosen(self, task: str, optimizer: str) -> dict[str, Any]:
        """The fields of Settings that the search decided."""
        best = self.best(task, optimizer).settings
        return {"options": best.options, "schedule": best.schedule, "batch_size": best.batch_size}

    def preset(self) -> dict[str, dict[str, Any]]:
        """The chosen settings by task and optimizer. An optimizer with no successful trial is left out."""
        preset: dict[str, dict[str, Any]] = {task: {} for task, _ in self.spaces}
        for task, optimizer in self.spaces:
            if self.best(task, optimizer).ok:
                preset[task][optimizer] = self.chosen(task, optimizer)
        return preset

    def tables(self) -> list[Table]:
        tables = []
        for task, trials in summary.group(self.trials, "task").items():
            metric = metrics.metric_of(trials)
            rows: dict[str, Row] = {}
            for optimizer, own in summary.group(trials, "optimizer").items():
                best = max(own, key=merit)
                first, last = (metric.text(score(t)) if t.ok else t.status for t in (own[0], best))
                rows[optimizer] = {"first trial": first, "best": last, "settings": best.settings.recipe()}
            budgets = " or ".join(dict.fromkeys(trial.settings.budget() for trial in trials))
            note = f"Each optimizer had {len(own)} trials of {budgets} each."
            tables.append(Table(f"{task}: {score_label(trials)}", rows, note, "optimizer"))
        return tables


def score(trial: RunResult) -> float:
    """The validation score. For a game it is the mean return of all evaluations, which rewards speed too."""
    metric = metrics.metric_of([trial])
    return statistics.fmean(trial.curves["return"].value) if metric is metrics.RETURN else metric.of(trial)


def score_label(trials: Sequence[RunResult]) -> str:
    metric = metrics.metric_of(trials)
    label = metric.label.replace("test", "validation")
    return "mean validation return" if metric is metrics.RETURN else label


def merit(trial: RunResult) -> tuple[float, float]:
    """Higher is better. The validation loss breaks ties."""
    if not trial.ok:
        return -math.inf, -math.inf
    return metrics.metric_of([trial]).sign * score(trial), -(trial.test_loss or 0.0)


def search(
    runner: Runner,
    setups: Sequence[Settings],
    trials: int,
    out: Path | None = None,
    *,
    paper: bool = False,
    keep: Mapping[str, Collection[str]] | None = None,
    spaces: Mapping[str, SearchSpace] | None = None,
) -> Tuning:
    """Try `trials` variations of each setup. Trials that have finished in `out` are kept.

    For an optimizer's name, `keep` gives the settings that must not vary, and `spaces` replaces its ranges.
    """
    require_whole(1, trials=trials)
    keep, spaces = keep or {}, spaces or {}
    searches = [
        (s, spaces.get(s.optimizer) or _space(runner, s, paper, keep.get(s.optimizer, ()))) for s in setups
    ]
    tuning = Tuning([], {(settings.task, settings.optimizer): space for settings, space in searches})
    wide = math.ceil(2 * trials / 3)
    for numbers in filter(None, (range(wide), range(wide, trials))):
        plan: dict[str, Settings] = {}
        for settings, space in searches:
            if runner.dataset(settings.task) or runner.problem(settings.task):
                holdout = settings.holdout or HOLDOUT
                settings = replace(settings, holdout=holdout, evaluations=1, sharpness=None)
            rng = np.random.default_rng([settings.seed, numbers.start])
            if numbers.start == 0:
                first = [_clipped(settings, space) if paper else settings]
                variants = first + [_varied(settings, p) for p in sample(space, len(numbers) - 1, rng)]
            else:
                near = _around(tuning.best(settings.task, settings.optimizer).settings, space)
                variants = [_varied(settings, p) for p in sample(near, len(numbers), rng)]
            for n, s in zip(numbers, variants):
                plan[f"{folder_of(s, 'trials')}/{n}"] = presets.with_decay(runner, s)
        tuning.trials += runner.run_all(plan, out)
    return tuning


def _space(runner: Runner, settings: Settings, paper: bool, keep: Collection[str]) -> SearchSpace:
    """The optimizer's own ranges, or the paper's for those of its settings that the paper searched."""
    space = {"batch_size": BATCH_SIZES, **optimizers.search_space(runner.factory(settings.optimizer))}
    method = settings.source or settings.optimizer
    if runner.problem(settings.task) and not settings.batch_size and method in equations.SPACES:
        space = {"batch_size": BATCH_SIZES, **equations.SPACES[method]}
    if paper:
        space = {name: PAPER_SPACE[name] for name in space if name in PAPER_SPACE}
    dataset, sizes = runner.dataset(settings.task), space.pop("batch_size")
    most = len(dataset.x_train) // 2 if dataset else GAME_BATCH
    if settings.batch_size and min(sizes) < most:
        fitting = [size for size in sizes if size <= most]
        space["batch_size"] = fitting if isinstance(sizes, list) else (sizes[0], min(sizes[1], most))
    return {name: values for name, values in space.items() if name not in keep}


def sample(space: SearchSpace, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """A Latin hypercube: each setting takes one value from each of `count` equal parts of its range."""
    points: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, values in space.items():
        for point, u in zip(points, (rng.permutation(count) + rng.random(count)) / count):
            if isinstance(values, list):
                point[name] = values[int(u * len(values))]
            else:
                low, high = values
                value = float(low * (high / low) ** u)
                whole = isinstance(low, int) and isinstance(high, int)
                point[name] = round(value) if whole else float(f"{value:.3g}")
    return points


def value_of(settings: Settings, name: str) -> Any:
    return settings.batch_size if name == "batch_size" else settings.options.get(name)


def _varied(settings: Settings, point: Mapping[str, Any]) -> Settings:
    options = settings.options | {name: value for name, value in point.items() if name != "batch_size"}
    return replace(settings, options=options, batch_size=point.get("batch_size", settings.batch_size))


def _clipped(settings: Settings, space: SearchSpace) -> Settings:
    """The defaults, clipped to the ranges. A setting with no default takes the top of its range."""
    wanted = {name: value_of(settings, name) or math.inf for name in space}
    return _varied(settings, {n: min(max(v, min(space[n])), max(space[n])) for n, v in wanted.items()})


def _around(best: Settings, space: SearchSpace) -> SearchSpace:
    """A third of each range, in logarithms, centred on the best trial."""
    near = dict(space)
    for name, values in space.items():
        centre = value_of(best, name)
        if centre is not None and isinstance(values, list):
            near[name] = [centre]
        elif centre is not None:
            low, high = values
            reach = (high / low) ** (1 / 6)
            ends = max(low, centre / reach), min(high, centre * reach)
            whole = isinstance(low, int) and isinstance(high, int)
            near[name] = (math.floor(ends[0]), math.ceil(ends[1])) if whole else ends
    return near
