"""What lets a method that chooses its own step length work on mini-batches.

A line search or a damping loop finds a point w₊ that is good for this batch. Going all the way
there fits the batch's noise too, and the next batch undoes it. So only a share η of the move is kept:

    w ← w + η (w₊ − w)

On one fixed function η = 1, and the method is the textbook's.
"""

from typing import ClassVar

from minidl.interfaces import Array, Problem
from minidl.optim.base import LearningRate, Optimizer


def relax(w: Array, w_new: Array, eta: float) -> None:
    w += eta * (w_new - w)


class RelaxedOptimizer(Optimizer):
    """`lr` is η. By default it is 1 on a fixed function, and on mini-batches falls linearly to 0."""

    first_share = 1.0
    """Where the default η starts on mini-batches."""

    steady_share: ClassVar[float] = 0.25
    """The default η on mini-batches when nobody has said how long the run is."""

    def __init__(self, lr: LearningRate | None) -> None:
        super().__init__(1.0 if lr is None else lr)
        self.default_lr = lr is None
        self.mini_batches = False
        self._objective: Problem | None = None

    def next_share(self, objective: Problem) -> float:
        """Count one more step, note whether the objective is a mini-batch, and return η."""
        if self.total_steps is not None:
            self.mini_batches = self.steps_per_epoch > 1
        elif self._objective is not None:
            self.mini_batches = objective is not self._objective
        self._objective = objective

        done, eta = self.t, self.next_lr()
        if not (self.default_lr and self.mini_batches):
            return eta
        if self.total_steps is None or done >= self.total_steps:
            return self.steady_share
        return self.first_share * (1 - done / self.total_steps)

    @staticmethod
    def move(objective: Problem, w: Array, w_new: Array, eta: float) -> None:
        if eta == 1:
            w[...] = w_new  # bit for bit the point that was tested
        else:
            objective.backend.apply(relax, w, w_new, eta)
