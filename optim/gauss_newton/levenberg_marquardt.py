"""Levenberg-Marquardt: Gauss-Newton, damped until its step lowers f.

    (G + λD) p = −g        for f = ½‖r‖²,  G = JᵀJ and g = Jᵀr

A small λ gives the Gauss-Newton step, and a large one a short step down the gradient. If f(w + p) is
lower, p is accepted. If not, λ rises and the same G is solved again. Two rules move λ:

                  accepted                          k-th rejection in a row
    "paper"       λ ← λ / 10                        λ ← 10 λ
    "gain-ratio"  λ ← λ max(⅓, 1 − (2ϱ − 1)³)       λ ← 2ᵏ λ

where ϱ is the fall in f over the fall that the model predicted, ½ pᵀ(λDp − g).

A mini-batch is easy to fit, so either rule would let λ collapse and each step overfit. There λ is kept
above `floor` · f, which with D = I bounds ‖p‖² by 1 / (2 floor) whatever the scale of f.

Cost: one G a step; one solve and one f a try. Marquardt (1963); Nielsen (1999) for the gain ratio.
"""

import math
from typing import ClassVar

import numpy as np

from minidl.interfaces import Array, Curvature, Problem, Step
from minidl.optim.base import LearningRate, SearchSpace
from minidl.optim.minibatch import RelaxedOptimizer
from minidl.optim.settings import choose, count, within


def paper_rule(gain: float, rejections: int) -> float:
    """The factor on λ."""
    return 10.0 if rejections else 0.1


def gain_ratio_rule(gain: float, rejections: int) -> float:
    """The factor on λ."""
    return 2.0 ** min(rejections, 10) if rejections else max(1 / 3, 1 - (2 * min(gain, 1) - 1) ** 3)


RULES = {"paper": paper_rule, "gain-ratio": gain_ratio_rule}


class LevenbergMarquardt(RelaxedOptimizer):
    """damping: the first λ.
    max_tries: the most values of λ that one step tries.
    scaling: D is I ("identity"), or the largest diagonal of G so far ("diagonal"), which is blind to units.
    rule: "paper" or "gain-ratio".
    lr: the share of an accepted p that is taken (see `relaxation`).
    floor: the least λ / f on mini-batches.
    """

    search_space: ClassVar[SearchSpace] = {
        "lr": (0.1, 1.0),
        "floor": (0.01, 30.0),
        "batch_size": [32, 64, 128],
    }

    def __init__(
        self,
        damping: float = 0.01,
        max_tries: int = 10,
        scaling: str = "identity",
        rule: str = "paper",
        *,
        lr: LearningRate | None = None,
        floor: float = 1.0,
    ) -> None:
        super().__init__(lr)
        choose("rule", rule, RULES)
        self.rule = rule
        self.scaled = choose("scaling", scaling, {"identity": False, "diagonal": True})
        self.damping = within("damping", damping, 0)
        self.max_tries = count("max_tries", max_tries)
        self.floor = within("floor", floor, 0)
        self.rejections = 0
        self.D: Array = None

    @np.errstate(all="ignore")  # an overflow shows up as a try that is rejected
    def step(self, objective: Problem, w: Array) -> Step:
        eta, backend, limits = self.next_share(objective), objective.backend, np.finfo(w.dtype)
        G = objective.gauss_newton(w)
        g = G.gradient
        f, gg = backend.floats(G.value, g @ g)
        record = Step(f, accepted=False, damping=self.damping, valid=math.isfinite(f + gg))
        if not record.valid or gg == 0:
            return record
        D = self.scale(G) if self.scaled else None
        if self.mini_batches:
            self.damping = max(self.damping, self.floor * f)

        while not record.accepted and record.trials < self.max_tries:
            record.trials += 1
            record.damping = damping = self.damping
            p = G.solve(damping, D)
            w_new = w + p
            Dp = p if D is None else D * p
            f_new, predicted = backend.floats(objective.value(w_new), (damping * (p @ Dp) - p @ g) / 2)
            if math.isnan(predicted):
                record.valid = False
                break
            if predicted <= limits.eps * abs(f) and not f_new < f:
                # f cannot show so small a fall. More damping would only make it smaller.
                self.damping, self.rejections = damping / 10, 0
                break
            record.accepted = -math.inf < f_new < f
            self.rejections = 0 if record.accepted else self.rejections + 1
            gain = (f - f_new) / predicted if predicted > 0 else 0.0
            self.damping = max(damping * RULES[self.rule](gain, self.rejections), float(limits.tiny))

        if record.accepted:
            record.step_size = eta
            self.move(objective, w, w_new, eta)
        return record

    def scale(self, G: Curvature) -> Array:
        """D's diagonal. It never shrinks (Moré, 1978), and is clamped, since a dead unit's column is zero."""
        diagonal = G.diagonal()
        least = float(np.finfo(diagonal.dtype).eps) * diagonal.max() if self.D is None else self.D
        self.D = np.maximum(diagonal, least)
        return self.D
