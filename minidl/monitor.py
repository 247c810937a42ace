"""What the training loop writes into its history: losses, times, validation, and how the run ends."""

import math
import time

from minidl.backends import Backend
from minidl.interfaces import Scalar, Step
from minidl.status import Best, History, converged, evenly_spaced, losses_to_compare, moved, trouble
from minidl.trainable import Trainable

DEVICE_LOG_INTERVAL = 100
"""Steps between two readings of the losses on a GPU, where each reading is a wait."""
SHARPNESS_SAMPLES = 1000


def sharpness_of(objective: Trainable) -> float:
    """The largest eigenvalue of the Hessian at the model's weights, always on the same samples."""
    samples = objective.batch(evenly_spaced(objective, SHARPNESS_SAMPLES))
    return float(samples.eigenvalues(objective.model.params)[0])


def catch_up(backend: Backend, history: History) -> None:
    """Wait for the steps that a GPU still has in its queue, and count the wait as training time."""
    if backend.asynchronous and history.seconds:
        start = time.perf_counter()
        backend.synchronize()
        history.seconds[-1] += time.perf_counter() - start


class Monitor:
    def __init__(
        self,
        objective: Trainable,
        history: History,
        validation: Trainable | None,
        tol: float | None,
        patience: int | None,
        sharpness: bool,
    ) -> None:
        self.objective, self.history, self.validation = objective, history, validation
        self.tol, self.patience, self.sharpness = tol, patience, sharpness
        self.backend, self.w = objective.backend, objective.model.params
        self.w_at_last_move = self.w_before_epoch = self.w.copy()
        self.unread: list[Scalar] = []
        if history.step == 0:
            history.first_loss, history.baseline = losses_to_compare(objective, history)
            if patience and validation is not None:
                history.best = Best(self.w.copy(), validation.evaluate(self.w)[0], step=0)

    def now(self) -> float:
        return time.perf_counter() - self.backend.compile_seconds

    def start_clock(self) -> None:
        self.started = self.now()

    def after_step(self, record: Step) -> None:
        history = self.history
        history.last, history.step = record, history.step + 1
        epoch_ended = history.step % history.steps_per_epoch == 0
        pause = epoch_ended or history.step == history.total_steps

        self.unread.append(record.loss)
        if pause or not self.backend.asynchronous or len(self.unread) == DEVICE_LOG_INTERVAL:
            self.read_losses()
        history.seconds.append((history.seconds[-1] if history.seconds else 0.0) + self.now() - self.started)
        if not record.valid:
            history.status = "diverged"
        if history.status == "diverged" or not pause:
            return

        if history.last_move == 0 or record.trials:  # only these can stall, and looking makes a GPU wait
            self.note_move()
        if self.sharpness:
            history.sharpness.append(sharpness_of(self.objective))
        if self.validation is not None:
            self.validate(self.validation)
        if self.tol is not None and epoch_ended:
            at_rest = not moved(self.backend, self.w_before_epoch, self.w, self.tol)
            if at_rest and converged(self.objective, self.w, self.tol):
                history.status = "converged"
            self.w_before_epoch = self.w.copy()

    def read_losses(self) -> None:
        losses, self.unread = self.backend.floats(*self.unread), []
        self.history.loss.extend(losses)
        if not all(map(math.isfinite, losses)):
            self.history.status = "diverged"

    def note_move(self) -> None:
        if moved(self.backend, self.w_at_last_move, self.w):
            self.w_at_last_move, self.history.last_move = self.w.copy(), self.history.step

    def validate(self, validation: Trainable) -> None:
        history, (loss, accuracy) = self.history, validation.evaluate(self.w)
        history.validation_loss.append(loss)
        history.validation_accuracy.append(accuracy)
        if history.best and loss < history.best.loss:
            history.best = Best(self.w.copy(), loss, history.step)
        elif history.best:
            history.best.misses += 1
            if history.best.misses == self.patience:
                history.status = "stopped"

    def finish(self) -> None:
        history = self.history
        catch_up(self.backend, history)
        self.read_losses()
        self.note_move()
        ending = "finished" if history.status == "running" else history.status
        history.status, history.message = trouble(self.objective, self.w, history) or (ending, "")
        if not history.best or self.validation is None:
            return
        # A callback may have ended the run between two evaluations.
        if not self.validation.evaluate(self.w)[0] <= history.best.loss:
            self.w[...] = history.best.w
            reason = f"the validation loss was lowest at step {history.best.step:,}"
            history.message = history.message or reason
