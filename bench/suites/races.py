"""The time that StochasticLM and Adam take to reach a test accuracy, and the tuning of their settings."""

import functools
import json
import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from minidl.bench.harness.case import Case
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, dataset
from minidl.bench.harness.timing import PEER_ENVIRONMENT, measure
from minidl.bench.harness.training import SEEDS, VALIDATION_FRACTION, RiseAndFall, runner_for, train, tune
from minidl.bench.peers import torch_training
from minidl.tasks.reports.summary import seconds_to
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs.metrics import ACCURACY
from minidl.tasks.runs.results import RunResult, Settings

TARGETS = {"cifar10": 0.62, "mnist": 0.99}
HYPERPARAMETER = {"adam": "peak", "stochastic-lm": "damping"}
CONTENDERS = {
    "StochasticLM": ("numba", "stochastic-lm"),
    "our Adam": ("numba", "adam"),
    "PyTorch's Adam": ("PyTorch", "adam"),
}
# The batch sizes, the range of the hyperparameter, and the epochs of the first tuning runs.
SPACES = {
    ("cifar10", "adam"): ((32, 64, 128, 256), (0.003, 0.013), 3.5),
    ("cifar10", "stochastic-lm"): ((128, 192, 256, 384), (60, 500), 1.1),
    ("mnist", "adam"): ((32, 64, 128, 256), (0.004, 0.018), 1.25),
    ("mnist", "stochastic-lm"): ((32, 64, 128, 256), (60, 500), 0.7),
}
TRIALS = 4  # the number of values, of lengths, and at most of attempts in the race
LONGER = 1.25
EVALUATIONS = 20


def race(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for task, target in TARGETS.items():
        medians = {}
        for label, (contender, optimizer) in CONTENDERS.items():
            name = f"{task} to {target:.0%}: {label}"
            if options.only not in name or (contender == "PyTorch" and not options.peers):
                continue
            candidates = {Case(task, s.batch_size or 0, optimizer): s for s in tuned(task, optimizer)}
            if not (timings := measure(contender, list(candidates), options)):
                rows[name] = {"median s": "skipped"}
                continue
            # Each contender takes the batch size whose whole run is fastest for it.
            case = min(timings, key=lambda case: (candidates[case].steps or 0) * timings[case].milliseconds)
            env = PEER_ENVIRONMENT if contender == "PyTorch" else None
            runs = isolated(_race, contender, candidates[case], timings[case].settings, options, env=env)
            medians[label] = statistics.median(seconds for seconds, _ in runs)
            lm = medians.get("StochasticLM") if optimizer == "adam" else None
            rows[name] = {
                "median s": medians[label],
                "LM's speedup": lm and medians[label] / lm,
                "each seed, s": " ".join(f"{seconds:.3g}" for seconds, _ in runs),
                "reruns": sum(reruns for _, reruns in runs),
                "batch": case.batch,
                **_describe(candidates[case]),
            }
    return Table("Time to a test accuracy", rows, plot="median s")


def _race(
    contender: str, settings: Settings, choices: Mapping[str, Any], options: Options
) -> list[tuple[float, int]]:
    """Each seed's seconds to the target, and how often its run missed the target and was repeated, longer."""
    target = TARGETS[settings.task]
    run: Callable[[Settings], RunResult] = functools.partial(train, runner_for(settings.task, options))
    if contender == "PyTorch":
        rates = RiseAndFall(settings.options["peak"], unit="step")
        run = functools.partial(
            torch_training.train, rates=rates, choices=choices, options=options, target=target
        )
    run(replace(settings, steps=10, evaluations=1))  # the warm-up

    def seconds(seed: int) -> tuple[float, int]:
        for reruns in range(TRIALS):
            time = seconds_to(target, run(replace(_longer(settings, LONGER**reruns), seed=seed)))
            if time < math.inf:
                break
        return time, reruns

    return [seconds(seed) for seed in SEEDS]


def tuning(options: Options) -> Table:
    """For each batch size, tune the hyperparameter and then the length of the run. No clock is read."""
    rows: dict[str, Row] = {}
    for (task, optimizer), (batches, (low, high), epochs) in SPACES.items():
        names = {f"{task}, {optimizer}, batch {batch}": batch for batch in batches}
        for name in options.select(names):
            runner, setting = runner_for(task, options), HYPERPARAMETER[optimizer]
            samples = epochs * (1 - VALIDATION_FRACTION) * len(dataset(task, options).x_train)
            start = Settings(task, optimizer, {setting: float(f"{math.sqrt(low * high):.3g}")})
            start = replace(start, batch_size=names[name], steps=round(samples / names[name]))
            best = tune(runner, start, {setting: (low, high)}, TRIALS)
            best = shortest(functools.partial(train, runner), best, TARGETS[task])
            accuracy = f"{100 * ACCURACY.of(best):.2f}"
            rows[name] = _describe(best.settings) | {"validation accuracy %": accuracy}
    return Table("The races' tuning", rows)


def shortest(run: Callable[[Settings], RunResult], first: RunResult, target: float) -> RunResult:
    """The shortest run that is found to reach the target or, if none does, the longest that was tried."""
    tried, factor = [first], LONGER
    for _ in range(TRIALS):
        reached = [ACCURACY.of(result) >= target for result in tried]
        if any(reached) and not all(reached):
            factor = math.sqrt(factor)  # The shortest length lies between two runs, so bisect.
        tried.append(run(_longer(tried[-1].settings, 1 / factor if reached[-1] else factor)))
    enough = [result for result in tried if ACCURACY.of(result) >= target]
    return min(enough, key=lambda result: result.steps, default=tried[-1])


def tuned(task: str, optimizer: str) -> list[Settings]:
    """The settings for each batch size, from the recorded output of the `race-tuning` suite."""
    rows = json.loads(Path(__file__).with_name("tuned.json").read_bytes())["suites"]["race-tuning"]["rows"]
    found = []
    for batch in SPACES[task, optimizer][0]:
        row = rows[f"{task}, {optimizer}, batch {batch}"]
        settings = Settings(task, optimizer, {HYPERPARAMETER[optimizer]: row["hyperparameter"]})
        found.append(replace(settings, batch_size=batch, steps=row["steps"], evaluations=EVALUATIONS))
    return found


def _longer(settings: Settings, factor: float) -> Settings:
    return replace(settings, steps=round((settings.steps or 0) * factor))


def _describe(settings: Settings) -> Row:
    return {"hyperparameter": settings.options[HYPERPARAMETER[settings.optimizer]], "steps": settings.steps}
