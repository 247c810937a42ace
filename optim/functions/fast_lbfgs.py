"""The fast twin of `lbfgs.two_loops`, for the float64 vectors of a plain function.

BLAS adds a multiple of a vector in place, and a call of it costs far less than a NumPy expression does.
"""

import scipy  # loads its parts on first use, which keeps our own import quick

from minidl.interfaces import Array, Problem, Step
from minidl.optim.line_search.lbfgs import LBFGS
from minidl.optim.line_search.line import Point

BLOCK = 8192
"""On longer vectors SciPy's BLAS starts threads of its own, which then fight with NumPy's for the cores."""


def dot_in_blocks(u: Array, v: Array) -> float:
    ddot = scipy.linalg.blas.ddot
    return float(sum(ddot(u[i : i + BLOCK], v[i : i + BLOCK]) for i in range(0, u.size, BLOCK)))


def add_in_blocks(v: Array, d: Array, n: int, a: float) -> None:
    for i in range(0, n, BLOCK):
        scipy.linalg.blas.daxpy(v[i : i + BLOCK], d[i : i + BLOCK], a=a)


class FastLBFGS(LBFGS):
    def step(self, objective: Problem, w: Array) -> Step:
        """A plain function has no mini-batches, so a step is one iteration of the textbook's."""
        return self.iterate(objective, w)

    def direction(self, here: Point) -> Array:
        d, a, n = -here.g, [], here.w.size
        blas = scipy.linalg.blas
        dot, add = (blas.ddot, blas.daxpy) if n <= BLOCK else (dot_in_blocks, add_in_blocks)
        for s, y, rho in reversed(self.pairs):
            a.append(rho * dot(s, d))
            add(y, d, n, -a[-1])
        d *= self.gamma
        for s, y, rho in self.pairs:
            add(s, d, n, a.pop() - rho * dot(y, d))
        return d
