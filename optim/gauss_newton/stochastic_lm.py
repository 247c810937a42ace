"""Levenberg-Marquardt for mini-batches: fit this batch, while staying near the last step.

Each sample gives one residual and one row of J. A batch is a noisy measurement of where to go, and the
last step m is a guess at it. The step weighs the two as a Kalman filter would:

    p minimizes  ‖r + Jp‖² / σ²  +  κ ‖p − βm‖²        σ² = mean(r²)

    (G + λI) p = −g + λβm        λ = κσ² / N

    w ← w + ηp        m ← p

So the damping follows the residuals down, and does not collapse just because one batch is easy to fit.
Plain momentum would add βm after the solve, and push again where this batch is already fitted. Here the
solve corrects it, as in SPRING (Goldshlager, Abrahamsen and Lin, 2024).

If the batch's loss does not fall, m is dropped and the same G is solved again with 10λ.

Cost: one gradient's passes, a Gram matrix of N × N, and one more forward pass per try; one extra vector.
"""

import math

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate
from minidl.optim.line_search.line import advance
from minidl.optim.minibatch import MiniBatchOptimizer
from minidl.optim.settings import require_whole, within


class StochasticLM(MiniBatchOptimizer):
    """`lr` is η (see `minibatch`), `momentum` is β and `damping` is κ."""

    limits_full_batches = True
    STATE = ["m"]
    m: Array = None

    def __init__(
        self,
        lr: LearningRate | None = None,
        momentum: float = 0.8,
        damping: float = 250.0,
        max_tries: int = 6,
    ) -> None:
        super().__init__(lr)
        require_whole(1, max_tries=max_tries)
        self.beta = within("momentum", momentum, 0, 1)
        self.kappa = within("damping", damping, 0)
        self.max_tries = max_tries

    @np.errstate(all="ignore")  # an overflow shows up as a try that is rejected
    def move(self, objective: Problem, w: Array, eta: float, mini_batch: bool) -> Step:
        backend = objective.backend
        G = objective.gauss_newton(w, one_row=True)
        f, variance = backend.floats(G.value, G.residual_variance)
        record = Step(f, accepted=False, valid=math.isfinite(f + variance))
        if not record.valid or variance == 0:
            return record

        w_new = np.empty_like(w)
        for rejections in range(self.max_tries):
            record.trials += 1
            record.damping = damping = self.kappa * variance * 10**rejections
            p = G.solve(damping, centre=None if self.m is None else self.beta * self.m)
            backend.apply(advance, w_new, w, p, eta)
            (f_new,) = backend.floats(objective.value(w_new))
            if -math.inf < f_new <= f:
                w[...], self.m = w_new, p
                record.accepted, record.step_size = True, eta
                return record
            self.m = None
        record.valid = backend.all_finite(p)
        return record
