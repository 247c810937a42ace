"""Adadelta: RMSprop with the size of recent steps as its numerator, which gives p the units of w.

    v ← ρ v + (1 − ρ) g²
    p = −g √(u + ε) / √(v + ε)
    u ← ρ u + (1 − ρ) p²
    w ← w + α p

Cost: one gradient per step, two extra vectors. ε sits inside both roots, and sets the first step's size.
Zeiler (2012), Algorithm 1, which has α = 1.
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.settings import within


def adadelta_update(w: Array, g: Array, v: Array, u: Array, alpha: float, rho: float, eps: float) -> None:
    v[...] = rho * v + (1 - rho) * g * g
    p = -g * np.sqrt(u + eps) / np.sqrt(v + eps)
    u[...] = rho * u + (1 - rho) * p * p
    w += alpha * p


class Adadelta(Optimizer):
    """`lr` is α, `rho` is ρ and `eps` is ε."""

    STATE = ["v", "u"]
    v: Array = None
    u: Array = None

    def __init__(self, lr: LearningRate = 1.0, rho: float = 0.9, eps: float = 1e-6) -> None:
        super().__init__(lr)
        self.rho = within("rho", rho, 0, 1)
        self.eps = within("eps", eps, 0)

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        if self.v is None:
            self.v, self.u = np.zeros_like(w), np.zeros_like(w)
        alpha = self.next_lr()
        objective.backend.apply(adadelta_update, w, g, self.v, self.u, alpha, self.rho, self.eps)
        return Step(f, alpha)
