"""The one loop that fits a model to a data set, whatever the optimizer."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from minidl.interfaces import Scalar, Step, Stepper
from minidl.losses import Loss
from minidl.model import Sequential
from minidl.objective import Objective
from minidl.status import History, moved, near_minimum, sample_losses, trouble
from minidl.validation import require_whole

DEVICE_LOG_INTERVAL = 100
"""Steps between two readings of the losses on a GPU, where each reading is a wait."""


ONE_MODEL = "this {} has state from another model or function: make a new optimizer for each"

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
    epoch moves the weights by at most `tol` times their length, and a minimum is that near.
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
    if tol is not None and not 0 <= tol < math.inf:
        raise ValueError(f"tol must be a finite number ≥ 0, not {tol!r}")
    backend, w, batch_size = objective.backend, objective.model.params, batch_size or len(objective)
    history = history or History()

    with backend.training(), np.errstate(all="ignore"):  # an overflow shows as the status "diverged"
        if history.step == 0:
            history.steps_per_epoch = math.ceil(len(objective) / batch_size)
            history.total_steps = steps or epochs * history.steps_per_epoch
            history.first_loss, history.baseline = sample_losses(objective, history)
            begin_run(optimizer, objective.model, history.total_steps, history.steps_per_epoch)
        w_at_last_move, w_before_epoch = w.copy(), w.copy()
        recorder, stream = Recorder(objective, history), batches(objective, batch_size, seed, history.step)

        while history.status == "running" and history.step < history.total_steps:
            history.last = optimizer.step(next(stream), w)
            history.step += 1
            epoch_ended = history.step % history.steps_per_epoch == 0
            pause = epoch_ended or history.step == history.total_steps
            recorder.record(history.last, pause)
            if history.status == "diverged":
                break
            # Only these two cases can stall. Looking at other times would make a GPU wait.
            if (
                pause
                and (history.last_move == 0 or history.last.trials)
                and moved(backend, w_at_last_move, w)
            ):
                w_at_last_move, history.last_move = w.copy(), history.step
            if validation is not None and pause:
                loss, accuracy = validation.evaluate(w)
                history.validation_loss.append(loss)
                history.validation_accuracy.append(accuracy)
            if tol is not None and epoch_ended:
                if not moved(backend, w_before_epoch, w, tol) and near_minimum(objective, w, tol):
                    history.status = "converged"
                w_before_epoch = w.copy()
            if callback is not None and callback(history) and history.status == "running":
                history.status = "stopped"
            recorder.restart_clock()

        recorder.read()
        if moved(backend, w_at_last_move, w):
            history.last_move = history.step
        ending = "finished" if history.status == "running" else history.status
        history.status, history.message = trouble(objective, w, history) or (ending, "")
    return history


def begin_run(optimizer: Stepper, model: object, total_steps: int, steps_per_epoch: int) -> None:
    """Tell an optimizer that a run begins, and on which model. If that is another one, its state must go."""
    if isinstance(optimizer, type) or not hasattr(optimizer, "step"):
        raise TypeError(f"optimizer must be an object with a step method, such as Adam(), not {optimizer!r}")
    attributes = getattr(optimizer, "__dict__", {})
    if attributes.get("_trained_model", model) is not model and len(attributes) > 1:
        if not hasattr(optimizer, "reset"):
            raise ValueError(ONE_MODEL.format(type(optimizer).__name__))
        optimizer.reset()
    attributes["_trained_model"] = model
    if hasattr(optimizer, "prepare"):
        optimizer.prepare(total_steps, steps_per_epoch)


def batches(objective: Objective, size: int, seed: int, start: int) -> Iterator[Objective]:
    """The batch for each step. Each epoch's order depends on the seed and the epoch alone."""
    per_epoch = math.ceil(len(objective) / size)
    for step in count(start):
        if per_epoch == 1:
            yield objective
            continue
        epoch, i = divmod(step, per_epoch)
        if i == 0 or step == start:
            order = objective.backend.asarray(
                np.random.default_rng([seed, epoch]).permutation(len(objective))
            )
        yield objective.batch(order[i * size : (i + 1) * size])


class Recorder:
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
        if not isinstance(step, Step):
            raise TypeError(f"an optimizer's step must return optim.Step(f, ...), not {step!r}")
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
