"""The iteration that all line-search methods share. They differ only in the direction d.

    d = direction(g)                      start again from −g if d is not downhill
    α = line search along d
    w₊ = w + α d
    learn from s = w₊ − w,  y = g₊ − g

g₊ comes from the same objective as g, so y holds curvature and no sampling noise. A fixed step is the
exception: it evaluates nothing, so its g₊ is the next gradient, even if that belongs to another batch.
Nocedal and Wright (2006), chapter 3.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim import minibatch
from minidl.optim.base import LearningRate
from minidl.optim.line_search.line import Line, Point
from minidl.optim.line_search.parallel import ParallelWolfe
from minidl.optim.line_search.searches import Armijo, ExactStep, FixedStep, LineSearch, StrongWolfe, Trial
from minidl.optim.settings import choose


@dataclass(slots=True)
class SearchStep(Step):
    """The record of a step, with its direction and its line search."""

    direction: Array = field(default=None, repr=False)
    search: list[Trial] = field(default_factory=list)
    """α = 0, then each trial in order."""


class LineSearchMethod(minibatch.RelaxedOptimizer):
    """A subclass writes `direction`. If it has a memory, it also writes `learn` and `forget`.

    line_search: "wolfe", "armijo", "exact", "fixed", "parallel", or an instance.
    lr: the factor on each step αd (see `minibatch`).
    iterations: how many directions one `step` follows.
    max_trials: the most evaluations that one search may make.
    """

    c2: ClassVar[float] = 0.9
    """The constant of the curvature condition that "wolfe" stands for."""
    has_memory: ClassVar[bool] = True
    """If not, g₊ is not computed before the next iteration asks for it."""
    mini_batch_adaptation: ClassVar[type[minibatch.Adaptation]] = minibatch.MoveLimit

    STATE = ["decrease", "previous"]
    decrease = 0.0  # how far f fell in the last search
    previous: tuple[Array, Array] | None = None  # w and g before a fixed step, kept until y can be formed
    _end: Point | None = None  # where the last search ended

    def __init__(
        self,
        line_search: str | LineSearch = "wolfe",
        lr: LearningRate | None = None,
        iterations: int = 1,
        max_trials: int | None = None,
    ) -> None:
        if isinstance(line_search, str):
            named: dict[str, LineSearch] = {
                "wolfe": StrongWolfe(c2=self.c2),
                "armijo": Armijo(),
                "exact": ExactStep(),
                "fixed": FixedStep(),
                "parallel": ParallelWolfe(c2=self.c2),
            }
            line_search = choose("line search", line_search, named)
        if max_trials is not None and isinstance(line_search, StrongWolfe | Armijo):
            line_search = replace(line_search, max_trials=max_trials)
        self.line_search, self.tests_steps = line_search, not isinstance(line_search, FixedStep)
        super().__init__(lr, self.mini_batch_adaptation.suited_to(line_search), iterations)

    @abstractmethod
    def direction(self, here: Point) -> Array: ...

    def learn(self, s: Array, y: Array) -> None:
        """Take in a step s, and the change y that it made in the gradient."""

    def forget(self) -> None:
        """Drop all that was learned, so that the next direction is −g."""

    def first_trial(self, slope: float) -> float:
        """For a d of no natural length: expect f to fall as it did last time. At first, move by 1."""
        return 2 * self.decrease / -slope if self.decrease > 0 else 1 / math.sqrt(-slope)

    @np.errstate(all="ignore")  # an overflow or a 0/0 shows up as a direction or a trial that is refused
    def iterate(self, objective: Problem, w: Array) -> SearchStep:
        here = self._end if self._end and self._end.is_at(objective, w) else Point(objective, w.copy())
        if self.previous:
            self.learn(s=here.w - self.previous[0], y=here.g - self.previous[1])
            self.previous = None

        line = Line(here, self.direction(here))
        if not line.downhill:
            self.forget()
            line = Line(here, self.direction(here))
        if not line.downhill:  # g is zero, or not finite
            return SearchStep(here.f, accepted=False, valid=line.start.finite)

        alpha = self.line_search(line, self.first_trial(line.start.slope))
        # After a failure, the next search starts below the last trial of this one.
        self.decrease = -line.start.slope * (alpha or line.trials[-1].alpha / 10) / 2
        self._end = there = line.point(alpha)
        w[...] = there.w

        if alpha == 0:
            self.forget()
        elif self.has_memory and self.tests_steps:
            self.learn(s=there.w - here.w, y=there.g - here.g)
        elif self.has_memory:
            self.previous = here.w, here.g
        trials = line.trials
        return SearchStep(here.f, alpha, alpha != 0, trials=len(trials) - 1, direction=line.d, search=trials)
