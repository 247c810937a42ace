"""Adagrad: each coordinate's step shrinks with all the gradient that it has seen.

    v ← v + g²
    w ← w − α g / (√v + ε)

Cost: one gradient per step, one extra vector. v only grows, so the steps die away by themselves.
Duchi, Hazan and Singer (2011).
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.settings import within


def adagrad_update(w: Array, g: Array, v: Array, alpha: float, eps: float) -> None:
    v += g * g
    w -= alpha * g / (np.sqrt(v) + eps)


class Adagrad(Optimizer):
    """`lr` is α and `eps` is ε."""

    STATE = ["v"]
    v: Array = None

    def __init__(self, lr: LearningRate = 0.01, eps: float = 1e-10) -> None:
        super().__init__(lr)
        self.eps = within("eps", eps, 0)

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        if self.v is None:
            self.v = np.zeros_like(w)
        alpha = self.next_lr()
        objective.backend.apply(adagrad_update, w, g, self.v, alpha, self.eps)
        return Step(f, alpha)
