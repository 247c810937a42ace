"""The slope of φ(t) = f(x + td) − f(x) at t = 0, with an error bar, and with no step to choose.

    c(h) = (φ(h) − φ(−h)) / 2h                   the central difference: φ′(0) + O(h²)
    s(h) = (r² c(h) − c(rh)) / (r² − 1)          Richardson's extrapolation: φ′(0) + O(h⁴)
    b(h) = (φ(h) + φ(−h)) / h                    right slope minus left slope: O(h) where φ is smooth
    j(h) = (r b(h) − b(rh)) / (r − 1)            what is left of b as h → 0: the jump at a kink

The step at level k is h = rᵏ. Rounding errors of size σ/h spoil s at short steps, and curvature spoils it at
long ones. The change in s from one level to the next is its error bar.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

EPS, EPS32 = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)

RATIO = 4.3
"""r. With a power of two, neighbouring levels would round alike and seem to agree."""


def level_of(step: float) -> int:
    return round(math.log(step, RATIO))


@dataclass(frozen=True)
class Slope:
    value: float
    uncertainty: float
    level: int
    jump: float = 0.0
    """Right slope minus left slope at a kink, and 0 where φ is smooth."""


class Quotients:
    """Difference quotients of φ, which is NaN outside the domain of f.

    `noise` is the rounding error in φ, and `step_rounding` is that in t.
    """

    def __init__(self, phi: Callable[[float], Any], noise: float = 0.0, step_rounding: float = EPS) -> None:
        self.phi = cache(phi)
        self.noise, self.step_rounding = noise, step_rounding

    def central(self, level: int) -> Any:
        h = RATIO**level
        return (self.phi(h) - self.phi(-h)) / (2 * h)

    def slope(self, level: int) -> Any:
        r, c = RATIO, self.central
        return (r**2 * c(level) - c(level + 1)) / (r**2 - 1)

    def jump(self, level: int) -> float:
        r = RATIO
        b, next_b = ((self.phi(h) + self.phi(-h)) / h for h in (r**level, r ** (level + 1)))
        return float(r * b - next_b) / (r - 1)

    def rounding(self, level: int) -> float:
        """The error that rounding can put into the slope on this level."""
        h = RATIO**level
        rise = float(abs(self.phi(h)) + abs(self.phi(-h)))
        return 2 * (self.noise + rise * (EPS + self.step_rounding / h)) / h

    def estimates(self, levels: Iterable[int]) -> list[Slope]:
        """One estimate for each of these levels on which φ is finite."""
        found = []
        for k in levels:
            below, here, above = self.slope(k - 1), self.slope(k), self.slope(k + 1)
            if math.isfinite(below + here + above):
                uncertainty = max(abs(here - below), abs(here - above) / RATIO, self.rounding(k))
                found.append(Slope(here, uncertainty, k, self.jump(k) if self._has_kink(k) else 0.0))
        return found

    def _has_kink(self, level: int) -> bool:
        """Is the jump larger than rounding errors, and just as large at a shorter step?"""
        jump = abs(self.jump(level))
        below = abs(self.jump(level - 1)) - 2 * self.rounding(level - 1)
        return jump > 5 * self.rounding(level) and below > jump / 2


def most_accurate(estimates: list[Slope]) -> Slope:
    """The estimate with the smallest error bar, among those that no smaller step contradicts (Lepski's rule).

    The smallest bar alone would mislead: at long steps, tanh(1000x) and sin(1000x) seem to have slope 0.
    """
    trusted = []
    low, high = -math.inf, math.inf
    for estimate in estimates:
        low = max(low, estimate.value - 3 * estimate.uncertainty)
        high = min(high, estimate.value + 3 * estimate.uncertainty)
        if low > high:
            break
        trusted.append(estimate)
    return min(trusted, key=lambda estimate: estimate.uncertainty)


def rounding_noise(phi: Callable[[float], float], spacing: float, longest: float) -> float | None:
    """σ: the scatter of φ about a polynomial, from points at least `spacing` apart; None if φ never moves.

    It has to be measured, since f may round far more coarsely than its size suggests: it may cancel large
    terms, or pass through float32. All points lie on one side of 0, so a kink there does not count.
    """
    t = np.arange(1.0, 17.0) ** 1.1  # uneven, so that a staircase cannot pass for a line
    while spacing * t[-1] < longest:
        values = np.array([phi(spacing * each) for each in t])
        if not np.isfinite(values).all():
            values = np.array([phi(-spacing * each) for each in t])
        if not np.isfinite(values).all():
            break
        if len(set(values)) > len(t) // 2:
            scatter = values - np.polynomial.Chebyshev.fit(t, values, deg=7)(t)
            return float(np.abs(scatter).max())
        spacing *= 10
    return None
