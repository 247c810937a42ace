"""Full-batch LM against tuned Adam on a small regression, when both get the same time."""

from __future__ import annotations

import itertools
import statistics
from dataclasses import replace

from minidl.bench.process import isolated
from minidl.bench.races import SEEDS
from minidl.bench.suite import Options, Row, Table, dataset
from minidl.bench.training import Recipe, train
from minidl.bench.tuning import SEED, VALIDATION
from minidl.tasks.data import Dataset

SECONDS = 1.0
BATCHES, LEARNING_RATES = (32, 128, 512, 2048), (0.01, 0.03, 0.1, 0.3)


def sinc(options: Options) -> Table:
    rows = {f"sinc: {optimizer}": isolated(_runs, optimizer, options) for optimizer in ("lm", "adam")}
    lm, adam = (row["median test loss"] for row in rows.values())
    assert isinstance(lm, float) and isinstance(adam, float)
    rows["sinc: adam"]["over LM's"] = adam / lm
    return Table("Equal time on sinc", rows, plot="median test loss")


def _runs(optimizer: str, options: Options) -> Row:
    data = dataset("sinc", options)
    if optimizer == "lm":
        recipe = _paced(Recipe("lm", len(data.x_train), steps=50), data)
    else:
        split = data.holdout(VALIDATION)
        paced = [_paced(Recipe("adam", batch, 2000, LEARNING_RATES[0]), split) for batch in BATCHES]
        grid = [replace(recipe, knob=lr) for recipe, lr in itertools.product(paced, LEARNING_RATES)]
        recipe = min(grid, key=lambda recipe: train(recipe, split, SEED).loss)
    outcomes = [train(recipe, data, seed) for seed in SEEDS]
    return {
        "median s": statistics.median(outcome.seconds for outcome in outcomes),
        "median test loss": statistics.median(outcome.loss for outcome in outcomes),
        "worst": max(outcome.loss for outcome in outcomes),
        "batch": recipe.batch,
        "learning rate": recipe.knob,
        "steps": recipe.steps,
    }


def _paced(recipe: Recipe, data: Dataset) -> Recipe:
    """The recipe with as many steps as fit in the time. A schedule must know that number beforehand."""
    seconds = min(train(recipe, data, SEED).seconds for _ in range(2))
    return replace(recipe, steps=round(recipe.steps * SECONDS / seconds))
