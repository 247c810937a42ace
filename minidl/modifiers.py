"""Weight decay, gradient clipping and warm-up, for any optimizer.

Let the optimizer propose to move from w to w₊, with the step size α that its record gives. Then

    g ← g · min(1, c / ‖g‖)                    clipping, before the optimizer sees g
    w ← w + s (w₊ − w − α δ w)                 decoupled weight decay δ, as in AdamW
    s = min(1, t / warmup)                     warm-up, at step t = 1, 2, ...

A method that searches along its step needs the true g to judge the slope. Its step is linear in g, so the
clipping factor multiplies the step instead.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from minidl.interfaces import Array, Problem, Scalar, Step, Stepper
from minidl.validation import require_whole, within
from minidl.wrappers import optimizers_in


def modified_move(w: Array, w_before: Array, s: float, alpha_delta: float) -> None:
    w[...] = w_before + s * (w - w_before - alpha_delta * w_before)


@dataclass(frozen=True)
class Modifiers:
    """`weight_decay` is δ, `clip` is c, and `warmup` counts steps."""

    optimizer: Stepper
    weight_decay: float = 0.0
    clip: float | None = None
    warmup: int = 0

    def __post_init__(self) -> None:
        require_whole(0, warmup=self.warmup)
        within("weight_decay", self.weight_decay, 0)
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip must be a number above 0, not {self.clip!r}")

    @cached_property
    def searches(self) -> bool:
        return any(getattr(part, "tests_steps", False) for part in optimizers_in(self.optimizer))

    def proposal(self, objective: Any, w: Array, t: int) -> Step:
        record = self.optimizer.step(objective, w)
        if not isinstance(record, Step):
            raise TypeError(f"an optimizer's step must return optim.Step(f, ...), not {record!r}")
        if t == 1 and isinstance(objective, Clipped) and not objective.used:
            raise ValueError(
                "this optimizer does not call value_and_grad, so clip cannot act on its gradient: "
                "give its class tests_steps = True, and clip will shorten its steps"
            )
        return record

    def step(self, objective: Any, w: Array, t: int) -> Step:
        s = min(1.0, t / self.warmup) if self.warmup else 1.0
        if self.clip is not None and self.searches:
            s *= float(clipping_factor(objective, objective.value_and_grad(w)[1], self.clip))
        elif self.clip is not None:
            objective = Clipped(objective, self.clip)
        if s == 1 and not self.weight_decay:
            return self.proposal(objective, w, t)

        w_before = w.copy()
        record = self.proposal(objective, w, t)
        if self.weight_decay and t == 1 and not record.step_size and (w != w_before).any():
            raise ValueError("weight decay needs the learning rate: return optim.Step(f, lr) from step")
        objective.backend.apply(modified_move, w, w_before, s, float(record.step_size) * self.weight_decay)
        record.step_size *= s
        return record


def clipping_factor(objective: Problem, g: Array, c: float) -> Scalar:
    xp = objective.backend.xp
    return c / xp.maximum(xp.linalg.norm(g.astype("float64")), c)


@dataclass
class Clipped:
    """An objective whose gradient is no longer than c."""

    objective: Problem
    c: float
    used: bool = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.objective, name)

    def __len__(self) -> int:
        return len(self.objective)  # type: ignore[arg-type]

    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]:
        f, g = self.objective.value_and_grad(w)
        g *= clipping_factor(self.objective, g, self.c).astype(g.dtype)
        self.used = True
        return f, g
