"""The trust-region loop: choose first how far to go, and then in which direction.

    p ≈ the minimum of  m(p) = f + gᵀp + ½ pᵀBp  within ‖p‖ ≤ Δ
    ϱ = (f(w) − f(w + p)) / (m(0) − m(p))                 the gain ratio

    ϱ < ¼                  Δ ← ‖p‖ / 4
    ϱ > ¾ and ‖p‖ = Δ      Δ ← 2Δ
    ϱ > η                  w ← w + p; otherwise solve again with the same B and the new Δ

B is the Hessian, and may be indefinite. Any p that lowers m as much as the Cauchy point does leads to a
stationary point. The files beside this one give the ways to find p.

Cost: one gradient and one B per step; one p and one f per try. Nocedal and Wright (2006), Algorithm 4.1.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from minidl.interfaces import Array, Operations, Problem
from minidl.optim import minibatch
from minidl.optim.base import LearningRate, ModelStep
from minidl.optim.settings import choose, require_whole, within
from minidl.optim.trust_region.dogleg import cauchy_point, dogleg
from minidl.optim.trust_region.exact import exact_step
from minidl.optim.trust_region.steihaug import steihaug

Subproblem: TypeAlias = Callable[[Array, Array, float], Array]
"""From B, g and Δ to the step p."""

SUBPROBLEMS: dict[str, Subproblem] = {
    "cauchy": cauchy_point,
    "dogleg": dogleg,
    "steihaug": steihaug,
    "exact": exact_step,
}
FACTORING = dogleg, exact_step


class TrustRegion(minibatch.RelaxedOptimizer):
    """subproblem: "cauchy", "dogleg", "steihaug", "exact", or a function (B, g, Δ) → p.
    radius: the first Δ.
    eta: η, the least gain ratio of an accepted step.
    max_tries: the most values of Δ that one step tries.
    lr: the factor on each step p (see `minibatch`).
    """

    STATE = ["radius"]

    def __init__(
        self,
        subproblem: str | Subproblem = "steihaug",
        radius: float = 1.0,
        *,
        eta: float = 0.1,
        max_tries: int = 10,
        lr: LearningRate | None = None,
    ) -> None:
        super().__init__(lr, minibatch.RadiusLimit())
        require_whole(1, max_tries=max_tries)
        self.solve = subproblem if callable(subproblem) else choose("subproblem", subproblem, SUBPROBLEMS)
        self.radius = self.first_radius = within("radius", radius, 1e-300)
        self.eta, self.max_tries = within("eta", eta, 0, 0.25), max_tries

    def reset(self) -> None:
        super().reset()
        self.radius = self.first_radius

    def hessian(self, objective: Problem, w: Array) -> Array:
        """B, as a matrix if the subproblem factors it, and otherwise as an operator with `B @ v`."""
        return objective.hessian(w) if self.solve in FACTORING else objective.hessian_operator(w)

    def minimize_model(self, backend: Operations, B: Array, g: Array) -> Array:
        if self.solve not in FACTORING:
            return self.solve(B, g, self.radius)
        p = self.solve(backend.to_host(B).astype(float), backend.to_host(g).astype(float), self.radius)
        return backend.asarray(p, g.dtype)

    def try_step(self, objective: Problem, w: Array, p: Array, g: Array, B: Array) -> tuple[float, Array]:
        """f(w + p), and the B for the next try."""
        return float(objective.value(w + p)), B

    @np.errstate(all="ignore")  # an overflow shows up as a try that is rejected
    def iterate(self, objective: Problem, w: Array) -> ModelStep:
        f, g = objective.value_and_grad(w)
        f, gg = objective.backend.floats(f, g @ g)
        record = ModelStep(f, accepted=False, radius=self.radius, valid=math.isfinite(f + gg))
        if not record.valid:
            return record
        B = self.hessian(objective, w)
        # Added to both falls, this takes ϱ to 1 when they are too small for f to show.
        rounding = 10 * float(np.finfo(w.dtype).eps) * abs(f)

        while not record.accepted and record.trials < self.max_tries:
            p = self.minimize_model(objective.backend, B, g)
            length = float(np.linalg.norm(p))
            predicted = -float(g @ p + p @ (B @ p) / 2) if length < math.inf else math.nan
            if not predicted > 0:  # w is stationary, or B is not finite
                record.valid = math.isfinite(predicted)
                break
            record.trials, record.radius = record.trials + 1, self.radius
            f_new, B = self.try_step(objective, w, p, g, B)
            rho = record.gain_ratio = (f - f_new + rounding) / (predicted + rounding)

            if not 1 / 4 <= rho < math.inf:
                self.radius = length / 4
            elif rho > 3 / 4 and length > 0.99 * self.radius:
                self.radius *= 2
            if self.eta < rho < math.inf:
                w += p
                record.accepted, record.direction, record.step_size = True, p, 1.0
            else:
                record.rejected.append(p)
        return record
