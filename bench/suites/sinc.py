"""LM against Adam on a small regression, when both get the same time and the same tuning budget."""

from __future__ import annotations

import itertools
import math
import statistics
from dataclasses import replace

from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, dataset
from minidl.bench.harness.training import Recipe, train
from minidl.bench.harness.tuning import SEED, VALIDATION
from minidl.bench.suites.races import SEEDS
from minidl.tasks.data import Dataset
from minidl.tasks.reports.table import Row, Table

SECONDS = 1.0
# The data hold no noise that a batch could overfit, so LM runs as on a fixed function.
TEXTBOOK = (("lr", 1.0), ("floor", 0.0))
GRIDS = {
    "lm": [
        Recipe("lm", batch, 100, settings=(("rule", rule), ("scaling", scaling), *TEXTBOOK))
        for batch in (256, 1024, 4096, 20_000)
        for rule, scaling in itertools.product(("paper", "gain-ratio"), ("identity", "diagonal"))
    ],
    "adam": [Recipe("adam", batch, 2000, lr) for batch in (32, 128, 512, 2048) for lr in (0.1, 0.3, 1, 3)],
}


def sinc(options: Options) -> Table:
    rows = {f"sinc: {optimizer}": isolated(_runs, optimizer, options) for optimizer in GRIDS}
    lm, adam = (row["median test loss"] for row in rows.values())
    assert isinstance(lm, float) and isinstance(adam, float)
    rows["sinc: adam"]["over LM's"] = adam / lm
    return Table("Equal time on sinc", rows, plot="median test loss")


def _runs(optimizer: str, options: Options) -> Row:
    data = dataset("sinc", options)
    split = data.holdout(VALIDATION)
    losses = {recipe: train(_paced(recipe, split), split, SEED).loss for recipe in GRIDS[optimizer]}
    recipe = _paced(min(filter(lambda r: math.isfinite(losses[r]), losses), key=losses.__getitem__), data)
    outcomes = [train(recipe, data, seed) for seed in SEEDS]
    return {
        "median s": statistics.median(outcome.seconds for outcome in outcomes),
        "median test loss": statistics.median(outcome.loss for outcome in outcomes),
        "worst": max(outcome.loss for outcome in outcomes),
        "batch": recipe.batch,
        "chosen": ", ".join(value for _, value in recipe.settings[:2]) or f"rate {recipe.knob}",
        "steps": recipe.steps,
    }


def _paced(recipe: Recipe, data: Dataset) -> Recipe:
    """The recipe with as many steps as fit in the time. A schedule must know that number beforehand."""
    for seconds in (SECONDS / 4, SECONDS):
        recipe = replace(recipe, steps=round(recipe.steps * seconds / train(recipe, data, SEED).seconds))
    return recipe
