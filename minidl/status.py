"""The one rule that says how a run on a data set ended. A status is a claim, so each is checked.

    diverged    a loss or a weight is not finite, or the loss blew up and the model is now of no use
    stalled     the optimizer cannot move, although the weights are not at a minimum
    converged   the weights have stopped moving, and they are at a minimum

Losses of single batches are noisy, so the start and the end of a run are compared on the same samples.
"""

import math
from array import array
from dataclasses import dataclass, field

import numpy as np

from minidl.backends import Backend
from minidl.interfaces import Array, Scalar, Step
from minidl.trainable import Trainable

BLOW_UP = 10
"""A loss has blown up if it ends this many times higher than it began, or was ever the square of this."""
SAMPLES = 256
"""The most samples that the start and the end are compared on."""
ROUNDING = float(np.finfo(np.float32).eps)
"""A move of at most this fraction of ‖w‖ does not count."""
CG_ITERATIONS = 20


@dataclass
class Best:
    """The weights with the lowest validation loss so far, and how many evaluations have failed to beat it."""

    w: Array
    loss: float
    step: int
    misses: int = 0


@dataclass
class History:
    """What has happened in a run so far."""

    status: str = "running"
    """In the end: "finished", "converged", "stopped" (on request), "stalled" or "diverged"."""
    message: str = ""
    """Why the run has stalled, diverged or stopped early."""
    step: int = 0
    total_steps: int = 0
    """The length of the run. A callback may change it."""
    steps_per_epoch: int = 1
    loss: "array[float]" = field(default_factory=lambda: array("d"), repr=False)
    """The batch's loss at the start of each step."""
    seconds: "array[float]" = field(default_factory=lambda: array("d"), repr=False)
    """Training time at the end of each step, without compiling, validation and the callback."""
    validation_loss: list[float] = field(default_factory=list)
    """One entry per epoch, as for the accuracy."""
    validation_accuracy: list[float | None] = field(default_factory=list)
    sharpness: list[float] = field(default_factory=list)
    """The Hessian's largest eigenvalue after each epoch, if it was asked for."""
    last: Step | None = None
    best: Best | None = field(default=None, repr=False)
    first_loss: float | None = field(default=None, repr=False)
    baseline: float = field(default=math.inf, repr=False)
    """Before the first step: the model's loss, and the loss of a constant output."""
    last_move: int = field(default=0, repr=False)
    """The last step at which the weights were seen to have moved."""


def evenly_spaced(objective: Trainable, most: int) -> Array:
    """The numbers of some samples from all over the data, which are often sorted by class."""
    N = len(objective)
    return objective.backend.asarray(np.linspace(0, N - 1, min(most, N)).astype(np.int64))


def sample_losses(objective: Trainable, most: int) -> tuple[float, float]:
    """The model's loss, and that of a model which ignores x and always gives the same mean output."""
    return objective.loss_and_baseline(evenly_spaced(objective, most))


def losses_to_compare(objective: Trainable, history: History) -> tuple[float, float]:
    """`sample_losses` on about one batch. The start and the end of a run are compared by these."""
    return sample_losses(objective, min(max(32, len(objective) // history.steps_per_epoch), SAMPLES))


def moved(backend: Backend, w_before: Array, w: Array, fraction: float = ROUNDING) -> bool:
    """Whether w is more than this fraction of its length away from where it was."""
    distance, length = backend.floats(backend.xp.linalg.norm(w - w_before), backend.xp.linalg.norm(w))
    return not distance <= fraction * length < math.inf


def near_minimum(objective: Trainable, w: Array, f: Scalar, g: Array, fraction: float) -> bool:
    """Whether, going down the gradient, f starts to rise again within about this fraction of ‖w‖."""
    backend = objective.backend
    f, largest, length = backend.floats(f, abs(g).max(), backend.xp.linalg.norm(w))
    if not 0 < largest < math.inf:  # a gradient of exactly zero may be a plateau, where all units saturate
        return bool(f == 0)
    d = -g / largest
    distance = 2 * max(fraction, math.sqrt(np.finfo(w.dtype).eps)) * length
    _, g_beyond = objective.value_and_grad(w + distance / backend.xp.linalg.norm(d) * d)
    return bool(g_beyond @ d >= 0)


def converged(objective: Trainable, w: Array, tol: float) -> bool:
    """Whether a minimum is within about `tol` ‖w‖.

    In a narrow valley the gradient points at the opposite wall, however far the floor still falls. So this
    also follows conjugate gradients towards Newton's step p, and looks for a lower f further away.
    """
    backend, (f, g) = objective.backend, objective.value_and_grad(w)
    if not near_minimum(objective, w, f, g, tol):
        return False
    tol, H = max(tol, math.sqrt(np.finfo(w.dtype).eps)), objective.hessian_operator(w)
    # A typical weight sets the scale. A few huge ones, as for targets near 1,000, would dominate ‖w‖.
    near = 2 * tol * math.sqrt(w.size) * np.median(abs(backend.to_host(w)))
    p, r, d = 0 * g, -g, -g
    for _ in range(CG_ITERATIONS):
        Hd = H @ d
        rr, curvature = backend.floats(r @ r, d @ Hd)
        if not (rr and 0 < abs(curvature) < math.inf):
            break
        alpha = rr / abs(curvature)
        p, r = p + alpha * d, r - alpha * Hd
        if float(p @ p) > near**2 and objective.value(w + p) < f - tol * abs(f):
            return False
        d = r + float(r @ r) / rr * d
    return True


def trouble(objective: Trainable, w: Array, history: History) -> tuple[str, str] | None:
    """The status and the reason, if the run has diverged or stalled."""
    first = history.loss[0] if history.first_loss is None else history.first_loss
    last, baseline = losses_to_compare(objective, history)
    if history.status == "diverged" or not (math.isfinite(last) and objective.backend.all_finite(w)):
        return "diverged", f"the loss or its derivatives were not finite by step {history.step:,}"

    # A rise from almost nothing, as when a trained model meets a new optimizer, leaves a useful model.
    worst, useless = max(history.loss), min(history.baseline, baseline)
    if last - first > (BLOW_UP - 1) * abs(first) and last > useless / 2:
        return "diverged", f"the loss rose from {first:.3g} to {last:.3g}"
    if worst - first > BLOW_UP**2 * abs(first) and last > 0.99 * useless:
        return "diverged", f"the loss rose from {first:.3g} to {worst:.3g}, and the model never recovered"

    # A learning rate may fall to 0 on purpose. But a method that searches for a lower loss should find one.
    since, searches = history.last_move, history.last and (history.last.trials or not history.last.accepted)
    gave_up = searches and history.step >= max(since + 10, 2 * since) and not 0 <= last < first / 1000
    if (gave_up or since == 0) and not near_minimum(objective, w, *objective.value_and_grad(w), 1e-3):
        return "stalled", f"the weights have not moved since step {since:,}, and they are not at a minimum"
    return None
