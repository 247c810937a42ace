"""Suites that train to the end: the time to a test accuracy, and the accuracy with no tuning."""

from __future__ import annotations

import functools
import itertools
import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from typing import Any

from minidl.bench.harness.case import Case
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, dataset
from minidl.bench.harness.timing import PEER_ENVIRONMENT, measure
from minidl.bench.harness.training import Outcome, Recipe, train, train_torch
from minidl.bench.harness.tuning import LONGER, TARGETS
from minidl.tasks.reports.table import Row, Table

SEEDS = range(5)
MOST_ATTEMPTS = 4
OUT_OF_THE_BOX = [("stochastic-lm", 256), ("stochastic-lm", 64), ("adam", 64)]
"""The batch sizes that `minidl train` and `fit` take by default."""
CONTENDERS = {
    "StochasticLM": ("numba", "stochastic-lm"),
    "our Adam": ("numba", "adam"),
    "PyTorch's Adam": ("PyTorch", "adam"),
}


def race(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for task, target in TARGETS.items():
        medians = {}
        for label, (contender, optimizer) in CONTENDERS.items():
            name = f"{task} to {target:.0%}: {label}"
            if options.only not in name or (contender == "PyTorch" and not options.peers):
                continue
            entry = _quickest(contender, tuned(task, optimizer), task, options)
            if entry is None:
                rows[name] = {"median s": "skipped"}
                continue
            recipe, settings = entry
            env = PEER_ENVIRONMENT if contender == "PyTorch" else None
            runs = isolated(_race, contender, settings, recipe, task, options, env=env)
            medians[label] = statistics.median(seconds for seconds, _ in runs)
            lm = medians.get("StochasticLM") if optimizer == "adam" else None
            rows[name] = {
                "median s": medians[label],
                "LM's speedup": lm and medians[label] / lm,
                "each seed, s": " ".join(f"{seconds:.3g}" for seconds, _ in runs),
                "reruns": sum(reruns for _, reruns in runs),
                "batch": recipe.batch,
                "knob": recipe.knob,
                "steps": recipe.steps,
            }
    return Table("Time to a test accuracy", rows, plot="median s")


def tuned(task: str, optimizer: str) -> list[Recipe]:
    """One recipe a batch size, from the recorded output of the `race-tuning` suite."""
    recorded = json.loads(resources.files("minidl.bench.suites").joinpath("tuned.json").read_bytes())
    prefix = f"{task}, {optimizer}, batch "
    return [
        Recipe(optimizer, int(name.removeprefix(prefix)), row["steps"], row["knob"])
        for name, row in recorded["suites"]["race-tuning"]["rows"].items()
        if name.startswith(prefix)
    ]


def _quickest(
    contender: str, recipes: list[Recipe], task: str, options: Options
) -> tuple[Recipe, Mapping[str, Any]] | None:
    """The recipe whose steps this contender gets through first, and its fastest settings for them."""
    cases = {Case(task, recipe.batch, recipe.optimizer): recipe for recipe in recipes}
    timings = measure(contender, list(cases), options).items()
    entries = [(cases[case].steps * t.milliseconds, cases[case], t.settings) for case, t in timings]
    return min(entries, key=lambda entry: entry[0])[1:] if entries else None


def _race(
    contender: str, settings: Mapping[str, Any], recipe: Recipe, task: str, options: Options
) -> list[tuple[float, int]]:
    """Each seed's seconds to the target, and how often its run fell short and was begun again, longer."""
    data, target = dataset(task, options), TARGETS[task]
    run = functools.partial(train_torch, settings) if contender == "PyTorch" else train
    run(replace(recipe, steps=10), data, 0)  # the warm-up

    def seconds(seed: int) -> tuple[float, int]:
        for reruns in range(MOST_ATTEMPTS):
            outcome = run(replace(recipe, steps=round(recipe.steps * LONGER**reruns)), data, seed, target)
            if outcome.accuracy >= target:
                return outcome.seconds, reruns
        return math.inf, MOST_ATTEMPTS - 1

    return [seconds(seed) for seed in SEEDS]


def defaults(options: Options) -> Table:
    pairs = itertools.product(["digits", "mnist", "cifar10"], OUT_OF_THE_BOX)
    cases = [(task, optimizer, batch, 2) for task, (optimizer, batch) in pairs]
    cases += [("mnist", "lbfgs", 64, 1), ("mnist", "cg", 64, 1)]
    rows: dict[str, Row] = {}
    for task, optimizer, batch, epochs in cases:
        name = f"{task}, {epochs} epoch{'s' * (epochs > 1)}, batch {batch}: {optimizer}"
        if options.only in name:
            outcomes = isolated(_untuned, task, optimizer, batch, epochs, options)
            accuracies = [100 * outcome.accuracy for outcome in outcomes if math.isfinite(outcome.loss)]
            rows[name] = {
                "median accuracy %": f"{statistics.median(accuracies):.2f}" if accuracies else None,
                "lowest %": f"{min(accuracies):.2f}" if accuracies else None,
                "diverged": f"{len(SEEDS) - len(accuracies)} of {len(SEEDS)}",
            }
    return Table("With no tuning", rows)


def _untuned(task: str, optimizer: str, batch: int, epochs: int, options: Options) -> list[Outcome]:
    data = dataset(task, options)
    recipe = Recipe(optimizer, batch, epochs * math.ceil(len(data.x_train) / batch))
    return [train(recipe, data, seed) for seed in SEEDS]
