"""Shampoo: RMSprop with two small matrices per layer in place of one number per weight.

With G a layer's gradient as a matrix [W b], and M its momentum:

    M ← β₁ M + (1 − β₁) G
    L ← β₂ L + (1 − β₂) G Gᵀ        R ← β₂ R + (1 − β₂) Gᵀ G
    W ← W − α L^(−¼) M R^(−¼)

With no averaging, this is Muon's U Vᵀ. The roots are taken in the eigenbases of L and R, which are found
again only `every` so many steps. In between, M may turn towards directions in which L and R were tiny. So
each eigenvalue is raised by ε times the largest, and the update is cut to the length that U Vᵀ would have.

Cost: one gradient and six matrix products per layer and step. Gupta, Koren and Singer (2018).
"""

import math

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.matrix.bases import Eigenbasis, averaged_square, eigenbasis, is_due, rotated, rotated_back
from minidl.optim.matrix.matrices import flattened, matrices
from minidl.optim.settings import require_whole, within


class Shampoo(Optimizer):
    """`lr` is α, `betas` is (β₁, β₂) and `eps` is ε."""

    STATE = ["m", "L", "R", "bases"]
    m: Array = 0
    L: dict[str, Array] = {}
    R: dict[str, Array] = {}
    bases: dict[str, tuple[Eigenbasis, Eigenbasis]] = {}

    def __init__(
        self,
        lr: LearningRate = 0.02,
        betas: tuple[float, float] = (0.8, 0.95),
        eps: float = 1e-5,
        every: int = 20,
    ) -> None:
        super().__init__(lr)
        require_whole(1, every=every)
        self.beta1, self.beta2 = (within("betas", beta, 0, 1) for beta in betas)
        self.eps, self.every = within("eps", eps, 0), every

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        alpha, backend, G = self.next_lr(), objective.backend, matrices(objective, g)
        self.m = self.beta1 * self.m + (1 - self.beta1) * g
        self.L = {name: averaged_square(backend, self.L.get(name), G[name], self.beta2) for name in G}
        self.R = {name: averaged_square(backend, self.R.get(name), G[name].T, self.beta2) for name in G}
        if is_due(self.t, self.every):
            self.bases = {
                name: (eigenbasis(backend, self.L[name]), eigenbasis(backend, self.R[name])) for name in G
            }

        M = matrices(objective, self.m)
        updates = {name: self.preconditioned(objective, name, M[name], G[name]) for name in G}
        w -= alpha * flattened(objective, updates, w)
        return Step(f, alpha)

    def preconditioned(self, objective: Problem, name: str, M: Array, G: Array) -> Array:
        backend, (L, R), tiny = objective.backend, self.bases[name], float(np.finfo(M.dtype).tiny)
        left, right = ((side.values + self.eps * side.values.max() + tiny) ** -0.25 for side in (L, R))
        U = left[:, None] * rotated(backend, L, M, R) * right
        U /= np.maximum(np.linalg.norm(U) / math.sqrt(min(U.shape)), 1)
        return rotated_back(backend, L, U, R)
