"""Schedule-Free AdamW: average the iterates, in place of lowering the learning rate.

z takes RMSprop's steps at a constant rate. w is the mean of all z so far, and g is taken between the two:

    y = β₁ w + (1 − β₁) z        g = ∇f(y)
    v ← β₂ v + (1 − β₂) g²
    z ← z − α (g / (√(v / c₂) + ε) + δ y)        c₂ = 1 − β₂ᵗ
    w ← w + c (z − w)                            c = α² / Σ α², which is 1/t for a constant α

So the model always holds the average, and a run can be stopped at any step. α rises linearly for the first
`warmup` steps. The state holds u = z − w, so that z follows any change that is made to w from outside.

Cost: one gradient per step, two extra vectors. Defazio et al. (2024), Algorithm 1.
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.settings import require_whole, within


def schedule_free_update(
    w: Array, g: Array, y: Array, u: Array, v: Array,
    alpha: float, beta2: float, c2: float, eps: float, delta: float, c: float,
) -> None:  # fmt: skip
    v[...] = beta2 * v + (1 - beta2) * g * g
    u -= alpha * (g / (np.sqrt(v / c2) + eps) + delta * y)
    w += c * u
    u *= 1 - c


class ScheduleFree(Optimizer):
    """`lr` is α, `betas` is (β₁, β₂), `eps` is ε and `weight_decay` is δ."""

    STATE = ["u", "v", "sum_of_squares"]
    u: Array = None
    v: Array = None
    sum_of_squares = 0.0

    def __init__(
        self,
        lr: LearningRate = 0.005,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        warmup: int = 20,
    ) -> None:
        super().__init__(lr)
        require_whole(0, warmup=warmup)
        self.beta1, self.beta2 = (within("betas", beta, 0, 1) for beta in betas)
        self.eps, self.delta = within("eps", eps, 0), within("weight_decay", weight_decay, 0)
        self.warmup = warmup

    def step(self, objective: Problem, w: Array) -> Step:
        if self.u is None:
            self.u, self.v = np.zeros_like(w), np.zeros_like(w)
        y = w + (1 - self.beta1) * self.u
        f, g = objective.value_and_grad(y)
        alpha = self.next_lr() * self.t / max(self.warmup, self.t)
        self.sum_of_squares += alpha**2
        c, c2 = alpha**2 / (self.sum_of_squares or 1), 1 - self.beta2**self.t
        constants = alpha, self.beta2, c2, self.eps, self.delta, c
        objective.backend.apply(schedule_free_update, w, g, y, self.u, self.v, *constants)
        return Step(f, alpha)
