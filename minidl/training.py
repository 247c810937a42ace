"""The one loop that fits a model to a data set, whatever the optimizer."""

from __future__ import annotations

import math
import time
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from minidl.interfaces import Scalar, Step, Stepper
from minidl.losses import Loss
from minidl.model import Sequential
from minidl.objective import Objective
from minidl.validation import require_whole

DEVICE_LOG_INTERVAL = 100
"""Steps between two readings of the losses on a GPU, where each reading is a wait."""


@dataclass
class History:
    """What happened in a run so far."""

    status: str = "running"
    """In the end: "finished", "converged", "stopped" (by the callback) or "diverged"."""
    step: int = 0
    total_steps: int = 0
    steps_per_epoch: int = 1
    loss: array[float] = field(default_factory=lambda: array("d"), repr=False)
    """The batch's loss at the start of each step."""
    seconds: array[float] = field(default_factory=lambda: array("d"), repr=False)
    """Training time at the end of each step, without compiling, validation and the callback."""
    validation_loss: list[float] = field(default_factory=list)
    """One entry an epoch, as for the accuracy."""
    validation_accuracy: list[float | None] = field(default_factory=list)
    last: Step | None = None


Callback = Callable[[History], bool | None]


def fit(
    model: Sequential,
    loss: Loss,
    optimizer: Stepper,
    x: Any,
    y: Any,
    *,
    epochs: int = 1,
    steps: int | None = None,
    batch_size: int | None = 64,
    seed: int = 0,
    l2: float = 0.0,
    validation: tuple[Any, Any] | None = None,
    callback: Callback | None = None,
    tol: float | None = None,
) -> History:
    """Train `model` in place for `epochs`, or for `steps` if those are given.

    `batch_size=None` is full batch. `validation=(x, y)` is evaluated after each epoch. `callback(history)`
    runs after each step, and stops the run by returning True. With `tol`, the run has converged once a whole
    epoch moves the weights by at most `tol` times their length.
    """
    objective = Objective(model, loss, x, y, l2)
    held_out = None if validation is None else Objective(model, loss, *validation)
    return descend(
        objective,
        optimizer,
        epochs=epochs,
        steps=steps,
        batch_size=batch_size,
        seed=seed,
        validation=held_out,
        callback=callback,
        tol=tol,
    )


def descend(
    objective: Objective,
    optimizer: Stepper,
    *,
    epochs: int = 1,
    steps: int | None = None,
    batch_size: int | None = 64,
    seed: int = 0,
    validation: Objective | None = None,
    callback: Callback | None = None,
    tol: float | None = None,
    history: History | None = None,
) -> History:
    """`fit`, for an objective that is already made. Given a `history`, it goes on from there."""
    require_whole(1, epochs=epochs, steps=steps, batch_size=batch_size)
    if isinstance(optimizer, type) or not hasattr(optimizer, "step"):
        raise TypeError(f"optimizer must be an object with a step method, such as Adam(), not {optimizer!r}")
    batch_size = batch_size or len(objective)
    history = history or History()
    history.steps_per_epoch = math.ceil(len(objective) / batch_size)
    history.total_steps = steps or epochs * history.steps_per_epoch
    history.status = "running"
    if hasattr(optimizer, "prepare"):
        optimizer.prepare(history.total_steps, history.steps_per_epoch)

    backend, w = objective.backend, objective.model.params
    w_before_epoch = w.copy()
    log = Log(objective, history)
    with backend.training(), np.errstate(all="ignore"):  # an overflow shows as the status "diverged"
        for batch in batches(objective, batch_size, seed, history.step, history.total_steps):
            history.last = optimizer.step(batch, w)
            history.step += 1
            epoch_ended = history.step % history.steps_per_epoch == 0
            pause = epoch_ended or history.step == history.total_steps
            log.record(history.last, pause)
            if history.status == "diverged":
                break
            if validation is not None and pause:
                loss, accuracy = validation.evaluate(w)
                history.validation_loss.append(loss)
                history.validation_accuracy.append(accuracy)
            if tol is not None and epoch_ended:
                if backend.xp.linalg.norm(w - w_before_epoch) <= tol * backend.xp.linalg.norm(w):
                    history.status = "converged"
                w_before_epoch = w.copy()
            if callback is not None and callback(history) and history.status == "running":
                history.status = "stopped"
            if history.status != "running":
                break
            log.restart_clock()
    log.read()
    if not backend.all_finite(w):
        history.status = "diverged"
    elif history.status == "running":
        history.status = "finished"
    return history


def batches(objective: Objective, size: int, seed: int, start: int, stop: int) -> Iterator[Objective]:
    """The batch for each step. Each epoch's order depends on the seed and the epoch alone."""
    per_epoch = math.ceil(len(objective) / size)
    for step in range(start, stop):
        if per_epoch == 1:
            yield objective
            continue
        epoch, i = divmod(step, per_epoch)
        if i == 0 or step == start:
            order = objective.backend.asarray(
                np.random.default_rng([seed, epoch]).permutation(len(objective))
            )
        yield objective.batch(order[i * size : (i + 1) * size])


class Log:
    """Writes losses and training time into a history, without making a GPU wait at every step."""

    def __init__(self, objective: Objective, history: History) -> None:
        self.backend, self.history = objective.backend, history
        self.unread: list[Scalar] = []
        self.elapsed = history.seconds[-1] if history.seconds else 0.0
        self.restart_clock()

    def now(self) -> float:
        return time.perf_counter() - self.backend.compile_seconds

    def restart_clock(self) -> None:
        self.started = self.now()

    def record(self, step: Step, pause: bool) -> None:
        self.unread.append(step.loss)
        if pause or not self.backend.asynchronous or len(self.unread) == DEVICE_LOG_INTERVAL:
            self.read()
        if not step.valid:
            self.history.status = "diverged"
        self.elapsed += self.now() - self.started
        self.history.seconds.append(self.elapsed)

    def read(self) -> None:
        losses, self.unread = self.backend.floats(*self.unread), []
        self.history.loss.extend(losses)
        if not all(map(math.isfinite, losses)):
            self.history.status = "diverged"
