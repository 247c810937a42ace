"""The slope of φ(t) = f(x + td) − f(x) at t = 0, with an error bar, and with no step to choose.

    c(h) = (φ(h) − φ(−h)) / 2h                   the central difference: φ′(0) + O(h²)
    s(h) = (r² c(h) − c(rh)) / (r² − 1)          Richardson's extrapolation: φ′(0) + O(h⁴)
    b(h) = (φ(h) + φ(−h)) / h                    right slope minus left slope: O(h) where φ is smooth
    j(h) = (r b(h) − b(rh)) / (r − 1)            what is left of b as h → 0: the jump at a kink

The steps form a ladder, h = rᵏ. On its low rungs rounding errors of size σ/h spoil s, and on its high
rungs curvature does. How far s moves from one rung to the next is its error bar.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

EPS, EPS32 = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)

RATIO = 4.3
"""r. With a power of two, neighbouring rungs would round alike and seem to agree."""


def rung_of(step: float) -> int:
    return round(math.log(step, RATIO))


@dataclass(frozen=True)
class Slope:
    value: float
    uncertainty: float
    rung: int
    jump: float = 0.0
    """Right slope minus left slope at a kink, and 0 where φ is smooth."""


class Line:
    """φ, which is NaN outside the domain of f. Rounding blurs its values by `noise`, and t by `grain`."""

    def __init__(self, phi: Callable[[float], float], noise: float = 0.0, grain: float = EPS) -> None:
        self.phi = cache(phi)
        self.noise, self.grain = noise, grain

    def central(self, rung: int) -> float:
        h = RATIO**rung
        return (self.phi(h) - self.phi(-h)) / (2 * h)

    def slope(self, rung: int) -> float:
        r, c = RATIO, self.central
        return (r**2 * c(rung) - c(rung + 1)) / (r**2 - 1)

    def jump(self, rung: int) -> float:
        def b(h: float) -> float:
            return (self.phi(h) + self.phi(-h)) / h

        r = RATIO
        return (r * b(r**rung) - b(r ** (rung + 1))) / (r - 1)

    def rounding(self, rung: int) -> float:
        """The error that rounding can put into the slope on this rung."""
        h = RATIO**rung
        rise = abs(self.phi(h)) + abs(self.phi(-h))
        return 2 * (self.noise + rise * (EPS + self.grain / h)) / h

    def estimates(self, rungs: Iterable[int]) -> list[Slope]:
        """One estimate for each of these rungs on which φ is finite."""
        found = []
        for k in rungs:
            below, here, above = self.slope(k - 1), self.slope(k), self.slope(k + 1)
            if math.isfinite(below + here + above):
                uncertainty = max(abs(here - below), abs(here - above) / RATIO, self.rounding(k))
                found.append(Slope(here, uncertainty, k, self.jump(k) if self._has_kink(k) else 0.0))
        return found

    def _has_kink(self, rung: int) -> bool:
        """Does the jump stand above rounding, and refuse to shrink with the step?"""
        jump = abs(self.jump(rung))
        below = abs(self.jump(rung - 1)) - 2 * self.rounding(rung - 1)
        return jump > 5 * self.rounding(rung) and below > jump / 2


def sharpest(estimates: list[Slope]) -> Slope:
    """The estimate with the smallest error bar, among those that no smaller step contradicts (Lepski's rule).

    The smallest bar alone would mislead: from far away, tanh(1000x) and sin(1000x) look reliably flat.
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
