"""An objective seen along one direction: the φ that a line search is given."""

import math

import numpy as np

from minidl.interfaces import Array, Problem, Scalar
from minidl.optim.line_search.searches import Trial


def advance(w_new: Array, w: Array, d: Array, alpha: float) -> None:
    w_new[...] = w + alpha * d


class Point:
    """Weights w, with f and g there. They are computed once, and only if somebody asks."""

    def __init__(self, objective: Problem, w: Array) -> None:
        self.objective, self.w = objective, w
        self.evaluation: tuple[Scalar, Array] | None = None

    def is_at(self, objective: Problem, w: Array) -> bool:
        return self.objective is objective and bool((self.w == w).all())

    def value_and_grad(self) -> tuple[Scalar, Array]:
        self.evaluation = self.evaluation or self.objective.value_and_grad(self.w)
        return self.evaluation

    @property
    def f(self) -> Scalar:
        return self.value_and_grad()[0]

    @property
    def g(self) -> Array:
        return self.value_and_grad()[1]


class Line:
    """φ(α) = f(w + αd). Trials are made on copies, so a refused one leaves no trace in w."""

    def __init__(self, origin: Point, d: Array) -> None:
        self.origin, self.d = origin, d
        self.points = {0.0: origin}
        self.trials: list[Trial] = []
        self.start = self(0.0)
        self.rounding = 10 * float(np.finfo(d.dtype).eps) * abs(self.start.value)

    @property
    def downhill(self) -> bool:
        return self.start.finite and self.start.slope < 0

    def point(self, alpha: float) -> Point:
        if alpha not in self.points:
            objective, w_new = self.origin.objective, np.empty_like(self.d)
            objective.backend.apply(advance, w_new, self.origin.w, self.d, alpha)
            self.points[alpha] = Point(objective, w_new)
        return self.points[alpha]

    def __call__(self, alpha: float) -> Trial:
        point = self.point(alpha)
        f, g = point.value_and_grad()
        if self.trials and self.trials[-1].alpha == alpha:  # its value was asked for first
            self.trials.pop()
        self.trials.append(Trial(alpha, *point.objective.backend.floats(f, g @ self.d)))
        return self.trials[-1]

    def value(self, alpha: float) -> float:
        point = self.point(alpha)
        self.trials.append(Trial(alpha, float(point.objective.value(point.w)), math.nan))
        return self.trials[-1].value
