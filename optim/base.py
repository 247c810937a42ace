"""What optimizers share: a learning rate that may follow a schedule, and a state that can be saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from minidl.interfaces import Array, Problem, Step
from minidl.optim.schedules import Schedule
from minidl.optim.settings import within
from minidl.optim.state import MUTABLE, copied, is_state, wrapped
from minidl.training import ONE_MODEL

LearningRate: TypeAlias = float | Schedule | Callable[[int], float]
"""A number, a schedule, or any function of the number of steps taken."""

SearchSpace: TypeAlias = Mapping[str, tuple[float, float] | list[Any]]
"""For each setting, a (low, high) range for `minidl tune` to search on a log scale, or a list of choices."""


@dataclass(slots=True)
class ModelStep(Step):
    """The record of a step that minimizes a quadratic model of f, within a radius or under a damping."""

    direction: Array = field(default=None, repr=False)
    """The step p that was accepted."""
    rejected: list[Array] = field(default_factory=list, repr=False)
    """The steps that were tried and refused."""
    radius: float | None = None
    gain_ratio: float | None = None
    """The fall in f, divided by the fall that the model predicted."""


class Optimizer(ABC):
    """An optional base class. A subclass writes `step`, and calls `next_lr` once in it."""

    STATE: ClassVar[list[str]] = ["t", "earlier_steps", "earlier_epochs", "total_steps", "steps_per_epoch"]
    """The attributes that change during a run. Each class names its own, and gives their starting values
    as class attributes. If a class does not name them, all its public attributes count as state."""

    t = 0  # steps taken, in all runs
    earlier_steps = 0  # steps taken before this run
    earlier_epochs = 0.0
    total_steps: int | None = None  # the length of this run
    steps_per_epoch = 1

    def __init__(self, lr: LearningRate) -> None:
        self.lr = lr if callable(lr) else within("lr", lr, 0)
        self._copy_starting_values()

    def _copy_starting_values(self) -> None:
        """A list or an array that is a class attribute must not be shared by all optimizers of the class."""
        for name in self.state_names():
            if name not in vars(self) and isinstance(value := getattr(self, name, None), MUTABLE):
                vars(self)[name] = deepcopy(value)

    @abstractmethod
    def step(self, objective: Problem, w: Array) -> Step:
        """Move w, in place."""

    def prepare(self, total_steps: int, steps_per_epoch: int) -> None:
        """Tell the optimizer that a run of this many steps begins. One step per epoch means full batch."""
        self.earlier_epochs += (self.t - self.earlier_steps) / self.steps_per_epoch
        self.earlier_steps, self.total_steps, self.steps_per_epoch = self.t, total_steps, steps_per_epoch

    def next_lr(self) -> float:
        """Count one more step, and return its learning rate."""
        lr, done = self.lr, self.t - self.earlier_steps
        self.t += 1
        if not callable(lr):
            return lr
        if not isinstance(lr, Schedule):
            return float(lr(self.t - 1))
        if lr.spans_run or self.total_steps is None:
            return lr.at(done, self.total_steps, self.steps_per_epoch)
        # Any other schedule goes on from where earlier runs left it, whatever their batch size.
        epochs_as_steps = round(self.earlier_epochs * self.steps_per_epoch)
        earlier = self.earlier_steps if lr.unit == "step" else epochs_as_steps
        return lr.at(earlier + done, earlier + self.total_steps, self.steps_per_epoch)

    def state_names(self) -> list[str]:
        names = [name for cls in type(self).__mro__ for name in vars(cls).get("STATE", ())]
        others = {name: value for name, value in vars(self).items() if name not in names}
        if "STATE" in vars(type(self)):
            return names + [name for name, value in others.items() if wrapped(self, value)]
        return names + [name for name, value in others.items() if is_state(self, name, value)]

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state. An optimizer with the same settings can go on from it, bit for bit."""
        return {name: copied(getattr(self, name)) for name in self.state_names()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "STATE" in vars(type(self)) and set(state) != set(self.state_names()):
            raise ValueError(f"{type(self).__name__}'s state is {self.state_names()}, not {list(state)}")
        vars(self).update({name: copied(value) for name, value in state.items()})
        vars(self).pop("_trained_model", None)  # this state is for whichever model comes next

    def reset(self) -> None:
        """Go back to the state of a new optimizer, as `fit` does when it is given another model."""
        if "STATE" not in vars(type(self)):
            raise ValueError(ONE_MODEL.format(type(self).__name__))
        for name in self.state_names():
            parts = [] if hasattr(type(self), name) else wrapped(self, getattr(self, name, None))
            for part in parts:
                part.reset()
            if not parts:
                vars(self).pop(name, None)
        self._copy_starting_values()
