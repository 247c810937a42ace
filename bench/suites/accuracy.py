"""Suites that compare the results of training: with no tuning, and in equal time."""

import statistics
from dataclasses import replace

from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options
from minidl.bench.harness.training import SEEDS, runner_for, train, tune
from minidl.optim.base import SearchSpace
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs.metrics import ACCURACY, TEST_LOSS
from minidl.tasks.runs.results import Settings

# The default batch sizes of `minidl train` and of `fit`.
UNTUNED = [
    Settings(task, optimizer, batch_size=batch, epochs=2)
    for task in ("digits", "mnist", "cifar10")
    for optimizer, batch in (("stochastic-lm", 256), ("stochastic-lm", 64), ("adam", 64))
] + [Settings("mnist", optimizer, epochs=1) for optimizer in ("lbfgs", "cg")]

SINC_TRIALS = 16
# The first trial, and the space to search. The data have no noise, so LM runs in its textbook form.
SINC: list[tuple[Settings, SearchSpace]] = [
    (
        Settings("sinc", "lm", {"lr": 1.0, "floor": 0.0}, "constant", batch_size=1024, seconds=1.0),
        {"batch_size": (256, 16384), "rule": ["paper", "gain-ratio"], "scaling": ["identity", "diagonal"]},
    ),
    (
        Settings("sinc", "adam", {"peak": 0.3}, batch_size=512, seconds=1.0),
        {"batch_size": (32, 2048), "peak": (0.1, 3.0)},
    ),
]


def defaults(options: Options) -> Table:
    named = {f"{s.task}, {s.budget()}, batch {s.batch_size}: {s.optimizer}": s for s in UNTUNED}
    rows: dict[str, Row] = {}
    for name in options.select(named):
        runner = replace(runner_for(named[name].task, options), factories={})
        runs = [train(runner, replace(named[name], seed=seed, evaluations=1)) for seed in SEEDS]
        accuracies = [100 * ACCURACY.of(run) for run in runs if run.ok]
        rows[name] = {
            "median accuracy %": f"{statistics.median(accuracies):.2f}" if accuracies else None,
            "lowest %": f"{min(accuracies):.2f}" if accuracies else None,
            "diverged or stalled": f"{len(runs) - len(accuracies)} of {len(runs)}",
        }
    return Table("With no tuning", rows)


def sinc(options: Options) -> Table:
    lm, adam = (isolated(_tuned_runs, start, space, options) for start, space in SINC)
    adam["over LM's"] = float(adam["median test loss"] or 0) / float(lm["median test loss"] or 0)
    return Table("Equal time on sinc", {"sinc: lm": lm, "sinc: adam": adam}, plot="median test loss")


def _tuned_runs(start: Settings, space: SearchSpace, options: Options) -> Row:
    runner = runner_for("sinc", options)
    best = tune(runner, start, space, SINC_TRIALS).settings
    runs = [train(runner, replace(best, seed=seed, holdout=None)) for seed in SEEDS]
    return {
        "median s": statistics.median(run.seconds for run in runs),
        "median test loss": statistics.median(map(TEST_LOSS.of, runs)),
        "worst": max(map(TEST_LOSS.of, runs)),
        "chosen": best.recipe(),
        "steps": statistics.median(run.steps for run in runs),
    }
