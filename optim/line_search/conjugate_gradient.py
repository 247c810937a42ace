"""Nonlinear conjugate gradients: steepest descent, plus just enough of the last direction.

    d ← −g + β d

On a quadratic with exact steps, all the β below are equal, the directions are conjugate (dᵢᵀAdⱼ = 0),
and n steps solve n dimensions. Elsewhere they differ. g₀ is the last gradient and y = g − g₀.

Cost: about two gradients a step, three extra vectors. It restarts from −g when d is not downhill, or
when g is far from orthogonal to g₀, which says that conjugacy is lost (Powell, 1977).
Nocedal and Wright (2006), section 5.2.

On mini-batches, y comes from the last batch alone. Noise then keeps β small, and steps to the minimum of
each line zigzag across the stiffest direction. Going past that minimum breaks the zigzag, so η starts at
1.8: on a parabola, any η below 2 still lowers f.
"""

from typing import ClassVar

import numpy as np

from minidl.interfaces import Array, Scalar
from minidl.optim.base import LearningRate, SearchSpace
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import ExactStep, LineSearch, StrongWolfe
from minidl.optim.settings import choose


def fletcher_reeves(g: Array, g0: Array, y: Array, d: Array) -> Scalar:
    return (g @ g) / (g0 @ g0)


def polak_ribiere(g: Array, g0: Array, y: Array, d: Array) -> Scalar:
    return (g @ y) / (g0 @ g0)


def polak_ribiere_plus(g: Array, g0: Array, y: Array, d: Array) -> Scalar:
    return np.maximum(polak_ribiere(g, g0, y, d), 0)


def hestenes_stiefel(g: Array, g0: Array, y: Array, d: Array) -> Scalar:
    return (g @ y) / (d @ y)


def dai_yuan(g: Array, g0: Array, y: Array, d: Array) -> Scalar:
    return (g @ g) / (d @ y)


BETAS = {
    "fr": fletcher_reeves,
    "pr": polak_ribiere,
    "pr+": polak_ribiere_plus,
    "hs": hestenes_stiefel,
    "dy": dai_yuan,
}


class ConjugateGradient(LineSearchMethod):
    """`beta` is "fr", "pr", "pr+", "hs" or "dy". See `LineSearchMethod` for the other settings."""

    search_space: ClassVar[SearchSpace] = {
        "lr": (0.2, 2.0),
        "max_trials": [2, 4, 20],
        "batch_size": [32, 64, 128, 256],
    }
    c2 = 0.4  # below ½, which keeps Fletcher-Reeves directions downhill
    powell = 0.2

    def __init__(
        self,
        beta: str = "pr+",
        line_search: str | LineSearch = "wolfe",
        *,
        lr: LearningRate | None = None,
        iterations: int = 1,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(line_search, lr, iterations, max_trials)
        choose("beta", beta, BETAS)
        self.beta = beta
        if isinstance(self.line_search, StrongWolfe | ExactStep):  # the searches that end near the minimum
            self.first_share = 1.8
        self.d: Array = None
        self.g0: Array = None
        self.y: Array = None

    def direction(self, here: Point) -> Array:
        g, g0, y, d = here.g, self.g0, self.y, self.d
        if y is None:
            d = -g
        else:
            conjugate = abs(g @ g0) < self.powell * (g @ g)
            beta = BETAS[self.beta](g, g0, y, d) * conjugate
            d = beta * d - g
        self.d, self.g0 = d, g
        return d

    def learn(self, s: Array, y: Array) -> None:
        self.y = y

    def restart(self) -> None:
        self.y = None
