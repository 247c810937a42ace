"""`minidl tune`: run a search, and write down what it found."""

import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from minidl.tasks.experiments import comparison, tuning
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.experiments.sensitivity import add_tuning
from minidl.tasks.reports import summary
from minidl.tasks.reports.report import Report
from minidl.tasks.runs import display, environment, folders, ranks
from minidl.tasks.runs.results import Settings, write_json


def tune(
    runner: Runner,
    setups: Sequence[Settings],
    trials: int,
    paper: bool,
    keep: Mapping[str, Collection[str]],
    out: Path | None,
    resume: bool,
) -> tuple[tuning.Tuning, Path]:
    """Returns what the search found, and its folder."""
    runner.check(setups, saved=False)
    plan: dict[str, Any] = {"command": "tune", "trials": trials, "ranges": "paper" if paper else "own"}
    plan |= comparison.describe(setups) | runner.own_weights(setups[0])
    with folders.hold(out, plan, resume) as folder:
        display.say(f"Tuning in {trials * len(setups)} runs, into {folder}")
        found = tuning.search(runner, setups, trials, folder, paper=paper, keep=keep)
        ranks.first(_write, found, setups, folder)
    return found, folder


def _write(found: tuning.Tuning, setups: Sequence[Settings], folder: Path) -> None:
    for table in found.tables():
        table.show()
    machine, command = environment.describe(), shlex.join(["minidl", *sys.argv[1:]])
    comparison.write_results(folder, {"": found.trials}, environment=machine)
    tuned = {"command": command, "environment": machine, "settings": found.preset()}
    write_json(folder / "tuned.json", tuned)
    tasks = summary.group(found.trials, "task")
    report = Report(f"Tuning on {', '.join(tasks)}", [settings.optimizer for settings in setups])
    add_tuning(report, found)
    report.machine(setups[0], machine)
    display.say(f"\nReport: {report.save(folder)}")
