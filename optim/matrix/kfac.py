"""K-FAC: damped Gauss-Newton, with one block per layer, and each block a Kronecker product.

A layer's row of J is the outer product of the sensitivities δ at its outputs and its inputs a. If those were
independent, the layer's block of G would be Δ ⊗ A, with Δ = mean(δδᵀ) and A = mean(aaᵀ). For one sample with
one output, it is. In the eigenbases of Δ and A that block is diagonal, so the damped system is solved by

    P = Q_Δ [(Q_Δᵀ M Q_A) / (σ_Δ σ_Aᵀ + λ)] Q_Aᵀ        M ← β M + (1 − β) ∇W
    w ← w − α p · min(1, √(c / pᵀ(G + λI)p))

The last factor is a trust region in the metric of G. Δ and A are running means, measured `every` so many
steps. Weights that have no such factors are divided by the diagonal of G instead.

Cost: one gradient and four matrix products per layer and step. Martens and Grosse (2015);
Grosse and Martens (2016) for convolutions; Ba, Grosse and Martens (2017) for the trust region.
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.matrix.bases import LARGEST_SIDE, Eigenbasis, eigenbasis, is_due, rotated, rotated_back
from minidl.optim.matrix.matrices import flattened, matrices
from minidl.optim.settings import require_whole, within

DECAY = 0.8
"""The weight of the old mean, when new factors are measured."""


class KFAC(Optimizer):
    """`lr` is α, `momentum` is β, `damping` is λ and `max_change` is c."""

    STATE = ["m", "diagonal", "factors", "bases"]
    m: Array = 0
    diagonal: Array = None
    factors: dict[str, list[Array]] = {}
    bases: dict[str, list[Eigenbasis]] = {}

    def __init__(
        self,
        lr: LearningRate = 0.03,
        momentum: float = 0.8,
        damping: float = 0.01,
        max_change: float = 0.5,
        every: int = 20,
    ) -> None:
        super().__init__(lr)
        require_whole(1, every=every)
        self.beta, self.damping = within("momentum", momentum, 0, 1), within("damping", damping, 1e-30)
        self.c, self.every = within("max_change", max_change, 1e-30), every

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        alpha, backend = self.next_lr(), objective.backend
        self.m = self.beta * self.m + (1 - self.beta) * g
        if is_due(self.t, self.every):
            self.measure(objective, w)

        P = matrices(objective, self.m / (self.diagonal + self.damping))
        for name, M in matrices(objective, self.m).items():
            if name in self.bases:
                Delta, A = self.bases[name]
                solved = rotated(backend, Delta, M, A) / (Delta.values[:, None] * A.values + self.damping)
                P[name] = rotated_back(backend, Delta, solved, A)
        p = flattened(objective, P, w)
        w -= alpha / np.sqrt(np.maximum(p @ self.m / self.c, 1)) * p  # pᵀm = pᵀ(G + λI)p
        return Step(f, alpha)

    def measure(self, objective: Problem, w: Array) -> None:
        if hasattr(objective, "kronecker_factors"):
            factors, diagonal = objective.kronecker_factors(w, seed=self.t, largest=LARGEST_SIDE)
        else:
            factors, diagonal = {}, objective.gauss_newton(w).diagonal()
        if self.diagonal is not None:
            diagonal = DECAY * self.diagonal + (1 - DECAY) * diagonal
            for name, pair in factors.items():
                factors[name] = [DECAY * F + (1 - DECAY) * new for F, new in zip(self.factors[name], pair)]
        self.factors, self.diagonal = factors, diagonal
        self.bases = {
            name: [eigenbasis(objective.backend, F) for F in pair] for name, pair in factors.items()
        }
