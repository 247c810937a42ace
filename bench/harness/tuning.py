"""The search behind the races. Both optimizers get the same number of runs, judged on a validation split.

For each batch size, a few values of one knob are tried at one length of run. The best of them is then run
shorter while it reaches the target, or longer while it does not. No clock is read: which batch size is
quickest depends on who runs it, so the race decides that for each contender.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from minidl.bench.harness.suite import Options, dataset
from minidl.bench.harness.training import Outcome, Recipe, train
from minidl.tasks.data import Dataset
from minidl.tasks.reports.table import Row, Table

TARGETS = {"cifar10": 0.62, "mnist": 0.99}
VALIDATION = 0.1
SEED = 100  # none of the race's seeds
LENGTH_TRIALS = 4
LONGER = 1.25


class Space(NamedTuple):
    batches: tuple[int, ...]
    knobs: tuple[float, ...]
    epochs: float


SPACES = {
    ("cifar10", "adam"): Space((32, 64, 128, 256), (0.003, 0.005, 0.008, 0.013), epochs=3.5),
    ("cifar10", "stochastic-lm"): Space((128, 192, 256, 384), (60, 125, 250, 500), epochs=1.1),
    ("mnist", "adam"): Space((32, 64, 128, 256), (0.004, 0.007, 0.011, 0.018), epochs=1.25),
    ("mnist", "stochastic-lm"): Space((32, 64, 128, 256), (60, 125, 250, 500), epochs=0.7),
}


def tuning(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for (task, optimizer), space in SPACES.items():
        names = {batch: f"{task}, {optimizer}, batch {batch}" for batch in space.batches}
        for batch in (batch for batch, name in names.items() if options.only in name):
            data = dataset(task, options).holdout(VALIDATION)
            start = Recipe(optimizer, batch, round(space.epochs * len(data.x_train) / batch))
            recipe, outcome = search(start, space.knobs, data, TARGETS[task])
            rows[names[batch]] = {"knob": recipe.knob, "steps": recipe.steps}
            rows[names[batch]] |= {"validation accuracy %": f"{100 * outcome.accuracy:.2f}"}
    return Table("The races' tuning", rows)


def search(start: Recipe, knobs: tuple[float, ...], data: Dataset, target: float) -> tuple[Recipe, Outcome]:
    """The shortest run tried that reaches the target or, if none does, the longest."""
    recipes = [replace(start, knob=knob) for knob in knobs]
    tried = {recipe: train(recipe, data, SEED) for recipe in recipes}
    # The loss ranks runs with less noise than the accuracy does.
    recipe = min(tried, key=lambda recipe: math.inf if math.isnan(tried[recipe].loss) else tried[recipe].loss)
    factor = LONGER
    for _ in range(LENGTH_TRIALS):
        reached = tried[recipe].accuracy >= target
        if len({outcome.accuracy >= target for r, outcome in tried.items() if r.knob == recipe.knob}) == 2:
            factor = math.sqrt(factor)  # the shortest length is bracketed: bisect
        recipe = replace(recipe, steps=round(recipe.steps / factor if reached else recipe.steps * factor))
        tried[recipe] = train(recipe, data, SEED)
    enough = [recipe for recipe, outcome in tried.items() if outcome.accuracy >= target]
    best = min(enough, key=lambda recipe: recipe.steps, default=recipe)
    return best, tried[best]
