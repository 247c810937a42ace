"""BFGS: Newton's method with a matrix that is learned from the gradients.

Each update is a change of rank two that keeps the matrix symmetric and positive definite, and makes
it agree with the last step: B s = y, or H y = s. B stands for the Hessian and H for its inverse.

    B ← B − B s sᵀB / sᵀBs + y yᵀ / sᵀy                       d = −B⁻¹g
    H ← (I − ρ s yᵀ) H (I − ρ y sᵀ) + ρ s sᵀ,  ρ = 1 / sᵀy     d = −H g

Cost: about one gradient per step and a P×P matrix; O(P²) work with H, O(P³) with B. A pair without
positive curvature is skipped. Nocedal and Wright (2006), section 6.1.
"""

import math

import numpy as np

from minidl.interfaces import Array, Problem
from minidl.memory import require_memory
from minidl.optim.base import LearningRate
from minidl.optim.line_search.descent import LineSearchMethod, SearchStep
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import LineSearch
from minidl.optim.settings import choose, within


def hessian_update(B: Array, s: Array, y: Array) -> Array:
    Bs = B @ s
    return B - np.outer(Bs, Bs) / (s @ Bs) + np.outer(y, y) / (s @ y)


def inverse_update(H: Array, s: Array, y: Array) -> Array:
    """The product above, multiplied out so that it costs O(P²): H + s uᵀ + u sᵀ."""
    rho, Hy = 1 / (s @ y), H @ y
    u = rho * ((1 + rho * (y @ Hy)) / 2 * s - Hy)
    return H + (np.outer(s, u) + np.outer(u, s))


UPDATES = {"inverse": inverse_update, "hessian": hessian_update}


class BFGS(LineSearchMethod):
    """`form` says whether `matrix` is H ("inverse") or B ("hessian"). See `LineSearchMethod` for the rest.

    first_scale: c in the first matrix H = cγI, where γ = sᵀy / yᵀy after the first step. None gives H = I.
        Nocedal and Wright take c = 1. But γ reflects the stiffest directions, and BFGS corrects an H that
        is too large much sooner than one that is too small.
    """

    STATE = ["matrix"]
    matrix: Array = None

    def __init__(
        self,
        form: str = "inverse",
        line_search: str | LineSearch = "wolfe",
        *,
        first_scale: float | None = 10.0,
        lr: LearningRate | None = None,
        iterations: int = 1,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(line_search, lr, iterations, max_trials)
        choose("form", form, UPDATES)
        self.form = form
        self.first_scale = None if first_scale is None else within("first_scale", first_scale, 1e-300)

    def iterate(self, objective: Problem, w: Array) -> SearchStep:
        require_memory(f"{type(self).__name__}'s matrix", (w.size,) * 2, w.dtype, "use LBFGS (lbfgs) instead")
        return super().iterate(objective, w)

    def direction(self, here: Point) -> Array:
        if self.matrix is None:
            return -here.g
        if self.form == "inverse":
            return -(self.matrix @ here.g)
        try:
            return -np.linalg.solve(self.matrix, here.g)
        except np.linalg.LinAlgError:  # rounding has made B singular; a NaN direction brings a restart
            return here.g * math.nan

    def first_trial(self, slope: float) -> float:
        return super().first_trial(slope) if self.matrix is None else 1.0

    def learn(self, s: Array, y: Array) -> None:
        gamma = float((s @ y) / (y @ y))
        if not 0 < gamma < math.inf:
            return
        if self.matrix is None:
            h = 1.0 if self.first_scale is None else self.first_scale * gamma
            self.matrix = np.diag(np.full_like(s, h if self.form == "inverse" else 1 / h))
        self.matrix = self.update(self.matrix, s, y)

    def update(self, matrix: Array, s: Array, y: Array) -> Array:
        return UPDATES[self.form](matrix, s, y)

    def forget(self) -> None:
        self.matrix = None

    def inverse_hessian(self) -> Array:
        return self.matrix if self.matrix is None or self.form == "inverse" else np.linalg.pinv(self.matrix)
