"""L-BFGS: the BFGS direction d = −Hg from the last few pairs (s, y), without forming H.

H is γI, updated by each pair in turn. Unrolling those updates gives two loops, with ρ = 1 / sᵀy:

    d = −g
    newest to oldest:   a = ρ sᵀd        d ← d − a y
    d ← γ d                              γ = sᵀy / yᵀy of the newest pair
    oldest to newest:   b = ρ yᵀd        d ← d + (a − b) s

Cost: about one gradient a step, and two vectors a pair. A pair without positive curvature is skipped.
Nocedal and Wright (2006), Algorithms 7.4 and 7.5.

Pairs are kept from batch to batch. A new batch's gradient lies mostly outside them, where H is just γI.
The γ above reflects the stiffest directions and would crawl there, so a search takes γ = sᵀs / sᵀy,
the inverse of the curvature along s.
"""

import math
from typing import ClassVar

from minidl.backends import Backend
from minidl.interfaces import Array, Scalar
from minidl.optim.base import LearningRate, SearchSpace
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import LineSearch
from minidl.optim.settings import count


def add_multiple(d: Array, v: Array, a: Scalar) -> None:
    d += a * v


def two_loops(backend: Backend, g: Array, pairs: list[tuple[Array, Array, Scalar]], gamma: float) -> Array:
    """−Hg, from pairs (s, y, ρ) with the oldest first."""
    d, a = -g, []
    for s, y, rho in reversed(pairs):
        a.append(rho * (s @ d))
        backend.apply(add_multiple, d, y, -a[-1])
    d *= gamma
    for s, y, rho in pairs:
        b = rho * (y @ d)
        backend.apply(add_multiple, d, s, a.pop() - b)
    return d


class LBFGS(LineSearchMethod):
    """`memory` is the number of pairs kept. See `LineSearchMethod` for the other settings."""

    search_space: ClassVar[SearchSpace] = {
        "lr": (0.2, 1.0),
        "iterations": [1, 2, 4],
        "max_trials": [2, 4, 20],
        "batch_size": [64, 128, 256, 512],
    }

    def __init__(
        self,
        memory: int = 10,
        line_search: str | LineSearch = "wolfe",
        *,
        lr: LearningRate | None = None,
        iterations: int = 1,
        max_trials: int | None = None,
    ) -> None:
        super().__init__(line_search, lr, iterations, max_trials)
        self.memory = count("memory", memory)
        self.pairs: list[tuple[Array, Array, float]] = []
        self.gamma = 1.0

    def direction(self, here: Point) -> Array:
        return two_loops(here.objective.backend, here.g, self.pairs, self.gamma)

    def first_trial(self, slope: float) -> float:
        return 1.0 if self.pairs else super().first_trial(slope)

    def learn(self, s: Array, y: Array) -> None:
        sy, yy = float(s @ y), float(y @ y)
        if 0 < sy < math.inf and 0 < yy < math.inf:
            self.pairs = [*self.pairs, (s, y, 1 / sy)][-self.memory :]
            self.gamma = float(s @ s) / sy if self.mini_batches and self.searching else sy / yy

    def restart(self) -> None:
        self.pairs, self.gamma = [], 1.0
