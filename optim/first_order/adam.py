"""Adam: momentum, with each coordinate scaled by the recent size of its gradient.

    m ← β₁ m + (1 − β₁) g
    v ← β₂ v + (1 − β₂) g²
    w ← w − α (m / c₁) / (√(v / c₂) + ε)        c₁ = 1 − β₁ᵗ,  c₂ = 1 − β₂ᵗ

m and v start at zero, so after t steps their weights sum to only c₁ and c₂. Dividing makes them means.

Cost: one gradient per step, two extra vectors. ε sits outside the root, as in PyTorch.
Kingma and Ba (2015), Algorithm 1.
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.settings import within


def adam_update(
    w: Array, g: Array, m: Array, v: Array,
    alpha: float, beta1: float, beta2: float, c1: float, c2: float, eps: float,
) -> None:  # fmt: skip
    m[...] = beta1 * m + (1 - beta1) * g
    v[...] = beta2 * v + (1 - beta2) * g * g
    w -= alpha * (m / c1) / (np.sqrt(v / c2) + eps)


class Adam(Optimizer):
    """`lr` is α, `betas` is (β₁, β₂) and `eps` is ε."""

    STATE = ["m", "v"]
    m: Array = None
    v: Array = None

    def __init__(
        self, lr: LearningRate = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        super().__init__(lr)
        self.beta1, self.beta2 = (within("betas", beta, 0, 1) for beta in betas)
        self.eps = within("eps", eps, 0)

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        if self.m is None:
            self.m, self.v = np.zeros_like(w), np.zeros_like(w)
        alpha, beta1, beta2 = self.next_lr(), self.beta1, self.beta2
        c1, c2 = 1 - beta1**self.t, 1 - beta2**self.t
        self.move(objective, w, g, alpha, beta1, beta2, c1, c2, self.eps)
        return Step(f, alpha)

    def move(self, objective: Problem, w: Array, g: Array, *constants: float) -> None:
        objective.backend.apply(adam_update, w, g, self.m, self.v, *constants)
