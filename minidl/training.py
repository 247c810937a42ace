"""The one loop that fits a model to a data set, whatever the optimizer."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, Literal

import numpy as np

from minidl.interfaces import Stepper
from minidl.losses import Loss
from minidl.model import Sequential
from minidl.modifiers import Modifiers
from minidl.monitor import Monitor
from minidl.objective import Objective
from minidl.samples import Augment
from minidl.status import History
from minidl.trainable import Trainable
from minidl.validation import require_whole, within
from minidl.wrappers import optimizers_in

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
    weight_decay: float = 0.0,
    clip: float | None = None,
    warmup: int = 0,
    patience: int | None = None,
    sharpness: bool = False,
    augment: Augment | None = None,
) -> History:
    """Train `model` in place for `epochs`, or for `steps` if those are given.

    `batch_size=None` is full batch. `validation=(x, y)` is evaluated after each epoch. `callback(history)`
    runs after each step, and stops the run by returning True. With `tol`, the run has converged once a whole
    epoch moves the weights by at most `tol` times their length, and a minimum is that near. With
    `patience`, it stops once that many epochs in a row have not lowered the validation loss, and the model
    ends with its best weights. `sharpness` records the Hessian's largest eigenvalue after each epoch.
    `augment(x, rng)` returns the inputs to train on in place of a mini-batch's own.
    `minidl.modifiers` explains `weight_decay`, `clip` and `warmup`.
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
        weight_decay=weight_decay,
        clip=clip,
        warmup=warmup,
        patience=patience,
        sharpness=sharpness,
        augment=augment,
    )


def descend(
    objective: Trainable,
    optimizer: Stepper,
    *,
    epochs: int = 1,
    steps: int | None = None,
    batch_size: int | Literal["auto"] | None = "auto",
    seed: int = 0,
    validation: Trainable | None = None,
    callback: Callback | None = None,
    tol: float | None = None,
    weight_decay: float = 0.0,
    clip: float | None = None,
    warmup: int = 0,
    patience: int | None = None,
    sharpness: bool = False,
    augment: Augment | None = None,
    history: History | None = None,
) -> History:
    """`fit`, for an objective that is already made. Given a `history`, it goes on from there.

    By default a batch holds 64 samples of data, or all the points of `Equations`.
    """
    batch_size = objective.default_batch_size if batch_size == "auto" else batch_size
    require_whole(1, epochs=epochs, steps=steps, batch_size=batch_size, patience=patience)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number ≥ 0, not {seed!r}")
    within("tol", tol or 0, 0)
    if patience and validation is None:
        raise ValueError("patience needs validation data, to tell which weights are best")
    backend, w, batch_size = objective.backend, objective.model.params, batch_size or len(objective)
    if augment and not (isinstance(objective, Objective) and batch_size < len(objective)):
        raise ValueError("augment needs mini-batches of data: give a batch_size below the number of samples")
    history, modifiers = history or History(), Modifiers(optimizer, weight_decay, clip, warmup)

    with backend.training(), np.errstate(all="ignore"):  # an overflow shows as the status "diverged"
        if history.step == 0:
            history.steps_per_epoch = math.ceil(len(objective) / batch_size)
            history.total_steps = steps or epochs * history.steps_per_epoch
            begin_run(optimizer, objective.model, history.total_steps, history.steps_per_epoch)
        monitor = Monitor(objective, history, validation, tol, patience, sharpness)
        stream = batches(objective, batch_size, seed, history.step)
        if augment:
            stream = augmented(stream, augment, seed, history.step)

        while history.status == "running" and history.step < history.total_steps:
            monitor.start_clock()
            record = modifiers.step(next(stream), w, history.step + 1)
            monitor.after_step(record)
            going_on = history.status == "running"
            if callback and history.status != "diverged" and callback(history) and going_on:
                history.status = "stopped"
        monitor.finish()
    return history


def begin_run(optimizer: Stepper, model: object, total_steps: int, steps_per_epoch: int) -> None:
    """Tell an optimizer, and all that it wraps, that a run begins and on which model."""
    if isinstance(optimizer, type) or not hasattr(optimizer, "step"):
        raise TypeError(f"optimizer must be an object with a step method, such as Adam(), not {optimizer!r}")
    assign(optimizer, model)
    for part in optimizers_in(optimizer):  # a wrapper comes last, so its own `prepare` has the last word
        if hasattr(part, "prepare"):
            assign(part, model)
            part.prepare(total_steps, steps_per_epoch)


def assign(optimizer: Stepper, model: object) -> None:
    """If the optimizer has trained another model, its state must go."""
    attributes = getattr(optimizer, "__dict__", {})
    if attributes.get("_trained_model", model) is not model and len(attributes) > 1:
        if not hasattr(optimizer, "reset"):
            raise ValueError(ONE_MODEL.format(type(optimizer).__name__))
        optimizer.reset()
    attributes["_trained_model"] = model


def batches(objective: Trainable, size: int, seed: int, start: int) -> Iterator[Trainable]:
    """The batch for each step. Each epoch's order depends on the seed and the epoch alone."""
    per_epoch = math.ceil(len(objective) / size)
    for step in count(start):
        if per_epoch == 1:
            yield objective
            continue
        epoch, i = divmod(step, per_epoch)
        if i == 0 or step == start:
            rng = np.random.default_rng([seed, epoch])
            order = objective.backend.asarray(rng.permutation(len(objective)))
        yield objective.batch(order[i * size : (i + 1) * size])


def augmented(stream: Iterator[Any], augment: Augment, seed: int, start: int) -> Iterator[Objective]:
    """The batches with changed inputs. The random numbers depend on the seed and the step alone."""
    for step, batch in enumerate(stream, start):
        yield batch.augmented(augment, np.random.default_rng([seed, step, 1]))
