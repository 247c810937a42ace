"""Adagrad: each coordinate's step shrinks with all the gradient that it has seen.

    v ← v + g²
    w ← w − α g / (√v + ε)

Cost: one gradient a step, one extra vector. v only grows, so the steps die away by themselves.
Duchi, Hazan and Singer (2011).
"""

from typing import ClassVar

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer, SearchSpace
from minidl.optim.settings import within


def adagrad_update(w: Array, g: Array, v: Array, alpha: float, eps: float) -> None:
    v += g * g
    w -= alpha * g / (np.sqrt(v) + eps)


class Adagrad(Optimizer):
    """`lr` is α and `eps` is ε."""

    search_space: ClassVar[SearchSpace] = {"lr": (1e-3, 0.3), "batch_size": [32, 64, 128, 256]}

    def __init__(self, lr: LearningRate = 0.01, eps: float = 1e-10) -> None:
        super().__init__(lr)
        self.eps = within("eps", eps, 0)
        self.v: Array = None

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        if self.v is None:
            self.v = np.zeros_like(w)
        alpha = self.next_lr()
        objective.backend.apply(adagrad_update, w, g, self.v, alpha, self.eps)
        return Step(f, alpha)
