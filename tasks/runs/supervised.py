"""One run on a data set: descend, and measure the task's own loss along the way."""

from __future__ import annotations

import math
import sys
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from minidl import History, Loss, Objective, Sequential
from minidl.interfaces import Stepper
from minidl.tasks.data import Dataset
from minidl.tasks.runs import ranks
from minidl.tasks.runs.checkpoint import Checkpoint, peak_memory
from minidl.tasks.runs.results import Curve, Progress, RunResult, Settings
from minidl.training import descend

MEASURED_SAMPLES = 5000
"""The training loss is measured on this many training samples, the same ones in every run."""

BLOW_UP = 10
"""A run has diverged if its training loss ends this many times higher than it began, even if finite."""


def run(
    settings: Settings,
    optimizer: Stepper,
    model: Sequential,
    data: Dataset,
    loss: Loss,
    descended: Loss,
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> RunResult:
    """Train on `descended` and report `loss`. Go on from `checkpoint` if it holds anything."""
    objective = ranks.share(Objective(model, descended, data.x_train, data.y_train), optimizer)
    rows = np.random.default_rng(0).permutation(len(data.x_train))[:MEASURED_SAMPLES]
    measured = {
        "train": ranks.share(Objective(model, loss, data.x_train[rows], data.y_train[rows])),
        "test": ranks.share(Objective(model, loss, data.x_test, data.y_test)),
    }
    history = History()
    curves: dict[str, Curve] = {}
    state = {"w": model.params, "optimizer": optimizer, "history": history}
    state |= {"counts": objective.counts, "curves": curves}

    def measure() -> None:
        for part, samples in measured.items():
            with np.errstate(all="ignore"):
                values = samples.evaluate(model.params)
            for name, value in zip(("loss", "accuracy"), values):
                if value is not None:
                    curves.setdefault(f"{part}_{name}", Curve()).add(history.step, _seconds(history), value)

    def after_step(history: History) -> bool:
        done = history.step / history.total_steps
        if settings.seconds:
            done = ranks.agree(_seconds(history)) / settings.seconds
            _stretch_schedule(optimizer, history, done)
        if done >= 1:
            return True
        # Evaluations fall at (k/n)² of the run: the start, where curves bend most, gets the most points.
        if done >= (len(curves["train_loss"].step) / settings.evaluations) ** 2:
            measure()
        progress(done, f"loss {curves['train_loss'].value[-1]:.3g}")
        if checkpoint and checkpoint.due():
            checkpoint.save(data.in_user_units(model), **state)
        return False

    if not (checkpoint and checkpoint.restore(model.backend, **state)):
        measure()
        if settings.seconds and hasattr(optimizer, "prepare"):
            optimizer.prepare(
                sys.maxsize, math.ceil(len(objective) / (settings.batch_size or len(objective)))
            )
    if history.status == "running":
        descend(
            objective,
            _Unannounced(optimizer.step) if settings.seconds else optimizer,
            epochs=settings.epochs or 1,
            steps=sys.maxsize if settings.seconds else settings.steps,
            batch_size=settings.batch_size,
            seed=settings.seed,
            callback=after_step,
            history=history,
        )
        measure()
        if checkpoint:
            checkpoint.save(data.in_user_units(model), **state)

    result = _result(settings, history, curves)
    result.parameters, result.counts = model.params.size, asdict(objective.counts)
    if result.ok and not settings.holdout:
        batch = objective.batch(slice(settings.batch_size))
        result.peak_memory = peak_memory(optimizer, batch, model.params)
    return result


@dataclass
class _Unannounced:
    """An optimizer's step alone, so that `descend` does not tell it a length that nobody knows yet."""

    step: Any


def _seconds(history: History) -> float:
    return history.seconds[-1] if history.seconds else 0.0


def _stretch_schedule(optimizer: Stepper, history: History, done: float) -> None:
    """With a budget in seconds, the length of the run in steps is known only from its pace so far."""
    if hasattr(optimizer, "prepare") and 0 < done < 1:
        total = max(math.ceil(history.step / done), history.step + 2)  # Reaching it would end the schedule.
        optimizer.prepare(total, history.steps_per_epoch)


def _result(settings: Settings, history: History, curves: dict[str, Curve]) -> RunResult:
    seconds = _seconds(history)
    result = RunResult(settings, "finished", seconds=seconds, steps=history.step, curves=curves)
    result.seconds_per_step = seconds / history.step
    for name, curve in curves.items():
        setattr(result, name, curve.value[-1])
    first, last = curves["train_loss"].value[0], curves["train_loss"].value[-1]
    if history.status == "diverged" or not math.isfinite(last):
        result.status, result.message = "diverged", f"the loss was not finite by step {history.step:,}"
    elif last > BLOW_UP * first:
        result.status, result.message = "diverged", f"the loss rose from {first:.3g} to {last:.3g}"
    return result
