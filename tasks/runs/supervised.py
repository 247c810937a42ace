"""One run on a data set: descend, and measure the task's own loss along the way."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial

import numpy as np

from minidl import MSE, History, Loss, Objective, Sequential
from minidl.interfaces import Array, Stepper
from minidl.monitor import catch_up, sharpness_of
from minidl.optim import Optimizer
from minidl.samples import Augment
from minidl.tasks.data.dataset import Dataset, split
from minidl.tasks.runs import ranks
from minidl.tasks.runs.checkpoint import Checkpoint, peak_memory
from minidl.tasks.runs.results import Curve, Progress, RunResult, Settings
from minidl.trainable import Trainable
from minidl.training import descend
from minidl.wrappers import optimizers_in

MEASURED_SAMPLES = 5000
"""The training loss is measured on this many training samples, the same ones in every run."""
MEASURED_SEQUENCES = 500
"""Fewer are enough where each sample has a label for every token."""


def run(
    settings: Settings,
    optimizer: Stepper,
    model: Sequential,
    data: Dataset,
    loss: Loss,
    minimized: Loss,
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> RunResult:
    """Train on `minimized` and report `loss`. Go on from `checkpoint` if it holds anything."""
    x, y, validation = data.x_train, data.y_train, None
    if settings.validation:
        (x, y), aside = split(x, y, settings.validation)
        validation = ranks.share(Objective(model, minimized, *aside))
    objective = ranks.share(Objective(model, minimized, x, y), optimizer)
    count = MEASURED_SEQUENCES if data.classes and y.ndim > 1 else MEASURED_SAMPLES
    rows = np.random.default_rng(0).permutation(len(x))[:count]
    measured = {
        "train": ranks.share(Objective(model, loss, x[rows], y[rows])),
        "test": ranks.share(Objective(model, loss, data.x_test, data.y_test)),
    }

    def evaluate() -> dict[str, float | None]:
        return {
            f"{part}_{name}": value
            for part, samples in measured.items()
            for name, value in zip(("loss", "accuracy"), samples.evaluate(model.params))
        }

    augment = data.augment if (settings.batch_size or math.inf) < len(objective) else None
    model_to_save = partial(data.in_user_units, model)
    result = train(
        settings, optimizer, objective, evaluate, model_to_save, checkpoint, progress, validation, augment
    )
    # A loss of another kind may want outputs that are not predictions of y, such as its logarithm.
    if result.ok and not data.classes and (data.y_units or isinstance(loss, MSE)):
        z = model.backend.to_host(model(data.x_test))
        if z.size == data.y_test.size:
            result.test_rmse, result.test_r2 = data.regression_scores(z)
    return result


def train(
    settings: Settings,
    optimizer: Stepper,
    objective: Trainable,
    evaluate: Callable[[], Mapping[str, float | None]],
    model_to_save: Callable[[], Sequential],
    checkpoint: Checkpoint | None,
    progress: Progress,
    validation: Trainable | None = None,
    augment: Augment | None = None,
) -> RunResult:
    """Descend any objective. `evaluate` gives the next point of each curve, "train_loss" among them."""
    model, history = objective.model, History()
    curves: dict[str, Curve] = {}
    state = {"w": model.params, "optimizer": optimizer, "history": history}
    state |= {"counts": objective.counts, "curves": curves}

    def measure() -> None:
        catch_up(model.backend, history)
        with np.errstate(all="ignore"):
            values = {**evaluate(), "sharpness": _sharpness(objective) if settings.sharpness else None}
        for name, value in values.items():
            if value is not None:
                curves.setdefault(name, Curve()).add(history.step, _seconds(history), value)

    def after_step(history: History) -> None:
        done = history.step / history.total_steps
        if settings.seconds:
            done = ranks.agree(_seconds(history)) / settings.seconds
            _set_length(optimizer, history, done)
        if done >= 1 or history.status != "running":
            return
        # Evaluations fall at (k/n)² of the run: the start, where curves bend most, gets the most points.
        if done >= (len(curves["train_loss"].step) / settings.evaluations) ** 2:
            measure()
        progress(done, f"loss {curves['train_loss'].value[-1]:.3g}")
        if checkpoint and checkpoint.due():
            catch_up(model.backend, history)
            checkpoint.save(model_to_save(), last=False, **state)

    w_start = model.params.copy()
    if not (checkpoint and checkpoint.restore(model.backend, **state)):
        measure()
    if history.status == "running":
        descend(
            objective,
            optimizer,
            epochs=settings.epochs or 1,
            steps=sys.maxsize if settings.seconds else settings.steps,
            batch_size=settings.batch_size,
            seed=settings.seed,
            weight_decay=settings.weight_decay or 0.0,
            clip=settings.clip,
            warmup=settings.warmup or 0,
            validation=validation,
            patience=None if validation is None else settings.patience or sys.maxsize,
            augment=augment,
            callback=after_step,
            history=history,
        )
        if validation is not None and _learned_only_noise(history, validation, w_start):
            model.params[...] = w_start
            history.message = (
                "it overfitted before it clearly learned anything, so the first weights are kept"
            )
        measure()
        if checkpoint:
            checkpoint.save(model_to_save(), **state)

    result = _result(settings, history, curves)
    result.parameters, result.counts = model.params.size, asdict(objective.counts)
    if result.ok and not settings.holdout:
        batch = objective.batch(slice(settings.batch_size))
        result.peak_memory = peak_memory(optimizer, batch, model.params)
    return result


def _learned_only_noise(history: History, validation: Trainable, w_start: Array) -> bool:
    """Whether the run ended worse than it began, and its best point may have been better only by chance.

    The mean loss of N samples is uncertain by about 1/√N of itself.
    """
    if history.status in ("diverged", "stalled") or not history.best or not history.validation_loss:
        return False
    start = validation.evaluate(w_start)[0]
    chance = abs(start) / math.sqrt(len(validation))
    return history.validation_loss[-1] > start and history.best.loss > start - chance


def _sharpness(objective: Trainable) -> float:
    """NaN for a run that has blown up. The products that it takes are not counted as the optimizer's."""
    counts = asdict(objective.counts)
    try:
        return sharpness_of(objective)
    except (ArithmeticError, np.linalg.LinAlgError):
        return math.nan
    finally:
        for name, count in counts.items():
            setattr(objective.counts, name, count)


def _seconds(history: History) -> float:
    return history.seconds[-1] if history.seconds else 0.0


def _set_length(optimizer: Stepper, history: History, done: float) -> None:
    """With a budget in seconds, the length of the run in steps is known only from its pace so far."""
    steps = history.step if done >= 1 else max(math.ceil(history.step / max(done, 1e-9)), history.step + 2)
    history.total_steps = steps
    for part in optimizers_in(optimizer):
        if isinstance(part, Optimizer):
            part.total_steps = steps


def _result(settings: Settings, history: History, curves: dict[str, Curve]) -> RunResult:
    seconds = _seconds(history)
    result = RunResult(settings, history.status, history.message, seconds, history.step, curves=curves)
    result.seconds_per_step, result.steps_per_epoch = seconds / history.step, history.steps_per_epoch
    for name, curve in curves.items():
        setattr(result, name, curve.value[-1])
    return result
