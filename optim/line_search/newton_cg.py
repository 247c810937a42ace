"""Newton-CG: solve Newton's equation Bp = −g only roughly, by conjugate gradients on products Bv.

From p = 0, r = g and d = −g, where r = Bp + g is the residual:

    α = rᵀr / dᵀBd        p ← p + αd        r₊ = r + αBd        d ← −r₊ + (r₊ᵀr₊ / rᵀr) d

It stops once ‖r‖ ≤ min(c, √‖g‖) ‖g‖. So the solve is rough far from a minimum, and exact enough near it for
superlinear convergence. It also stops at a d with dᵀBd ≤ 0, along which the quadratic has no minimum.

Cost: up to `cg_iterations` Hessian products per step, and no matrix.
Nocedal and Wright (2006), Algorithm 7.1.
"""

import math
from collections.abc import Iterator

import numpy as np

from minidl.interfaces import Array
from minidl.optim.base import LearningRate
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import LineSearch
from minidl.optim.settings import require_whole, within

FORCING = 0.1
CG_ITERATIONS = 200


def conjugate_steps(B: Array, g: Array, c: float, iterations: int) -> Iterator[tuple[Array, float]]:
    """Each direction d with its step α. If the curvature along d is not positive, α is infinite."""
    r, d, rr = g, -g, float(g @ g)
    enough = min(c**2, math.sqrt(rr)) * rr
    for _ in range(min(iterations, 4 * g.size)):  # P would do, but for rounding
        if not rr > enough:
            return
        Bd = B @ d
        dBd = float(d @ Bd)
        alpha = rr / dBd if dBd > 0 else math.inf
        yield d, alpha
        r = r + alpha * Bd
        rr, rr_before = float(r @ r), rr
        d = -r + rr / rr_before * d


class NewtonCG(LineSearchMethod):
    """`forcing` is c. See `LineSearchMethod` for the other settings."""

    has_memory = False
    STATE = []

    def __init__(
        self,
        line_search: str | LineSearch = "wolfe",
        *,
        forcing: float = FORCING,
        cg_iterations: int = CG_ITERATIONS,
        lr: LearningRate | None = None,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(line_search, lr=lr, max_trials=max_trials)
        require_whole(1, cg_iterations=cg_iterations)
        self.c, self.cg_iterations = within("forcing", forcing, 0, 1), cg_iterations

    def direction(self, here: Point) -> Array:
        B, p = here.objective.hessian_operator(here.w), np.zeros_like(here.g)
        for j, (d, alpha) in enumerate(conjugate_steps(B, here.g, self.c, self.cg_iterations)):
            if alpha == math.inf:
                return p if j else d
            p = p + alpha * d
        return p

    def first_trial(self, slope: float) -> float:
        return 1.0
