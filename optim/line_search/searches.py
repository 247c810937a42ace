"""Line searches: how far to go along a downhill direction d.

A search sees only φ(α) = f(w + αd) and its slope φ′(α) = ∇f(w + αd)ᵀd. It is given a first guess
and returns α, or 0 if it found no better point. The two conditions that it may promise are

    sufficient decrease    φ(α) ≤ φ(0) + c₁ α φ′(0)        the step is not too long
    curvature              |φ′(α)| ≤ c₂ |φ′(0)|            nor so short that f still falls steeply

A trial where φ is not finite counts as too long. Nocedal and Wright (2006), chapter 3.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from minidl.optim.settings import require_whole


class Trial(NamedTuple):
    """α, φ(α) and φ′(α). The slope is NaN if the search did not ask for it."""

    alpha: float
    value: float
    slope: float

    @property
    def finite(self) -> bool:
        return math.isfinite(self.value) and math.isfinite(self.slope)


class Phi(Protocol):
    """The function along the line."""

    start: Trial
    """The trial at α = 0. Its slope is negative."""
    rounding: float
    """Values closer than this differ by rounding alone."""

    def __call__(self, alpha: float) -> Trial: ...

    def value(self, alpha: float) -> float:
        """φ(α) alone, which needs no gradient."""


class LineSearch(Protocol):
    def __call__(self, phi: Phi, alpha: float) -> float: ...


@dataclass
class FixedStep:
    """No search: α = 1, and φ is never evaluated. So the step is the optimizer's `lr` times d."""

    def __call__(self, phi: Phi, alpha: float) -> float:
        return 1.0


@dataclass
class ExactStep:
    """The minimum of a quadratic, in two trials: φ′ is then a straight line, and α is its root.

    On other functions this is one secant step, kept only if it lowers φ.
    """

    def __call__(self, phi: Phi, alpha: float) -> float:
        root = secant_minimum(phi.start, phi(alpha))
        return root if root > 0 and decreases(phi, phi(root), c1=0) else 0.0


@dataclass
class Armijo:
    """Backtracking: halve α until it gives sufficient decrease. It needs values of φ alone."""

    c1: float = 1e-4
    max_trials: int = 30

    def __post_init__(self) -> None:
        require_whole(1, max_trials=self.max_trials)
        if not 0 < self.c1 < 1:
            raise ValueError(f"Armijo's condition needs 0 < c1 < 1, not c1={self.c1!r}")

    def __call__(self, phi: Phi, alpha: float) -> float:
        for _ in range(self.max_trials):
            change = phi.value(alpha) - phi.start.value
            if abs(change) <= phi.rounding:
                if decreases(phi, phi(alpha), self.c1):
                    return alpha
            elif -math.inf < change <= self.c1 * alpha * phi.start.slope:
                return alpha
            alpha /= 2
        return 0.0


@dataclass
class StrongWolfe:
    """Both conditions: grow α until a minimum is bracketed, then shrink the bracket.

    Out of trials, it returns its lowest point, which has sufficient decrease only.
    Algorithms 3.5 and 3.6 of Nocedal and Wright, folded into one loop.
    """

    c1: float = 1e-4
    c2: float = 0.9
    max_trials: int = 20

    def __post_init__(self) -> None:
        require_whole(1, max_trials=self.max_trials)
        if not 0 < self.c1 < self.c2 < 1:
            raise ValueError(f"Wolfe's conditions need 0 < c1 < c2 < 1, not c1={self.c1!r}, c2={self.c2!r}")

    def __call__(self, phi: Phi, alpha: float) -> float:
        low = phi.start  # the lowest trial with sufficient decrease
        high = None  # once there is a bracket, its other end: φ falls from `low` towards it
        for _ in range(self.max_trials):
            trial, previous = phi(alpha), low
            if not decreases(phi, trial, self.c1) or trial.value > low.value + phi.rounding:
                high = trial
            elif abs(trial.slope) <= self.c2 * abs(phi.start.slope):
                return alpha
            else:
                if trial.slope * (alpha - low.alpha) > 0:  # the trial is past the minimum
                    high = low
                low = trial
            if high is None:
                alpha = extrapolate(previous, low, phi.rounding)
            else:
                alpha = interpolate(low, high, phi.rounding)
            if alpha == low.alpha:
                break
        return low.alpha


def decreases(phi: Phi, trial: Trial, c1: float) -> bool:
    """Sufficient decrease. Where rounding hides the change in φ, the mean slope measures it instead."""
    change = trial.value - phi.start.value
    if abs(change) <= phi.rounding:
        change = trial.alpha * (phi.start.slope + trial.slope) / 2
    return trial.finite and change <= c1 * trial.alpha * phi.start.slope


def interpolate(low: Trial, high: Trial, rounding: float = 0.0) -> float:
    """The next α inside a bracket, kept off both ends so that the bracket shrinks."""
    width = high.alpha - low.alpha
    if width == 0 or not high.finite:
        return low.alpha + width / 4
    fraction = (cubic_minimum(low, high, rounding) - low.alpha) / width
    return low.alpha + width * (min(max(fraction, 0.01), 0.9) if math.isfinite(fraction) else 0.5)


def extrapolate(previous: Trial, low: Trial, rounding: float) -> float:
    """The next α while φ still falls: further on, but not wildly so."""
    alpha = cubic_minimum(previous, low, rounding)
    return min(max(alpha, 1.1 * low.alpha), 100 * low.alpha) if alpha > low.alpha else 4 * low.alpha


def cubic_minimum(a: Trial, b: Trial, rounding: float = 0.0) -> float:
    """The minimum of the cubic with the values and slopes of a and b (their eq. 3.59); NaN if it has none."""
    if abs(a.value - b.value) <= rounding:
        return secant_minimum(a, b)
    d1 = a.slope + b.slope - 3 * (a.value - b.value) / (a.alpha - b.alpha)
    square = d1 * d1 - a.slope * b.slope
    if not square >= 0:
        return math.nan
    d2 = math.copysign(math.sqrt(square), b.alpha - a.alpha)
    denominator = b.slope - a.slope + 2 * d2
    return b.alpha - (b.alpha - a.alpha) * (b.slope + d2 - d1) / denominator if denominator else math.nan


def secant_minimum(a: Trial, b: Trial) -> float:
    """The minimum of the parabola with the slopes of a and b; NaN if it has none."""
    width, rise = b.alpha - a.alpha, b.slope - a.slope
    return a.alpha - width * (a.slope / rise) if width * rise > 0 else math.nan
