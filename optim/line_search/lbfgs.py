"""L-BFGS: the BFGS direction d = −Hg from the last few pairs (s, y), without forming H.

H is γI, updated by each pair in turn. Unrolling those updates gives two loops, with ρ = 1 / sᵀy:

    d = −g
    newest to oldest:   a = ρ sᵀd        d ← d − a y
    d ← γ d                              γ = sᵀy / yᵀy of the newest pair
    oldest to newest:   b = ρ yᵀd        d ← d + (a − b) s

Cost: about one gradient per step, and two vectors per pair. A pair without positive curvature is skipped.
Nocedal and Wright (2006), Algorithms 7.4 and 7.5.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from minidl.backends import Backend
from minidl.interfaces import Array, Operations, Scalar
from minidl.optim import minibatch
from minidl.optim.base import LearningRate
from minidl.optim.line_search.descent import LineSearchMethod
from minidl.optim.line_search.line import Point
from minidl.optim.line_search.searches import LineSearch
from minidl.optim.settings import require_whole

Pairs: TypeAlias = Sequence[tuple[Array, Array, float]]
"""(s, y, ρ) for each pair, with the oldest first."""


def add_multiple(d: Array, v: Array, a: Scalar) -> None:
    d += a * v


def two_loops(backend: Operations, g: Array, pairs: Pairs, gamma: float) -> Array:
    """−Hg."""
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

    mini_batch_adaptation = minibatch.LongerFirstMatrix

    STATE = ["pairs", "gamma"]
    pairs: Pairs = ()
    gamma = 1.0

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
        require_whole(1, memory=memory)
        self.memory = memory

    def direction(self, here: Point) -> Array:
        return two_loops(here.objective.backend, here.g, self.pairs, self.gamma)

    def first_trial(self, slope: float) -> float:
        return 1.0 if self.pairs else super().first_trial(slope)

    def learn(self, s: Array, y: Array) -> None:
        sy, yy = float(s @ y), float(y @ y)
        if 0 < sy < math.inf and 0 < yy < math.inf:
            self.pairs = [*self.pairs, (s, y, 1 / sy)][-self.memory :]
            self.gamma = sy / yy

    def forget(self) -> None:
        self.pairs, self.gamma = (), 1.0

    def inverse_hessian(self) -> "InverseHessian | None":
        return InverseHessian(self.pairs, self.gamma) if self.pairs else None


@dataclass
class InverseHessian:
    """H as an operator, which `minimize` returns as `hess_inv`."""

    pairs: Pairs = field(repr=False)
    gamma: float

    def __matmul__(self, v: Array) -> Array:
        v = np.asarray(v, float)
        if v.ndim == 2:
            return np.column_stack([self @ column for column in v.T])
        return -two_loops(Backend(), v, self.pairs, self.gamma)

    def todense(self) -> Array:
        return self @ np.eye(len(self.pairs[0][0]))
