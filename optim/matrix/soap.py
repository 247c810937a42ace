"""SOAP: Adam, run in the eigenbases Q_L and Q_R of Shampoo's two matrices.

    G′ = Q_Lᵀ G Q_R        M′ = Q_Lᵀ M Q_R
    V ← β₂ V + (1 − β₂) G′²
    W ← W − α Q_L [(M′ / c₁) / (√(V / c₂) + ε)] Q_Rᵀ        c₁ = 1 − β₁ᵗ,  c₂ = 1 − β₂ᵗ

In those coordinates the entries of the gradient are nearly uncorrelated, which is where Adam does best.
V follows the gradient at every step, so the bases can be older than in Shampoo.

Cost: one gradient and eight matrix products per layer and step. Vyas et al. (2024).
"""

import numpy as np

from minidl.interfaces import Array, Problem
from minidl.optim.base import LearningRate
from minidl.optim.matrix.bases import rotated, rotated_back
from minidl.optim.matrix.shampoo import Shampoo


class SOAP(Shampoo):
    """`lr` is α, `betas` is (β₁, β₂) and `eps` is ε. M, L and R are as in `Shampoo`."""

    STATE = ["V"]
    V: dict[str, Array] = {}

    def __init__(
        self,
        lr: LearningRate = 0.003,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        every: int = 20,
    ) -> None:
        super().__init__(lr, betas, eps, every)

    def preconditioned(self, objective: Problem, name: str, M: Array, G: Array) -> Array:
        backend, (L, R) = objective.backend, self.bases[name]
        G, M = rotated(backend, L, G, R), rotated(backend, L, M, R)
        V = self.beta2 * self.V.get(name, 0) + (1 - self.beta2) * G * G
        self.V = self.V | {name: V}
        c1, c2 = 1 - self.beta1**self.t, 1 - self.beta2**self.t
        return rotated_back(backend, L, (M / c1) / (np.sqrt(V / c2) + self.eps), R)
