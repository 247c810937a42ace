"""Nonlinear conjugate gradients: steepest descent, plus just enough of the last direction.

    d ← −g + β d

On a quadratic with exact steps, all the β below are equal, the directions are conjugate (dᵢᵀAdⱼ = 0),
and n steps solve n dimensions. Elsewhere they differ. g₀ is the last gradient and y = g − g₀.

Cost: about two gradients per step, three extra vectors. It restarts from −g when d is not downhill, or
when g is far from orthogonal to g₀, which says that conjugacy is lost (Powell, 1977).
Nocedal and Wright (2006), section 5.2.
"""

import numpy as np

from minidl.interfaces import Array, Scalar
from minidl.optim import minibatch
from minidl.optim.base import LearningRate
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import LineSearch
from minidl.optim.settings import choose, within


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
    """`beta` is "fr", "pr", "pr+", "hs" or "dy". See `LineSearchMethod` for the other settings.

    restart: ν in Powell's test, which restarts from −g when |gᵀg₀| ≥ ν gᵀg. None turns the test off.
    """

    c2 = 0.4  # below ½, which keeps Fletcher-Reeves directions downhill
    mini_batch_adaptation = minibatch.OverRelaxation

    STATE = ["d", "g0", "y"]
    d: Array = None
    g0: Array = None
    y: Array = None

    def __init__(
        self,
        beta: str = "pr+",
        line_search: str | LineSearch = "wolfe",
        *,
        restart: float | None = 0.2,
        lr: LearningRate | None = None,
        iterations: int = 1,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(line_search, lr, iterations, max_trials)
        choose("beta", beta, BETAS)
        self.beta = beta
        self.nu = None if restart is None else within("restart", restart, 0)

    def direction(self, here: Point) -> Array:
        g, g0, y, d = here.g, self.g0, self.y, self.d
        if y is None:
            d = -g
        else:
            conjugate = self.nu is None or abs(g @ g0) < self.nu * (g @ g)
            beta = BETAS[self.beta](g, g0, y, d) * conjugate
            d = beta * d - g
        self.d, self.g0 = d, g
        return d

    def learn(self, s: Array, y: Array) -> None:
        self.y = y

    def forget(self) -> None:
        self.y = None
