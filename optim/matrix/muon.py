"""Muon: Nesterov's momentum, with each layer's update made orthogonal so that all its directions move alike.

    m ← μ m + g        D = g + μ m, as one matrix [W b] per layer
    W ← W − α U Vᵀ     where D = U Σ Vᵀ

U Vᵀ is the steepest descent direction in the spectral norm. Five Newton-Schulz iterations find it roughly,
with no SVD. They start from X = D / ‖D‖, and take each singular value σ to aσ + bσ³ + cσ⁵:

    X ← a X + (b A + c A²) X        A = X Xᵀ

The constants lift small σ quickly, and leave them between about 0.7 and 1.2.

Cost: one gradient and 15 matrix products per layer and step; one extra vector. Jordan et al. (2024).
"""

import numpy as np

from minidl.interfaces import Array, Operations, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.matrix.matrices import flattened, matrices
from minidl.optim.settings import within


def orthogonalized(backend: Operations, D: Array) -> Array:
    if D.shape[0] > D.shape[1]:  # so that A is the smaller square
        return orthogonalized(backend, D.T.copy()).T
    a, b, c = 3.4445, -4.7750, 2.0315
    X = D / np.maximum(np.linalg.norm(D), 1e-15)  # far below this, the squares in ‖D‖ underflow
    for _ in range(5):
        A = backend.matmul(X, X.T)
        X = a * X + backend.matmul(b * A + c * backend.matmul(A, A), X)
    return X


class Muon(Optimizer):
    """`lr` is α and `momentum` is μ."""

    STATE = ["m"]
    m: Array = 0

    def __init__(self, lr: LearningRate = 0.02, momentum: float = 0.8) -> None:
        super().__init__(lr)
        self.mu = within("momentum", momentum, 0, 1)

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        alpha, self.m = self.next_lr(), self.mu * self.m + g
        D = matrices(objective, g + self.mu * self.m)
        w -= alpha * flattened(objective, {name: orthogonalized(objective.backend, D[name]) for name in D}, w)
        return Step(f, alpha)
