"""What optimizers share: a count of steps, and a learning rate that may follow a schedule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

from minidl.interfaces import Array, Problem, Step
from minidl.optim.schedules import Schedule
from minidl.optim.settings import within

LearningRate: TypeAlias = float | Schedule | Callable[[int], float]
"""A number, a schedule, or any function of the number of steps taken."""

SearchSpace: TypeAlias = Mapping[str, tuple[float, float] | list[Any]]
"""For each setting, a (low, high) range to search on a log scale, or a list of choices."""


class Optimizer(ABC):
    """An optional base class. A subclass writes `step`, and calls `next_lr` once in it."""

    search_space: ClassVar[SearchSpace] = {}
    """What `minidl tune` searches: arguments of the constructor, and "batch_size"."""

    def __init__(self, lr: LearningRate) -> None:
        self.lr = lr if callable(lr) else within("lr", lr, 0)
        self.t = 0  # steps taken
        self.earlier_steps = 0
        self.total_steps: int | None = None
        self.steps_per_epoch = 1

    def prepare(self, total_steps: int, steps_per_epoch: int) -> None:
        """Announce a run, or again the one in progress. One step an epoch means full batch."""
        if self.t == self.total_steps:  # the last run is over, and this one is added to it
            self.earlier_steps = self.t
        self.total_steps = self.earlier_steps + total_steps
        self.steps_per_epoch = steps_per_epoch

    def next_lr(self) -> float:
        """Count one more step, and return its learning rate."""
        lr, done = self.lr, self.t
        self.t += 1
        if not callable(lr):
            return lr
        if isinstance(lr, Schedule):
            return lr.at(done, self.total_steps, self.steps_per_epoch)
        return float(lr(done))

    @abstractmethod
    def step(self, objective: Problem, w: Array) -> Step:
        """Move w, in place."""
