"""RMSprop: each coordinate is scaled by the root mean square of its recent gradients.

    v ← ρ v + (1 − ρ) g²
    w ← w − α g / (√v + ε)

Cost: one gradient per step, one extra vector. ε sits outside the root, as in PyTorch.
Tieleman and Hinton (2012).
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.settings import within


def rmsprop_update(w: Array, g: Array, v: Array, alpha: float, rho: float, eps: float) -> None:
    v[...] = rho * v + (1 - rho) * g * g
    w -= alpha * g / (np.sqrt(v) + eps)


class RMSprop(Optimizer):
    """`lr` is α and `eps` is ε. Mind that `alpha` is ρ: the name is PyTorch's."""

    STATE = ["v"]
    v: Array = None

    def __init__(self, lr: LearningRate = 0.01, alpha: float = 0.99, eps: float = 1e-8) -> None:
        super().__init__(lr)
        self.rho = within("alpha", alpha, 0, 1)
        self.eps = within("eps", eps, 0)

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        if self.v is None:
            self.v = np.zeros_like(w)
        alpha = self.next_lr()
        objective.backend.apply(rmsprop_update, w, g, self.v, alpha, self.rho, self.eps)
        return Step(f, alpha)
