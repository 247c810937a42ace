"""Gradient descent, plain or with momentum.

    plain       w ← w − α g
    momentum    m ← μ m + g        w ← w − α m
    Nesterov    m ← μ m + g        w ← w − α (g + μ m)

The objective decides whether g is the gradient of all samples, of a mini-batch or of one sample.

Cost: one gradient per step, and one extra vector with momentum. As in PyTorch, α stays outside m,
and Nesterov's w is the look-ahead point, so g is taken at w itself.
Robbins and Monro (1951); Polyak (1964); Nesterov (1983).
"""

import numpy as np

from minidl.interfaces import Array, Problem, Step
from minidl.optim.base import LearningRate, Optimizer
from minidl.optim.settings import within


def plain_update(w: Array, g: Array, alpha: float) -> None:
    w -= alpha * g


def momentum_update(w: Array, g: Array, m: Array, alpha: float, mu: float) -> None:
    m[...] = mu * m + g
    w -= alpha * m


def nesterov_update(w: Array, g: Array, m: Array, alpha: float, mu: float) -> None:
    m[...] = mu * m + g
    w -= alpha * (g + mu * m)


class SGD(Optimizer):
    """`lr` is α and `momentum` is μ."""

    STATE = ["m"]
    m: Array = None

    def __init__(self, lr: LearningRate = 0.01, momentum: float = 0.0, nesterov: bool = False) -> None:
        super().__init__(lr)
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")
        self.momentum = within("momentum", momentum, 0, 1)
        self.nesterov = nesterov

    def step(self, objective: Problem, w: Array) -> Step:
        f, g = objective.value_and_grad(w)
        alpha = self.next_lr()
        if self.momentum:
            if self.m is None:
                self.m = np.zeros_like(w)
            update = nesterov_update if self.nesterov else momentum_update
            objective.backend.apply(update, w, g, self.m, alpha, self.momentum)
        else:
            objective.backend.apply(plain_update, w, g, alpha)
        return Step(f, alpha)
