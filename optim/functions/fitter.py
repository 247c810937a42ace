"""The Levenberg-Marquardt method that `least_squares` uses by default.

It takes the textbook's geodesic steps, but chooses λ as Moré (1978) does: as the least that keeps the step
within a trust radius. So λ is zero, and convergence is fast, once the Gauss-Newton step is short enough.
The radius is measured in one of three scalings. None depends on units, and none is best for all problems:

    "size"      each variable relative to its present size, so that it can cross orders of magnitude
    "start"     each variable relative to its size at the start
    "effect"    each variable by its effect on r: the largest norm that its column of J has had
"""

import math

import numpy as np

from minidl.interfaces import Array, Curvature, Problem
from minidl.optim.base import ModelStep
from minidl.optim.functions.bounds import keeping_signs
from minidl.optim.functions.jacobian import JacobianCurvature
from minidl.optim.functions.second_order import SecondOrderTerm
from minidl.optim.gauss_newton.levenberg_marquardt import LevenbergMarquardt, squared_norm

FIRST_RADIUS = 0.3  # relative to x
SMALLEST_SIZE = 0.1  # relative to the start; with no such floor, a variable could not pass through zero
MAX_TRIES = 12
MAX_HELD_STEPS = 30


class Fitter:
    """x0: the start. held: the variables that keep their signs until the fit stops improving."""

    def __init__(self, x0: Array, scaling: str, held: Array = None) -> None:
        self.x0, self.scaling, self.held = x0, scaling, held
        self.start_sizes, self.effects = abs(x0), np.zeros_like(x0)
        self.second_order = SecondOrderTerm()
        self.steps = 0
        self.radius = math.nan
        self.straight = False  # whether the last step was undamped, and went about as predicted
        self._objective: Problem | None = None
        self._last: JacobianCurvature | None = None

    def step(self, objective: Problem, w: Array) -> ModelStep:
        G = objective.gauss_newton(w)
        assert isinstance(G, JacobianCurvature)
        D = self.scale(G)
        if objective is not self._objective:  # the first step, or the first with more accurate differences
            self._objective, self.radius = objective, self.first_radius(G, D)
        if self._last is not None and (self._last.x != w).any():
            self.second_order.learn(self._last, G)
        self._last = G
        self.steps += 1

        if self.held is not None:
            record = self.tries(objective, w, keeping_signs(G, self.x0, self.held), D, geodesic=True)
            if self.steps >= MAX_HELD_STEPS or not objective.value(w) < (1 - 1e-4) * G.value:
                self.held = self._objective = None
            return record
        model = self.second_order.added_to(G)
        return self.tries(objective, w, model, D, geodesic=model is G)

    def tries(
        self, objective: Problem, w: Array, G: JacobianCurvature, D: Array, geodesic: bool
    ) -> ModelStep:
        """Shrink the radius until a step lowers f."""
        lm, rejected = OneTry(D), []
        for tries in range(1, MAX_TRIES + 1):
            lm.damping = G.damping_for(self.radius, D)
            # If shorter steps do not cure a large acceleration, it comes from noise or from an error in J.
            lm.geodesic = geodesic and tries <= MAX_TRIES / 2 and not (self.straight and lm.damping == 0)
            record = lm.damped_step(objective, w, G)
            record.radius = self.radius
            if not (record.accepted or record.rejected):  # f cannot show so small a fall
                break
            rejected += record.rejected
            self.adapt(
                record, math.sqrt(squared_norm(record.direction if record.accepted else rejected[-1], D))
            )
            if record.accepted:
                break
        record.trials, record.rejected = tries if record.accepted else MAX_TRIES, rejected
        return record

    def adapt(self, record: ModelStep, length: float) -> None:
        gain = record.gain_ratio  # None if the acceleration was too large
        self.straight = record.damping == 0 and gain is not None and gain > 0.25
        if gain is None or not gain > 0.25:
            self.radius = min(self.radius, length) / (2 if gain is None or record.accepted else 4)
        elif gain > 0.75:
            self.radius = max(self.radius, length * (4 if abs(gain - 1) < 0.05 else 2))

    def scale(self, G: JacobianCurvature) -> Array:
        """D's diagonal: one over the square of each variable's unit."""
        norms = np.sqrt(G.diagonal())
        self.effects = np.maximum(self.effects, norms)
        # A variable that starts at zero has no size. We take the move that would change r by its own length.
        unknown = (self.start_sizes == 0) & (norms > 0)
        self.start_sizes[unknown] = np.linalg.norm(G.r) / norms[unknown]
        units = {
            "size": np.maximum(abs(G.x), SMALLEST_SIZE * self.start_sizes),
            "start": self.start_sizes,
            "effect": 1 / self.effects,
        }
        D = units[self.scaling] ** -2
        return np.where((D > 0) & (math.inf > D), D, 1.0)

    def first_radius(self, G: JacobianCurvature, D: Array) -> float:
        """A fraction of the length of x, but so long that f can show the fall."""
        radius = FIRST_RADIUS * math.sqrt(squared_norm(np.maximum(abs(G.x), self.start_sizes), D)) or 1.0
        steepest = G.gradient @ G.solve(0.0, D)
        while G.gradient @ G.solve(G.damping_for(radius, D), D) > 1e-6 * steepest and radius < 1e100:
            radius *= 10
        return radius


class OneTry(LevenbergMarquardt):
    """One try of the textbook's method, with a given D."""

    def __init__(self, D: Array) -> None:
        super().__init__(max_tries=1, scaling="diagonal")
        self.D = D

    def scale(self, G: Curvature) -> Array:
        return self.D
