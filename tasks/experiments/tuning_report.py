"""`minidl tune`: run a search, and write down what it found."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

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
    out: Path,
) -> None:
    runner.check(setups)
    plan = {"command": "tune", "trials": trials, "ranges": "paper" if paper else "own"}
    folders.claim(out, plan | comparison.describe(setups), resume=True)
    display.say(f"Tuning in {trials * len(setups)} runs, into {out}")
    found = tuning.search(runner, setups, trials, out, paper=paper, keep=keep)
    if not ranks.is_first():
        return
    for table in found.tables():
        table.show()
    machine = environment.describe()
    command = shlex.join(["minidl", *sys.argv[1:]])
    write_json(out / "tuned.json", {"command": command, "environment": machine, "settings": found.preset()})
    comparison.write_results(out, {"": found.trials}, environment=machine)
    tasks = list(summary.group(found.trials, "task"))
    report = Report(f"Tuning on {', '.join(tasks)}", [settings.optimizer for settings in setups])
    add_tuning(report, found)
    report.machine(setups[0], machine)
    display.say(f"\nReport: {report.save(out)}")
    own_model = ["--model", setups[0].model] if setups[0].model else []
    race = ["minidl", "compare", *tasks, "--optimizers", ",".join(keep), *own_model, "--preset", str(out)]
    display.say(f"Race them: {shlex.join(race)}")
