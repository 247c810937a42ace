"""Learning-rate schedules: αₙ as a function of a counter n, which counts epochs or steps from 0.

A schedule holds no state, so a resumed run follows the same rates as an unbroken one.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from minidl.optim.settings import require_whole, within

Unit: TypeAlias = Literal["epoch", "step"]


@dataclass
class Schedule(ABC):
    """`lr` is α₀, and `unit` says what n counts."""

    lr: float
    unit: Unit = field(default="epoch", kw_only=True)

    def __post_init__(self) -> None:
        if self.unit not in ("epoch", "step"):
            raise ValueError(f"unit must be 'epoch' or 'step', not {self.unit!r}")
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                within(name, value, 0)

    @property
    def spans_run(self) -> bool:
        """Whether the schedule is stretched over each run. If not, it goes on counting from run to run."""
        return False

    @abstractmethod
    def __call__(self, n: int, run: int | None = None) -> float:
        """αₙ. `run` is the length of the whole run in this schedule's unit, where that is known."""

    def at(self, step: int, total_steps: int | None, steps_per_epoch: int) -> float:
        """The rate after `step` steps."""
        per_unit = steps_per_epoch if self.unit == "epoch" else 1
        return self(step // per_unit, None if total_steps is None else math.ceil(total_steps / per_unit))


@dataclass
class TimeBased(Schedule):
    """αₙ = αₙ₋₁ / (1 + dn). The divisors pile up, so it falls much faster than `InverseTime`."""

    decay: float = 0.1

    def __call__(self, n: int, run: int | None = None) -> float:
        d = self.decay
        if d == 0:
            return self.lr
        # (1 + d)(1 + 2d)…(1 + nd) = dⁿ Γ(1/d + n + 1) / Γ(1/d + 1), which costs the same at any n.
        log_product = n * math.log(d) + math.lgamma(1 / d + n + 1) - math.lgamma(1 / d + 1)
        return self.lr * math.exp(-log_product)


@dataclass
class InverseTime(Schedule):
    """αₙ = α₀ / (1 + dn)."""

    decay: float = 0.1

    def __call__(self, n: int, run: int | None = None) -> float:
        return self.lr / (1 + self.decay * n)


@dataclass
class Exponential(Schedule):
    """αₙ = α₀ exp(−dn)."""

    decay: float = 0.1

    def __call__(self, n: int, run: int | None = None) -> float:
        return self.lr * math.exp(-self.decay * n)


@dataclass
class StepDecay(Schedule):
    """αₙ = α₀ · factor^⌊n / every⌋."""

    factor: float = 0.5
    every: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        within("factor", self.factor, 0, 1)
        require_whole(1, every=self.every)

    def __call__(self, n: int, run: int | None = None) -> float:
        return self.lr * self.factor ** (n // self.every)


@dataclass
class Anneal(Schedule):
    """A fall from `lr` to `end` over `length` (by default the whole run). The rate then stays at `end`."""

    length: int | None = None
    end: float = 0.0
    unit: Unit = field(default="step", kw_only=True)

    @property
    def spans_run(self) -> bool:
        return self.length is None

    def progress(self, n: int, run: int | None) -> float:
        """u = n / length, and 1 past the end."""
        length = run if self.length is None else self.length
        if length is None:
            raise ValueError(
                f"{type(self).__name__} needs length= outside `fit`, which knows the run's length"
            )
        return n / length if n < length else 1.0


class Linear(Anneal):
    """αₙ = end + (α₀ − end)(1 − u), where u goes from 0 to 1."""

    def __call__(self, n: int, run: int | None = None) -> float:
        return self.end + (self.lr - self.end) * (1 - self.progress(n, run))


class Cosine(Anneal):
    """αₙ = end + (α₀ − end)(1 + cos πu) / 2, where u goes from 0 to 1."""

    def __call__(self, n: int, run: int | None = None) -> float:
        return self.end + (self.lr - self.end) * (1 + math.cos(math.pi * self.progress(n, run))) / 2


@dataclass(init=False)
class Warmup(Schedule):
    """αₙ = α₀ (n + 1) / length at first. `then`, a number or a schedule, has the rest of the run."""

    then: Schedule
    length: int

    def __init__(self, then: float | Schedule, length: int, *, unit: Unit = "step") -> None:
        self.then = then if isinstance(then, Schedule) else Exponential(then, decay=0)
        self.length = length
        super().__init__(self.then.lr, unit=unit)

    @property
    def spans_run(self) -> bool:
        return self.then.spans_run

    def __call__(self, n: int, run: int | None = None) -> float:
        return self.at(n, run, 1)

    def at(self, step: int, total_steps: int | None, steps_per_epoch: int) -> float:
        per_unit = steps_per_epoch if self.unit == "epoch" else 1
        steps = self.length * per_unit
        if step < steps:
            return self.lr * (step // per_unit + 1) / self.length
        rest = None if total_steps is None else total_steps - steps
        return self.then.at(step - steps, rest, steps_per_epoch)
