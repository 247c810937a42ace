"""An objective seen along one direction: the φ that a line search is given."""

from functools import cached_property

import numpy as np

from minidl.interfaces import Array, Problem, Scalar
from minidl.optim.line_search.searches import Trial


def advance(w_new: Array, w: Array, d: Array, alpha: float) -> None:
    w_new[...] = w + alpha * d


class Point:
    """Weights w, with f and g there. They are computed once, and only if somebody asks."""

    def __init__(self, objective: Problem, w: Array) -> None:
        self.objective, self.w = objective, w

    @cached_property
    def value_and_grad(self) -> tuple[Scalar, Array]:
        return self.objective.value_and_grad(self.w)

    @property
    def f(self) -> Scalar:
        return self.value_and_grad[0]

    @property
    def g(self) -> Array:
        return self.value_and_grad[1]


class Line:
    """φ(α) = f(w + αd). Trials are made on copies, so a refused one leaves no trace in w."""

    def __init__(self, origin: Point, d: Array) -> None:
        self.origin, self.d = origin, d
        self.points = {0.0: origin}
        self.trials: list[Trial] = []
        self.start = self(0.0)
        self.noise = 10 * float(np.finfo(d.dtype).eps) * abs(self.start.value)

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
        value, slope = point.objective.backend.floats(point.f, point.g @ self.d)
        self.trials.append(Trial(alpha, value, slope))
        return self.trials[-1]
