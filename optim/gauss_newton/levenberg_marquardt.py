"""Levenberg-Marquardt: Gauss-Newton, damped until its step lowers f.

    (G + λD) p = −g        for f = ½‖r‖²,  G = JᵀJ and g = Jᵀr

A small λ gives the Gauss-Newton step, and a large one a short step down the gradient. If f(w + p) is
lower, p is accepted. If not, λ rises and the same G is solved again. Two rules move λ:

                  accepted                          k-th rejection in a row
    "paper"       λ ← λ / 10                        λ ← 10 λ
    "gain-ratio"  λ ← λ max(⅓, 1 − (2ϱ − 1)³)       λ ← 2ᵏ λ

where ϱ is the fall in f over the fall that the model predicted, ½ pᵀ(λDp − g).

In a curved valley a straight step soon climbs the wall. Geodesic acceleration bends it. With r_pp the
second derivative of r along p, the same matrix gives a correction a:

    (G + λD) a = −Jᵀr_pp        the step is p + a/2,  and is rejected unless ‖a‖ ≤ ¾ ‖p‖

Cost: one G per step; one solve and one f per try, and as much again for a. Marquardt (1963); Nielsen (1999)
for the gain ratio; Transtrum and Sethna (2012) for the acceleration.
"""

import math

import numpy as np

from minidl.interfaces import Array, Curvature, Problem, Scalar
from minidl.optim.base import LearningRate, ModelStep
from minidl.optim.minibatch import DampingFloor, RelaxedOptimizer
from minidl.optim.settings import choose, require_whole, within


def paper_rule(gain: float, rejections: int) -> float:
    """The factor on λ."""
    return 10.0 if rejections else 0.1


def gain_ratio_rule(gain: float, rejections: int) -> float:
    """The factor on λ."""
    return 2.0 ** min(rejections, 10) if rejections else max(1 / 3, 1 - (2 * min(gain, 1) - 1) ** 3)


RULES = {"paper": paper_rule, "gain-ratio": gain_ratio_rule}

MAX_ACCELERATION = 0.75
"""The largest ‖a‖ / ‖p‖, in the norm of D. Beyond it, the terms after a are too large to ignore."""


def squared_norm(v: Array, D: Array | None) -> Scalar:
    return v @ (v if D is None else D * v)


class LevenbergMarquardt(RelaxedOptimizer):
    """damping: the first λ.
    max_tries: the most values of λ that one step tries.
    scaling: D is I ("identity"), or the largest diagonal of G so far ("diagonal"), which is blind to units.
    rule: "paper" or "gain-ratio". The default is "paper", but "gain-ratio" suits geodesic steps better.
    geodesic: whether to add geodesic acceleration.
    lr, floor: the factor on each step p, and the least λ / f on mini-batches (see `minibatch`).
    """

    STATE = ["damping", "rejections", "D"]
    rejections = 0  # in a row
    D: Array = None

    def __init__(
        self,
        damping: float = 0.01,
        max_tries: int = 10,
        scaling: str = "identity",
        rule: str | None = None,
        *,
        geodesic: bool = False,
        lr: LearningRate | None = None,
        floor: float = 1.0,
    ) -> None:
        super().__init__(lr, DampingFloor(floor=within("floor", floor, 0)))
        require_whole(1, max_tries=max_tries)
        rule = rule or ("gain-ratio" if geodesic else "paper")
        choose("rule", rule, RULES)
        self.rule, self.geodesic = rule, geodesic
        self.scaled = choose("scaling", scaling, {"identity": False, "diagonal": True})
        self.damping = self.first_damping = within("damping", damping, 0)
        self.max_tries = max_tries

    def reset(self) -> None:
        super().reset()
        self.damping = self.first_damping

    def iterate(self, objective: Problem, w: Array) -> ModelStep:
        return self.damped_step(objective, w, objective.gauss_newton(w))

    @np.errstate(all="ignore")  # an overflow shows up as a try that is rejected
    def damped_step(self, objective: Problem, w: Array, G: Curvature) -> ModelStep:
        backend, limits, g = objective.backend, np.finfo(w.dtype), G.gradient
        f, gg = backend.floats(G.value, g @ g)
        record = ModelStep(f, accepted=False, damping=self.damping, valid=math.isfinite(f + gg))
        if not record.valid or gg == 0:
            return record
        D, least_tried = self.scale(G) if self.scaled else None, self.damping

        while not record.accepted and record.trials < self.max_tries:
            record.trials += 1
            record.damping = damping = self.damping
            p = G.solve(damping, D)
            pDp, gp = backend.floats(squared_norm(p, D), g @ p)
            predicted = (damping * pDp - gp) / 2
            if math.isnan(predicted):
                record.valid = False
                break

            trusted = True
            if self.geodesic:
                a = G.acceleration(p, damping, D)
                trusted = bool(squared_norm(a, D) <= MAX_ACCELERATION**2 * pDp)
                p = p + a / 2 if trusted else p
            w_new = w + p
            f_new = float(objective.value(w_new)) if trusted else math.inf

            if predicted <= limits.eps * abs(f) and not f_new < f:
                # f cannot show so small a fall. More damping would only make it smaller.
                self.damping, self.rejections = least_tried / 10, 0
                break
            record.accepted = -math.inf < f_new < f
            self.rejections = 0 if record.accepted else self.rejections + 1
            gain = (f - f_new) / predicted if predicted > 0 else 0.0
            record.gain_ratio = gain if trusted else None
            self.damping = max(damping * RULES[self.rule](gain, self.rejections), float(limits.tiny))
            if record.accepted:
                w[...], record.direction, record.step_size = w_new, p, 1.0
            else:
                record.rejected.append(p)
        return record

    def scale(self, G: Curvature) -> Array:
        """D's diagonal. It never shrinks (Moré, 1978), and is clamped, since a dead unit's column is zero."""
        diagonal = G.diagonal()
        least = float(np.finfo(diagonal.dtype).eps) * diagonal.max() if self.D is None else self.D
        self.D = np.maximum(diagonal, least)
        return self.D
