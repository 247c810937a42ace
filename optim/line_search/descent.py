"""The loop that CG, BFGS, L-BFGS and Gauss-Newton share. They differ only in the direction d.

    d = direction(g)                      restart if it is not downhill on this batch
    α = line search along d
    w₊ = w + α d
    learn from s = w₊ − w,  y = g₊ − g

The search has already evaluated g₊ on the batch that gave g, so y holds curvature and no sampling
noise. A fixed step evaluates nothing: its g₊ is the next gradient, even if that is another batch's.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate
from minidl.optim.line_search.line import Line, Point
from minidl.optim.line_search.searches import Armijo, ExactStep, FixedStep, LineSearch, StrongWolfe, Trial
from minidl.optim.minibatch import RelaxedOptimizer
from minidl.optim.parallel_search import ParallelWolfe
from minidl.optim.settings import choose, count

REACH = 0.03
"""On mini-batches, the longest move as a share of ‖w‖. Where f is flat, one batch can justify a leap that
switches every ReLU off for good; on CIFAR-10 that still happens at 0.1."""
SMALL_WEIGHTS = 10.0
"""‖w‖² counts as at least this, so that weights can leave zero."""


@dataclass(slots=True)
class SearchStep(Step):
    """A step's record, with its last line search."""

    search: list[Trial] = field(default_factory=list)
    """α = 0, then each trial in order."""


class LineSearchMethod(RelaxedOptimizer):
    """A subclass writes `direction` and, if it has a memory, `learn` and `restart`.

    line_search: "wolfe", "armijo", "exact", "fixed", "parallel" (Wolfe over MPI), or an instance.
    lr: the share of each step's move that is kept (see `relaxation`); with a fixed step, α itself.
    iterations: how many directions one step follows on its batch.
    max_trials: the most evaluations that one search may make.
    """

    c2: ClassVar[float] = 0.9
    """The curvature condition that "wolfe" stands for."""

    def __init__(
        self, line_search: str | LineSearch, lr: LearningRate | None, iterations: int, max_trials: int | None
    ) -> None:
        super().__init__(lr)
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
        self.line_search = line_search
        self.iterations = count("iterations", iterations)
        self.left: tuple[Array, Array] | None = None  # w and g before a move whose g₊ is still to come
        self.decrease = 0.0  # how far f fell in the last search
        self._end: Point | None = None

    @property
    def searching(self) -> bool:
        return not isinstance(self.line_search, FixedStep)

    @abstractmethod
    def direction(self, here: Point) -> Array: ...

    def learn(self, s: Array, y: Array) -> None:
        """Take in a move s, and the change y that it made in the gradient."""

    def restart(self) -> None:
        """Forget all that was learned, so that the next direction is −g."""

    def first_trial(self, slope: float) -> float:
        """For a d of no natural length: expect f to fall as it did last time, or at first move by 1."""
        return 2 * self.decrease / -slope if self.decrease > 0 else 1 / math.sqrt(-slope)

    @np.errstate(all="ignore")  # an overflow or a 0/0 shows up as a direction or a trial that is refused
    def step(self, objective: Problem, w: Array) -> SearchStep:
        eta = self.next_share(objective)
        here = self._point_at(objective, w)
        record = SearchStep(here.f, accepted=False)

        for _ in range(self.iterations):
            self._arrive(here)
            line = Line(here, self.direction(here))
            if not line.downhill:
                self.restart()
                line = Line(here, self.direction(here))
            if not line.downhill:  # g is zero, or not finite
                record.valid = record.accepted or line.start.finite
                break

            alpha = self._search(line) if self.searching else self.line_search(line, eta)
            record.search = line.trials
            record.trials += len(line.trials) - 1
            if alpha == 0:
                self.restart()
                break

            record.accepted, record.step_size = True, alpha
            self.left, here = (here.w, here.g), line.point(alpha)
            if self.searching:
                self._arrive(here)

        if record.accepted:
            self.move(objective, w, here.w, self._share(w, here, eta))
        self._end = here
        return record

    def _search(self, line: Line) -> float:
        alpha = self.line_search(line, self.first_trial(line.start.slope))
        # After a failure, the next search starts below the last trial of this one.
        self.decrease = -line.start.slope * (alpha or line.trials[-1].alpha / 10) / 2
        return alpha

    def _share(self, w: Array, end: Point, eta: float) -> float:
        if not (self.searching and self.mini_batches):
            return eta if self.searching else 1.0
        move = end.w - w
        ww, moved = end.objective.backend.floats(w @ w, move @ move)
        return eta * min(1.0, REACH * math.sqrt(max(ww, SMALL_WEIGHTS) / moved)) if moved else eta

    def _arrive(self, here: Point) -> None:
        if self.left is not None:
            w, g = self.left
            self.learn(s=here.w - w, y=here.g - g)
            self.left = None

    def _point_at(self, objective: Problem, w: Array) -> Point:
        """Reuse the last search's final evaluation if neither the objective nor w has changed since."""
        end = self._end
        if end is not None and end.objective is objective and bool((end.w == w).all()):
            return end
        return Point(objective, w.copy())
