"""A race between optimizers, and the files that record it."""

import csv
import tempfile
import webbrowser
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

from minidl import Sequential
from minidl.tasks.equations.problems import PDE
from minidl.tasks.experiments.runner import Runner, folder_of
from minidl.tasks.experiments.tuning import Tuning
from minidl.tasks.reports import summary
from minidl.tasks.reports.report import Report
from minidl.tasks.runs import display, environment, fingerprints, folders, ranks
from minidl.tasks.runs.metrics import metric_of
from minidl.tasks.runs.results import RunResult, Settings, csv_text, read_json, write_json
from minidl.validation import require_whole

SPREAD = "Lines are medians over seeds and bands span all seeds."


@dataclass(repr=False)
class Comparison:
    """The results of a race. It prints as a table, and a notebook shows its report."""

    results: list[RunResult]
    target: float | None = None
    tuning: Tuning | None = None
    environment: dict[str, str] = field(default_factory=environment.describe)
    solutions: dict[str, tuple[PDE, dict[str, Sequential]]] = field(default_factory=dict)
    """For each task that is an equation, a trained model from each optimizer, to be drawn."""

    def __repr__(self) -> str:
        return "\n".join(str(summary.standings(runs, self.target)) for runs in self._tasks())

    def _repr_html_(self) -> str:
        return self.report.fragment()

    def print(self) -> None:
        for runs in self._tasks():
            summary.standings(runs, self.target).show()
            for line in summary.remarks(runs):
                display.say(line)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write the report and its data into a folder that holds none yet. Returns the report's path."""
        with folders.locked(Path(folder)):
            folders.refuse_to_overwrite(Path(folder), folders.REPORT_FILES)
            folders.refuse_if_claimed(Path(folder))
            return self.write(Path(folder))

    def write(self, folder: Path) -> Path:
        """The same, into a folder that the caller holds."""
        write_results(folder, {"": self.results}, environment=self.environment, target=self.target)
        (folder / "results.tex").write_text(self.latex(), encoding="utf-8")
        return self.report.save(folder)

    def latex(self) -> str:
        """Each task's table, for a paper."""
        tables = [summary.standings(runs, self.target).latex() for runs in self._tasks()]
        return "\n".join([r"% This needs \usepackage{booktabs}.", *tables])

    def show(self) -> None:
        """Open the report in a browser."""
        webbrowser.open(self.report.save(Path(tempfile.mkdtemp(prefix="minidl-"))).as_uri())

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        saved = read_json(Path(folder) / "results.json")
        results = [RunResult.from_json(run) for run in saved["runs"]]
        return cls(results, saved.get("target"), environment=saved["environment"])

    @cached_property
    def report(self) -> Report:
        # Matplotlib is slow to import, and a race needs it only at the end.
        from minidl.tasks.equations import pictures
        from minidl.tasks.experiments.sensitivity import add_tuning
        from minidl.tasks.reports import figures

        tasks = summary.group(self.results, "task")
        report = Report(f"Optimizers on {', '.join(tasks)}", list(summary.group(self.results, "optimizer")))
        for task, runs in tasks.items():
            report.paragraph(f"On {task}, {summary.headline(runs, self.target)}")
            report.table(summary.standings(runs, self.target))
            for line in summary.remarks(runs):
                report.paragraph(line)
        for task, runs in tasks.items():
            report.heading(f"{task} in detail")
            report.figure(folders.slug(task), figure := figures.race(runs, report.styles), SPREAD)
            if figures.hides_curves(figure):
                apart = figures.small_multiples(runs, report.styles)
                caption = "Each optimizer, with the others in grey."
                report.figure(f"{folders.slug(task)}-apart", apart, caption)
            if task in self.solutions:
                figure = pictures.solutions(*self.solutions[task])
                report.figure(f"{task}-solution", figure, "Each picture is from the optimizer's median seed.")
            report.table(summary.costs(runs))
            report.table(summary.settings_used(runs))
        if self.tuning:
            report.heading("Tuning")
            add_tuning(report, self.tuning)
        report.machine(self.results[0].settings, self.environment)
        return report

    def _tasks(self) -> list[list[RunResult]]:
        return list(summary.group(self.results, "task").values())


def race(
    runner: Runner,
    setups: Sequence[Settings],
    seeds: int,
    target: float | None,
    out: Path | None,
    resume: bool,
) -> Comparison:
    """`minidl compare`: run each setup with each seed. Runs that have finished in `out` are kept."""
    runner.check(setups)
    check_target(runner, setups, target)
    tasks = list(dict.fromkeys(settings.task for settings in setups))
    plan = {"command": "compare", "seeds": seeds, **describe(setups), **runner.own_weights(setups[0])}
    with folders.hold(out, plan, resume) as folder:
        budgets = (" or ".join(dict.fromkeys(s.budget() for s in setups if s.task == task)) for task in tasks)
        lengths = " and ".join(f"{budget} on {task}" for budget, task in zip(budgets, tasks))
        display.say(
            f"Racing {len(setups) // len(tasks)} optimizers × {seeds} seeds for {lengths}, into {folder}"
        )
        comparison = Comparison(runner.run_all(seeded(setups, seeds), folder), target)
        for task, runs in summary.group(comparison.results, "task").items():
            if (problem := runner.problem(task)) and (models := _median_models(runner, runs, folder)):
                comparison.solutions[task] = problem, models
        comparison.print()
        display.say(f"\nReport: {ranks.first(comparison.write, folder)}")
    return comparison


def _median_models(runner: Runner, results: Sequence[RunResult], folder: Path) -> dict[str, Sequential]:
    """For each optimizer, from the best down, the model of its median run, if that ended well."""
    models = {}
    for name, runs in summary.ranked(results).items():
        run = sorted(runs, key=metric_of(results).of)[len(runs) // 2]
        if run.ok:
            models[name] = runner.trained(run.settings, folder / folder_of(run.settings) / "checkpoint.npz")
    return models


def check_target(runner: Runner, setups: Sequence[Settings], target: float | None) -> None:
    if target and target > 1 and any(getattr(runner.dataset(s.task), "classes", None) for s in setups):
        raise ValueError(f"a target accuracy goes from 0 to 1, so {target:g} cannot be met")


def seeded(setups: Sequence[Settings], seeds: int, *within: str) -> dict[str, Settings]:
    """The runs, ordered by seed, so that a busy period on the machine slows all optimizers alike."""
    require_whole(1, seeds=seeds)
    runs = [replace(settings, seed=settings.seed + i) for i in range(seeds) for settings in setups]
    return {folder_of(settings, *within): settings for settings in runs}


def describe(setups: Sequence[Settings]) -> dict[str, Any]:
    """These setups as entries of plan.json."""
    return {f"{s.optimizer} on {s.task}": asdict(s) for s in setups} | fingerprints.of_files(setups)


def write_results(folder: Path, parts: Mapping[str, Sequence[RunResult]], **facts: Any) -> None:
    """results.json and curves.csv. Where an experiment has named parts, each run says which it is from."""
    runs = [({"part": part} if part else {}, run) for part, results in parts.items() for run in results]
    write_json(folder / "results.json", facts | {"runs": [part | asdict(run) for part, run in runs]})
    with (folder / "curves.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*runs[0][0], "task", "optimizer", "seed", "curve", "step", "seconds", "value"])
        for part, run in runs:
            s = run.settings
            for name, curve in run.curves.items():
                labels = [*part.values(), csv_text(s.task), csv_text(s.optimizer), s.seed, name]
                writer.writerows([*labels, *point] for point in zip(curve.step, curve.seconds, curve.value))
